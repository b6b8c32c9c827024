"""The tensors of one call, in the words that cuferry-check's `machine/tensor.rs` reads.

PyTorch raises if a tensor has no plain address or shape, as a sparse one has not, and its whole operation then counts
as unknown. An optimizer's step passes thousands of tensors, so each is asked as little as possible.
"""

from array import array
from collections.abc import Mapping, Sequence

from torch import Tensor

from . import gpu
from .schemas import ALONE_ON_HOST, NEW, WRITTEN, Schema

Use = tuple[Tensor, int]


def used(schema: Schema, arguments: Sequence[object], keywords: Mapping[str, object]) -> list[Use]:
    uses: list[Use] = []
    for position, name, flags in schema.arguments:
        value = arguments[position] if position < len(arguments) else keywords.get(name)
        if isinstance(value, Tensor):
            uses.append((value, flags))
        elif value is not None:
            uses += _among(value, flags)
    if schema.gathers:
        inputs = {_storage(tensor) for tensor, flags in uses if not flags & WRITTEN}
        return [(tensor, flags & ~WRITTEN if _storage(tensor) in inputs else flags) for tensor, flags in uses]
    return uses


def on_host(schema: Schema, uses: list[Use], keywords: Mapping[str, object]) -> "array[int] | None":
    """None unless the host itself computes the operation."""
    for tensor, _ in uses:
        if gpu.holds(tensor) or not tensor.is_cpu:
            return None
    if not schema.computes_on_host or getattr(keywords.get("device"), "type", "cpu") != "cpu":
        return None
    return array("Q", _words(uses, on_gpu=False))


def queued(schema: Schema, uses: list[Use], result: object) -> "array[int]":
    """The tensors on a GPU, and the target of a download if nothing shares its pages."""
    words = _words(uses, on_gpu=True)
    if schema.may_allocate:
        new = [(result, WRITTEN | NEW)] if isinstance(result, Tensor) else _among(result, WRITTEN | NEW)
        if not schema.returns_new:
            storages = {_storage(tensor) for tensor, _ in uses}
            new = [use for use in new if _storage(use[0]) not in storages]
        words += _words(new, on_gpu=True)
    if schema.copies and words and isinstance(result, Tensor) and gpu.is_alone_on_host(result):
        words += _words([(result, ALONE_ON_HOST)], on_gpu=False)
    return array("Q", words)


def _among(value: object, flags: int) -> list[Use]:
    uses: list[Use] = []
    for member in value if isinstance(value, (list, tuple)) else ():
        if isinstance(member, Tensor):
            uses.append((member, flags))
        elif member is not None:
            uses += _among(member, flags)
    return uses


def _storage(tensor: Tensor) -> int:
    """Its address. Asking for the storage itself would make an object that PyTorch counts as a user."""
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()


def _words(uses: list[Use], on_gpu: bool) -> list[int]:
    words: list[int] = []
    holds = gpu.holds
    for tensor, flags in uses:
        if holds(tensor) is not on_gpu:
            continue
        if tensor.is_contiguous():
            words += flags, tensor.data_ptr(), tensor.nbytes, 0
        else:
            words += flags, tensor.data_ptr(), tensor.element_size(), tensor.ndim, *tensor.shape, *tensor.stride()
    return words
