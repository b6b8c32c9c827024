// What a case of arguments.cpp or kernel_nodes.cu works on, and how it is written.
#pragma once

#include "recorded.h"

struct Scene : Memory {
  cudaStream_t stream;
  cudaEvent_t event;
  // The graph has a chain of one node of each type, and the other graph has only `foreign`.
  cudaGraph_t graph, other, made_graph = nullptr;
  cudaGraphNode_t set, copy, host, empty, record, wait, child, foreign, made = nullptr, list[8] = {}, later[8] = {};
  cudaGraphExec_t executable, made_executable = nullptr;
  cudaMemPool_t pool, usual, made_pool = nullptr;
  cudaUserObject_t object = nullptr;
  cudaMipmappedArray_t mipmap = nullptr;
  cudaArray_t level = nullptr;
  void* pointer = nullptr;
  size_t count = 8;
  unsigned long long wide = 0;
  unsigned flag = 0;
  cudaGraphNodeType type = {};
  cudaStreamCaptureStatus status = {};
  cudaGraphEdgeData data[8] = {};
  cudaGraphExecUpdateResultInfo update = {};
  cudaGraphInstantiateParams how = {};
  cudaStreamAttrValue value = {};
  cudaMemPoolProps properties = device_pool();
  cudaMemAccessDesc access = {properties.location, cudaMemAccessFlagsProtReadWrite};
  cudaMemAllocNodeParams allocation = {properties, nullptr, 0, 256, nullptr};
  cudaMemsetParams fill = {device, 64, 1, 1, 4, 1};
  cudaMemcpy3DParms box = box_copy(device, pinned, {4, 1, 1});
  cudaMemcpy3DBatchOp batch = batch_copy(device, pinned, {4, 2, 2});
  cudaHostNodeParams function = {do_nothing, nullptr};
  cudaGraphNodeParams any = {cudaGraphNodeTypeEmpty};

  Scene() : Memory(get()) {
    MUST(cudaStreamCreate(&stream));
    MUST(cudaEventCreate(&event));
    MUST(cudaMemPoolCreate(&pool, &properties));
    MUST(cudaDeviceGetDefaultMemPool(&usual, 0));
    MUST(cudaGraphCreate(&graph, 0));
    MUST(cudaGraphCreate(&other, 0));
    MUST(cudaGraphAddEmptyNode(&foreign, other, nullptr, 0));
    MUST(cudaGraphAddMemsetNode(&set, graph, nullptr, 0, &fill));
    MUST(cudaGraphAddMemcpyNode(&copy, graph, &set, 1, &box));
    MUST(cudaGraphAddHostNode(&host, graph, &copy, 1, &function));
    MUST(cudaGraphAddEmptyNode(&empty, graph, &host, 1));
    MUST(cudaGraphAddEventRecordNode(&record, graph, &empty, 1, event));
    MUST(cudaGraphAddEventWaitNode(&wait, graph, &record, 1, event));
    MUST(cudaGraphAddChildGraphNode(&child, graph, &wait, 1, other));
    MUST(cudaGraphInstantiate(&executable, graph, 0));
  }

  // The graphs and the stream are left, since a case may have destroyed them.
  ~Scene() {
    if (cudaStreamIsCapturing(stream, &status) == cudaSuccess && status) cudaStreamEndCapture(stream, &made_graph);
    cudaDeviceSetMemPool(0, usual);
    cudaGraphExecDestroy(executable);
    cudaMemPoolDestroy(pool);
  }

  static void show(cudaError_t code) { printf(" %s", brief(code).c_str()); }
  static void show(const std::string& words) { printf(" %s", words.c_str()); }
  static void show(long long number) { printf(" %lld", number); }

  cudaError_t add_fill() { return cudaGraphAddMemsetNode(&made, graph, nullptr, 0, &fill); }
  cudaError_t add_box() { return cudaGraphAddMemcpyNode(&made, graph, nullptr, 0, &box); }
  cudaError_t add_flat(void* to, void* from, size_t bytes, int kind = cudaMemcpyDefault) {
    return cudaGraphAddMemcpyNode1D(&made, graph, nullptr, 0, to, from, bytes, cudaMemcpyKind(kind));
  }
  cudaError_t add_allocation() { return cudaGraphAddMemAllocNode(&made, other, nullptr, 0, &allocation); }
  cudaError_t add_any() { return cudaGraphAddNode(&made, graph, nullptr, nullptr, 0, &any); }
  cudaError_t begin() { return cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed); }
  cudaError_t begin_in(cudaGraph_t into, cudaGraphNode_t* after, size_t length) {
    return cudaStreamBeginCaptureToGraph(stream, into, after, nullptr, length, cudaStreamCaptureModeRelaxed);
  }
  cudaError_t end() { return cudaStreamEndCapture(stream, &made_graph); }
  cudaError_t instantiate(cudaGraph_t from, unsigned long long flags = 0) {
    return cudaGraphInstantiate(&made_executable, from, flags);
  }
  cudaError_t create_pool() { return cudaMemPoolCreate(&made_pool, &properties); }
  cudaError_t create_object() { return cudaUserObjectCreate(&object, nullptr, do_nothing, 2, 1); }
  cudaError_t run_batch() { return cudaMemcpy3DBatchAsync(1, &batch, 0, stream); }
  cudaError_t create_mipmap(cudaExtent extent, unsigned levels, unsigned flags = 0) {
    return cudaMallocMipmappedArray(&mipmap, &element, extent, levels, flags);
  }
  std::string updated() {
    const cudaError_t code = cudaGraphExecUpdate(executable, graph, &update);
    const Nodes nodes = nodes_of(graph);
    return brief(code) + text(" %d %zu", update.result, position(nodes, update.errorNode));
  }
  // Captures and runs copies of pinned memory to the device, whatever `kind` says, and hashes what arrives.
  std::string bytes_after(cudaMemcpyKind kind) {
    std::iota(pinned, pinned + 4096, 1);
    MUST(cudaMemset(device, 0, 4096));
    box = box_copy(device + 1024, pinned, {5, 2, 2}), box.srcPos = {1, 2, 3}, box.dstPos = {3, 2, 1}, box.kind = kind;
    MUST(begin());
    std::string all = brief(cudaMemcpyAsync(device, pinned + 3, 100, kind, stream));
    all += "," + brief(cudaMemcpy2DAsync(device + 128, 32, pinned, 16, 12, 3, kind, stream));
    all += "," + brief(cudaMemcpy3DAsync(&box, stream));
    MUST(end());
    MUST(instantiate(made_graph));
    MUST(cudaGraphLaunch(made_executable, stream));
    MUST(cudaMemcpy(pageable, device, 4096, cudaMemcpyDefault));
    return all + text(",%08x", (unsigned)hash(pageable, 4096));
  }
  std::string box_of(cudaGraphNode_t node) {
    const cudaError_t code = cudaGraphMemcpyNodeGetParams(node, &box);
    const auto side = [](cudaPitchedPtr rows, cudaPos at) {
      return text(" %zu,%zu,%zu+%zu,%zu,%zu", rows.pitch, rows.xsize, rows.ysize, at.x, at.y, at.z);
    };
    return brief(code) + side(box.dstPtr, box.dstPos) + side(box.srcPtr, box.srcPos) +
           text(" %zu,%zu,%zu kind=%d", box.extent.width, box.extent.height, box.extent.depth, box.kind);
  }
};

#define SCENE Scene

// Shows each value in turn. A step in DO is not shown.
#define TRY(name, ...)                                              \
  struct name##_case : SCENE {                                      \
    struct Shown {                                                  \
      template <class T>                                            \
      Shown(const T& value) {                                       \
        show(value);                                                \
      }                                                             \
      Shown(std::nullptr_t) {}                                      \
    };                                                              \
    void run() { (void)std::initializer_list<Shown>{__VA_ARGS__}; } \
  };                                                                \
  static const bool name##_listed = (cases().push_back({#name, [] { name##_case().run(); }}), true);
#define DO(...) ((void)(__VA_ARGS__), nullptr)
