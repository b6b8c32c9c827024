// For programs whose output was recorded on a GPU, in a .expected file. A line stands for many results.
#pragma once

#include <cstring>

#include "expect.h"

typedef unsigned long long Word;

inline Word mix(Word a, Word b) {
  const Word x = (a ^ a >> 29) * 0x9e3779b97f4a7c15 + b + 1;
  return (x ^ x >> 32) * 0xd6e8feb86659fd93;
}

// With ALL_RESULTS in the environment it also prints each result, so that two runs can be compared.
class Digest {
 public:
  void add(Word result) {
    static const bool shows_all = getenv("ALL_RESULTS");
    if (shows_all) printf("%llx\n", result);
    state = mix(state, result);
  }
  unsigned value() const { return unsigned(state >> 32); }

 private:
  Word state = 0;
};
