//! The control messages from the client to the server.

use serde::{Deserialize, Serialize};

use super::options::{Memory, Operation};

/// What the client asks of the server.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Step {
    /// The server answers with the rkey of a new buffer, or else with why there is none.
    Prepare {
        operation: Operation,
        size: usize,
        memory: Memory,
    },
    /// In each round the server receives `window` messages and answers. It answers a single message
    /// with its like, and a longer window with an empty control message. Of a collective, it runs
    /// `window` in each round.
    Answer {
        operation: Operation,
        rounds: u64,
        window: usize,
    },
    End,
}

/// How many operations of a size are under way at once, each with a buffer of its own.
pub fn window_for(size: usize) -> usize {
    ((16 << 20) / size.max(1)).clamp(2, 64)
}
