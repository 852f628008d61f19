//! Equal blocks at regular distances, in up to four dimensions.

use super::bytes::Bytes;
use super::grid::Grid;
use crate::base::{Blocks, Dimension, Error, MOST_DIMENSIONS, RawSpan, RawSpanMut, Result};

const ONCE: Dimension = Dimension { count: 1, stride: 0 };

#[derive(Clone, Copy)]
pub struct Strided {
    start: *mut u8,
    block: usize,
    /// The innermost comes first, and the unused ones, whose count is one, come last.
    dimensions: [Dimension; MOST_DIMENSIONS],
    length: usize,
}

// SAFETY: `new` makes the memory the operation's alone, whichever thread advances it.
unsafe impl Send for Strided {}

impl Strided {
    /// Takes the blocks' offset for an address. Only the CUDA driver may be given the result.
    pub(super) fn of_blocks(blocks: Blocks) -> Self {
        let mut dimensions = [ONCE; MOST_DIMENSIONS];
        if blocks.count > 1 {
            dimensions[0] = Dimension { count: blocks.count as u64, stride: blocks.stride as i64 };
        }
        let (start, block) = (blocks.offset as *mut u8, blocks.length);
        Self { start, block, dimensions, length: blocks.bytes() }
    }

    /// The innermost of the dimensions comes first.
    ///
    /// # Safety
    /// Each block keeps the promises of [`Bytes::new`].
    pub unsafe fn new(start: *const u8, block: usize, dimensions: &[Dimension]) -> Result<Self> {
        if dimensions.len() > MOST_DIMENSIONS {
            return Err(Error::invalid(format_args!(
                "strided data has at most {MOST_DIMENSIONS} dimensions"
            )));
        }
        let mut counts = dimensions.iter().map(|level| level.count as usize);
        let length = match counts.try_fold(block, usize::checked_mul) {
            Some(length) if length <= isize::MAX as usize => length,
            _ => return Err(Error::invalid("the strided data is longer than 2^63 - 1 bytes")),
        };
        let mut strided =
            Self { start: start.cast_mut(), block, dimensions: [ONCE; MOST_DIMENSIONS], length };
        if length == 0 {
            return Ok(strided);
        } else if start.is_null() {
            return Err(Error::invalid("the strided data is null but not empty"));
        }
        // A level that only continues the one inside it becomes part of that one.
        let mut used = 0usize;
        for &level in dimensions.iter().filter(|level| level.count > 1) {
            match strided.dimensions[..used].last_mut() {
                None if level.stride == strided.block as i64 => {
                    strided.block *= level.count as usize
                }
                Some(inner)
                    if inner.stride.checked_mul(inner.count as i64) == Some(level.stride) =>
                {
                    inner.count *= level.count;
                }
                _ => {
                    strided.dimensions[used] = level;
                    used += 1;
                }
            }
        }
        Ok(strided)
    }

    pub(super) fn length(&self) -> usize {
        self.length
    }

    pub(super) fn start(&self) -> *const u8 {
        self.start
    }

    pub(super) fn block(&self) -> usize {
        self.block
    }

    pub(super) fn dimensions(&self) -> [Dimension; MOST_DIMENSIONS] {
        self.dimensions
    }

    /// The row that holds an offset. A row is one whole pass through the innermost dimension.
    pub(super) fn row_at(&self, offset: usize) -> Blocks {
        let [inner, outer @ ..] = self.dimensions;
        let (count, stride) = (inner.count as usize, inner.stride as isize);
        let mut row = Blocks { offset: self.start as usize, length: self.block, count, stride };
        let mut rows = offset / row.bytes();
        for level in outer {
            let distance = level.stride.wrapping_mul((rows as u64 % level.count) as i64);
            row.offset = row.offset.wrapping_add_signed(distance as isize);
            rows /= level.count as usize;
        }
        row
    }

    pub(super) fn contiguous(&self) -> Option<Bytes> {
        // SAFETY: the caller of `new` made these promises for each block, and this is the only one.
        (self.dimensions[0] == ONCE).then(|| unsafe { Bytes::new(self.start, self.length) })
    }

    pub(super) fn read(&self, offset: usize, into: RawSpanMut) {
        // SAFETY: the span is writable for its length.
        unsafe { self.transfer::<true>(offset, into.as_mut_ptr(), into.len()) }
    }

    pub(super) fn write(&self, offset: usize, from: RawSpan) {
        // SAFETY: the span is readable for its length, and unpacking does not write it.
        unsafe { self.transfer::<false>(offset, from.as_ptr().cast_mut(), from.len()) }
    }

    /// # Safety
    /// `packed` is valid for `left` bytes: writable if `PACK`, else readable.
    unsafe fn transfer<const PACK: bool>(
        &self,
        offset: usize,
        mut packed: *mut u8,
        mut left: usize,
    ) {
        assert!(offset <= self.length && left <= self.length - offset);
        let (mut index, mut skip) = ([0; MOST_DIMENSIONS], 0);
        if offset > 0 {
            let mut blocks = offset / self.block;
            skip = offset % self.block;
            for (index, level) in index.iter_mut().zip(&self.dimensions) {
                (*index, blocks) = (blocks % level.count as usize, blocks / level.count as usize);
            }
        }
        let [inner, outer, ..] = self.dimensions;
        let row_bytes = inner.count as usize * self.block;
        while left > 0 {
            let distance = |(level, &index): (&Dimension, _)| {
                (level.stride as isize).wrapping_mul(index as isize)
            };
            let distances = self.dimensions.iter().zip(&index).map(distance);
            let place = distances.fold(self.start, <*mut u8>::wrapping_offset).wrapping_add(skip);
            let (rows, count, size) = if skip > 0 || left < self.block {
                (1, 1, left.min(self.block - skip))
            } else if index[0] > 0 || left < row_bytes {
                (1, (inner.count as usize - index[0]).min(left / self.block), self.block)
            } else {
                (
                    (outer.count as usize - index[1]).min(left / row_bytes),
                    inner.count as usize,
                    self.block,
                )
            };
            let grid = Grid {
                place,
                packed,
                size,
                count,
                rows,
                strides: [inner, outer].map(|it| it.stride as isize),
            };
            // SAFETY: the indices are within the counts, and the grid's bytes are within `left`.
            unsafe { grid.transfer::<PACK>() };
            packed = packed.wrapping_add(rows * count * size);
            left -= rows * count * size;
            skip = 0;
            index[0] += count;
            index[1] += rows - 1;
            for level in 0..MOST_DIMENSIONS - 1 {
                if index[level] == self.dimensions[level].count as usize {
                    index[level] = 0;
                    index[level + 1] += 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Buffer;
    use crate::memory::Data;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(1000)
        })]

        #[test]
        fn agrees_with_a_list_of_offsets(
            block in prop_oneof![1..40usize, 40..300usize],
            levels in prop::collection::vec((1..7u64, 0..3i64, any::<bool>()), 0..=4),
            step in prop_oneof![1..300usize, 4000..20_000usize],
        ) {
            let (mut offsets, mut span): (Vec<i64>, _) = ((0..block as i64).collect(), block as i64);
            let mut dimensions = Vec::new();
            for (count, gap, backwards) in levels {
                let stride = if backwards { -(span + gap) } else { span + gap };
                offsets = (0..count as i64).flat_map(|i| offsets.iter().map(move |at| at + i * stride)).collect();
                span = (span + gap) * count as i64;
                dimensions.push(Dimension { count, stride });
            }
            let packed: Vec<u8> = (0..offsets.len()).map(|i| (i % 251 + 1) as u8).collect();
            let (mut memory, mut expected) = (vec![0u8; 2 * span as usize], vec![0u8; 2 * span as usize]);
            for (at, byte) in offsets.iter().zip(&packed) {
                expected[(span + at) as usize] = *byte;
            }
            let start = memory.as_mut_ptr().wrapping_add(span as usize);
            // SAFETY: every offset is within `span` of the middle of `memory`.
            let mut data = Data::from(unsafe { Strided::new(start, block, &dimensions) }.unwrap());
            let mut again = vec![0; data.length()];
            for (part, (from, into)) in packed.chunks(step).zip(again.chunks_mut(step)).enumerate() {
                data.write(part * step, from.into()).unwrap();
                data.read(part * step, into.into()).unwrap();
            }
            assert_eq!((memory, again), (expected, packed));
        }
    }
}
