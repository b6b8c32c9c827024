// Atomic functions. Each is atomic for the whole system, and only the checker minds its scope.
#pragma once

#include <stdint.h>

#include <type_traits>

#include "address_spaces.h"

namespace cuferry {

CUFERRY_INLINE void observe_atomic(const void* address, size_t bytes, unsigned access) {
  if (reinterpret_cast<size_t>(address) % bytes != 0) observe(address, bytes, Misaligned);
  observe(address, bytes, access);
}

// Replaces the value at `address` by `next(value)`, and returns the old one.
template <class T, class F>
CUFERRY_UNWATCHED inline T atomic_update(T* address, F next, unsigned access = Atomic) {
  observe_atomic(address, sizeof(T), access);
  T old;
  __atomic_load(address, &old, __ATOMIC_SEQ_CST);
  for (;;) {
    T wanted = next(old);
    const bool changes = __builtin_memcmp(&old, &wanted, sizeof old) != 0;
    if (!changes || __atomic_compare_exchange(address, &old, &wanted, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
      poll(address, changes);
      return old;
    }
  }
}

struct alignas(16) Bits128 {
  unsigned long long low, high;
  bool operator==(const Bits128& other) const { return low == other.low && high == other.high; }
};

// The compiler would call libatomic for this size. A failed exchange reads the value, so the first try is a guess.
template <class F>
CUFERRY_UNWATCHED inline Bits128 atomic_update(Bits128* address, F next, unsigned access) {
  observe_atomic(address, sizeof(Bits128), access);
  for (Bits128 old = {};;) {
    const Bits128 wanted = next(old);
    bool is_done;
    asm volatile("lock cmpxchg16b (%3)"
                 : "=@ccz"(is_done), "+a"(old.low), "+d"(old.high)
                 : "r"(address), "b"(wanted.low), "c"(wanted.high)
                 : "memory");
    if (is_done) return poll(address, !(old == wanted)), old;
  }
}

// An unsigned type of the same size as T, for the operations that take any type.
template <class T, size_t bytes, class Then, class Otherwise>
using IfSize = typename std::conditional<sizeof(T) == bytes, Then, Otherwise>::type;
template <class T>
using BitsOf = IfSize<T, 1, uint8_t, IfSize<T, 2, uint16_t, IfSize<T, 4, uint32_t, IfSize<T, 8, uint64_t, Bits128>>>>;

template <class T>
CUFERRY_INLINE T atomic_exchange(T* address, T value, unsigned access) {
  const auto bits = __builtin_bit_cast(BitsOf<T>, value);
  const auto next = [=](BitsOf<T>) { return bits; };
  return __builtin_bit_cast(T, atomic_update(reinterpret_cast<BitsOf<T>*>(address), next, access | Exchanges));
}

// It compares bits, and returns the old value.
template <class T>
CUFERRY_INLINE T atomic_compare_exchange(T* address, T expected, T value, unsigned access) {
  const auto before = __builtin_bit_cast(BitsOf<T>, expected), after = __builtin_bit_cast(BitsOf<T>, value);
  const auto next = [=](BitsOf<T> old) { return old == before ? after : old; };
  return __builtin_bit_cast(T, atomic_update(reinterpret_cast<BitsOf<T>*>(address), next, access | Compares));
}

// The processor adds integers without a retry.
template <class T>
CUFERRY_UNWATCHED inline T atomic_add(T* address, T value, unsigned access) {
  observe_atomic(address, sizeof(T), access);
  const T old = __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST);
  poll(address, value != 0);
  return old;
}
// In global memory, a GPU's sum flushes denormals.
CUFERRY_INLINE float atomic_add(float* address, float value, unsigned access) {
  const auto flushed = [=](float x) {
    const bool is_denormal = __builtin_expect(__builtin_fabsf(x) < __FLT_MIN__ && x != 0, false);
    return is_denormal && space_of(address) == Space::Global ? __builtin_copysignf(0, x) : x;
  };
  return atomic_update(
      address, [=](float old) { return flushed(flushed(old) + flushed(value)); }, access);
}
CUFERRY_INLINE double atomic_add(double* address, double value, unsigned access) {
  return atomic_update(
      address, [=](double old) { return old + value; }, access);
}

// As on a GPU, each element of a vector is atomic by itself.
CUFERRY_INLINE float2 atomic_add(float2* to, float2 value, unsigned access) {
  return {atomic_add(&to->x, value.x, access), atomic_add(&to->y, value.y, access)};
}
CUFERRY_INLINE float4 atomic_add(float4* to, float4 value, unsigned access) {
  return {atomic_add(&to->x, value.x, access), atomic_add(&to->y, value.y, access), atomic_add(&to->z, value.z, access),
          atomic_add(&to->w, value.w, access)};
}

}  // namespace cuferry

#define CUFERRY_SCOPE(T, name, parameters, kind, ...) \
  CUFERRY_INLINE T name parameters {                  \
    const unsigned access = cuferry::kind;            \
    return __VA_ARGS__;                               \
  }
#define CUFERRY_SCOPES(T, name, parameters, result)                       \
  CUFERRY_SCOPE(T, atomic##name, parameters, Atomic, result)              \
  CUFERRY_SCOPE(T, atomic##name##_block, parameters, BlockAtomic, result) \
  CUFERRY_SCOPE(T, atomic##name##_system, parameters, Atomic | cuferry::SystemWide, result)
#define CUFERRY_UPDATE(T, name, next)             \
  CUFERRY_SCOPES(T, name, (T * address, T value), \
                 cuferry::atomic_update(          \
                     address, [=](T old) -> T { return next; }, access))
#define CUFERRY_EXCHANGE(T) \
  CUFERRY_SCOPES(T, Exch, (T * address, T value), cuferry::atomic_exchange(address, value, access))
#define CUFERRY_ADD(T) CUFERRY_SCOPES(T, Add, (T * address, T value), cuferry::atomic_add(address, value, access))
#define CUFERRY_CAS(T)                                       \
  CUFERRY_SCOPES(T, CAS, (T * address, T expected, T value), \
                 cuferry::atomic_compare_exchange(address, expected, value, access))
#define CUFERRY_INTEGER(T)                          \
  CUFERRY_UPDATE(T, Min, value < old ? value : old) \
  CUFERRY_UPDATE(T, Max, value > old ? value : old) \
  CUFERRY_UPDATE(T, And, (old & value))             \
  CUFERRY_UPDATE(T, Or, old | value)                \
  CUFERRY_UPDATE(T, Xor, old ^ value)
#define CUFERRY_WORD(T) CUFERRY_INTEGER(T) CUFERRY_ADD(T) CUFERRY_CAS(T) CUFERRY_EXCHANGE(T)

CUFERRY_WORD(int)
CUFERRY_WORD(unsigned)
CUFERRY_WORD(unsigned long long)
CUFERRY_INTEGER(long long)
CUFERRY_CAS(unsigned short)
CUFERRY_SCOPES(int, Sub, (int* address, int value), cuferry::atomic_add(address, static_cast<int>(0u - value), access))
CUFERRY_SCOPES(unsigned, Sub, (unsigned* address, unsigned value), cuferry::atomic_add(address, 0u - value, access))
CUFERRY_UPDATE(unsigned, Inc, old >= value ? 0 : old + 1)
CUFERRY_UPDATE(unsigned, Dec, old == 0 || old > value ? value : old - 1)
CUFERRY_EXCHANGE(float)
CUFERRY_ADD(float)
CUFERRY_ADD(float2)
CUFERRY_ADD(float4)
// Programs for older GPUs define their own.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 600
CUFERRY_ADD(double)
#endif

// Any type of 16 bytes can be exchanged. A program's own function for such a type is preferred to these.
#define CUFERRY_WIDE(name, kind)                                                                 \
  template <class T, class = typename std::enable_if<sizeof(T) == 16 && alignof(T) == 16>::type> \
  CUFERRY_INLINE T atomicExch##name(T* address, T value) {                                       \
    return cuferry::atomic_exchange(address, value, cuferry::kind);                              \
  }                                                                                              \
  template <class T, class = typename std::enable_if<sizeof(T) == 16 && alignof(T) == 16>::type> \
  CUFERRY_INLINE T atomicCAS##name(T* address, T expected, T value) {                            \
    return cuferry::atomic_compare_exchange(address, expected, value, cuferry::kind);            \
  }
CUFERRY_WIDE(, Atomic)
CUFERRY_WIDE(_block, BlockAtomic)
CUFERRY_WIDE(_system, Atomic | cuferry::SystemWide)

#undef CUFERRY_WIDE
#undef CUFERRY_WORD
#undef CUFERRY_INTEGER
#undef CUFERRY_CAS
#undef CUFERRY_ADD
#undef CUFERRY_EXCHANGE
#undef CUFERRY_UPDATE
#undef CUFERRY_SCOPES
#undef CUFERRY_SCOPE
