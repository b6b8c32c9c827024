"""Mistakes with CuPy on a GPU, or with `good` their twins."""

import sys

import cupy
import cupyx

bad = sys.argv[1] == "bad"
first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
device, pinned, other = cupy.ones(4096), cupyx.zeros_pinned(4096), cupyx.zeros_pinned(4096)
cupy.cuda.Device().synchronize()

device.get(first, out=pinned, blocking=False)  # earlier: download
if not bad:
    first.synchronize()
pinned.sum()  # download-in-flight: download
first.synchronize()

device.set(pinned, first)  # earlier: copies
if not bad:
    second.wait_event(first.record())
device.get(second, out=other)  # stream-race: copies
first.synchronize()

device.set(pinned, first)  # earlier: upload
if not bad:
    first.synchronize()
pinned[:] = other + 1  # source-changed: upload
first.synchronize()
