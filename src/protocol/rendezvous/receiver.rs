//! What the receiver does for a rendezvous during progress: it answers the RTS, and reads.
//!
//! Where it can reach the sender's memory, the receiver reads from the back of the message. It does
//! so at once if the plan is a direct copy, and otherwise only while the sender is silent.

use super::chunks::{Chunks, is_read_alone, peer_timeout};
use super::receives::{AsyncTransfer, Receive, SharedCopy};
use super::transfer::RemoteBuffer;
use crate::base::PeerId;
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::completion::Completions;
use crate::protocol::engine::Engine;
use crate::protocol::flow::Control;
use crate::protocol::state::State;
use crate::transport::{CLAIM_SLOTS, Direction, Reach, RemoteAddress, SharedMemory};
use crate::wire::frame::{Cts, Plan, RETURNED};

/// Below this length a system call costs more than it saves.
const SHORTEST_DIRECT_COPY: usize = 16 << 10;

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Answers each matched RTS, as far as there are reservation words, and returns whether any was.
    pub(in crate::protocol) fn answer_matched(&mut self, id: PeerId) -> bool {
        let mut has_answered = false;
        while self.answer_oldest_matched(id) {
            has_answered = true;
        }
        has_answered
    }

    fn answer_oldest_matched(&mut self, id: PeerId) -> bool {
        let State { peers, rendezvous, completions, counters, always_single_copy, .. } =
            &mut self.state;
        let peer = &mut peers[id];
        let Some(&handle) = peer.rendezvous.matched.front() else { return false };
        let receive = &mut rendezvous.receives[handle];
        let (buffer, length) = (&mut receive.writer.request.buffer, receive.length);
        if length > 0 && (matches!(receive.source, RemoteBuffer::Rkey(_)) || buffer.is_late()) {
            peer.rendezvous.matched.pop_front();
            self.poll_async_transfer(AsyncTransfer::Receive(handle));
            return true;
        }
        let local = &mut self.transports.local;
        let remote = receive.source.address();
        let own_address = buffer.address().filter(|_| remote != 0);
        let reach = if own_address.is_some() { local.reach(id) } else { Reach::None };
        let mut cts = Cts { plan: receive.plan, ..Cts::new(length) };
        if reach == Reach::Own {
            let from = RemoteAddress::in_buffer(remote, 0);
            if local.copy(id, Direction::Inbound, buffer, 0..length, from).is_ok() {
                counters.bytes_read += length as u64;
                receive.back = 0;
            }
        } else if reach == Reach::Shared && length >= SHORTEST_DIRECT_COPY {
            let slot = peer.rendezvous.used_words.trailing_ones() as usize;
            if slot == CLAIM_SLOTS {
                return false;
            }
            peer.rendezvous.used_words |= 1 << slot;
            peer.rendezvous.reading.push_back(handle);
            let chunks = Chunks::new(slot, handle, length);
            chunks.open(local.claims(id, Direction::Inbound));
            if *always_single_copy {
                receive.plan.insert(Plan::DIRECT);
            }
            receive.shared = Some(SharedCopy { chunks, started_at: self.transports.now() });
            cts.address = own_address.unwrap_or(0).into();
            cts.slot = slot as u8;
            cts.plan = receive.plan;
        }
        peer.rendezvous.matched.pop_front();
        if receive.back == 0 {
            rendezvous.finish(peers, completions, handle.slot(), None);
        } else {
            receive.has_sent_cts = true;
            peers.send_control(id, Control::cts(receive.send, handle, cts));
        }
        true
    }

    /// Reads some chunks of the oldest transfer if that is due, and returns whether it tried to.
    pub(in crate::protocol) fn read_rendezvous_data(&mut self, id: PeerId) -> bool {
        let State { peers, rendezvous, completions, counters, .. } = &mut self.state;
        let (peer, stopwatch) = (&mut peers[id].rendezvous, rendezvous.stopwatch);
        while let Some(&handle) = peer.reading.front() {
            let Some(receive @ &mut Receive { shared: Some(shared), .. }) =
                rendezvous.receives.get_mut(handle)
            else {
                peer.reading.pop_front();
                continue;
            };
            let (plan, is_staged) = (receive.plan, !receive.plan.contains(Plan::DIRECT));
            if is_staged {
                let now = self.transports.now();
                let quiet_since = shared.started_at.max(*peer.quiet_since.get_or_insert(now));
                if now - quiet_since <= peer_timeout(plan) {
                    return false;
                }
            }
            let local = &mut self.transports.local;
            let is_alone =
                is_staged || is_read_alone(plan, receive.length) || receive.back < receive.length;
            let words = local.claims(id, Direction::Inbound);
            let reserved = shared.chunks.reserve_back(words, receive.back, is_alone);
            let Some(start) = reserved.filter(|&start| start >= receive.front) else {
                peer.reading.pop_front();
                continue;
            };
            let buffer = &mut receive.writer.request.buffer;
            let from = RemoteAddress::in_buffer(receive.source.address(), start);
            let range = start..receive.back;
            let (copied, time) =
                stopwatch.time(plan, || local.copy(id, Direction::Inbound, buffer, range, from));
            receive.copying += time;
            if copied.is_err() {
                shared.chunks.give_back(local.claims(id, Direction::Inbound), receive.back);
                counters.refused_copies += 1;
                peer.reading.pop_front();
                peers.send_control(id, Control::words(RETURNED, receive.send.bits(), 0));
                return true;
            }
            counters.bytes_read += (receive.back - start) as u64;
            receive.back = start;
            if receive.front == receive.back {
                peer.reading.pop_front();
                rendezvous.finish(peers, completions, handle.slot(), None);
                // That has freed a reservation word, for which another RTS may be waiting.
                self.answer_matched(id);
            }
            return true;
        }
        false
    }
}
