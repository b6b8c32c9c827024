// What the CPU device promises of graphs, beyond what NVIDIA documents.
#include <cuda_profiler_api.h>

#include <atomic>
#include <fstream>
#include <set>
#include <sstream>
#include <string>

#include "captures.h"

static void a_missing_edge_gives_both_answers() {
  Ints device(2);
  Graph graph;
  add_set(graph, {}, device, 1);
  add_copy(graph, {}, device + 1, device);
  Executable executable(graph);
  std::set<int> answers;
  for (int round = 0; round < 40; round++) {
    WORKS(cudaMemset(device, 0, sizeof(int)));
    executable.run();
    answers.insert(fetch(device + 1));
  }
  EXPECT(answers.count(0) && answers.count(1));
}

static void one_branch_can_wait_for_another() {
  static std::atomic<int> arrived{0};
  Graph graph;
  const cudaHostFn_t meet = [](void*) {
    for (arrived++; arrived < 2;) std::this_thread::yield();
  };
  add_host(graph, {}, meet, nullptr);
  add_host(graph, {}, meet, nullptr);
  Executable(graph).run();
  EXPECT(arrived == 2);
}

static void the_modes_say_who_may_allocate() {
  Stream stream;
  void* memory = nullptr;
  begin(stream);
  std::thread([&] { GIVES(StreamCaptureUnsupported, cudaMalloc(&memory, 4)); }).join();
  end_broken(stream);

  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  begin(stream);
  WORKS(cudaThreadExchangeStreamCaptureMode(&mode));
  WORKS(cudaMalloc(&memory, 4));
  WORKS(cudaThreadExchangeStreamCaptureMode(&mode));
  EXPECT(count_nodes(Graph(stream)) == 0 && mode == cudaStreamCaptureModeRelaxed);

  begin(Stream());
  WORKS(cudaFree(memory));
}

static void cycles_and_dead_handles_are_refused() {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaGraphNode_t first, second;
  WORKS(cudaGraphCreate(&graph, 0));
  WORKS(cudaGraphAddEmptyNode(&first, graph, nullptr, 0));
  WORKS(cudaGraphAddEmptyNode(&second, graph, &first, 1));
  WORKS(cudaGraphAddDependencies(graph, &second, &first, nullptr, 1));
  GIVES(InvalidValue, cudaGraphInstantiate(&executable, graph, 0));
  WORKS(cudaGraphDebugDotPrint(graph, "graph.dot", 0));
  std::stringstream text;
  text << std::ifstream("graph.dot").rdbuf();
  EXPECT(text.str().find("digraph") == 0 && text.str().find(" -> ") != std::string::npos);
  WORKS(cudaGraphDestroy(graph));
  GIVES(InvalidValue, cudaGraphDestroy(graph));
  GIVES(InvalidValue, cudaGraphDestroyNode(first));
}

static void a_launch_is_refused_once_its_memory_has_gone() {
  Ints device;
  Graph graph;
  std::vector<int> host(1);
  WORKS(cudaHostRegister(host.data(), sizeof(int), 0));
  add_copy(graph, {}, host.data(), device);
  Executable executable(graph);
  WORKS(cudaHostUnregister(host.data()));
  GIVES(InvalidValue, cudaGraphLaunch(executable, 0));
}

static void a_double_free_is_refused_where_a_graph_had_memory() {
  const size_t bytes = 64 << 20;
  cudaMemAllocNodeParams parameters = {on_device(0), nullptr, 0, bytes, nullptr};
  cudaGraphNode_t node;
  void* memory;
  WORKS(cudaGraphAddMemAllocNode(&node, Graph(), nullptr, 0, &parameters));
  WORKS(cudaMalloc(&memory, bytes));
  EXPECT(memory == parameters.dptr);
  WORKS(cudaFree(memory));
  GIVES(InvalidValue, cudaFree(memory));
}

static void a_pool_does_not_keep_a_block_of_every_size() {
  const cudaMemPoolProps properties = on_device(0);
  Stream stream;
  cudaMemPool_t pool;
  uint64_t everything = UINT64_MAX, reserved = 0;
  void* memory;
  WORKS(cudaMemPoolCreate(&pool, &properties));
  WORKS(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
  for (size_t more = 0; more < 100; more++) {
    WORKS(cudaMallocFromPoolAsync(&memory, (4 << 20) + more, pool, stream));
    WORKS(cudaFreeAsync(memory, stream));
    WORKS(cudaStreamSynchronize(stream));
  }
  WORKS(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &reserved));
  EXPECT(reserved >= 4 << 20 && reserved < 80 << 20);
  WORKS(cudaMemPoolDestroy(pool));
}

static void what_it_lacks_is_refused() {
  Graph graph;
  cudaGraphConditionalHandle condition;
  GIVES(NotSupported, cudaGraphConditionalHandleCreate(&condition, graph));
}

static void a_node_stays_within_its_allocation() {
  Ints device(4);
  Graph graph;
  cudaGraphNode_t node;
  const cudaMemsetParams five = {device, 0, 1, sizeof(int), 5, 1};
  GIVES(InvalidValue, cudaGraphAddMemsetNode(&node, graph, nullptr, 0, &five));
}

static void a_level_is_freed_with_its_mipmap() {
  const cudaChannelFormatDesc element = cudaCreateChannelDesc<int>();
  cudaMipmappedArray_t mipmap;
  cudaArray_t level;
  cudaExtent extent;
  WORKS(cudaMallocMipmappedArray(&mipmap, &element, {8, 8, 3}, 2, cudaArrayLayered));
  WORKS(cudaGetMipmappedArrayLevel(&level, mipmap, 1));
  GIVES(InvalidValue, cudaFreeArray(level));
  WORKS(cudaArrayGetInfo(nullptr, &extent, nullptr, level));
  EXPECT(extent.width == 4 && extent.depth == 3);
  WORKS(cudaFreeMipmappedArray(mipmap));
  GIVES(InvalidResourceHandle, cudaArrayGetInfo(nullptr, &extent, nullptr, level));
}

static void sizes_do_not_wrap_around() {
  const cudaChannelFormatDesc element = cudaCreateChannelDesc<int>();
  cudaArray_t array;
  void* rows;
  size_t pitch;
  GIVES(InvalidValue, cudaMallocPitch(&rows, &pitch, 1ull << 40, 1ull << 40));
  GIVES(MemoryAllocation, cudaMallocPitch(&rows, &pitch, SIZE_MAX - 511, SIZE_MAX - 511));
  GIVES(InvalidValue, cudaMalloc3DArray(&array, &element, {1, 1, 1ull << 50}));
}

int main() {
  WORKS(cudaProfilerStart());
  a_double_free_is_refused_where_a_graph_had_memory();
  a_missing_edge_gives_both_answers();
  one_branch_can_wait_for_another();
  the_modes_say_who_may_allocate();
  cycles_and_dead_handles_are_refused();
  a_launch_is_refused_once_its_memory_has_gone();
  a_pool_does_not_keep_a_block_of_every_size();
  what_it_lacks_is_refused();
  a_node_stays_within_its_allocation();
  a_level_is_freed_with_its_mipmap();
  sizes_do_not_wrap_around();
  WORKS(cudaProfilerStop());
  return verdict();
}
