//! Pinned host memory: allocated so, or registered.

use crate::{
    abi::Out,
    api::allocation::{foreign_start, hold, refusal, release_when_idle, take},
    call::{Invocation, exports},
    codes,
    error::{Error, Result, require},
    pointer::{self, Memory},
    state::{
        device::SITE,
        held::{Held, Holding},
        runtime,
    },
};
use cuferry_core::{
    calls::{Api, Made},
    hal::{MemoryKind, graphs::Restricted},
    memory::Origin,
};

const PORTABLE: u32 = 1;
const MAPPED: u32 = 2;
const WRITE_COMBINED: u32 = 4;
const ALLOCATION_FLAGS: u32 = 7;
const REGISTRATION_FLAGS: u32 = 15;

exports! {
    cudaMallocHost(out: Out<usize>, bytes: usize) = |call| allocate(call, out, bytes, 0);
    cudaHostAlloc(out: Out<usize>, bytes: usize, flags: u32) = |call| allocate(call, out, bytes, flags);
    cudaFreeHost(address: usize) = |call| call.watch(|| Api::Free { address, stream: None }, || free(address));
    cudaHostRegister(address: usize, bytes: usize, flags: u32) = |call| register(call, address, bytes, flags);
    cudaHostUnregister(address: usize) = |call| {
        call.watch(|| Api::Free { address, stream: None }, || unregister(address))
    };
    cudaHostGetDevicePointer(out: Out<usize>, address: usize, flags: u32) = |call| {
        require!(flags == 0, "the flags are {flags}, and must be 0");
        out.required()?.set(device_address(call, address)?)
    };
    cudaHostGetFlags(out: Out<u32>, address: usize) = |_| out.set(flags(address)?);
}

/// All pinned memory is portable and mapped. None is write-combined, which is only a hint.
fn allocate(call: &Invocation, out: Out<usize>, bytes: usize, flags: u32) -> Result<()> {
    let out = out.required()?;
    out.offer(0);
    require!(flags & !ALLOCATION_FLAGS == 0 || bytes == 0, "{flags:#x} is no combination of the cudaHostAlloc flags");
    let device = runtime::current()?;
    if bytes > 0 {
        device.admit(Restricted::Unsafe)?;
    }
    let allocation = device.heap.allocate(Origin::Pinned, cuferry_check::pinned_bytes(bytes), None, SITE)?;
    out.set(hold(call, &device, allocation, bytes, Made::Allocated, flags & WRITE_COMBINED))
}

fn free(address: usize) -> Result<()> {
    let device = runtime::current()?;
    device.admit(Restricted::Unsafe)?;
    if address == 0 {
        return Ok(());
    }
    match take(&device, address, |how| matches!(how, Holding::Allocated(it) if it.origin() == Origin::Pinned)) {
        Some(held) => release_when_idle(&device, address, held),
        None => match foreign_start(&device, address)? {
            // SAFETY: the program is done with the memory.
            Some(info) if info.kind == MemoryKind::Pinned => Ok(unsafe { device.backend().free_pinned(address) }?),
            _ => Err(refusal(&device, address)),
        },
    }
}

fn register(call: &Invocation, address: usize, bytes: usize, flags: u32) -> Result<()> {
    let device = runtime::current()?;
    require!(flags & !REGISTRATION_FLAGS == 0, "{flags:#x} is no combination of the cudaHostRegister flags");
    require!(bytes > 0, "there are no bytes to register");
    pointer::check_span(None, address, bytes, "range")?;
    pointer::allocation_at(&device, address, "range")?;
    let is_there = crate::mapped::is_mapped(address) && crate::mapped::is_mapped(address.saturating_add(bytes - 1));
    require!(is_there, "{bytes} bytes at {address:#x} are not memory of this process");
    // The pool pins its memory by registering it, so the driver would report "already registered".
    let is_allocated = device.runtime.registry.find(address).is_some();
    require!(!is_allocated, "{address:#x} is memory that CUDA allocated, which needs no registration");
    // SAFETY: the program keeps the memory mapped until it unregisters it.
    unsafe { device.services.register(address, bytes, flags | PORTABLE | MAPPED) }.map_err(|error| {
        match error.code.0 {
            codes::ALREADY_REGISTERED => {
                Error::new(error.code.0, format!("{bytes} bytes at {address:#x} overlap an earlier registration"))
            }
            _ => error.into(),
        }
    })?;
    let held = Held { ordinal: device.ordinal, host_flags: flags & !MAPPED, how: Holding::Registered };
    device.runtime.held.lock().insert(address, held);
    call.note(|| Api::Allocate { address, bytes, kind: MemoryKind::Pinned, made: Made::Registered });
    Ok(())
}

fn unregister(address: usize) -> Result<()> {
    let device = runtime::current()?;
    require!(address != 0, "the pointer is null");
    device.admit(Restricted::Unsafe)?;
    if let Some(held) = take(&device, address, |how| matches!(how, Holding::Registered)) {
        return release_when_idle(&device, address, held);
    }
    match (foreign_start(&device, address)?, pointer::find(&device, address)?) {
        // SAFETY: the program is done with the registration.
        (Some(info), _) if info.kind == MemoryKind::Pinned => Ok(unsafe { device.backend().unregister(address) }?),
        (_, Memory::Known(_)) => Err(refusal(&device, address)),
        _ => Err(Error::new(codes::NOT_REGISTERED, format!("{address:#x} is not registered"))),
    }
}

fn device_address(call: &Invocation, address: usize) -> Result<usize> {
    let found = pointer::allocation_at(&*runtime::current()?, address, "pointer")?;
    let Some(info) = found.filter(|info| info.kind == MemoryKind::Pinned) else {
        let kind = pointer::describe(found.map(|info| info.kind));
        return Err(Error::invalid(format!("{address:#x} is {kind}, and only pinned memory has a device pointer")));
    };
    call.note(|| Api::Share(info.base));
    Ok(info.device_address)
}

fn flags(address: usize) -> Result<u32> {
    let device = runtime::current()?;
    let found = pointer::allocation_at(&device, address, "pointer")?;
    let Some(info) = found.filter(|info| info.kind != MemoryKind::Device) else {
        let kind = pointer::describe(found.map(|info| info.kind));
        return Err(Error::invalid(format!("{address:#x} is {kind}, and only pinned memory has flags")));
    };
    Ok(MAPPED | device.runtime.held.lock().get(&info.base).map_or(0, |held| held.host_flags))
}
