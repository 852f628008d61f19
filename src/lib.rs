//! Tag-matched communication between processes, for MPI and programs like it.
//!
//! A [`Context`] makes workers. A worker has an address; given a peer's, it sends messages there
//! under a 128-bit [`Key`], and receives those that a [`Selector`] accepts. [`raw`] is the layer
//! under the C ABI, on the caller's own pointers.
//!
//! Blocking calls borrow slices. The calls that begin with `start_` own their data, in any
//! [`Layout`], and their [`Request`] hands it back.
//!
//! ```
//! use std::time::Duration;
//! use tagwire::{Context, Selector, Settings};
//!
//! // The `TAGWIRE_*` variables let users and their site choose the transports and devices.
//! let context = Context::new(Settings::from_env()?);
//! let (sender, receiver) = (context.worker()?, context.worker()?);
//! // Between processes, the address travels by a launcher, a file or a pipe.
//! let endpoint = sender.connect(receiver.address())?;
//! let request = sender.start_send(endpoint.id(), 7, b"hello".to_vec());
//!
//! let mut buffer = [0; 64];
//! let envelope = receiver.receive(Selector::key(7), &mut buffer, Duration::from_secs(10))?;
//! assert_eq!(&buffer[..envelope.length], b"hello");
//! request.finish()?.result?;
//! # Ok::<(), tagwire::Error>(())
//! ```

mod api;
mod base;
mod capi;
/// cbindgen:ignore
mod diagnosis;
/// cbindgen:ignore
mod endpoint;
mod memory;
mod protocol;
mod runtime;
/// cbindgen:ignore
mod sys;
/// cbindgen:ignore
mod transport;
/// cbindgen:ignore
mod wire;

pub use api::*;

/// The parts that benches/ times and tests of formats use. They change without notice, and misusing
/// them is unsound, so no other crate should turn this feature on.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::memory::{Area, Buffer};
    pub use crate::protocol::{Posted, Unexpected};
    pub use crate::sys::{log, mapping::Mapping, mapping::SharedFile, numa, poller::Poller};
    pub use crate::transport::shm::{control, handshake, mailbox, ring, sockets};
    pub use crate::wire::frame::Head;
    pub use crate::wire::{
        address, conn, entries, frame, greeting, hello, packed_rkey, rma, verbs,
    };
}
