//! All the streams to and from one peer.

use crate::base::Handle;
use crate::protocol::handled::Handled;
use crate::wire::frame::STREAM_WINDOW;
use std::collections::{BTreeMap, VecDeque};

/// One stream from the peer. It never has both receives and bytes.
#[derive(Default)]
pub struct Inbound {
    pub receives: VecDeque<Handle>,
    pub bytes: VecDeque<u8>,
}

#[derive(Default)]
pub struct PeerState {
    /// The low word of a send's key is its stream's number.
    pub(super) sends: VecDeque<Handle>,
    /// This many bytes have been sent, and not yet credited.
    pub(super) in_flight: usize,
    pub(super) inbound: BTreeMap<u64, Inbound>,
    /// The bytes of these streams are dropped. It maps the first number of each run to the last.
    closed: BTreeMap<u64, u64>,
    /// This many bytes have arrived, and not yet been credited.
    pub(super) uncredited: usize,
    /// The next credit will cover so many of those.
    pub(super) next_credit: usize,
    /// Whether the peer has been told that no more of its bytes will be read.
    has_stopped_peer: bool,
}

impl PeerState {
    pub fn can_send(&self) -> bool {
        !self.sends.is_empty() && self.in_flight < STREAM_WINDOW
    }

    /// Takes the oldest send out of the queue.
    pub fn take_send(&mut self) -> Option<Handle> {
        self.sends.pop_front()
    }

    /// Returns true once, when the peer can send no more until the caller reads.
    pub fn stop_if_full(&mut self) -> bool {
        self.uncredited == STREAM_WINDOW && !std::mem::replace(&mut self.has_stopped_peer, true)
    }

    pub fn has_bytes(&self) -> bool {
        self.inbound.values().any(|inbound| !inbound.bytes.is_empty())
    }

    pub fn handle_credit(&mut self, bytes: usize) -> Handled {
        self.in_flight =
            self.in_flight.checked_sub(bytes).ok_or("credit for bytes that it never got")?;
        Ok(())
    }

    /// Keeps only what can still be read of a lost peer, if there is anything.
    pub fn into_unread(mut self: Box<Self>) -> Option<Box<Self>> {
        self.sends.clear();
        self.inbound.values_mut().for_each(|inbound| inbound.receives.clear());
        self.has_bytes().then_some(self)
    }

    pub(super) fn is_closed(&self, number: u64) -> bool {
        self.closed.range(..=number).next_back().is_some_and(|(_, &last)| number <= last)
    }

    /// Closes an inbound stream, and returns how many unread bytes that drops.
    pub(super) fn close(&mut self, number: u64) -> usize {
        if !self.is_closed(number) {
            let first = match self.closed.range(..number).next_back() {
                Some((&first, &last)) if last + 1 == number => first,
                _ => number,
            };
            let last = number.checked_add(1).and_then(|next| self.closed.remove(&next));
            self.closed.insert(first, last.unwrap_or(number));
        }
        self.inbound.remove(&number).map_or(0, |inbound| inbound.bytes.len())
    }
}
