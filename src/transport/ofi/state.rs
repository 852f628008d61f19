//! The engine: an open endpoint and its connections, which the worker and the helper thread share.

use super::endpoint::Endpoint;
use super::slots::{SlotId, Slots};
use super::table::{Operation, Registered};
use crate::base::{Error, PeerId, PeerMap};
use crate::sys::log::Log;
use crate::sys::mutex;
use crate::transport::{AuxiliaryLink, RemoteCompletion};
use crate::wire::frame::Head;
use crate::wire::ofi::Token;
use rustix::fd::OwnedFd;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

/// Whether one count of frames has reached another. They wrap around, and are never far apart.
#[inline(always)]
pub fn has_reached(count: u32, mark: u32) -> bool {
    count.wrapping_sub(mark) as i32 >= 0
}

/// What goes to a peer. The counts are of frames.
#[derive(Default)]
pub struct Outbound {
    pub sent: u32,
    /// The peer has consumed so many.
    pub credited: u32,
    /// So many have arrived in the peer's process.
    pub acknowledged: u32,
    /// The peer has been asked to tell when so many have, and has not yet.
    pub flushed: Option<u32>,
    /// An exit waits for so many, once it has begun.
    pub owed: Option<u32>,
    /// The provider has so many of its slots, for messages and for RMA.
    pub posted: usize,
    /// These messages are in their slots, with these lengths, and the provider has had no room.
    pub unsent: VecDeque<(SlotId, usize)>,
    /// These control messages have no slot yet.
    pub controls: VecDeque<(u8, u64)>,
    pub probes: Probes,
}

/// The search for a frame that the provider has lost.
#[derive(Default)]
pub struct Probes {
    /// So many frames had been sent at an earlier review.
    pub watched: u32,
    pub awaits_answer: bool,
    /// So many answers in a row have shown no new frame, while a watched one was missing.
    pub misses: u32,
}

/// What comes from a peer. The counts are of frames.
#[derive(Default)]
pub struct Inbound {
    /// So many have arrived with no gap, so many were consumed, and the peer was told of so many.
    pub arrived: u32,
    pub consumed: u32,
    pub told: u32,
    /// The peer waits to hear that so many have arrived.
    pub awaited: Option<u32>,
    /// These have overtaken an earlier one.
    pub early: BTreeMap<u32, (Head, Vec<u8>)>,
    pub has_trial: bool,
    /// Whether the peer has broken the protocol or is lost, so that its frames are dropped.
    pub is_rejected: bool,
}

/// A read or a write, which may take several of the provider's operations.
pub struct Request {
    pub completion: RemoteCompletion,
    pub parts_left: usize,
    pub has_failed: bool,
    pub registered: Option<Registered>,
    pub region: u64,
}

pub struct Part {
    pub request: u64,
    /// It lacks its context and its peer.
    pub operation: Operation,
    /// Whether the bytes go through the slot's buffer, which saves a registration.
    pub is_buffered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    Asked,
    Granted,
    Denied,
}

/// This side's use of a peer's memory.
#[derive(Default)]
pub struct Origin {
    pub requests: BTreeMap<u64, Request>,
    pub waiting: VecDeque<Part>,
    pub leases: BTreeMap<u64, Lease>,
    /// Each of these regions is released once no request uses it.
    pub revoked: Vec<u64>,
    /// Whether frames carry everything from now on.
    pub is_stopped: bool,
    /// Whether the peer has asked for all its memory to be released, and so is ending.
    pub is_revoked: bool,
    /// Whether all of it has been. That is this side's last message.
    pub has_released: bool,
}

/// A peer's use of this side's memory.
#[derive(Default)]
pub struct Target {
    pub leases: BTreeSet<u64>,
    /// So many buffers of sends are registered for it.
    pub buffers: usize,
    /// Whether it has released all memory, for good.
    pub is_released: bool,
}

pub struct Ending {
    pub cause: Error,
    /// The provider is not waited for beyond this time.
    pub deadline: u64,
    /// This side closes its direction of the auxiliary connection then, unless it has.
    pub hang_up_at: Option<u64>,
    /// The auxiliary connection is not asked again before this time.
    pub next_check: u64,
}

pub struct Connection {
    pub peer: PeerId,
    pub name: String,
    pub auxiliary: Box<dyn AuxiliaryLink>,
    /// Whether its wire-up has succeeded. It takes frames from then until either side is ending.
    pub is_wired_up: bool,
    pub ending: Option<Ending>,
    /// This says why the trial could not be sent.
    pub trial_problem: Option<String>,
    /// The provider's number for the peer, from when the peer's offer has come.
    pub address: Option<u64>,
    /// The peer's messages carry the first, and this side's the second.
    pub token: Token,
    pub their_token: Token,
    /// Whether it is in the engine's backlog.
    pub is_listed: bool,
    pub outbound: Outbound,
    pub inbound: Inbound,
    pub origin: Origin,
    pub target: Target,
}

impl Connection {
    #[inline(always)]
    pub fn is_up(&self) -> bool {
        self.is_wired_up && self.ending.is_none() && !self.origin.is_revoked
    }
}

/// A peer's connection is at the peer's index.
#[derive(Default)]
pub struct Connections(pub PeerMap<Connection>);

impl Connections {
    #[inline(always)]
    pub fn get(&mut self, peer: PeerId) -> Option<&mut Connection> {
        self.0.get_mut(peer.index()).filter(|connection| connection.peer == peer)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.0.iter()
    }

    pub fn peers(&self) -> Vec<PeerId> {
        self.iter().map(|connection| connection.peer).collect()
    }
}

pub enum Payload {
    /// It is still in a receive's slot, which is posted again once the frame is consumed.
    InSlot {
        slot: SlotId,
        start: usize,
        length: usize,
    },
    Copied(Vec<u8>),
}

/// A frame whose turn has come.
pub struct Arrival {
    pub peer: PeerId,
    pub head: Head,
    pub payload: Payload,
}

pub struct Engine {
    /// It is dropped first, so that the provider has let go of the slots and of all requests.
    pub endpoint: Endpoint,
    pub slots: Slots,
    pub connections: Connections,
    pub arrivals: VecDeque<Arrival>,
    /// These slots are for receives, and are to be posted.
    pub unposted: Vec<SlotId>,
    /// These connections have something that the provider has not taken yet.
    pub backlog: Vec<PeerId>,
    /// The sum of the connections' posted slots.
    pub posted: usize,
    /// These connections are ending, and have not been reported lost.
    pub ending: Vec<PeerId>,
    /// Each of these peers was lost or declined at that time, and may still have its connection.
    pub retired: VecDeque<(PeerId, u64)>,
    /// The registrations that peers have rkeys of. A region that is being withdrawn is not here.
    pub exposed: BTreeMap<u64, Registered>,
    /// The last number that was given to a registration or a request.
    pub serial: u64,
    /// An ending waits for so many nanoseconds before it doubts that the fabric reaches its peer.
    pub patience: u64,
    /// The unacknowledged frames are next reviewed then.
    pub review_at: u64,
    pub has_complained: bool,
    pub log: Log,
}

pub struct Shared {
    pub engine: Mutex<Engine>,
    /// The worker sets this and the helper clears it. It hands over no data, so it is relaxed.
    pub was_polled: AtomicBool,
    /// An eventfd that tells the worker of what another thread has done in the engine.
    pub news: OwnedFd,
}

impl Shared {
    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, Engine> {
        mutex::lock(&self.engine)
    }

    /// A worker that a panic has failed must still be closed, so poison is ignored here too.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, Engine>> {
        match self.engine.try_lock() {
            Ok(engine) => Some(engine),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    pub fn tell_worker(&self) {
        let _ = rustix::io::write(&self.news, &1u64.to_ne_bytes());
    }
}

pub type SharedEngine = Arc<Shared>;
