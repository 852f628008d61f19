//! The state of the verbs transport, and of its connections.

use super::adapter::Adapter;
use super::cache::RegistrationCache;
use super::credits::Credits;
use super::delivery::{Posted, Remote};
use super::doubts::Doubts;
use super::ports::Place;
use super::queue::{SendQueue, Work};
use crate::base::{Error, PeerId, PeerMap};
use crate::sys::log::Log;
use crate::sys::poller::Poller;
use crate::transport::{RdmaOptions, WireupEvent};
use crate::wire::verbs::{ExpectedPacket, PortOffer};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    WiringUp,
    Up,
    /// It has failed, and keeps its unacknowledged frames for another path.
    Failed,
    /// It is ending, and the next poll reports its peer lost.
    Broken,
}

pub struct Rail {
    pub adapter: usize,
    /// This is the index of the other end's port in the peer's offer.
    pub their_port: usize,
    pub frames: Option<SendQueue>,
    pub bulk: SendQueue,
    /// This RDMA work waits for room in `bulk`.
    pub waiting: VecDeque<Work>,
}

impl Rail {
    pub fn destroy(self, adapters: &mut [Adapter]) {
        let adapter = &mut adapters[self.adapter];
        self.frames.into_iter().chain([self.bulk]).for_each(|queue| queue.destroy(adapter));
        adapter.spare.extend(self.waiting.into_iter().filter_map(|work| work.buffer));
    }
}

pub struct Connection {
    pub peer: PeerId,
    pub stage: Stage,
    pub serial: u16,
    /// Once a queue pair for RDMA has failed, frames carry everything.
    pub is_rdma_in_error: bool,
    pub credits: Credits,
    pub rails: Vec<Rail>,
    pub wireup: Option<Box<WireupState>>,
    pub remote: Arc<Remote>,
    /// An exit waits on this, which is present while the connection is up.
    pub posted: Option<Arc<Posted>>,
}

/// Names the queue pair of a work request. The top bit sets it apart from a receive's id, which is
/// the address of its buffer.
pub struct WorkId {
    pub index: usize,
    pub serial: u16,
    pub is_bulk: bool,
}

impl WorkId {
    pub fn bits(self) -> u64 {
        1 << 63 | u64::from(self.is_bulk) << 48 | u64::from(self.serial) << 32 | self.index as u64
    }

    pub fn from_bits(bits: u64) -> Self {
        Self {
            index: bits as u32 as usize,
            serial: (bits >> 32) as u16,
            is_bulk: bits >> 48 & 1 != 0,
        }
    }
}

/// How often a peer's connections have failed lately, and when last.
#[derive(Default)]
pub struct History {
    pub count: u32,
    pub time: u64,
    /// These two have an entry for each rail of the last one, until the next wire-up takes them.
    pub expected: Vec<ExpectedPacket>,
    pub doubts: Vec<Doubts>,
}

pub struct Verbs {
    /// A peer's connection is at the peer's index.
    pub connections: PeerMap<Connection>,
    /// So many connections are up.
    pub up: usize,
    pub wiring_up: Vec<usize>,
    /// These connections have work requests that wait for room.
    pub backlogged: Vec<usize>,
    /// These connections may owe credits, and have not sent them yet.
    pub owing: Vec<usize>,
    pub histories: BTreeMap<PeerId, History>,
    /// Whether the next tick is to look at the ports' states.
    pub has_port_events: bool,
    /// The connections that have outlived their auxiliary ones are next probed then, if there are any.
    pub probes_due_at: Option<u64>,
    /// Of a service: whether it and all its workers are sure to have the same single port.
    pub has_one_way_in: bool,
    /// It tells a connection's completions from those of an earlier one at the same index.
    pub serial: u16,
    pub cache: RegistrationCache,
    pub adapters: Vec<Adapter>,
    pub unopened: Vec<Place>,
    /// This says why a port could not be opened.
    pub problem: Option<String>,
    pub wireup_events: VecDeque<(PeerId, WireupEvent)>,
    /// These connections are broken, and have not been reported lost.
    pub failures: BTreeMap<PeerId, Error>,
    pub options: RdmaOptions,
    pub poller: Arc<Poller>,
    pub log: Log,
}

/// How far a connection's wire-up has got. The masks have a bit for each rail.
#[derive(Default)]
pub struct WireupState {
    pub offer: Vec<PortOffer>,
    pub their_offer: Vec<PortOffer>,
    /// This is the step of the peer's last message.
    pub heard: u64,
    pub connected: u64,
    pub on_trial: u64,
    pub passed: u64,
    pub passed_at_peer: u64,
    /// Whether the peer has been told which trials passed.
    pub has_told: bool,
    pub deadline: Option<u64>,
    /// The first thing that went wrong explains a wire-up that fails.
    pub problem: Option<String>,
}

impl WireupState {
    pub fn note_problem(&mut self, problem: impl ToString) {
        self.problem.get_or_insert_with(|| problem.to_string());
    }
}

impl Verbs {
    #[inline(always)]
    pub fn connection(&self, peer: PeerId) -> Option<&Connection> {
        self.connections.get(peer.index())
    }

    #[inline(always)]
    pub fn connection_if_up(&self, peer: PeerId) -> Option<&Connection> {
        self.connection(peer).filter(|connection| connection.stage == Stage::Up)
    }
}
