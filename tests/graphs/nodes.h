// Building, asking about and changing graphs.
#pragma once

#include <atomic>
#include <thread>

#include "common.h"

__device__ int variable;

__global__ void multiply_add(int* value, int factor, int term) { *value = *value * factor + term; }

struct Step {
  int* value;
  int factor, term;
  void* arguments[3] = {&value, &factor, &term};
  cudaKernelNodeParams parameters = {(void*)multiply_add, dim3(1), dim3(1), 0, arguments, nullptr};
};

inline cudaGraphNode_t add_step(cudaGraph_t graph, const Nodes& after, const Step& step) {
  cudaGraphNode_t node = nullptr;
  WORKS(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &step.parameters));
  return node;
}

inline void an_executable_graph_is_a_copy_that_can_change() {
  Ints device;
  Graph graph;
  const cudaGraphNode_t set = add_set(graph, {}, device, 1), kernel = add_step(graph, {set}, {device, 10, 2});
  Executable executable(graph);
  const Step other{device, 100, 3};
  WORKS(cudaGraphKernelNodeSetParams(kernel, &other.parameters));
  executable.run();
  EXPECT(fetch(device) == 12);

  cudaKernelNodeParams now;
  WORKS(cudaGraphKernelNodeGetParams(kernel, &now));
  EXPECT(now.func == (void*)multiply_add && *(int*)now.kernelParams[1] == 100);
  WORKS(cudaGraphExecKernelNodeSetParams(executable, kernel, &now));
  const cudaMemsetParams two = setting(device, 2);
  WORKS(cudaGraphExecMemsetNodeSetParams(executable, set, &two));
  executable.run();
  EXPECT(fetch(device) == 203);

  unsigned is_enabled = 1;
  WORKS(cudaGraphNodeSetEnabled(executable, kernel, 0));
  WORKS(cudaGraphNodeGetEnabled(executable, kernel, &is_enabled));
  executable.run();
  EXPECT(!is_enabled && fetch(device) == 2);
}

inline void an_update_needs_the_same_shape() {
  Stream stream;
  Ints device;
  begin(stream);
  multiply_add<<<1, 1, 0, stream>>>(device, 0, 4);
  Graph captured(stream), same, longer, retyped;
  Executable executable(captured);
  add_step(same, {}, {device, 0, 9});
  add_step(longer, {add_step(longer, {}, {device, 0, 1})}, {device, 0, 1});
  const cudaGraphNode_t set = add_set(retyped, {}, device, 1);
  cudaGraphExecUpdateResultInfo info;
  GIVES(GraphExecUpdateFailure, cudaGraphExecUpdate(executable, longer, &info));
  EXPECT(info.result == cudaGraphExecUpdateErrorTopologyChanged);
  GIVES(GraphExecUpdateFailure, cudaGraphExecUpdate(executable, retyped, &info));
  EXPECT(info.result == cudaGraphExecUpdateErrorNodeTypeChanged && info.errorNode == set);
  executable.run();
  EXPECT(fetch(device) == 4);
  WORKS(cudaGraphExecUpdate(executable, same, &info));
  executable.run();
  EXPECT(info.result == cudaGraphExecUpdateSuccess && fetch(device) == 9);
}

inline void edges_can_be_listed_added_and_removed() {
  Ints device(3);
  Graph graph;
  const cudaGraphNode_t copy = add_copy(graph, {}, device + 1, device), set = add_set(graph, {}, device, 6);
  WORKS(cudaGraphAddDependencies(graph, &set, &copy, nullptr, 1));
  GIVES(InvalidValue, cudaGraphAddDependencies(graph, &set, &copy, nullptr, 1));
  cudaGraphNode_t list[3] = {copy, copy, copy}, found;
  size_t count = 3;
  WORKS(cudaGraphGetRootNodes(graph, list, &count));
  EXPECT(count == 1 && list[0] == set && list[1] == nullptr && list[2] == nullptr);
  WORKS(cudaGraphNodeGetDependentNodes(set, list, nullptr, &count));
  EXPECT(count == 1 && list[0] == copy);
  WORKS(cudaGraphNodeGetDependencies(copy, list, nullptr, &count));
  EXPECT(count == 1 && list[0] == set);

  cudaGraph_t clone;
  cudaGraphNodeType type;
  cudaMemcpy3DParms parameters;
  WORKS(cudaGraphClone(&clone, graph));
  WORKS(cudaGraphNodeFindInClone(&found, copy, clone));
  WORKS(cudaGraphNodeGetType(found, &type));
  WORKS(cudaGraphMemcpyNodeGetParams(found, &parameters));
  EXPECT(type == cudaGraphNodeTypeMemcpy && parameters.srcPtr.ptr == device && parameters.extent.width == sizeof(int));
  parameters.dstPtr.ptr = device + 2;
  WORKS(cudaGraphMemcpyNodeSetParams(found, &parameters));

  WORKS(cudaGraphRemoveDependencies(graph, &set, &copy, nullptr, 1));
  GIVES(InvalidValue, cudaGraphRemoveDependencies(graph, &set, &copy, nullptr, 1));
  WORKS(cudaGraphDestroyNode(set));
  EXPECT(count_nodes(graph) == 1 && count_edges(graph) == 0 && count_edges(clone) == 1);
  Executable(clone).run();
  EXPECT(fetch(device + 1) == 0 && fetch(device + 2) == 6);
  WORKS(cudaGraphDestroy(clone));
}

inline void a_child_graph_runs_between_its_neighbours() {
  Ints device(2);
  Graph child, other, parent;
  add_step(child, {add_step(child, {}, {device, 10, 2})}, {device, 10, 3});
  add_step(other, {add_step(other, {}, {device, 10, 7})}, {device, 10, 8});
  cudaGraphNode_t first = add_set(parent, {}, device, 1), inner, out, back;
  WORKS(cudaGraphAddChildGraphNode(&inner, parent, &first, 1, child));
  const cudaGraphNode_t last = add_step(parent, {inner}, {device, 10, 4});
  WORKS(cudaGraphAddMemcpyNodeToSymbol(&out, parent, &last, 1, variable, device, 4, 0, cudaMemcpyDeviceToDevice));
  WORKS(cudaGraphAddMemcpyNodeFromSymbol(&back, parent, &out, 1, device + 1, variable, 4, 0, cudaMemcpyDeviceToDevice));
  Executable executable(parent);
  executable.run();
  EXPECT(fetch(device + 1) == 1234);
  WORKS(cudaGraphExecChildGraphNodeSetParams(executable, inner, other));
  executable.run();
  EXPECT(fetch(device + 1) == 1784);
}

inline void one_structure_describes_any_node() {
  Stream stream;
  Ints device;
  Graph graph;
  cudaGraphNode_t allocated, set, kernel, copy, freed;
  cudaGraphNodeParams allocation = {cudaGraphNodeTypeMemAlloc};
  allocation.alloc = {on_device(0), nullptr, 0, sizeof(int), nullptr};
  WORKS(cudaGraphAddNode(&allocated, graph, nullptr, nullptr, 0, &allocation));
  int* scratch = (int*)allocation.alloc.dptr;
  Step step{scratch, 10, 2};
  cudaGraphNodeParams fill = {cudaGraphNodeTypeMemset}, launch = {cudaGraphNodeTypeKernel};
  fill.memset = {scratch, 0, 1, sizeof(int), 1, 1};
  launch.kernel = {(void*)multiply_add, dim3(1), dim3(1), 0, step.arguments, nullptr};
  WORKS(cudaGraphAddNode(&set, graph, &allocated, nullptr, 1, &fill));
  WORKS(cudaGraphAddNode(&kernel, graph, &set, nullptr, 1, &launch));
  cudaGraphNodeParams move = {cudaGraphNodeTypeMemcpy}, release = {cudaGraphNodeTypeMemFree};
  move.memcpy.copyParams = {nullptr,           {},        {scratch, 4, 4, 1},      nullptr, {},
                            {device, 4, 4, 1}, {4, 1, 1}, cudaMemcpyDeviceToDevice};
  release.free.dptr = scratch;
  WORKS(cudaGraphAddNode(&copy, graph, &kernel, nullptr, 1, &move));
  WORKS(cudaGraphAddNode(&freed, graph, &copy, nullptr, 1, &release));
  fill.memset.value = 3;
  WORKS(cudaGraphNodeSetParams(set, &fill));

  cudaGraphExec_t executable;
  cudaGraphInstantiateParams how = {cudaGraphInstantiateFlagUpload, stream, nullptr, cudaGraphInstantiateError};
  WORKS(cudaGraphInstantiateWithParams(&executable, graph, &how));
  step.term = 4;
  WORKS(cudaGraphExecNodeSetParams(executable, kernel, &launch));
  WORKS(cudaGraphLaunch(executable, stream));
  WORKS(cudaStreamSynchronize(stream));
  EXPECT(how.result_out == cudaGraphInstantiateSuccess && fetch(device) == 34);
  WORKS(cudaGraphExecDestroy(executable));
}

inline void copy_nodes_can_be_pointed_at_variables() {
  Ints device(3);
  Graph graph;
  const cudaGraphNode_t in = add_copy(graph, {add_set(graph, {}, device, 9)}, device + 2, device);
  const cudaGraphNode_t out = add_copy(graph, {in}, device + 2, device);
  WORKS(cudaGraphMemcpyNodeSetParamsToSymbol(in, variable, device, 4, 0, cudaMemcpyDeviceToDevice));
  Executable executable(graph);
  // The node's kind cannot change.
  GIVES(InvalidValue, cudaGraphExecMemcpyNodeSetParamsFromSymbol(executable, out, device + 1, variable, 4, 0,
                                                                 cudaMemcpyDeviceToDevice));
  WORKS(cudaGraphExecMemcpyNodeSetParamsFromSymbol(executable, out, device + 1, variable, 4, 0, cudaMemcpyDefault));
  executable.run();
  EXPECT(fetch(device + 1) == 9 && fetch(device + 2) == 0);
}

inline void a_kernel_node_takes_its_own_arguments_back() {
  Ints device;
  Graph graph;
  const cudaGraphNode_t node = add_step(graph, {}, {device, 1, 6});
  cudaKernelNodeParams parameters;
  WORKS(cudaGraphKernelNodeGetParams(node, &parameters));
  WORKS(cudaGraphKernelNodeSetParams(node, &parameters));
  Executable(graph).run();
  EXPECT(fetch(device) == 6);
}

inline void kernel_nodes_have_attributes() {
  Ints device;
  Graph graph;
  const cudaGraphNode_t first = add_step(graph, {}, {device, 1, 1}), second = add_step(graph, {first}, {device, 1, 1});
  Executable executable(graph);
  cudaKernelNodeAttrValue given = {}, found = {};
  given.priority = -1;
  WORKS(cudaGraphKernelNodeSetAttribute(first, cudaKernelNodeAttributePriority, &given));
  WORKS(cudaGraphKernelNodeCopyAttributes(second, first));
  WORKS(cudaGraphKernelNodeGetAttribute(second, cudaKernelNodeAttributePriority, &found));
  EXPECT(found.priority == -1);
  given.cooperative = 1;
  WORKS(cudaGraphKernelNodeSetAttribute(first, cudaKernelNodeAttributeCooperative, &given));
  cudaGraphExecUpdateResultInfo info;
  GIVES(GraphExecUpdateFailure, cudaGraphExecUpdate(executable, graph, &info));
}

inline void launches_of_one_graph_follow_each_other_in_any_streams() {
  const int width = 20, rounds = 10;
  Stream streams[2];
  Ints device(width);
  Graph graph;
  for (int at = 0; at < width; at++) add_step(graph, {}, {device + at, 1, at});
  Executable executable(graph);
  for (int round = 0; round < rounds; round++) WORKS(cudaGraphLaunch(executable, streams[round % 2]));
  WORKS(cudaStreamSynchronize(streams[(rounds - 1) % 2]));
  for (int at = 0; at < width; at++) EXPECT(fetch(device + at) == at * rounds);
}

inline void a_user_object_lasts_as_long_as_any_graph() {
  static std::atomic<bool> is_gone{false};
  bool was_there = false;
  cudaUserObject_t object;
  cudaGraph_t graph;
  WORKS(cudaGraphCreate(&graph, 0));
  WORKS(cudaUserObjectCreate(
      &object, &is_gone, [](void*) { is_gone = true; }, 1, cudaUserObjectNoDestructorSync));
  WORKS(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  add_host(
      graph, {}, [](void* seen) { *(bool*)seen = !is_gone; }, &was_there);
  {
    Executable executable(graph);
    WORKS(cudaGraphDestroy(graph));
    WORKS(cudaGraphLaunch(executable, 0));
  }
  WORKS(cudaDeviceSynchronize());
  EXPECT(was_there);
  while (!is_gone) std::this_thread::yield();
}

inline void nodes() {
  an_executable_graph_is_a_copy_that_can_change();
  an_update_needs_the_same_shape();
  edges_can_be_listed_added_and_removed();
  a_child_graph_runs_between_its_neighbours();
  one_structure_describes_any_node();
  copy_nodes_can_be_pointed_at_variables();
  a_kernel_node_takes_its_own_arguments_back();
  kernel_nodes_have_attributes();
  launches_of_one_graph_follow_each_other_in_any_streams();
  a_user_object_lasts_as_long_as_any_graph();
}
