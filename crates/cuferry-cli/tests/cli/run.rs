//! `cuferry run` as a launcher: what passes through it.

use crate::driver::{CASES, CUFERRY, FOLDER, command, report, routes_of_long_copies, run, stdout, succeeded, text};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    ffi::OsStr,
    fs,
    io::{Read, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt, process::ExitStatusExt},
    process::Stdio,
};

/// It becomes the command, unless it has to stay for the report.
const BOTH_WAYS: [&[&str]; 2] = [&[], &["--report-json", "/dev/null"]];

#[test]
fn arguments_streams_and_status_pass_through() {
    for options in BOTH_WAYS {
        let mut command = run(options);
        command.args(["sh", "-c", r#"printf '[%s]' "$@"; cat; echo warning >&2; exit 42"#, "sh"]);
        command.args(["", "a b", "--report", "--"]).arg(OsStr::from_bytes(b"\xff"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"input").unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.stdout, b"[][a b][--report][--][\xff]input");
        assert_eq!((output.status.code(), &*text(&output.stderr)), (Some(42), "warning\n"));
    }
}

#[test]
fn the_dashes_may_be_left_out() {
    assert_eq!(stdout(command(CUFERRY).args(["run", "echo", "--report", "-h"])), "--report -h\n");
}

#[test]
fn death_by_a_signal_passes_through() {
    for options in BOTH_WAYS {
        let status = run(options).args(["sh", "-c", "kill -USR1 $$"]).status().unwrap();
        assert_eq!(status.signal(), Some(libc::SIGUSR1));
    }
}

#[test]
fn signals_reach_the_command() {
    for options in BOTH_WAYS {
        let script = "trap 'exit 7' TERM; echo; for i in $(seq 600); do sleep 0.05; done";
        let mut child = run(options).args(["sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(7));
    }
}

#[test]
fn ignored_signals_stay_ignored_and_no_others() {
    for traps in ["", "trap '' HUP PIPE TSTP;"] {
        let masks = |launcher: &str| {
            let script = format!("{traps} exec {launcher} grep -E '^Sig(Ign|Blk)' /proc/self/status");
            stdout(command("sh").args(["-c", &script, CUFERRY]))
        };
        for options in BOTH_WAYS {
            assert_eq!(masks(&format!(r#""$0" run {} --"#, options.join(" "))), masks(""));
        }
    }
}

#[test]
fn blocked_signals_stay_blocked_and_hang_nothing() {
    let masks = |launcher: &[&str]| {
        let mut blocking = command("timeout");
        blocking.args(["-sKILL", "60", "env", "--block-signal=CHLD,TERM", "--ignore-signal=CHLD"]).args(launcher);
        stdout(blocking.args(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]))
    };
    for options in BOTH_WAYS {
        assert_eq!(masks(&[&[CUFERRY, "run"], options].concat()), masks(&[]));
    }
}

#[test]
fn a_command_that_cannot_start_gets_the_shells_codes() {
    for options in BOTH_WAYS {
        for (program, code) in [("no-such-program", 127), ("/dev/null", 126)] {
            let output = run(options).arg(program).output().unwrap();
            assert_eq!(output.status.code(), Some(code));
            assert!(text(&output.stderr).starts_with(&format!("cuferry: cannot run {program}: ")), "{output:?}");
        }
    }
}

#[test]
fn a_file_that_is_there_but_not_found_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("job");
    fs::write(&script, "#!/bin/sh\r\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    for options in BOTH_WAYS {
        for (program, cause) in [("job", "it is not on PATH"), ("./job", "its interpreter"), ("./none", "No such file")]
        {
            let output = run(options).arg(program).current_dir(&folder).output().unwrap();
            assert_eq!(output.status.code(), Some(127));
            assert!(text(&output.stderr).starts_with(&format!("cuferry: cannot run {program}: {cause}")), "{output:?}");
        }
    }
}

#[test]
fn with_no_gpu_it_says_so_in_one_line_and_changes_nothing() {
    for (name, value) in [("CUFERRY_DRIVER", "/no/such/libcuda.so.1"), ("CUDA_VISIBLE_DEVICES", "")] {
        let output = succeeded(run(&[]).args(["printenv", "LD_LIBRARY_PATH"]).env(name, value));
        assert_eq!(text(&output.stdout), format!("{}\n", FOLDER.display()));
        let said = text(&output.stderr);
        assert!(
            said.starts_with("cuferry: no GPU, so the command runs as it is: ") && said.lines().count() == 1,
            "{said}"
        );
    }
}

#[test]
fn a_bad_setting_is_refused_before_the_run() {
    let output = run(&[]).args(["echo", "ran"]).env("CUFERRY_WORKERS", "many").output().unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(1), &b""[..]));
    assert!(text(&output.stderr).starts_with("cuferry: CUFERRY_WORKERS is \"many\"; "), "{output:?}");
}

#[test]
fn one_run_may_be_inside_another() {
    let path = ["printenv", "LD_LIBRARY_PATH", "CUFERRY_DRIVER"];
    assert_eq!(stdout(run(&[]).args([CUFERRY, "run", "--"]).args(path)), stdout(run(&[]).args(path)));
    let report = report(|run| run.args([CUFERRY, "run", "--"]).arg(&*CASES).args(["lookup", "legacy", "flat"]));
    assert_eq!(routes_of_long_copies(&report), ["down pageable flat staged", "up pageable flat staged"]);
}
