//! The memory that a network adapter is asked to register.

use std::ops::Range;

/// Contiguous memory, on the host or on a GPU.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: u64,
    pub length: u64,
    /// The CUDA driver's id of the allocation, if the memory is a GPU's.
    pub allocation: Option<u64>,
}

impl Run {
    pub fn range(self) -> Range<u64> {
        self.start..self.start + self.length
    }
}
