// Ways to declare and to launch a kernel. Each launch adds its own number to a sum, so a wrong instance shows.
#include <type_traits>

#include "expect.h"

static int* sum;

static int take() {
  finish();
  const int taken = *sum;
  *sum = 0;
  return taken;
}

#define ADDS(number, ...) (__VA_ARGS__, EXPECT(take() == (number)))
#define REFUSED(...) (__VA_ARGS__, EXPECT(cudaGetLastError() != cudaSuccess), EXPECT(take() == 0))
#define KERNEL(name, number) \
  __global__ void name##_kernel(int* to) { *to += number; }
#define LAUNCH(name, ...) name##_kernel<<<1, 1>>>(__VA_ARGS__)

struct Pair {
  int first, second;
};

KERNEL(pasted, 1)
__global__ void add(int* to, int number = 2) { atomicAdd(to, number); }
static void __global__ overloaded(int* to, int) { *to += 3; }
static void __global__ overloaded(int* to, float) { *to += 4; }
extern "C" __global__ void unmangled(int* __restrict__ to) { *to += 5; }
__global__ auto trailing(int* to) -> void { *to += 6; }
__global__ void unnamed(int to[], Pair, const ::Pair*, unsigned long long, int (*)[3], int (*)(int), int = 0) {
  *to += 7;
}
__global__ void unchanging(int* to, const __grid_constant__ Pair pair) { *to += pair.first; }
__global__ void nothing(void) {}

namespace outer::inner {
__global__ void total(int* total) { *total += 8; }
__global__ void declared(int*);
}  // namespace outer::inner
__global__ void outer::inner::declared(int* to) { *to += 9; }
namespace {
__global__ void hidden(int* to) { *to += 10; }
}  // namespace

class Secret {
  int number = 11;
  friend __global__ void reveal(int*, Secret);
};
__global__ void reveal(int* to, Secret secret) { *to += secret.number; }

static void declarations() {
  ADDS(1, LAUNCH(pasted, sum));
  ADDS(2, add<<<1, 1>>>(sum));
  ADDS(3, overloaded<<<1, 1>>>(sum, 0));
  ADDS(4, overloaded<<<1, 1>>>(sum, 0.f));
  ADDS(5, ::unmangled<<<1, 1>>>(sum));
  ADDS(6, trailing<<<1, 1>>>(sum));
  ADDS(7, unnamed<<<1, 1>>>(sum, {}, nullptr, 0, nullptr, nullptr));
  ADDS(10, unchanging<<<1, 1>>>(sum, {10, 20}));
  ADDS(0, nothing<<<1, 1>>>());
  ADDS(8, outer::inner::total<<<1, 1>>>(sum));
  ADDS(9, outer::inner::declared<<<1, 1>>>(sum));
  ADDS(10, hidden<<<1, 1>>>(sum));
  ADDS(11, reveal<<<1, 1>>>(sum, Secret()));
}

template <class T>
struct Box {
  T value;
};
template <class T>
__global__ void sized(int* to, T = T()) {
  *to += sizeof(T);
}
template <>
__global__ void sized<char>(int* to, char) {
  *to += 100;
}
template <>
__global__ void sized(int* to, short) {
  *to += 200;
}
template __global__ void sized<double>(int*, double);
template <int Number, class = void>
__global__ void constant(int* to) {
  *to += Number;
}
template <class... Numbers>
__global__ void pack(int* to, Numbers... numbers) {
  *to += (0 + ... + numbers);
}
template <template <class> class Holder, auto... Numbers>
__global__ void held(int* to) {
  *to += Holder<int>{(Numbers + ...)}.value;
}
template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
__global__ void chosen(int* to, T) {
  *to += 1;
}
template <class T>
__global__ std::enable_if_t<!std::is_integral_v<T>> chosen(int* to, T) {
  *to += 2;
}
template <void (*Kernel)(int*)>
void launch_through() {
  Kernel<<<1, 1>>>(sum);
}

static void templates() {
  constexpr int three = 3;
  ADDS(4, sized<<<1, 1>>>(sum, 0));
  ADDS(8, sized<Box<Box<double>>><<<1, 1>>>(sum));
  ADDS(100, sized<char><<<1, 1>>>(sum));
  ADDS(200, sized<<<1, 1>>>(sum, short()));
  ADDS(8, constant<1 << three><<<1, 1>>>(sum));
  ADDS(1, constant<(three > 2)><<<1, 1>>>(sum));
  ADDS(1, constant<three <= 3><<<1, 1>>>(sum));
  ADDS(0, pack<<<1, 1>>>(sum));
  ADDS(6, pack<<<1, 1>>>(sum, 1, char(2), 3ll));
  ADDS(9, held<Box, 4, 5><<<1, 1>>>(sum));
  ADDS(1, chosen<<<1, 1>>>(sum, 0));
  ADDS(2, chosen<<<1, 1>>>(sum, 0.));
  ADDS(12, launch_through<constant<12>>());
}

static void expressions() {
  using Kernel = void (*)(int*);
  const Kernel table[] = {constant<1>, constant<2>};
  const Box<Kernel> box = {constant<3>}, *pointer = &box;
  const auto pick = [&](int at) { return table[at]; };
  ADDS(2, table[1]<<<1, 1>>>(sum));
  ADDS(3, pointer->value<<<1, 1>>>(sum));

  const int eight = 8;
  ADDS(120, add<<<{2, 3}, dim3{1, 4, 5}>>>(sum, 1));
  // An argument may launch a kernel of its own, with another shape.
  ADDS(23, add<<<2, 1>>>(sum, (add<<<1, 3>>>(sum, 1), 10)));
  // clang-format off
  ADDS(1, (*table)<<<1, 1>>>(sum));
  ADDS(2, pick(1)<<<1, 1>>>(sum));
  ADDS(3, (sum ? box.value : table[0])<<<1, 1>>>(sum));
  ADDS(24, add<<<eight >> 1, (eight > 1) ? 6 : 1, 0, cudaStreamPerThread>>>(sum, 1));
  ADDS(2, add << < 1, 1 >> > (sum));
  if (!sum) add<<<1, 1>>>(sum, 100); else ::add<<<1, /* >>> */ 1>>>(sum, sizeof("<<<") + sizeof(R"(">>>()"));
  // clang-format on
  EXPECT(take() == 10);
}

template <class Function>
__global__ void apply(Function function) {
  function(threadIdx.x);
}

struct Shape {
  __device__ virtual int corners() const = 0;
  __device__ virtual ~Shape() {}
};
template <int Corners>
struct Polygon : Shape {
  __device__ int corners() const override { return Corners; }
};
__global__ void make(Shape** shape) { *shape = new Polygon<5>; }
__global__ void use(int* to, Shape** shape) {
  *to += (*shape)->corners();
  delete *shape;
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ int (*device_function)(int) = fibonacci;
__global__ void call(int* to, int (*function)(int)) { *to += function(10); }

__host__ __device__ __forceinline__ int architecture() {
#ifdef __CUDA_ARCH__
  return __CUDA_ARCH__;
#else
  return -1;
#endif
}
__global__ void add_architecture(int* to) { *to += architecture(); }

// Each thread has its own copy of an argument.
__global__ void change(int* to, Box<int[64]> box) { atomicAdd(to, ++box.value[threadIdx.x % 2]); }

static void device_code() {
  int* to = sum;
  ADDS(6, apply<<<1, 4>>>([=] __device__(int thread) { atomicAdd(to, thread); }));
  ADDS(__CUDA_ARCH_LIST__, apply<<<1, 1>>>([to] __host__ __device__(int) -> void { *to += architecture(); }));
  ADDS(__CUDA_ARCH_LIST__, add_architecture<<<1, 1>>>(sum));
  EXPECT(architecture() == -1);

  Shape** shape = managed<Shape*>(1);
  ADDS(5, make<<<1, 1>>>(shape), use<<<1, 1>>>(sum, shape));
  int (*function)(int) = nullptr;
  EXPECT(cudaMemcpyFromSymbol(&function, device_function, sizeof(function)) == cudaSuccess);
  ADDS(55, call<<<1, 1>>>(sum, function));
  ADDS(128, change<<<2, 64>>>(sum, {}));
}

template <int Threads>
__global__ void __launch_bounds__(2 * Threads, 1) bounded(int* to) {
  atomicAdd(to, 1);
}

static void limits() {
  ADDS(64, bounded<32><<<1, 64>>>(sum));
  REFUSED(bounded<32><<<1, 65>>>(sum));
  cudaFuncAttributes attributes;
  EXPECT(cudaFuncGetAttributes(&attributes, bounded<32>) == cudaSuccess && attributes.maxThreadsPerBlock == 64);
  ADDS(1024, add<<<1, dim3(4, 4, 64)>>>(sum, 1));
  ADDS(65535, add<<<dim3(1, 65535), 1>>>(sum, 1));
  REFUSED(add<<<1, 1025>>>(sum));
  REFUSED(add<<<1, dim3(33, 32)>>>(sum));
  REFUSED(add<<<1, dim3(1, 1, 65)>>>(sum));
  REFUSED(add<<<dim3(1, 65536), 1>>>(sum));
  REFUSED(add<<<0, 1>>>(sum));
  REFUSED(add<<<1, 0>>>(sum));
}

static void by_call() {
  int number = 3;
  void* arguments[] = {&sum, &number};
  ADDS(18, EXPECT(cudaLaunchKernel(add, 2, 3, arguments) == cudaSuccess));
  ADDS(3, EXPECT(cudaLaunchKernel(reinterpret_cast<const void*>(add), 1, 1, arguments, 0, nullptr) == cudaSuccess));
  cudaLaunchConfig_t config = {};
  config.gridDim = config.blockDim = 2;
  // The argument is converted to the parameter's type.
  ADDS(20, EXPECT(cudaLaunchKernelEx(&config, add, sum, 5.5) == cudaSuccess));
  ADDS(12, EXPECT(cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(add), arguments) == cudaSuccess));
}

// Only the host constructs and destroys an argument. Each thread gets its bytes.
struct Counted {
  static int alive;
  int number;
  explicit Counted(int number) : number(number) { alive++; }
  Counted(const Counted& other) : Counted(other.number) {}
  ~Counted() { alive--; }
};
int Counted::alive;

__global__ void add_counted(Counted given, int& to) { atomicAdd(&to, given.number++); }

struct Unconstructed {
  int number;
  __device__ Unconstructed() {}
};

// Only the leader sets `total`.
__global__ void add_once(int* to) {
  __shared__ Unconstructed seen[32];
  int total;
  if (threadIdx.x == 0) total = atomicAdd(to, 1);
  seen[threadIdx.x].number = __shfl_sync(~0u, total, 0);
  if (seen[threadIdx.x].number == INT_MAX) __trap();
}

template <class T>
__constant__ const T fixed[2] = {1, 2};
__global__ void add_fixed(int* const __restrict to) { *to += fixed<int>[blockDim.x]; }

static void classes_and_references() {
  ADDS(24, add_counted<<<2, 4>>>(Counted(3), *sum));
  EXPECT(Counted::alive == 0);
  ADDS(1, add_once<<<1, 32>>>(sum));
  const int changed[2] = {8, 9};
  EXPECT(cudaMemcpyToSymbol(fixed<int>, changed, sizeof changed) == cudaSuccess);
  ADDS(9, add_fixed<<<1, 1>>>(sum));
}

int main() {
  sum = managed<int>(1);
  declarations();
  templates();
  expressions();
  device_code();
  limits();
  by_call();
  classes_and_references();
  return verdict();
}
