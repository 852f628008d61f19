//! Walks the bytes of a region that an access takes, in order.

use crate::base::{
    Blocks, Dimension, Element, Error, ErrorKind, MOST_DIMENSIONS, Operator, RawSpan, Result,
    Shape, Update, reach,
};
use crate::memory::Region;
use crate::wire::access::Row;
use std::ops::Range;

#[derive(Clone)]
enum Rest {
    /// The first row, and each outer level with its index.
    Levels(Blocks, Vec<(Dimension, u64)>),
    List(std::vec::IntoIter<Blocks>),
}

impl Rest {
    fn next(&mut self) -> Option<Blocks> {
        let (first, levels) = match self {
            Self::List(list) => return list.next(),
            Self::Levels(first, levels) => (first, levels),
        };
        let level = levels.iter().position(|(level, index)| index + 1 < level.count)?;
        levels[..level].iter_mut().for_each(|inner| inner.1 = 0);
        levels[level].1 += 1;
        let step = |offset: usize, (level, index): &(Dimension, u64)| {
            offset.wrapping_add_signed(level.stride.wrapping_mul(*index as i64) as isize)
        };
        Some(Blocks { offset: levels.iter().fold(first.offset, step), ..*first })
    }
}

/// What is known of all the runs, before any is touched.
#[derive(Default)]
struct Survey {
    /// Exact up to 2^64.
    bytes: u128,
    reach: Option<Range<i128>>,
    /// All offsets and strides, or'ed; and all lengths.
    offsets: usize,
    lengths: usize,
}

impl Survey {
    fn add(&mut self, offset: i128, length: usize, levels: &[Dimension]) {
        let (mut bytes, Range { start: low, end: high }) =
            (length as u128, reach(offset, length, levels));
        for level in levels {
            bytes = (bytes * u128::from(level.count)).min(u64::MAX.into());
            self.offsets |= if level.count > 1 { level.stride as usize } else { 0 };
        }
        if bytes > 0 {
            let reach = self.reach.take().unwrap_or(low..high);
            self.reach = Some(reach.start.min(low)..reach.end.max(high));
            self.bytes += bytes;
            (self.offsets, self.lengths) = (self.offsets | offset as usize, self.lengths | length);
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

#[derive(Clone, Default)]
pub struct Rows {
    current: Blocks,
    /// Of its first block, the bytes that were taken.
    taken: usize,
    rest: Option<Box<Rest>>,
    left: usize,
    /// Has a bit set wherever some run's offset has.
    pub offsets: usize,
    /// Likewise for their lengths.
    pub lengths: usize,
}

impl Rows {
    /// One run, which is within a region of `size` bytes.
    #[inline(always)]
    pub fn run(offset: u64, length: usize, size: usize) -> Result<Self> {
        let offset = offset as usize;
        if length > 0 && offset.checked_add(length).is_none_or(|end| end > size) {
            let reach = offset as i128..offset as i128 + length as i128;
            Survey { reach: Some(reach), ..Survey::default() }.check(size)?;
        }
        Ok(Self::within(offset, length))
    }

    /// One run that is known to be within its region.
    #[inline(always)]
    pub fn within(offset: usize, length: usize) -> Self {
        let current = Blocks::run(offset, length);
        Self { current, taken: 0, rest: None, left: length, offsets: offset, lengths: length }
    }

    /// A shape that has `length` bytes, all within a region of `size`.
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
                    (current.count, current.stride) = (inner.count as usize, inner.stride as isize);
                }
                Rest::Levels(current, levels.map(|&level| (level, 0)).collect())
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

    /// A peer's rows, if they are within a region of `size` bytes.
    #[inline]
    pub fn decode(rows: &[Row], size: usize) -> Result<Self> {
        let mut survey = Survey::default();
        let mut rows = rows.iter().map(Blocks::from).inspect(|row| {
            let level = Dimension { count: row.count as u64, stride: row.stride as i64 };
            survey.add(row.offset as i128, row.length, &[level]);
        });
        let current = rows.next().unwrap_or_default();
        let rest = (rows.len() > 0).then(|| Rest::List(rows.collect::<Vec<_>>().into_iter()));
        Self::surveyed(current, rest, &survey, size)
    }

    fn surveyed(current: Blocks, rest: Option<Rest>, survey: &Survey, size: usize) -> Result<Self> {
        survey.check(size)?;
        let Survey { bytes, offsets, lengths, .. } = *survey;
        let (rest, left) = (rest.map(Box::new), bytes as usize);
        Ok(Self { current, taken: 0, rest, left, offsets, lengths })
    }

    /// Bytes that have not been taken.
    #[inline(always)]
    pub fn left(&self) -> usize {
        self.left
    }

    /// The offset of the next byte, and how many lie in a row from there. Some must be left.
    #[inline(always)]
    pub fn next_run(&mut self) -> (usize, usize) {
        while self.current.count == 0 || self.current.length == 0 {
            self.current = self.rest.as_mut().and_then(|rest| rest.next()).expect("bytes are left");
        }
        (self.current.offset + self.taken, self.current.length - self.taken)
    }

    /// Takes one to `most` bytes.
    #[inline(always)]
    fn take(&mut self, most: usize) -> Blocks {
        let (offset, run) = self.next_run();
        let row = if self.taken > 0 || run >= most || self.current.count == 1 {
            Blocks::run(offset, run.min(most))
        } else {
            Blocks { count: self.current.count.min(most / run), ..self.current }
        };
        if row.length == run {
            self.current.skip(row.count);
            self.taken = 0;
        } else {
            self.taken += row.length;
        }
        self.left -= row.length * row.count;
        row
    }

    /// Like [`Self::take`], for a request. Also gives how many bytes that was.
    #[inline(always)]
    pub fn take_row(&mut self, most: usize) -> (Row, usize) {
        let row = self.take(most);
        (row.into(), row.bytes())
    }

    /// Takes up to so many rows.
    pub fn take_blocks(&mut self, most: usize) -> Vec<Blocks> {
        std::iter::from_fn(|| (self.left > 0).then(|| self.take(self.left))).take(most).collect()
    }

    /// Takes `length` bytes, and calls `each` with an offset and the part of them that lies there.
    #[inline(always)]
    pub fn walk(
        &mut self,
        length: usize,
        mut each: impl FnMut(usize, Range<usize>) -> Option<()>,
    ) -> Option<()> {
        let mut done = 0;
        while done < length {
            let mut row = self.take(length - done);
            while row.count > 0 {
                each(row.offset, done..done + row.length)?;
                done += row.length;
                row.skip(1);
            }
        }
        Some(())
    }

    /// This and the next three fail where a sparse region has a hole.
    pub fn find(mut self, region: &impl Region) -> Option<()> {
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
        (length, update): (usize, Update),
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

    /// The next element, which may lie in several runs.
    fn update_compound(
        &mut self,
        region: &mut impl Region,
        update: Update,
        operand: &[u8],
        result: &mut [u8],
    ) -> Option<()> {
        let (mut room, mut runs) = ([0; Element::WIDEST], [(0, 0); Element::WIDEST]);
        let element = &mut room[..update.element().size()];
        self.walk(element.len(), |offset, part| {
            runs[part.start] = (offset, part.len());
            region.view(offset, part.len()).map(|view| view.copy_to(&mut element[part]))
        })?;
        result.copy_from_slice(&element[..result.len()]);
        update.combine_compound(element, operand);
        let mut at = 0;
        while at < element.len() && update.operator() != Operator::Read {
            let (offset, length) = runs[at];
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

    fn offsets_of(mut rows: Rows) -> Vec<usize> {
        let mut offsets = Vec::new();
        rows.walk(rows.left(), |offset, part| {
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
        fn rows_on_the_wire_agree_with_a_list_of_offsets(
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
            let made = Rows::new(100, shape, expected.len(), 170);
            assert_eq!(made.as_ref().err().map(Error::kind), (!fits).then_some(ErrorKind::OutOfBounds));
            if let Ok(mut rows) = made {
                let sent: Vec<_> = std::iter::from_fn(|| (rows.left() > 0).then(|| rows.take_row(step).0)).collect();
                let found = offsets_of(Rows::decode(&sent, 170).unwrap());
                assert!(found.iter().map(|&at| at as i64).eq(expected));
            }
        }

        #[test]
        fn no_row_from_a_peer_leads_outside(
            words in prop::array::uniform4(prop_oneof![0..40u64, (0..40u64).prop_map(|n| !n), Just(1 << 63), Just(1 << 32)]),
        ) {
            let row: Row = zerocopy::transmute!(words);
            if let Ok(mut rows) = Rows::decode(&[row], 64) {
                let inside = |offset: usize, part: Range<usize>| (offset + part.len() <= 64).then_some(());
                assert!(rows.walk(rows.left().min(4096), inside).is_some());
            }
        }
    }
}
