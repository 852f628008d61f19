//! Monotonic time in nanoseconds.

use rustix::io::retry_on_intr;
use rustix::thread::clock_nanosleep_absolute;
use rustix::time::{ClockId, Timespec, clock_gettime};

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// Sleeps until a fixed time. `std::thread::sleep` asks for the remainder after each signal, which
/// the kernel rounds up, so under a fast timer it never ends.
pub fn sleep(nanoseconds: u64) {
    let end = now() + nanoseconds;
    let end = Timespec { tv_sec: (end / SECOND) as _, tv_nsec: (end % SECOND) as _ };
    let _ = retry_on_intr(|| clock_nanosleep_absolute(ClockId::Monotonic, &end));
}

/// It is up to a few milliseconds behind [`now`], and cheaper to read.
pub fn coarse() -> u64 {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// A value that changes every few milliseconds, and is cheaper to read than the time.
#[inline]
pub fn jiffy() -> u64 {
    clock_gettime(ClockId::MonotonicCoarse).tv_nsec as u64
}
