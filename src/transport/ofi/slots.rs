//! The contexts and buffers of the endpoint's operations, which all its peers share.
//!
//! A slot has the 64 bytes that `FI_CONTEXT2` gives the provider, then its own number, and then a
//! buffer. Slots are shared memory, so that a fork leaves their pages where they are.

use super::endpoint::Endpoint;
use super::table::{DESTINATION, Opcode, Operation, SOURCE};
use crate::base::PeerId;
use crate::memory::Run;
use crate::sys::clock::{self, SECOND};
use crate::sys::mapping::Mapping;
use crate::wire::ofi::BUFFER_BYTES;

const NUMBER_OFFSET: usize = 64;
const BUFFER_OFFSET: usize = 128;
const STRIDE: usize = BUFFER_OFFSET + BUFFER_BYTES;
/// Slots are added so many at a time.
const GROWTH: usize = 32;

pub type SlotId = usize;

/// What a slot's completion means.
#[derive(Clone, Copy)]
pub enum Purpose {
    Receive,
    Send(PeerId),
    /// A message that is never injected, so that a completion tells of its loss.
    Control(PeerId),
    /// It does a part of an RMA request. A read through its buffer has a place to copy that to.
    Part {
        peer: PeerId,
        request: u64,
        destination: Option<Run>,
    },
}

pub struct Slot {
    start: usize,
    descriptor: usize,
    pub purpose: Purpose,
}

impl Slot {
    #[inline(always)]
    pub fn buffer(&self) -> *mut u8 {
        (self.start + BUFFER_OFFSET) as *mut u8
    }

    /// Describes an operation on the front of the buffer.
    #[inline(always)]
    pub fn operation(&self, opcode: Opcode, length: usize) -> Operation {
        let (context, start, descriptor) = (self.start, self.buffer() as usize, self.descriptor);
        Operation { context, start, length, descriptor, opcode, ..Operation::default() }
    }
}

/// The endpoint must be closed before this is dropped.
#[derive(Default)]
pub struct Slots {
    pub all: Vec<Slot>,
    spare: Vec<SlotId>,
    mappings: Vec<Mapping>,
    /// This is when more slots were last refused.
    refused_at: Option<u64>,
}

impl Slots {
    /// Adds slots, or says why it cannot.
    pub fn grow(&mut self, endpoint: &mut Endpoint) -> Result<(), String> {
        let mapping = Mapping::anonymous(GROWTH * STRIDE).map_err(|error| error.to_string())?;
        let (first, mut descriptor) = (mapping.start() as usize, 0);
        if endpoint.limits.needs_descriptors {
            let run =
                Run { start: first as u64, length: mapping.length() as u64, allocation: None };
            // SAFETY: the memory is the slots' own, and outlasts the endpoint.
            let registered = unsafe { endpoint.register(run, SOURCE | DESTINATION) };
            let failed = |status| {
                let why = endpoint.table.explain(status);
                format!("cannot register buffers: {why}; see that `ulimit -l` is high enough")
            };
            descriptor = registered.map_err(failed)?.descriptor;
        }
        for start in (first..).step_by(STRIDE).take(GROWTH) {
            // SAFETY: the word is aligned and in the new mapping.
            unsafe { ((start + NUMBER_OFFSET) as *mut SlotId).write(self.all.len()) };
            self.spare.push(self.all.len());
            self.all.push(Slot { start, descriptor, purpose: Purpose::Receive });
        }
        self.mappings.push(mapping);
        Ok(())
    }

    /// Whether `take` would give a slot. There are more for as long as memory can be registered,
    /// so that peers who do not read cannot keep them all.
    #[inline(always)]
    pub fn has_spare(&mut self, endpoint: &mut Endpoint) -> bool {
        !self.spare.is_empty() || self.try_to_grow(endpoint)
    }

    #[cold]
    fn try_to_grow(&mut self, endpoint: &mut Endpoint) -> bool {
        if self.refused_at.is_none_or(|time| clock::now() - time >= SECOND) {
            self.refused_at = self.grow(endpoint).err().map(|_| clock::now());
        }
        !self.spare.is_empty()
    }

    #[inline(always)]
    pub fn take(&mut self, endpoint: &mut Endpoint, purpose: Purpose) -> Option<SlotId> {
        let slot = self.has_spare(endpoint).then(|| self.spare.pop())??;
        self.all[slot].purpose = purpose;
        Some(slot)
    }

    #[inline(always)]
    pub fn give_back(&mut self, slot: SlotId) {
        self.spare.push(slot);
    }

    /// # Safety
    /// The context is that of one of these slots.
    #[inline(always)]
    pub unsafe fn with_context(&self, context: usize) -> SlotId {
        // SAFETY: `grow` wrote the number there, and the provider has only the bytes before it.
        unsafe { ((context + NUMBER_OFFSET) as *const SlotId).read() }
    }
}
