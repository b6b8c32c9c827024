// Which memory a pointer leads to, and addresses within one kind of memory.
#pragma once

#include "thread.h"

namespace cuferry {

enum class Space { Global, Shared, Constant, Local };

CUFERRY_UNWATCHED inline Space space_of(const void* pointer) {
  const size_t at = reinterpret_cast<size_t>(pointer);
  const Block& block = *current_block;
  if (at - block.shared.start < block.shared.length) return Space::Shared;
  if (at - block.stacks.start < block.stacks.length) return Space::Local;
  for (const Range* it = block.constants; it < block.constants + block.constant_count; ++it) {
    if (at - it->start < it->length) return Space::Constant;
  }
  return Space::Global;
}

// As on a GPU, an address within any space but the global one fits in 32 bits, and is aligned as its pointer is.
CUFERRY_UNWATCHED inline size_t origin_of(Space space) {
  const size_t most_alignment = 4096;
  switch (space) {
    case Space::Shared: return current_block->shared.start & -most_alignment;
    case Space::Constant: return current_block->module.start;
    case Space::Local: return current_block->stacks.start;
    default: return 0;
  }
}

}  // namespace cuferry

#define CUFERRY_SPACE(Name, name)                                                                                \
  inline unsigned __is##Name(const void* pointer) { return cuferry::space_of(pointer) == cuferry::Space::Name; } \
  inline size_t __cvta_generic_to_##name(const void* pointer) {                                                  \
    return reinterpret_cast<size_t>(pointer) - cuferry::origin_of(cuferry::Space::Name);                         \
  }                                                                                                              \
  inline void* __cvta_##name##_to_generic(size_t address) {                                                      \
    return reinterpret_cast<void*>(address + cuferry::origin_of(cuferry::Space::Name));                          \
  }
CUFERRY_SPACE(Global, global)
CUFERRY_SPACE(Shared, shared)
CUFERRY_SPACE(Constant, constant)
CUFERRY_SPACE(Local, local)
#undef CUFERRY_SPACE
