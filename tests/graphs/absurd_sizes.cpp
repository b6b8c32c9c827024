// Asks every allocator for sizes that no device has, and prints each code. All must be refused.
#include <cstdint>

#include "common.h"

static void show(const char* call, size_t size, cudaError_t code) {
  printf("%s %#zx: %s\n", call, size, cudaGetErrorName(code));
  EXPECT(code != cudaSuccess);
  (void)cudaGetLastError();
}
#define SHOW(...) show(#__VA_ARGS__, size, __VA_ARGS__)

int main() {
  Stream stream;
  const cudaChannelFormatDesc element = cudaCreateChannelDesc<int>();
  const cudaMemPoolProps properties = on_device(0);
  cudaMemPool_t pool;
  WORKS(cudaMemPoolCreate(&pool, &properties));
  for (size_t size : {size_t{1} << 50, size_t{1} << 63, SIZE_MAX - 511, SIZE_MAX}) {
    void* memory;
    size_t pitch;
    cudaPitchedPtr rows;
    cudaArray_t array;
    cudaMipmappedArray_t mipmap;
    // Managed memory is left out, because a GPU can hang over more of it than it has. So are the sizes that NVIDIA's
    // runtime wraps around to small ones, which on_cpu.cpp has.
    SHOW(cudaMalloc(&memory, size));
    SHOW(cudaMallocHost(&memory, size));
    SHOW(cudaMallocAsync(&memory, size, stream));
    SHOW(cudaMallocFromPoolAsync(&memory, size, pool, stream));
    SHOW(cudaMallocPitch(&memory, &pitch, size, 1));
    SHOW(cudaMallocPitch(&memory, &pitch, 1, size));
    SHOW(cudaMallocPitch(&memory, &pitch, size, size_t{1} << 40));
    SHOW(cudaMalloc3D(&rows, {size, 1, 1}));
    SHOW(cudaMalloc3D(&rows, {1, 1, size}));
    SHOW(cudaMallocArray(&array, &element, size, 1));
    SHOW(cudaMalloc3DArray(&array, &element, {1, 1, size | UINT32_MAX}));
    SHOW(cudaMallocMipmappedArray(&mipmap, &element, {size, size, 0}, 2));
  }
  WORKS(cudaMemPoolDestroy(pool));
  return verdict();
}
