//! TCP behind the transport traits: its established connections, and their polling.

use super::handshake::{Handshake, Sockets, show_place};
use super::inbox::{ReadError, SCRATCH_BYTES};
use super::interfaces::{self, Interfaces};
use super::linger;
use super::link::Link;
use super::outbox::Flusher;
use super::shared_link::SharedLink;
use super::state::{LINK_TOKEN, LISTENER_TOKEN, Tcp};
use crate::base::{Error, ErrorKind, PeerId, PeerMap, RawSpan, Result};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::devices::DeviceKind;
use crate::sys::log::Level;
use crate::sys::poller::Watched;
use crate::transport::acceptor::Acceptor;
use crate::transport::frames::cleared;
use crate::transport::in_process;
use crate::transport::stall::Stall;
use crate::transport::{Activity, Auxiliary, Contact, Costs, Description, Driver, Facts, Fill};
use crate::transport::{AuxiliaryLink, Frames, Reaches, Setup, Sink, Transport, Urgency};
use crate::wire::address::Address;
use crate::wire::entries::TcpEntry;
use crate::wire::frame::Head;
use crate::wire::greeting::LONGEST_WHOLE;
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const COSTS: Costs =
    Costs { frame: LONGEST_WHOLE, eager: 256 << 10, shares_memory: false, has_rkeys: false };

pub const DRIVER: Driver = Driver { name: "tcp", open, survey: interfaces::survey };

/// A frame that is written from the caller's memory has at most so many bytes.
const LONGEST_IN_PLACE: usize = 512 << 10;
/// Up to this many sockets are read on the chance of data, for this many polls after the last.
const MOST_POLLED: usize = 2;
const IDLE_POLLS: u32 = 1024;

/// After a frame the sockets count as busy for so many ticks.
const BUSY_TICKS: u32 = 4096;

/// Where the settings allow only RDMA adapters, TCP still carries their wire-up, on any interface.
fn open(setup: Setup) -> Result<Option<Box<dyn Transport + Send>>> {
    let (is_allowed, mut options) = (setup.options.list.allows("tcp"), setup.options.clone());
    if !is_allowed && !setup.needs_auxiliary {
        return Ok(None);
    }
    let has_interface = options.devices.wanted.is_empty()
        || options.devices.select()?.iter().any(|device| device.kind != DeviceKind::Rdma);
    if !has_interface && setup.needs_auxiliary {
        options.devices.wanted.clear();
    }
    let tcp = Tcp::new(Setup { options: &options, ..setup }, !(is_allowed && has_interface))?;
    Ok(Some(Box::new(tcp)))
}

/// A link with what it takes to write a frame on it.
pub(super) struct Writer<'a> {
    link: &'a mut Link,
    flusher: &'a mut Flusher,
    scratch: &'a mut [u8],
}

impl Tcp {
    /// Listens, and adds the places to the worker's address.
    fn new(setup: Setup, is_for_wireup: bool) -> Result<Self> {
        let Setup { options, address, poller, log, spawn_task, .. } = setup;
        let (interfaces, places) = Interfaces::open(options)?;
        let (sockets, entries): (Vec<_>, Vec<_>) = places.into_iter().unzip();
        let listeners = sockets
            .into_iter()
            .map(|socket| Acceptor::new(poller.watch(socket, LISTENER_TOKEN)?))
            .collect::<Result<_>>()?;
        for mut entry in entries {
            entry.is_for_wireup = is_for_wireup.into();
            address.add(&entry);
        }
        in_process::add(address.identity.id);
        Ok(Self {
            links: PeerMap::default(),
            standby_count: 0,
            busy_ticks: 0,
            reading: Vec::new(),
            unflushed: Vec::new(),
            draining: BTreeSet::new(),
            scratch: vec![0; SCRATCH_BYTES],
            flusher: Flusher::new(spawn_task),
            listeners,
            handshakes: BTreeMap::new(),
            dialled: BTreeMap::new(),
            connecting: BTreeMap::new(),
            plans: BTreeMap::new(),
            plans_due_at: u64::MAX,
            lane_dials: BTreeMap::new(),
            due_at: u64::MAX,
            swept: 0,
            stall: Stall::default(),
            interfaces,
            address: address.clone(),
            sockets: Sockets::new(poller, options.keepalive),
            log,
        })
    }

    pub(super) fn link(&self, peer: PeerId) -> Option<&Link> {
        self.links.get(peer.index())
    }

    pub(super) fn put(&mut self, link: Link) {
        let index = link.peer.index();
        self.links.insert(index, link.into());
        self.start_reading(index);
    }

    pub(super) fn start_reading(&mut self, index: usize) {
        if let Some(link) = self.links.get_mut(index)
            && link.misses.replace(0).is_none()
        {
            self.reading.push(index);
        }
    }

    /// Notes that a peer's link is about to be written, and so is to be flushed on the next poll.
    pub(super) fn prepare_write(&mut self, peer: PeerId) -> Option<Writer<'_>> {
        let link = self.links.get_mut(peer.index())?;
        self.busy_ticks = BUSY_TICKS;
        link.is_dirty = true;
        if !std::mem::replace(&mut link.unflushed, true) {
            self.unflushed.push(peer.index());
        }
        Some(Writer { link, flusher: &mut self.flusher, scratch: &mut self.scratch })
    }

    fn flush(&mut self) -> bool {
        let mut worked = false;
        self.unflushed.retain(|&index| {
            let link = self.links.get_mut(index).expect("a link that is flushed exists");
            let flushed = link.outbox.flush();
            link.burst = 0;
            link.unflushed = flushed.left > 0;
            worked |= flushed.written > 0;
            link.unflushed
        });
        worked
    }

    /// Ends a link that cannot be read any more.
    fn lose(&mut self, index: usize, error: ReadError, sink: &mut dyn Sink) {
        let Some(link) = self.links.get(index) else { return };
        // A write may have taken the socket's error, and left only its end.
        let error = match (error, link.outbox.lock().failure) {
            (ReadError::Socket(Errno::PIPE), Some(errno)) => ReadError::Socket(errno),
            (error, _) => error,
        };
        let is_silent = matches!(error, ReadError::Socket(errno) if ![Errno::PIPE, Errno::CONNRESET].contains(&errno));
        let (peer, may_live, cause) =
            (link.peer, link.is_on_standby && is_silent, explain(link, error));
        self.remove(index, &cause);
        if may_live { sink.timed_out(peer, cause) } else { sink.lost(peer, cause) }
    }

    pub(super) fn remove(&mut self, index: usize, cause: &Error) {
        let Some(link) = self.links.remove(index) else { return };
        self.plans.remove(&index);
        self.standby_count -= usize::from(link.is_on_standby);
        self.reading.retain(|&other| other != index);
        self.unflushed.retain(|&other| other != index);
        let level = if cause.kind() == ErrorKind::Protocol { Level::Warn } else { Level::Info };
        self.log.line(level, cause);
    }

    /// Ends the links whose host is silent, and frees the buffers of those that are idle.
    fn sweep(&mut self, sink: &mut dyn Sink) {
        for index in self.links.indices() {
            let Some(link) = self.links.get(index) else { continue };
            if link.misses.is_none() {
                link.outbox.lock().bytes.shrink_to(0);
            }
            let (outbox, peer) = (link.outbox.clone(), link.peer);
            outbox.check_lanes();
            let (is_unwritten, has_failed) = {
                let queued = outbox.lock();
                (queued.len() > 0, queued.failure.is_some())
            };
            if is_unwritten {
                self.prepare_write(peer);
            } else if has_failed {
                // The read finds the end, once it has had all that came before.
                self.start_reading(index);
                continue;
            }
            // What the host sent before it fell silent is read first.
            if outbox.is_silent() && outbox.sockets(Watched::is_readable).iter().all(|it| !it) {
                self.lose(index, ReadError::Socket(Errno::TIMEDOUT), sink);
            }
        }
    }
}

impl Frames for Tcp {
    fn send(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool {
        let Some(Writer { link, flusher, scratch }) = self.prepare_write(peer) else {
            return false;
        };
        length <= LONGEST_WHOLE && link.send(flusher, &mut scratch[..length], false, fill)
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize {
        let Some(Writer { link, flusher, scratch }) = self.prepare_write(peer) else { return 0 };
        let length = most.min(SCRATCH_BYTES);
        if link.send(flusher, &mut scratch[..length], true, cleared(fill)) { length } else { 0 }
    }

    fn stream_in_place(
        &mut self,
        peer: PeerId,
        head: Head,
        bytes: RawSpan,
        _piece: usize,
    ) -> Option<usize> {
        let (part, _) = bytes.split(LONGEST_IN_PLACE);
        let Some(Writer { link, flusher, .. }) = self.prepare_write(peer) else { return Some(0) };
        let is_sent = link.send_in_place(flusher, head, part);
        Some(if is_sent { part.len() } else { 0 })
    }

    fn has_room(&mut self, peer: PeerId, _length: usize) -> bool {
        self.link(peer).is_some_and(Link::has_room)
    }
}

impl Transport for Tcp {
    fn facts(&self) -> Facts {
        let latency = Duration::from_micros(10);
        Facts { name: DRIVER.name, costs: COSTS, latency, bandwidth: 2_000_000_000 }
    }

    fn reaches(&self, own: &Address, peer: &Address) -> Reaches {
        const OURS: &str = "TAGWIRE_TRANSPORTS or TAGWIRE_DEVICES leaves out tcp";
        const THEIRS: &str = "its TAGWIRE_TRANSPORTS or TAGWIRE_DEVICES leaves out tcp";
        match [own, peer].map(|it| it.entry().map(|entry: TcpEntry| entry.is_for_wireup != 0)) {
            [None, _] => Reaches::No(OURS),
            [_, None] => Reaches::No(THEIRS),
            [Some(true), _] => Reaches::ForWireup(OURS),
            [_, Some(true)] => Reaches::ForWireup(THEIRS),
            _ => Reaches::Yes,
        }
    }

    fn connect(&mut self, peer: PeerId, contact: Contact) -> Result<()> {
        self.start_dialling(peer, contact.address)
    }

    fn describe(&self, peer: PeerId) -> Option<Description> {
        let link = self.link(peer)?;
        let places: Vec<_> =
            link.outbox.places().into_iter().map(|it| show_place(it.or(link.place))).collect();
        let details = format!("at {}", places.join(" and "));
        Some(Description { name: DRIVER.name, details })
    }

    fn disconnect(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        if let Some(link) = self.link(peer) {
            link.outbox.flush();
            self.remove(peer.index(), &cause);
        } else if let Some((&worker, _)) = self.connecting.iter().find(|(_, it)| it.peer == peer) {
            self.stop_dialling(&worker);
        }
        sink.lost(peer, cause);
    }

    fn activity(&self) -> Activity {
        // Only a look at the descriptors finds a frame on a socket that is not being read.
        let unread = self.links.count() - self.reading.len() + self.handshakes.len();
        let ticks = match unread.saturating_sub(self.standby_count) {
            0 => Urgency::Low,
            _ if self.busy_ticks == 0 => Urgency::Medium,
            _ => Urgency::High,
        };
        Activity { needs_polls: !(self.reading.is_empty() && self.unflushed.is_empty()), ticks }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let mut worked = self.flush();
        let mut at = 0;
        while let Some(&index) = self.reading.get(at) {
            let link = self.links.get_mut(index).expect("a link that is read exists");
            let misses = match link.inbox.read(link.peer, &link.outbox, &mut self.scratch, sink) {
                Ok(true) => 0,
                Ok(false) => link.misses.unwrap_or(0) + 1,
                Err(error) => {
                    self.lose(index, error, sink);
                    worked = true;
                    continue;
                }
            };
            worked |= misses == 0;
            let allowed = if self.reading.len() > MOST_POLLED { 0 } else { IDLE_POLLS };
            link.misses = Some(misses).filter(|_| misses <= allowed);
            if link.misses.is_some() {
                at += 1;
            } else {
                self.reading.swap_remove(at);
            }
        }
        if worked {
            self.busy_ticks = BUSY_TICKS;
        }
        worked
    }

    fn tick(&mut self, events: &[u64], sink: &mut dyn Sink) -> bool {
        let counts = |it: &Self| (it.links.count(), it.connecting.len(), it.draining.len());
        let (now, before) = (clock::now(), counts(self));
        self.busy_ticks = self.busy_ticks.saturating_sub(1);
        self.draining.retain(|&index| !is_drained(&mut self.links, index));
        let mut may_accept = self.stall.take_due(now);
        for &event in events {
            match event {
                LISTENER_TOKEN => may_accept = true,
                LINK_TOKEN.. => self.start_reading((event - LINK_TOKEN) as usize),
                token => self.advance(token, sink),
            }
        }
        if may_accept {
            (0..self.listeners.len()).for_each(|listener| self.accept_all(listener, sink));
        }
        if now >= self.due_at || may_accept {
            self.reconcile(now, sink);
        }
        if now >= self.plans_due_at {
            self.dial_lanes(now, sink);
        }
        self.escalate(sink);
        if now - self.swept >= SECOND {
            self.swept = now;
            self.sweep(sink);
        }
        may_accept && !self.stall.is_stalled() || before != counts(self)
    }

    fn is_drained(&mut self, only: Option<PeerId>) -> bool {
        let undrained = match only.map(PeerId::index) {
            Some(index) => (!is_drained(&mut self.links, index)).then_some(index),
            None => {
                self.links.iter_mut().find_map(|it| (!it.is_drained()).then(|| it.peer.index()))
            }
        };
        self.draining.extend(undrained);
        undrained.is_none()
    }

    fn arm(&mut self, _is_blocked: bool) -> Result<()> {
        self.stall.complain()?;
        // The poll that follows reads them once more, and then their events take over.
        for &index in &self.reading {
            self.links.get_mut(index).into_iter().for_each(|link| link.misses = Some(IDLE_POLLS));
        }
        Ok(())
    }

    fn longest_sleep(&self) -> u64 {
        let until_due = self.due_at.min(self.plans_due_at).saturating_sub(clock::now());
        let periodic = if self.links.count() > 0 { SECOND } else { u64::MAX };
        // No event tells that the peer has acknowledged what held a lane's window shut.
        let has_lanes =
            |&index: &usize| self.links.get(index).is_some_and(|it| it.inbox.lane_count() > 1);
        let is_polling = self.stall.is_stalled()
            || !self.draining.is_empty()
            || self.unflushed.iter().any(has_lanes);
        if is_polling { MILLISECOND } else { until_due.min(periodic) }
    }

    fn close(&mut self) {
        self.listeners.clear();
        self.plans.clear();
        std::mem::take(&mut self.handshakes).into_values().for_each(Handshake::hang_up);
        let outboxes =
            std::mem::take(&mut self.links).iter().map(|link| link.outbox.clone()).collect();
        (self.reading, self.unflushed, self.standby_count) = Default::default();
        linger::close(self.address.identity.id, outboxes, self.flusher.spawn_task);
    }

    fn auxiliary(&mut self) -> Option<&mut dyn Auxiliary> {
        Some(self)
    }
}

impl Auxiliary for Tcp {
    fn share(&self, peer: PeerId) -> Option<Box<dyn AuxiliaryLink>> {
        Some(Box::new(SharedLink(Arc::downgrade(&self.link(peer)?.outbox))))
    }

    fn stand_by(&mut self, peer: PeerId, is_on_standby: bool) {
        let Some(link) = self.links.get_mut(peer.index()) else { return };
        self.standby_count += usize::from(is_on_standby);
        self.standby_count -=
            usize::from(std::mem::replace(&mut link.is_on_standby, is_on_standby));
    }

    fn enqueue(&mut self, peer: PeerId, head: Head, payload: &[u8]) {
        let Some(Writer { link, flusher, .. }) = self.prepare_write(peer) else { return };
        link.enqueue(flusher, head, payload);
    }

    fn is_relayed(&self, peer: PeerId) -> bool {
        self.link(peer).is_some_and(|link| link.is_relayed)
    }
}

fn is_drained(links: &mut PeerMap<Link>, index: usize) -> bool {
    links.get_mut(index).is_none_or(Link::is_drained)
}

fn explain(link: &Link, error: ReadError) -> Error {
    let name = link.outbox.identity.name();
    let how = match error {
        ReadError::Protocol(what) => return Error::cut_off(name, what),
        ReadError::Socket(Errno::PIPE | Errno::CONNRESET) => {
            "its process ended, or it destroyed its worker".into()
        }
        ReadError::Socket(Errno::TIMEDOUT) => {
            "its host has been silent for longer than TAGWIRE_KEEPALIVE".into()
        }
        ReadError::Socket(errno) => errno.to_string(),
    };
    Error::new(ErrorKind::PeerLost, format_args!("{name} is gone: {how}"))
}
