//! Where data lies on a device, and the fewest copies that move a part of it.

use super::library::{call, check, raw};
use crate::base::{Blocks, Result};
use crate::memory::Strided;
use cudarc::driver::sys::{self, CUresult, CUstream};
use std::ops::Range;
use std::ptr::{null, null_mut};

/// The most runs in a pattern that is found to repeat.
pub const LONGEST_PERIOD: usize = 32;
/// The least that any device allows.
const LONGEST_PITCH: isize = i32::MAX as isize;

/// Which of the data's allocations blocks lie in, or `None` on the host.
pub type Home = Option<usize>;

/// The offsets of its blocks are addresses.
pub enum Spread {
    Strided(Strided),
    /// Each with the bytes that come before it.
    Listed(Vec<(usize, Blocks, Home)>),
}

/// Equal rows on two sides, each side with the address of its first row and its pitch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub from: (usize, isize),
    pub to: (usize, isize),
    pub width: usize,
    pub height: usize,
}

impl Tile {
    pub fn backwards(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    pub fn row(self, index: usize) -> (usize, usize) {
        let at = |(first, pitch): (usize, isize)| first.wrapping_add_signed(pitch * index as isize);
        (at(self.from), at(self.to))
    }

    pub fn is_one_call(self) -> bool {
        let suits = |pitch| (self.width as isize..=LONGEST_PITCH).contains(&pitch);
        self.height == 1 || suits(self.from.1) && suits(self.to.1)
    }

    /// With `insists`, a call for each row stands in for a 2D copy that cannot be made.
    ///
    /// # Safety
    /// The stream's context is current, and both sides last until the copy is over.
    pub unsafe fn queue(self, stream: CUstream, insists: bool) -> Result<()> {
        const UNIFIED: sys::CUmemorytype = sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        if self.height > 1 && self.is_one_call() {
            let copy = sys::CUDA_MEMCPY2D {
                srcXInBytes: 0,
                srcY: 0,
                srcMemoryType: UNIFIED,
                srcHost: null(),
                srcDevice: self.from.0 as u64,
                srcArray: null_mut(),
                srcPitch: self.from.1 as usize,
                dstXInBytes: 0,
                dstY: 0,
                dstMemoryType: UNIFIED,
                dstHost: null_mut(),
                dstDevice: self.to.0 as u64,
                dstArray: null_mut(),
                dstPitch: self.to.1 as usize,
                WidthInBytes: self.width,
                Height: self.height,
            };
            // SAFETY: the caller promises it.
            let result = unsafe { raw!(cuMemcpy2DAsync_v2(&copy, stream)) };
            if !insists || result != CUresult::CUDA_ERROR_INVALID_VALUE {
                return check("cuMemcpy2DAsync", result);
            }
        }
        (0..self.height).map(|index| self.row(index)).try_for_each(|(from, to)| {
            // SAFETY: as above.
            unsafe { call!(cuMemcpyAsync(to as u64, from as u64, self.width, stream)) }
        })
    }
}

/// A run of the data: its place, its packed place, its length and its home.
type Run = (usize, usize, usize, Home);

/// How often the first `period` runs occur in a row, and at what distance.
fn repeats(runs: &[Run], period: usize) -> (usize, isize) {
    let pitch = runs[period].0.wrapping_sub(runs[0].0) as isize;
    let follows = |(before, run): &(&Run, &Run)| {
        (before.0.wrapping_add_signed(pitch), before.2, before.3) == (run.0, run.2, run.3)
    };
    (1 + runs.iter().zip(&runs[period..]).take_while(follows).count() / period, pitch)
}

/// Makes a tile of each run in a pattern that repeats.
fn fold(mut runs: &[Run], tiles: &mut Vec<(Tile, Home)>) {
    while !runs.is_empty() {
        let (mut period, mut height, mut pitch) = (1, 1, 0);
        for tried in 1..=LONGEST_PERIOD {
            if runs.len() / tried <= height {
                break;
            }
            let found = repeats(runs, tried);
            if found.0 > height {
                (period, (height, pitch)) = (tried, found);
            }
        }
        let packed_pitch = runs[..period].iter().map(|run| run.2 as isize).sum();
        tiles.extend(runs[..period].iter().map(|&(place, packed, width, home)| {
            let (from, to) = ((place, pitch), (packed, packed_pitch));
            (Tile { from, to, width, height }, home)
        }));
        runs = &runs[period * height..];
    }
}

impl Spread {
    pub fn listed(list: impl IntoIterator<Item = (Blocks, Home)>) -> Self {
        let mut before = 0;
        let numbered = list.into_iter().map(|(blocks, home)| {
            before += blocks.bytes();
            (before - blocks.bytes(), blocks, home)
        });
        Self::Listed(numbered.collect())
    }

    /// All in one allocation.
    pub fn of_blocks(list: Vec<Blocks>) -> Self {
        match list[..] {
            [only] => Self::Strided(Strided::of_blocks(only)),
            _ => Self::listed(list.into_iter().map(|blocks| (blocks, Some(0)))),
        }
    }

    /// The blocks that begin at an offset of the data, with one to `most` bytes.
    fn blocks_at(&self, offset: usize, most: usize) -> (Blocks, Home) {
        let (before, blocks, home) = match self {
            Self::Strided(strided) => {
                let (before, row) = strided.row_at(offset);
                (before, row, Some(0))
            }
            Self::Listed(list) => list[list.partition_point(|entry| entry.0 <= offset) - 1],
        };
        (blocks.part(offset - before, most), home)
    }

    /// The copies from a range of the data to its packed form at `packed`.
    pub fn packing(&self, range: Range<usize>, packed: usize) -> Vec<(Tile, Home)> {
        let (mut tiles, mut runs, mut done) = (Vec::new(), Vec::new(), 0);
        while done < range.len() {
            let (blocks, home) = self.blocks_at(range.start + done, range.len() - done);
            let (width, height) = (blocks.length, blocks.count);
            let (from, to) = ((blocks.offset, blocks.stride), (packed + done, width as isize));
            let tile = Tile { from, to, width, height };
            if height > LONGEST_PERIOD {
                fold(&std::mem::take(&mut runs), &mut tiles);
                tiles.push((tile, home));
            } else {
                let rows = (0..height).map(|index| tile.row(index));
                runs.extend(rows.map(|(from, to)| (from, to, width, home)));
            }
            done += blocks.bytes();
        }
        fold(&runs, &mut tiles);
        tiles
    }

    /// The copies of the first `length` bytes to other data on a device, if they are few.
    pub fn pairing(&self, other: &Self, length: usize) -> Option<Vec<Tile>> {
        /// In the time of a call, staging moves about this much.
        const WORTH_A_CALL: usize = 32 << 10;
        let (mut tiles, mut done) = (Vec::new(), 0);
        while done < length {
            let [(from, Some(_)), (to, Some(_))] =
                [self, other].map(|side| side.blocks_at(done, length - done))
            else {
                return None;
            };
            // A longer block is cut into rows as wide as the other side's.
            let width = from.length.min(to.length);
            let rows = |side: Blocks| match side.length == width {
                true => (side.count, (side.offset, side.stride)),
                false => (side.length / width, (side.offset, width as isize)),
            };
            let (from, to) = (rows(from), rows(to));
            let tile = Tile { from: from.1, to: to.1, width, height: from.0.min(to.0) };
            if !tile.is_one_call() || tiles.len() > 4 + length / WORTH_A_CALL {
                return None;
            }
            done += width * tile.height;
            tiles.push(tile);
        }
        Some(tiles)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Each byte's source and destination, by destination.
    fn moves(tiles: impl IntoIterator<Item = Tile>) -> Vec<(usize, usize)> {
        let rows = |tile: Tile| (0..tile.height).map(move |index| (tile.row(index), tile.width));
        let bytes = |((from, to), width)| (0..width).map(move |at| (from + at, to + at));
        let mut all: Vec<_> = tiles.into_iter().flat_map(rows).flat_map(bytes).collect();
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
        fn tiles_agree_with_a_list_of_addresses(from in lists(), to in lists(), skip in 0..50usize) {
            let (sources, targets) = (addresses(&from), addresses(&to));
            let (from, to) = (Spread::of_blocks(from), Spread::of_blocks(to));
            let skip = skip.min(sources.len());
            let packed = moves(from.packing(skip..sources.len(), 7).into_iter().map(|tile| tile.0));
            assert!(packed.into_iter().eq(sources[skip..].iter().copied().zip(7..)));
            if let Some(tiles) = from.pairing(&to, sources.len().min(targets.len())) {
                assert!(moves(tiles).into_iter().eq(sources.into_iter().zip(targets)));
            }
        }
    }

    #[test]
    fn an_array_of_structs_takes_a_copy_for_each_field() {
        let fields = |item: usize| [(0, 4), (8, 2), (16, 8)].map(|it| (32 * item + it.0, it.1));
        let runs = (1..=1000).flat_map(fields).map(|(at, length)| Blocks::run(at, length));
        assert_eq!(Spread::of_blocks(runs.collect()).packing(0..14_000, 0).len(), 3);
    }
}
