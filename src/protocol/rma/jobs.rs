//! The target's part of requests on a region in a device's memory. Each is a job that is answered,
//! in its turn, once the device has done its copies.

use super::replies::{Answer, Line, Step};
use super::rows::Rows;
use super::target::Regions;
use crate::base::{Blocks, ErrorKind, Handle, PeerId, RawSpan, Rights, Update};
use crate::endpoint::Platform;
use crate::memory::{Buffer, Region};
use crate::protocol::source::Source;
use crate::transport::SharedMemory;
use crate::wire::access::{ACK, DECLINED, Pass, REPLY, VOID};
use crate::wire::rkey::Rkey;

/// An update, which no other of its region overlaps.
pub struct Modification<B> {
    update: Update,
    operands: Vec<u8>,
    fetches: bool,
    /// The elements, for reading, until their old values are known.
    unread: Option<B>,
    old: Vec<u8>,
}

pub enum Task<B> {
    /// With how many bytes have come.
    Store(usize),
    Load,
    /// With the origin's export, until the copy has been tried.
    Fetch(Option<Box<Rkey>>),
    Modify(Box<Modification<B>>),
    Declined,
}

pub struct Job<B> {
    /// `None` once the origin is lost, and only the copies have to end.
    peer: Option<PeerId>,
    pass: Pass,
    task: Task<B>,
    /// The bytes of the region, until that is withdrawn.
    bytes: Option<Source<B>>,
}

impl<B: Buffer> Job<B> {
    pub fn store(&mut self, data: RawSpan) {
        if let (Task::Store(at), Some(Source { buffer, .. })) = (&mut self.task, &mut self.bytes) {
            // The buffer keeps its failure.
            let _ = buffer.write(*at, data);
            *at += data.len();
        }
    }
}

impl<B: Buffer> Modification<B> {
    /// False while the old values are on their way.
    fn advance(&mut self, elements: &mut B) -> Result<bool, ErrorKind> {
        let (length, Some(unread)) = (elements.length(), &mut self.unread) else { return Ok(true) };
        if unread.readable(0, length) < length {
            return Ok(false);
        }
        self.old = vec![0; length];
        unread.read(0, (&mut self.old).into()).map_err(|_| ErrorKind::Device)?;
        self.unread = None;
        let mut new = self.old.clone();
        self.update.apply(&mut new, &self.operands);
        if new != self.old {
            elements.write(0, (&new).into()).map_err(|_| ErrorKind::Device)?;
        }
        Ok(true)
    }
}

impl<R: Region> Regions<R> {
    fn bytes(&mut self, pass: Pass, mut rows: Rows) -> Result<R::Buffer, ErrorKind> {
        let region = &self.find(pass, Rights::NONE)?.region;
        region.device_part(rows.take_blocks(usize::MAX)).ok_or(ErrorKind::OutOfBounds)
    }

    pub fn modification(
        &mut self,
        (pass, rows): (Pass, &Rows),
        (update, operands): (Update, &[u8]),
        fetches: bool,
    ) -> Result<Task<R::Buffer>, ErrorKind> {
        let (operands, unread) = (operands.to_vec(), Some(self.bytes(pass, rows.clone())?));
        let old = Vec::new();
        Ok(Task::Modify(Modification { update, operands, fetches, unread, old }.into()))
    }

    /// The rows were checked against the pass.
    pub fn add_job(
        &mut self,
        (peer, pass): (PeerId, Pass),
        rows: Rows,
        task: Task<R::Buffer>,
    ) -> Result<Handle, ErrorKind> {
        let mut buffer = self.bytes(pass, rows)?;
        if matches!(task, Task::Load) {
            buffer.readable(0, 1);
        }
        Ok(self.jobs.push(Job { peer: Some(peer), pass, task, bytes: Some(Source::new(buffer)) }))
    }

    /// Returns once no device touches the region in a slot.
    pub fn end_jobs_on(&mut self, slot: u32) {
        for slot in self.jobs.slots_where(|job| job.pass.slot() == slot) {
            if let Some(job) = self.jobs.at_mut(slot) {
                (job.bytes, job.task) = (None, Task::Declined);
            }
        }
    }

    pub fn orphan_jobs_of(&mut self, peer: PeerId) {
        for slot in self.jobs.slots_where(|job| job.peer == Some(peer)) {
            self.jobs.at_mut(slot).into_iter().for_each(|job| job.peer = None);
        }
    }

    /// Starts the copies from origins, which need not wait for their turn, and drops what is over.
    #[inline(never)]
    pub fn tend_jobs(&mut self, local: &mut impl SharedMemory<R>) {
        let is_due = |job: &Job<_>| job.peer.is_none() || matches!(job.task, Task::Fetch(Some(_)));
        for slot in self.jobs.slots_where(is_due) {
            let Some(job) = self.jobs.at_mut(slot) else { continue };
            let buffer = job.bytes.as_mut().map(|source| &mut source.buffer);
            if let (Some(peer), Task::Fetch(export)) = (job.peer, &mut job.task) {
                let is_copying = buffer.zip(export.take()).is_some_and(|(buffer, export)| {
                    let wanted = [Blocks::run(0, buffer.length())];
                    local.import(peer, buffer, &export, &wanted)
                });
                job.task = if is_copying { Task::Fetch(None) } else { Task::Declined };
            } else if buffer.is_none_or(|buffer| buffer.settle().is_some()) {
                self.jobs.remove(slot);
            }
        }
    }

    /// Whether the job has the sole right to update its region, which it keeps until it ends.
    fn may_modify(&mut self, handle: Handle, pass: Pass) -> bool {
        let holder = self.find(pass, Rights::NONE).ok().and_then(|exposed| exposed.modifier);
        let is_free = holder.is_none_or(|other| other == handle || self.jobs.get(other).is_none());
        if let (true, Ok(exposed)) = (is_free, self.find(pass, Rights::NONE)) {
            exposed.modifier = Some(handle);
        }
        is_free
    }
}

impl<P: Platform> Line<'_, P> {
    /// Takes the job whose turn it is a step further. At its end it gives the answer that is left.
    #[inline(never)]
    pub(super) fn job(
        &mut self,
        (number, handle): (u64, Handle),
        regions: &mut Regions<P::Region>,
    ) -> (Step, Option<Answer>) {
        const WAITS: (Step, Option<Answer>) = (Step::Blocked, None);
        let pass = regions.jobs[handle].pass;
        if matches!(regions.jobs[handle].task, Task::Modify(_)) && !regions.may_modify(handle, pass)
        {
            return WAITS;
        }
        let Job { task, bytes, .. } = &mut regions.jobs[handle];
        let ended = match (task, bytes) {
            (_, None) => Err(ErrorKind::StaleKey),
            (Task::Load, Some(source)) => {
                let heads = [REPLY, VOID].map(|kind| self.head(kind, number));
                let length = source.buffer.length();
                if !source.stream_as(&mut self.path, heads, length) {
                    return WAITS;
                } else if source.damaged {
                    Err(ErrorKind::Device)
                } else if source.sent < length {
                    return (Step::Partly, None);
                } else {
                    regions.jobs.take(handle);
                    return (Step::Wholly, None);
                }
            }
            (task, Some(Source { buffer, .. })) => {
                let advanced = match task {
                    Task::Modify(modification) => modification.advance(buffer),
                    _ => Ok(true),
                };
                let Some(settled) = (advanced != Ok(false)).then(|| buffer.settle()).flatten()
                else {
                    return WAITS;
                };
                advanced.and(settled.map_err(|error| error.kind())).map(|()| match task {
                    Task::Modify(it) if it.fetches => Answer::Values(std::mem::take(&mut it.old)),
                    Task::Declined => Answer::Bare(DECLINED),
                    _ => Answer::Bare(ACK),
                })
            }
        };
        regions.jobs.take(handle);
        (Step::Partly, Some(ended.unwrap_or_else(|reason| Answer::Refused(pass, reason, 0))))
    }
}
