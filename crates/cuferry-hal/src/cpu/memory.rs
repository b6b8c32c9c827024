//! [`Memory`] on the CPU device: the driver's checks, and its rules for when a call blocks.

use super::{
    Outcome, Refusal,
    device::Device,
    graphs::Unrecordable,
    queues::{Job, JobKind},
    space::{Block, Storage},
    transfer::{BoxTransfer, MappedBox, Owner},
};
use crate::{
    Backend, BoxCopy, BoxFill, BoxSide, Code, Memory, MemoryKind, Pattern, Piece, PointerInfo, RawStream, Result,
    SourceAccess, Space, graphs::Node,
};

/// The most source bytes that a call snapshots in order to return early. With more, it waits for the stream.
const CAPTURED_BYTES: usize = 2 << 20;

/// When a call has to be finished with the caller's memory.
#[derive(Clone, Copy)]
enum Deadline {
    /// When the stream has run the copy.
    StreamOrder,
    /// With the sources, before it returns.
    SourcesOnReturn,
    /// With both sides, before it returns.
    AllOnReturn,
}

impl Deadline {
    fn of(transfer: &BoxTransfer) -> Self {
        let BoxTransfer { target, source, .. } = transfer;
        if target.kind() == MemoryKind::Pageable || (target.is_host() && source.is_host()) {
            Self::AllOnReturn
        } else if source.kind() == MemoryKind::Pageable {
            Self::SourcesOnReturn
        } else {
            Self::StreamOrder
        }
    }
}

impl Device {
    /// Checks a box in linear memory. As in the driver, the address says what the memory is, and `space` only
    /// rules pageable memory out.
    fn linear_side(&self, space: Space, address: usize, strides: [usize; 2], extent: [usize; 3]) -> Outcome<MappedBox> {
        if let Space::Peer(context) = space
            && !self.shared.contexts.contains(&context.as_raw())
        {
            return Err(Refusal::new(Code::INVALID_CONTEXT, "the peer is no device of this machine"));
        }
        let [width, height, depth] = extent;
        let span = (strides[0].saturating_mul(height - 1))
            .saturating_add(strides[1].saturating_mul(depth - 1))
            .saturating_add(width);
        let (host, block) = self.shared.space.locate(address, span)?;
        if block.is_none() && space != Space::Host {
            return Err(Refusal::invalid(format!("{address:#x} is not device, managed or pinned memory")));
        }
        Ok(MappedBox { host, strides, owner: block.map_or(Owner::Caller, Owner::Block) })
    }

    fn box_side(&self, side: BoxSide, extent: [usize; 3]) -> Outcome<MappedBox> {
        let [width, height, _] = extent;
        match side {
            BoxSide::Array { array, origin } => self.shared.space.array(array.as_raw())?.side(origin, extent),
            // One row is flat, and so free of the limit on pitches.
            BoxSide::Linear { space, address, pitch, rows_per_slice: 1.. } if extent == [pitch, 1, 1] => {
                self.linear_side(space, address, [0; 2], extent)
            }
            BoxSide::Linear { space, address, pitch, rows_per_slice } => {
                let max_pitch = self.properties().max_pitch;
                if !(width..=max_pitch).contains(&pitch) {
                    let detail = format!("a pitch of {pitch} is not between the width, {width}, and {max_pitch}");
                    return Err(Refusal::invalid(detail));
                }
                if rows_per_slice < height {
                    return Err(Refusal::invalid(format!("{height} rows do not fit in slices of {rows_per_slice}")));
                }
                self.linear_side(space, address, [pitch, pitch.saturating_mul(rows_per_slice)], extent)
            }
        }
    }

    pub fn box_transfer(&self, &BoxCopy { target, source, extent }: &BoxCopy) -> Outcome<BoxTransfer> {
        if extent.contains(&0) {
            return Err(Refusal::invalid(format!("the box {extent:?} is empty")));
        }
        Ok(BoxTransfer { target: self.box_side(target, extent)?, source: self.box_side(source, extent)?, extent })
    }

    /// Checks a fill that is not empty.
    ///
    /// # Safety
    /// As for [`Memory::fill`].
    pub unsafe fn fill_job(&self, fill: &BoxFill) -> Outcome<Job> {
        let BoxFill { address, width, height, pattern, .. } = *fill;
        let pitch = if height == 1 { width } else { fill.pitch };
        let unit = match pattern {
            Pattern::U8(_) => 1,
            Pattern::U16(_) => 2,
            Pattern::U32(_) => 4,
        };
        if !(address | width | pitch).is_multiple_of(unit) {
            let detail = format!("address {address:#x}, width {width} and pitch {pitch} must be multiples of {unit}");
            return Err(Refusal::invalid(detail));
        }
        if pitch < width {
            return Err(Refusal::invalid(format!("a pitch of {pitch} is less than the width, {width}")));
        }
        let target = self.linear_side(Space::Device, address, [pitch, 0], [width, height, 1])?;
        let run = move || {
            // SAFETY: the rows are aligned and in a block that `target` keeps, and the caller rules out races.
            unsafe { target.fill(width, height, pattern) };
            Ok(())
        };
        Ok(Job { kind: JobKind::Transfer, run: Box::new(run) })
    }

    /// Adds a flat copy to the stream's capture, and returns whether it has one.
    ///
    /// # Safety
    /// Both sides must be valid whenever the graph runs.
    unsafe fn capture_piece(&self, piece: Piece, spaces: [Space; 2], stream: RawStream) -> Outcome<bool> {
        let side = |space, address| BoxSide::Linear { space, address, pitch: piece.bytes, rows_per_slice: 1 };
        let (target, source) = (side(spaces[0], piece.target), side(spaces[1], piece.source));
        // SAFETY: the caller's promise.
        Ok(unsafe {
            self.capture(stream, Node::Copy(BoxCopy { target, source, extent: [piece.bytes, 1, 1] }.into()), &[])
        }?
        .is_some())
    }

    fn flat_transfer(&self, piece: Piece, target: Space, source: Space) -> Outcome<BoxTransfer> {
        let extent = [piece.bytes, 1, 1];
        let target = self.linear_side(target, piece.target, [0; 2], extent)?;
        Ok(BoxTransfer { target, source: self.linear_side(source, piece.source, [0; 2], extent)?, extent })
    }

    /// # Safety
    /// The caller's memory must be valid until `deadline`, and all memory free of conflicting access.
    unsafe fn submit(&self, mut transfers: Vec<BoxTransfer>, deadline: Deadline, stream: RawStream) -> Outcome {
        let bytes = transfers.iter().map(BoxTransfer::bytes).fold(0, usize::saturating_add);
        let blocks = match deadline {
            Deadline::StreamOrder => false,
            Deadline::SourcesOnReturn if bytes <= CAPTURED_BYTES => {
                // SAFETY: the call has not returned, so the sources are valid.
                transfers.iter_mut().try_for_each(|transfer| unsafe { transfer.capture_source() })?;
                false
            }
            Deadline::SourcesOnReturn | Deadline::AllOnReturn => true,
        };
        let run = move || {
            // SAFETY: memory that is due back before the stream gets here was captured, or the call still waits.
            transfers.iter().for_each(|transfer| unsafe { transfer.run() });
            Ok(())
        };
        if blocks {
            self.outside_captures(Unrecordable::Work(stream))?;
            let job = Job { kind: JobKind::Transfer, run: Box::new(run) };
            self.printing(self.shared.scheduler.complete(self.ordinal, stream, job))
        } else {
            self.enqueue(stream, JobKind::Transfer, run)
        }
    }

    /// Waits for the device that a block was made for, and this one, and then removes the block at `address`.
    fn remove_block(&self, address: usize, what: &str, is_one: impl Fn(&Block) -> bool) -> Outcome {
        let block = self.shared.space.block_at(address).filter(|block| block.base == address && is_one(block));
        let block = block.ok_or_else(|| Refusal::invalid(format!("{address:#x} is not the start of {what}")))?;
        self.shared.scheduler.drain(self.ordinal);
        if block.ordinal != self.ordinal {
            self.shared.scheduler.drain(block.ordinal);
        }
        self.printing(self.shared.space.remove(&block))
    }
}

impl Memory for Device {
    fn memory_info(&self) -> Result<(usize, usize)> {
        self.call("memory_info", || Ok(self.shared.space.room(self.ordinal)))
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        self.call("allocate", || self.shared.space.allocate(MemoryKind::Device, bytes, self.ordinal))
    }

    fn allocate_managed(&self, bytes: usize) -> Result<usize> {
        self.call("allocate_managed", || self.shared.space.allocate(MemoryKind::Managed, bytes, self.ordinal))
    }

    unsafe fn free(&self, address: usize) -> Result<()> {
        let is_one = |block: &Block| {
            matches!(block.storage, Storage::Device(_) | Storage::Managed(_) | Storage::Imported { .. })
        };
        self.release("free", || match self.free_pooled(address, None)? || self.free_graph_memory(address, None)? {
            true => Ok(()),
            false => self.remove_block(address, "a live device or managed allocation", is_one),
        })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        self.call("allocate_pinned", || self.shared.space.allocate(MemoryKind::Pinned, bytes, self.ordinal))
    }

    unsafe fn free_pinned(&self, address: usize) -> Result<()> {
        let is_one = |block: &Block| matches!(block.storage, Storage::Pinned(_));
        self.release("free_pinned", || self.remove_block(address, "a live pinned allocation", is_one))
    }

    unsafe fn register(&self, address: usize, bytes: usize) -> Result<()> {
        self.call("register", || self.shared.space.register(address, bytes, self.ordinal))
    }

    unsafe fn unregister(&self, address: usize) -> Result<()> {
        self.release("unregister", || match self.shared.space.block_at(address) {
            None => Err(Refusal::new(Code::NOT_REGISTERED, format!("{address:#x} is not registered"))),
            Some(_) => self.remove_block(address, "a registration", Block::is_registered),
        })
    }

    fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>> {
        let block = self.call("pointer_info", || Ok(self.shared.space.block_at(address)))?;
        Ok(block.map(|block| {
            let device_address = if self.shared.space.reaches(self.ordinal, &block) { address } else { 0 };
            PointerInfo::plain(block.kind(), block.base, block.bytes, block.ordinal, device_address)
        }))
    }

    fn prefetch(&self, address: usize, bytes: usize, _to_device: bool, stream: RawStream) -> Result<()> {
        self.call("prefetch", || {
            let managed = self.shared.space.block_at(address).filter(|block| block.kind() == MemoryKind::Managed);
            if managed.and_then(|block| block.resolve(address, bytes)).is_none() {
                return Err(Refusal::invalid(format!("{bytes} bytes at {address:#x} are not managed memory")));
            }
            // Nothing has to move, but the stream is busy until it gets here.
            self.enqueue(stream, JobKind::Transfer, || Ok(()))
        })
    }

    unsafe fn copy(&self, piece: Piece, target: Space, source: Space, stream: RawStream) -> Result<()> {
        self.call("copy", || {
            if piece.bytes == 0 {
                return self.shared.scheduler.check_stream(self.ordinal, stream);
            }
            // SAFETY: the caller's promise.
            if unsafe { self.capture_piece(piece, [target, source], stream) }? {
                return Ok(());
            }
            let transfer = self.flat_transfer(piece, target, source)?;
            let deadline = Deadline::of(&transfer);
            // SAFETY: the deadline is the trait's, and the caller vouches for the memory until then.
            unsafe { self.submit(vec![transfer], deadline, stream) }
        })
    }

    unsafe fn copy_box(&self, copy: &BoxCopy, stream: RawStream) -> Result<()> {
        self.call("copy_box", || {
            // SAFETY: the caller's promise.
            if unsafe { self.capture(stream, Node::Copy((*copy).into()), &[]) }?.is_some() {
                return Ok(());
            }
            let transfer = self.box_transfer(copy)?;
            let deadline = Deadline::of(&transfer);
            // SAFETY: the deadline is the trait's, and the caller vouches for the memory until then.
            unsafe { self.submit(vec![transfer], deadline, stream) }
        })
    }

    unsafe fn copy_batch(&self, pieces: &[Piece], access: SourceAccess, stream: RawStream) -> Result<()> {
        self.call("copy_batch", || {
            if self.capture_info(stream).is_ok_and(|info| info.status != 0) {
                let space = |address| match self.shared.space.block_at(address).map(|block| block.kind()) {
                    Some(MemoryKind::Device | MemoryKind::Managed) => Space::Device,
                    _ => Space::Host,
                };
                return pieces.iter().filter(|piece| piece.bytes > 0).try_for_each(|&piece| {
                    // SAFETY: the caller's promise.
                    unsafe { self.capture_piece(piece, [piece.target, piece.source].map(space), stream) }.map(drop)
                });
            }
            // Backwards, to expose a caller that counts on an order.
            let transfers = (pieces.iter().rev().filter(|piece| piece.bytes > 0))
                .map(|&piece| self.flat_transfer(piece, Space::Host, Space::Host))
                .collect::<Outcome<_>>()?;
            let deadline = match access {
                SourceAccess::InStreamOrder | SourceAccess::Any => Deadline::StreamOrder,
                SourceAccess::DuringCall => Deadline::SourcesOnReturn,
            };
            // SAFETY: the deadline is the one that the caller chose.
            unsafe { self.submit(transfers, deadline, stream) }
        })
    }

    unsafe fn fill(&self, fill: &BoxFill, stream: RawStream) -> Result<()> {
        self.call("fill", || {
            if fill.width == 0 || fill.height == 0 {
                return self.shared.scheduler.check_stream(self.ordinal, stream);
            }
            // SAFETY: the caller's promise.
            unsafe {
                match self.capture(stream, Node::Fill((*fill).into()), &[])? {
                    Some(_) => Ok(()),
                    None => self.enqueue_job(stream, self.fill_job(fill)?),
                }
            }
        })
    }
}
