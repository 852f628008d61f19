//! Requests on a region in a GPU's memory, which is an asynchronous buffer.
//!
//! Each becomes a job, and is answered in its turn once the GPU has made its copies.

use super::answers::{Answer, Sent};
use super::execute::Amo;
use super::mixed::HostPart;
use super::regions::{Checked, Regions};
use crate::base::{Blocks, ErrorKind, Handle, PeerId, Queue, RawSpan, Rights};
use crate::endpoint::{Path, Platform};
use crate::memory::{Buffer, Region};
use crate::protocol::rma::segments::Segments;
use crate::protocol::source::Source;
use crate::transport::SharedMemory;
use crate::wire::frame::Head;
use crate::wire::rkey::Rkey;
use crate::wire::rma::{ACK, DECLINED, RegionRkey, VOID};
use std::ops::Range;

/// An AMO that reads its elements on GPUs to the host, updates them there and writes them back.
pub struct AmoTask<B> {
    staged: Amo,
    /// A second buffer on those elements, through which their old values are read.
    unread: Option<B>,
    old: Vec<u8>,
    on_host: HostPart,
}

impl<B: Buffer> AmoTask<B> {
    /// Returns false while the old values are on their way.
    fn advance(&mut self, elements: &mut B) -> Checked<bool> {
        let Some(unread) = &mut self.unread else { return Ok(true) };
        let length = elements.length();
        if unread.readable(0, length) < length {
            return Ok(false);
        }
        self.old = vec![0; length];
        unread.read(0, (&mut self.old).into()).map_err(|_| ErrorKind::Device)?;
        self.unread = None;
        let mut new = self.old.clone();
        self.staged.update.apply(&mut new, &self.staged.operands);
        if new != self.old {
            elements.write(0, (&new).into()).map_err(|_| ErrorKind::Device)?;
        }
        Ok(true)
    }

    fn answer(&self, region: &mut impl Region) -> Checked<Answer> {
        let old = self.on_host.finish(region, &self.old).ok_or(ErrorKind::OutOfBounds)?;
        Ok(self.staged.answer(old))
    }
}

pub enum Task<B> {
    Put {
        received: usize,
    },
    Get,
    /// A put whose data has yet to be copied from the origin's GPU, through this rkey.
    Import(Box<Rkey>),
    Amo(Box<AmoTask<B>>),
    /// Only the end of its copies is left, and then an answer of this kind.
    Finish(u8),
}

impl<B: Buffer> Task<B> {
    /// Returns the answer to a task that writes the buffer, once the GPU is done with that.
    fn finish(
        &mut self,
        buffer: &mut B,
        regions: &mut Regions<impl Region>,
        rkey: RegionRkey,
    ) -> Option<Checked<Answer>> {
        let advanced = if let Self::Amo(task) = self { task.advance(buffer) } else { Ok(true) };
        if advanced == Ok(false) {
            return None;
        }
        let copied = buffer.settle()?.map_err(|error| error.kind());
        Some(advanced.and(copied).and_then(|()| match self {
            Self::Amo(task) => task.answer(&mut regions.find(rkey, Rights::ATOMIC)?.region),
            Self::Finish(kind) => Ok(Answer::Bare(*kind)),
            _ => Ok(Answer::Bare(ACK)),
        }))
    }
}

struct Job<B> {
    /// This is `None` once the origin is lost, and only the copies have to end.
    peer: Option<PeerId>,
    rkey: RegionRkey,
    task: Task<B>,
    blocks: Vec<Blocks>,
    /// The request's bytes of the region. They are dropped when the region is withdrawn.
    bytes: Option<Source<B>>,
}

impl<R: Region> Regions<R> {
    /// Returns some checked blocks of a GPU's region as a buffer.
    pub fn device_buffer(&mut self, rkey: RegionRkey, blocks: Vec<Blocks>) -> Checked<R::Buffer> {
        let region = &self.find(rkey, Rights::NONE)?.region;
        region.device_part(blocks).ok_or(ErrorKind::OutOfBounds)
    }

    /// Returns an AMO's task, and the buffer through which that writes the elements that it stages.
    pub fn amo_task(
        &mut self,
        rkey: RegionRkey,
        at: Segments,
        blocks: &[Blocks],
        amo: Amo,
    ) -> Checked<(R::Buffer, Task<R::Buffer>)> {
        let on_host =
            HostPart::new(self.find(rkey, Rights::NONE)?.region.host_ranges(blocks), at, amo);
        let (blocks, staged) = on_host.staged();
        let unread =
            (!blocks.is_empty()).then(|| self.device_buffer(rkey, blocks.clone())).transpose()?;
        let task = AmoTask { staged, unread, old: Vec::new(), on_host };
        Ok((self.device_buffer(rkey, blocks)?, Task::Amo(Box::new(task))))
    }
}

pub struct Jobs<B>(Queue<Job<B>>);

impl<B: Buffer> Jobs<B> {
    pub fn new() -> Self {
        Self(Queue::default())
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(
        &mut self,
        peer: PeerId,
        rkey: RegionRkey,
        blocks: Vec<Blocks>,
        mut buffer: B,
        task: Task<B>,
    ) -> Handle {
        if matches!(task, Task::Get) {
            // The GPU starts to read now, before the reply's turn has come.
            buffer.readable(0, 1);
        }
        self.0.push(Job { peer: Some(peer), rkey, task, blocks, bytes: Some(Source::new(buffer)) })
    }

    /// Writes the next bytes of a put.
    pub fn write(&mut self, job: Handle, data: RawSpan) {
        if let Job { task: Task::Put { received }, bytes: Some(bytes), .. } = &mut self.0[job] {
            // The buffer keeps a failure, and reports it when the job ends.
            let _ = bytes.buffer.write(*received, data);
            *received += data.len();
        }
    }

    pub fn has_any_on(&self, slot: u32) -> bool {
        self.0.iter().any(|(_, job)| job.rkey.slot() == slot && job.bytes.is_some())
    }

    /// Returns once no GPU touches a range of the region in a slot, because dropping a buffer waits
    /// for that.
    pub fn end_on_region(&mut self, slot: u32, range: Range<usize>) {
        let meets = |blocks: &Blocks| {
            let extent = blocks.extent();
            extent.start < range.end && range.start < extent.end
        };
        let is_there = |job: &&mut Job<B>| job.rkey.slot() == slot && job.blocks.iter().any(meets);
        for job in self.0.values_mut().filter(is_there) {
            job.bytes = None;
            job.task = Task::Finish(DECLINED);
        }
    }

    pub fn orphan(&mut self, lost: PeerId) {
        self.0.values_mut().filter(|job| job.peer == Some(lost)).for_each(|job| job.peer = None);
    }

    /// Starts the copies from origins, which need not wait for their turn. It also drops the jobs
    /// of lost origins once their copies are over.
    #[inline(never)]
    pub fn progress<R: Region<Buffer = B>>(&mut self, local: &mut impl SharedMemory<R>) {
        let is_due = |job: &Job<B>| job.peer.is_none() || matches!(job.task, Task::Import(_));
        for slot in self.0.slots_where(is_due) {
            let Some(job) = self.0.at_mut(slot) else { continue };
            let buffer = job.bytes.as_mut().map(|source| &mut source.buffer);
            if let (Some(peer), Task::Import(rkey)) = (job.peer, &job.task) {
                let is_copying = buffer.is_some_and(|buffer| {
                    let whole = [Blocks::run(0, buffer.length())];
                    local.import(peer, buffer, rkey, &whole)
                });
                job.task = Task::Finish(if is_copying { ACK } else { DECLINED });
            } else if buffer.is_none_or(|buffer| buffer.settle().is_some()) {
                self.0.remove(slot);
            }
        }
    }

    /// Gives an AMO's job the sole right to update its region, unless another job has that.
    fn lock_region(&self, job: Handle, regions: &mut Regions<impl Region>) -> bool {
        let Ok(exposed) = regions.find(self.0[job].rkey, Rights::NONE) else { return true };
        let is_free = exposed.amo_job.is_none_or(|it| it == job || self.0.get(it).is_none());
        if is_free {
            exposed.amo_job = Some(job);
        }
        is_free
    }

    /// Takes the job whose turn it is a step further. A get sends its data under the head `reply`.
    /// Any other job puts what is left to send in `answer` when it ends.
    #[inline(never)]
    pub fn advance<P: Platform<Buffer = B>>(
        &mut self,
        job: Handle,
        regions: &mut Regions<P::Region>,
        path: &mut Path<P>,
        reply: Head,
        answer: &mut Answer,
    ) -> Sent {
        let is_amo = matches!(self.0[job].task, Task::Amo(_));
        if is_amo && !self.lock_region(job, regions) {
            return Sent::Nothing;
        }
        let Job { task, bytes, rkey, .. } = &mut self.0[job];
        let ended = match (task, bytes) {
            (_, None) => Err(ErrorKind::StaleKey),
            (Task::Get, Some(source)) => {
                let length = source.buffer.length();
                if !source.stream_as(path, [reply, Head { kind: VOID, ..reply }], length) {
                    return Sent::Nothing;
                } else if source.damaged {
                    Err(ErrorKind::Device)
                } else if source.sent < length {
                    return Sent::Partly;
                } else {
                    self.0.take(job);
                    return Sent::Wholly;
                }
            }
            (task, Some(source)) => match task.finish(&mut source.buffer, regions, *rkey) {
                Some(ended) => ended,
                None => return Sent::Nothing,
            },
        };
        let rkey = self.0.remove(job.slot()).rkey;
        *answer = ended.unwrap_or_else(|reason| Answer::refused(rkey, reason));
        Sent::Partly
    }
}
