//! Numbered streams of bytes each way between two peers, beside their messages.
//!
//! A sender may be one window ahead of what the receiver has credited, so a stream that is not read
//! holds up no message. A peer's streams share that window.

use super::inbound::Handled;
use super::peer::Control;
use super::peer::Peer;
use super::receive::{Receive, Writer};
use super::send::{Send, Stage};
use super::{Engine, OperationId, Started, State};
use crate::base::{Envelope, ErrorKind, Handle, Key, PeerId, RawSpan, Result};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::wire::frame::{BYTES, CREDIT, STREAM_WINDOW};
use std::collections::{BTreeMap, VecDeque};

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

#[derive(Default)]
struct Inbound {
    receives: VecDeque<Handle>,
    /// What no receive has taken.
    bytes: VecDeque<u8>,
}

/// All of one peer's streams.
#[derive(Default)]
pub struct Stream {
    /// The low word of a send's key is its stream's number.
    sends: VecDeque<Handle>,
    /// Sent, and not yet credited.
    ahead: usize,
    inbound: BTreeMap<u64, Inbound>,
    /// The numbers whose bytes are dropped, as runs from a first to a last.
    closed: BTreeMap<u64, u64>,
    /// Arrived, and not yet credited.
    owed: usize,
    /// The part of that which the next credit will cover.
    earned: usize,
}

impl Stream {
    pub fn can_send(&self) -> bool {
        !self.sends.is_empty() && self.ahead < STREAM_WINDOW
    }

    /// What can still be read of a lost peer.
    pub fn into_remains(mut self) -> Box<Self> {
        self.inbound.values_mut().for_each(|inbound| inbound.receives.clear());
        Box::new(Self { sends: VecDeque::new(), ..self })
    }

    fn is_closed(&self, number: u64) -> bool {
        self.closed.range(..=number).next_back().is_some_and(|(_, &last)| number <= last)
    }

    /// Gives how many unread bytes that drops.
    fn close(&mut self, number: u64) -> usize {
        if !self.is_closed(number) {
            let above = number.checked_add(1).and_then(|next| self.closed.remove(&next));
            let below = self.closed.range(..number).next_back().filter(|run| run.1 + 1 == number);
            self.closed.insert(below.map_or(number, |run| *run.0), above.unwrap_or(number));
        }
        self.inbound.remove(&number).map_or(0, |inbound| inbound.bytes.len())
    }

    pub fn has_bytes(&self) -> bool {
        self.inbound.values().any(|inbound| !inbound.bytes.is_empty())
    }
}

pub struct Reading<B, T> {
    pub peer: PeerId,
    writer: Writer<B, T>,
    filled: usize,
    /// Whether it waits until the buffer is full, and not just for a first byte.
    fully: bool,
}

impl<B: Buffer, T> Reading<B, T> {
    /// Returns how much of `data` it took.
    fn take(&mut self, data: RawSpan) -> usize {
        let fits = data.len().min(self.writer.buffer.length() - self.filled);
        self.writer.write(self.filled, data.part(0..fits));
        self.filled += fits;
        fits
    }

    fn is_satisfied(&self) -> bool {
        self.filled == self.writer.buffer.length() || self.filled > 0 && !self.fully
    }

    fn envelope(&self) -> Envelope {
        Envelope { key: Key::default(), peer: self.peer, length: self.filled }
    }
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    fn inbound(&mut self, id: StreamId) -> &mut Inbound {
        self.peers[id.peer].stream.get_or_insert_default().inbound.entry(id.number).or_default()
    }

    /// Counts bytes that have arrived, and bytes that receives have taken, towards a credit.
    fn account(&mut self, id: StreamId, arrived: usize, taken: usize) {
        let stream = self.peers[id.peer].stream.get_or_insert_default();
        let is_spent = |inbound: &Inbound| inbound.bytes.is_empty() && inbound.receives.is_empty();
        if id.number != 0 && stream.inbound.get(&id.number).is_some_and(is_spent) {
            stream.inbound.remove(&id.number);
        }
        stream.owed += arrived;
        stream.earned += if self.credits_arrivals { arrived } else { taken };
        if stream.earned >= STREAM_WINDOW / 4 {
            let credit = std::mem::take(&mut stream.earned);
            stream.owed -= credit;
            self.peers.tell(id.peer, Control::words(CREDIT, credit as u64, 0));
        }
    }

    /// The result's length is what the buffer holds, whatever the error.
    pub(super) fn finish_reading(&mut self, slot: u32, error: Option<ErrorKind>) {
        let reading = self.readings.remove(slot);
        let envelope = reading.envelope();
        let (receive, outcome) = reading.writer.finish(envelope, error);
        self.release(receive, outcome);
    }

    pub(super) fn stream_bytes(
        &mut self,
        peer: PeerId,
        number: u64,
        data: RawSpan,
        damaged: bool,
    ) -> Handled {
        let (id, mut rest) = (StreamId { peer, number }, data);
        if damaged {
            return Err("a stream with a gap, since its device failed a copy");
        } else if self.peers[peer].stream.get_or_insert_default().owed + data.len() > STREAM_WINDOW
        {
            return Err("more of a stream than it may");
        } else if self.peers[peer].stream.as_ref().is_some_and(|it| it.is_closed(number)) {
            self.account(id, data.len(), data.len());
            return Ok(());
        }
        while let Some(&handle) = self.inbound(id).receives.front().filter(|_| !rest.is_empty()) {
            // A receive that was cancelled leaves its handle behind.
            if let Some(reading) = self.readings.get_mut(handle) {
                rest = rest.part(reading.take(rest)..rest.len());
                if !reading.is_satisfied() {
                    break;
                }
                self.finish_reading(handle.slot(), None);
            }
            self.inbound(id).receives.pop_front();
        }
        self.inbound(id).bytes.extend(rest.to_vec());
        self.account(id, data.len(), data.len() - rest.len());
        Ok(())
    }

    pub(super) fn stream_credit(&mut self, id: PeerId, bytes: usize) -> Handled {
        let stream = self.peers.enlist(id).stream.get_or_insert_default();
        stream.ahead =
            stream.ahead.checked_sub(bytes).ok_or("credit for bytes that it never got")?;
        Ok(())
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Lets peers send without waiting for receives: all that progress finds is buffered. Call it
    /// before any stream has bytes.
    pub fn credit_arrivals(&mut self) {
        self.state.credits_arrivals = true;
    }

    /// A failure to read the buffer ends the connection, since a stream can have no gap.
    pub fn send_stream(
        &mut self,
        stream: impl Into<StreamId>,
        buffer: P::Buffer,
        token: C::Token,
    ) -> Result<Started> {
        let StreamId { peer: id, number } = stream.into();
        self.open_for_sending(id)?;
        self.state.peers[id].traffic.stream_sends.add(buffer.length());
        let handle = self.state.add_send(Send::new(
            id,
            number.into(),
            None,
            buffer,
            token,
            Stage::Streaming,
        ));
        self.state.peers.enlist(id).stream.get_or_insert_default().sends.push_back(handle);
        self.flush_stream(id);
        Ok(Started::Pending(OperationId::Matched))
    }

    pub(super) fn flush_stream(&mut self, id: PeerId) -> bool {
        let mut worked = false;
        while let Peer { stream: Some(stream), endpoint, .. } = &mut self.state.peers[id]
            && stream.can_send()
        {
            let mut path = self.transports.path(id, endpoint);
            let handle = stream.sends[0];
            let Send { source, key, fence, .. } =
                self.state.sends.get_mut(handle).expect("a stream's send is not cancelled");
            let (start, length) = (source.sent, source.buffer.length());
            let end = length.min(start + STREAM_WINDOW - stream.ahead);
            if self.state.origin.holds_back(*fence)
                || start < end && !source.stream(&mut path, (BYTES, key.low), end)
            {
                break;
            }
            stream.ahead += source.sent - start;
            worked = true;
            if source.sent == length {
                stream.sends.pop_front();
                self.state.finish_send(handle.slot(), None);
            }
        }
        worked
    }

    /// Drops an inbound stream's bytes, now and from now on. It must have no pending receive.
    pub fn close_stream(&mut self, id: StreamId) -> Result<()> {
        self.state.peers.endpoint(id.peer)?;
        let dropped = self.state.peers[id.peer].stream.get_or_insert_default().close(id.number);
        self.state.account(id, 0, dropped);
        Ok(())
    }

    pub fn stream_length(&self, id: impl Into<StreamId>) -> usize {
        let StreamId { peer, number } = id.into();
        let stream = self.state.peers.get(peer).and_then(|peer| peer.stream.as_ref());
        stream.and_then(|stream| stream.inbound.get(&number)).map_or(0, |it| it.bytes.len())
    }

    /// What a lost peer had sent can still be read.
    pub fn receive_stream(
        &mut self,
        id: impl Into<StreamId>,
        buffer: P::Buffer,
        fully: bool,
        token: C::Token,
    ) -> Result<Started> {
        let id @ StreamId { peer, .. } = id.into();
        let opened = self.open(peer);
        if self.stream_length(id) == 0 {
            opened.clone()?;
        }
        let mut reading =
            Reading { peer, writer: Writer::new(Receive { buffer, token }), filled: 0, fully };
        let bytes = &mut self.state.inbound(id).bytes;
        let (front, back) = bytes.as_slices();
        let taken = reading.take(front.into()) + reading.take(back.into());
        bytes.drain(..taken);
        if bytes.is_empty() {
            bytes.shrink_to(4096);
        }
        self.state.account(id, 0, taken);
        self.flush_control(peer);
        if reading.is_satisfied() || opened.is_err() {
            let error = opened.err().filter(|_| !reading.is_satisfied()).map(|error| error.kind());
            let envelope = reading.envelope();
            let (receive, outcome) = reading.writer.finish(envelope, error);
            return Ok(self.state.conclude(receive, outcome));
        }
        let handle = self.state.readings.push(reading);
        self.state.inbound(id).receives.push_back(handle);
        Ok(Started::Pending(OperationId::StreamReceive(handle)))
    }
}
