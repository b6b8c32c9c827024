//! The CPU's four hardware watchpoints, for download targets that share a page with other data, and for the
//! sources of uploads.
//!
//! They are exact to the byte and do not break system calls, but each covers one word for one thread. Linux offers them
//! through `perf_event_open`, where that is allowed. A hit arrives as a `SIGSEGV` with the code `SI_SIGIO`.

use libc::{c_int, c_ulong, pid_t};
use std::{
    ops::Range,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

const PER_THREAD: usize = 4;
/// Each holds a file descriptor.
const MOST: usize = 4 * PER_THREAD;
const DISABLE: c_ulong = 0x2401;
const MODIFY_ATTRIBUTES: c_ulong = 0x4008_240B;
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;

/// The first 72 bytes of `perf_event_attr`.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    formats: [u64; 2],
    flags: u64,
    wakeup_events: u32,
    access: u32,
    address: u64,
    bytes: u64,
}

impl Attributes {
    fn of(word: &Range<usize>, only_writes: bool) -> Self {
        const BREAKPOINT: u32 = 5;
        const WRITE: u32 = 2;
        const READ_OR_WRITE: u32 = 3;
        const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 3 << 5;
        Self {
            kind: BREAKPOINT,
            size: size_of::<Self>() as u32,
            sample_period: 1,
            flags: EXCLUDE_KERNEL_AND_HYPERVISOR,
            access: if only_writes { WRITE } else { READ_OR_WRITE },
            address: word.start as u64,
            bytes: word.len() as u64,
            ..Self::default()
        }
    }
}

struct Register {
    event: OwnedFd,
    thread: pid_t,
    process: u32,
    address: AtomicUsize,
}

/// A register in use. Dropping this frees it.
pub struct Watchpoint(Arc<Register>);

impl Drop for Watchpoint {
    fn drop(&mut self) {
        // A forked child shares the descriptor, but the register is its parent's.
        if self.0.process == std::process::id() {
            // SAFETY: the request takes no argument.
            unsafe { libc::ioctl(self.0.event.as_raw_fd(), DISABLE as _, 0) };
        }
    }
}

/// Registers stay open, since moving one is far quicker than opening it.
#[derive(Default)]
pub struct Registers {
    open: Vec<Arc<Register>>,
    are_refused: bool,
}

impl Registers {
    /// Watches an aligned word of 1, 2, 4 or 8 bytes for the calling thread, if a register is free.
    pub fn watch(&mut self, word: Range<usize>, only_writes: bool) -> Option<Watchpoint> {
        // SAFETY: it has no preconditions.
        let thread = (!self.are_refused).then(|| unsafe { libc::syscall(libc::SYS_gettid) } as pid_t)?;
        let (attributes, is_free) =
            (Attributes::of(&word, only_writes), |register: &Arc<Register>| Arc::strong_count(register) == 1);
        let ours = || self.open.iter().filter(|register| register.thread == thread);
        if let Some(register) = ours().find(|register| is_free(register)) {
            register.address.store(word.start, Relaxed);
            // SAFETY: the request reads attributes of the size that they state.
            let code = unsafe { libc::ioctl(register.event.as_raw_fd(), MODIFY_ATTRIBUTES as _, &attributes) };
            return (code == 0).then(|| Watchpoint(register.clone()));
        }
        if ours().count() == PER_THREAD {
            return None;
        }
        if self.open.len() == MOST {
            self.open.remove(self.open.iter().position(is_free)?);
        }
        let event = open(&attributes, thread);
        self.are_refused = event.is_none() && self.open.is_empty();
        let register =
            Arc::new(Register { event: event?, thread, process: std::process::id(), address: word.start.into() });
        self.open.push(register.clone());
        Some(Watchpoint(register))
    }

    /// The address that the register behind a signal's descriptor watches.
    pub fn address(&self, descriptor: c_int) -> Option<usize> {
        Some(self.open.iter().find(|register| register.event.as_raw_fd() == descriptor)?.address.load(Relaxed))
    }
}

fn open(attributes: &Attributes, thread: pid_t) -> Option<OwnedFd> {
    const CLOSE_ON_EXEC: c_ulong = 8;
    const OWNER_IS_THREAD: c_int = 0;
    // SAFETY: the calls read only what they are given, and a new descriptor has no other owner.
    unsafe {
        let raw = libc::syscall(libc::SYS_perf_event_open, attributes, 0, -1, -1, CLOSE_ON_EXEC) as c_int;
        let event = (raw >= 0).then(|| OwnedFd::from_raw_fd(raw))?;
        let signals = libc::fcntl(raw, F_SETSIG, libc::SIGSEGV) == 0
            && libc::fcntl(raw, F_SETOWN_EX, &[OWNER_IS_THREAD, thread]) == 0
            && libc::fcntl(raw, libc::F_SETFL, libc::O_ASYNC) == 0;
        signals.then_some(event)
    }
}
