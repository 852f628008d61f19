//! Numbered streams of bytes each way between two peers, beside their messages.
//!
//! A sender may be one window ahead of what the receiver has credited, so a stream that is not read
//! holds up no message. A peer's streams share that window.

mod operations;
mod peer_state;
mod receives;

pub use peer_state::PeerState;
pub use receives::{StreamId, Streams};
