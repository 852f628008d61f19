//! Peers over TCP: one connection each, made on first use. It has one socket, or a lane for each
//! link that the two hosts have in common.
//!
//! A socket is read on every poll from its first event until it has been empty for a while; an idle
//! one costs nothing until the next look at the descriptors.

mod connect;
pub mod handshake;
mod inbox;
pub mod interfaces;
mod lanes;
mod linger;
mod link;
mod outbox;
mod shared_link;
mod state;
mod transport;

pub use state::Tcp;
pub use transport::DRIVER;
