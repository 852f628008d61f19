//! AMOs on a sparse region whose elements lie partly on the host and partly on a GPU.
//!
//! Those on the host must take atomic instructions, or an atomic of the owner's own could be lost.
//! So a job stages only the others, and the host's follow when it is over.

use super::execute::Amo;
use crate::base::Blocks;
use crate::memory::Region;
use crate::protocol::rma::segments::Segments;
use std::ops::Range;

/// The elements of an AMO that are on the host.
pub struct HostPart {
    /// These ranges of the AMO's bytes hold them.
    ranges: Vec<Range<usize>>,
    segments: Segments,
    amo: Amo,
}

impl HostPart {
    /// `on_host` has the ranges of the AMO's bytes that are on the host.
    pub fn new(on_host: Vec<Range<usize>>, segments: Segments, amo: Amo) -> Self {
        let size = amo.update.element().size();
        let whole =
            on_host.into_iter().map(|it| it.start.next_multiple_of(size)..it.end - it.end % size);
        Self { ranges: whole.filter(|it| !it.is_empty()).collect(), segments, amo }
    }

    /// Gives each range of bytes that is staged, and the range on the host behind it.
    fn pairs(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let (mut done, end) = (0, self.segments.left());
        let ranges = self.ranges.iter().cloned().chain(std::iter::once(end..end));
        ranges.map(move |host| (std::mem::replace(&mut done, host.end)..host.start, host))
    }

    /// Returns the other elements, and the AMO on them alone.
    pub fn staged(&self) -> (Vec<Blocks>, Amo) {
        let (mut segments, mut blocks) = (self.segments.clone(), Vec::new());
        let mut operands = Vec::new();
        for (staged, host) in self.pairs() {
            let left = segments.left() - staged.len();
            while segments.left() > left {
                blocks.push(segments.take(segments.left() - left));
            }
            segments.skip(host.len());
            operands.extend(self.operands(staged));
        }
        (blocks, Amo { operands, ..self.amo })
    }

    /// A compare-and-swap has a single element and two operands, and a read has none.
    fn operands(&self, range: Range<usize>) -> &[u8] {
        let update = self.amo.update;
        &self.amo.operands[update.operand_bytes(range.start)..update.operand_bytes(range.end)]
    }

    /// Updates the elements, and returns their old values among those that were `staged`.
    pub fn finish(&self, region: &mut impl Region, mut staged: &[u8]) -> Option<Vec<u8>> {
        let (mut segments, mut old) = (self.segments.clone(), vec![0; self.segments.left()]);
        for (other, host) in self.pairs() {
            segments.skip(other.len());
            old[other.clone()].copy_from_slice(staged.split_off(..other.len())?);
            let operands = self.operands(host.clone());
            segments.update(region, host.len(), self.amo.update, operands, &mut old[host])?;
        }
        Some(old)
    }
}
