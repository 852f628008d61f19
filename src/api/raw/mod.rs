//! Workers on the caller's own memory, under the C ABI and the safe API.
//!
//! An operation is done at once, fails at once, or is pending. A pending one holds its data and its
//! [`Record`] until it completes, which happens exactly once, inside a call that makes progress.
//! Callbacks run there with the worker unlocked, so they may call it.

mod channels;
mod lock;
mod operations;
mod record;
mod sessions;
mod sleepers;
mod wait;
mod worker;

pub use crate::memory::{Bytes, Data, MOST_DIMENSIONS, Piece, Pieces, Strided};
pub use channels::{ActiveMessage, Handler};
pub use operations::Message;
pub use record::{Record, Report, Status};
pub use sessions::Introduction;
pub use wait::{FOREVER, Host};
pub use worker::{Worker, WorkerOptions};
