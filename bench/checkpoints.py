"""Times cuferry.load_file against safetensors' own, on a file in the page cache and out of it."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch

import cuferry

Tensors = dict[str, torch.Tensor]
LOADERS: list[Callable[[Path, str], Tensors]] = [safetensors.torch.load_file, cuferry.load_file]

# One layer of a transformer of width 2048, which is 103 MB of bfloat16.
LAYER = [(2048,), (6144, 2048), (6144,), (2048, 2048), (2048,), (5632, 2048), (5632, 2048), (2048, 5632)]


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(name: str, path: Path, expected: Tensors, rounds: int, prepare: Callable[[Path], None]) -> bool:
    """Prints one row of medians from alternating rounds, and says whether every tensor was right."""
    times: list[list[float]] = [[] for _ in LOADERS]
    right = True
    for _ in range(rounds):
        for load, taken in zip(LOADERS, times, strict=True):
            prepare(path)
            # As in a real load, PyTorch has no memory cached.
            torch.cuda.empty_cache()
            torch.cuda.synchronize()
            start = time.perf_counter()
            loaded = load(path, "cuda")
            torch.cuda.synchronize()
            taken.append(time.perf_counter() - start)
            right &= loaded.keys() == expected.keys() and all(torch.equal(loaded[k], expected[k]) for k in expected)
            # The next round may be handed the same bytes.
            while loaded:
                loaded.popitem()[1].zero_()
    theirs, ours = (path.stat().st_size / statistics.median(taken) / 1e9 for taken in times)
    print(f"{name:12}{theirs:6.1f} ->{ours:6.1f} GB/s{ours / theirs:6.1f}x", "ok" if right else "WRONG", flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(), help="where to write the file; it must be on a disk")
    parser.add_argument("--layers", type=int, default=24, help="each adds 103 MB")
    arguments = parser.parse_args()

    shapes = arguments.layers * LAYER
    expected = {str(at): torch.rand(shape, dtype=torch.bfloat16, device="cuda") for at, shape in enumerate(shapes)}
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        path = Path(folder, "model.safetensors")
        safetensors.torch.save_file(expected, path)
        # Writing back would compete with the loads, and dirty pages cannot be evicted.
        with path.open("rb") as file:
            os.fsync(file.fileno())
        print(f"{torch.cuda.get_device_name()}, {path.stat().st_size / 1e9:.1f} GB: safetensors -> cuferry")
        rows = [
            measure("first call", path, expected, 1, lambda _: None),
            measure("cached", path, expected, 5, lambda _: None),
            measure("uncached", path, expected, 2, evict),
        ]
    return 0 if all(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
