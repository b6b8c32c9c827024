//! All that the executor knows about the processor.

use super::abi::Thread;
use libc::{REG_RAX, REG_RBP, REG_RDX, REG_RIP, REG_RSP, mcontext_t};
use std::{
    arch::{asm, is_x86_feature_detected},
    io,
};

/// A function may keep data this far below its stack pointer.
pub const RED_ZONE: usize = 128;

/// cuferry-cc uses the instructions that came with AVX2 where it finds them.
pub fn can_run(needs_avx2: bool) -> bool {
    !needs_avx2
        || (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("bmi2"))
}

/// Points this OS thread's `%gs` at `base`. Kernels find their thread-local variables there, and Linux's ABI has no
/// other use for it.
pub fn set_segment(base: usize) -> io::Result<()> {
    const ARCH_SET_GS: libc::c_long = 0x1001;
    // SAFETY: it changes one register, which neither Rust nor the C library uses.
    let status = unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, base) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Undoes what the program may have set before this thread was started, such as traps or flushing to zero.
pub fn reset_floating_point() {
    const DEFAULT_MXCSR: u32 = 0x1f80;
    // SAFETY: these are the settings that Rust assumes.
    unsafe { asm!("ldmxcsr [{}]", "fninit", in(reg) &DEFAULT_MXCSR, options(nostack, readonly)) };
}

/// Points a record at the start of the function `entry`, on an empty stack that ends at `top`.
///
/// # Safety
/// `top` must be a multiple of 16, with writable memory below it that nothing is using.
pub unsafe fn prepare(thread: &mut Thread, entry: usize, top: usize) {
    (thread.stack, thread.resume, thread.frame) = (top - size_of::<usize>(), entry, 0);
    // SAFETY: the caller's promise. A return address of 0 ends a debugger's backtrace.
    unsafe { (thread.stack as *mut usize).write(0) };
}

/// Saves this context in `from` and resumes `to`, exactly as `suspend` in `thread.h` does.
///
/// # Safety
/// `to` must be a suspended or prepared fiber, whose list leads back to `from`.
#[inline]
pub unsafe fn switch(from: *mut Thread, to: *mut Thread) {
    // SAFETY: the stack and frame pointers come back from `from`, rbx from the stack, and the rest are declared lost.
    unsafe {
        asm!(
            "push rbx",
            "lea rax, [rip + 2f]",
            "mov [rdi], rsp",
            "mov [rdi + 8], rax",
            "mov [rdi + 16], rbp",
            "mov rsp, [rsi]",
            "mov rbp, [rsi + 16]",
            "jmp qword ptr [rsi + 8]",
            "2:",
            "pop rbx",
            inout("rdi") from => _,
            inout("rsi") to => _,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
}

pub fn stack_pointer(context: &mcontext_t) -> usize {
    context.gregs[REG_RSP as usize] as usize
}

/// Makes a signal handler return into a suspended context.
pub fn return_into(context: &mut mcontext_t, thread: &Thread) {
    for (register, value) in [(REG_RSP, thread.stack), (REG_RIP, thread.resume), (REG_RBP, thread.frame)] {
        context.gregs[register as usize] = value as i64;
    }
}

/// Steps over an integer division that trapped, since on a GPU none does. A division by zero gives all ones, and one
/// that overflows wraps. Returns whether the instruction was one.
///
/// # Safety
/// The context must have stopped at an instruction that the processor could fetch.
pub unsafe fn skip_division(context: &mut mcontext_t) -> bool {
    let start = context.gregs[REG_RIP as usize] as *const u8;
    // SAFETY: the decoder reads only bytes of the instruction.
    let Some((length, bits)) = decode_division(|at| unsafe { start.add(at).read() }) else { return false };
    // A byte division has both results in ax.
    let (registers, ones) = match bits {
        8 => (&[REG_RAX][..], 0xffff),
        _ => (&[REG_RAX, REG_RDX][..], (u64::MAX >> (64 - bits)) as i64),
    };
    let [low, high] = [REG_RAX, REG_RDX].map(|register| context.gregs[register as usize] & ones);
    if bits >= 32 && (low, high) == (1 << (bits - 1), ones) {
        // The lowest integer is its own quotient by -1.
        context.gregs[REG_RDX as usize] = 0;
    } else {
        for &register in registers {
            let value = &mut context.gregs[register as usize];
            *value = if bits == 32 { ones } else { *value | ones };
        }
    }
    context.gregs[REG_RIP as usize] += length as i64;
    true
}

/// The length in bytes and the operand's size in bits, of a `div` or `idiv`.
fn decode_division(byte: impl Fn(usize) -> u8) -> Option<(usize, u32)> {
    let (mut at, mut bits) = (0, 32);
    loop {
        match byte(at) {
            0x66 => bits = 16,
            0x48..=0x4f => bits = 64,
            0x40..=0x47 | 0x64 | 0x67 => {}
            0xf6 => break bits = 8,
            0xf7 => break,
            _ => return None,
        }
        at += 1;
    }
    let (mode, register) = (byte(at + 1) >> 6, byte(at + 1) & 7);
    let has_index = mode != 3 && register == 4;
    let displacement = match mode {
        0 if register == 5 || (has_index && byte(at + 2) & 7 == 5) => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    Some((at + 2 + usize::from(has_index) + displacement, bits))
}

#[test]
fn divisions_are_decoded_in_every_addressing_form() {
    let forms: [(&[u8], u32); 8] = [
        (&[0xf7, 0xf9], 32),
        (&[0x49, 0xf7, 0xf0], 64),
        (&[0x66, 0x41, 0xf7, 0x30], 16),
        (&[0xf6, 0x77, 0x01], 8),
        (&[0xf7, 0x7c, 0x24, 0x08], 32),
        (&[0xf7, 0x35, 1, 2, 3, 4], 32),
        (&[0xf7, 0x34, 0x85, 1, 2, 3, 4], 32),
        (&[0x48, 0xf7, 0xb8, 1, 2, 3, 4], 64),
    ];
    for (bytes, bits) in forms {
        assert_eq!(decode_division(|at| bytes[at]), Some((bytes.len(), bits)), "{bytes:x?}");
    }
    assert_eq!(decode_division(|_| 0x90), None);
}
