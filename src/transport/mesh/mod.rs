//! The fabric of a real worker: gives each peer its transport, and shares out polling.

mod remote;
mod sessions;

use super::directory::{Directory, Route};
use super::door::{self, Doors};
use super::shm::{self, Local};
use super::tcp::{self, Network};
use super::verbs::{self, Verbs};
use super::{Transports, route};
use crate::base::{Blocks, Error, ErrorKind, PeerId, RawSpan, Result, Rights};
use crate::fabric::{
    Copied, Costs, Direction, Errand, Export, ExportKind, Fabric, Head, Hold, Lending, Reach,
    Refused, Sink, Takeoff, Witness,
};
use crate::memory::{Area, Data};
use crate::sys::log::{Level, Log};
use crate::sys::poller::Poller;
use crate::sys::robust::RobustFutex;
use crate::sys::{clock, host, shortage};
use crate::wire::address::{Address, Identity, Place, WorkerId};
use remote::Remote;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// Polls for each look at the descriptors, which is a system call: where messages can only come by
/// shared memory, where idle sockets must not slow it, and where the sockets matter most.
const TURNS_A_TICK: u32 = 4096;
const TURNS_WITH_IDLE_SOCKETS: u32 = 1024;
const TURNS_WITH_BUSY_SOCKETS: u32 = 4;
/// For how many ticks the sockets count as busy after a frame.
const BUSY_TICKS: u32 = 4096;

enum Carrier<'a> {
    Local(&'a mut Local),
    Socket(&'a mut Network),
    Verbs(&'a mut Verbs),
}

pub struct Mesh {
    local: Local,
    network: Option<Remote>,
    /// Whether the network has sockets to read or flush on every turn.
    network_is_active: bool,
    busy_ticks: u32,
    /// Polls left before the next tick.
    turns: u32,
    /// The coarse clock at the last tick.
    jiffy: u64,
    /// Glances since the last poll.
    glances: u32,
    pub doors: Doors,
    /// Peers to end in the next tick, and why.
    cuts: Vec<(PeerId, Error)>,
    directory: Directory,
    address: Address,
    allowed: Transports,
    poller: Arc<Poller>,
    pub log: Log,
}

impl Mesh {
    pub fn new(
        name: &str,
        allowed: Transports,
        options: (&tcp::Options, verbs::Options),
        folder: Option<&Path>,
        level: Level,
        poller: Arc<Poller>,
    ) -> Result<Self> {
        let identity = Identity::new(host::random()?, host::random()?, name)?;
        let place = Place {
            host: host::boot_id(),
            network: host::network_namespace().into(),
            user: host::user().into(),
        };
        let mut address = Address { place, shm: allowed.shm, ..Address::of_caller(identity) };
        let log = Log { level, worker: identity.name() };
        let local = Local::new(identity, allowed, folder, poller.clone(), log.clone())?;
        (address.node, address.folder) = (local.node, local.folder_id());
        let network = match Remote::new(&mut address, allowed, options, &poller, &log) {
            // A sandbox without a network still has shared memory, and nobody asked for more.
            Err(error)
                if allowed.shm
                    && options.0.devices.is_all()
                    && options.0.ports == (0..=0)
                    && error.kind() != ErrorKind::InvalidSetting
                    && !shortage::is_about_descriptors(&error) =>
            {
                log.line(Level::Warn, error.within("tcp is off"));
                None
            }
            made => made?,
        };
        let interfaces =
            network.as_ref().map(|network| network.sockets.interfaces.clone()).unwrap_or_default();
        Ok(Self {
            local,
            network,
            network_is_active: false,
            busy_ticks: 0,
            turns: 0,
            jiffy: 0,
            glances: 0,
            doors: Doors::new(
                identity,
                interfaces,
                options.0.patience,
                poller.clone(),
                log.clone(),
            ),
            cuts: Vec::new(),
            directory: Directory::default(),
            address,
            allowed,
            poller,
            log,
        })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    fn choose(&self, address: &Address) -> Result<Route> {
        let chosen = match address.identity.id == self.address.identity.id {
            true => Ok(Route::Local),
            false => route::choose(&self.address, address),
        };
        chosen.map_err(|obstacle| {
            let message = format!("no path to {}: {obstacle}", address.identity.name());
            self.log.line(Level::Warn, &message);
            Error::new(ErrorKind::Unreachable, message)
        })
    }

    /// Names a peer that some transport could reach. Connects nothing.
    pub fn add(&mut self, address: Address) -> Result<PeerId> {
        self.choose(&address)?;
        let peer = self.directory.add(address.clone());
        let known = &mut self.directory[peer].address;
        if ![address.identity, address.identity.without_secret()].contains(&known.identity) {
            return Err(Error::invalid("the address is damaged: its worker is known by another"));
        }
        *known = address;
        Ok(peer)
    }

    /// The peer must have been reported lost.
    pub fn forget(&mut self, peer: PeerId) {
        self.cuts.retain(|cut| cut.0 != peer);
        self.doors.give_up(peer);
        self.directory.remove(peer);
    }

    pub fn worker_id(&self, peer: PeerId) -> WorkerId {
        self.directory[peer].address.identity.id
    }

    /// Which path a peer has, and why it has no better.
    pub fn path(&self, peer: PeerId) -> String {
        let network = || self.network.as_ref()?.verbs.path(peer);
        self.local.path(peer).or_else(network).unwrap_or_else(|| "not connected yet".into())
    }

    pub fn name(&self, peer: PeerId) -> String {
        self.directory[peer].address.identity.name()
    }

    /// The name of the path that a peer has, or had until it was lost.
    pub fn last_path(&self, peer: PeerId) -> &'static str {
        self.local.path_name(peer).unwrap_or(self.directory[peer].path)
    }

    /// Whether every frame on the network for a peer, or to any, has left this host.
    pub fn is_drained(&mut self, peer: Option<PeerId>) -> bool {
        self.network
            .as_mut()
            .is_none_or(|it| it.sockets.is_drained(peer) & it.verbs.is_drained(peer))
    }

    /// Makes the next poll look at the descriptors.
    #[inline(always)]
    pub fn hurry(&mut self) {
        self.turns = 0;
    }

    /// For callers that poll rarely, whom counting turns would keep waiting.
    #[inline(always)]
    pub fn hurry_if_stale(&mut self) {
        if clock::jiffy() != self.jiffy {
            self.hurry();
        }
    }

    /// Takes the place of a poll, and says so, where that would plainly find nothing. A caller that
    /// has long done nothing else reads the clock on every eighth call alone.
    #[inline(always)]
    pub fn glance(&mut self) -> bool {
        let is_spinning = self.glances >= 64 && !self.glances.is_multiple_of(8);
        let is_idle = self.turns > 0
            && !self.network_is_active
            && self.local.is_silent()
            && (is_spinning || clock::jiffy() == self.jiffy);
        if is_idle {
            (self.turns, self.glances) = (self.turns - 1, self.glances + 1);
        }
        is_idle
    }

    /// Whether the next poll is a tick, and so a good time for the owner's own housekeeping.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.turns == 0
    }

    fn turns_a_tick(&self) -> u32 {
        match self.network.as_ref().map_or(0, Remote::unread_sockets)
            + usize::from(self.doors.is_busy())
        {
            0 => TURNS_A_TICK,
            _ if self.busy_ticks == 0 && self.local.is_busy() => TURNS_WITH_IDLE_SOCKETS,
            _ => TURNS_WITH_BUSY_SOCKETS,
        }
    }

    #[cold]
    fn tick(&mut self, sink: &mut impl Sink) -> bool {
        let (remote, local): (Vec<_>, Vec<_>) =
            self.poller.ready().into_iter().partition(|&token| tcp::owns_event(token));
        let (calls, local): (Vec<_>, Vec<_>) =
            local.into_iter().partition(|&token| door::owns_event(token));
        let local: Vec<_> = local.into_iter().filter(|&it| it != verbs::EVENT_TOKEN).collect();
        let mut worked = self.tick_sessions(&calls, sink);
        worked |= self.local.tick(&local, &mut self.directory, sink);
        if let Some(network) = &mut self.network {
            worked |= network.tick(&remote, &mut self.directory, sink);
            self.network_is_active = network.is_active();
        }
        self.busy_ticks = self.busy_ticks.saturating_sub(1);
        (self.turns, self.jiffy) = (self.turns_a_tick(), clock::jiffy());
        worked
    }

    #[inline(never)]
    fn poll_network(&mut self, sink: &mut impl Sink) -> bool {
        let Some(network) = &mut self.network else { return false };
        let (heard, completed) = network.poll(&mut self.directory, sink);
        self.network_is_active = network.is_active();
        if heard {
            self.busy_ticks = BUSY_TICKS;
        }
        self.turns = self.turns.min(self.turns_a_tick());
        heard || completed
    }

    /// What carries a peer's frames, which is about to be written.
    fn carrier(&mut self, peer: PeerId) -> Carrier<'_> {
        match self.network.as_mut().filter(|_| self.directory[peer].route == Route::Network) {
            None => Carrier::Local(&mut self.local),
            Some(Remote { sockets, verbs }) if verbs.is_on_socket(peer) => {
                (self.network_is_active, self.busy_ticks) = (true, BUSY_TICKS);
                self.directory[peer].path = "tcp";
                Carrier::Socket(sockets)
            }
            Some(Remote { verbs, .. }) => {
                self.directory[peer].path = "verbs";
                Carrier::Verbs(verbs)
            }
        }
    }

    pub fn verbs(&mut self) -> Option<&mut Verbs> {
        self.network.as_mut().map(|network| &mut network.verbs).filter(|verbs| verbs.has_ports)
    }

    /// Asks peers for a wake-up on the next frame, or on room where `blocked`. The caller must poll
    /// once more, and may then sleep for as many nanoseconds as [`Self::longest_sleep`] says.
    pub fn arm(&mut self, blocked: bool) -> Result<()> {
        self.hurry();
        self.network.as_mut().map_or(Ok(()), Remote::arm)?;
        self.local.arm(blocked)
    }

    pub fn longest_sleep(&self) -> u64 {
        self.local
            .longest_sleep()
            .min(self.network.as_ref().map_or(u64::MAX, Remote::longest_sleep))
            .min(self.doors.longest_sleep())
    }

    pub fn disarm(&mut self) {
        self.hurry();
        self.local.disarm();
    }

    /// Whether rings may come to be polled on every turn. Sleeping then costs a `membarrier`.
    pub fn set_promoting(&mut self, promotes: bool) {
        self.local.promotes = promotes;
    }

    pub fn owner_futex(&self) -> RobustFutex {
        self.local.owner_futex()
    }

    pub fn naming_ptracer(mut self, names: bool) -> Self {
        self.local.names_ptracer = names;
        self
    }

    /// Returns once the copies that peers are making into this process now have ended.
    pub fn await_copies(&mut self) {
        self.local.await_copies();
    }

    /// Returns once no peer can write this process's memory, and all that was sent has left it.
    pub fn close(&mut self) {
        self.doors.close();
        self.local.close();
        self.network.iter_mut().for_each(Remote::close);
    }
}

impl Fabric for Mesh {
    type Buffer = Data;
    type Region = Area;

    fn open(&mut self, peer: PeerId) -> Result<Costs> {
        let entry = &self.directory[peer];
        let route = if entry.route == Route::Undecided {
            self.choose(&entry.address)?
        } else {
            entry.route
        };
        if route == Route::Calling {
            // Either transport can keep to these.
            return Ok(shm::COSTS);
        }
        let identity = &entry.address.identity;
        let costs = match self.network.as_mut().filter(|_| route == Route::Network) {
            Some(network) => network.sockets.open(peer, &entry.address).map(|()| network.costs()),
            None => (self.local.open(peer, &entry.address, entry.other_alias()))
                .map(|()| Costs { own: identity.id == self.address.identity.id, ..shm::COSTS }),
        };
        let costs = costs
            .map_err(|error| error.within(format_args!("connecting to {}", identity.name())))?;
        self.directory[peer].route = route;
        self.hurry();
        Ok(costs)
    }

    #[inline(always)]
    fn send_quickly(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        self.local.send(peer, length, fill)
    }

    #[inline(always)]
    fn send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        match self.carrier(peer) {
            Carrier::Local(local) => local.send(peer, length, fill),
            Carrier::Socket(sockets) => sockets.send(peer, length, fill),
            Carrier::Verbs(verbs) => verbs.send(peer, length, fill).is_some(),
        }
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: impl FnOnce(&mut [u8]) -> Head) -> usize {
        match self.carrier(peer) {
            Carrier::Local(local) => local.stream(peer, most, fill),
            Carrier::Socket(sockets) => sockets.stream(peer, most, fill),
            Carrier::Verbs(verbs) => verbs.stream(peer, most, fill),
        }
    }

    fn stream_in_place(
        &mut self,
        peer: PeerId,
        head: Head,
        bytes: RawSpan,
        piece: usize,
    ) -> Option<usize> {
        match self.carrier(peer) {
            Carrier::Local(local) => Some(local.stream_in_place(peer, head, bytes.split(piece).0)),
            Carrier::Socket(sockets) => Some(sockets.stream_in_place(peer, head, bytes)),
            Carrier::Verbs(_) => None,
        }
    }

    #[inline(never)]
    fn send_long(&mut self, peer: PeerId, head: Head, bytes: RawSpan) -> bool {
        match self.carrier(peer) {
            Carrier::Local(local) => local.send_long(peer, head, bytes),
            _ => self.send_bytes(peer, head, bytes),
        }
    }

    fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        match self.carrier(peer) {
            Carrier::Local(local) => local.has_room(peer, length),
            Carrier::Socket(sockets) => sockets.has_room(peer),
            Carrier::Verbs(verbs) => verbs.has_room(peer, length),
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let ticked = self.turns == 0 && self.tick(sink);
        (self.turns, self.glances) = (self.turns - 1, 0);
        self.local.poll(sink) | ticked | (self.network_is_active && self.poll_network(sink))
    }

    fn expect_frames(&mut self, peer: PeerId) {
        if !self.local.has_inbound_ring(peer) {
            self.hurry();
        }
    }

    #[inline(always)]
    fn take_next<T>(
        &mut self,
        peer: PeerId,
        length: usize,
        spins: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T> {
        self.turns = self.turns.checked_sub(1)?;
        self.local.take_next(peer, length, spins, take)
    }

    fn cut(&mut self, peer: PeerId, cause: Error) -> bool {
        let news = self.directory[peer].route != Route::Ended
            && !self.local.is_ending(peer)
            && self.cuts.iter().all(|cut| cut.0 != peer);
        if news {
            self.cuts.push((peer, cause));
            self.hurry();
        }
        news
    }

    #[inline(always)]
    fn is_running(&self, peer: PeerId) -> Option<bool> {
        self.local.is_running(peer)
    }

    fn reach(&self, peer: PeerId) -> Reach {
        self.local.reach(peer)
    }

    fn claims(&self, peer: PeerId, direction: Direction) -> &[AtomicU64] {
        self.local.claims(peer, direction)
    }

    fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut Data,
        address: u64,
        range: Range<usize>,
    ) -> Copied {
        self.local.copy(peer, direction, buffer, address, range, None)
    }

    fn fetch(&mut self, peer: PeerId, address: u64, length: usize) -> Option<Vec<u8>> {
        self.local.fetch(peer, address, length)
    }

    fn copy_region(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut Data,
        range: Range<usize>,
        (witness, offset): (&Witness, usize),
    ) -> Copied {
        let address = witness.start.wrapping_add(offset.wrapping_sub(range.start) as u64);
        self.local.copy(peer, direction, buffer, address, range, Some(witness))
    }

    fn copy_for(
        &mut self,
        peer: PeerId,
        direction: Direction,
        (area, offset, length): (&Area, usize, usize),
        address: u64,
    ) -> Copied {
        let mut part = area.part(offset, length).ok_or(Refused)?.into();
        self.local.copy(peer, direction, &mut part, address, 0..length, None)
    }

    fn lend(&mut self, peer: PeerId, ticket: u64, area: &Area) -> Lending {
        self.local.lend(peer, ticket, area)
    }

    fn borrow(&mut self, peer: PeerId, ticket: u64, length: usize) -> Option<Area> {
        self.local.borrow(peer, ticket, length)
    }

    fn export(&mut self, peer: PeerId, data: &Data) -> Option<(Export, Hold)> {
        match self.carrier(peer) {
            Carrier::Local(local) => local.export(peer, data),
            Carrier::Socket(_) => None,
            Carrier::Verbs(verbs) => verbs.export(peer, data),
        }
    }

    fn exhibits(&self, peer: PeerId) -> Option<ExportKind> {
        let remote = || self.network.as_ref()?.verbs.can_fly(peer).then_some(ExportKind::Verbs);
        self.local.exhibits(peer).or_else(remote)
    }

    fn exhibit(&mut self, kind: ExportKind, area: &Area, rights: Rights) -> Option<(Export, Hold)> {
        match kind {
            _ if !area.takes_direct_copies() => None,
            ExportKind::Verbs => self.verbs()?.exhibit(area.run()?, rights),
            _ => self.local.exhibit(area, rights),
        }
    }

    fn transfer(
        &mut self,
        peer: PeerId,
        errand: Errand,
        data: Option<&mut Data>,
        place: (&Export, &[Blocks]),
    ) -> Takeoff {
        match self.carrier(peer) {
            Carrier::Local(local) => local.transfer(peer, errand, data, place),
            Carrier::Socket(_) => Takeoff::Never,
            Carrier::Verbs(verbs) => verbs.transfer(peer, errand, data, place),
        }
    }

    fn import(&mut self, peer: PeerId, data: &mut Data, from: &Export, wanted: &[Blocks]) -> bool {
        self.local.import(peer, data, from, wanted).is_some()
    }

    fn is_intact(&self, peer: PeerId) -> bool {
        self.directory[peer].route != Route::Local || self.local.is_intact(peer)
    }

    fn now(&self) -> u64 {
        clock::now()
    }
}
