//! A message that has no receive yet, or whose fragments are still coming.

use super::unexpected::Unexpected;
use crate::base::{Envelope, ErrorKind, Handle};
use crate::protocol::completion::Completion;
use crate::protocol::rendezvous::{Offer, RemoteBuffer};
use crate::protocol::writer::Writer;
use crate::wire::frame::Buffering;
use crate::wire::rkey::Rkey;

/// A message of up to this many bytes is kept in its queue entry.
pub const INLINE_BYTES: usize = 32;
/// An allocator adds no more than this to a block.
const ALLOCATION_BYTES: usize = 24;

/// These bytes are aligned so that they move in whole words.
#[repr(align(8))]
pub struct Inline(pub [u8; INLINE_BYTES]);

/// The tag is a whole word, so that a payload is built in its place with aligned stores.
#[repr(u64)]
pub enum Payload {
    Inline(Inline),
    Heap(Vec<u8>),
    /// The data is still coming, into this assembly.
    Arriving(Handle),
    /// The data is still with the sender.
    Rts(Offer, Buffering),
    /// The message will never be whole.
    Broken(ErrorKind),
}

pub struct Message {
    pub payload: Payload,
    /// A sender that waits for an answer knows the message by this handle. An RTS lacks it only
    /// once a close has dropped it.
    pub send: Option<Handle>,
}

impl Message {
    /// An eager message of which no data has come yet.
    pub const EMPTY: Self = Self { payload: Payload::Heap(Vec::new()), send: None };

    /// What the message counts against the budget. That changes only when an RTS is buffered.
    #[inline(always)]
    pub fn charge(&self, length: usize) -> usize {
        let entry = Unexpected::<Self>::ENTRY_BYTES;
        match self.payload {
            Payload::Inline(_)
            | Payload::Rts(Offer { source: RemoteBuffer::Address(_), .. }, _) => entry,
            Payload::Rts(..) => entry + ALLOCATION_BYTES + size_of::<Rkey>(),
            _ => entry + ALLOCATION_BYTES + length,
        }
    }
}

/// How much of a probed message's data the receiver has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    Whole,
    /// The data is coming, or the sender counts on its being taken without a receive.
    Coming,
    /// The sender waits for a receive.
    Synchronous,
    /// The sender was lost, or could not pack the data.
    Never,
}

/// The queue entry of a message that has no receive yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Unexpected(Handle),
    Probed(Handle),
}

/// Where the fragments of a message go.
pub enum Destination<B, T> {
    /// The message has no receive. A protocol that waits for all of it gets the completion.
    Buffer {
        place: Place,
        bytes: Vec<u8>,
        completion: Option<Completion<T>>,
    },
    Receive(Writer<B, T>),
    /// The caller has rejected the message.
    Nowhere,
}

/// A message whose fragments are still coming.
pub struct Assembly<B, T> {
    pub envelope: Envelope,
    pub received: usize,
    /// The sender could not pack all of it.
    pub is_damaged: bool,
    pub destination: Destination<B, T>,
}

/// Tagged messaging's part of a row of the peer table.
#[derive(Default)]
pub struct PeerState {
    /// A peer sends one eager message at a time, so its fragments need not name this assembly.
    pub(super) assembly: Option<Handle>,
}

/// A few long buffers. They are kept because an allocator gives such memory back to the kernel, and
/// then each page of the next message faults.
#[derive(Default)]
pub struct SpareBuffers(Vec<Vec<u8>>);

impl SpareBuffers {
    const MOST: usize = 4;
    const SHORTEST: usize = 32 << 10;

    /// Returns an empty buffer, which is never much longer than the budget counts it.
    pub fn take(&mut self, length: usize) -> Vec<u8> {
        let capacities = length..=length + length / 8;
        match self.0.iter().position(|spare| capacities.contains(&spare.capacity())) {
            Some(index) => self.0.remove(index),
            None => Vec::with_capacity(length),
        }
    }

    #[inline(always)]
    pub fn recycle(&mut self, payload: Payload) {
        if let Payload::Heap(mut bytes) = payload
            && bytes.capacity() >= Self::SHORTEST
        {
            bytes.clear();
            self.0.insert(0, bytes);
            self.0.truncate(Self::MOST);
        }
    }
}
