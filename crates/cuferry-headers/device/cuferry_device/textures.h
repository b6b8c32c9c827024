// The texture functions. A texture has one level, so a level of detail or a gradient changes nothing.
#pragma once

#include "textures/cubemaps.h"
#include "textures/sampling.h"

#define CUFERRY_LIST(...) __VA_ARGS__

// Each function either returns its result or stores it.
#define CUFERRY_FETCH(name, parameters, function, arguments)                                                   \
  template <class T>                                                                                           \
  inline T name(cudaTextureObject_t object, CUFERRY_LIST parameters) {                                         \
    return cuferry::texture::CUFERRY_LIST function(cuferry::texture::from(object), CUFERRY_LIST arguments);    \
  }                                                                                                            \
  template <class T>                                                                                           \
  inline void name(T* result, cudaTextureObject_t object, CUFERRY_LIST parameters) {                           \
    *result = cuferry::texture::CUFERRY_LIST function(cuferry::texture::from(object), CUFERRY_LIST arguments); \
  }

#define CUFERRY_FETCHES(name, Gradient, parameters, function, arguments)          \
  CUFERRY_FETCH(name, parameters, function, arguments)                            \
  CUFERRY_FETCH(name##Lod, (CUFERRY_LIST parameters, float), function, arguments) \
  CUFERRY_FETCH(name##Grad, (CUFERRY_LIST parameters, Gradient, Gradient), function, arguments)

CUFERRY_FETCH(tex1Dfetch, (int x), (fetch<T>), (x))
CUFERRY_FETCH(tex2Dgather, (float x, float y, int channel = 0), (gather<T>), (x, y, channel))
CUFERRY_FETCHES(tex1D, float, (float x), (sample_line<T>), (x))
CUFERRY_FETCHES(tex2D, float2, (float x, float y), (sample<T, 2>), (x, y, 0))
CUFERRY_FETCHES(tex3D, float4, (float x, float y, float z), (sample<T, 3>), (x, y, z))
CUFERRY_FETCHES(tex1DLayered, float, (float x, int layer), (sample<T, 1>), (x, 0, 0, layer))
CUFERRY_FETCHES(tex2DLayered, float2, (float x, float y, int layer), (sample<T, 2>), (x, y, 0, layer))
CUFERRY_FETCHES(texCubemap, float4, (float x, float y, float z), (sample_cube<T>), (x, y, z))
CUFERRY_FETCHES(texCubemapLayered, float4, (float x, float y, float z, int layer), (sample_cube<T>), (x, y, z, layer))

#undef CUFERRY_FETCHES
#undef CUFERRY_FETCH
#undef CUFERRY_LIST
