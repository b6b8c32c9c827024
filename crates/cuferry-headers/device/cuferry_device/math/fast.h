// The intrinsics that a GPU approximates in hardware. Here they have the C library's accuracy.
#pragma once

#include "numbers.h"

// glibc declares these names and does not export them, so the linkage and noexcept must match its own.
extern "C" {
inline float __expf(float x) noexcept { return expf(x); }
inline float __exp10f(float x) noexcept { return exp10f(x); }
inline float __logf(float x) noexcept { return logf(x); }
inline float __log2f(float x) noexcept { return log2f(x); }
inline float __log10f(float x) noexcept { return log10f(x); }
inline float __sinf(float x) noexcept { return sinf(x); }
inline float __cosf(float x) noexcept { return cosf(x); }
inline float __tanf(float x) noexcept { return tanf(x); }
inline float __tanhf(float x) noexcept { return tanhf(x); }
inline void __sincosf(float x, float* sine, float* cosine) noexcept { sincosf(x, sine, cosine); }

// A GPU goes through the logarithm, so a negative base gives a NaN.
inline float __powf(float x, float y) noexcept { return exp2f(y * log2f(x)); }
}

// A GPU multiplies by the reciprocal, which it flushes to zero for divisors above 2^126.
inline float __fdividef(float x, float y) { return fabsf(y) > 1 / __FLT_MIN__ ? x * copysignf(0, y) : x / y; }

inline float __saturatef(float x) { return cuferry::math::clamp_to_unit(x); }

// CUDA 13 has no saturate. As a template, this one serves older programs and yields to a newer program's own.
template <class = void>
inline float saturate(float x) {
  return __saturatef(x);
}
