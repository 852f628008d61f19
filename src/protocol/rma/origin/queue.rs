//! The ordering queue, which keeps the order of the operations on one target.
//!
//! Operations start in the order given, and their requests take effect in that order too. The
//! exceptions are a get, which is read as its reply leaves, and any request on a GPU's memory. So
//! a fence has only to wait for those, and to keep loads, stores and direct copies from overtaking
//! the requests before it.

use super::timer::CopyTimer;
use crate::base::{Error, ErrorKind, Handle, PeerId, Rights};
use crate::protocol::rma::segments::Segments;
use crate::transport::RemoteCompletion;
use crate::wire::rma::{AmoHeader, StridedSegment};
use crate::wire::rma::{LONGEST_AMO, LONGEST_REQUEST, MOST_AWAITED, MOST_SEGMENTS};
use std::collections::VecDeque;
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Entry {
    Operation(Handle),
    Fence,
    Flush(Handle),
    /// Drops a remote that was closed, once the operations before it no longer need it.
    Close(Handle),
}

impl Entry {
    pub fn operation(self) -> Option<Handle> {
        if let Self::Operation(operation) = self { Some(operation) } else { None }
    }
}

/// A request that awaits an answer of its own.
pub struct Awaited {
    pub request: u64,
    pub operation: Handle,
    /// The bytes of the operation's results that are still to come. It is empty from the start
    /// where the answer is a grant or an acknowledgement.
    pub bytes: Range<usize>,
}

/// A flush that has reached the front of the queue, and waits until a request is done.
#[derive(Clone, Copy)]
pub struct WaitingFlush {
    pub request: u64,
    pub flush: Handle,
}

/// A copy of which the target was asked to make the second half.
pub struct AssistedCopy {
    pub request: u64,
    /// How many bytes this side has copied.
    pub own: usize,
    /// How many will have been copied once the target has answered.
    pub total: usize,
}

/// The part of an operation that goes in its next request.
#[derive(Default)]
pub struct Chunk {
    pub segments: Vec<StridedSegment>,
    /// How many bytes of the region they cover.
    pub length: usize,
}

impl Chunk {
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn clear(&mut self) {
        self.segments.clear();
        self.length = 0;
    }

    #[inline(always)]
    fn take(&mut self, from: &mut Segments, most: usize) {
        let blocks = from.take(most);
        self.segments.push(blocks.into());
        self.length += blocks.bytes();
    }

    /// Takes as many segments as fit a frame, together with their operands if they have any. They
    /// cover a multiple of `grain` bytes.
    #[inline(always)]
    pub fn cut(&mut self, from: &mut Segments, frame: usize, has_operands: bool, grain: usize) {
        // Rounding up may need this many more bytes, each in a segment of its own.
        let spare = grain - 1;
        while from.left() > 0 && self.segments.len() + spare < MOST_SEGMENTS {
            let segment_bytes = (self.segments.len() + 1 + spare) * size_of::<StridedSegment>();
            let used = size_of::<AmoHeader>() + segment_bytes + spare;
            // The room is whole words, so that no simple element is cut.
            let room = frame.min(LONGEST_AMO).saturating_sub(used) & !7;
            let longest = if has_operands || room == 0 { room } else { LONGEST_REQUEST };
            if longest <= self.length {
                break;
            }
            self.take(from, longest - self.length);
        }
        while spare > 0 && !self.length.is_multiple_of(grain) {
            self.take(from, grain - self.length % grain);
        }
    }
}

pub struct OrderingQueue {
    pub service: PeerId,
    /// The peer that errors name as the target.
    pub endpoint: PeerId,
    /// What has not been issued entirely. Only the first entry may have begun.
    pub waiting: VecDeque<Entry>,
    /// The first entry's next request, once that has been cut.
    pub chunk: Chunk,
    pub awaited: VecDeque<Awaited>,
    /// Operations that have been issued, and whose buffers a card or a GPU may still be using. No
    /// fence or flush passes while there are any.
    pub outstanding: VecDeque<Handle>,
    /// The last RDMA atomic that may be among them, which no AMO request may overtake.
    pub last_amo: Option<RemoteCompletion>,
    pub flushes: Vec<WaitingFlush>,
    /// The number of the last request that was sent.
    pub sent: u64,
    /// The number of the last request that is known to be done.
    pub done: u64,
    /// The number of the last request that nothing may overtake.
    pub fenced: u64,
    /// The number of the last request that may take effect after later ones.
    pub last_deferred: u64,
    /// The right that the last operation needed, which tells puts, gets and AMOs apart. Only a
    /// worker that keeps them in order notes it.
    pub last_kind: Rights,
    /// The endpoints through which such a worker has started gets since its last fence. There may
    /// be several, because the workers of one memory domain share a service.
    pub unfenced_gets: Vec<PeerId>,
    /// How many bytes may be copied directly before a request asks again if the target is away.
    pub away_credit: usize,
    pub assisted: Option<AssistedCopy>,
    /// This is cleared once a target that was not away has declined to assist.
    pub can_assist: bool,
    pub timer: CopyTimer,
    /// A failure that no caller could be told of, which the next flush reports.
    pub failure: Option<ErrorKind>,
    /// Why the service is to be cut off: its last endpoint is lost, or closed with work pending.
    pub closure: Option<Error>,
    pub is_lost: bool,
    pub was_cancelled: bool,
    /// Its place among the origin's active queues.
    pub active_index: Option<usize>,
}

impl OrderingQueue {
    pub fn new(service: PeerId) -> Self {
        Self {
            service,
            endpoint: service,
            waiting: VecDeque::new(),
            chunk: Chunk::default(),
            awaited: VecDeque::new(),
            outstanding: VecDeque::new(),
            last_amo: None,
            flushes: Vec::new(),
            sent: 0,
            done: 0,
            fenced: 0,
            last_deferred: 0,
            last_kind: Rights::NONE,
            unfenced_gets: Vec::new(),
            away_credit: 0,
            assisted: None,
            can_assist: true,
            timer: CopyTimer::default(),
            failure: None,
            closure: None,
            is_lost: false,
            was_cancelled: false,
            active_index: None,
        }
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.waiting.len() | self.outstanding.len() != 0
    }

    pub fn is_idle(&self) -> bool {
        !self.has_work() && self.done == self.sent
    }

    #[inline(always)]
    pub fn may_await(&self) -> bool {
        self.awaited.len() < MOST_AWAITED
    }

    /// Notes that an operation waits for the answer to the last request.
    #[inline(always)]
    pub fn await_last(&mut self, operation: Handle, bytes: Range<usize>) {
        self.awaited.push_back(Awaited { request: self.sent, operation, bytes });
    }
}
