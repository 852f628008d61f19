//! Says what a job's processes wait for, and why, from their snapshots.
//!
//! `tagwire status` and the notice of a deadlock both print what this makes. It makes no system call.
#![forbid(unsafe_code)]

pub mod calls;
mod collectives;
mod deadlock;
mod findings;
mod job;
mod labels;
mod model;
mod near_misses;
mod states;
mod survey;
#[cfg(test)]
mod tests;

pub use labels::runs_of;
pub use model::{Collective, Launch, Lock, Loss, Members, Message, Operation, Peer, Pending};
pub use model::{Process, Snapshot, State};
pub use survey::Survey;
