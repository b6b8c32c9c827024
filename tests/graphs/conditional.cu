// A loop inside a graph. Only a GPU can run it.
#include "common.h"

__global__ void count_to_five(int* count, cudaGraphConditionalHandle goes_on) {
  cudaGraphSetConditional(goes_on, ++*count < 5);
}

int main() {
  Stream stream;
  Ints count;
  Graph graph;
  cudaGraphNode_t node;
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  WORKS(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  WORKS(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
  if (failures) return verdict();
  cudaGraph_t body = loop.conditional.phGraph_out[0];
  WORKS(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  count_to_five<<<1, 1, 0, stream>>>(count, loop.conditional.handle);
  WORKS(cudaStreamEndCapture(stream, &body));
  Executable(graph).run(stream);
  EXPECT(fetch(count) == 5);
  return verdict();
}
