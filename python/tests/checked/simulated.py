"""A GPU for CPU PyTorch: tensors in the test driver's managed memory, and a launch or a copy for each operation."""

import contextlib
import ctypes

import cuda
import torch
from _cuferry_hook import gpu
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves, tree_map_only

BYTES = 64 << 20

cuda.start()
main, side, collectives = 0, cuda.stream(), cuda.stream()
_arena, _idle = cuda.make("cuMemAllocManaged", BYTES, 1), cuda.kernel("spin_for")
_streams, _freed, _used = [main], [], 0


def _at(address, like):
    memory = (ctypes.c_char * max(like.nbytes, 8)).from_address(address)
    return torch.frombuffer(memory, dtype=like.dtype)[: like.numel()].view(like.shape).detach().copy_(like)


def _holds(tensor):
    return tensor.is_sparse or _arena <= tensor.data_ptr() < _arena + BYTES


def _allocate(like):
    global _used
    if _freed:
        return _at(_freed.pop(), like)
    address, _used = _arena + _used, _used + (like.nbytes // 512 + 1) * 512
    return _at(address, like)


@_disable_current_modes()
def ones(*shape):
    return _allocate(torch.ones(shape))


@_disable_current_modes()
def pinned(count):
    """As in PyTorch, the allocation is rounded up to a power of two."""
    return _at(cuda.make("cuMemHostAlloc", 4 << (count - 1).bit_length(), 0), torch.zeros(count))


def drop(tensor):
    """The next new tensor gets its memory."""
    _freed.append(tensor.data_ptr())


def launch():
    cuda.launch(_idle, _streams[-1], 0)


def synchronize():
    cuda.call("cuCtxSynchronize")


@contextlib.contextmanager
def stream(handle):
    _streams.append(handle)
    yield
    _streams.pop()


class _Device(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        tensors = [it for it in tree_leaves((arguments, keywords)) if isinstance(it, torch.Tensor)]
        if operator.is_view or not any(map(_holds, tensors)):
            return operator(*arguments, **keywords)
        if operator is torch.ops.aten.copy_.default and arguments[2:] == (True,):
            target, source = tensors
            cuda.call("cuMemcpyAsync", target.data_ptr(), source.data_ptr(), source.nbytes, _streams[-1])
            return target
        if operator.namespace == "c10d":
            cuda.wait_stream(collectives, _streams[-1])
            cuda.launch(_idle, collectives, 0)
        elif operator is not torch.ops.aten.empty_like.default:
            launch()
        result = operator(*arguments, **keywords)
        return tree_map_only(torch.Tensor, lambda it: it if _holds(it) else _allocate(it), result)


def enter():
    """Puts the device on this thread, beneath the hook's mode, where PyTorch's CUDA kernels would be."""
    cuda.start()
    with _pop_mode_temporarily():
        torch._C._push_on_torch_dispatch_stack(_Device())


def leave():
    with _pop_mode_temporarily():
        torch._C._pop_torch_dispatch_stack(None)


gpu.is_started, gpu.holds = lambda: True, _holds
gpu.is_alone_on_host = lambda it: not _holds(it) and it.untyped_storage().nbytes() == it.nbytes
enter()
