//! The shared word that decides whether a target copies its half of a long put or get.
//!
//! The origin stores the number of its `ASSIST` request there. The target copies only if it clears
//! the word before an origin that cancels does. The word hands over no data, so it is relaxed.

use crate::endpoint::{Path, Platform};
use crate::transport::{Direction, SharedMemory};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

fn word<'a>(path: &'a Path<impl Platform>, direction: Direction) -> Option<&'a AtomicU64> {
    path.transports.local.claims(path.peer(), direction).first()
}

/// Publishes a request's number. Returns `None` if the two sides share no word.
pub fn publish(path: &Path<impl Platform>, number: u64) -> Option<()> {
    word(path, Direction::Outbound).map(|word| word.store(number, Relaxed))
}

/// Returns whether this side cleared the word. `direction` is that of the request, so it is
/// outbound at the origin and inbound at the target.
pub fn reserve(path: &Path<impl Platform>, direction: Direction, number: u64) -> bool {
    word(path, direction)
        .is_some_and(|word| word.compare_exchange(number, 0, Relaxed, Relaxed).is_ok())
}
