//! What needs nvcc 13 or valgrind, but no GPU. `cargo xtask toolkit` installs them and runs these.

use super::{EXAMPLES, NVCC, Program, bare, expected, headers, manual};
use crate::driver::{stdout, succeeded, text};
use std::env;

#[test]
#[ignore = "needs nvcc"]
fn the_headers_agree_with_nvidias() {
    let programs = env::split_paths(&env::var_os("PATH").unwrap()).find(|folder| folder.join("nvcc").exists());
    headers::compare_with(&programs.expect("nvcc is on the path").join("../include"));
}

#[test]
#[ignore = "needs nvcc"]
fn programs_built_with_nvidias_headers_run_on_the_cpu_device() {
    let memory = Program::build(&format!("{NVCC} --default-stream legacy -x cu"), "tests/cuda/memory.cpp");
    assert_eq!(stdout(&mut memory.on("cpu")), expected("memory"));
    let round_trip = Program::build(&format!("{NVCC} --default-stream per-thread -x cu"), "examples/c/round_trip.c");
    assert_eq!(stdout(&mut round_trip.on("cpu")), EXAMPLES[0].1);
}

#[test]
#[ignore = "needs nvcc"]
fn the_cpu_device_says_why_gpu_code_cannot_run() {
    let output = succeeded(&mut Program::build(NVCC, "tests/cuda/no_gpu_code.cu").on("cpu"));
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    let words =
        ["`store` did not run, since nvcc built it", "done", "never wrote bytes 8..16 of `table`", "done", "8 9"];
    assert!(
        stdout.lines().count() == words.len() && stdout.lines().zip(words).all(|(line, it)| line.contains(it)),
        "{stdout}"
    );
    assert!(stderr.contains(words[0]), "{stderr}");
}

#[test]
#[ignore = "needs nvcc"]
fn thrust_and_all_that_kernels_need_links() {
    let launches = Program::build(NVCC, "tests/cuda/launches.cu");
    let libraries = stdout(bare("ldd").arg(launches.path()));
    assert!(libraries.contains("libcuferry_rt.so => /") && !libraries.contains("cudart"), "{libraries}");
}

#[test]
#[ignore = "needs nvcc"]
fn a_conditional_node_links_and_the_cpu_device_refuses_it() {
    let output = Program::build(NVCC, "tests/graphs/conditional.cu").on("cpu").output().unwrap();
    assert!(text(&output.stdout).contains("cudaGraphCondAssignDefault) gave cudaErrorNotSupported"), "{output:?}");
}

#[test]
#[ignore = "needs nvcc"]
fn the_manuals_nvcc_commands_build() {
    manual::run_commands(|block| block.contains("nvcc"));
}

#[test]
#[ignore = "needs valgrind"]
fn the_examples_are_clean_under_valgrind() {
    // The runtime's state lives until the process ends, so only a block that nothing points to is a leak.
    let options = [
        "-q",
        "--error-exitcode=9",
        "--leak-check=full",
        "--show-leak-kinds=definite",
        "--errors-for-leak-kinds=definite",
    ];
    for (name, expected) in EXAMPLES {
        let example = Program::build("cc -g", &format!("examples/c/{name}.c"));
        let output = succeeded(bare("valgrind").args(options).arg(example.path()).env("CUFERRY_DEVICE", "cpu"));
        assert_eq!((text(&output.stdout), text(&output.stderr)), (expected.into(), String::new()));
    }
}
