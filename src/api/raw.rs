//! Workers on the caller's own memory, under the C ABI and the safe API.
//!
//! An operation is done at once, fails at once, or is pending. A pending one holds its data and its
//! [`Record`] until it completes, which happens exactly once, inside a call that makes progress.
//! Callbacks run there with the worker unlocked, so they may call it.
//!
//! What this manual hides serves the C ABI and libucp, and changes without notice.

pub use crate::base::{MOST_DIMENSIONS, RawSpan, RawSpanMut};
pub use crate::memory::cuda::Placement;
pub use crate::memory::{Bytes, Data, Piece, Pieces, RawPacker, Strided};
pub use crate::protocol::Delivery;
pub use crate::runtime::{
    ActiveMessage, FOREVER, Handler, Host, Introduction, LONGEST_HEADER, Message,
};
pub use crate::runtime::{Record, RegionId, Report, Status, Worker, WorkerOptions};
pub use crate::transport::report_release;
pub use crate::wire::{address::LONGEST_ADDRESS, packed_rkey::LONGEST_KEY};
#[doc(hidden)]
pub use {
    crate::protocol::StreamId,
    crate::runtime::{Commons, Medium, length_of, notice, worker_number},
    crate::sys::stdio::read_text,
    crate::wire::{STATED_LENGTH_BYTES, stated_length},
};
