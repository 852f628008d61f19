//! The fake's shared segments, and its direct reads of a collective's input.

use super::fake::World;
use crate::base::{RawSpanMut, Slice};
use crate::memory::{Copied, Refused};
use crate::transport::Segment;
use crate::wire::hello::SegmentKey;
use std::ops::Range;
use std::rc::Rc;
use zerocopy::FromZeros;

pub struct FakeSegment {
    world: Rc<World>,
    number: usize,
    memory: Slice,
}

impl FakeSegment {
    pub fn new(world: &Rc<World>, length: usize) -> Self {
        let (mut segments, memory) = (world.segments.borrow_mut(), Slice::zeroed(length).unwrap());
        segments.push(Some(memory.clone()));
        Self { world: world.clone(), number: segments.len() - 1, memory }
    }

    pub fn key(&self) -> SegmentKey {
        let (offset, length) = ((self.number as u64).into(), (self.memory.len() as u64).into());
        SegmentKey { offset, length, ..SegmentKey::new_zeroed() }
    }

    pub fn of(world: &Rc<World>, key: &SegmentKey) -> Option<Self> {
        let number = key.offset.get() as usize;
        Some(Self {
            world: world.clone(),
            number,
            memory: world.segments.borrow()[number].clone()?,
        })
    }
}

impl Segment for FakeSegment {
    fn memory(&self) -> Slice {
        self.memory.clone()
    }

    fn trim(&self, range: Range<usize>) {
        self.memory.write(range.start, (&vec![0; range.len()]).into());
    }

    /// The words that members wait for lie at the start, and clearing all would touch every page.
    fn discard(&self) {
        self.trim(0..self.memory.len().min(256 << 10));
        self.world.segments.borrow_mut()[self.number] = None;
    }
}

/// Reads some member's input. Once that has been given back, its owner has put other bytes there.
pub fn read_input(world: &World, address: u64, into: RawSpanMut) -> Copied {
    let readable = world.readable.borrow();
    let (start, (block, input)) = readable.range(..=address).next_back().ok_or(Refused)?;
    let offset = (address - start) as usize;
    if offset + into.len() > input.len() {
        return Err(Refused);
    } else if world.blocks.borrow()[*block].outcome.is_some() {
        crate::base::RawSpan::from(&vec![0xee; into.len()]).copy_to(into);
    } else {
        input.span().part(offset..offset + into.len()).copy_to(into);
    }
    Ok(())
}
