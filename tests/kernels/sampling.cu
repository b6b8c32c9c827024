// Seeded texture fetches in every format, shape, address mode and filter, which must match a GPU's bit for bit.
#include <cmath>

#include "arrays.h"
#include "digest.h"

using std::vector;

enum Shape { Line, Plane, Volume, Lines, Planes, Gather, Cubes };
const int fetches = 256;

struct Place {
  float at[3];
  int layer;
};

struct Format {
  const char* name;
  int bits;
  cudaChannelFormatKind kind;
  cudaTextureReadMode read_mode;
  bool gives_floats() const { return kind == cudaChannelFormatKindFloat || read_mode == cudaReadModeNormalizedFloat; }
};

template <class T>
__global__ void fetch(cudaTextureObject_t texture, Shape shape, const Place* places, T* results) {
  const Place place = places[threadIdx.x];
  const float x = place.at[0], y = place.at[1], z = place.at[2];
  T& result = results[threadIdx.x];
  switch (shape) {
    case Line: result = tex1D<T>(texture, x); break;
    case Plane: result = tex2D<T>(texture, x, y); break;
    case Volume: result = tex3D<T>(texture, x, y, z); break;
    case Lines: result = tex1DLayered<T>(texture, x, place.layer); break;
    case Planes: result = tex2DLayered<T>(texture, x, y, place.layer); break;
    case Gather: result = tex2Dgather<T>(texture, x, y); break;
    case Cubes: result = texCubemapLayered<T>(texture, x, y, z, place.layer); break;
  }
}

unsigned below(unsigned limit) {
  static Word state = 1;
  return unsigned((state = mix(state, 0)) >> 32) % limit;
}

// Most floats have similar exponents. A few are zeros, denormals, infinities or NaNs.
unsigned draw_channel(const Format& format) {
  const unsigned bits = below(~0u);
  if (format.kind != cudaChannelFormatKindFloat) return bits;
  const unsigned fraction_bits = format.bits == 16 ? 10 : 23, highest = format.bits == 16 ? 31 : 255;
  const unsigned exponent = below(40) ? highest / 2 - 10 + below(20) : below(2) * highest;
  const unsigned fraction = below(4) ? bits % (1u << fraction_bits) : 0;
  return (bits >> 31) << (format.bits - 1) | exponent << fraction_bits | fraction;
}

// Many are on an element's edge or centre, or where a weight is rounded, or just beside one of those.
float draw_coordinate(size_t extent, bool is_normalized) {
  const float wild[] = {NAN, INFINITY, -INFINITY, 3e38f, -2147483648.f, 1e7f, -1e-30f, -1e-40f};
  if (below(64) == 0) return wild[below(8)];
  const unsigned steps[] = {2, 512, 99991}, step = steps[below(3)];
  const double whole = below(4) ? below(extent) : below(5 * extent) - 2.0 * extent;
  const float coordinate = float((whole + double(below(step)) / step) / (is_normalized ? extent : 1));
  return below(2) ? coordinate : nextafterf(coordinate, below(2) ? INFINITY : -INFINITY);
}

// A GPU divides by the longest component only roughly, so that is a power of two.
void draw_direction(float (&at)[3]) {
  for (float& component : at) component = (int(below(2049)) - 1024) / 256.f;
  at[below(3)] = below(2) ? 4 : -4;
}

template <class Channel, int count>
unsigned sample(const Format& format, Shape shape, cudaExtent extent, unsigned flags) {
  static Place* places = managed<Place>(fetches);
  static uint4* results = managed<uint4>(fetches);
  struct Element {
    Channel channels[count];
  };
  const size_t sides[] = {extent.width, std::max<size_t>(extent.height, 1), std::max<size_t>(extent.depth, 1)};
  vector<Element> elements(sides[0] * sides[1] * sides[2]);
  for (Element& element : elements) {
    for (Channel& channel : element.channels) channel = Channel(draw_channel(format));
  }
  const auto bits = [&](int channel) { return channel < count ? format.bits : 0; };
  const Array<Element> array(elements, extent, flags, {bits(0), bits(1), bits(2), bits(3), format.kind});
  const cudaResourceDesc resource = array.resource();

  Digest digest;
  for (int choice = 0; choice < 16; ++choice) {
    cudaTextureDesc how = {};
    how.readMode = format.read_mode;
    how.filterMode = cudaTextureFilterMode(format.gives_floats() && choice % 2);
    how.normalizedCoords = choice / 2 % 2;
    how.seamlessCubemap = shape == Cubes && below(2);
    for (cudaTextureAddressMode& mode : how.addressMode) mode = cudaTextureAddressMode(below(4));
    how.addressMode[0] = cudaTextureAddressMode(choice / 4);
    for (float& channel : how.borderColor) channel = (int(below(3001)) - 1500) / 1000.f;
    for (Place* place = places; place < places + fetches; ++place) {
      for (int axis = 0; axis < 3; ++axis) place->at[axis] = draw_coordinate(sides[axis], how.normalizedCoords);
      if (shape == Cubes) draw_direction(place->at);
      place->layer = int(below(5)) - 1;
    }

    cudaTextureObject_t texture = 0;
    EXPECT(cudaCreateTextureObject(&texture, &resource, &how, nullptr) == cudaSuccess);
    if (format.gives_floats()) fetch<<<1, fetches>>>(texture, shape, places, reinterpret_cast<float4*>(results));
    else fetch<<<1, fetches>>>(texture, shape, places, results);
    finish();
    cudaDestroyTextureObject(texture);
    for (const uint4* it = results; it < results + fetches; ++it) {
      for (unsigned word : {it->x, it->y, it->z, it->w}) digest.add(word);
    }
  }
  return digest.value();
}

template <class Channel>
void sample_shapes(const char* name, cudaChannelFormatKind kind, cudaTextureReadMode read_mode) {
  const Format format = {name, 8 * sizeof(Channel), kind, read_mode};
  const auto show = [&](const char* shape, unsigned digest) { printf("%s, %s: %08x\n", name, shape, digest); };
  show("line", sample<Channel, 4>(format, Line, {100, 0, 0}, 0));
  show("long line", sample<Channel, 1>(format, Line, {12345, 0, 0}, 0));
  show("plane", sample<Channel, 1>(format, Plane, {13, 7, 0}, 0));
  show("volume", sample<Channel, 4>(format, Volume, {5, 6, 7}, 0));
  show("layers of lines", sample<Channel, 2>(format, Lines, {9, 0, 3}, cudaArrayLayered));
  show("layers of planes", sample<Channel, 4>(format, Planes, {6, 11, 3}, cudaArrayLayered));
  show("gather", sample<Channel, 2>(format, Gather, {13, 7, 0}, cudaArrayTextureGather));
  show("cubes", sample<Channel, 4>(format, Cubes, {3, 3, 12}, cudaArrayCubemap | cudaArrayLayered));
}

int main() {
  sample_shapes<unsigned>("float", cudaChannelFormatKindFloat, cudaReadModeElementType);
  sample_shapes<unsigned short>("half", cudaChannelFormatKindFloat, cudaReadModeElementType);
  sample_shapes<unsigned char>("u8 as fractions", cudaChannelFormatKindUnsigned, cudaReadModeNormalizedFloat);
  sample_shapes<unsigned char>("i8 as fractions", cudaChannelFormatKindSigned, cudaReadModeNormalizedFloat);
  sample_shapes<unsigned short>("u16 as fractions", cudaChannelFormatKindUnsigned, cudaReadModeNormalizedFloat);
  sample_shapes<unsigned short>("i16 as fractions", cudaChannelFormatKindSigned, cudaReadModeNormalizedFloat);
  sample_shapes<unsigned char>("i8", cudaChannelFormatKindSigned, cudaReadModeElementType);
  sample_shapes<unsigned short>("u16", cudaChannelFormatKindUnsigned, cudaReadModeElementType);
  sample_shapes<unsigned>("i32", cudaChannelFormatKindSigned, cudaReadModeElementType);
  return verdict();
}
