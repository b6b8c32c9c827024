// Copies into and out of a pool of host memory, which only a GPU has.
#include "common.h"

int main() {
  const size_t count = 1 << 20, bytes = count * sizeof(int);
  cudaMemPoolProps properties = on_device(0);
  const cudaMemAccessDesc access = {properties.location, cudaMemAccessFlagsProtReadWrite};
  properties.location.type = cudaMemLocationTypeHostNuma;
  Stream stream;
  Ints device(count);
  cudaMemPool_t pool;
  int* pooled;
  std::vector<int> sent(count, 4), received(count);
  WORKS(cudaMemPoolCreate(&pool, &properties));
  WORKS(cudaMemPoolSetAccess(pool, &access, 1));
  WORKS(cudaMallocFromPoolAsync(&pooled, bytes, pool, stream));
  WORKS(cudaMemcpyAsync(pooled, sent.data(), bytes, cudaMemcpyDefault, stream));
  WORKS(cudaMemcpyAsync(device, pooled, bytes, cudaMemcpyDefault, stream));
  WORKS(cudaMemcpyAsync(received.data(), device, bytes, cudaMemcpyDefault, stream));
  WORKS(cudaFreeAsync(pooled, stream));
  WORKS(cudaStreamSynchronize(stream));
  EXPECT(sent == received);
  WORKS(cudaMemPoolDestroy(pool));
  return verdict();
}
