//! Hints to the processor's cache.

/// Starts a line on its way from another processor. It never faults.
#[inline(always)]
pub fn will_read(_place: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _place, options(nostack, readonly, preserves_flags))
    };
}

/// Like [`will_read`], and takes the line away from the others.
#[inline(always)]
pub fn will_write(_place: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, which processors that lack it ignore.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _place, options(nostack, readonly, preserves_flags))
    };
}
