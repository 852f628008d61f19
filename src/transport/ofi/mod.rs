//! Peers over libfabric, for Slingshot, EFA and Omni-Path, through a plugin that links it.
//!
//! A worker has one reliable-datagram endpoint, which it opens for its first peer. The wire-up
//! travels on an auxiliary connection, which later tells of the peer's end. The provider is asked
//! only to deliver each message once: order, credits and acknowledgements are this transport's.
//!
//! Providers move data only while they are called. So the endpoint and its connections are an
//! engine behind a lock, which the helper thread runs while the worker is away.

mod completions;
mod domains;
mod ending;
mod endpoint;
mod leases;
mod plugin;
mod probes;
mod progress;
mod remote_memory;
mod rma;
mod sends;
mod slots;
mod state;
mod table;
mod transport;
mod waits;
mod wireup;
mod worker;

pub use domains::claims;
pub use transport::DRIVER;
