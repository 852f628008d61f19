//! The primitives of the code that tests/loom checks. That test puts its own in this file's place.

pub use crossbeam_utils::Backoff;
pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, compiler_fence, fence};
pub use std::sync::{Condvar, Mutex, MutexGuard};
