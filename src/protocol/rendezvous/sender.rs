//! The sending end of a rendezvous, from the CTS on.
//!
//! The sender moves its part front to back, as frames or straight into the receiver's memory. It is
//! done when it has moved everything itself, or when the receiver has read the rest and sent FIN.

use super::chunks::{Chunks, is_read_alone, peer_timeout};
use super::receives::{AsyncTransfer, Rendezvous};
use super::transfer::Transfer;
use crate::base::{Handle, PeerId, RawSpan};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::completion::Completions;
use crate::protocol::engine::Engine;
use crate::protocol::flow::Control;
use crate::protocol::handled::{Handled, MALFORMED};
use crate::protocol::peer::Peers;
use crate::protocol::sends::{Send, Sends, Stage};
use crate::protocol::state::State;
use crate::transport::{CLAIM_SLOTS, Direction, Reach, RemoteAddress, SharedMemory};
use crate::wire::frame::{Cts, DATA, Head, MIDDLE, Plan, WROTE};

/// After this many data frames to one peer, inbound frames get their turn.
const FRAMES_PER_CALL: usize = 4;

impl<B: Buffer, C: Completions> Rendezvous<B, C> {
    pub fn handle_cts(
        &mut self,
        peers: &mut Peers,
        sends: &mut Sends<B, C>,
        peer: PeerId,
        head: Head,
        payload: RawSpan,
    ) -> Handled {
        let ([Some(handle), Some(receive)], Some(cts)) =
            (head.words.map(Handle::from_bits), payload.load::<Cts>())
        else {
            return Err(MALFORMED);
        };
        let Some(send @ Send { stage: Stage::AwaitsAnswer, .. }) = sends.named_by(peer, handle)
        else {
            return Err("a CTS for no RTS");
        };
        let length = cts.length.get() as usize;
        let slot = usize::from(cts.slot);
        let address = Some(cts.address.get()).filter(|&address| address != 0);
        let buffer = &send.source.buffer;
        if length > buffer.length()
            || slot >= CLAIM_SLOTS
            || address.is_some() && buffer.address().is_none()
        {
            return Err("a request for what was not offered");
        }
        let is_suspended = buffer.is_late();
        send.stage = Stage::Rendezvous(Transfer {
            receive,
            length,
            reserved: if address.is_some() { 0 } else { length },
            chunks: address.map(|_| Chunks::new(slot, receive, length)),
            address,
            plan: cts.plan,
            kind: if cts.is_buffered != 0 { MIDDLE } else { DATA },
            room: if cts.is_paced != 0 { 0 } else { length },
            is_queued: false,
            is_suspended,
        });
        if is_suspended {
            let wants_rkey = cts.wants_rkey != 0;
            self.asynchronous.push_back(AsyncTransfer::Send { send: handle, wants_rkey });
        } else {
            resume_send(peers, sends, peer, handle);
        }
        Ok(())
    }
}

/// Has progress look at a send that may have more to move. The send may be over already.
pub fn resume_send<B: Buffer, C: Completions>(
    peers: &mut Peers,
    sends: &mut Sends<B, C>,
    peer: PeerId,
    handle: Handle,
) {
    if let Some(Send { stage: Stage::Rendezvous(transfer), .. }) = sends.named_by(peer, handle)
        && !transfer.is_queued
    {
        transfer.is_queued = true;
        transfer.is_suspended = false;
        peers.enlist(peer).rendezvous.sending.push_back(handle);
    }
}

pub fn handle_room<B: Buffer, C: Completions>(
    peers: &mut Peers,
    sends: &mut Sends<B, C>,
    peer: PeerId,
    handle: Handle,
    room: usize,
) {
    if let Some(Send { stage: Stage::Rendezvous(transfer), .. }) = sends.named_by(peer, handle) {
        transfer.room = transfer.room.max(room);
        if !transfer.is_suspended {
            resume_send(peers, sends, peer, handle);
        }
    }
}

/// What one attempt to move a send's data came to.
enum Moved {
    Frame,
    DirectCopy,
    Blocked,
    /// The send has nothing more for this side to move.
    NothingLeft,
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Moves some data of the oldest transfers to a peer, and returns whether it did anything.
    pub(in crate::protocol) fn send_rendezvous_data(&mut self, id: PeerId) -> bool {
        for attempts in 0..FRAMES_PER_CALL {
            let peer = &mut self.state.peers[id];
            let blocked_since = peer.rendezvous.blocked_since.take();
            let handle = match peer.rendezvous.sending.front() {
                // Data must not overtake a WROTE frame that tells of the bytes before it.
                Some(&handle) if !peer.flow.has_control() => handle,
                _ => return attempts > 0,
            };
            match self.move_data(id, handle, blocked_since) {
                Moved::Frame => {}
                Moved::DirectCopy => break,
                Moved::Blocked => return attempts > 0,
                Moved::NothingLeft => drop(self.state.peers[id].rendezvous.sending.pop_front()),
            }
        }
        true
    }

    fn move_data(&mut self, id: PeerId, handle: Handle, blocked_since: Option<u64>) -> Moved {
        let State { peers, sends, rendezvous, completions, counters, .. } = &mut self.state;
        let transports = &mut self.transports;
        let Some(Send { source, stage: Stage::Rendezvous(transfer), .. }) = sends.get_mut(handle)
        else {
            return Moved::NothingLeft;
        };
        let start = source.sent;
        if start == transfer.length {
            completions.finish(sends.end(peers, handle.slot(), None));
            return Moved::NothingLeft;
        } else if start >= transfer.room {
            transfer.is_queued = false;
            return Moved::NothingLeft;
        }
        let address = transfer.address.filter(|_| transports.local.reach(id) == Reach::Shared);
        let plan = transfer.plan;
        let is_receiver_away =
            blocked_since.is_some_and(|since| transports.now() - since > peer_timeout(plan));
        let may_help = is_receiver_away && peers[id].rendezvous.reading.is_empty();
        if address.is_some() && is_read_alone(plan, transfer.length) && !may_help {
            peers[id].rendezvous.blocked_since = blocked_since.or_else(|| Some(transports.now()));
            return Moved::Blocked;
        }
        let path = &mut transports.path(id, &mut peers[id].endpoint);
        let write_to = address
            .filter(|_| plan.contains(Plan::DIRECT) || is_receiver_away && !path.has_room(1));
        if start == transfer.reserved {
            let words = path.transports.local.claims(id, Direction::Outbound);
            let reserve = |chunks: Chunks| chunks.reserve_front(words, start, write_to.is_some());
            let Some(end) = transfer.chunks.and_then(reserve) else {
                transfer.is_queued = false;
                return Moved::NothingLeft;
            };
            transfer.reserved = end;
        }
        let receive = transfer.receive.bits();
        let end = transfer.reserved.min(transfer.room);
        let (has_moved, time) = rendezvous.stopwatch.time(plan, || match write_to {
            Some(address) => {
                let (range, to) =
                    (start..transfer.reserved, RemoteAddress::in_buffer(address, start));
                let local = &mut path.transports.local;
                local.copy(id, Direction::Outbound, &mut source.buffer, range, to).is_ok()
            }
            None => source.send_fragment(path, transfer.kind, receive, end),
        });
        let state = &mut peers[id].rendezvous;
        if let Some(planner) = state.planner.as_mut().filter(|_| has_moved && time > 0) {
            planner.add_time(handle, time);
        }
        match (write_to, has_moved) {
            (Some(_), true) => {
                source.sent = transfer.reserved;
                let written = (source.sent - start) as u64;
                counters.bytes_written += written;
                state.blocked_since = blocked_since;
                peers.send_control(id, Control::words(WROTE, receive, written));
                Moved::DirectCopy
            }
            (Some(_), false) => {
                transfer.address = None;
                counters.refused_copies += 1;
                Moved::DirectCopy
            }
            (None, true) => {
                counters.bytes_streamed += (source.sent - start) as u64;
                Moved::Frame
            }
            (None, false) => {
                if address.is_some() {
                    state.blocked_since = blocked_since.or_else(|| Some(transports.now()));
                }
                Moved::Blocked
            }
        }
    }
}
