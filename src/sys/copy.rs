//! Long copies, where `memcpy` is not the fastest way.

pub const CAN_GO_AROUND: bool = cfg!(target_arch = "x86_64");

/// Copies straight to main memory, where the processor can. The slices are equally long.
pub fn around_cache(from: &[u8], into: &mut [u8]) {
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

/// From about here glibc's `memcpy` uses `rep movsb`.
pub const LONG: usize = 2048;

/// Like `memmove`, for [`LONG`] bytes or more.
///
/// On Zen 3 and 4 `rep movsb` is several times slower where the destination lies just past the
/// source within a page, as a large block from `malloc` does against shared memory.
///
/// # Safety
/// As for `ptr::copy`.
#[inline(never)]
pub unsafe fn long(from: *const u8, to: *mut u8, length: usize) {
    #[cfg(target_arch = "x86_64")]
    if *zen::IS_3_OR_4
        && (zen::STEP..=1 << 20).contains(&length)
        && from.addr().abs_diff(to.addr()) >= length
    {
        // SAFETY: the caller promises it, and the processor has AVX2.
        return unsafe { zen::copy(from, to, length) };
    }
    // SAFETY: the caller promises it.
    unsafe { std::ptr::copy(from, to, length) }
}

#[cfg(target_arch = "x86_64")]
mod zen {
    use std::arch::x86_64::{__cpuid, __m256i};
    use std::sync::LazyLock;

    pub const STEP: usize = 128;

    pub static IS_3_OR_4: LazyLock<bool> = LazyLock::new(|| {
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every x86-64 processor has these leaves.
        let (vendor, model) = unsafe { (__cpuid(0).ebx, __cpuid(1).eax) };
        let family = (model >> 8 & 0xf) + (model >> 20 & 0xff);
        vendor.to_le_bytes() == *b"Auth" && family == 0x19 && is_x86_feature_detected!("avx2")
    });

    /// # Safety
    /// As for `copy_nonoverlapping`, with a length of at least `STEP`.
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
        // SAFETY: each step lies within the length, and any bytes are a vector.
        let step = |at: usize| unsafe {
            let mut part = from.add(at).cast::<[__m256i; 4]>().read_unaligned();
            // Keeps the compiler from making the loop a `memcpy` again.
            for vector in &mut part {
                std::arch::asm!(
                    "/* {} */",
                    inout(ymm_reg) * vector,
                    options(pure, nomem, nostack, preserves_flags)
                );
            }
            to.add(at).cast::<[__m256i; 4]>().write_unaligned(part);
        };
        step(0);
        let mut at = STEP - to.addr() % 64;
        while at < length - STEP {
            step(at);
            at += STEP;
        }
        step(length - STEP);
    }

    #[test]
    fn it_copies_just_its_bytes() {
        if !is_x86_feature_detected!("avx2") {
            return eprintln!("skipped: there is no AVX2");
        }
        let from: Vec<_> = (0..1000).map(|at| (at % 251 + 1) as u8).collect();
        for (length, start) in (STEP..600).flat_map(|length| (0..65).map(move |it| (length, it))) {
            let (bytes, mut into) = (&from[start % 7..][..length], vec![0; 700]);
            // SAFETY: both have that length, and there is AVX2.
            unsafe { copy(bytes.as_ptr(), into[start..].as_mut_ptr(), length) };
            assert_eq!(into, [&vec![0; start], bytes, &vec![0; 700 - start - length]].concat());
        }
    }
}

#[test]
fn a_long_copy_may_overlap() {
    for (from, to) in [(0, 8), (8, 0)] {
        let mut bytes: Vec<_> = (0..5000).map(|at| (at % 251) as u8).collect();
        let mut expected = bytes.clone();
        expected.copy_within(from..from + 4096, to);
        let start = bytes.as_mut_ptr();
        // SAFETY: both runs are in the vector.
        unsafe { long(start.add(from), start.add(to), 4096) };
        assert_eq!(bytes, expected);
    }
}
