"""Mistakes with PyTorch on a GPU, or with `good` their twins."""

import multiprocessing
import sys
import threading

import cases
import numpy
import torch
from torch import nn

bad = sys.argv[1] == "bad"
MISTAKES = []


def mistake(function):
    MISTAKES.append(function)
    return function


def ones(*shape):
    tensor = torch.ones(shape, device="cuda")
    torch.cuda.synchronize()
    return tensor


def pinned(count):
    return torch.zeros(count, pin_memory=True)


def order(later, earlier):
    if not bad:
        later.wait_stream(earlier)


def wait():
    if not bad:
        torch.cuda.synchronize()


@torch.library.custom_op("custom::bump", mutates_args=["counts"])
def bump(counts: torch.Tensor) -> None:
    counts.add_(1)


@mistake
def product_of_an_unfinished_input():
    matrix = ones(256, 256)
    doubled = matrix * 2  # earlier: product
    order(side, main)
    with torch.cuda.stream(side):
        return doubled @ matrix  # stream-race: product


@mistake
def convolution_of_an_unfinished_upload():
    layer, images, staged = nn.Conv2d(4, 4, 3).cuda(), ones(1, 4, 16, 16), pinned(1024)
    with torch.cuda.stream(side):
        images.view(-1).copy_(staged, non_blocking=True)  # earlier: convolution
    order(main, side)
    return layer(images)  # stream-race: convolution


@mistake
def event_recorded_too_soon():
    values, done = ones(1024), torch.cuda.Event()
    with torch.cuda.stream(side):
        done.record()
        values.exp_()  # earlier: event
        if not bad:
            done.record()
    done.wait()
    return values.sum()  # stream-race: event


@mistake
def gradient_used_before_backward_ends():
    weights, inputs = ones(1024).requires_grad_(), ones(1024)
    with torch.cuda.stream(side):
        (weights * inputs).sum().backward()  # earlier: gradient
    order(main, side)
    return weights.grad * 2  # stream-race: gradient


@mistake
def weights_offloaded_during_a_step():
    layer, saved = nn.Linear(32, 32, bias=False).cuda(), pinned(1024)
    optimizer = torch.optim.SGD(layer.parameters())
    layer(ones(32)).sum().backward()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        saved.copy_(layer.weight.detach().view(-1), non_blocking=True)  # earlier: step
    order(main, side)
    optimizer.step()  # stream-race: step


@mistake
def custom_operation():
    counts = ones(1024)
    with torch.cuda.stream(side):
        bump(counts)  # earlier: custom
    order(main, side)
    return counts + 1  # stream-race: custom


@mistake
def overlapping_halves():
    values = ones(1024)
    with torch.cuda.stream(side):
        values[:512].mul_(2)  # earlier: halves
    values[511 if bad else 512 :].add_(1)  # stream-race: halves


@mistake
def interleaved_columns():
    matrix = ones(64, 64)
    with torch.cuda.stream(side):
        matrix[:, ::2].add_(1)  # earlier: columns
    matrix.t()[2 if bad else 3].mul_(2)  # stream-race: columns


@mistake
def indexed_rows():
    cache, row, rows = ones(4, 64), ones(1, 64), torch.tensor([[0], [1]]).cuda()
    with torch.cuda.stream(side):
        cache.index_copy_(0, rows[0], row)  # earlier: rows
    return cache.sum() if bad else cache.index_copy_(0, rows[1], row)  # stream-race: rows


@mistake
def scalar_read_early():
    values = ones(1024)
    with torch.cuda.stream(side):
        total = values.sum()  # earlier: scalar
    order(main, side)
    return total.item()  # stream-race: scalar


@mistake
def batch_dropped_while_in_use():
    staged = pinned(3 << 20)
    with torch.cuda.stream(side):
        batch = staged.cuda(non_blocking=True)
    main.wait_stream(side)
    total = batch.sum()  # earlier: batch
    if not bad:
        batch.record_stream(main)
    del batch
    with torch.cuda.stream(side):
        return total, staged.cuda(non_blocking=True)  # reused-memory: batch


@mistake
def input_dropped_while_in_use():
    torch.cuda.empty_cache()
    values = ones(5 << 20)
    with torch.cuda.stream(side):
        total = values.sum()  # earlier: input
    if not bad:
        values.record_stream(side)
    del values
    return total, torch.zeros(5 << 20, device="cuda")  # reused-memory: input


@mistake
def host_sums_a_download():
    result = ones(1 << 20).to("cpu", non_blocking=True)  # earlier: sum
    wait()
    return result.sum()  # download-in-flight: sum


@mistake
def numpy_reads_a_download():
    result = ones(4096).to("cpu", non_blocking=True)  # earlier: numpy
    wait()
    return result.numpy().max()  # download-in-flight: numpy


@mistake
def small_download_listed():
    result = ones(3).to("cpu", non_blocking=True)  # earlier: small
    wait()
    return result.tolist()  # download-in-flight: small


@mistake
def small_downloads_joined():
    results = [ones(100).to("cpu", non_blocking=True).numpy()]  # earlier: joined
    wait()
    return numpy.concatenate(results)  # download-in-flight: joined


@mistake
def host_refills_a_part():
    staging, batch = pinned(1024), ones(512)
    batch.copy_(staging[:512], non_blocking=True)  # earlier: refill
    staging[512:].fill_(1)
    wait()
    staging[:512].copy_(torch.ones(512))  # source-changed: refill


@mistake
def numpy_refills_a_source():
    staging, batch = pinned(1024), ones(1024)
    batch.copy_(staging, non_blocking=True)  # earlier: array
    wait()
    staging.numpy()[:] = 1  # source-changed: array
    torch.cuda.synchronize()


@mistake
def in_a_thread():
    def work():
        with torch.cuda.stream(side if bad else main):
            shared.neg_()  # stream-race: thread

    shared = ones(1024) + 1  # earlier: thread
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def child():
    values, other = ones(1024), torch.cuda.Stream()
    values.add_(1)  # earlier: child
    order(other, torch.cuda.current_stream())
    with torch.cuda.stream(other):
        values.mul_(2)  # stream-race: child
    torch.cuda.synchronize()


@mistake
def in_a_child_process():
    process = multiprocessing.get_context("spawn").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    cases.run(MISTAKES, sys.argv[2:])
