"""The checker's entry points, in the shim. Importing this fails where there is no shim."""

import ctypes
from array import array

# The calls are short and never wait for Python, so they keep the GIL.
_shim = ctypes.PyDLL("libcuda.so.1")
_begin, _end = _shim.cuferry_internal_begin_operation, _shim.cuferry_internal_end_operation
_begin.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t]
_end.argtypes = [ctypes.c_bool, ctypes.c_void_p, ctypes.c_size_t]
_begin.restype = _end.restype = None
_meets_a_copy = _shim.cuferry_internal_meets_a_copy
_meets_a_copy.argtypes, _meets_a_copy.restype = [ctypes.c_void_p, ctypes.c_size_t], ctypes.c_bool


def meets_a_copy(on_host: "array[int]") -> object:
    """Whether a pending copy uses any of these tensors."""
    return _meets_a_copy(*on_host.buffer_info())


def begin(place: bytes, on_host: "array[int] | None") -> None:
    if on_host is None:
        _begin(place, len(place), None, 0)
    else:
        _begin(place, len(place), *on_host.buffer_info())


def end(queued: "array[int] | None") -> None:
    """None means that the tensors are not known."""
    if queued is None:
        _end(False, None, 0)
    else:
        _end(True, *queued.buffer_info())
