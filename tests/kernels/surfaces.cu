// Surface reads and writes, in every shape and boundary mode. The last kernel is meant to fail.
#include <numeric>

#include "arrays.h"

using std::vector;

enum Shape { Line, Plane, Volume, Lines, Planes, Cube, Cubes };

template <class T>
cudaSurfaceObject_t surface_of(const Array<T>& array) {
  const cudaResourceDesc resource = array.resource();
  cudaSurfaceObject_t surface = 0;
  EXPECT(cudaCreateSurfaceObject(&surface, &resource) == cudaSuccess);
  return surface;
}

#define COPY(name, ...)                                                         \
  name##read(&value, from, __VA_ARGS__);                                        \
  name##write(value + 2 * name##read<int>(from, __VA_ARGS__), to, __VA_ARGS__); \
  break

__global__ void triple(cudaSurfaceObject_t from, cudaSurfaceObject_t to, Shape shape) {
  const int x = threadIdx.x * sizeof(int), y = threadIdx.y, z = threadIdx.z;
  int value;
  switch (shape) {
    case Line: COPY(surf1D, x);
    case Plane: COPY(surf2D, x, y);
    case Volume: COPY(surf3D, x, y, z);
    case Lines: COPY(surf1DLayered, x, z);
    case Planes: COPY(surf2DLayered, x, y, z);
    case Cube: COPY(surfCubemap, x, y, z);
    case Cubes: COPY(surfCubemapLayered, x, y, z);
  }
}

__global__ void number(cudaSurfaceObject_t surface) {
  const int rank = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  surf3Dwrite(rank, surface, threadIdx.x * sizeof(int), threadIdx.y, threadIdx.z);
}

vector<int> counting(size_t count, int first) {
  vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

void every_element(Shape shape, cudaExtent extent, unsigned flags = 0) {
  const dim3 block(extent.width, std::max<size_t>(extent.height, 1), std::max<size_t>(extent.depth, 1));
  const vector<int> values = counting(block.x * block.y * block.z, 1);
  Array<int> from(values, extent, flags | cudaArraySurfaceLoadStore),
      to(vector<int>(values.size()), extent, flags | cudaArraySurfaceLoadStore);
  triple<<<1, block>>>(surface_of(from), surface_of(to), shape);
  finish();
  const vector<int> results = to.read();
  for (size_t at = 0; at < values.size(); ++at) EXPECT(results[at] == 3 * values[at]);
}

// A copy would hide axes that were mixed up in both the read and the write.
void order_of_axes() {
  Array<int> array(vector<int>(3 * 3 * 3), {3, 3, 3}, cudaArraySurfaceLoadStore);
  number<<<1, dim3(3, 3, 3)>>>(surface_of(array));
  finish();
  EXPECT(array.read() == counting(3 * 3 * 3, 0));
}

template <class T>
__global__ void move(cudaSurfaceObject_t surface) {
  surf2Dwrite(surf2Dread<T>(surface, 2 * sizeof(T), 0), surface, sizeof(T), 1);
}

template <class T>
void element_type(T value) {
  vector<T> elements(3 * 2);
  elements[2] = value;
  Array<T> array(elements, {3, 2, 0}, cudaArraySurfaceLoadStore);
  move<T><<<1, 1>>>(surface_of(array));
  finish();
  elements[4] = value;
  EXPECT(memcmp(array.read().data(), elements.data(), elements.size() * sizeof(T)) == 0);
}

__global__ void read_at(cudaSurfaceObject_t surface, int3 at, cudaSurfaceBoundaryMode mode, int* result) {
  *result = surf3Dread<int>(surface, at.x * int(sizeof(int)), at.y, at.z, mode);
}

__global__ void write_at(cudaSurfaceObject_t surface, int3 at, cudaSurfaceBoundaryMode mode, int value) {
  surf3Dwrite(value, surface, at.x * int(sizeof(int)), at.y, at.z, mode);
}

void boundaries() {
  const struct {
    int3 at;
    int nearest;
  } cases[] = {{{-1, 1, 0}, 4}, {{4, 1, 0}, 7},  {{1, -1, 1}, 13},         {{1, 3, 1}, 21},
               {{2, 0, -1}, 2}, {{2, 0, 2}, 14}, {{9999, 9999, 9999}, 23}, {{-9999, -9999, -9999}, 0}};
  int* result = managed<int>(2);
  for (const auto& outside : cases) {
    vector<int> values = counting(4 * 3 * 2, 100);
    Array<int> array(values, {4, 3, 2}, cudaArraySurfaceLoadStore);
    const cudaSurfaceObject_t surface = surface_of(array);
    read_at<<<1, 1>>>(surface, outside.at, cudaBoundaryModeZero, &result[0]);
    read_at<<<1, 1>>>(surface, outside.at, cudaBoundaryModeClamp, &result[1]);
    write_at<<<1, 1>>>(surface, outside.at, cudaBoundaryModeZero, -1);
    finish();
    EXPECT(result[0] == 0 && result[1] == values[outside.nearest] && array.read() == values);
    write_at<<<1, 1>>>(surface, outside.at, cudaBoundaryModeClamp, values[outside.nearest] = -2);
    finish();
    EXPECT(array.read() == values);
  }
}

bool traps() {
  const Array<int> array({0}, {1, 1, 1}, cudaArraySurfaceLoadStore);
  write_at<<<1, 1>>>(surface_of(array), {1, 0, 0}, cudaBoundaryModeTrap, 1);
  return cudaDeviceSynchronize() == cudaErrorIllegalAddress;
}

int main() {
  every_element(Line, {7, 0, 0});
  every_element(Plane, {5, 3, 0});
  every_element(Volume, {4, 3, 5});
  every_element(Lines, {6, 0, 3}, cudaArrayLayered);
  every_element(Planes, {3, 4, 2}, cudaArrayLayered);
  every_element(Cube, {3, 3, 6}, cudaArrayCubemap);
  every_element(Cubes, {3, 3, 12}, cudaArrayCubemap | cudaArrayLayered);
  order_of_axes();
  element_type<unsigned char>(200);
  element_type<short>(-300);
  element_type<uchar4>({1, 2, 3, 4});
  element_type<float2>({1.5f, -2});
  element_type<float4>({1, 2, 3, 4});
  boundaries();
  // The error is sticky, so the verdict on the rest comes first.
  const int status = verdict();
  EXPECT(traps());
  return failures == 0 ? status : EXIT_FAILURE;
}
