//! Installs cuferry in each way that users do, from a copy of the checkout that is deleted before anything is run.
//!
//! The commands are the README's own. All the builds share one target folder. The wheel is optimised only lightly,
//! and the rest not at all, since each full release build would take minutes.

mod checkout;
mod command;
mod readme;

use crate::{ci, python, test_driver, toolkit, tools, wheel};
use anyhow::{Context, Result, ensure};
use checkout::Checkout;
use readme::{Readme, shell_lines, typed};
use serde_json::Value;
use std::{os::unix::fs::symlink, path::Path};
use xshell::{Shell, cmd};

pub fn run(shell: &Shell) -> Result<()> {
    let readme = Readme::parse(&shell.read_file("README.md")?);
    let tests = readme.take("cargo test")?;
    ensure!(tests == format!("cargo {}", ci::TESTS.join(" ")), "README.md has `{tests}`, which is not what CI runs");

    let (scratch, checkout) = (shell.create_temp_dir()?, Checkout::new(shell)?);
    let (by_path, by_url) = (scratch.path().join("by-path"), scratch.path().join("by-url"));
    let programs = tools::install(shell, "test")?;
    let _path = tools::put_first(shell, [programs.clone(), toolkit::install_nvcc(shell)?])?;
    {
        let _settings = [
            shell.push_env("CARGO_TARGET_DIR", shell.current_dir().join("target/installs")),
            shell.push_env("CARGO_PROFILE_DEV_OPT_LEVEL", "0"),
            shell.push_env("CARGO_PROFILE_DEV_DEBUG", "false"),
            shell.push_env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1"),
            shell.push_env("CARGO_PROFILE_RELEASE_LTO", "off"),
            shell.push_env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16"),
            shell.push_env("CARGO_INCREMENTAL", "0"),
        ];
        package(shell, &checkout)?;
        depend_on(shell, &readme, &checkout)?;
        {
            let (_outside, url) = (shell.push_dir(scratch.path()), checkout.url());
            cmd!(shell, "cargo install --locked --debug --git {url} --root {by_url} cuferry-cli").run()?;
        }
        let _inside = shell.push_dir(checkout.path());
        install_and_bench(shell, &readme, &by_path)?;
        install_wheel(shell, &readme)?;
    }
    checkout.delete(shell)?;

    command::exercise(shell, &readme, &by_path.join("bin"), None)?;
    command::exercise(shell, &readme, &by_url.join("bin"), None)?;
    command::exercise(shell, &readme, &programs, Some(wheel::GLIBC))?;
    let notebook = format!("import cuferry; assert {}", readme.take("cuferry.enable")?);
    cmd!(shell, "python -c {notebook}").env("LD_LIBRARY_PATH", test_driver::folder(shell)?).run()?;
    readme.check_all_taken()?;
    python::test(shell, &programs)
}

fn install_and_bench(shell: &Shell, readme: &Readme, root: &Path) -> Result<()> {
    typed(shell, &format!("{} --debug", readme.take("cargo install")?)).env("CARGO_INSTALL_ROOT", root).run()?;
    let bench = readme.take("cargo run")?.replace(" --release ", " ");
    let rows = typed(shell, &bench).env("CUFERRY_DEVICE", "cpu").read()?;
    ensure!(rows.contains("intact"), "`{bench}` verified no row: {rows}");
    Ok(())
}

fn install_wheel(shell: &Shell, readme: &Readme) -> Result<()> {
    let (line, page) = (readme.take("cargo xtask wheel")?, shell.read_file("docs/python.md")?);
    ensure!(Vec::from_iter(shell_lines(&page)).join(" && ") == line, "docs/python.md does not install by `{line}`");
    // An earlier run has left the same version.
    Ok(typed(shell, line).env("PIP_FORCE_REINSTALL", "1").env("PIP_QUIET", "1").run()?)
}

/// Packages every published crate, and builds each from the packages alone.
fn package(shell: &Shell, checkout: &Checkout) -> Result<()> {
    // Cargo names its registry of new packages after the target folder's path, and takes a version that it has seen
    // there to be unchanged. So the folder gets a new path each time.
    let target = checkout.path().join("target");
    symlink(shell.create_dir(shell.var("CARGO_TARGET_DIR")?)?, &target)?;
    let _inside = (shell.push_dir(checkout.path()), shell.push_env("CARGO_TARGET_DIR", target));
    let metadata: Value = serde_json::from_str(&cmd!(shell, "cargo metadata --format-version 1 --no-deps").read()?)?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    let published = packages.iter().filter(|package| package["publish"].is_null());
    let published = published.filter_map(|package| package["name"].as_str()).flat_map(|name| ["--package", name]);
    Ok(cmd!(shell, "cargo package --locked {published...}").run()?)
}

/// Runs a new project that has the repository's URL for its dependencies.
fn depend_on(shell: &Shell, readme: &Readme, checkout: &Checkout) -> Result<()> {
    let (folder, url) = (shell.create_temp_dir()?, checkout.url());
    let project = folder.path();
    cmd!(shell, "cargo init --quiet --vcs none --name dependent {project}").run()?;
    shell.copy_file("tests/install/dependent.rs", project.join("src/main.rs"))?;
    // The same versions as the other builds have.
    shell.copy_file("Cargo.lock", project)?;
    let _inside = shell.push_dir(project);
    typed(shell, &readme.take("cargo add")?.replace("URL", r#""$URL""#)).env("URL", &url).run()?;
    cmd!(shell, "cargo add --quiet --git {url} cuferry-cudarc").run()?;
    cmd!(shell, "cargo add --quiet cudarc@0.19 --no-default-features --features cuda-11040").run()?;
    Ok(cmd!(shell, "cargo run").env_remove("CUDARC_CUDA_VERSION").run()?)
}
