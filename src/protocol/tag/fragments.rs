//! Assembles a message from its middle fragments, whether or not it has a receive.

use super::message::{Assembly, Destination, Payload, Place};
use super::queues::Tags;
use crate::base::{Envelope, ErrorKind, Handle, Outcome, PeerId, RawSpan, RawSpanMut};
use crate::memory::Buffer;
use crate::protocol::completion::{Completer, Completions, Request};
use crate::protocol::handled::Handled;
use crate::protocol::peer::Peers;
use crate::protocol::writer::Writer;
use crate::wire::frame::{Head, LONGEST_EAGER};

impl<B: Buffer, C: Completions> Tags<B, C> {
    pub(super) fn assemble(
        &mut self,
        envelope: Envelope,
        destination: Destination<B, C::Token>,
    ) -> Handle {
        self.assemblies.push(Assembly { envelope, received: 0, is_damaged: false, destination })
    }

    /// Starts to collect the data of a message that has no receive.
    pub(super) fn assemble_at(&mut self, place: Place) -> Handle {
        let envelope = self.entry_at(place).expect("the message is queued").envelope;
        // A longer message gets its memory as its data comes, and not on the peer's word.
        let bytes = self.spares.take(envelope.length.min(LONGEST_EAGER));
        let assembly =
            self.assemble(envelope, Destination::Buffer { place, bytes, completion: None });
        self.entry_at(place).expect("the message is queued").message.payload =
            Payload::Arriving(assembly);
        assembly
    }

    /// Sends the rest of a message that has just been matched straight to its receive.
    pub(super) fn redirect_assembly(&mut self, assembly: Handle, receive: Request<B, C::Token>) {
        let mut writer = Writer::new(receive);
        let destination = &mut self.assemblies[assembly].destination;
        if let Destination::Buffer { bytes, .. } = destination {
            writer.write(0, (&*bytes).into());
        }
        *destination = Destination::Receive(writer);
    }

    /// Returns the assembly that the first word of a peer's fragment names.
    fn named_assembly(&self, peers: &Peers, peer: PeerId, word: u64) -> Option<Handle> {
        let handle = Handle::from_bits(word).or(peers[peer].tag.assembly)?;
        (self.assemblies.get(handle)?.envelope.peer == peer).then_some(handle)
    }

    /// Returns whether the fragment completed a receive.
    pub fn handle_fragment(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        head: Head,
        data: RawSpan,
    ) -> Handled<bool> {
        let [word, is_damaged] = head.words;
        let handle = self.named_assembly(peers, peer, word).ok_or("a fragment of no message")?;
        let assembly = &mut self.assemblies[handle];
        if data.len() > assembly.envelope.length - assembly.received {
            return Err("more data than it announced");
        }
        assembly.is_damaged |= is_damaged != 0;
        match &mut assembly.destination {
            _ if assembly.is_damaged => {}
            Destination::Buffer { bytes, .. } => data.append_to(bytes),
            Destination::Receive(writer) => writer.write(assembly.received, data),
            Destination::Nowhere => {}
        }
        assembly.received += data.len();
        let is_whole = assembly.received == assembly.envelope.length;
        let error = assembly.is_damaged.then_some(ErrorKind::Packing);
        Ok(is_whole && self.end_assembly(peers, completions, handle.slot(), error))
    }

    /// Has `read` put the next fragment straight into the receive's buffer, if it can.
    pub fn land_fragment(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        word: u64,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<()> {
        let handle = self.named_assembly(peers, peer, word)?;
        let assembly = self.assemblies.get_mut(handle).filter(|assembly| !assembly.is_damaged)?;
        let Destination::Receive(writer) = &mut assembly.destination else { return None };
        let left = assembly.envelope.length - assembly.received;
        assembly.received += read(writer.window(assembly.received, most.min(left))?);
        if assembly.received == assembly.envelope.length {
            self.end_assembly(peers, completions, handle.slot(), None);
        }
        Some(())
    }

    /// Returns whether that completed a receive.
    fn end_assembly(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        slot: u32,
        error: Option<ErrorKind>,
    ) -> bool {
        let Assembly { envelope, destination, .. } = self.assemblies.remove(slot);
        peers[envelope.peer].tag.assembly.take_if(|current| current.slot() == slot);
        match destination {
            Destination::Receive(writer) => {
                completions.finish(writer.end(envelope, error));
                return true;
            }
            Destination::Buffer { place, bytes, completion } => {
                let entry = self.entry_at(place).expect("an assembly follows its message");
                entry.message.payload = error.map_or(Payload::Heap(bytes), Payload::Broken);
                if let Some(completion) = completion {
                    completions.complete(completion, Outcome::of(envelope, error));
                }
            }
            Destination::Nowhere => {}
        }
        false
    }

    /// Ends the messages of a lost peer that are not whole.
    pub fn fail_assemblies(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        error: ErrorKind,
    ) {
        for slot in self.assemblies.slots_where(|assembly| assembly.envelope.peer == peer) {
            self.end_assembly(peers, completions, slot, Some(error));
        }
    }
}
