// half and bfloat16, for all 65,536 values of each, against a search in a table of the format's values.
// For a GPU, build it with -arch=sm_80 or later, which bfloat16's fused operations need.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <limits.h>

#include "expect.h"

typedef unsigned short Bits;
typedef unsigned long long Word;
typedef long double Exact;

enum Mode { rn, rz, ru, rd };
const int rows = 65536;

// A format as IEEE 754 defines it.
struct Format {
  int fraction_bits, infinity;
  double table[0x8000];  // Infinity's place has the next power of two, as which it is rounded to.

  explicit Format(int fraction_bits) : fraction_bits(fraction_bits), infinity(0x8000 - (1 << fraction_bits)) {
    const int unit = 1 << fraction_bits, bias = (1 << (14 - fraction_bits)) - 1;
    for (int i = 0; i <= infinity; i++) {
      table[i] =
          i < unit ? ldexp(i, 1 - bias - fraction_bits) : ldexp(unit + i % unit, i / unit - bias - fraction_bits);
    }
  }

  double value(Bits bits) const {
    const int i = bits & 0x7fff;
    return (bits >> 15 ? -1 : 1) * (i > infinity ? NAN : i == infinity ? INFINITY : table[i]);
  }

  // `rest` is what x was too short to hold. It can only break a tie.
  double round(Exact x, Mode mode = rn, Exact rest = 0) const {
    if (!isfinite(x)) return x;
    if (signbit(x)) return -round(-x, mode == ru ? rd : mode == rd ? ru : mode, -rest);
    const double close = x;  // Searching in double is faster, and at most one place too high.
    int below = 0;
    for (int step = 0x4000; step; step /= 2) {
      if (below + step < infinity && table[below + step] <= close) below += step;
    }
    below -= table[below] > x;
    const Exact middle = (table[below] + table[below + 1]) / 2;
    const bool nearer_above = x != middle ? x > middle : rest != 0 ? rest > 0 : below % 2;
    return value(below + (mode == rn ? nearer_above : mode == ru && x > table[below]));
  }

  double fused(Exact a, Exact b, Exact c) const {
    const Exact product = a * b, sum = product + c;
    return round(sum, rn, fabsl(product) > fabsl(c) ? c - (sum - product) : product - (sum - c));
  }

  // Whether two values are the same or neighbours.
  bool near(double got, double expected) const {
    const double margin = fabs(expected) * 1e-9 + 1e-60;
    return got == expected || got == round(expected + margin, ru) || got == round(expected - margin, rd);
  }
};

// A NaN gives zero, or the top bit in 64 bits.
Exact whole(double x, Mode mode, Exact lowest, Exact highest) {
  if (x != x) return lowest == LLONG_MIN ? lowest : highest == ULLONG_MAX ? 0x1p63L : 0;
  const Exact rounded = mode == rn ? rint(x) : mode == rz ? trunc(x) : mode == ru ? ceil(x) : floor(x);
  return fminl(fmaxl(rounded, lowest), highest);
}

double unit(double x) { return x >= 1 ? 1 : x > 0 ? x : 0; }

// The operands of one thread. It sees the first three as halves.
struct Row {
  Bits a, b, c;
  float f;
  double d;
  Word n;
};

// clang-format off
// EXACT demands the correctly rounded value with its sign, EQUAL allows either zero, and NEAR one unit in the last
// place. AGAIN repeats the last demand, and WHOLE is for integers.
// `p` is the pair (a, b), `q` is (b, c) and `r` is (c, a).
#define UNARY(check, name, pairwise, exact) \
  check(name(a), exact) AGAIN(pairwise(p).x) AGAIN(pairwise(r).y)
#define BINARY(check, name, pairwise, exact) \
  check(name(a, b), exact) AGAIN(pairwise(p, q).x) AGAIN(pairwise(r, p).y)
#define TERNARY(check, name, pairwise, exact) \
  check(name(a, b, c), exact) AGAIN(pairwise(p, q, r).x) AGAIN(pairwise(r, p, q).y)
#define COMPARISON(name, test)                             \
  WHOLE(__h##name(a, b), test)                             \
  EXACT(__h##name##2(r, p).y, test)                        \
  WHOLE(__h##name##2_mask(p, q) & 0xffff, (test) * 0xffff) \
  WHOLE(__hb##name##2(Pair(a, a), Pair(b, b)), test)
#define COMPARISONS(name, test) COMPARISON(name, test) COMPARISON(name##u, isunordered(a, b) || (test))

#define ARITHMETIC_CASES                                                                        \
  UNARY(EXACT, __hneg, __hneg2, -a)                                                             \
  UNARY(EXACT, __habs, __habs2, fabs(a))                                                        \
  UNARY(EXACT, hceil,  h2ceil,  ceil(a))                                                        \
  UNARY(EXACT, hfloor, h2floor, floor(a))                                                       \
  UNARY(EXACT, hrint,  h2rint,  rint(a))                                                        \
  UNARY(EXACT, htrunc, h2trunc, trunc(a))                                                       \
  UNARY(NEAR,  hrcp,   h2rcp,   1 / a)                                                          \
  UNARY(NEAR,  hsqrt,  h2sqrt,  sqrt(a))                                                        \
  UNARY(NEAR,  hrsqrt, h2rsqrt, 1 / sqrt(a))                                                    \
  UNARY(NEAR,  hexp,   h2exp,   exp(a))                                                         \
  UNARY(NEAR,  hexp2,  h2exp2,  exp2(a))                                                        \
  UNARY(NEAR,  hexp10, h2exp10, exp10(a))                                                       \
  UNARY(NEAR,  hlog,   h2log,   log(a))                                                         \
  UNARY(NEAR,  hlog2,  h2log2,  log2(a))                                                        \
  UNARY(NEAR,  hlog10, h2log10, log10(a))                                                       \
  UNARY(NEAR,  hsin,   h2sin,   sin(a))                                                         \
  UNARY(NEAR,  hcos,   h2cos,   cos(a))                                                         \
  UNARY(NEAR,  htanh,  h2tanh,  tanh(a))                                                        \
  BINARY(EXACT, __hadd,     __hadd2,     format.fused(a, 1, b))                                 \
  BINARY(EXACT, __hadd_rn,  __hadd2_rn,  format.fused(a, 1, b))                                 \
  BINARY(EXACT, __hsub,     __hsub2,     format.fused(a, 1, -b))                                \
  BINARY(EXACT, __hsub_rn,  __hsub2_rn,  format.fused(a, 1, -b))                                \
  BINARY(EXACT, __hmul,     __hmul2,     a * b)                                                 \
  BINARY(EXACT, __hmul_rn,  __hmul2_rn,  a * b)                                                 \
  BINARY(EXACT, __hdiv,     __h2div,     Exact(a) / b)                                          \
  BINARY(EQUAL, __hadd_sat, __hadd2_sat, unit(a + b))                                           \
  BINARY(EQUAL, __hsub_sat, __hsub2_sat, unit(a - b))                                           \
  BINARY(EQUAL, __hmul_sat, __hmul2_sat, unit(a * b))                                           \
  BINARY(EQUAL, __hmin,     __hmin2,     fmin(a, b))                                            \
  BINARY(EQUAL, __hmax,     __hmax2,     fmax(a, b))                                            \
  BINARY(EQUAL, __hmin_nan, __hmin2_nan, isunordered(a, b) ? NAN : fmin(a, b))                  \
  BINARY(EQUAL, __hmax_nan, __hmax2_nan, isunordered(a, b) ? NAN : fmax(a, b))                  \
  TERNARY(EXACT, __hfma,      __hfma2,      format.fused(a, b, c))                              \
  TERNARY(EQUAL, __hfma_sat,  __hfma2_sat,  unit(format.fused(a, b, c)))                        \
  TERNARY(EQUAL, __hfma_relu, __hfma2_relu, a * b + c < 0 ? 0 : format.fused(a, b, c))          \
  COMPARISONS(eq, a == b) COMPARISONS(ne, a < b || a > b)                                       \
  COMPARISONS(lt, a < b) COMPARISONS(le, a <= b) COMPARISONS(gt, a > b) COMPARISONS(ge, a >= b) \
  WHOLE(__hisnan(a),    a != a)                                                                 \
  EXACT(__hisnan2(r).y, a != a)                                                                 \
  WHOLE(__hisinf(a),    (a == INFINITY) - (a == -INFINITY))                                     \
  EXACT(a - b,          format.fused(a, 1, -b))                                                 \
  EXACT((p * q).y,      b * c)                                                                  \
  WHOLE(a != b,         a != b)                                                                 \
  WHOLE(p < q,          a < b && b < c)                                                         \
  EXACT(Half(f),        f)                                                                      \
  EXACT(Half(d),        d)                                                                      \
  EXACT(Half(n),        n)                                                                      \
  WHOLE(int(a),         whole(a, rz, INT_MIN, INT_MAX))                                         \
  WHOLE(bool(a),        a != 0)

#define INTEGER(stem, mode, name, Int, lowest, highest)                      \
  WHOLE(__##stem##2##name##_##mode(a),      whole(a, mode, lowest, highest)) \
  EXACT(__##name##2##stem##_##mode(Int(n)), format.round(Int(n), mode))
#define MODE_CASES(stem, mode)                                \
  EXACT(__float2##stem##_##mode(f), format.round(f, mode))    \
  INTEGER(stem, mode, short,  short,    SHRT_MIN,  SHRT_MAX)  \
  INTEGER(stem, mode, ushort, Bits,     0,         USHRT_MAX) \
  INTEGER(stem, mode, int,    int,      INT_MIN,   INT_MAX)   \
  INTEGER(stem, mode, uint,   unsigned, 0,         UINT_MAX)  \
  INTEGER(stem, mode, ll,     long,     LLONG_MIN, LLONG_MAX) \
  INTEGER(stem, mode, ull,    Word,     0,         ULLONG_MAX)
#define CASES(stem)                                                                                    \
  ARITHMETIC_CASES MODE_CASES(stem, rn) MODE_CASES(stem, rz) MODE_CASES(stem, ru) MODE_CASES(stem, rd) \
  EXACT(__##stem##2float(a),               a)                                                          \
  EXACT(__double2##stem(d),                d)                                                          \
  EXACT(__floats2##stem##2_rn(0, f).y,     f)                                                          \
  EXACT(__##stem##22float2(p).y,           b)                                                          \
  EXACT(__low2float(__lowhigh2highlow(p)), b)                                                          \
  EXACT(__lows2##stem##2(p, r).y,          c)                                                          \
  EXACT(__highs2##stem##2(p, q).x,         b)                                                          \
  EXACT(__##stem##2##stem##2(a).y,         a)                                                          \
  WHOLE(__##stem##2char_rz(a),             whole(a, rz, -128, 127))                                    \
  WHOLE(__##stem##2uchar_rz(a),            whole(a, rz, 0, 255))
// clang-format on

template <class To, class From>
__host__ __device__ To pun(From from) {
  To to;
  memcpy((void*)&to, &from, sizeof to);
  return to;
}

// A result is kept as its bits, so that the host decodes it without the code under test. Floats are marked.
const Word float_mark = 1ull << 32;
__device__ Word keep(float x) { return float_mark | pun<unsigned>(x); }
template <class Half>
__device__ Word keep(Half x) {
  return pun<Bits>(x);
}

#define EXACT(computed, ...) +1
#define EQUAL EXACT
#define NEAR EXACT
#define AGAIN(computed) EXACT(computed, )
#define WHOLE(computed, ...) +1
const int cases = CASES(half), batch = 1024;
#undef EXACT
#undef WHOLE

#define EXACT(computed, ...) *results++ = keep(computed);
#define WHOLE(computed, ...) *results++ = Word(computed);
#define KERNEL(stem, Type)                                                                 \
  __global__ void compute_##stem(const Row* operands, Word* results) {                     \
    typedef Type Half;                                                                     \
    typedef Type##2 Pair;                                                                  \
    const int i = blockIdx.x * blockDim.x + threadIdx.x;                                   \
    const Row row = operands[i];                                                           \
    const Half a = __ushort_as_##stem(row.a), b = Type##_raw{row.b}, c = pun<Half>(row.c); \
    const Pair p(a, b), q = __halves2##stem##2(b, c), r = make_##stem##2(c, a);            \
    const float f = row.f;                                                                 \
    const double d = row.d;                                                                \
    const Word n = row.n;                                                                  \
    results += i * cases;                                                                  \
    CASES(stem)                                                                            \
  }
KERNEL(half, __half)
KERNEL(bfloat16, __nv_bfloat16)
#undef EXACT
#undef EQUAL
#undef NEAR
#undef AGAIN
#undef WHOLE

// Walks through one thread's results.
struct Checker {
  enum Strictness { exact, equal, near };

  const Format& format;
  const Row& row;
  const Word* results;
  Strictness strictness = exact;
  double wanted = 0;

  void report(bool right, const char* name, Exact got, Exact expected) const {
    if (right || !is_worth_showing(name)) return;
    printf("%s is %La, not %La\n  %d fraction bits, a=%#x b=%#x c=%#x f=%a d=%a n=%#llx\n", name, got, expected,
           format.fraction_bits, row.a, row.b, row.c, row.f, row.d, row.n);
    EXPECT(right);
  }

  void real(const char* name, Strictness how, Exact unrounded) {
    strictness = how;
    wanted = format.round(unrounded);
    again(name);
  }

  void again(const char* name) {
    const Word kept = *results++;
    const double got = kept & float_mark ? pun<float>(unsigned(kept)) : format.value(Bits(kept));
    const bool same = got == wanted && (strictness != exact || signbit(got) == signbit(wanted));
    if (same || (got != got && wanted != wanted)) return;
    report(strictness == near && format.near(got, wanted), name, got, wanted);
  }

  void integer(const char* name, Exact expected) {
    const Exact got = expected < 0 ? Exact((long long)*results++) : Exact(*results++);
    report(got == expected, name, got, expected);
  }

  // The two formats' cases differ only in their names.
  void check() {
    const double a = format.value(row.a), b = format.value(row.b), c = format.value(row.c), f = row.f, d = row.d;
    const Word n = row.n;
#define EXACT(computed, ...) real(#computed, exact, __VA_ARGS__);
#define EQUAL(computed, ...) real(#computed, equal, __VA_ARGS__);
#define NEAR(computed, ...) real(#computed, near, __VA_ARGS__);
#define AGAIN(computed) again(#computed);
#define WHOLE(computed, ...) integer(#computed, __VA_ARGS__);
    CASES(half)
  }
};

Word draw() {
  static Word state = 17;
  state = state * 6364136223846793005ull + 1442695040888963407ull;
  return (state ^ state >> 32) * 0x9e3779b97f4a7c15ull >> 32;
}

// Some partners are special or close to `a`, so that sums cancel and comparisons tie.
Bits draw_partner(const Format& format, Bits a) {
  const Word choices[] = {0, 1, Word(format.infinity), 0x7fff, a, a + draw() % 4096, draw(), draw()};
  const Word choice = draw();
  return Bits(choices[choice % 8] ^ (choice & 0x8000));
}

// The reals and the integer lie on or just beside a value of the format, or a tie between two.
Row draw_row(const Format& format, Bits a) {
  const double here = format.value(a), next = format.value(a + 1);
  const double spot = draw() % 4 ? (here + (isinf(next) ? 2 * here - format.value(a - 1) : next)) / 2 : here;
  const int side = int(draw() % 3) - 1;
  const Word digits = draw() % (4u << format.fraction_bits), n = (digits << draw() % 56) + side;
  const Bits b = draw_partner(format, a), c = draw_partner(format, a);
  Row row = {a, b, c, float(spot * (1 + side * 0x1p-23)), spot * (1 + side * 0x1p-52), draw() % 2 ? n : -n};
  if (draw() % 16 == 0) row.f = pun<float>(unsigned(draw())), row.d = pun<double>(draw() << 32);
  return row;
}

void check_all(int fraction_bits, void (*compute)(const Row*, Word*)) {
  const Format format(fraction_bits);
  Row* operands = managed<Row>(batch);
  Word* results = managed<Word>(batch * cases);
  for (int first = 0; first < rows; first += batch) {
    for (int i = 0; i < batch; i++) operands[i] = draw_row(format, Bits(first + i));
    compute<<<batch / 64, 64>>>(operands, results);
    finish();
    for (int i = 0; i < batch; i++) Checker{format, operands[i], results + i * cases}.check();
  }
}

// Neighbouring halves share a word, and every partial sum is exact.
template <class Half, class Pair>
__global__ void accumulate(Half* singles, Pair* pair) {
  atomicAdd(singles + threadIdx.x % 2, Half(1));
  atomicAdd(pair, Pair(1, -0.5f));
}

template <class Half, class Pair>
__global__ void assign(volatile Half* shared, Half* singles, Pair* pair) {
  Half x = 2;
  x += 1, x *= 4, x -= 2, x /= 5;
  singles[0] = x++;
  *shared = ++x;
  singles[1] = *shared;
  *pair = {};
  *pair += __hcmadd(Pair(3, 4), Pair(1, -2), Pair(3, 4));
  --*pair;
}

template <class Half, class Pair>
void check_updates() {
  static_assert(sizeof(Half) == 2 && alignof(Half) == 2 && sizeof(Pair) == 4 && alignof(Pair) == 4, "layout");
  Half* singles = managed<Half>(3);
  Pair* pair = managed<Pair>(1);
  accumulate<<<4, 64>>>(singles, pair);
  finish();
  EXPECT(float(singles[0]) == 128 && float(singles[1]) == 128 && float(pair->x) == 256 && float(pair->y) == -128);
  assign<Half><<<1, 1>>>(singles + 2, singles, pair);
  finish();
  EXPECT(float(singles[0]) == 2 && float(singles[1]) == 4 && float(pair->x) == 13 && float(pair->y) == 1);
}

int main() {
  check_all(10, compute_half);
  check_all(7, compute_bfloat16);
  check_updates<half, half2>();
  check_updates<nv_bfloat16, nv_bfloat162>();
  EXPECT(float(half(nv_bfloat16(1.5f))) == 1.5f && float(nv_bfloat16(half(257))) == 256);
  EXPECT(float(CUDART_MAX_NORMAL_FP16) == 65504 && float(CUDART_ONE_BF16) == 1);
  return verdict();
}
