//! Messages whose data is late: a card or a device copies it, or it waits for the caller's stream.
//!
//! Such a transfer is parked while it waits, so it holds up no other. The receiver reads the sender's
//! export if it can. Otherwise the sender streams, to late data no further than the receiver says
//! that it has room.

use super::inbound::{Handled, MALFORMED};
use super::peer::Control;
use super::pull::Whereabouts;
use super::push::Push;
use super::receive::Receive;
use super::send::{Send, Stage};
use super::{Engine, OperationId, Started, State};
use crate::base::{Blocks, ErrorKind, Handle, Outcome, PeerId, RawSpan};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::transport::SharedMemory;
use crate::transport::{PostStatus, RemoteOp};
use crate::wire::frame::Head;
use crate::wire::frame::{ACCEPT, Accept, Body, EXPORT, RETURNED, ROOM};
use crate::wire::rkey::Rkey;
use zerocopy::{FromZeros, IntoBytes};

/// Each costs a call of the driver.
const POLLS_A_TURN: usize = 32;

pub enum Parked<B, T> {
    /// Accepted, and not begun; with whether its receiver would take an export.
    Send(Handle, bool),
    Pull(Handle),
    /// Over, but for a copy that still uses the caller's memory.
    Ending(Receive<B, T>, Outcome),
}

/// What became of a parked transfer in one turn.
#[derive(PartialEq, Eq)]
enum Turn {
    Waits,
    Moved,
    Left,
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// Completes an operation, once its memory is free.
    #[inline(always)]
    pub(super) fn release(&mut self, held: Receive<B, C::Token>, outcome: Outcome) {
        if held.buffer.is_late() {
            self.release_late(held, outcome);
        } else {
            self.completions.complete(held.token, outcome);
        }
    }

    /// Like [`Self::release`], in the call that starts the operation.
    #[inline(always)]
    pub(super) fn conclude(&mut self, held: Receive<B, C::Token>, outcome: Outcome) -> Started {
        if !held.buffer.is_late() {
            return Started::Done(outcome);
        }
        self.release_late(held, outcome);
        Started::Pending(OperationId::Matched)
    }

    /// False where it is parked.
    #[cold]
    fn release_late(&mut self, mut held: Receive<B, C::Token>, mut outcome: Outcome) -> bool {
        let Some(settled) = held.buffer.settle() else {
            self.parked.push_back(Parked::Ending(held, outcome));
            return false;
        };
        if let Err(cause) = settled {
            outcome.error = Some(cause.kind());
            if let Some(peer) = outcome.peer.and_then(|id| self.peers.get_mut(id)) {
                peer.trouble = Some(cause);
            }
        }
        self.completions.complete(held.token, outcome);
        true
    }

    /// Completes what is parked. Dropping a buffer waits for its copies.
    pub(super) fn abandon_parked(&mut self) {
        for parked in std::mem::take(&mut self.parked) {
            if let Parked::Ending(Receive { buffer, token }, outcome) = parked {
                drop(buffer);
                let error = Some(ErrorKind::Cancelled);
                self.completions.complete(token, Outcome { error, ..outcome });
            }
        }
    }

    /// An export that could not go with its offer.
    pub(super) fn exported(&mut self, peer: PeerId, receive: Handle, payload: RawSpan) -> Handled {
        let export = payload.load::<Rkey>().ok_or(MALFORMED)?;
        let pull = self.expecting(peer, receive, 0)?;
        if pull.front > 0 || !std::mem::take(&mut pull.wants_export) {
            return Err("an export that was not asked for");
        }
        pull.source = Whereabouts::Exported(export.into());
        Ok(())
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    #[inline(never)]
    pub(super) fn poll_parked(&mut self) -> bool {
        let mut worked = false;
        for _ in 0..self.state.parked.len().min(POLLS_A_TURN) {
            let Some(parked) = self.state.parked.pop_front() else { break };
            worked |= self.park(parked);
        }
        worked
    }

    /// Takes a transfer as far as it goes, and keeps it if it must wait. True if it moved.
    pub(super) fn park(&mut self, parked: Parked<P::Buffer, C::Token>) -> bool {
        let turn = match parked {
            Parked::Ending(held, outcome) => return self.state.release_late(held, outcome),
            Parked::Send(handle, wants_export) => self.begin_send(handle, wants_export),
            Parked::Pull(handle) => self.advance_late_pull(handle),
        };
        if turn != Turn::Left {
            self.state.parked.push_back(parked);
        }
        turn != Turn::Waits
    }

    fn begin_send(&mut self, handle: Handle, wants_export: bool) -> Turn {
        let send = self.state.sends.get_mut(handle).filter(|send| send.source.sent == 0);
        let Some(send @ &mut Send { peer, stage: Stage::Accepted(Push { receive, .. }), .. }) =
            send
        else {
            return Turn::Left;
        };
        if !send.source.buffer.has_begun() {
            return Turn::Waits;
        }
        let path = &mut self.transports.path(peer, &mut self.state.peers[peer].endpoint);
        let Some(export) = wants_export.then(|| send.export(path)).flatten() else {
            self.state.returned(peer, handle);
            return Turn::Left;
        };
        let head = Head { kind: EXPORT, words: [receive.bits(), 0] };
        let fill = |payload: &mut [u8]| export.write_to(payload).ok().map(|()| head);
        if path.send(size_of::<Rkey>(), fill) { Turn::Left } else { Turn::Waits }
    }

    /// Reads the sender's export, if there is one. `None` where the data must come another way.
    fn read_export(&mut self, handle: Handle) -> Option<Turn> {
        let (transports, state) = (&mut self.transports, &mut self.state);
        let pull = &mut state.pulls[handle];
        let (id, buffer) = (pull.envelope.peer, &mut pull.writer.buffer);
        let path = &mut transports.path(id, &mut state.peers[id].endpoint);
        if let Some(flight) = &pull.flight {
            let Some(copied) = flight.outcome() else { return Some(Turn::Waits) };
            pull.flight = None;
            if copied.is_ok() {
                state.counters.bytes_read += pull.length as u64;
                pull.back = 0;
            } else {
                state.counters.refused_copies += 1;
            }
        } else if let Whereabouts::Exported(export) = &pull.source {
            let wanted = [Blocks::run(0, pull.length)];
            if pull.front == 0 && path.transports.local.import(id, buffer, export, &wanted) {
                pull.back = 0;
            } else if pull.front == 0 {
                match path.post(RemoteOp::Read, Some(buffer), export, &wanted) {
                    PostStatus::Pending(flight) => {
                        pull.flight = Some(flight);
                        return Some(Turn::Moved);
                    }
                    PostStatus::Retry => return Some(Turn::Waits),
                    PostStatus::Unsupported => {}
                }
            }
        } else if pull.back > 0 {
            return None;
        }
        if pull.back > 0 {
            (pull.source, pull.has_tried_export) = (Whereabouts::At(0), true);
            if pull.answered {
                state.peers.tell(id, Control::words(RETURNED, pull.send.bits(), 0));
            }
            return Some(Turn::Moved);
        }
        pull.source = Whereabouts::At(0);
        // A sender that has withdrawn may have changed its buffer. Its loss ends this pull.
        if buffer.settle().is_none() || !path.is_intact() {
            return Some(Turn::Waits);
        }
        state.finish_pull(handle.slot(), None);
        Some(Turn::Left)
    }

    fn advance_late_pull(&mut self, handle: Handle) -> Turn {
        let Some(pull) = self.state.pulls.get_mut(handle) else { return Turn::Left };
        if !pull.writer.buffer.has_begun() {
            return Turn::Waits;
        } else if let Some(turn) = self.read_export(handle) {
            return turn;
        }
        let state = &mut self.state;
        let pull = &mut state.pulls[handle];
        let (id, send, buffer) = (pull.envelope.peer, pull.send.bits(), &mut pull.writer.buffer);
        if !buffer.is_late() {
            state.peers.enlist(id).matched.push_back(handle);
            return Turn::Left;
        }
        if !std::mem::replace(&mut pull.answered, true) {
            let costs = state.peers[id].endpoint.costs();
            let is_unplaced = matches!(pull.source, Whereabouts::At(0)) && !pull.has_tried_export;
            pull.wants_export = is_unplaced && (costs.shares_memory || costs.has_rkeys);
            let accept = Accept {
                length: (pull.length as u64).into(),
                is_paced: 1,
                wants_export: pull.wants_export.into(),
                ..Accept::new_zeroed()
            };
            let head = Head { kind: ACCEPT, words: [send, handle.bits()] };
            state.peers.tell(id, Control(head, Body::of(&accept)));
            pull.room = 0;
        }
        // After a failure the data is dropped, and takes no room.
        let room = if pull.writer.failed { usize::MAX } else { buffer.writable() }.min(pull.length);
        if room <= pull.room {
            return Turn::Waits;
        }
        pull.room = room;
        state.peers.tell(id, Control::words(ROOM, send, room as u64));
        Turn::Moved
    }
}
