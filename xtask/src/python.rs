//! Lints, type checks and tests for Python.

use crate::{test_driver, tools, wheel};
use anyhow::Result;
use std::path::Path;
use xshell::{Shell, cmd};

pub fn run(shell: &Shell) -> Result<()> {
    lint(shell)?;
    let wheel = wheel::build(shell, "dev", "target/wheels".as_ref())?;
    let programs = tools::install(shell, "test")?;
    cmd!(shell, "{programs}/python -m pip install --quiet --force-reinstall {wheel}").run()?;
    test(shell, &programs)
}

/// Covers every Python file of the repository.
pub fn lint(shell: &Shell) -> Result<()> {
    let programs = tools::install(shell, "lint")?;
    cmd!(shell, "{programs}/ruff format --check").run()?;
    cmd!(shell, "{programs}/ruff check").run()?;
    Ok(())
}

/// Tests the package that is installed in the environment of these `programs`.
pub fn test(shell: &Shell, programs: &Path) -> Result<()> {
    cmd!(shell, "{programs}/python -m mypy").run()?;
    let pytest = cmd!(shell, "{programs}/python -m pytest").env("CUFERRY_TEST_DRIVER", test_driver::folder(shell)?);
    // Otherwise each process that the tests start would compile PyTorch again.
    pytest.env_remove("PYTHONDONTWRITEBYTECODE").run()?;
    Ok(())
}
