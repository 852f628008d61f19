//! A send, from its start until its envelope and any eager data have left.

use crate::base::{Envelope, ErrorKind, Handle, Key, Outcome, PeerId, RawSpan, Result};
use crate::endpoint::{Path, Platform};
use crate::memory::Buffer;
use crate::protocol::am::Header;
use crate::protocol::completion::{Completions, OperationId, Request, Started};
use crate::protocol::engine::Engine;
use crate::protocol::flow::Control;
use crate::protocol::sends::{Send, SendMode, Stage};
use crate::protocol::state::State;
use crate::transport::{LONG_FRAME, Local, Reach, SharedMemory};
use crate::wire::frame::{self, Buffering, Head, LONGEST_EAGER, Plan, Rts};
use zerocopy::IntoBytes;

/// A standard send of up to this length is eager, unless the receiver is past its budget. A longer
/// one is eager only where all of its data can leave at once, and its plan is to stage it.
const ALWAYS_EAGER: usize = 32 << 10;
/// Of the short sends from device buffers that wait to leave, so many are copied ahead at once.
const MOST_PREFETCHED: usize = 64;
/// After this many sends from a backlog the peer's frames are read again, in case it has throttled.
const SENDS_PER_CALL: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    /// The whole message is one frame.
    Short,
    /// A first frame is followed by middle fragments.
    Fragments,
    Rendezvous(Buffering),
}

/// How far the send at the front of a peer's backlog got.
enum Launch {
    Blocked,
    /// The send leaves the backlog, and is not over yet.
    Pending,
    Finished,
}

fn needs_rts(plan: Plan) -> bool {
    plan.intersects(Plan::DIRECT | Plan::TIMED)
}

/// Chooses how a message travels. It returns `None` while a short device buffer is being copied.
fn select_protocol<B: Buffer, T>(
    send: &mut Send<B, T>,
    mode: SendMode,
    is_throttled: bool,
    path: &mut Path<impl Platform>,
) -> Option<Protocol> {
    let buffer = &mut send.source.buffer;
    let length = buffer.length();
    let is_synchronous = mode == SendMode::Synchronous;
    let header_bytes = send.header.as_ref().map_or(0, |header| header.unsent().len());
    let handle_bytes = if is_synchronous { size_of::<u64>() } else { 0 };
    let fits_frame = header_bytes + handle_bytes + length <= path.costs().frame;

    let mut may_be_eager = !is_throttled;
    if buffer.is_late() {
        // Later sends may wait for a short copy, but never for the caller's CUDA stream.
        let is_short = if is_synchronous { fits_frame } else { length <= ALWAYS_EAGER };
        may_be_eager &= buffer.has_begun() && is_short;
        if may_be_eager && buffer.readable(0, length) < length {
            return None;
        }
    }
    let longest_eager = if buffer.is_late() { ALWAYS_EAGER } else { path.costs().eager };
    let buffering = match mode {
        SendMode::Eager => Buffering::AtOnce,
        SendMode::Standard if length <= longest_eager => Buffering::IfUnmatched,
        _ => Buffering::Never,
    };
    Some(match buffering {
        _ if !may_be_eager => Protocol::Rendezvous(buffering),
        // One frame cannot say that packing has failed, so such a message goes in several.
        _ if fits_frame && !send.source.damaged => Protocol::Short,
        Buffering::AtOnce if length <= LONGEST_EAGER => Protocol::Fragments,
        Buffering::IfUnmatched if send.plan.is_some_and(needs_rts) => {
            Protocol::Rendezvous(Buffering::Soon)
        }
        Buffering::IfUnmatched if length <= ALWAYS_EAGER || path.has_room(length) => {
            Protocol::Fragments
        }
        _ => Protocol::Rendezvous(buffering),
    })
}

/// Sends the frame that opens a message. Its payload is what is left of any header, then `body`, and
/// then the first `data_length` bytes of the data.
fn send_opening<B: Buffer, T>(
    send: &mut Send<B, T>,
    path: &mut Path<impl Platform>,
    kind: u8,
    body: &[u8],
    data_length: Option<usize>,
) -> bool {
    let (kind, header) = match &send.header {
        Some(header) => (kind | frame::ACTIVE, header.unsent()),
        None => (kind, &[][..]),
    };
    path.send(header.len() + body.len() + data_length.unwrap_or(0), |payload| {
        let (front, data) = payload.split_at_mut(header.len() + body.len());
        front[..header.len()].copy_from_slice(header);
        front[header.len()..].copy_from_slice(body);
        if data_length.is_some() && send.source.buffer.read(0, data.into()).is_err() {
            send.source.damaged = true;
            return None;
        }
        Some(Head::keyed(kind, send.key))
    })
}

/// Sends a message's envelope by a protocol, and returns whether it has left.
fn send_envelope<B: Buffer, T>(
    send: &mut Send<B, T>,
    handle: Handle,
    mode: SendMode,
    protocol: Protocol,
    path: &mut Path<impl Platform<Buffer = B>>,
) -> bool {
    let length = send.source.buffer.length();
    match protocol {
        Protocol::Short if mode == SendMode::Synchronous => {
            send_opening(send, path, frame::SYNCHRONOUS, &handle.bits().to_le_bytes(), Some(length))
        }
        Protocol::Short => send_opening(send, path, frame::EAGER, &[], Some(length)),
        Protocol::Fragments => {
            send_opening(send, path, frame::FIRST, &(length as u64).to_le_bytes(), None)
        }
        Protocol::Rendezvous(buffering) => {
            let rts = Rts {
                send: handle.bits().into(),
                length: (length as u64).into(),
                address: send.source.buffer.address().unwrap_or(0).into(),
                buffering: buffering as u8,
                plan: send.plan.unwrap_or_default(),
            };
            let with_rkey = send.rkey(path).map(|rkey| [rts.as_bytes(), rkey.as_bytes()].concat());
            let body = with_rkey.as_deref().unwrap_or(rts.as_bytes());
            send_opening(send, path, frame::RTS, body, None)
        }
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Sends a standard message as one frame, now, on any transport. Otherwise it changes nothing,
    /// and returns false.
    #[inline(always)]
    pub fn try_send(&mut self, id: PeerId, key: Key, data: RawSpan) -> bool {
        let Some(peer) = self.state.peers.get_mut(id) else { return false };
        if !peer.flow.credits().try_spend(data.len()) {
            return false;
        }
        let head = Head::keyed(frame::EAGER, key);
        // Only a short frame to a peer on this host is sent without a call.
        let is_inlined = data.len() < LONG_FRAME
            && self.transports.local.try_send(
                id,
                data.len(),
                #[inline(always)]
                |payload| {
                    data.copy_to(payload);
                    Some(head)
                },
            );
        let is_sent =
            is_inlined || self.transports.path(id, &mut peer.endpoint).send_long(head, data);
        if is_sent {
            peer.traffic.short_messages.add(data.len());
        } else {
            peer.flow.credits().refund(data.len());
        }
        is_sent
    }

    /// Like [`Self::try_send`], for a frame whose payload `fill` writes. That may fail.
    #[inline(always)]
    pub(in crate::protocol) fn try_send_with(
        &mut self,
        id: PeerId,
        length: usize,
        data_length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        let Some(peer) = self.state.peers.get_mut(id) else { return false };
        let is_sent = length <= peer.endpoint.costs().frame
            && peer.flow.credits().cover(length)
            && self.transports.path(id, &mut peer.endpoint).send(length, fill);
        if is_sent {
            peer.flow.credits().spend(length);
            peer.traffic.short_messages.add(data_length);
        }
        is_sent
    }

    /// Connects and renews the credits, as far as a send of `length` bytes needs it. Afterwards
    /// [`Self::try_send`] refuses only what cannot leave at once.
    pub fn prepare_send(&mut self, id: PeerId, length: usize) -> Result<()> {
        self.open_for_sending(id)?;
        let peer = &mut self.state.peers[id];
        if peer.flow.credits().cover(length.min(peer.endpoint.costs().eager)) {
            return Ok(());
        }
        // A throttle that the peer has sent must be seen before the credits are renewed.
        if !peer.flow.is_throttled() && !peer.flow.has_backlog() {
            self.transports.expect_frames(id);
        }
        self.progress();
        self.open_for_sending(id)?;
        self.state.peers[id].flow.credits().renew();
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
        self.start_send(id, key, None, Request { buffer, completion: token.into() }, mode)
    }

    /// Like [`Self::send`], for the caller or for a protocol. An active message has a header.
    pub(in crate::protocol) fn start_send(
        &mut self,
        id: PeerId,
        key: Key,
        header: Option<Header>,
        mut request: Request<P::Buffer, C::Token>,
        mode: SendMode,
    ) -> Result<Started> {
        let buffer = &mut request.buffer;
        let length = buffer.length();
        self.prepare_send(id, length)?;
        let (flow, mut has_failed_packing) = (&self.state.peers[id].flow, false);
        if mode != SendMode::Synchronous && buffer.is_late() {
            if length <= ALWAYS_EAGER
                && !flow.is_throttled()
                && flow.backlog().len() < MOST_PREFETCHED
            {
                buffer.readable(0, 0);
            }
        } else if mode != SendMode::Synchronous && header.is_none() {
            let is_sent = match buffer.view(0..length) {
                Some(data) => self.try_send(id, key, data),
                None => self.try_send_with(id, length, length, |payload| {
                    has_failed_packing = buffer.read(0, payload.into()).is_err();
                    (!has_failed_packing).then_some(Head::keyed(frame::EAGER, key))
                }),
            };
            if is_sent {
                return Ok(Started::Done(Outcome::of(Envelope { key, peer: id, length }, None)));
            }
        }

        let mut send = Send::new(id, key, request, Stage::Queued(mode));
        send.header = header;
        send.source.damaged = has_failed_packing;
        let handle = self.state.sends.add(&mut self.state.peers, send);
        if length > ALWAYS_EAGER && mode != SendMode::Eager {
            self.plan(handle, mode);
        }
        let is_first = !self.state.peers[id].flow.has_backlog();
        let launch = if is_first { self.launch(id, handle) } else { Launch::Blocked };
        let State { peers, sends, completions, .. } = &mut self.state;
        match launch {
            Launch::Finished => {
                return Ok(completions.finish_at_start(sends.end(peers, handle.slot(), None)));
            }
            Launch::Pending => {}
            Launch::Blocked => peers.enlist(id).flow.push_backlog(handle),
        }
        Ok(Started::Pending(OperationId::Send(handle)))
    }

    /// Chooses between one copy and two, if a long message can have either.
    fn plan(&mut self, handle: Handle, mode: SendMode) {
        let receives = self.state.long_receives();
        let State { peers, sends, rendezvous, always_single_copy, .. } = &mut self.state;
        let Some(send) = sends.get_mut(handle) else { return };
        let (peer, length) = (&mut peers[send.peer], send.source.buffer.length());
        if *always_single_copy
            || send.source.buffer.address().is_none()
            || self.transports.local.reach(send.peer) != Reach::Shared
        {
            return;
        }
        let planner = peer.rendezvous.planner.get_or_insert_default();
        let may_be_eager = mode == SendMode::Standard && length <= peer.endpoint.costs().eager;
        let plan = *send.plan.insert(planner.plan(length, may_be_eager, receives));
        if plan.contains(Plan::TIMED) {
            planner.start_timing(handle, plan, length, may_be_eager.then(rendezvous.stopwatch.0));
        }
    }

    /// Sends as much of a message as may leave before the receiver answers.
    fn launch(&mut self, id: PeerId, handle: Handle) -> Launch {
        let peer = &mut self.state.peers[id];
        let path = &mut self.transports.path(id, &mut peer.endpoint);
        // A send that was cancelled in the backlog leaves its handle behind.
        let Some(send) = self.state.sends.get_mut(handle) else { return Launch::Pending };
        let length = send.source.buffer.length();
        if let Stage::Queued(mode) = send.stage {
            if peer.flow.is_fenced(send.fences)
                || send.header.as_mut().is_some_and(|header| !header.send_ahead(path))
            {
                return Launch::Blocked;
            }
            let Some(protocol) = select_protocol(send, mode, peer.flow.is_throttled(), path) else {
                return Launch::Blocked;
            };
            if !send_envelope(send, handle, mode, protocol, path) {
                let has_failed_packing = protocol == Protocol::Short && send.source.damaged;
                return if has_failed_packing { self.launch(id, handle) } else { Launch::Blocked };
            }
            let (tally, eager_bytes) = match protocol {
                Protocol::Short => (&mut peer.traffic.short_messages, length),
                Protocol::Fragments => (&mut peer.traffic.eager_messages, length),
                Protocol::Rendezvous(_) => (&mut peer.traffic.rendezvous_messages, 0),
            };
            tally.add(length);
            let header_bytes = send.header.take().map_or(0, Header::into_length);
            peer.flow.credits().spend(header_bytes + eager_bytes);
            match protocol {
                Protocol::Short if mode != SendMode::Synchronous => return Launch::Finished,
                Protocol::Fragments => send.stage = Stage::Streaming,
                _ => {
                    send.stage = Stage::AwaitsAnswer;
                    return Launch::Pending;
                }
            }
        }
        while send.source.sent < length {
            if !send.source.send_fragment(path, frame::MIDDLE, 0, length) {
                return Launch::Blocked;
            }
        }
        if send.plan.is_some() {
            self.state.observe_crossing(id, !self.transports.local.is_silent());
        }
        Launch::Finished
    }

    /// Returns whether any send left the backlog.
    pub(in crate::protocol) fn flush_backlog(&mut self, id: PeerId) -> bool {
        for launched in 0..SENDS_PER_CALL {
            let Some(&handle) = self.state.peers[id].flow.backlog().front() else {
                return launched > 0;
            };
            let launch = self.launch(id, handle);
            let State { peers, sends, completions, .. } = &mut self.state;
            match launch {
                Launch::Blocked => return launched > 0,
                Launch::Pending => {}
                Launch::Finished => completions.finish(sends.end(peers, handle.slot(), None)),
            }
            peers[id].flow.pop_backlog();
        }
        true
    }

    pub(in crate::protocol) fn cancel_send(&mut self, handle: Handle) {
        let State { peers, sends, completions, .. } = &mut self.state;
        let Some(send) = sends.get_mut(handle) else { return };
        match send.stage {
            // The receiver would take the part of a header that it has for the next message's.
            Stage::Queued(_) if send.header.as_ref().is_some_and(Header::has_begun) => {}
            Stage::Queued(_) => {
                completions.finish(sends.end(peers, handle.slot(), Some(ErrorKind::Cancelled)))
            }
            Stage::AwaitsAnswer => {
                let id = send.peer;
                peers.send_control(id, Control::words(frame::CANCEL, handle.bits(), 0));
                self.flush_control(id);
                // A send to this worker itself is decided before the call returns.
                while self.state.peers[id].endpoint.is_own()
                    && let Some(Send { stage: Stage::AwaitsAnswer, .. }) =
                        self.state.sends.get_mut(handle)
                    && self.progress()
                {}
            }
            Stage::Streaming | Stage::Rendezvous(_) => {}
        }
    }
}
