//! A stream of bytes each way between two peers, beside their messages.
//!
//! A sender may be one window ahead of what the receiver's caller has taken, so a stream that is
//! not read holds up nothing else.

use super::inbound::Handled;
use super::peer::Control;
use super::receive::{Receive, Writer};
use super::send::{Send, Stage};
use super::{Engine, Started, State, Ticket};
use crate::base::{Envelope, ErrorKind, Handle, Key, PeerId, RawSpan, Result};
use crate::fabric::{Buffer, Completions, Fabric};
use crate::wire::frame::{BYTES, CREDIT, STREAM_WINDOW};
use std::collections::VecDeque;

#[derive(Default)]
pub struct Stream {
    sends: VecDeque<Handle>,
    /// Sent, and not yet credited.
    ahead: usize,
    receives: VecDeque<Handle>,
    /// What no receive has taken.
    bytes: VecDeque<u8>,
    /// Taken, and not yet credited.
    taken: usize,
}

impl Stream {
    pub fn can_send(&self) -> bool {
        !self.sends.is_empty() && self.ahead < STREAM_WINDOW
    }

    /// What can still be read of a lost peer.
    pub fn into_remains(self) -> Box<Self> {
        Box::new(Self { bytes: self.bytes, ..Self::default() })
    }

    pub fn has_bytes(&self) -> bool {
        !self.bytes.is_empty()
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
    fn stream(&mut self, id: PeerId) -> &mut Stream {
        self.peers[id].stream.get_or_insert_default()
    }

    fn note_taken(&mut self, id: PeerId, bytes: usize) {
        let stream = self.stream(id);
        stream.taken += bytes;
        if stream.taken >= STREAM_WINDOW / 4 {
            let credit = std::mem::take(&mut stream.taken);
            self.peers.tell(id, Control::words(CREDIT, credit as u64, 0));
        }
    }

    /// The result's length is what the buffer holds, whatever the error.
    pub(super) fn finish_reading(&mut self, slot: u32, error: Option<ErrorKind>) {
        let reading = self.readings.remove(slot);
        let envelope = reading.envelope();
        let (receive, outcome) = reading.writer.finish(envelope, error);
        self.release(receive, outcome);
    }

    pub(super) fn stream_bytes(&mut self, id: PeerId, mut data: RawSpan, damaged: bool) -> Handled {
        let stream = self.stream(id);
        if damaged {
            return Err("a stream with a gap, since its device failed a copy");
        } else if stream.bytes.len() + stream.taken + data.len() > STREAM_WINDOW {
            return Err("more of a stream than it may");
        }
        while let Some(&handle) = self.stream(id).receives.front().filter(|_| !data.is_empty()) {
            // A receive that was cancelled leaves its handle behind.
            if let Some(reading) = self.readings.get_mut(handle) {
                let (taken, satisfied) = (reading.take(data), reading.is_satisfied());
                data = data.part(taken..data.len());
                self.note_taken(id, taken);
                if !satisfied {
                    break;
                }
                self.finish_reading(handle.slot(), None);
            }
            self.stream(id).receives.pop_front();
        }
        self.stream(id).bytes.extend(data.to_vec());
        Ok(())
    }

    pub(super) fn stream_credit(&mut self, id: PeerId, bytes: usize) -> Handled {
        let stream = self.peers.enlist(id).stream.get_or_insert_default();
        stream.ahead =
            stream.ahead.checked_sub(bytes).ok_or("credit for bytes that it never got")?;
        Ok(())
    }
}

impl<F: Fabric, C: Completions> Engine<F, C> {
    /// A failure to read the buffer ends the connection, since a stream can have no gap.
    pub fn send_stream(
        &mut self,
        id: PeerId,
        buffer: F::Buffer,
        token: C::Token,
    ) -> Result<Started> {
        self.open_for_sending(id)?;
        self.state.peers[id].traffic.stream_sends.add(buffer.length());
        let handle = self.state.add_send(Send::new(
            id,
            Key::default(),
            None,
            buffer,
            token,
            Stage::Streaming,
        ));
        self.state.peers.enlist(id).stream.get_or_insert_default().sends.push_back(handle);
        self.flush_stream(id);
        Ok(Started::Pending(Ticket::Matched))
    }

    pub(super) fn flush_stream(&mut self, id: PeerId) -> bool {
        let mut worked = false;
        while let Some(stream) =
            self.state.peers[id].stream.as_mut().filter(|stream| stream.can_send())
        {
            let handle = stream.sends[0];
            let source = &mut self
                .state
                .sends
                .get_mut(handle)
                .expect("a stream's send is not cancelled")
                .source;
            let (start, length) = (source.sent, source.buffer.length());
            let end = length.min(start + STREAM_WINDOW - stream.ahead);
            if start < end && !source.stream(&mut self.fabric, id, (BYTES, 0), end) {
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

    pub fn stream_length(&self, id: PeerId) -> usize {
        let stream = self.state.peers.get(id).and_then(|peer| peer.stream.as_ref());
        stream.map_or(0, |stream| stream.bytes.len())
    }

    /// What a lost peer had sent can still be read.
    pub fn receive_stream(
        &mut self,
        id: PeerId,
        buffer: F::Buffer,
        fully: bool,
        token: C::Token,
    ) -> Result<Started> {
        let opened = self.open(id);
        if !self
            .state
            .peers
            .get(id)
            .and_then(|peer| peer.stream.as_ref())
            .is_some_and(|stream| stream.has_bytes())
        {
            opened.clone()?;
        }
        let mut reading =
            Reading { peer: id, writer: Writer::new(Receive { buffer, token }), filled: 0, fully };
        let bytes = &mut self.state.stream(id).bytes;
        let (front, back) = bytes.as_slices();
        let taken = reading.take(front.into()) + reading.take(back.into());
        bytes.drain(..taken);
        if bytes.is_empty() {
            bytes.shrink_to(4096);
        }
        self.state.note_taken(id, taken);
        self.flush_control(id);
        if reading.is_satisfied() || opened.is_err() {
            let error = opened.err().filter(|_| !reading.is_satisfied()).map(|error| error.kind());
            let envelope = reading.envelope();
            let (receive, outcome) = reading.writer.finish(envelope, error);
            return Ok(self.state.conclude(receive, outcome));
        }
        let handle = self.state.readings.push(reading);
        self.state.stream(id).receives.push_back(handle);
        Ok(Started::Pending(Ticket::Reading(handle)))
    }
}
