//! Peers over TCP: one socket each, made on first use.
//!
//! A socket is read on every poll from its first event until it has been empty for a while; an idle
//! one costs nothing until the next look at the descriptors.

mod connect;
pub mod handshake;
mod inbox;
pub mod interfaces;
mod linger;
mod link;
mod outbox;
mod state;
mod transport;

pub use state::Tcp;
pub use transport::DRIVER;
