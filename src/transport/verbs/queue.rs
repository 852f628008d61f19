//! One queue pair, and the work requests that are posted on it.

use super::adapter::Adapter;
use super::doubts::Doubts;
use super::hca::QueuePair;
use super::request::RequestPart;
use super::sent::{DEPTH, SentFrames, Unacknowledged};
use super::table::{Opcode, QueuePairPlan, Sge, WcStatus, WorkRequest};
use rustix::io::Result;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub const LONGEST_INLINE: usize = 256;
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

/// Whether a request only makes sure that the write before it has reached memory.
#[inline(always)]
fn is_read_back(request: &WorkRequest, adapter: &Adapter) -> bool {
    request.opcode == Opcode::Read && request.local.address == adapter.sink.address
}

/// Closes the record before the frames' memory goes.
struct Recording(Arc<SentFrames>);

impl Drop for Recording {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct Outstanding {
    is_signalled: bool,
    buffer: Option<Sge>,
    part: Option<RequestPart>,
    /// The pair's work up to the end of this has so many packets.
    packets: u64,
    /// Of a write, and of the read behind one: it is done once so many packets have arrived.
    done_at: Option<u64>,
}

pub struct SendQueue {
    /// It is dropped first, so that the HCA has let go of the work's memory before that is dropped.
    pub pair: Arc<QueuePair>,
    /// Only the pair that carries frames has one. It is dropped before `inline`.
    recording: Option<Recording>,
    /// All its work requests have this id.
    pub id: u64,
    posted: VecDeque<Outstanding>,
    /// So many work requests have ever been posted.
    pub count: u64,
    /// Inline frames are written here, by their number, and so are at hand until they are acknowledged.
    inline: Vec<[u8; LONGEST_INLINE]>,
    /// The peer may send so many frames ahead on this pair.
    pub granted: u16,
    /// Whether the peer's HCA has refused a key, and so has carried out nothing since.
    was_denied: bool,
    pub doubts: Doubts,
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
        Ok(Self {
            pair,
            recording: None,
            id,
            posted: VecDeque::new(),
            count: 0,
            inline: Vec::new(),
            granted: 0,
            was_denied: false,
            doubts: Doubts::default(),
            signalled: 0,
            unsignalled: 0,
            borrowed: 0,
        })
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

    /// Gives the place for the next frame, if that is to be inline. There must be room.
    #[inline(always)]
    pub fn inline_place(&mut self) -> &mut [u8] {
        if self.inline.is_empty() {
            self.inline = vec![[0; LONGEST_INLINE]; DEPTH];
        }
        &mut self.inline[self.count as usize % DEPTH]
    }

    /// Makes this the pair that carries frames, before it has had any, and returns their record.
    pub fn record_frames(&mut self) -> Arc<SentFrames> {
        self.recording.insert(Recording(Arc::default())).0.clone()
    }

    pub fn unacknowledged(&self) -> Option<Unacknowledged> {
        self.recording.as_ref()?.0.unacknowledged()
    }

    /// A frame that is refused is kept as if it were posted.
    ///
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
        let posted = unsafe { self.pair.post(&request) };
        if posted.is_err() && request.opcode != Opcode::Send {
            // Earlier parts of one request may be using the buffer.
            adapter.spare.extend(buffer.filter(|_| part.is_none() || self.is_idle()));
            return posted;
        } else if let (Opcode::Add | Opcode::CompareSwap, Some(part)) = (request.opcode, &part) {
            part.request.may_have_run.store(!self.was_denied, Relaxed);
        }
        if let Some(Recording(sent)) = &self.recording {
            // SAFETY: a frame is in `inline` or in a buffer of the adapter, which outlasts its pairs.
            unsafe { sent.add(self.count, request.local) };
        }
        self.count += 1;
        self.signalled += usize::from(is_signalled);
        self.unsignalled = if is_signalled { 0 } else { self.unsignalled + 1 };
        self.borrowed += usize::from(buffer.is_some());
        adapter.posted += 1;
        let packets = self.doubts.count(request.local.length);
        let done_at = match request.opcode {
            Opcode::Write => Some(packets),
            _ => is_read_back(&request, adapter).then_some(packets - 1),
        };
        self.posted.push_back(Outstanding { is_signalled, buffer, part, packets, done_at });
        posted
    }

    /// Takes one completion, which stands for the unsignalled work before it too.
    #[inline(always)]
    pub fn retire(&mut self, adapter: &mut Adapter, ending: WcStatus) {
        if ending == WcStatus::Denied {
            self.was_denied = true;
            let parts = self.posted.iter().flat_map(|posted| &posted.part);
            parts.for_each(|part| part.request.may_have_run.store(false, Relaxed));
        }
        while let Some(Outstanding { is_signalled, buffer, part, packets, done_at }) =
            self.posted.pop_front()
        {
            if ending == WcStatus::Done {
                self.doubts.acknowledge(packets);
                part.into_iter().for_each(|part| part.finish(buffer));
            } else {
                self.doubt(done_at, part);
            }
            self.borrowed -= usize::from(buffer.is_some());
            adapter.spare.extend(buffer);
            adapter.posted -= 1;
            if is_signalled {
                self.signalled -= 1;
                break;
            }
        }
        if let Some(Recording(sent)) = &self.recording {
            sent.acknowledge(self.count - self.posted.len() as u64);
        }
    }

    fn doubt(&mut self, done_at: Option<u64>, part: Option<RequestPart>) {
        if let (Some(packets), Some(part), false) = (done_at, part, self.was_denied) {
            self.doubts.keep(packets, part);
        }
    }

    /// Gives the writes that have not succeeded. The HCA may read their buffers until the pair is
    /// destroyed, so they must not end before that. `next` is the first work that waits to be posted.
    pub fn take_doubts(&mut self, next: Option<&mut Work>, adapter: &Adapter) -> Doubts {
        let read_back = next.filter(|work| is_read_back(&work.request, adapter));
        self.doubt(Some(self.doubts.posted), read_back.and_then(|work| work.part.take()));
        for at in 0..self.posted.len() {
            let Outstanding { done_at, ref mut part, .. } = self.posted[at];
            let part = part.take_if(|_| done_at.is_some() && !self.was_denied);
            self.doubt(done_at, part);
        }
        std::mem::take(&mut self.doubts)
    }

    pub fn destroy(self, adapter: &mut Adapter) {
        adapter.owners.remove(&self.pair.plan.number);
        drop((self.pair, self.recording));
        adapter.posted -= self.posted.len();
        adapter.granted -= u32::from(self.granted);
        adapter.spare.extend(self.posted.into_iter().filter_map(|posted| posted.buffer));
    }
}
