//! The engine: tag matching, rendezvous, active messages, streams, RMA, collectives and flow control.
//!
//! Each protocol has a folder, and only that folder can see inside its state. `State` holds the
//! worker-wide parts and `Peer` the parts for one peer. The files beside this one are what the
//! protocols share, and the operations that span them: progress, the dispatch of frames, and the end
//! of a connection. Nothing here reads a clock, the environment or a random source.
#![forbid(unsafe_code)]

mod am;
mod closing;
mod coll;
mod completion;
mod connections;
mod counters;
mod deadlock;
mod engine;
mod flow;
mod handled;
mod inbound;
mod inspection;
mod listed;
mod peer;
mod progress;
mod rendezvous;
pub mod rma;
mod sends;
mod source;
mod state;
mod stream;
mod tag;
#[cfg(test)]
mod tests;
mod tuning;
mod unreceived;
mod writer;

pub use am::Delivery;
pub use coll::{Collective, GroupId, Outline, Parts};
pub use completion::{Completions, OperationId, Started};
pub use counters::{Counters, Tally, Traffic};
pub use deadlock::{Duty, parent_of};
pub use engine::Engine;
pub use listed::Role;
pub use sends::SendMode;
pub use state::Config;
pub(in crate::protocol) use state::State;
pub use stream::StreamId;
pub use tag::DEFERRAL;
#[cfg(feature = "internals")]
pub use tag::{posted::Posted, unexpected::Unexpected};
