//! The `SIGSEGV` handler: it takes the checker's own faults, and passes the rest to the program's handlers.
//!
//! A program may install a handler at any time, and may chain from it to the previous one, which is ours. Reinstalling
//! the same function on top would make that chain loop. So each reinstallation uses a different function, which
//! remembers its own predecessor.

use super::{calls, flush, modules, python, stack, step};
use crate::{
    finding::CallSite,
    machine::{Mode, Verdict},
};
use libc::{SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGSEGV, c_int, c_void, sigaction, siginfo_t};
use std::{cell::Cell, mem, ptr, sync::OnceLock};

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

const HANDLERS: [Handler; 8] =
    [handle::<0>, handle::<1>, handle::<2>, handle::<3>, handle::<4>, handle::<5>, handle::<6>, handle::<7>];
static PREDECESSORS: [OnceLock<sigaction>; HANDLERS.len()] = [const { OnceLock::new() }; HANDLERS.len()];

/// Installs one of our handlers, unless one is current. Returns whether one is current now.
pub fn catch_faults() -> bool {
    // SAFETY: zeros are a valid `sigaction`, and the call only writes it.
    let present = unsafe {
        let mut present: sigaction = mem::zeroed();
        sigaction(SIGSEGV, ptr::null(), &mut present);
        present
    };
    if HANDLERS.iter().any(|&handler| handler as usize == present.sa_sigaction) {
        return true;
    }
    let is_present = |it: &sigaction| (it.sa_sigaction, it.sa_flags) == (present.sa_sigaction, present.sa_flags);
    let Some(index) = PREDECESSORS.iter().position(|slot| is_present(slot.get_or_init(|| present))) else {
        return false;
    };
    // With the same mask and stack, the program's handler runs under ours as it would by itself.
    let sa_flags = present.sa_flags & !SA_RESETHAND | SA_SIGINFO;
    let ours = sigaction { sa_sigaction: HANDLERS[index] as usize, sa_flags, ..present };
    // SAFETY: the handler has the signature that `SA_SIGINFO` asks for, and its library is never unloaded.
    unsafe { sigaction(SIGSEGV, &ours, ptr::null_mut()) == 0 }
}

unsafe extern "C" fn handle<const INDEX: usize>(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel, or a handler that chains to this one, passes on a fault's description or null.
    unsafe {
        let errno = *libc::__errno_location();
        let fault = info.as_ref().filter(|info| info.si_code > 0 && !context.is_null());
        let resumes = match info.as_ref().filter(|info| info.si_code == libc::SI_SIGIO && !context.is_null()) {
            Some(hit) => judge_hit((*ptr::from_ref(hit).cast::<PollInfo>()).descriptor, &*context.cast()),
            None => fault.is_some_and(|fault| judge(fault.si_addr() as usize, &*context.cast())),
        };
        *libc::__errno_location() = errno;
        if let Some(predecessor) = PREDECESSORS[INDEX].get().filter(|_| !resumes) {
            pass_on(predecessor, fault.is_some(), signal, info, context);
        }
    }
}

/// A `siginfo_t` with the code `SI_SIGIO`.
#[repr(C)]
struct PollInfo {
    header: [c_int; 3],
    band: libc::c_long,
    descriptor: c_int,
}

/// Judges a watchpoint's hit. The access has been made, so the program always goes on.
fn judge_hit(descriptor: c_int, context: &libc::ucontext_t) -> bool {
    if let Some(next) = access(context).0.filter(|_| !calls::is_inside()) {
        let call = || CallSite { name: calls::host_name(), site: python::above(stack::interrupted_at(Some(next), 1)) };
        // libc's string functions read whole vectors, past the bytes asked for.
        let may_overread = modules::is_in_c_library(next);
        step(|machine| machine.hit_watchpoint(descriptor, may_overread, call));
    }
    true
}

/// Returns whether the access may be tried again.
fn judge(address: usize, context: &libc::ucontext_t) -> bool {
    thread_local!(static RETRIED_AT: Cell<u64> = const { Cell::new(0) });
    let (instruction, mode) = access(context);
    let call = || CallSite { name: calls::host_name(), site: python::above(stack::interrupted_at(instruction, 0)) };
    match step(|machine| machine.fault(address, mode, call)) {
        Some(Verdict::Resume) => true,
        Some(Verdict::RetryOnce(lifts)) => RETRIED_AT.replace(lifts) != lifts,
        Some(Verdict::PassOn) | None => false,
    }
}

#[cfg(target_arch = "x86_64")]
fn access(context: &libc::ucontext_t) -> (Option<usize>, Mode) {
    const WAS_WRITE: i64 = 2;
    let register = |name: c_int| context.uc_mcontext.gregs[name as usize];
    let mode = if register(libc::REG_ERR) & WAS_WRITE != 0 { Mode::Write } else { Mode::Read };
    (Some(register(libc::REG_RIP) as usize), mode)
}

#[cfg(not(target_arch = "x86_64"))]
fn access(_: &libc::ucontext_t) -> (Option<usize>, Mode) {
    (None, Mode::Read)
}

/// # Safety
/// The last three arguments must be a handler's own.
unsafe fn pass_on(action: &sigaction, is_fault: bool, signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the program installed this action, with flags that give its handler's signature.
    unsafe {
        match action.sa_sigaction {
            SIG_IGN if !is_fault => {}
            // A fault comes again when the instruction is retried. A signal that was sent has to be sent again.
            SIG_DFL | SIG_IGN => {
                flush();
                libc::signal(signal, SIG_DFL);
                if !is_fault {
                    libc::raise(signal);
                }
            }
            handler => {
                if action.sa_flags & SA_RESETHAND != 0 {
                    libc::signal(signal, SIG_DFL);
                }
                match action.sa_flags & SA_SIGINFO {
                    0 => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
                    _ => mem::transmute::<usize, Handler>(handler)(signal, info, context),
                }
            }
        }
    }
}
