// Capturing streams, and each way of breaking a capture.
#pragma once

#include <algorithm>
#include <thread>

#include "common.h"

inline cudaStreamCaptureStatus status_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  WORKS(cudaStreamIsCapturing(stream, &status));
  return status;
}

inline void end_broken(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  EXPECT(status_of(stream) == cudaStreamCaptureStatusInvalidated);
  GIVES(StreamCaptureInvalidated, cudaStreamEndCapture(stream, &graph));
  EXPECT(graph == nullptr && status_of(stream) == cudaStreamCaptureStatusNone);
}

inline void captured_work_runs_only_at_each_launch() {
  Stream first, second;
  Event event;
  Ints device(2);
  int *pinned, calls = 0;
  WORKS(cudaMallocHost(&pinned, 3 * sizeof(int)));
  begin(first);
  order(first, second, event);
  EXPECT(status_of(second) == cudaStreamCaptureStatusActive);
  WORKS(cudaMemcpyAsync(device, pinned, sizeof(int), cudaMemcpyHostToDevice, first));
  WORKS(cudaMemsetAsync(device + 1, 1, sizeof(int), second));
  order(second, first, event);
  WORKS(cudaMemcpyAsync(pinned + 1, device, 2 * sizeof(int), cudaMemcpyDeviceToHost, first));
  WORKS(cudaLaunchHostFunc(
      first, [](void* count) { ++*(int*)count; }, &calls));
  Graph graph(first);
  EXPECT(status_of(second) == cudaStreamCaptureStatusNone);
  EXPECT(count_nodes(graph) == 4 && count_edges(graph) == 3 && fetch(device + 1) == 0 && calls == 0);
  Executable executable(graph);
  for (int round = 1; round <= 3; round++) {
    pinned[0] = round;
    executable.run(first);
    EXPECT(pinned[1] == round && pinned[2] == 0x01010101 && calls == round);
  }
  WORKS(cudaFreeHost(pinned));
}

inline void host_functions_may_reuse_a_buffer_between_copies() {
  constexpr int count = 4096;
  Stream stream;
  Ints device(count);
  int* pinned;
  WORKS(cudaMallocHost(&pinned, count * sizeof(int)));
  std::fill_n(pinned, count, 0);
  begin(stream);
  for (int round = 0; round < 2; round++) {
    WORKS(cudaLaunchHostFunc(
        stream, [](void* all) { ((int*)all)[0]++; }, pinned));
    WORKS(cudaMemcpyAsync(device, pinned, count * sizeof(int), cudaMemcpyHostToDevice, stream));
    WORKS(cudaMemcpyAsync(pinned, device, count * sizeof(int), cudaMemcpyDeviceToHost, stream));
  }
  Executable executable{Graph(stream)};
  for (int launch = 0; launch < 10; launch++) WORKS(cudaGraphLaunch(executable, stream));
  WORKS(cudaStreamSynchronize(stream));
  EXPECT(pinned[0] == 20);
  WORKS(cudaFreeHost(pinned));
}

inline void a_capture_can_be_asked_about_and_added_to() {
  Stream stream;
  Ints device(3);
  Graph graph;
  const cudaGraphNode_t first = add_set(graph, {}, device, 5);
  WORKS(cudaStreamBeginCaptureToGraph(stream, graph, &first, nullptr, 1, cudaStreamCaptureModeGlobal));
  cudaStreamCaptureStatus status;
  cudaGraph_t so_far;
  const cudaGraphNode_t* last;
  size_t count;
  WORKS(cudaStreamGetCaptureInfo(stream, &status, nullptr, &so_far, &last, nullptr, &count));
  EXPECT(status == cudaStreamCaptureStatusActive && so_far == graph && count == 1 && last[0] == first);
  cudaGraphNode_t second = add_copy(graph, {first}, device + 1, device);
  WORKS(cudaStreamUpdateCaptureDependencies(stream, &second, nullptr, 1, cudaStreamSetCaptureDependencies));
  WORKS(cudaMemcpyAsync(device + 2, device + 1, sizeof(int), cudaMemcpyDeviceToDevice, stream));
  WORKS(cudaStreamEndCapture(stream, &so_far));
  GIVES(IllegalState, cudaStreamUpdateCaptureDependencies(stream, &second, nullptr, 1, 0));
  Executable(graph).run();
  EXPECT(so_far == graph && count_edges(graph) == 2 && fetch(device + 2) == 5);
}

inline void external_events_become_nodes() {
  Stream stream, other;
  Event before, after;
  Ints device(3);
  begin(stream);
  WORKS(cudaStreamWaitEvent(stream, before, cudaEventWaitExternal));
  WORKS(cudaMemcpyAsync(device + 1, device, sizeof(int), cudaMemcpyDeviceToDevice, stream));
  WORKS(cudaEventRecordWithFlags(after, stream, cudaEventRecordExternal));
  Graph graph(stream);
  Executable executable(graph);
  WORKS(cudaMemsetAsync(device, 2, sizeof(int), other));
  WORKS(cudaEventRecord(before, other));
  WORKS(cudaGraphLaunch(executable, stream));
  WORKS(cudaEventSynchronize(after));
  EXPECT(count_nodes(graph) == 3 && fetch(device + 1) == 0x02020202);
}

inline void mistakes_break_a_capture() {
  Stream stream(cudaStreamDefault), other;
  Event event;
  Ints device;
  cudaGraph_t graph;
  cudaStreamCaptureStatus status;
  GIVES(StreamCaptureUnsupported, cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal));
  GIVES(IllegalState, cudaStreamEndCapture(stream, &graph));

  begin(stream);
  GIVES(StreamCaptureUnsupported, cudaStreamSynchronize(stream));
  GIVES(StreamCaptureInvalidated, cudaMemsetAsync(device, 0, 4, stream));
  end_broken(stream);

  begin(stream);
  GIVES(StreamCaptureUnsupported, cudaDeviceSynchronize());
  end_broken(stream);

  begin(stream);
  GIVES(StreamCaptureImplicit, cudaStreamIsCapturing(cudaStreamLegacy, &status));
  EXPECT(status_of(stream) == cudaStreamCaptureStatusActive);
  GIVES(StreamCaptureImplicit, cudaMemsetAsync(device, 0, 4, cudaStreamLegacy));
  end_broken(stream);

  begin(stream);
  WORKS(cudaEventRecord(event, stream));
  GIVES(CapturedEvent, cudaEventQuery(event));
  end_broken(stream);

  WORKS(cudaEventRecord(event, other));
  begin(stream);
  GIVES(StreamCaptureIsolation, cudaStreamWaitEvent(stream, event, 0));
  end_broken(stream);

  begin(stream);
  order(stream, other, event);
  WORKS(cudaMemsetAsync(device, 0, 4, other));
  GIVES(StreamCaptureUnjoined, cudaStreamEndCapture(stream, &graph));

  const auto abandon = [&](cudaStream_t captured) {
    if (cudaStreamEndCapture(captured, &graph) == cudaSuccess) WORKS(cudaGraphDestroy(graph));
    (void)cudaGetLastError();
  };
  begin(stream);
  order(stream, other, event);
  GIVES(StreamCaptureUnmatched, cudaStreamEndCapture(other, &graph));
  abandon(stream);

  begin(stream);
  begin(other);
  WORKS(cudaEventRecord(event, other));
  GIVES(StreamCaptureMerge, cudaStreamWaitEvent(stream, event, 0));
  abandon(stream);
  abandon(other);

  begin(stream);
  std::thread([&] { GIVES(StreamCaptureWrongThread, cudaStreamEndCapture(stream, &graph)); }).join();
  abandon(stream);
}

inline void other_threads_go_on_beside_a_thread_local_capture() {
  Stream stream, other;
  Ints device(4 << 20);
  begin(stream, cudaStreamCaptureModeThreadLocal);
  WORKS(cudaMemsetAsync(device, 0, 4, stream));
  std::thread([&] {
    std::vector<int> sent(4 << 20, 7), received(sent.size());
    WORKS(cudaMemcpyAsync(device, sent.data(), sent.size() * sizeof(int), cudaMemcpyHostToDevice, other));
    WORKS(cudaMemcpyAsync(received.data(), device, sent.size() * sizeof(int), cudaMemcpyDeviceToHost, other));
    WORKS(cudaStreamSynchronize(other));
    EXPECT(sent == received);
  }).join();
  EXPECT(count_nodes(Graph(stream)) == 1);
}

// It must run before anything asks for a pool, while cudaMallocAsync uses the cache.
inline void cudaFree_leaves_the_capture_of_a_blocking_stream_whole() {
  Stream stream(cudaStreamDefault);
  void* memory;
  WORKS(cudaMallocAsync(&memory, 256, stream));
  WORKS(cudaStreamSynchronize(stream));
  begin(stream, cudaStreamCaptureModeThreadLocal);
  std::thread([&] { WORKS(cudaFree(memory)); }).join();
  EXPECT(count_nodes(Graph(stream)) == 0);
}

inline void captures() {
  captured_work_runs_only_at_each_launch();
  host_functions_may_reuse_a_buffer_between_copies();
  a_capture_can_be_asked_about_and_added_to();
  external_events_become_nodes();
  mistakes_break_a_capture();
  other_threads_go_on_beside_a_thread_local_capture();
  cudaFree_leaves_the_capture_of_a_blocking_stream_whole();
}
