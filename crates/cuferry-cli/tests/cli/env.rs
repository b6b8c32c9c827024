//! `cuferry env`.

use crate::driver::{CUFERRY, command, run, stdout, succeeded, text};
use std::collections::BTreeMap;

const SHOW: [&str; 3] = ["printenv", "CUFERRY_DRIVER", "LD_LIBRARY_PATH"];

#[test]
fn a_shell_gets_what_run_sets_up() {
    let in_shell = stdout(command("sh").args(["-c", r#"eval "$("$0" env)"; exec "$@""#, CUFERRY]).args(SHOW));
    assert_eq!(in_shell, stdout(run(&[]).args(SHOW)));
}

#[test]
fn so_does_json() {
    let variables: BTreeMap<String, String> =
        serde_json::from_str(&stdout(command(CUFERRY).args(["env", "--json"]))).unwrap();
    assert_eq!(Vec::from_iter(variables.keys()), SHOW[1..]);
    assert_eq!(Vec::from_iter(variables.values()), Vec::from_iter(stdout(run(&[]).args(SHOW)).lines()));
}

#[test]
fn with_no_gpu_it_sets_nothing() {
    let output = succeeded(command(CUFERRY).arg("env").env("CUDA_VISIBLE_DEVICES", ""));
    assert_eq!(output.stdout, b"");
    assert!(text(&output.stderr).starts_with("cuferry: no GPU, so there is nothing to speed up: "), "{output:?}");
}
