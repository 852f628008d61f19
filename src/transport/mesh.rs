//! The fabric of a real worker: picks each peer's transport, and shares out polling.

use super::Transports;
use super::directory::Directory;
use super::shm::{self, Local};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::fabric::{Copied, Costs, Direction, Fabric, Head, Reach, Sink};
use crate::memory::Data;
use crate::sys::log::{Level, Log};
use crate::sys::poller::Poller;
use crate::sys::{clock, host};
use crate::wire::address::{Address, Identity};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// Polls of shared memory for each look at the descriptors, which is a system call.
const TURNS_A_TICK: u32 = 4096;

pub struct Mesh {
    local: Local,
    /// Polls left before the next tick.
    turns: u32,
    /// The coarse clock at the last tick.
    jiffy: u64,
    directory: Directory,
    address: Address,
    allowed: Transports,
    poller: Arc<Poller>,
    log: Log,
}

impl Mesh {
    pub fn new(name: &str, allowed: Transports, level: Level, poller: Arc<Poller>) -> Result<Self> {
        let identity = Identity::new(host::random()?, host::random()?, name)?;
        let address = Address { identity, host: allowed.shm.then(host::boot_id) };
        let log = Log { level, worker: identity.name() };
        let local = Local::new(address, allowed, poller.clone(), log.clone())?;
        let directory = Directory::default();
        Ok(Self { local, turns: 0, jiffy: 0, directory, address, allowed, poller, log })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Names a peer that some transport could reach. Connects nothing.
    pub fn add(&mut self, address: Address) -> Result<PeerId> {
        let Transports { own, shm, .. } = self.allowed;
        let obstacle = match address.host {
            _ if address.identity.id == self.address.identity.id => {
                (!own && !shm).then_some("TAGWIRE_TRANSPORTS has neither self nor shm")
            }
            _ if !shm => Some("TAGWIRE_TRANSPORTS leaves out shm"),
            None => Some("its TAGWIRE_TRANSPORTS leaves out shm"),
            Some(theirs) => {
                let known = |id| id != Some([0; 16]);
                (self.address.host != Some(theirs)
                    && known(self.address.host)
                    && known(Some(theirs)))
                .then_some("it is on another host, and this Tagwire has no network transport")
            }
        };
        if let Some(obstacle) = obstacle {
            let message = format!("no path to {}: {obstacle}", address.identity.name());
            self.log.line(Level::Warn, &message);
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        let known = self.directory.find(&address.identity.id).map(|id| self.directory.address(id));
        if known.is_some_and(|known| known.identity != address.identity) {
            return Err(Error::invalid("the address is damaged: its worker is known by another"));
        }
        Ok(self.directory.add(address))
    }

    /// The peer must have been reported lost.
    pub fn forget(&mut self, peer: PeerId) {
        self.directory.remove(peer);
        self.local.forget(peer);
    }

    /// Which path a peer has, and why it has no better.
    pub fn path(&self, peer: PeerId) -> String {
        self.local.path(peer).unwrap_or_else(|| "not connected yet".into())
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

    /// Whether the next poll is a tick, and so a good time for the owner's own housekeeping.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.turns == 0
    }

    #[cold]
    fn tick(&mut self, sink: &mut impl Sink) -> bool {
        (self.turns, self.jiffy) = (TURNS_A_TICK, clock::jiffy());
        self.local.tick(&self.poller.ready(), &mut self.directory, sink)
    }

    /// Asks peers for a wake-up on the next frame, or on room where `blocked`. The caller must poll
    /// once more, and may then sleep for as many nanoseconds as this returns.
    pub fn arm(&mut self, blocked: bool) -> Result<u64> {
        self.hurry();
        self.local.arm(blocked)
    }

    pub fn disarm(&mut self) {
        self.hurry();
        self.local.disarm();
    }

    /// Returns once no peer can write this process's memory.
    pub fn close(&mut self) {
        self.local.close();
    }
}

impl Fabric for Mesh {
    type Buffer = Data;

    fn open(&mut self, peer: PeerId) -> Result<Costs> {
        let identity = &self.directory.address(peer).identity;
        (self.local.open(peer, identity))
            .map_err(|error| error.within(format_args!("connecting to {}", identity.name())))?;
        let own = identity.id == self.address.identity.id;
        self.hurry();
        Ok(Costs { own, ..shm::COSTS })
    }

    #[inline(always)]
    fn send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        self.local.send(peer, length, fill)
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: impl FnOnce(&mut [u8]) -> Head) -> usize {
        self.local.stream(peer, most, fill)
    }

    fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        self.local.has_room(peer, length)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let ticked = self.turns == 0 && self.tick(sink);
        self.turns -= 1;
        self.local.poll(sink) | ticked
    }

    #[inline(always)]
    fn take_next<T>(
        &mut self,
        peer: PeerId,
        length: usize,
        spins: u32,
        take: impl FnOnce(Head, &[u8]) -> Option<T>,
    ) -> Option<T> {
        self.turns = self.turns.checked_sub(1)?;
        self.local.take_next(peer, length, spins, take)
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
        self.local.copy(peer, direction, buffer, address, range)
    }

    fn now(&self) -> u64 {
        clock::now()
    }
}
