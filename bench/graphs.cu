// An ordinary CUDA program that times the launch of a graph, and allocation in stream order.
#include "harness.h"

__global__ void increment(int* count) { ++*count; }

// Times rounds of `repeats` calls, each round with one wait at its end.
static std::vector<double> time_each(int repeats, const std::function<void()>& call) {
  std::vector<double> times(202);
  for (double& time : times) {
    time = seconds([&] {
      for (int at = 0; at < repeats; at++) call();
    });
    time /= repeats;
  }
  return times;
}

static void launches(const std::string& name, int kernels, int repeats) {
  // A kernel's time depends by several percent on where its counter lies, so each has another place.
  constexpr size_t SPACING = 33 * KiB;
  std::vector<int> found(kernels * SPACING);
  const size_t bytes = found.size() * sizeof(int);
  int *counts, expected = 0;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaMalloc(&counts, bytes));
  CHECK(cudaMemsetAsync(counts, 0, bytes, stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int at = 0; at < kernels; at++) increment<<<1, 1, 0, stream>>>(counts + at * SPACING);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  const auto times = time_each(repeats, [&] {
    CHECK(cudaGraphLaunch(executable, stream));
    expected++;
  });
  CHECK(cudaMemcpy(found.data(), counts, bytes, cudaMemcpyDeviceToHost));
  report(name, 0, times, std::count(found.begin(), found.end(), expected) == kernels);
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(graph));
  CHECK(cudaFree(counts));
}

static void allocations(const std::string& name, int repeats) {
  bool right = true;
  const auto times = time_each(repeats, [&] {
    void* memory = nullptr;
    CHECK(cudaMallocAsync(&memory, 4 * MiB, stream));
    right &= memory != nullptr;
    CHECK(cudaFreeAsync(memory, stream));
  });
  report(name, 0, times, right);
}

int main() {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  CHECK(cudaStreamCreate(&stream));
  launches("graph_of_1_and_wait", 1, 1);
  launches("graph_of_1_queued", 1, 100);
  launches("graph_of_100_and_wait", 100, 1);
  launches("graph_of_100_queued", 100, 10);
  allocations("malloc_async_4MiB_and_wait", 1);
  allocations("malloc_async_4MiB_queued", 100);

  cudaMemPool_t pool;
  uint64_t everything = UINT64_MAX;
  CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
  CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
  allocations("tuned_pool_4MiB_and_wait", 1);
  allocations("tuned_pool_4MiB_queued", 100);
}
