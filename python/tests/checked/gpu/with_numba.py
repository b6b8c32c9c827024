"""Mistakes with numba on a GPU, or with `good` their twins."""

import sys

import numpy
from numba import cuda

bad = sys.argv[1] == "bad"
first, second = cuda.stream(), cuda.stream()
device, pinned, other = cuda.to_device(numpy.ones(4096)), cuda.pinned_array(4096), cuda.pinned_array(4096)

device.copy_to_host(pinned, first)  # earlier: download
if not bad:
    first.synchronize()
pinned.sum()  # download-in-flight: download
first.synchronize()

device.copy_to_device(pinned, first)  # earlier: copies
if not bad:
    first.synchronize()
device.copy_to_host(other, second)  # stream-race: copies
cuda.synchronize()

device.copy_to_device(pinned, first)  # earlier: upload
if not bad:
    first.synchronize()
pinned[:] = other + 1  # source-changed: upload
first.synchronize()
