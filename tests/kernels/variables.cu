// Variables in each of the device's memory spaces, and the limits of shared memory.
#include <cstdint>

#include "expect.h"

struct Point {
  int x, y;
};

__device__ int table[4] = {1, 2, 3, 4}, zero, *third = &table[2];
static __device__ Point point{5, 6};
__constant__ float weights[] = {0.5f, 1.5f};
__device__ __constant__ int factor;
__device__ const char word[] = "abc";
__managed__ int counter = 7, row[3] = {8, 9};
__device__ __managed__ Point corner = {10, 11};
__device__ __align__(256) char aligned[3];
template <class T>
__device__ T each = T(12);
namespace space {
__device__ int table = 13;
}

template <class T>
T read(const T& symbol) {
  T value{};
  EXPECT(cudaMemcpyFromSymbol(&value, symbol, sizeof(T)) == cudaSuccess);
  return value;
}

// A kernel notes the line of a claim that does not hold.
#define CLAIM(...) ((__VA_ARGS__) ? 0 : atomicMax(wrong, __LINE__))
static int* wrong_line;

static void settle() {
  finish();
  expect(*wrong_line == 0, "the kernel's claim", __FILE__, *wrong_line);
  *wrong_line = 0;
}

__device__ int calls() {
  static int count = 20;
  return count++;
}

__global__ void see_initial_values(int* wrong) {
  CLAIM(table[3] == 4 && zero == 0 && *third == 3 && point.y == 6 && space::table == 13);
  CLAIM(weights[1] == 1.5f && factor == 0 && word[2] == 'c');
  CLAIM(counter == 7 && row[1] == 9 && row[2] == 0 && sizeof(row) == 12 && corner.y == 11);
  CLAIM(each<int> == 12 && each<double> == 12 && reinterpret_cast<uintptr_t>(aligned) % 256 == 0);
  CLAIM(calls() == 20 && calls() == 21);
}

__global__ void scale(int* wrong, int* address) {
  CLAIM(address == table && calls() == 22);
  *third *= factor, counter *= factor, each<int> *= factor, point.x *= factor;
}

static void symbols() {
  see_initial_values<<<1, 1>>>(wrong_line);
  settle();
  const int ten = 10;
  void* address = nullptr;
  size_t bytes = 0;
  EXPECT(cudaMemcpyToSymbolAsync(factor, &ten, sizeof(int)) == cudaSuccess);
  EXPECT(cudaMemcpyToSymbol(table, &ten, sizeof(int), 2 * sizeof(int)) == cudaSuccess);
  EXPECT(cudaGetSymbolAddress(&address, table) == cudaSuccess);
  EXPECT(cudaGetSymbolSize(&bytes, weights) == cudaSuccess && bytes == 8);
  finish();
  counter += 1;
  scale<<<1, 1>>>(wrong_line, static_cast<int*>(address));
  settle();
  int copy[4];
  EXPECT(cudaMemcpy(copy, address, sizeof(copy), cudaMemcpyDeviceToHost) == cudaSuccess && copy[2] == 100);
  EXPECT(counter == 80 && read(counter) == 80 && read(point).x == 50 && read(space::table) == 13);
  EXPECT(read(each<int>) == 120 && read(each<double>) == 12);
  EXPECT(cudaMemcpyToSymbol(table, copy, sizeof(copy), 1) == cudaErrorInvalidValue);
  EXPECT(cudaMemcpyToSymbol(ten, copy, sizeof(int)) == cudaErrorInvalidSymbol);
  cudaGetLastError();
}

__shared__ int at_file_scope;
extern __shared__ int dynamic_at_file_scope[];

template <class T>
__device__ T* slot() {
  __shared__ T value;
  return &value;
}

template <class T>
struct Dynamic {
  __device__ operator T*() {
    extern __shared__ __align__(16) unsigned char bytes[];
    return reinterpret_cast<T*>(bytes);
  }
};

__global__ void share(int* wrong) {
  __shared__ int tile[8][8], last;
  static volatile __shared__ __align__(64) char flag;
  extern __shared__ int dynamic[];
  const int block = blockIdx.x, thread = threadIdx.x, other = 63 - thread;
  tile[thread / 8][thread % 8] = block + thread;
  dynamic[thread] = block - thread;
  if (thread == 63) last = at_file_scope = *slot<int>() = block, *slot<float>() = -1, flag = 1;
  __syncthreads();
  CLAIM(tile[other / 8][other % 8] == block + other && dynamic[other] == block - other);
  CLAIM(last == block && at_file_scope == block && *slot<int>() == block && flag == 1);
  CLAIM(reinterpret_cast<uintptr_t>(&flag) % 64 == 0);
  double* doubles = Dynamic<double>();
  CLAIM(static_cast<void*>(doubles) == dynamic && &dynamic[0] == &dynamic_at_file_scope[0]);
}

constexpr int own_bytes = 16 << 10, default_bytes = 48 << 10;

__global__ void fill(int* wrong, int bytes) {
  __shared__ char own[own_bytes];
  extern __shared__ char extra[];
  for (int at = threadIdx.x; at < own_bytes; at += blockDim.x) own[at] = 1;
  for (int at = threadIdx.x; at < bytes; at += blockDim.x) extra[at] = 2;
  __syncthreads();
  CLAIM(own[threadIdx.x] == 1 && own[own_bytes - 1] == 1 && extra[0] == 2 && extra[bytes - 1] == 2);
}

static cudaError_t fill_with(int bytes) {
  fill<<<3, 32, bytes>>>(wrong_line, bytes);
  const cudaError_t error = cudaGetLastError();
  settle();
  return error;
}

static int resident_blocks(int threads, int bytes) {
  int blocks = -1;
  EXPECT(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, fill, threads, bytes) == cudaSuccess);
  return blocks;
}

static void shared_memory() {
  share<<<50, 64, 64 * sizeof(int)>>>(wrong_line);
  settle();

  cudaDeviceProp device;
  cudaFuncAttributes attributes;
  EXPECT(cudaGetDeviceProperties(&device, 0) == cudaSuccess && device.sharedMemPerBlock == default_bytes);
  EXPECT(cudaFuncGetAttributes(&attributes, fill) == cudaSuccess && attributes.sharedSizeBytes == own_bytes);
  EXPECT(attributes.maxDynamicSharedSizeBytes == default_bytes - own_bytes);
  EXPECT(fill_with(default_bytes - own_bytes) == cudaSuccess);
  EXPECT(fill_with(default_bytes - own_bytes + 1) == cudaErrorInvalidValue);

  const int most = device.sharedMemPerBlockOptin - own_bytes;
  EXPECT(cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, most + 1) == cudaErrorInvalidValue);
  cudaGetLastError();
  EXPECT(cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, most) == cudaSuccess);
  EXPECT(fill_with(most) == cudaSuccess && fill_with(most + 1) == cudaErrorInvalidValue);

  EXPECT(resident_blocks(32, most) == 1);
  EXPECT(resident_blocks(32, 0) > 1 && resident_blocks(32, 0) <= int(device.sharedMemPerMultiprocessor / own_bytes));
  EXPECT(resident_blocks(1024, 0) >= 1 && resident_blocks(1024, 0) <= device.maxThreadsPerMultiProcessor / 1024);
  int grid = 0, block = 0;
  EXPECT(cudaOccupancyMaxPotentialBlockSize(&grid, &block, fill, 0, 256) == cudaSuccess && block > 0 && block <= 256);
  EXPECT(grid == resident_blocks(block, 0) * device.multiProcessorCount);
}

// Gives a digit for each space that holds the address. It is not inlined, so the compiler cannot answer.
__device__ __noinline__ int spaces(const void* at) {
  return 1000 * __isGlobal(at) + 100 * __isShared(at) + 10 * __isConstant(at) + __isLocal(at);
}

__global__ void tell_spaces(int* wrong) {
  __shared__ __align__(64) int tile[4];
  extern __shared__ int dynamic[];
  int local[2] = {*wrong, 2};
  CLAIM(spaces(wrong) == 1000 && spaces(table) == 1000 && spaces(&counter) == 1000);
  CLAIM(spaces(tile + 3) == 100 && spaces(dynamic) == 100 && spaces(weights + 1) == 10 && spaces(local) == 1);
  // Programs keep all but global addresses in 32 bits.
  const unsigned in_shared = __cvta_generic_to_shared(tile), in_constant = __cvta_generic_to_constant(weights),
                 in_local = __cvta_generic_to_local(local);
  CLAIM(in_shared % 64 == 0 && __cvta_shared_to_generic(in_shared + 4) == tile + 1);
  CLAIM(__cvta_constant_to_generic(in_constant) == weights && __cvta_local_to_generic(in_local) == local);
  CLAIM(__cvta_global_to_generic(__cvta_generic_to_global(wrong)) == wrong);
}

__global__ void see_values_again(int* wrong) { CLAIM(*third == 3 && factor == 0 && each<int> == 12 && calls() == 20); }

int main() {
  wrong_line = managed<int>(1);
  EXPECT(counter == 7 && corner.x == 10);
  symbols();
  shared_memory();
  tell_spaces<<<3, 40, sizeof(int)>>>(wrong_line);
  settle();

  EXPECT(cudaDeviceReset() == cudaSuccess);
  wrong_line = managed<int>(1);
  see_values_again<<<1, 1>>>(wrong_line);
  settle();
  EXPECT(read(point).x == 5);
  return verdict();
}
