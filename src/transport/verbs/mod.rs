//! Peers over InfiniBand and RoCE: reliable connections, through a plugin that links libibverbs.
//!
//! The wire-up travels on an auxiliary connection, which later tells of the peer's end. For each port
//! that both workers can use, a peer gets a rail: a queue pair for reads, writes and atomics. The first
//! rail has a second queue pair for frames, so that no read waits for a receiver, and a refused rkey
//! costs no message.

mod adapter;
mod cache;
mod credits;
mod delivery;
mod doubts;
mod failure;
mod frames;
mod hca;
mod inbound;
mod monitor;
mod ports;
mod queue;
mod rdma;
mod request;
mod sent;
mod slab;
mod state;
#[expect(dead_code, reason = "the plugin makes the rest")]
mod table;
mod transport;
mod wireup;

pub use transport::DRIVER;
