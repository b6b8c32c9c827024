// Contexts, threads and processes that come and go.
#include <sys/wait.h>
#include <unistd.h>

#include "neighbours.h"

static bool narrow_upload(Buffer& device, Word stream) {
  Buffer host(Pageable, 160000);
  Copy2d narrow = rows(device, 64, host, 4, 4, 40000);
  return !cuMemcpy2DAsync(&narrow, stream) && !cuStreamSynchronize(stream) && device.is_right();
}

static bool copies_work() {
  warm_up();
  Buffer device(Device, 3 * MiB);
  return round_trip(0) && narrow_upload(device, new_stream());
}

CASE(contexts) {
  for (Function end : {cuCtxDetach, cuCtxDestroy}) {
    see("primary", copies_work());
    NewContext context{end};
    see("new", copies_work());
  }
}

CASE(memory_of_another_context) {
  Buffer host(Pageable, 3 * MiB), theirs(Device, 3 * MiB);
  NewContext context;
  theirs.expect(0, host, 0, 3 * MiB);
  see(cuMemcpyHtoD(theirs.address, host.address, 3 * MiB));
  see("flat", theirs.is_right());
  see("narrow", narrow_upload(theirs, new_stream()));
}

// With one GPU, the last is the first.
CASE(last_gpu) {
  Word first = make(cuCtxGetCurrent);
  Buffer host(Pageable, 3 * MiB), on_first(Device, 3 * MiB);
  MUST(cuCtxSetCurrent(make(cuDevicePrimaryCtxRetain, make(cuDeviceGetCount) - 1)));
  see("own", copies_work());
  see("other", narrow_upload(on_first, new_stream()));
  MUST(cuCtxSetCurrent(first));
}

CASE(threads) {
  Word context = make(cuCtxGetCurrent);
  std::atomic<int> right{0};
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 4; thread++)
    threads.emplace_back([&, thread] {
      MUST(cuCtxSetCurrent(context));
      Word stream = thread % 2 ? new_stream() : 0;
      for (int round = 0; round < 3; round++) right += round_trip(stream, (1 + 2 * round) * MiB + thread);
    });
  for (std::thread& thread : threads) thread.join();
  see("right", right == 12);
}

// A data loader forks its workers while the parent goes on copying.
CASE(forks) {
  Buffer host(Pageable, 4 * MiB), device(Device, 4 * MiB);
  see("before", round_trip(0));
  auto upload = (int (*)(Word, Word, size_t))cuMemcpyHtoD.find();
  pid_t child = fork();
  if (child == 0) {
    see(upload(device.address, host.address, 4 * MiB));
    host.scramble();
    _exit(0);
  }
  bool meanwhile = round_trip(0);
  int status;
  waitpid(child, &status, 0);
  see(status), see("meanwhile", meanwhile), see("after", round_trip(0));
}

FINAL_CASE(resets) {
  size_t after_first = 0;
  for (int round = 0; round < 4; round++) {
    see("right", copies_work() && round_trip(0, 40 * MiB));
    see(cuDevicePrimaryCtxReset(0));
    MUST(cuCtxSetCurrent(make(cuDevicePrimaryCtxRetain, 0)));
    if (round == 0) after_first = resident_bytes();
  }
  see("leaks", resident_bytes() > after_first + 96 * MiB);
}

FINAL_CASE(after_a_fault) {
  Buffer host(Pageable, 4 * MiB), device(Device, 4 * MiB);
  see("before", round_trip(0));
  see(spin_until(load_spinner(), 0, 0));
  see(cuMemcpyDtoH(host.address, device.address, 4 * MiB));
  see(cuMemcpyHtoD(device.address, host.address, 4 * MiB));
}

FINAL_CASE(exit_with_copies_in_flight) {
  Word context = make(cuCtxGetCurrent), stream = new_stream();
  auto *host = new Buffer(Pageable, 32 * MiB), *device = new Buffer(Device, 32 * MiB);
  static std::atomic<int> rounds{0};
  std::thread([=] {
    cuCtxSetCurrent(context);
    auto upload = (int (*)(Word, Word, size_t, Word))cuMemcpyHtoDAsync.find();
    while (!upload(device->address, host->address, 32 * MiB, stream)) rounds++;
  }).detach();
  while (rounds < 2) std::this_thread::sleep_for(1ms);
  see("copying", true);
}

FINAL_CASE(exit_beside_copying_threads) {
  leave_threads_copying(8 * MiB);
  see("copying", true);
}

CASE(other_contexts_end_beside_copies) {
  std::atomic<bool> done{false}, right{true};
  auto copy = [&] {
    Word stream = new_stream();
    do {
      if (!round_trip(stream, 3 * MiB)) right = false;
    } while (!done);
  };
  std::thread copiers[] = {beside(copy), beside(copy)};
  for (int round = 0; round < 2; round++) {
    make(cuDevicePrimaryCtxRetain, 0), see(cuDevicePrimaryCtxRelease(0));
    NewContext context;
    see("new", round_trip(0, 3 * MiB));
  }
  done = true;
  for (std::thread& copier : copiers) copier.join();
  see("primary", right);
}
