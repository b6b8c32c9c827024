"""Undoes what a dispatch mode changes about a call, so that the operation computes what it would without one."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .schemas import Schema

# PyTorch's stubs lack much of what is used here.
_C: Any = torch._C
_LAZY_VALUES = _C.DispatchKey.Conjugate, _C.DispatchKey.Negative, _C.DispatchKey.ZeroTensor
_set_excluded = _C._dispatch_tls_set_dispatch_key_excluded
_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def call(schema: Schema, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
    """Runs an operation with the keys that its own calls need. A mode runs with all those above it turned off.

    Without them, `linalg.pinv` would ignore its own `conj()`, and a custom operation would ignore autocast.
    """
    # PyTorch turns these on again anyway when the mode returns.
    for key in _LAZY_VALUES:
        _set_excluded(key, False)
    # Other operations may be parts of one for which autocast has turned itself off.
    if schema.autocasts_within and (not schema.is_builtin or torch.is_inference_mode_enabled()):
        with callers_autocast(schema):
            return schema.run(*arguments, **keywords)
    return schema.run(*arguments, **keywords)


def callers_autocast(schema: Schema) -> Any:  # noqa: ANN401
    excluded = _C._dispatch_tls_local_exclude_set()
    try:
        with _C._RestorePythonTLSSnapshot():
            callers = _C._dispatch_tls_local_exclude_set()
    except RuntimeError:  # The call did not come through the dispatcher.
        callers = excluded
    for key in schema.autocasts_within:
        if not callers.has(key):
            excluded = excluded.remove(key)
    return _C._ForceDispatchKeyGuard(_C._dispatch_tls_local_include_set(), excluded)


def arguments(schema: Schema, given: Sequence[object]) -> Sequence[object]:
    """A tensor that wraps a number reaches a mode as that number, which most operators refuse."""
    for position in schema.refuses_numbers:
        if position < len(given) and type(given[position]) in _TYPES:
            given = [
                *given[:position],
                torch.tensor(given[position], dtype=_TYPES[type(given[position])], device="cpu"),
                *given[position + 1 :],
            ]
    return given
