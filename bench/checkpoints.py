"""Times loads and saves beside other libraries and beside the disk's own rate, and measures their memory.

    python -P checkpoints.py libraries   needs safetensors 0.9, fastsafetensors and instanttensor
    python -P checkpoints.py disk
    python -P checkpoints.py memory --layers 195

Without -P, an import below runs the pytorch.py beside it.
"""

import argparse
import mmap
import os
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import cuferry

Tensors = dict[str, torch.Tensor]
Ways = Mapping[str, Callable[[], object]]

# One layer of a transformer of width 2048, which is 103 MB of bfloat16.
LAYER = [(2048,), (6144, 2048), (6144,), (2048, 2048), (2048,), (5632, 2048), (5632, 2048), (2048, 5632)]
RAW_BLOCK, RAW_THREADS = 4 << 20, 12


class Bench:
    def __init__(self, folder: Path, layers: int) -> None:
        shapes = enumerate(layers * LAYER)
        self.tensors = {str(at): torch.rand(shape, dtype=torch.bfloat16, device="cuda") for at, shape in shapes}
        self.size = sum(tensor.nbytes for tensor in self.tensors.values())
        self.file, self.out = folder / "model.safetensors", folder / "out"

    def compare(self, title: str, ways: Ways, rounds: int, prepare: Callable[[], None] = lambda: None) -> None:
        """Prints the median rate of each way, from alternating rounds."""
        rates: dict[str, list[float]] = {name: [] for name in ways}
        for name, work in rounds * list(ways.items()):
            shutil.rmtree(self.out, ignore_errors=True)
            self.out.mkdir()
            prepare()
            # As in a real load, PyTorch has no memory cached.
            torch.cuda.empty_cache()
            torch.cuda.synchronize()
            start = time.perf_counter()
            result = work()
            torch.cuda.synchronize()
            rates[name].append(self.size / (time.perf_counter() - start) / 1e9)
            for path in self.out.rglob("*.safetensors"):
                self.verify(cuferry.load_file(path), name, is_part=True)
            if isinstance(result, dict):
                self.verify(result, name)
            del result
        print(f"{title}, GB/s:", ", ".join(f"{name} {statistics.median(it):.1f}" for name, it in rates.items()))

    def verify(self, got: Tensors, name: str, is_part: bool = False) -> None:
        if not all(torch.equal(got[key], self.tensors[key]) for key in (got if is_part else self.tensors)):
            raise SystemExit(f"{name} gave wrong tensors")
        # The next round may be handed the same bytes.
        while got:
            got.popitem()[1].zero_()

    def evict(self) -> None:
        with self.file.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def libraries(bench: Bench) -> None:
    import fastsafetensors
    import instanttensor

    path, tensors, saved = str(bench.file), bench.tensors, bench.out / "saved.safetensors"

    def prefetch() -> Tensors:
        file: Any = safetensors.safe_open(path, "pt", "cuda:0")
        return dict(file.prefetch())

    def fast() -> Tensors:
        with fastsafetensors.fastsafe_open(path, device="cuda:0", nogds=True) as file:
            return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118

    def instant() -> Tensors:
        with instanttensor.safe_open(path, framework="pt", device=0) as file:
            return dict(file.tensors())

    def fast_save(shards: int) -> None:
        fastsafetensors.ParallelSaver(num_shards=shards).save(tensors, str(saved.with_suffix("")))

    cuferry.save_file(tensors, path, durable=True)
    loads: Ways = {
        "cuferry": lambda: cuferry.load_file(path),
        "safetensors": lambda: safetensors.torch.load_file(path, "cuda"),
        "its prefetch": prefetch,
        "fastsafetensors": fast,
        "InstantTensor": instant,
    }
    bench.compare("First cached load", loads, 1)
    bench.compare("Cached load", loads, 3)
    saves: Ways = {
        "cuferry": lambda: cuferry.save_file(tensors, saved),
        "safetensors": lambda: safetensors.torch.save_file(tensors, saved),
        "fastsafetensors": partial(fast_save, 1),
        "cuferry in 8 shards": lambda: cuferry.save_shards(tensors, bench.out, bench.size * 2 // 15),
        "fastsafetensors in 8 shards": partial(fast_save, 8),
    }
    bench.compare("Save", saves, 3)


def disk(bench: Bench) -> None:
    buffers = [mmap.mmap(-1, RAW_BLOCK, mmap.MAP_PRIVATE) for _ in range(RAW_THREADS)]
    for buffer in buffers:
        buffer.madvise(mmap.MADV_HUGEPAGE)
        buffer.write(os.urandom(RAW_BLOCK))

    def raw(is_write: bool, flags: int, threads: int) -> None:
        fd = os.open(bench.out / "raw" if is_write else bench.file, os.O_RDWR | os.O_CREAT | flags)
        move, offsets = os.pwritev if is_write else os.preadv, iter(range(0, bench.size, RAW_BLOCK))
        if is_write:
            os.posix_fallocate(fd, 0, bench.size + RAW_BLOCK)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda buffer: [move(fd, [buffer], at) for at in offsets], buffers[:threads]))
        os.fsync(fd)
        os.close(fd)

    def raw_ways(is_write: bool) -> Ways:
        return {
            "one thread": partial(raw, is_write, 0, 1),
            "many threads": partial(raw, is_write, 0, RAW_THREADS),
            "direct": partial(raw, is_write, os.O_DIRECT, RAW_THREADS),
        }

    cuferry.save_file(bench.tensors, bench.file, durable=True)
    bench.compare("Cold load", {"cuferry": lambda: cuferry.load_file(bench.file), **raw_ways(False)}, 2, bench.evict)
    save = partial(cuferry.save_file, bench.tensors, bench.out / "saved.safetensors", durable=True)
    bench.compare("Durable save", {"cuferry": save, **raw_ways(True)}, 2)


def memory(bench: Bench) -> None:
    def on_host() -> int:
        lines = Path("/proc/self/status").read_text().splitlines()
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(("RssAnon", "RssShmem")))

    def watch(name: str, work: Callable[[], Any]) -> None:
        samples, is_done = [on_host()], threading.Event()

        def sample() -> None:
            while not is_done.wait(0.005):
                samples.append(on_host())

        torch.cuda.reset_peak_memory_stats()
        with ThreadPoolExecutor() as pool:
            pool.submit(sample)
            try:
                result = work()
            finally:
                is_done.set()
        on_gpu = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        print(f"{name}: {max(samples) - before >> 20} MiB more on the host, {on_gpu >> 20} MiB on the GPU")
        if result is not None:
            bench.verify(result, name)

    # PyTorch's kernels take host memory when they are first used.
    bench.verify({"0": bench.tensors["0"].clone()}, "PyTorch", is_part=True)
    before = on_host()
    watch("save_file", lambda: cuferry.save_file(bench.tensors, bench.file))
    watch("load_file", lambda: cuferry.load_file(bench.file))
    bench.file.unlink()
    watch("save", lambda: cuferry.save(bench.tensors, bench.out))
    watch("load", lambda: cuferry.load(bench.out))


def main() -> None:
    parts = {part.__name__: part for part in (libraries, disk, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--folder", type=Path, default=Path(), help="where to write the files; it must be on a disk")
    parser.add_argument("--layers", type=int, default=20, help="each adds 103 MB")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            bench = Bench(Path(folder), arguments.layers)
            print(f"{torch.cuda.get_device_name()}, {bench.size / 1e9:.1f} GB")
            parts[part](bench)


if __name__ == "__main__":
    main()
