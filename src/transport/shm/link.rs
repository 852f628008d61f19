//! One local peer: a ring each way, and its control segment. A link holds no descriptor.

use super::control::{Attention, ControlSegment, Wants};
use super::handshake::Flag;
use super::live_regions::LiveRegions;
use super::ring::{Filler, Header, LINE, Payload, Reader, Writer};
use crate::base::{Error, ErrorKind, PeerId, RawSpan};
use crate::memory::cuda::Exporter;
use crate::sys::mapping::Mapping;
use crate::sys::process::{self, Pid};
use crate::sys::socket::Waker;
use crate::sys::sync::fence;
use crate::transport::{Sink, Verdict};
use crate::wire::address::{Identity, WorkerId};
use crate::wire::entries::ShmEntry;
use crate::wire::frame::Head;
use crate::wire::refusal::Refusal;
use std::sync::atomic::Ordering::SeqCst;
use zerocopy::IntoBytes;

/// Whether this side can copy to and from the peer's memory by address.
#[derive(Default)]
pub enum Access {
    #[default]
    Untried,
    /// The peer is this worker.
    Own,
    /// A trial read has worked.
    Proven,
    /// The text is the reason.
    Denied(String),
}

/// The way that a hello travels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Its sender has opened the receiver's file, and posted it there.
    Mailbox,
    /// It goes through a socket, with the descriptor of its sender's file.
    Socket,
}

/// What is known of the peer, apart from the state of the rings. No frame needs it.
pub struct Details {
    pub identity: Identity,
    /// The peer's address entry, which has a folder only if this link uses that.
    pub entry: ShmEntry,
    /// What the peer calls this connection, or zeros.
    pub alias: WorkerId,
    /// A worker's link to itself has none.
    pub waker: Option<Waker>,
    /// It is zero until the kernel has confirmed it, and for a peer in a foreign PID namespace.
    pub pid: Pid,
    /// How this side's hello has left, and how the peer's has come.
    pub sent_by: Option<Route>,
    pub received_by: Option<Route>,
    /// Whether this side's file has gone to a peer that got its hello without it.
    pub has_sent_file: bool,
    /// The address of the peer's id in its own memory, or zero where it allows no direct copies.
    pub probe: u64,
    pub access: Access,
    pub live_regions: LiveRegions,
    pub exporter: Exporter,
    /// Whether the peer has left the link or has died, and so makes no more copies.
    pub is_gone: bool,
}

impl Details {
    pub fn new(identity: Identity, entry: ShmEntry, alias: WorkerId, waker: Option<Waker>) -> Self {
        Self {
            identity,
            entry,
            alias,
            waker,
            pid: 0,
            sent_by: None,
            received_by: None,
            has_sent_file: false,
            probe: 0,
            access: Access::Untried,
            live_regions: LiveRegions::default(),
            exporter: Exporter::default(),
            is_gone: false,
        }
    }
}

/// How a link uses this worker's staging blocks.
#[derive(Default)]
pub struct BlockUse {
    pub held: usize,
    /// How many it may hold, which is none until the peer is sure to be able to read them.
    pub quota: usize,
}

/// What decides whether the inbound ring is polled.
#[derive(Default)]
pub struct Traffic {
    /// How many frames came by doorbell since the sweep with this number.
    pub frames: u32,
    pub sweep: u32,
    /// The reader's position at the last sweep.
    pub swept_position: u64,
}

/// The fields of the fast paths come first.
#[repr(C)]
pub struct Link {
    pub peer: PeerId,
    /// It is present once this side's hello has left, so that what is written cannot be lost.
    pub writer: Option<Writer>,
    pub reader: Option<Reader>,
    /// Whether the inbound ring is on the polled list.
    pub polled: bool,
    /// Whether the peer broke the protocol or was cut off, so that nothing more of it is read.
    pub rejected: bool,
    /// Whether the peer is known to have this side's control segment and its bit in the doorbell.
    pub is_settled: bool,
    /// The peer's control segment, once this side has mapped it.
    pub control: Option<ControlSegment>,
    /// This side's bit in the peer's doorbell, which comes with the peer's hello.
    bell: Option<usize>,
    pub blocks: BlockUse,
    pub traffic: Traffic,
    /// Why the link is ending, once it is.
    pub ending: Option<Error>,
    pub details: Box<Details>,
}

impl Link {
    pub fn new(peer: PeerId, details: Details) -> Self {
        Self {
            peer,
            writer: None,
            reader: None,
            polled: false,
            rejected: false,
            is_settled: false,
            bell: None,
            control: None,
            blocks: BlockUse::default(),
            traffic: Traffic::default(),
            ending: None,
            details: details.into(),
        }
    }

    pub fn name(&self) -> String {
        self.details.identity.name()
    }

    /// Takes the peer's control segment, unless the link has it.
    pub fn set_control(&mut self, control: &ControlSegment) {
        self.control.get_or_insert_with(|| control.clone());
        self.confirm_control();
    }

    /// Takes the peer's ring, which the caller must then look at, and this side's bit.
    pub fn set_reader(&mut self, reader: Reader, bell: usize) {
        reader.header().handshake.raise(Flag::Adopted);
        // It pairs with the fence in `announce_slowly`: the writer sees the flag, or we see its record.
        fence(SeqCst);
        self.reader = Some(reader);
        self.bell = Some(bell);
        self.confirm_control();
    }

    fn confirm_control(&self) {
        if let (Some(_), Some(reader)) = (&self.control, &self.reader) {
            reader.header().handshake.raise(Flag::HasControl);
        }
    }

    /// Whether the peer has raised a flag in the outbound ring.
    pub fn reader_says(&self, flag: Flag) -> bool {
        self.writer.as_ref().is_some_and(|writer| writer.header().handshake.is_raised(flag))
    }

    #[inline(always)]
    pub fn send(&mut self, length: usize, fill: impl Filler) -> bool {
        let Some(writer) = &mut self.writer else { return false };
        if !writer.write(length, fill) {
            return false;
        } else if !writer.is_polled() {
            self.ring();
        }
        true
    }

    /// Tells the peer of a record in a ring that it does not poll. This and `publish` have the C
    /// convention so that the fast paths, which call them, need no code for unwinding.
    #[cold]
    #[inline(never)]
    pub extern "C" fn ring(&self) {
        let (Some(control), Some(bell)) = (&self.control, self.bell) else {
            return self.announce_slowly();
        };
        control.ring(bell);
        if control.take_sleeper(Wants::Frames) {
            self.wake();
        }
    }

    /// Does the doorbell's work until the peer has answered. A peer that has yet to take the ring will
    /// look at it then.
    #[cold]
    #[inline(never)]
    fn announce_slowly(&self) {
        fence(SeqCst);
        if self.reader_says(Flag::Adopted) {
            self.request_attention(Attention::LINKS);
        }
    }

    /// Has the peer look at something. Without its control segment this only wakes it, and it then
    /// looks at its mailbox and at each link that is not [`Self::is_settled`].
    pub fn request_attention(&self, to: Attention) {
        if let Some(control) = &self.control {
            control.request_attention(to);
        }
        self.wake_for(Wants::Frames);
    }

    /// Wakes the peer, unless it is known not to be waiting for this.
    #[inline(always)]
    fn wake_for(&self, provided: Wants) {
        if self.control.as_ref().is_none_or(|control| control.take_sleeper(provided)) {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        if let Some(waker) = &self.details.waker {
            waker.wake();
        }
    }

    /// Gives the peer its space and blocks back.
    #[cold]
    #[inline(never)]
    pub extern "C" fn publish(&mut self) {
        if let Some(reader) = &mut self.reader {
            reader.publish();
            // A peer stops polling before it sleeps, so one that still polls needs no fence here.
            if !self.writer.as_ref().is_some_and(Writer::is_polled) {
                self.wake_for(Wants::Room);
            }
        }
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.reader.as_ref().is_some_and(Reader::is_ready) && !self.rejected
    }

    /// Hands frames to the engine until it has had enough or `effort` is spent. A frame costs one,
    /// and a block eight. It returns what was spent. The link must be [`Self::is_ready`].
    #[inline(always)]
    pub fn drain(&mut self, sink: &mut (impl Sink + ?Sized), effort: i32) -> u32 {
        let (verdict, spent) = self.read_lines(sink, effort);
        let more = verdict == Verdict::Continue && spent < effort && self.is_ready();
        (spent + if more { self.read_any(sink, effort - spent) } else { 0 }) as u32
    }

    /// Hands over one-line records for as long as the engine takes its shortcut, and counts them.
    #[inline(never)]
    fn read_lines(&mut self, sink: &mut (impl Sink + ?Sized), most: i32) -> (Verdict, i32) {
        let (peer, mut count, mut verdict) = (self.peer, 0, Verdict::Continue);
        let Some(reader) = &mut self.reader else { return (verdict, 0) };
        while let Some(taken) = reader.peek_line().and_then(
            #[inline(always)]
            |(head, payload)| sink.try_frame(peer, head, payload),
        ) {
            reader.advance(LINE as u64);
            count += 1;
            verdict = taken;
            if verdict != Verdict::Continue || count == most {
                break;
            }
        }
        if reader.advance(0) {
            self.publish();
        }
        // An answer often follows the last receive, and its line can cross meanwhile.
        if let (Verdict::Enough, Some(writer)) = (verdict, &mut self.writer) {
            writer.warm(0);
        }
        if let Verdict::Reject(what) = verdict {
            self.reject(what);
        }
        (verdict, count)
    }

    /// Shows the next record, which must be ready, to `take`, which consumes it by returning `Some`.
    /// This also says whether its payload lay in a block, and declines an impossible record.
    #[inline(always)]
    pub fn take_record<T>(
        &mut self,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<(T, bool)> {
        let reader = self.reader.as_mut()?;
        let (head, payload, size) = reader.peek();
        let (bytes, is_staged) = match payload {
            Payload::Here(bytes) => (bytes, false),
            Payload::Block(block, length) => (self.control.as_ref()?.block(block, length)?, true),
            Payload::Impossible => return None,
        };
        let taken = reader.read(
            bytes.len(),
            #[inline(always)]
            || take(head, bytes),
        )?;
        if reader.advance(size) || is_staged {
            self.publish();
        }
        Some((taken, is_staged))
    }

    /// Hands over records of any kind, and says what they cost.
    #[inline(never)]
    fn read_any(&mut self, sink: &mut (impl Sink + ?Sized), effort: i32) -> i32 {
        let mut spent = 0;
        let peer = self.peer;
        while self.is_ready() {
            let taken = self.take_record(
                #[inline(always)]
                |head, payload| Some(sink.frame(peer, head, payload)),
            );
            let (verdict, is_staged) = taken
                .unwrap_or((Verdict::Reject("a record that points outside its memory"), false));
            spent += if is_staged { 8 } else { 1 };
            match verdict {
                Verdict::Continue if spent < effort => continue,
                Verdict::Reject(what) => self.reject(what),
                _ => {}
            }
            break;
        }
        spent
    }

    #[cold]
    pub fn reject(&mut self, what: impl std::fmt::Display) {
        self.rejected = true;
        self.ending = Some(Error::cut_off(self.name(), what));
    }

    /// Notes that the peer has left, or was never there. What it has sent is still read.
    pub fn mark_gone(&mut self, kind: ErrorKind, how: &str) {
        self.details.is_gone = true;
        let message = format!("{} {how}", self.name());
        self.ending.get_or_insert_with(|| Error::new(kind, message));
    }

    /// Looks whether the peer has left the link.
    pub fn check_flags(&mut self) {
        let has_left = |reader: &Reader| reader.header().handshake.is_raised(Flag::WriterHasLeft);
        if self.reader_says(Flag::ReaderHasLeft) || self.reader.as_ref().is_some_and(has_left) {
            self.explain_end();
        }
    }

    /// Looks whether the peer has died or left.
    pub fn check_liveness(&mut self) {
        if self.details.waker.as_ref().is_some_and(|waker| is_dead(waker, self.details.pid)) {
            self.explain_end();
        }
        self.check_flags();
    }

    fn explain_end(&mut self) {
        let unanswered = self.writer.as_ref().filter(|_| self.reader.is_none());
        let refusal = unanswered.map(|writer| writer.header().handshake.refusal.load());
        match refusal.and_then(|refusal| Refusal::read(refusal.as_bytes())) {
            Some(why) => {
                self.mark_gone(ErrorKind::Resource, &format!("refused the connection: {why}"));
            }
            None => self.mark_gone(
                ErrorKind::PeerLost,
                "is gone: its process ended, or it destroyed its worker",
            ),
        }
    }

    /// Leaves the peer the reason why this side cannot answer it.
    pub fn explain_silence(&self, why: &Error) {
        if let Some(reader) = &self.reader {
            reader.header().handshake.refusal.store(&Refusal::new(&why.to_string()));
        }
    }

    /// Tells the peer that this side is done with both rings. It returns those of them that lie in this
    /// worker's file and that the peer has yet to leave.
    pub fn leave(&self) -> Vec<&Mapping> {
        let mut abandoned = Vec::new();
        if let Some(ring) = self.reader.as_ref().map(Reader::mapping)
            && !leave_as_reader(ring)
            && self.details.received_by == Some(Route::Mailbox)
        {
            abandoned.push(ring);
        }
        if let Some(ring) = self.writer.as_ref().map(Writer::mapping)
            && !leave(ring, Flag::WriterHasLeft, Flag::ReaderHasLeft)
            && self.details.sent_by == Some(Route::Socket)
        {
            abandoned.push(ring);
        }
        if !self.details.is_gone {
            self.request_attention(Attention::LINKS);
        }
        abandoned
    }
}

/// Asks the kernel about a peer. Its socket closes with its worker or its process, unless a child
/// from a raw `clone` has it too.
pub fn is_dead(waker: &Waker, pid: Pid) -> bool {
    waker.is_closed() || process::is_reaped(pid)
}

/// The last side to leave a ring frees it. This returns whether it did.
fn leave(ring: &Mapping, own: Flag, other: Flag) -> bool {
    let handshake = &Header::of(ring).handshake;
    handshake.raise(own);
    // Where both leave at once, this look may take a new page after the other side has freed them.
    let is_last = handshake.is_raised(other) || Header::of(ring).is_discarded();
    if is_last {
        ring.discard();
    }
    is_last
}

/// Tells a ring's writer that nothing more of it will be read, and returns whether it is freed.
pub fn leave_as_reader(ring: &Mapping) -> bool {
    leave(ring, Flag::ReaderHasLeft, Flag::WriterHasLeft)
}
