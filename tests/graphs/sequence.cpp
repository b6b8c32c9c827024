// Makes random valid and invalid calls of graphs, captures and pools, and prints each with its code and its answer.
//
//   sequence FIRST COUNT [digest]    rounds FIRST to FIRST + COUNT - 1; a round's number is its seed
//
// With "digest", a round prints only a hash. No round uses a destroyed handle or races, so two runtimes must agree.
#include "sequence_captures.h"
#include "sequence_graphs.h"
#include "sequence_memory.h"
#include "sequence_small.h"

template <class Theme>
static void play(Round round, int calls) {
  Theme theme(round);
  while (calls--) theme.call();
}

int main(int argc, char** argv) {
  if (argc < 3) return fputs("usage: sequence FIRST COUNT [digest]\n", stderr), 2;
  const uint64_t first = strtoull(argv[1], nullptr, 10), count = strtoull(argv[2], nullptr, 10);
  for (uint64_t seed = first; seed < first + count; seed++) {
    cases().push_back({text("round %lu", seed), [=] {
                         std::string all;
                         const Round round = {Memory::get(), Dice{seed}, argc > 3 ? &all : nullptr};
                         switch (seed % 8) {
                           case 0: play<Pools>(round, 30); break;
                           case 1: play<GraphMemory>(round, 30); break;
                           case 2: play<SmallCalls>(round, 30); break;
                           case 3:
                           case 4: play<Graphs>(round, 60); break;
                           default: play<Captures>(round, 40);
                         }
                         if (argc > 3) printf(" %016lx", hash(all.data(), all.size()));
                       }});
  }
  return run_cases();
}
