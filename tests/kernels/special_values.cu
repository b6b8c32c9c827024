// Zeros, denormals, infinities, NaNs and numbers out of range, in every pair, which must give a GPU's bits.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>

#include "digest.h"

const int count = 24;

// The same number in each format, or one of the same kind.
struct Operand {
  double wide;
  float single;
  unsigned short half, bfloat16;
};

template <class T>
__device__ Word bits(T value) {
  Word word = 0;
  memcpy(&word, static_cast<void*>(&value), sizeof value);
  return word;
}

// Which NaN the arithmetic of floats gives is the processor's choice.
__device__ Word number(float value) { return value != value ? ~0ull : bits(value); }

template <class T>
__device__ T added(Word* cell, T old, T value) {
  T* place = reinterpret_cast<T*>(cell);
  *place = old;
  atomicAdd(place, value);
  return *place;
}

// clang-format off
#define TO_INTEGERS(from, x)                                                                                       \
  CASE(__##from##2int_rn(x)) CASE(__##from##2uint_ru(x)) CASE(__##from##2ll_rd(x)) CASE(__##from##2ull_rz(x))
#define SIXTEEN_BITS(stem, Type, a, b, c)                                                                          \
  CASE(__hneg(a)) CASE(__habs(a)) CASE(__hneg2(Type##2(a, b))) CASE(__habs2(Type##2(a, b)))                        \
  CASE(hceil(a)) CASE(hfloor(a)) CASE(hrint(a)) CASE(htrunc(a))                                                    \
  CASE(__hadd(a, b)) CASE(__hsub(a, b)) CASE(__hmul(a, b)) CASE(__hdiv(a, b)) CASE(__hfma(a, b, c))                \
  CASE(__hadd_sat(a, b)) CASE(__hsub_sat(a, b)) CASE(__hmul_sat(a, b)) CASE(__hfma_sat(a, b, c))                   \
  CASE(__hmin(a, b)) CASE(__hmax(a, b)) CASE(__hmin_nan(a, b)) CASE(__hmax_nan(a, b)) CASE(__hfma_relu(a, b, c))   \
  CASE(__hcmadd(Type##2(a, b), Type##2(b, c), Type##2(c, a))) CASE(added(global, a, b)) CASE(added(shared, a, b))  \
  CASE(__##stem##2float(a)) CASE(__float2##stem(f)) CASE(__float2##stem##_rz(f)) CASE(__double2##stem(x))          \
  CASE(Type(f)) CASE(Type(x)) TO_INTEGERS(stem, a) CASE(__##stem##2short_rn(a)) CASE(__##stem##2ushort_rn(a))      \
  CASE(__##stem##2char_rz(a)) CASE(__##stem##2uchar_rz(a))
#define CASES                                                                                                      \
  TO_INTEGERS(float, f) TO_INTEGERS(double, x) CASE(__double2float_rz(x)) CASE(__saturatef(f)) CASE(ilogb(f))      \
  CASE(number(fminf(f, g))) CASE(number(fmaxf(f, g))) CASE(number(fmin(f, g))) CASE(number(fmax(f, g)))            \
  CASE(number(min(f, g))) CASE(number(max(f, g))) CASE(number(added(global, f, g)))                                \
  CASE(number(added(shared, f, g))) CASE(__half(p)) CASE(__nv_bfloat16(a))                                         \
  SIXTEEN_BITS(half, __half, a, b, c) SIXTEEN_BITS(bfloat16, __nv_bfloat16, p, q, r)
// clang-format on

__global__ void compute(const Operand* operands, Word* cells, Word* results) {
  __shared__ Word shared_cells[count];
  const int i = blockIdx.x, j = threadIdx.x, pair = i * count + j;
  const Operand first = operands[i], second = operands[j], third = operands[(7 * i + 5 * j) % count];
  const double x = first.wide;
  const float f = first.single, g = second.single;
  const __half a = __half_raw{first.half}, b = __half_raw{second.half}, c = __half_raw{third.half};
  const __nv_bfloat16 p = __ushort_as_bfloat16(first.bfloat16), q = __ushort_as_bfloat16(second.bfloat16),
                      r = __ushort_as_bfloat16(third.bfloat16);
  Word *global = cells + pair, *shared = shared_cells + j;
#define CASE(...) results[pair] = bits(__VA_ARGS__), results += count * count;
  CASES
#undef CASE
}

int main() {
  // clang-format off
  const double wide[count] = {
      0,      -0.0,   1,      -1,     0.5,    -2.5,   3,      -3,       300.7,     -300.7, 7e4,    -7e4,
      0x1p31, -3e9,   0x1p32, 1e19,   -1e38,  1e-40,  -1e-40, INFINITY, -INFINITY, NAN,    -NAN,   nan("0x123456789abcd")};
  const unsigned short halves[count] = {
      0,      0x8000, 0x3c00, 0xbc00, 0x3800, 0xc100, 0x4200, 0xc200,   0x5cb3,    0xdcb3, 0x7bff, 0xfbff,
      0x0400, 0x8400, 0x03ff, 0x3555, 0x83ff, 1,      0x8001, 0x7c00,   0xfc00,    0x7e00, 0xfe00, 0x7c01};
  // clang-format on
  Operand* operands = managed<Operand>(count);
  for (int at = 0; at < count; ++at) {
    const float single = float(wide[at]);
    unsigned word;
    memcpy(&word, &single, sizeof word);
    operands[at] = {wide[at], single, halves[at], (unsigned short)(word >> 16)};
  }

#define CASE(...) #__VA_ARGS__,
  const char* const names[] = {CASES};
  Word* results = managed<Word>(sizeof names / sizeof *names * count * count);
  compute<<<count, count>>>(operands, managed<Word>(count * count), results);
  finish();
  for (const char* name : names) {
    Digest digest;
    for (int pair = 0; pair < count * count; ++pair) digest.add(*results++);
    printf("%s: %08x\n", name, digest.value());
  }
  return verdict();
}
