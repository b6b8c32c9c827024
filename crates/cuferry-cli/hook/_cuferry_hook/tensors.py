"""The tensors of one call, in the words that cuferry-check's `machine/tensor.rs` reads.

A tensor whose bytes cannot be told raises an exception, and its whole operation then counts as unknown.
"""

from array import array
from collections.abc import Mapping, Sequence

import torch

from . import gpu
from .schemas import ALONE_ON_HOST, NEW, WRITTEN, Schema

Use = tuple[torch.Tensor, int]

_NONE = array("Q")
_NO_DISPATCH = torch.Tensor.__torch_dispatch__


def used(schema: Schema, arguments: Sequence[object], keywords: Mapping[str, object]) -> list[Use]:
    uses: list[Use] = []
    for position, name, flags in schema.arguments:
        _add(uses, arguments[position] if position < len(arguments) else keywords.get(name), flags)
    if schema.gathers:
        inputs = {_storage(tensor) for tensor, flags in uses if not flags & WRITTEN}
        return [(tensor, flags & ~WRITTEN if _storage(tensor) in inputs else flags) for tensor, flags in uses]
    return uses


def on_host(schema: Schema, uses: list[Use], keywords: Mapping[str, object]) -> "array[int]":
    """Nothing, unless the host itself computes the operation."""
    for tensor, _ in uses:
        if gpu.holds(tensor) or not tensor.is_cpu:
            return _NONE
    stays = getattr(keywords.get("device"), "type", "cpu") == "cpu"
    return _words(uses) if schema.computes_on_host and stays else _NONE


def queued(schema: Schema, uses: list[Use], result: object) -> "array[int]":
    """The tensors on a GPU, and the target of a download if nothing shares its pages."""
    new: list[Use] = []
    _add(new, result, WRITTEN | NEW)
    if new and not schema.returns_new:
        storages = {_storage(tensor) for tensor, _ in uses}
        new = [use for use in new if _storage(use[0]) not in storages]
    on_gpu = [use for use in uses + new if gpu.holds(use[0])]
    if schema.copies and on_gpu and isinstance(result, torch.Tensor) and gpu.is_alone_on_host(result):
        on_gpu.append((result, ALONE_ON_HOST))
    return _words(on_gpu)


def _add(uses: list[Use], value: object, flags: int) -> None:
    if isinstance(value, torch.Tensor):
        is_plain = type(value).__torch_dispatch__ is _NO_DISPATCH
        if not is_plain or value.layout is not torch.strided or value.is_nested or value.is_quantized:
            raise TypeError("a tensor's shape and strides do not give its bytes")
        uses.append((value, flags))
    elif isinstance(value, (list, tuple)):
        for member in value:
            _add(uses, member, flags)


def _storage(tensor: torch.Tensor) -> int:
    """Its address. Asking for the storage itself would make an object that PyTorch counts as a user."""
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()


def _words(uses: list[Use]) -> "array[int]":
    words: list[int] = []
    for tensor, flags in uses:
        if tensor.is_contiguous():
            words += flags, tensor.data_ptr(), tensor.nbytes, 0
        else:
            words += flags, tensor.data_ptr(), tensor.element_size(), tensor.ndim, *tensor.shape, *tensor.stride()
    return array("Q", words)
