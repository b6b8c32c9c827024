"""Takes the dispatch mode out of the way of the calls that any mode would change. Their kernels count as unknown."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# PyTorch's stubs lack much of what is used here.
_C: Any = torch._C
# Under a mode, PyTorch computes these or their gradients by another formula, which rounds differently.
_OTHER_RESULTS = "linalg_svdvals.default", "linalg_eigvalsh.default"
_OTHER_GRADIENTS = "prod.default", "prod.dim_int", "cumprod.default"
_NAMING_METHODS = "refine_names", "rename", "rename_"

# Dropping this would remove its kernels.
_library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]


class Mode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """The kind of mode that steps aside. The program's own do not."""


def _leave() -> Mode | None:
    """Leaves the mode, unless it is absent or another lies above it."""
    depth = _C._len_torch_dispatch_stack()
    if depth and isinstance(_C._get_dispatch_stack_at(depth - 1), Mode):
        return _C._pop_torch_dispatch_stack(None)  # type: ignore[no-any-return]
    return None


@contextlib.contextmanager
def _left() -> Iterator[None]:
    mode = _leave()
    try:
        yield
    finally:
        if mode is not None:
            _C._push_on_torch_dispatch_stack(mode)


def _new_tensor(cls: type[torch.Tensor], /, *arguments: object, **keywords: object) -> torch.Tensor:
    """`Subclass(data)` raises if a mode has seen the new tensor, since that makes it a plain `Tensor`."""
    with contextlib.nullcontext() if cls is torch.Tensor else _left():
        return torch._C.TensorBase.__new__(cls, *arguments, **keywords)


def _compute(operator: Any, *arguments: object, **keywords: object) -> object:  # noqa: ANN401
    with _C.DisableTorchFunction(), _left():
        return operator._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *arguments, **keywords)


def _differentiate(operator: Any, *arguments: object, **keywords: object) -> object:  # noqa: ANN401
    with _C.DisableTorchFunction():
        result = operator._op_dk(_C.DispatchKey.Autograd, *arguments, **keywords)
        if result.grad_fn is not None and type(result) is torch.Tensor:
            result.grad_fn.register_prehook(_leave_for_a_node)
    return result


def _leave_for_a_node(gradients: object) -> None:
    """Autograd sets a thread's modes anew for each node."""
    _leave()


def _naming(method: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """No mode can pass on a named tensor, so a thread that makes one goes on without the mode."""

    @functools.wraps(method)
    def name(*arguments: object, **keywords: object) -> torch.Tensor:
        result = method(*arguments, **keywords)
        if torch._C.TensorBase.has_names(result):
            _leave()
        return result

    return name


def install() -> list[Callable[..., object]]:
    """Returns the functions that PyTorch now calls."""
    torch.Tensor.__new__ = staticmethod(_new_tensor)  # type: ignore[method-assign, assignment]
    for name in _NAMING_METHODS:
        if method := getattr(torch.Tensor, name, None):
            setattr(torch.Tensor, name, _naming(method))
    for kernel, names in (_compute, _OTHER_RESULTS), (_differentiate, _OTHER_GRADIENTS):
        for name in names:
            operator = functools.reduce(getattr, name.split("."), torch.ops.aten)
            for key in "AutogradCPU", "AutogradCUDA":
                _library.impl(operator, functools.partial(kernel, operator), key)  # type: ignore[no-untyped-call]
    return [_new_tensor, _compute, _differentiate, _leave_for_a_node]
