// Texture fetches, against a plain model of the programming guide's rules.
#include <cmath>

#include "arrays.h"

using std::vector;

enum Shape { Linear, Line, Plane, Volume, Lines, Planes, Cube, Cubes };
enum Form { Returned, Stored, Lod, Grad };

struct Place {
  float x, y, z;
  int layer;
};

#define FETCH(name, Gradient, ...)                                                     \
  if (form == Returned) result = name<T>(texture, __VA_ARGS__);                        \
  if (form == Stored) name(&result, texture, __VA_ARGS__);                             \
  if (form == Lod) result = name##Lod<T>(texture, __VA_ARGS__, 0);                     \
  if (form == Grad) name##Grad(&result, texture, __VA_ARGS__, Gradient{}, Gradient{}); \
  break

template <class T>
__global__ void fetch_each(cudaTextureObject_t texture, Shape shape, Form form, const Place* places, T* results) {
  const Place at = places[blockIdx.x];
  T& result = results[blockIdx.x];
  switch (shape) {
    case Linear: result = tex1Dfetch<T>(texture, int(at.x)); break;
    case Line: FETCH(tex1D, float, at.x);
    case Plane: FETCH(tex2D, float2, at.x, at.y);
    case Volume: FETCH(tex3D, float4, at.x, at.y, at.z);
    case Lines: FETCH(tex1DLayered, float, at.x, at.layer);
    case Planes: FETCH(tex2DLayered, float2, at.x, at.y, at.layer);
    case Cube: FETCH(texCubemap, float4, at.x, at.y, at.z);
    case Cubes: FETCH(texCubemapLayered, float4, at.x, at.y, at.z, at.layer);
  }
}

// For the tests of formats, which need no other shape.
template <class T>
__global__ void fetch_one(cudaTextureObject_t texture, float x, T* result) {
  *result = tex1D<T>(texture, x);
}

class Texture {
 public:
  Texture(cudaResourceDesc resource, cudaTextureDesc sampling) {
    EXPECT(cudaCreateTextureObject(&object, &resource, &sampling, nullptr) == cudaSuccess);
  }
  ~Texture() { cudaDestroyTextureObject(object); }

  vector<float> fetch(Shape shape, const vector<Place>& places, Form form = Returned) const {
    Place* shared_places = managed<Place>(places.size());
    float* shared_results = managed<float>(places.size());
    std::copy(places.begin(), places.end(), shared_places);
    fetch_each<<<places.size(), 1>>>(object, shape, form, shared_places, shared_results);
    finish();
    const vector<float> results(shared_results, shared_results + places.size());
    cudaFree(shared_places);
    cudaFree(shared_results);
    return results;
  }

  template <class T>
  T at(float x) const {
    static T* result = managed<T>(1);
    fetch_one<<<1, 1>>>(object, x, result);
    finish();
    return *result;
  }

  cudaTextureObject_t object = 0;
};

cudaTextureDesc sampling(cudaTextureFilterMode filter, cudaTextureAddressMode mode = cudaAddressModeClamp,
                         bool normalized = false) {
  cudaTextureDesc result = {};
  result.filterMode = filter;
  result.addressMode[0] = result.addressMode[1] = result.addressMode[2] = mode;
  result.normalizedCoords = normalized;
  return result;
}

cudaTextureDesc reading_fractions(cudaTextureFilterMode filter) {
  cudaTextureDesc result = sampling(filter);
  result.readMode = cudaReadModeNormalizedFloat;
  return result;
}

bool near(double a, double b, double tolerance = 1e-6) { return std::fabs(a - b) <= tolerance; }

// A filter's weights are multiples of 1/256, and the model's are exact. sampling.cu holds the rounding to a GPU's.
const double filter_tolerance = 3.0 / 256;

// All differ, and are between 0 and 1.
vector<float> scrambled(size_t count) {
  vector<float> values(count);
  for (size_t at = 0; at < count; ++at) values[at] = (at * 97 + 13) % 256 / 256.0f;
  return values;
}

struct Model {
  int axes, extent[3];
  vector<float> elements;
  cudaTextureDesc how;

  // The element that holds a position, or -1 in the border.
  int index(int axis, double position) const {
    const cudaTextureAddressMode mode = how.addressMode[axis];
    double x = position / extent[axis];
    const double whole = std::floor(x);
    if (mode == cudaAddressModeBorder && whole != 0) return -1;
    if (how.normalizedCoords && mode == cudaAddressModeWrap) x -= whole;
    if (how.normalizedCoords && mode == cudaAddressModeMirror) x = int(whole) % 2 ? 1 - (x - whole) : x - whole;
    return std::min(std::max(int(std::floor(x * extent[axis])), 0), extent[axis] - 1);
  }

  double nearest(const double* position, int layer) const {
    int at[3] = {0, 0, layer};
    for (int axis = 0; axis < axes; ++axis) at[axis] = index(axis, position[axis]);
    if (at[0] < 0 || at[1] < 0 || at[2] < 0) return how.borderColor[0];
    return elements[at[0] + extent[0] * (at[1] + extent[1] * at[2])];
  }

  double filtered(const double* position, int layer) const {
    double sum = 0;
    for (int corner = 0; corner < 1 << axes; ++corner) {
      double centre[3], weight = 1;
      for (int axis = 0; axis < axes; ++axis) {
        centre[axis] = std::floor(position[axis] - 0.5) + 0.5 + (corner >> axis & 1);
        weight *= 1 - std::fabs(position[axis] - centre[axis]);
      }
      sum += weight * nearest(centre, layer);
    }
    return sum;
  }
};

// Half the places are within an element of the texture, and the rest up to three textures away. None is on an edge.
void compare(const Texture& texture, Shape shape, Form form, const Model& model) {
  static unsigned state = 1;
  const auto below = [](int limit) { return int((state = state * 1664525 + 1013904223) >> 8) % limit; };
  const bool filters = model.how.filterMode == cudaFilterModeLinear;
  vector<Place> places;
  vector<double> expected;
  for (int count = 0; count < 200; ++count) {
    double position[3];
    float coordinate[3];
    for (int axis = 0; axis < 3; ++axis) {
      const int extent = model.extent[axis], margin = count % 2 ? 1 : 3 * extent;
      position[axis] = below(extent + 2 * margin) - margin + (1 + below(3)) / 4.0;
      coordinate[axis] = float(position[axis] / (model.how.normalizedCoords ? extent : 1));
    }
    const int layer = below(model.extent[2]);
    places.push_back({coordinate[0], coordinate[1], coordinate[2], layer});
    expected.push_back(filters ? model.filtered(position, layer) : model.nearest(position, layer));
  }
  const vector<float> results = texture.fetch(shape, places, form);
  for (size_t at = 0; at < places.size(); ++at) EXPECT(near(results[at], expected[at], filters ? filter_tolerance : 0));
}

void addressing(Shape shape, int axes, cudaExtent extent, unsigned flags = 0) {
  Model model = {axes, {int(extent.width), std::max(int(extent.height), 1), std::max(int(extent.depth), 1)}, {}, {}};
  model.elements = scrambled(model.extent[0] * model.extent[1] * model.extent[2]);
  const Array<float> array(model.elements, extent, flags);
  for (int mode = 0; mode < 4; ++mode) {
    for (cudaTextureFilterMode filter : {cudaFilterModePoint, cudaFilterModeLinear}) {
      for (bool normalized : {false, true}) {
        model.how = sampling(filter, cudaAddressModeClamp, normalized);
        for (int axis = 0; axis < axes; ++axis) model.how.addressMode[axis] = cudaTextureAddressMode((mode + axis) % 4);
        model.how.borderColor[0] = 0.75f;
        const Texture texture(array.resource(), model.how);
        for (Form form : {Returned, Stored, Lod, Grad}) compare(texture, shape, form, model);
      }
    }
  }
}

void weights_have_eight_bits() {
  const Array<float> array({0, 1}, {2, 0, 0});
  vector<Place> places;
  for (int step = 0; step <= 1000; ++step) places.push_back({0.5f + step / 1000.0f, 0, 0, 0});
  const vector<float> results = Texture(array.resource(), sampling(cudaFilterModeLinear)).fetch(Line, places);
  for (size_t at = 0; at < places.size(); ++at) {
    EXPECT(results[at] * 256 == std::floor(results[at] * 256) && near(results[at], places[at].x - 0.5, 1.0 / 256));
  }
}

// The direction in which a face has the point (s, t), each from -1 to 1.
Place direction(int face, float s, float t, int layer = 0) {
  const Place faces[] = {{1, -t, -s, layer}, {-1, -t, s, layer}, {s, 1, t, layer},
                         {s, -1, -t, layer}, {s, -t, 1, layer},  {-s, -t, -1, layer}};
  return faces[face];
}

void cubemaps(Shape shape, int layers) {
  const int side = 4, count = side * side * 6 * layers;
  const vector<float> elements = scrambled(count);
  const Array<float> array(elements, make_cudaExtent(side, side, 6 * layers),
                           cudaArrayCubemap | (shape == Cubes ? cudaArrayLayered : 0));
  const auto centre = [&](int index) { return (2 * (index % side) + 1.0f) / side - 1; };
  vector<Place> places;
  for (int at = 0; at < count; ++at) {
    const Place unit = direction(at / (side * side) % 6, centre(at), centre(at / side), at / (side * side * 6));
    places.push_back({3 * unit.x, 3 * unit.y, 3 * unit.z, unit.layer});
  }
  for (cudaTextureFilterMode filter : {cudaFilterModePoint, cudaFilterModeLinear}) {
    for (Form form : {Returned, Stored, Lod}) {
      cudaTextureDesc how = sampling(filter, cudaAddressModeClamp, true);
      how.seamlessCubemap = form == Stored;
      const vector<float> results = Texture(array.resource(), how).fetch(shape, places, form);
      for (int at = 0; at < count; ++at) EXPECT(near(results[at], elements[at], filter_tolerance));
    }
  }
}

// On an edge, a seamless filter gives the mean of the elements on the two faces.
void seams() {
  const int side = 4;
  const Array<float> array(scrambled(side * side * 6), {side, side, 6}, cudaArrayCubemap);
  vector<Place> edges, insides, outsides;
  for (int face = 0; face < 6; ++face) {
    for (float along : {-0.75f, -0.25f, 0.25f, 0.75f}) {
      for (float edge : {-1.0f, 1.0f}) {
        const auto add = [&](vector<Place>& places, float across) {
          places.push_back(direction(face, across, along));
          places.push_back(direction(face, along, across));
        };
        add(edges, edge), add(insides, 0.99f * edge), add(outsides, 1.01f * edge);
      }
    }
  }
  cudaTextureDesc how = sampling(cudaFilterModePoint, cudaAddressModeClamp, true);
  const Texture plain(array.resource(), how);
  how.filterMode = cudaFilterModeLinear;
  how.seamlessCubemap = true;
  const vector<float> inside = plain.fetch(Cube, insides), outside = plain.fetch(Cube, outsides),
                      results = Texture(array.resource(), how).fetch(Cube, edges);
  for (size_t at = 0; at < edges.size(); ++at) {
    EXPECT(near(results[at], (inside[at] + outside[at]) / 2, filter_tolerance));
  }
}

void integers() {
  const Array<char4> bytes({{-128, -127, 0, 127}, {1, 2, 3, 4}}, {2, 0, 0});
  const char4 raw = Texture(bytes.resource(), sampling(cudaFilterModePoint)).at<char4>(0);
  EXPECT(raw.x == -128 && raw.y == -127 && raw.z == 0 && raw.w == 127);
  const int4 widened = Texture(bytes.resource(), sampling(cudaFilterModePoint)).at<int4>(0);
  EXPECT(widened.x == -128 && widened.w == 127);
  const float4 fractions = Texture(bytes.resource(), reading_fractions(cudaFilterModePoint)).at<float4>(0);
  EXPECT(fractions.x == -1 && fractions.y == -1 && fractions.z == 0 && fractions.w == 1);

  const Array<ushort2> shorts({{0, 65535}, {13107, 0}}, {2, 0, 0});
  EXPECT(Texture(shorts.resource(), sampling(cudaFilterModePoint)).at<ushort2>(0).y == 65535);
  EXPECT(Texture(shorts.resource(), sampling(cudaFilterModePoint, cudaAddressModeBorder)).at<ushort2>(-1).y == 0);
  const float2 mean = Texture(shorts.resource(), reading_fractions(cudaFilterModeLinear)).at<float2>(1);
  EXPECT(near(mean.x, 0.1, 1e-4) && near(mean.y, 0.5, 1e-4));

  const Array<short> signed_shorts({-32768, 32767}, {2, 0, 0});
  const Texture both_ends(signed_shorts.resource(), reading_fractions(cudaFilterModePoint));
  EXPECT(both_ends.at<float>(0) == -1 && both_ends.at<float>(1) == 1);

  const Array<unsigned> words({0xfedcba98, 0x7fc00001}, {2, 0, 0});
  const Texture whole(words.resource(), sampling(cudaFilterModePoint));
  EXPECT(whole.at<unsigned>(0) == 0xfedcba98 && whole.at<unsigned>(1) == 0x7fc00001);
}

void colors() {
  const Array<ushort4> halves({{0x3c00, 0xc100, 0x0001, 0x7c00}}, {1, 0, 0}, 0,
                              cudaCreateChannelDesc(16, 16, 16, 16, cudaChannelFormatKindFloat));
  const float4 widened = Texture(halves.resource(), sampling(cudaFilterModePoint)).at<float4>(0);
  EXPECT(widened.x == 1 && widened.y == -2.5f && widened.z == std::ldexp(1.0f, -24) && widened.w == INFINITY);

  const Array<uchar4> bytes({{5, 128, 255, 128}}, {1, 0, 0});
  cudaTextureDesc how = reading_fractions(cudaFilterModePoint);
  EXPECT(near(Texture(bytes.resource(), how).at<float4>(0).y, 128 / 255.0));
  how.sRGB = true;
  const float4 light = Texture(bytes.resource(), how).at<float4>(0);
  EXPECT(near(light.x, 0.0015, 5e-4) && near(light.y, 0.2159, 2e-3) && near(light.z, 1) && near(light.w, 128 / 255.0));

  how = reading_fractions(cudaFilterModePoint);
  how.addressMode[0] = cudaAddressModeBorder, how.borderColor[0] = 0.5f, how.borderColor[1] = 0.25f;
  const float4 grey = Texture(bytes.resource(), how).at<float4>(-1);
  EXPECT(grey.x == 127 / 255.0f && grey.y == 64 / 255.0f);

  const Array<float4> floats({{0, 2, 4, 6}, {4, 4, 4, 4}}, {2, 0, 0});
  how = sampling(cudaFilterModeLinear, cudaAddressModeBorder);
  how.addressMode[1] = cudaAddressModeClamp;  // Otherwise a line is blended with the border above it.
  for (int channel = 0; channel < 4; ++channel) how.borderColor[channel] = 10.0f * channel;
  const Texture bordered(floats.resource(), how);
  const float4 inside = bordered.at<float4>(0.75f), edge = bordered.at<float4>(0);
  EXPECT(inside.x == 1 && inside.y == 2.5f && inside.z == 4 && inside.w == 5.5f);
  EXPECT(edge.x == 0 && edge.y == 6 && edge.z == 12 && edge.w == 18);
}

__global__ void gather(cudaTextureObject_t texture, uchar4* results) {
  results[0] = tex2Dgather<uchar4>(texture, 1.0f, 1.0f);
  tex2Dgather(&results[1], texture, 2.25f, 0.75f, 1);
  results[2] = tex2Dgather<uchar4>(texture, 0.0f, 2.0f, 0);
}

void gathering() {
  const Array<uchar2> array({{1, 11}, {2, 12}, {3, 13}, {4, 14}, {5, 15}, {6, 16}}, {3, 2, 0}, cudaArrayTextureGather);
  const Texture texture(array.resource(), sampling(cudaFilterModePoint));
  uchar4* results = managed<uchar4>(3);
  gather<<<1, 1>>>(texture.object, results);
  finish();
  const uchar4 expected[] = {{4, 5, 2, 1}, {15, 16, 13, 12}, {4, 4, 4, 4}};
  EXPECT(memcmp(results, expected, sizeof expected) == 0);
}

const int guarded_pitch = 128, guarded_width = 5, guarded_height = 3;

// A pitched texture, with NaN all round it.
cudaResourceDesc guarded(const vector<float>& elements) {
  vector<float> image(guarded_pitch * (guarded_height + 2), NAN);
  for (size_t at = 0; at < elements.size(); ++at) {
    image[(1 + at / guarded_width) * guarded_pitch + at % guarded_width] = elements[at];
  }
  float* memory = nullptr;
  EXPECT(cudaMalloc(&memory, image.size() * sizeof(float)) == cudaSuccess);
  EXPECT(cudaMemcpy(memory, image.data(), image.size() * sizeof(float), cudaMemcpyHostToDevice) == cudaSuccess);
  cudaResourceDesc resource = {};
  resource.resType = cudaResourceTypePitch2D;
  resource.res.pitch2D = {memory + guarded_pitch, cudaCreateChannelDesc<float>(), guarded_width, guarded_height,
                          guarded_pitch * sizeof(float)};
  return resource;
}

void linear_memory() {
  const vector<float> elements = scrambled(guarded_width * guarded_height);
  const cudaResourceDesc pitched = guarded(elements);
  const Model model = {2, {guarded_width, guarded_height, 1}, elements, sampling(cudaFilterModeLinear)};
  compare(Texture(pitched, model.how), Plane, Returned, model);

  cudaResourceDesc row = {};
  row.resType = cudaResourceTypeLinear;
  row.res.linear = {pitched.res.pitch2D.devPtr, cudaCreateChannelDesc<float>(), guarded_width * sizeof(float)};
  const vector<Place> places = {{0, 0, 0, 0}, {4, 0, 0, 0}, {5, 0, 0, 0}, {-1, 0, 0, 0}};
  EXPECT(Texture(row, sampling(cudaFilterModePoint, cudaAddressModeBorder)).fetch(Linear, places) ==
         vector<float>{elements[0], elements[4], 0, 0});
}

// Every element and the border are 1, so anything else came from outside the texture.
void wild_coordinates() {
  const float wild[] = {NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 2147483648.0f, -2147483648.0f, 1e7f, -1e-30f, 0, 1};
  const int wild_layers[] = {-2147483647 - 1, -1, 0, 1 << 20, 2147483647};
  vector<Place> places;
  for (float x : wild) {
    for (float y : wild) {
      for (float z : wild) places.push_back({x, y, z, wild_layers[places.size() % 5]});
    }
  }
  const vector<float> ones(3 * 3 * 12, 1);
  const cudaResourceDesc pitched = guarded(vector<float>(guarded_width * guarded_height, 1));
  const Array<float> volume(ones, {3, 3, 3}), planes(ones, {3, 3, 3}, cudaArrayLayered),
      cubes(ones, {3, 3, 12}, cudaArrayLayered | cudaArrayCubemap);
  for (int choice = 0; choice < 16; ++choice) {
    cudaTextureDesc how = sampling(cudaTextureFilterMode(choice & 1), cudaTextureAddressMode(choice / 4), choice & 2);
    how.borderColor[0] = 1;
    const auto check = [&](cudaResourceDesc resource, Shape shape) {
      for (float result : Texture(resource, how).fetch(shape, places)) EXPECT(near(result, 1, filter_tolerance));
    };
    check(pitched, Plane), check(volume.resource(), Volume), check(planes.resource(), Planes);
    how.normalizedCoords = true;
    how.seamlessCubemap = (choice & 2) != 0;
    check(cubes.resource(), Cubes);
  }
}

int main() {
  addressing(Line, 1, {7, 0, 0});
  addressing(Plane, 2, {5, 3, 0});
  addressing(Plane, 2, {1, 1, 0});
  addressing(Volume, 3, {4, 3, 5});
  addressing(Lines, 1, {6, 0, 3}, cudaArrayLayered);
  addressing(Planes, 2, {3, 4, 3}, cudaArrayLayered);
  weights_have_eight_bits();
  cubemaps(Cube, 1);
  cubemaps(Cubes, 2);
  seams();
  integers();
  colors();
  gathering();
  linear_memory();
  wild_coordinates();
  return verdict();
}
