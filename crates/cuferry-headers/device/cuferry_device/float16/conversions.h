// One 16-bit format's conversions, packing and unpacking. See define.h for the parameters.

inline CF_HALF CF_NAMED(__ushort_as_, )(unsigned short bits) { return CF_HALF_RAW{bits}; }
inline CF_HALF CF_NAMED(__short_as_, )(short bits) { return CF_HALF_RAW{(unsigned short)bits}; }
inline unsigned short CF_NAMED(__, _as_ushort)(CF_HALF a) { return CF_BITS(a); }
inline short CF_NAMED(__, _as_short)(CF_HALF a) { return short(CF_BITS(a)); }

inline float CF_NAMED(__, 2float)(CF_HALF a) { return CF_WIDE(a); }
inline CF_HALF CF_NAMED(__float2, )(float x) { return CF_ROUND(rn, x); }
inline CF_HALF CF_NAMED(__double2, )(double x) { return CF_HALF_RAW{CF_FORMAT::encode_double(x)}; }

// clang-format off
// `to` and `from` are whole parts of names, since a bare ll or uint may be one of the program's macros.
#define CUFERRY_TO(to, Int, mode)                                                     \
  inline Int CF_NAMED(__, to##mode)(CF_HALF a) {                                      \
    return cuferry::math::to_integer<Int>(cuferry::math::Rounding::mode, CF_WIDE(a)); \
  }
#define CUFERRY_TO_AND_FROM(to, from, Int, mode) \
  CUFERRY_TO(to, Int, mode)                      \
  inline CF_HALF CF_NAMED(from, _##mode)(Int x) { return CF_ROUND(mode, cuferry::math::integer_to_odd(x)); }
#define CUFERRY_CONVERSIONS(mode)                                                   \
  inline CF_HALF CF_NAMED(__float2, _##mode)(float x) { return CF_ROUND(mode, x); } \
  CUFERRY_TO_AND_FROM(2short_,  __short2,  short,              mode)                \
  CUFERRY_TO_AND_FROM(2ushort_, __ushort2, unsigned short,     mode)                \
  CUFERRY_TO_AND_FROM(2int_,    __int2,    int,                mode)                \
  CUFERRY_TO_AND_FROM(2uint_,   __uint2,   unsigned,           mode)                \
  CUFERRY_TO_AND_FROM(2ll_,     __ll2,     long long,          mode)                \
  CUFERRY_TO_AND_FROM(2ull_,    __ull2,    unsigned long long, mode)

CUFERRY_CONVERSIONS(rn)
CUFERRY_CONVERSIONS(rz)
CUFERRY_CONVERSIONS(ru)
CUFERRY_CONVERSIONS(rd)
CUFERRY_TO(2char_,  signed char,   rz)
CUFERRY_TO(2uchar_, unsigned char, rz)
#undef CUFERRY_CONVERSIONS
#undef CUFERRY_TO_AND_FROM
#undef CUFERRY_TO
// clang-format on

inline CF_HALF2 CF_NAMED(__floats2, 2_rn)(float low, float high) { return {CF_ROUND(rn, low), CF_ROUND(rn, high)}; }
inline CF_HALF2 CF_NAMED(__float22, 2_rn)(float2 v) { return {CF_ROUND(rn, v.x), CF_ROUND(rn, v.y)}; }
inline CF_HALF2 CF_NAMED(__float2, 2_rn)(float x) { return {CF_ROUND(rn, x), CF_ROUND(rn, x)}; }
inline float2 CF_NAMED(__, 22float2)(CF_HALF2 a) { return {CF_WIDE(a.x), CF_WIDE(a.y)}; }
inline float __low2float(CF_HALF2 a) { return CF_WIDE(a.x); }
inline float __high2float(CF_HALF2 a) { return CF_WIDE(a.y); }

inline CF_HALF2 CF_NAMED(make_, 2)(CF_HALF low, CF_HALF high) { return {low, high}; }
inline CF_HALF2 CF_NAMED(__halves2, 2)(CF_HALF low, CF_HALF high) { return {low, high}; }
inline CF_HALF2 CF_NAMED(CF_NAMED(__, 2), 2)(CF_HALF a) { return {a, a}; }
inline CF_HALF CF_NAMED(__low2, )(CF_HALF2 a) { return a.x; }
inline CF_HALF CF_NAMED(__high2, )(CF_HALF2 a) { return a.y; }
inline CF_HALF2 CF_NAMED(__low2, 2)(CF_HALF2 a) { return {a.x, a.x}; }
inline CF_HALF2 CF_NAMED(__high2, 2)(CF_HALF2 a) { return {a.y, a.y}; }
inline CF_HALF2 CF_NAMED(__lows2, 2)(CF_HALF2 a, CF_HALF2 b) { return {a.x, b.x}; }
inline CF_HALF2 CF_NAMED(__highs2, 2)(CF_HALF2 a, CF_HALF2 b) { return {a.y, b.y}; }
inline CF_HALF2 __lowhigh2highlow(CF_HALF2 a) { return {a.y, a.x}; }
