//! The receiving end of streams: pending receives, arriving bytes, and credits.

use crate::base::{Envelope, ErrorKind, Handle, Key, PeerId, Queue, RawSpan};
use crate::memory::Buffer;
use crate::protocol::completion::{Completer, Completions, Ended, Request};
use crate::protocol::flow::Control;
use crate::protocol::handled::Handled;
use crate::protocol::listed::{Listed, Role, keyless};
use crate::protocol::peer::Peers;
use crate::protocol::writer::Writer;
use crate::wire::frame::{Head, STREAM_CREDIT, STREAM_WINDOW};

/// One of the streams to or from a peer. The peer's id alone names stream zero.
#[derive(Clone, Copy, Debug)]
pub struct StreamId {
    pub peer: PeerId,
    pub number: u64,
}

impl From<PeerId> for StreamId {
    fn from(peer: PeerId) -> Self {
        Self { peer, number: 0 }
    }
}

pub struct Receive<B, T> {
    peer: PeerId,
    writer: Writer<B, T>,
    filled: usize,
    /// Whether the receive waits until the buffer is full, and not just for a first byte.
    waits_for_all: bool,
}

impl<B: Buffer, T> Receive<B, T> {
    pub fn new(peer: PeerId, request: Request<B, T>, waits_for_all: bool) -> Self {
        Self { peer, writer: Writer::new(request), filled: 0, waits_for_all }
    }

    /// Copies as much of `data` as fits, and returns how much that is.
    pub fn take(&mut self, data: RawSpan) -> usize {
        let fits = data.len().min(self.writer.request.buffer.length() - self.filled);
        self.writer.write(self.filled, data.part(0..fits));
        self.filled += fits;
        fits
    }

    pub fn is_satisfied(&self) -> bool {
        self.filled == self.writer.request.buffer.length() || self.filled > 0 && !self.waits_for_all
    }

    /// The outcome's length is what the buffer holds, whatever the error.
    pub fn end(self, error: Option<ErrorKind>) -> Ended<B, T> {
        self.writer
            .end(Envelope { key: Key::default(), peer: self.peer, length: self.filled }, error)
    }
}

pub struct Streams<B, C: Completions> {
    pub(super) receives: Queue<Receive<B, C::Token>>,
    /// Bytes are credited as they arrive, and not as they are read.
    pub(super) credits_arrivals: bool,
}

impl<B: Buffer, C: Completions> Streams<B, C> {
    pub fn new() -> Self {
        Self { receives: Queue::default(), credits_arrivals: false }
    }

    pub fn list(&self) -> impl Iterator<Item = Listed<C::Token>> {
        self.receives.iter().filter_map(|(_, Receive { peer, writer, .. })| {
            let Request { buffer, completion } = &writer.request;
            Listed::new(Role::StreamReceive, keyless(Some(*peer)), buffer.length(), completion)
        })
    }

    /// Counts bytes that have arrived, and bytes that receives have taken, towards a credit.
    pub(super) fn account(&self, peers: &mut Peers, id: StreamId, arrived: usize, taken: usize) {
        let streams = peers[id.peer].stream.get_or_insert_default();
        if let Some(inbound) = streams.inbound.get(&id.number)
            && id.number != 0
            && inbound.bytes.is_empty()
            && inbound.receives.is_empty()
        {
            streams.inbound.remove(&id.number);
        }
        streams.uncredited += arrived;
        streams.next_credit += if self.credits_arrivals { arrived } else { taken };
        if streams.next_credit >= STREAM_WINDOW / 4 {
            let credit = std::mem::take(&mut streams.next_credit);
            streams.uncredited -= credit;
            peers.send_control(id.peer, Control::words(STREAM_CREDIT, credit as u64, 0));
        }
    }

    pub fn handle_bytes(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        head: Head,
        data: RawSpan,
    ) -> Handled {
        let [number, is_damaged] = head.words;
        let streams = peers[peer].stream.get_or_insert_default();
        if is_damaged != 0 {
            return Err("a stream with a gap, since its device failed a copy");
        } else if streams.uncredited + data.len() > STREAM_WINDOW {
            return Err("more of a stream than it may");
        }
        let mut kept = 0;
        if !streams.is_closed(number) {
            let inbound = streams.inbound.entry(number).or_default();
            let mut rest = data;
            while let Some(&handle) = inbound.receives.front()
                && !rest.is_empty()
            {
                // A receive that was cancelled leaves its handle behind.
                if let Some(receive) = self.receives.get_mut(handle) {
                    rest = rest.part(receive.take(rest)..rest.len());
                    if !receive.is_satisfied() {
                        break;
                    }
                    completions.finish(self.receives.remove(handle.slot()).end(None));
                }
                inbound.receives.pop_front();
            }
            inbound.bytes.extend(rest.to_vec());
            kept = rest.len();
        }
        self.account(peers, StreamId { peer, number }, data.len(), data.len() - kept);
        Ok(())
    }

    pub fn cancel(&mut self, completions: &mut Completer<B, C>, handle: Handle) {
        if let Some(receive) = self.receives.take(handle) {
            completions.finish(receive.end(Some(ErrorKind::Cancelled)));
        }
    }

    /// Fails the receives from a lost peer.
    pub fn lose(&mut self, completions: &mut Completer<B, C>, peer: PeerId, error: ErrorKind) {
        for slot in self.receives.slots_where(|receive| receive.peer == peer) {
            completions.finish(self.receives.remove(slot).end(Some(error)));
        }
    }
}
