//! Tag-matched communication between processes, for MPI and programs like it.
//!
//! A [`Context`] makes workers. A worker has an address; given a peer's, it sends messages there
//! under a 128-bit [`Key`], and receives those that a [`Selector`] accepts. [`raw`] is the layer
//! under the C ABI, on the caller's own pointers.

mod api;
mod base;
mod capi;
mod fabric;
mod memory;
mod protocol;
mod sys;
mod transport;
mod wire;

pub use api::*;

/// The parts that benches/ times. They change without notice.
#[doc(hidden)]
pub mod internals {
    pub use crate::fabric::{Buffer, Head};
    pub use crate::protocol::matching::{Posted, Unexpected};
    pub use crate::transport::shm::ring;
}
