// Answers that NVIDIA's documentation leaves open, which must be a GPU's.
#include <climits>
#include <cmath>

#include "arrays.h"
#include "digest.h"

#define SHOW_ERROR(...) ((void)(__VA_ARGS__), printf("%s: %s\n", #__VA_ARGS__, cudaGetErrorName(cudaGetLastError())))

static int* results;

static void show(const char* what, int count) {
  finish();
  printf("%s:", what);
  for (int at = 0; at < count; ++at) printf(" %x", results[at]);
  puts("");
}

__global__ void shuffle(int* to, int width, int operand) {
  const int lane = threadIdx.x;
  to[lane] = __shfl_sync(~0u, lane, operand, width) | __shfl_up_sync(~0u, lane, operand, width) << 8 |
             __shfl_down_sync(~0u, lane, operand, width) << 16 | __shfl_xor_sync(~0u, lane, operand, width) << 24;
}

__global__ void match_after_exits(int* to) {
  if (threadIdx.x < 6) to[0] = __match_all_sync(~0u, 1, to + 1);
}

static void warps() {
  for (int width : {32, 8, 1, 0, 3, 5, 6, 12, 24, 31, 33, 64, -1}) {
    Digest digest;
    for (int operand : {0, 1, 5, 19, 33, -1}) {
      shuffle<<<1, 32>>>(results, width, operand);
      finish();
      for (int lane = 0; lane < 32; ++lane) digest.add(results[lane]);
    }
    printf("shuffles of width %d: %08x\n", width, digest.value());
  }
  match_after_exits<<<1, 32>>>(results);
  show("a match whose mask names lanes that have exited", 2);
}

#define PRINT(...) printf(" -> %d\n", printf(__VA_ARGS__))
#define EIGHT "%d%d%d%d%d%d%d%d"
#define DIGITS 1, 2, 3, 4, 5, 6, 7, 8

__global__ void print(const char* null, double nan, double infinity) {
  PRINT("%*d|%-*d|", 5, 1, 4, 2);
  PRINT("%p %p %s", (void*)null, (void*)0x1234, null);
  PRINT("%f %F %g %f", nan, nan, infinity, -infinity);
  PRINT("%a %A %.20f %#g %G %lf", 1.5, 0.1, 0.1, 1.0, 1e-10, 2.5);
  PRINT("%ld %lu %lx %llo %hd %hu", -1l, ~0ul, 1ul << 40, 8ll, 70000, -1);
  PRINT("%i % d %+d %05d %#o %X %%", 1, 2, 3, 4, 8, 255);
  PRINT("%5.2s|%-5s|%5c", "abc", "d", 'e');
  PRINT(EIGHT EIGHT EIGHT EIGHT, DIGITS, DIGITS, DIGITS, DIGITS);
  PRINT(null, 0);
  // A GPU lacks these.
  PRINT("%d %zu", 1, sizeof(int));
  PRINT("%.*f", 2, 1.0);
}

__global__ void nothing() {}
__global__ void __launch_bounds__(64) bounded() {}

static void launches() {
  SHOW_ERROR(nothing<<<1, 1025>>>());
  SHOW_ERROR(nothing<<<1, dim3(1, 1, 65)>>>());
  SHOW_ERROR(nothing<<<dim3(1, 65536), 1>>>());
  SHOW_ERROR(nothing<<<1u << 31, 1>>>());
  SHOW_ERROR(nothing<<<0, 1>>>());
  SHOW_ERROR(nothing<<<1, 1, 49153>>>());
  SHOW_ERROR(bounded<<<1, 65>>>());
  SHOW_ERROR(cudaLaunchKernel((void*)show, 1, 1, nullptr, 0, 0));
  SHOW_ERROR(cudaLaunchKernel((void*)nullptr, 1, 1, nullptr, 0, 0));
  SHOW_ERROR(cudaLaunchCooperativeKernel((void*)nothing, 100000, 32, nullptr, 0, 0));
  SHOW_ERROR(cudaLaunchCooperativeKernel((void*)bounded, 1, 65, nullptr, 0, 0));
  SHOW_ERROR(cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, -1));
  SHOW_ERROR(cudaFuncSetAttribute(nothing, cudaFuncAttributePreferredSharedMemoryCarveout, 101));
  for (int threads : {1, 65, 100, 700, 1024, 1025}) {
    printf("resident blocks of %d threads:", threads);
    for (int bytes : {0, 6272, 6273, 20000, 49152, 49153}) {
      EXPECT(cudaOccupancyMaxActiveBlocksPerMultiprocessor(results, bounded, threads, bytes) == cudaSuccess);
      printf(" %d", *results);
    }
    puts("");
  }
}

template <class T>
__global__ void divide(int* to, T dividend, T divisor) {
  to[0] = dividend / divisor == dividend, to[1] = int(dividend % divisor);
}

__global__ void read_layers(int* to, cudaSurfaceObject_t surface) {
  const int layers[] = {-1, 2, 3, 65536, 65537};
  for (int layer : layers) {
    *to++ = surf2DLayeredread<int>(surface, 0, 0, layer, cudaBoundaryModeClamp);
    *to++ = surf2DLayeredread<int>(surface, 0, 0, layer, cudaBoundaryModeZero);
  }
}

static void surface_layers() {
  const Array<int> array({1, 2, 3}, {1, 1, 3}, cudaArrayLayered | cudaArraySurfaceLoadStore);
  const cudaResourceDesc resource = array.resource();
  cudaSurfaceObject_t surface = 0;
  EXPECT(cudaCreateSurfaceObject(&surface, &resource) == cudaSuccess);
  read_layers<<<1, 1>>>(results, surface);
  show("layers beyond a surface", 10);
  cudaDestroySurfaceObject(surface);
}

template <class T>
void read_modes(const char* name) {
  const Array<T> array({0}, {1, 0, 0});
  const cudaResourceDesc resource = array.resource();
  printf("textures of %s:", name);
  for (int choice = 0; choice < 4; ++choice) {
    cudaTextureDesc how = {};
    how.readMode = cudaTextureReadMode(choice / 2), how.filterMode = cudaTextureFilterMode(choice % 2);
    cudaTextureObject_t texture = 0;
    cudaCreateTextureObject(&texture, &resource, &how, nullptr);
    printf(" %s", cudaGetErrorName(cudaGetLastError()));
    cudaDestroyTextureObject(texture);
  }
  puts("");
}

int main() {
  results = managed<int>(32);
  warps();
  print<<<1, 1>>>(nullptr, NAN, INFINITY);
  finish();
  launches();
  divide<<<1, 1>>>(results, INT_MIN, -1);
  divide<<<1, 1>>>(results + 2, LLONG_MIN, -1ll);
  show("divisions that overflow", 4);
  surface_layers();
  read_modes<short>("short"), read_modes<int>("int"), read_modes<float>("float");
  return verdict();
}
