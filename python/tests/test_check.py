"""`cuferry check` and `--report` on Python programs.

In the programs of checked/, `# FINDING: CASE` marks the first call of a finding, and `# earlier: CASE` its second.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cuferry import _native

PROGRAMS = Path(__file__).with_name("checked")
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", *LOOPBACK]
REPORTED = sorted((Path(__file__).parents[2] / "tests/mistakes/pytorch").glob("*.py"))


@pytest.fixture
def cuferry(tmp_path):
    """Runs the command on the test driver, with the programs' helpers installed as a library."""
    if "CUFERRY_TEST_DRIVER" not in os.environ:
        pytest.skip("needs the test driver")
    library = tmp_path / "site-packages"
    library.mkdir()
    for name in "cuda.py", "simulated.py":
        shutil.copy(PROGRAMS / name, library)
    environment = os.environ | {"LD_LIBRARY_PATH": os.environ["CUFERRY_TEST_DRIVER"], "PYTHONPATH": str(library)}

    def run(*words):
        command = [_native._executable(), *words]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def check(cuferry, tmp_path):
    """Checks one of the programs, which must succeed, and gives the findings and the process."""

    def run(name, *arguments):
        shutil.copy(PROGRAMS / name, tmp_path)
        line = '"$@" && touch succeeded'
        done = cuferry("check", "--json=found", "--allow=leak", "sh", "-c", line, "-", sys.executable, name, *arguments)
        assert (tmp_path / "succeeded").exists() and "Traceback" not in done.stderr, done.stderr
        (tmp_path / "succeeded").unlink()
        return [json.loads(line) for line in (tmp_path / "found").read_text().splitlines()], done

    return run


def marked(name):
    """The findings that a program's comments ask for, by case."""
    lines = enumerate((PROGRAMS / name).read_text().splitlines(), 1)
    marks = [(*mark.groups(), number) for number, line in lines if (mark := re.search(r"# ([a-z-]+): (\w+)$", line))]
    earlier = {case: [number] for finding, case, number in marks if finding == "earlier"}
    return {case: (name, [number, *earlier.get(case, [])]) for name, case, number in marks if name != "earlier"}


def placed(findings):
    return [(it["name"], [call["stack"][0]["line"] for call in it["calls"][:2]]) for it in findings]


def test_calls_and_faults_have_python_places(check):
    (*races, read), done = check("places.py")
    expected = marked("places.py")
    assert placed([*races, read]) == [expected["fills"]] * 4 + [expected["download"]]
    callers = [race["calls"][0]["stack"][1]["function"] for race in races]
    assert callers == ["forked", "spawned", "in_a_thread", "with_the_gil"]
    source = "return ctypes.string_at(pinned, 8)  # download-in-flight: download"
    assert f"{source}\n   |     {'^' * len(source)} the host reads it\n" in done.stderr
    assert "site-packages" not in done.stderr and "cudaStreamSynchronize" in read["help"]


@pytest.mark.parametrize(
    ("function", "case", "level", "says"),
    [
        ("overwritten_input", "input", "warning", "with argument 1 pointing there"),
        ("freed_scratch", "graph", "error", "put that address in the graph"),
        ("host_pointer", "struct", "error", "the pointer at byte 8 of argument 1 of `follow`"),
    ],
)
def test_the_arguments_of_an_opaque_kernel(check, function, case, level, says):
    findings, done = check("opaque_kernels.py", "bad", function)
    assert placed(findings) == [marked("opaque_kernels.py")[case]]
    assert findings[0]["level"] == level and says in done.stderr
    assert check("opaque_kernels.py", "good", function)[0] == []


def test_pytorchs_mistakes_are_found_and_explained_in_its_terms(check):
    findings, done = check("operations.py", "bad")
    assert placed(findings) == list(marked("operations.py").values()), done.stderr
    advice = {"stream-race": "wait_stream", "reused-memory": "record_stream"}
    for finding in findings:
        assert advice.get(finding["name"], "non_blocking") in finding["help"] and "cuda" not in finding["help"]
    assert [call["label"] for call in findings[0]["calls"]] == [
        "aten::mul reads them on the default stream",
        "aten::copy_ writes them on stream 1",
    ]


def test_their_twins_pass_and_the_verdict_names_what_is_unknown(check):
    findings, done = check("operations.py", "good")
    assert (findings, done.returncode) == ([], 0)
    assert re.search("cuferry: no findings, but .* compiled regions.* sparse tensors.*\n$", done.stderr)


def test_the_dispatch_mode_changes_no_result_even_when_it_fails(check):
    findings, done = check("same_results.py")
    watched, failing, plain = done.stdout.splitlines()
    assert watched == failing == plain and findings == []


def test_the_hook_hides_nothing_and_loads_next_to_nothing(cuferry, tmp_path):
    script = "import json, sys; print(json.dumps([sys.path, list(sys.modules), open('/proc/self/maps').read()]))"
    for has_own in False, True:
        if has_own:
            (tmp_path / "site-packages/sitecustomize.py").write_text("import colorsys")
        plain, checked = (cuferry(way, sys.executable, "-c", script) for way in ("run", "check"))
        (path, modules, _), (checked_path, checked_modules, maps) = json.loads(plain.stdout), json.loads(checked.stdout)
        assert checked_path == path and "libcuda" not in maps and checked.stderr.count("\n") == 1
        assert ("colorsys" in checked_modules) == has_own and set(modules) <= set(checked_modules)
        added = set(checked_modules) - set(modules) - set(sys.builtin_module_names)
        assert added == {"_cuferry_hook", "_cuferry_hook.tracebacks"}


@pytest.mark.parametrize(
    "change",
    [
        "os.closerange(3, 100); files = [open('own', 'a') for _ in range(20)]",
        "signal.signal(61, lambda *_: open('own', 'a').write('called'))",
    ],
)
def test_a_program_may_take_the_hooks_descriptor_or_signal(cuferry, tmp_path, change):
    (tmp_path / "own").touch()
    script = f"import os, signal, cuda; cuda.start(); cuda.stream(); {change}; cuda.attempt('cuMemFree_v2', 1 << 40)"
    done = cuferry("check", sys.executable, "-c", script)
    assert "error[invalid-free]" in done.stderr and done.returncode == 1
    assert (tmp_path / "own").read_text() == ""


def test_the_report_names_the_lines_of_slow_copies(cuferry, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import cuda\n"
        "cuda.start()\n"
        "device, spin = cuda.make('cuMemAlloc_v2', 4096), cuda.kernel('spin_for')\n"
        "for _ in range(2):\n"
        "    cuda.launch(spin, 0, 300_000_000)\n"
        "    cuda.call('cuMemcpyDtoH_v2', bytes(4096), device, 4096)\n"
    )
    done = cuferry("run", "--report", "--report-json", "report", sys.executable, "slow.py")
    (line,) = json.loads((tmp_path / "report").read_text())["lines"]
    assert (Path(line["file"]).name, line["line"], line["count"], line["bytes"]) == ("slow.py", 6, 2, 8192)
    assert re.search(r"slowest copies by line\n +2 .*  slow\.py:6\n", done.stderr), done.stderr


@pytest.mark.parametrize("program", REPORTED, ids=lambda path: path.stem)
def test_a_mistake_on_a_gpu(gpu, program):
    command = [_native._executable(), "check", "--json", sys.executable, program]
    bad, good = (subprocess.run([*command, it], capture_output=True, text=True, timeout=300) for it in ("bad", "good"))
    line = next(number for number, line in enumerate(program.read_text().splitlines(), 1) if "# MISTAKE" in line)
    findings = [json.loads(it) for it in bad.stderr.splitlines() if it.startswith("{")]
    assert line in [lines[0] for _, lines in placed(findings)], bad.stderr
    assert good.returncode == 0 and '"level"' not in good.stderr, good.stderr


@pytest.fixture
def on_gpu(gpu, tmp_path):
    """Runs Python with these words, checked or not, and gives the findings and the output."""

    def run(*words, checks=True):
        found, succeeded = tmp_path / "found", tmp_path / "succeeded"
        found.write_text("")
        succeeded.unlink(missing_ok=True)
        checker = [_native._executable(), "check", f"--json={found}"] * checks
        command = [*checker, "sh", "-c", '"$@" && touch "$0"', succeeded, sys.executable, *words]
        done = subprocess.run(command, cwd=PROGRAMS, capture_output=True, text=True, timeout=600)
        assert succeeded.exists(), done.stderr
        return placed(map(json.loads, found.read_text().splitlines())), done.stdout

    return run


@pytest.mark.parametrize(
    ("name", "launcher", "needs"),
    [("mistakes", [], "torch"), ("ranks", TORCHRUN, "torch"), ("with_cupy", [], "cupy"), ("with_numba", [], "numba")],
)
def test_marked_mistakes_on_a_gpu(on_gpu, name, launcher, needs):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"needs {needs}")
    program = f"gpu/{name}.py"
    assert sorted(on_gpu(*launcher, program, "bad")[0]) == sorted(marked(program).values())
    assert on_gpu(*launcher, program, "good")[0] == []


def test_marked_mistakes_in_loops_on_a_gpu(on_gpu):
    """A loop meets its mistake from both sides, so the marked line may be either call of a finding."""
    found = {(name, line) for name, lines in on_gpu("gpu/loops.py", "bad")[0] for line in lines}
    assert {(name, line) for name, [line] in marked("gpu/loops.py").values()} <= found
    assert on_gpu("gpu/loops.py", "good")[0] == []


@pytest.mark.parametrize("words", [["gpu/workloads.py"], [*TORCHRUN, "gpu/ranks.py", "good"]], ids=["one", "ranks"])
def test_correct_programs_on_a_gpu_draw_nothing_and_keep_their_results(on_gpu, words):
    if not importlib.util.find_spec("accelerate"):
        pytest.skip("needs accelerate")
    (findings, checked), (_, plain) = on_gpu(*words), on_gpu(*words, checks=False)
    assert findings == [] and checked == plain != ""


def test_a_long_run_on_a_gpu_takes_no_more_memory(on_gpu):
    findings, output = on_gpu("gpu/long_run.py")
    first, *_, last = map(int, output.split())
    assert findings == [] and last - first < 2048
