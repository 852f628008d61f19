//! A message that arrived before its receive.

use super::State;
use super::matching::Unexpected;
use super::pull::Whereabouts;
use crate::base::{Envelope, ErrorKind, Handle, Key, PeerId, RawSpan};
use crate::protocol::Completions;
use crate::wire::frame::Buffering;
use crate::wire::rkey::Rkey;

const SMALL: usize = 32;
/// What an allocator adds to a block, at most.
const ALLOCATION_BYTES: usize = 24;

/// Aligned, so that it moves in whole words.
#[repr(align(8))]
pub struct Small(pub [u8; SMALL]);

pub enum Payload {
    Small(Small),
    Large(Vec<u8>),
    /// Still coming, into this assembly.
    Arriving(Handle),
    /// Still with the sender.
    Offered(Whereabouts, Buffering),
    /// It will never be whole.
    Broken(ErrorKind),
}

/// A few long buffers, kept because an allocator gives such memory back to the kernel, and then
/// each page of the next message faults.
#[derive(Default)]
pub struct Spares(Vec<Vec<u8>>);

impl Spares {
    const MOST: usize = 4;
    const SHORTEST: usize = 32 << 10;

    /// An empty buffer, which is never much longer than the budget counts it.
    pub fn take(&mut self, length: usize) -> Vec<u8> {
        let fits = self
            .0
            .iter()
            .position(|spare| (length..=length + length / 8).contains(&spare.capacity()));
        fits.map_or_else(|| Vec::with_capacity(length), |at| self.0.remove(at))
    }

    #[inline(always)]
    pub fn keep(&mut self, payload: Payload) {
        if let Payload::Large(mut bytes) = payload
            && bytes.capacity() >= Self::SHORTEST
        {
            bytes.clear();
            self.0.insert(0, bytes);
            self.0.truncate(Self::MOST);
        }
    }
}

pub struct Arrival {
    pub payload: Payload,
    /// The sender's handle, where it waits for an answer.
    pub send: Option<Handle>,
}

/// The queue entry of a message that has no receive yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Unexpected(Handle),
    Claimed(Handle),
}

impl Arrival {
    /// An eager message of which no data has come yet.
    pub const BEGUN: Self = Self { payload: Payload::Large(Vec::new()), send: None };

    /// What the message counts against the budget. It changes only when an offer is buffered.
    #[inline(always)]
    pub fn charge(&self, length: usize) -> usize {
        let entry = Unexpected::<Self>::ENTRY_BYTES;
        match self.payload {
            Payload::Small(_) | Payload::Offered(Whereabouts::At(_), _) => entry,
            Payload::Offered(..) => entry + ALLOCATION_BYTES + size_of::<Rkey>(),
            _ => entry + ALLOCATION_BYTES + length,
        }
    }
}

impl<B, R, C: Completions> State<B, R, C> {
    #[inline(always)]
    pub(super) fn keep(&mut self, envelope: Envelope, arrival: Arrival) -> Handle {
        self.charge(envelope.peer, arrival.charge(envelope.length));
        self.unexpected.push(envelope, arrival)
    }

    /// Keeps a copy of a whole message. `send` is the sender's handle, if it waits for an answer.
    #[inline(always)]
    pub(super) fn keep_copy(
        &mut self,
        key: Key,
        peer: PeerId,
        data: RawSpan,
        send: Option<Handle>,
    ) {
        let envelope = Envelope { key, peer, length: data.len() };
        if data.len() > SMALL {
            self.keep(envelope, Arrival { payload: Payload::Large(data.to_vec()), send });
            return;
        }
        // The entry is built where it stays. One that is built on the stack is moved with wide
        // loads of narrow stores, and the processor stalls on each of them.
        self.charge(peer, Unexpected::<Arrival>::ENTRY_BYTES);
        let blank = || Arrival { payload: Payload::Small(Small([0; SMALL])), send };
        if let Payload::Small(bytes) = &mut self.unexpected.push_with(envelope, blank).payload {
            data.copy_to(&mut bytes.0[..data.len()]);
        }
    }

    /// `None` once the message has left that place.
    pub(super) fn arrival_at(&mut self, place: Place) -> Option<&mut (Envelope, Arrival)> {
        match place {
            Place::Unexpected(handle) => self.unexpected.get_mut(handle),
            Place::Claimed(handle) => self.claimed.get_mut(handle),
        }
    }
}
