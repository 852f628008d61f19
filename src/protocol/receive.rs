//! Receives and probes, as the caller starts them.

use super::arrival::{Arrival, Payload, Place};
use super::eager::Target;
use super::peer::Control;
use super::{Engine, OperationId, Started, State};
use crate::base::{
    Envelope, Error, ErrorKind, Handle, Key, Outcome, RawSpan, RawSpanMut, Result, Selector,
};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::wire::frame::{DONE, EAGER, REJECTED};

pub struct Receive<B, T> {
    pub buffer: B,
    pub token: T,
}

/// Copies a whole message into a buffer.
#[inline(always)]
pub fn fill(buffer: &mut impl Buffer, data: RawSpan) -> Option<ErrorKind> {
    let fits = data.len().min(buffer.length());
    match buffer.write(0, data.part(0..fits)) {
        Ok(()) => (fits < data.len()).then_some(ErrorKind::Truncated),
        Err(_) => Some(ErrorKind::Packing),
    }
}

/// A matched receive whose data comes in parts. It drops what does not fit.
pub struct Writer<B, T> {
    pub buffer: B,
    token: T,
    /// Packing failed on one side; the rest of the data is dropped.
    pub failed: bool,
}

impl<B: Buffer, T> Writer<B, T> {
    pub fn new(Receive { buffer, token }: Receive<B, T>) -> Self {
        Self { buffer, token, failed: false }
    }

    pub fn write(&mut self, offset: usize, data: RawSpan) {
        let fits = data.len().min(self.buffer.length().saturating_sub(offset));
        if fits > 0 && !self.failed {
            self.failed = self.buffer.write(offset, data.part(0..fits)).is_err();
        }
    }

    /// As many of these bytes as fit, in place, if that is any.
    pub fn window(&mut self, offset: usize, most: usize) -> Option<RawSpanMut<'_>> {
        let fits = most.min(self.buffer.length().saturating_sub(offset));
        (fits > 0 && !self.failed).then(|| self.buffer.window(offset..offset + fits))?
    }

    pub fn finish(self, envelope: Envelope, error: Option<ErrorKind>) -> (Receive<B, T>, Outcome) {
        let error = error
            .or(self.failed.then_some(ErrorKind::Packing))
            .or((envelope.length > self.buffer.length()).then_some(ErrorKind::Truncated));
        (Receive { buffer: self.buffer, token: self.token }, Outcome::of(envelope, error))
    }
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    #[inline(always)]
    fn deliver(
        &mut self,
        (envelope, mut arrival): (Envelope, Arrival),
        mut receive: Receive<B, C::Token>,
    ) -> Started {
        self.refund(envelope.peer, arrival.charge(envelope.length));
        let error = match (&mut arrival.payload, arrival.send) {
            (Payload::Small(bytes), _) => {
                fill(&mut receive.buffer, (&bytes.0[..envelope.length]).into())
            }
            (Payload::Large(bytes), _) => fill(&mut receive.buffer, (&*bytes).into()),
            (Payload::Broken(error), _) => Some(*error),
            (&mut Payload::Arriving(assembly), _) => {
                self.redirect_assembly(assembly, receive);
                return Started::Pending(OperationId::Matched);
            }
            (Payload::Offered(source, _), Some(send)) if self.peers.is_alive(envelope.peer) => {
                self.match_offer(envelope, send, std::mem::take(source), receive);
                return Started::Pending(OperationId::Matched);
            }
            (Payload::Offered(..), _) => {
                match self.peers.get(envelope.peer).and_then(|peer| peer.endpoint.loss()) {
                    Some(cause) => Some(cause.kind()),
                    _ => Some(ErrorKind::PeerLost),
                }
            }
        };
        if let Some(send) = arrival.send {
            self.peers.tell(envelope.peer, Control::words(DONE, send.bits(), 0));
        }
        self.spares.keep(arrival.payload);
        self.conclude(receive, Outcome::of(envelope, error))
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    #[inline(always)]
    pub fn receive(
        &mut self,
        selector: &Selector,
        buffer: P::Buffer,
        token: C::Token,
    ) -> Result<Started> {
        if let Some(slot) = self.state.unexpected.find(selector) {
            return Ok(self.receive_unexpected(slot, Receive { buffer, token }));
        }
        if let Some(source) = selector.source {
            self.open(source)?;
        }
        let handle = self.state.posted.push(selector, Receive { buffer, token });
        Ok(Started::Pending(OperationId::Receive(handle)))
    }

    /// The fast path of a receive: posts it where there is nothing to match, connect or allocate.
    #[inline(always)]
    pub fn try_post(
        &mut self,
        selector: &Selector,
        buffer: impl Into<P::Buffer>,
        token: C::Token,
    ) -> Option<OperationId> {
        if !(self.has_nothing_for(selector) && self.state.posted.has_room()) {
            return None;
        }
        let receive = Receive { buffer: buffer.into(), token };
        Some(OperationId::Receive(self.state.posted.push(selector, receive)))
    }

    #[inline(never)]
    fn receive_unexpected(&mut self, slot: u32, receive: Receive<P::Buffer, C::Token>) -> Started {
        let message = self.state.unexpected.remove(slot);
        self.deliver(message, receive)
    }

    /// Answers the sender before returning, since the caller may now go off to compute.
    #[inline(always)]
    fn deliver(
        &mut self,
        message: (Envelope, Arrival),
        receive: Receive<P::Buffer, C::Token>,
    ) -> Started {
        let (source, answer) = (message.0.peer, message.1.send.is_some());
        let started = self.state.deliver(message, receive);
        if answer && self.open(source).is_ok() {
            self.start_pulls(source);
            self.flush_control(source);
        }
        started
    }

    /// The fast path of a blocking receive: [`Self::receive_kept`], or else the named peer's next
    /// frame, in place, if it is a whole message that this receive would be given anyway.
    /// Writing `buffer` must not fail.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        selector: &Selector,
        buffer: &mut impl Buffer,
        spins: u32,
    ) -> Option<Outcome> {
        if !self.state.unexpected.is_empty() {
            return self.receive_kept(selector, buffer);
        }
        let (state, peer) = (&self.state, selector.source?);
        if !(state.posted.is_empty() && state.peers.busy.is_empty()) {
            return None;
        }
        self.transports.take_next(
            peer,
            buffer.length(),
            spins,
            #[inline(always)]
            |head, data| {
                let key = Key::new(head.words[0], head.words[1]);
                let wanted = head.kind == EAGER
                    && selector.accepts_key(key)
                    && data.len() <= buffer.length();
                (wanted && buffer.write(0, data).is_ok())
                    .then_some(Outcome::of(Envelope { key, peer, length: data.len() }, None))
            },
        )
    }

    /// Receives a message that has arrived, if it is whole, fits, and needs no answer. Otherwise
    /// changes nothing. Writing `buffer` must not fail.
    #[inline(always)]
    fn receive_kept(&mut self, selector: &Selector, buffer: &mut impl Buffer) -> Option<Outcome> {
        let slot = self.state.unexpected.find(selector)?;
        let &(envelope, ref arrival) = self.state.unexpected.at(slot)?;
        let data = match &arrival.payload {
            Payload::Small(bytes) => bytes.0.get(..envelope.length)?,
            Payload::Large(bytes) => bytes,
            _ => return None,
        };
        if arrival.send.is_some() || data.len() > buffer.length() {
            return None;
        }
        buffer.write(0, data.into()).ok()?;
        let charge = arrival.charge(envelope.length);
        if matches!(arrival.payload, Payload::Small(_)) {
            // It owns nothing, and moving it out would cost more than the copy above.
            std::mem::forget(self.state.unexpected.remove(slot));
        } else {
            let (_, arrival) = self.state.unexpected.remove(slot);
            self.state.spares.keep(arrival.payload);
        }
        self.state.refund(envelope.peer, charge);
        Some(Outcome::of(envelope, None))
    }

    /// Whether it is plain at a glance that a probe would find nothing, and not fail.
    #[inline(always)]
    pub fn has_nothing_for(&self, selector: &Selector) -> bool {
        self.state.unexpected.is_empty()
            && selector.source.is_none_or(|source| self.state.peers.is_open(source))
    }

    /// Fails only where no such message has arrived and none can any more.
    fn find(&mut self, selector: &Selector) -> Result<Option<u32>> {
        let found = self.state.unexpected.find(selector);
        self.state.deferred.note_probe(selector, found.is_some());
        match (found, selector.source) {
            (None, Some(source)) => self.open(source).map(|()| None),
            (found, _) => Ok(found),
        }
    }

    pub fn probe(&mut self, selector: &Selector) -> Result<Option<Envelope>> {
        Ok(self.find(selector)?.and_then(|slot| self.state.unexpected.envelope(slot)))
    }

    /// Takes a message out of matching, for [`Self::mrecv`].
    pub fn mprobe(&mut self, selector: &Selector) -> Result<Option<(Envelope, Handle)>> {
        Ok(self.find(selector)?.map(|slot| {
            let (envelope, arrival) = self.state.unexpected.remove(slot);
            let handle = self.state.claimed.push((envelope, arrival));
            match self.state.claimed[handle].1.payload {
                Payload::Arriving(assembly) => {
                    self.state.assemblies[assembly].target.move_to(Place::Claimed(handle))
                }
                _ => self.state.defer(Place::Claimed(handle)),
            }
            (envelope, handle)
        }))
    }

    pub fn mrecv(
        &mut self,
        message: Handle,
        buffer: P::Buffer,
        token: C::Token,
    ) -> Result<Started> {
        let message = self.take_claimed(message)?;
        Ok(self.deliver(message, Receive { buffer, token }))
    }

    fn take_claimed(&mut self, message: Handle) -> Result<(Envelope, Arrival)> {
        self.state.claimed.take(message).ok_or_else(|| {
            Error::invalid("the message was received already, or is not this worker's")
        })
    }

    /// Drops a claimed message. A sender that still waits for an answer is told the reason.
    pub fn reject(&mut self, message: Handle, reason: u64) -> Result<()> {
        let (envelope, arrival) = self.take_claimed(message)?;
        self.state.refund(envelope.peer, arrival.charge(envelope.length));
        if let Payload::Arriving(assembly) = arrival.payload {
            self.state.assemblies[assembly].target = Target::Dropped;
        } else if let Some(send) = arrival.send.filter(|_| self.open(envelope.peer).is_ok()) {
            self.state.peers.tell(envelope.peer, Control::words(REJECTED, send.bits(), reason));
            self.flush_control(envelope.peer);
        }
        Ok(())
    }

    /// Fills a buffer as a message of these bytes would. That may take a device's time.
    pub fn receive_copy(
        &mut self,
        bytes: &[u8],
        mut buffer: P::Buffer,
        token: C::Token,
    ) -> Started {
        let error = fill(&mut buffer, bytes.into());
        let outcome = Outcome { key: Key::default(), peer: None, length: bytes.len(), error };
        self.state.conclude(Receive { buffer, token }, outcome)
    }

    /// Asks for an operation to end early. It completes either way, as cancelled or as usual.
    pub fn cancel(&mut self, ticket: OperationId) {
        match ticket {
            OperationId::Receive(handle) => {
                if let Some((selector, receive)) = self.state.posted.take(handle) {
                    self.state.deferred.note_cancelled(&selector);
                    let outcome = Outcome::unmatched(&selector, ErrorKind::Cancelled);
                    self.state.completions.complete(receive.token, outcome);
                }
            }
            OperationId::Send(handle) => self.cancel_send(handle),
            OperationId::StreamReceive(handle) => {
                if self.state.readings.get_mut(handle).is_some() {
                    self.state.finish_reading(handle.slot(), Some(ErrorKind::Cancelled));
                }
            }
            OperationId::Flush(handle) => self.state.cancel_flush(handle),
            OperationId::Matched => {}
        }
    }
}
