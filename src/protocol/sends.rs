//! The pending sends of all protocols.
//!
//! A send keeps one handle while it passes from its peer's backlog to the eager or the rendezvous
//! protocol, because both the caller and the receiver name it by that handle.

use super::completion::{Completer, Completion, Completions, Ended, Request};
use super::handled::Handled;
use super::peer::Peers;
use super::source::Source;
use super::{am, rendezvous};
use crate::base::{Envelope, ErrorKind, Handle, Key, PeerId, Queue};
use crate::endpoint::{Path, Platform};
use crate::memory::Buffer;
use crate::transport::Registration;
use crate::wire::frame::Plan;
use crate::wire::rkey::Rkey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendMode {
    /// Completes when the buffer may be used again.
    Standard,
    /// Completes only after a receive has matched it.
    Synchronous,
    /// Like `Standard`, and never waits for a receive, however long the message is.
    Eager,
}

pub enum Stage {
    /// The receiver does not have the envelope yet.
    Queued(SendMode),
    /// The data is leaving as eager fragments, or as bytes of a stream.
    Streaming,
    /// The receiver has an RTS or a synchronous message, and will answer it.
    AwaitsAnswer,
    /// The receiver has answered with a CTS.
    Rendezvous(rendezvous::Transfer),
}

/// A buffer's rkey, which works for as long as this lives.
struct Registered {
    rkey: Rkey,
    _registration: Registration,
}

pub struct Send<B, T> {
    pub peer: PeerId,
    pub key: Key,
    /// Only an active message has a header.
    pub header: Option<am::Header>,
    pub source: Source<B>,
    pub stage: Stage,
    /// Only a long message of contiguous host memory to a local peer has one.
    pub plan: Option<Plan>,
    /// The number of message fences to the peer that must be over before this send may leave.
    pub fences: u64,
    completion: Completion<T>,
    is_eager: bool,
    registered: Option<Box<Registered>>,
}

impl<B: Buffer, T> Send<B, T> {
    pub fn new(peer: PeerId, key: Key, request: Request<B, T>, stage: Stage) -> Self {
        Self {
            peer,
            key,
            header: None,
            source: Source::new(request.buffer),
            is_eager: matches!(stage, Stage::Queued(SendMode::Eager)),
            stage,
            plan: None,
            fences: 0,
            completion: request.completion,
            registered: None,
        }
    }

    pub fn completion(&self) -> &Completion<T> {
        &self.completion
    }

    /// Registers the buffer for the receiver to read, once however often its frame finds no room.
    pub fn rkey(&mut self, path: &mut Path<impl Platform<Buffer = B>>) -> Option<Rkey> {
        if self.registered.is_none() {
            let (rkey, _registration) = path.register_buffer(&self.source.buffer)?;
            self.registered = Some(Box::new(Registered { rkey, _registration }));
        }
        self.registered.as_ref().map(|registered| registered.rkey)
    }
}

pub struct Sends<B, C: Completions> {
    queue: Queue<Send<B, C::Token>>,
    /// How many of them are in the eager mode.
    eager_count: usize,
}

impl<B: Buffer, C: Completions> Sends<B, C> {
    pub fn new() -> Self {
        Self { queue: Queue::default(), eager_count: 0 }
    }

    pub fn queue(&self) -> &Queue<Send<B, C::Token>> {
        &self.queue
    }

    pub fn has_eager_sends(&self) -> bool {
        self.eager_count > 0
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut Send<B, C::Token>> {
        self.queue.get_mut(handle)
    }

    /// Returns the send that a peer's frame names, if it is one to that peer.
    pub fn named_by(&mut self, peer: PeerId, handle: Handle) -> Option<&mut Send<B, C::Token>> {
        self.queue.get_mut(handle).filter(|send| send.peer == peer)
    }

    pub fn add(&mut self, peers: &mut Peers, mut send: Send<B, C::Token>) -> Handle {
        let peer = &mut peers[send.peer];
        send.fences = peer.flow.fences_started();
        peer.closing.note_started(send.is_eager);
        self.eager_count += usize::from(send.is_eager);
        self.queue.push(send)
    }

    /// Takes a send out of the table. It is for the caller to complete it.
    pub fn end(
        &mut self,
        peers: &mut Peers,
        slot: u32,
        error: Option<ErrorKind>,
    ) -> Ended<B, C::Token> {
        let Send { peer, key, source, completion, is_eager, .. } = self.queue.remove(slot);
        self.eager_count -= usize::from(is_eager);
        peers[peer].closing.note_finished(is_eager);
        peers.advance_closing(peer);
        let envelope = Envelope { key, peer, length: source.buffer.length() };
        let error = error.or(source.damaged.then_some(ErrorKind::Packing));
        Request { buffer: source.buffer, completion }.end(envelope, error)
    }

    /// Takes a receiver's last word on a send: FIN, CANCELLED or REJECTED.
    pub fn handle_answer(
        &mut self,
        peers: &mut Peers,
        peer: PeerId,
        handle: Handle,
        error: Option<ErrorKind>,
    ) -> Handled<Ended<B, C::Token>> {
        match self.named_by(peer, handle) {
            Some(Send { stage: Stage::AwaitsAnswer | Stage::Rendezvous(_), .. }) => {
                Ok(self.end(peers, handle.slot(), error))
            }
            _ => Err("an answer to no message"),
        }
    }

    /// Fails the sends to a lost peer. `has_told_all` says that no control frame was left unsent.
    pub fn lose(
        &mut self,
        peers: &mut Peers,
        completions: &mut Completer<B, C>,
        peer: PeerId,
        error: ErrorKind,
        has_told_all: bool,
    ) {
        for slot in self.queue.slots_where(|send| send.peer == peer) {
            // The receiver may have had the last byte and left before this side's next progress.
            let is_delivered = match self.queue.at(slot) {
                Some(Send { stage: Stage::Rendezvous(transfer), source, .. }) => {
                    has_told_all && source.sent == transfer.length()
                }
                _ => false,
            };
            if !is_delivered {
                peers[peer].closing.note_dropped_send();
            }
            completions.finish(self.end(peers, slot, (!is_delivered).then_some(error)));
        }
    }
}
