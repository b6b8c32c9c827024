// From a texture coordinate to the elements that it names, along one axis. Every index is in range, or is `border`.
#pragma once

#include "texels.h"

namespace cuferry {
namespace texture {

inline int clamp_index(int index, int extent) { return index < 0 ? 0 : index < extent ? index : extent - 1; }

// A negative layer counts as a large one.
inline int clamp_layer(int layer, unsigned layers) { return int(unsigned(layer) < layers ? layer : layers - 1); }

// A filter's weights are whole numbers that add up to this.
constexpr int whole_weight = 256;

// Two neighbours, and the weight of the second.
struct Span {
  int low, high, weight;
};

// The span around a position that is not negative, before its ends are brought into range.
inline Span span_around(double position) {
  const long long fixed = static_cast<long long>(position * whole_weight + 0.5) - whole_weight / 2;
  const int low = int(fixed >> 8);
  return {low, low + 1, int(fixed & (whole_weight - 1))};
}

inline double denormalize(const Texture& t, double coordinate, int extent) {
  return __builtin_floor(coordinate * t.coordinate_steps) * (extent / t.coordinate_steps);
}

class Axis {
 public:
  Axis(const Texture& t, int axis) : t(t), axis(axis) {}

  int nearest(float coordinate) const {
    return __builtin_expect(is_inside(coordinate), true) ? int(scale(coordinate))
                                                         : Axis(t, axis).nearest_outside(coordinate);
  }

  Span span(float coordinate) const {
    if (__builtin_expect(is_inside(coordinate), true)) {
      const Span span = span_around(scale(coordinate));
      if (__builtin_expect(span.low >= 0 && span.high < extent(), true)) return span;
    }
    // Were this a Span, the compiler would pass the usual one through memory too.
    const Integers edge = Axis(t, axis).span_at_edge(coordinate);
    return {edge[0], edge[1], edge[2]};
  }

 private:
  const Texture& t;
  int axis;

  int extent() const { return int(t.extent[axis]); }
  bool is_normalized() const { return t.flags & Texture::NormalizedCoordinates; }
  bool is_inside(float coordinate) const { return coordinate >= 0 && coordinate < (is_normalized() ? 1 : extent()); }
  double scale(double coordinate) const { return is_normalized() ? denormalize(t, coordinate, extent()) : coordinate; }

  bool repeats() const { return is_normalized() && (mode() == cudaAddressModeWrap || mode() == cudaAddressModeMirror); }
  cudaTextureAddressMode mode() const { return t.address_modes[axis]; }

  // A position that reads the same elements, and is small enough to be an int. NaN and denormals count as zero.
  double bring_near(float coordinate) const {
    const float size = __builtin_fabsf(coordinate), limit = is_normalized() ? 2 : extent() + 1;
    if (!(size >= __FLT_MIN__)) return 0;
    if (repeats()) return size < 1 << 24 ? scale(coordinate - 2 * int(coordinate / 2)) : 0;
    return scale(size < limit ? coordinate : __builtin_copysignf(limit, coordinate));
  }

  int resolve(int index) const {
    if (index >= 0 && index < extent()) return index;
    if (!repeats()) return mode() == cudaAddressModeBorder ? border : clamp_index(index, extent());
    const int period = 2 * extent(), phase = (index + 2 * period) % period;
    return phase < extent() ? phase : mode() == cudaAddressModeWrap ? phase - extent() : period - 1 - phase;
  }

  __attribute__((noinline, pure)) int nearest_outside(float coordinate) const {
    return resolve(int(__builtin_floor(bring_near(coordinate))));
  }

  __attribute__((noinline, pure)) Integers span_at_edge(float coordinate) const {
    const double position = bring_near(coordinate), whole = __builtin_floor(position);
    const Span span = span_around(position - whole);
    const int low = resolve(int(whole) + span.low), high = resolve(int(whole) + span.high);
    // The coordinate itself is clamped, which shows in how a volume's weights are rounded.
    return Integers{low, high, low == high && !repeats() ? 0 : span.weight};
  }
};

}  // namespace texture
}  // namespace cuferry
