"""All that the hook knows of CUDA. Streams are not here, because the checker sees each launch's own."""

from collections.abc import Callable
from operator import attrgetter

import torch

holds: Callable[[torch.Tensor], bool] = attrgetter("is_cuda")


def is_started() -> bool:
    """False in a process that computes on the CPU alone, and in a forked worker."""
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def is_alone_on_host(tensor: torch.Tensor) -> bool:
    """Whether it is all that there is of a block from PyTorch's own allocator."""
    if not tensor.is_cpu:
        return False
    storage = tensor.untyped_storage()
    return storage.resizable() and storage.nbytes() == tensor.nbytes
