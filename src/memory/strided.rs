//! Equal blocks at regular distances, in up to four dimensions.

use super::bytes::Bytes;
use crate::base::copy::copy;
use crate::base::{Blocks, Dimension, Error, MOST_DIMENSIONS, RawSpan, RawSpanMut, Result};
use std::mem::MaybeUninit;

const LINE: usize = 64;
/// The size of the bounce buffer through which short blocks are packed.
const BOUNCE: usize = 8 << 10;

#[repr(C, align(64))]
struct Bounce([u8; BOUNCE]);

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

    pub(super) fn read(&self, offset: usize, mut into: RawSpanMut) {
        if self.block >= LINE || into.len() < BOUNCE / 2 {
            // SAFETY: the span is writable for its length.
            return unsafe { self.transfer::<true>(offset, into.as_mut_ptr(), into.len()) };
        }
        // `into` is mostly in another processor's cache. Short stores would fetch each line of
        // it, and one long copy does not.
        let mut bounce = MaybeUninit::<Bounce>::uninit();
        let bounce = bounce.as_mut_ptr().cast::<u8>();
        for at in (0..into.len()).step_by(BOUNCE) {
            let part = into.part(at..into.len().min(at + BOUNCE));
            // SAFETY: the bounce buffer holds a part, and the first line fills what the second reads.
            unsafe {
                self.transfer::<true>(offset + at, bounce, part.len());
                copy(bounce, part.as_mut_ptr(), part.len());
            }
        }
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
        let (mut blocks, mut skip) = (offset / self.block, offset % self.block);
        let mut index = self.dimensions.map(|level| {
            let here = blocks % level.count as usize;
            blocks /= level.count as usize;
            here
        });
        let inner = self.dimensions[0];
        while left > 0 {
            let distance = |(level, &index): (&Dimension, _)| {
                (level.stride as isize).wrapping_mul(index as isize)
            };
            let place = self
                .dimensions
                .iter()
                .zip(&index)
                .map(distance)
                .fold(self.start, <*mut u8>::wrapping_offset);
            let (count, size) = if skip > 0 || left < self.block {
                (1, left.min(self.block - skip))
            } else {
                ((inner.count as usize - index[0]).min(left / self.block), self.block)
            };
            let (place, stride) = (place.wrapping_add(skip), inner.stride as isize);
            // SAFETY: the indices are within the counts, and `count * size` is within `left`.
            unsafe {
                match size {
                    1 => fixed_row::<PACK, 1>(place, stride, packed, count),
                    2 => fixed_row::<PACK, 2>(place, stride, packed, count),
                    4 => fixed_row::<PACK, 4>(place, stride, packed, count),
                    8 => fixed_row::<PACK, 8>(place, stride, packed, count),
                    16 => fixed_row::<PACK, 16>(place, stride, packed, count),
                    _ => row::<PACK>(place, stride, packed, count, size),
                }
            }
            packed = packed.wrapping_add(count * size);
            left -= count * size;
            skip = 0;
            index[0] += count;
            for level in 0..MOST_DIMENSIONS - 1 {
                if index[level] == self.dimensions[level].count as usize {
                    index[level] = 0;
                    index[level + 1] += 1;
                }
            }
        }
    }
}

/// # Safety
/// Both sides hold `count` blocks of `size` bytes.
#[inline(always)]
unsafe fn row<const PACK: bool>(
    mut place: *mut u8,
    stride: isize,
    packed: *mut u8,
    count: usize,
    size: usize,
) {
    for block in 0..count {
        // SAFETY: `block` is below `count`, so both sides hold it.
        unsafe {
            let packed = packed.add(block * size);
            if PACK { copy(place, packed, size) } else { copy(packed, place, size) }
        }
        place = place.wrapping_offset(stride);
    }
}

/// Like [`row`], in plain moves, four blocks at a time.
///
/// # Safety
/// As for [`row`].
#[inline(never)]
unsafe fn fixed_row<const PACK: bool, const SIZE: usize>(
    mut place: *mut u8,
    stride: isize,
    packed: *mut u8,
    count: usize,
) {
    let fours = packed.cast::<[[u8; SIZE]; 4]>();
    // SAFETY: these are the row's blocks, and bytes need no alignment.
    unsafe {
        for four in 0..count / 4 {
            let places = [0, 1, 2, 3].map(|at| place.offset(at * stride).cast::<[u8; SIZE]>());
            if PACK {
                fours.add(four).write(places.map(|place| place.read()));
            } else {
                places
                    .into_iter()
                    .zip(fours.add(four).read())
                    .for_each(|(place, block)| place.write(block));
            }
            place = place.wrapping_offset(stride.wrapping_mul(4));
        }
        row::<PACK>(place, stride, fours.add(count / 4).cast(), count % 4, SIZE);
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
            block in 1..40usize,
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
