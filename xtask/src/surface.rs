//! Holds the public surface against the record of the last release. The readers are in tests/surface.

use crate::{ci, test_driver, tools};
use xshell::{Shell, cmd};

#[derive(clap::Args, Default)]
pub struct Options {
    /// Record the present surface as released.
    #[arg(long)]
    renew: bool,
}

pub fn run(shell: &Shell, options: &Options) -> anyhow::Result<()> {
    // The driver's build also makes the command. In CI, that and the docs have been built already.
    ci::document(shell)?;
    let (driver, programs) = (test_driver::folder(shell)?, tools::install(shell, "surface")?);
    let (target, renew) = (shell.current_dir().join("target"), options.renew.then_some("--renew"));
    cmd!(shell, "{programs}/python tests/surface/run.py {renew...}")
        .args(["--cuferry".into(), target.join("debug/cuferry"), "--driver".into(), driver])
        .args(["--docs".into(), target.join("doc")])
        .run()?;
    Ok(())
}
