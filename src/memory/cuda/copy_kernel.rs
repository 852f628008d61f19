//! Makes any number of 2D copies by one kernel, where the driver would need a call for each.

use super::context_state::{ContextState, LONGEST_PINNED, Pinned};
use super::kernels::Function;
use super::layout::{Copy2d, Rows};
use crate::base::{Error, Result};
use crate::sys::log;
use cudarc::driver::sys::CUstream;
use std::sync::Arc;
use zerocopy::{Immutable, IntoBytes};

/// A part of a vector takes so many 2D copies: the end of a row, whole rows, and the start of one.
pub const FEW_CALLS: usize = 3;
/// A longer copy is shared among several blocks of threads.
const BYTES_A_BLOCK: usize = 16 << 10;
/// Blocks take more bytes than that, rather than be more than about so many.
const MOST_BLOCKS: usize = 8192;
const MOST_THREADS: usize = 256;

/// One block's work, as copy.ptx reads it.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    from: usize,
    to: usize,
    from_pitch: isize,
    to_pitch: isize,
    /// The units of one row, and of all rows.
    columns: u32,
    units: u32,
    /// The bytes of a unit.
    unit: u64,
}

impl From<Copy2d> for Entry {
    fn from(Copy2d { from, to, width, height }: Copy2d) -> Self {
        let pitches = if height > 1 { (from.pitch | to.pitch) as usize } else { 0 };
        let bits = from.start | to.start | width | pitches;
        let unit = [8, 4].into_iter().find(|&unit| bits.is_multiple_of(unit)).unwrap_or(1);
        Self {
            from: from.start,
            to: to.start,
            from_pitch: from.pitch,
            to_pitch: to.pitch,
            columns: (width / unit) as u32,
            units: (width / unit * height) as u32,
            unit: unit as u64,
        }
    }
}

/// Cuts a copy into pieces of at most `most` bytes.
fn pieces(copy: Copy2d, most: usize) -> impl Iterator<Item = Copy2d> {
    let (width, height) = (copy.width.clamp(1, most), (most / copy.width.max(1)).max(1));
    (0..copy.height).step_by(height).flat_map(move |row| {
        (0..copy.width).step_by(width).map(move |column| Copy2d {
            from: Rows { start: copy.from.at(row) + column, ..copy.from },
            to: Rows { start: copy.to.at(row) + column, ..copy.to },
            width: width.min(copy.width - column),
            height: height.min(copy.height - row),
        })
    })
}

#[derive(Clone, Copy)]
pub struct CopyKernel(Function);

impl CopyKernel {
    /// Gives `None` where the context cannot use it.
    pub fn of(state: &Arc<ContextState>) -> Option<Self> {
        let prepare = || {
            // Elsewhere the CPU faults on any managed memory while a kernel runs.
            state.context.shares_managed_memory().then_some(())?;
            let agrees = |function| Self(function).agrees(state);
            let tell = |error: &Error| {
                log::notice("cuda", &format!("device data is packed by many copies: {error}"))
            };
            let text = include_str!("copy.ptx");
            Function::proven(state, "tagwire_copy", text, agrees).inspect_err(tell).ok()
        };
        state.copy_kernel.get_or_init(|| prepare().map(|it| it.0)).map(|it| Self(Function(it)))
    }

    /// Puts the copies on a stream. What it adds to `tables` must be kept until they are over.
    ///
    /// # Safety
    /// The stream is the context's, which is current. Its GPU reaches both sides until then.
    pub unsafe fn enqueue(
        self,
        state: &Arc<ContextState>,
        stream: CUstream,
        copies: &[Copy2d],
        tables: &mut Vec<Pinned>,
    ) -> Result<()> {
        let bytes: usize = copies.iter().map(|copy| copy.width * copy.height).sum();
        let most = (bytes / MOST_BLOCKS).next_multiple_of(BYTES_A_BLOCK).max(BYTES_A_BLOCK);
        let entries: Vec<Entry> =
            copies.iter().flat_map(|&copy| pieces(copy, most)).map(Entry::from).collect();
        for entries in entries.chunks(LONGEST_PINNED / size_of::<Entry>()) {
            let mut table = state.pinned(size_of_val(entries))?;
            table[..size_of_val(entries)].copy_from_slice(entries.as_bytes());
            let units = entries.iter().map(|entry| entry.units as usize).max().unwrap_or(1);
            let shape = [entries.len(), units.next_multiple_of(32).min(MOST_THREADS)];
            let start = table.as_ptr() as usize;
            tables.push(table);
            // SAFETY: the caller keeps the table, and the memory that it lists.
            unsafe { self.0.launch(stream, shape, [start]) }?;
        }
        Ok(())
    }

    /// Tries each unit, a negative pitch, and more units than a block has threads.
    fn agrees(self, state: &Arc<ContextState>) -> Result<bool> {
        const HALF: usize = 16 << 10;
        let mut pinned = state.pinned(2 * HALF)?;
        let byte = |at: usize| if at < HALF { (at % 251) as u8 + 1 } else { 0 };
        let (mut expected, base): (Vec<u8>, _) =
            ((0..2 * HALF).map(byte).collect(), pinned.as_ptr());
        pinned[..2 * HALF].copy_from_slice(&expected);
        let shapes = [(8, 40, 24, 100), (8004, -20, 12, 90), (9001, 9, 7, 99), (12_000, 0, 333, 1)];
        let mut copies = Vec::new();
        for (index, (start, pitch, width, height)) in shapes.into_iter().enumerate() {
            let from = Rows { start, pitch };
            let to = Rows { start: HALF + index * 4000, pitch: width as isize + 8 };
            for row in 0..height {
                expected.copy_within(from.at(row)..from.at(row) + width, to.at(row));
            }
            let [from, to] = [from, to].map(|it| Rows { start: base as usize + it.start, ..it });
            copies.push(Copy2d { from, to, width, height });
        }
        let mut tables = Vec::new();
        // SAFETY: `run` makes the context current, and the pinned memory outlasts its wait.
        state.run(|stream| unsafe { self.enqueue(state, stream, &copies, &mut tables) })?;
        Ok(pinned[..2 * HALF] == expected)
    }
}
