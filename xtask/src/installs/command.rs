//! Uses an installed command as a new user would: in an empty folder, with an empty cache.

use super::readme::{Readme, typed};
use crate::{test_driver, tools};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use xshell::{Shell, cmd};

/// The command is in the folder `programs`. With `glibc`, no file may need a later minor version than that.
pub fn exercise(shell: &Shell, readme: &Readme, programs: &Path, glibc: Option<u32>) -> Result<()> {
    let cuferry = &programs.join("cuferry");
    let (root, driver, home) = (shell.current_dir(), test_driver::folder(shell)?, shell.create_temp_dir()?);
    let cache = home.path().join("cache");
    let _outside = shell.push_dir(home.path());
    let _settings = [
        tools::put_first(shell, [programs.into()])?,
        shell.push_env("XDG_CACHE_HOME", &cache),
        // Cargo has put the target folder there.
        shell.push_env("LD_LIBRARY_PATH", ""),
        shell.push_env("CUFERRY_DEVICE", "cpu"),
        shell.push_env("CUFERRY_WORKERS", "2"),
    ];

    let rows = cmd!(shell, "{cuferry} bench --only up_1MiB").read()?;
    ensure!(rows.contains("up_1MiB"), "`bench` lacks its row: {rows}");

    let flags = cmd!(shell, "{cuferry} flags").read()?;
    ensure!(flags.contains(&format!("-L{}", cache.display())), "the library is not in the cache: {flags}");
    for (line, source) in [(readme.take("nvcc ")?, "app.cu"), (readme.take("g++ ")?, "app.cpp")] {
        shell.copy_file(root.join("tests/install/program.cpp"), source)?;
        typed(shell, line).run()?;
        ensure!(typed(shell, "mv a.out app; ./app").read()? == "there and back", "`{line}` gave wrong bytes");
    }

    let check = readme.take("cuferry check -- ./app")?;
    let verdict = typed(shell, check).read_stderr()?;
    ensure!(verdict == "cuferry: no findings", "`{check}` of a correct program says: {verdict}");
    let mistaken = typed(shell, &format!("{check} twice")).ignore_status().output()?;
    let finding = String::from_utf8_lossy(&mistaken.stderr);
    ensure!(!mistaken.status.success() && finding.contains("cudaFree"), "`check` missed a double free: {finding}");

    run_kernels(shell, readme, &root)?;

    shell.copy_file(root.join("python/tests/driver_api.py"), "train.py")?;
    let copier = typed(shell, readme.take("cuferry run --")?);
    ensure!(copier.env("LD_LIBRARY_PATH", driver).read()? == "cuferry", "`run` left the copies to the driver");

    if let Some(glibc) = glibc {
        check_glibc(shell, cuferry, &cache, glibc)?;
    }
    Ok(())
}

fn run_kernels(shell: &Shell, readme: &Readme, root: &Path) -> Result<()> {
    let example = "examples/c/vector_add.cu";
    shell.write_file(example, shell.read_file(root.join(example))?)?;
    shell.copy_file(example, "app.cu")?;
    shell.write_file("Makefile", "test: app.cu\n\t@$(NVCC) $< -o $@ && ./$@\n")?;
    for beginning in ["cuferry run examples", "cuferry check app.cu", "cuferry check -- make "] {
        let line = readme.take(beginning)?;
        ensure!(typed(shell, line).read()? == "999 + 1998 = 2997", "`{line}` gave a wrong sum");
    }
    Ok(())
}

/// maturin checks the command, but cannot see the libraries inside it.
fn check_glibc(shell: &Shell, cuferry: &Path, cache: &Path, allowed: u32) -> Result<()> {
    let libraries = cmd!(shell, "find {cache} -type f -name *.so*").read()?;
    ensure!(!libraries.is_empty(), "no library was unpacked into {}", cache.display());
    for file in libraries.lines().map(Path::new).chain([cuferry]) {
        let listing = cmd!(shell, "readelf --version-info {file}").read()?;
        let minor = |after: &str| after.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
        let needed = listing.split("GLIBC_2.").skip(1).filter_map(minor).max().context("readelf names no glibc")?;
        ensure!(needed <= allowed, "{} needs glibc 2.{needed}", file.display());
    }
    Ok(())
}
