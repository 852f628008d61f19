//! Sending active messages, and handing them to their handlers.

use super::header::Header;
use super::inbox::Arrived;
use crate::base::{Envelope, Error, Handle, Key, Outcome, PeerId, RawSpan, Result};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::completion::{Completions, Request, Started};
use crate::protocol::engine::Engine;
use crate::protocol::sends::SendMode;
use crate::protocol::tag::Availability;
use crate::wire::frame::{ACTIVE, EAGER, Head, LONGEST_AM_HEADER};

/// Which payloads a handler is given whole.
///
/// While a payload is fetched for a handler, later active messages from the same sender wait. If the
/// sender is lost meanwhile, the message is dropped. If there is no memory for it, it is rejected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// A payload is whole only if it happens to have arrived.
    #[default]
    AsArrived,
    /// A payload is whole unless its sender waits for a receive, as a synchronous one does.
    EagerWhole,
    /// Every payload is whole.
    Whole,
}

/// An active message on its way to its handler.
pub struct ActiveMessage {
    pub envelope: Envelope,
    pub header: Vec<u8>,
    /// The payload is the data if all of that is here, or else the handle for [`Engine::mrecv`].
    pub payload: std::result::Result<Vec<u8>, Handle>,
}

/// What is to become of the active message whose turn it is.
enum Disposition {
    Whole,
    ToBeReceived,
    Fetching,
    Dropped,
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Like [`Self::try_send`], for an active message whose header is in two parts.
    #[inline(always)]
    pub fn try_send_active(
        &mut self,
        id: PeerId,
        handler: u32,
        header: [&[u8]; 2],
        data: RawSpan,
    ) -> bool {
        let [front, back] = header;
        let header_length = front.len() + back.len();
        self.try_send_with(
            id,
            header_length + data.len(),
            data.len(),
            #[inline(always)]
            |payload| {
                let (header, rest) = payload.split_at_mut(header_length);
                header[..front.len()].copy_from_slice(front);
                RawSpan::from(back).copy_to(&mut header[front.len()..]);
                data.copy_to(rest);
                Some(Head::keyed(EAGER | ACTIVE, Key::new(header_length as u64, handler.into())))
            },
        )
    }

    /// Sends an active message to the peer's handler of this number. The header is copied.
    pub fn send_active(
        &mut self,
        mode: SendMode,
        id: PeerId,
        handler: u32,
        header: &[u8],
        buffer: P::Buffer,
        token: C::Token,
    ) -> Result<Started> {
        if header.len() > LONGEST_AM_HEADER {
            return Err(Error::invalid(format_args!(
                "a header has at most {LONGEST_AM_HEADER} bytes"
            )));
        }
        let key = Key::new(header.len() as u64, handler.into());
        let length = buffer.length();
        if mode != SendMode::Synchronous
            && !buffer.is_late()
            && buffer
                .view(0..length)
                .is_some_and(|data| self.try_send_active(id, handler, [&[], header], data))
        {
            return Ok(Started::Done(Outcome::of(Envelope { key, peer: id, length }, None)));
        }
        let request = Request { buffer, completion: token.into() };
        self.start_send(id, key, Some(Header::new(header)), request, mode)
    }

    #[inline(always)]
    pub fn has_active(&self) -> bool {
        !self.state.am.due.is_empty()
    }

    /// Returns the oldest message that is ready for a handler, with what `find` gives for the
    /// handler's number. Those for which it gives nothing wait for [`Self::retry_unhandled`].
    pub fn next_active<H>(
        &mut self,
        find: impl Fn(u32) -> Option<(H, Delivery)>,
    ) -> Option<(H, ActiveMessage)> {
        loop {
            let mut arrived = self.state.am.due.pop_front()?;
            let is_resumed = std::mem::take(&mut arrived.is_resumed);
            let peer = arrived.peer;
            let mut ready = None;
            match find(arrived.handler) {
                None => self.state.am.unhandled.push_back(arrived),
                Some(_) if !is_resumed && self.state.am.held.contains_key(&peer) => {
                    self.state.am.held.entry(peer).or_default().push_back(arrived)
                }
                Some((handler, delivery)) => match self.prepare_payload(&arrived, delivery) {
                    Disposition::Fetching => {
                        self.state.am.held.entry(peer).or_default().push_front(arrived);
                        continue;
                    }
                    other => ready = self.take_active(arrived, other).map(|it| (handler, it)),
                },
            }
            if is_resumed {
                self.state.am.resume(peer);
            }
            if ready.is_some() {
                return ready;
            }
        }
    }

    /// Fetches a payload that its handler wants whole, or drops one that never will be.
    fn prepare_payload(&mut self, arrived: &Arrived, delivery: Delivery) -> Disposition {
        let &Arrived { peer, payload: Err(message), .. } = arrived else {
            return Disposition::Whole;
        };
        let Some(availability) = self.state.tags.availability(&self.state.peers, message) else {
            return Disposition::Dropped;
        };
        let fetched = match (availability, delivery) {
            (Availability::Whole, _) => return Disposition::Whole,
            (_, Delivery::AsArrived) | (Availability::Synchronous, Delivery::EagerWhole) => {
                return Disposition::ToBeReceived;
            }
            (Availability::Never, _) => None,
            _ => self
                .chain(Self::resume_sender, peer.bits(), |engine, completion| {
                    engine.state.tags.fetch(&mut engine.state.peers, message, completion)
                })
                .ok(),
        };
        if self.state.peers.is_alive(peer) {
            self.flush_control(peer);
        }
        match fetched {
            Some(Started::Done(_)) => Disposition::Whole,
            Some(Started::Pending(_)) => Disposition::Fetching,
            None => {
                self.reject(message, 0).expect("the payload is still queued");
                Disposition::Dropped
            }
        }
    }

    /// This step follows the fetching of a payload, whether or not that succeeded.
    fn resume_sender(&mut self, peer: u64, _: Outcome) {
        self.state.am.resume(PeerId::from_bits(peer).expect("it is a peer's id"));
    }

    fn take_active(&mut self, arrived: Arrived, disposition: Disposition) -> Option<ActiveMessage> {
        let (tags, peers) = (&mut self.state.tags, &mut self.state.peers);
        tags.budget.refund(peers, arrived.peer, arrived.charge());
        if let Disposition::Dropped = disposition {
            return None;
        }
        let Arrived { peer, handler, header, payload, .. } = arrived;
        let envelope = match &payload {
            Ok(bytes) => Envelope { key: u64::from(handler).into(), peer, length: bytes.len() },
            Err(message) => tags.probed_envelope(*message),
        };
        let payload = match (payload, disposition) {
            (Err(message), Disposition::Whole) => Ok(tags.take_bytes(peers, message)),
            (payload, _) => payload,
        };
        Some(ActiveMessage { envelope, header, payload })
    }

    /// Takes back a header or a payload that a handler is done with, for a later message.
    #[inline(always)]
    pub fn recycle(&mut self, bytes: Vec<u8>) {
        self.state.am.recycle(bytes);
    }

    /// Gives the messages that had no handler another turn, ahead of all others.
    pub fn retry_unhandled(&mut self) {
        let inbox = &mut self.state.am;
        inbox.unhandled.append(&mut inbox.due);
        std::mem::swap(&mut inbox.unhandled, &mut inbox.due);
    }
}
