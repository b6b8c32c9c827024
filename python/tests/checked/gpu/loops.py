"""Mistakes as they occur in training loops. `good` runs their twins, and correct programs that look like mistakes."""

import functools
import queue
import sys
import threading
import time

import cases
import torch
from torch import nn

bad = sys.argv[1] == "bad"
MIB = 1 << 20
MISTAKES, UNUSUAL = [], []


def mistake(function):
    MISTAKES.append(function)
    return function


def unusual(function):
    UNUSUAL.append(function)
    return function


def ready(*shape, value=1.0, dtype=torch.float32):
    tensor = torch.full(shape, value, dtype=dtype, device="cuda")
    torch.cuda.synchronize()
    return tensor


def pinned(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, pin_memory=True)


def streams():
    return torch.cuda.current_stream(), torch.cuda.Stream()


def busy():
    """Stands for about 10 ms of earlier work on the current stream."""
    torch.cuda._sleep(20_000_000)


def right(condition):
    assert bad or bool(condition), "a correct program gave a wrong result"


# This must stay first: the process has no side stream before it.
@mistake
def late_side_stream():
    weights, momentum, gradient = ready(4096), ready(4096), ready(4096)
    for _ in range(5000):
        momentum.lerp_(gradient, 0.1)
        weights.add_(momentum, alpha=-1e-4)
        gradient.copy_(weights)
    main, side = streams()
    if not bad:
        side.wait_stream(main)
    with torch.cuda.stream(side):
        checkpoint = weights.half()  # stream-race: late
    torch.cuda.synchronize()
    right(torch.equal(checkpoint, weights.half()))


@mistake
def prefetcher_waits_backwards():
    main, side = streams()
    batches, total = [pinned(64, 256).fill_(step) for step in range(3)], ready(64, 256, value=0)
    kept = []
    for batch in batches:
        with torch.cuda.stream(side):
            busy()
            kept.append(batch.to("cuda", non_blocking=True))
        if bad:
            side.wait_stream(main)
        else:
            main.wait_stream(side)
        total += kept[-1]  # stream-race: prefetcher
    torch.cuda.synchronize()
    right((total == 3).all())


@mistake
def double_buffer_overwritten():
    main, side = streams()
    layers, slots = [pinned(128, 128).fill_(1 / 128) for _ in range(4)], [ready(128, 128), ready(128, 128)]
    hidden, consumed = ready(8, 128), [torch.cuda.Event(), torch.cuda.Event()]
    for number, layer in enumerate(layers):
        slot = number % 2
        with torch.cuda.stream(side):
            if not bad:
                consumed[slot].wait()
            slots[slot].copy_(layer, non_blocking=True)  # stream-race: slots
        main.wait_stream(side)
        hidden = nn.functional.linear(hidden, slots[slot])
        consumed[slot].record()
    torch.cuda.synchronize()
    right((hidden == 1).all())


@mistake
def activations_offloaded_by_hooks():
    main, side = streams()
    inputs, spare = ready(MIB).requires_grad_(), [pinned(MIB) for _ in range(4)]
    kept = list(spare)

    def pack(tensor):
        host = spare.pop()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            busy()
            host.copy_(tensor.detach(), non_blocking=True)
        if not bad:
            tensor.record_stream(side)
        return host

    def unpack(host):
        torch.cuda.current_stream().wait_stream(side)
        return host.to("cuda", non_blocking=True)

    hidden = inputs + 1
    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        for _ in range(4):
            hidden = hidden.sin()  # reused-memory: hooks
    hidden.sum().backward()
    torch.cuda.synchronize()
    right((kept[-1] == 2).all())


@mistake
def custom_backward_does_not_join():
    side = torch.cuda.Stream()
    kept = []

    class Overlapped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, values):
            return values * 3

        @staticmethod
        def backward(ctx, gradient):
            current = torch.cuda.current_stream()
            side.wait_stream(current)
            with torch.cuda.stream(side):
                busy()
                result = gradient * 3
            kept.extend([gradient, result])
            if not bad:
                current.wait_stream(side)
            return result

    inputs = ready(4096).requires_grad_()
    loss = Overlapped.apply(inputs * 2).sum()
    loss.backward()  # stream-race: backward
    torch.cuda.synchronize()
    right((inputs.grad == 6).all())


@mistake
def cpu_optimizer_reads_gradients_early():
    main, side = streams()
    weights, master = ready(256, 256).requires_grad_(), pinned(256, 256).requires_grad_()
    master.grad = pinned(256, 256)
    optimizer = torch.optim.SGD([master], lr=1.0)
    (weights * 2).sum().backward()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        busy()
        master.grad.copy_(weights.grad, non_blocking=True)
    main.wait_stream(side)  # This holds up the stream, and not the host.
    if not bad:
        side.synchronize()
    optimizer.step()  # download-in-flight: gradients
    torch.cuda.synchronize()
    right((master == -2).all())


@mistake
def cpu_optimizer_steps_during_upload():
    weights, master, uploaded = ready(512, 1024), pinned(512, 1024).requires_grad_(), torch.cuda.Event()
    master.grad = torch.ones(512, 1024)
    optimizer = torch.optim.AdamW([master], lr=0.1, foreach=True)
    for _ in range(2):
        if not bad:
            uploaded.synchronize()
        optimizer.step()  # source-changed: upload
        busy()
        weights.copy_(master.detach(), non_blocking=True)
        uploaded.record()
    torch.cuda.synchronize()


@mistake
def event_on_the_wrong_stream():
    main, side = streams()
    left, product, result, done = ready(128, 128), ready(128, 128), ready(128, 128), torch.cuda.Event()
    with torch.cuda.stream(side):
        busy()
        torch.mm(left, left, out=product)
    done.record(main if bad else side)
    main.wait_event(done)
    torch.add(product, left, out=result)  # stream-race: event
    torch.cuda.synchronize()
    right((result == 129).all())


@mistake
def event_waited_before_it_is_recorded_again():
    main, side = streams()
    parts, joined, done = [ready(1000), ready(1000)], ready(2000), torch.cuda.Event()
    done.record(side)
    if bad:
        main.wait_event(done)
    with torch.cuda.stream(side):
        busy()
        parts[1].mul_(5)
        done.record()
    if not bad:
        main.wait_event(done)
    torch.cat(parts, out=joined)  # stream-race: stale
    torch.cuda.synchronize()
    right(joined.sum() == 6000)


@mistake
def foreach_average_overtaken_by_the_next_step():
    main, side = streams()
    weights, averages, gradients = ([ready(300 + at) for at in range(12)] for _ in range(3))
    for _ in range(2):
        if not bad:
            main.wait_stream(side)
        torch._foreach_add_(weights, gradients, alpha=-0.1)  # stream-race: foreach
        side.wait_stream(main)
        with torch.cuda.stream(side):
            busy()
            torch._foreach_lerp_(averages, weights, 0.01)
    torch.cuda.synchronize()


@mistake
def inference_thread_hands_over_too_soon():
    main, side = streams()
    features, results = ready(32, 512), queue.Queue()

    def serve():
        with torch.inference_mode(), torch.cuda.stream(side):
            busy()
            results.put((nn.functional.layer_norm(features, (512,)), side.record_event()))

    thread = threading.Thread(target=serve)
    thread.start()
    logits, done = results.get(timeout=20)
    if not bad:
        main.wait_event(done)
    with torch.inference_mode():
        scores = logits.softmax(-1)  # stream-race: thread
    thread.join()
    torch.cuda.synchronize()
    right((scores == 1 / 512).all())


@mistake
def numpy_ring_waits_for_the_wrong_lap():
    side, ring, seen = torch.cuda.Stream(), pinned(3, 2048), ready(6, 2048)
    view, events = ring.numpy(), []
    for step in range(6):
        age = 4 if bad else 3
        if step >= age:
            events[step - age].synchronize()
        view[step % 3] = step + 1  # The watchpoint may name this line too.
        with torch.cuda.stream(side):
            busy()
            seen[step].copy_(ring[step % 3], non_blocking=True)  # source-changed: ring
            events.append(side.record_event())
    torch.cuda.synchronize()
    right(seen[:, 0].tolist() == [1, 2, 3, 4, 5, 6])


@mistake
def large_batch_patched_by_numpy():
    batch = pinned(25 * MIB + 37, dtype=torch.uint8)
    view = batch.numpy()
    busy()
    on_gpu = batch.to("cuda", non_blocking=True)  # source-changed: patched
    if not bad:
        torch.cuda.current_stream().synchronize()
    view[-3:] = 255
    torch.cuda.synchronize()
    right(on_gpu.max() == 0)


@mistake
def large_batch_has_two_pages_swapped():
    """The XOR of all pages stays the same."""
    batch = pinned(2048, 1024)
    view = batch.numpy()
    view[700, 5], view[1900, 5] = 1, 2
    busy()
    on_gpu = batch.cuda(non_blocking=True)  # source-changed: swapped
    if not bad:
        torch.cuda.synchronize()
    view[[700, 1900]] = view[[1900, 700]]
    torch.cuda.synchronize()
    right(on_gpu[700, 5] == 1)


@mistake
def large_labels_masked_after_upload():
    tokens, other = pinned(1280, 4096, dtype=torch.int64), ready(4096)
    busy()
    on_gpu = tokens.cuda(non_blocking=True)
    for _ in range(50):
        other.mul_(1.01)
    if not bad:
        torch.cuda.synchronize()
    tokens[777, -1] = -100  # source-changed: labels
    torch.cuda.synchronize()
    right(on_gpu.min() == 0)


@mistake
def second_large_batch_hides_the_first():
    """Two 40 MiB uploads are pending at once, and the older one's source changes."""
    first, second = pinned(10 * MIB), pinned(10 * MIB)
    view = first.numpy()
    busy()
    one = first.cuda(non_blocking=True)  # source-changed: older
    two = second.cuda(non_blocking=True)
    total = one + two
    if not bad:
        torch.cuda.synchronize()
    view[5 * MIB + 1] = 1
    torch.cuda.synchronize()
    right(total.max() == 0)


@mistake
def loss_logged_after_the_wrong_synchronize():
    main, side = streams()
    values, logged = ready(4096), pinned(1)
    loss = values.mean()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        busy()
        logged.copy_(loss, non_blocking=True)
    (main if bad else side).synchronize()
    text = f"{logged.item():.1f}"  # download-in-flight: logged
    torch.cuda.synchronize()
    right(text == "1.0")


@mistake
def storage_resized_to_zero_while_in_use():
    side, gathered = torch.cuda.Stream(), ready(3 * MIB)
    with torch.cuda.stream(side):
        busy()
        peak = gathered.amax()
    if not bad:
        gathered.record_stream(side)
    gathered.untyped_storage().resize_(0)
    scratch = torch.full((3 * MIB,), 9.0, device="cuda")  # reused-memory: resized
    torch.cuda.synchronize()
    right(peak == 1 and scratch[0] == 9)


@unusual
def polling_instead_of_waiting():
    side, values, host = torch.cuda.Stream(), ready(5000), pinned(5000)
    with torch.cuda.stream(side):
        busy()
        host.copy_(values.mul_(2), non_blocking=True)
        done = side.record_event()
    while not done.query():
        time.sleep(0.001)
    right(host.numpy().sum() == 10000)
    values.add_(1)
    while not torch.cuda.current_stream().query():
        time.sleep(0.001)
    with torch.cuda.stream(side):
        right(values.sum().item() == 15000)


@unusual
def ordered_by_a_third_stream_and_by_item():
    (main, first), second = streams(), torch.cuda.Stream(priority=-1)
    values, unrelated, host = ready(4096), ready(1), pinned(4096)
    with torch.cuda.stream(first):
        host.copy_(values.mul_(2), non_blocking=True)
    second.wait_stream(first)
    main.wait_stream(second)
    values.add_(1)
    unrelated.item()
    right(host.sum() == 8192)
    with torch.cuda.stream(second):
        right(values.sum().item() == 3 * 4096)


@unusual
def only_the_shape_of_a_busy_tensor():
    side, values, host = torch.cuda.Stream(), ready(64, 64), pinned(64, 64)
    other = ready(64, 64, dtype=torch.float16)
    with torch.cuda.stream(side):
        busy()
        host.copy_(values.mul_(2), non_blocking=True)
    made = [torch.zeros_like(values), torch.rand_like(values), torch.full_like(values, 3), values.new_ones(7)]
    made += [other.type_as(values), other[0].expand_as(values) + 1, values.t().detach(), values.contiguous()]
    made += [torch.zeros_like(host), host.new_zeros(3), host.view(-1)[5:], host.is_pinned(), host.pin_memory()]
    torch.cuda.synchronize()


@unusual
def disjoint_parts_of_one_tensor():
    side = torch.cuda.Stream()
    numbers, square, wide, left = ready(999, dtype=torch.complex64), ready(64, 64), ready(64, 128), ready(64, 64)
    flat = ready(1001, value=1, dtype=torch.uint8)
    with torch.cuda.stream(side):
        numbers.real.mul_(2)
        square.diagonal().zero_()
        torch.mm(left, left, out=wide[:, :64])
        flat[:333].add_(1)
    numbers.imag.add_(1)
    square.diagonal(1).add_(1)
    torch.mm(left, left.t(), out=wide[:, 64:])
    flat[333:].zero_()
    torch.cuda.synchronize()
    right((wide == 64).all())


@unusual
def round_trip_with_no_host_wait():
    (main, down), up = streams(), torch.cuda.Stream()
    values, back, host = ready(MIB), ready(MIB), pinned(MIB)
    for _ in range(4):
        values.add_(1)
        down.wait_stream(main)
        with torch.cuda.stream(down):
            host.copy_(values, non_blocking=True)
        up.wait_stream(down)
        with torch.cuda.stream(up):
            back.copy_(host, non_blocking=True)
        main.wait_stream(up)
    torch.cuda.synchronize()
    right((back == 5).all())


@unusual
def temporary_and_pageable_sources():
    """The pinned allocator holds a dropped block until its copy ends, and a pageable source is read at the call."""
    total, pageable = ready(3000, value=0), torch.zeros(3000)
    busy()
    for step in range(40):
        total += torch.full((3000,), float(step)).pin_memory().cuda(non_blocking=True)
        total += pageable.fill_(step).cuda(non_blocking=True)
    right((total == 1560).all())


@unusual
def host_works_beside_pending_copies():
    values, arena = ready(1001), pinned(4, 1001)
    view = arena.numpy()
    busy()
    arena[1].copy_(values, non_blocking=True)
    uploaded = arena[3].cuda(non_blocking=True)
    view[0] = 7
    arena[2].add_(1)
    right(view[0].sum() == 7007 and view[3].sum() == 0 and arena[3].clone().max() == 0)
    torch.cuda.synchronize()
    right(view[1].sum() == 1001 and uploaded.max() == 0)


@unusual
def joins_instead_of_record_stream():
    main, side = streams()
    total = ready(MIB, value=0)
    for step in range(8):
        scratch = torch.full((MIB,), float(step), device="cuda")
        side.wait_stream(main)
        with torch.cuda.stream(side):
            total.add_(scratch)
        del scratch
        unused = torch.empty(MIB, device="cuda")  # It may get the same block, but nothing touches it before the join.
        main.wait_stream(side)
        unused.zero_()
        del unused
    right((total == 28).all())


@unusual
def another_thread_does_the_waiting():
    values, host, jobs, sums = ready(8192), pinned(4, 8192), queue.Queue(), []

    def write_out():
        for _ in range(4):
            row, done = jobs.get(timeout=20)
            done.synchronize()
            sums.append(float(row.numpy().sum()))

    thread = threading.Thread(target=write_out)
    thread.start()
    for row in host:
        row.copy_(values.add_(1), non_blocking=True)
        done = torch.cuda.Event(blocking=True)
        done.record()
        jobs.put((row, done))
    thread.join()
    right(sums == [8192.0 * factor for factor in (2, 3, 4, 5)])


@unusual
def two_streams_share_a_model_in_eval():
    """Batch normalization only reads its statistics here."""
    model = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.LayerNorm(32)).cuda().eval()
    inputs, outputs = ready(8, 32), []
    for context in (torch.no_grad, torch.inference_mode):
        for stream in streams():
            with context(), torch.cuda.stream(stream):
                outputs.append(model(inputs))
    torch.cuda.synchronize()
    right(all(torch.allclose(outputs[0], output, atol=1e-4) for output in outputs))


def from_an_empty_cache(case):
    """That makes the allocator's reuse of blocks predictable."""
    return functools.wraps(case)(lambda: (torch.cuda.empty_cache(), case()))


cases.run(map(from_an_empty_cache, MISTAKES if bad else MISTAKES + UNUSUAL), sys.argv[2:])
