//! The fake's buffers and regions, which know when they were given back.

use super::fake::{Network, World};
use crate::base::shared_bytes::SharedBytes;
use crate::base::{Blocks, Handle, RawSpan, RawSpanMut, Result, Slice, Update};
use crate::memory::Generation;
use crate::memory::{Buffer, Copied, Refused, Region, RegionAddress};
use crate::wire::rkey::Rkey;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::{Rc, Weak};

/// The kind of the rkeys of simulated device memory.
const GPU: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Contiguous,
    Packed,
    /// Packed, by a callback that fails halfway.
    Faulty,
    /// Read and written some time after it is asked to be.
    Device,
    /// Not to be touched for a while, and then a device's or contiguous.
    Gated {
        on_device: bool,
    },
}

/// A copy that has yet to be made.
enum Queued {
    Bytes(usize, Vec<u8>),
    /// From a block, by a list of offsets.
    Import(usize, Vec<usize>),
}

pub struct Memory {
    /// Only buffers hold it so, which counts them.
    world: Weak<World>,
    pub block: usize,
    length: usize,
    layout: Layout,
    /// Where each byte is in the block, unless they are all of it.
    offsets: Option<Vec<usize>>,
    position: usize,
    fetched: usize,
    queued: VecDeque<Queued>,
    /// A collective's message has this in place of a block.
    slice: Option<Slice>,
}

impl From<Slice> for Memory {
    fn from(slice: Slice) -> Self {
        Self {
            world: Weak::new(),
            block: 0,
            length: slice.len(),
            layout: Layout::Packed,
            offsets: None,
            position: 0,
            fetched: 0,
            queued: VecDeque::new(),
            slice: Some(slice),
        }
    }
}

pub fn offsets_of(list: &[Blocks]) -> Vec<usize> {
    let runs = |it: &Blocks| {
        let it = *it;
        (0..it.bytes()).map(move |before| it.part(before, 1).offset)
    };
    list.iter().flat_map(runs).collect()
}

/// The block and the offset that an address names.
pub fn place_of(address: u64) -> (usize, usize) {
    (((address >> 32) as usize).wrapping_sub(1), address as u32 as usize)
}

impl Memory {
    pub fn new(world: &Rc<World>, block: usize, layout: Layout) -> Self {
        let (length, queued) = (world.blocks.borrow()[block].bytes.len(), VecDeque::new());
        let world = Rc::downgrade(world);
        Self {
            world,
            block,
            length,
            layout,
            offsets: None,
            position: 0,
            fetched: 0,
            queued,
            slice: None,
        }
    }

    fn world(&self) -> Rc<World> {
        self.world.upgrade().expect("the engine used a buffer that it gave back")
    }

    fn take_turn(&mut self, offset: usize, length: usize) -> Copied {
        let in_order = self.layout == Layout::Contiguous || offset == self.position;
        assert!(in_order || self.world().conditions.lying, "packing must go front to back, once");
        self.position = offset + length;
        let fails = self.layout == Layout::Faulty && self.position > self.length / 2;
        if fails { Err(Refused) } else { Ok(()) }
    }

    /// Calls `each` with runs of the block, and the part of the range that they are.
    fn touch(&self, range: Range<usize>, mut each: impl FnMut(&mut [u8], Range<usize>)) {
        let world = self.world();
        let block = &mut world.blocks.borrow_mut()[self.block];
        assert!(block.outcome.is_none(), "the engine used a buffer that it gave back");
        assert!(!matches!(self.layout, Layout::Gated { .. }), "it was touched before its time");
        match &self.offsets {
            None => each(&mut block.bytes[range.clone()], 0..range.len()),
            Some(offsets) => {
                for (index, &at) in offsets[range].iter().enumerate() {
                    each(&mut block.bytes[at..=at], index..index + 1);
                }
            }
        }
    }

    fn store(&self, offset: usize, from: &[u8]) {
        self.touch(offset..offset + from.len(), |bytes, part| bytes.copy_from_slice(&from[part]));
    }

    /// Lets the device do so many of its copies.
    fn work(&mut self, copies: usize) {
        for _ in 0..copies {
            match self.queued.pop_front() {
                None => break,
                Some(Queued::Bytes(offset, bytes)) => self.store(offset, &bytes),
                Some(Queued::Import(block, offsets)) => {
                    let world = self.world();
                    let blocks = world.blocks.borrow();
                    // A sender that has failed cannot wait for its reader.
                    let is_over = blocks[block].outcome.is_some_and(|it| it.error.is_none());
                    assert!(!is_over || world.conditions.lying, "its export was over");
                    let bytes: Vec<_> = offsets.iter().map(|&at| blocks[block].bytes[at]).collect();
                    drop(blocks);
                    self.store(0, &bytes);
                }
            }
        }
    }

    pub fn export(&self) -> Option<Rkey> {
        (self.layout == Layout::Device).then(|| Rkey::new(GPU, &self.block))
    }

    pub fn import(&mut self, export: &Rkey, wanted: &[Blocks]) -> bool {
        let Some(block) = export.body(GPU) else { return false };
        let offsets = offsets_of(wanted);
        let length =
            self.world().blocks.borrow().get::<usize>(block).map_or(0, |block| block.bytes.len());
        let is_taken = self.layout == Layout::Device && offsets.iter().all(|&at| at < length);
        assert!(self.position == 0 || self.world().conditions.lying, "it has been written");
        self.queued.extend(is_taken.then_some(Queued::Import(block, offsets)));
        is_taken
    }
}

impl Buffer for Memory {
    fn length(&self) -> usize {
        self.length
    }

    fn address(&self) -> Option<u64> {
        (self.layout == Layout::Contiguous).then_some((self.block as u64 + 1) << 32)
    }

    fn read(&mut self, offset: usize, mut into: RawSpanMut) -> Copied {
        let end = offset + into.len();
        if let Some(slice) = &self.slice {
            slice.span().part(offset..end).copy_to(into);
            return Ok(());
        }
        assert!(!self.is_late() || end <= self.fetched, "it was read before it was there");
        self.take_turn(offset, into.len())?;
        self.touch(offset..end, |bytes, part| RawSpan::from(&*bytes).copy_to(into.part(part)));
        Ok(())
    }

    fn write(&mut self, offset: usize, from: RawSpan) -> Copied {
        if let Some(slice) = &self.slice {
            slice.write(offset, from);
            return Ok(());
        }
        self.take_turn(offset, from.len())?;
        if self.is_late() {
            self.queued.push_back(Queued::Bytes(offset, from.to_vec()));
        } else {
            self.store(offset, &from.to_vec());
        }
        Ok(())
    }

    fn try_fill(&mut self, message: RawSpan) -> bool {
        let is_plain = self.layout == Layout::Contiguous && message.len() <= self.length;
        if is_plain {
            self.store(0, &message.to_vec());
            self.world = Weak::new();
        }
        is_plain
    }

    fn is_late(&self) -> bool {
        matches!(self.layout, Layout::Device | Layout::Gated { .. })
    }

    fn has_begun(&mut self) -> bool {
        let Layout::Gated { on_device } = self.layout else { return true };
        if self.world().dice.percent(95) {
            return false;
        }
        self.layout = if on_device { Layout::Device } else { Layout::Contiguous };
        self.work(if on_device { 0 } else { usize::MAX });
        true
    }

    fn readable(&mut self, offset: usize, _: usize) -> usize {
        if !self.has_begun() {
            return offset;
        } else if self.is_late() {
            self.fetched = self.length.min(self.fetched + self.world().dice.pick(&[0, 0, 7, 9000]));
        }
        if self.is_late() { self.fetched } else { self.length }
    }

    fn writable(&mut self) -> usize {
        if !self.has_begun() {
            return 0;
        }
        self.work(self.world().dice.below(3));
        match self.queued.front() {
            _ if !self.is_late() => self.length,
            Some(&Queued::Bytes(offset, _)) => offset + 10_000,
            _ => self.position + 10_000,
        }
    }

    fn settle(&mut self) -> Option<Result<()>> {
        if !self.queued.is_empty() && self.has_begun() {
            self.work(self.world().dice.pick(&[0, 1, usize::MAX]));
        }
        self.queued.is_empty().then_some(Ok(()))
    }
}

/// A region on the host, or a block that is a device's region, which a card may reach.
/// A clone is another mapping of the same bytes.
#[derive(Clone, Default)]
pub struct FakeRegion {
    pub bytes: SharedBytes,
    /// Whether a peer on this host may map it.
    pub is_shareable: bool,
    pub device: Option<(Rc<World>, usize)>,
    /// Its handle, where origins may copy it directly.
    pub name: Option<Handle>,
}

impl FakeRegion {
    pub fn on_host(length: usize) -> Self {
        Self { bytes: SharedBytes::zeroed(length), ..Self::default() }
    }

    pub fn on_device(network: &Network, length: usize) -> Self {
        let block = network.memory(vec![0; length], Layout::Device).block;
        Self { device: Some((network.world.clone(), block)), ..Self::default() }
    }

    pub fn contents(&self) -> Vec<u8> {
        match &self.device {
            Some((world, block)) => world.blocks.borrow()[*block].bytes.clone(),
            None => self.bytes.all().to_vec(),
        }
    }
}

impl Region for FakeRegion {
    type Buffer = Memory;

    fn length(&self) -> usize {
        let on_device =
            |(world, block): &(Rc<World>, usize)| world.blocks.borrow()[*block].bytes.len();
        self.device.as_ref().map_or(self.bytes.all().len(), on_device)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn view(&self, offset: usize, length: usize) -> Option<RawSpan<'_>> {
        self.bytes.view(offset, length)
    }

    fn window(&mut self, offset: usize, length: usize) -> Option<RawSpanMut<'_>> {
        self.bytes.window(offset, length)
    }

    fn can_update(&self, _: usize, _: Update) -> bool {
        true
    }

    fn update(
        &mut self,
        (offset, length): (usize, usize),
        update: Update,
        operands: &[u8],
        results: &mut [u8],
    ) -> Option<()> {
        let mut elements = self.bytes.view(offset, length)?.to_vec();
        results.iter_mut().zip(&elements).for_each(|(result, &old)| *result = old);
        update.apply(&mut elements, operands);
        RawSpan::from(&elements).copy_to(self.bytes.window(offset, length)?);
        Some(())
    }

    fn exclusively<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        work(self)
    }

    fn has_device_memory(&self) -> bool {
        self.device.is_some()
    }

    fn device_part(&self, blocks: Vec<Blocks>) -> Option<Memory> {
        let ((world, block), offsets) = (self.device.clone()?, offsets_of(&blocks));
        let whole = Memory::new(&world, block, Layout::Device);
        Some(Memory { length: offsets.len(), offsets: Some(offsets), ..whole })
    }

    fn address(&self) -> Option<RegionAddress> {
        self.name.map(|name| RegionAddress {
            start: 0,
            generation: Generation { address: name.bits(), value: [0; 16] },
        })
    }

    fn is_watched(&self) -> bool {
        false
    }

    fn set_watched(&self, _: bool) {}
}
