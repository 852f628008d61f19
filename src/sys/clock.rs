//! Monotonic time in nanoseconds.

use rustix::time::{ClockId, clock_gettime};

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// A value that changes every few milliseconds, and is cheaper to read than the time.
#[inline]
pub fn jiffy() -> u64 {
    clock_gettime(ClockId::MonotonicCoarse).tv_nsec as u64
}
