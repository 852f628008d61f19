//! Ends the sends that wait for a receive of a side that is closing.
//!
//! A side that closes waits for its own sends, so two that do would wait for each other. Each
//! therefore drops the messages that wait for its caller, and stops a stream that it does not read.
//! It does so only while its caller has nothing to act on, since a callback may post the next receive.

use super::completion::Completions;
use super::engine::Engine;
use super::flow::Control;
use super::handled::Handled;
use super::state::State;
use crate::base::{ErrorKind, Handle, PeerId};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::wire::frame::DROPPED;

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Answers the sends that hold up peers which this side is closing. No callback may be due.
    pub fn drop_unreceived(&mut self) {
        if self.state.closes.is_empty() || self.has_active() {
            return;
        }
        let State { peers, tags, am, completions, closes, .. } = &mut self.state;
        closes.retain(|&id, _| peers.is_alive(id));
        if completions.pending_count() > 0 {
            return;
        }
        for (&id, searched) in closes {
            if peers[id].closing.has_receives() || am.is_fetching(id) {
                continue;
            }
            for send in tags.drop_waiting(id, searched) {
                peers.send_control(id, Control::words(DROPPED, send.bits(), 0));
            }
            if peers[id].stream.as_mut().is_some_and(|streams| streams.stop_if_full()) {
                peers.send_control(id, Control::words(DROPPED, 0, 0));
            }
        }
    }
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// Fails the send that the peer has dropped, or else all that are left of the streams.
    pub(super) fn handle_dropped(&mut self, peer: PeerId, send: Option<Handle>) -> Handled {
        let Self { peers, sends, completions, .. } = self;
        let error = Some(ErrorKind::Closed);
        // A later send would follow a gap.
        peers[peer].flow.close();
        if let Some(send) = send {
            completions.finish(sends.handle_answer(peers, peer, send, error)?);
            peers[peer].closing.note_dropped_send();
            return Ok(());
        }
        while let Some(send) = peers[peer].stream.as_mut().and_then(|streams| streams.take_send()) {
            completions.finish(sends.end(peers, send.slot(), error));
            peers[peer].closing.note_dropped_send();
        }
        Ok(())
    }
}
