//! One local peer: a ring each way, its station, and what watches its life.

use super::cma::Access;
use super::lending::Loan;
use super::ring::{LINE, Payload, Reader, Writer};
use super::station::{Station, Wants};
use super::stores::Stores;
use crate::base::{Error, ErrorKind, PeerId};
use crate::memory::cuda::Exporter;
use crate::sys::poller::Watched;
use crate::sys::process::Pid;
use crate::sys::socket;
use crate::transport::{Sink, Verdict};
use crate::wire::address::{Identity, WorkerId};
use crate::wire::frame::Head;
use rustix::fd::OwnedFd;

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
    /// The peer broke the protocol or was cut off, and nothing more of it is read.
    pub rejected: bool,
    /// The peer's process or worker is known to be gone.
    pub gone: bool,
    /// Staging blocks lent to it.
    pub borrowed: usize,
    pub stores: Stores,
    /// A sweep's number, and the frames that came by doorbell since that sweep.
    pub traffic: (u32, u32),
    /// The reader's position at the last sweep.
    pub swept_at: u64,
    pub identity: Identity,
    /// The peer's NUMA node, on which the outbound ring is to lie.
    pub node: Option<u32>,
    /// Whether it is dialled in the shared folder.
    pub is_in_folder: bool,
    /// For this side's hello.
    pub alias: WorkerId,
    /// The outbound ring, while its hello waits.
    pub unsent: Option<(Writer, OwnedFd)>,
    /// Two, where both sides dialled at once.
    pub sockets: Vec<Watched>,
    /// Zero where it is unknown or in a foreign namespace.
    pub pid: Pid,
    pub pidfd: Option<Watched>,
    pub access: Access,
    /// A region's memory that has come, and is not mapped yet.
    pub loan: Option<Loan>,
    pub exporter: Exporter,
    /// What the peer has said that it lacks, which explains a hang-up before its hello.
    pub refusal: Option<String>,
    /// Why the link is ending, once it is.
    pub ending: Option<Error>,
}

impl Link {
    pub fn new(peer: PeerId, identity: Identity, node: Option<u32>, alias: WorkerId) -> Self {
        Self {
            peer,
            writer: None,
            inbound: None,
            polled: false,
            rejected: false,
            gone: false,
            borrowed: 0,
            stores: Stores::default(),
            traffic: (0, 0),
            swept_at: 0,
            identity,
            node,
            is_in_folder: false,
            alias,
            unsent: None,
            sockets: Vec::new(),
            pid: 0,
            pidfd: None,
            access: Access::Untried,
            loan: None,
            exporter: Exporter::default(),
            refusal: None,
            ending: None,
        }
    }

    /// Whether both hellos have arrived or left.
    pub fn is_complete(&self) -> bool {
        self.writer.is_some() && self.inbound.is_some()
    }

    #[inline(always)]
    pub fn send(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> Option<Head>) -> bool {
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
    #[cold]
    #[inline(never)]
    pub extern "C" fn publish(&mut self) {
        if let Some(inbound) = &mut self.inbound {
            inbound.reader.publish();
            if inbound.station.take_sleeper(Wants::Room) {
                self.knock();
            }
        }
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.inbound.as_ref().is_some_and(|inbound| inbound.reader.is_ready()) && !self.rejected
    }

    /// Hands frames to the engine until it has had enough or `effort` is spent. A frame costs one,
    /// and a block eight. Returns what was spent. The link must be [`Self::is_ready`].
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
        let Some(Inbound { reader, .. }) = &mut self.inbound else { return (verdict, 0) };
        while let Some(taken) = reader.peek_line().and_then(
            #[inline(always)]
            |(head, payload)| sink.try_frame(peer, head, payload),
        ) {
            reader.advance(LINE as u64);
            (count, verdict) = (count + 1, taken);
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
            self.reject(format_args!("it sent {what}"));
        }
        (verdict, count)
    }

    /// Hands over records of any kind, and says what they cost.
    #[inline(never)]
    fn read_any(&mut self, sink: &mut (impl Sink + ?Sized), effort: i32) -> i32 {
        let mut spent = 0;
        while let Some(Inbound { reader, station, .. }) =
            self.inbound.as_mut().filter(|inbound| inbound.reader.is_ready())
        {
            let (head, payload, size) = reader.peek();
            let (payload, staged) = match payload {
                Payload::Here(bytes) => (Some(bytes), false),
                Payload::Block(block, length) => (station.block(block, length), true),
                Payload::Impossible => (None, false),
            };
            let verdict = match payload {
                Some(bytes) => sink.frame(self.peer, head, bytes),
                None => Verdict::Reject("a record that points outside its memory"),
            };
            if reader.advance(size) || staged {
                self.publish();
            }
            spent += if staged { 8 } else { 1 };
            match verdict {
                Verdict::Continue if spent < effort => continue,
                Verdict::Reject(what) => self.reject(format_args!("it sent {what}")),
                _ => {}
            }
            break;
        }
        spent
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
