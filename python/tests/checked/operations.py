"""Mistakes with PyTorch's operations, or with `good` their twins."""

import ctypes
import inspect
import sys
import threading

import simulated as gpu
import torch
import torch.distributed as dist
from cuda import wait_stream
from simulated import main, side
from torch.testing._internal.distributed.fake_pg import FakeStore

bad = sys.argv[1] == "bad"
library = torch.library.Library("custom", "DEF")
library.define("bump(Tensor(a!) counts) -> ()")
library.impl("bump", lambda counts: None, "CPU")


def missing_wait_stream():
    weights, offloaded = gpu.ones(1024), gpu.pinned(1024)
    with gpu.stream(side):
        weights.copy_(offloaded, non_blocking=True)  # earlier: upload
    torch.zeros_like(weights.t())
    if not bad:
        wait_stream(main, side)
    return weights * 2  # stream-race: upload


def download_of_a_result():
    result, saved = gpu.ones(1024) * 2, gpu.pinned(1024)  # earlier: result
    if not bad:
        wait_stream(side, main)
    with gpu.stream(side):
        saved.copy_(result, non_blocking=True)  # stream-race: result


def interleaved_views():
    matrix = gpu.ones(16, 16)
    with gpu.stream(side):
        matrix[:, ::2].add_(1)  # earlier: views
    matrix.t()[2 if bad else 3].mul_(2)  # stream-race: views


def indexed_rows():
    cache, rows, row = gpu.ones(4, 4), torch.tensor([[0], [1]]), gpu.ones(1, 4)
    with gpu.stream(side):
        cache.index_copy_(0, rows[0], row)  # earlier: rows
    return cache.sum() if bad else cache.index_copy_(0, rows[1], row)  # stream-race: rows


def missing_record_stream():
    weights, other, saved = gpu.ones(1024), gpu.ones(1024), gpu.pinned(1024)
    with gpu.stream(side):
        saved.copy_(weights, non_blocking=True)  # earlier: dropped
    if bad:
        gpu.drop(weights)
    return other + 1  # reused-memory: dropped


def upload_into_reused_memory():
    batch, staged = gpu.ones(1024), gpu.pinned(1024)
    batch.sum()  # earlier: prefetch
    gpu.drop(batch)
    with gpu.stream(side):
        following = torch.empty_like(batch)
        if not bad:
            wait_stream(side, main)
        following.copy_(staged, non_blocking=True)  # reused-memory: prefetch


def pinned_buffer_refilled():
    staging, batch = gpu.pinned(1024), gpu.ones(1024)
    batch.copy_(staging, non_blocking=True)  # earlier: staging
    staging.sum()
    if not bad:
        gpu.synchronize()
    staging[512:].fill_(1)  # source-changed: staging


def predictions_read_early():
    predictions = gpu.pinned(4096)
    predictions[8:16].copy_(gpu.ones(8), non_blocking=True)  # earlier: predictions
    predictions[16:].sum()
    if not bad:
        gpu.synchronize()
    return predictions[12].item()  # download-in-flight: predictions


def list_made_early():
    predictions = gpu.pinned(4096)
    predictions.copy_(gpu.ones(4096), non_blocking=True)  # earlier: list
    if not bad:
        gpu.synchronize()
    return predictions.tolist()  # download-in-flight: list


def padded_download_copied_early():
    """The C library's reads hit no watchpoint."""
    predictions = gpu.pinned(100)
    predictions.copy_(gpu.ones(100), non_blocking=True)  # earlier: padded
    if not bad:
        gpu.synchronize()
    return ctypes.string_at(predictions.data_ptr() + 128, 64)  # download-in-flight: padded


def backward_pass():
    weights, inputs, ones = gpu.ones(8).requires_grad_(), gpu.ones(8), gpu.ones(8)
    (weights * inputs).backward(ones)  # earlier: backward
    if not bad:
        wait_stream(side, main)
    with gpu.stream(side):
        ones.zero_()  # stream-race: backward


def custom_operation():
    counts = gpu.ones(8)
    with gpu.stream(side):
        torch.ops.custom.bump(counts)  # earlier: custom
    if not bad:
        wait_stream(main, side)
    return counts + 1  # stream-race: custom


def collective():
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    gradients = gpu.ones(8)
    dist.all_reduce(gradients, async_op=True)  # earlier: collective
    if not bad:
        wait_stream(main, gpu.collectives)
    return gradients / 2  # stream-race: collective


def gather_in_place():
    """A rank's own part stays as it is, so it may be read meanwhile."""
    gathered = gpu.ones(16)
    dist.all_gather_into_tensor(gathered, gathered[:8], async_op=True)
    return gathered[:8] * 2


def another_thread():
    def work():
        gpu.enter()
        with gpu.stream(side if bad else main):
            shared.neg_()  # stream-race: thread
        gpu.leave()

    shared = gpu.ones(8) + 1  # earlier: thread
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def unknown_work():
    """It is never a finding, whatever it may do."""
    dense, sparse = gpu.ones(4, 4), torch.eye(4).to_sparse()
    with gpu.stream(side):
        dense.add_(sparse)
        gpu.launch()
    return dense + 1


for case in [it for it in globals().values() if inspect.isfunction(it) and it.__module__ == __name__]:
    case()
    gpu.synchronize()
