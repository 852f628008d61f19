//! The sending end of an accepted rendezvous.
//!
//! The sender moves its part front to back, as frames or straight into the receiver's memory. It
//! is done when it has moved everything itself, or when the receiver, having read the rest, says so.

use super::claims::{Claims, PATIENCE};
use super::inbound::Handled;
use super::late::Parked;
use super::peer::Control;
use super::send::{Send, Stage};
use super::{Engine, State};
use crate::base::{Handle, PeerId};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::transport::{CLAIM_SLOTS, Direction, Reach};
use crate::transport::{RemoteAddress, SharedMemory};
use crate::wire::frame::{Accept, DATA, PIECE, WROTE};

/// Frames streamed before inbound frames get their turn.
const FRAMES_A_TURN: usize = 4;

pub struct Push {
    pub receive: Handle,
    pub length: usize,
    /// The bytes before this are this side's to move.
    claimed: usize,
    /// Absent where this side moves everything.
    claims: Option<Claims>,
    /// The receiver's buffer, until a write to it is refused.
    address: Option<u64>,
    direct: bool,
    /// The kind of the frames that it streams.
    kind: u8,
    /// How far the receiver lets it stream.
    room: usize,
    listed: bool,
    /// Whether it is parked, or the receiver has its export.
    is_held: bool,
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    pub(super) fn accepted(
        &mut self,
        peer: PeerId,
        handle: Handle,
        receive: Handle,
        accept: Accept,
    ) -> Handled {
        let send = (self.sends.get_mut(handle))
            .filter(|send| send.peer == peer && matches!(send.stage, Stage::Offered))
            .ok_or("an answer to no offer")?;
        let (length, slot) = (accept.length.get() as usize, usize::from(accept.slot));
        let address = Some(accept.address.get()).filter(|&address| address != 0);
        let buffer = &send.source.buffer;
        if length > buffer.length()
            || slot >= CLAIM_SLOTS
            || address.is_some() && buffer.address().is_none()
        {
            return Err("a request for what was not offered");
        }
        let is_held = buffer.is_late();
        send.stage = Stage::Accepted(Push {
            receive,
            length,
            claimed: if address.is_some() { 0 } else { length },
            claims: address.map(|_| Claims::new(slot, receive, length)),
            address,
            direct: accept.direct != 0,
            kind: if accept.is_buffered != 0 { PIECE } else { DATA },
            room: if accept.is_paced != 0 { 0 } else { length },
            listed: false,
            is_held,
        });
        if is_held {
            self.parked.push_back(Parked::Send(handle, accept.wants_export != 0));
        } else {
            self.returned(peer, handle);
        }
        Ok(())
    }

    /// There is more to claim. The send may have claimed it already, and be over.
    pub(super) fn returned(&mut self, peer: PeerId, handle: Handle) {
        let send = self.sends.get_mut(handle).filter(|send| send.peer == peer);
        if let Some(Send { stage: Stage::Accepted(push @ Push { listed: false, .. }), .. }) = send {
            (push.listed, push.is_held) = (true, false);
            self.peers.enlist(peer).pushing.push_back(handle);
        }
    }

    pub(super) fn make_room(&mut self, peer: PeerId, handle: Handle, room: usize) {
        let send = self.sends.get_mut(handle).filter(|send| send.peer == peer);
        if let Some(Send { stage: Stage::Accepted(push), .. }) = send {
            push.room = push.room.max(room);
            if !push.is_held {
                self.returned(peer, handle);
            }
        }
    }
}

enum Step {
    Streamed,
    Wrote,
    Blocked,
    /// The send has nothing more for this side to move.
    Over,
}

impl<P: Platform, C: Completions> Engine<P, C> {
    pub(super) fn push(&mut self, id: PeerId) -> bool {
        for steps in 0..FRAMES_A_TURN {
            let peer = &mut self.state.peers[id];
            let blocked_since = peer.blocked_since.take();
            // Data must not overtake a note of what was written before it.
            let Some(&handle) = peer.pushing.front().filter(|_| peer.control.is_empty()) else {
                return steps > 0;
            };
            match self.push_step(id, handle, blocked_since) {
                Step::Streamed => {}
                Step::Wrote => break,
                Step::Blocked => return steps > 0,
                Step::Over => drop(self.state.peers[id].pushing.pop_front()),
            }
        }
        true
    }

    fn push_step(&mut self, id: PeerId, handle: Handle, blocked_since: Option<u64>) -> Step {
        let (transports, state) = (&mut self.transports, &mut self.state);
        let Some(Send { source, stage: Stage::Accepted(push), .. }) = state.sends.get_mut(handle)
        else {
            return Step::Over;
        };
        if source.sent == push.length {
            state.finish_send(handle.slot(), None);
            return Step::Over;
        } else if source.sent >= push.room {
            push.listed = false;
            return Step::Over;
        }
        let address = push.address.filter(|_| transports.local.reach(id) == Reach::Shared);
        let out_of_patience =
            blocked_since.is_some_and(|since| transports.now() - since > PATIENCE);
        let path = &mut transports.path(id, &mut state.peers[id].endpoint);
        let write_to = address.filter(|_| push.direct || out_of_patience && !path.has_room(1));
        if source.sent == push.claimed {
            let words = path.transports.local.claims(id, Direction::Outbound);
            match push
                .claims
                .and_then(|claims| claims.take_front(words, push.claimed, write_to.is_some()))
            {
                Some(end) => push.claimed = end,
                None => {
                    push.listed = false;
                    return Step::Over;
                }
            }
        }
        let start = source.sent;
        if let Some(address) = write_to {
            let (range, to) = (start..push.claimed, RemoteAddress::in_buffer(address, start));
            if transports.local.copy(id, Direction::Outbound, &mut source.buffer, range, to).is_ok()
            {
                source.sent = push.claimed;
                let written = (source.sent - start) as u64;
                state.counters.bytes_written += written;
                state.peers.tell(id, Control::words(WROTE, push.receive.bits(), written));
                state.peers[id].blocked_since = blocked_since;
            } else {
                push.address = None;
                state.counters.refused_copies += 1;
            }
            Step::Wrote
        } else if source.stream(path, (push.kind, push.receive.bits()), push.claimed.min(push.room))
        {
            state.counters.bytes_streamed += (source.sent - start) as u64;
            Step::Streamed
        } else {
            state.peers[id].blocked_since =
                address.map(|_| blocked_since.unwrap_or_else(|| transports.now()));
            Step::Blocked
        }
    }
}
