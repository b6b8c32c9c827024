// Large pinned allocations, which cuferry makes itself.
#include <sys/wait.h>
#include <unistd.h>

#include "neighbours.h"

constexpr size_t LARGE = 8 * MiB + 100;

static Word allocate(unsigned flags = 0, size_t size = LARGE) { return make(cuMemHostAlloc, size, flags); }

// The driver may keep the addresses reserved.
static bool is_readable(Word address) {
  int ends[2];
  if (pipe(ends)) exit(2);
  bool was_read = write(ends[1], (void*)address, 1) == 1;
  close(ends[0]), close(ends[1]);
  return was_read;
}

CASE(pinned_flags) {
  for (Word memory : {allocate(0), allocate(1), allocate(2), allocate(3), allocate(4), make(cuMemAllocHost, LARGE)}) {
    see(make(cuMemHostGetFlags, memory + LARGE - 1));
    MUST(cuMemFreeHost(memory));
  }
}

CASE(pinned_attributes) {
  enum : unsigned { TYPE = 2, DEVICE_POINTER, HOST_POINTER, MANAGED = 8, START = 11, SIZE, ACCESS = 16, MAPPING = 18 };
  for (size_t size : {4 * MiB, 5 * MiB, LARGE, 33 * MiB + 4097}) {
    Word memory = allocate(0, size), inside = memory + 5, base = 0, length = 0;
    auto ask = [&](unsigned attribute) { return make(cuPointerGetAttribute, attribute, inside); };
    see(ask(TYPE)), see(ask(MANAGED)), see(ask(ACCESS)), see(ask(MAPPING) / KiB);
    see("pointers", ask(DEVICE_POINTER) == inside && ask(HOST_POINTER) == inside);
    MUST(cuMemGetAddressRange(&base, &length, inside));
    see("range", ask(START) == memory && ask(SIZE) == size && base == memory && length == size);
    unsigned attributes[] = {START, MAPPING};
    Word* answers[] = {&base, &length};
    MUST(cuPointerGetAttributes(2, attributes, answers, inside));
    see("together", base == memory && length == ask(MAPPING));
    MUST(cuMemFreeHost(memory));
  }
}

CASE(pinned_misuse) {
  Word memory = allocate();
  see(cuMemFree(memory)), see(cuMemFreeHost(memory + 4096));
  see(cuMemHostUnregister(memory)), see(cuMemHostUnregister(memory + 4096));
  see(cuMemHostRegister(memory, LARGE, 0)), see(cuMemHostRegister(memory + 4096, 4096, 0));
  see(cuMemHostRegister(memory + LARGE, 16, 0));
  see(cuMemFreeHost(memory)), see("readable", is_readable(memory)), see(cuMemFreeHost(memory));
  see(cuMemHostAlloc(&memory, Word{1} << 50, 0)), see(cuMemHostAlloc(nullptr, LARGE, 0));
}

CASE(pinned_memory_is_shared_with_children) {
  Word memory = allocate();
  auto release = (int (*)(Word))cuMemFreeHost.find();
  auto* last = (volatile unsigned char*)memory + LARGE - 1;
  pid_t child = fork();
  if (child == 0) *(volatile unsigned char*)memory = 7, *last = 8, release(memory), _exit(*last);
  int status;
  waitpid(child, &status, 0);
  see(WEXITSTATUS(status)), see(*(volatile unsigned char*)memory), see(*last), see(cuMemFreeHost(memory));
}

CASE(pinned_memory_ends_with_its_context) {
  Word kept = allocate(), plain, portable, freed_elsewhere;
  {
    NewContext context;
    plain = allocate(0), portable = allocate(1), freed_elsewhere = allocate();
    MUST(cuCtxSetCurrent(context.earlier));
    see(cuMemFreeHost(freed_elsewhere));
    MUST(cuCtxSetCurrent(context.handle));
  }
  for (Word memory : {plain, portable, kept}) see("readable", is_readable(memory)), see(cuMemFreeHost(memory));
}

CASE(pinned_memory_during_a_capture) {
  Word stream = new_stream(), kept = allocate(), memory, graph;
  MUST(cuStreamBeginCapture(stream, GLOBAL));
  see(cuMemHostAlloc(&memory, LARGE, 0)), see(cuStreamEndCapture(stream, &graph));
  MUST(cuStreamBeginCapture(stream, GLOBAL));
  see(cuMemFreeHost(kept)), see(cuStreamEndCapture(stream, &graph));
  see("readable", is_readable(kept)), see(cuMemFreeHost(kept));
}

// Growing memory shows that the allocation began before the capture, and so is no threat to it.
CASE(capture_begins_during_pinning) {
  Word stream = new_stream(), memory = 0, graph;
  std::atomic<int> code{-1};
  size_t before = resident_bytes();
  std::thread pinner = beside([&] { code = cuMemHostAlloc(&memory, 128 * MiB, 0); });
  while (code < 0 && resident_bytes() < before + 8 * MiB) std::this_thread::sleep_for(100us);
  MUST(cuStreamBeginCapture(stream, GLOBAL));
  pinner.join();
  see(code), see(cuStreamEndCapture(stream, &graph)), see(cuMemFreeHost(memory));
}

CASE(pinned_free_needs_no_context) {
  Word memory = allocate();
  std::thread([&] { see(cuMemFreeHost(memory)), see("readable", is_readable(memory)); }).join();
}

CASE(pinned_free_waits_for_its_copy) {
  Word stream = new_stream(), memory = allocate();
  Buffer device(Device, LARGE);
  memcpy((void*)memory, (device.expected = noise(LARGE)).data(), LARGE);
  Gate gate(stream, 100ms);
  MUST(cuMemcpyHtoDAsync(device.address, memory, LARGE, stream));
  see(cuMemFreeHost(memory)), see("waited", gate.was_passed()), see("right", device.is_right());
}

FINAL_CASE(pinned_memory_after_a_reset) {
  Word memory = allocate();
  MUST(cuDevicePrimaryCtxReset(0));
  see("readable", is_readable(memory));
  MUST(cuCtxSetCurrent(make(cuDevicePrimaryCtxRetain, 0)));
  see(cuMemFreeHost(memory));
}
