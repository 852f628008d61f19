//! The pending rendezvous receives, and the sender's frames that bring them on.

use super::chunks::Chunks;
use super::planner::LongReceives;
use super::transfer::{Offer, RemoteBuffer};
use crate::base::{Envelope, ErrorKind, Handle, PeerId, Queue, RawSpan, RawSpanMut};
use crate::memory::Buffer;
use crate::protocol::completion::{Completer, Completions, Request};
use crate::protocol::flow::Control;
use crate::protocol::handled::{Handled, MALFORMED};
use crate::protocol::listed::{Listed, Role};
use crate::protocol::peer::Peers;
use crate::protocol::writer::Writer;
use crate::transport::RemoteCompletion;
use crate::wire::frame::{COPY_TIME, Head, Plan};
use crate::wire::rkey::Rkey;
use std::collections::VecDeque;

pub struct Receive<B, T> {
    pub envelope: Envelope,
    pub writer: Writer<B, T>,
    /// The sender knows the transfer by this handle.
    pub send: Handle,
    pub source: RemoteBuffer,
    /// This many bytes of the message fit the buffer.
    pub length: usize,
    /// The sender has delivered the bytes before this offset.
    pub front: usize,
    /// This side has read the bytes from this offset on.
    pub back: usize,
    /// The sender may deliver the bytes before this offset.
    pub room: usize,
    pub has_sent_cts: bool,
    pub wants_rkey: bool,
    pub has_tried_rkey: bool,
    /// While this side reads by RDMA, the read's completion arrives here.
    pub rdma_read: Option<RemoteCompletion>,
    pub shared: Option<SharedCopy>,
    pub plan: Plan,
    /// For how many nanoseconds this side has copied, if the plan is timed.
    pub copying: u64,
}

/// A transfer of which both sides may copy a part.
#[derive(Clone, Copy)]
pub struct SharedCopy {
    pub chunks: Chunks,
    pub started_at: u64,
}

/// A transfer that waits for an RDMA read, a GPU's copy or the caller's CUDA stream.
#[derive(Clone, Copy)]
pub enum AsyncTransfer {
    Send { send: Handle, wants_rkey: bool },
    Receive(Handle),
}

pub struct Rendezvous<B, C: Completions> {
    pub(super) receives: Queue<Receive<B, C::Token>>,
    /// Progress polls these in turn.
    pub(super) asynchronous: VecDeque<AsyncTransfer>,
    pub stopwatch: Stopwatch,
}

/// Times copies, also while a frame is being handled.
#[derive(Clone, Copy)]
pub struct Stopwatch(pub fn() -> u64);

impl Stopwatch {
    /// Runs a copy, and returns its nanoseconds if the plan is timed.
    #[inline(always)]
    pub(super) fn time<R>(self, plan: Plan, copy: impl FnOnce() -> R) -> (R, u64) {
        let start = plan.contains(Plan::TIMED).then(self.0);
        (copy(), start.map_or(0, |start| self.0() - start))
    }
}

impl<B: Buffer, C: Completions> Rendezvous<B, C> {
    pub fn new(stopwatch: fn() -> u64) -> Self {
        let stopwatch = Stopwatch(stopwatch);
        Self { receives: Queue::default(), asynchronous: VecDeque::new(), stopwatch }
    }

    pub fn is_empty(&self) -> bool {
        self.receives.is_empty()
    }

    pub fn list(&self) -> impl Iterator<Item = Listed<C::Token>> {
        self.receives.iter().filter_map(|(_, receive)| {
            Listed::of(Role::Receiving, receive.envelope, &receive.writer.request.completion)
        })
    }

    pub fn long_receives(&self) -> LongReceives {
        LongReceives::of(&self.receives)
    }

    #[inline(always)]
    pub fn async_count(&self) -> usize {
        self.asynchronous.len()
    }

    /// Takes a receive that has matched an RTS. The answer is left to `Engine::answer_matched`.
    #[inline(never)]
    pub fn start_receive(
        &mut self,
        peers: &mut Peers,
        envelope: Envelope,
        send: Handle,
        Offer { source, plan }: Offer,
        request: Request<B, C::Token>,
    ) {
        let length = envelope.length.min(request.buffer.length());
        let handle = self.receives.push(Receive {
            envelope,
            writer: Writer::new(request),
            send,
            source,
            length,
            front: 0,
            back: length,
            room: length,
            has_sent_cts: false,
            wants_rkey: false,
            has_tried_rkey: false,
            rdma_read: None,
            shared: None,
            plan,
            copying: 0,
        });
        let peer = peers.enlist(envelope.peer);
        peer.rendezvous.matched.push_back(handle);
        peer.closing.note_receive_started();
    }

    /// Returns the receive that a peer's frame names, if the peer may deliver this many more bytes.
    fn expecting(
        &mut self,
        peer: PeerId,
        handle: Handle,
        bytes: usize,
    ) -> Handled<&mut Receive<B, C::Token>> {
        match self.receives.get_mut(handle) {
            Some(receive)
                if receive.envelope.peer == peer
                    && receive.has_sent_cts
                    && receive.rdma_read.is_none()
                    && bytes <= receive.back.min(receive.room) - receive.front =>
            {
                Ok(receive)
            }
            _ => Err("data that was not asked for"),
        }
    }

    /// Returns whether the frame completed the receive.
    pub fn handle_data(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        head: Head,
        data: RawSpan,
    ) -> Handled<bool> {
        let [handle, is_damaged] = head.words;
        let handle = Handle::from_bits(handle).ok_or(MALFORMED)?;
        let stopwatch = self.stopwatch;
        let receive = self.expecting(peer, handle, data.len())?;
        receive.writer.has_failed |= is_damaged != 0;
        receive.copying +=
            stopwatch.time(receive.plan, || receive.writer.write(receive.front, data)).1;
        Ok(self.advance(peers, completions, handle, data.len()))
    }

    /// Has `read` put the next bytes straight into the receive's buffer, if it can.
    pub fn land_data(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        handle: Handle,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<()> {
        let receive = self.expecting(peer, handle, most).ok()?;
        let bytes = read(receive.writer.window(receive.front, most)?);
        self.advance(peers, completions, handle, bytes);
        Some(())
    }

    /// Returns whether the frame completed the receive.
    pub fn handle_wrote(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        handle: Handle,
        bytes: usize,
    ) -> Handled<bool> {
        if self.expecting(peer, handle, bytes)?.shared.is_none() {
            return Err("a write to memory that it was not given");
        }
        Ok(self.advance(peers, completions, handle, bytes))
    }

    /// Takes an rkey that could not go with its RTS.
    pub fn handle_rkey(&mut self, peer: PeerId, handle: Handle, payload: RawSpan) -> Handled {
        let rkey = payload.load::<Rkey>().ok_or(MALFORMED)?;
        let receive = self.expecting(peer, handle, 0)?;
        if receive.front > 0 || !std::mem::take(&mut receive.wants_rkey) {
            return Err("an rkey that was not asked for");
        }
        receive.source = RemoteBuffer::Rkey(rkey.into());
        Ok(())
    }

    /// Counts bytes that the sender has delivered, and returns whether they were the last.
    fn advance(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        handle: Handle,
        bytes: usize,
    ) -> bool {
        let receive = &mut self.receives[handle];
        receive.front += bytes;
        peers[receive.envelope.peer].rendezvous.quiet_since = None;
        let is_whole = receive.front == receive.back;
        if is_whole {
            self.finish(peers, completions, handle.slot(), None);
        }
        is_whole
    }

    pub(super) fn finish(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        slot: u32,
        error: Option<ErrorKind>,
    ) {
        let mut receive = self.receives.remove(slot);
        let id = receive.envelope.peer;
        // A sender that has moved every byte itself knows that it is done.
        if receive.back < receive.length || !receive.has_sent_cts {
            peers.send_control(id, Control::fin(receive.send));
        }
        if error.is_none() {
            receive.writer.request.buffer.note_written(0..receive.length);
            if let Some(SharedCopy { chunks, .. }) = receive.shared {
                peers.enlist(id).rendezvous.used_words &= !(1 << chunks.slot);
            }
            if receive.plan.contains(Plan::TIMED) {
                let report = Control::words(COPY_TIME, receive.send.bits(), receive.copying);
                peers.send_control(id, report);
            }
        }
        completions.finish(receive.writer.end(receive.envelope, error));
        peers[id].closing.note_receive_finished();
        peers.advance_closing(id);
    }

    /// Fails the receives from a lost peer.
    pub fn lose(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        error: ErrorKind,
    ) {
        for slot in self.receives.slots_where(|receive| receive.envelope.peer == peer) {
            self.finish(peers, completions, slot, Some(error));
        }
    }
}
