// Makes each call in each situation that a capture can put it in. A line has one column for each of SITUATIONS: the
// call's code, and then what ending the capture gives, unless that is the graph as it was before the call.
#include "recorded.h"

constexpr auto GLOBAL = cudaStreamCaptureModeGlobal, LOCAL = cudaStreamCaptureModeThreadLocal,
               RELAXED = cudaStreamCaptureModeRelaxed;

struct Situation {
  cudaStreamCaptureMode mode;
  enum { Captured, Forked, Broken, Unrelated, Legacy, LegacyBesideBlocking } stream;
  bool is_in_other_thread = false;
  cudaStreamCaptureMode thread_mode = GLOBAL;
};

static const Situation SITUATIONS[] = {{GLOBAL, Situation::Captured},
                                       {RELAXED, Situation::Captured},
                                       {RELAXED, Situation::Forked},
                                       {RELAXED, Situation::Broken},
                                       {GLOBAL, Situation::Unrelated},
                                       {LOCAL, Situation::Unrelated},
                                       {RELAXED, Situation::Unrelated},
                                       {GLOBAL, Situation::Unrelated, false, RELAXED},
                                       {GLOBAL, Situation::Unrelated, true},
                                       {LOCAL, Situation::Unrelated, true},
                                       {GLOBAL, Situation::Unrelated, true, LOCAL},
                                       {GLOBAL, Situation::Legacy},
                                       {RELAXED, Situation::LegacyBesideBlocking}};

// Things that exist before the capture. A call that uses one up takes it, and the next trial gets a new one.
struct Spares {
  void *device, *pinned, *registered, *pooled, *from_pool;
  cudaArray_t array;
  cudaMemPool_t pool, lasting_pool, default_pool;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;

  void refill(const Memory& memory) {
    const cudaMemPoolProps properties = device_pool();
    const cudaMemsetParams fill = {memory.other_device, 0, 1, 1, 4, 1};
    cudaGraphNode_t node;
    if (!device) MUST(cudaMalloc(&device, 256));
    if (!pinned) MUST(cudaMallocHost(&pinned, 256));
    if (!registered) MUST(cudaHostRegister(registered = new_pages(4096), 4096, 0));
    if (!array) MUST(cudaMallocArray(&array, &memory.element, 8, 8));
    if (!pool) MUST(cudaMemPoolCreate(&pool, &properties));
    if (!lasting_pool) MUST(cudaMemPoolCreate(&lasting_pool, &properties));
    if (!default_pool) MUST(cudaDeviceGetDefaultMemPool(&default_pool, 0));
    if (!pooled) MUST(cudaMallocAsync(&pooled, 256, 0));
    if (!from_pool) MUST(cudaMallocFromPoolAsync(&from_pool, 256, lasting_pool, 0));
    if (!stream) MUST(cudaStreamCreate(&stream));
    if (!graph) {
      MUST(cudaGraphCreate(&graph, 0));
      MUST(cudaGraphAddMemsetNode(&node, graph, nullptr, 0, &fill));
    }
    if (!executable) MUST(cudaGraphInstantiate(&executable, graph, 0));
  }
};
static Spares spare;

template <class T>
static T take(T& thing) {
  return std::exchange(thing, nullptr);
}

// What a call can name.
struct Scene : Memory {
  cudaStream_t s;
  cudaEvent_t outside, unrecorded, captured;
  cudaGraph_t so_far;
  union {
    void* pointer;
    size_t size;
    int number;
    unsigned flags;
    unsigned long long id;
    float time;
    cudaStreamCaptureStatus status;
    cudaStreamAttrValue value;
    cudaPointerAttributes attributes;
    cudaGraphExecUpdateResultInfo update;
    cudaArray_t array;
    cudaMipmappedArray_t mipmap;
    cudaStream_t stream;
    cudaEvent_t event;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaMemPool_t pool;
  } out;
};

static std::string attempt(const Situation& situation, const std::function<cudaError_t(Scene&)>& call) {
  Scene scene = {Memory::get()};
  spare.refill(scene);
  cudaStream_t origin, other;
  cudaEvent_t join;
  const bool is_blocking = situation.stream == Situation::LegacyBesideBlocking;
  MUST(cudaStreamCreateWithFlags(&origin, is_blocking ? cudaStreamDefault : cudaStreamNonBlocking));
  MUST(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  for (cudaEvent_t* event : {&scene.outside, &scene.unrecorded, &scene.captured, &join}) MUST(cudaEventCreate(event));
  MUST(cudaEventRecord(scene.outside, other));
  MUST(cudaDeviceSynchronize());

  MUST(cudaStreamBeginCapture(origin, situation.mode));
  MUST(cudaMemsetAsync(scene.device, 0, 4, origin));
  MUST(cudaEventRecord(scene.captured, origin));
  MUST(cudaStreamGetCaptureInfo(origin, &scene.out.status, nullptr, &scene.so_far));
  if (situation.stream == Situation::Forked) MUST(cudaStreamWaitEvent(other, scene.captured, 0));
  if (situation.stream == Situation::Broken) cudaStreamSynchronize(origin);
  const cudaStream_t streams[] = {origin, other, origin, other, cudaStreamLegacy, cudaStreamLegacy};
  scene.s = streams[situation.stream];

  cudaError_t code;
  const auto make_call = [&] {
    cudaStreamCaptureMode mode = situation.thread_mode;
    MUST(cudaSetDevice(0));
    MUST(cudaThreadExchangeStreamCaptureMode(&mode));
    code = call(scene);
    MUST(cudaThreadExchangeStreamCaptureMode(&mode));
  };
  situation.is_in_other_thread ? std::thread(make_call).join() : make_call();

  if (situation.stream == Situation::Forked && cudaEventRecord(join, other) == cudaSuccess)
    cudaStreamWaitEvent(origin, join, 0);
  cudaGraph_t graph = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(origin, &graph);
  std::string outcome = ended == cudaSuccess ? shape_of(graph) : "/" + brief(ended);
  outcome.erase(std::remove(outcome.begin(), outcome.end(), ' '), outcome.end());
  if (ended == cudaSuccess) MUST(cudaGraphDestroy(graph));
  MUST(cudaDeviceSynchronize());
  for (cudaEvent_t event : {scene.outside, scene.unrecorded, scene.captured, join}) MUST(cudaEventDestroy(event));
  for (cudaStream_t stream : {origin, other}) MUST(cudaStreamDestroy(stream));
  return brief(code) + (outcome == "[S]" ? "" : outcome);
}

static void add(const char* name, std::function<cudaError_t(Scene&)> call) {
  cases().push_back({name, [=] {
                       for (const Situation& situation : SITUATIONS) printf(" %s", attempt(situation, call).c_str());
                     }});
}
#define CALL(name, ...) add(#name, [](Scene& it) { return (void)it, __VA_ARGS__; })

static cudaError_t copy_batch(Scene& it) {
  void* to = it.device;
  const void* from = it.pinned;
  size_t bytes = 4, first = 0;
  cudaMemcpyAttributes how = {cudaMemcpySrcAccessOrderStream};
  return cudaMemcpyBatchAsync(&to, &from, &bytes, 1, &how, &first, 1, it.s);
}

static cudaError_t copy_3d(Scene& it, bool is_batch) {
  cudaMemcpy3DBatchOp batch = batch_copy(it.device, it.pinned, {4, 2, 2});
  const cudaMemcpy3DParms box = box_copy(it.device, it.pinned, {4, 2, 2});
  return is_batch ? cudaMemcpy3DBatchAsync(1, &batch, 0, it.s) : cudaMemcpy3DAsync(&box, it.s);
}

static cudaError_t begin_again(Scene& it) {
  const cudaError_t code = cudaStreamBeginCapture(it.s, RELAXED);
  if (code == cudaSuccess) cudaStreamEndCapture(it.s, &it.out.graph);
  return code;
}

static void work_in_streams() {
  constexpr auto any = cudaMemcpyDefault;
  CALL(memset, cudaMemsetAsync(it.device, 0, 4, it.s));
  CALL(memset_nothing, cudaMemsetAsync(it.device, 0, 0, it.s));
  CALL(memset_null, cudaMemsetAsync(nullptr, 0, 4, it.s));
  CALL(memset_pinned, cudaMemsetAsync(it.pinned, 0, 4, it.s));
  CALL(memset_2d, cudaMemset2DAsync(it.device, 64, 0, 4, 4, it.s));
  CALL(memset_3d, cudaMemset3DAsync({it.device, 64, 64, 8}, 0, {4, 2, 2}, it.s));
  CALL(upload, cudaMemcpyAsync(it.device, it.pinned, 4, any, it.s));
  CALL(download, cudaMemcpyAsync(it.pinned, it.device, 4, any, it.s));
  CALL(upload_pageable, cudaMemcpyAsync(it.device, it.pageable, 4, any, it.s));
  CALL(download_pageable, cudaMemcpyAsync(it.pageable, it.device, 4, any, it.s));
  CALL(copy_on_device, cudaMemcpyAsync(it.device, it.other_device, 4, any, it.s));
  CALL(copy_on_host, cudaMemcpyAsync(it.pageable, it.pinned, 4, any, it.s));
  CALL(copy_managed, cudaMemcpyAsync(it.managed, it.device, 4, any, it.s));
  CALL(copy_nothing, cudaMemcpyAsync(it.device, it.pinned, 0, any, it.s));
  CALL(copy_too_much, cudaMemcpyAsync(it.device, it.pinned, 1 << 30, any, it.s));
  CALL(copy_2d, cudaMemcpy2DAsync(it.device, 64, it.pinned, 64, 4, 4, any, it.s));
  CALL(copy_3d, copy_3d(it, false));
  CALL(copy_to_array, cudaMemcpy2DToArrayAsync(it.array, 0, 0, it.pinned, 64, 4, 4, any, it.s));
  CALL(copy_peer, cudaMemcpyPeerAsync(it.device, 0, it.other_device, 0, 4, it.s));
  CALL(copy_batch, copy_batch(it));
  CALL(copy_3d_batch, copy_3d(it, true));
  CALL(prefetch, cudaMemPrefetchAsync(it.managed, 4096, cudaMemLocation{cudaMemLocationTypeDevice, 0}, 0, it.s));
  CALL(attach, cudaStreamAttachMemAsync(it.s, it.managed, 0, cudaMemAttachGlobal));
  CALL(host_function, cudaLaunchHostFunc(it.s, do_nothing, nullptr));
  CALL(callback, cudaStreamAddCallback(
                     it.s, [](cudaStream_t, cudaError_t, void*) {}, nullptr, 0));
  CALL(malloc_async, cudaMallocAsync(&it.out.pointer, 256, it.s));
  CALL(malloc_async_nothing, cudaMallocAsync(&it.out.pointer, 0, it.s));
  CALL(malloc_from_pool, cudaMallocFromPoolAsync(&it.out.pointer, 256, spare.lasting_pool, it.s));
  CALL(free_async, cudaFreeAsync(take(spare.pooled), it.s));
  CALL(free_async_from_pool, cudaFreeAsync(take(spare.from_pool), it.s));
  CALL(free_async_from_malloc, cudaFreeAsync(take(spare.device), it.s));
  CALL(free_async_null, cudaFreeAsync(nullptr, it.s));
  CALL(graph_launch, cudaGraphLaunch(spare.executable, it.s));
  CALL(graph_upload, cudaGraphUpload(spare.executable, it.s));
}

static void streams_and_events() {
  constexpr auto policy = cudaStreamAttributeSynchronizationPolicy;
  CALL(stream_synchronize, cudaStreamSynchronize(it.s));
  CALL(stream_query, cudaStreamQuery(it.s));
  CALL(stream_flags, cudaStreamGetFlags(it.s, &it.out.flags));
  CALL(stream_priority, cudaStreamGetPriority(it.s, &it.out.number));
  CALL(stream_device, cudaStreamGetDevice(it.s, &it.out.number));
  CALL(stream_id, cudaStreamGetId(it.s, &it.out.id));
  CALL(stream_attribute, cudaStreamGetAttribute(it.s, policy, &it.out.value));
  CALL(set_stream_attribute, it.out.value.syncPolicy = cudaSyncPolicyAuto,
       cudaStreamSetAttribute(it.s, policy, &it.out.value));
  CALL(copy_stream_attributes, cudaStreamCopyAttributes(it.s, spare.stream));
  CALL(is_capturing, cudaStreamIsCapturing(it.s, &it.out.status));
  CALL(capture_info, cudaStreamGetCaptureInfo(it.s, &it.out.status));
  CALL(begin_capture, begin_again(it));
  CALL(add_no_dependencies, cudaStreamUpdateCaptureDependencies(it.s, nullptr, nullptr, 0, 0));
  CALL(set_no_dependencies, cudaStreamUpdateCaptureDependencies(it.s, nullptr, nullptr, 0, 1));
  CALL(record, cudaEventRecord(it.unrecorded, it.s));
  CALL(record_external, cudaEventRecordWithFlags(it.unrecorded, it.s, cudaEventRecordExternal));
  CALL(wait_outside, cudaStreamWaitEvent(it.s, it.outside, 0));
  CALL(wait_unrecorded, cudaStreamWaitEvent(it.s, it.unrecorded, 0));
  CALL(wait_captured, cudaStreamWaitEvent(it.s, it.captured, 0));
  CALL(wait_external, cudaStreamWaitEvent(it.s, it.outside, cudaEventWaitExternal));
  CALL(wait_external_captured, cudaStreamWaitEvent(it.s, it.captured, cudaEventWaitExternal));
  CALL(query_outside, cudaEventQuery(it.outside));
  CALL(query_unrecorded, cudaEventQuery(it.unrecorded));
  CALL(query_captured, cudaEventQuery(it.captured));
  CALL(synchronize_outside, cudaEventSynchronize(it.outside));
  CALL(synchronize_captured, cudaEventSynchronize(it.captured));
  CALL(time_outside, cudaEventElapsedTime(&it.out.time, it.outside, it.outside));
  CALL(time_captured, cudaEventElapsedTime(&it.out.time, it.outside, it.captured));
  CALL(stream_create, cudaStreamCreateWithFlags(&it.out.stream, cudaStreamNonBlocking));
  CALL(stream_destroy, cudaStreamDestroy(take(spare.stream)));
  CALL(event_create, cudaEventCreate(&it.out.event));
}

static void calls_without_a_stream() {
  static const cudaMemPoolProps properties = device_pool();
  CALL(malloc, cudaMalloc(&it.out.pointer, 256));
  CALL(malloc_nothing, cudaMalloc(&it.out.pointer, 0));
  CALL(malloc_pitch, cudaMallocPitch(&it.out.pointer, &it.out.size, 16, 16));
  CALL(malloc_host, cudaMallocHost(&it.out.pointer, 256));
  CALL(malloc_managed, cudaMallocManaged(&it.out.pointer, 256));
  CALL(malloc_array, cudaMallocArray(&it.out.array, &it.element, 8, 8));
  CALL(malloc_mipmap, cudaMallocMipmappedArray(&it.out.mipmap, &it.element, {8, 8, 0}, 2));
  CALL(host_register, cudaHostRegister(new_pages(4096), 4096, 0));
  CALL(free, cudaFree(take(spare.device)));
  CALL(free_null, cudaFree(nullptr));
  CALL(free_pooled, cudaFree(take(spare.pooled)));
  CALL(free_host_null, cudaFreeHost(nullptr));
  CALL(malloc_host_nothing, cudaMallocHost(&it.out.pointer, 0));
  CALL(free_host, cudaFreeHost(take(spare.pinned)));
  CALL(free_array, cudaFreeArray(take(spare.array)));
  CALL(host_unregister, cudaHostUnregister(take(spare.registered)));
  CALL(blocking_upload, cudaMemcpy(it.device, it.pageable, 4, cudaMemcpyDefault));
  CALL(blocking_download, cudaMemcpy(it.pinned, it.device, 4, cudaMemcpyDefault));
  CALL(blocking_copy_on_device, cudaMemcpy(it.device, it.other_device, 4, cudaMemcpyDefault));
  CALL(blocking_copy_on_host, cudaMemcpy(it.pageable, it.pinned, 4, cudaMemcpyDefault));
  CALL(blocking_memset, cudaMemset(it.device, 0, 4));
  CALL(device_synchronize, cudaDeviceSynchronize());
  CALL(memory_info, cudaMemGetInfo(&it.out.size, &it.out.size));
  CALL(pointer_attributes, cudaPointerGetAttributes(&it.out.attributes, it.device));
  CALL(get_limit, cudaDeviceGetLimit(&it.out.size, cudaLimitStackSize));
  CALL(reset_l2_cache, cudaCtxResetPersistingL2Cache());
  CALL(pool_create, cudaMemPoolCreate(&it.out.pool, &properties));
  CALL(pool_destroy, cudaMemPoolDestroy(take(spare.pool)));
  CALL(pool_trim, cudaMemPoolTrimTo(spare.lasting_pool, 0));
  CALL(default_pool_trim, cudaMemPoolTrimTo(spare.default_pool, 0));
  CALL(pool_attribute, cudaMemPoolGetAttribute(spare.default_pool, cudaMemPoolAttrUsedMemCurrent, &it.out.id));
  CALL(set_pool_attribute, cudaMemPoolSetAttribute(spare.lasting_pool, cudaMemPoolAttrReleaseThreshold, &it.out.id));
  CALL(get_pool, cudaDeviceGetMemPool(&it.out.pool, 0));
  CALL(set_pool, cudaDeviceSetMemPool(0, spare.default_pool));
  CALL(graph_memory_trim, cudaDeviceGraphMemTrim(0));
  CALL(instantiate, cudaGraphInstantiate(&it.out.executable, spare.graph, 0));
  CALL(update, cudaGraphExecUpdate(spare.executable, spare.graph, &it.out.update));
  CALL(executable_destroy, cudaGraphExecDestroy(take(spare.executable)));
}

int main() {
  work_in_streams();
  streams_and_events();
  calls_without_a_stream();
  return run_cases();
}
