//! One local peer: a ring each way, its station, and what watches its life.

use super::cma::Access;
use super::ring::{Payload, Reader, Writer};
use super::station::{Station, Wants};
use crate::base::{Error, ErrorKind, PeerId};
use crate::fabric::{Head, Sink, Verdict};
use crate::sys::poller::Watched;
use crate::sys::process::Pid;
use crate::sys::socket;
use crate::wire::address::Identity;
use rustix::fd::OwnedFd;
use std::sync::atomic::{Ordering, compiler_fence};

/// What the peer's hello brought.
pub struct Inbound {
    pub reader: Reader,
    pub station: Station,
    /// This side's bit in that station's doorbell.
    pub bell: usize,
}

/// The fields of the fast paths come first.
#[repr(C)]
pub struct Link {
    pub peer: PeerId,
    /// Present once this side's hello has left, so that what is written cannot be lost.
    pub writer: Option<Writer>,
    pub inbound: Option<Inbound>,
    /// Whether the inbound ring is on the polled list.
    pub polled: bool,
    /// The peer broke the protocol, and nothing more of it is read.
    pub rejected: bool,
    /// The peer's process or worker is known to be gone.
    pub gone: bool,
    /// Staging blocks lent to it.
    pub borrowed: usize,
    /// A sweep's number, and the frames that came by doorbell since that sweep.
    pub traffic: (u32, u32),
    /// The reader's position at the last sweep.
    pub swept_at: u64,
    pub identity: Identity,
    /// The outbound ring, while its hello waits.
    pub unsent: Option<(Writer, OwnedFd)>,
    /// Two, where both sides dialled at once.
    pub sockets: Vec<Watched>,
    /// Zero where it is unknown or in a foreign namespace.
    pub pid: Pid,
    pub pidfd: Option<Watched>,
    pub access: Access,
    /// Why the link is ending, once it is.
    pub ending: Option<Error>,
}

/// How a turn of reading ended.
pub struct Drained {
    pub frames: u32,
    /// Whether the ring was seen empty.
    pub emptied: bool,
}

impl Link {
    pub fn new(peer: PeerId, identity: Identity) -> Self {
        Self {
            peer,
            writer: None,
            inbound: None,
            polled: false,
            rejected: false,
            gone: false,
            borrowed: 0,
            traffic: (0, 0),
            swept_at: 0,
            identity,
            unsent: None,
            sockets: Vec::new(),
            pid: 0,
            pidfd: None,
            access: Access::Untried,
            ending: None,
        }
    }

    /// Whether both hellos have arrived or left.
    pub fn is_complete(&self) -> bool {
        self.writer.is_some() && self.inbound.is_some()
    }

    #[inline(always)]
    pub fn send(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> Option<Head>) -> bool {
        let sent = self.writer.as_mut().is_some_and(|writer| writer.write(length, fill));
        if sent {
            self.announce();
        }
        sent
    }

    /// Makes sure that the peer will see the record just written.
    #[inline(always)]
    pub fn announce(&self) {
        // Pairs with the `membarrier` of a reader that stops polling: we see the flag cleared, or
        // it sees the record.
        compiler_fence(Ordering::SeqCst);
        if self
            .writer
            .as_ref()
            .is_some_and(|writer| writer.header().polled.0.load(Ordering::Relaxed) == 0)
        {
            self.ring();
        }
    }

    #[inline(never)]
    fn ring(&self) {
        let Some(Inbound { station, bell, .. }) = &self.inbound else { return self.knock() };
        station.ring(*bell);
        if station.take_sleeper(Wants::Frames) {
            self.knock();
        }
    }

    /// Wakes the peer, and has it look at the ring. A full socket already holds such a packet.
    #[cold]
    fn knock(&self) {
        if let Some(socket) = self.sockets.first() {
            let _ = socket::send(socket, &[0], &[]);
        }
    }

    /// Gives the peer its space and blocks back.
    #[inline(never)]
    pub fn publish(&mut self) {
        if let Some(inbound) = &mut self.inbound {
            inbound.reader.publish();
            if inbound.station.take_sleeper(Wants::Room) {
                self.knock();
            }
        }
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.inbound.as_ref().is_some_and(|inbound| inbound.reader.is_ready())
    }

    /// Hands frames to the engine until it has had enough or `effort` is spent. A frame costs one,
    /// and a block eight.
    #[inline(always)]
    pub fn drain(&mut self, sink: &mut impl Sink, mut effort: i32) -> Drained {
        let mut frames = 0;
        while effort > 0 && !self.rejected {
            let Some(inbound) = self.inbound.as_mut().filter(|inbound| inbound.reader.is_ready())
            else {
                return Drained { frames, emptied: true };
            };
            let (head, payload, size) = inbound.reader.peek();
            let (payload, staged) = match payload {
                Payload::Here(bytes) => (Some(bytes), false),
                Payload::Block(block, length) => (inbound.station.block(block, length), true),
                Payload::Impossible => (None, false),
            };
            let verdict = match payload {
                Some(bytes) => sink.frame(self.peer, head, bytes),
                None => Verdict::Reject("a record that points outside its memory"),
            };
            if inbound.reader.advance(size) | staged {
                self.publish();
                effort -= 7;
            }
            frames += 1;
            effort -= 1;
            match verdict {
                Verdict::Continue => {}
                Verdict::Enough => break,
                Verdict::Reject(what) => self.reject(format_args!("it sent {what}")),
            }
        }
        Drained { frames, emptied: self.rejected }
    }

    #[cold]
    pub fn reject(&mut self, why: impl std::fmt::Display) {
        self.rejected = true;
        self.ending = Some(Error::new(
            ErrorKind::Protocol,
            format_args!("{} was cut off: {why}", self.identity.name()),
        ));
    }

    /// The peer is gone, or was never there.
    pub fn mourn(&mut self, kind: ErrorKind, how: &str) {
        self.gone = true;
        self.ending.get_or_insert_with(|| {
            Error::new(kind, format_args!("{} {how}", self.identity.name()))
        });
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.sockets.iter().for_each(socket::hang_up);
    }
}
