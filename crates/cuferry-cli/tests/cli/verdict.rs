//! What the last line of `cuferry check` says was not judged.

use crate::{
    check::{check, command, compile},
    driver::{CUFERRY, FOLDER, repository, succeeded},
};
use std::{fs, sync::LazyLock};

#[cfg(target_arch = "x86_64")]
const WITHOUT_CHECKS: &str = "cuferry: no findings, but kernels that were built without --check were not checked: use \
                              `cuferry check app.cu` or `cuferry cc --check`\n";

static NVCC_BUILT: LazyLock<String> =
    LazyLock::new(|| compile(repository().join("tests/mistakes/nvcc_built.cpp"), "nvcc-built", &[]));

#[test]
fn a_kernel_that_nvcc_built_did_not_run_and_is_no_mistake() {
    let (status, printed) = check(&[], &[&NVCC_BUILT, "launch"]);
    let lines = [
        "cuferry: `store` did not run, since nvcc built it for a GPU: build the program with `cuferry cc`",
        "cuferry: no findings, but its kernels did not run, since nvcc built them for a GPU: build the program with \
         `cuferry cc`",
    ];
    assert_eq!((status, Vec::from_iter(printed.lines())), (Some(0), lines.into()));
    assert_eq!(check(&["--deny-warnings"], &[&NVCC_BUILT, "launch"]).0, Some(1));

    let (_, printed) = check(&[], &[&NVCC_BUILT, "launch", "leak"]);
    let last = printed.lines().last().unwrap();
    assert!(last.starts_with("cuferry: found 1 warning") && last.contains("; also, its kernels did not"), "{printed}");
}

#[test]
fn registering_variables_is_no_cuda_call() {
    let line = "cuferry: no findings, but nothing was checked: the checker saw no CUDA call\n";
    assert_eq!(check(&["--deny-warnings"], &[&NVCC_BUILT]), (Some(1), line.into()));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_kernel_without_checks_is_named_and_fails_nothing() {
    let (source, program) = (FOLDER.join("unchecked.cu"), FOLDER.join("unchecked"));
    fs::write(&source, "__global__ void idle() {}\nint main() { idle<<<1, 1>>>(); return cudaDeviceSynchronize(); }\n")
        .unwrap();
    succeeded(command(CUFERRY).arg("cc").arg(source).arg("-o").arg(&program));
    assert_eq!(check(&["--deny-warnings"], &[program.to_str().unwrap()]), (Some(0), WITHOUT_CHECKS.into()));
}

#[test]
fn a_program_that_is_killed_was_not_checked_to_its_end() {
    let source = FOLDER.join("killed.cpp");
    fs::write(&source, "#include <cuda_runtime.h>\n#include <signal.h>\nint main() { cudaFree(0); raise(SIGKILL); }\n")
        .unwrap();
    let line = "cuferry: no findings, but signal 9 ended the program before all of it was checked\n";
    assert_eq!(check(&[], &[&compile(source, "killed", &[])]), (None, line.into()));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_rust_programs_cuda_kernel_is_named_and_its_twin_is_not() {
    if std::env::var_os(cuferry_check::journal::FOLDER_VARIABLE).is_some() {
        let kernel = std::env::var("KERNEL").unwrap();
        let source = r#"extern "C" __global__ void compiled() {} extern "C" __global__ void twin() {}"#;
        let (device, program) = (cuferry::Device::cpu().unwrap(), cuferry::Program::cuda(source));
        let module = device.load(&program.twin("twin", || {})).unwrap();
        let (stream, kernel) = (device.stream().unwrap(), module.kernel(&kernel).unwrap());
        // SAFETY: neither kernel has parameters or touches memory.
        unsafe { stream.launch(&kernel, cuferry::Grid::new(1, 1), ()) }.unwrap();
        return device.wait().unwrap();
    }
    let itself = std::env::current_exe().unwrap();
    let verdict =
        |kernel| check(&["--deny-warnings"], &["env", kernel, itself.to_str().unwrap(), "a_rust_programs_cuda_kernel"]);
    assert_eq!(verdict("KERNEL=compiled"), (Some(0), WITHOUT_CHECKS.into()));
    assert_eq!(verdict("KERNEL=twin"), (Some(0), "cuferry: no findings\n".into()));
}
