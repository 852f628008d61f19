//! The frames that open a message: each is matched with a posted receive, or kept until it has one.

use super::message::{Destination, INLINE_BYTES, Inline, Message, Payload, Place};
use super::queues::{Entry, Tags};
use super::unexpected::Unexpected;
use crate::base::{Envelope, Handle, Key, Outcome, PeerId, RawSpan};
use crate::memory::Buffer;
use crate::protocol::completion::{Completer, Completion, Completions};
use crate::protocol::flow::Control;
use crate::protocol::handled::{Handled, MALFORMED, UNKNOWN_KIND};
use crate::protocol::peer::Peers;
use crate::protocol::rendezvous::{Offer, RemoteBuffer, Rendezvous};
use crate::protocol::writer::{Writer, fill};
use crate::wire::frame::{self, Buffering, Rts};
use crate::wire::rkey::Rkey;
use zerocopy::TryFromBytes;

/// Returns the length of the message that a FIRST frame announces.
fn parse_first(peers: &Peers, peer: PeerId, payload: RawSpan) -> Handled<usize> {
    let (length, _) = frame::leading_word(payload).ok_or(MALFORMED)?;
    match length as usize {
        _ if peers[peer].tag.assembly.is_some() => Err("a message in the middle of another"),
        length @ 1..=frame::LONGEST_EAGER => Ok(length),
        _ => Err("an eager message of an impossible length"),
    }
}

fn parse_rts(peer: PeerId, key: Key, payload: RawSpan) -> Handled<Entry> {
    let (rts, rkey) = payload.load_prefix::<Rts>().ok_or(MALFORMED)?;
    let source = match rkey.len() {
        0 => RemoteBuffer::Address(rts.address.get()),
        _ => RemoteBuffer::Rkey(rkey.load::<Rkey>().ok_or(MALFORMED)?.into()),
    };
    let send = Handle::from_bits(rts.send.get()).ok_or(MALFORMED)?;
    let buffering = Buffering::try_read_from_bytes(&[rts.buffering]).map_err(|_| MALFORMED)?;
    Ok(Entry {
        envelope: Envelope { key, peer, length: rts.length.get() as usize },
        message: Message {
            payload: Payload::Rts(Offer { source, plan: rts.plan }, buffering),
            send: Some(send),
        },
    })
}

/// Copies a whole message. `send` is the sender's handle, if it waits for an answer.
#[inline(always)]
fn copy_of(peer: PeerId, key: Key, data: RawSpan, send: Option<Handle>) -> Entry {
    let message = Message { payload: Payload::Heap(data.to_vec()), send };
    Entry { envelope: Envelope { key, peer, length: data.len() }, message }
}

impl<B: Buffer, C: Completions> Tags<B, C> {
    /// Completes the caller's receive for an EAGER frame, if it is easily found and its buffer is
    /// contiguous and long enough. Otherwise it changes nothing.
    #[inline(always)]
    pub fn try_handle_eager(
        &mut self,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        key: Key,
        data: RawSpan,
    ) -> Option<()> {
        let token = self.posted.try_take_match(
            key,
            peer,
            #[inline(always)]
            |receive| match receive.completion {
                Completion::Caller(token) if receive.buffer.try_fill(data) => Some(token),
                _ => None,
            },
        )?;
        completions.complete(token, Outcome::of(Envelope { key, peer, length: data.len() }, None));
        Some(())
    }

    /// Takes a message that came in one frame, and returns whether a receive was waiting. `send` is
    /// the sender's handle, if it waits for an answer.
    #[inline(always)]
    pub fn handle_whole(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        key: Key,
        data: RawSpan,
        send: Option<Handle>,
    ) -> bool {
        let envelope = Envelope { key, peer, length: data.len() };
        if let Some(mut receive) = self.posted.take_match(key, peer) {
            let error = fill(&mut receive.buffer, data);
            completions.finish(receive.end(envelope, error));
            if let Some(send) = send {
                peers.send_control(peer, Control::fin(send));
            }
            return true;
        } else if data.len() > INLINE_BYTES {
            self.add_unexpected(peers, copy_of(peer, key, data, send));
            return false;
        }
        // The entry is built where it stays. One that is built on the stack is moved with wide
        // loads of narrow stores, and the processor stalls on each of them.
        self.budget.charge(peers, peer, Unexpected::<Message>::ENTRY_BYTES);
        let blank = || Message { payload: Payload::Inline(Inline([0; INLINE_BYTES])), send };
        if let Payload::Inline(bytes) = &mut self.unexpected.push_with(envelope, blank).payload {
            data.copy_to(&mut bytes.0[..data.len()]);
        }
        false
    }

    #[inline(always)]
    fn add_unexpected(&mut self, peers: &mut Peers, Entry { envelope, message }: Entry) -> Place {
        self.budget.charge(peers, envelope.peer, message.charge(envelope.length));
        Place::Unexpected(self.unexpected.push(envelope, message))
    }

    pub fn handle_first(
        &mut self,
        peers: &mut Peers,
        peer: PeerId,
        key: Key,
        payload: RawSpan,
    ) -> Handled {
        let envelope = Envelope { key, peer, length: parse_first(peers, peer, payload)? };
        let assembly = match self.posted.take_match(key, peer) {
            Some(receive) => self.assemble(envelope, Destination::Receive(Writer::new(receive))),
            None => {
                let place = self.add_unexpected(peers, Entry { envelope, message: Message::EMPTY });
                self.assemble_at(place)
            }
        };
        peers[peer].tag.assembly = Some(assembly);
        Ok(())
    }

    pub fn handle_rts(
        &mut self,
        peers: &mut Peers,
        rendezvous: &mut Rendezvous<B, C>,
        peer: PeerId,
        key: Key,
        payload: RawSpan,
    ) -> Handled {
        let entry = parse_rts(peer, key, payload)?;
        match (self.posted.take_match(key, peer), entry.message) {
            (Some(receive), Message { payload: Payload::Rts(offer, _), send: Some(send) }) => {
                rendezvous.start_receive(peers, entry.envelope, send, offer, receive)
            }
            (_, message) => {
                let place = self.add_unexpected(peers, Entry { envelope: entry.envelope, message });
                self.defer(peers, place);
            }
        }
        Ok(())
    }

    /// Takes the opening frame of an active message, which is never matched, and returns the handle
    /// under which to receive it.
    pub fn add_probed(
        &mut self,
        peers: &mut Peers,
        peer: PeerId,
        key: Key,
        kind: u8,
        payload: RawSpan,
    ) -> Handled<Handle> {
        let entry = match kind {
            frame::EAGER => copy_of(peer, key, payload, None),
            frame::SYNCHRONOUS => {
                let (send, data) = frame::leading_handle(payload).ok_or(MALFORMED)?;
                copy_of(peer, key, data, Some(send))
            }
            frame::FIRST => {
                let envelope = Envelope { key, peer, length: parse_first(peers, peer, payload)? };
                Entry { envelope, message: Message::EMPTY }
            }
            frame::RTS => parse_rts(peer, key, payload)?,
            _ => return Err(UNKNOWN_KIND),
        };
        self.budget.charge(peers, peer, entry.message.charge(entry.envelope.length));
        let handle = self.probed.push(entry);
        match kind {
            frame::FIRST => {
                peers[peer].tag.assembly = Some(self.assemble_at(Place::Probed(handle)))
            }
            frame::RTS => self.defer(peers, Place::Probed(handle)),
            _ => {}
        }
        Ok(handle)
    }

    /// Drops an unexpected message that its sender has cancelled. One that is matched or is being
    /// buffered gets no answer here, and its transfer ends as usual.
    pub fn handle_cancel(&mut self, peers: &mut Peers, peer: PeerId, send: Handle) {
        let label_of = |message: &Message| message.send.map_or(0, Handle::bits);
        if let Some(slot) = self.unexpected.find_labelled(peer, send.bits(), label_of) {
            let entry = self.unexpected.remove(slot);
            self.refund(peers, &entry);
            peers.send_control(peer, Control::words(frame::CANCELLED, send.bits(), 0));
        }
    }
}
