// For programs that check their own results. They are ordinary CUDA, so nvcc can build them for a GPU too.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <map>

static int failures = 0;

// A case that fails for every input must not hide the others.
inline bool is_worth_showing(const char* name) {
  static std::map<const char*, int> counts;
  return counts[name]++ < 4;
}

inline void expect(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  failures++;
  if (is_worth_showing(condition)) printf("%s:%d: expected %s\n", file, line, condition);
}

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define finish() (EXPECT(cudaGetLastError() == cudaSuccess), EXPECT(cudaDeviceSynchronize() == cudaSuccess))

// Zeroed memory that both sides can use.
template <class T>
T* managed(size_t count) {
  T* memory = nullptr;
  EXPECT(cudaMallocManaged(&memory, count * sizeof(T)) == cudaSuccess);
  EXPECT(cudaMemset(memory, 0, count * sizeof(T)) == cudaSuccess);
  finish();
  return memory;
}

inline int verdict() {
  finish();
  if (failures == 0) puts("ok");
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
