//! The checks that every change must pass, quickest first.

use xshell::{Shell, cmd};

/// The README gives the same line.
pub const TESTS: [&str; 3] = ["test", "--workspace", "--all-features"];

pub fn run(shell: &Shell) -> anyhow::Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    crate::python::lint(shell)?;
    cmd!(shell, "cargo clippy --workspace --all-targets --all-features -- -D warnings").run()?;
    document(shell)?;
    cmd!(shell, "cargo {TESTS...}").run()?;
    for example in ["roundtrip", "volume", "particles", "scratch", "load_safetensors", "save_safetensors"] {
        // The tests' build has made them. `cargo run` would build the crates again, with other features.
        cmd!(shell, "target/debug/examples/{example}").run()?;
    }
    cmd!(shell, "cargo xtask soak --bytes 2GB").run()?;
    crate::test_driver::run(shell)?;
    crate::surface::run(shell, &Default::default())?;
    crate::toolkit::run(shell)?;
    crate::installs::run(shell)?;
    Ok(())
}

pub fn document(shell: &Shell) -> xshell::Result<()> {
    cmd!(shell, "cargo doc --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()
}
