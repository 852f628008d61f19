//! Workers on the caller's own memory, under the C ABI and the safe API.
//!
//! An operation is done at once, fails at once, or is pending. A pending one holds its data and its
//! [`Record`] until it completes, which happens exactly once, inside a call that makes progress.
//! Callbacks run there with the worker unlocked, so they may call it.
//!
//! An operation on contiguous memory has a `try_` form, which does it at once or does nothing. The
//! general call begins with that form, so use it by itself only to put off making a record. Except
//! for the two that send, those forms never ask the CUDA driver, take the mutex or wake a thread, and
//! decline instead. None of them runs a callback.

pub use crate::base::{CombineFunction, Reduction, Slice};
pub use crate::base::{MOST_DIMENSIONS, RawSpan, RawSpanMut};
pub use crate::memory::cuda::Placement;
pub use crate::memory::{Bytes, Data, Piece, Pieces, RawPacker, Strided};
pub use crate::protocol::{Collective, GroupId, Parts};
pub use crate::protocol::{Delivery, StreamId};
pub use crate::runtime::{
    ActiveMessage, FOREVER, Handler, Host, Introduction, LONGEST_HEADER, Message,
};
pub use crate::runtime::{Awaited, Describer, Description, KeyName, LockDescription};
pub use crate::runtime::{CompletionEntry, Contiguous, MemoryDomain, PathInfo, worker_uid};
pub use crate::runtime::{Record, RegionId, Report, Status, Worker, WorkerOptions, is_reported};
pub use crate::sys::log::notice;
pub use crate::sys::stdio::read_text;
pub use crate::transport::{List, UcxTransport, report_release};
pub use crate::wire::{STATED_LENGTH_BYTES, stated_length};
pub use crate::wire::{address::LONGEST_ADDRESS, packed_rkey::LONGEST_KEY};
