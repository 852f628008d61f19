//! Remote memory access: put, get and atomic memory operations (AMOs) on a peer's regions.
//!
//! The [`origin`] runs in the worker's engine. The [`target`] is a service with transports of its
//! own, which the origin knows as one more peer, so no request waits behind a message.
//!
//! The life of an operation, with the file of `origin/` that has each step:
//!
//! ```text
//! put, get, atomic ──> try_ form (immediate) ──> loads and stores, or one request
//!                         │ declines
//!                         v
//!           checked and recorded (start) ──> waits in the target's ordering queue (progress),
//!                         ┌───────────────── behind earlier operations and fences (ordering)
//!                         v
//!                  issued (issue), by the first way that suits it:
//!            RDMA or a GPU's copy (rdma)     a copy between processes (cma)
//!            loads and stores (mapped)       requests to the service (requests)
//!                         │                                      ^
//!                         v                                      │ RDMA or the GPU's copy failed
//!           outstanding, until its answers (answers) and copies (progress) are in
//!                         │
//!                         v
//!           complete: its buffers are free. A flush tells when it has taken effect.
//! ```

mod assist;
mod origin;
mod segments;
mod target;

pub use origin::{
    Location, MOST_BACKLOG, Origin, PeerState, RemoteId, RemoteInfo, Signal, TryMode, success,
};
pub use target::Target;
