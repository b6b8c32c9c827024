//! The CUDA back end without a GPU: the tests that want one, on cuferry-test-driver.

use crate::ci::TESTS;
use std::path::PathBuf;
use xshell::{Shell, cmd};

/// A folder that holds the test driver as `libcuda.so.1`.
pub fn folder(shell: &Shell) -> anyhow::Result<PathBuf> {
    build(shell)?;
    let folder = shell.create_dir("target/test-driver")?;
    shell.copy_file("target/debug/deps/libcuferry_test_driver.so", folder.join("libcuda.so.1"))?;
    Ok(folder)
}

/// It is built with the command's tests. Built alone, it would get other features, and the two would replace each other.
fn build(shell: &Shell) -> xshell::Result<()> {
    cmd!(shell, "cargo {TESTS...} --quiet --test cli --no-run --target-dir target").run()
}

pub fn run(shell: &Shell) -> anyhow::Result<()> {
    build(shell)?;
    // The tests that CI has just built serve again. Cargo puts its output folder on the library path of tests.
    cmd!(shell, "cargo {TESTS...} --test=contract --test=engine -- --ignored ::gpu")
        .env("CUFERRY_DRIVER", "libcuferry_test_driver.so")
        .run()?;
    Ok(())
}
