// The host against copies in flight: other sizes and shapes, and what is innocent. Linked with mistakes.cpp.
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "mistakes.h"

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), _exit(3)))

struct PinnedBytes {
  char* p;
  explicit PinnedBytes(size_t bytes) { cudaMallocHost((void**)&p, bytes); memset(p, 0, bytes); }
  ~PinnedBytes() { cudaDeviceSynchronize(); cudaFreeHost(p); }
};
static void up(void* to, const void* from, size_t bytes, cudaStream_t s) { cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, s); }
static void down(void* to, const void* from, size_t bytes, cudaStream_t s) { cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, s); }

MISTAKE(tiny_source_changed) {
  DeviceFloats d; PinnedBytes h(64); Stream s;
  up(d.p, h.p + 3, 1, s.s);
  h.p[fixed ? 4 : 3] = 1;
}
MISTAKE(large_source_changed_after_the_device_finished) {
  size_t bytes = 24 << 20;
  DeviceFloats d(bytes); PinnedBytes h(bytes); Stream s;
  up(d.p, h.p, bytes, s.s);
  if (fixed) while (cudaStreamQuery(s.s) == cudaErrorNotReady) {}
  else usleep(100000);
  h.p[20000001] = 1;
}
MISTAKE(source_refilled_by_a_system_call) {
  DeviceFloats d; PinnedBytes h(BYTES); Stream s;
  int file = open("/proc/self/exe", O_RDONLY);
  up(d.p, h.p, BYTES, s.s);
  if (fixed) cudaStreamSynchronize(s.s);
  MUST(read(file, h.p, 4) == 4);
  close(file);
}
MISTAKE(strided_source_changed) {
  DeviceFloats d; PinnedBytes h(BYTES); Stream s;
  cudaMemcpy2DAsync(d.p, 16, h.p, 100, 16, 50, cudaMemcpyHostToDevice, s.s);
  h.p[fixed ? 316 : 315] = 1;
}
MISTAKE(staging_buffer_reused_in_a_loop) {
  DeviceFloats d; PinnedFloats h; Stream s;
  for (int round = 1; round <= 2001; round++) {
    h.p[0] = round;
    up(d.p, h.p, BYTES, s.s);
    if (fixed) cudaStreamSynchronize(s.s);
  }
}
MISTAKE(tiny_download_read_too_early) {
  DeviceFloats d; PinnedBytes h(4), neighbour(4); Stream s;
  down(h.p, d.p, 4, s.s);
  sink = (fixed ? neighbour : h).p[2];
}
MISTAKE(one_of_many_results_read_too_early) {
  DeviceFloats d; PinnedFloats h; Stream s;
  down(h.p + 10, d.p, sizeof(float), s.s);
  sink = h.p[9] + h.p[11];
  if (fixed) cudaStreamSynchronize(s.s);
  sink = h.p[10];
}
MISTAKE(large_download_read_too_early) {
  DeviceFloats d; PinnedBytes h((8 << 20) + 100); Stream s;
  char* end = (char*)h.p + (8 << 20);
  down(end, d.p, 100, s.s);
  if (!fixed) usleep(50000); else cudaStreamSynchronize(s.s);
  sink = end[99];
}
MISTAKE(download_in_chunks_read_too_early) {
  DeviceFloats d; PinnedFloats h; Stream s;
  for (size_t at = 0; at < N; at += 256) down(h.p + at, d.p + at, 256 * sizeof(float), s.s);
  if (fixed) cudaStreamSynchronize(s.s);
  sink = h.p[2000];
}
MISTAKE(download_overwritten_on_another_thread) {
  DeviceFloats d; PinnedFloats h; Stream s;
  down(h.p, d.p, BYTES, s.s);
  if (fixed) std::thread([&] { cudaStreamSynchronize(s.s); }).join();
  std::thread([&] { memset(h.p + 2000, 1, fixed + 99); }).join();
}
MISTAKE(registered_download_read_too_early) {
  DeviceFloats d; std::vector<float> h(N); Stream s;
  cudaHostRegister(h.data(), BYTES, cudaHostRegisterDefault);
  down(h.data(), d.p, BYTES, s.s);
  if (fixed) cudaStreamSynchronize(s.s);
  sink = h[N / 2];
  cudaStreamSynchronize(s.s);
  cudaHostUnregister(h.data());
}
MISTAKE(event_recorded_before_the_download) {
  DeviceFloats d; PinnedFloats h; Stream s;
  cudaEvent_t done; cudaEventCreate(&done);
  if (!fixed) cudaEventRecord(done, s.s);
  down(h.p, d.p, BYTES, s.s);
  if (fixed) cudaEventRecord(done, s.s);
  cudaEventSynchronize(done);
  sink = h.p[1];
  cudaEventDestroy(done);
}
MISTAKE(download_behind_a_stalled_stream) {
  DeviceFloats d; PinnedFloats h; Stream s;
  cudaMemsetAsync(d.p, 0x3f, BYTES, s.s);
  cudaLaunchHostFunc(s.s, [](void*) { usleep(50000); }, nullptr);
  down(h.p, d.p, BYTES, s.s);
  if (fixed) cudaStreamSynchronize(s.s);
  sink = h.p[3];
  cudaStreamSynchronize(s.s);
  MUST(h.p[N - 1] > 0.7f);
}
MISTAKE(host_function_on_the_wrong_stream) {
  DeviceFloats d; PinnedFloats h; Stream a, b;
  down(h.p, d.p, BYTES, a.s);
  cudaLaunchHostFunc(fixed ? a.s : b.s, [](void* p) { sink = *(float*)p; }, h.p);
  cudaStreamSynchronize(b.s);
}

// The program installs a handler late, on a small stack of its own, and recovers from its own fault.
static sigjmp_buf recovery;
static struct sigaction earlier;
static char* own_page;
MISTAKE(program_with_its_own_handler) {
  DeviceFloats d; PinnedFloats h; Stream s;
  std::vector<char> room(SIGSTKSZ);
  stack_t stack = {room.data(), 0, room.size()};
  sigaltstack(&stack, nullptr);
  own_page = (char*)mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  action.sa_sigaction = [](int, siginfo_t* info, void*) { MUST(info->si_addr == own_page); siglongjmp(recovery, 1); };
  sigaction(SIGSEGV, &action, &earlier);
  down(h.p, d.p, BYTES, s.s);
  if (!sigsetjmp(recovery, 1)) { sink = *own_page; MUST(false); }
  if (fixed) cudaStreamSynchronize(s.s);
  sink = h.p[5];
  sigaction(SIGSEGV, &earlier, nullptr);
  stack.ss_flags = SS_DISABLE;
  sigaltstack(&stack, nullptr);
}

// These have only a correct form.
#define INNOCENT(name) MISTAKE(name) { void name##_body(); (void)fixed; name##_body(); } void name##_body()

INNOCENT(neighbours_on_the_page_in_system_calls) {
  DeviceFloats d; PinnedBytes h(BYTES), small(100), neighbour(100); Stream s;
  int ends[2];
  MUST(pipe(ends) == 0);
  down(h.p + 100, d.p, 9000, s.s);
  down(small.p, d.p, 100, s.s);
  for (char* other : {h.p + 90, h.p + 9100, neighbour.p}) {
    strcpy(other, "innocent");
    MUST(write(ends[1], other, 10) == 10 && read(ends[0], other, 10) == 10 && strlen(other) == 8);
  }
  close(ends[0]), close(ends[1]);
}
INNOCENT(host_functions_fill_and_drain) {
  DeviceFloats d; PinnedFloats h; Stream s;
  static std::atomic<bool> has_arrived;
  has_arrived = false;
  cudaLaunchHostFunc(s.s, [](void* p) { usleep(20000); *(float*)p = 7; }, h.p);
  up(d.p, h.p, BYTES, s.s);
  cudaLaunchHostFunc(s.s, [](void* p) { *(float*)p = 0; }, h.p);
  down(h.p, d.p, BYTES, s.s);
  cudaLaunchHostFunc(s.s, [](void* p) { MUST(*(float*)p == 7); has_arrived = true; }, h.p);
  while (!has_arrived) usleep(100);
  MUST(h.p[0] == 7);
}
INNOCENT(host_functions_write_each_download_to_a_file) {
  DeviceFloats d; PinnedFloats h; Stream s;
  static int file;
  file = memfd_create("out", 0);
  for (int round = 0; round < 5; round++) {
    down(h.p, d.p, BYTES, s.s);
    cudaLaunchHostFunc(s.s, [](void* p) { usleep(2000); MUST(write(file, p, BYTES) == BYTES); }, h.p);
  }
  cudaStreamSynchronize(s.s);
  close(file);
}
INNOCENT(one_buffer_down_and_up_in_one_stream) {
  DeviceFloats first, second; PinnedFloats h; Stream s;
  for (size_t bytes : {size_t(8), size_t(5000), BYTES}) {
    cudaMemsetAsync(first.p, int(bytes % 100), BYTES, s.s);
    down(h.p, first.p, bytes, s.s);
    up(second.p, h.p, bytes, s.s);
    cudaMemsetAsync(h.p, 9, bytes, s.s);
    down(h.p, second.p, bytes, s.s);
    cudaMemcpy2DAsync(first.p, 8, h.p, 16, 4, (bytes + 15) / 16, cudaMemcpyHostToDevice, s.s);
    cudaStreamSynchronize(s.s);
    MUST(((char*)h.p)[bytes - 1] == char(bytes % 100));
  }
}
INNOCENT(blocking_copies_are_waits) {
  DeviceFloats d; PinnedFloats h; std::vector<float> pageable(N);
  cudaStream_t blocking; cudaStreamCreate(&blocking);
  down(h.p, d.p, BYTES, blocking);
  cudaMemcpy(pageable.data(), d.p, 4, cudaMemcpyDeviceToHost);
  h.p[0] = 1;
  up(d.p, pageable.data(), BYTES, blocking);
  pageable[0] = 2;
  up(d.p, h.p, BYTES, blocking);
  down(pageable.data(), d.p, 4, blocking);
  h.p[0] = pageable[0] + 1;
  cudaStreamDestroy(blocking);
}
INNOCENT(fork_with_a_download_in_flight) {
  DeviceFloats d; PinnedFloats h; Stream s;
  down(h.p, d.p, BYTES, s.s);
  int status = -1;
  if (pid_t child = fork()) waitpid(child, &status, 0);
  else _exit(0);
  MUST(status == 0);
}
INNOCENT(threads_with_a_stream_each) {
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 4; thread++) threads.emplace_back([thread] {
    Stream s; float *d, *h;
    cudaMallocHost((void**)&h, BYTES);
    for (int round = 0; round < 100; round++) {
      cudaMalloc((void**)&d, BYTES);
      h[0] = thread + round;
      up(d, h, BYTES, s.s);
      down(h + N / 2, d, round % 2 ? 4 : BYTES / 2, s.s);
      cudaStreamSynchronize(s.s);
      MUST(h[N / 2] == thread + round);
      cudaFree(d);
    }
    cudaFreeHost(h);
  });
  for (auto& thread : threads) thread.join();
}
