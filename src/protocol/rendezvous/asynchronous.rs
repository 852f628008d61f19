//! Transfers that wait for an RDMA read, for a GPU's copy, or for the caller's CUDA stream.
//!
//! Progress polls such a transfer apart from its peer's queues, so it holds up no other. The
//! receiver reads through the sender's rkey if it can. Otherwise the sender sends frames, and to an
//! asynchronous buffer it sends no further than the receiver says that it has room.

use super::receives::AsyncTransfer;
use super::sender::resume_send;
use super::transfer::{RemoteBuffer, Transfer};
use crate::base::{Blocks, Handle};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::completion::Completions;
use crate::protocol::engine::Engine;
use crate::protocol::flow::Control;
use crate::protocol::sends::{Send, Stage};
use crate::protocol::state::State;
use crate::transport::{PostStatus, RemoteOp, SharedMemory};
use crate::wire::frame::{Cts, Head, RETURNED, RKEY, ROOM};
use zerocopy::IntoBytes;

/// One progress call polls no more transfers, since each costs a call of a driver.
const POLLS_PER_CALL: usize = 32;

/// What one poll of a transfer came to.
#[derive(PartialEq, Eq)]
enum Polled {
    Waiting,
    Advanced,
    /// The transfer is over, or goes on through its peer's queues.
    Done,
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Returns whether any transfer moved.
    pub(in crate::protocol) fn progress_async_transfers(&mut self) -> bool {
        let mut worked = false;
        for _ in 0..self.state.rendezvous.async_count().min(POLLS_PER_CALL) {
            let Some(transfer) = self.state.rendezvous.asynchronous.pop_front() else { break };
            worked |= self.poll_async_transfer(transfer);
        }
        worked
    }

    /// Takes a transfer as far as it goes, queues it if it must wait, and returns whether it moved.
    pub(super) fn poll_async_transfer(&mut self, transfer: AsyncTransfer) -> bool {
        let polled = match transfer {
            AsyncTransfer::Send { send, wants_rkey } => self.poll_async_send(send, wants_rkey),
            AsyncTransfer::Receive(receive) => self.poll_async_receive(receive),
        };
        if polled != Polled::Done {
            self.state.rendezvous.asynchronous.push_back(transfer);
        }
        polled != Polled::Waiting
    }

    /// Once a send's buffer may be touched, sends its rkey or starts to send its data.
    fn poll_async_send(&mut self, handle: Handle, wants_rkey: bool) -> Polled {
        let State { peers, sends, .. } = &mut self.state;
        let Some(send @ &mut Send { peer, stage: Stage::Rendezvous(Transfer { receive, .. }), .. }) =
            sends.get_mut(handle).filter(|send| send.source.sent == 0)
        else {
            return Polled::Done;
        };
        if !send.source.buffer.has_begun() {
            return Polled::Waiting;
        }
        let path = &mut self.transports.path(peer, &mut peers[peer].endpoint);
        if wants_rkey && let Some(rkey) = send.rkey(path) {
            let head = Head { kind: RKEY, words: [receive.bits(), 0] };
            let is_sent = path.send_bytes(head, rkey.as_bytes().into());
            return if is_sent { Polled::Done } else { Polled::Waiting };
        }
        resume_send(peers, sends, peer, handle);
        Polled::Done
    }

    fn poll_async_receive(&mut self, handle: Handle) -> Polled {
        let Some(receive) = self.state.rendezvous.receives.get_mut(handle) else {
            return Polled::Done;
        };
        if !receive.writer.request.buffer.has_begun() {
            Polled::Waiting
        } else if matches!(receive.source, RemoteBuffer::Rkey(_)) {
            self.read_through_rkey(handle)
        } else if receive.back == 0 {
            self.finish_async_read(handle)
        } else {
            self.pace_sender(handle)
        }
    }

    /// Starts to read the sender's buffer, or looks for the end of that read.
    fn read_through_rkey(&mut self, handle: Handle) -> Polled {
        let State { peers, rendezvous, counters, .. } = &mut self.state;
        let receive = &mut rendezvous.receives[handle];
        let id = receive.envelope.peer;
        let mut is_read = false;
        if let Some(rdma_read) = &receive.rdma_read {
            let Some(copied) = rdma_read.outcome() else { return Polled::Waiting };
            receive.rdma_read = None;
            is_read = copied.is_ok();
            match is_read {
                true => counters.bytes_read += receive.length as u64,
                false => counters.refused_copies += 1,
            }
        } else if let (RemoteBuffer::Rkey(rkey), 0) = (&receive.source, receive.front) {
            let buffer = &mut receive.writer.request.buffer;
            let blocks = [Blocks::run(0, receive.length)];
            is_read = self.transports.local.import(id, buffer, rkey, &blocks);
            if !is_read {
                let path = &mut self.transports.path(id, &mut peers[id].endpoint);
                match path.post(RemoteOp::Read, Some(buffer), rkey, &blocks) {
                    PostStatus::Pending(rdma_read) => {
                        receive.rdma_read = Some(rdma_read);
                        return Polled::Advanced;
                    }
                    PostStatus::Retry => return Polled::Waiting,
                    PostStatus::Unsupported => {}
                }
            }
        }
        receive.source = RemoteBuffer::NOWHERE;
        if is_read {
            receive.back = 0;
            return self.finish_async_read(handle);
        }
        receive.has_tried_rkey = true;
        if receive.has_sent_cts {
            peers.send_control(id, Control::words(RETURNED, receive.send.bits(), 0));
        }
        Polled::Advanced
    }

    /// Completes a receive that has read all of its data itself, once the copy is over.
    fn finish_async_read(&mut self, handle: Handle) -> Polled {
        let State { peers, rendezvous, completions, .. } = &mut self.state;
        let receive = &mut rendezvous.receives[handle];
        let id = receive.envelope.peer;
        // A sender that has withdrawn may have changed its buffer. Its loss will fail this receive.
        if receive.writer.request.buffer.settle().is_none()
            || !self.transports.path(id, &mut peers[id].endpoint).is_intact()
        {
            return Polled::Waiting;
        }
        rendezvous.finish(peers, completions, handle.slot(), None);
        Polled::Done
    }

    /// Asks the sender for the data, and no faster than an asynchronous buffer takes it.
    fn pace_sender(&mut self, handle: Handle) -> Polled {
        let State { peers, rendezvous, .. } = &mut self.state;
        let receive = &mut rendezvous.receives[handle];
        let id = receive.envelope.peer;
        let buffer = &mut receive.writer.request.buffer;
        if !buffer.is_late() {
            peers.enlist(id).rendezvous.matched.push_back(handle);
            return Polled::Done;
        }
        if !receive.has_sent_cts {
            let costs = peers[id].endpoint.costs();
            let may_get_rkey = receive.source.address() == 0 && !receive.has_tried_rkey;
            receive.wants_rkey = may_get_rkey && (costs.shares_memory || costs.has_rkeys);
            receive.has_sent_cts = true;
            receive.room = 0;
            let wants_rkey = receive.wants_rkey.into();
            let cts = Cts { is_paced: 1, wants_rkey, ..Cts::new(receive.length) };
            peers.send_control(id, Control::cts(receive.send, handle, cts));
        }
        // After a failure the data is dropped, and takes no room.
        let writable = if receive.writer.has_failed { usize::MAX } else { buffer.writable() };
        let room = writable.min(receive.length);
        if room <= receive.room {
            return Polled::Waiting;
        }
        receive.room = room;
        peers.send_control(id, Control::words(ROOM, receive.send.bits(), room as u64));
        Polled::Advanced
    }
}
