//! Receives and probes, as the caller starts them.

use super::message::{Destination, Payload, Place};
use super::queues::Entry;
use crate::base::{Envelope, Error, ErrorKind, Handle, Key, Outcome, PeerId, Result, Selector};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::completion::{Completions, Ended, OperationId, Request, Started};
use crate::protocol::engine::Engine;
use crate::protocol::flow::Control;
use crate::protocol::state::State;
use crate::protocol::writer::fill;
use crate::wire::frame::{EAGER, REJECTED};

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Receives at once a whole message that fits and needs no answer: an unexpected one, or else
    /// the named peer's next frame, for which it looks up to `spins` times more. Otherwise it
    /// changes nothing. Writing `buffer` must not fail.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        selector: &Selector,
        buffer: &mut impl Buffer,
        spins: u32,
    ) -> Option<Outcome> {
        if !self.state.tags.unexpected.is_empty() {
            if let Some(slot) = self.state.tags.unexpected.find(selector) {
                return self.try_deliver(slot, buffer);
            } else if self.has_deferred() {
                // The test for starvation counts only the receives that pass through a queue.
                return None;
            }
        }
        let peer = selector.source?;
        if self.state.tags.has_posted() || !self.state.peers.busy().is_empty() {
            return None;
        }
        self.transports.take_next(
            peer,
            buffer.length(),
            spins,
            #[inline(always)]
            |head, data| {
                let key = head.key();
                let is_wanted = head.kind == EAGER
                    && selector.accepts_key(key)
                    && data.len() <= buffer.length();
                (is_wanted && buffer.write(0, data).is_ok())
                    .then_some(Outcome::of(Envelope { key, peer, length: data.len() }, None))
            },
        )
    }

    /// Posts a receive where there is nothing to match, to connect or to allocate. Otherwise it
    /// changes nothing.
    #[inline(always)]
    pub fn try_post(
        &mut self,
        selector: &Selector,
        buffer: impl Into<P::Buffer>,
        token: C::Token,
    ) -> Option<OperationId> {
        if !(self.has_nothing_from(selector.source) && self.state.tags.posted.has_room()) {
            return None;
        }
        Some(self.post(selector, Request { buffer: buffer.into(), completion: token.into() }))
    }

    #[inline(always)]
    fn post(&mut self, selector: &Selector, receive: Request<P::Buffer, C::Token>) -> OperationId {
        OperationId::Receive(self.state.tags.posted.push(selector, receive))
    }

    #[inline(always)]
    pub fn receive(
        &mut self,
        selector: &Selector,
        buffer: P::Buffer,
        token: C::Token,
    ) -> Result<Started> {
        self.start_receive(selector, Request { buffer, completion: token.into() })
    }

    /// Like [`Self::receive`], for the caller or for a protocol.
    #[inline(always)]
    pub(in crate::protocol) fn start_receive(
        &mut self,
        selector: &Selector,
        receive: Request<P::Buffer, C::Token>,
    ) -> Result<Started> {
        if let Some(slot) = self.state.tags.unexpected.find(selector) {
            return Ok(self.receive_unexpected(slot, receive));
        } else if let Some(source) = selector.source {
            self.open(source)?;
        }
        Ok(Started::Pending(self.post(selector, receive)))
    }

    #[inline(never)]
    fn receive_unexpected(
        &mut self,
        slot: u32,
        mut receive: Request<P::Buffer, C::Token>,
    ) -> Started {
        if receive.buffer.address().is_some()
            && let Some(outcome) = self.try_deliver(slot, &mut receive.buffer)
        {
            return Started::Done(outcome);
        }
        let entry = self.state.tags.unexpected.remove(slot);
        self.deliver(entry, receive)
    }

    /// Copies an unexpected message out, if it is whole, fits and needs no answer.
    #[inline(always)]
    fn try_deliver(&mut self, slot: u32, buffer: &mut impl Buffer) -> Option<Outcome> {
        let State { tags, peers, .. } = &mut self.state;
        let &Entry { envelope, ref message } = tags.unexpected.queue().at(slot)?;
        let data = match &message.payload {
            Payload::Inline(bytes) => bytes.0.get(..envelope.length)?,
            Payload::Heap(bytes) => bytes,
            _ => return None,
        };
        if message.send.is_some() || data.len() > buffer.length() {
            return None;
        }
        buffer.write(0, data.into()).ok()?;
        let charge = message.charge(envelope.length);
        if matches!(message.payload, Payload::Inline(_)) {
            // It owns nothing, and moving it out would cost more than the copy above.
            std::mem::forget(tags.unexpected.remove(slot));
        } else {
            tags.spares.recycle(tags.unexpected.remove(slot).message.payload);
        }
        tags.budget.refund(peers, envelope.peer, charge);
        Some(Outcome::of(envelope, None))
    }

    /// Gives a message that has left its queue to a receive.
    fn deliver(&mut self, entry: Entry, mut receive: Request<P::Buffer, C::Token>) -> Started {
        let State { tags, peers, rendezvous, completions, .. } = &mut self.state;
        tags.refund(peers, &entry);
        let Entry { envelope, message } = entry;
        let buffer = &mut receive.buffer;
        let error = match (message.payload, message.send) {
            (Payload::Inline(bytes), _) => fill(buffer, (&bytes.0[..envelope.length]).into()),
            (Payload::Heap(bytes), _) => {
                let error = fill(buffer, (&bytes).into());
                tags.spares.recycle(Payload::Heap(bytes));
                error
            }
            (Payload::Broken(error), _) => Some(error),
            (Payload::Arriving(assembly), _) => {
                tags.redirect_assembly(assembly, receive);
                return Started::Pending(OperationId::Matched);
            }
            (Payload::Rts(offer, _), Some(send)) if peers.is_alive(envelope.peer) => {
                rendezvous.start_receive(peers, envelope, send, offer, receive);
                // The CTS leaves before this returns, since the caller may go off to compute.
                self.answer_matched(envelope.peer);
                self.flush_control(envelope.peer);
                return Started::Pending(OperationId::Matched);
            }
            (Payload::Rts(..), None) => Some(ErrorKind::Closed),
            (Payload::Rts(..), _) => {
                let loss = peers.get(envelope.peer).and_then(|peer| peer.endpoint.loss());
                Some(loss.map_or(ErrorKind::PeerLost, Error::kind))
            }
        };
        let started = completions.finish_at_start(receive.end(envelope, error));
        if let Some(send) = message.send {
            self.answer_now(envelope, Control::fin(send));
        }
        started
    }

    /// Answers a message's sender without waiting for the next progress call.
    fn answer_now(&mut self, envelope: Envelope, answer: Control) {
        if self.state.peers.is_alive(envelope.peer) {
            self.state.peers.send_control(envelope.peer, answer);
            self.flush_control(envelope.peer);
        }
    }

    /// Whether it is known without a search that a probe would find nothing, and not fail.
    #[inline(always)]
    pub fn has_nothing_from(&self, source: Option<PeerId>) -> bool {
        self.state.tags.unexpected.is_empty()
            && source.is_none_or(|source| self.state.peers.is_open(source))
    }

    /// Fails only where no such message has arrived and none can any more.
    fn find_unexpected(&mut self, selector: &Selector) -> Result<Option<u32>> {
        let found = self.state.tags.unexpected.find(selector);
        if self.has_deferred() {
            self.state.tags.starvation.note_probe(selector, found.is_some());
        }
        if let (None, Some(source)) = (found, selector.source) {
            self.open(source)?;
        }
        Ok(found)
    }

    pub fn probe(&mut self, selector: &Selector) -> Result<Option<Envelope>> {
        let Some(slot) = self.find_unexpected(selector)? else { return Ok(None) };
        Ok(self.state.tags.unexpected.queue().at(slot).map(|entry| entry.envelope))
    }

    /// Like [`Self::probe`], and takes the message out of matching, for [`Self::mrecv`].
    pub fn mprobe(&mut self, selector: &Selector) -> Result<Option<(Envelope, Handle)>> {
        let Some(slot) = self.find_unexpected(selector)? else { return Ok(None) };
        let State { tags, peers, .. } = &mut self.state;
        let handle = tags.probed.push(tags.unexpected.remove(slot));
        if let Payload::Arriving(assembly) = tags.probed[handle].message.payload
            && let Destination::Buffer { place, .. } = &mut tags.assemblies[assembly].destination
        {
            *place = Place::Probed(handle);
        }
        tags.defer(peers, Place::Probed(handle));
        Ok(Some((tags.probed[handle].envelope, handle)))
    }

    /// Receives a message that an mprobe has taken, or the payload of an active message.
    pub fn mrecv(
        &mut self,
        message: Handle,
        buffer: P::Buffer,
        token: C::Token,
    ) -> Result<Started> {
        self.start_mrecv(message, Request { buffer, completion: token.into() })
    }

    /// Like [`Self::mrecv`], for the caller or for a protocol.
    pub(in crate::protocol) fn start_mrecv(
        &mut self,
        message: Handle,
        receive: Request<P::Buffer, C::Token>,
    ) -> Result<Started> {
        let entry = self.take_probed(message)?;
        Ok(self.deliver(entry, receive))
    }

    /// Drops such a message. A sender that still waits for an answer is told the reason.
    pub fn reject(&mut self, message: Handle, reason: u64) -> Result<()> {
        let entry = self.take_probed(message)?;
        self.state.tags.refund(&mut self.state.peers, &entry);
        if let Payload::Arriving(assembly) = entry.message.payload {
            self.state.tags.assemblies[assembly].destination = Destination::Nowhere;
        } else if let Some(send) = entry.message.send {
            self.answer_now(entry.envelope, Control::words(REJECTED, send.bits(), reason));
        }
        Ok(())
    }

    fn take_probed(&mut self, message: Handle) -> Result<Entry> {
        self.state.tags.probed.take(message).ok_or_else(|| {
            Error::invalid("the message was received already, or is not this worker's")
        })
    }

    /// Fills a buffer as a message of these bytes would. For a device buffer that takes time.
    pub fn receive_copy(
        &mut self,
        bytes: &[u8],
        mut buffer: P::Buffer,
        token: C::Token,
    ) -> Started {
        let error = fill(&mut buffer, bytes.into());
        let outcome = Outcome { key: Key::default(), peer: None, length: bytes.len(), error };
        let request = Request { buffer, completion: token.into() };
        self.state.completions.finish_at_start(Ended { request, outcome })
    }
}
