// What every .cu file starts with. `cuferry cc` includes it first, in the host pass and in the device pass.
#pragma once

// These survive preprocessing, for the rewriter to find.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __managed__

#define __forceinline__ __inline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __grid_constant__
#define __inline_hint__
#define __maxnreg__(registers)
// Other threads use a restricted pointer's memory across a barrier, which a C++ compiler does not expect.
#define __restrict__
#define __restrict

#include <assert.h>
#include <ctype.h>
#include <cuda_runtime.h>
#include <limits.h>
#include <stdint.h>
#include <time.h>

#include <new>
#include <utility>

#include "address_spaces.h"
#include "atomics.h"
#include "barriers.h"
#include "kernel.h"
#include "launch.h"
#include "library.h"
#include "math.h"
#include "memory.h"
#include "ordered_atomics.h"
#include "surfaces.h"
#include "textures.h"
#include "warps.h"
