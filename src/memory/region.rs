//! Memory that is exposed to one-sided access.

use super::buffer::Buffer;
use crate::base::{Blocks, RawSpan, RawSpanMut, Update};
use std::ops::Range;

/// A region's generation: random bytes in its owner's memory, which are cleared when the region is
/// destroyed. A peer that copies by address reads them too, and so never touches reused memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    /// Where the owner keeps the bytes.
    pub address: u64,
    pub value: [u8; 16],
}

/// Where a region lies in its owner's process.
#[derive(Clone, Copy, Debug)]
pub struct RegionAddress {
    pub start: u64,
    pub generation: Generation,
}

/// A region that loads and stores reach: this process's own, or a peer's that it has mapped.
///
/// Each method that takes a range gives `None` unless all of the range is exposed. A region in
/// a device's memory has [`Self::device_part`] in their place.
pub trait Region {
    type Buffer: Buffer;

    fn length(&self) -> usize;
    /// It gives false once its owner has withdrawn it, or has died.
    fn is_live(&self) -> bool;
    fn has_owner_died(&self) -> bool {
        false
    }

    fn view(&self, offset: usize, length: usize) -> Option<RawSpan<'_>>;
    fn window(&mut self, offset: usize, length: usize) -> Option<RawSpanMut<'_>>;

    /// Whether this process can update elements at this offset atomically with all others.
    fn can_update(&self, offset: usize, update: Update) -> bool;

    /// Runs `work` while no other does on this memory. Only its owner can.
    fn exclusively<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T;

    /// Updates the simple elements at an offset and in a length, and puts their old values in `results`
    /// unless that is empty.
    fn update(
        &mut self,
        place: (usize, usize),
        update: Update,
        operands: &[u8],
        results: &mut [u8],
    ) -> Option<()>;

    /// Whether any of it is on a GPU now.
    fn has_device_memory(&self) -> bool;

    /// Whether some blocks are all attached to a sparse region, on the host or on GPUs.
    fn has_attached(&self, _blocks: &[Blocks]) -> bool {
        false
    }

    /// Gives the ranges of some blocks' bytes that are on the host, in a sparse region with GPU memory.
    fn host_ranges(&self, _blocks: &[Blocks]) -> Vec<Range<usize>> {
        Vec::new()
    }

    /// Gives some blocks of a region on a GPU as an asynchronous buffer. They must be within it.
    fn device_part(&self, _blocks: Vec<Blocks>) -> Option<Self::Buffer> {
        None
    }

    /// It gives `None` where a peer may not copy to it directly.
    fn address(&self) -> Option<RegionAddress>;

    /// Whether its owner is another worker, and wants to be told of signals.
    fn is_watched(&self) -> bool;
    fn set_watched(&self, watched: bool);
}
