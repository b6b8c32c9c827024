//! `cuferry env`: what `cuferry run` sets up, for a shell, a container or a job script.

use crate::{launch::SetUp, output};
use anyhow::{Result, anyhow};
use std::{collections::BTreeMap, os::unix::ffi::OsStrExt, process::ExitCode};

#[derive(clap::Args)]
pub struct Options {
    /// Print the variables as a JSON object, instead of commands for `eval`.
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let set_up =
        SetUp::new()?.inspect_err(|why| eprintln!("cuferry: no GPU, so there is nothing to speed up: {why}")).ok();
    if options.json {
        let mut object = BTreeMap::new();
        for (name, value) in set_up.map(|set_up| set_up.variables()).transpose()?.into_iter().flatten() {
            object.insert(name, value.into_string().map_err(|value| anyhow!("{name} is not UTF-8: {value:?}"))?);
        }
        output::print(serde_json::to_string_pretty(&object)? + "\n")?;
    } else if let Some(SetUp { folder, driver }) = set_up {
        // The earlier path is left for the shell to fill in, so that saved output stays right.
        let rest: &[u8] = br#""${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}""#;
        for (name, path, rest) in [("LD_LIBRARY_PATH", folder, rest), ("CUFERRY_DRIVER", driver, b"")] {
            let quoted = shlex::bytes::try_quote(path.as_os_str().as_bytes())?;
            output::print([b"export ", name.as_bytes(), b"=", &quoted, rest, b"\n"].concat())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
