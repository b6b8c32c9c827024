// Cooperative groups. Kernels check themselves, and report the first line that fails.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "expect.h"

namespace cg = cooperative_groups;

__managed__ int failed_line, finished_threads;

#define CHECK(...) static_cast<void>((__VA_ARGS__) || atomicCAS(&failed_line, 0, __LINE__))

void expect_passed(const char* kernel, int threads) {
  finish();
  expect(failed_line == 0, kernel, __FILE__, failed_line);
  EXPECT(finished_threads == threads);
  failed_line = finished_threads = 0;
}

#define RUN(kernel, blocks, shape) \
  (kernel<<<blocks, shape>>>(), expect_passed(#kernel, blocks * dim3(shape).x * dim3(shape).y * dim3(shape).z))

// Counts the threads that reach the end of a kernel.
__device__ void done() { atomicAdd(&finished_threads, 1); }

__device__ unsigned rank_in_block() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
__device__ bool same(dim3 a, dim3 b) { return a.x == b.x && a.y == b.y && a.z == b.z; }
__device__ int value_of(unsigned thread) { return int(thread * 7919 % 1009) - 500; }
__device__ unsigned low_bits(unsigned count) { return count == 32 ? ~0u : (1u << count) - 1; }

struct Odd {
  char bytes[3];
};
struct Large {
  double a, b, c;
  long long d;
};

// Gives the rank in the block of a group's thread.
struct Member {
  unsigned first, stride;
  __device__ unsigned operator()(unsigned rank) const { return first + stride * rank; }
};

__device__ Member of_tile(unsigned size) { return {rank_in_block() / size * size, 1}; }

__device__ __noinline__ void check_sync(cg::thread_group group, unsigned size, Member member) {
  __shared__ int slots[1024];
  CHECK(group.size() == size && member(group.thread_rank()) == rank_in_block());
  for (unsigned round = 1; round < 3; ++round) {
    slots[rank_in_block()] = value_of(rank_in_block() + round);
    group.sync();
    const unsigned other = member((group.thread_rank() + round) % size);
    CHECK(slots[other] == value_of(other + round));
    cg::sync(group);
  }
}

template <class Group>
__device__ __noinline__ void check_algorithms(const Group& group, Member member) {
  const unsigned rank = group.thread_rank(), size = group.size();
  const int own = value_of(rank_in_block());
  int sum = 0, before = 0, least = own, most = own, most_so_far = own, all = ~0, any = 0, parity = 0;
  for (unsigned other = 0; other < size; ++other) {
    const int value = value_of(member(other));
    if (other < rank) before += value, most_so_far = max(most_so_far, value);
    sum += value, least = min(least, value), most = max(most, value), all &= value, any |= value, parity ^= value;
  }
  CHECK(cg::reduce(group, own, cg::plus<int>()) == sum);
  CHECK(cg::reduce(group, own, cg::less<int>()) == least);
  CHECK(cg::reduce(group, own, cg::greater<int>()) == most);
  CHECK(cg::reduce(group, own, cg::bit_and<int>()) == all);
  CHECK(cg::reduce(group, own, cg::bit_or<int>()) == any);
  CHECK(cg::reduce(group, own, cg::bit_xor<int>()) == parity);
  const auto add = [](float2 a, float2 b) { return make_float2(a.x + b.x, a.y + b.y); };
  const float2 pair = cg::reduce(group, make_float2(own, 0.5f), add);
  CHECK(pair.x == sum && pair.y == 0.5 * size);
  CHECK(cg::inclusive_scan(group, own) == before + own);
  CHECK(cg::exclusive_scan(group, own) == before);
  CHECK(cg::inclusive_scan(group, float(own), cg::greater<float>()) == most_so_far);
  CHECK(cg::exclusive_scan(group, own, [](int a, int b) { return a + b; }) == before);

  CHECK(group.shfl(own, size - 1) == value_of(member(size - 1)));
  CHECK(group.any(rank == size - 1) && !group.any(false));
  CHECK(group.all(true) && !group.all(rank != size / 2));
  CHECK(cg::invoke_one_broadcast(
            group, [](int a, int b) { return a + b; }, sum, 1) == sum + 1);
}

template <class Group>
__device__ __noinline__ void check_within_warp(const Group& group, Member member) {
  const unsigned rank = group.thread_rank(), size = group.size(), self = rank_in_block();
  check_sync(group, size, member);
  check_algorithms(group, member);
  CHECK(group.shfl(self, size - 1 - rank) == member(size - 1 - rank));
  CHECK(group.shfl_up(self, 3) == member(rank >= 3 ? rank - 3 : rank));
  CHECK(group.shfl_down(self, 2) == member(rank + 2 < size ? rank + 2 : rank));
  const unsigned next = (rank + 1) % size;
  const Large large = group.shfl(Large{1.0 * self, 2, 3.0 * self, -1ll * self}, next);
  CHECK(large.a == member(next) && large.b == 2 && large.c == 3 * large.a && large.d == -large.a);
  CHECK(group.shfl(Odd{{1, 2, char(rank)}}, next).bytes[2] == char(next));

  CHECK(group.ballot(rank % 2) == (0xaaaaaaaa & low_bits(size)));
  CHECK(group.match_any(rank % 4) == (0x11111111u << rank % 4 & low_bits(size)));
  int all_match = 0;
  CHECK(group.match_all(7, all_match) == low_bits(size) && all_match);
  CHECK(size == 1 || (group.match_all(rank, all_match) == 0 && !all_match));
}

__global__ void blocks() {
  const cg::thread_block block = cg::this_thread_block();
  const unsigned size = blockDim.x * blockDim.y * blockDim.z;
  CHECK(block.thread_rank() == rank_in_block() && block.size() == size && block.num_threads() == size);
  CHECK(same(block.group_index(), blockIdx) && same(block.thread_index(), threadIdx));
  CHECK(same(block.dim_threads(), blockDim) && same(block.group_dim(), blockDim));
  CHECK(cg::this_thread().size() == 1 && cg::this_thread().thread_rank() == 0 && !cg::this_grid().is_valid());
  check_sync(block, size, {0, 1});

  __shared__ int calls;
  if (block.thread_rank() == size - 1) calls = 0;
  auto token = block.barrier_arrive();
  block.barrier_wait(static_cast<decltype(token)&&>(token));
  cg::invoke_one(
      block, [&](int step) { atomicAdd(&calls, step); }, 5);
  block.sync();
  CHECK(calls == 5);
  done();
}

template <unsigned size>
__global__ void tiles() {
  const cg::thread_block block = cg::this_thread_block();
  const cg::thread_block_tile<size> tile = cg::tiled_partition<size>(block);
  const Member member = of_tile(size);
  CHECK(tile.meta_group_rank() == rank_in_block() / size && tile.meta_group_size() == block.size() / size);
  check_within_warp(tile, member);
  CHECK(tile.shfl_xor(rank_in_block(), size - 1) == (rank_in_block() ^ (size - 1)));
  check_sync(cg::tiled_partition(block, size), size, member);

  const auto pair = cg::tiled_partition<2>(cg::tiled_partition<32>(block));
  CHECK(pair.meta_group_rank() == rank_in_block() % 32 / 2 && pair.meta_group_size() == 16);
  check_sync(cg::tiled_partition(cg::tiled_partition(block, 32), size), size, member);
  done();
}

// Only every other tile takes part, so a barrier for the whole block would not do.
template <unsigned size>
__global__ void __launch_bounds__(1024) wide_tiles() {
  __shared__ cg::block_tile_memory<1024> scratch;
  __shared__ int slots[1024];
  const cg::thread_block block = cg::this_thread_block(scratch);
  const auto tile = cg::tiled_partition<size>(block);
  CHECK(tile.thread_rank() == rank_in_block() % size && tile.meta_group_rank() == rank_in_block() / size);
  if (tile.meta_group_rank() % 2 == blockIdx.x % 2) {
    slots[rank_in_block()] = value_of(rank_in_block());
    tile.sync();
    CHECK(slots[rank_in_block() ^ (size - 1)] == value_of(rank_in_block() ^ (size - 1)));
    check_algorithms(tile, of_tile(size));
    CHECK(cg::tiled_partition<32>(tile).meta_group_size() == size / 32);
  }
  block.sync();
  done();
}

__global__ void partitions() {
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const unsigned lane = warp.thread_rank(), first = rank_in_block() - lane;
  const cg::coalesced_group thirds = cg::labeled_partition(warp, int(lane % 3));
  CHECK(thirds.size() == (lane % 3 == 2 ? 10 : 11));
  check_within_warp(thirds, {first + lane % 3, 3});
  warp.sync();

  const cg::coalesced_group halves = cg::binary_partition(warp, lane % 2);
  CHECK(halves.size() == 16);
  const cg::coalesced_group quarters = cg::binary_partition(halves, lane % 4 < 2);
  check_within_warp(quarters, {first + lane % 4, 4});
  warp.sync();

  const cg::coalesced_group tile = cg::tiled_partition(halves, 4);
  CHECK(tile.meta_group_rank() == lane / 8 && tile.meta_group_size() == 4);
  check_sync(tile, 4, {first + lane / 8 * 8 + lane % 2, 2});
  CHECK(cg::binary_partition(warp, true).size() == 32);
  done();
}

// Nothing promises which threads are coalesced, only that they came by the same branch.
__global__ void coalesced() {
  __shared__ int counter;
  __shared__ int takers[1024];
  takers[rank_in_block()] = counter = 0;
  __syncthreads();
  const unsigned branch = rank_in_block() % 3;
  if (branch == 0) {
    const cg::coalesced_group group = cg::coalesced_threads();
    CHECK(group.meta_group_rank() == 0 && group.meta_group_size() == 1 && group.all(rank_in_block() % 3 == 0));
    const int start = cg::invoke_one_broadcast(group, [&] { return atomicAdd(&counter, group.size()); });
    atomicAdd(&takers[start + group.thread_rank()], 1);
  } else if (branch == 1) {
    const cg::coalesced_group group = cg::coalesced_threads();
    CHECK(cg::reduce(group, branch, cg::plus<unsigned>()) == group.size());
  }
  __syncthreads();
  CHECK(takers[rank_in_block()] == (rank_in_block() < (cg::this_thread_block().size() + 2) / 3));
  done();
}

// On the CPU device, a volatile read suspends its thread in the middle of a reduction.
__global__ void operator_that_waits() {
  __shared__ volatile int zero;
  zero = 0;
  __syncthreads();
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  for (int round = 0; round < 3; ++round) {
    CHECK(cg::reduce(warp, round, [&](int a, int b) { return a + b + zero; }) == 32 * round);
  }
  done();
}

// The first thread to wait is not the first in its block.
__global__ void after_exits() {
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  if (warp.meta_group_rank() > 0) CHECK(cg::inclusive_scan(warp, 1u) == warp.thread_rank() + 1);
  done();
}

__device__ int source[100];

__global__ void copies() {
  __shared__ int whole[100], part[100];
  const cg::thread_block block = cg::this_thread_block();
  for (unsigned at = block.thread_rank(); at < 100; at += block.size()) source[at] = value_of(at), part[at] = 1000;
  block.sync();
  cg::memcpy_async(block, whole, source, sizeof whole);
  cg::memcpy_async(block, part, 100, source + 10, 30);
  cg::wait_prior<1>(block);
  for (int at = 0; at < 100; ++at) CHECK(whole[at] == value_of(at));
  cg::wait(block);
  for (int at = 0; at < 100; ++at) CHECK(part[at] == (at < 30 ? value_of(at + 10) : 1000));
  done();
}

__global__ void whole_grid(int* slots) {
  const cg::grid_group grid = cg::this_grid();
  const unsigned block = blockIdx.x + gridDim.x * blockIdx.y, block_size = blockDim.x * blockDim.y;
  const unsigned rank = block * block_size + rank_in_block(), size = gridDim.x * gridDim.y * block_size;
  CHECK(grid.is_valid() && grid.thread_rank() == rank && grid.size() == size && grid.num_threads() == size);
  CHECK(grid.block_rank() == block && grid.num_blocks() == size / block_size);
  CHECK(same(grid.dim_blocks(), gridDim) && same(grid.block_index(), blockIdx));
  for (unsigned round = 0; round < 3; ++round) {
    slots[rank] = value_of(rank + round);
    grid.sync();
    CHECK(slots[size - 1 - rank] == value_of(size - 1 - rank + round));
    if (round % 2 == 0) cg::sync(grid);
    else grid.barrier_wait(grid.barrier_arrive());
  }
  done();
}

int main() {
  const dim3 uneven(7, 3, 5), three_warps(4, 8, 3);
  RUN(blocks, 3, uneven);
  RUN(blocks, 1, 1);
  RUN(tiles<1>, 2, three_warps);
  RUN(tiles<4>, 2, three_warps);
  RUN(tiles<32>, 2, three_warps);
  RUN(wide_tiles<64>, 2, 192);
  RUN(wide_tiles<512>, 2, 1024);
  RUN(partitions, 2, three_warps);
  RUN(coalesced, 2, uneven);
  RUN(operator_that_waits, 2, three_warps);
  RUN(after_exits, 2, three_warps);
  RUN(copies, 1, uneven);

  const int threads = 2 * 2 * 10 * 5;
  int* slots = managed<int>(threads);
  void* arguments[] = {&slots};
  EXPECT(cudaLaunchCooperativeKernel((const void*)whole_grid, dim3(2, 2), dim3(10, 5), arguments, 0, 0) == cudaSuccess);
  expect_passed("whole_grid", threads);
  return verdict();
}
