//! What is unfinished with one peer, and the handshake that closes a connection in order.
//!
//! The side that closes starts nothing new, finishes what it has begun, and sends CLOSE. The other
//! side's CLOSE_ACK proves that all before it has arrived, and the first side then disconnects.
//! [`super::unreceived`] keeps two sides that close from waiting for each other's receives.

use super::handled::Handled;
use crate::base::{Error, ErrorKind};
use crate::wire::frame::{CLOSE, CLOSE_ACK};

#[derive(Default)]
pub struct Closing {
    /// The number of sends and rendezvous receives that have not completed.
    unfinished: usize,
    /// How many of those are sends in the eager mode.
    eager_sends: usize,
    /// How many are receives.
    receives: usize,
    has_dropped_sends: bool,
    is_closing: bool,
    sent_close: bool,
    received_close: bool,
    sent_ack: bool,
    received_ack: bool,
}

impl Closing {
    pub fn note_started(&mut self, is_eager_send: bool) {
        self.unfinished += 1;
        self.eager_sends += usize::from(is_eager_send);
    }

    /// The counts saturate, because a lost peer's row is reset before its operations fail.
    pub fn note_finished(&mut self, is_eager_send: bool) {
        self.unfinished = self.unfinished.saturating_sub(1);
        self.eager_sends = self.eager_sends.saturating_sub(usize::from(is_eager_send));
    }

    pub fn note_receive_started(&mut self) {
        self.note_started(false);
        self.receives += 1;
    }

    pub fn note_receive_finished(&mut self) {
        self.note_finished(false);
        self.receives = self.receives.saturating_sub(1);
    }

    pub fn has_receives(&self) -> bool {
        self.receives > 0
    }

    pub fn has_eager_sends(&self) -> bool {
        self.eager_sends > 0
    }

    pub fn note_dropped_send(&mut self) {
        self.has_dropped_sends = true;
    }

    /// Returns what is kept of a lost peer.
    pub fn into_lost(self) -> Self {
        Self { has_dropped_sends: self.has_dropped_sends, ..Self::default() }
    }

    /// Whether the peer's loss or its close has failed a send.
    pub fn has_dropped_sends(&self) -> bool {
        self.has_dropped_sends
    }

    /// Begins to close from this side. Only an orderly close sends CLOSE.
    pub fn begin(&mut self, is_orderly: bool) {
        self.is_closing = true;
        self.sent_close |= !is_orderly;
    }

    pub fn handle_close(&mut self) {
        self.received_close = true;
    }

    pub fn handle_ack(&mut self) -> Handled {
        self.received_ack = self.sent_close;
        if self.sent_close { Ok(()) } else { Err("an answer to no close") }
    }

    /// Returns the kind of the handshake's next frame, if one is due. It then counts as sent.
    pub fn next_frame(&mut self) -> Option<u8> {
        // Where both sides close at once, each finishes its operations before it says anything.
        if self.is_closing && self.unfinished > 0 {
            None
        } else if self.is_closing && !self.sent_close {
            self.sent_close = true;
            Some(CLOSE)
        } else if self.received_close && !self.sent_ack {
            self.sent_ack = true;
            Some(CLOSE_ACK)
        } else {
            None
        }
    }

    /// Whether the peer will read more frames. It reads nothing that follows a CLOSE_ACK.
    pub fn is_peer_reading(&self) -> bool {
        !self.sent_ack
    }

    pub fn is_acknowledged(&self) -> bool {
        self.received_ack
    }

    /// The end of a connection is no failure once it has been agreed.
    pub fn explain(&self, cause: Error) -> Error {
        match cause.kind() {
            ErrorKind::PeerLost if self.sent_ack || self.received_ack => {
                Error::new(ErrorKind::Closed, "the peer closed the connection")
            }
            _ => cause,
        }
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.unfinished == 0 && self.eager_sends == 0
    }
}
