"""What each operator does to its arguments.

A schema says which arguments are written, but not how much of them is used. So an operator is taken to use all of a
tensor only if it is known to, and otherwise some part, as an index does.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

# The checker's flags. With none, all of a tensor is read.
WRITTEN, IN_PART, NEW, MAY_BE_UNUSED, ALONE_ON_HOST = 1, 2, 4, 8, 16

_WHOLE_TAGS = {"pointwise", "reduction"}
_WHOLE_FAMILIES = ("_foreach_", "_fused_adam", "_fused_sgd", "_amp_foreach_")
_WHOLE = {
    *("copy", "_to_copy", "clone", "contiguous", "to", "_local_scalar_dense", "fill", "zero", "cat", "stack"),
    *("normal", "uniform", "bernoulli", "random", "native_dropout", "gelu", "sum", "mean", "cumsum", "sort", "topk"),
    *("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "matmul", "linear"),
    *("_softmax", "_log_softmax", "native_layer_norm", "native_group_norm", "_fused_rms_norm"),
    *("softmax", "log_softmax", "layer_norm", "batch_norm", "native_batch_norm", "cudnn_batch_norm"),
    *("flip", "roll", "repeat", "cumprod", "nonzero", "mse_loss", "addmv", "addbmm", "_scaled_mm", "_int_mm"),
}
# The schemas of collectives mark nothing as written. These write their first argument on every rank, where a broadcast
# or a reduction to one rank does not.
_WRITING_COLLECTIVES = ("allreduce", "allgather", "alltoall", "reduce_scatter", "recv")
# Arguments that are marked as written, but are only read on the root rank, or without a gradient scaler.
_SELDOM_WRITING = {"broadcast_": "input", "_fused_adam_": "grads", "_fused_adamw_": "grads", "_fused_sgd_": "grads"}
_UNMARKED_VIEWS = "_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"
_AUTOCASTS = torch._C.DispatchKey.AutocastCPU, torch._C.DispatchKey.AutocastCUDA


@dataclass(frozen=True, slots=True)
class Schema:
    name: str
    # Keeping it alive keeps its `id` from another.
    operator: object
    run: Callable[..., object]
    # The position, name and flags of each argument whose memory may be used.
    arguments: list[tuple[int, str, int]]
    # Whether it only makes a view, and so launches nothing.
    is_view: bool
    # Whether it surely uses its tensors at once when they are all on the host.
    computes_on_host: bool
    is_builtin: bool
    # Whether it may move a tensor from one device to another.
    copies: bool
    # False if it only writes in place.
    may_allocate: bool
    # Whether its results surely are new. Collectives and others return arguments, though their schemas do not say so.
    returns_new: bool
    # Whether it is an all-gather, which leaves its input as it is even if that is a part of its output.
    gathers: bool
    # The keys of autocast that it has no rule for, and that so apply to its own calls.
    autocasts_within: list[torch._C.DispatchKey]
    # The positions of tensors for which it does not take a number.
    refuses_numbers: list[int]


# By `id`, since an operator's hash is Python code.
_known: dict[int, Schema] = {}


def of(operator: "torch._ops.OpOverload[..., object]") -> Schema:
    return _known.get(id(operator)) or _known.setdefault(id(operator), _read(operator))


def _read(operator: "torch._ops.OpOverload[..., object]") -> Schema:
    namespace, name = operator._schema.name.split("::")
    is_builtin, plain = namespace == "aten", name.removesuffix("_")
    is_known = (
        plain in _WHOLE or name.startswith(_WHOLE_FAMILIES) or any(it.name in _WHOLE_TAGS for it in operator.tags)
    )
    is_whole = namespace in ("c10d", "_c10d_functional") or (is_builtin and is_known)

    arguments, has_example = [], False
    for position, argument in enumerate(operator._schema.arguments):
        if "Tensor" not in str(argument.type):
            continue
        is_written = argument.alias_info is not None and argument.alias_info.is_write
        if namespace == "c10d":
            is_written = position == 0 and name.lstrip("_").startswith(_WRITING_COLLECTIVES)
        elif name in _SELDOM_WRITING and argument.name == _SELDOM_WRITING[name]:
            is_written = False
        if is_builtin and not argument.is_out and _gives_only_a_shape(plain, position):
            has_example = True  # It may give the device too.
            continue
        is_all_used = is_whole or (is_builtin and argument.is_out)
        extent = 0 if is_all_used else IN_PART if is_builtin else IN_PART | MAY_BE_UNUSED
        arguments.append((position, argument.name, WRITTEN * is_written | extent))

    # Under `inference_mode`, operators such as `reshape` arrive whole, and make a view or a copy.
    may_copy = operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    is_view = is_builtin and (operator.is_view or name in _UNMARKED_VIEWS) and not may_copy
    aliases = [it.alias_info for it in operator._schema.returns]
    takes_numbers = namespace == "prims" or (is_builtin and torch._C._should_allow_numbers_as_tensors(name))
    tensors = [at for at, it in enumerate(operator._schema.arguments) if str(it.type) in ("Tensor", "Optional[Tensor]")]
    return Schema(
        f"{namespace}::{name}",
        operator,
        operator._op if type(operator) is torch._ops.OpOverload else operator,
        arguments,
        is_view,
        computes_on_host=is_builtin and not operator.is_view and not has_example,
        is_builtin=is_builtin,
        copies=is_builtin and plain in ("copy", "_to_copy", "to"),
        may_allocate=not all(it is not None and it.is_write for it in aliases),
        returns_new=is_builtin and is_known and not may_copy and not any(aliases),
        gathers="c10d" in namespace and "allgather" in name.replace("_", ""),
        autocasts_within=[key for key in _AUTOCASTS if not operator.has_kernel_for_dispatch_key(key)],
        refuses_numbers=[] if takes_numbers else tensors,
    )


def _gives_only_a_shape(name: str, position: int) -> bool:
    return (
        name.endswith("_like") or name.startswith("new_") or (position > 0 and (name.endswith("_as") or name == "to"))
    )
