//! Sends frames over a connection's first rail, and takes the completions of every port.

use super::queue::{LONGEST_INLINE, Work};
use super::state::{Connection, Rail, Stage, Verbs, WorkId};
use super::table::{BATCH, Sge, WcStatus, WorkCompletion, WorkRequest};
use crate::base::{PeerId, RawSpan};
use crate::transport::frames::cleared;
use crate::transport::{Fill, Frames, Sink, Verdict};
use crate::wire::frame::Head;
use crate::wire::verbs::{BUFFER_BYTES, FrameHeader, SIGNALLED};
use zerocopy::{FromBytes, IntoBytes};

const HEADER_BYTES: usize = size_of::<FrameHeader>();
pub const LONGEST_PAYLOAD: usize = BUFFER_BYTES - HEADER_BYTES;
/// One peer's frames may hold so many of the port's send buffers.
const MOST_BORROWED: usize = 32;

/// # Safety
/// `buffer` is one of an adapter's buffers, and no HCA is using it.
unsafe fn bytes_of<'a>(buffer: Sge, length: usize) -> &'a mut [u8] {
    // SAFETY: a buffer has `BUFFER_BYTES` bytes, and the caller knows that the HCA is not using it.
    unsafe { std::slice::from_raw_parts_mut(buffer.address as *mut u8, length.min(BUFFER_BYTES)) }
}

/// Takes a frame that has arrived.
type Deliver<'a> = &'a mut dyn FnMut(PeerId, Head, RawSpan) -> Verdict;

impl Frames for Verbs {
    fn send(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool {
        length <= LONGEST_PAYLOAD
            && self.has_room(peer, 0)
            && self.post_frame(peer.index(), length, Some(fill)).is_some()
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize {
        let length = most.min(LONGEST_PAYLOAD);
        if self.send(peer, length, &mut cleared(fill)) { length } else { 0 }
    }

    fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        let Some(connection) = self.connection_if_up(peer) else { return false };
        let Rail { adapter, frames: Some(queue), .. } = &connection.rails[0] else { return false };
        let adapter = &self.adapters[*adapter];
        let most = if adapter.is_scarce() { 1 } else { MOST_BORROWED };
        queue.has_room(adapter)
            && connection.credits.allow(queue.count)
            && queue.borrowed + length / LONGEST_PAYLOAD < most
    }
}

impl Verbs {
    /// Sends an empty frame, which needs no credit, and returns whether there was room. It is
    /// signalled, and brings the peer its credits.
    pub(super) fn signal(&mut self, index: usize) -> bool {
        let connection = self.connections.get(index).filter(|it| it.stage == Stage::Up);
        let Some(Rail { adapter, frames: Some(queue), .. }) = connection.map(|it| &it.rails[0])
        else {
            return true;
        };
        queue.has_room(&self.adapters[*adapter]) && self.post_frame(index, 0, None).is_some()
    }

    /// There must be room.
    #[inline(always)]
    fn post_frame(&mut self, index: usize, length: usize, fill: Option<Fill>) -> Option<()> {
        let Connection { rails, credits, .. } = self.connections.get_mut(index)?;
        let rail = &mut rails[0];
        let (queue, adapter) = (rail.frames.as_mut()?, &mut self.adapters[rail.adapter]);
        let length = HEADER_BYTES + length;
        let is_inline = length <= LONGEST_INLINE.min(queue.pair.plan.longest_inline as usize);
        let buffer = if is_inline { None } else { Some(adapter.borrow()?) };
        let bytes = match buffer {
            // SAFETY: the buffer came from the port's spare list, so no work request uses it.
            Some(buffer) => unsafe { bytes_of(buffer, length) },
            None => &mut queue.inline_place()[..length],
        };
        let (front, payload) = bytes.split_at_mut(HEADER_BYTES);
        let Some(Head { kind, words }) =
            fill.map_or(Some(Head { kind: SIGNALLED, words: [0; 2] }), |fill| fill(payload))
        else {
            adapter.spare.extend(buffer);
            return None;
        };
        let header = FrameHeader {
            words: words.map(Into::into),
            kind,
            reserved: [0; 3],
            taken: credits.announce().into(),
        };
        front.copy_from_slice(header.as_bytes());
        let (address, key) = (bytes.as_ptr() as u64, buffer.map_or(0, |buffer| buffer.key));
        let local = Sge { address, length: length as u32, key };
        let is_signalled = kind == SIGNALLED;
        let request = WorkRequest { local, is_inline, is_signalled, ..WorkRequest::default() };
        // SAFETY: inline bytes are copied during the call, and any others are in the work's buffer.
        if let Err(errno) = unsafe { queue.post(adapter, Work { request, buffer, part: None }) } {
            self.fail(index, format_args!("a send was refused: {errno}"));
        }
        Some(())
    }

    pub(super) fn poll_adapters(&mut self, sink: &mut dyn Sink) -> bool {
        self.take_completions(&mut |peer, head, payload| sink.frame(peer, head, payload))
    }

    /// Takes a batch of completions from each port, and returns whether there were any.
    pub(super) fn take_completions(&mut self, sink: Deliver) -> bool {
        let mut worked = false;
        for at in 0..self.adapters.len() {
            worked |= self.poll_adapter(at, sink);
        }
        if worked && !self.backlogged.is_empty() {
            self.post_backlog();
        }
        if !self.owing.is_empty() {
            let mut owing = std::mem::take(&mut self.owing);
            owing.retain(|&index| {
                self.connections.get(index).is_some_and(|it| it.credits.are_owed())
                    && !self.signal(index)
            });
            self.owing = owing;
        }
        worked
    }

    fn poll_adapter(&mut self, at: usize, sink: Deliver) -> bool {
        let mut room = [WorkCompletion::default(); BATCH];
        let completions = match self.adapters[at].hca.poll(&mut room) {
            Some([]) => return false,
            Some(completions) => completions,
            None => return self.fail_adapter(at, "its completion queue has failed"),
        };
        if self.adapters[at].inbound.is_discarding() {
            self.adapters[at].inbound.discard(completions);
            return false;
        }
        let (mut used, mut count) = ([Sge::default(); BATCH], 0);
        for completion in completions {
            match self.adapters[at].inbound.buffer_at(completion.id) {
                Some(buffer) => {
                    self.deliver(at, completion, buffer, sink);
                    (used[count], count) = (buffer, count + 1);
                }
                None => self.retire(at, completion),
            }
        }
        // SAFETY: these are the port's registered receive buffers, and nothing reads them any more.
        let posted = unsafe { self.adapters[at].hca.receive(&used[..count]) };
        posted.is_ok() || self.fail_adapter(at, "it takes no more receives")
    }

    #[inline(always)]
    fn deliver(&mut self, at: usize, completion: &WorkCompletion, buffer: Sge, sink: Deliver) {
        let Some(&index) = self.adapters[at].owners.get(&completion.pair) else { return };
        let Some(connection) = self.connections.get_mut(index) else { return };
        // SAFETY: the completion gave the buffer back, and it is posted again only after this call.
        let bytes = unsafe { bytes_of(buffer, completion.length as usize) };
        let verdict = match FrameHeader::ref_from_prefix(bytes) {
            // Its pair has been halted.
            _ if completion.ending == WcStatus::Flushed => return,
            _ if completion.ending != WcStatus::Done => {
                self.fail(index, "a receive has failed");
                return;
            }
            Ok((header, payload)) => {
                connection.credits.receive(header.taken.get());
                if connection.credits.are_owed() && !self.owing.contains(&index) {
                    self.owing.push(index);
                }
                let head = Head { kind: header.kind, words: header.words.map(u64::from) };
                match head.kind {
                    SIGNALLED => return,
                    _ => sink(connection.peer, head, payload.into()),
                }
            }
            Err(_) => Verdict::Reject("a frame that does not fit"),
        };
        if let Verdict::Reject(what) = verdict {
            self.adapters[at].owners.remove(&completion.pair);
            self.cut_off(index, what);
        }
    }

    #[inline(always)]
    fn retire(&mut self, at: usize, completion: &WorkCompletion) {
        let WorkId { index, serial, is_bulk } = WorkId::from_bits(completion.id);
        let connection = self.connections.get_mut(index);
        let Some(connection) = connection.filter(|it| it.serial == serial) else { return };
        let Some(number) = connection.rails.iter().position(|rail| rail.adapter == at) else {
            return;
        };
        let rail = &mut connection.rails[number];
        let Some(queue) = (if is_bulk { Some(&mut rail.bulk) } else { rail.frames.as_mut() })
        else {
            return;
        };
        // A frame that may not have arrived stays, to be sent another way.
        if is_bulk || completion.ending == WcStatus::Done {
            queue.retire(&mut self.adapters[at], completion.ending);
        }
        // Only a failover can tell what became of a write that is in doubt.
        let is_sure = is_bulk && queue.doubts.is_empty();
        if connection.stage == Stage::WiringUp {
            self.end_trial(index, number, completion);
        } else if is_sure && matches!(completion.ending, WcStatus::Denied | WcStatus::Flushed) {
            // A stale key of either side's has that effect. Frames still work, and carry everything from now on.
            connection.is_rdma_in_error = true;
        } else if completion.ending != WcStatus::Done {
            let adapter = &self.adapters[at];
            let why =
                format!("{}: {}", adapter.place.port, adapter.hca.status_text(completion.status));
            self.fail(index, why);
        }
    }
}
