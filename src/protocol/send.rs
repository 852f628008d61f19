//! A send, from its start until its envelope and any eager data have left.

use super::budget::{ALLOWANCE, MESSAGE_CHARGE};
use super::inbound::Handled;
use super::peer::Control;
use super::push::Push;
use super::receive::Receive;
use super::source::Source;
use super::{Engine, OperationId, Started, State};
use crate::base::{Envelope, ErrorKind, Handle, Key, Outcome, PeerId, RawSpan, Result};
use crate::endpoint::{Path, Platform};
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::transport::Local;
use crate::transport::{LONG_FRAME, Registration};
use crate::wire::frame::Head;
use crate::wire::frame::{self, Body, Buffering, LONGEST_EAGER, Offer};
use crate::wire::rkey::Rkey;
use zerocopy::IntoBytes;

/// Up to here a standard send is eager, unless the receiver is past its budget. A longer one is
/// offered where its data would not leave at once.
const ALWAYS_EAGER: usize = 32 << 10;

/// Of the short sends from a device that wait to leave, so many are copied at once.
const MOST_FETCHED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendMode {
    /// Completes when the buffer may be used again.
    Standard,
    /// Completes only after a receive has matched it.
    Synchronous,
    /// Like `Standard`, and never waits for a receive, however long the message is.
    #[doc(hidden)]
    Eager,
}

pub enum Stage {
    Queued(SendMode),
    /// Eager data is leaving in pieces.
    Streaming,
    /// The receiver has the envelope, and will answer.
    Offered,
    Accepted(Push),
}

pub struct Send<B, T> {
    pub peer: PeerId,
    pub key: Key,
    /// An active message's.
    header: Option<Box<[u8]>>,
    pub source: Source<B>,
    token: T,
    pub stage: Stage,
    /// Whether its mode is [`SendMode::Eager`].
    is_eager: bool,
    exported: Option<Box<(Rkey, Registration)>>,
    /// The peer's message fence when the send started.
    pub fence: Option<Handle>,
}

impl<B: Buffer, T> Send<B, T> {
    pub fn new(
        peer: PeerId,
        key: Key,
        header: Option<Box<[u8]>>,
        buffer: B,
        token: T,
        stage: Stage,
    ) -> Self {
        let is_eager = matches!(stage, Stage::Queued(SendMode::Eager));
        let source = Source::new(buffer);
        Self { peer, key, header, source, token, stage, is_eager, exported: None, fence: None }
    }

    fn finish(self, error: Option<ErrorKind>) -> (Receive<B, T>, Outcome) {
        let envelope =
            Envelope { key: self.key, peer: self.peer, length: self.source.buffer.length() };
        let error = error.or(self.source.damaged.then_some(ErrorKind::Packing));
        (Receive { buffer: self.source.buffer, token: self.token }, Outcome::of(envelope, error))
    }

    /// Whether this side has moved all of it, and only its completion is left.
    pub fn is_moved(&self) -> bool {
        matches!(&self.stage, Stage::Accepted(push) if self.source.sent == push.length)
    }

    /// Made once, however often its frame finds no room.
    pub fn export(&mut self, path: &mut Path<impl Platform<Buffer = B>>) -> Option<Rkey> {
        if self.exported.is_none() {
            self.exported = path.register_buffer(&self.source.buffer).map(Box::new);
        }
        self.exported.as_ref().map(|exported| exported.0)
    }

    fn head(&self, kind: u8) -> Head {
        Head { kind, words: [self.key.high, self.key.low] }
    }

    /// Sends the frame that opens the message: any header, then `body`, then all the data if `whole`.
    fn open(&mut self, path: &mut Path<impl Platform>, kind: u8, body: &[u8], whole: bool) -> bool {
        let head = self.head(if self.header.is_some() { kind | frame::ACTIVE } else { kind });
        let (header, source) = (self.header.as_deref().unwrap_or_default(), &mut self.source);
        let length = if whole { source.buffer.length() } else { 0 };
        path.send(header.len() + body.len() + length, |payload| {
            let (front, data) = payload.split_at_mut(header.len() + body.len());
            front[..header.len()].copy_from_slice(header);
            front[header.len()..].copy_from_slice(body);
            let failed = whole && source.buffer.read(0, data.into()).is_err();
            source.damaged |= failed;
            (!failed).then_some(head)
        })
    }
}

/// How far a send at the front of its peer's line got.
enum Launch {
    Blocked,
    AwaitsAnswer,
    Finished,
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Sends a standard message as one frame, now, on any transport. On false, nothing has changed.
    #[inline(always)]
    pub fn try_send(&mut self, id: PeerId, key: Key, data: RawSpan) -> bool {
        let Some(peer) = self.state.peers.get_mut(id) else { return false };
        let Some(left) = peer.allowance.checked_sub(data.len() + MESSAGE_CHARGE) else {
            return false;
        };
        let head = Head { kind: frame::EAGER, words: [key.high, key.low] };
        let is_sent = data.len() < LONG_FRAME
            && self.transports.local.try_send(
                id,
                data.len(),
                #[inline(always)]
                |payload| {
                    data.copy_to(payload);
                    Some(head)
                },
            )
            || self.transports.path(id, &mut peer.endpoint).send_long(head, data);
        if is_sent {
            peer.allowance = left;
            peer.traffic.short_messages.add(data.len());
        }
        is_sent
    }

    /// Connects and listens for a throttle, as needed before sending `length` bytes.
    /// Afterwards `try_send` refuses only what cannot leave at once.
    pub fn prepare_send(&mut self, id: PeerId, length: usize) -> Result<()> {
        self.open_for_sending(id)?;
        let peer = &self.state.peers[id];
        if peer.allowance < length.min(peer.endpoint.costs().eager) + MESSAGE_CHARGE {
            if !peer.throttled && peer.backlog.is_empty() {
                self.transports.expect_frames(id);
            }
            self.progress();
            self.open_for_sending(id)?;
            let peer = &mut self.state.peers[id];
            if !peer.throttled
                && peer.backlog.is_empty()
                && !self.state.origin.holds_back(peer.rma.message_fence())
            {
                peer.allowance = ALLOWANCE;
            }
        }
        Ok(())
    }

    pub fn send(
        &mut self,
        id: PeerId,
        key: Key,
        buffer: P::Buffer,
        mode: SendMode,
        token: C::Token,
    ) -> Result<Started> {
        self.start_send(id, key, None, buffer, mode, token)
    }

    pub(super) fn start_send(
        &mut self,
        id: PeerId,
        key: Key,
        header: Option<Box<[u8]>>,
        mut buffer: P::Buffer,
        mode: SendMode,
        token: C::Token,
    ) -> Result<Started> {
        self.prepare_send(id, buffer.length())?;
        let peer = &self.state.peers[id];
        let is_eager = mode != SendMode::Synchronous && buffer.length() <= ALWAYS_EAGER;
        if buffer.is_late() && is_eager && !peer.throttled && peer.backlog.len() < MOST_FETCHED {
            buffer.readable(0, 0);
        }
        let handle =
            self.state.add_send(Send::new(id, key, header, buffer, token, Stage::Queued(mode)));
        let first = self.state.peers[id].backlog.is_empty();
        match if first { self.launch(id, handle) } else { Launch::Blocked } {
            Launch::Finished => {
                let (held, outcome) = self.state.remove_send(handle.slot()).finish(None);
                return Ok(self.state.conclude(held, outcome));
            }
            Launch::AwaitsAnswer => {}
            Launch::Blocked => {
                let peer = self.state.peers.enlist(id);
                peer.backlog.push_back(handle);
                peer.allowance = 0;
            }
        }
        Ok(Started::Pending(OperationId::Send(handle)))
    }

    fn launch(&mut self, id: PeerId, handle: Handle) -> Launch {
        let peer = &mut self.state.peers[id];
        let path = &mut self.transports.path(id, &mut peer.endpoint);
        // A send that was cancelled in the backlog leaves its handle behind.
        let Some(send) = self.state.sends.get_mut(handle) else { return Launch::AwaitsAnswer };
        if self.state.origin.holds_back(send.fence) {
            return Launch::Blocked;
        }
        let length = send.source.buffer.length();
        if let Stage::Queued(mode) = send.stage {
            let standard = mode != SendMode::Synchronous;
            let answer_to = handle.bits().to_le_bytes();
            let prefix = if standard { &[] } else { &answer_to[..] };
            let header = send.header.as_ref().map_or(0, |header| header.len());
            let fits = header + prefix.len() + length <= path.costs().frame;
            let (buffer, mut may_be_eager) = (&mut send.source.buffer, !peer.throttled);
            if buffer.is_late() {
                // Later sends wait for a short copy, and never for the caller's stream.
                may_be_eager &=
                    buffer.has_begun() && if standard { length <= ALWAYS_EAGER } else { fits };
                if may_be_eager && buffer.readable(0, length) < length {
                    return Launch::Blocked;
                }
            }
            let longest_eager = if buffer.is_late() { ALWAYS_EAGER } else { path.costs().eager };
            let whole = may_be_eager && !send.source.damaged && fits;
            let buffering = match mode {
                SendMode::Eager => Buffering::AtOnce,
                SendMode::Standard if length <= longest_eager => Buffering::IfUnmatched,
                _ => Buffering::Never,
            };
            let in_pieces = may_be_eager
                && match buffering {
                    Buffering::AtOnce => length <= LONGEST_EAGER,
                    Buffering::IfUnmatched => length <= ALWAYS_EAGER || path.has_room(length),
                    Buffering::Never => false,
                };
            let (sent, stage) = if whole && standard {
                (send.open(path, frame::EAGER, prefix, true), None)
            } else if whole {
                (send.open(path, frame::SYNCHRONOUS, prefix, true), Some(Stage::Offered))
            } else if in_pieces {
                (
                    send.open(path, frame::BEGIN, Body::word(length as u64).bytes(), false),
                    Some(Stage::Streaming),
                )
            } else {
                let offer = Offer {
                    send: handle.bits().into(),
                    length: (length as u64).into(),
                    address: send.source.buffer.address().unwrap_or(0).into(),
                    buffering: buffering as u8,
                };
                let sent = match send.export(path) {
                    None => send.open(path, frame::OFFER, offer.as_bytes(), false),
                    Some(export) => {
                        let body = [offer.as_bytes(), export.as_bytes()].concat();
                        send.open(path, frame::OFFER, &body, false)
                    }
                };
                (sent, Some(Stage::Offered))
            };
            if !sent {
                // One frame cannot say that packing failed, so the message goes in several.
                return if whole && send.source.damaged {
                    self.launch(id, handle)
                } else {
                    Launch::Blocked
                };
            }
            match (whole, in_pieces) {
                (true, _) => peer.traffic.short_messages.add(length),
                (_, true) => peer.traffic.eager_messages.add(length),
                _ => peer.traffic.rendezvous_messages.add(length),
            }
            let carried = if whole || in_pieces { length } else { 0 };
            peer.allowance = peer.allowance.saturating_sub(header + carried + MESSAGE_CHARGE);
            let Some(stage) = stage else { return Launch::Finished };
            send.stage = stage;
        }
        if !matches!(send.stage, Stage::Streaming) {
            return Launch::AwaitsAnswer;
        }
        while send.source.sent < length {
            if !send.source.stream(path, (frame::PIECE, 0), length) {
                return Launch::Blocked;
            }
        }
        Launch::Finished
    }

    pub(super) fn flush_backlog(&mut self, id: PeerId) -> bool {
        /// Between these, the peer's frames are read, and so its throttle.
        const SENDS_A_TURN: usize = 64;
        let mut launched = 0;
        while let Some(&handle) = self.state.peers[id].backlog.front() {
            match self.launch(id, handle) {
                Launch::Blocked => break,
                Launch::AwaitsAnswer => {}
                Launch::Finished => self.state.finish_send(handle.slot(), None),
            }
            self.state.peers[id].backlog.pop_front();
            launched += 1;
            if launched == SENDS_A_TURN {
                break;
            }
        }
        launched > 0
    }

    pub(super) fn cancel_send(&mut self, handle: Handle) {
        let Some(send) = self.state.sends.get_mut(handle) else { return };
        match send.stage {
            Stage::Queued(_) => self.state.finish_send(handle.slot(), Some(ErrorKind::Cancelled)),
            Stage::Offered => {
                let id = send.peer;
                self.state.peers.tell(id, Control::words(frame::RETRACT, handle.bits(), 0));
                self.flush_control(id);
                let undecided = |state: &mut State<_, _, _>| {
                    state
                        .sends
                        .get_mut(handle)
                        .is_some_and(|send| matches!(send.stage, Stage::Offered))
                };
                while self.state.peers[id].endpoint.is_own()
                    && undecided(&mut self.state)
                    && self.progress()
                {}
            }
            Stage::Streaming | Stage::Accepted(_) => {}
        }
    }
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    pub(super) fn add_send(&mut self, mut send: Send<B, C::Token>) -> Handle {
        send.fence = self.peers[send.peer].rma.message_fence();
        self.peers[send.peer].unfinished += 1;
        self.peers[send.peer].eager_sends += usize::from(send.is_eager);
        self.eager_sends += usize::from(send.is_eager);
        self.sends.push(send)
    }

    fn remove_send(&mut self, slot: u32) -> Send<B, C::Token> {
        let send = self.sends.remove(slot);
        if send.is_eager {
            // The record of a lost peer has been reset.
            let peer = &mut self.peers[send.peer];
            peer.eager_sends = peer.eager_sends.saturating_sub(1);
            self.eager_sends -= 1;
        }
        self.note_finished(send.peer);
        send
    }

    pub(super) fn finish_send(&mut self, slot: u32, error: Option<ErrorKind>) {
        let (held, outcome) = self.remove_send(slot).finish(error);
        self.release(held, outcome);
    }

    /// The receiver's caller dropped a message. Its reason takes the key's place in the outcome.
    pub(super) fn rejected(&mut self, peer: PeerId, handle: Handle, reason: u64) -> Handled {
        if let Some(send) = self.sends.get_mut(handle).filter(|send| send.peer == peer) {
            send.key = reason.into();
        }
        self.answered(peer, handle, Some(ErrorKind::Rejected))
    }

    /// The receiver's last word on a send.
    pub(super) fn answered(
        &mut self,
        peer: PeerId,
        handle: Handle,
        error: Option<ErrorKind>,
    ) -> Handled {
        match self.sends.get_mut(handle).filter(|send| send.peer == peer) {
            Some(Send { stage: Stage::Offered | Stage::Accepted(_), .. }) => {
                self.finish_send(handle.slot(), error);
                Ok(())
            }
            _ => Err("an answer to no message"),
        }
    }
}
