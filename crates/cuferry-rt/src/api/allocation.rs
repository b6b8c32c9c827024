//! Allocating and freeing device and managed memory, and asking about pointers.

use crate::{
    abi::{Out, PitchedPtr, Triple},
    api::pool,
    call::{Invocation, exports},
    error::{Error, Result, require},
    pointer::{self, Memory},
    state::{
        device::{Device, SITE},
        held::{Held, Holding},
        runtime,
    },
};
use cuferry_core::{
    calls::{Api, Made},
    hal::{HostAccess, MemoryKind, PointerInfo, graphs::Restricted},
    memory::{Allocation, Origin},
};

const NO_DEVICE: i32 = -2;

exports! {
    cudaMalloc(out: Out<usize>, bytes: usize) = |call| allocate(call, out, Origin::WholeBlock, bytes);
    cudaMallocManaged(out: Out<usize>, bytes: usize, flags: u32) = |call| {
        let are_valid = matches!(flags, 1 | 2) || bytes == 0;
        require!(are_valid, "the flags are {flags}; give cudaMemAttachGlobal or cudaMemAttachHost");
        allocate(call, out, Origin::Managed, bytes)
    };
    cudaMallocPitch(out: Out<usize>, pitch: Out<usize>, width: usize, height: usize) = |call| {
        let (out, pitch) = (out.required()?, pitch.required()?);
        let made = allocate_rows(call, [width, height, 1]).inspect_err(|_| out.offer(0))?;
        out.set(made.address).and(pitch.set(made.pitch))
    };
    cudaMalloc3D(out: Out<PitchedPtr>, extent: Triple) = |call| {
        out.required()?.set(allocate_rows(call, extent.0)?)
    };
    cudaFree(address: usize) = |call| call.watch(|| Api::Free { address, stream: None }, || free(address));
    cudaMemGetInfo(free: Out<usize>, total: Out<usize>) = |_| memory_info(free, total);
    cudaPointerGetAttributes(out: Out<PointerAttributes>, address: usize) = |_| out.set(attributes(address)?);
}

/// `cudaPointerAttributes`.
#[derive(Default)]
#[repr(C)]
struct PointerAttributes {
    kind: i32,
    device: i32,
    device_address: usize,
    host_address: usize,
    reserved: [u64; 8],
}

/// Hands an allocation to the program, which asked for `bytes`. Returns its address.
pub fn hold(
    call: &Invocation,
    device: &Device,
    allocation: Allocation,
    bytes: usize,
    made: Made,
    host_flags: u32,
) -> usize {
    let (address, kind) = (allocation.address(), allocation.origin().kind());
    if address != 0 {
        device.runtime.history.add(address, bytes);
        let held = Held { ordinal: device.ordinal, host_flags, how: Holding::Allocated(allocation) };
        device.runtime.held.lock().insert(address, held);
        call.note(|| Api::Allocate { address, bytes, kind, made });
    }
    address
}

/// Removes the program's allocation at `address` from the table, if it `fits`: is a kind that this call frees.
pub fn take(device: &Device, address: usize, fits: impl FnOnce(&Holding) -> bool) -> Option<Held> {
    let mut held = device.runtime.held.lock();
    held.get(&address).is_some_and(|it| fits(&it.how)).then(|| held.remove(&address)).flatten()
}

/// Releases memory once no device is using it. If that cannot be known, the program keeps it.
pub fn release_when_idle(device: &Device, address: usize, held: Held) -> Result<()> {
    let runtime = device.runtime;
    match runtime
        .open_devices()
        .try_for_each(|device| device.wait_for_all())
        .and_then(|()| runtime.device(held.ordinal))
    {
        Ok(owner) => owner.release(address, held),
        Err(error) => {
            runtime.held.lock().insert(address, held);
            Err(error)
        }
    }
}

/// The allocation of another library's that starts at `address`. The driver lets anyone free one.
pub fn foreign_start(device: &Device, address: usize) -> Result<Option<PointerInfo>> {
    let runtime = device.runtime;
    let is_ours = runtime.registry.find(address).is_some() || runtime.held.lock().contains_key(&address);
    Ok(match pointer::find(device, address)? {
        Memory::Known(info) if info.base == address && !is_ours => Some(info),
        _ => None,
    })
}

/// Says why a call cannot release `address`, and which call could.
#[cold]
pub fn refusal(device: &Device, address: usize) -> Error {
    let cure = device.runtime.held.lock().get(&address).map(|held| match &held.how {
        Holding::Allocated(it) if it.origin() == Origin::Pinned => "came from cudaMallocHost: use cudaFreeHost",
        Holding::Allocated(_) => "is device or managed memory: use cudaFree",
        Holding::Registered => "is registered host memory: use cudaHostUnregister",
        Holding::Imported(_) => "belongs to another process: use cudaIpcCloseMemHandle",
        Holding::Variable(_) => "is a device variable, which is never freed",
    });
    let why = match (cure, pointer::find(device, address)) {
        (Some(cure), _) => cure.to_owned(),
        _ if device.runtime.arrays.get(address).is_some() => "is an array: use cudaFreeArray".to_owned(),
        (_, Ok(Memory::Known(PointerInfo { kind, base, .. }))) => {
            format!("is {} bytes into {} at {base:#x}", address - base, pointer::describe(Some(kind)))
        }
        (_, Ok(Memory::Stale)) => "was freed already".to_owned(),
        _ => "is ordinary host memory, or was freed already".to_owned(),
    };
    Error::invalid(format!("{address:#x} {why}"))
}

#[inline]
fn allocate(call: &Invocation, out: Out<usize>, origin: Origin, bytes: usize) -> Result<()> {
    let out = out.required()?;
    out.offer(0);
    let device = runtime::current()?;
    if bytes > 0 {
        device.admit(Restricted::Unsafe)?;
    }
    let allocation = device.heap.allocate(origin, bytes, None, SITE)?;
    out.set(hold(call, &device, allocation, bytes, Made::Allocated, 0))
}

fn allocate_rows(call: &Invocation, extent: [usize; 3]) -> Result<PitchedPtr> {
    let (device, [width, height, depth]) = (runtime::current()?, extent);
    if extent.contains(&0) {
        return Ok(PitchedPtr { address: 0, pitch: 0, xsize: width, ysize: height });
    }
    let pitch = width.checked_next_multiple_of(device.engine.properties().pitch_alignment);
    let pitch = pitch.ok_or_else(|| Error::invalid(format!("no pitch holds a row of {width} bytes")))?;
    // NVIDIA's runtime lets the size wrap around, and refuses it as invalid only if that gives 0.
    let wraps_to_nothing = height.checked_mul(depth).is_some_and(|rows| pitch.wrapping_mul(rows) == 0);
    require!(!wraps_to_nothing, "no size holds {extent:?} bytes (x, y, z)");
    let bytes = pitch.saturating_mul(height).saturating_mul(depth);
    device.admit(Restricted::Unsafe)?;
    let allocation = device.heap.allocate(Origin::WholeBlock, bytes, None, SITE)?;
    let address = hold(call, &device, allocation, bytes, Made::Pitched { extent, pitch }, 0);
    Ok(PitchedPtr { address, pitch, xsize: width, ysize: height })
}

fn free(address: usize) -> Result<()> {
    // Programs free null to start the device.
    let device = runtime::current()?;
    device.admit(Restricted::Unsafe)?;
    if address == 0 {
        return Ok(());
    }
    match take(&device, address, |how| matches!(how, Holding::Allocated(it) if it.origin() != Origin::Pinned)) {
        // NVIDIA's `cudaFree` does not synchronise for memory from `cudaMallocAsync`.
        Some(Held { how: Holding::Allocated(allocation), ordinal, .. }) if allocation.origin() == Origin::Pooled => {
            pool::give_back_at_once(device.runtime.device(ordinal)?, allocation);
            Ok(())
        }
        Some(held) => release_when_idle(&device, address, held),
        // The cache may now have an address that a destroyed graph had.
        None if matches!(pointer::find(&device, address)?, Memory::Stale) => Err(refusal(&device, address)),
        // SAFETY: the program is done with the memory.
        None => match device.runtime.ordered.free(address, || unsafe { device.backend().free(address) }) {
            Some(freed) => Ok(freed?),
            None => match foreign_start(&device, address)? {
                // SAFETY: the program is done with the memory.
                Some(info) if info.kind != MemoryKind::Pinned => Ok(unsafe { device.backend().free(address) }?),
                _ => Err(refusal(&device, address)),
            },
        },
    }
}

/// Cached memory counts as free, since any allocation can have it.
fn memory_info(free: Out<usize>, total: Out<usize>) -> Result<()> {
    let device = runtime::current()?;
    let (unused, all) = device.backend().memory_info()?;
    let cached = device.heap.stats(Origin::WholeBlock).cached + device.heap.stats(Origin::Pooled).cached;
    free.offer(all.min(unused + cached));
    total.offer(all);
    Ok(())
}

fn attributes(address: usize) -> Result<PointerAttributes> {
    let Memory::Known(info) = pointer::find(&*runtime::current()?, address)? else {
        return Ok(PointerAttributes { device: NO_DEVICE, host_address: address, ..Default::default() });
    };
    let kind = match info.kind {
        MemoryKind::Pageable => 0,
        MemoryKind::Pinned => 1,
        MemoryKind::Device => 2,
        MemoryKind::Managed => 3,
    };
    let host_address = if info.host_access == HostAccess::None { 0 } else { address };
    let (device, device_address) = (info.ordinal as i32, info.device_address);
    Ok(PointerAttributes { kind, device, device_address, host_address, reserved: [0; 8] })
}
