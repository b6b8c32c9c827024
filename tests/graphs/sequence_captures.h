// Random captures: the three modes, forks, joins, and the calls that break them.
#pragma once

#include "round.h"

class Captures : Round {
  static constexpr size_t CREATED = 3, PER_THREAD = 3, LEGACY = 4;
  cudaStream_t streams[5] = {nullptr, nullptr, nullptr, cudaStreamPerThread, cudaStreamLegacy};
  cudaEvent_t events[3];
  // Half of the rounds make few mistakes, so that their captures grow.
  const bool is_careful = dice.one_in(2);

  void end(size_t at) {
    cudaGraph_t graph = nullptr;
    if (!said(text("EndCapture s%zu", at), cudaStreamEndCapture(streams[at], &graph))) return;
    say(shape_of(graph));
    MUST(cudaGraphDestroy(graph));
  }

  void describe(size_t at, bool changes) {
    cudaStreamCaptureStatus status = {};
    cudaGraph_t graph = nullptr;
    const cudaGraphNode_t* last = nullptr;
    size_t count = 0;
    const cudaError_t code = cudaStreamGetCaptureInfo(streams[at], &status, nullptr, &graph, &last, nullptr, &count);
    if (!said(text("GetCaptureInfo s%zu is %d", at, code ? 0 : status), code)) return;
    if (status != cudaStreamCaptureStatusActive) return;
    Nodes nodes = nodes_of(graph);
    size_t mask = 0;
    for (size_t index = 0; index < count; index++) mask |= size_t{1} << position(nodes, last[index]);
    say(text("follows %zu nodes, %#zx, of ", count, mask) + shape_of(graph));
    if (!changes || nodes.empty()) return;
    const size_t node = dice.below(nodes.size()), flags = dice.below(2);
    said(text("UpdateCaptureDependencies s%zu %zu flags %zu", at, node, flags),
         cudaStreamUpdateCaptureDependencies(streams[at], &nodes[node], nullptr, 1, flags));
  }

  void take_a_risk(size_t at, size_t event) {
    const cudaStream_t stream = streams[at];
    void* memory;
    switch (dice.below(7)) {
      case 0: said(text("StreamSynchronize s%zu", at), cudaStreamSynchronize(stream)); break;
      case 1: said("DeviceSynchronize", cudaDeviceSynchronize()); break;
      case 2: said(text("EventSynchronize e%zu", event), cudaEventSynchronize(events[event])); break;
      case 3: said("Memset", cudaMemset(device, 0, 4)); break;
      case 4:
        if (said("Malloc", cudaMalloc(&memory, 256))) allocated.push_back(memory);
        break;
      case 5: {
        auto mode = cudaStreamCaptureMode(dice.below(3));
        const std::string call = text("ThreadExchangeStreamCaptureMode %d", mode);
        if (said(call, cudaThreadExchangeStreamCaptureMode(&mode))) say(text("was %d", mode));
        break;
      }
      default:
        std::thread([&] {
          say("in another thread");
          MUST(cudaSetDevice(0));
          if (dice.one_in(2)) end(at % CREATED);
          else said(text("StreamSynchronize s%zu", at % CREATED), cudaStreamSynchronize(streams[at % CREATED]));
        }).join();
    }
  }

  void begin(size_t at) {
    const auto mode = cudaStreamCaptureMode(dice.below(3));
    said(text("BeginCapture s%zu mode %d", at, mode), cudaStreamBeginCapture(streams[at], mode));
  }

  void record(size_t at, size_t event, unsigned flags) {
    said(text("EventRecord e%zu s%zu flags %u", event, at, flags),
         cudaEventRecordWithFlags(events[event], streams[at], flags));
  }

  void wait(size_t at, size_t event, unsigned flags) {
    said(text("WaitEvent s%zu e%zu flags %u", at, event, flags),
         cudaStreamWaitEvent(streams[at], events[event], flags));
  }

  std::vector<void*> allocated;

 public:
  explicit Captures(const Round& round) : Round(round) {
    for (size_t at = 0; at < CREATED; at++) MUST(cudaStreamCreateWithFlags(&streams[at], at != 1));
    for (cudaEvent_t& event : events) MUST(cudaEventCreate(&event));
    begin(0);
    for (size_t at = 1; is_careful && at < CREATED; at++) record(0, 0, 0), wait(at, 0, 0);
  }

  ~Captures() {
    for (size_t at = 1; is_careful && at < CREATED; at++) record(at, 0, 0), wait(0, 0, 0);
    for (size_t at = 0; at < LEGACY; at++) end(at);
    cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    MUST(cudaThreadExchangeStreamCaptureMode(&mode));
    MUST(cudaDeviceSynchronize());
    for (size_t at = 0; at < CREATED; at++) MUST(cudaStreamDestroy(streams[at]));
    for (cudaEvent_t event : events) MUST(cudaEventDestroy(event));
    for (void* memory : allocated) MUST(cudaFree(memory));
  }

  void call() {
    const size_t at = dice.below(is_careful || !dice.one_in(4) ? CREATED : LEGACY + 1), event = dice.below(3);
    switch (dice.below(is_careful && !dice.one_in(16) ? 10 : 18)) {
      case 0:
      case 1: said(text("MemsetAsync s%zu", at), cudaMemsetAsync(device, 0, 4, streams[at])); break;
      case 2: said(text("LaunchHostFunc s%zu", at), cudaLaunchHostFunc(streams[at], do_nothing, nullptr)); break;
      case 3:
        said(text("MemcpyAsync s%zu", at), cudaMemcpyAsync(device, pinned, 4, cudaMemcpyDefault, streams[at]));
        break;
      case 4:
      case 5: record(at, event, 0); break;
      case 6:
      case 7: wait(at, event, 0); break;
      case 8:
      case 9: describe(at, false); break;
      case 10: describe(at, true); break;
      case 11:
        dice.one_in(2) ? record(at, event, cudaEventRecordExternal) : wait(at, event, cudaEventWaitExternal);
        break;
      case 12:
      case 13: begin(at); break;
      case 14:
      case 15: end(at); break;
      default: take_a_risk(at, event);
    }
  }
};
