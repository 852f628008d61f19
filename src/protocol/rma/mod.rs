//! One-sided access: put, get and atomic updates of a peer's regions.
//!
//! The origin's part runs in its engine. The target's part is a [`Target`] on a fabric of its own,
//! which the origin knows as one more peer, the service; so no request waits behind a message.
//! An access goes by loads and stores where the memory is mapped, and otherwise by requests or by
//! direct copies.

mod access;
mod answers;
mod copies;
mod execution;
mod jobs;
mod lane;
mod late;
mod launch;
mod loss;
mod mapped;
mod ordering;
mod prompt;
mod remote;
mod replies;
mod requests;
mod rows;
mod serving;
mod target;

pub use access::{Location, Signal};
pub use copies::SHORTEST_SHARED;
pub use remote::{RemoteId, RemoteInfo};
pub use target::Target;

use super::Engine;
use crate::base::{Handle, Queue};
use crate::fabric::{Completions, Fabric};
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
}

impl<F: Fabric, C: Completions> Engine<F, C> {
    /// Numbers the remotes from here on, so that another engine's ids are refused.
    pub fn start_remotes_at(&mut self, number: u32) {
        self.state.origin.remotes = Queue::starting_at(number.into());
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
        }
    }
}
