//! Groups, and the collectives on them.

use super::operations::note;
use super::request::{Record, RequestPtr};
use super::status::Status;
use super::wait::FOREVER;
use super::worker::Worker;
use crate::base::{Error, ErrorKind, Key, PeerId, Result};
use crate::memory::cuda::MemoryKind;
use crate::protocol::{Collective, GroupId};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

/// How often a blocking collective looks at the other members' slots before it is left pending and
/// waited for. That takes a few microseconds.
const COLLECTIVE_SPINS: u32 = 128;
/// In a crowd a short one yields so often instead, if no other thread can want the worker meanwhile.
const COLLECTIVE_YIELDS: u32 = 4;

impl Worker {
    /// Makes a group of workers, this one among them. A member's rank is its index in `members`.
    ///
    /// Every member makes the group with the same workers in the same order, and the same `id`. Groups
    /// that exist at once and have the same members need different ids, and the id of a group that has
    /// failed cannot serve those members again. The call sends nothing, and takes no shared memory.
    pub fn create_group(&self, members: &[PeerId], id: Key) -> Result<GroupId> {
        self.with(|engine| engine.create_group(members, id))
    }

    /// Gives up a group, without waiting for its other members. Its pending collectives go on.
    pub fn destroy_group(&self, group: GroupId) -> Result<()> {
        self.with(|engine| engine.destroy_group(group))
    }

    /// Returns this worker's rank in a group, and the group's size.
    #[inline(always)]
    pub fn group_rank(&self, group: GroupId) -> Result<(usize, usize)> {
        self.inspect(|engine| engine.group_rank(group))?
    }

    /// Starts a collective, which runs after the group's earlier ones. It cannot be cancelled.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    pub unsafe fn collective(
        &self,
        group: GroupId,
        collective: Collective,
        record: NonNull<Record>,
    ) -> Result<Status> {
        // SAFETY: the record is this operation's until it completes.
        unsafe { self.start_collective(group, ManuallyDrop::new(collective), record, false) }
    }

    /// Like [`Self::collective`], and waits until this member's part is over.
    #[inline(always)]
    pub fn collective_blocking(&self, group: GroupId, collective: Collective) -> Result<()> {
        let collective = ManuallyDrop::new(collective);
        // SAFETY: the collective starts with the record that it is given.
        let report = unsafe {
            self.run_blocking(
                FOREVER,
                #[inline(always)]
                |record| self.start_collective(group, collective, record, true),
            )
        }?;
        if report.status == Status::OK { Ok(()) } else { self.explain(&report).map_or(Ok(()), Err) }
    }

    /// The collective is not dropped on a panic, since that code would take its address, and so keep the
    /// compiler from specializing the short path.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    unsafe fn start_collective(
        &self,
        group: GroupId,
        collective: ManuallyDrop<Collective>,
        record: NonNull<Record>,
        may_wait: bool,
    ) -> Result<Status> {
        let is_crowded = self.is_crowded();
        let spins = if may_wait && !is_crowded { COLLECTIVE_SPINS } else { 0 };
        let yields = may_wait && is_crowded && !self.lock.is_thread_safe();
        let mut pauses = if yields { COLLECTIVE_YIELDS } else { spins };
        let pause = || {
            let Some(left) = pauses.checked_sub(1) else { return false };
            pauses = left;
            if yields {
                self.yield_in_crowd()
            } else {
                std::hint::spin_loop()
            }
            true
        };
        let [input, result] = collective.starts();
        let started = self.try_with(
            #[inline(always)]
            |engine| {
                if self.has_cuda() && !self.are_on_host([input, result]) {
                    return None;
                }
                // SAFETY: the record is this operation's until it completes.
                let request = unsafe { RequestPtr::pending(record) };
                Some(note(request, engine.try_start_short(group, &collective, request, pause)?))
            },
        );
        let collective = ManuallyDrop::into_inner(collective);
        let Some(started) = started else {
            // SAFETY: the record is this operation's until it completes.
            return unsafe { self.start_any_collective(group, collective, record, spins) };
        };
        collective.discard();
        started
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline(never)]
    unsafe fn start_any_collective(
        &self,
        group: GroupId,
        collective: Collective,
        record: NonNull<Record>,
        spins: u32,
    ) -> Result<Status> {
        let mut slices = collective.slices().filter(|slice| !slice.is_empty());
        if self.has_cuda() && !slices.all(|slice| self.are_on_host([slice.start()])) {
            return Err(Error::new(
                ErrorKind::Device,
                "a collective's buffers must be host memory",
            ));
        }
        drop(slices);
        // SAFETY: the record is this operation's until it completes.
        unsafe {
            self.start(record, |engine, request| {
                engine.start_collective(group, collective, request, spins)
            })
        }
    }

    #[inline(never)]
    fn are_on_host<const N: usize>(&self, starts: [*const u8; N]) -> bool {
        starts.iter().all(|&start| start.is_null() || self.memory_of(start) == MemoryKind::Host)
    }
}
