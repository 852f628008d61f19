//! The helper thread's task, which runs the engine while the worker computes or sleeps.
//!
//! Peers' reads, writes and waits thus go on. The frames that it takes are kept for the worker.

use super::completions::Caller;
use super::state::{Engine, SharedEngine};
use crate::sys::clock::{MICROSECOND, MILLISECOND};
use crate::sys::poller::{Poller, Watched};
use crate::sys::task::Next;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The helper looks so often whether the worker still polls.
const CHECK_INTERVAL: u64 = 4 * MILLISECOND;
/// Where no descriptor will tell of work, the pause between polls doubles from the first to the second.
pub const SHORTEST_PAUSE: u64 = 30 * MICROSECOND;
const LONGEST_PAUSE: u64 = MILLISECOND;
/// A provider may have timers, or miss a wake-up, so no sleep on its descriptor is longer than this.
const LONGEST_SLEEP: u64 = 100 * MILLISECOND;
const MOST_POLLS: usize = 16;

impl Engine {
    /// Whether something waits that the wait descriptor may not tell of.
    pub fn has_work_under_way(&self) -> bool {
        self.posted + self.backlog.len() + self.unposted.len() + self.ending.len() > 0
    }
}

pub struct Helper {
    shared: SharedEngine,
    poller: Arc<Poller>,
    /// The wait descriptor is watched only while the worker is away, since that slows each message.
    watched: Option<Watched>,
    pause: u64,
}

impl Helper {
    pub fn new(shared: SharedEngine, poller: Arc<Poller>) -> Self {
        Self { shared, poller, watched: None, pause: SHORTEST_PAUSE }
    }

    pub fn run(&mut self) -> Next {
        let is_away = !self.shared.was_polled.swap(false, Relaxed);
        let Some(mut engine) = is_away.then(|| self.shared.try_lock()).flatten() else {
            (self.watched, self.pause) = (None, SHORTEST_PAUSE);
            return Next::After(CHECK_INTERVAL);
        };
        if engine.endpoint.is_closed() {
            return Next::Never;
        }
        if self.watched.is_none() {
            let descriptor = engine.endpoint.wait_descriptor();
            self.watched = descriptor.and_then(|it| self.poller.watch(it, 0).ok());
        }
        engine.review();
        // The events are taken before the polls, so that any later one ends the sleep.
        let had_event = self.watched.is_some() && !self.poller.ready().is_empty();
        let worked = (0..MOST_POLLS).take_while(|_| engine.progress(Caller::Other)).count() > 0;
        if worked {
            self.shared.tell_worker();
        }
        self.pause =
            if worked || had_event { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(2 * self.pause) };
        if self.watched.is_none() {
            let is_alone = engine.connections.iter().next().is_none();
            return Next::After(if is_alone { LONGEST_SLEEP } else { self.pause });
        }
        let may_sleep = engine.endpoint.try_wait() && !worked && !engine.has_work_under_way();
        Next::OnEvent(self.poller.clone(), if may_sleep { LONGEST_SLEEP } else { self.pause })
    }
}
