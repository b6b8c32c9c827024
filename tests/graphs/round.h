// What each theme of sequence.cpp starts from.
#pragma once

#include "recorded.h"

struct Round : Memory {
  Dice dice;
  // Takes the lines, if they are not to be printed.
  std::string* kept;

  void say(const std::string& line) { kept ? void(*kept += line + "\n") : void(printf("\n  %s", line.c_str())); }

  // Says what a call returned, and whether that was success.
  bool said(const std::string& call, cudaError_t code) {
    say(call + ": " + brief(code));
    return code == cudaSuccess;
  }

  template <class T>
  T remove(std::vector<T>& list, size_t index) {
    const T removed = list[index];
    list.erase(list.begin() + index);
    return removed;
  }
};
