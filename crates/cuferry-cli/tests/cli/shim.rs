//! The shim changes nothing but the route. The cases are in tests/compat/driver.

use crate::driver::{CASES, CUFERRY, FOLDER, command, report, repository, routes, routes_of_long_copies, run, stdout};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// The copy with which some cases make cuferry load its kernels.
const WARM_UP: &str = "on_device device strided kernel";

/// The lines are those of NVIDIA's driver.
#[track_caller]
fn prints_what_nvidia_does(command: &mut Command) {
    let expected = fs::read_to_string(repository().join("tests/compat/driver/expected")).unwrap();
    let found = stdout(command);
    found.lines().zip(expected.lines()).for_each(|(found, expected)| assert_eq!(found, expected));
    assert_eq!(found, expected);
}

#[test]
fn the_test_driver_is_faithful() {
    prints_what_nvidia_does(command(&*CASES).args(["symbols", "legacy"]));
}

#[test]
fn through_symbols() {
    prints_what_nvidia_does(run(&[]).arg(&*CASES).args(["symbols", "legacy"]));
}

#[test]
fn through_look_ups_with_per_thread_streams() {
    prints_what_nvidia_does(run(&[]).arg(&*CASES).args(["lookup", "per-thread"]));
}

#[test]
fn with_work_held_back_so_that_a_missing_wait_shows() {
    prints_what_nvidia_does(run(&[]).arg(&*CASES).args(["lookup", "legacy"]).env("CUFERRY_TEST_HOLD_BACK", "1"));
}

#[test]
fn under_the_report() {
    prints_what_nvidia_does(run(&["--report"]).arg(&*CASES).args(["symbols", "per-thread"]));
}

fn routes_of(case: &str, binding: [&str; 2]) -> Vec<String> {
    routes(&report(|run| run.arg(&*CASES).args(binding).arg(case)))
}

#[test]
fn every_binding_reaches_the_engine() {
    for binding in [["symbols", "legacy"], ["symbols", "per-thread"], ["lookup", "legacy"], ["lookup", "per-thread"]] {
        let flat = report(|run| run.arg(&*CASES).args(binding).arg("flat"));
        assert_eq!(
            routes_of_long_copies(&flat),
            ["down pageable flat staged", "up pageable flat staged"],
            "{binding:?}"
        );
        let batches = [
            "down pageable batch staged_kernel",
            "on_device device batch kernel",
            WARM_UP,
            "up pageable batch staged_kernel",
            "up pinned batch kernel",
        ];
        assert_eq!(routes_of("batches", binding), batches, "{binding:?}");
    }
}

#[test]
fn shapes_take_the_engines_routes() {
    for (case, wanted) in [
        ("planes_pageable", &["up pageable strided staged_kernel", "down pageable strided staged"][..]),
        ("planes_pinned", &["up pinned strided kernel", "down pinned strided full_speed"]),
        ("volumes", &["up pageable strided staged_kernel", "down pageable strided staged_kernel"]),
        ("arrays", &["up pageable flat staged", "down pageable flat staged"]),
        ("batches_of_boxes", &["up pageable batch staged_kernel", "on_device device batch kernel"]),
    ] {
        let found = routes_of(case, ["lookup", "legacy"]);
        assert!(wanted.iter().all(|route| found.iter().any(|row| row == route)), "{case}: {found:#?}");
    }
}

#[test]
fn doubtful_copies_go_to_the_driver() {
    for (case, wanted) in [
        ("managed", &["down managed flat managed", "up managed flat managed"][..]),
        ("partly_registered", &["up pageable flat partly_registered"]),
        (
            "small_and_pinned",
            &[
                "down pinned strided full_speed",
                "up pageable tiny small",
                "up pinned batch small",
                "up pinned strided small",
            ],
        ),
        ("memory_of_another_context", &["up pageable flat elsewhere", "up pageable strided elsewhere"]),
        ("beside_waiting_kernel", &["up pageable flat staged", "up pageable strided staged"]),
        (
            "captured_copies_run_with_the_graph",
            &[WARM_UP, "up pageable flat capture", "up pinned strided capture", "up pinned strided kernel"],
        ),
        ("invalid_copies", &[WARM_UP]),
    ] {
        assert_eq!(routes_of(case, ["lookup", "legacy"]), wanted, "{case}");
    }
}

#[test]
fn staging_goes_on_in_new_contexts_and_after_resets_and_forks() {
    for case in ["contexts", "resets", "forks"] {
        let found = routes_of(case, ["lookup", "legacy"]);
        assert!(
            !found.is_empty() && found.iter().all(|row| row.contains("staged") || row == WARM_UP),
            "{case}: {found:#?}"
        );
    }
}

/// The routes of a program that is linked to the driver, and makes a round trip after the statements in `first`.
fn routes_after(first: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("linked.c"), folder.path().join("linked"));
    let text = "
        typedef unsigned long word;
        int cuInit(int), cuCtxCreate_v2(word*, int, int), cuMemAlloc_v2(word*, word);
        int cuMemcpyHtoD_v2(word, void*, word), cuMemcpyDtoH_v2(void*, word, word);
        int cuMemHostRegister_v2(void*, word, int), cuMemHostUnregister(void*), cuGreenCtxCreate(word, word, int, int);
        char up[1 << 20] = {1, 2, 3}, down[1 << 20];
        int main(void) {
          word context, device;
          if (cuInit(0) || cuCtxCreate_v2(&context, 0, 0) || cuMemAlloc_v2(&device, sizeof up)) return 1;
          FIRST
          return cuMemcpyHtoD_v2(device, up, sizeof up) || cuMemcpyDtoH_v2(down, device, sizeof up) || down[2] != 3;
        }";
    fs::write(&source, text.replace("FIRST", first)).unwrap();
    stdout(Command::new("cc").arg(source).arg(FOLDER.join("libcuda.so.1")).arg("-o").arg(&program));
    routes(&report(|run| run.arg(&program)))
}

#[test]
fn a_program_linked_to_the_driver_comes_through() {
    assert_eq!(routes_after(""), ["down pageable flat staged", "up pageable flat staged"]);
}

#[test]
fn a_registration_that_could_not_be_ended_still_counts() {
    let first = "
        int cuStreamCreate(word*, unsigned), cuStreamBeginCapture_v2(word, int), cuStreamEndCapture(word, word*);
        word stream, graph;
        if (cuMemHostRegister_v2(up + 8192, 8192, 0) || cuStreamCreate(&stream, 1)) return 1;
        if (cuStreamBeginCapture_v2(stream, 0) || !cuMemHostUnregister(up + 8192)) return 1;
        cuStreamEndCapture(stream, &graph);";
    assert_eq!(routes_after(first), ["down pageable flat staged", "up pageable flat partly_registered"]);
}

#[test]
fn copies_beside_green_contexts_are_left_alone_and_still_known_for_what_they_are() {
    let found = routes_after("cuGreenCtxCreate(0, 0, 0, 0);");
    assert_eq!(found, ["down pageable flat unusual", "up pageable flat unusual"]);
}

#[test]
fn only_large_ordinary_pinned_allocations_are_cuferrys() {
    let script = r#"
from ctypes import CDLL, byref, c_size_t as Word
shim, driver, made = CDLL("libcuda.so.1"), CDLL("libcuferry_driver.so"), Word()
assert not shim.cuInit(0) and not shim.cuCtxCreate_v2(byref(made), 0, 0)
for size, flags in (8 << 20, 0), (8 << 20, 3), (8 << 20, 4), (1 << 20, 0):
    assert not shim.cuMemHostAlloc(byref(made), Word(size), flags)
    print("cuferry" if driver.cuMemHostUnregister(made) == 0 else "driver")"#;
    assert_eq!(stdout(run(&[]).args(["python3", "-c", script])), "cuferry\ncuferry\ndriver\ndriver\n");
}

fn relink(source: &Path) -> PathBuf {
    let program = FOLDER.join(source.file_stem().unwrap());
    let build = r#"eval "c++ -std=c++17 -w \"\$1\" -o \"\$2\" $("$0" flags)""#;
    stdout(command("sh").args(["-c", build, CUFERRY]).args([source, &program]));
    program
}

#[test]
fn a_relinked_batch_reaches_the_engine_from_anywhere_in_pinned_memory() {
    let source = FOLDER.join("pinned_pieces.cpp");
    let text = "
        #include <cuda_runtime.h>
        int main() {
          char *host, *device;
          void *targets[64], *sources[64];
          size_t sizes[64], first = 0;
          cudaStream_t stream;
          cudaMemcpyAttributes how = {cudaMemcpySrcAccessOrderStream};
          if (cudaMallocHost(&host, 1 << 20) || cudaMalloc(&device, 1 << 20) || cudaStreamCreate(&stream)) return 1;
          for (int at = 0; at < 64; at++) targets[at] = host + 9000 * (64 - at), sources[at] = device, sizes[at] = 8192;
          return cudaMemcpyBatchAsync(targets, sources, sizes, 64, &how, &first, 1, stream) || cudaDeviceSynchronize();
        }";
    fs::write(&source, text).unwrap();
    let program = relink(&source);
    assert_eq!(routes(&report(|run| run.arg(&program))), ["down pinned batch kernel"]);
}

/// Its engine takes the real driver from the launcher. Otherwise the shim would see, and count, its transfers.
#[test]
fn a_relinked_program_has_one_engine() {
    let source = repository().join("tests/cuda/memory.cpp");
    let program = relink(&source);
    assert_eq!(stdout(run(&[]).arg(&program)), fs::read_to_string(source.with_extension("expected")).unwrap());

    let copies = |before: &[String]| -> u64 {
        let report = report(|run| run.args(before).arg(&program));
        report["copies"].as_array().unwrap().iter().map(|row| row["count"].as_u64().unwrap()).sum()
    };
    let without_shim = copies(&["env".into(), format!("LD_LIBRARY_PATH={}", FOLDER.display())]);
    assert!(without_shim > 0);
    assert_eq!(copies(&[]), without_shim);
}
