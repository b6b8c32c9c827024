//! Running a command so that neither it nor its caller can tell that cuferry is between them.

use super::{
    relay::Relay,
    signals::{Arrival, Inbox, Mask, is_ignored, set_ignored, take_default_action},
    witness::Witness,
};
use anyhow::{Context, Result};
use libc::{SIGCHLD, SIGPIPE};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use std::{
    io, iter,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command, ExitCode, ExitStatus},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Instant,
};

/// Whether our caller ignores `SIGPIPE`, as systemd does for its services. Rust changes that before `main`.
static IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        IGNORES_SIGPIPE.store(is_ignored(SIGPIPE), Relaxed);
    }
    note_sigpipe
};

fn keep_sigpipe(command: &mut Command) -> &mut Command {
    // SAFETY: `set_ignored` may be called between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            set_ignored(SIGPIPE, IGNORES_SIGPIPE.load(Relaxed));
            Ok(())
        })
    }
}

/// Says why a command did not start, and gives the code that a shell would.
fn cannot_start(command: &Command, error: &io::Error) -> u8 {
    let (program, is_not_found) = (Path::new(command.get_program()), error.kind() == io::ErrorKind::NotFound);
    let name = program.display();
    let cause = if !is_not_found || !program.is_file() {
        error.to_string()
    } else if program.parent() == Some(Path::new("")) {
        format!("it is not on PATH; for the file in this folder, write ./{name}, or put its interpreter before it")
    } else {
        "its interpreter was not found; in a script, check the #! line, which must not end in CRLF".into()
    };
    eprintln!("cuferry: cannot run {name}: {cause}");
    if is_not_found { 127 } else { 126 }
}

/// Replaces this process with the command. It returns only if that fails.
pub fn exec(command: &mut Command) -> ExitCode {
    let error = keep_sigpipe(command).exec();
    cannot_start(command, &error).into()
}

/// Runs the command as a child, passes signals on to it, and waits. If it cannot start, the error is the code to
/// exit with, and has been explained.
///
/// Other threads must block every signal. This one does from here on, so that no signal kills us before we report.
pub fn supervise(command: &mut Command) -> Result<Result<ExitStatus, ExitCode>> {
    let (callers_mask, ignores_children) = (Mask::all().apply(), is_ignored(SIGCHLD));
    // With `SIGCHLD` ignored, the kernel would discard the child's exit status.
    set_ignored(SIGCHLD, false);
    // SAFETY: each of these may be called between `fork` and `exec`.
    unsafe {
        command.pre_exec(move || {
            // `SIGKILL` cannot be forwarded, so have the kernel kill the child if we die.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            set_ignored(SIGCHLD, ignores_children);
            callers_mask.apply();
            Ok(())
        })
    };
    let inbox = Inbox::open().context("cannot catch signals")?;
    let mut witness = Witness::start(command).context("cannot start /proc/self/exe to watch for signals")?;
    // Discard the witness's signals so far: the program has not started, so it did not get them.
    witness.ask();
    let outcome = match keep_sigpipe(command).spawn() {
        Ok(child) => Ok(attend(child, &inbox, witness).context("cannot wait for the command")?),
        Err(error) => Err(cannot_start(command, &error).into()),
    };
    // A closed pipe still ends us quietly.
    Mask::all().without(SIGPIPE).apply();
    Ok(outcome)
}

/// Until the child ends, forwards the signals that it did not get itself, and stops when it stops.
fn attend(mut child: Child, inbox: &Inbox, mut witness: Witness) -> io::Result<ExitStatus> {
    // The child is not reaped before the end, so the number stays its own.
    let (pid, mut relay) = (Pid::from_child(&child), Relay::default());
    let (program, us) = (pid.as_raw_pid(), process::getpid().as_raw_pid());
    let is_our_affair = |it: &Arrival| it.sender == Some(us) || (it.number, it.sender) == (SIGCHLD, None);
    let is_stopped = || {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(process::waitid(WaitId::Pid(pid), options), Ok(Some(_)))
    };
    loop {
        let now = Instant::now();
        let mut witnessed = witness.ask();
        // A program that has left our process group did not get the group's signals.
        if process::getpgid(Some(pid)) != Ok(process::getpgrp()) {
            witnessed.clear();
        }
        let ours = iter::from_fn(|| inbox.take()).filter(|it| !is_our_affair(it)).collect();
        // A signal that the program sent to its parent must not be sent back to it.
        for arrival in relay.update(ours, witnessed, now).into_iter().filter(|it| it.sender != Some(program)) {
            arrival.send_to(program);
        }
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Some(signal) = relay.stop_to_follow().filter(|_| is_stopped()) {
            // Stop too, for the shell's sake. That discards a pending `SIGCONT`, so check the child again.
            take_default_action(signal, is_stopped);
        }
        inbox.wait(witness.line(), relay.deadline().map(|end| end.saturating_duration_since(Instant::now())));
    }
}

/// Ends a supervised run whose results were `delivered`, or not. The program's failure matters more than ours.
pub fn conclude(status: ExitStatus, delivered: Result<()>) -> Result<ExitCode> {
    match delivered {
        Err(error) if status.success() => return Err(error),
        Err(error) => eprintln!("cuferry: {error:#}"),
        Ok(()) => {}
    }
    Ok(exit_as(status))
}

/// Ends as a child did: by the same signal, or else returns its code.
fn exit_as(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    // Our core dump would replace the child's.
    _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    take_default_action(signal, || true);
    ExitCode::from(128 + signal as u8)
}
