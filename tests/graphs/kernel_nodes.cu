// The cases of arguments.cpp that need kernels.
#include "scene.h"

__device__ int variable[4];
__global__ void store(int* to, int value) { *to = value; }
__global__ void rest() {}

struct Kernels : Scene {
  int number = 5;
  void* arguments[2] = {&device, &number};
  cudaKernelNodeParams kernel = {(void*)store, dim3(1), dim3(1), 0, arguments, nullptr};
  cudaGraphNode_t first, second;
  const cudaGraphNode_t* nodes;
  const cudaGraphEdgeData* edges = data;

  Kernels() {
    MUST(cudaGraphAddKernelNode(&first, graph, &child, 1, &kernel));
    MUST(cudaGraphAddKernelNode(&second, graph, &child, 1, &kernel));
    MUST(cudaGraphExecDestroy(executable));
    MUST(cudaGraphInstantiate(&executable, graph, 0));
  }

  cudaError_t add_kernel() { return cudaGraphAddKernelNode(&made, other, nullptr, 0, &kernel); }
  cudaError_t link(int type, int from_port) {
    data[0].type = type, data[0].from_port = from_port;
    return cudaGraphAddDependencies(graph, &first, &second, data, 1);
  }
  std::string edge() {
    data[0] = {};
    const cudaError_t code = cudaGraphNodeGetDependentNodes(first, list, data, &(count = 1));
    return brief(code) + text(" %zu %d %d", count, data[0].type, data[0].from_port);
  }
  std::string attribute(int id, int given) {
    const cudaError_t got = cudaGraphKernelNodeGetAttribute(first, cudaKernelNodeAttrID(id), &(value = {}));
    const int before = std::exchange(value.priority, given);
    const cudaError_t code = cudaGraphKernelNodeSetAttribute(first, cudaKernelNodeAttrID(id), &value);
    cudaGraphKernelNodeGetAttribute(first, cudaKernelNodeAttrID(id), &(value = {}));
    return brief(got) + text(" %d ", before) + brief(code) + text(" %d", value.priority);
  }
  cudaGraphNode_t last() {
    MUST(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, nullptr, &count));
    return nodes[0];
  }
  cudaError_t launch(unsigned threads, cudaStream_t in) {
    return cudaLaunchKernel((void*)store, dim3(1), dim3(threads), arguments, 0, in);
  }
};
#undef SCENE
#define SCENE Kernels

// clang-format off
TRY(no_kernel, DO(kernel.func = nullptr), add_kernel(), DO(kernel.func = (void*)do_nothing), add_kernel())
TRY(shapes, DO(kernel.gridDim.x = 0), add_kernel(), DO(kernel.gridDim = dim3(1, 65536)), add_kernel(), DO(kernel.gridDim = dim3(1), kernel.blockDim.x = 0), add_kernel(),
    DO(kernel.blockDim.x = 1025), add_kernel(), DO(kernel.blockDim.x = 1, kernel.sharedMemBytes = 1 << 20), add_kernel())
TRY(no_arguments, DO(kernel.kernelParams = nullptr), add_kernel(), DO(kernel.func = (void*)rest), add_kernel())
TRY(other_type, cudaGraphKernelNodeGetParams(set, &kernel), cudaGraphKernelNodeSetParams(set, &kernel), cudaGraphExecKernelNodeSetParams(executable, set, &kernel))
#define KERNEL_BECOMES(name, ...) TRY(name, DO(__VA_ARGS__), cudaGraphExecKernelNodeSetParams(executable, first, &kernel), cudaGraphKernelNodeSetParams(first, &kernel), updated())
KERNEL_BECOMES(kernel_grows, kernel.gridDim.x = 9, kernel.sharedMemBytes = 64)
KERNEL_BECOMES(kernel_grows_too_much, kernel.blockDim.x = 1025)
KERNEL_BECOMES(kernel_is_another, kernel.func = (void*)rest)
TRY(cooperative, attribute(2, 1), updated())
TRY(priority, attribute(8, -1), updated(), attribute(8, -99), attribute(8, 99))
TRY(attributes_of_streams, attribute(0, 1), attribute(3, 1), attribute(6, 1))
TRY(copied_attributes, attribute(8, -1), cudaGraphKernelNodeCopyAttributes(second, first), attribute(8, 0),
    cudaGraphKernelNodeGetAttribute(second, cudaKernelNodeAttributePriority, &value), value.priority)
TRY(variables, cudaGraphAddMemcpyNodeToSymbol(&made, other, nullptr, 0, variable, device, 8, 12, cudaMemcpyDefault),
    cudaGraphAddMemcpyNodeToSymbol(&made, other, nullptr, 0, variable, device, 4, 0, cudaMemcpyDeviceToHost),
    cudaGraphAddMemcpyNodeToSymbol(&made, other, nullptr, 0, variable, device, 0, 0, cudaMemcpyDefault),
    cudaGraphAddMemcpyNodeFromSymbol(&made, other, nullptr, 0, pinned, (const void*)pageable, 4, 0, cudaMemcpyDefault))
TRY(wrong_launch_in_capture, begin(), launch(1, stream), launch(1025, stream), end())
TRY(launch_in_broken_capture, begin(), cudaStreamQuery(stream), launch(1, stream), end())
TRY(launch_beside_capture, begin(), launch(1, cudaStreamLegacy), end())
TRY(first_launch_in_capture, cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaLaunchKernel((void*)rest, dim3(1), dim3(1), nullptr, 0, stream),
    cudaMemcpyToSymbolAsync(variable, pinned, 4, 0, cudaMemcpyDefault, stream), end(), shape_of(made_graph))
TRY(programmatic_edge, link(1, 1), edge(), cudaGraphNodeGetDependentNodes(first, list, nullptr, &count), cudaGraphNodeGetDependentNodes(first, nullptr, nullptr, &count),
    cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count), count, link(0, 0), instantiate(graph), cudaGraphLaunch(made_executable, stream), cudaStreamSynchronize(stream),
    cudaGraphExecUpdate(executable, graph, &update), update.result)
TRY(programmatic_edge_removed, link(1, 1), cudaGraphRemoveDependencies(graph, &first, &second, nullptr, 1), edge(),
    DO(data[0] = {1, 0, 1}), cudaGraphRemoveDependencies(graph, &first, &second, data, 1), edge())
TRY(edge_of_capture, begin(), launch(1, stream), DO(list[0] = last()), DO(data[0] = {1, 0, 1}), cudaStreamUpdateCaptureDependencies(stream, list, data, 1, 1),
    cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, nullptr, &count), cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
    edges->type, launch(1, stream), end(), DO(first = list[0]), edge())
TRY(port_without_type, link(0, 1), edge())
TRY(type_without_port, link(1, 0), edge())
TRY(port_of_launch, link(0, 2), edge())
TRY(port_of_launch_with_type, link(1, 2), edge())
TRY(unknown_edges, link(2, 0), link(1, 3), DO(data[0].to_port = 1), link(1, 1), DO(data[0].to_port = 0, data[0].reserved[0] = 1), link(1, 1))
TRY(edges_with_one_kernel, DO(data[0] = {1, 0, 1}), cudaGraphAddDependencies(graph, &set, &first, data, 1), cudaGraphAddNode(&made, graph, &first, data, 1, &any),
    DO(data[0] = {2, 0, 0}), cudaGraphAddNode(&made, graph, &first, data, 1, &any), DO(data[0] = {0, 0, 1}), cudaGraphAddDependencies(graph, &set, &second, data, 1))
// clang-format on

int main() { return run_cases(); }
