// What compiled kernels share with the executor. cuferry-hal's cpu/executor/abi.rs has the same layouts.
#pragma once

#include <cuda_runtime.h>

namespace cuferry {

// Why a thread stops. The executor answers in the thread's `value` and `mask`.
enum class Request : unsigned short {
  Exit,
  Barrier,
  CountingBarrier,  // value: 0 or 1. Answer: the sum, and in the mask how many threads took part.
  GridBarrier,
  TileShuffle,  // For a tile of `mask` threads, which is several warps. operand: the source's rank in the tile.
  Yield,        // Lets the block's other threads catch up.
  Poll,         // As Yield, for a thread that may be spinning. value: the address that it looks at.
  ActiveMask,   // value: the source line.
  // The lanes in `mask` make each of these four together. The answer's mask leaves out those that have exited.
  Shuffle,  // operand: the source lane.
  Ballot,
  Match,
  Reduce,  // operand: a Reduction.
  Clock,
  Print,  // value: the text. mask: its length.
  Allocate,
  Free,
  Assert,  // value: an Assertion.
  Trap,
  OutsideSurface,
  MisalignedInSurface,
};

enum class Reduction : unsigned short { Add, Min, Max, UnsignedMin, UnsignedMax, And, Or, Xor };

// What a checked kernel is about to do. The last three are flags.
enum Access : unsigned {
  Read = 1,
  Write,
  VolatileRead,
  VolatileWrite,
  Atomic,
  BlockAtomic,
  BlockFence,
  DeviceFence,
  Arrival,     // At a barrier or a warp function.
  Return,      // By a statement of the kernel's own.
  Misaligned,  // The size is what the address should be a multiple of.
  Compares = 0x10,
  Exchanges = 0x20,
  SystemWide = 0x40,
};

// A suspended fiber, and the CUDA thread that it is running. A block's records are an array in the order of their
// ranks, and all members of a shuffle have their answers before any of them goes on.
struct alignas(64) Thread {
  void *stack, *resume, *frame;
  Thread* next;  // What runs when this one stops. The last in the list is the executor.
  uint3 index;
  unsigned limit;  // blockDim.x while this fiber runs the whole block in a loop, and 0 if it runs one thread.
  Request request;
  unsigned short operand;
  unsigned mask;
  unsigned long long value;
};

struct Range {
  size_t start, length;
};

struct Block {
  uint3 index, block_size, grid_size;
  unsigned is_cooperative;
  void* const* arguments;
  // Null unless a checker is watching. It returns whether the thread may go on.
  bool (*observe)(void* hook, const Thread* thread, const volatile void* address, size_t bytes, unsigned access,
                  void* frame);
  void* hook;
  Range unobserved[2];
  Range shared, stacks, module;
  const Range* constants;
  size_t constant_count;
};

struct Assertion {
  const char *condition, *file, *function;
  unsigned line;
};

struct Parameter {
  unsigned bytes, alignment;
};

struct KernelEntry {
  void (*run)(Thread* earlier, Thread* self);
  const Parameter* parameters;
  unsigned parameter_count;
  unsigned max_threads;
};

enum class Channel : unsigned { U8, U16, U32, I8, I16, I32, F16, F32 };

// What a cudaTextureObject_t or cudaSurfaceObject_t points to.
struct Texture {
  enum Flags : unsigned { ReadsIntegers = 0x01, NormalizedCoordinates = 0x02, Srgb = 0x10, SeamlessCubemap = 0x40 };

  char* data;
  size_t row_bytes, slice_bytes;
  unsigned extent[3];  // In elements, with 1 for a missing axis. The third counts slices, layers or faces.
  Channel channel;
  unsigned channel_count;
  cudaTextureAddressMode address_modes[3];
  cudaTextureFilterMode filter_mode;
  unsigned flags;
  float coordinate_steps;      // A normalised coordinate is rounded down to a multiple of one over this.
  alignas(4) char border[16];  // The border's colour, as an element.
};

}  // namespace cuferry
