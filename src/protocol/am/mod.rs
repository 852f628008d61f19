//! Active messages: a handler's number, a header, and a payload that travels like a tagged one.
//!
//! An active message is never matched. It arrives as if an mprobe had taken it, and waits in order
//! for its handler.

mod header;
mod inbox;
mod operations;

pub use header::{Header, PeerState};
pub use inbox::Inbox;
#[cfg(test)]
pub use operations::ActiveMessage;
pub use operations::Delivery;
