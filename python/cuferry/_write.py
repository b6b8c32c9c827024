"""Writing tensors to their places in open files."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cuferry import _devices, _native, _tensors
from cuferry._progress import Advance

if TYPE_CHECKING:
    import torch

# A file system lets one thread at a time write a file. This many files at once come near the memory's limit.
FILES_AT_ONCE = 8
# Many threads can fill a mapping of one file, but no quicker than they write this many files.
_MOST_MAPPED_FILES = 3
# How much is written between looks at the progress bar and at Ctrl-C.
STEP_BYTES = 512 << 20
# A tensor that is not flat is copied into C order on its device: about this much in a step,
_SCRATCH_BYTES = 32 << 20
# in parts of at most this size.
_PART_BYTES = 8 << 20


class Span(NamedTuple):
    """Tensors whose elements go end to end in C order, from byte `offset` of a file."""

    offset: int
    tensors: Sequence[torch.Tensor]


class _Part(NamedTuple):
    """Flat memory for a file's span of that number. Holding the tensor keeps PyTorch from recycling it."""

    fd: int
    span: int
    offset: int
    tensor: torch.Tensor
    is_scratch: bool


def reserve(sizes: Mapping[int, int]) -> None:
    """Allocates each file's first bytes, so that a full disk shows before any work is done."""
    for fd, size in sizes.items():
        _native.call("cuferry_reserve", fd, ctypes.c_uint64(size), ctypes.c_bool(len(sizes) <= _MOST_MAPPED_FILES))


def write_bytes(fd: int, offset: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written


def write(
    files: Mapping[int, Sequence[Span]], advance: Advance, durable: bool, checksums: bool = False
) -> dict[int, list[int]]:
    """Writes to all the files at once. Gives each file's list of its spans' CRC-32s, or of zeros.

    `durable` only says that the caller will sync the files.
    """
    sums = {fd: [0] * len(spans) for fd, spans in files.items()}
    queues = [_parts(fd, spans) for fd, spans in files.items()]
    while queues:
        shares = [_take(queue, len(queues)) for queue in queues]
        queues = [queue for queue, share in zip(queues, shares, strict=True) if share]
        advance(_run_step([part for share in shares for part in share], durable, sums if checksums else None))
        # Otherwise two steps' scratch memory would be held at once.
        del shares
    return sums


def _parts(fd: int, spans: Sequence[Span]) -> Iterator[_Part]:
    for span, (offset, tensors) in enumerate(spans):
        for view in (view for tensor in tensors for view in _views(tensor.detach())):
            is_flat = _tensors.is_flat(view)
            yield _Part(fd, span, offset, view if is_flat else _flat_copy(view), not is_flat)
            offset += view.nbytes


def _views(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    if tensor.nbytes > (STEP_BYTES // FILES_AT_ONCE if _tensors.is_flat(tensor) else _PART_BYTES):
        for half in _tensors.halves(tensor):
            yield from _views(half)
    elif tensor.numel():
        yield tensor


def _flat_copy(view: torch.Tensor) -> torch.Tensor:
    import torch

    view = _tensors.copyable(view)
    device = view.device if _devices.is_reachable(view.device) else "cpu"
    return torch.empty(view.shape, dtype=view.dtype, device=device).copy_(view)


def _take(queue: Iterator[_Part], files: int) -> list[_Part]:
    """One file's share of a step."""
    share, size, scratch = [], 0, 0
    for part in queue:
        share.append(part)
        size, scratch = size + part.tensor.nbytes, scratch + part.tensor.nbytes * part.is_scratch
        if size * files >= STEP_BYTES or scratch * files >= _SCRATCH_BYTES:
            break
    return share


def _run_step(parts: list[_Part], durable: bool, sums: dict[int, list[int]] | None) -> int:
    if not parts:
        return 0
    extents, count = (_native.Extent * len(parts))(), ctypes.c_size_t(len(parts))
    for at, (fd, _, offset, tensor, _) in enumerate(parts):
        extents[at] = _native.Extent(fd, _devices.ordinal(tensor.device), tensor.data_ptr(), offset, tensor.nbytes)
    # The library uses streams of its own, and has finished with the memory when it returns.
    _devices.wait_for({part.tensor.device for part in parts if part.is_scratch})
    _native.call("cuferry_write", extents, count, ctypes.c_bool(durable))
    if sums is not None:
        for part, checksum in zip(parts, _native.call("cuferry_checksums", extents, count), strict=True):
            pair = ctypes.c_uint32(sums[part.fd][part.span]), ctypes.c_uint32(checksum)
            sums[part.fd][part.span] = _native.call(
                "cuferry_join_checksums", *pair, ctypes.c_uint64(part.tensor.nbytes)
            )
    return sum(part.tensor.nbytes for part in parts)
