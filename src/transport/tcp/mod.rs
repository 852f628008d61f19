//! Peers over TCP: one socket each, made on first use.
//!
//! A socket is read on every turn from its first event until it has been empty for a while; an idle
//! one costs nothing until the next look at the descriptors.

mod connect;
pub(super) mod handshake;
mod inbox;
pub(super) mod interfaces;
mod linger;
mod link;
mod outbox;

use super::acceptor::Acceptor;
use super::directory::{Directory, Route};
use super::residents;
use super::stall::Stall;
use crate::base::{Error, ErrorKind, PeerId, RawSpan, Result};
use crate::fabric::{Costs, Head, Sink};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::device_list::DeviceList;
use crate::sys::log::{Level, Log};
use crate::sys::poller::Poller;
use crate::sys::tcp;
use crate::wire::address::{Address, WorkerId};
use crate::wire::greeting::LONGEST_WHOLE;
use connect::Quest;
use handshake::Handshake;
use inbox::{SCRATCH_BYTES, Trouble};
use interfaces::{Attempt, Interfaces};
use link::Link;
use outbox::{Helper, Outbox};
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

pub const COSTS: Costs =
    Costs { frame: LONGEST_WHOLE, eager: 256 << 10, own: false, local: false, exports: false };

/// The longest frame that is packed, and the longest that is written from the caller's memory.
const LONGEST_PACKED: usize = SCRATCH_BYTES;
const LONGEST_IN_PLACE: usize = 512 << 10;
/// Up to this many sockets are read on the chance of data, for this many turns after the last.
const MOST_HOPEFUL: usize = 2;
const HOPEFUL_TURNS: u32 = 1024;

#[derive(Clone, Debug)]
pub struct Options {
    pub devices: DeviceList,
    /// Zero alone lets the kernel pick.
    pub ports: RangeInclusive<u16>,
    /// How long a silent host is waited for.
    pub patience: Duration,
}

/// Whose descriptor an event is about. Shared memory has the tokens without the top bit.
enum Token {
    Listener,
    Handshake(u64),
    Link(usize),
}

impl Token {
    const OURS: u64 = 1 << 63;
    const LINK: u64 = 1 << 62;

    fn bits(self) -> u64 {
        Self::OURS
            | match self {
                Self::Listener => 0,
                Self::Handshake(number) => number,
                Self::Link(index) => Self::LINK | index as u64,
            }
    }

    fn from_bits(bits: u64) -> Self {
        match bits & !Self::OURS {
            0 => Self::Listener,
            number if number & Self::LINK == 0 => Self::Handshake(number),
            index => Self::Link((index & !Self::LINK) as usize),
        }
    }
}

pub fn owns_event(token: u64) -> bool {
    token & Token::OURS != 0
}

pub struct Network {
    /// By the peer's index.
    links: Vec<Option<Link>>,
    link_count: usize,
    /// The peers whose links are new.
    newcomers: Vec<PeerId>,
    /// The links that are read, and those that are flushed, on every turn.
    reading: Vec<usize>,
    unflushed: Vec<usize>,
    /// The links that a caller waits to see drained. No event tells of that.
    draining: BTreeSet<usize>,
    scratch: Vec<u8>,
    helper: Helper,
    listeners: Vec<Arc<Acceptor>>,
    /// By their numbers, which start at one and so give their age.
    handshakes: BTreeMap<u64, Handshake>,
    handshake_count: u64,
    /// What each outgoing handshake dialled.
    dialled: BTreeMap<u64, Attempt>,
    quests: BTreeMap<WorkerId, Quest>,
    /// When the handshakes next need looking after.
    due_at: u64,
    swept: u64,
    stall: Stall,
    pub(super) interfaces: Interfaces,
    patience: Duration,
    address: Address,
    poller: Arc<Poller>,
    log: Log,
}

impl Network {
    /// Listens, and adds the places to the worker's address.
    pub fn new(
        address: &mut Address,
        options: &Options,
        poller: Arc<Poller>,
        log: Log,
    ) -> Result<Self> {
        let (interfaces, places) = Interfaces::open(options)?;
        let (sockets, candidates): (Vec<_>, _) = places.into_iter().unzip();
        let listeners = sockets
            .into_iter()
            .map(|socket| Acceptor::new(poller.watch(socket, Token::Listener.bits())?))
            .collect::<Result<_>>()?;
        address.tcp = candidates;
        residents::add(address.identity.id);
        Ok(Self {
            links: Vec::new(),
            link_count: 0,
            newcomers: Vec::new(),
            reading: Vec::new(),
            unflushed: Vec::new(),
            draining: BTreeSet::new(),
            scratch: vec![0; SCRATCH_BYTES],
            helper: Helper::default(),
            listeners,
            handshakes: BTreeMap::new(),
            handshake_count: 0,
            dialled: BTreeMap::new(),
            quests: BTreeMap::new(),
            due_at: u64::MAX,
            swept: 0,
            stall: Stall::default(),
            interfaces,
            patience: options.patience,
            address: address.clone(),
            poller,
            log,
        })
    }

    fn link(&self, peer: PeerId) -> Option<&Link> {
        self.links.get(peer.index())?.as_ref()
    }

    fn put(&mut self, link: Link) {
        let index = link.peer.index();
        if self.links.len() <= index {
            self.links.resize_with(index + 1, || None);
        }
        self.newcomers.push(link.peer);
        self.links[index] = Some(link);
        self.link_count += 1;
        self.start_reading(index);
    }

    fn start_reading(&mut self, index: usize) {
        if self
            .links
            .get_mut(index)
            .and_then(Option::as_mut)
            .is_some_and(|link| link.misses.replace(0).is_none())
        {
            self.reading.push(index);
        }
    }

    /// A peer whose link is new, with its outbox and its path.
    #[inline(always)]
    pub fn take_newcomer(&mut self) -> Option<(PeerId, &Arc<Outbox>, String)> {
        let peer = self.newcomers.pop()?;
        self.link(peer).map(|link| (peer, &link.outbox, link.path.clone()))
    }

    /// Whether a worker that began to close at that time should still wait for a peer.
    pub fn may_yet_read(&mut self, peer: PeerId, began: u64) -> bool {
        let Some(Some(link)) = self.links.get(peer.index()) else { return false };
        // One in this process may be waiting for this very thread.
        tcp::receive(&link.outbox.socket, &mut self.scratch).is_ok()
            && (clock::now() - began < 2 * SECOND || !residents::contains(link.outbox.identity.id))
    }

    /// The link, about to be written, and so to be flushed on the next turn. Also gives the place
    /// to pack a frame in.
    fn writable(&mut self, peer: PeerId) -> Option<(&mut Link, &mut Helper, &mut [u8])> {
        let link = self.links.get_mut(peer.index())?.as_mut()?;
        link.is_dirty = true;
        if !std::mem::replace(&mut link.unflushed, true) {
            self.unflushed.push(peer.index());
        }
        Some((link, &mut self.helper, &mut self.scratch))
    }

    pub fn send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        length <= LONGEST_WHOLE
            && self.writable(peer).is_some_and(|(link, helper, scratch)| {
                link.send(helper, &mut scratch[..length], false, fill)
            })
    }

    pub fn stream(
        &mut self,
        peer: PeerId,
        most: usize,
        fill: impl FnOnce(&mut [u8]) -> Head,
    ) -> usize {
        let length = most.min(LONGEST_PACKED);
        let sent = self.writable(peer).is_some_and(|(link, helper, scratch)| {
            link.send(helper, &mut scratch[..length], true, |payload| {
                // The frame leaves even if packing fails, and must not carry another peer's bytes.
                payload.fill(0);
                Some(fill(payload))
            })
        });
        if sent { length } else { 0 }
    }

    pub fn stream_in_place(&mut self, peer: PeerId, head: Head, bytes: RawSpan) -> usize {
        let (part, _) = bytes.split(LONGEST_IN_PLACE);
        if self
            .writable(peer)
            .is_some_and(|(link, helper, _)| link.send_in_place(helper, head, part))
        {
            part.len()
        } else {
            0
        }
    }

    pub fn has_room(&self, peer: PeerId) -> bool {
        self.link(peer).is_some_and(Link::has_room)
    }

    /// Whether every frame to a peer, or to any, has left this host. If not, a tick counts as work
    /// when that changes.
    pub fn is_drained(&mut self, only: Option<PeerId>) -> bool {
        let wanted = only.map_or(0..self.links.len(), |peer| peer.index()..peer.index() + 1);
        let Some(index) = wanted.into_iter().find(|&index| !is_drained(&mut self.links, index))
        else {
            return true;
        };
        self.draining.insert(index);
        false
    }

    /// Whether a poll has anything to do.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        !(self.reading.is_empty() && self.unflushed.is_empty())
    }

    /// How many sockets could have an event that only a look at the descriptors would find.
    pub fn unread_sockets(&self) -> usize {
        self.link_count - self.reading.len() + self.handshakes.len()
    }

    #[inline(never)]
    pub fn poll(&mut self, directory: &mut Directory, sink: &mut impl Sink) -> bool {
        let mut worked = self.flush();
        let mut at = 0;
        while let Some(&index) = self.reading.get(at) {
            let link = self.links[index].as_mut().expect("a link that is read exists");
            let misses = match link.inbox.read(link.peer, &link.outbox, &mut self.scratch, sink) {
                Ok(true) => 0,
                Ok(false) => link.misses.unwrap_or(0) + 1,
                Err(trouble) => {
                    let cause = explain(link, trouble);
                    self.end(index, cause, directory, sink);
                    worked = true;
                    continue;
                }
            };
            worked |= misses == 0;
            let allowed = if self.reading.len() > MOST_HOPEFUL { 0 } else { HOPEFUL_TURNS };
            link.misses = Some(misses).filter(|_| misses <= allowed);
            if link.misses.is_some() {
                at += 1;
            } else {
                self.reading.swap_remove(at);
            }
        }
        worked
    }

    fn flush(&mut self) -> bool {
        let mut worked = false;
        self.unflushed.retain(|&index| {
            let link = self.links[index].as_mut().expect("a link that is flushed exists");
            let (written, all) = link.outbox.flush();
            (link.burst, link.unflushed) = (0, !all);
            worked |= written > 0;
            link.unflushed
        });
        worked
    }

    fn end(&mut self, index: usize, cause: Error, directory: &mut Directory, sink: &mut impl Sink) {
        let Some(link) = self.links[index].take() else { return };
        self.link_count -= 1;
        self.newcomers.retain(|&other| other != link.peer);
        self.reading.retain(|&other| other != index);
        self.unflushed.retain(|&other| other != index);
        self.log.line(
            if cause.kind() == ErrorKind::Protocol { Level::Warn } else { Level::Info },
            &cause,
        );
        directory[link.peer].route = Route::Ended;
        sink.lost(link.peer, cause);
    }

    /// All that is off the fast path. True if a connection came, went or was drained.
    pub fn tick(
        &mut self,
        events: &[u64],
        directory: &mut Directory,
        sink: &mut impl Sink,
    ) -> bool {
        let counts = |it: &Self| (it.link_count, it.quests.len(), it.draining.len());
        let (now, before) = (clock::now(), counts(self));
        self.draining.retain(|&index| !is_drained(&mut self.links, index));
        let mut newcomers = self.stall.take_due(now);
        for &event in events {
            match Token::from_bits(event) {
                Token::Listener => newcomers = true,
                Token::Handshake(number) => self.advance(number, directory, sink),
                Token::Link(index) => self.start_reading(index),
            }
        }
        if newcomers {
            self.accept_all(directory, sink);
        }
        if now >= self.due_at || newcomers {
            self.reconcile(now, directory, sink);
        }
        self.escalate(directory, sink);
        if now - self.swept >= SECOND {
            self.swept = now;
            self.sweep(directory, sink);
        }
        newcomers && !self.stall.is_stalled() || before != counts(self)
    }

    /// Ends the links whose host is silent, and frees the buffers of those that are idle.
    fn sweep(&mut self, directory: &mut Directory, sink: &mut impl Sink) {
        for index in 0..self.links.len() {
            let Some(link) = &self.links[index] else { continue };
            if link.misses.is_none() {
                link.outbox.lock().bytes.shrink_to(0);
            }
            // What the host sent before it fell silent is read first.
            if tcp::silence(&link.outbox.socket) > self.patience
                && !link.outbox.socket.is_readable()
            {
                let cause = explain(link, Trouble::Socket(Errno::TIMEDOUT));
                self.end(index, cause, directory, sink);
            }
        }
    }

    /// Fails with the reason why peers cannot connect.
    pub fn arm(&mut self) -> Result<()> {
        self.stall.complain()?;
        // The poll that follows reads them once more, and then their events take over.
        for &index in &self.reading {
            self.links[index].iter_mut().for_each(|link| link.misses = Some(HOPEFUL_TURNS));
        }
        Ok(())
    }

    pub fn longest_sleep(&self) -> u64 {
        let until_due = self.due_at.saturating_sub(clock::now());
        let chores = if self.link_count > 0 { SECOND } else { u64::MAX };
        let is_polling = self.stall.is_stalled() || !self.draining.is_empty();
        if is_polling { MILLISECOND } else { until_due.min(chores) }
    }

    /// Ends every link once its host has all that was sent.
    pub fn close(&mut self) {
        self.listeners.clear();
        std::mem::take(&mut self.handshakes).into_values().for_each(Handshake::hang_up);
        let outboxes = self.links.drain(..).flatten().map(|link| link.outbox).collect();
        (self.reading, self.unflushed, self.link_count) = Default::default();
        linger::close(self.address.identity.id, outboxes);
    }
}

fn is_drained(links: &mut [Option<Link>], index: usize) -> bool {
    links.get_mut(index).and_then(Option::as_mut).is_none_or(Link::is_drained)
}

fn explain(link: &Link, trouble: Trouble) -> Error {
    let (kind, how) = match trouble {
        Trouble::Protocol(what) => (ErrorKind::Protocol, format!("was cut off: it sent {what}")),
        Trouble::Socket(errno) => (
            ErrorKind::PeerLost,
            // A write may have taken the socket's error, and left only its end.
            match link.outbox.lock().failure.filter(|_| errno == Errno::PIPE).unwrap_or(errno) {
                Errno::PIPE | Errno::CONNRESET => {
                    "is gone: its process ended, or it destroyed its worker".into()
                }
                Errno::TIMEDOUT => {
                    "is gone: its host has been silent for longer than TAGWIRE_KEEPALIVE".into()
                }
                errno => format!("is gone: {errno}"),
            },
        ),
    };
    Error::new(kind, format_args!("{} {how}", link.outbox.identity.name()))
}
