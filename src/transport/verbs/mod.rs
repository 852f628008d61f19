//! Peers over InfiniBand and RoCE: reliable connections, through a plugin that links libibverbs.
//!
//! The wire-up travels on an auxiliary connection, which later tells of the peer's end. For each port
//! that both can use a peer gets a rail: a pair for reads, writes and atomics. The first has a second
//! pair for frames, so that no read waits for a receiver, and a refused key costs no message.

mod adapter;
mod card;
mod delivery;
mod errands;
mod frames;
mod inbound;
mod monitor;
mod ports;
mod queue;
mod registrar;
mod releases;
mod setup;
mod slab;
#[expect(dead_code, reason = "the plugin makes the rest")]
mod table;

pub use releases::report_release;

use crate::base::{Error, PeerId, Result};
use crate::memory::Area;
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::exit::{Delivery, Wait};
use crate::sys::log::{Level, Log};
use crate::sys::poller::Poller;
use crate::transport::{Activity, Contact, Costs, Description, Driver, Facts, Frames, RdmaOptions};
use crate::transport::{
    Reaches, RemoteMemory, Setup, Sink, Transport, Verdict, Wireup, WireupEvent,
};
use crate::wire::address::Address;
use crate::wire::frame::Head;
use crate::wire::verbs::{NOTE, VerbsEntry};
use adapter::Adapter;
use card::refused;
use delivery::Posted;
use frames::LONGEST_PAYLOAD;
use ports::Place;
use queue::{Cargo, Queue};
use registrar::Registrar;
use setup::Talks;
use std::collections::VecDeque;
use std::sync::Arc;
use table::{BATCH, Work};

const COSTS: Costs =
    Costs { frame: LONGEST_PAYLOAD, eager: 64 << 10, shares_memory: false, has_rkeys: true };

pub const DRIVER: Driver = Driver { name: "verbs", open, survey: ports::rows };

/// The token of every port's descriptor, whose events only end a sleep.
const EVENT_TOKEN: u64 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Talking,
    Up,
    /// Its end has been asked for.
    Broken,
}

struct Rail {
    adapter: usize,
    /// The place of the other end in the peer's offer.
    their_port: usize,
    frames: Option<Queue>,
    bulk: Queue,
    waiting: VecDeque<(Work, Cargo)>,
}

impl Rail {
    fn destroy(self, adapters: &mut [Adapter]) {
        let adapter = &mut adapters[self.adapter];
        self.frames.into_iter().chain([self.bulk]).for_each(|queue| queue.destroy(adapter));
        adapter.spare.extend(self.waiting.into_iter().filter_map(|waiting| waiting.1.buffer));
    }
}

struct Connection {
    peer: PeerId,
    stage: Stage,
    serial: u16,
    /// Whether a bulk pair has failed.
    is_grounded: bool,
    rails: Vec<Rail>,
    talks: Option<Box<Talks>>,
    contact: Arc<delivery::Contact>,
    /// From when it is up.
    posted: Option<Arc<Posted>>,
}

/// Whose work a completion is of. The top bit sets it apart from the address of a receive.
struct WorkId {
    index: usize,
    serial: u16,
    is_bulk: bool,
}

impl WorkId {
    fn bits(self) -> u64 {
        1 << 63 | u64::from(self.is_bulk) << 48 | u64::from(self.serial) << 32 | self.index as u64
    }

    fn from_bits(bits: u64) -> Self {
        Self {
            index: bits as u32 as usize,
            serial: (bits >> 32) as u16,
            is_bulk: bits >> 48 & 1 != 0,
        }
    }
}

pub struct Verbs {
    /// By the peer's index.
    connections: Vec<Option<Connection>>,
    /// How many are up, and which are not decided or have work that waits for room.
    up: usize,
    talking: Vec<usize>,
    backlogged: Vec<usize>,
    serial: u16,
    registrar: Registrar,
    adapters: Vec<Adapter>,
    unopened: Vec<Place>,
    /// Why a port could not be opened.
    trouble: Option<String>,
    wireup_events: VecDeque<(PeerId, WireupEvent)>,
    /// The connections that are broken and have not been reported lost.
    failures: Vec<(PeerId, Error)>,
    options: RdmaOptions,
    poller: Arc<Poller>,
    log: Log,
}

fn open(setup: Setup) -> Result<Option<Box<dyn Transport + Send>>> {
    let Setup { options, address, poller, log, .. } = setup;
    if !options.list.allows(DRIVER.name) {
        return Ok(None);
    }
    let is_named = !options.devices.wanted.is_empty();
    let surveys = ports::survey(&options.devices, &options.rdma)?;
    let places = ports::choose(&surveys, is_named)?;
    if places.is_empty() {
        if let Some(ports::Survey { port, place: Err(why), .. }) = surveys.first() {
            let is_meant = is_named && options.list.allows("tcp");
            let level = if is_meant { Level::Info } else { Level::Warn };
            log.line(level, format_args!("verbs is off: {port}: {why}"));
        }
        return Ok(None);
    }
    let has = |is_ethernet| places.iter().any(|place| place.is_ethernet == is_ethernet).into();
    address.add(&VerbsEntry { has_infiniband: has(false), has_ethernet: has(true) });
    Ok(Some(Box::new(Verbs {
        connections: Vec::new(),
        up: 0,
        talking: Vec::new(),
        backlogged: Vec::new(),
        serial: 0,
        registrar: Registrar::new(options.rdma.uses_userfaultfd, log.clone()),
        adapters: Vec::new(),
        unopened: places,
        trouble: None,
        wireup_events: VecDeque::new(),
        failures: Vec::new(),
        options: options.rdma,
        poller,
        log,
    })))
}

impl Verbs {
    #[inline(always)]
    fn connection(&self, peer: PeerId) -> Option<&Connection> {
        self.connections.get(peer.index())?.as_ref()
    }

    /// Delivers a peer's last frames, and reports it lost once no card touches memory on its behalf.
    fn end(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        let Some(connection) = self.connections.get_mut(peer.index()).and_then(Option::as_mut)
        else {
            return;
        };
        self.up -= usize::from(connection.stage == Stage::Up);
        (connection.stage, connection.talks) = (Stage::Broken, None);
        // Halted first, so that a receive that is half done gives its buffer back.
        connection.rails.iter().flat_map(|rail| &rail.frames).for_each(|queue| queue.pair.halt());
        if !connection.rails.is_empty() {
            let most = self.adapters.iter().map(|it| it.card.limits.completions).max().unwrap_or(0);
            let _ = (0..=most as usize / BATCH).all(|_| self.poll_adapters(sink));
        }
        let rails = self.connections[peer.index()].take().into_iter().flat_map(|it| it.rails);
        rails.for_each(|rail| rail.destroy(&mut self.adapters));
        self.talking.retain(|&index| index != peer.index());
        self.wireup_events.retain(|(other, _)| *other != peer);
        self.failures.retain(|failure| failure.0 != peer);
        sink.lost(peer, cause);
    }

    /// Whether a peer's card has acknowledged every frame. If not, a completion will come.
    fn is_acknowledged(&mut self, index: usize) -> bool {
        let connection = self.connections.get(index).and_then(Option::as_ref);
        let Some(connection) = connection.filter(|it| it.stage == Stage::Up) else { return true };
        let Rail { adapter, frames: Some(frames), .. } = &connection.rails[0] else { return true };
        // An exit that takes the completions does the waiting too.
        if frames.is_idle() || self.adapters[*adapter].inbound.is_discarding() {
            return true;
        } else if frames.unsignalled > 0 {
            self.send(connection.peer, 0, &mut |_| Some(Head { kind: NOTE, words: [0; 2] }));
        }
        false
    }

    /// The frames that a closing worker must still wait for, if there are any.
    fn unacknowledged(&mut self, began: u64) -> Option<Arc<Posted>> {
        let mut owed = None;
        for index in 0..self.connections.len() {
            if !self.is_acknowledged(index)
                && let Some(Connection { contact, posted: Some(posted), .. }) = &self.connections[index]
                && !(contact.is_gone)()
                // A peer in this process may be waiting for this very thread.
                && (clock::now() - began < 2 * SECOND || !posted.is_within_process())
            {
                owed = Some(posted.clone());
            }
        }
        owed
    }
}

impl Transport for Verbs {
    fn facts(&self) -> Facts {
        Facts { name: DRIVER.name, costs: COSTS }
    }

    fn reaches(&self, own: &Address, peer: &Address) -> Reaches {
        let Some((ours, theirs)) = own.entry::<VerbsEntry>().zip(peer.entry::<VerbsEntry>()) else {
            return Reaches::No("verbs is off: the peer has no port");
        };
        match ours.has_ethernet & theirs.has_ethernet | ours.has_infiniband & theirs.has_infiniband
        {
            0 => Reaches::No("verbs is off: no two ports are of one kind"),
            _ => Reaches::Yes,
        }
    }

    fn connect(&mut self, peer: PeerId, contact: Contact) -> Result<()> {
        let identity = contact.address.identity;
        let is_gone = contact.is_gone.expect("a wire-up has an auxiliary connection");
        self.begin(peer, delivery::Contact { worker: identity.id, name: identity.name(), is_gone });
        Ok(())
    }

    fn describe(&self, peer: PeerId) -> Option<Description> {
        let connection = self.connection(peer).filter(|it| it.stage != Stage::Talking)?;
        let describe = |rail: &Rail| {
            let place = &self.adapters[rail.adapter].place;
            format!("{}, GID {}", place.port, place.gid.index)
        };
        let ports: Vec<_> = connection.rails.iter().map(describe).collect();
        Some(Description { name: DRIVER.name, details: ports.join("; ") })
    }

    fn disconnect(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        self.end(peer, cause, sink);
    }

    fn activity(&self) -> Activity {
        let needs_polls = self.up | self.talking.len() | self.failures.len() != 0;
        Activity { needs_polls, ..Activity::default() }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let mut worked = self.activity().needs_polls && self.poll_adapters(sink);
        while let Some((peer, cause)) = self.failures.pop() {
            self.end(peer, cause, sink);
            worked = true;
        }
        worked
    }

    fn tick(&mut self, _events: &[u64], _sink: &mut dyn Sink) -> bool {
        self.registrar.tick();
        self.talking.clone().into_iter().for_each(|index| self.conclude(index));
        false
    }

    fn arm(&mut self, _is_blocked: bool) -> Result<()> {
        let mut armed = self.adapters.iter().map(|adapter| adapter.card.arm());
        armed.try_for_each(|armed| armed.map_err(|errno| refused("arm a completion queue", errno)))
    }

    fn longest_sleep(&self) -> u64 {
        if self.talking.is_empty() { u64::MAX } else { 100 * MILLISECOND }
    }

    fn is_drained(&mut self, only: Option<PeerId>) -> bool {
        let wanted = only.map_or(0..self.connections.len(), |it| it.index()..it.index() + 1);
        wanted.filter(|&index| !self.is_acknowledged(index)).count() == 0
    }

    fn close(&mut self) {
        let (began, mut wait) = (clock::now(), Wait::default());
        // A peer that is closing too waits for this side's receives, so its frames are dropped.
        while let Some(posted) = self.unacknowledged(began) {
            if !self.take_completions(&mut |_, _, _| Verdict::Continue) {
                wait.pause(&*posted);
            }
        }
        let rails = self.connections.drain(..).flatten().flat_map(|connection| connection.rails);
        rails.for_each(|rail| rail.destroy(&mut self.adapters));
        (self.up, self.talking, self.backlogged) = Default::default();
        (self.failures, self.wireup_events) = Default::default();
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory<Area>> {
        Some(self)
    }

    fn wireup(&mut self) -> Option<&mut dyn Wireup> {
        Some(self)
    }
}
