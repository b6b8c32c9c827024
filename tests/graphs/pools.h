// Pools, and the memory that graphs allocate.
#pragma once

#include <cstdint>

#include "common.h"

inline uint64_t attribute_of(cudaMemPool_t pool, cudaMemPoolAttr attribute) {
  uint64_t value = 0;
  WORKS(cudaMemPoolGetAttribute(pool, attribute, &value));
  return value;
}

inline uint64_t graph_memory(cudaGraphMemAttributeType attribute) {
  uint64_t value = 0;
  WORKS(cudaDeviceGetGraphMemAttribute(0, attribute, &value));
  return value;
}

inline void a_pool_keeps_memory_up_to_its_threshold() {
  const size_t bytes = 4 << 20;
  const cudaMemPoolProps properties = on_device(0);
  Stream stream;
  cudaMemPool_t pool, usual, current;
  uint64_t everything = UINT64_MAX;
  int* memory;
  WORKS(cudaMemPoolCreate(&pool, &properties));
  WORKS(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
  WORKS(cudaDeviceSetMemPool(0, pool));
  cudaMemLocation location = properties.location;
  WORKS(cudaMemGetMemPool(&current, &location, cudaMemAllocationTypePinned));
  WORKS(cudaMallocAsync(&memory, bytes, stream));
  WORKS(cudaMemsetAsync(memory, 3, bytes, stream));
  WORKS(cudaStreamSynchronize(stream));
  EXPECT(current == pool && fetch(memory) == 0x03030303 && attribute_of(pool, cudaMemPoolAttrUsedMemCurrent) >= bytes);
  WORKS(cudaFreeAsync(memory, stream));
  WORKS(cudaStreamSynchronize(stream));
  EXPECT(attribute_of(pool, cudaMemPoolAttrUsedMemCurrent) == 0 &&
         attribute_of(pool, cudaMemPoolAttrUsedMemHigh) >= bytes);
  EXPECT(attribute_of(pool, cudaMemPoolAttrReservedMemCurrent) >= bytes);
  WORKS(cudaMemPoolTrimTo(pool, 0));
  EXPECT(attribute_of(pool, cudaMemPoolAttrReservedMemCurrent) == 0);

  // An allocation outlives its pool, and the device goes back to its default one.
  WORKS(cudaMallocFromPoolAsync(&memory, bytes, pool, stream));
  WORKS(cudaMemPoolDestroy(pool));
  WORKS(cudaMemsetAsync(memory, 4, bytes, stream));
  WORKS(cudaStreamSynchronize(stream));
  WORKS(cudaDeviceGetDefaultMemPool(&usual, 0));
  WORKS(cudaDeviceGetMemPool(&current, 0));
  EXPECT(current == usual && fetch(memory) == 0x04040404);
  WORKS(cudaFree(memory));
  GIVES(InvalidValue, cudaMemPoolDestroy(usual));
}

inline void a_capture_allocates_and_frees_in_its_graph() {
  Stream stream;
  Ints result;
  int* scratch;
  begin(stream);
  WORKS(cudaMallocAsync(&scratch, 1 << 20, stream));
  WORKS(cudaMemsetAsync(scratch, 5, 1 << 20, stream));
  WORKS(cudaMemcpyAsync(result, scratch, sizeof(int), cudaMemcpyDeviceToDevice, stream));
  WORKS(cudaFreeAsync(scratch, stream));
  Graph graph(stream);
  Executable executable(graph);
  executable.run(stream);
  executable.run(stream);
  EXPECT(count_nodes(graph) == 4 && fetch(result) == 0x05050505);
  EXPECT(graph_memory(cudaGraphMemAttrReservedMemCurrent) >= 1 << 20);
  WORKS(cudaDeviceGraphMemTrim(0));
  EXPECT(graph_memory(cudaGraphMemAttrReservedMemCurrent) == 0);

  cudaGraph_t clone;
  cudaGraphExec_t second;
  GIVES(NotSupported, cudaGraphClone(&clone, graph));
  GIVES(NotSupported, cudaGraphInstantiate(&second, graph, 0));
}

inline void a_graphs_allocation_lasts_until_it_is_freed() {
  Graph allocating, freeing;
  cudaMemAllocNodeParams parameters = {on_device(0), nullptr, 0, sizeof(int), nullptr};
  cudaGraphNode_t allocation, release;
  WORKS(cudaGraphAddMemAllocNode(&allocation, allocating, nullptr, 0, &parameters));
  int* memory = (int*)parameters.dptr;
  add_set(allocating, {allocation}, memory, 8);
  WORKS(cudaGraphAddMemFreeNode(&release, freeing, nullptr, 0, memory));
  {
    Executable executable(allocating);
    executable.run();
    EXPECT(fetch(memory) == 8);
    GIVES(InvalidValue, cudaGraphLaunch(executable, 0));
    Executable(freeing).run();
    executable.run();
    WORKS(cudaFreeAsync(memory, 0));
  }
  Executable again(allocating, cudaGraphInstantiateFlagAutoFreeOnLaunch);
  again.run();
  again.run();
  EXPECT(fetch(memory) == 8);
  WORKS(cudaFree(memory));
}

// A GPU gives the second allocation the address of the first.
inline void a_node_can_be_given_memory_that_its_graph_reuses_later() {
  const size_t bytes = 1 << 18;
  Stream stream;
  Ints result(bytes / sizeof(int));
  int *large, *small;
  begin(stream);
  WORKS(cudaMallocAsync(&large, bytes, stream));
  WORKS(cudaMemsetAsync(large, 6, bytes, stream));
  WORKS(cudaMemcpyAsync(result, large, sizeof(int), cudaMemcpyDeviceToDevice, stream));
  cudaStreamCaptureStatus status;
  const cudaGraphNode_t* last;
  WORKS(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &last));
  const cudaGraphNode_t copy = *last;
  WORKS(cudaFreeAsync(large, stream));
  WORKS(cudaMallocAsync(&small, 1024, stream));
  WORKS(cudaFreeAsync(small, stream));
  Graph graph(stream);
  WORKS(cudaGraphMemcpyNodeSetParams1D(copy, result, large, bytes, cudaMemcpyDeviceToDevice));
  Executable(graph).run(stream);
  EXPECT(fetch(result + bytes / sizeof(int) - 1) == 0x06060606);
}

inline void pools() {
  a_pool_keeps_memory_up_to_its_threshold();
  a_capture_allocates_and_frees_in_its_graph();
  a_graphs_allocation_lasts_until_it_is_freed();
  a_node_can_be_given_memory_that_its_graph_reuses_later();
}
