//! A worker's transports, in order of preference.

use super::listener::Listeners;
use super::state::{LOCAL, TransportIndex};
use crate::base::{PeerId, Result, Slice};
use crate::memory::{Buffer, Region};
use crate::sys::log::Log;
use crate::transport::{Local, SharedMemory, Transport};
use crate::wire::address::Address;
use std::ops::Range;

/// What the engine runs on: Linux in a real worker, and a model in the simulation.
pub trait Platform {
    type Buffer: Buffer + From<Slice>;
    type Region: Region<Buffer = Self::Buffer> + 'static;
    type Local: Local<Self::Region>;
    /// The trait object of any other transport. It is `Send` where workers move between threads.
    type Other: Transport<Self::Region> + ?Sized;

    /// The most progress calls between two ticks.
    const POLLS_A_TICK: u32;

    fn upcast(other: &Self::Other) -> &dyn Transport<Self::Region>;
    fn upcast_mut(other: &mut Self::Other) -> &mut dyn Transport<Self::Region>;

    /// Nanoseconds on a clock that never goes back.
    fn now(&self) -> u64;

    /// Nanoseconds, to time a copy by. Nothing waits for it, so it need not move.
    fn stopwatch() -> u64;

    /// A cheap clock, which changes every few milliseconds.
    fn jiffy(&self) -> u64;

    /// The descriptors that are ready: the index of each one's transport, and its token.
    fn events(&self) -> Vec<(u8, u64)>;
}

pub type SegmentOf<P> = <<P as Platform>::Local as SharedMemory<<P as Platform>::Region>>::Segment;

pub(super) type Dynamic<P> = Box<<P as Platform>::Other>;

/// The owner that the listeners' events have in place of a transport's index.
pub(super) const LISTENERS: u8 = u8::MAX;

pub struct Transports<P: Platform> {
    /// The transport for peers on this host. Each of its methods declines for any other peer.
    pub local: P::Local,
    pub(super) others: Vec<Dynamic<P>>,
    /// Whether a progress call has more to do than to poll the local transport.
    pub(super) others_need_polls: bool,
    pub(super) polls_until_tick: u32,
    /// The platform's jiffy at the last tick.
    pub(super) jiffy: u64,
    /// How many progress calls in a row were found idle without a poll.
    pub(super) idle_checks: u32,
    /// The simulation has no listeners.
    pub(super) listeners: Option<Listeners>,
    pub(super) address: Address,
    pub(super) platform: P,
    pub log: Log,
}

impl<P: Platform> Transports<P> {
    /// The address must have the entries of all these transports.
    pub fn new(
        platform: P,
        address: Address,
        local: P::Local,
        others: Vec<Dynamic<P>>,
        log: Log,
    ) -> Self {
        assert!(others.len() < u8::BITS as usize, "an endpoint has a bit for each transport");
        Self {
            local,
            others,
            others_need_polls: false,
            polls_until_tick: 0,
            jiffy: 0,
            idle_checks: 0,
            listeners: None,
            address,
            platform,
            log,
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Nanoseconds on a clock that never goes back.
    pub fn now(&self) -> u64 {
        self.platform.now()
    }

    pub(super) fn indices(&self) -> Range<TransportIndex> {
        LOCAL..self.others.len() as TransportIndex + 1
    }

    pub(super) fn get(&self, index: TransportIndex) -> &dyn Transport<P::Region> {
        match index {
            LOCAL => &self.local,
            _ => P::upcast(&self.others[usize::from(index) - 1]),
        }
    }

    pub(super) fn get_mut(&mut self, index: TransportIndex) -> &mut dyn Transport<P::Region> {
        match index {
            LOCAL => &mut self.local,
            _ => P::upcast_mut(&mut self.others[usize::from(index) - 1]),
        }
    }

    /// Makes the next progress call a tick, which looks at the descriptors.
    #[inline(always)]
    pub fn hurry(&mut self) {
        self.polls_until_tick = 0;
    }

    /// Has the next progress call find what a peer has sent, even where that takes a system call.
    pub fn expect_frames(&mut self, peer: PeerId) {
        if !self.local.is_polled(peer) {
            self.hurry();
        }
    }

    /// Whether every frame to a peer, or to any, would arrive even if this process died now.
    pub fn is_drained(&mut self, peer: Option<PeerId>) -> bool {
        // Each is asked, so that each tells when it has drained.
        self.others.iter_mut().fold(true, |all, transport| transport.is_drained(peer) & all)
    }

    /// Tells the registration caches that a region's addresses keep their pages, or no longer do.
    pub fn set_pinned(&mut self, addresses: Range<u64>, is_pinned: bool) {
        for memory in self.others.iter_mut().filter_map(|transport| transport.remote_memory()) {
            match is_pinned {
                true => memory.pin(addresses.clone()),
                false => memory.unpin(addresses.clone()),
            }
        }
    }

    /// Asks peers for a wake-up on the next frame, or on room if the worker `is_blocked`. The caller
    /// must make progress once more, and may then sleep for as long as [`Self::longest_sleep`] says.
    pub fn arm(&mut self, is_blocked: bool) -> Result<()> {
        self.hurry();
        self.others.iter_mut().try_for_each(|transport| transport.arm(is_blocked))?;
        self.local.arm(is_blocked)
    }

    pub fn longest_sleep(&self) -> u64 {
        let listeners = self.listeners.as_ref().map_or(u64::MAX, Listeners::longest_sleep);
        self.indices().map(|index| self.get(index).longest_sleep()).fold(listeners, u64::min)
    }

    /// Returns once no peer can write this process's memory, and all that was sent will arrive.
    /// A transport closes before the auxiliary one that tells it of its peers' ends.
    pub fn close(&mut self) {
        self.listeners.iter_mut().for_each(Listeners::close);
        let auxiliary = self.indices().find(|&index| self.get_mut(index).auxiliary().is_some());
        for index in self.indices() {
            let failed = self.get_mut(index).wireup().map(|wireup| wireup.drain());
            for (auxiliary, (peer, left)) in
                std::iter::zip(auxiliary.iter().cycle(), failed.unwrap_or_default())
            {
                self.replay(*auxiliary, peer, left, "it failed as the worker closed");
            }
            self.get_mut(index).close();
        }
    }
}
