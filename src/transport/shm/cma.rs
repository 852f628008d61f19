//! Direct copies to and from a local peer's memory.
//!
//! A process id can be reused, so no copy trusts one: each read also fetches the peer's worker id
//! from the peer's memory, and each write fetches it just before. Each side has two flags in its
//! outbound ring. A writer raises `copying` and then checks the peer's `closed`; a side that gives
//! up its buffers raises `closed` and then waits for the peer's `copying` to fall. A copy to or from
//! a region fetches the region's stamp in place of the id, so the same wait withdraws a region.

use super::Shm;
use super::link::Link;
use crate::base::PeerId;
use crate::memory::{Buffer, Copied, Refused};
use crate::sys::log::Level;
use crate::sys::{clock, process, yama};
use crate::transport::{Direction, Reach, RemoteAddress};
use rustix::io::Errno;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub enum Access {
    Untried,
    /// The peer is this worker.
    Own,
    /// The address of the peer's id in its memory.
    Proven(u64),
    /// The reason.
    Denied(String),
}

/// Why the kernel might answer so.
fn explain(errno: Errno) -> String {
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

/// Why this process cannot make direct copies at all, if it cannot.
pub fn obstacle() -> Option<String> {
    let probe = [7u8; 16];
    process::read_probe(std::process::id() as process::Pid, probe.as_ptr() as u64)
        .err()
        .map(explain)
}

/// Why Yama would keep the other processes of a job out of this one, if it would.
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
    pub(super) fn try_access(&self, allowed: bool, probe: u64) -> Access {
        Access::Denied(if !allowed {
            "TAGWIRE_SINGLE_COPY or TAGWIRE_TRANSPORTS leaves it out".into()
        } else if probe == 0 {
            "the peer's TAGWIRE_SINGLE_COPY or TAGWIRE_TRANSPORTS leaves it out".into()
        } else if self.pid == 0 {
            "the peer is in another PID namespace".into()
        } else {
            match identify(process::read_probe(self.pid, probe), self.identity.id) {
                Ok(()) => return Access::Proven(probe),
                Err(errno) => explain(errno),
            }
        })
    }

    /// # Safety
    /// `local` is valid for `length` bytes, and writable if the direction is inbound.
    unsafe fn copy(
        &self,
        direction: Direction,
        (probe, expected): (u64, [u8; 16]),
        local: u64,
        remote: u64,
        length: usize,
    ) -> Result<(), Errno> {
        let (Some(writer), Some(inbound)) = (&self.writer, &self.inbound) else {
            return Err(Errno::AGAIN);
        };
        let (ours, theirs) = (&writer.header().writer, &inbound.reader.header().writer);
        // All four flag accesses are SeqCst, for the handshake above.
        let still_open = || if theirs.closed.load(SeqCst) == 0 { Ok(()) } else { Err(Errno::SRCH) };
        if direction == Direction::Inbound {
            // SAFETY: the caller promises it.
            identify(unsafe { process::read(self.pid, local, remote, length, probe) }, expected)?;
            std::sync::atomic::fence(SeqCst);
            return still_open();
        }
        ours.copying.fetch_add(1, SeqCst);
        let written = still_open()
            .and_then(|()| identify(process::read_probe(self.pid, probe), expected))
            .and_then(|()| {
                // SAFETY: the peer asked for these bytes, and keeps the buffer while `copying` is up.
                unsafe { process::write(self.pid, local, remote, length) }
            });
        ours.copying.fetch_add(1, SeqCst);
        written
    }

    /// Withdraws this side's buffers from the peer. True once it cannot be writing one.
    pub(super) fn withdraw(&self) -> bool {
        let Some(writer) = &self.writer else { return true };
        writer.header().writer.closed.store(1, SeqCst);
        self.copy_under_way().is_none()
    }

    /// The number of the copy that the peer is making into this process.
    fn copy_under_way(&self) -> Option<u32> {
        let count = self.inbound.as_ref()?.reader.header().writer.copying.load(SeqCst);
        (count % 2 == 1 && !self.gone).then_some(count)
    }
}

impl Shm {
    pub fn reach(&self, peer: PeerId) -> Reach {
        match self.link(peer).filter(|link| link.ending.is_none()).map(|link| &link.access) {
            Some(Access::Own) => Reach::Own,
            Some(Access::Proven(_)) => Reach::Shared,
            _ => Reach::None,
        }
    }

    pub fn claims(&self, peer: PeerId, direction: Direction) -> &[AtomicU64] {
        let header = self.link(peer).and_then(|link| match direction {
            Direction::Inbound => link.inbound.as_ref().map(|inbound| inbound.reader.header()),
            Direction::Outbound => link.writer.as_ref().map(|writer| writer.header()),
        });
        header.map_or(&[], |header| &header.claims)
    }

    /// Returns once the copies that peers are making now have ended. A stopped peer holds this up.
    pub fn await_copies(&mut self) {
        for index in 0..self.links.len() {
            let under_way = |local: &Self| local.links[index].as_ref()?.copy_under_way();
            let Some(copy) = under_way(self) else { continue };
            while under_way(self) == Some(copy) {
                clock::sleep(50 * clock::MICROSECOND);
                self.attend(index);
            }
        }
    }

    pub fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut dyn Buffer,
        range: Range<usize>,
        RemoteAddress { address: remote, generation }: RemoteAddress,
    ) -> Copied {
        let link = self.links.get_mut(peer.index()).and_then(Option::as_mut).ok_or(Refused)?;
        let local = match direction {
            Direction::Inbound => buffer.window(range.clone()).map(|it| it.as_mut_ptr() as u64),
            Direction::Outbound => buffer.view(range.clone()).map(|it| it.as_ptr() as u64),
        };
        let local = local.ok_or(Refused)?;
        let copied = match link.access {
            Access::Own if direction == Direction::Inbound => {
                // SAFETY: only this worker writes its own ring, so the offer names the buffer of a
                // pending send, and the range is within both.
                unsafe { std::ptr::copy(remote as *const u8, local as *mut u8, range.len()) };
                Ok(())
            }
            Access::Proven(probe) => {
                let proof =
                    generation.map_or((probe, link.identity.id), |it| (it.address, it.value));
                // SAFETY: the range is within the buffer, which is there to be written if it is.
                unsafe { link.copy(direction, proof, local, remote, range.len()) }
            }
            _ => return Err(Refused),
        };
        // Memory that cannot be pinned, or a region that is gone, says nothing about the next.
        let is_lasting = |errno: &Errno| {
            ![Errno::FAULT, Errno::NOMEM, Errno::AGAIN].contains(errno)
                && (generation.is_none() || *errno != Errno::SRCH)
        };
        if let Some(errno) = copied.err().filter(is_lasting) {
            link.access = Access::Denied(explain(errno));
            self.knem.announce(link.writer.as_ref(), &link.access);
            self.log.line(
                Level::Warn,
                format_args!("path to {} is now {}", link.identity.name(), self.knem.path(link)),
            );
        }
        copied.map_err(|_| Refused)
    }
}
