//! The peer table, and all that gives a peer its path: selection, wire-up, listeners and polling.
//!
//! The protocols reach transports only through this folder, and never learn which one a peer has.
#![cfg_attr(not(test), forbid(unsafe_code))]

mod connection_manager;
mod connections;
#[cfg(test)]
pub mod contract;
mod failover;
mod inbound;
mod linux;
pub mod listener;
mod path;
mod polling;
mod select;
mod state;
mod table;
mod transports;
mod unused;
mod wireup;

pub use connections::Endpoints;
pub use inbound::{Protocols, lose};
pub use linux::Linux;
pub use path::Path;
pub use state::Endpoint;
pub use table::{PeerTable, Row};
pub use transports::{Platform, SegmentOf, Transports};
