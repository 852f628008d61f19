//! Sends and receives on streams, as the caller starts them.

use super::receives::{Receive, StreamId};
use crate::base::{PeerId, Result};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::completion::{Completions, OperationId, Request, Started};
use crate::protocol::engine::Engine;
use crate::protocol::peer::Peer;
use crate::protocol::sends::{Send, Stage};
use crate::protocol::state::State;
use crate::wire::frame::{STREAM, STREAM_WINDOW};

/// A stream that has been read to its end keeps room for this many bytes.
const IDLE_CAPACITY: usize = 4096;

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Lets peers send without waiting for receives: all that progress finds is buffered. Call it
    /// before any stream has bytes.
    pub fn credit_arrivals(&mut self) {
        self.state.streams.credits_arrivals = true;
    }

    /// A failure to read the buffer ends the connection, since a stream can have no gap.
    pub fn send_stream(
        &mut self,
        stream: impl Into<StreamId>,
        buffer: P::Buffer,
        token: C::Token,
    ) -> Result<Started> {
        let StreamId { peer, number } = stream.into();
        self.open_for_sending(peer)?;
        let State { peers, sends, .. } = &mut self.state;
        peers[peer].traffic.stream_sends.add(buffer.length());
        let request = Request { buffer, completion: token.into() };
        let handle = sends.add(peers, Send::new(peer, number.into(), request, Stage::Streaming));
        peers.enlist(peer).stream.get_or_insert_default().sends.push_back(handle);
        self.flush_stream(peer);
        Ok(Started::Pending(OperationId::Matched))
    }

    /// Sends as much as the window and the transport take, and returns whether anything left.
    pub(in crate::protocol) fn flush_stream(&mut self, id: PeerId) -> bool {
        let State { peers, sends, completions, .. } = &mut self.state;
        let mut worked = false;
        while let Peer { stream: Some(streams), endpoint, flow, .. } = &mut peers[id]
            && streams.can_send()
        {
            let handle = streams.sends[0];
            let Send { source, key, fences, .. } =
                sends.get_mut(handle).expect("a stream's send is not cancelled");
            let (start, length) = (source.sent, source.buffer.length());
            let end = length.min(start + STREAM_WINDOW - streams.in_flight);
            let path = &mut self.transports.path(id, endpoint);
            if flow.is_fenced(*fences)
                || start < end && !source.send_fragment(path, STREAM, key.low, end)
            {
                break;
            }
            streams.in_flight += source.sent - start;
            worked = true;
            if source.sent == length {
                streams.sends.pop_front();
                completions.finish(sends.end(peers, handle.slot(), None));
            }
        }
        worked
    }

    /// Drops an inbound stream's bytes, now and from now on. It must have no pending receive.
    pub fn close_stream(&mut self, id: StreamId) -> Result<()> {
        let peer = self.state.peers.make_row(id.peer)?;
        let dropped = peer.stream.get_or_insert_default().close(id.number);
        self.state.streams.account(&mut self.state.peers, id, 0, dropped);
        Ok(())
    }

    /// How many bytes of a stream have arrived and have not been received.
    pub fn stream_length(&self, id: impl Into<StreamId>) -> usize {
        let StreamId { peer, number } = id.into();
        let Some(Peer { stream: Some(streams), .. }) = self.state.peers.get(peer) else { return 0 };
        streams.inbound.get(&number).map_or(0, |inbound| inbound.bytes.len())
    }

    /// Completes once it has any bytes, or if it `waits_for_all` once the buffer is full. What a
    /// lost peer had sent can still be read.
    pub fn receive_stream(
        &mut self,
        id: impl Into<StreamId>,
        buffer: P::Buffer,
        waits_for_all: bool,
        token: C::Token,
    ) -> Result<Started> {
        let id: StreamId = id.into();
        let failure = match self.open(id.peer) {
            Err(error) if self.stream_length(id) == 0 => return Err(error),
            opened => opened.err().map(|error| error.kind()),
        };
        let request = Request { buffer, completion: token.into() };
        let mut receive = Receive::new(id.peer, request, waits_for_all);
        let State { peers, streams, completions, .. } = &mut self.state;
        let inbound =
            peers[id.peer].stream.get_or_insert_default().inbound.entry(id.number).or_default();
        let (front, back) = inbound.bytes.as_slices();
        let taken = receive.take(front.into()) + receive.take(back.into());
        inbound.bytes.drain(..taken);
        if inbound.bytes.is_empty() {
            inbound.bytes.shrink_to(IDLE_CAPACITY);
        }
        let started = if receive.is_satisfied() {
            completions.finish_at_start(receive.end(None))
        } else if failure.is_some() {
            completions.finish_at_start(receive.end(failure))
        } else {
            let handle = streams.receives.push(receive);
            inbound.receives.push_back(handle);
            Started::Pending(OperationId::StreamReceive(handle))
        };
        streams.account(peers, id, 0, taken);
        self.flush_control(id.peer);
        Ok(started)
    }
}
