// The surface functions. They move raw bytes, and x counts bytes.
#pragma once

#include "textures/addressing.h"
#include "thread.h"

enum cudaSurfaceBoundaryMode { cudaBoundaryModeZero = 0, cudaBoundaryModeClamp = 1, cudaBoundaryModeTrap = 2 };

namespace cuferry {
namespace surface {

[[noreturn]] inline void fail(Request fault) {
  suspend(fault);
  __builtin_unreachable();
}

// Only the low bits of a layer count.
inline int layer(int index) { return index & 0xffff; }

// Null if the access is to be dropped.
template <class T>
inline char* locate(cudaSurfaceObject_t object, int x, int y, int z, cudaSurfaceBoundaryMode mode) {
  const Texture& t = texture::from(object);
  const unsigned width = t.extent[0] * t.channel_count * texture::channel_bytes(t) / sizeof(T);
  if (x % sizeof(T) != 0) fail(Request::MisalignedInSurface);
  int column = x < 0 ? -1 : int(x / sizeof(T));
  if (__builtin_expect(unsigned(column) >= width || unsigned(y) >= t.extent[1] || unsigned(z) >= t.extent[2], false)) {
    if (mode == cudaBoundaryModeTrap) fail(Request::OutsideSurface);
    if (mode == cudaBoundaryModeZero || width == 0) return nullptr;
    column = texture::clamp_index(column, width);
    y = texture::clamp_index(y, t.extent[1]);
    z = texture::clamp_index(z, t.extent[2]);
  }
  return texture::row(t, y, z) + column * sizeof(T);
}

template <class T>
inline T read(cudaSurfaceObject_t object, int x, int y, int z, cudaSurfaceBoundaryMode mode) {
  T value{};
  if (const char* place = locate<T>(object, x, y, z, mode)) __builtin_memcpy(&value, place, sizeof value);
  return value;
}

template <class T>
inline void write(const T& value, cudaSurfaceObject_t object, int x, int y, int z, cudaSurfaceBoundaryMode mode) {
  if (char* place = locate<T>(object, x, y, z, mode)) __builtin_memcpy(place, &value, sizeof value);
}

}  // namespace surface
}  // namespace cuferry

#define CUFERRY_SURFACE(name, y, z, ...)                                                                              \
  template <class T>                                                                                                  \
  inline T name##read(cudaSurfaceObject_t object, __VA_ARGS__, cudaSurfaceBoundaryMode mode = cudaBoundaryModeTrap) { \
    return cuferry::surface::read<T>(object, x, y, z, mode);                                                          \
  }                                                                                                                   \
  template <class T>                                                                                                  \
  inline void name##read(T* result, cudaSurfaceObject_t object, __VA_ARGS__,                                          \
                         cudaSurfaceBoundaryMode mode = cudaBoundaryModeTrap) {                                       \
    *result = cuferry::surface::read<T>(object, x, y, z, mode);                                                       \
  }                                                                                                                   \
  template <class T>                                                                                                  \
  inline void name##write(T value, cudaSurfaceObject_t object, __VA_ARGS__,                                           \
                          cudaSurfaceBoundaryMode mode = cudaBoundaryModeTrap) {                                      \
    cuferry::surface::write(value, object, x, y, z, mode);                                                            \
  }

CUFERRY_SURFACE(surf1D, 0, 0, int x)
CUFERRY_SURFACE(surf2D, y, 0, int x, int y)
CUFERRY_SURFACE(surf3D, y, z, int x, int y, int z)
CUFERRY_SURFACE(surf1DLayered, 0, cuferry::surface::layer(layer), int x, int layer)
CUFERRY_SURFACE(surf2DLayered, y, cuferry::surface::layer(layer), int x, int y, int layer)
CUFERRY_SURFACE(surfCubemap, y, face, int x, int y, int face)
CUFERRY_SURFACE(surfCubemapLayered, y, layer_face, int x, int y, int layer_face)

#undef CUFERRY_SURFACE
