//! The receiving end of an eager message that comes in pieces.

use super::State;
use super::arrival::{Arrival, Payload};
use super::inbound::Handled;
use super::receive::{Receive, Writer};
use crate::base::{Envelope, ErrorKind, Handle, PeerId, RawSpan, RawSpanMut};
use crate::fabric::{Buffer, Completions};

/// The queue entry of a message that has no receive yet.
#[derive(Clone, Copy)]
pub enum Place {
    Unexpected(Handle),
    Claimed(Handle),
}

pub enum Target<B, T> {
    Held(Place, Vec<u8>),
    Receive(Writer<B, T>),
}

pub struct Assembly<B, T> {
    envelope: Envelope,
    received: usize,
    /// The sender could not pack all of it.
    damaged: bool,
    pub target: Target<B, T>,
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    pub(super) fn begin(&mut self, envelope: Envelope) {
        let target = match self.posted.take_match(envelope.key, envelope.peer) {
            Some(receive) => Target::Receive(Writer::new(receive)),
            None => {
                let handle =
                    self.keep(envelope, Arrival { payload: Payload::Arriving, send: None });
                Target::Held(Place::Unexpected(handle), self.spares.take(envelope.length))
            }
        };
        self.assemble(envelope, target);
    }

    /// Like [`Self::begin`], for a message that is claimed from the start.
    pub(super) fn begin_claimed(&mut self, envelope: Envelope, message: Handle) {
        let bytes = self.spares.take(envelope.length);
        self.assemble(envelope, Target::Held(Place::Claimed(message), bytes));
    }

    fn assemble(&mut self, envelope: Envelope, target: Target<B, C::Token>) {
        let assembly = Assembly { envelope, received: 0, damaged: false, target };
        self.peers[envelope.peer].assembly = Some(Box::new(assembly));
    }

    /// Returns whether the piece completed a receive.
    pub(super) fn piece(&mut self, source: PeerId, data: RawSpan, damaged: bool) -> Handled<bool> {
        let assembly = self.peers[source].assembly.as_mut().ok_or("a piece of no message")?;
        if data.len() > assembly.envelope.length - assembly.received {
            return Err("more data than it announced");
        }
        assembly.damaged |= damaged;
        match &mut assembly.target {
            _ if assembly.damaged => {}
            Target::Held(_, bytes) => data.append_to(bytes),
            Target::Receive(writer) => writer.write(assembly.received, data),
        }
        assembly.received += data.len();
        let error = assembly.damaged.then_some(ErrorKind::Packing);
        Ok(assembly.received == assembly.envelope.length && self.end_assembly(source, error))
    }

    /// Has `read` put the next piece straight into the receive's buffer, if it can.
    pub(super) fn land_piece(
        &mut self,
        source: PeerId,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<()> {
        let assembly = self.peers[source].assembly.as_mut().filter(|assembly| !assembly.damaged)?;
        let Target::Receive(writer) = &mut assembly.target else { return None };
        assembly.received +=
            read(writer.window(
                assembly.received,
                most.min(assembly.envelope.length - assembly.received),
            )?);
        if assembly.received == assembly.envelope.length {
            self.end_assembly(source, None);
        }
        Some(())
    }

    /// Returns whether that completed a receive.
    pub(super) fn end_assembly(&mut self, source: PeerId, error: Option<ErrorKind>) -> bool {
        let Some(assembly) = self.peers[source].assembly.take() else { return false };
        match assembly.target {
            Target::Receive(writer) => {
                let (receive, outcome) = writer.finish(assembly.envelope, error);
                self.release(receive, outcome);
                true
            }
            Target::Held(place, bytes) => {
                let entry = match place {
                    Place::Unexpected(handle) => self.unexpected.get_mut(handle),
                    Place::Claimed(handle) => self.claimed.get_mut(handle),
                };
                let (_, arrival) = entry.expect("an assembly follows its message");
                arrival.payload = error.map_or(Payload::Large(bytes), Payload::Broken);
                false
            }
        }
    }

    fn arriving_from(&mut self, source: PeerId) -> &mut Target<B, C::Token> {
        &mut self.peers[source].assembly.as_mut().expect("the message is arriving").target
    }

    /// The arriving message moved to another queue.
    pub(super) fn move_assembly(&mut self, source: PeerId, to: Place) {
        if let Target::Held(place, _) = self.arriving_from(source) {
            *place = to;
        }
    }

    /// The arriving message was matched: the rest goes straight to the receive.
    pub(super) fn redirect_assembly(&mut self, source: PeerId, receive: Receive<B, C::Token>) {
        let (target, mut writer) = (self.arriving_from(source), Writer::new(receive));
        if let Target::Held(_, bytes) = target {
            writer.write(0, (&*bytes).into());
        }
        *target = Target::Receive(writer);
    }
}
