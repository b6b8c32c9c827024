// Correct rounding to and from a 16-bit binary format.
#pragma once

#include "../math/numbers.h"

namespace cuferry {
namespace math {

// A sum or an integer that double cannot hold is "rounded to odd": cut short, with its last bit set. That keeps it on
// the right side of every tie, so rounding it again to 16 bits is as good as rounding once.
inline double sum_to_odd(double a, double b) {
  const double nearest = a + b, b_part = nearest - a, error = (a - (nearest - b_part)) + (b - b_part);
  if (!(error < 0 || error > 0)) return nearest;
  const bool overshot = (error < 0) != (nearest < 0);
  return bit_cast<double>((bits_of(nearest) - overshot) | 1);
}

template <class Int>
inline double integer_to_odd(Int x) {
  if (sizeof x < 8) return double(x);
  const Int low = Int(x & 0xffff);
  return sum_to_odd(double(x - low), double(low));
}

template <int fraction_bits>
struct Float16 {
  enum : unsigned short {
    sign = 0x8000,
    nan = 0x7fff,  // The only NaN that a GPU's arithmetic gives.
    infinity = nan >> fraction_bits << fraction_bits,
  };
  enum : int { bias = infinity >> (fraction_bits + 1) };

  static float decode(unsigned short bits) {
    if (bias == 127) return bit_cast<float>(unsigned(bits) << 16);
    const unsigned magnitude = bits & nan;
    if (magnitude > infinity) return bit_cast<float>(0x7fffffff);
    float x = bit_cast<float>((magnitude << (23 - fraction_bits)) + ((127 - bias) << 23));
    if (magnitude >> fraction_bits == 0) x = float(magnitude) * power_of_two(1 - bias - fraction_bits);
    if (magnitude == infinity) x = INFINITY;
    return bit_cast<float>(bits_of(x) | unsigned(bits & sign) << 16);
  }

  static unsigned short encode(Rounding mode, double x) {
    using Word = unsigned long long;
    if (x != x) return nan;
    const Word bits = bits_of(x), leading_one = Word(1) << 52;
    const bool negative = bits >> 63, away = rounds_away(mode, negative);
    const Word significand = x == 0 ? 0 : (bits & (leading_one - 1)) | leading_one;

    // Below the normal range the exponent stays at 1, and more of the significand goes.
    const int wanted = int(bits >> 52 & 0x7ff) - 1023 + bias, exponent = wanted < 1 ? 1 : wanted;
    const int excess = 52 - fraction_bits + exponent - wanted, dropped = excess < 63 ? excess : 63;
    const Word almost_one = (Word(1) << dropped) - 1;
    const Word nudge = mode == Rounding::rn ? almost_one / 2 + (significand >> dropped & 1) : away ? almost_one : 0;

    // The leading one, and any carry from rounding, add into the exponent.
    const Word magnitude = (Word(exponent - 1) << fraction_bits) + ((significand + nudge) >> dropped);
    const Word limit = mode == Rounding::rn || away || __builtin_isinf(x) ? infinity : infinity - 1;
    return (unsigned short)(Word(negative) << 15 | (magnitude < limit ? magnitude : limit));
  }

  // Only the conversion from double keeps a NaN's sign and leading bits.
  static unsigned short encode_double(double x) {
    if (x == x) return encode(Rounding::rn, x);
    const unsigned quiet = 1 << (fraction_bits - 1), payload = bits_of(x) >> (52 - fraction_bits) & (quiet - 1);
    return (unsigned short)((bits_of(x) >> 48 & sign) | infinity | quiet | payload);
  }

 private:
  static float power_of_two(int exponent) { return bit_cast<float>(unsigned(127 + exponent) << 23); }
};

}  // namespace math
}  // namespace cuferry
