//! Facts about this machine and thread.

use super::stdio;
use crate::base::Result;
use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

/// The id of the running kernel, or zeros where /proc does not tell.
pub fn boot_id() -> [u8; 16] {
    let text = stdio::read_text("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    u128::from_str_radix(&text.trim().replace('-', ""), 16).unwrap_or(0).to_be_bytes()
}

/// A number that is equal for threads with one network stack, or zero where /proc does not tell.
pub fn network_namespace() -> u64 {
    rustix::fs::stat("/proc/thread-self/ns/net").map_or(0, |file| file.st_ino)
}

/// The number that this process's user has outside its user namespace.
pub fn user() -> u32 {
    let map = stdio::read_text("/proc/self/uid_map").unwrap_or_default();
    let user = rustix::process::geteuid().as_raw();
    let outside = |line: &str| {
        let mut numbers = line.split_whitespace().map(str::parse::<u32>);
        let mut next = || numbers.next()?.ok();
        let (first_inside, first_outside, count) = (next()?, next()?, next()?);
        let offset = user.checked_sub(first_inside)?;
        if offset < count { first_outside.checked_add(offset) } else { None }
    };
    map.lines().find_map(outside).unwrap_or(user)
}

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Gives random bytes. The kernel fills up to 256 bytes in one call.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    retry_on_intr(|| getrandom(&mut bytes[..], GetRandomFlags::empty()))
        .map_err(super::refused("get random bytes"))?;
    Ok(bytes)
}

/// A number that is not zero, and is unique among the living threads of this process.
#[inline(always)]
pub fn thread_id() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        let id;
        // SAFETY: the x86-64 TLS ABI keeps the thread's own pointer at fs:0.
        unsafe {
            std::arch::asm!("mov {}, fs:0", out(reg) id, options(nostack, readonly, pure, preserves_flags))
        };
        id
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: `pthread_self` has no preconditions.
    unsafe {
        libc::pthread_self() as usize
    }
}
