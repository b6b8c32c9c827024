"""Filling tensors from a file: PyTorch allocates them, and the native library reads into them."""

from __future__ import annotations

import ctypes
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cuferry import _devices, _native, _tensors
from cuferry._progress import Advance

if TYPE_CHECKING:
    import torch

# How much is read between looks at the progress bar and at Ctrl-C. Each step also drains the pipeline.
STEP_BYTES = 512 << 20
# Data that must be converted or rearranged passes through scratch memory on its device: this much in a step,
_SCRATCH_BYTES = 128 << 20
# in parts of at most this size.
_PART_BYTES = 32 << 20
# This bounds the table of a step's pieces.
_MOST_RUNS = 1 << 16
# The disk reads whole pages, so a shorter gap costs less to read than to skip.
_GAP_BYTES = 4096
# PyTorch serves tensors up to this size from a pool of their own, and rounds every size up to the other.
_SMALL_TENSOR_BYTES = 1 << 20
_ROUNDING_BYTES = 512


class Stored(NamedTuple):
    """A tensor in a file, as a view on the meta device whose storage begins at byte `start`."""

    start: int
    view: torch.Tensor


class _Part(NamedTuple):
    """A source is a run of `run` elements in the file for each index of its first `outer` axes."""

    source: Stored
    target: torch.Tensor
    outer: int
    run: int
    runs: int
    # The bytes of all the runs.
    size: int
    needs_scratch: bool


def load(
    fd: int,
    path: Path,
    sources: Sequence[Stored],
    device: torch.device,
    advance: Advance,
    dtype: torch.dtype | None = None,
) -> list[torch.Tensor]:
    """New tensors on any device, which are complete on return. Floating ones are converted to `dtype`."""
    import torch

    if device.type == "meta":
        return [_empty_like(source.view, device, dtype) for source in sources]
    first_stop = device if device.type == "cuda" else torch.device("cpu")
    tensors: list[torch.Tensor] = []
    with _devices.loading_to(device, path):
        for group in _groups(sources):
            targets = _allocate([source.view for source in group], first_stop, dtype)
            fill(fd, path, zip(group, targets, strict=True), advance)
            tensors += [target.to(device) for target in targets]
    return tensors


def fill(fd: int, path: Path, copies: Iterable[tuple[Stored, torch.Tensor]], advance: Advance) -> None:
    """Copies each source to its target, as `copy_` would. The targets are on the host, or all on the current GPU."""
    step: list[_Part] = []
    size = scratch = runs = 0
    for part in (part for source, target in copies for part in _parts(source, target)):
        more_scratch = part.size if part.needs_scratch else 0
        if step and (size + part.size > STEP_BYTES or scratch + more_scratch > _SCRATCH_BYTES or runs >= _MOST_RUNS):
            _run_step(fd, path, step, advance)
            step, size, scratch, runs = [], 0, 0, 0
        step.append(part)
        size, scratch, runs = size + part.size, scratch + more_scratch, runs + part.runs
    if step:
        _run_step(fd, path, step, advance)


def _groups(sources: Sequence[Stored]) -> Iterator[list[Stored]]:
    """Runs of whole tensors that fit in a step, or else single tensors."""
    group: list[Stored] = []
    size = 0
    for source in sources:
        if group and size + source.view.nbytes > STEP_BYTES:
            yield group
            group, size = [], 0
        group.append(source)
        size += source.view.nbytes
    if group:
        yield group


def _allocate(views: list[torch.Tensor], device: torch.device, dtype: torch.dtype | None) -> list[torch.Tensor]:
    import torch

    sizes = [view.numel() * _converted(view.dtype, dtype).itemsize for view in views]
    large = [size + -size % _ROUNDING_BYTES for size in sizes if size > _SMALL_TENSOR_BYTES]
    if device.type == "cuda" and len(large) > 1:
        # This leaves one block in PyTorch's cache for them all, and saves a cudaMalloc for each.
        torch.empty(sum(large), dtype=torch.uint8, device=device)
    return [_empty_like(view, device, dtype) for view in views]


def _empty_like(view: torch.Tensor, device: torch.device, dtype: torch.dtype | None) -> torch.Tensor:
    import torch

    return torch.empty(view.shape, dtype=_converted(view.dtype, dtype), device=device)


def _converted(stored: torch.dtype, wanted: torch.dtype | None) -> torch.dtype:
    # PyTorch cannot convert packed pairs.
    return stored if wanted is None or not stored.is_floating_point or str(stored).endswith("_x2") else wanted


def _parts(source: Stored, target: torch.Tensor) -> Iterator[_Part]:
    view = source.view
    if view.numel() == 0:
        return
    if not view.is_contiguous():
        # In the order of the file, the last axes are those that can share a run.
        order = sorted(range(view.dim()), key=view.stride, reverse=True)
        view, target = view.permute(order), target.permute(order)
    outer, run, is_dense = _find_run(view)
    needs_scratch = not (is_dense and view.itemsize == target.itemsize and _tensors.is_flat(target))
    runs = math.prod(view.shape[:outer]) if outer else 1
    size = runs * run * view.itemsize
    if size <= (_PART_BYTES if needs_scratch else STEP_BYTES) and runs <= _MOST_RUNS:
        yield _Part(Stored(source.start, view), target, outer, run, runs, size, needs_scratch)
        return
    for half, its_target in zip(_tensors.halves(view), _tensors.halves(target), strict=True):
        yield from _parts(Stored(source.start, half), its_target)


def _find_run(view: torch.Tensor) -> tuple[int, int, bool]:
    """How many axes lie outside the longest run that is worth one read, its length, and whether it has no gaps."""
    if view.is_contiguous():
        return 0, view.numel(), True
    run, is_dense = 1, True
    for axis in reversed(range(view.dim())):
        length, stride = view.size(axis), view.stride(axis)
        if length > 1 and (stride - run) * view.itemsize >= _GAP_BYTES:
            return axis + 1, run, is_dense
        is_dense &= length == 1 or stride == run
        run += (length - 1) * stride
    return 0, run, is_dense


def _run_step(fd: int, path: Path, parts: list[_Part], advance: Advance) -> None:
    device = parts[0].target.device
    landings = [
        _scratch_for(part) if part.needs_scratch else part.target.view(part.source.view.dtype) for part in parts
    ]
    table = array("Q")
    for part, landing in zip(parts, landings, strict=True):
        address, size = landing.data_ptr(), part.run * landing.itemsize
        for at, offset in enumerate(_offsets(part)):
            table.extend((address + at * size, offset, size))
    pieces = (_native.Piece * (len(table) // 3)).from_buffer(table)
    # The library waits for the stream, where the last user of memory that PyTorch has recycled may still be running.
    count, stream = ctypes.c_size_t(len(pieces)), ctypes.c_size_t(_devices.current_stream(device))
    try:
        _native.call("cuferry_fill", fd, pieces, count, _devices.ordinal(device), stream)
    except _native.NativeError as error:
        raise OSError(f"cannot load {path}: {error}") from None

    unfinished = [
        (part, landing)
        for part, landing in zip(parts, landings, strict=True)
        if part.needs_scratch or landing.dtype != part.target.dtype
    ]
    for part, landing in unfinished:
        (_leave_scratch if part.needs_scratch else _convert_in_place)(part.target, landing)
    if unfinished:
        _devices.wait_for([device])
    advance(sum(part.source.view.nbytes for part in parts))


def _leave_scratch(target: torch.Tensor, landing: torch.Tensor) -> None:
    if target.dtype == landing.dtype and not target.is_neg():
        target, landing = _tensors.copyable(target), _tensors.copyable(landing)
    target.copy_(landing)


def _convert_in_place(target: torch.Tensor, landing: torch.Tensor) -> None:
    """The two are the same flat memory, as dtypes of one width."""
    length = _PART_BYTES // target.itemsize
    parts, stored_parts = (it.view(-1).split(length) for it in (target, landing))  # type: ignore[no-untyped-call]
    for part, stored in zip(parts, stored_parts, strict=True):
        part.copy_(stored.to(part.dtype))


def _scratch_for(part: _Part) -> torch.Tensor:
    """Memory for the part's runs end to end, viewed as its source."""
    import torch

    view = part.source.view
    outer = [part.run * math.prod(view.shape[axis + 1 : part.outer]) for axis in range(part.outer)]
    memory = torch.empty(part.runs * part.run, dtype=view.dtype, device=part.target.device)
    return memory.as_strided(view.shape, [*outer, *view.stride()[part.outer :]])


def _offsets(part: _Part) -> list[int]:
    """Where each run begins in the file."""
    start, view = part.source
    offsets = [start + int(view.storage_offset()) * view.itemsize]
    for axis in range(part.outer):
        length, stride = view.size(axis), view.stride(axis) * view.itemsize
        offsets = [offset + at * stride for offset in offsets for at in range(length)]
    return offsets
