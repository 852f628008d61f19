//! The values that name a peer and a message.

use super::ErrorKind;
use std::num::NonZeroU64;

/// A peer of one worker. An id is never valid again once its peer is forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
// The low half is an index into the peer table, and the high half is that entry's generation.
pub struct PeerId(NonZeroU64);

impl PeerId {
    /// The first peer to use a table index.
    pub(crate) fn first(index: usize) -> Self {
        Self(NonZeroU64::new(1 << 32 | index as u64).expect("the generation is one"))
    }

    /// The next peer to use this one's index.
    pub(crate) fn successor(self) -> Self {
        self.0.checked_add(1 << 32).map_or(Self::first(self.index()), Self)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0.get() as u32 as usize
    }

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }

    /// The id as a number, which is never zero.
    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0.get()
    }
}

/// The 128 bits that a message is matched on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Key {
    pub high: u64,
    pub low: u64,
}

impl Key {
    /// The mask under which every bit must match.
    pub const ALL: Self = Self::new(!0, !0);

    pub const fn new(high: u64, low: u64) -> Self {
        Self { high, low }
    }
}

impl From<u64> for Key {
    fn from(low: u64) -> Self {
        Self::new(0, low)
    }
}

/// Which messages a receive or a probe accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selector {
    pub key: Key,
    /// The bits of the key that must match.
    pub mask: Key,
    /// If this is set, only that peer is accepted, and its loss fails the receive.
    pub source: Option<PeerId>,
}

impl Selector {
    /// Accepts every message.
    pub const ANY: Self = Self { key: Key::new(0, 0), mask: Key::new(0, 0), source: None };

    /// Accepts the messages with exactly this key, from any peer.
    pub fn key(key: impl Into<Key>) -> Self {
        Self { key: key.into(), mask: Key::ALL, source: None }
    }

    /// Compares only the bits of the key that are set in the mask.
    pub fn masked(self, mask: Key) -> Self {
        Self { mask, ..self }
    }

    /// Accepts only messages from this peer.
    pub fn from(self, source: PeerId) -> Self {
        Self { source: Some(source), ..self }
    }

    #[inline(always)]
    pub fn accepts(&self, key: Key, source: PeerId) -> bool {
        self.accepts_key(key) && self.source.is_none_or(|only| only == source)
    }

    #[inline(always)]
    pub(crate) fn accepts_key(&self, key: Key) -> bool {
        (key.low ^ self.key.low) & self.mask.low == 0
            && (key.high ^ self.key.high) & self.mask.high == 0
    }
}

/// A message without its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    pub key: Key,
    /// This is the sender of a received message, or the receiver of a sent one.
    pub peer: PeerId,
    /// The length as sent, whatever the receiver's buffer holds.
    pub length: usize,
}

impl Envelope {
    pub const fn new(key: Key, peer: PeerId, length: usize) -> Self {
        Self { key, peer, length }
    }
}

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub key: Key,
    /// This is absent only where a receive from any peer ended unmatched.
    pub peer: Option<PeerId>,
    /// The length as sent, or zero where nothing was matched.
    pub length: usize,
    pub error: Option<ErrorKind>,
}

impl Outcome {
    #[inline(always)]
    pub(crate) fn of(envelope: Envelope, error: Option<ErrorKind>) -> Self {
        Self { key: envelope.key, peer: Some(envelope.peer), length: envelope.length, error }
    }

    pub(crate) fn unmatched(selector: &Selector, error: ErrorKind) -> Self {
        Self { key: selector.key, peer: selector.source, length: 0, error: Some(error) }
    }
}
