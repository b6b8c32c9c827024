// Random calls of pools, and of graphs that allocate. Nothing touches the memory, so a wrong call cannot fault.
#pragma once

#include "round.h"

class Pools : Round {
  // The first is the default pool.
  std::vector<cudaMemPool_t> pools{nullptr};
  std::vector<void*> allocations;
  cudaStream_t stream;

  uint64_t attribute(cudaMemPool_t pool, cudaMemPoolAttr which) {
    uint64_t value = 0;
    MUST(cudaMemPoolGetAttribute(pool, which, &value));
    return value;
  }

  // How much a pool reserves is its own affair, so that is only compared with what it uses.
  void ask(size_t at) {
    const int which = dice.below(10);
    uint64_t value = 0;
    MUST(cudaStreamSynchronize(stream));
    if (!said(text("GetAttribute p%zu %d", at, which),
              cudaMemPoolGetAttribute(pools[at], cudaMemPoolAttr(which), &value)))
      return;
    const bool is_reserved = which == cudaMemPoolAttrReservedMemCurrent || which == cudaMemPoolAttrReservedMemHigh;
    say(text("is %lu", is_reserved ? value >= attribute(pools[at], cudaMemPoolAttrUsedMemCurrent) : value));
  }

  void use_access(size_t at) {
    const int id = dice.of({0, 0, 0, 99, -1}), type = dice.of({1, 1, 1, 1, 0}), flags = dice.of({3, 3, 0, 1, 2});
    cudaMemAccessDesc access = {{cudaMemLocationType(type), id}, cudaMemAccessFlags(flags)};
    const std::string where = text("Access p%zu type %d id %d", at, type, id);
    if (dice.one_in(2)) said("Set" + where + text(" flags %d", flags), cudaMemPoolSetAccess(pools[at], &access, 1));
    else if (said("Get" + where, cudaMemPoolGetAccess(&access.flags, pools[at], &access.location)))
      say(text("is %d", access.flags));
  }

  void allocate(size_t at) {
    const size_t bytes = dice.of({0, 1, 1000, 4096, 1 << 20, 3 << 20});
    void* memory = nullptr;
    if (dice.one_in(2)) said(text("MallocAsync %zu", bytes), cudaMallocAsync(&memory, bytes, stream));
    else said(text("MallocFromPool p%zu %zu", at, bytes), cudaMallocFromPoolAsync(&memory, bytes, pools[at], stream));
    if (memory) allocations.push_back(memory);
  }

  // Driver 580 goes on counting memory as used after cudaFree, so that is left out.
  void release() {
    if (allocations.empty()) return;
    const size_t at = dice.below(allocations.size());
    said(text("FreeAsync a%zu", at), cudaFreeAsync(remove(allocations, at), stream));
    MUST(cudaDeviceSynchronize());
  }

 public:
  explicit Pools(const Round& round) : Round(round) {
    MUST(cudaStreamCreate(&stream));
    MUST(cudaDeviceGetDefaultMemPool(&pools[0], 0));
    for (int which : {1, 2, 3, 4, 6, 8}) {
      uint64_t value = which < 4;
      MUST(cudaMemPoolSetAttribute(pools[0], cudaMemPoolAttr(which), &value));
    }
  }

  ~Pools() {
    for (void* memory : allocations) MUST(cudaFreeAsync(memory, stream));
    MUST(cudaDeviceSynchronize());
    MUST(cudaDeviceSetMemPool(0, pools[0]));
    while (pools.size() > 1) MUST(cudaMemPoolDestroy(remove(pools, 1)));
    MUST(cudaStreamDestroy(stream));
  }

  void call() {
    const size_t at = dice.below(pools.size());
    const cudaMemPoolProps properties = device_pool();
    const int which = dice.below(10);
    uint64_t value = dice.of({0, 0, 1, 2, 1 << 24});
    cudaMemPool_t pool;
    switch (dice.below(14)) {
      case 0:
        if (said("Create", cudaMemPoolCreate(&pool, &properties))) pools.push_back(pool);
        break;
      case 1:
        if (said(text("Destroy p%zu", at), cudaMemPoolDestroy(pools[at]))) remove(pools, at);
        break;
      case 2: said(text("SetMemPool p%zu", at), cudaDeviceSetMemPool(0, pools[at])); break;
      case 3:
        if (said("GetMemPool", cudaDeviceGetMemPool(&pool, 0)))
          say(text("is p%td", std::find(pools.begin(), pools.end(), pool) - pools.begin()));
        break;
      case 4:
        said(text("SetAttribute p%zu %d to %lu", at, which, value),
             cudaMemPoolSetAttribute(pools[at], cudaMemPoolAttr(which), &value));
        break;
      case 5: said(text("TrimTo p%zu %lu", at, value), cudaMemPoolTrimTo(pools[at], value)); break;
      case 6: use_access(at); break;
      case 7:
      case 8: allocate(at); break;
      case 9: release(); break;
      default: ask(at);
    }
  }
};

class GraphMemory : Round {
  struct Allocation {
    void* address;
    cudaGraphNode_t node;
    size_t graph;
  };
  cudaGraph_t graphs[3];
  cudaGraphExec_t executables[3] = {};
  std::vector<Allocation> allocations;
  cudaStream_t stream;

  // An allocation follows no node, so it never gets the address of another.
  void allocate(size_t at) {
    cudaMemAllocNodeParams parameters = {device_pool(), nullptr, 0, 4096, nullptr};
    cudaGraphNode_t node;
    if (said(text("AddMemAllocNode a%zu g%zu", allocations.size(), at),
             cudaGraphAddMemAllocNode(&node, graphs[at], nullptr, 0, &parameters)))
      allocations.push_back({parameters.dptr, node, at});
  }

  void add_free(size_t which, size_t at) {
    const Allocation& allocation = allocations[which];
    const bool is_own = allocation.graph == at;
    cudaGraphNode_t node;
    said(text("AddMemFreeNode a%zu g%zu", which, at),
         cudaGraphAddMemFreeNode(&node, graphs[at], is_own ? &allocation.node : nullptr, is_own, allocation.address));
  }

  void instantiate(size_t at) {
    const unsigned flags = dice.one_in(3) ? cudaGraphInstantiateFlagAutoFreeOnLaunch : 0;
    if (executables[at] && dice.one_in(2))
      said(text("ExecDestroy x%zu", at), cudaGraphExecDestroy(std::exchange(executables[at], nullptr)));
    cudaGraphExec_t made;
    if (!said(text("Instantiate g%zu flags %u ", at, flags) + shape_of(graphs[at]),
              cudaGraphInstantiate(&made, graphs[at], flags)))
      return;
    if (executables[at]) MUST(cudaGraphExecDestroy(executables[at]));
    executables[at] = made;
  }

  void try_the_forbidden(size_t at) {
    cudaGraph_t made;
    cudaGraphNode_t node, later;
    size_t count = 1;
    switch (dice.below(3)) {
      case 0:
        if (said(text("Clone g%zu", at), cudaGraphClone(&made, graphs[at]))) MUST(cudaGraphDestroy(made));
        break;
      case 1:
        MUST(cudaGraphCreate(&made, 0));
        said(text("AddChildGraphNode g%zu", at), cudaGraphAddChildGraphNode(&node, made, nullptr, 0, graphs[at]));
        MUST(cudaGraphDestroy(made));
        break;
      default:
        MUST(cudaGraphAddEmptyNode(&node, graphs[at], nullptr, 0));
        MUST(cudaGraphAddEmptyNode(&later, graphs[at], &node, 1));
        said(text("RemoveDependencies g%zu", at),
             cudaGraphRemoveDependencies(graphs[at], &node, &later, nullptr, count));
        said(text("DestroyNode g%zu", at), cudaGraphDestroyNode(later));
    }
  }

 public:
  explicit GraphMemory(const Round& round) : Round(round) {
    MUST(cudaStreamCreate(&stream));
    for (cudaGraph_t& graph : graphs) MUST(cudaGraphCreate(&graph, 0));
    allocate(0);
  }

  ~GraphMemory() {
    MUST(cudaStreamSynchronize(stream));
    for (size_t at = 0; at < allocations.size(); at++) said(text("Free a%zu", at), cudaFree(allocations[at].address));
    for (cudaGraphExec_t executable : executables) {
      if (executable) MUST(cudaGraphExecDestroy(executable));
    }
    for (cudaGraph_t graph : graphs) MUST(cudaGraphDestroy(graph));
    MUST(cudaStreamDestroy(stream));
    MUST(cudaDeviceGraphMemTrim(0));
  }

  void call() {
    const size_t at = dice.one_in(2) ? 0 : dice.below(3), which = dice.below(allocations.size());
    switch (dice.below(12)) {
      case 0: allocate(at); break;
      case 1: add_free(which, at); break;
      case 2: try_the_forbidden(at); break;
      case 3: said(text("FreeAsync a%zu", which), cudaFreeAsync(allocations[which].address, stream)); break;
      case 4: said(text("Free a%zu", which), cudaFree(allocations[which].address)); break;
      case 5: said("GraphMemTrim", cudaDeviceGraphMemTrim(0)); break;
      case 6: instantiate(at); break;
      default:
        if (!executables[at]) instantiate(at);
        else said(text("Launch x%zu", at), cudaGraphLaunch(executables[at], stream));
    }
    MUST(cudaStreamSynchronize(stream));
  }
};
