// The arithmetic of linear filtering. It was fitted to the results of an H200, which works in fixed point.
#pragma once

#include "addressing.h"

namespace cuferry {
namespace texture {

// Four loaded elements of one slice, with their weights: the upper two first, and the left before the right.
struct Square {
  Words corners[4];
  int weights[4];
};

// Negative zeros, which change no sum.
inline Words unread() { return Words{} + (1u << 31); }

// Shares out `total`, rounding at each step. At an element's centre the next one is not read, so its NaN does not
// spread.
template <class Load>
inline Square weigh(Span across, Span down, int total, Load load) {
  const auto share = [](int whole, int weight) { return (whole * weight + whole_weight / 2) >> 8; };
  const int right = share(total, across.weight), left = total - right;
  const int first = share(left, whole_weight - down.weight), last = share(right, down.weight);
  Square square = {{}, {first, right - last, left - first, last}};
#pragma GCC unroll 4
  for (int at = 0; at < 4; ++at) {
    const bool is_read = total && (across.weight || !(at & 1)) && (down.weight || !(at & 2));
    square.corners[at] = is_read ? load(at & 1 ? across.high : across.low, at & 2 ? down.high : down.low) : unread();
  }
  return square;
}

// Small integers are blended to 16 bits, whatever their own width.
template <int count>
inline Texel blend_fractions(Channel channel, const Square (&squares)[count]) {
  Integers sum = {};
  for (const Square& square : squares) {
    for (int at = 0; at < 4; ++at) sum += Integers(square.corners[at]) * square.weights[at];
  }
  switch (channel) {
    case Channel::U8: return as_fractions((sum * 257 + 128) >> 8, 65535);
    case Channel::I8: return as_fractions(sum + (((sum >> 4) * 257 + 1024) >> 11), 32767);
    case Channel::U16: return as_fractions((sum + 128) >> 8, 65535);
    default: return as_fractions((sum + 128) >> 8, 32767);
  }
}

// The four channels of a blend of floats or halves, both of which are loaded as floats.
class FloatSum {
 public:
  explicit FloatSum(bool is_half) : is_half(is_half), digits(is_half ? 11 : 24) {}

  // The values are lined up with the largest, and cut off four bits below its last. Their sum is then exact.
  void add(const Square& square) {
    Texel values[4];
    for (int at = 0; at < 4; ++at) {
      const Words bits = square.corners[at], exponent = bits << 1 >> 24;
      if (square.weights[at]) top = larger(top, exponent);
      all_negative &= bits;
      values[at] = Texel(bits & ~Words(exponent == 0));
      rough += values[at] / 8;
    }
    // One factor would overflow.
    const Texel to_units = Texel((255 - top) << 23), to_digits = Texel{} + float(4 << digits);
    for (int at = 0; at < 4; ++at) {
      const Integers value = __builtin_convertvector(values[at] * to_units * to_digits, Integers);
      sum += __builtin_convertvector(value, Doubles) * double(square.weights[at]);
    }
    sum *= Doubles(__builtin_convertvector(top + (rebias - (digits + 3 + 8)), Longs) << 52);
  }

  // Joins the two slices of a volume. Each is first rounded down, at a place that moves in steps of four bits.
  void join(const FloatSum& other) {
    const Longs unit = __builtin_convertvector((larger(top, other.top) | 3) + (rebias - (digits + 14)), Longs) << 52;
    const Doubles large = Doubles(unit) * (3.0 * (1ll << 51)), parts[] = {sum, other.sum};
    sum = Doubles{};
    for (const Doubles& part : parts) {
      const Doubles nearest = part + large - large;
      sum += nearest - Doubles(unit & Longs(nearest > part));
    }
    rough += other.rough;
    all_negative &= other.all_negative;
  }

  // Rounds to the format, with ties away from zero. Halves have denormals, and floats do not.
  Texel rounded() const {
    // Adding a large power of two and taking it away rounds ties to even, so they are first nudged outwards.
    const Doubles size = Doubles(Longs(sum) << 1 >> 1) * (1 + 4 * __DBL_EPSILON__);
    const Words least = Words{} + (rebias + (is_half ? least_half_exponent : 0));
    const Words exponent = larger(__builtin_convertvector(Longs(size) >> 52, Words), least);
    const Doubles large = Doubles(__builtin_convertvector(exponent + (53 - digits), Longs) << 52);
    const Words magnitude = Words(__builtin_convertvector(size + large - large, Texel));
    const Words sign = (Words(__builtin_convertvector(sum, Texel)) | all_negative) & 1u << 31;
    const Words finite = (magnitude & Words(magnitude >= 1u << 23)) | sign;
    const Words nan = Words{} + (is_half ? 0x7fffe000u : 0x7fffffffu);
    return Texel(pick(rough - rough == 0, finite, pick(rough == rough, Words(rough), nan)));
  }

 private:
  typedef double Doubles __attribute__((vector_size(32)));
  typedef unsigned long long Longs __attribute__((vector_size(32)));
  enum : unsigned { rebias = 1023 - 127, least_half_exponent = 127 - 14 };

  static Words pick(Integers condition, Words a, Words b) { return (a & Words(condition)) | (b & ~Words(condition)); }
  static Words larger(Words a, Words b) { return Words(Integers(a) > Integers(b) ? Integers(a) : Integers(b)); }

  bool is_half;
  unsigned digits;
  Words top = Words{} + (is_half ? unsigned(least_half_exponent) : 1u);  // The largest exponent.
  Words all_negative = ~Words{};
  Texel rough = {};  // An unweighted sum, which counts only if it is not finite.
  Doubles sum = {};
};

// Takes one square, or the two of a volume.
template <int count>
inline Texel blend(const Texture& t, Square (&&squares)[count]) {
  if (is_srgb(t)) {
    for (Square& square : squares) {
      for (Words& corner : square.corners) corner = Words(interpret(t, corner));
    }
  } else if (!holds_floats(t)) {
    return blend_fractions(t.channel, squares);
  }
  FloatSum sum(t.channel == Channel::F16), further = sum;
  sum.add(squares[0]);
  if (count > 1) further.add(squares[count - 1]), sum.join(further);
  return sum.rounded();
}

}  // namespace texture
}  // namespace cuferry
