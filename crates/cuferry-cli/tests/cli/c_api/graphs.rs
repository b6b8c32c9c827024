//! Graphs, pools and several devices: the programs in tests/graphs.

use super::{CXX, NVCC, Program, bare, gpu::on_gpu};
use crate::driver::{CUFERRY, repository, stdout, text};
use std::{collections::HashMap, fs, process::Command};

/// The rounds of `sequence.cpp` that the record spans.
const ROUNDS: &str = "2000";
/// The programs on record that need no kernel, with their arguments.
const RECORDED: [(&str, &[&str]); 4] =
    [("absurd_sizes", &[]), ("arguments", &[]), ("during_capture", &[]), ("sequence", &["0", ROUNDS, "digest"])];

fn build(source: &str, options: &[&str]) -> Program {
    let program = Program(tempfile::tempdir().unwrap());
    let source = repository().join("tests/graphs").join(source);
    stdout(bare(CUFERRY).arg("cc").args(options).arg(source).arg("-o").arg(program.path()));
    program
}

/// Demands what NVIDIA's runtime printed, but for the lines that `differences.txt` replaces.
#[track_caller]
fn assert_as_recorded(name: &str, device: &str, command: &mut Command) {
    let read = |file: &str| fs::read_to_string(repository().join("tests/graphs").join(file)).unwrap();
    let (record, differences, printed) = (read(&format!("{name}.expected")), read("differences.txt"), stdout(command));
    let case = |line: &str| line.split(':').next().map(str::to_owned);
    let for_device = differences.lines().map(|line| line.strip_prefix(device).map_or(line, str::trim_start));
    let ours = Vec::from_iter(for_device.filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')));
    let wanted =
        record.lines().map(|line| ours.iter().copied().find(|other| case(other) == case(line)).unwrap_or(line));
    // A record may leave out some rounds.
    let printed: HashMap<_, _> = printed.lines().map(|line| (case(line), line)).collect();
    let pairs = wanted.map(|line| (line, printed.get(&case(line)).copied().unwrap_or("nothing")));
    let wrong: Vec<_> = pairs.filter(|(wanted, found)| wanted != found).collect();
    assert!(wrong.is_empty(), "{name}, as recorded and then as printed: {wrong:#?}");
}

/// What the checker says of a run.
fn verdict(program: &Program, arguments: &[&str]) -> String {
    let mut command = bare(CUFERRY);
    command.env("CUFERRY_CPU_DEVICES", "2").args(["check", "--"]).arg(program.path()).args(arguments);
    text(&command.output().unwrap().stderr)
}

#[test]
fn they_do_what_nvidia_documents_and_draw_no_finding() {
    let program = build("documented.cu", &[]);
    assert_eq!(stdout(&mut program.on("cpu")), "ok\n");
    assert_eq!(stdout(program.on("cpu").env("CUFERRY_CPU_DEVICES", "2").arg("peers")), "ok\n");
    for arguments in [&[][..], &["peers"]] {
        let said = verdict(&program, arguments);
        assert!(said.starts_with("cuferry: no findings"), "{said}");
    }
    let refused = program.on("cpu").env("CUFERRY_CPU_DEVICES", "0").arg("peers").output().unwrap();
    assert!(text(&refused.stderr).contains("CUFERRY_CPU_DEVICES is \"0\""), "{refused:?}");
}

#[test]
fn the_cpu_device_exposes_mistakes() {
    let program = Program::build(CXX, "tests/graphs/on_cpu.cpp");
    assert_eq!(stdout(program.on("cpu").current_dir(&program.0)), "ok\n");
}

#[test]
fn the_checker_judges_nodes_by_their_edges() {
    let program = build("mistakes.cu", &["--check"]);
    assert_eq!(verdict(&program, &[]), "cuferry: no findings\n");
    for (case, finding) in [
        ("freed_since_capture", "use-after-free"),
        ("missing_edge", "stream-race"),
        ("missing_edge_between_kernels", "stream-race"),
        ("race_with_a_stream", "stream-race"),
        ("free_without_an_edge", "add edges"),
        ("kernel_out_of_bounds", "out-of-bounds"),
    ] {
        let said = verdict(&program, &[case]);
        assert!(said.contains("found 1 error") && said.contains(finding), "{case}: {said}");
    }
}

#[test]
fn generated_graphs_compute_what_the_host_does() {
    let program = build("generated.cu", &["--check"]);
    assert!(stdout(program.on("cpu").args(["0", "200"])).ends_with("\nok\n"));
    assert_eq!(verdict(&program, &["0", "20"]), "cuferry: no findings\n");
}

#[test]
fn they_print_what_nvidias_runtime_did() {
    for (name, arguments) in RECORDED {
        let program = Program::build(&format!("{CXX} -O0"), &format!("tests/graphs/{name}.cpp"));
        assert_as_recorded(name, "cpu", program.on("cpu").args(arguments));
    }
    assert_as_recorded("kernel_nodes", "cpu", &mut build("kernel_nodes.cu", &[]).on("cpu"));
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn they_print_what_nvidias_runtime_did_on_a_gpu() {
    for (name, arguments) in RECORDED {
        let program = Program::build(CXX, &format!("tests/graphs/{name}.cpp"));
        assert_as_recorded(name, "cuda", on_gpu(&program).args(arguments));
    }
    assert_as_recorded("kernel_nodes", "cuda", &mut on_gpu(&Program::build(NVCC, "tests/graphs/kernel_nodes.cu")));
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn they_print_the_same_relinked_and_on_nvidias_runtime() {
    let plain = ["documented.cu", "conditional.cu", "host_pool.cu"].map(|name| (name, &[][..]));
    for (name, arguments) in plain.into_iter().chain([("generated.cu", &["0", "500"][..])]) {
        let source = format!("tests/graphs/{name}");
        let ours = Program::build(NVCC, &source);
        let printed = stdout(on_gpu(&ours).args(arguments));
        stdout(Command::new("nvcc").arg("-std=c++17").arg(repository().join(source)).arg("-o").arg(ours.path()));
        assert_eq!(printed, stdout(Command::new(ours.path()).args(arguments)), "{name}");
    }
}
