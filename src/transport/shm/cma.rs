//! Direct copies to and from a local peer's memory.
//!
//! A process id can be reused, so no copy trusts one: each read also fetches the peer's worker id
//! from the peer's memory, and each write fetches it just before. Each side has two flags in its
//! outbound ring. A writer raises `copying` and then checks the peer's `closed`; a side that gives
//! up its buffers raises `closed` and then waits for the peer's `copying` to fall. A copy to or from
//! a region fetches the region's generation in place of the id, so the same wait withdraws a region.
//!
//! That fetch doubles the cost of a short write, so a writer remembers the regions that it has found
//! live. It trusts that for as long as the peer's robust futex shows it running, and the peer's count
//! of withdrawals stands still. The peer raises the count before it waits for `copying` to fall.

use super::link::{Access, Link};
use crate::memory::Generation;
use crate::sys::{clock, process, robust, yama};
use crate::transport::{Direction, RemoteAddress};
use rustix::io::Errno;
use std::sync::atomic::{Ordering::SeqCst, fence};

/// Says why the kernel might answer so.
pub fn explain(errno: Errno) -> String {
    let hint = match errno {
        Errno::PERM => match yama::scope() {
            0 => "; a seccomp filter or a security module forbids it",
            1 => {
                "; kernel.yama.ptrace_scope is 1 (see the peer's TAGWIRE_PTRACER), or seccomp forbids it"
            }
            _ => "; kernel.yama.ptrace_scope is above 1, or seccomp forbids it",
        },
        Errno::NOSYS => "; this kernel or sandbox lacks it",
        _ => "",
    };
    format!("the kernel refused a copy: {errno}{hint}")
}

/// Says why this process cannot make direct copies at all, if it cannot.
pub fn obstacle() -> Option<String> {
    let probe = [7u8; 16];
    process::read_probe(std::process::id() as process::Pid, probe.as_ptr() as u64)
        .err()
        .map(explain)
}

/// Says why Yama would keep the other processes of a job out of this one, if it would.
pub fn yama_obstacle(names_ptracer: bool) -> Option<String> {
    match yama::scope() {
        0 => None,
        1 if names_ptracer => None,
        _ if yama::is_open_to_children() => None,
        1 => Some("kernel.yama.ptrace_scope is 1, and TAGWIRE_PTRACER is off".into()),
        scope => Some(format!("kernel.yama.ptrace_scope is {scope}")),
    }
}

fn identify(probed: Result<[u8; 16], Errno>, expected: [u8; 16]) -> Result<(), Errno> {
    if probed? == expected { Ok(()) } else { Err(Errno::SRCH) }
}

impl Link {
    /// Makes a trial read of the peer's memory.
    pub(super) fn try_access(&self, is_allowed: bool) -> Access {
        let details = &self.details;
        Access::Denied(if !is_allowed {
            "TAGWIRE_SINGLE_COPY or TAGWIRE_TRANSPORTS leaves it out".into()
        } else if details.probe == 0 {
            "the peer's TAGWIRE_SINGLE_COPY or TAGWIRE_TRANSPORTS leaves it out".into()
        } else if details.pid == 0 {
            "the peer is in another PID namespace".into()
        } else {
            match identify(process::read_probe(details.pid, details.probe), details.identity.id) {
                Ok(()) => return Access::Proven,
                Err(errno) => explain(errno),
            }
        })
    }

    /// # Safety
    /// `local` is valid for `length` bytes, and writable if the direction is inbound.
    pub(super) unsafe fn copy(
        &self,
        direction: Direction,
        local: u64,
        remote: RemoteAddress,
        length: usize,
    ) -> Result<(), Errno> {
        let (pid, address) = (self.details.pid, remote.address);
        let worker = Generation { address: self.details.probe, value: self.details.identity.id };
        let proof = remote.generation.unwrap_or(worker);
        let still_open = || if self.is_peer_open() { Ok(()) } else { Err(Errno::SRCH) };
        if direction == Direction::Inbound {
            // SAFETY: an inbound copy's local buffer is writable for this length.
            let found = unsafe { process::read(pid, local, address, length, proof.address) };
            identify(found, proof.value)?;
            fence(SeqCst);
            return still_open();
        }
        self.while_copying(|| {
            still_open()?;
            let probe = || identify(process::read_probe(pid, proof.address), proof.value);
            match remote.generation.zip(self.withdrawals_of_running_peer()) {
                Some((region, count)) => self.details.live_regions.check(region, count, probe)?,
                None => probe()?,
            }
            // SAFETY: the peer asked for these bytes, and keeps the buffer while `copying` is up.
            unsafe { process::write(pid, local, address, length) }
        })
    }

    /// Returns `None` unless the peer is known to run, and so still has its process id.
    fn withdrawals_of_running_peer(&self) -> Option<u64> {
        let is_running = robust::is_running(self.control.as_ref()?.owner_word())?;
        // It pairs with `announce_withdrawal`: we see the new count, or the peer sees `copying` up.
        let count = self.reader.as_ref()?.header().writer.withdrawals.load(SeqCst);
        is_running.then_some(count)
    }

    /// Has the peer fetch each region's generation again. It comes after a generation is cleared, and
    /// before [`Self::await_copy`].
    pub(super) fn announce_withdrawal(&self) {
        if let Some(writer) = &self.writer {
            writer.header().writer.withdrawals.fetch_add(1, SeqCst);
        }
    }

    /// Whether the peer has not withdrawn its buffers. The load pairs with the store in its `withdraw`.
    pub(super) fn is_peer_open(&self) -> bool {
        self.reader.iter().all(|reader| reader.header().writer.closed.load(SeqCst) == 0)
    }

    /// Runs a copy with this side's `copying` flag up, once both sides have connected.
    pub(super) fn while_copying(
        &self,
        copy: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let writer = self.writer.as_ref().filter(|_| self.reader.is_some()).ok_or(Errno::AGAIN)?;
        let copying = &writer.header().writer.copying;
        copying.fetch_add(1, SeqCst);
        // The kernel's read of the peer's id or generation must not come before the flag.
        fence(SeqCst);
        let copied = copy();
        copying.fetch_add(1, SeqCst);
        copied
    }

    /// Withdraws this side's buffers from the peer, and returns true once that cannot be writing one.
    pub(super) fn withdraw(&self) -> bool {
        let Some(writer) = &self.writer else { return true };
        writer.header().writer.closed.store(1, SeqCst);
        self.copy_under_way().is_none()
    }

    /// Returns the number of the copy that the peer is making into this process.
    fn copy_under_way(&self) -> Option<u32> {
        let count = self.reader.as_ref()?.header().writer.copying.load(SeqCst);
        (count % 2 == 1 && !self.details.is_gone).then_some(count)
    }

    /// Returns once the copy that the peer is making now has ended. A stopped peer holds this up.
    pub(super) fn await_copy(&mut self) {
        let Some(copy) = self.copy_under_way() else { return };
        while self.copy_under_way() == Some(copy) {
            clock::sleep(50 * clock::MICROSECOND);
            self.check_liveness();
        }
    }
}
