//! Hints to the processor's cache.

/// Prefetches a cache line for reading.
#[inline(always)]
pub fn will_read(_place: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address, and changes no memory.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _place, options(nostack, readonly, preserves_flags))
    };
}

/// Prefetches a cache line for writing, which takes it out of the other processors' caches.
#[inline(always)]
pub fn will_write(_place: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and processors that lack this one ignore it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _place, options(nostack, readonly, preserves_flags))
    };
}
