// Kernels that fail, each in a process of its own, since the errors are sticky. run.py checks what goes to stderr.
// With an argument, it also runs what a GPU leaves undefined, and may hang in.
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>

#include "expect.h"

__device__ cudaSurfaceObject_t surface;

static void make_surface() {
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  cudaResourceDesc resource = {};
  cudaSurfaceObject_t made = 0;
  EXPECT(cudaMallocArray(&resource.res.array.array, &format, 4, 0, cudaArraySurfaceLoadStore) == cudaSuccess);
  EXPECT(cudaCreateSurfaceObject(&made, &resource) == cudaSuccess);
  EXPECT(cudaMemcpyToSymbol(surface, &made, sizeof made) == cudaSuccess);
}

__device__ bool is_culprit() { return blockIdx.x == 2 && threadIdx.x == 5 && threadIdx.y == 1; }

__global__ void write_null(int*, int* null) {
  if (is_culprit()) *null = 1;
}

template <class T>
__global__ void read_far(T* memory, T*) {
  __syncthreads();
  if (is_culprit()) *memory = memory[1ll << 44];
}

__global__ void claim(int* memory, int*) { assert(*memory == 0 && !is_culprit()); }

__global__ void trap(int*, int*) {
  if (is_culprit()) __trap();
}

__device__ __noinline__ int descend(volatile int* above) {
  volatile int frame[64];
  frame[0] = *above;
  return frame[0] < 0 ? 0 : descend(frame) + frame[0];
}

__global__ void recurse(int* memory, int*) {
  if (is_culprit()) *memory = descend(memory);
}

__global__ void deadlock(int*, int*) {
  if (is_culprit()) __syncwarp();
  __syncthreads();
}

// The others must be stopped, although they would never finish.
__global__ void leave_waiting(int* memory, int* null) {
  if (is_culprit()) *null = 1;
  while (atomicAdd(memory, 0) == 0) {
  }
}

// A surface's x counts bytes.
__global__ void misalign(int*, int*) {
  if (is_culprit()) surf1Dwrite(1, surface, 1, cudaBoundaryModeZero);
}

__global__ void harmless() {}

static void fails(void (*kernel)(int*, int*), cudaError_t expected) {
  fflush(stdout);
  if (fork() == 0) {
    int *memory = managed<int>(1), copy;
    make_surface();
    kernel<<<4, dim3(8, 8)>>>(memory, nullptr);
    const cudaError_t error = cudaDeviceSynchronize();
    EXPECT(error == expected);
    EXPECT(cudaGetLastError() == error && cudaDeviceSynchronize() == error);
    EXPECT(cudaMemcpy(&copy, memory, sizeof(int), cudaMemcpyDeviceToHost) == error);
    EXPECT(cudaMalloc(&memory, sizeof(int)) == error);
    harmless<<<1, 1>>>();
    EXPECT(cudaGetLastError() == error);
    exit(failures);
  }
  int status = -1;
  wait(&status);
  EXPECT(status == 0);
}

int main(int count, char**) {
  fails(write_null, cudaErrorIllegalAddress);
  fails(read_far<int>, cudaErrorIllegalAddress);
  fails(leave_waiting, cudaErrorIllegalAddress);
  fails(claim, cudaErrorAssert);
  fails(trap, cudaErrorLaunchFailure);
  fails(recurse, cudaErrorIllegalAddress);
  fails(misalign, cudaErrorMisalignedAddress);
  if (count > 1) fails(deadlock, cudaErrorLaunchFailure);
  return verdict();
}
