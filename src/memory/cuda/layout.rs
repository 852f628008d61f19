//! Where data lies on a device, and the fewest copies that move a part of it.

use super::library::{call, check, raw};
use crate::base::{Blocks, Result};
use crate::memory::Strided;
use cudarc::driver::sys::{self, CUresult, CUstream};
use std::ops::Range;
use std::ptr::{null, null_mut};

/// The most rows in a pattern that is found to repeat.
pub const LONGEST_PERIOD: usize = 32;
/// Every device allows a pitch of this length.
const LONGEST_PITCH: isize = i32::MAX as isize;

/// Blocks that lie in one allocation. Their offset is an address.
#[derive(Clone, Copy)]
pub struct Part {
    pub blocks: Blocks,
    /// The index of the allocation among the data's sites, or `None` for host memory.
    pub site: Option<usize>,
}

pub enum DeviceLayout {
    /// All of the data lies at its first site.
    Strided(Strided),
    /// Beside each part is the offset in the data at which it starts.
    Listed { parts: Vec<Part>, starts: Vec<usize> },
}

/// One side of a 2D copy.
#[derive(Clone, Copy)]
pub struct Rows {
    /// The address of the first row.
    pub start: usize,
    pub pitch: isize,
}

impl Rows {
    pub fn at(self, row: usize) -> usize {
        self.start.wrapping_add_signed(self.pitch * row as isize)
    }
}

/// A copy of `height` rows, each of `width` bytes.
#[derive(Clone, Copy)]
pub struct Copy2d {
    pub from: Rows,
    pub to: Rows,
    pub width: usize,
    pub height: usize,
}

/// A copy from the data to its packed form, and the site that it reads.
pub struct Packing {
    pub copy: Copy2d,
    pub site: Option<usize>,
}

impl Copy2d {
    pub fn backwards(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    fn is_one_call(self) -> bool {
        let suits = |side: Rows| (self.width as isize..=LONGEST_PITCH).contains(&side.pitch);
        self.height == 1 || suits(self.from) && suits(self.to)
    }

    /// How many calls the driver needs for it, unless it refuses the pitch.
    pub fn calls(self) -> usize {
        if self.is_one_call() { 1 } else { self.height }
    }

    /// The addresses from the lowest that it reads to the highest.
    pub fn source(self) -> Range<u64> {
        let [first, last] = [self.from.start, self.from.at(self.height - 1)].map(|row| row as u64);
        first.min(last)..first.max(last).saturating_add(self.width as u64)
    }

    /// Puts the copy on a stream. With `falls_back`, a call for each row stands in for a 2D copy that
    /// the driver refuses.
    ///
    /// # Safety
    /// The stream's context is current, and both sides last until the copy is over.
    pub unsafe fn enqueue(self, stream: CUstream, falls_back: bool) -> Result<()> {
        const UNIFIED: sys::CUmemorytype = sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        if self.height > 1 && self.is_one_call() {
            let copy = sys::CUDA_MEMCPY2D {
                srcXInBytes: 0,
                srcY: 0,
                srcMemoryType: UNIFIED,
                srcHost: null(),
                srcDevice: self.from.start as u64,
                srcArray: null_mut(),
                srcPitch: self.from.pitch as usize,
                dstXInBytes: 0,
                dstY: 0,
                dstMemoryType: UNIFIED,
                dstHost: null_mut(),
                dstDevice: self.to.start as u64,
                dstArray: null_mut(),
                dstPitch: self.to.pitch as usize,
                WidthInBytes: self.width,
                Height: self.height,
            };
            // SAFETY: the driver reads `copy` within the call, and the caller keeps both sides valid.
            let result = unsafe { raw!(cuMemcpy2DAsync_v2(&copy, stream)) };
            if !falls_back || result != CUresult::CUDA_ERROR_INVALID_VALUE {
                return check("cuMemcpy2DAsync", result);
            }
        }
        for row in 0..self.height {
            let (from, to) = (self.from.at(row) as u64, self.to.at(row) as u64);
            // SAFETY: this is one of the rows that the caller keeps valid.
            unsafe { call!(cuMemcpyAsync(to, from, self.width, stream)) }?;
        }
        Ok(())
    }
}

/// A run of the data that is still to be folded into a 2D copy.
struct Row {
    address: usize,
    packed: usize,
    width: usize,
    site: Option<usize>,
}

/// The first `period` rows of a list occur `height` times in a row, `pitch` bytes apart.
struct Pattern {
    period: usize,
    height: usize,
    pitch: isize,
}

impl Pattern {
    fn with_period(rows: &[Row], period: usize) -> Self {
        let pitch = rows[period].address.wrapping_sub(rows[0].address) as isize;
        let repeats = |(before, row): &(&Row, &Row)| {
            row.address == before.address.wrapping_add_signed(pitch)
                && row.width == before.width
                && row.site == before.site
        };
        let repeated = rows.iter().zip(&rows[period..]).take_while(repeats).count();
        Self { period, height: 1 + repeated / period, pitch }
    }

    /// Finds the pattern that repeats most often.
    fn best(rows: &[Row]) -> Self {
        let mut best = Self { period: 1, height: 1, pitch: 0 };
        for period in 1..=LONGEST_PERIOD {
            if rows.len() / period <= best.height {
                break;
            }
            let found = Self::with_period(rows, period);
            if found.height > best.height {
                best = found;
            }
        }
        best
    }
}

/// Makes one 2D copy for each row of a pattern, such as each field in an array of structs.
fn fold(mut rows: &[Row], copies: &mut Vec<Packing>) {
    while !rows.is_empty() {
        let Pattern { period, height, pitch } = Pattern::best(rows);
        let packed_pitch = rows[..period].iter().map(|row| row.width as isize).sum();
        for &Row { address, packed, width, site } in &rows[..period] {
            let from = Rows { start: address, pitch };
            let to = Rows { start: packed, pitch: packed_pitch };
            copies.push(Packing { copy: Copy2d { from, to, width, height }, site });
        }
        rows = &rows[period * height..];
    }
}

impl DeviceLayout {
    pub fn listed(parts: Vec<Part>) -> Self {
        let (mut starts, mut next) = (Vec::with_capacity(parts.len()), 0);
        for part in &parts {
            starts.push(next);
            next += part.blocks.bytes();
        }
        Self::Listed { parts, starts }
    }

    /// Lays out blocks that all lie at the data's first site.
    pub fn of_blocks(list: Vec<Blocks>) -> Self {
        match list[..] {
            [only] => Self::Strided(Strided::of_blocks(only)),
            _ => Self::listed(list.iter().map(|&blocks| Part { blocks, site: Some(0) }).collect()),
        }
    }

    /// The part that begins at an offset of the data, with one to `most` bytes.
    fn part_at(&self, offset: usize, most: usize) -> Part {
        match self {
            Self::Strided(strided) => {
                let row = strided.row_at(offset);
                Part { blocks: row.part(offset % row.bytes(), most), site: Some(0) }
            }
            Self::Listed { parts, starts } => {
                let index = starts.partition_point(|&start| start <= offset) - 1;
                let Part { blocks, site } = parts[index];
                Part { blocks: blocks.part(offset - starts[index], most), site }
            }
        }
    }

    /// The copies from a range of the data to its packed form at the address `packed`.
    pub fn packing(&self, range: Range<usize>, packed: usize) -> Vec<Packing> {
        let (mut copies, mut rows, mut done) = (Vec::new(), Vec::new(), 0);
        while done < range.len() {
            let Part { blocks, site } = self.part_at(range.start + done, range.len() - done);
            let (width, height) = (blocks.length, blocks.count);
            let from = Rows { start: blocks.offset, pitch: blocks.stride };
            let to = Rows { start: packed + done, pitch: width as isize };
            if height > LONGEST_PERIOD {
                fold(&std::mem::take(&mut rows), &mut copies);
                copies.push(Packing { copy: Copy2d { from, to, width, height }, site });
            } else {
                let row = |row| Row { address: from.at(row), packed: to.at(row), width, site };
                rows.extend((0..height).map(row));
            }
            done += blocks.bytes();
        }
        fold(&rows, &mut copies);
        copies
    }

    /// The copies of the first `length` bytes to other data on a device, if they are at most `most`.
    pub fn copies_to(&self, other: &Self, length: usize, most: usize) -> Option<Vec<Copy2d>> {
        let (mut copies, mut done) = (Vec::new(), 0);
        while done < length {
            let [from, to] = [self, other].map(|side| side.part_at(done, length - done));
            if from.site.is_none() || to.site.is_none() {
                return None;
            }
            // A longer block is cut into rows as wide as the other side's.
            let width = from.blocks.length.min(to.blocks.length);
            let [from, to] = [from.blocks, to.blocks].map(|side| match side.length == width {
                true => side,
                false => Blocks {
                    length: width,
                    count: side.length / width,
                    stride: width as isize,
                    ..side
                },
            });
            let rows = |side: Blocks| Rows { start: side.offset, pitch: side.stride };
            let copy =
                Copy2d { from: rows(from), to: rows(to), width, height: from.count.min(to.count) };
            if copies.len() == most {
                return None;
            }
            done += width * copy.height;
            copies.push(copy);
        }
        Some(copies)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Each byte's source and destination, by destination.
    fn moves(copies: impl IntoIterator<Item = Copy2d>) -> Vec<(usize, usize)> {
        let mut all = Vec::new();
        for Copy2d { from, to, width, height } in copies {
            for row in 0..height {
                all.extend((0..width).map(|at| (from.at(row) + at, to.at(row) + at)));
            }
        }
        all.sort_by_key(|&(_, to)| to);
        all
    }

    fn addresses(list: &[Blocks]) -> Vec<usize> {
        let starts = |it: Blocks| {
            (0..it.count).map(move |at| (it.offset + at * it.stride as usize, it.length))
        };
        list.iter().copied().flat_map(starts).flat_map(|(at, length)| at..at + length).collect()
    }

    fn lists() -> impl Strategy<Value = Vec<Blocks>> {
        prop::collection::vec((1..9usize, 1..50usize, 0..3usize), 1..5).prop_map(|shapes| {
            let blocks = |(index, (length, count, gap))| Blocks {
                offset: 1000 * (index + 1),
                length,
                count,
                stride: (length + gap) as isize,
            };
            shapes.into_iter().enumerate().map(blocks).collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(1000)
        })]

        #[test]
        fn copies_agree_with_a_list_of_addresses(from in lists(), to in lists(), skip in 0..50usize) {
            let (sources, targets) = (addresses(&from), addresses(&to));
            let (from, to) = (DeviceLayout::of_blocks(from), DeviceLayout::of_blocks(to));
            let skip = skip.min(sources.len());
            let packed = moves(from.packing(skip..sources.len(), 7).into_iter().map(|it| it.copy));
            assert!(packed.into_iter().eq(sources[skip..].iter().copied().zip(7..)));
            if let Some(copies) = from.copies_to(&to, sources.len().min(targets.len()), 100) {
                assert!(moves(copies).into_iter().eq(sources.into_iter().zip(targets)));
            }
        }
    }

    #[test]
    fn an_array_of_structs_takes_a_copy_for_each_field() {
        let fields = |item: usize| [(0, 4), (8, 2), (16, 8)].map(|it| (32 * item + it.0, it.1));
        let runs = (1..=1000).flat_map(fields).map(|(at, length)| Blocks::run(at, length));
        assert_eq!(DeviceLayout::of_blocks(runs.collect()).packing(0..14_000, 0).len(), 3);
    }
}
