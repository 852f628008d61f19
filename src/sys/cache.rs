//! Control over the processor's cache.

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

pub const CAN_COPY_AROUND: bool = cfg!(target_arch = "x86_64");

/// Copies straight to main memory, where the processor can. The slices are equally long.
pub fn copy_around(from: &[u8], into: &mut [u8]) {
    assert_eq!(from.len(), into.len());
    #[cfg(target_arch = "x86_64")]
    // SAFETY: any bytes are a vector, SSE2 is part of x86-64, and each load stays in its chunk.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        #[repr(C, align(64))]
        struct Line([__m128i; 4]);
        let (front, lines, back) = into.align_to_mut::<Line>();
        front.copy_from_slice(&from[..front.len()]);
        back.copy_from_slice(&from[from.len() - back.len()..]);
        for (line, bytes) in lines.iter_mut().zip(from[front.len()..].chunks_exact(64)) {
            for (place, part) in line.0.iter_mut().zip(bytes.chunks_exact(16)) {
                _mm_stream_si128(place, _mm_loadu_si128(part.as_ptr().cast()));
            }
        }
        // No release store orders these.
        _mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    into.copy_from_slice(from);
}
