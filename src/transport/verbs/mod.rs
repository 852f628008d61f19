//! Peers over InfiniBand and RoCE: reliable connections, through a plugin that links libibverbs.
//!
//! A peer first gets a socket, which proves who it is and later tells of its end. For each port that
//! both can use it then gets a rail: a pair for reads, writes and atomics. The first rail has a second
//! pair for frames, so that no read waits for a receiver, and a refused key costs no message.

mod adapter;
mod card;
mod delivery;
mod errands;
mod frames;
mod inbound;
mod monitor;
pub mod ports;
mod queue;
mod registrar;
mod releases;
mod setup;
mod slab;
#[expect(dead_code, reason = "the plugin makes the rest")]
mod table;

pub use delivery::Contact;
pub use ports::Options;
pub use releases::report_release;

use crate::base::{Error, PeerId, Result};
use crate::fabric::{Costs, Head, Sink};
use crate::sys::clock::MILLISECOND;
use crate::sys::exit::Delivery;
use crate::sys::log::Log;
use crate::sys::poller::Poller;
use crate::wire::verbs::NOTE;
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

/// A socket can keep to these too.
pub const COSTS: Costs =
    Costs { frame: LONGEST_PAYLOAD, eager: 64 << 10, own: false, local: false, exports: true };

/// Of every port's descriptor. It only ends a sleep.
pub const EVENT_TOKEN: u64 = 1 << 61;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Talking,
    Up,
    OnSocket,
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
    contact: Arc<Contact>,
    /// From when it is up.
    posted: Option<Arc<Posted>>,
    path: String,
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

/// Every worker with a network has one, with or without ports.
pub struct Verbs {
    /// By the peer's index.
    connections: Vec<Option<Connection>>,
    /// How many are up, and which are not decided or have work that waits for room.
    pub up: usize,
    talking: Vec<usize>,
    backlogged: Vec<usize>,
    serial: u16,
    pub registrar: Registrar,
    adapters: Vec<Adapter>,
    unopened: Vec<Place>,
    pub has_ports: bool,
    /// Why a port could not be opened.
    trouble: Option<String>,
    /// Whether a socket may carry data.
    pub takes_tcp: bool,
    /// For the mesh: what to send over sockets, and whom to cut off.
    pub notes: Vec<(PeerId, Head, Vec<u8>)>,
    pub failures: Vec<(PeerId, Error)>,
    options: Options,
    poller: Arc<Poller>,
    log: Log,
}

impl Verbs {
    pub fn new(
        places: Vec<Place>,
        options: Options,
        takes_tcp: bool,
        poller: Arc<Poller>,
        log: Log,
    ) -> Self {
        Self {
            connections: Vec::new(),
            up: 0,
            talking: Vec::new(),
            backlogged: Vec::new(),
            serial: 0,
            registrar: Registrar::new(options.uses_userfaultfd, log.clone()),
            adapters: Vec::new(),
            has_ports: !places.is_empty(),
            unopened: places,
            trouble: None,
            takes_tcp,
            notes: Vec::new(),
            failures: Vec::new(),
            options,
            poller,
            log,
        }
    }

    #[inline(always)]
    fn connection(&self, peer: PeerId) -> Option<&Connection> {
        self.connections.get(peer.index())?.as_ref()
    }

    #[inline(always)]
    pub fn is_on_socket(&self, peer: PeerId) -> bool {
        !self.has_ports || self.connection(peer).is_some_and(|it| it.stage == Stage::OnSocket)
    }

    pub fn path(&self, peer: PeerId) -> Option<String> {
        self.connection(peer).filter(|it| it.stage != Stage::Talking).map(|it| it.path.clone())
    }

    /// Whether a poll has anything to do.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.up | self.talking.len() != 0
    }

    /// All that is off the fast path.
    pub fn tick(&mut self) {
        self.registrar.tick();
        self.talking.clone().into_iter().for_each(|index| self.conclude(index));
    }

    /// The caller must poll once more before it sleeps.
    pub fn arm(&mut self) -> Result<()> {
        let mut armed = self.adapters.iter().map(|adapter| adapter.card.arm());
        armed.try_for_each(|armed| armed.map_err(|errno| refused("arm a completion queue", errno)))
    }

    pub fn longest_sleep(&self) -> u64 {
        if self.talking.is_empty() { u64::MAX } else { 100 * MILLISECOND }
    }

    /// Delivers a peer's last frames. Afterwards no card touches memory on its behalf.
    pub fn end(&mut self, peer: PeerId, sink: &mut impl Sink) {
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
            let _ = (0..=most as usize / BATCH).all(|_| self.poll(sink));
        }
        let rails = self.connections[peer.index()].take().into_iter().flat_map(|it| it.rails);
        rails.for_each(|rail| rail.destroy(&mut self.adapters));
        self.talking.retain(|&index| index != peer.index());
        self.notes.retain(|note| note.0 != peer);
        self.failures.retain(|failure| failure.0 != peer);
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
            self.send(connection.peer, 0, |_| Some(Head { kind: NOTE, words: [0; 2] }));
        }
        false
    }

    /// Whether a peer's card, or every peer's, has all frames, so that `_exit` takes none back.
    pub fn is_drained(&mut self, only: Option<PeerId>) -> bool {
        let wanted = only.map_or(0..self.connections.len(), |it| it.index()..it.index() + 1);
        wanted.filter(|&index| !self.is_acknowledged(index)).count() == 0
    }

    /// The peers whose cards have not acknowledged every frame.
    pub fn unacknowledged(&mut self) -> Vec<(PeerId, Arc<impl Delivery + use<>>)> {
        let count = self.connections.len();
        let owed = |index| {
            let is_owed = !self.is_acknowledged(index);
            let connection = self.connections[index].as_ref().filter(|_| is_owed)?;
            Some((connection.peer, connection.posted.clone()?))
        };
        (0..count).filter_map(owed).collect()
    }

    pub fn close(&mut self) {
        let rails = self.connections.drain(..).flatten().flat_map(|connection| connection.rails);
        rails.for_each(|rail| rail.destroy(&mut self.adapters));
        (self.up, self.talking, self.backlogged) = Default::default();
    }
}
