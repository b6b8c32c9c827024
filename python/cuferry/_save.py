"""Saving safetensors files."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cuferry import _devices, _files, _tensors, _write
from cuferry._checkpoint import TORCH_DTYPES
from cuferry._progress import Advance, progress

if TYPE_CHECKING:
    import torch

_CODES = {f"torch.{name}": code for code, name in TORCH_DTYPES.items()}
_RANKS = {dtype: rank for rank, dtype in enumerate(_CODES)}
_METADATA = "__metadata__"
# The format's limit.
_LONGEST_HEADER = 100_000_000


class Contents(NamedTuple):
    """What one file will hold."""

    header: bytes
    tensors: list[torch.Tensor]

    @property
    def data_size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)


def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
    *,
    durable: bool = False,
) -> None:
    """Saves a safetensors file, as `safetensors.torch.save_file` does.

    It follows earlier work on the current streams. Whatever goes wrong, `filename` holds the old file or the new one.

    Args:
        tensors: Dense tensors on any devices, with any strides. Those that share memory are each saved whole.
        filename: The file to create or replace.
        metadata: Text for the header.
        durable: Wait until the file is on the disk, so that it survives a power loss.

    Raises:
        TypeError, ValueError: The format cannot hold a name, a tensor or the metadata. Nothing has been written.
        OSError: The file cannot be written, as when the disk is full.
    """
    path = _files.resolve(filename)
    check_tensors(tensors, path)
    contents = lay_out(tensors, metadata, path)
    _devices.prepare_to_save(contents.tensors, path)
    with _files.saving(path), _files.replacing(path, durable) as fd, ExitStack() as scope:
        write_files({fd: contents}, progress(path.name, contents.data_size, scope), durable)


def check_tensors(tensors: Mapping[str, torch.Tensor], path: Path) -> None:
    import torch

    if not isinstance(tensors, Mapping):
        raise TypeError(f"cannot save {path}: give a dict of tensors, not a {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise TypeError(f"cannot save {path}: the name {name!r} is not a string")
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"cannot save {path}: {name!r} is a {type(tensor).__name__}, not a tensor")
        if why := _tensors.why_unusual(tensor) or _why_unfit(name, tensor):
            raise ValueError(f"cannot save {path}: {name!r} {why}")


def _why_unfit(name: str, tensor: torch.Tensor) -> str | None:
    if name == _METADATA:
        return "is the name of the format's metadata"
    if str(tensor.dtype) not in _CODES:
        return f"has dtype {tensor.dtype}, which safetensors lacks"
    if _CODES[str(tensor.dtype)] == "F4" and tensor.dim() == 0:
        return "is a pair of F4 values with no axis to lie along"
    return None


def lay_out(tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, str] | None, path: Path) -> Contents:
    header: dict[str, object] = {}
    if metadata is not None:
        if not isinstance(metadata, Mapping) or not all(isinstance(it, str) for it in [*metadata, *metadata.values()]):
            raise TypeError(f"cannot save {path}: the metadata must be a dict of strings")
        header[_METADATA] = dict(metadata)
    # With the widest dtypes first, every tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda item: (_RANKS[str(item[1].dtype)], item[0]))
    start = 0
    for name, tensor in ordered:
        code, shape = _CODES[str(tensor.dtype)], list(tensor.shape)
        if code == "F4":
            shape[-1] *= 2
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [start, start + tensor.nbytes]}
        start += tensor.nbytes
    try:
        text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"cannot save {path}: a name or the metadata is not Unicode ({error.reason})") from None
    text += b" " * (-len(text) % 8)
    if len(text) > _LONGEST_HEADER:
        raise ValueError(f"cannot save {path}: its header has {len(text)} bytes, and the limit is {_LONGEST_HEADER}")
    return Contents(len(text).to_bytes(8, "little") + text, [tensor for _, tensor in ordered])


def write_files(files: Mapping[int, Contents], advance: Advance, durable: bool) -> None:
    _write.reserve({fd: len(contents.header) + contents.data_size for fd, contents in files.items()})
    _write.write({fd: [_write.Span(len(header), tensors)] for fd, (header, tensors) in files.items()}, advance, durable)
    # The headers go last, so that no reader accepts a file that a kill left unfinished.
    for fd, contents in files.items():
        _write.write_bytes(fd, 0, contents.header)
