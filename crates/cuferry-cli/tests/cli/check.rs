//! `cuferry check` and `cuferry explain`.

use crate::driver::{self, CASES, CUFERRY, FOLDER, repository, stdout, succeeded, text};
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    fs,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Command, Output},
    sync::LazyLock,
};

/// A command on a machine with no driver.
pub fn command(program: &str) -> Command {
    let mut command = driver::command(program);
    command.env_remove("LD_LIBRARY_PATH").env("CUFERRY_DEVICE", "cpu").env("CUDA_VISIBLE_DEVICES", "");
    command
}

pub fn compile(source: PathBuf, name: &str, options: &[&str]) -> String {
    let (program, flags) = (FOLDER.join(name), stdout(command(CUFERRY).arg("flags")));
    succeeded(Command::new("c++").args(options).arg(source).arg("-o").arg(&program).args(flags.split_whitespace()));
    program.to_str().unwrap().into()
}

/// Optimised, and without debug information.
static MISTAKES: LazyLock<String> =
    LazyLock::new(|| compile(repository().join("tests/mistakes/mistakes.cpp"), "mistakes", &["-O1", "-pthread"]));

/// Returns the exit code and stderr.
pub fn check(options: &[&str], program: &[&str]) -> (Option<i32>, String) {
    let Output { status, stderr, .. } =
        command(CUFERRY).arg("check").args(options).arg("--").args(program).output().unwrap();
    (status.code(), text(&stderr))
}

fn mistakes(mut python: Command, way: &str) {
    let printed = stdout(python.arg(repository().join("tests/mistakes/run.py")).args([way, "--cuferry", CUFERRY]));
    assert!(printed.ends_with(" 0 complaints\n"), "{printed}");
}

#[test]
fn every_mistake_draws_its_finding_and_no_twin_draws_any() {
    mistakes(command("python3"), "cpu");
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn likewise_on_a_gpu() {
    ["linked", "unchanged"].into_iter().for_each(|way| mistakes(Command::new("python3"), way));
}

#[test]
fn errors_fail_the_run_and_warnings_only_on_request() {
    for (options, case, code, last_line) in [
        (&[][..], "double_free", 1, "found 1 error; for more, try `cuferry explain double-free`"),
        (&[], "leak", 0, "found 1 warning; for more, try `cuferry explain leak`"),
        (&["--deny-warnings"], "leak", 1, "found 1 warning; for more, try `cuferry explain leak`"),
        (&["--deny-warnings", "--allow", "leak"], "leak", 0, "no findings"),
        (&["--allow=Double_Free,leak"], "double_free,leak", 0, "no findings"),
        (&["--allow", "leak", "--allow", "double-free"], "double_free,leak", 0, "no findings"),
    ] {
        let (status, printed) = check(options, &[&MISTAKES, case]);
        assert_eq!(
            (status, printed.lines().last()),
            (Some(code), Some(&*format!("cuferry: {last_line}"))),
            "{options:?}"
        );
    }
}

#[test]
fn the_programs_failure_comes_first() {
    assert_eq!(check(&[], &["sh", "-c", "\"$0\" double_free; exit 7", &MISTAKES]).0, Some(7));
    let crash = command(CUFERRY).args(["check", &MISTAKES, "host_reads_device_pointer"]).output().unwrap();
    assert_eq!(crash.status.signal(), Some(libc::SIGSEGV));
    assert_eq!(check(&[], &["no-such-program"]).0, Some(127));
}

#[test]
fn without_debug_information_a_place_is_a_function() {
    let (_, printed) = check(&[], &[&MISTAKES, "never_written"]);
    assert!(printed.lines().nth(1).unwrap().starts_with(" --> never_written (mistakes+0x"), "{printed}");
}

#[test]
fn repeats_are_folded_across_processes() {
    let (_, printed) = check(&[], &["sh", "-c", "for n in 1 2 3; do \"$0\" double_free & done; wait", &MISTAKES]);
    assert_eq!(printed.matches("cuferry: error[double-free]").count(), 1, "{printed}");
    assert!(printed.contains("happened 3 times"), "{printed}");
}

#[test]
fn json_goes_to_stderr_or_to_a_file() {
    let file = FOLDER.join("findings \"1\".json");
    let (_, with_file) = check(&[&format!("--json={}", file.display())], &[&MISTAKES, "double_free,leak"]);
    assert!(with_file.starts_with("cuferry: error[double-free]"), "{with_file}");
    for lines in [fs::read_to_string(file).unwrap(), check(&["--json"], &[&MISTAKES, "double_free,leak"]).1] {
        let findings: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let pointers = ["/level", "/name", "/count", "/calls/0/label", "/calls/0/stack/0/function"];
        let fields = findings.iter().map(|finding| pointers.map(|pointer| finding.pointer(pointer).unwrap()));
        let expected = json!([
            ["error", "double-free", 1, "cudaFree frees it again", "double_free"],
            ["warning", "leak", 1, "cudaMalloc allocated them", "leak"],
        ]);
        assert_eq!(json!(fields.collect::<Vec<_>>()), expected);
    }
    let (status, printed) = check(&["--json=/no/such/folder/file"], &["echo"]);
    assert!(status == Some(1) && printed.starts_with("cuferry: cannot write the findings to /no/such"), "{printed}");
}

#[test]
fn it_says_when_nothing_was_checked() {
    let (status, printed) = check(&[], &["true"]);
    assert!(status == Some(0) && printed.starts_with("cuferry: no findings, but nothing was checked: "), "{printed}");
    assert!(printed.contains("not linked to cuferry"), "{printed}");
    assert_eq!(check(&["--deny-warnings"], &["true"]).0, Some(1));
    let printed = text(&succeeded(driver::command(CUFERRY).args(["check", "env", "-i", "true"])).stderr);
    assert!(printed.contains("nothing was checked") && printed.contains("replaced the environment"), "{printed}");
}

#[test]
fn names_are_taken_as_people_type_them() {
    for name in ["use-after-free", "USE_AFTER_FREE", "error[use-after-free]:"] {
        assert!(
            stdout(command(CUFERRY).args(["explain", name])).starts_with("error[use-after-free]\n\nMemory is used")
        );
    }
    let (status, printed) = check(&["--allow", "stream"], &["true"]);
    assert!(status == Some(2) && printed.contains("no finding has that name (similar: stream-race)"), "{printed}");
}

fn is_advice(line: &str) -> bool {
    line.split_whitespace().nth(1) == Some("advice")
}

#[test]
fn the_reports_advice_is_explained_and_is_no_finding() {
    let manual = fs::read_to_string(repository().join("docs/run.md")).unwrap();
    let table = manual.split("| Advice |").nth(1).unwrap().split("\n\n").next().unwrap();
    let first_cells = table.lines().skip(2).map(|row| row.split('|').nth(1).unwrap());
    let names: BTreeSet<_> = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let list = stdout(command(CUFERRY).arg("explain"));
    assert_eq!(names, list.lines().filter(|line| is_advice(line)).filter_map(|line| line.split(' ').next()).collect());
    for name in names {
        for typed in [name.to_owned(), name.replace('_', "-").to_uppercase()] {
            assert!(stdout(command(CUFERRY).args(["explain", &typed])).starts_with(&format!("advice[{name}]\n\n")));
            let (status, printed) = check(&["--allow", &typed], &["true"]);
            assert!(status == Some(2) && printed.contains("not a finding"), "{printed}");
        }
    }
    let printed = text(&command(CUFERRY).args(["explain", "tiny"]).output().unwrap().stderr);
    assert!(printed.contains("(similar: tiny_copies, tiny_downloads)"), "{printed}");
}

#[test]
fn a_file_for_json_needs_its_equals_sign() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old.json"), "").unwrap();
    let run = |line: &str| command(CUFERRY).arg("check").args(line.split(' ')).current_dir(&folder).output().unwrap();
    for (file, rest) in [("out.json", "-- echo"), ("./old.json", "echo"), ("/dev/stdout", "--allow leak -- echo")] {
        let output = run(&format!("--json {file} {rest}"));
        let expected = format!("cuferry: the `=` is missing: write --json={file} ");
        assert!(output.status.code() == Some(1) && text(&output.stderr).starts_with(&expected), "{output:?}");
    }
    for (line, printed) in [("--json echo a", "a\n"), ("--json -- echo a", "a\n"), ("--json /bin/echo -- a", "-- a\n")]
    {
        assert_eq!(text(&run(line).stdout), printed);
    }
    for line in ["--json no-such-program a", "--json -- out.json -- a"] {
        assert_eq!(run(line).status.code(), Some(127));
    }
}

/// Runs a page's first example, and returns the page.
pub fn run_example(page: &str, extension: &str) -> String {
    let manual = fs::read_to_string(repository().join(page)).unwrap();
    let block = |language| manual.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    let folder = FOLDER.join("manual");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("app").with_extension(extension), block(extension)).unwrap();
    let script = format!("cuferry() {{ \"$0\" \"$@\"; }}\n{}", block("sh"));
    let printed = text(&command("sh").args(["-c", &script, CUFERRY]).current_dir(folder).output().unwrap().stderr);
    // Addresses change from run to run, and columns from compiler to compiler.
    let plain = |text: &str| -> Vec<String> {
        let words = text.split_whitespace().filter(|word| !word.starts_with("0x"));
        words.map(|word| word.splitn(3, ':').take(2).collect::<Vec<_>>().join(":")).collect()
    };
    assert_eq!(plain(&printed), plain(block("text")), "{printed}");
    manual
}

#[test]
fn the_manual_shows_what_its_example_prints() {
    let manual = run_example("docs/check.md", "cpp");
    let manual = manual + &fs::read_to_string(repository().join("docs/check-python.md")).unwrap();
    for line in stdout(command(CUFERRY).arg("explain")).lines().filter(|line| !is_advice(line)) {
        assert!(manual.contains(&format!("`{}`", line.split(' ').next().unwrap())), "the manual lacks {line}");
    }
}

#[test]
fn a_program_of_the_driver_api_is_checked_through_the_shim() {
    let program = FOLDER.join("driver-mistakes");
    let source = repository().join("tests/mistakes/driver.cpp");
    succeeded(Command::new("c++").args(["-g", "-std=c++17"]).arg(source).args(["-ldl", "-o"]).arg(&program));
    let run = |arguments: &[&str]| {
        text(&driver::command(CUFERRY).args(["check", "--json"]).arg(&program).args(arguments).output().unwrap().stderr)
    };
    let printed = run(&[]);
    let name = |line| serde_json::from_str::<Value>(line).unwrap()["name"].as_str().unwrap().to_owned();
    let expected = ["source-changed", "download-in-flight", "stream-race", "use-after-free", "leak"];
    assert_eq!(printed.lines().map(name).collect::<Vec<_>>(), expected, "{printed}");
    assert_eq!(run(&["fixed"]), "");
}

/// The test runs itself as the program.
#[test]
fn a_rust_program_is_checked_too() {
    if std::env::var_os(cuferry_check::journal::FOLDER_VARIABLE).is_some() {
        let device = cuferry::Device::cpu().unwrap();
        assert_eq!(device.upload(&[1, 2, 3]).unwrap().to_vec().unwrap(), [1, 2, 3]);
        return std::mem::forget(device.upload(&[0u8; 100]).unwrap());
    }
    let itself = std::env::current_exe().unwrap();
    let (status, printed) = check(&[], &[itself.to_str().unwrap(), "a_rust_program_is_checked_too"]);
    let lines: Vec<_> = printed.lines().collect();
    assert_eq!((status, lines[0]), (Some(0), "cuferry: warning[leak]: 100 bytes of device memory are never freed"));
    assert!(lines[1].contains(file!()) && printed.contains("found 1 warning"), "{printed}");
}

/// Those cases make mistakes on purpose, so only their output counts.
#[test]
fn checking_changes_nothing_that_a_program_sees() {
    let output = driver::command(CUFERRY).arg("check").arg(&*CASES).args(["lookup", "legacy"]).output().unwrap();
    // The CPU device, on which the test driver stands, keeps pinned pages private under the checker.
    let expected = stdout(driver::run(&[]).arg(&*CASES).args(["lookup", "legacy"]));
    assert_eq!(text(&output.stdout), expected.replace("shared_with_children: 8 7 8", "shared_with_children: 8 0 0"));
    assert!(!text(&output.stderr).contains("panicked"));
}
