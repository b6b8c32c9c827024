"""Prints the outcome of a workload: with the hook's dispatch mode, with that mode failing, and without it."""

import gc
import hashlib
import queue
import sys
import threading

import torch
from _cuferry_hook import checker, gpu, places, tensors
from torch.utils._python_dispatch import _disable_current_modes


class Calls(torch.overrides.TorchFunctionMode):
    def __init__(self):
        self.names = []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        self.names.append(function.__name__)
        return function(*arguments, **(keywords or {}))


library = torch.library.Library("custom", "DEF")
library.define("square(Tensor matrix) -> Tensor")
library.impl("square", lambda matrix: matrix @ matrix, "CPU")


class Image(torch.Tensor):
    pass


def inner_calls():
    """These operations' own calls need dispatch keys that a mode turns off, or pass it a wrapped number."""
    real, waves = torch.randn(4, 4), torch.randn(4, 4, dtype=torch.cfloat)
    results = [torch.linalg.pinv(waves), torch.jit.trace(lambda x: x * 2 + 1, real)(real)]
    with torch.autocast("cpu"):
        results += [torch.ops.custom.square(real), torch.cdist(real, real, compute_mode="use_mm_for_euclid_dist")]
        with torch.inference_mode():
            results += [torch.fft.hfft(waves), torch.linalg.vecdot(waves, waves), torch.linalg.matrix_power(real, 3)]
    return results


def other_formulas():
    """PyTorch chooses how to compute these by whether there is a mode."""
    matrix = torch.rand(12, 12)
    results = [torch.linalg.svdvals(matrix), torch.linalg.eigvalsh(matrix), torch.linalg.cond(matrix)]
    matrix.requires_grad_()
    for product in matrix.prod(), matrix.prod(1), matrix.cumprod(0):
        results += torch.autograd.grad(product.sum(), matrix)
    return results


def workload():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = torch.nn.Sequential(torch.nn.Embedding(10, 16), layer, torch.nn.Linear(16, 10))
    optimizer, tokens = torch.optim.AdamW(model.parameters(), foreach=True), torch.randint(10, (4, 6))
    for _ in range(3):
        with torch.autocast("cpu"):
            loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
    with torch.inference_mode():
        results = [loss, *model.parameters(), model.eval()(tokens)]
    with Calls() as calls:
        results.append(torch.eye(3).to_sparse().mul(2).to_dense())

    results += [*inner_calls(), *other_formulas(), Image([1.0, 2.0]), Image(torch.ones(2))]

    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.sin() + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    results += [compiled(torch.ones(4)), torch.cond(torch.tensor(True), torch.cos, torch.sin, (torch.ones(4),))]
    try:
        torch.ones(2) + torch.ones(3)
    except RuntimeError as error:
        message = str(error)
    digest = hashlib.sha256(repr([it.tolist() for it in results]).encode()).hexdigest()
    return digest, len(graphs), calls.names, message


def place_on_autograds_thread():
    """For a GPU, a thread with no Python frames works while the caller of `backward` waits in the engine."""
    found, waiting, done = [], queue.SimpleQueue(), queue.SimpleQueue()
    thread = threading.Thread(
        target=lambda: (waiting.get(), found.append(places.of("aten::mul", None)), done.put(None))
    )
    thread.start()
    leaf = torch.ones(1, requires_grad=True)
    # These hooks are C code, so they hold up the engine without adding a frame.
    leaf.register_post_accumulate_grad_hook(waiting.put)
    leaf.register_post_accumulate_grad_hook(done.get)
    with _disable_current_modes():
        torch.autograd.backward(leaf, torch.ones(1))
    thread.join()
    return found[0]


def broken(*arguments):
    raise RuntimeError("the hook has a fault")


begun, begin = [], checker.begin
checker.begin = lambda place, words: begun.append(place) or begin(place, words)
gpu.is_started, gpu.holds = lambda: True, lambda tensor: True
torch.ones(1)
assert "torch._dynamo" not in sys.modules
collecting, frames = [], sys._current_frames
sys._current_frames = lambda: collecting.append(gc.isenabled()) or frames()
assert b" in place_on_autograds_thread\n" in place_on_autograds_thread()
assert collecting == [False] and gc.isenabled()

print(workload())
assert any(place.startswith(b"aten::embedding_dense_backward\n") for place in begun)
tensors._words = places.of = broken
print(workload())
with _disable_current_modes():
    print(workload())

# The mode is still there, until the program names a tensor.
assert torch._C._len_torch_dispatch_stack() == 1
assert torch.ones(2, 3).refine_names("rows", "columns").sum("rows").names == ("columns",)
