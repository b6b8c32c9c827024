//! Allocation in stream order.

use crate::{
    abi::Out,
    api::{
        allocation::{foreign_start, hold, refusal, take},
        pool_settings,
    },
    call::{Invocation, exports},
    codes,
    error::{Error, Result, require},
    pointer,
    state::{
        captures,
        device::{Device, SITE},
        held::{Held, Holding},
        ordered::{Entry, Pool},
        streams::{self, LiveStream},
    },
};
use cuferry_core::{
    Operation,
    calls::{Api, Made},
    hal::{MemoryKind, RawStream, graphs::Restricted},
    memory::{Allocation, Origin},
    order::{Fence, StreamKey},
};
use std::sync::Arc;

exports! {
    cudaMallocAsync | cudaMallocAsync_ptsz(out: Out<usize>, bytes: usize, stream: usize) = |call| {
        allocate(call, out, bytes, None, stream)
    };
    cudaMallocFromPoolAsync | cudaMallocFromPoolAsync_ptsz(out: Out<usize>, bytes: usize, pool: usize, stream: usize) =
        |call| allocate(call, out, bytes, Some(pool_settings::find(pool)?), stream);
    cudaFreeAsync | cudaFreeAsync_ptsz(address: usize, stream: usize) = |call| {
        let stream = call.stream(stream);
        call.watch(|| Api::Free { address, stream: Some(stream) }, || free(address, &streams::find(stream)?))
    };
}

/// Applies the rules of captures to an allocation or a free, and returns whether it goes into a graph.
#[inline]
fn is_captured(LiveStream { device, raw, .. }: &LiveStream) -> Result<bool> {
    device.admit(Restricted::Use(*raw))?;
    let is = *raw != RawStream::LEGACY && device.backend().is_capturing(*raw).map_err(|error| device.failed(error))?;
    if is { Ok(true) } else { device.admit(Restricted::Unsafe).map(|()| false) }
}

fn allocate(
    call: &Invocation,
    out: Out<usize>,
    bytes: usize,
    from: Option<(Arc<Device>, Pool)>,
    stream: usize,
) -> Result<()> {
    let (out, given) = (out.required()?, call.stream(stream));
    out.offer(0);
    let stream = streams::find(given)?;
    let (device, is_of_graph) = (&stream.device, is_captured(&stream)?);
    if !is_of_graph && from.is_none() && device.default_pool().is_none() {
        let allocation = device.heap.allocate(Origin::Pooled, bytes, stream.key(), SITE)?;
        device.charge(bytes);
        return out.set(hold(call, device, allocation, bytes, Made::InStream(given), 0));
    } else if bytes == 0 {
        return Ok(());
    }
    let (owner, pool) = from.as_ref().map_or((device, None), |(owner, pool)| (owner, Some(pool)));
    stream.note_pool_use();
    let allocate = || device.services.allocate_in(stream.raw, bytes, pool.map(|pool| *pool.claim));
    // Emptying our caches waits for the device, which would break a capture.
    let address =
        stream.submit(Operation::Wait, || if is_of_graph { allocate() } else { owner.with_room(allocate) })?;
    let _claim = match pool {
        _ if is_of_graph => None,
        Some(pool) => Some(pool.claim.clone()),
        None => device.runtime.pool_lives.claim_on_current(device.ordinal),
    };
    device.runtime.ordered.add(address, Entry { bytes, ordinal: owner.ordinal, is_of_graph, _claim });
    if !is_of_graph {
        device.runtime.history.add(address, bytes);
        let kind = pool.map_or(MemoryKind::Device, |pool| pool.kind);
        call.note(|| Api::Allocate { address, bytes, kind, made: Made::InStream(given) });
    }
    out.set(address)
}

fn free(address: usize, stream: &LiveStream) -> Result<()> {
    let (device, is_captured) = (&stream.device, is_captured(stream)?);
    let by_back_end = || {
        stream.note_pool_use();
        // SAFETY: the program is done with the memory once the stream is.
        stream.submit(Operation::Brief, || unsafe { device.services.free_in(stream.raw, address) })
    };
    if is_captured && address != 0 {
        let is_ours = device.runtime.held.lock().contains_key(&address);
        require!(!is_ours, "a graph can free only what a graph allocates: free {address:#x} after the capture");
        return Ok(by_back_end()?);
    }
    let fits = |how: &Holding| matches!(how, Holding::Allocated(it) if it.origin().kind() == MemoryKind::Device);
    match take(device, address, fits) {
        Some(Held { how: Holding::Allocated(allocation), ordinal, .. }) => give_back(stream, allocation, ordinal),
        _ if address == 0 => Ok(()),
        // The cache may now have an address that a destroyed graph had.
        _ if matches!(pointer::find(device, address)?, pointer::Memory::Stale) => Err(refusal(device, address)),
        _ => match device.runtime.ordered.free(address, by_back_end) {
            Some(freed) => Ok(freed?),
            None => match pointer::allocation_at(device, address, "pointer") {
                Ok(Some(info)) if info.kind == MemoryKind::Managed => {
                    Err(Error::new(codes::NOT_SUPPORTED, format!("{address:#x} is managed memory: use cudaFree")))
                }
                Ok(Some(info)) if info.kind == MemoryKind::Device && foreign_start(device, address)?.is_some() => {
                    device.wait(stream.raw)?;
                    // SAFETY: the program is done with the memory once the stream is.
                    Ok(unsafe { device.backend().free(address) }?)
                }
                _ => Err(refusal(device, address)),
            },
        },
    }
}

/// Frees an allocation of device `ordinal`, behind the work now in `stream`.
fn give_back(stream: &LiveStream, allocation: Allocation, ordinal: usize) -> Result<()> {
    keep_behind(stream, &allocation);
    if allocation.origin() == Origin::Pooled {
        stream.device.runtime.device(ordinal)?.refund(allocation.bytes());
    }
    Ok(())
}

/// Frees what `cudaMallocAsync` took from a device's cache, for `cudaFree`, whose caller must be done with it.
pub fn give_back_at_once(device: Arc<Device>, allocation: Allocation) {
    let stream = streams::legacy(device);
    // This only spares a careless program, and an event in the legacy stream breaks the capture of a blocking one.
    captures::unless_in_progress(|| keep_behind(&stream, &allocation));
    stream.device.refund(allocation.bytes());
}

fn keep_behind(stream: &LiveStream, allocation: &Allocation) {
    let (address, bytes) = (allocation.address(), allocation.bytes());
    let key = stream.key().unwrap_or_else(StreamKey::unique);
    allocation.uses().end_with(address..address + bytes, Fence::record(&stream.device.engine, stream.raw, key, SITE));
}
