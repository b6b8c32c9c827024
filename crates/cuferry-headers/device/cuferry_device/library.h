// The C library in kernels: printf, assert, the heap and the clock.
#pragma once

#include <stdarg.h>

#include "math/numbers.h"
#include "thread.h"

inline long long clock64() { return static_cast<long long>(cuferry::ask(cuferry::Request::Clock, 0)->value); }

inline void __nanosleep(unsigned nanoseconds) {
  const long long longest = 1000000, cycles_per_nanosecond = 2;
  const long long end = clock64() + cycles_per_nanosecond * (nanoseconds < longest ? nanoseconds : longest);
  while (clock64() < end) {
  }
}

[[noreturn]] inline void __trap() {
  cuferry::suspend(cuferry::Request::Trap);
  __builtin_unreachable();
}
[[noreturn]] inline void __brkpt() { __trap(); }

#ifdef __CUDA_ARCH__

namespace cuferry {

// How much of a format a GPU's printf understands. Counts the arguments of that part.
CUFERRY_UNWATCHED inline size_t scan_format(const char* format, int& arguments) {
  const int most_arguments = 32;
  const char *const digits = "0123456789", *at = format;
  for (; *at; ++at) {
    if (*at != '%') continue;
    const char* const start = at++;
    if (*at == '%') continue;
    at += __builtin_strspn(at, "#0 +-");
    const bool takes_width = *at == '*';
    at += takes_width ? 1 : __builtin_strspn(at, digits);
    if (*at == '.') at += 1 + __builtin_strspn(at + 1, digits);
    at += *at == 'h' ? 1 : *at != 'l' ? 0 : at[1] == 'l' ? 2 : 1;
    const bool is_known = *at && __builtin_strchr("cdiouxXpeEfFgGaAs", *at);
    if (!is_known || arguments + takes_width >= most_arguments) return start - format;
    arguments += 1 + takes_width;
  }
  return at - format;
}

}  // namespace cuferry

// The device linker sends device code's calls of the C library's functions here.
#define CUFERRY_REPLACEMENT extern "C" __attribute__((used)) CUFERRY_UNWATCHED inline

// A kernel's printf returns the number of arguments. From a conversion that a GPU lacks, the format is printed as it
// is.
CUFERRY_REPLACEMENT int __cuferry_printf(const char* format, ...) {
  if (!format) return -1;
  int arguments = 0;
  const size_t known = cuferry::scan_format(format, arguments), rest = __builtin_strlen(format + known);
  char* start = static_cast<char*>(__builtin_alloca(known + 1));
  *static_cast<char*>(__builtin_mempcpy(start, format, known)) = 0;

  va_list to_measure, to_print;
  va_start(to_measure, format);
  va_copy(to_print, to_measure);
  const int length = vsnprintf(nullptr, 0, start, to_measure);
  if (length >= 0) {
    char* text = static_cast<char*>(__builtin_alloca(length + rest + 1));
    vsnprintf(text, length + 1, start, to_print);
    __builtin_mempcpy(text + length, format + known, rest);
    cuferry::ask(cuferry::Request::Print, reinterpret_cast<size_t>(text), length + rest);
  }
  va_end(to_print);
  va_end(to_measure);
  return arguments;
}

// g++ calls these for std::fmin and std::fmax, in spite of math/replacements.h.
CUFERRY_REPLACEMENT float __cuferry_fminf(float a, float b) { return cuferry::math::lesser(a, b); }
CUFERRY_REPLACEMENT float __cuferry_fmaxf(float a, float b) { return cuferry::math::greater(a, b); }

CUFERRY_REPLACEMENT void __cuferry_assert(const char* condition, const char* file, unsigned line,
                                          const char* function) {
  const cuferry::Assertion assertion = {condition, file, function, line};
  cuferry::ask(cuferry::Request::Assert, reinterpret_cast<size_t>(&assertion));
}

CUFERRY_REPLACEMENT void* __cuferry_malloc(size_t bytes) {
  return reinterpret_cast<void*>(cuferry::ask(cuferry::Request::Allocate, bytes)->value);
}

CUFERRY_REPLACEMENT void __cuferry_free(void* address) {
  if (address) cuferry::ask(cuferry::Request::Free, reinterpret_cast<size_t>(address));
}

// It is the low half of the counter.
CUFERRY_REPLACEMENT clock_t __cuferry_clock() { return static_cast<unsigned>(clock64()); }

CUFERRY_REPLACEMENT void __cuferry_trap() { __trap(); }

#ifdef __CUFERRY_CHECK__
// What compilers tell the handler of -fsanitize=alignment, whose library takes no part.
struct __cuferry_mismatch {
  const char* file;
  unsigned line, column;
  const void* type;
  unsigned char log_of_alignment;
};

CUFERRY_REPLACEMENT void __cuferry_misaligned(const __cuferry_mismatch* mismatch, const void* address) {
  cuferry::observe(address, size_t{1} << mismatch->log_of_alignment, cuferry::Misaligned);
}

CUFERRY_REPLACEMENT void* __cuferry_copy(void* target, const void* source, size_t bytes) {
  cuferry::observe(source, bytes, cuferry::Read);
  cuferry::observe(target, bytes, cuferry::Write);
  return __builtin_memmove(target, source, bytes);
}

CUFERRY_REPLACEMENT void* __cuferry_fill(void* target, int value, size_t bytes) {
  cuferry::observe(target, bytes, cuferry::Write);
  return __builtin_memset(target, value, bytes);
}
#endif

#undef CUFERRY_REPLACEMENT

#endif
