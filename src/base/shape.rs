//! How bytes lie in memory, where they are not in one run.

use std::ops::Range;

pub const MOST_DIMENSIONS: usize = 4;
/// A sparse region states this length, which no other region can have.
pub const SPARSE_LENGTH: usize = isize::MAX as usize;

/// One level of repetition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Dimension {
    pub count: u64,
    /// Bytes from the start of one repeat to the start of the next. May be negative.
    pub stride: i64,
}

/// Returns the range from the lowest byte to the highest, where these levels repeat a block.
#[inline]
pub fn reach(offset: i128, block: usize, levels: &[Dimension]) -> Range<i128> {
    levels.iter().fold(offset..offset + block as i128, |reach, level| {
        let far = i128::from(level.count.saturating_sub(1)) * i128::from(level.stride);
        reach.start.saturating_add(far.min(0))..reach.end.saturating_add(far.max(0))
    })
}

/// Equal blocks at a fixed stride, as in MPI's vector type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Blocks {
    pub offset: usize,
    pub length: usize,
    pub count: usize,
    pub stride: isize,
}

impl Blocks {
    /// A single block.
    #[inline(always)]
    pub fn run(offset: usize, length: usize) -> Self {
        Self { offset, length, count: 1, stride: 0 }
    }

    pub fn bytes(self) -> usize {
        self.length * self.count
    }

    /// The range from its lowest byte to its highest. There must be a block.
    pub fn extent(self) -> std::ops::Range<usize> {
        let last =
            self.offset.wrapping_add_signed(self.stride.wrapping_mul(self.count as isize - 1));
        self.offset.min(last)..self.offset.max(last) + self.length
    }

    /// Removes blocks from the front.
    #[inline(always)]
    pub fn skip(&mut self, blocks: usize) {
        self.offset = self.offset.wrapping_add_signed(self.stride.wrapping_mul(blocks as isize));
        self.count -= blocks;
    }

    /// Skips `before` bytes, and gives up to `most` of the rest: whole blocks, or a part of one.
    pub fn part(mut self, before: usize, most: usize) -> Self {
        self.skip(before / self.length);
        match before % self.length {
            0 if most >= self.length => Self { count: self.count.min(most / self.length), ..self },
            within => Self::run(self.offset + within, most.min(self.length - within)),
        }
    }
}

/// One run of a region's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Span {
    /// From the location's own offset. May be negative.
    pub offset: i64,
    pub length: u64,
}

/// Which bytes of a region an access takes, from its offset.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Shape<'a> {
    /// The access takes as many bytes in a row as its data has.
    #[default]
    Contiguous,
    /// The access takes these runs, in order.
    Spans(&'a [Span]),
    /// The access takes equal blocks, which up to four dimensions repeat. The innermost comes first.
    Strided { block: usize, dimensions: &'a [Dimension] },
}
