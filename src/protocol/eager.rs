//! The receiving end of a message that comes in pieces, whether or not it has a receive.
//!
//! A peer sends one eager message at a time, and its pieces name no assembly. Those of an offer that
//! is being buffered do.

use super::State;
use super::arrival::{Arrival, Payload, Place};
use super::inbound::Handled;
use super::receive::{Receive, Writer};
use crate::base::{Envelope, ErrorKind, Handle, PeerId, RawSpan, RawSpanMut};
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::wire::frame::LONGEST_EAGER;

pub enum Target<B, T> {
    Held(Place, Vec<u8>),
    Receive(Writer<B, T>),
    /// The caller rejected the message.
    Dropped,
}

impl<B, T> Target<B, T> {
    /// The arriving message moved to another queue.
    pub fn move_to(&mut self, to: Place) {
        if let Self::Held(place, _) = self {
            *place = to;
        }
    }
}

pub struct Assembly<B, T> {
    pub envelope: Envelope,
    received: usize,
    /// The sender could not pack all of it.
    damaged: bool,
    pub target: Target<B, T>,
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    pub(super) fn begin(&mut self, envelope: Envelope) {
        let assembly = match self.posted.take_match(envelope.key, envelope.peer) {
            Some(receive) => self.assemble(envelope, Target::Receive(Writer::new(receive))),
            None => {
                let handle = self.keep(envelope, Arrival::BEGUN);
                self.assemble_at(Place::Unexpected(handle))
            }
        };
        self.peers[envelope.peer].assembly = Some(assembly);
    }

    /// Starts to collect the data of a message that has no receive.
    pub(super) fn assemble_at(&mut self, place: Place) -> Handle {
        let envelope = self.arrival_at(place).expect("the message is kept").0;
        // A longer message gets its memory as its data comes, and not on the peer's word.
        let bytes = self.spares.take(envelope.length.min(LONGEST_EAGER));
        let assembly = self.assemble(envelope, Target::Held(place, bytes));
        self.arrival_at(place).expect("the message is kept").1.payload =
            Payload::Arriving(assembly);
        assembly
    }

    fn assemble(&mut self, envelope: Envelope, target: Target<B, C::Token>) -> Handle {
        self.assemblies.push(Assembly { envelope, received: 0, damaged: false, target })
    }

    /// The assembly that the first word of a peer's piece names.
    fn named_assembly(&self, source: PeerId, word: u64) -> Option<Handle> {
        let handle = Handle::from_bits(word).or(self.peers[source].assembly)?;
        self.assemblies.get(handle).filter(|it| it.envelope.peer == source).map(|_| handle)
    }

    /// Returns whether the piece completed a receive.
    pub(super) fn piece(
        &mut self,
        source: PeerId,
        word: u64,
        data: RawSpan,
        damaged: bool,
    ) -> Handled<bool> {
        let handle = self.named_assembly(source, word).ok_or("a piece of no message")?;
        let assembly = &mut self.assemblies[handle];
        if data.len() > assembly.envelope.length - assembly.received {
            return Err("more data than it announced");
        }
        assembly.damaged |= damaged;
        match &mut assembly.target {
            _ if assembly.damaged => {}
            Target::Held(_, bytes) => data.append_to(bytes),
            Target::Receive(writer) => writer.write(assembly.received, data),
            Target::Dropped => {}
        }
        assembly.received += data.len();
        let error = assembly.damaged.then_some(ErrorKind::Packing);
        Ok(assembly.received == assembly.envelope.length && self.end_assembly(handle.slot(), error))
    }

    /// Has `read` put the next piece straight into the receive's buffer, if it can.
    pub(super) fn land_piece(
        &mut self,
        source: PeerId,
        word: u64,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<()> {
        let handle = self.named_assembly(source, word)?;
        let assembly = self.assemblies.get_mut(handle).filter(|assembly| !assembly.damaged)?;
        let Target::Receive(writer) = &mut assembly.target else { return None };
        let left = assembly.envelope.length - assembly.received;
        assembly.received += read(writer.window(assembly.received, most.min(left))?);
        if assembly.received == assembly.envelope.length {
            self.end_assembly(handle.slot(), None);
        }
        Some(())
    }

    /// Returns whether that completed a receive.
    pub(super) fn end_assembly(&mut self, slot: u32, error: Option<ErrorKind>) -> bool {
        let Assembly { envelope, target, .. } = self.assemblies.remove(slot);
        self.peers[envelope.peer].assembly.take_if(|current| current.slot() == slot);
        match target {
            Target::Receive(writer) => {
                let (receive, outcome) = writer.finish(envelope, error);
                self.release(receive, outcome);
                return true;
            }
            Target::Held(place, bytes) => {
                let (_, arrival) = self.arrival_at(place).expect("an assembly follows its message");
                arrival.payload = error.map_or(Payload::Large(bytes), Payload::Broken);
            }
            Target::Dropped => {}
        }
        false
    }

    /// The arriving message was matched: the rest goes straight to the receive.
    pub(super) fn redirect_assembly(&mut self, assembly: Handle, receive: Receive<B, C::Token>) {
        let (target, mut writer) = (&mut self.assemblies[assembly].target, Writer::new(receive));
        if let Target::Held(_, bytes) = target {
            writer.write(0, (&*bytes).into());
        }
        *target = Target::Receive(writer);
    }
}
