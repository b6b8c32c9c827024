//! The flat pieces of a batch as staging jobs.

use super::{
    Direction, Shape, Staged, StagingJob, block_bytes,
    packing::{Fragment, PIECES_PER_BLOCK, Packing},
};
use crate::{
    Leg, Result,
    host::{
        file::BlockFile,
        strided,
        vector::{self, Stores},
    },
    units::KIB,
};
use cuferry_hal::{Backend, Piece, RawStream, SourceAccess};
use std::{borrow::Cow, os::fd::RawFd};

/// The kernel balances its load by pieces, so longer ones are cut.
const KERNEL_PIECE: usize = 16 * KIB;
/// It moves vectors of this size when both addresses are equal modulo it.
const VECTOR: usize = 16;

/// Workers pack or unpack the pieces' side in pageable memory or a file. A kernel or the driver's batch does the device's.
pub(crate) struct PiecesJob<'a> {
    shape: Shape,
    pieces: &'a [Piece],
    packing: Packing,
    file: Option<BlockFile>,
    /// When the driver may read a slot.
    access: SourceAccess,
}

impl<'a> PiecesJob<'a> {
    /// Pieces of pageable memory that hold this many `bytes` together. The slots must be pinned.
    pub fn in_memory(pieces: &'a [Piece], bytes: usize, direction: Direction, leg: Leg, threads: usize) -> Self {
        let block_bytes = block_bytes(bytes, pieces.len(), threads);
        let longest = if leg == Leg::Kernel { KERNEL_PIECE } else { block_bytes };
        let packing = Packing::new(pieces, direction == Direction::Up, block_bytes, longest, VECTOR);
        let table_bytes = if leg == Leg::Kernel { packing.most_fragments() * size_of::<Piece>() } else { 0 };
        let shape = Shape { direction, leg, blocks: packing.blocks(), block_bytes, table_bytes };
        Self { shape, pieces, packing, file: None, access: SourceAccess::InStreamOrder }
    }

    /// As [`in_memory`](Self::in_memory), for pieces whose host addresses are offsets in a file, and slots of either
    /// kind. The pieces lie end to end in the ring, whatever the file's gaps.
    ///
    /// # Safety
    /// The file must stay open while the job lives.
    pub unsafe fn in_file(
        pieces: &'a [Piece],
        bytes: usize,
        fd: RawFd,
        direction: Direction,
        are_slots_pinned: bool,
        threads: usize,
    ) -> Self {
        let up = direction == Direction::Up;
        let offset = |piece: &Piece| if up { piece.source } else { piece.target };
        let start = pieces.iter().map(offset).min().unwrap_or(0);
        let end = pieces.iter().map(|piece| offset(piece).saturating_add(piece.bytes)).max().unwrap_or(0);
        // SAFETY: the caller's promise.
        let file = unsafe { BlockFile::new(fd, up, start..end, bytes, threads) };
        let block_bytes = file.block_bytes();
        let packing = Packing::new(pieces, up, block_bytes, block_bytes, 1);
        let shape = Shape { direction, leg: Leg::Driver, blocks: packing.blocks(), block_bytes, table_bytes: 0 };
        let access = if up && !are_slots_pinned { SourceAccess::DuringCall } else { SourceAccess::InStreamOrder };
        Self { shape, pieces, packing, file: Some(file), access }
    }

    /// Pieces that are neighbours in the file share a system call.
    ///
    /// # Safety
    /// As for [`StagingJob::move_block`].
    unsafe fn move_file_block(&self, file: &BlockFile, block: &Staged) -> Result<()> {
        let (mut fragments, mut address) = (self.packing.fragments(self.pieces, block).peekable(), block.data);
        while let Some(Fragment { host: offset, piece: Piece { mut bytes, .. }, .. }) = fragments.next() {
            while let Some(next) = fragments.next_if(|next| next.host == offset + bytes) {
                bytes += next.piece.bytes;
            }
            // SAFETY: these fragments lie at `address`, in the block.
            unsafe { file.move_block(offset, address, bytes) }?;
            address += bytes;
        }
        Ok(())
    }

    /// Lists the fragments of these blocks in their slot's table.
    ///
    /// # Safety
    /// The blocks' room must be this thread's.
    unsafe fn write_table(&self, staged: &Staged) {
        let pieces = self.packing.fragments(self.pieces, staged).map(|fragment| fragment.piece);
        let table = self.packing.table_of(staged).0 as *mut Piece;
        // SAFETY: the table is aligned, and has room for the fullest block's fragments for each block.
        pieces.enumerate().for_each(|(index, piece)| unsafe { table.add(index).write(piece) });
    }
}

impl StagingJob for PiecesJob<'_> {
    fn shape(&self) -> Shape {
        self.shape
    }

    unsafe fn move_block(&self, block: &Staged, stores: Stores) -> Result<()> {
        if let Some(file) = &self.file {
            // SAFETY: the caller's promise.
            return unsafe { self.move_file_block(file, block) };
        }
        let (up, mut unfetched) = (self.shape.direction == Direction::Up, self.packing.pieces_in(block.blocks.start));
        for fragment in self.packing.fragments(self.pieces, block) {
            let Piece { target, source, bytes } = fragment.piece;
            let ahead = unfetched.end.min(fragment.index + strided::runs_ahead(bytes) + 1);
            if up && unfetched.start < ahead {
                self.pieces[unfetched.start..ahead]
                    .iter()
                    .for_each(|it| strided::prefetch_run(it.source as _, it.bytes));
                unfetched.start = ahead;
            }
            let (to, from) = if up { (source, fragment.host) } else { (fragment.host, target) };
            // SAFETY: the fragment lies in its piece and in the block.
            unsafe { vector::copy(to as *mut u8, from as *const u8, bytes, stores) };
        }
        vector::publish();
        if up && self.shape.leg == Leg::Kernel {
            // SAFETY: the caller's promise.
            unsafe { self.write_table(block) };
        }
        Ok(())
    }

    unsafe fn send(&self, parts: &[Staged], backend: &dyn Backend, stream: RawStream) -> Result<()> {
        for part in parts {
            // SAFETY: the caller's promise. Going down, no worker has these blocks yet.
            unsafe {
                if self.shape.leg == Leg::Driver {
                    backend.copy_batch(&joined(self.packing.fragments(self.pieces, part)), self.access, stream)?;
                    continue;
                } else if self.shape.direction == Direction::Down {
                    self.write_table(part);
                }
                let (table, entries) = self.packing.table_of(part);
                backend.move_pieces(table, entries, stream)?;
            }
        }
        Ok(())
    }
}

/// One kernel copies pieces that it reaches in place. Only their table is staged, in pinned slots.
pub(crate) struct TableJob<'a>(Cow<'a, [Piece]>);

impl<'a> TableJob<'a> {
    pub fn new(pieces: &'a [Piece]) -> Self {
        let cut = |&Piece { target, source, bytes }: &Piece| {
            let part =
                move |at| Piece { target: target + at, source: source + at, bytes: KERNEL_PIECE.min(bytes - at) };
            (0..bytes).step_by(KERNEL_PIECE).map(part)
        };
        let are_short = pieces.iter().all(|piece| piece.bytes <= KERNEL_PIECE);
        Self(if are_short { pieces.into() } else { pieces.iter().flat_map(cut).collect() })
    }

    fn pieces_in(&self, Staged { blocks, .. }: &Staged) -> &[Piece] {
        &self.0[blocks.start * PIECES_PER_BLOCK..self.0.len().min(blocks.end * PIECES_PER_BLOCK)]
    }
}

impl StagingJob for TableJob<'_> {
    fn shape(&self) -> Shape {
        let (blocks, block_bytes) = (self.0.len().div_ceil(PIECES_PER_BLOCK), PIECES_PER_BLOCK * size_of::<Piece>());
        Shape { direction: Direction::Up, leg: Leg::Kernel, blocks, block_bytes, table_bytes: 0 }
    }

    unsafe fn move_block(&self, block: &Staged, _: Stores) -> Result<()> {
        let pieces = self.pieces_in(block);
        // SAFETY: the block is aligned, and has room for them.
        unsafe { (block.data as *mut Piece).copy_from_nonoverlapping(pieces.as_ptr(), pieces.len()) };
        Ok(())
    }

    unsafe fn send(&self, parts: &[Staged], backend: &dyn Backend, stream: RawStream) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(parts.iter().try_for_each(|it| unsafe { backend.move_pieces(it.data, self.pieces_in(it).len(), stream) })?)
    }
}

/// Rejoins pieces that were cut only because a block ended.
fn joined(fragments: impl Iterator<Item = Fragment>) -> Vec<Piece> {
    let mut joined: Vec<Piece> = Vec::new();
    for Fragment { piece, continues, .. } in fragments {
        match joined.last_mut() {
            Some(last)
                if continues
                    && (last.target + last.bytes, last.source + last.bytes) == (piece.target, piece.source) =>
            {
                last.bytes += piece.bytes;
            }
            _ => joined.push(piece),
        }
    }
    joined
}
