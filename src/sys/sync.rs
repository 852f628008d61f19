//! The primitives of the code that tests/loom checks. That test puts its own in this file's place.

pub use std::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, compiler_fence, fence,
};
pub use std::sync::{Condvar, Mutex, MutexGuard};
pub use std::thread::yield_now;
