//! Allocation, copies and fills.

use super::{
    abi::{self, Copy3d, Copy3dSide, CopyAttributes, memory_type, pointer},
    api::{call, check, output},
    context::{Context, call_in},
};
use crate::{
    BoxCopy, BoxFill, BoxSide, HostAccess, Memory, MemoryKind, Pattern, Piece, PointerInfo, RawContext, RawStream,
    RelaxedCapture, Result, SourceAccess, Space, Streams,
};

impl Memory for Context {
    fn memory_info(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call only writes its outputs.
        unsafe { call_in!(self, cuMemGetInfo_v2(&raw mut free, &raw mut total)) }.map(|()| (free, total))
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the call only writes its output.
        output(|address| unsafe { call_in!(self, cuMemAlloc_v2(address, bytes)) })
    }

    fn allocate_managed(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the call only writes its output.
        output(|address| unsafe { call_in!(self, cuMemAllocManaged(address, bytes, abi::ATTACH_GLOBAL)) })
    }

    unsafe fn free(&self, address: usize) -> Result<()> {
        // SAFETY: the caller is done with the memory.
        unsafe { call_in!(self, cuMemFree_v2(address)) }
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the call only writes its output.
        output(|address| unsafe { call_in!(self, cuMemHostAlloc(address, bytes, abi::PORTABLE_AND_MAPPED)) })
    }

    unsafe fn free_pinned(&self, address: usize) -> Result<()> {
        // SAFETY: the caller is done with the memory.
        unsafe { call_in!(self, cuMemFreeHost(address)) }
    }

    unsafe fn register(&self, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller keeps the memory mapped.
        unsafe { call_in!(self, cuMemHostRegister_v2(address, bytes, abi::PORTABLE_AND_MAPPED)) }
    }

    unsafe fn unregister(&self, address: usize) -> Result<()> {
        // SAFETY: the caller has no work queued on the memory.
        unsafe { call_in!(self, cuMemHostUnregister(address)) }
    }

    fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>> {
        use pointer::*;
        const ASKED: [u32; 7] =
            [MEMORY_TYPE, IS_MANAGED, DEVICE_ORDINAL, RANGE_START, RANGE_SIZE, DEVICE_POINTER, HOST_POINTER];
        let (mut place, mut managed, mut ordinal) = (0_u32, 0_u32, 0_i32);
        let (mut base, mut bytes, mut device_address, mut host_address) = (0_usize, 0_usize, 0_usize, 0_usize);
        let answers = [
            (&raw mut place).cast(),
            (&raw mut managed).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut base).cast(),
            (&raw mut bytes).cast(),
            (&raw mut device_address).cast(),
            (&raw mut host_address).cast(),
        ];
        // SAFETY: each answer has its attribute's type, and the address is only looked up.
        unsafe {
            call_in!(self, cuPointerGetAttributes(ASKED.len() as u32, ASKED.as_ptr(), answers.as_ptr(), address))
        }?;

        let kind = match place {
            _ if managed != 0 => MemoryKind::Managed,
            memory_type::HOST => MemoryKind::Pinned,
            memory_type::DEVICE => MemoryKind::Device,
            _ => return Ok(None),
        };
        // Registered memory can have a second address for the device, and the range may be given in those terms.
        if address.wrapping_sub(base) >= bytes && device_address.wrapping_sub(base) < bytes {
            base = address - (device_address - base);
        }
        // Driver 580 gives no start for the memory of a host pool, so its size is only a bound.
        let is_unplaced = base == 0;
        if is_unplaced {
            base = address;
        }
        let host_access = match kind {
            _ if host_address == 0 => HostAccess::None,
            MemoryKind::Pinned if is_unplaced || host_address != address || !self.is_cached(address) => {
                HostAccess::Special
            }
            _ => HostAccess::Ordinary,
        };
        Ok(Some(PointerInfo { kind, base, bytes, ordinal: ordinal.max(0) as usize, device_address, host_access }))
    }

    fn prefetch(&self, address: usize, bytes: usize, to_device: bool, stream: RawStream) -> Result<()> {
        let destination = if to_device { self.device } else { abi::DEVICE_CPU };
        // SAFETY: the driver checks the range, and moving pages changes no contents.
        unsafe { call_in!(self, cuMemPrefetchAsync(address, bytes, destination, stream)) }
    }

    unsafe fn copy(&self, piece: Piece, target: Space, source: Space, stream: RawStream) -> Result<()> {
        let Piece { target: to, source: from, bytes } = piece;
        let (api, _current) = (&*self.api, self.enter()?);
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match (target, source) {
                (Space::Device, Space::Host) => call!(api, cuMemcpyHtoDAsync_v2(to, from, bytes, stream)),
                (Space::Host, Space::Device) => call!(api, cuMemcpyDtoHAsync_v2(to, from, bytes, stream)),
                (Space::Device, Space::Device) => call!(api, cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
                (Space::Host, _) | (_, Space::Host) => call!(api, cuMemcpyAsync(to, from, bytes, stream)),
                _ => call!(api, cuMemcpyPeerAsync(to, self.owner(target), from, self.owner(source), bytes, stream)),
            }
        }
    }

    /// Always the 3D call: the 2D one may refuse pitches that the driver did not choose.
    unsafe fn copy_box(&self, copy: &BoxCopy, stream: RawStream) -> Result<()> {
        let &BoxCopy { target, source, extent } = copy;
        if let [bytes, 1, 1] = extent
            && let (BoxSide::Linear { address: to, .. }, BoxSide::Linear { address: from, .. }) = (target, source)
        {
            // SAFETY: the caller vouches for both sides. One row is flat, and so free of the limit on pitches.
            return unsafe {
                self.copy(Piece { target: to, source: from, bytes }, space(target), space(source), stream)
            };
        }

        let mut raw = Copy3d { source: describe_side(source, extent), target: describe_side(target, extent), extent };
        let is_peer = |side| matches!(space(side), Space::Peer(_));
        // SAFETY: the caller vouches for both sides.
        unsafe {
            if is_peer(target) || is_peer(source) {
                raw.target.context = self.owner(space(target)).as_raw();
                raw.source.context = self.owner(space(source)).as_raw();
                call_in!(self, cuMemcpy3DPeerAsync(&raw, stream))
            } else {
                call_in!(self, cuMemcpy3DAsync_v2(&raw, stream))
            }
        }
    }

    unsafe fn copy_batch(&self, pieces: &[Piece], access: SourceAccess, stream: RawStream) -> Result<()> {
        let pieces = pieces.iter().filter(|piece| piece.bytes > 0);
        let _current = self.enter()?;
        // The driver's batch call refuses the legacy stream and capturing streams. It is avoided for `DuringCall` too:
        // driver 580 still read large pageable sources after returning.
        let is_legacy = stream.as_raw() <= RawStream::LEGACY.as_raw();
        if access != SourceAccess::DuringCall && !is_legacy && !self.is_capturing(stream)? {
            // SAFETY: the caller vouches for the pieces.
            if let Some(outcome) = unsafe { self.copy_in_one_call(pieces.clone(), access, stream) } {
                return outcome;
            }
        }

        // A single copy may read a pageable source at once, which must not be before the stream's earlier work.
        let is_pageable = |piece: &Piece| self.pointer_info(piece.source) == Ok(None);
        if access == SourceAccess::InStreamOrder && pieces.clone().any(is_pageable) && !self.is_capturing(stream)? {
            self.wait_for_turn(stream)?;
        }
        let mut must_wait = false;
        for piece in pieces {
            // SAFETY: the caller vouches for the pieces.
            unsafe { call!(self.api, cuMemcpyAsync(piece.target, piece.source, piece.bytes, stream)) }?;
            // A single copy consumes only a pageable source before it returns.
            must_wait = must_wait || (access == SourceAccess::DuringCall && self.pointer_info(piece.source)?.is_some());
        }
        if must_wait { self.wait_for_turn(stream) } else { Ok(()) }
    }

    unsafe fn fill(&self, fill: &BoxFill, stream: RawStream) -> Result<()> {
        let &BoxFill { address: at, width, height, pitch, pattern } = fill;
        let (api, _current) = (&*self.api, self.enter()?);
        // SAFETY: the caller vouches for the memory.
        unsafe {
            match (pattern, height) {
                (Pattern::U8(value), 1) => call!(api, cuMemsetD8Async(at, value, width, stream)),
                (Pattern::U16(value), 1) => call!(api, cuMemsetD16Async(at, value, width / 2, stream)),
                (Pattern::U32(value), 1) => call!(api, cuMemsetD32Async(at, value, width / 4, stream)),
                (Pattern::U8(value), _) => call!(api, cuMemsetD2D8Async(at, pitch, value, width, height, stream)),
                (Pattern::U16(value), _) => call!(api, cuMemsetD2D16Async(at, pitch, value, width / 2, height, stream)),
                (Pattern::U32(value), _) => call!(api, cuMemsetD2D32Async(at, pitch, value, width / 4, height, stream)),
            }
        }
    }
}

impl Context {
    fn owner(&self, space: Space) -> RawContext {
        match space {
            Space::Peer(context) => context,
            Space::Host | Space::Device => self.raw,
        }
    }

    /// Whether pinned memory is of the ordinary, cached kind. Only allocations and registrations have flags to say so.
    fn is_cached(&self, address: usize) -> bool {
        // SAFETY: the call only writes its output.
        output(|flags| unsafe { call_in!(self, cuMemHostGetFlags(flags, address)) })
            .is_ok_and(|flags| flags & abi::HOST_UNCACHED == 0)
    }

    /// Waits for all that new work in `stream` would wait for. Synchronising the legacy stream could break a capture.
    fn wait_for_turn(&self, stream: RawStream) -> Result<()> {
        let (event, _relaxed) = (self.create_event(false, false)?, RelaxedCapture::new(self));
        let waited = self.record(event, stream).and_then(|()| self.synchronize_event(event));
        // SAFETY: nothing else has the event.
        waited.and(unsafe { self.destroy_event(event) })
    }

    /// Hands a batch to the driver whole; `None` if the driver is too old for that.
    ///
    /// # Safety
    /// As for [`Memory::copy_batch`], and the context must be current.
    unsafe fn copy_in_one_call<'a>(
        &self,
        pieces: impl Iterator<Item = &'a Piece>,
        access: SourceAccess,
        stream: RawStream,
    ) -> Option<Result<()>> {
        let columns: (Vec<_>, Vec<_>, Vec<_>) = pieces.map(|piece| (piece.target, piece.source, piece.bytes)).collect();
        let (to, from, sizes, count) = (columns.0.as_ptr(), columns.1.as_ptr(), columns.2.as_ptr(), columns.0.len());
        if count == 0 {
            return Some(Ok(()));
        }
        let source_access = if access == SourceAccess::Any { abi::ACCESS_ANY } else { abi::ACCESS_IN_STREAM_ORDER };
        let attributes = CopyAttributes { source_access, ..Default::default() };
        // SAFETY: each column has `count` entries, and the one set of attributes applies from piece 0 on.
        let status = unsafe {
            match self.api.cuMemcpyBatchAsync_v2 {
                Some(batch) => batch(to, from, sizes, count, &attributes, &0, 1, stream),
                None => self.api.cuMemcpyBatchAsync?(to, from, sizes, count, &attributes, &0, 1, &mut 0, stream),
            }
        };
        Some(check(status, "cuMemcpyBatchAsync"))
    }
}

fn space(side: BoxSide) -> Space {
    match side {
        BoxSide::Linear { space, .. } => space,
        BoxSide::Array { .. } => Space::Device,
    }
}

fn describe_side(side: BoxSide, [width, height, depth]: [usize; 3]) -> Copy3dSide {
    match side {
        BoxSide::Array { array, origin } => {
            Copy3dSide { origin, memory_type: memory_type::ARRAY, array: array.as_raw(), ..Default::default() }
        }
        BoxSide::Linear { space, address, pitch, rows_per_slice } => {
            // The driver validates the pitch and slice height even when there is only one row or slice.
            let pitch = if height == 1 && depth == 1 { width } else { pitch };
            let rows_per_slice = if depth == 1 { height } else { rows_per_slice };
            let rows = Copy3dSide { pitch, rows_per_slice, ..Default::default() };
            match space {
                Space::Host => Copy3dSide { memory_type: memory_type::HOST, host: address, ..rows },
                _ => Copy3dSide { memory_type: memory_type::DEVICE, device: address, ..rows },
            }
        }
    }
}
