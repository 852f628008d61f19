//! The origin's side of RMA, which runs in the worker's engine.
//!
//! `state`, `remote`, `operation`, `queue` and `timer` hold the data, and know nothing of the
//! engine. Each of the other files adds one step of an operation's life to it.

mod answers;
mod cancel;
mod cma;
mod immediate;
mod issue;
mod loss;
mod mapped;
mod operation;
mod ordering;
mod progress;
mod queue;
mod rdma;
mod remote;
mod requests;
mod rkeys;
mod start;
mod state;
mod timer;

pub use immediate::{TryMode, success};
pub use operation::{Location, Signal};
pub use remote::{RemoteId, RemoteInfo, stale_rkey};
pub use state::{MOST_BACKLOG, Origin, PeerState};
