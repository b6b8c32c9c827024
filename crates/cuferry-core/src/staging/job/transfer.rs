//! One flat or strided copy as a staging job.

use super::{BLOCKS_PER_THREAD, Direction, Shape, Staged, StagingJob, block_bytes};
use crate::{
    Endpoint, Leg, Place, Result, Transfer, driver,
    host::{
        file::BlockFile,
        pages::{self, HUGE_PAGE},
        strided,
        vector::Stores,
    },
    units::{KIB, MIB},
};
use cuferry_hal::{Backend, Piece, RawStream, SourceAccess};
use std::ops::Range;

/// Below this, asking the kernel whether the target has been touched costs more than the answer saves.
const WORTH_POPULATING: usize = MIB;
/// A long upload has longer blocks. Where memory is slow to answer, threads that often start reading in a new place
/// never get ahead of the link.
const BLOCKS_IN_LONG_UPLOAD: usize = 1024;
const LONGEST_BLOCK: usize = 256 * KIB;
/// One block for each thread of a download holds no more than this, since the copy ends with such a round.
const LONGEST_ROUND: usize = MIB;
/// Stands for the ring, whose address is set for each block.
const PACKED: Endpoint = Endpoint { place: Place::PINNED, address: 0 };

/// The copy as two halves that meet in the ring, where its bytes lie end to end.
pub(crate) struct TransferJob {
    shape: Shape,
    bytes: usize,
    on_host: Transfer,
    on_device: Transfer,
    file: Option<BlockFile>,
    /// Whether the target's pages have yet to be touched.
    is_new_memory: bool,
}

impl TransferJob {
    /// # Safety
    /// A file must stay open while the job lives.
    pub unsafe fn new(transfer: &Transfer, leg: Leg, threads: usize) -> Self {
        let (up, bytes) = (transfer.source.place.is_on_host(), transfer.bytes());
        let has_own_order = |side: Endpoint| matches!(side.place, Place::Array(_) | Place::File(_));
        // Whichever side the kernel or the CPU reorders, the other is walked straight through.
        let transfer = match has_own_order(transfer.target) || has_own_order(transfer.source) {
            true => transfer.clone(),
            false => transfer.ordered_by_source(up == (leg == Leg::Kernel)),
        };
        let (on_host, on_device) = (transfer.half(up, PACKED), transfer.half(!up, PACKED));
        let Endpoint { place, address } = if up { on_host.source } else { on_host.target };
        let file = match place {
            Place::File(fd) => {
                // SAFETY: the caller's promise.
                Some(unsafe { BlockFile::new(fd, up, address..address.saturating_add(bytes), bytes, threads) })
            }
            _ => None,
        };
        let is_new_memory = transfer.target.place == Place::PAGEABLE
            && on_host.walk.axes.is_empty()
            && bytes >= WORTH_POPULATING
            && pages::is_untouched(transfer.target.address + bytes / 2);

        let usual = block_bytes(bytes, on_host.walk.rows(), threads);
        let mut block_bytes = match &file {
            Some(file) => file.block_bytes(),
            // Threads that fault in one page table fight over its lock, so each gets as much of one as it can.
            None if is_new_memory => (bytes / (2 * threads)).next_power_of_two().min(HUGE_PAGE),
            None if up => usual.max((bytes / BLOCKS_IN_LONG_UPLOAD).next_power_of_two().min(LONGEST_BLOCK)),
            None => usual.max(long_download_block(bytes, threads)),
        };
        let row = match (on_device.target.place, on_device.source.place) {
            (Place::Array(array), _) | (_, Place::Array(array)) => array.extent[0],
            _ => on_device.walk.width,
        };
        if leg == Leg::Driver && row <= block_bytes {
            // Whole rows, so that a transfer is one box.
            block_bytes -= block_bytes % row;
        }
        let (direction, blocks) = (Direction::from_host(up), bytes.div_ceil(block_bytes));
        let shape = Shape { direction, leg, blocks, block_bytes, table_bytes: 0 };
        Self { shape, bytes, on_host, on_device, file, is_new_memory }
    }

    fn is_up(&self) -> bool {
        self.shape.direction == Direction::Up
    }

    /// Which of the copy's bytes these blocks hold.
    fn bytes_of(&self, Staged { blocks, .. }: &Staged) -> Range<usize> {
        blocks.start * self.shape.block_bytes..self.bytes.min(blocks.end * self.shape.block_bytes)
    }
}

/// Longer blocks make each thread about a third quicker, without which two threads can lose to the driver.
fn long_download_block(bytes: usize, threads: usize) -> usize {
    let most = ((bytes / BLOCKS_PER_THREAD).min(LONGEST_ROUND) / threads).clamp(1, LONGEST_BLOCK);
    1 << most.ilog2()
}

impl StagingJob for TransferJob {
    fn shape(&self) -> Shape {
        self.shape
    }

    unsafe fn move_block(&self, block: &Staged, stores: Stores) -> Result<()> {
        let (part, up, Transfer { target, source, walk }) = (self.bytes_of(block), self.is_up(), &self.on_host);
        let host = if up { source.address } else { target.address };
        if let Some(file) = &self.file {
            // SAFETY: the caller's promise.
            return unsafe { file.move_block(host + part.start, block.data, part.len()) };
        }
        if self.is_new_memory {
            pages::populate(host + part.start..host + part.end);
        }
        if up && walk.axes.is_empty() {
            // SAFETY: a flat source is readable throughout.
            unsafe { pages::map_ahead(host + part.start..host + part.end, host + self.bytes) };
        }
        let packed = block.data.wrapping_sub(part.start);
        let (to, from) = if up { (packed, host) } else { (host, packed) };
        // SAFETY: the caller's promise.
        unsafe { strided::copy_part(to, from, walk, part, stores) };
        Ok(())
    }

    unsafe fn send(&self, parts: &[Staged], backend: &dyn Backend, stream: RawStream) -> Result<()> {
        let (up, Transfer { target, source, walk }) = (self.is_up(), &self.on_device);
        if parts.len() > 1 && target.place == Place::DEVICE && walk.axes.is_empty() && self.shape.leg == Leg::Driver {
            // The link does not pause between the pieces of a batch. Only pinned slots are ever sent together.
            let piece = |(part, source): (Range<usize>, _)| Piece {
                target: target.address + part.start,
                source,
                bytes: part.len(),
            };
            let pieces = Vec::from_iter(parts.iter().map(|it| piece((self.bytes_of(it), it.data))));
            // SAFETY: the caller's promise. If it fails, copying a piece again below does no harm.
            if unsafe { backend.copy_batch(&pieces, SourceAccess::InStreamOrder, stream) }.is_ok() {
                return Ok(());
            }
        }
        for (part, data) in parts.iter().map(|it| (self.bytes_of(it), it.data)) {
            // SAFETY: the caller's promise, and that `part` of the copy is at `data`.
            unsafe {
                match self.shape.leg {
                    Leg::Kernel if up => backend.scatter(target.address, data, walk, part, stream)?,
                    Leg::Kernel => backend.gather(data, source.address, walk, part, stream)?,
                    Leg::Driver => {
                        let mut half = self.on_device.clone();
                        (if up { &mut half.source } else { &mut half.target }).address = data.wrapping_sub(part.start);
                        half.cut(part).iter().try_for_each(|piece| driver::copy(backend, piece, stream))?;
                    }
                }
            }
        }
        Ok(())
    }
}

#[test]
fn a_download_has_longer_blocks_the_fewer_its_threads() {
    assert_eq!([1, 2, 4, 8, 13].map(|threads| long_download_block(256 * MIB, threads) / KIB), [256, 256, 256, 128, 64]);
    assert_eq!([0, MIB, 8 * MIB].map(|bytes| long_download_block(bytes, 2)), [1, 16 * KIB, 128 * KIB]);
}
