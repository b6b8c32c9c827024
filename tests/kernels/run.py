#!/usr/bin/env python3
"""Tests `cuferry cc`: builds and runs the programs in this folder, and then uses the tool as a project would."""

import argparse
import difflib
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
HANG_SECONDS = 300
WARNINGS = ["-Xcompiler", "-Wall,-Wextra,-Werror"]
FLAGS = {"generated": ["-arch=sm_80"], "half": ["-arch=sm_80"], "ordered_atomics": ["-arch=sm_90"]}
CULPRIT = "thread (5, 1, 0) of block (2, 0, 0)"
FAULTS = [
    f"`write_null`, {CULPRIT} used the illegal address 0x0",
    f"`read_far<int>`, {CULPRIT} used an illegal address",
    f"`leave_waiting`, {CULPRIT} used the illegal address 0x0",
    "block: [2,0,0], thread: [5,1,0] Assertion `*memory == 0 && !is_culprit()` failed.",
    f"`claim`, {CULPRIT} failed an assertion",
    f"`trap`, {CULPRIT} trapped",
    f"`recurse`, {CULPRIT} overflowed its stack",
    f"`misalign`, {CULPRIT} used a surface at a misaligned x",
    f"`deadlock`, {CULPRIT} is deadlocked",
]

# The tests of debugging and coverage know these lines' numbers.
APP = """\
#include <stdio.h>
__global__ void count(int* total) {
  int own = threadIdx.x;
  if (own % 4 == 1)
    atomicAdd(total, own);
}
int main(int, char** words) {
  int* total;
  cudaMallocManaged(&total, sizeof(int));
  *total = 0;
  count<<<1, 8>>>(total);
  cudaDeviceSynchronize();
  printf("%d%s\\n", *total, words[1] ? words[1] : "");
}
"""

# A kernel that needs a function and a variable from another file.
SEPARATE = {
    "scale.cu": "__device__ int factor = 6;\n__device__ int scale(int number) { return number * factor; }\n",
    "compute.cu": """\
extern __device__ int factor;
__device__ int scale(int);
__managed__ int result;
__global__ void kernel(int number) { result = scale(number) + factor; }
extern "C" int compute(int number) {
  kernel<<<1, 1>>>(number);
  return cudaDeviceSynchronize() == cudaSuccess ? result : -1;
}
""",
    "main.cpp": """\
#include <cuda_runtime.h>
#include <stdio.h>
extern "C" int compute(int);
int main() { printf("%d %s\\n", compute(6), cudaGetErrorName(cudaFree(nullptr))); }
""",
}
SEPARATE_OUTPUT = "42 cudaSuccess\n"


class Failure(Exception):
    pass


def expect(holds, what):
    if not holds:
        raise Failure(what)


def expect_in(text, *parts):
    for part in parts:
        expect(part in text, f"expected {part!r} in:\n{text}")


class Folder:
    """Where one test works."""

    def __init__(self, path, cuferry, has_gpu):
        self.path, self.cuferry, self.has_gpu = path, cuferry, has_gpu
        path.mkdir()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).write_bytes(text.encode())

    def run(self, *words, status=0):
        """Returns stdout and stderr together."""
        words = [str(word) for word in words]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # A session of its own, so that a hung program's children end with it.
        with subprocess.Popen(words, cwd=self.path, errors="replace", start_new_session=True, **pipes) as process:
            try:
                output = process.communicate(timeout=HANG_SECONDS)[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise Failure(f"{shlex.join(words)} hangs") from None
        expect(process.returncode == status, f"{shlex.join(words)} ended with {process.returncode}:\n{output}")
        return output

    def cc(self, *words, status=0):
        return self.run(*(["nvcc"] if self.has_gpu else [self.cuferry, "cc"]), *words, status=status)

    def prints(self, expected, *words):
        output = self.run(*words)
        expect(output == expected, f"expected {expected!r} from {words[0]}, but got:\n{output}")

    def refuses(self, source, *parts):
        self.write({"bad.cu": source})
        expect_in(self.cc("bad.cu", "-o", "bad", status=1), *parts)
        expect(not (self.path / "bad").exists(), "a failed build left a program")


def without_fault_lines(output):
    return re.sub(r"(cuferry: in the kernel |.*faults\.cu:.* Assertion ).*\n", "", output)


def program(source, folder, expected="ok\n", flags=WARNINGS):
    flags = ["-arch=native", "--extended-lambda"] if folder.has_gpu else [*flags, *FLAGS.get(source.stem, [])]
    folder.cc(*flags, source, "-o", "program")
    if source.stem == "faults" and not folder.has_gpu:
        expect_in(folder.run("./program", "undefined"), *FAULTS)
    else:
        record = source.with_suffix(".expected")
        expected = record.read_text() if record.exists() else expected
        output = without_fault_lines(folder.run("./program"))
        changes = difflib.unified_diff(expected.splitlines(True), output.splitlines(True), "expected", "printed", n=0)
        expect(output == expected, "\n" + "".join(changes))


def mixed_files(folder):
    folder.write(
        {
            "include/number.h": "#define FROM_HEADER 1\n",
            "first.cu": """\
#include "number.h"
static __device__ int same_name = FROM_HEADER;
static __global__ void own(int* to) { *to += same_name; }
__global__ void elsewhere(int* to) { *to += __CUDA_ARCH_LIST__; }
void first(int* to) { own<<<1, 1>>>(to); }
""",
            "plain.c": "int plain(void) { int class = FROM_FLAG; return class; }\n",
            "host.cpp": "#ifdef __CUDACC__\n#error\n#endif\nint host() { return 30; }\n",
            "main.cu": """\
#include <stdio.h>
extern "C" int plain();
int host();
void first(int*);
__global__ void elsewhere(int*);
static __device__ int same_name = 4;
static __global__ void own(int* to) { *to += same_name; }
int main() {
  int* to;
  cudaMallocManaged(&to, sizeof(int));
  *to = 0;
  first(to);
  own<<<1, 1>>>(to);
  elsewhere<<<1, 1>>>(to);
  cudaDeviceSynchronize();
  printf("%d %d %d\\n", *to, plain(), host());
}
""",
        }
    )
    tuning = "-O3 -lineinfo --use_fast_math -Xptxas -v -maxrregcount=32 -m64 --expt-relaxed-constexpr --threads 0"
    folder.cc("-c", "first.cu", "-Iinclude", "-MD", "-gencode", "arch=compute_86,code=sm_86", *tuning.split())
    dependencies = (folder.path / "first.d").read_text()
    expect(dependencies.startswith("first.o"), dependencies)
    expect_in(dependencies, "first.cu", "include/number.h")
    folder.cc("-c", "host.cpp", "-o", "other.o")
    folder.cc("-lib", "other.o", "-o", "libother.a")
    folder.cc("main.cu", "plain.c", "first.o", "-DFROM_FLAG=20", "-L.", "-lother", "-lcudart", "-lm")
    folder.prints("865 20 30\n", "./a.out")


def relocatable_code(folder):
    folder.write(SEPARATE)
    expect_in(folder.cc("-c", "compute.cu", status=1), "scale", "-rdc")
    folder.cc("-dc", "scale.cu", "compute.cu")
    folder.cc("-c", "main.cpp")
    folder.run("ar", "rcs", "libscale.a", "scale.o")
    folder.cc("-rdc=true", "main.o", "compute.o", "-L.", "-lscale", "-o", "direct")
    folder.prints(SEPARATE_OUTPUT, "./direct")
    folder.cc("-dlink", "compute.o", "libscale.a", "-o", "device.o")
    folder.cc("main.o", "compute.o", "device.o", "libscale.a", "-o", "in_steps")
    folder.prints(SEPARATE_OUTPUT, "./in_steps")
    expect_in(folder.cc("main.o", "compute.o", status=1), "scale")


def shared_library(folder):
    folder.write(
        {
            "plugin.cu": SEPARATE["scale.cu"] + SEPARATE["compute.cu"],
            "load.c": """\
#include <dlfcn.h>
#include <stdio.h>
int main(void) {
  for (int round = 0; round < 2; round++) {
    void* plugin = dlopen("./plugin.so", RTLD_NOW);
    if (!plugin) return puts(dlerror());
    printf("%d\\n", ((int (*)(int))dlsym(plugin, "compute"))(round));
    dlclose(plugin);
  }
}
""",
        }
    )
    folder.cc("-shared", "-Xcompiler", "-fPIC", "plugin.cu", "-o", "plugin.so")
    folder.run("g++", "-x", "c", "load.c", "-ldl", "-o", "load")
    folder.prints("6\n12\n", "./load")


def make(folder):
    rules = """\
NVCC ?= nvcc
FLAGS = -std=c++14 -O2 -arch=sm_75 --compiler-options '-Wall -fPIC'
app: app.o
\t$(NVCC) $(FLAGS) -o $@ $^ -L/usr/local/cuda/lib64 -lcudart
%.o: %.cu
\t$(NVCC) $(FLAGS) -MMD -MP -c $< -o $@
-include app.d
"""
    folder.write({"app.cu": APP, "Makefile": rules})
    folder.run("make", f"NVCC={shlex.quote(str(folder.cuferry))} cc")
    folder.prints("6\n", "./app")
    folder.run("make", "--question")


def cmake(folder):
    project = """\
cmake_minimum_required(VERSION 3.18)
project(x CUDA CXX)
find_package(CUDAToolkit REQUIRED)
add_library(parts STATIC scale.cu compute.cu)
add_executable(app main.cpp)
set_target_properties(parts app PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_ARCHITECTURES "75;80" CUDA_STANDARD 17)
target_link_libraries(app PRIVATE parts CUDA::cudart)
"""
    folder.write({**SEPARATE, "CMakeLists.txt": project})
    folder.run("cmake", "-B", "build", "-DCMAKE_TOOLCHAIN_FILE=" + folder.cc("--print-toolchain").strip())
    folder.run("cmake", "--build", "build")
    folder.prints(SEPARATE_OUTPUT, "build/app")


def checked_ctest(folder):
    project = "cmake_minimum_required(VERSION 3.18)\nproject(x CUDA)\nadd_executable(app app.cu)\n"
    project += "set(CMAKE_CUDA_FLAGS -O3)\nenable_testing()\nadd_test(NAME sum COMMAND app)\n"
    folder.write({"app.cu": APP.replace("atomicAdd(total, own)", "*total += own"), "CMakeLists.txt": project})
    toolchain = "-DCMAKE_TOOLCHAIN_FILE=" + folder.cc("--print-toolchain").strip()
    folder.run("cmake", "-B", "build", toolchain)
    folder.run("env", "NVCC_APPEND_FLAGS=--check", "cmake", "--build", "build")
    output = folder.run(folder.cuferry, "check", "--", "ctest", "--test-dir", "build", status=1)
    expect_in(output, "100% tests passed", "error[data-race]", "app.cu:5", "atomicAdd")


def run_and_its_cache(folder):
    source = '#include <stdio.h>\n#include "status.h"\nint main(int, char** words) {\n'
    source += '  return printf("%s\\n%s\\n", words[0], words[1]), STATUS;\n}\n'
    folder.write({"app.cu": source, "status.h": "#define STATUS 0\n"})

    def build(argument, status):
        path, given = folder.run(folder.cuferry, "run", "app.cu", argument, status=status).splitlines()
        expect(given == argument, given)
        return os.stat(path).st_ino, os.stat(path).st_mtime_ns

    expect(build("--help", 0) == build("two words", 0), "an unchanged file was built again")
    folder.write({"status.h": "#define STATUS 3\n"})
    build("changed", 3)


def errors(folder):
    source = """\
__global__ void kernel(int* to) {
  __shared__ int tile[4]; tile[0] = in_kernel;
}
int main() {
  kernel<<<1,
           in_shape>>>(
      in_arguments);
  return after_launch;
}
"""
    folder.refuses(source, "bad.cu:2:", "bad.cu:6:12: error", "bad.cu:7:7: error", "bad.cu:8:10: error")
    folder.refuses("__global__ void kernel() {\n#ifdef __CUDA_ARCH__\n  only_here;\n#endif\n}\n", "bad.cu:3:3: error")
    folder.refuses("__global__ void kernel() {}\nint main() { kernel<<<1, 1>>(); }\n", "bad.cu:2:", ">>>")
    expect_in(folder.cc("missing.cu", status=1), "missing.cu")
    for option in ["-ptx", "--no-such-option"]:
        expect_in(folder.cc(option, "bad.cu", status=1), option)


def refusals(folder):
    lane = '__device__ int lane() {\n  int it;\n  asm("mov.u32 %0, %%laneid;" : "=r"(it));\n  return it;\n}\n'
    main = "int main() { kernel<<<1, 1>>>(nullptr); }\n"
    folder.refuses(lane + "__global__ void kernel(int* to) { *to = lane(); }\n" + main, "bad.cu:3", "inline PTX")
    nested = "__global__ void child() {}\n__global__ void kernel(int*) { child<<<1, 1>>>(); }\n"
    folder.refuses(nested + main, "dynamic parallelism")
    for header, name in {"thrust/device_vector.h": "Thrust", "cub/cub.cuh": "CUB", "mma.h": "tensor cores"}.items():
        folder.refuses(f"#include <{header}>\n", name)
    folder.write({"unused.cu": APP + lane})
    folder.cc("unused.cu")
    folder.prints("6\n", "./a.out")


def host_function_in_kernel(folder):
    twice = "int twice(int it) { return 2 * it; }\nint unused(int it) { return twice(it); }\n"
    folder.write({"app.cu": twice + APP.replace("total, own", "total, twice(own)"), "right.cu": twice + APP})
    warning = "app.cu:1: warning: `twice` lacks __device__, so on a GPU the kernel `count` cannot call it\n"
    for flags in [[], ["-rdc=true", "-ccbin", "clang++"]]:
        folder.prints(warning, folder.cuferry, "cc", *flags, "app.cu")
        folder.prints("12\n", "./a.out")
    folder.prints("", folder.cuferry, "cc", "-c", "right.cu")


def windows_text_and_spaces(folder):
    source = '\ufeff#include "my header.h"\n' + APP.replace("count<<<1, 8>>>", "LAUNCH")
    files = {"my code/my app.cu": source, "my code/my header.h": "\ufeff#define LAUNCH count<<< \\\n1, 8>>>\n"}
    folder.write({name: text.replace("\n", "\r\n") for name, text in files.items()})
    folder.cc("my code/my app.cu", "-o", "my code/my app")
    folder.prints("6\n", "my code/my app")


def floating_point_settings(folder):
    source = """\
#include <fenv.h>
__global__ void divide(float* it) { *it = 1 / *it; }
int main() {
  feenableexcept(FE_DIVBYZERO);
  float* it;
  cudaMallocManaged(&it, sizeof *it);
  *it = 0;
  divide<<<1, 1>>>(it);
  cudaDeviceSynchronize();
  printf("%g\\n", *it);
}
"""
    folder.write({"app.cu": source})
    folder.prints("inf\n", folder.cuferry, "run", "app.cu")


def findings_of_an_endless_kernel(folder):
    source = "__global__ void endless(int* p) { for (p[1] = 0;;) *p = 0; }\n"
    folder.write({"app.cu": source + "int main() { int* p; cudaMalloc(&p, 4); endless<<<1, 1>>>(p); }\n"})
    words = [folder.cuferry, "check", "app.cu"]
    with subprocess.Popen(words, cwd=folder.path, stderr=subprocess.PIPE, text=True) as process:
        has_spoken = select.select([process.stderr], [], [], HANG_SECONDS)[0]
        process.terminate()
        expect(has_spoken, "it found nothing")
        expect_in(process.stderr.read(), "error[out-of-bounds]", "found 1 error")


def checked_variables(folder):
    source = """\
template <class T> __device__ T each = 1;
__device__ int next() { static int count = 2; return count++; }
__global__ void add(int at) { (&each<int>)[at] += next(); }
int main(int count, char**) { add<<<1, 1>>>(count - 1); return cudaDeviceSynchronize(); }
"""
    folder.write({"app.cu": source})
    folder.run(folder.cuferry, "check", "app.cu")
    expect_in(folder.run(folder.cuferry, "check", "app.cu", "beyond", status=1), "out-of-bounds", "`each<int>`")


def debugger(folder):
    folder.write({"app.cu": APP})
    folder.cc("-g", "-G", "app.cu")
    commands = ["break app.cu:5", "run", "print threadIdx", "continue", "print threadIdx.x", "print own", "continue"]
    output = folder.run("gdb", "-nx", "-batch", *(f"-ex={command}" for command in commands), "./a.out")
    expect_in(output, "$1 = {x = 1, y = 0, z = 0}", "$2 = 5", "$3 = 5", "exited normally")


def coverage(folder):
    folder.write({"app.cu": APP})
    folder.cc("--coverage", "app.cu", "-o", "app")
    folder.prints("6\n", "./app")
    report = folder.run("gcov", "--stdout", *folder.path.glob("*.gcda"))
    for count, line in [(8, "3:  int own"), (2, "5:    atomicAdd"), (1, "10:  \\*total")]:
        expect(re.search(rf"^ +{count}\*?: +{line}", report, re.MULTILINE), f"line {line} did not run {count} times")


def clang(folder):
    program(HERE / "launches.cu", folder, flags=["-ccbin", "clang++", *WARNINGS])


def programs(has_gpu):
    # The largest first, so that the cores finish together.
    sources = sorted(HERE.glob("*.cu"), key=lambda source: -source.stat().st_size)
    tests = {source.name: partial(program, source) for source in sources}
    squares = "the squares below 256 add up to 5559680\n"
    example = partial(program, ROOT / "examples/c/scratch_array.cu", expected=squares)
    recorded = partial(program, ROOT / "tests/cuda/kernels.cu", flags=[])
    # The example needs cuferry's own header. The C API's tests relink it for a GPU.
    return {**tests, "kernels.cu": recorded, **({} if has_gpu else {"scratch_array.cu": example})}


def tool():
    tests = [cmake, checked_ctest, clang, mixed_files, relocatable_code, shared_library, make, run_and_its_cache]
    tests += [errors, refusals, host_function_in_kernel, checked_variables]
    tests += [windows_text_and_spaces, floating_point_settings, findings_of_an_endless_kernel, debugger, coverage]
    return {test.__name__: test for test in tests}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuferry", required=True, type=Path, help="the program to test")
    parser.add_argument("part", nargs="?", choices=["programs", "tool"], help="both, if none is given")
    parser.add_argument("--only", action="append", metavar="NAME", help="run just this test")
    parser.add_argument("--nvcc", action="store_true", help="build the programs with nvcc, for a GPU")
    options = parser.parse_args()
    tests = {
        **(programs(options.nvcc) if options.part != "tool" else {}),
        **(tool() if options.part != "programs" else {}),
    }
    if unknown := set(options.only or []) - set(tests):
        parser.error(f"there is no test called {', '.join(unknown)}")
    names = options.only or list(tests)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        os.environ.update(XDG_CACHE_HOME=f"{scratch}/cache", LC_ALL="C")

        def fails(name):
            try:
                tests[name](Folder(Path(scratch, name), options.cuferry.resolve(), options.nvcc))
            except (Failure, OSError) as error:
                print(f"FAILED {name}: {error}\n", end="", flush=True)
                return True
            print(f"ok {name}\n", end="", flush=True)
            return False

        failed = sum(pool.map(fails, names))
    print(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
