//! How each protocol lists one of its pending operations.

use super::completion::Completion;
use crate::base::{Envelope, Key, PeerId, Selector};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Posted,
    /// It is a receive that has been matched.
    Receiving,
    /// Its envelope has left, and the peer has no receive for it yet.
    Offered,
    Sending,
    Unexpected,
    ActiveMessage,
    StreamReceive,
    Flush,
    Access,
}

/// An operation of the caller's, or a message that has no receive.
pub struct Listed<T> {
    pub role: Role,
    /// A message's has its key and its peer.
    pub selector: Selector,
    pub length: usize,
    pub token: Option<T>,
}

impl<T: Copy> Listed<T> {
    /// It gives nothing for an operation that is a step of some protocol.
    pub(super) fn new(
        role: Role,
        selector: Selector,
        length: usize,
        completion: &Completion<T>,
    ) -> Option<Self> {
        let Completion::Caller(token) = *completion else { return None };
        Some(Self { role, selector, length, token: Some(token) })
    }

    pub(super) fn of(role: Role, message: Envelope, completion: &Completion<T>) -> Option<Self> {
        Self::new(role, Selector::key(message.key).from(message.peer), message.length, completion)
    }
}

/// Stands for an operation that has no key.
pub(super) fn keyless(peer: Option<PeerId>) -> Selector {
    Selector { source: peer, ..Selector::key(Key::default()) }
}
