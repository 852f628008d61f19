//! Proves that all of a job's ranks are blocked for good, and then gathers their snapshots.
//!
//! The ranks form a tree, and vote in waves. A rank votes once its children have, and only while it
//! is blocked with nothing on its way. Its vote is a fingerprint of its wait and its queues, added to
//! theirs. The root starts each wave after the last has ended. So if two waves in a row have the same
//! sum, then between them every rank was blocked at once, with no message in flight.
//!
//! A rank that computes does not vote. A job that runs thus sends one frame a rank, at most, for each
//! time that all its ranks have had a long wait.

mod voting;
mod watch;

pub use voting::{Duty, parent_of};
pub use watch::Watch;
