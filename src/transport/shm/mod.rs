//! Peers on this host, the worker itself among them: shared memory, and direct copies.

mod cma;
pub mod control;
mod folder;
pub mod handshake;
mod knem;
mod link;
mod links;
mod live_regions;
pub mod mailbox;
mod remote_memory;
pub mod ring;
mod segments;
pub mod sockets;
mod staging;
mod state;
mod stores;
mod transport;
mod wireup;

pub use state::Shm;
pub use transport::survey;
