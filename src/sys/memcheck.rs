//! Requests to valgrind, which cannot see what another process or a device writes into this one.

const RUNNING_ON_VALGRIND: usize = 0x1001;
const MAKE_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;

/// Gives valgrind's answer. Without valgrind the instructions change nothing, and the answer is zero.
#[allow(unused_mut, unused_variables, reason = "other processors make no request")]
fn request(code: usize, first: usize, second: usize) -> usize {
    let (arguments, mut answer) = ([code, first, second, 0, 0, 0], 0);
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: the rotations add up to whole turns, and the exchange is of a register with itself.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &arguments, inout("rdx") answer, out("rdi") _, options(nostack)
        );
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: the rotations add up to whole turns, and a register is or'ed with itself.
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") &arguments, inout("x3") answer, out("x12") _, options(nostack)
        );
    }
    answer
}

pub fn is_running() -> bool {
    request(RUNNING_ON_VALGRIND, 0, 0) != 0
}

/// Tells valgrind that a range has been written.
pub fn mark_defined(start: *const u8, length: usize) {
    request(MAKE_DEFINED_IF_ADDRESSABLE, start.addr(), length);
}
