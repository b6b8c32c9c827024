// Random calls of user objects, stream attributes, mipmapped arrays and 3D batches.
#pragma once

#include "round.h"

class SmallCalls : Round {
  cudaStream_t streams[2];
  cudaGraph_t graph;
  cudaUserObject_t object;
  // The references that the program and the graph have. The program keeps one until the end.
  unsigned own = 1, in_graph = 0;
  std::atomic<int> destructions{0};

  void use_object() {
    const unsigned count = dice.below(3), flags = count < own ? dice.below(3) : 0;
    switch (dice.below(4)) {
      case 0:
        if (said(text("Retain %u", count), cudaUserObjectRetain(object, count))) own += count;
        break;
      case 1:
        if (count < own && said(text("Release %u", count), cudaUserObjectRelease(object, count))) own -= count;
        break;
      case 2:
        if (said(text("GraphRetain %u flags %u", count, flags), cudaGraphRetainUserObject(graph, object, count, flags)))
          in_graph += count, own -= flags == cudaGraphUserObjectMove ? count : 0;
        break;
      default:
        if (count <= in_graph && said(text("GraphRelease %u", count), cudaGraphReleaseUserObject(graph, object, count)))
          in_graph -= count;
    }
  }

  void use_attribute() {
    const size_t at = dice.below(2), action = dice.below(5);
    const int id = dice.of({1, 1, 3, 3, 8, 8, 9, 10, 0, 2, 4, 6});
    cudaStreamAttrValue value = {};
    if (action == 0) {
      said(text("CopyAttributes to s%zu", at), cudaStreamCopyAttributes(streams[at], streams[1 - at]));
    } else if (action < 3) {
      const cudaError_t code = cudaStreamGetAttribute(streams[at], cudaStreamAttrID(id), &value);
      const cudaAccessPolicyWindow& window = value.accessPolicyWindow;
      if (!said(text("GetAttribute s%zu %d", at, id), code)) return;
      say(id == 1 ? text("is %zu %g %d %d", window.num_bytes, window.hitRatio, window.hitProp, window.missProp)
                  : text("is %d", value.priority));
    } else if (id == cudaStreamAttributeAccessPolicyWindow) {
      const size_t bytes = dice.of<size_t>({0, 4096, 4096, 4096, size_t{1} << 40});
      const float ratio = dice.of({0.f, .5f, 1.f, 1.f, 2.f});
      const int hit = dice.below(4), miss = dice.of({0, 1, 1, 2});
      value.accessPolicyWindow = {device, bytes, ratio, cudaAccessProperty(hit), cudaAccessProperty(miss)};
      said(text("SetAttribute s%zu window %zu %g %d %d", at, bytes, ratio, hit, miss),
           cudaStreamSetAttribute(streams[at], cudaStreamAttrID(id), &value));
    } else {
      value.priority = dice.of({-99, -1, 0, 1, 2, 4, 5});
      said(text("SetAttribute s%zu %d to %d", at, id, value.priority),
           cudaStreamSetAttribute(streams[at], cudaStreamAttrID(id), &value));
    }
  }

  void use_mipmap() {
    const cudaExtent size = {dice.of<size_t>({0, 1, 8, 8, 8, 13}), dice.of<size_t>({0, 8, 8, 30}),
                             dice.of<size_t>({0, 0, 3, 6, 12})};
    const unsigned levels = dice.of({0, 1, 3, 99}), flags = dice.of({0, 0, 0, 1, 1, 2, 4, 5, 8}), at = dice.below(5);
    cudaMipmappedArray_t mipmap;
    cudaArray_t level;
    cudaExtent found = {};
    unsigned found_flags = 0;
    if (!said(text("MallocMipmappedArray %zux%zux%zu levels %u flags %u", size.width, size.height, size.depth, levels,
                   flags),
              cudaMallocMipmappedArray(&mipmap, &element, size, levels, flags)))
      return;
    if (said(text("GetLevel %u", at), cudaGetMipmappedArrayLevel(&level, mipmap, at))) {
      MUST(cudaArrayGetInfo(nullptr, &found, &found_flags, level));
      say(text("is %zux%zux%zu flags %u", found.width, found.height, found.depth, found_flags));
    }
    MUST(cudaFreeMipmappedArray(mipmap));
  }

  void copy_batch() {
    const cudaExtent size = {dice.of<size_t>({1, 5, 16}), dice.of<size_t>({1, 3}), dice.of<size_t>({1, 2})};
    const size_t source = dice.below(3);
    char* sources[] = {pinned, pageable, other_device};
    cudaMemcpy3DBatchOp copy = batch_copy(device, sources[source], size);
    std::string call = text("3DBatch %zux%zux%zu from %zu", size.width, size.height, size.depth, source);
    for (cudaMemcpy3DOperand* side : {&copy.src, &copy.dst}) {
      side->op.ptr.rowLength = dice.of({0, 0, 4, 16, 32});
      side->op.ptr.layerHeight = dice.of({0, 0, 2, 4});
      call += text(" rows %zu,%zu", side->op.ptr.rowLength, side->op.ptr.layerHeight);
    }
    if (!said(call, cudaMemcpy3DBatchAsync(1, &copy, 0, streams[0]))) return;
    char found[512];
    MUST(cudaMemcpyAsync(found, device, sizeof found, cudaMemcpyDefault, streams[0]));
    MUST(cudaStreamSynchronize(streams[0]));
    say(text("bytes %08x", (unsigned)hash(found, sizeof found)));
  }

 public:
  explicit SmallCalls(const Round& round) : Round(round) {
    for (cudaStream_t& stream : streams) MUST(cudaStreamCreate(&stream));
    for (char* bytes : {pinned, pageable}) std::iota(bytes, bytes + 512, 0);
    MUST(cudaMemcpy(other_device, pinned, 512, cudaMemcpyDefault));
    MUST(cudaMemset(device, 0, 512));
    MUST(cudaGraphCreate(&graph, 0));
    const auto destructor = [](void* count) { ++*(std::atomic<int>*)count; };
    MUST(cudaUserObjectCreate(&object, &destructions, destructor, own, cudaUserObjectNoDestructorSync));
  }

  ~SmallCalls() {
    MUST(cudaGraphDestroy(graph));
    say(text("%d destructions", destructions.load()));
    MUST(cudaUserObjectRelease(object, own));
    while (!destructions) std::this_thread::yield();
    for (cudaStream_t stream : streams) MUST(cudaStreamDestroy(stream));
  }

  void call() {
    switch (dice.below(5)) {
      case 0: use_object(); break;
      case 1: use_mipmap(); break;
      case 2: copy_batch(); break;
      default: use_attribute();
    }
  }
};
