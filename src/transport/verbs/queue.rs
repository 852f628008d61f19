//! One queue pair, and the work requests that are posted on it.

use super::adapter::Adapter;
use super::hca::QueuePair;
use super::request::RequestPart;
use super::table::{QueuePairPlan, Sge, WcStatus, WorkRequest};
use rustix::io::Result;
use std::collections::VecDeque;
use std::sync::Arc;

const DEPTH: usize = 64;
/// Of inline sends, one in so many is signalled.
const SIGNAL_PERIOD: usize = 16;

/// A work request, with what it keeps until it has completed.
#[derive(Default)]
pub struct Work {
    pub request: WorkRequest,
    /// One of the adapter's send buffers, which goes back to the adapter afterwards.
    pub buffer: Option<Sge>,
    pub part: Option<RequestPart>,
}

struct Outstanding {
    is_signalled: bool,
    buffer: Option<Sge>,
    part: Option<RequestPart>,
}

pub struct SendQueue {
    /// It is dropped first, so that the HCA has let go of the work's memory before that is dropped.
    pub pair: Arc<QueuePair>,
    /// All its work requests have this id.
    pub id: u64,
    posted: VecDeque<Outstanding>,
    signalled: usize,
    pub unsignalled: usize,
    pub borrowed: usize,
}

impl SendQueue {
    /// HCAs do not tell how much they take inline, and refuse a pair that asks for more.
    pub fn new(adapter: &Adapter, id: u64, access: u32, inline: &[u32]) -> Result<Self> {
        let partition_index = adapter.place.partition_index;
        // The place to spare is for the read that an exit posts.
        let depth = DEPTH as u32 + 1;
        let plan = QueuePairPlan { depth, access, partition_index, ..QueuePairPlan::default() };
        let mut made =
            inline.iter().map(|&longest_inline| QueuePairPlan { longest_inline, ..plan });
        let pair = made.find_map(|plan| adapter.hca.create_pair(plan).ok());
        let pair = pair.map_or_else(|| adapter.hca.create_pair(plan), Ok)?.into();
        Ok(Self { pair, id, posted: VecDeque::new(), signalled: 0, unsignalled: 0, borrowed: 0 })
    }

    pub fn is_idle(&self) -> bool {
        self.posted.is_empty()
    }

    /// Half of the completion queue is kept for the pairs that wait for none, so that peers who do
    /// not read stop nobody else.
    #[inline(always)]
    pub fn has_room(&self, adapter: &Adapter) -> bool {
        let share = if self.signalled == 0 { adapter.room } else { adapter.room / 2 };
        self.posted.len() < DEPTH && adapter.posted < share
    }

    /// There must be room. A request that holds a buffer is signalled, so that the buffer soon comes back.
    ///
    /// # Safety
    /// The request's bytes are inline, or are in the work's buffer, or are kept by its part.
    #[inline(always)]
    pub unsafe fn post(&mut self, adapter: &mut Adapter, work: Work) -> Result<()> {
        let Work { request, buffer, part } = work;
        let is_signalled = request.is_signalled
            || !request.is_inline
            || part.is_some()
            || self.unsignalled + 1 >= SIGNAL_PERIOD
            || adapter.posted >= adapter.room / 4;
        let request = WorkRequest { id: self.id, is_signalled, ..request };
        // SAFETY: the buffer or the part keeps the bytes valid, and stays in `posted` until the
        // completion.
        if let Err(errno) = unsafe { self.pair.post(&request) } {
            // Earlier parts of one request may be using the buffer.
            adapter.spare.extend(buffer.filter(|_| part.is_none() || self.is_idle()));
            return Err(errno);
        }
        self.signalled += usize::from(is_signalled);
        self.unsignalled = if is_signalled { 0 } else { self.unsignalled + 1 };
        self.borrowed += usize::from(buffer.is_some());
        adapter.posted += 1;
        self.posted.push_back(Outstanding { is_signalled, buffer, part });
        Ok(())
    }

    /// Takes one completion, which stands for the unsignalled work before it too.
    #[inline(always)]
    pub fn retire(&mut self, adapter: &mut Adapter, ending: WcStatus) {
        while let Some(Outstanding { is_signalled, buffer, part }) = self.posted.pop_front() {
            if let Some(part) = part.filter(|_| ending == WcStatus::Done) {
                part.finish(buffer);
            }
            self.borrowed -= usize::from(buffer.is_some());
            adapter.spare.extend(buffer);
            adapter.posted -= 1;
            if is_signalled {
                self.signalled -= 1;
                break;
            }
        }
    }

    pub fn destroy(self, adapter: &mut Adapter) {
        adapter.owners.remove(&self.pair.plan.number);
        drop(self.pair);
        adapter.posted -= self.posted.len();
        adapter.spare.extend(self.posted.into_iter().filter_map(|posted| posted.buffer));
    }
}
