//! The rendezvous protocol, from the moment at which an RTS has been matched.
//!
//! The receiver answers with a CTS. The sender then moves the data from the front, as frames or
//! straight into the receiver's memory. Where the receiver can reach the sender's memory, it also
//! reads from the back. If it has read anything itself, it ends the send with a FIN.

mod asynchronous;
mod chunks;
mod planner;
mod receiver;
mod receives;
mod sender;
mod transfer;

pub use planner::LongReceives;
pub use receives::Rendezvous;
pub use sender::{handle_room, resume_send};
pub use transfer::{Offer, PeerState, RemoteBuffer, Transfer};
