// Point sampling, linear filtering and gathering.
#pragma once

#include "filtering.h"

namespace cuferry {
namespace texture {

template <int axes>
__attribute__((noinline, flatten, pure)) Texel filter(const Texture& t, float x, float y, float z, int layer) {
  const Span across = Axis(t, 0).span(x), down = axes < 2 ? Span{} : Axis(t, 1).span(y);
  const Span deep = axes < 3 ? Span{layer, layer, 0} : Axis(t, 2).span(z);

  // Many programs filter floats only at the elements' centres, which changes nothing but a denormal or a NaN.
  if ((across.weight | down.weight | deep.weight) == 0 && t.channel == Channel::F32 && t.channel_count == 1) {
    const float value = *reinterpret_cast<const float*>(element(t, across.low, down.low, deep.low));
    if (__builtin_fabsf(value) >= __FLT_MIN__ || value == 0) return Texel{value};
  }
  const auto square = [&](int slice, int weight) {
    return weigh(across, down, weight, [&](int i, int j) { return load(t, i, j, slice); });
  };
  if (axes < 3) return blend<1>(t, {square(layer, whole_weight)});
  return blend<2>(t, {square(deep.low, whole_weight - deep.weight), square(deep.high, deep.weight)});
}

// Coordinates beyond the first `axes` are ignored. With fewer than three, `layer` picks the slice.
template <class T, int axes>
inline T sample(const Texture& t, float x, float y, float z, int layer = 0) {
  layer = clamp_layer(layer, t.extent[2]);
  const bool may_be_float = Result<T>::bytes == sizeof(float);
  if (may_be_float && t.filter_mode == cudaFilterModeLinear) return Result<T>::narrow(filter<axes>(t, x, y, z, layer));
  return Result<T>::read(t, Axis(t, 0).nearest(x), axes < 2 ? 0 : Axis(t, 1).nearest(y),
                         axes < 3 ? layer : Axis(t, 2).nearest(z));
}

// Linear memory has no address mode, and reads as zero out of range.
template <class T>
inline T fetch(const Texture& t, int x) {
  return unsigned(x) < t.extent[0] ? Result<T>::read(t, x, 0, 0) : T{};
}

// A GPU reads a line as a plane at y = 0, which for a filter is half way to the border if there is one.
template <class T>
inline T sample_line(const Texture& t, float x) {
  return t.address_modes[1] == cudaAddressModeBorder ? sample<T, 2>(t, x, 0, 0) : sample<T, 1>(t, x, 0, 0);
}

// An element as it comes through the filter, which gives one NaN only, and signed bytes a little less exactly.
__attribute__((noinline, pure)) inline Texel gathered(const Texture& t, int x, int y) {
  if (t.flags & Texture::ReadsIntegers && !holds_floats(t)) return decode(t, x, y, 0);
  return blend<1>(t, {Square{{load(t, x, y, 0), unread(), unread(), unread()}, {whole_weight}}});
}

// One channel of each of the four elements that a filter would blend.
template <class T>
inline T gather(const Texture& t, float x, float y, int channel) {
  const Span across = Axis(t, 0).span(x), down = Axis(t, 1).span(y);
  const auto at = [&](int i, int j) { return Words(gathered(t, i, j))[channel & 3]; };
  const Words corners = {at(across.low, down.high), at(across.high, down.high), at(across.high, down.low),
                         at(across.low, down.low)};
  return Result<T>::narrow(Texel(corners));
}

}  // namespace texture
}  // namespace cuferry
