//! How bytes lie in memory, where they are not in one run.

pub const MOST_DIMENSIONS: usize = 4;
/// The length of a sparse region, and of no other.
pub const SPARSE_LENGTH: usize = isize::MAX as usize;

/// One level of repetition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Dimension {
    pub count: u64,
    /// Bytes from the start of one repeat to the start of the next. May be negative.
    pub stride: i64,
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
pub enum Shape<'a> {
    /// As many in a row as the data has.
    #[default]
    Contiguous,
    /// These runs, in order.
    Spans(&'a [Span]),
    /// Equal blocks, repeated by at most four dimensions, innermost first.
    Strided { block: usize, dimensions: &'a [Dimension] },
}
