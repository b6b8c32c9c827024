// Reading one element of a texture, in any format.
#pragma once

#include "../abi.h"

namespace cuferry {
namespace texture {

// A fetch always gives four 32-bit words, whatever type the caller names. They hold integers or floats.
typedef float Texel __attribute__((vector_size(16)));
typedef unsigned Words __attribute__((vector_size(16)));
typedef int Integers __attribute__((vector_size(16)));

// The index, on any axis, of an element that lies in the border.
constexpr int border = -1;

inline const Texture& from(unsigned long long object) { return *reinterpret_cast<const Texture*>(object); }

inline unsigned channel_bytes(const Texture& t) {
  static const unsigned char bytes[] = {1, 2, 4, 1, 2, 4, 2, 4};
  return bytes[static_cast<unsigned>(t.channel)];
}

inline char* row(const Texture& t, size_t y, size_t z) { return t.data + y * t.row_bytes + z * t.slice_bytes; }

inline unsigned half_to_float_bits(unsigned half) {
  const unsigned sign = half >> 15 << 31, exponent = half >> 10 & 31, fraction = half & 1023;
  if (exponent == 0) return sign | Words(Texel{float(fraction) / (1 << 24)})[0];
  return sign | (exponent == 31 ? 255 : exponent + 127 - 15) << 23 | fraction << 13;
}

inline const char* element(const Texture& t, int x, int y, int z) {
  return (x | y | z) < 0 ? t.border : row(t, y, z) + size_t(x) * t.channel_count * channel_bytes(t);
}

// Alpha is linear already, and is the second of two channels.
__attribute__((noinline, const)) inline Texel srgb_to_linear(Texel color, unsigned channel_count) {
  for (int at = 0; at < (channel_count == 4 ? 3 : 1); ++at) {
    color[at] = color[at] <= 0.04045f ? color[at] / 12.92f : __builtin_powf((color[at] + 0.055f) / 1.055f, 2.4f);
  }
  return color;
}

template <class Stored>
inline Words load_channels(const Texture& t, const char* place) {
  const Stored* channels = reinterpret_cast<const Stored*>(place);
  if (t.channel_count == 1) return Words{unsigned(channels[0])};
  if (t.channel_count == 2) return Words{unsigned(channels[0]), unsigned(channels[1])};
  return Words{unsigned(channels[0]), unsigned(channels[1]), unsigned(channels[2]), unsigned(channels[3])};
}

// An element's channels, each widened to 32 bits.
inline Words load(const Texture& t, int x, int y, int z) {
  const char* place = element(t, x, y, z);
  switch (t.channel) {
    case Channel::U8: return load_channels<unsigned char>(t, place);
    case Channel::I8: return load_channels<signed char>(t, place);
    case Channel::U16: return load_channels<unsigned short>(t, place);
    case Channel::I16: return load_channels<short>(t, place);
    case Channel::F16: {
      Words words = load_channels<unsigned short>(t, place);
      for (unsigned at = 0; at < t.channel_count; ++at) words[at] = half_to_float_bits(words[at]);
      return words;
    }
    default: return load_channels<unsigned>(t, place);
  }
}

// The lowest signed values would fall below -1.
inline Texel as_fractions(Integers values, int highest) {
  values -= (values + highest) & (values < -highest);
  return __builtin_convertvector(values, Texel) / float(highest);
}

inline bool is_srgb(const Texture& t) { return t.channel == Channel::U8 && t.flags & Texture::Srgb; }
inline bool holds_floats(const Texture& t) { return t.channel == Channel::F32 || t.channel == Channel::F16; }

// What a fetch gives for an element that was loaded.
inline Texel interpret(const Texture& t, Words words) {
  if (holds_floats(t) || t.flags & Texture::ReadsIntegers) return Texel(words);
  const int highest = t.channel == Channel::U8    ? 255
                      : t.channel == Channel::I8  ? 127
                      : t.channel == Channel::U16 ? 65535
                                                  : 32767;
  const Texel color = as_fractions(Integers(words), highest);
  return is_srgb(t) ? srgb_to_linear(color, t.channel_count) : color;
}

__attribute__((noinline, pure)) inline Texel decode(const Texture& t, int x, int y, int z) {
  return interpret(t, load(t, x, y, z));
}

template <class T>
auto component_of(int) -> decltype(T::x);
template <class T>
T component_of(long);

// The type that a caller asks for: a scalar or a short vector.
template <class T>
struct Result {
  using Component = decltype(component_of<T>(0));
  static constexpr unsigned bytes = sizeof(Component), count = sizeof(T) / bytes;
  static_assert(bytes <= 4 && count <= 4 && count != 3, "a texture gives 1, 2 or 4 components of at most 4 bytes");

  // Whether the texture's elements are already of this type.
  static bool is_stored_in(const Texture& t) {
    const bool is_unconverted = bytes == 4 || (t.flags & Texture::ReadsIntegers && t.channel != Channel::F16);
    return channel_bytes(t) == bytes && t.channel_count == count && is_unconverted;
  }

  // Keeps the low bytes of the first words.
  static T narrow(Texel texel) {
    const auto low = [](unsigned word) {
      Component component;
      __builtin_memcpy(&component, &word, bytes);
      return component;
    };
    const Words words = Words(texel);
    const Component components[] = {low(words[0]), low(words[1]), low(words[2]), low(words[3])};
    T result;
    __builtin_memcpy(&result, components, sizeof result);
    return result;
  }

  static T read(const Texture& t, int x, int y, int z) {
    if (!is_stored_in(t) || (x | y | z) < 0) return narrow(decode(t, x, y, z));
    T result;
    __builtin_memcpy(&result, row(t, y, z) + x * sizeof result, sizeof result);
    return result;
  }
};

}  // namespace texture
}  // namespace cuferry
