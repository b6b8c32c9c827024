// An ordinary CUDA program that times batches of pinned pieces, as a server that offloads its cache makes them.
#include "harness.h"

int main() {
  set_up();
  batched("down_pinned_batch_8KiB", pinned_target, device_source, 8 * KiB, 4000);
  batched("up_pinned_batch_8KiB", device_target, pinned_source, 8 * KiB, 4000);
  batched("down_pinned_batch_of_four", pinned_target, device_source, 8 * KiB, 4);
  batched("up_pinned_batch_of_four", device_target, pinned_source, 8 * KiB, 4);
}
