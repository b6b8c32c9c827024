// Cases, and the memory, streams and kernels that they use. A case prints one line of what it observed.
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "api.h"

constexpr size_t KiB = 1 << 10, MiB = 1 << 20;
using Bytes = std::vector<unsigned char>;
using namespace std::chrono_literals;

struct Case {
  void (*body)();
  bool ends_its_process;
};
inline std::map<std::string, Case> cases;
#define LISTED(name, ends_its_process)                                               \
  static void name();                                                                \
  static const bool name##_listed = (cases[#name] = {name, ends_its_process}, true); \
  static void name()
#define CASE(name) LISTED(name, false)
#define FINAL_CASE(name) LISTED(name, true)

inline void see(int code) { printf(" %d", code); }
inline void see(const char* what, bool holds) { printf(" %s=%s", what, holds ? "yes" : "no"); }

inline void must(int code, const char* what) {
  if (code) printf(" %s gave %d\n", what, code), exit(1);
}
#define MUST(call) must(call, #call)

// Calls a function whose first parameter is its output.
template <class... Arguments>
Word make(const Function& function, Arguments... arguments) {
  Word made = 0;
  must(function(&made, arguments...), function.name);
  return made;
}

inline Word new_stream(bool blocking = false) { return make(cuStreamCreate, blocking ? 0 : 1); }

inline size_t resident_bytes() {
  size_t pages = 0;
  FILE* file = fopen("/proc/self/statm", "r");
  if (!file || fscanf(file, "%*u %zu", &pages) != 1) exit(2);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

// Different bytes each time.
inline Bytes noise(size_t size) {
  static std::atomic<uint64_t> seeds;
  uint64_t state = ++seeds * 0x9E3779B97F4A7C15;
  Bytes bytes(size + 8);
  for (size_t at = 0; at < size; at += 8) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    memcpy(&bytes[at], &state, 8);
  }
  bytes.resize(size);
  return bytes;
}

enum Kind { Pageable, Pinned, Device, Managed };

// Memory, and what it should hold. Device memory is written and read by way of pinned memory, which is the driver's.
struct Buffer {
  Kind kind;
  Bytes expected;
  Word address;

  Buffer(Kind kind, size_t size) : kind(kind), expected(noise(size)) {
    address = kind == Pinned    ? make(cuMemHostAlloc, size, 0)
              : kind == Device  ? make(cuMemAlloc, size)
              : kind == Managed ? make(cuMemAllocManaged, size, 1)
                                : (Word)mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (kind != Device) {
      memcpy(host(), expected.data(), size);
      return;
    }
    Buffer staging(Pinned, size);
    MUST(cuMemcpyHtoD(address, staging.address, size));
    expected = staging.expected;
  }

  Buffer(const Buffer&) = delete;

  ~Buffer() {
    if (kind == Pageable) munmap(host(), size());
    else (kind == Pinned ? cuMemFreeHost : cuMemFree)(address);
  }

  size_t size() const { return expected.size(); }
  unsigned char* host() const { return (unsigned char*)address; }
  Location location() const { return kind == Device ? Location{DEVICE, 0, address, 0} : Location{HOST, address, 0, 0}; }

  void expect(size_t at, const Buffer& source, size_t from, size_t size) {
    memcpy(&expected[at], &source.expected[from], size);
  }

  // It waits for no stream but the default one, and for that only if it is device memory.
  bool is_right() const {
    if (kind != Device) return !memcmp(host(), expected.data(), size());
    Buffer staging(Pinned, size());
    return !cuMemcpyDtoH(staging.address, address, size()) && !memcmp(staging.host(), expected.data(), size());
  }

  // The host writes new bytes.
  void scramble() { memcpy(host(), (expected = noise(size())).data(), size()); }
};

// Describes a copy of rows, and makes the target expect it.
inline Copy2d rows(Buffer& target, size_t to_pitch, const Buffer& source, size_t from_pitch, size_t width,
                   size_t height) {
  for (size_t y = 0; y < height; y++) target.expect(y * to_pitch, source, y * from_pitch, width);
  return {{0, 0, source.location(), from_pitch}, {0, 0, target.location(), to_pitch}, width, height};
}

// A batch of equal pieces, spread over the target, which expects it.
struct Pieces {
  std::vector<Word> targets, sources, sizes;

  Pieces(Buffer& target, const Buffer& source, size_t size, size_t count) : sizes(count, size) {
    for (size_t piece = 0; piece < count; piece++) {
      size_t at = piece * (size + 3), from = (count - 1 - piece) * size;
      targets.push_back(target.address + at), sources.push_back(source.address + from);
      target.expect(at, source, from, size);
    }
  }

  int send(CopyAttributes attributes, Word stream, size_t first = 0) const {
    return batch_13(targets.data(), sources.data(), sizes.data(), sizes.size(), &attributes, &first, 1, stream);
  }
};

// Holds a stream until it is opened or `patience` runs out, and then runs `last` in it.
class Gate {
  Word stream;
  std::chrono::steady_clock::time_point deadline;
  std::function<void()> last;
  std::atomic<bool> is_open{false}, passed{false};

  static void hold(Gate* gate) {
    while (!gate->is_open && std::chrono::steady_clock::now() < gate->deadline) std::this_thread::sleep_for(1ms);
    gate->last();
    gate->passed = true;
  }

 public:
  explicit Gate(
      Word stream, std::chrono::milliseconds patience = 10s, std::function<void()> last = [] {})
      : stream(stream), deadline(std::chrono::steady_clock::now() + patience), last(last) {
    MUST(cuLaunchHostFunc(stream, hold, this));
  }
  ~Gate() { open(); }

  bool was_passed() const { return passed; }
  void open() { is_open = true, MUST(cuStreamSynchronize(stream)); }
};

// A kernel that runs until the word at its argument is not 0. The test driver has a twin of it. One thread of each
// block reads the word, so that a large grid leaves the link free.
inline Word load_spinner() {
  const char* ptx = R"(.version 7.0
    .target sm_52
    .address_size 64
    .visible .entry spin_until(.param .u64 flag) {
      .reg .u64 at; .reg .u32 value; .reg .pred is_zero, only_waits;
      ld.param.u64 at, [flag];
      mov.u32 value, %tid.x;
      setp.ne.u32 only_waits, value, 0;
      @only_waits bra done;
    again:
      ld.volatile.u32 value, [at];
      setp.eq.u32 is_zero, value, 0;
      @is_zero bra again;
    done:
      barrier.sync 0;
      ret;
    })";
  return make(cuModuleGetFunction, make(cuModuleLoadData, ptx), "spin_until");
}

inline int spin_until(Word spinner, Word flag, Word stream) {
  void* arguments[] = {&flag};
  return cuLaunchKernel(spinner, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0);
}

// A context in which nothing has been loaded or pinned yet. It is current while it lives.
struct NewContext {
  Function end = cuCtxDestroy;
  Word earlier = make(cuCtxGetCurrent), handle = make(cuCtxCreate, 0, 0);
  ~NewContext() { MUST(end(handle)), MUST(cuCtxSetCurrent(earlier)); }
};

// So many narrow rows that cuferry loads its kernels, which it does not for a few.
inline void warm_up() {
  Buffer source(Device, MiB), target(Device, 2 * MiB);
  Copy2d narrow = rows(target, 8, source, 4, 4, 256 * KiB);
  MUST(cuCtxSynchronize()), MUST(cuMemcpy2DUnaligned(&narrow)), MUST(cuCtxSynchronize());
}

// Up and down again, large enough to be staged.
inline bool round_trip(Word stream, size_t size = 5 * MiB) {
  Buffer source(Pageable, size), device(Device, size), target(Pageable, size);
  target.expect(0, source, 0, size);
  return !cuMemcpyHtoDAsync(device.address, source.address, size, stream) &&
         !cuMemcpyDtoHAsync(target.address, device.address, size, stream) && target.is_right();
}
