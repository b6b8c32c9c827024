// The exact intrinsics, against bit loops, wide integers and the host's own IEEE 754 arithmetic.
#include <fenv.h>
#include <limits.h>

#include <initializer_list>

#include "expect.h"

typedef unsigned long long Word;
typedef __int128 Exact;
typedef signed char S8;
typedef unsigned char U8;
typedef short S16;
typedef unsigned short U16;

// Each case sees one row of operands under these names.
struct Row {
  unsigned a, b, c;
  Word l, m;
  float f, g, h;
  double x, y, z;
};

template <class To, class From>
__host__ __device__ To pun(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Results are compared by their bits, except that all NaNs are alike.
template <class Int>
__host__ __device__ Word bits(Int n) {
  return Word(n);
}
__host__ __device__ Word bits(float x) { return x != x ? ~0ull : pun<unsigned>(x); }
__host__ __device__ Word bits(double x) { return x != x ? ~0ull : pun<Word>(x); }

Word draw() {
  static Word state = 17;
  state = state * 6364136223846793005ull + 1442695040888963407ull;
  return (state ^ state >> 32) * 0x9e3779b97f4a7c15ull >> 32;
}

// Half of the bytes are the values at which lanes overflow or tie.
Word draw_bytes(int count) {
  const unsigned char edges[] = {0, 0, 1, 0x7f, 0x80, 0x81, 0xff, 0xff};
  Word word = 0;
  while (count--) word = word << 8 | (draw() % 2 ? edges[draw() % 8] : draw() % 256);
  return word;
}

template <class Real, class Bits>
Real draw_real() {
  const double edges[] = {0, 0.5, 1, 1.5, 2.5, 2147483647.5, 2147483648., 4294967296., 0x1p63, 0x1p64, INFINITY, NAN};
  const double sign = draw() % 2 ? 1 : -1;
  switch (draw() % 4) {
    case 0: return Real(sign * edges[draw() % 12]);
    case 1: return pun<Real>(Bits(draw_bytes(sizeof(Real))));
    default: return Real(sign * ldexp(double(draw() << 32 | draw()), int(draw() % 72) - 68));
  }
}

// References.

int bit(Word word, int at) { return word >> at & 1; }

int ones(Word word) { return word ? bit(word, 0) + ones(word >> 1) : 0; }
int leading_zeros(Word word, int width) { return word ? leading_zeros(word >> 1, width - 1) : width; }
int first_one(Word word) { return !word ? 0 : bit(word, 0) ? 1 : 1 + first_one(word >> 1); }

// Reverses the order of groups of bits.
Word reversed(Word word, int width, int group) {
  Word result = 0;
  for (int i = 0; i < width; i++) result |= Word(bit(word, i)) << (width - group - i / group * group + i % group);
  return result;
}

unsigned nth_one(unsigned mask, int base, int offset) {
  for (int at = 0; at < 32; at++) {
    const int low = offset < 0 ? at : base, high = offset < 0 ? base : at;
    int passed = 0;
    for (int i = low; i <= high; i++) passed += bit(mask, i);
    if (bit(mask, at) && (offset == 0 ? at == base : passed == abs(offset))) return at;
  }
  return ~0u;
}

// The 32 bits of hi:lo from `start` up.
unsigned window(unsigned lo, unsigned hi, unsigned start) {
  unsigned result = 0;
  for (unsigned i = 0; i < 32; i++)
    result |= unsigned(start + i < 32 ? bit(lo, start + i) : bit(hi, start + i - 32)) << i;
  return result;
}

unsigned permuted(unsigned lo, unsigned hi, unsigned selectors) {
  unsigned char from[8], to[4];
  memcpy(from, &lo, 4);
  memcpy(from + 4, &hi, 4);
  for (int i = 0; i < 4; i++) to[i] = from[selectors >> 4 * i & 7];
  memcpy(&lo, to, 4);
  return lo;
}

template <class Lane>
long long lane(unsigned word, int i) {
  return Lane(word >> 8 * sizeof(Lane) * i);
}

template <class Lane, class Byte>
long long dot(unsigned a, unsigned b, int first_byte) {
  long long sum = 0;
  for (int i = 0; i < int(4 / sizeof(Lane)); i++) sum += lane<Lane>(a, i) * lane<Byte>(b, first_byte + i);
  return sum;
}

// One lane of each operand, and the lane's bounds.
struct Lanes {
  double a, b, c, lowest, highest;
  double clamp(double wide) const { return fmin(fmax(wide, lowest), highest); }
};

template <class Lane>
unsigned lanewise(unsigned a, unsigned b, unsigned c, double (*op)(Lanes)) {
  const double count = ldexp(1, 8 * sizeof(Lane)), lowest = Lane(-1) < 1 ? -count / 2 : 0;
  Lane result[4 / sizeof(Lane)];
  for (int i = 0; i < int(4 / sizeof(Lane)); i++) {
    const Lanes v = {1. * lane<Lane>(a, i), 1. * lane<Lane>(b, i), 1. * lane<Lane>(c, i), lowest, lowest + count - 1};
    result[i] = Lane((long long)op(v));
  }
  memcpy(&a, result, 4);
  return a;
}

template <class Lane>
unsigned distance(unsigned a, unsigned b) {
  unsigned sum = 0;
  for (int i = 0; i < int(4 / sizeof(Lane)); i++) sum += llabs(lane<Lane>(a, i) - lane<Lane>(b, i));
  return sum;
}

int low24(unsigned n) { return int(n % 0x800000) - bit(n, 23) * 0x800000; }

// Runs `op` with the host's processor in a rounding mode. Its operands are volatile, so it cannot run earlier.
template <class Op>
auto in_mode(int mode, Op op) {
  fesetround(mode);
  volatile auto result = op();
  fesetround(FE_TONEAREST);
  return result;
}

template <class Int, class Real>
Int saturated(int mode, Real x, Int lowest, Int highest) {
  if (x != x) return sizeof(Int) == 8 || sizeof(Real) == 8 ? Int(1ull << (8 * sizeof(Int) - 1)) : 0;
  const volatile long double exact = x;
  const long double whole = in_mode(mode, [&] { return nearbyintl(exact); });
  return whole < lowest ? lowest : whole > highest ? highest : Int(whole);
}

template <class Real>
Real converted(int mode, long double x) {
  const volatile long double exact = x;
  return in_mode(mode, [&] { return Real(exact); });
}

// Device helpers, for the intrinsics that answer through pointers.

template <class Int>
__device__ Word with_flag(Int (*intrinsic)(Int, Int, bool*), unsigned a, unsigned b) {
  bool flag;
  const unsigned result = intrinsic(a, b, &flag);
  return Word(flag) << 32 | result;
}

__device__ Word with_flags(unsigned (*intrinsic)(unsigned, unsigned, bool*, bool*), unsigned a, unsigned b) {
  bool high, low;
  const unsigned result = intrinsic(a, b, &high, &low);
  return Word(high) << 48 | Word(low) << 32 | result;
}

// clang-format off
// Each CASE pairs what a kernel computes with what the host expects.
#define BIT_CASES                                                                   \
  CASE(__popc(a),                      ones(a))                                     \
  CASE(__popcll(l),                    ones(l))                                     \
  CASE(__clz(a >> c % 32),             leading_zeros(a >> c % 32, 32))              \
  CASE(__clzll(l >> c % 64),           leading_zeros(l >> c % 64, 64))              \
  CASE(__ffs(a << c % 32),             first_one(a << c % 32))                      \
  CASE(__ffsll(l << c % 64),           first_one(l << c % 64))                      \
  CASE(__fns(a, b % 32, c % 17 - 8),   nth_one(a, b % 32, c % 17 - 8))              \
  CASE(__brev(a),                      reversed(a, 32, 1))                          \
  CASE(__brevll(l),                    reversed(l, 64, 1))                          \
  CASE(__nv_bswap16(a),                reversed(a, 16, 8))                          \
  CASE(__nv_bswap32(a),                reversed(a, 32, 8))                          \
  CASE(__nv_bswap64(l),                reversed(l, 64, 8))                          \
  CASE(__byte_perm(a, b, c),           permuted(a, b, c))                           \
  CASE(__funnelshift_l(a, b, c),       window(a, b, 32 - c % 32))                   \
  CASE(__funnelshift_r(a, b, c),       window(a, b, c % 32))                        \
  CASE(__funnelshift_lc(a, b, c % 40), window(a, b, c % 40 < 32 ? 32 - c % 40 : 0)) \
  CASE(__funnelshift_rc(a, b, c % 40), window(a, b, c % 40 < 32 ? c % 40 : 32))     \
  CASE(__float_as_int(f),              pun<int>(f))                                 \
  CASE(__float_as_uint(f),             pun<unsigned>(f))                            \
  CASE(__int_as_float(a),              pun<float>(a))                               \
  CASE(__uint_as_float(a),             pun<float>(a))                               \
  CASE(__double_as_longlong(x),        pun<Word>(x))                                \
  CASE(__longlong_as_double(l),        pun<double>(l))                              \
  CASE(__double2hiint(x),              pun<int2>(x).y)                              \
  CASE(__double2loint(x),              pun<int2>(x).x)                              \
  CASE(__hiloint2double(a, b),         pun<double>(make_uint2(b, a)))

#define DOT(name, Int, Lane, Byte, Lanes, Bytes, first_byte)                                   \
  CASE(name(Int(a), Int(b), Int(c)),               Int(c + dot<Lane, Byte>(a, b, first_byte))) \
  CASE(name(pun<Lanes>(a), pun<Bytes>(b), Int(c)), Int(c + dot<Lane, Byte>(a, b, first_byte)))
#define INTEGER_CASES                                                                          \
  CASE(__mul24(a, b),           int(Exact(low24(a)) * low24(b)))                               \
  CASE(__umul24(a, b),          unsigned(Exact(a % 0x1000000) * (b % 0x1000000)))              \
  CASE(__mulhi(a, b),           int(Exact(int(a)) * int(b) >> 32))                             \
  CASE(__umulhi(a, b),          unsigned(Exact(a) * b >> 32))                                  \
  CASE(__mul64hi(l, m),         Exact((long long)l) * (long long)m >> 64)                      \
  CASE(__umul64hi(l, m),        (Exact(l) * (m >> 32) + (Exact(l) * unsigned(m) >> 32)) >> 32) \
  CASE(__hadd(int(a), int(b)),  int(floor(int(a) / 2. + int(b) / 2.)))                         \
  CASE(__rhadd(a, b),           int(ceil(int(a) / 2. + int(b) / 2.)))                          \
  CASE(__uhadd(a, b),           unsigned(floor(a / 2. + b / 2.)))                              \
  CASE(__urhadd(a, b),          unsigned(ceil(a / 2. + b / 2.)))                               \
  CASE(__sad(a, b, c),          c + distance<int>(a, b))                                       \
  CASE(__usad(a, b, c),         c + distance<unsigned>(a, b))                                  \
  DOT(__dp4a,    int,      S8,  S8, char4,   char4,  0)                                        \
  DOT(__dp4a,    unsigned, U8,  U8, uchar4,  uchar4, 0)                                        \
  DOT(__dp2a_lo, int,      S16, S8, short2,  char4,  0)                                        \
  DOT(__dp2a_lo, unsigned, U16, U8, ushort2, uchar4, 0)                                        \
  DOT(__dp2a_hi, int,      S16, S8, short2,  char4,  2)                                        \
  DOT(__dp2a_hi, unsigned, U16, U8, ushort2, uchar4, 2)

#define LANES(Lane, result) lanewise<Lane>(a, b, c, [](Lanes v) -> double { return result; })
#define SIMD(name, sign, operands, result) \
  CASE(name##2 operands, LANES(sign##16, result)) CASE(name##4 operands, LANES(sign##8, result))
#define COMPARE(name, sign, test) SIMD(__vset##name, sign, (a, b), test) SIMD(__vcmp##name, sign, (a, b), -(test))
#define SIMD_CASES                                                                                              \
  SIMD(__vabs,      S, (a),    fabs(v.a))                                                                       \
  SIMD(__vabsss,    S, (a),    v.clamp(fabs(v.a)))                                                              \
  SIMD(__vneg,      S, (a),    -v.a)                                                                            \
  SIMD(__vnegss,    S, (a),    v.clamp(-v.a))                                                                   \
  SIMD(__vadd,      U, (a, b), v.a + v.b)                                                                       \
  SIMD(__vaddss,    S, (a, b), v.clamp(v.a + v.b))                                                              \
  SIMD(__vaddus,    U, (a, b), v.clamp(v.a + v.b))                                                              \
  SIMD(__vsub,      U, (a, b), v.a - v.b)                                                                       \
  SIMD(__vsubss,    S, (a, b), v.clamp(v.a - v.b))                                                              \
  SIMD(__vsubus,    U, (a, b), v.clamp(v.a - v.b))                                                              \
  SIMD(__vavgs,     S, (a, b), round((v.a + v.b) / 2))                                                          \
  SIMD(__vavgu,     U, (a, b), round((v.a + v.b) / 2))                                                          \
  SIMD(__vhaddu,    U, (a, b), floor((v.a + v.b) / 2))                                                          \
  SIMD(__vmaxs,     S, (a, b), fmax(v.a, v.b))                                                                  \
  SIMD(__vmaxu,     U, (a, b), fmax(v.a, v.b))                                                                  \
  SIMD(__vmins,     S, (a, b), fmin(v.a, v.b))                                                                  \
  SIMD(__vminu,     U, (a, b), fmin(v.a, v.b))                                                                  \
  SIMD(__vabsdiffs, S, (a, b), fabs(v.a - v.b))                                                                 \
  SIMD(__vabsdiffu, U, (a, b), fabs(v.a - v.b))                                                                 \
  COMPARE(eq,  U, v.a == v.b) COMPARE(ne,  U, v.a != v.b)                                                       \
  COMPARE(ges, S, v.a >= v.b) COMPARE(geu, U, v.a >= v.b) COMPARE(gts, S, v.a > v.b) COMPARE(gtu, U, v.a > v.b) \
  COMPARE(les, S, v.a <= v.b) COMPARE(leu, U, v.a <= v.b) COMPARE(lts, S, v.a < v.b) COMPARE(ltu, U, v.a < v.b) \
  CASE(__vsads2(a, b), distance<S16>(a, b)) CASE(__vsads4(a, b), distance<S8>(a, b))                            \
  CASE(__vsadu2(a, b), distance<U16>(a, b)) CASE(__vsadu4(a, b), distance<U8>(a, b))

#define THREE_WAY(pick, kind, Lane, least)                                                                   \
  CASE(unsigned(__vi##pick##3_##kind(a, b, c)),   LANES(Lane, fmax(least, f##pick(f##pick(v.a, v.b), v.c)))) \
  CASE(unsigned(__viadd##pick##_##kind(a, b, c)), LANES(Lane, fmax(least, f##pick(Lane((long long)(v.a + v.b)), v.c))))
#define FLAGGED(Lane, pick, keeps) (Word(LANES(Lane, v.a keeps v.b)) << 32 | LANES(Lane, f##pick(v.a, v.b)))
#define PICK_CASES(pick, keeps)                                                            \
  THREE_WAY(pick, s32,      int, v.lowest) THREE_WAY(pick, u32,        unsigned, v.lowest) \
  THREE_WAY(pick, s16x2,    S16, v.lowest) THREE_WAY(pick, u16x2,      U16,      v.lowest) \
  THREE_WAY(pick, s32_relu, int, 0.)       THREE_WAY(pick, s16x2_relu, S16,      0.)       \
  CASE(__vi##pick##_s32_relu(a, b),           LANES(int, fmax(0., f##pick(v.a, v.b))))     \
  CASE(__vi##pick##_s16x2_relu(a, b),         LANES(S16, fmax(0., f##pick(v.a, v.b))))     \
  CASE(with_flag(__vib##pick##_s32, a, b),    FLAGGED(int, pick, keeps))                   \
  CASE(with_flag(__vib##pick##_u32, a, b),    FLAGGED(unsigned, pick, keeps))              \
  CASE(with_flags(__vib##pick##_s16x2, a, b), FLAGGED(S16, pick, keeps))                   \
  CASE(with_flags(__vib##pick##_u16x2, a, b), FLAGGED(U16, pick, keeps))

#define IEEE(mode, operation) in_mode(mode, [&] { return operation; })
#define ROUNDING_CASES(suffix, mode)                                            \
  CASE(__fadd_##suffix(f, g),         IEEE(mode, f + g))                        \
  CASE(__fsub_##suffix(f, g),         IEEE(mode, f - g))                        \
  CASE(__fmul_##suffix(f, g),         IEEE(mode, f * g))                        \
  CASE(__fdiv_##suffix(f, g),         IEEE(mode, f / g))                        \
  CASE(__frcp_##suffix(f),            IEEE(mode, 1 / f))                        \
  CASE(__fsqrt_##suffix(f),           IEEE(mode, sqrtf(f)))                     \
  CASE(__fmaf_##suffix(f, g, h),      IEEE(mode, fmaf(f, g, h)))                \
  CASE(__fmaf_ieee_##suffix(f, g, h), IEEE(mode, fmaf(f, g, h)))                \
  CASE(__dadd_##suffix(x, y),         IEEE(mode, x + y))                        \
  CASE(__dsub_##suffix(x, y),         IEEE(mode, x - y))                        \
  CASE(__dmul_##suffix(x, y),         IEEE(mode, x * y))                        \
  CASE(__ddiv_##suffix(x, y),         IEEE(mode, x / y))                        \
  CASE(__drcp_##suffix(x),            IEEE(mode, 1 / x))                        \
  CASE(__dsqrt_##suffix(x),           IEEE(mode, sqrt(x)))                      \
  CASE(__fma_##suffix(x, y, z),       IEEE(mode, fma(x, y, z)))                 \
  CASE(__float2int_##suffix(f),       saturated(mode, f, INT_MIN, INT_MAX))     \
  CASE(__float2uint_##suffix(f),      saturated(mode, f, 0u, UINT_MAX))         \
  CASE(__float2ll_##suffix(f),        saturated(mode, f, LLONG_MIN, LLONG_MAX)) \
  CASE(__float2ull_##suffix(f),       saturated(mode, f, 0ull, ULLONG_MAX))     \
  CASE(__double2int_##suffix(x),      saturated(mode, x, INT_MIN, INT_MAX))     \
  CASE(__double2uint_##suffix(x),     saturated(mode, x, 0u, UINT_MAX))         \
  CASE(__double2ll_##suffix(x),       saturated(mode, x, LLONG_MIN, LLONG_MAX)) \
  CASE(__double2ull_##suffix(x),      saturated(mode, x, 0ull, ULLONG_MAX))     \
  CASE(__double2float_##suffix(x),    converted<float>(mode, x))                \
  CASE(__int2float_##suffix(a),       converted<float>(mode, int(a)))           \
  CASE(__uint2float_##suffix(a),      converted<float>(mode, a))                \
  CASE(__ll2float_##suffix(l),        converted<float>(mode, (long long)l))     \
  CASE(__ull2float_##suffix(l),       converted<float>(mode, l))                \
  CASE(__ll2double_##suffix(l),       converted<double>(mode, (long long)l))    \
  CASE(__ull2double_##suffix(l),      converted<double>(mode, l))

// What an optimiser would like to fold or fuse, and plain arithmetic after a directed operation.
#define OPTIMISER_CASES                                            \
  CASE(__fadd_ru(1, 1e-30f),        1 + 0x1p-23f)                  \
  CASE(__fsub_rz(1, 1e-30f),        1 - 0x1p-24f)                  \
  CASE(__fsub_rd(1, 1),             -0.0f)                         \
  CASE(__fmul_rz(1e30f, 1e30f),     0x1.fffffep127f)               \
  CASE(__dmul_ru(1e-300, 1e-300),   0x1p-1074)                     \
  CASE(__drcp_ru(3) - __drcp_rd(3), 0x1p-54)                       \
  CASE(__dsqrt_rd(2),               0x1.6a09e667f3bccp0)           \
  CASE(__fmul_rn(f, g) + h,         IEEE(FE_TONEAREST, f * g) + h) \
  CASE(__dmul_rn(x, y) + z,         IEEE(FE_TONEAREST, x * y) + z) \
  CASE(__fadd_rn(g * h, f),         IEEE(FE_TONEAREST, g * h) + f) \
  CASE(__dadd_rn(y * z, x),         IEEE(FE_TONEAREST, y * z) + x) \
  CASE(__fadd_ru(f, g) / h,         IEEE(FE_UPWARD, f + g) / h)

#define CASES                                                                                \
  BIT_CASES INTEGER_CASES SIMD_CASES PICK_CASES(min, <=) PICK_CASES(max, >=) OPTIMISER_CASES \
  ROUNDING_CASES(rn, FE_TONEAREST) ROUNDING_CASES(rz, FE_TOWARDZERO)                         \
  ROUNDING_CASES(ru, FE_UPWARD) ROUNDING_CASES(rd, FE_DOWNWARD)                              \
  CASE(__int2double_rn(a),  converted<double>(FE_TONEAREST, int(a)))                         \
  CASE(__uint2double_rn(a), converted<double>(FE_TONEAREST, a))                              \
  CASE(__frsqrt_rn(f),      float(1 / sqrtl(f)))                                             \
  CASE(__saturatef(f) + 0,  f >= 1 ? 1 : f > 0 ? f : 0)

#define OPERANDS(qualifier, row)                      \
  qualifier unsigned a = row.a, b = row.b, c = row.c; \
  qualifier Word l = row.l, m = row.m;                \
  qualifier float f = row.f, g = row.g, h = row.h;    \
  qualifier double x = row.x, y = row.y, z = row.z
// clang-format on

#define CASE(...) +1
const int cases = CASES, rows = 4096, batch = 512;
#undef CASE

__global__ void compute(const Row* operands, Word* results) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  OPERANDS(const, operands[i]);
  results += i * cases;
#define CASE(computed, ...) *results++ = bits(computed);
  CASES
#undef CASE
}

void compare(const char* name, const Row& row, Word got, Word expected) {
  if (got == expected || !is_worth_showing(name)) return;
  printf("%s is %#llx, not %#llx\n  a=%#x b=%#x c=%#x l=%#llx m=%#llx f=%a g=%a h=%a x=%a y=%a z=%a\n", name, got,
         expected, row.a, row.b, row.c, row.l, row.m, row.f, row.g, row.h, row.x, row.y, row.z);
  EXPECT(got == expected);
}

void check(const Row& row, const Word* results) {
  OPERANDS(const volatile, row);
#define CASE(computed, ...) compare(#computed, row, *results++, bits(__VA_ARGS__));
  CASES
#undef CASE
}

int main() {
  Row* operands = managed<Row>(rows);
  Word* results = managed<Word>(batch * cases);
  for (int i = 1; i < rows; i++) {  // The first row stays zero.
    Row& row = operands[i];
    for (unsigned* n : {&row.a, &row.b, &row.c}) *n = unsigned(draw_bytes(4));
    for (Word* n : {&row.l, &row.m}) *n = draw_bytes(8);
    for (float* x : {&row.f, &row.g, &row.h}) *x = draw_real<float, unsigned>();
    for (double* x : {&row.x, &row.y, &row.z}) *x = draw_real<double, Word>();
    if (i % 64 == 0) row.b = row.a;
  }
  for (int first = 0; first < rows; first += batch) {
    compute<<<batch / 64, 64>>>(operands + first, results);
    finish();
    for (int i = 0; i < batch; i++) check(operands[first + i], results + i * cases);
  }
  return verdict();
}
