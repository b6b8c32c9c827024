// Random building, editing, instantiating, updating and launching. Each piece of work writes a cell of its own, so no
// order of the nodes changes the bytes.
#pragma once

#include "round.h"

class Graphs : Round {
  static constexpr size_t CELL = 256, CELLS = 64;
  enum Type { Set, Copy, Host, Record, Wait, Child, Empty };
  struct Node {
    cudaGraphNode_t handle;
    size_t graph;
    Type type;
  };
  struct Executable {
    cudaGraphExec_t handle;
    size_t graph;
  };
  std::vector<cudaGraph_t> graphs;
  std::vector<Node> nodes;
  std::vector<Executable> executables;
  cudaStream_t stream;
  cudaEvent_t recorded, awaited;
  size_t cells_used = 0;
  std::atomic<int> host_calls{0};

  // Usually a node of this graph. There is always one of some graph.
  size_t node_in(size_t graph) {
    std::vector<size_t> own;
    for (size_t at = 0; at < nodes.size(); at++) {
      if (nodes[at].graph == graph) own.push_back(at);
    }
    return own.empty() || dice.one_in(16) ? dice.below(nodes.size()) : own[dice.below(own.size())];
  }

  std::string name(cudaGraphNode_t handle) {
    for (size_t at = 0; at < nodes.size(); at++) {
      if (nodes[at].handle == handle) return text("n%zu", at);
    }
    return handle ? "inner" : "none";
  }

  // Parameters for a node of any type, and the words for them.
  struct Work {
    cudaMemsetParams fill;
    cudaMemcpy3DParms copy;
    cudaHostNodeParams host;
    cudaGraph_t child;
    std::string words;
  };

  Work any_work(Type type) {
    char* cell = device + CELL * (cells_used++ % CELLS);
    const size_t width = dice.of({4, 4, 4, 8}), height = dice.one_in(8) ? 2 : 1, child = dice.below(graphs.size());
    const unsigned value = 1 + dice.below(200), element = dice.of({1, 1, 1, 4});
    const bool is_upload = dice.one_in(6);
    const std::string words[] = {text("set %zux%zu of %u", width, height, element),
                                 text("%s %zux%zu", is_upload ? "upload" : "copy", width, height),
                                 "host",
                                 "record",
                                 "wait",
                                 text("child g%zu", child),
                                 "empty"};
    return {{cell, 64, value, element, width, height},
            box_copy(cell, is_upload ? pinned : other_device, {width, height, 1}),
            {[](void* calls) { ++*(std::atomic<int>*)calls; }, &host_calls},
            graphs[child],
            words[type]};
  }

  void add(size_t at, Type type) {
    const Work work = any_work(type);
    const cudaGraph_t graph = graphs[at];
    if (type == Child && work.child == graph) return;
    std::string call = text("Add n%zu to g%zu, ", nodes.size(), at) + work.words + ", after";
    Nodes after;
    for (size_t left = nodes.empty() ? 0 : dice.of({0, 1, 1, 2}); left; left--) {
      const cudaGraphNode_t earlier = nodes[node_in(at)].handle;
      if (position(after, earlier) < after.size() && !dice.one_in(8)) continue;
      after.push_back(earlier);
      call += " " + name(earlier);
    }
    const cudaGraphNode_t* list = after.data();
    const size_t count = after.size();
    cudaGraphNode_t node;
    const cudaError_t code = type == Set      ? cudaGraphAddMemsetNode(&node, graph, list, count, &work.fill)
                             : type == Copy   ? cudaGraphAddMemcpyNode(&node, graph, list, count, &work.copy)
                             : type == Host   ? cudaGraphAddHostNode(&node, graph, list, count, &work.host)
                             : type == Record ? cudaGraphAddEventRecordNode(&node, graph, list, count, recorded)
                             : type == Wait   ? cudaGraphAddEventWaitNode(&node, graph, list, count, awaited)
                             : type == Child  ? cudaGraphAddChildGraphNode(&node, graph, list, count, work.child)
                                              : cudaGraphAddEmptyNode(&node, graph, list, count);
    if (said(call, code)) nodes.push_back({node, at, type});
  }

  Type usually(Type type) { return type >= Child || dice.one_in(10) ? Type(dice.below(Child)) : type; }

  void change(size_t at) {
    const Type type = usually(nodes[at].type);
    const cudaGraphNode_t node = nodes[at].handle;
    const Work work = any_work(type);
    said(text("SetParams n%zu ", at) + work.words, type == Set      ? cudaGraphMemsetNodeSetParams(node, &work.fill)
                                                   : type == Copy   ? cudaGraphMemcpyNodeSetParams(node, &work.copy)
                                                   : type == Host   ? cudaGraphHostNodeSetParams(node, &work.host)
                                                   : type == Record ? cudaGraphEventRecordNodeSetEvent(node, recorded)
                                                                    : cudaGraphEventWaitNodeSetEvent(node, awaited));
  }

  void change_in(size_t index, size_t at) {
    const Type type = nodes[at].type == Child ? Child : usually(nodes[at].type);
    const cudaGraphExec_t of = executables[index].handle;
    const cudaGraphNode_t node = nodes[at].handle;
    const Work work = any_work(type);
    said(text("ExecSetParams x%zu n%zu ", index, at) + work.words,
         type == Set      ? cudaGraphExecMemsetNodeSetParams(of, node, &work.fill)
         : type == Copy   ? cudaGraphExecMemcpyNodeSetParams(of, node, &work.copy)
         : type == Host   ? cudaGraphExecHostNodeSetParams(of, node, &work.host)
         : type == Record ? cudaGraphExecEventRecordNodeSetEvent(of, node, recorded)
         : type == Wait   ? cudaGraphExecEventWaitNodeSetEvent(of, node, awaited)
                          : cudaGraphExecChildGraphNodeSetParams(of, node, work.child));
  }

  // Edges lead only to later nodes, so there is no cycle.
  void edit_edge(size_t graph, bool adds) {
    size_t from = node_in(graph), to = node_in(graph);
    if (from > to) std::swap(from, to);
    if (from == to) return;
    const auto edit = adds ? cudaGraphAddDependencies : cudaGraphRemoveDependencies;
    said(text("%sDependencies g%zu n%zu n%zu", adds ? "Add" : "Remove", graph, from, to),
         edit(graphs[graph], &nodes[from].handle, &nodes[to].handle, nullptr, 1));
  }

  void clone(size_t from) {
    cudaGraph_t graph;
    if (graphs.size() > 3 || !said(text("Clone g%zu", from), cudaGraphClone(&graph, graphs[from]))) return;
    for (size_t at = 0, count = nodes.size(); at < count; at++) {
      cudaGraphNode_t found;
      if (nodes[at].graph != from && !dice.one_in(8)) continue;
      if (said(text("FindInClone n%zu", at), cudaGraphNodeFindInClone(&found, nodes[at].handle, graph)))
        nodes.push_back({found, graphs.size(), nodes[at].type});
    }
    graphs.push_back(graph);
  }

  void ask(size_t graph) {
    const size_t at = node_in(graph), question = dice.below(3);
    cudaGraphNode_t list[64];
    size_t count = 64;
    const cudaError_t code = question == 0   ? cudaGraphGetRootNodes(graphs[graph], list, &count)
                             : question == 1 ? cudaGraphNodeGetDependencies(nodes[at].handle, list, nullptr, &count)
                                             : cudaGraphNodeGetDependentNodes(nodes[at].handle, list, nullptr, &count);
    std::vector<std::string> names;
    for (size_t index = 0; !code && index < count; index++) names.push_back(" " + name(list[index]));
    std::sort(names.begin(), names.end());
    const std::string call = question ? text("%s n%zu is", question == 1 ? "Before" : "After", at) : "Roots are";
    said(std::accumulate(names.begin(), names.end(), call) + text(" in g%zu ", graph) + shape_of(graphs[graph]), code);
  }

  void launch(size_t index) {
    MUST(cudaMemsetAsync(device, 0, CELL * CELLS, stream));
    // On driver 580, the nodes after a first memset node that is turned off can overtake the stream's earlier work.
    MUST(cudaStreamSynchronize(stream));
    if (!said(text("Launch x%zu", index), cudaGraphLaunch(executables[index].handle, stream))) return;
    MUST(cudaMemcpyAsync(pageable, device, CELL * CELLS, cudaMemcpyDefault, stream));
    MUST(cudaStreamSynchronize(stream));
    say(text("bytes %08x, %d host calls", (unsigned)hash(pageable, CELL * CELLS), host_calls.exchange(0)));
  }

  void use_executable(size_t index) {
    const auto [handle, graph] = executables[index];
    const size_t at = node_in(graph), other = dice.one_in(2) ? graph : dice.below(graphs.size());
    unsigned is_enabled = dice.below(2);
    cudaGraphExecUpdateResultInfo info = {};
    switch (dice.below(10)) {
      case 0:
      case 1: change_in(index, at); break;
      case 2:
        said(text("SetEnabled x%zu n%zu %u", index, at, is_enabled),
             cudaGraphNodeSetEnabled(handle, nodes[at].handle, is_enabled));
        break;
      case 3:
        if (said(text("GetEnabled x%zu n%zu", index, at),
                 cudaGraphNodeGetEnabled(handle, nodes[at].handle, &is_enabled)))
          say(text("is %u", is_enabled));
        break;
      case 4:
      case 5:
      case 6:
        said(text("Update x%zu g%zu ", index, other) + shape_of(graphs[other]),
             cudaGraphExecUpdate(handle, graphs[other], &info));
        say(text("result %d at ", info.result) + name(info.errorNode) + " from " + name(info.errorFromNode));
        break;
      case 7: said(text("Upload x%zu", index), cudaGraphUpload(handle, stream)); break;
      default: launch(index);
    }
  }

  void instantiate(size_t graph) {
    cudaGraphExec_t handle;
    if (said(text("Instantiate x%zu g%zu ", executables.size(), graph) + shape_of(graphs[graph]),
             cudaGraphInstantiate(&handle, graphs[graph], 0)))
      executables.push_back({handle, graph});
  }

 public:
  explicit Graphs(const Round& round) : Round(round), graphs(2) {
    MUST(cudaStreamCreate(&stream));
    for (cudaEvent_t* event : {&recorded, &awaited}) MUST(cudaEventCreate(event));
    MUST(cudaMemsetAsync(other_device, 0xDD, CELL, stream));
    memset(pinned, 0xEE, CELL);
    for (cudaGraph_t& graph : graphs) MUST(cudaGraphCreate(&graph, 0));
    add(0, Set);
  }

  ~Graphs() {
    MUST(cudaStreamSynchronize(stream));
    for (const Executable& executable : executables) MUST(cudaGraphExecDestroy(executable.handle));
    for (cudaGraph_t graph : graphs) MUST(cudaGraphDestroy(graph));
    for (cudaEvent_t event : {recorded, awaited}) MUST(cudaEventDestroy(event));
    MUST(cudaStreamDestroy(stream));
  }

  void call() {
    const size_t graph = dice.one_in(2) ? 0 : dice.below(graphs.size());
    switch (dice.below(nodes.size() < 5 ? 2 : executables.empty() ? 10 : 20)) {
      case 0:
      case 1: add(graph, dice.of({Set, Set, Set, Copy, Copy, Copy, Host, Record, Wait, Child, Empty})); break;
      case 2: edit_edge(graph, dice.one_in(2)); break;
      case 3:
        if (const size_t at = node_in(graph); dice.one_in(3))
          said(text("DestroyNode n%zu", at), cudaGraphDestroyNode(remove(nodes, at).handle));
        break;
      case 4: clone(graph); break;
      case 5: ask(graph); break;
      case 6:
      case 7: change(node_in(graph)); break;
      case 8:
      case 9: instantiate(graph); break;
      default: use_executable(executables.size() - 1 - dice.below(std::min<size_t>(executables.size(), 2)));
    }
  }
};
