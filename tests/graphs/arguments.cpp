// Gives the functions of graphs, pools and their neighbours arguments at and over the edge of what they take. Each
// line is one case in a new Scene: the codes of its calls, and what they answered.
#include "scene.h"

// Not every installation of the toolkit has their header.
extern "C" cudaError_t cudaProfilerStart(), cudaProfilerStop();

// This is first, since it needs a process that has not asked for a pool.
CASE(default_pool_counts_earlier_allocations) {
  cudaMemPool_t pool;
  void *freed, *earlier, *later;
  const auto attribute = [&](cudaMemPoolAttr which) {
    uint64_t value;
    MUST(cudaDeviceSynchronize());
    MUST(cudaMemPoolGetAttribute(pool, which, &value));
    return value;
  };
  const auto show = [&] {
    see("used", attribute(cudaMemPoolAttrUsedMemCurrent));
    see("high", attribute(cudaMemPoolAttrUsedMemHigh));
    see("holds", attribute(cudaMemPoolAttrReservedMemCurrent) > 0);
  };
  MUST(cudaMallocAsync(&freed, 5000, 0));
  MUST(cudaMallocAsync(&earlier, 3000, 0));
  MUST(cudaFreeAsync(freed, 0));
  MUST(cudaDeviceGetDefaultMemPool(&pool, 0));
  show();
  MUST(cudaMallocAsync(&later, 7000, 0));
  MUST(cudaFreeAsync(later, 0));
  MUST(cudaFreeAsync(earlier, 0));
  show();
}

// Whether a free waits for a busy stream, while another stream is being captured.
static std::string waits_beside_capture(cudaStream_t captured, const std::function<cudaError_t()>& release) {
  static std::atomic<bool> is_done;
  cudaGraph_t graph;
  is_done = false;
  MUST(cudaLaunchHostFunc(
      cudaStreamPerThread, [](void*) { usleep(50'000), is_done = true; }, nullptr));
  MUST(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
  const std::string outcome = brief(release());
  const bool has_waited = is_done;
  const cudaError_t ended = cudaStreamEndCapture(captured, &graph);
  MUST(cudaDeviceSynchronize());
  return outcome + text(" waited=%d ", has_waited) + brief(ended);
}

// clang-format off
TRY(create, cudaGraphCreate(&made_graph, 1), cudaGraphCreate(nullptr, 0))
TRY(null_graph, cudaGraphDestroy(nullptr), cudaGraphClone(&made_graph, nullptr), cudaGraphGetNodes(nullptr, list, &count),
    cudaGraphAddEmptyNode(&made, nullptr, nullptr, 0), instantiate(nullptr), cudaGraphGetEdges(nullptr, list, later, nullptr, &count))
TRY(null_node, cudaGraphDestroyNode(nullptr), cudaGraphNodeGetType(nullptr, &type), cudaGraphMemsetNodeGetParams(nullptr, &fill),
    cudaGraphMemsetNodeSetParams(nullptr, &fill), cudaGraphNodeGetDependencies(nullptr, list, nullptr, &count),
    cudaGraphNodeSetEnabled(executable, nullptr, 0), cudaGraphNodeFindInClone(&made, nullptr, graph))
TRY(null_executable, cudaGraphExecDestroy(nullptr), cudaGraphLaunch(nullptr, stream), cudaGraphUpload(nullptr, stream),
    cudaGraphExecGetFlags(nullptr, &wide), cudaGraphExecMemsetNodeSetParams(nullptr, set, &fill), cudaGraphNodeSetEnabled(nullptr, set, 0))
TRY(null_in_update, cudaGraphExecUpdate(nullptr, graph, &update), update.result, cudaGraphExecUpdate(executable, nullptr, &update), update.result)
TRY(null_outputs, cudaGraphClone(nullptr, graph), cudaGraphGetNodes(graph, list, nullptr), cudaGraphAddEmptyNode(nullptr, graph, nullptr, 0),
    cudaGraphInstantiate(nullptr, graph, 0), cudaGraphNodeGetType(set, nullptr), cudaGraphNodeGetEnabled(executable, set, nullptr))
TRY(null_parameters, cudaGraphAddMemsetNode(&made, graph, nullptr, 0, nullptr), cudaGraphAddMemcpyNode(&made, graph, nullptr, 0, nullptr),
    cudaGraphAddHostNode(&made, graph, nullptr, 0, nullptr), cudaGraphAddKernelNode(&made, graph, nullptr, 0, nullptr))
TRY(null_child, cudaGraphAddChildGraphNode(&made, graph, nullptr, 0, nullptr))
TRY(null_event, cudaGraphAddEventRecordNode(&made, graph, nullptr, 0, nullptr), cudaGraphAddEventWaitNode(&made, graph, nullptr, 0, nullptr),
    cudaGraphEventRecordNodeSetEvent(record, nullptr), cudaGraphExecEventWaitNodeSetEvent(executable, wait, nullptr))
TRY(null_function, DO(function.fn = nullptr), cudaGraphAddHostNode(&made, graph, nullptr, 0, &function), cudaGraphHostNodeSetParams(host, &function),
    cudaGraphExecHostNodeSetParams(executable, host, &function))
TRY(dependencies, cudaGraphAddEmptyNode(&made, graph, nullptr, 1), cudaGraphAddEmptyNode(&made, graph, &set, 0),
    cudaGraphAddEmptyNode(&made, graph, &foreign, 1), DO(list[0] = list[1] = set), cudaGraphAddEmptyNode(&made, graph, list, 2), shape_of(graph))
TRY(edges, cudaGraphAddDependencies(graph, nullptr, nullptr, nullptr, 0), cudaGraphAddDependencies(graph, nullptr, &set, nullptr, 1),
    cudaGraphAddDependencies(graph, &set, &set, nullptr, 1), cudaGraphRemoveDependencies(graph, nullptr, nullptr, nullptr, 0),
    cudaGraphRemoveDependencies(graph, &copy, &set, nullptr, 1), shape_of(graph))
TRY(second_edge_is_wrong, DO(list[0] = list[1] = set, later[0] = host, later[1] = copy), cudaGraphAddDependencies(graph, list, later, nullptr, 2), shape_of(graph))
TRY(second_edge_is_missing, DO(list[0] = list[1] = set, later[0] = copy, later[1] = host), cudaGraphRemoveDependencies(graph, list, later, nullptr, 2), shape_of(graph))
TRY(cycle, cudaGraphAddDependencies(graph, &host, &set, nullptr, 1), instantiate(graph),
    cudaGraphInstantiateWithParams(&made_executable, graph, &how), how.result_out)
TRY(edge_data_needs_kernels, DO(data[0].type = 1), cudaGraphAddDependencies(graph, &set, &host, data, 1), DO(data[0].type = 0, data[0].from_port = 1),
    cudaGraphAddDependencies(graph, &set, &host, data, 1), DO(data[0].from_port = 0, data[0].to_port = 1), cudaGraphAddDependencies(graph, &set, &host, data, 1),
    cudaGraphAddNode(&made, graph, &set, data, 1, &any), cudaGraphRemoveDependencies(graph, &set, &copy, data, 1))
TRY(no_room, DO(count = 0), cudaGraphGetNodes(graph, list, &count), count, DO(count = 0), cudaGraphGetRootNodes(graph, list, &count), count,
    DO(count = 0), cudaGraphGetEdges(graph, list, later, nullptr, &count), count, DO(count = 0), cudaGraphNodeGetDependencies(copy, list, nullptr, &count), count)
TRY(no_room_for_nothing, DO(count = 0), cudaGraphNodeGetDependencies(set, list, nullptr, &count), cudaGraphGetEdges(other, list, later, nullptr, &count))
TRY(little_room, DO(count = 2), cudaGraphGetNodes(graph, list, &count), count, list[1] == copy, cudaGraphGetEdges(graph, list, later, data, &count), count)
TRY(half_of_the_lists, cudaGraphGetEdges(graph, list, nullptr, nullptr, &count), count, cudaGraphGetEdges(graph, nullptr, nullptr, data, &count), count,
    cudaGraphNodeGetDependencies(copy, nullptr, data, &count), count)
TRY(other_types, cudaGraphMemsetNodeGetParams(copy, &fill), cudaGraphMemcpyNodeGetParams(set, &box), cudaGraphHostNodeGetParams(set, &function),
    cudaGraphChildGraphNodeGetGraph(set, &made_graph), cudaGraphEventRecordNodeGetEvent(wait, &event), cudaGraphMemFreeNodeGetParams(set, &pointer),
    cudaGraphKernelNodeGetAttribute(set, cudaKernelNodeAttributePriority, &value), cudaGraphKernelNodeCopyAttributes(set, copy))
TRY(owned_child, cudaGraphChildGraphNodeGetGraph(child, &made_graph), made_graph == other, instantiate(made_graph),
    cudaGraphAddEmptyNode(&made, made_graph, nullptr, 0), updated(), cudaGraphAddMemAllocNode(&made, made_graph, nullptr, 0, &allocation))
TRY(empty_graph, cudaGraphCreate(&made_graph, 0), instantiate(made_graph), cudaGraphLaunch(made_executable, stream),
    cudaGraphExecUpdate(made_executable, made_graph, &update), cudaGraphAddChildGraphNode(&made, graph, nullptr, 0, made_graph))
TRY(dot_file, cudaGraphDebugDotPrint(graph, "/nonexistent/graph.dot", 0), cudaGraphDebugDotPrint(graph, "/dev/null", 1))

TRY(fill_element, DO(fill.elementSize = 0), add_fill(), DO(fill.elementSize = 3), add_fill(), DO(fill.elementSize = 8), add_fill())
TRY(fill_nothing, DO(fill.width = 0), add_fill(), DO(fill.width = 4, fill.height = 0), add_fill())
TRY(fill_wide_value, DO(fill.value = 0x1234), add_fill(), DO(fill.elementSize = 2, fill.value = 0x12345), add_fill())
TRY(fill_misaligned, DO(fill.elementSize = 4, fill.dst = device + 1), add_fill(), DO(fill.dst = device, fill.height = 2, fill.pitch = 66), add_fill())
TRY(fill_pitch, DO(fill.pitch = 2), add_fill(), DO(fill.height = 2), add_fill(), DO(fill.pitch = 0), add_fill())
TRY(fill_places, DO(fill.dst = nullptr), add_fill(), DO(fill.dst = pageable), add_fill(), DO(fill.dst = pinned), add_fill(), DO(fill.dst = managed), add_fill())
TRY(fill_too_much, DO(fill.width = BYTES + 1), add_fill(), DO(fill.width = 1 << 30), add_fill())
TRY(fill_read_back, cudaGraphMemsetNodeGetParams(set, &fill), fill.pitch, fill.value, fill.elementSize, fill.width, fill.height)
TRY(captured_fill_read_back, begin(), cudaMemsetAsync(device, 0x107, 64, stream), end(), cudaGraphMemsetNodeGetParams(nodes_of(made_graph).at(0), &fill),
    fill.pitch, fill.value, fill.elementSize, fill.width, fill.height)
TRY(copy_nothing, add_flat(device, pinned, 0), DO(box.extent.width = 0), add_box(), DO(box.extent = {4, 0, 1}), add_box(), DO(box.extent = {4, 1, 0}), add_box())
TRY(copy_places, add_flat(device, pageable, 4), add_flat(pageable, device, 4), add_flat(pageable, pinned, 4), add_flat(managed, pageable, 4),
    add_flat(nullptr, device, 4), add_flat(device, nullptr, 4))
TRY(copy_kinds, add_flat(device, pinned, 4, 0), add_flat(device, pinned, 4, 2), add_flat(device, pinned, 4, 3), add_flat(device, pageable, 4, 2),
    add_flat(device, pageable, 4, 3), add_flat(device, other_device, 4, 1), add_flat(device, pinned, 4, 9))
TRY(copy_too_much, add_flat(device, pinned, BYTES + 1), add_flat(device, pinned, 1 << 30))
TRY(copy_box, DO(box.extent = {65, 2, 1}), add_box(), DO(box.extent = {4, 9, 2}), add_box(), DO(box.extent = {4, 2, 1}, box.dstArray = array), add_box(),
    DO(box.dstPtr = {}), add_box(), box_of(made))
TRY(flat_read_back, add_flat(device, pinned, 12, cudaMemcpyHostToDevice), box_of(made), add_flat(pinned, device, 12), box_of(made))
TRY(box_read_back, box_of(copy), DO(box = box_copy(device, pinned, {4, 2, 2}), box.dstPos = {1, 2, 3}), add_box(), box_of(made), box.dstPtr.ptr == device)
TRY(any_node, add_any(), DO(any.reserved0[0] = 1), add_any(), DO(any.reserved0[0] = 0, any.reserved2 = 1), add_any(),
    DO(any.reserved2 = 0, any.type = cudaGraphNodeType(15)), add_any())
TRY(set_any_node, cudaGraphNodeSetParams(empty, &any), cudaGraphExecNodeSetParams(executable, empty, &any), cudaGraphNodeSetParams(set, &any),
    DO(any.type = cudaGraphNodeTypeGraph, any.graph.graph = other), cudaGraphNodeSetParams(child, &any), cudaGraphExecNodeSetParams(executable, child, &any))

TRY(instantiate_flags, instantiate(graph, 1), cudaGraphExecGetFlags(made_executable, &wide), wide, instantiate(graph, 2), instantiate(graph, 8),
    instantiate(graph, 16), instantiate(graph, 5))
TRY(instantiate_parameters, DO(how.flags = 2), cudaGraphInstantiateWithParams(&made_executable, graph, &how), how.result_out,
    cudaGraphExecGetFlags(made_executable, &wide), wide, DO(how.flags = 64), cudaGraphInstantiateWithParams(&made_executable, graph, &how), how.result_out)
TRY(switches, cudaGraphNodeSetEnabled(executable, host, 0), cudaGraphNodeSetEnabled(executable, empty, 0), cudaGraphNodeSetEnabled(executable, child, 0),
    cudaGraphNodeGetEnabled(executable, host, &flag), cudaGraphNodeSetEnabled(executable, set, 7), cudaGraphNodeGetEnabled(executable, set, &flag), flag)
#define FILL_BECOMES(name, ...) TRY(name, DO(__VA_ARGS__), cudaGraphExecMemsetNodeSetParams(executable, set, &fill), cudaGraphMemsetNodeSetParams(set, &fill), updated())
FILL_BECOMES(fill_grows, fill.width = 64)
FILL_BECOMES(fill_gains_rows, fill.height = 2)
FILL_BECOMES(fill_changes_element, fill.elementSize = 4)
FILL_BECOMES(fill_moves, fill.dst = other_device)
FILL_BECOMES(fill_moves_to_host, fill.dst = pinned)
FILL_BECOMES(fill_moves_to_managed, fill.dst = managed)
#define COPY_BECOMES(name, ...) TRY(name, DO(__VA_ARGS__), cudaGraphExecMemcpyNodeSetParams(executable, copy, &box), cudaGraphMemcpyNodeSetParams(copy, &box), updated())
COPY_BECOMES(copy_grows, box.extent.width = 64)
COPY_BECOMES(copy_empties, box.extent.width = 0)
COPY_BECOMES(copy_gains_rows, box.extent.height = 2)
COPY_BECOMES(copy_turns, std::swap(box.srcPtr, box.dstPtr))
COPY_BECOMES(copy_from_device, box.srcPtr.ptr = other_device)
COPY_BECOMES(copy_from_pageable, box.srcPtr.ptr = pageable)
COPY_BECOMES(copy_from_managed, box.srcPtr.ptr = managed)
COPY_BECOMES(copy_names_its_kind, box.kind = cudaMemcpyHostToDevice)
COPY_BECOMES(copy_to_array, box.dstPtr = {}, box.dstArray = array)

TRY(capture_mode, cudaStreamBeginCapture(stream, cudaStreamCaptureMode(3)))
TRY(capture_outputs, cudaStreamIsCapturing(stream, nullptr), cudaStreamGetCaptureInfo(stream, nullptr), begin(), cudaStreamEndCapture(stream, nullptr),
    cudaStreamIsCapturing(stream, &status), status)
TRY(end_without_capture, DO(made_graph = graph), end(), made_graph == nullptr, cudaStreamEndCapture(cudaStreamLegacy, &made_graph))
TRY(info_without_capture, DO(wide = 7, made_graph = graph), cudaStreamGetCaptureInfo(stream, &status, &wide, &made_graph, nullptr, nullptr, &count),
    wide, made_graph == graph, count)
TRY(capture_into, begin_in(nullptr, nullptr, 0), begin_in(graph, nullptr, 1), begin_in(graph, &set, 1), end(), made_graph == graph)
TRY(capture_after_foreign, begin_in(graph, &foreign, 1), cudaMemsetAsync(device, 0, 4, stream), end())
TRY(capture_into_twice, begin_in(other, nullptr, 0), cudaStreamBeginCaptureToGraph(cudaStreamPerThread, other, nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed),
    cudaStreamEndCapture(cudaStreamPerThread, &made_graph), end())
TRY(graph_in_capture, begin_in(other, &foreign, 1), cudaGraphClone(&made_graph, other), instantiate(other), cudaGraphAddChildGraphNode(&made, graph, nullptr, 0, other),
    cudaGraphAddEmptyNode(&made, other, nullptr, 0), end())
TRY(capture_dependencies, begin(), cudaStreamUpdateCaptureDependencies(stream, nullptr, nullptr, 0, 2), cudaStreamUpdateCaptureDependencies(stream, nullptr, nullptr, 1, 0),
    cudaStreamUpdateCaptureDependencies(stream, &foreign, nullptr, 1, 0), end())
TRY(frees_in_capture, cudaMalloc(&pointer, 256), waits_beside_capture(stream, [&] { return cudaFree(pointer); }),
    cudaMallocHost(&pointer, 256), waits_beside_capture(stream, [&] { return cudaFreeHost(pointer); }),
    cudaHostRegister(pointer = new_pages(4096), 4096, 0), waits_beside_capture(stream, [&] { return cudaHostUnregister(pointer); }))
#define CAPTURED_COPY(name, ...) TRY(name, begin(), __VA_ARGS__, end(), DO(made = nodes_of(made_graph).at(0)), box_of(made), instantiate(made_graph), \
    cudaGraphExecMemcpyNodeSetParams1D(made_executable, made, device, pinned, 8, cudaMemcpyDefault),                                                     \
    cudaGraphExecMemcpyNodeSetParams1D(made_executable, made, device, pinned, 8, cudaMemcpyHostToDevice))
CAPTURED_COPY(captured_copy, cudaMemcpyAsync(device, pinned, 12, cudaMemcpyDefault, stream))
CAPTURED_COPY(captured_upload, cudaMemcpyAsync(device, pinned, 12, cudaMemcpyHostToDevice, stream))
CAPTURED_COPY(captured_pageable_upload, cudaMemcpyAsync(device, pageable, 12, cudaMemcpyHostToDevice, stream))
CAPTURED_COPY(captured_host_copy, cudaMemcpyAsync(pageable, pinned, 12, cudaMemcpyHostToHost, stream))
CAPTURED_COPY(captured_plane, cudaMemcpy2DAsync(device, 32, pinned, 16, 12, 3, cudaMemcpyHostToDevice, stream))
CAPTURED_COPY(captured_box, DO(box.extent = {4, 2, 2}, box.srcPos = {1, 2, 3}), cudaMemcpy3DAsync(&box, stream))
CAPTURED_COPY(captured_array_copy, cudaMemcpy2DToArrayAsync(array, 1, 2, pinned, 16, 12, 3, cudaMemcpyHostToDevice, stream))
TRY(captured_copies_run, bytes_after(cudaMemcpyDefault), bytes_after(cudaMemcpyHostToDevice), bytes_after(cudaMemcpyDeviceToDevice),
    bytes_after(cudaMemcpyHostToHost), bytes_after(cudaMemcpyDeviceToHost))
TRY(event_after_capture, begin(), cudaEventRecord(event, stream), end(), cudaEventQuery(event), cudaEventSynchronize(event), cudaStreamWaitEvent(stream, event, 0),
    cudaEventElapsedTime((float*)&flag, event, event), begin(), cudaStreamWaitEvent(stream, event, 0), end())

TRY(allocation_size, DO(allocation.bytesize = 0), add_allocation(), DO(allocation.bytesize = size_t{1} << 50), add_allocation())
TRY(allocation_place, DO(allocation.poolProps.location.id = 99), add_allocation(), DO(allocation.poolProps.location = {}), add_allocation())
TRY(allocation_type, DO(allocation.poolProps.allocType = {}), add_allocation(), DO(allocation.poolProps = properties),
    DO(allocation.poolProps.handleTypes = cudaMemAllocationHandleType(1)), add_allocation())
TRY(allocation_read_back, add_allocation(), DO(pointer = allocation.dptr), cudaGraphMemAllocNodeGetParams(made, &allocation), allocation.bytesize,
    allocation.accessDescCount, allocation.dptr == pointer)
TRY(free_node, cudaGraphAddMemFreeNode(&made, graph, nullptr, 0, nullptr), cudaGraphAddMemFreeNode(&made, graph, nullptr, 0, device), add_allocation(),
    cudaGraphAddMemFreeNode(list, other, &made, 1, (char*)allocation.dptr + 8), cudaGraphAddMemFreeNode(list, other, nullptr, 0, allocation.dptr))
TRY(allocation_is_usable, add_allocation(), instantiate(other), cudaGraphLaunch(made_executable, stream), cudaStreamSynchronize(stream),
    cudaMemcpy(allocation.dptr, pinned, 256, cudaMemcpyDefault), cudaFree(allocation.dptr))
TRY(graph_memory, cudaDeviceGetGraphMemAttribute(99, cudaGraphMemAttrUsedMemHigh, &wide), cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttributeType(4), &wide),
    cudaDeviceSetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, &wide), cudaDeviceSetGraphMemAttribute(0, cudaGraphMemAttrUsedMemHigh, &wide),
    cudaDeviceSetGraphMemAttribute(0, cudaGraphMemAttrUsedMemHigh, &(wide = 1)), cudaDeviceGraphMemTrim(99), cudaDeviceGraphMemTrim(-1))

TRY(pool_place, DO(properties.location.id = 99), create_pool(), DO(properties.location.id = -1), create_pool(), DO(properties.location = {}), create_pool())
TRY(pool_type, DO(properties.allocType = {}), create_pool(), DO(properties = device_pool(), properties.handleTypes = cudaMemAllocationHandleType(2)), create_pool(),
    DO(properties = device_pool(), properties.reserved[0] = 1), create_pool())
TRY(pool_limit, DO(properties.maxSize = 64 << 20), create_pool(), cudaMallocFromPoolAsync(&pointer, 65 << 20, made_pool, stream),
    cudaMallocFromPoolAsync(&pointer, 64 << 20, made_pool, stream), cudaFreeAsync(pointer, stream), cudaMemPoolDestroy(made_pool))
TRY(null_pool, cudaMemPoolDestroy(nullptr), cudaDeviceSetMemPool(0, nullptr), cudaMemPoolSetAccess(nullptr, &access, 1),
    cudaMemPoolGetAccess(&access.flags, nullptr, &access.location))
TRY(default_pool, cudaMemPoolDestroy(usual), cudaDeviceGetDefaultMemPool(&made_pool, 99), cudaDeviceGetMemPool(&made_pool, 99), cudaDeviceSetMemPool(99, pool),
    cudaDeviceGetDefaultMemPool(nullptr, 0))
TRY(pool_by_place, cudaMemGetDefaultMemPool(&made_pool, &access.location, cudaMemAllocationTypePinned), made_pool == usual,
    cudaMemSetMemPool(&access.location, cudaMemAllocationTypePinned, pool), cudaDeviceGetMemPool(&made_pool, 0), made_pool == pool,
    cudaMemGetMemPool(&made_pool, &access.location, {}), DO(access.location.id = 99), cudaMemGetMemPool(&made_pool, &access.location, cudaMemAllocationTypePinned),
    DO(access.location = {}), cudaMemGetDefaultMemPool(&made_pool, &access.location, cudaMemAllocationTypePinned))
TRY(no_access, cudaMemPoolSetAccess(pool, &access, 0), cudaMemPoolSetAccess(pool, nullptr, 0), cudaMemPoolSetAccess(usual, &access, 0))

TRY(object_creation, cudaUserObjectCreate(&object, nullptr, nullptr, 1, 1), cudaUserObjectCreate(&object, nullptr, do_nothing, 0, 1),
    cudaUserObjectCreate(&object, nullptr, do_nothing, 1u << 31, 1), cudaUserObjectCreate(&object, nullptr, do_nothing, 1, 0),
    cudaUserObjectCreate(&object, nullptr, do_nothing, 1, 3))
TRY(null_object, cudaUserObjectRetain(nullptr, 1), cudaUserObjectRelease(nullptr, 1), cudaGraphRetainUserObject(graph, nullptr, 1, 0), create_object(),
    cudaGraphRetainUserObject(nullptr, object, 1, 0))
TRY(object_counts, create_object(), cudaUserObjectRetain(object, 0), cudaUserObjectRetain(object, 1u << 31), cudaUserObjectRelease(object, 0),
    cudaGraphRetainUserObject(graph, object, 0, 0), cudaGraphRetainUserObject(graph, object, 1, 2), cudaGraphReleaseUserObject(graph, object, 1))

TRY(stream_id, cudaStreamGetId(stream, nullptr), cudaStreamGetId(nullptr, &wide), cudaStreamGetId(cudaStreamPerThread, &wide))
TRY(profiler, cudaProfilerStart(), cudaProfilerStart(), cudaProfilerStop(), cudaProfilerStop())
TRY(mipmap_levels, create_mipmap({8, 8, 0}, 0), cudaGetMipmappedArrayLevel(&level, mipmap, 0), cudaGetMipmappedArrayLevel(&level, mipmap, 1),
    cudaGetMipmappedArrayLevel(&level, nullptr, 0), cudaFreeMipmappedArray(nullptr))
TRY(batch_counts, cudaMemcpy3DBatchAsync(0, &batch, 0, stream), cudaMemcpy3DBatchAsync(1, nullptr, 0, stream), cudaMemcpy3DBatchAsync(1, &batch, 1, stream),
    cudaMemcpy3DBatchAsync(1, &batch, 0, nullptr), cudaMemcpy3DBatchAsync(1, &batch, 0, cudaStreamPerThread))
TRY(batch_extent, DO(batch.extent.width = 0), run_batch(), DO(batch.extent = {4, 0, 1}), run_batch(), DO(batch.extent = {4, 1, 0}), run_batch())
TRY(batch_rows, DO(batch.src.op.ptr.rowLength = 3), run_batch(), DO(batch.src.op.ptr.rowLength = 4, batch.src.op.ptr.layerHeight = 1), run_batch())
TRY(batch_operands, DO(batch.src.type = {}), run_batch(), DO(batch = batch_copy(nullptr, pinned, {4, 1, 1})), run_batch(),
    DO(batch = batch_copy(device, pinned, {4, 1, 1}), batch.flags = 2), run_batch(), DO(batch.flags = 0, batch.srcAccessOrder = {}), run_batch())

// This is last, since the reset takes the Scene's memory.
CASE(pools_outlive_a_reset) {
  const cudaMemPoolProps properties = device_pool();
  cudaMemPool_t usual, created, found;
  uint64_t threshold = 1 << 20;
  MUST(cudaDeviceGetDefaultMemPool(&usual, 0));
  MUST(cudaMemPoolSetAttribute(usual, cudaMemPoolAttrReleaseThreshold, &threshold));
  MUST(cudaMemPoolCreate(&created, &properties));
  MUST(cudaDeviceSetMemPool(0, created));
  MUST(cudaDeviceReset());
  MUST(cudaDeviceGetMemPool(&found, 0));
  see("current", found == created);
  MUST(cudaDeviceGetDefaultMemPool(&found, 0));
  MUST(cudaMemPoolGetAttribute(found, cudaMemPoolAttrReleaseThreshold, &threshold));
  see("same", found == usual);
  see("threshold", threshold);
}
// clang-format on

int main() { return run_cases(); }
