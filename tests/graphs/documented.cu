// Graphs, pools, mipmaps, stream attributes and peers. It prints "ok" on NVIDIA's runtime and on cuferry.
#include "arrays.h"
#include "captures.h"
#include "nodes.h"
#include "pools.h"

static void streams_have_numbers_and_attributes() {
  Stream first, second;
  unsigned long long ids[2] = {};
  WORKS(cudaStreamGetId(first, &ids[0]));
  WORKS(cudaStreamGetId(second, &ids[1]));
  cudaStreamAttrValue given = {}, found = {};
  given.syncPolicy = cudaSyncPolicyYield;
  WORKS(cudaStreamSetAttribute(first, cudaStreamAttributeSynchronizationPolicy, &given));
  WORKS(cudaStreamCopyAttributes(second, first));
  WORKS(cudaStreamGetAttribute(second, cudaStreamAttributeSynchronizationPolicy, &found));
  EXPECT(ids[0] != ids[1] && found.syncPolicy == cudaSyncPolicyYield);
  WORKS(cudaCtxResetPersistingL2Cache());
}

static void kernels_have_handles_and_fixed_banks() {
  cudaFunction_t function = nullptr;
  cudaSharedMemConfig size;
  WORKS(cudaGetFuncBySymbol(&function, (const void*)multiply_add));
  WORKS(cudaFuncSetSharedMemConfig(multiply_add, cudaSharedMemBankSizeEightByte));
  WORKS(cudaDeviceSetSharedMemConfig(cudaSharedMemBankSizeEightByte));
  WORKS(cudaDeviceGetSharedMemConfig(&size));
  EXPECT(function && size == cudaSharedMemBankSizeFourByte);
}

static void peers_reach_each_other() {
  Ints near;
  Stream here;
  Event fork;
  WORKS(cudaSetDevice(1));
  Ints far;
  Stream there;
  Event join;
  GIVES(PeerAccessNotEnabled, cudaDeviceDisablePeerAccess(0));
  WORKS(cudaDeviceEnablePeerAccess(0, 0));
  GIVES(PeerAccessAlreadyEnabled, cudaDeviceEnablePeerAccess(0, 0));

  // One graph has work on both devices.
  WORKS(cudaSetDevice(0));
  begin(here);
  multiply_add<<<1, 1, 0, here>>>(near, 0, 4);
  order(here, there, fork);
  WORKS(cudaSetDevice(1));
  multiply_add<<<1, 1, 0, there>>>(near, 10, 2);
  WORKS(cudaMemcpyAsync(far, near, sizeof(int), cudaMemcpyDeviceToDevice, there));
  order(there, here, join);
  WORKS(cudaSetDevice(0));
  Executable(Graph(here)).run(here);
  EXPECT(fetch(far) == 42);

  const cudaMemPoolProps properties = on_device(0);
  cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 1}, cudaMemAccessFlagsProtReadWrite};
  cudaMemAccessFlags before, after;
  cudaMemPool_t pool;
  WORKS(cudaMemPoolCreate(&pool, &properties));
  WORKS(cudaMemPoolGetAccess(&before, pool, &access.location));
  WORKS(cudaMemPoolSetAccess(pool, &access, 1));
  WORKS(cudaMemPoolGetAccess(&after, pool, &access.location));
  EXPECT(before == cudaMemAccessFlagsProtNone && after == cudaMemAccessFlagsProtReadWrite);
  int* pooled;
  WORKS(cudaMallocFromPoolAsync(&pooled, sizeof(int), pool, here));
  WORKS(cudaMemsetAsync(pooled, 0, sizeof(int), here));
  order(here, there, fork);
  WORKS(cudaSetDevice(1));
  multiply_add<<<1, 1, 0, there>>>(pooled, 1, 7);
  WORKS(cudaStreamSynchronize(there));
  WORKS(cudaSetDevice(0));
  EXPECT(fetch(pooled) == 7);
  WORKS(cudaFreeAsync(pooled, here));
  WORKS(cudaMemPoolDestroy(pool));
}

// With the argument "peers", there must be two devices with access to each other.
int main(int argc, char**) {
  if (argc > 1) {
    peers_reach_each_other();
  } else {
    arrays();
    captures();
    nodes();
    pools();
    streams_have_numbers_and_attributes();
    kernels_have_handles_and_fixed_banks();
  }
  return verdict();
}
