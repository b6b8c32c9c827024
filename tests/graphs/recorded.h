// What the programs with a record from NVIDIA's runtime share. They need no kernel, so any C++ compiler builds them.
#pragma once

#include <atomic>
#include <thread>
#include <utility>

#include "../cuda/cases.h"
#include "../cuda/sequence.h"

using Nodes = std::vector<cudaGraphNode_t>;

// A code's name, without the words that most have in common.
inline std::string brief(cudaError_t code) {
  std::string name = code == cudaSuccess ? "ok" : cudaGetErrorName(code);
  for (const std::string start : {"cudaError", "StreamCapture"}) {
    if (name.rfind(start, 0) == 0) name.erase(0, start.size());
  }
  return name;
}

inline cudaMemPoolProps device_pool() {
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, 0};
  return properties;
}

inline void do_nothing(void*) {}

inline char* new_pages(size_t bytes) {
  return (char*)mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Memory of each kind, which lasts as long as the process.
struct Memory {
  static constexpr size_t BYTES = 1 << 16;
  char *device, *other_device, *pinned, *managed, *pageable = new_pages(BYTES);
  cudaArray_t array;
  const cudaChannelFormatDesc element = {8, 0, 0, 0, cudaChannelFormatKindUnsigned};

  static const Memory& get() {
    static const Memory memory;
    return memory;
  }

 private:
  Memory() {
    MUST(cudaMalloc(&device, BYTES));
    MUST(cudaMalloc(&other_device, BYTES));
    MUST(cudaMallocHost(&pinned, BYTES));
    MUST(cudaMallocManaged(&managed, BYTES));
    MUST(cudaMallocArray(&array, &element, 64, 64));
  }
};

inline Nodes nodes_of(cudaGraph_t graph) {
  size_t count = 0;
  cudaGraphGetNodes(graph, nullptr, &count);
  Nodes nodes(count);
  if (count) cudaGraphGetNodes(graph, nodes.data(), &count);
  return nodes;
}

inline size_t position(const Nodes& nodes, cudaGraphNode_t node) {
  return std::find(nodes.begin(), nodes.end(), node) - nodes.begin();
}

// A letter for each node's type, and then the edges.
inline std::string shape_of(cudaGraph_t graph) {
  const Nodes nodes = nodes_of(graph);
  std::string shape = "[";
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type = cudaGraphNodeTypeCount;
    cudaGraphNodeGetType(node, &type);
    shape += "KCSHGEWR??AF???"[type];
  }
  size_t count = 0;
  cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count);
  Nodes from(count), to(count);
  if (count) cudaGraphGetEdges(graph, from.data(), to.data(), nullptr, &count);
  std::vector<std::pair<size_t, size_t>> edges;
  for (size_t at = 0; at < count; at++) edges.push_back({position(nodes, from[at]), position(nodes, to[at])});
  std::sort(edges.begin(), edges.end());
  for (auto [earlier, later] : edges) shape += text(" %zu>%zu", earlier, later);
  return shape + "]";
}

inline cudaMemcpy3DParms box_copy(void* to, void* from, cudaExtent extent) {
  cudaMemcpy3DParms copy = {};
  copy.dstPtr = {to, 64, 64, 8};
  copy.srcPtr = {from, 64, 64, 8};
  copy.extent = extent;
  copy.kind = cudaMemcpyDefault;
  return copy;
}

inline cudaMemcpy3DBatchOp batch_copy(void* to, void* from, cudaExtent extent) {
  cudaMemcpy3DBatchOp copy = {};
  copy.src.type = copy.dst.type = cudaMemcpyOperandTypePointer;
  copy.src.op.ptr.ptr = from;
  copy.dst.op.ptr.ptr = to;
  copy.extent = extent;
  copy.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  return copy;
}
