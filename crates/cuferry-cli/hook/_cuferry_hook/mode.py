"""The dispatch mode that brackets each of PyTorch's operations for the checker, on every thread.

Whatever fails here makes one operation unknown, and the operation itself runs as it was called.
"""

import atexit
import contextlib
import sys
import threading
from array import array
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from . import aside, checker, faithful, gpu, places, schemas, tensors

_thread = threading.local()


class Watcher(aside.Mode):  # type: ignore[no-untyped-call]
    # Otherwise `torch.cond` and `flex_attention` would raise.
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` would give up and run eagerly."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's way would import the compiler into every program. `start` has another."""
        return False

    def __torch_dispatch__(
        self,
        operator: Any,  # noqa: ANN401
        types: Sequence[type],
        arguments: Sequence[object] = (),
        keywords: dict[str, object] | None = None,
    ) -> object:
        keywords = keywords or {}
        try:
            schema = schemas.of(operator)
        except Exception:  # A higher-order operator has none.
            return operator(*arguments, **keywords)
        # Without the mode, PyTorch's own operators would not come back to `__torch_function__` here.
        with torch._C.DisableTorchFunction() if schema.is_builtin else contextlib.nullcontext():
            arguments = faithful.arguments(schema, arguments)
            if schema.is_view:
                return schema.run(*arguments, **keywords)
            if not gpu.is_started():
                return faithful.call(schema, arguments, keywords)
            has_begun, uses = _begin(schema, types, arguments, keywords)
            if not has_begun:
                return faithful.call(schema, arguments, keywords)
            queued = None
            try:
                result = faithful.call(schema, arguments, keywords)
                queued = _describe(schema, uses, result)
                return result
            finally:
                checker.end(queued)


def _begin(
    schema: schemas.Schema, types: Sequence[type], arguments: Sequence[object], keywords: dict[str, object]
) -> tuple[bool, list[tensors.Use] | None]:
    """Returns whether the checker had to be told, and the operation's tensors if they are known."""
    uses, on_host = None, None
    try:
        # A subclass with a dispatch of its own may keep its data anywhere.
        if not types or all(it is torch.Tensor for it in types):
            with torch._C.DisableTorchFunction():
                uses = tensors.used(schema, arguments, keywords)
                on_host = tensors.on_host(schema, uses, keywords)
            if on_host is not None and not checker.meets_a_copy(on_host):
                return False, None
        place = places.of(schema.name, sys._getframe(1).f_back)
    except Exception:
        place, uses = schema.name.encode(), None
    checker.begin(place, on_host)
    return True, uses


def _describe(schema: schemas.Schema, uses: list[tensors.Use] | None, result: object) -> "array[int] | None":
    try:
        with torch._C.DisableTorchFunction():
            return None if uses is None else tensors.queued(schema, uses, result)
    except Exception:
        return None


class _Entered:
    """The mode on one thread, until that thread ends.

    Left in place, PyTorch would drop it after the thread has left Python, when the interpreter may be gone.
    """

    def __init__(self) -> None:
        self.thread, self.mode = threading.get_ident(), Watcher()  # type: ignore[no-untyped-call]
        # `with` would also set flags that all threads share, and that change what compiled code does.
        torch._C._push_on_torch_dispatch_stack(self.mode)

    def __del__(self) -> None:
        # A fork, or the interpreter's exit, drops those of other threads too.
        if (
            not sys.is_finalizing()
            and threading.get_ident() == self.thread
            and _get_current_dispatch_mode() is self.mode
        ):
            torch._C._pop_torch_dispatch_stack(None)


def start() -> None:
    """Enters the mode on this thread and on those that start later. Autograd passes it to its own."""
    _hide_from_compiler(Watcher.__torch_dispatch__)
    # This raises in a PyTorch that lacks what it needs, which is better now than in the program's first operation.
    with faithful.callers_autocast(schemas.of(torch.ops.aten.add.Tensor)):
        pass
    # An older PyTorch would ignore these, and so run the program differently.
    if all(hasattr(TorchDispatchMode, it) for it in ("supports_higher_order_operators", "ignore_compile_internals")):
        _hide_from_compiler(*aside.install())
        _thread.entered = _Entered()
        atexit.register(lambda: vars(_thread).clear())
        _enter_in_new_threads()


def _hide_from_compiler(*functions: Callable[..., object]) -> None:
    skip = eval_frame._FrameAction.SKIP
    for function in functions:
        eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


def _enter_in_new_threads() -> None:
    profiler = threading.getprofile()

    def first_call(frame: FrameType, event: Any, argument: object) -> None:  # noqa: ANN401
        sys.setprofile(profiler)
        if not hasattr(_thread, "entered"):
            _thread.entered = _Entered()
        if profiler is not None:
            profiler(frame, event, argument)

    threading.setprofile(first_call)
