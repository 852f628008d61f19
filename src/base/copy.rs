//! Copies of the lengths at which `memcpy` is not the fastest way.

use std::ptr::copy_nonoverlapping;

/// A buffer that long copies pass through begins so far into a page. A copy is much slower where its
/// destination lies just past its source within a page, and large arrays begin at or just past a page's start.
pub const BOUNCE_OFFSET: usize = 2048;

/// Like `memcpy`, without the call where that would cost more than the copy.
///
/// # Safety
/// `from` is readable and `to` is writable for `length` bytes, and the two do not overlap.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    /// Copies both ends, which may overlap. A single word is stored once, so that a second store
    /// cannot undo what a reader of the first has written there since.
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, length: usize) {
        // SAFETY: the caller passes a length of at least `N`.
        unsafe {
            copy_nonoverlapping(from, to, N);
            if length > N {
                copy_nonoverlapping(from.add(length - N), to.add(length - N), N);
            }
        }
    }
    // SAFETY: each arm stays within `length`.
    unsafe {
        if (8..=16).contains(&length) {
            ends::<8>(from, to, length);
        } else if length > 64 {
            if length < LONG {
                copy_nonoverlapping(from, to, length)
            } else {
                long(from, to, length)
            }
        } else if length > 32 {
            ends::<32>(from, to, length);
        } else if length > 16 {
            ends::<16>(from, to, length);
        } else if length >= 4 {
            ends::<4>(from, to, length);
        } else if length >= 2 {
            ends::<2>(from, to, length);
        } else if length == 1 {
            copy_nonoverlapping(from, to, 1);
        }
    }
}

/// Whether the processor has non-temporal stores, which [`around_cache`] uses.
pub const CAN_GO_AROUND: bool = cfg!(target_arch = "x86_64");

/// Copies straight to main memory, where the processor can.
///
/// # Safety
/// `from` is readable for the length of `into`, and the two do not overlap.
pub unsafe fn around_cache(from: *const u8, into: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: any bytes are a vector, SSE2 is part of x86-64, and the source is as long as `into`.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        #[repr(C, align(64))]
        struct Line([__m128i; 4]);
        let (front, lines, back) = into.align_to_mut::<Line>();
        let mut next = from.add(front.len()).cast::<__m128i>();
        copy(from, front.as_mut_ptr(), front.len());
        for line in lines {
            for place in &mut line.0 {
                _mm_stream_si128(place, _mm_loadu_si128(next));
                next = next.add(1);
            }
        }
        copy(next.cast(), back.as_mut_ptr(), back.len());
        // Non-temporal stores are not ordered by a later release store, so they need this fence.
        _mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller gives a source of this length, apart from the destination.
    unsafe {
        copy(from, into.as_mut_ptr(), into.len())
    };
}

/// From about here glibc's `memcpy` uses `rep movsb`.
const LONG: usize = 2048;

/// Like `memmove`, for [`LONG`] bytes or more.
///
/// On Zen 3 and 4 `rep movsb` is several times slower where the destination lies just past the
/// source within a page, as a large block from `malloc` does against shared memory.
///
/// # Safety
/// `from` is readable and `to` is writable for `length` bytes.
#[inline(never)]
unsafe fn long(from: *const u8, to: *mut u8, length: usize) {
    #[cfg(target_arch = "x86_64")]
    if *zen::IS_3_OR_4
        && (zen::STEP..=1 << 20).contains(&length)
        && from.addr().abs_diff(to.addr()) >= length
    {
        // SAFETY: both runs are valid, they were just found long enough and apart, and there is AVX2.
        return unsafe { zen::copy(from, to, length) };
    }
    // SAFETY: the caller gives two valid runs, and this copy lets them overlap.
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
    /// Both runs are valid and do not overlap, and `length` is at least `STEP`.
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
