//! Tagged messages: matching, the eager protocols, and the unexpected queue.
//!
//! A message that fits one frame is sent whole. A longer one goes as a first frame and middle
//! fragments, or as an RTS that leaves the rest to the rendezvous protocol.

mod arrivals;
mod buffering;
mod fragments;
mod index;
mod message;
pub mod posted;
mod queues;
mod receive;
mod send;
#[cfg(test)]
mod tests;
pub mod unexpected;

pub use buffering::DEFERRAL;
pub use message::{Availability, PeerState};
pub use queues::{Searched, Tags};
