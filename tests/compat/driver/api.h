// The driver's functions, found in each of the ways that programs find them. It needs no CUDA headers.
#pragma once
#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

// Every argument of every function here is an integer, a handle or an address.
using Word = uintptr_t;

struct Binding {
  bool by_lookup;   // Through cuGetProcAddress, as CUDA's runtime does; otherwise by symbol.
  bool per_thread;  // The variants whose null stream is the thread's own.
};
inline Binding binding;

inline void* symbol(const std::string& name) {
  static void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
  if (!library) fprintf(stderr, "%s\n", dlerror()), exit(2);
  return dlsym(binding.per_thread ? RTLD_DEFAULT : library, name.c_str());
}

// Asks cuGetProcAddress for itself, and then asks that. One binding takes its first version, and one its second.
inline int look_up(const char* name, int version, void** found) {
  using LookUp = int (*)(const char*, void**, int, uint64_t, int*);
  void* itself = symbol(binding.per_thread ? "cuGetProcAddress_v2" : "cuGetProcAddress");
  ((LookUp)itself)("cuGetProcAddress", &itself, binding.per_thread ? 12000 : 11030, 0, nullptr);
  return ((LookUp)itself)(name, found, version, binding.per_thread ? 2 : 1, nullptr);
}

struct Function {
  const char *name, *version_suffix, *per_thread_suffix;
  int version = 12000;

  void* find() const {
    void* found = nullptr;
    if (binding.by_lookup) look_up(name, version, &found);
    else found = symbol(std::string(name) + version_suffix + (binding.per_thread ? per_thread_suffix : ""));
    if (!found) fprintf(stderr, "the driver lacks %s\n", name), exit(2);
    return found;
  }

  template <class... Arguments>
  int operator()(Arguments... arguments) const {
    return ((int (*)(decltype((Word)arguments)...))find())((Word)arguments...);
  }
};

// They live in a namespace so that the program exports none of the driver's names.
inline namespace driver {
#define FUNCTION(name, version_suffix, per_thread_suffix) \
  constexpr Function name { #name, #version_suffix, #per_thread_suffix }
FUNCTION(cuInit, , );
FUNCTION(cuDeviceGetCount, , );
FUNCTION(cuDevicePrimaryCtxRetain, , );
FUNCTION(cuDevicePrimaryCtxReset, _v2, );
FUNCTION(cuDevicePrimaryCtxRelease, _v2, );
FUNCTION(cuCtxDestroy, _v2, );
FUNCTION(cuCtxDetach, , );
FUNCTION(cuCtxGetCurrent, , );
FUNCTION(cuCtxSetCurrent, , );
FUNCTION(cuCtxSynchronize, , );
FUNCTION(cuMemAlloc, _v2, );
FUNCTION(cuMemAllocManaged, , );
FUNCTION(cuMemFree, _v2, );
FUNCTION(cuMemHostAlloc, , );
FUNCTION(cuMemAllocHost, _v2, );
FUNCTION(cuMemFreeHost, , );
FUNCTION(cuMemHostGetFlags, , );
FUNCTION(cuMemGetAddressRange, _v2, );
FUNCTION(cuMemHostRegister, _v2, );
FUNCTION(cuMemHostUnregister, , );
FUNCTION(cuMemCreate, , );
FUNCTION(cuMemAddressReserve, , );
FUNCTION(cuMemMap, , );
FUNCTION(cuMemSetAccess, , );
FUNCTION(cuPointerGetAttribute, , );
FUNCTION(cuPointerGetAttributes, , );
FUNCTION(cuArray3DCreate, _v2, );
FUNCTION(cuMemsetD8Async, , _ptsz);
FUNCTION(cuMemcpy, , _ptds);
FUNCTION(cuMemcpyAsync, , _ptsz);
FUNCTION(cuMemcpyHtoD, _v2, _ptds);
FUNCTION(cuMemcpyDtoH, _v2, _ptds);
FUNCTION(cuMemcpyHtoDAsync, _v2, _ptsz);
FUNCTION(cuMemcpyDtoHAsync, _v2, _ptsz);
FUNCTION(cuMemcpy2D, _v2, _ptds);
FUNCTION(cuMemcpy2DUnaligned, _v2, _ptds);
FUNCTION(cuMemcpy2DAsync, _v2, _ptsz);
FUNCTION(cuMemcpy3D, _v2, _ptds);
FUNCTION(cuMemcpy3DAsync, _v2, _ptsz);
FUNCTION(cuStreamCreate, , );
FUNCTION(cuStreamDestroy, _v2, );
FUNCTION(cuStreamSynchronize, , _ptsz);
FUNCTION(cuStreamQuery, , _ptsz);
FUNCTION(cuStreamWriteValue32, _v2, _ptsz);
FUNCTION(cuEventCreate, , );
FUNCTION(cuEventDestroy, _v2, );
FUNCTION(cuEventRecord, , _ptsz);
FUNCTION(cuEventQuery, , );
FUNCTION(cuEventSynchronize, , );
FUNCTION(cuLaunchHostFunc, , _ptsz);
FUNCTION(cuModuleLoadData, , );
FUNCTION(cuModuleGetFunction, , );
FUNCTION(cuLaunchKernel, , _ptsz);
FUNCTION(cuStreamBeginCapture, _v2, _ptsz);
FUNCTION(cuStreamEndCapture, , _ptsz);
FUNCTION(cuGraphInstantiateWithFlags, , );
FUNCTION(cuGraphLaunch, , _ptsz);
FUNCTION(cuGraphDestroy, , );
FUNCTION(cuGraphExecDestroy, , );
FUNCTION(cuStreamIsCapturing, , _ptsz);
FUNCTION(cuThreadExchangeStreamCaptureMode, , );
#undef FUNCTION
constexpr Function cuCtxCreate{"cuCtxCreate", "_v2", "", 11000};
// One name each, with a signature for CUDA 12.8 and another for 13.
constexpr Function batch_12{"cuMemcpyBatchAsync", "", "_ptsz", 12080};
constexpr Function batch_13{"cuMemcpyBatchAsync", "_v2", "_ptsz", 13000};
constexpr Function boxes_12{"cuMemcpy3DBatchAsync", "", "_ptsz", 12080};
constexpr Function boxes_13{"cuMemcpy3DBatchAsync", "_v2", "_ptsz", 13000};
}  // namespace driver

constexpr Word LEGACY_STREAM = 1, PER_THREAD_STREAM = 2;

enum CaptureMode : unsigned { GLOBAL, THREAD_LOCAL, RELAXED };
enum MemoryType : unsigned { HOST = 1, DEVICE, ARRAY, UNIFIED };
enum Access : unsigned { IN_STREAM_ORDER = 1, DURING_CALL, ANY_TIME };

struct Location {
  MemoryType type;
  Word host, device, array;
};

struct Copy2d {
  struct {
    size_t x, y;
    Location location;
    size_t pitch;
  } source, target;
  size_t width, height;
};

struct Copy3d {
  struct {
    size_t x, y, z, level;
    Location location;
    size_t reserved, pitch, rows;
  } source, target;
  size_t width, height, depth;
};

struct CopyAttributes {
  Access access;
  unsigned hints[4] = {}, flags = 0;
};

struct BoxInBatch {
  struct {
    unsigned kind;
    Word address;
    size_t pitch, rows;
    unsigned hint[2];
  } source, target;
  size_t width, height, depth;
  Access access;
  unsigned flags;
};

struct ArrayDescriptor {
  size_t width, height, depth;
  unsigned format, channels, flags;
};
