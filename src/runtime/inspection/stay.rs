//! Works out what a thread is doing in a worker, from its wait, the describer and its stack.

use super::describer::{Awaited, Description, WaitFlags};
use crate::diagnosis::calls;
use crate::runtime::worker::Worker;
use crate::sys::clock::{self, SECOND};
use crate::sys::{mutex, stack};
use std::sync::atomic::Ordering::Relaxed;

/// A rank votes for a deadlock only in a wait of at least this length.
pub const PATIENCE: u64 = 5 * SECOND;

/// A wait, as its ticks see it.
pub struct Visit {
    pub awaited: Awaited,
    /// When it first yielded.
    pub began: Option<u64>,
    pub has_time_limit: bool,
}

pub struct Stay {
    pub awaited: Awaited,
    pub description: Description,
    pub is_waiting: bool,
    /// When the wait began, or for a thread that polls when the worker last moved.
    pub since: u64,
    /// Only a peer can end the wait.
    pub is_blocked: bool,
}

impl Stay {
    /// A lock changes hands with no trace in the engine's queues, so this tells its waits apart.
    pub fn lock_serial(&self) -> u64 {
        self.description.awaited_lock().map_or(0, |lock| lock.awaited_since_ns)
    }
}

impl Worker {
    /// Gives the time at which the engine's present fingerprint was first seen.
    fn unchanged_since(&self, now: u64) -> u64 {
        let fingerprint = self.inspect(|engine| engine.fingerprint(0)).unwrap_or(0);
        let (last, since) = &mut *mutex::lock(&self.inspection.last_change);
        if fingerprint != *last {
            (*last, *since) = (fingerprint, now);
        }
        *since
    }

    /// Whether this thread polls in a call of Open MPI's that waits for a collective or a send.
    fn is_spinning(&self) -> bool {
        self.inspect(|engine| engine.has_sends_or_collectives()) == Ok(true)
            && stack::current_call().0.is_some_and(|call| calls::is_spinning(&call))
    }

    pub(super) fn stay(&self, visit: Option<&Visit>) -> Stay {
        let awaited = visit.map_or(Awaited::Unknown, |visit| visit.awaited);
        let (mut description, describer) =
            (Description::default(), self.inspection.describer.get());
        describer.inspect(|describer| describer.add_wait(awaited, &mut description));
        if let Awaited::Request(request) = awaited {
            description.add_request(request);
        }
        let is_on_ranks = match describer {
            Some(_) => description.has(WaitFlags::WAIT_ON_RANKS),
            None => !self.lock.is_thread_safe() && self.outer_progress.is_none(),
        };
        let now = clock::now();
        let (began, unchanged_since) = (visit.and_then(|it| it.began), self.unchanged_since(now));
        let (since, is_known) = if let Some(lock) = description.awaited_lock() {
            (Some(lock.awaited_since_ns), true)
        } else if description.has(WaitFlags::WAIT_FOR_END) {
            let first = self.inspection.finalizing_since.compare_exchange(0, now, Relaxed, Relaxed);
            (first.err().or(Some(now)), true)
        } else if visit.is_some_and(|visit| !visit.has_time_limit) {
            (began.or(Some(now)), !matches!(awaited, Awaited::Unknown))
        } else if describer.is_some()
            && is_on_ranks
            && unchanged_since + PATIENCE < now
            && self.is_spinning()
        {
            (Some(unchanged_since), true)
        } else {
            // A loop of short waits is no different from polling.
            (began.filter(|began| began + SECOND < now), false)
        };
        let (is_waiting, since) = (since.is_some(), since.unwrap_or(unchanged_since));
        Stay { awaited, description, is_waiting, since, is_blocked: is_known && is_on_ranks }
    }
}
