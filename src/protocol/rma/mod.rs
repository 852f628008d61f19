//! One-sided access: put, get and atomic updates of a peer's regions.
//!
//! The origin's part runs in its engine. The target's part is a [`Target`] on a transports of its own,
//! which the origin knows as one more peer, the service; so no request waits behind a message.
//! An access goes by loads and stores where the memory is mapped, and otherwise by requests or by
//! direct copies.

mod access;
mod answers;
mod cancel;
mod copies;
mod execution;
mod immediate;
mod jobs;
mod lane;
mod late;
mod launch;
mod loss;
mod mapped;
mod ordering;
mod peer_state;
mod remote;
mod replies;
mod requests;
mod rows;
mod serving;
mod target;

pub use access::{Location, Signal};
pub use immediate::TryMode;
pub use lane::MOST_BACKLOG;
pub use peer_state::PeerState;
pub use remote::{RemoteId, RemoteInfo};
pub use target::Target;

use super::Engine;
use crate::base::{Handle, Queue};
use crate::endpoint::Platform;
use crate::protocol::Completions;
use access::Access;
use lane::{Flush, Lane};
use remote::Remote;

/// What an engine keeps for its accesses.
pub struct Origin<B, R, T> {
    remotes: Queue<Remote<R>>,
    accesses: Queue<Access<B, T>>,
    flushes: Queue<Flush<T>>,
    lanes: Queue<Lane>,
    /// The lanes that a flush would have to wait for, or to report on.
    unsettled: Vec<Handle>,
    /// For data on its way between two layouts.
    scratch: Vec<u8>,
    /// How many entries may wait in a lane, and the lane that has more.
    backlog_limit: usize,
    overfull: Option<Handle>,
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Numbers the remotes from here on, so that another engine's ids are refused.
    pub fn start_remotes_at(&mut self, number: u32) {
        self.state.origin.remotes = Queue::starting_at(number.into());
    }

    /// Whether the last access found its lane full. The caller should then make progress until
    /// [`Self::excess_backlog`] gives `None`.
    #[inline(always)]
    pub fn is_overfull(&self) -> bool {
        self.state.origin.overfull.is_some()
    }

    /// The length of that lane's backlog, unless it is down to half of the limit.
    pub fn excess_backlog(&mut self) -> Option<usize> {
        let origin = &mut self.state.origin;
        let lane = origin.lanes.get(origin.overfull?);
        let excess =
            lane.map(|lane| lane.waiting.len()).filter(|&it| it > origin.backlog_limit / 2);
        origin.overfull.take_if(|_| excess.is_none());
        excess
    }

    /// Doubles the limit, for a lane that does not move, and returns it.
    pub fn raise_backlog_limit(&mut self) -> usize {
        let origin = &mut self.state.origin;
        (origin.backlog_limit, origin.overfull) = (2 * origin.backlog_limit, None);
        origin.backlog_limit
    }
}

impl<B, R, T> Default for Origin<B, R, T> {
    fn default() -> Self {
        Self {
            remotes: Queue::default(),
            accesses: Queue::default(),
            flushes: Queue::default(),
            lanes: Queue::default(),
            unsettled: Vec::new(),
            scratch: Vec::new(),
            backlog_limit: MOST_BACKLOG,
            overfull: None,
        }
    }
}
