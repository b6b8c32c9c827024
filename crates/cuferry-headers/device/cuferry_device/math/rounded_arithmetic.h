// Arithmetic intrinsics that round once, in the mode that their name gives, and never fuse with their neighbours.
#pragma once

#include "numbers.h"

namespace cuferry {
namespace math {

// Holds a rounding mode for one operation. Nothing yields meanwhile, so no other fiber sees it.
class RoundingScope {
 public:
  explicit RoundingScope(Rounding mode) : directed_(mode != Rounding::rn) {
    if (directed_) set(mode);
  }
  RoundingScope(const RoundingScope&) = delete;
  ~RoundingScope() {
    if (directed_) set(Rounding::rn);
  }

  // Hides a value from the optimiser. With its operands and result pinned, an operation cannot be folded, fused or
  // moved out of the scope.
  template <class Real>
  Real pin(Real x) const {
    if (directed_) {
      __asm__ __volatile__("" : "+x"(x));
    } else {
      __asm__("" : "+x"(x));
    }
    return x;
  }

 private:
  // A kernel always runs with the default MXCSR, so there is none to save. The exception flags are loaded as raised,
  // since it is slow for an operation to raise one.
  static void set(Rounding mode) {
    const unsigned field = mode == Rounding::rd ? 1 : mode == Rounding::ru ? 2 : mode == Rounding::rz ? 3 : 0;
    const unsigned mxcsr = 0x1fbf | field << 13;
    __asm__ __volatile__("ldmxcsr %0" : : "m"(mxcsr));
  }

  bool directed_;
};

template <class Real>
inline Real sum(const RoundingScope& scope, Real a, Real b) {
  return scope.pin(scope.pin(a) + scope.pin(b));
}

template <class Real>
inline Real product(const RoundingScope& scope, Real a, Real b) {
  return scope.pin(scope.pin(a) * scope.pin(b));
}

template <class Real>
inline Real quotient(const RoundingScope& scope, Real a, Real b) {
  return scope.pin(scope.pin(a) / scope.pin(b));
}

template <class Real>
inline Real fused(const RoundingScope& scope, Real a, Real b, Real c) {
  return scope.pin(::fma(scope.pin(a), scope.pin(b), scope.pin(c)));
}

template <class Real>
inline Real root(const RoundingScope& scope, Real a) {
  return scope.pin(::sqrt(scope.pin(a)));
}

}  // namespace math
}  // namespace cuferry

// clang-format off
#define CUFERRY_IN(mode, operation, ...) \
  cuferry::math::operation(cuferry::math::RoundingScope(cuferry::math::Rounding::mode), __VA_ARGS__)
#define CUFERRY_ARITHMETIC(mode)                                                                          \
  inline float __fadd_##mode(float a, float b)               { return CUFERRY_IN(mode, sum, a, b); }      \
  inline float __fsub_##mode(float a, float b)               { return CUFERRY_IN(mode, sum, a, -b); }     \
  inline float __fmul_##mode(float a, float b)               { return CUFERRY_IN(mode, product, a, b); }  \
  inline float __fdiv_##mode(float a, float b)               { return CUFERRY_IN(mode, quotient, a, b); } \
  inline float __frcp_##mode(float a)                        { return __fdiv_##mode(1, a); }              \
  inline float __fsqrt_##mode(float a)                       { return CUFERRY_IN(mode, root, a); }        \
  inline float __fmaf_##mode(float a, float b, float c)      { return CUFERRY_IN(mode, fused, a, b, c); } \
  inline float __fmaf_ieee_##mode(float a, float b, float c) { return __fmaf_##mode(a, b, c); }           \
  inline double __dadd_##mode(double a, double b)            { return CUFERRY_IN(mode, sum, a, b); }      \
  inline double __dsub_##mode(double a, double b)            { return CUFERRY_IN(mode, sum, a, -b); }     \
  inline double __dmul_##mode(double a, double b)            { return CUFERRY_IN(mode, product, a, b); }  \
  inline double __ddiv_##mode(double a, double b)            { return CUFERRY_IN(mode, quotient, a, b); } \
  inline double __drcp_##mode(double a)                      { return __ddiv_##mode(1, a); }              \
  inline double __dsqrt_##mode(double a)                     { return CUFERRY_IN(mode, root, a); }        \
  inline double __fma_##mode(double a, double b, double c)   { return CUFERRY_IN(mode, fused, a, b, c); }

CUFERRY_ARITHMETIC(rn)
CUFERRY_ARITHMETIC(rz)
CUFERRY_ARITHMETIC(ru)
CUFERRY_ARITHMETIC(rd)
#undef CUFERRY_ARITHMETIC
#undef CUFERRY_IN
// clang-format on

// No float's result is near enough to a tie for the roundings in double to matter.
inline float __frsqrt_rn(float x) { return float(1 / sqrt(double(x))); }
