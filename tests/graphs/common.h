// What the programs that check themselves share. All but on_cpu.cpp and mistakes.cu pass on NVIDIA's runtime too.
#pragma once

#include <initializer_list>
#include <vector>

#include "../kernels/expect.h"

// Says which code came, when it was not the one wanted.
inline void expect_code(cudaError_t code, cudaError_t wanted, const char* call, const char* file, int line) {
  if (code != wanted && failures++ < 50)
    printf("%s:%d: %s gave %s, not %s\n", file, line, call, cudaGetErrorName(code), cudaGetErrorName(wanted));
}

#define WORKS(...) expect_code(__VA_ARGS__, cudaSuccess, #__VA_ARGS__, __FILE__, __LINE__)
#define GIVES(code, ...) \
  (expect_code(__VA_ARGS__, cudaError##code, #__VA_ARGS__, __FILE__, __LINE__), (void)cudaGetLastError())

struct Stream {
  cudaStream_t raw = nullptr;
  explicit Stream(unsigned flags = cudaStreamNonBlocking) { WORKS(cudaStreamCreateWithFlags(&raw, flags)); }
  ~Stream() { WORKS(cudaStreamDestroy(raw)); }
  operator cudaStream_t() const { return raw; }
};

struct Event {
  cudaEvent_t raw = nullptr;
  Event() { WORKS(cudaEventCreate(&raw)); }
  ~Event() { WORKS(cudaEventDestroy(raw)); }
  operator cudaEvent_t() const { return raw; }
};

// Zeroed device memory.
struct Ints {
  int* raw = nullptr;
  explicit Ints(size_t count = 1) {
    WORKS(cudaMalloc(&raw, count * sizeof(int)));
    WORKS(cudaMemset(raw, 0, count * sizeof(int)));
    WORKS(cudaDeviceSynchronize());
  }
  ~Ints() { WORKS(cudaFree(raw)); }
  operator int*() const { return raw; }
};

struct Graph {
  cudaGraph_t raw = nullptr;
  Graph() { WORKS(cudaGraphCreate(&raw, 0)); }
  explicit Graph(cudaStream_t captured) { WORKS(cudaStreamEndCapture(captured, &raw)); }
  ~Graph() { WORKS(cudaGraphDestroy(raw)); }
  operator cudaGraph_t() const { return raw; }
};

struct Executable {
  cudaGraphExec_t raw = nullptr;
  explicit Executable(cudaGraph_t graph, unsigned long long flags = 0) {
    WORKS(cudaGraphInstantiate(&raw, graph, flags));
  }
  ~Executable() { WORKS(cudaGraphExecDestroy(raw)); }
  operator cudaGraphExec_t() const { return raw; }
  void run(cudaStream_t stream = 0) const {
    WORKS(cudaGraphLaunch(raw, stream));
    WORKS(cudaStreamSynchronize(stream));
  }
};

using Nodes = std::vector<cudaGraphNode_t>;

inline int fetch(const int* device) {
  int value = -1;
  WORKS(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

inline cudaMemsetParams setting(int* target, unsigned value) { return {target, 0, value, sizeof(int), 1, 1}; }

inline cudaGraphNode_t add_set(cudaGraph_t graph, const Nodes& after, int* target, unsigned value) {
  cudaGraphNode_t node = nullptr;
  const cudaMemsetParams parameters = setting(target, value);
  WORKS(cudaGraphAddMemsetNode(&node, graph, after.data(), after.size(), &parameters));
  return node;
}

inline cudaGraphNode_t add_copy(cudaGraph_t graph, const Nodes& after, int* to, const int* from) {
  cudaGraphNode_t node = nullptr;
  WORKS(cudaGraphAddMemcpyNode1D(&node, graph, after.data(), after.size(), to, from, sizeof(int), cudaMemcpyDefault));
  return node;
}

inline cudaGraphNode_t add_host(cudaGraph_t graph, const Nodes& after, cudaHostFn_t function, void* data) {
  cudaGraphNode_t node = nullptr;
  const cudaHostNodeParams parameters = {function, data};
  WORKS(cudaGraphAddHostNode(&node, graph, after.data(), after.size(), &parameters));
  return node;
}

inline size_t count_nodes(cudaGraph_t graph) {
  size_t count = 0;
  WORKS(cudaGraphGetNodes(graph, nullptr, &count));
  return count;
}

inline size_t count_edges(cudaGraph_t graph) {
  size_t count = 0;
  WORKS(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count));
  return count;
}

inline void begin(cudaStream_t stream, cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) {
  WORKS(cudaStreamBeginCapture(stream, mode));
}

inline void order(cudaStream_t earlier, cudaStream_t later, cudaEvent_t event) {
  WORKS(cudaEventRecord(event, earlier));
  WORKS(cudaStreamWaitEvent(later, event, 0));
}

inline cudaMemPoolProps on_device(int device) {
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  return properties;
}
