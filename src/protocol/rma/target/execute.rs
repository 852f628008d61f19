//! Checks a request against its region, and applies it if that is host memory.

use super::answers::Answer;
use super::regions::{Checked, Regions};
use crate::base::{ErrorKind, Operator, RawSpan, Rights, SPARSE_LENGTH, Update};
use crate::memory::Region;
use crate::protocol::handled::{Handled, MALFORMED};
use crate::protocol::rma::segments::Segments;
use crate::wire::rma::{
    ACK, LONGEST_AMO, LONGEST_REQUEST, MOST_SEGMENTS, RegionRkey, StridedSegment,
};
use zerocopy::{FromZeros, IntoBytes};

/// Makes a private copy of a request's segments, since the origin can still write the frame.
pub fn segments_in(bytes: RawSpan) -> Handled<Vec<StridedSegment>> {
    let count = bytes.len() / size_of::<StridedSegment>();
    if !(1..=MOST_SEGMENTS).contains(&count) || bytes.len() != count * size_of::<StridedSegment>() {
        return Err(MALFORMED);
    }
    let mut segments = vec![StridedSegment::new_zeroed(); count];
    bytes.copy_to(segments.as_mut_bytes());
    Ok(segments)
}

/// An AMO on the elements of some segments.
pub struct Amo {
    pub update: Update,
    pub operands: Vec<u8>,
    pub fetches: bool,
}

impl Amo {
    /// Fails unless the operands match the segments, and those hold whole elements.
    pub fn new(
        update: Update,
        operands: RawSpan,
        fetches: bool,
        segments: &Segments,
    ) -> Handled<Self> {
        let length = segments.left();
        if length > LONGEST_AMO
            || operands.len() != update.operand_bytes(length)
            || !update.divides(length, segments.length_bits)
            || update.operator() == Operator::CompareSwap && length != update.element().size()
        {
            return Err(MALFORMED);
        }
        Ok(Self { update, operands: operands.to_vec(), fetches })
    }

    pub fn answer(&self, old_values: Vec<u8>) -> Answer {
        if self.fetches { Answer::Values(old_values) } else { Answer::Bare(ACK) }
    }
}

impl<R: Region> Regions<R> {
    /// Checks that a request's segments lie within its region, and are attached if that is sparse.
    #[inline(never)]
    pub fn check(
        &mut self,
        rkey: RegionRkey,
        needed: Rights,
        segments: &[StridedSegment],
    ) -> Checked<Segments> {
        let region = &self.find(rkey, needed)?.region;
        let is_there = |segments: &Segments| {
            (1..=LONGEST_REQUEST).contains(&segments.left())
                && (region.length() != SPARSE_LENGTH
                    || segments.clone().check(region).is_some()
                    || region.has_attached(&segments.clone().take_blocks(usize::MAX)))
        };
        let segments = Segments::decode(segments, region.length()).ok();
        segments.filter(is_there).ok_or(ErrorKind::OutOfBounds)
    }

    #[inline(always)]
    pub fn put(&mut self, rkey: RegionRkey, offset: usize, data: RawSpan) -> Checked<()> {
        let region = &mut self.find(rkey, Rights::WRITE)?.region;
        data.copy_to(region.window(offset, data.len()).ok_or(ErrorKind::OutOfBounds)?);
        Ok(())
    }

    /// Answers a contiguous get. A single word is read at once, and more as the reply leaves.
    #[inline(always)]
    pub fn get(&mut self, rkey: RegionRkey, offset: usize, length: usize) -> Checked<Answer> {
        let region = &self.find(rkey, Rights::READ)?.region;
        let bytes =
            region.view(offset, length).filter(|_| length > 0).ok_or(ErrorKind::OutOfBounds)?;
        Ok(match bytes.load() {
            Some(bytes) => Answer::Word { bytes, length },
            None => Answer::Run { rkey, offset, length },
        })
    }

    /// Updates one element. Its operands may be followed by padding.
    #[inline(always)]
    pub fn atomic(
        &mut self,
        rkey: RegionRkey,
        offset: usize,
        update: Update,
        padded: RawSpan,
    ) -> Checked<Answer> {
        let (given, _) = padded.split(16);
        let mut operands = [0; 16];
        given.copy_to(&mut operands[..given.len()]);
        let region = &mut self.find(rkey, Rights::ATOMIC)?.region;
        let (length, mut old) = (update.element().size(), [0; 8]);
        let updated = region.update((offset, length), update, &operands, &mut old);
        updated.map(|()| Answer::Word { bytes: old, length }).ok_or(ErrorKind::OutOfBounds)
    }

    pub fn accumulate(
        &mut self,
        rkey: RegionRkey,
        mut segments: Segments,
        amo: &Amo,
    ) -> Checked<Answer> {
        let region = &mut self.find(rkey, Rights::ATOMIC)?.region;
        let length = segments.left();
        let mut old = vec![0; if amo.fetches { length } else { 0 }];
        let updated = segments.update(region, length, amo.update, &amo.operands, &mut old);
        updated.map(|()| amo.answer(old)).ok_or(ErrorKind::OutOfBounds)
    }
}
