//! A cursor over the bytes of a region that an operation takes, in order.

use crate::base::{
    Blocks, Dimension, Element, Error, ErrorKind, MOST_DIMENSIONS, Operator, RawSpan, Result,
    Shape, Update, reach,
};
use crate::memory::Region;
use crate::wire::rma::StridedSegment;
use std::ops::Range;

/// An outer dimension of a strided shape, and the cursor's place in it.
#[derive(Clone)]
struct Level {
    dimension: Dimension,
    index: u64,
}

/// The segments after the current one.
#[derive(Clone)]
enum Rest {
    /// The first segment, repeated along each level.
    Strided {
        first: Blocks,
        levels: Vec<Level>,
    },
    List(std::vec::IntoIter<Blocks>),
}

impl Rest {
    fn next(&mut self) -> Option<Blocks> {
        let (first, levels) = match self {
            Self::List(list) => return list.next(),
            Self::Strided { first, levels } => (first, levels),
        };
        let advancing = levels.iter().position(|it| it.index + 1 < it.dimension.count)?;
        levels[..advancing].iter_mut().for_each(|inner| inner.index = 0);
        levels[advancing].index += 1;
        let mut next = *first;
        for Level { dimension, index } in levels {
            let distance = dimension.stride.wrapping_mul(*index as i64);
            next.offset = next.offset.wrapping_add_signed(distance as isize);
        }
        Some(next)
    }
}

/// What is known of all the segments, before any is touched.
#[derive(Default)]
struct Survey {
    /// The sum is exact up to 2^64.
    bytes: u128,
    reach: Option<Range<i128>>,
    offset_bits: usize,
    length_bits: usize,
}

impl Survey {
    fn add(&mut self, offset: i128, length: usize, levels: &[Dimension]) {
        let mut bytes = length as u128;
        for level in levels {
            bytes = (bytes * u128::from(level.count)).min(u64::MAX.into());
            self.offset_bits |= if level.count > 1 { level.stride as usize } else { 0 };
        }
        if bytes > 0 {
            let new = reach(offset, length, levels);
            let known = self.reach.take().unwrap_or(new.clone());
            self.reach = Some(known.start.min(new.start)..known.end.max(new.end));
            self.bytes += bytes;
            self.offset_bits |= offset as usize;
            self.length_bits |= length;
        }
    }

    fn check(&self, size: usize) -> Result<()> {
        match &self.reach {
            Some(reach) if reach.start < 0 || reach.end > size as i128 => Err(Error::new(
                ErrorKind::OutOfBounds,
                format_args!(
                    "the access takes bytes {} to {} of a region that has {size}",
                    reach.start, reach.end
                ),
            )),
            _ if self.bytes > isize::MAX as u128 => {
                Err(Error::invalid("the access is longer than 2^63 - 1 bytes"))
            }
            _ => Ok(()),
        }
    }
}

/// Contiguous bytes of a region.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub offset: usize,
    pub length: usize,
}

#[derive(Clone, Default)]
pub struct Segments {
    current: Blocks,
    /// How many bytes of the current segment's first block have been taken.
    taken: usize,
    rest: Option<Box<Rest>>,
    left: usize,
    /// The bitwise or of the offsets of all runs, which tells their common alignment.
    pub offset_bits: usize,
    /// The bitwise or of their lengths.
    pub length_bits: usize,
}

impl Segments {
    /// Covers one run, and fails unless that is within a region of `size` bytes.
    #[inline(always)]
    pub fn run(offset: u64, length: usize, size: usize) -> Result<Self> {
        let offset = offset as usize;
        if length > 0 && offset.checked_add(length).is_none_or(|end| end > size) {
            let reach = offset as i128..offset as i128 + length as i128;
            Survey { reach: Some(reach), ..Survey::default() }.check(size)?;
        }
        Ok(Self::within(offset, length))
    }

    /// Covers one run that is known to be within its region.
    #[inline(always)]
    pub fn within(offset: usize, length: usize) -> Self {
        let current = Blocks::run(offset, length);
        Self {
            current,
            taken: 0,
            rest: None,
            left: length,
            offset_bits: offset,
            length_bits: length,
        }
    }

    /// Fails unless the shape has `length` bytes, all within a region of `size`.
    #[inline(always)]
    pub fn new(offset: u64, shape: Shape, length: usize, size: usize) -> Result<Self> {
        match shape {
            Shape::Contiguous => Self::run(offset, length, size),
            _ => Self::shaped(offset, shape, length, size),
        }
    }

    fn shaped(offset: u64, shape: Shape, length: usize, size: usize) -> Result<Self> {
        let (mut survey, mut current) = (Survey::default(), Blocks::default());
        let rest = match shape {
            Shape::Contiguous => return Self::run(offset, length, size),
            Shape::Spans(spans) => {
                let mut list = Vec::with_capacity(spans.len());
                for span in spans.iter().filter(|span| span.length > 0) {
                    let start = i128::from(offset) + i128::from(span.offset);
                    survey.add(start, span.length as usize, &[]);
                    list.push(Blocks::run(start as usize, span.length as usize));
                }
                Rest::List(list.into_iter())
            }
            Shape::Strided { dimensions, .. } if dimensions.len() > MOST_DIMENSIONS => {
                return Err(Error::invalid(format_args!(
                    "a strided location has at most {MOST_DIMENSIONS} dimensions"
                )));
            }
            Shape::Strided { mut block, dimensions } => {
                survey.add(offset.into(), block, dimensions);
                survey.check(size)?;
                let mut levels = dimensions.iter().filter(|level| level.count > 1).peekable();
                while let Some(level) = levels.next_if(|level| level.stride == block as i64) {
                    block = block.wrapping_mul(level.count as usize);
                }
                current = Blocks::run(offset as usize, block);
                if let Some(inner) = levels.next() {
                    current.count = inner.count as usize;
                    current.stride = inner.stride as isize;
                }
                let levels = levels.map(|&dimension| Level { dimension, index: 0 }).collect();
                Rest::Strided { first: current, levels }
            }
        };
        if survey.bytes != length as u128 {
            return Err(Error::invalid(format_args!(
                "the location has {} bytes, and the data {length}",
                survey.bytes
            )));
        }
        Self::surveyed(current, Some(rest), &survey, size)
    }

    /// Covers a peer's segments, and fails unless they are within a region of `size` bytes.
    #[inline]
    pub fn decode(segments: &[StridedSegment], size: usize) -> Result<Self> {
        let mut survey = Survey::default();
        let mut segments = segments.iter().map(Blocks::from).inspect(|segment| {
            let level = Dimension { count: segment.count as u64, stride: segment.stride as i64 };
            survey.add(segment.offset as i128, segment.length, &[level]);
        });
        let current = segments.next().unwrap_or_default();
        let rest =
            (segments.len() > 0).then(|| Rest::List(segments.collect::<Vec<_>>().into_iter()));
        Self::surveyed(current, rest, &survey, size)
    }

    fn surveyed(current: Blocks, rest: Option<Rest>, survey: &Survey, size: usize) -> Result<Self> {
        survey.check(size)?;
        let Survey { bytes, offset_bits, length_bits, .. } = *survey;
        let (rest, left) = (rest.map(Box::new), bytes as usize);
        Ok(Self { current, taken: 0, rest, left, offset_bits, length_bits })
    }

    /// How many bytes have not been taken.
    #[inline(always)]
    pub fn left(&self) -> usize {
        self.left
    }

    /// Returns the contiguous bytes from the next one on, without taking them. Some must be left.
    #[inline(always)]
    pub fn next_run(&mut self) -> Run {
        while self.current.count == 0 || self.current.length == 0 {
            self.current = self.rest.as_mut().and_then(|rest| rest.next()).expect("bytes are left");
        }
        Run { offset: self.current.offset + self.taken, length: self.current.length - self.taken }
    }

    /// Takes at least one byte and at most `most`, as one strided segment.
    #[inline(always)]
    pub fn take(&mut self, most: usize) -> Blocks {
        let Run { offset, length: run } = self.next_run();
        let segment = if self.taken > 0 || run >= most || self.current.count == 1 {
            Blocks::run(offset, run.min(most))
        } else {
            Blocks { count: self.current.count.min(most / run), ..self.current }
        };
        if segment.length == run {
            self.current.skip(segment.count);
            self.taken = 0;
        } else {
            self.taken += segment.length;
        }
        self.left -= segment.length * segment.count;
        segment
    }

    #[inline(always)]
    pub fn skip(&mut self, length: usize) {
        self.walk(length, |_, _| Some(()));
    }

    /// Takes up to this many segments.
    pub fn take_blocks(&mut self, most: usize) -> Vec<Blocks> {
        let mut blocks = Vec::new();
        while self.left > 0 && blocks.len() < most {
            blocks.push(self.take(self.left));
        }
        blocks
    }

    /// Takes `length` bytes, and calls `each` with an offset and the part of them that lies there.
    #[inline(always)]
    fn walk(
        &mut self,
        length: usize,
        mut each: impl FnMut(usize, Range<usize>) -> Option<()>,
    ) -> Option<()> {
        let mut done = 0;
        while done < length {
            let mut segment = self.take(length - done);
            while segment.count > 0 {
                each(segment.offset, done..done + segment.length)?;
                done += segment.length;
                segment.skip(1);
            }
        }
        Some(())
    }

    /// Fails where a sparse region has a hole, as the next three methods do.
    pub fn check(mut self, region: &impl Region) -> Option<()> {
        self.walk(self.left, |offset, part| region.view(offset, part.len()).map(drop))
    }

    pub fn scatter(&mut self, region: &mut impl Region, bytes: RawSpan) -> Option<()> {
        self.walk(bytes.len(), |offset, part| {
            region.window(offset, part.len()).map(|window| bytes.part(part).copy_to(window))
        })
    }

    pub fn gather(&mut self, region: &impl Region, bytes: &mut [u8]) -> Option<()> {
        self.walk(bytes.len(), |offset, part| {
            region.view(offset, part.len()).map(|view| view.copy_to(&mut bytes[part]))
        })
    }

    /// Updates the next `length` bytes, as [`Region::update`] does.
    pub fn update(
        &mut self,
        region: &mut impl Region,
        length: usize,
        update: Update,
        operands: &[u8],
        results: &mut [u8],
    ) -> Option<()> {
        if update.element().is_compound() {
            let size = update.element().size();
            return region.exclusively(|region| {
                (0..length).step_by(size).try_for_each(|at| {
                    let operand = operands.get(at..at + size).unwrap_or_default();
                    let result = results.get_mut(at..at + size).unwrap_or_default();
                    self.update_compound(region, update, operand, result)
                })
            });
        }
        self.walk(length, |offset, part| {
            let operands = operands.get(part.start..).unwrap_or_default();
            let place = (offset, part.len());
            region.update(place, update, operands, results.get_mut(part).unwrap_or_default())
        })
    }

    /// Updates the next element, which may lie in several runs.
    fn update_compound(
        &mut self,
        region: &mut impl Region,
        update: Update,
        operand: &[u8],
        result: &mut [u8],
    ) -> Option<()> {
        let (mut room, mut runs) = ([0; Element::WIDEST], [Run::default(); Element::WIDEST]);
        let element = &mut room[..update.element().size()];
        self.walk(element.len(), |offset, part| {
            runs[part.start] = Run { offset, length: part.len() };
            region.view(offset, part.len()).map(|view| view.copy_to(&mut element[part]))
        })?;
        result.copy_from_slice(&element[..result.len()]);
        update.combine_compound(element, operand);
        let mut at = 0;
        while at < element.len() && update.operator() != Operator::Read {
            let Run { offset, length } = runs[at];
            RawSpan::from(&element[at..at + length]).copy_to(region.window(offset, length)?);
            at += length;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn offsets_of(mut segments: Segments) -> Vec<usize> {
        let mut offsets = Vec::new();
        segments.walk(segments.left(), |offset, part| {
            offsets.extend(offset..offset + part.len());
            Some(())
        });
        offsets
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(1000)
        })]

        #[test]
        fn segments_on_the_wire_agree_with_a_list_of_offsets(
            block in 0..9usize,
            levels in prop::collection::vec((0..5u64, -20..20i64), 0..=4),
            step in 1..50usize,
        ) {
            let mut expected: Vec<i64> = (100..100 + block as i64).collect();
            let mut dimensions = Vec::new();
            for (count, stride) in levels {
                expected = (0..count as i64).flat_map(|i| expected.iter().map(move |at| at + i * stride)).collect();
                dimensions.push(Dimension { count, stride });
            }
            let shape = Shape::Strided { block, dimensions: &dimensions };
            let fits = expected.iter().all(|at| (0..170).contains(at));
            let made = Segments::new(100, shape, expected.len(), 170);
            assert_eq!(made.as_ref().err().map(Error::kind), (!fits).then_some(ErrorKind::OutOfBounds));
            if let Ok(mut segments) = made {
                let sent: Vec<_> = std::iter::from_fn(|| (segments.left() > 0).then(|| segments.take(step).into())).collect();
                let found = offsets_of(Segments::decode(&sent, 170).unwrap());
                assert!(found.iter().map(|&at| at as i64).eq(expected));
            }
        }

        #[test]
        fn no_segment_from_a_peer_leads_outside(
            words in prop::array::uniform4(prop_oneof![0..40u64, (0..40u64).prop_map(|n| !n), Just(1 << 63), Just(1 << 32)]),
        ) {
            let segment: StridedSegment = zerocopy::transmute!(words);
            if let Ok(mut segments) = Segments::decode(&[segment], 64) {
                let inside = |offset: usize, part: Range<usize>| (offset + part.len() <= 64).then_some(());
                assert!(segments.walk(segments.left().min(4096), inside).is_some());
            }
        }
    }
}
