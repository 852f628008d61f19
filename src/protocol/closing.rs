//! Ending a connection on purpose.
//!
//! The side that leaves starts nothing new, finishes what it has begun, and says goodbye. The
//! other's farewell proves that all before the goodbye has arrived; then the leaver cuts the link.

use super::inbound::Handled;
use super::peer::Control;
use super::{Engine, State};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::endpoint::Platform;
use crate::protocol::Completions;
use crate::wire::frame::{FAREWELL, GOODBYE};

#[derive(Clone, Copy, Default)]
pub struct Closing {
    leaving: bool,
    said_goodbye: bool,
    heard_goodbye: bool,
    pub said_farewell: bool,
    heard_farewell: bool,
}

impl Closing {
    pub fn forbids_sending(&self) -> bool {
        self.leaving || self.heard_goodbye
    }

    /// The end of the link that follows a goodbye is no failure.
    pub fn explain(&self, cause: Error) -> Error {
        match cause.kind() {
            ErrorKind::PeerLost if self.said_farewell || self.heard_farewell => {
                Error::new(ErrorKind::Closed, "the peer closed the connection")
            }
            _ => cause,
        }
    }
}

impl<B, R, C: Completions> State<B, R, C> {
    /// Says whatever has fallen due.
    pub(super) fn take_leave(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let (closing, finished) = (&mut peer.closing, peer.unfinished == 0);
        let goodbye =
            closing.leaving && finished && !std::mem::replace(&mut closing.said_goodbye, true);
        // Where both leave at once, each finishes first.
        let farewell = closing.heard_goodbye
            && (finished || !closing.leaving)
            && !std::mem::replace(&mut closing.said_farewell, true);
        for (due, kind) in [(goodbye, GOODBYE), (farewell, FAREWELL)] {
            if due {
                self.peers.tell(id, Control::words(kind, 0, 0));
            }
        }
    }

    /// A send or a rendezvous receive has completed.
    pub(super) fn note_finished(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        peer.unfinished = peer.unfinished.saturating_sub(1);
        if peer.closing.leaving {
            self.take_leave(id);
        }
    }

    pub(super) fn goodbye(&mut self, id: PeerId) {
        (self.peers[id].closing.heard_goodbye, self.peers[id].allowance) = (true, 0);
        self.take_leave(id);
    }

    pub(super) fn farewell(&mut self, id: PeerId) -> Handled {
        let closing = &mut self.peers.enlist(id).closing;
        closing.heard_farewell = closing.said_goodbye;
        if closing.said_goodbye { Ok(()) } else { Err("a farewell to no goodbye") }
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    pub(super) fn open_for_sending(&mut self, id: PeerId) -> Result<()> {
        self.open(id)?;
        match self.state.peers[id].closing.forbids_sending() {
            true => Err(Error::new(ErrorKind::Closed, "the connection is being closed")),
            false => Ok(()),
        }
    }

    /// Starts nothing more with a peer. An `orderly` close then goes on by itself, until the peer
    /// counts as lost with the kind `Closed`.
    pub fn close(&mut self, id: PeerId, orderly: bool) -> Result<()> {
        self.open(id)?;
        let peer = &mut self.state.peers[id];
        if peer.endpoint.is_own() {
            return Err(Error::invalid("a worker cannot disconnect from itself"));
        }
        (peer.closing.leaving, peer.allowance) = (true, 0);
        peer.closing.said_goodbye |= !orderly;
        self.state.take_leave(id);
        Ok(())
    }

    pub(super) fn cut_if_parted(&mut self, id: PeerId) -> bool {
        let peer = &self.state.peers[id];
        let parted = peer.closing.heard_farewell && peer.control.is_empty();
        parted
            && self
                .endpoints()
                .disconnect(id, Error::new(ErrorKind::Closed, "the connection was closed"))
    }
}
