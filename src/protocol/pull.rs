//! The receiving end of a rendezvous.
//!
//! Where it can reach the sender's memory, the receiver reads from the back of the message: at once
//! if direct copies are the faster way, and otherwise only while the sender streams nothing.

use super::claims::{Claims, PATIENCE};
use super::inbound::Handled;
use super::late::Parked;
use super::peer::Control;
use super::receive::{Receive, Writer};
use super::tuning::Way;
use super::{Engine, State};
use crate::base::{Envelope, ErrorKind, Handle, PeerId, RawSpan, RawSpanMut};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::transport::{CLAIM_SLOTS, Direction, Reach, RemoteCompletion};
use crate::transport::{RemoteAddress, SharedMemory};
use crate::wire::frame::Head;
use crate::wire::frame::{ACCEPT, Accept, Body, DONE, RETURNED};
use crate::wire::rkey::Rkey;
use zerocopy::FromZeros;

/// Below this, a system call costs more than it saves.
const SHORTEST_SHARED: usize = 16 << 10;

/// Where an offer's data can be read without its sender.
pub enum Whereabouts {
    /// Zero for nowhere.
    At(u64),
    Exported(Box<Rkey>),
}

impl Default for Whereabouts {
    fn default() -> Self {
        Self::At(0)
    }
}

impl Whereabouts {
    fn address(&self) -> u64 {
        if let Self::At(address) = self { *address } else { 0 }
    }
}

pub struct Pull<B, T> {
    pub envelope: Envelope,
    pub writer: Writer<B, T>,
    pub send: Handle,
    pub source: Whereabouts,
    /// The bytes that fit.
    pub length: usize,
    /// The sender has delivered what is before `front`, and this side has read from `back` on.
    pub front: usize,
    pub back: usize,
    /// How far the sender may go.
    pub room: usize,
    pub answered: bool,
    pub wants_export: bool,
    pub has_tried_export: bool,
    /// This side's read of the export.
    pub flight: Option<RemoteCompletion>,
    shared: Option<Shared>,
}

#[derive(Clone, Copy)]
struct Shared {
    claims: Claims,
    way: Way,
    started: u64,
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    #[inline(never)]
    pub(super) fn match_offer(
        &mut self,
        envelope: Envelope,
        send: Handle,
        source: Whereabouts,
        receive: Receive<B, C::Token>,
    ) {
        let length = envelope.length.min(receive.buffer.length());
        let handle = self.pulls.push(Pull {
            envelope,
            writer: Writer::new(receive),
            send,
            source,
            length,
            front: 0,
            back: length,
            room: length,
            answered: false,
            wants_export: false,
            has_tried_export: false,
            flight: None,
            shared: None,
        });
        self.peers.enlist(envelope.peer).matched.push_back(handle);
        self.peers[envelope.peer].unfinished += 1;
    }

    pub(super) fn expecting(
        &mut self,
        peer: PeerId,
        handle: Handle,
        bytes: usize,
    ) -> Handled<&mut Pull<B, C::Token>> {
        (self.pulls.get_mut(handle))
            .filter(|pull| {
                let is_wanted =
                    bytes <= pull.back.min(pull.room) - pull.front && pull.flight.is_none();
                pull.envelope.peer == peer && pull.answered && is_wanted
            })
            .ok_or("data that was not asked for")
    }

    /// Returns whether that completed the receive.
    pub(super) fn data(
        &mut self,
        peer: PeerId,
        handle: Handle,
        data: RawSpan,
        damaged: bool,
    ) -> Handled<bool> {
        let pull = self.expecting(peer, handle, data.len())?;
        pull.writer.failed |= damaged;
        pull.writer.write(pull.front, data);
        self.advance(peer, handle, data.len())
    }

    /// Returns whether that completed the receive.
    pub(super) fn written(&mut self, peer: PeerId, handle: Handle, bytes: usize) -> Handled<bool> {
        if self.expecting(peer, handle, bytes)?.shared.is_none() {
            return Err("a write to memory that it was not given");
        }
        self.advance(peer, handle, bytes)
    }

    /// Has `read` put the next bytes straight into the receive's buffer, if it can.
    pub(super) fn land_data(
        &mut self,
        peer: PeerId,
        handle: Handle,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<()> {
        let pull = self.expecting(peer, handle, most).ok()?;
        let got = read(pull.writer.window(pull.front, most)?);
        self.advance(peer, handle, got).ok().map(drop)
    }

    fn advance(&mut self, peer: PeerId, handle: Handle, bytes: usize) -> Handled<bool> {
        let pull = self.expecting(peer, handle, bytes)?;
        pull.front += bytes;
        let whole = pull.front == pull.back;
        self.peers[peer].quiet_since = None;
        if whole {
            self.finish_pull(handle.slot(), None);
        }
        Ok(whole)
    }

    pub(super) fn finish_pull(&mut self, slot: u32, error: Option<ErrorKind>) {
        let mut pull = self.pulls.remove(slot);
        if error.is_none() {
            pull.writer.buffer.note_written(0..pull.length);
        }
        let id = pull.envelope.peer;
        // A sender that moved every byte itself knows that it is done.
        if pull.back < pull.length || !pull.answered {
            self.peers.tell(id, Control::words(DONE, pull.send.bits(), 0));
        }
        if let Some(shared) = pull.shared.filter(|_| error.is_none()) {
            let peer = self.peers.enlist(id);
            peer.claim_slots &= !(1 << shared.claims.slot);
            // A transfer without the sender is the same either way, and tells nothing.
            let timed = if pull.front > 0 { pull.length } else { 0 };
            peer.tuner.get_or_insert_default().finished(shared.way, timed, shared.started);
        }
        let (receive, outcome) = pull.writer.finish(pull.envelope, error);
        self.release(receive, outcome);
        self.note_finished(id);
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Answers matched offers, as far as there are claim words for them.
    pub(super) fn start_pulls(&mut self, id: PeerId) -> bool {
        if let Some(tuner) = self.state.peers[id].tuner.as_mut().filter(|it| it.needs_time()) {
            tuner.note_time(self.transports.now());
        }
        let mut started = false;
        while let Some(&handle) = self.state.peers[id].matched.front() {
            let (transports, state) = (&mut self.transports, &mut self.state);
            let peer = &mut state.peers[id];
            let pull = state.pulls.get_mut(handle).expect("an unanswered pull stays");
            let is_exported = matches!(pull.source, Whereabouts::Exported(_));
            if pull.length > 0 && (is_exported || pull.writer.buffer.is_late()) {
                peer.matched.pop_front();
                self.park(Parked::Pull(handle));
                started = true;
                continue;
            }
            let address = pull.source.address();
            let own_address = pull.writer.buffer.address().filter(|_| address != 0);
            let reach = own_address.map_or(Reach::None, |_| transports.local.reach(id));
            let mut accept = Accept { length: (pull.length as u64).into(), ..Accept::new_zeroed() };
            if reach == Reach::Own {
                let (buffer, from) =
                    (&mut pull.writer.buffer, RemoteAddress::in_buffer(address, 0));
                if transports
                    .local
                    .copy(id, Direction::Inbound, buffer, 0..pull.length, from)
                    .is_ok()
                {
                    state.counters.bytes_read += pull.length as u64;
                    pull.back = 0;
                }
            } else if reach == Reach::Shared && pull.length >= SHORTEST_SHARED {
                let slot = peer.claim_slots.trailing_ones() as usize;
                if slot == CLAIM_SLOTS {
                    break;
                }
                peer.claim_slots |= 1 << slot;
                let claims = Claims::new(slot, handle, pull.length);
                claims.open(transports.local.claims(id, Direction::Inbound));
                let way = match state.always_single_copy {
                    true => Way::Direct,
                    false => peer.tuner.get_or_insert_default().choose(pull.length),
                };
                pull.shared = Some(Shared { claims, way, started: transports.now() });
                peer.pulling.push_back(handle);
                accept.address = own_address.unwrap_or(0).into();
                (accept.slot, accept.direct) = (slot as u8, (way == Way::Direct).into());
            }
            peer.matched.pop_front();
            started = true;
            if pull.back == 0 {
                state.finish_pull(handle.slot(), None);
            } else {
                pull.answered = true;
                let head = Head { kind: ACCEPT, words: [pull.send.bits(), handle.bits()] };
                state.peers.tell(id, Control(head, Body::of(&accept)));
            }
        }
        started
    }

    /// Reads one share of the oldest transfer, if that is due.
    pub(super) fn pull(&mut self, id: PeerId) -> bool {
        let (transports, state) = (&mut self.transports, &mut self.state);
        let peer = &mut state.peers[id];
        while let Some(&handle) = peer.pulling.front() {
            let Some(pull @ &mut Pull { shared: Some(shared), .. }) = state.pulls.get_mut(handle)
            else {
                peer.pulling.pop_front();
                continue;
            };
            if shared.way == Way::Staged {
                let now = transports.now();
                if now - shared.started.max(*peer.quiet_since.get_or_insert(now)) <= PATIENCE {
                    return false;
                }
            }
            let claimed = shared.claims.take_back(
                transports.local.claims(id, Direction::Inbound),
                pull.back,
                shared.way == Way::Staged || pull.back < pull.length,
            );
            let Some(start) = claimed.filter(|&start| start >= pull.front) else {
                peer.pulling.pop_front();
                continue;
            };
            let (buffer, from) =
                (&mut pull.writer.buffer, RemoteAddress::in_buffer(pull.source.address(), start));
            if transports.local.copy(id, Direction::Inbound, buffer, start..pull.back, from).is_ok()
            {
                state.counters.bytes_read += (pull.back - start) as u64;
                pull.back = start;
                if pull.front == pull.back {
                    peer.pulling.pop_front();
                    state.finish_pull(handle.slot(), None);
                    self.start_pulls(id);
                }
            } else {
                shared.claims.give_back(transports.local.claims(id, Direction::Inbound), pull.back);
                state.counters.refused_copies += 1;
                peer.pulling.pop_front();
                state.peers.tell(id, Control::words(RETURNED, pull.send.bits(), 0));
            }
            return true;
        }
        false
    }
}
