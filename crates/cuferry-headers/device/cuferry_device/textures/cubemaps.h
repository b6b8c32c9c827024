// Cubemaps: from a direction to a place on a face, and filtering across the edges between faces.
#pragma once

#include "sampling.h"

namespace cuferry {
namespace texture {

// A face's outward normal, and the directions of its rows and columns. The order is +x, -x, +y, -y, +z, -z.
struct Face {
  struct Direction {
    int axis;
    float sign;
  } normal, across, down;
};

inline const Face& cube_face(int index) {
  enum { x, y, z };
  static const Face faces[] = {
      {{x, +1}, {z, -1}, {y, -1}}, {{x, -1}, {z, +1}, {y, -1}}, {{y, +1}, {x, +1}, {z, +1}},
      {{y, -1}, {x, +1}, {z, -1}}, {{z, +1}, {x, +1}, {y, -1}}, {{z, -1}, {x, -1}, {y, -1}},
  };
  return faces[index];
}

// Where a direction meets the cube, in normalised coordinates.
struct CubePoint {
  int face;
  float u, v;

  explicit CubePoint(const float (&direction)[3]) {
    int major = 0;
    for (int axis = 1; axis < 3; ++axis) {
      if (__builtin_fabsf(direction[axis]) >= __builtin_fabsf(direction[major])) major = axis;
    }
    face = 2 * major + (direction[major] < 0);
    const auto along = [&](Face::Direction way) { return way.sign * direction[way.axis]; };
    const Face& frame = cube_face(face);
    u = (along(frame.across) / along(frame.normal) + 1) / 2;
    v = (along(frame.down) / along(frame.normal) + 1) / 2;
  }
};

// The index, along either side of a face, of a normalised coordinate. NaN counts as zero.
inline int face_index(float coordinate, int side) {
  return coordinate > 0 ? clamp_index(int(coordinate * side), side) : 0;
}

// An element of a face, or of its neighbour if (i, j) is one step over an edge. There is none beyond a corner.
inline Words load_seamless(const Texture& t, int first_face, int face, int i, int j) {
  const int side = t.extent[0], near_i = clamp_index(i, side), near_j = clamp_index(j, side);
  if (i == near_i && j == near_j) return load(t, i, j, first_face + face);
  if (i != near_i && j != near_j) return unread();

  // Fold the element's centre over the edge, on a cube that reaches from -side to side.
  const auto centre = [&](int index) { return index < 0 ? -side : index < side ? 2 * index + 1 - side : side; };
  const Face& frame = cube_face(face);
  float direction[3];
  direction[frame.normal.axis] = frame.normal.sign * (side - 1);
  direction[frame.across.axis] = frame.across.sign * centre(i);
  direction[frame.down.axis] = frame.down.sign * centre(j);
  const CubePoint point(direction);
  return load(t, face_index(point.u, side), face_index(point.v, side), first_face + point.face);
}

__attribute__((noinline, pure)) inline Texel filter_seamless(const Texture& t, int first_face, CubePoint point) {
  const int side = t.extent[0];
  const auto span = [&](float coordinate) {
    return span_around(coordinate > 0 ? denormalize(t, coordinate, side) : 0);
  };
  const Span across = span(point.u), down = span(point.v);
  const auto load = [&](int i, int j) { return load_seamless(t, first_face, point.face, i, j); };
  Square square = weigh(across, down, whole_weight, load);

  // Only three elements meet at a corner, and they share the weight of the fourth.
  const auto is_over_edge = [&](Span it) { return it.low < 0 || it.high == side; };
  if (is_over_edge(across) && is_over_edge(down)) {
    int* weights = square.weights;
    const int missing = (across.low >= 0) + 2 * (down.low >= 0), third = (weights[missing] + 1) / 3;
    weights[missing ^ 1] += third, weights[missing ^ 2] += third, weights[missing ^ 3] += weights[missing] - 2 * third;
    weights[missing] = 0;
  }
  return blend<1>(t, {square});
}

template <class T>
inline T sample_cube(const Texture& t, float x, float y, float z, int layer = 0) {
  const int faces = 6, cubes = t.extent[2] / faces, side = t.extent[0];
  if (cubes == 0 || t.extent[1] != t.extent[0]) return T{};  // It is not a cubemap.
  const int first_face = faces * clamp_layer(layer, cubes);
  const CubePoint point({x, y, z});
  if (!(t.flags & Texture::SeamlessCubemap)) return sample<T, 2>(t, point.u, point.v, 0, first_face + point.face);
  if (t.filter_mode == cudaFilterModePoint) {
    return Result<T>::read(t, face_index(point.u, side), face_index(point.v, side), first_face + point.face);
  }
  return Result<T>::narrow(filter_seamless(t, first_face, point));
}

}  // namespace texture
}  // namespace cuferry
