//! Sends frames over a connection's first rail, and takes the completions of every port.

use super::queue::Work;
use super::state::{Rail, Stage, Verbs, WorkId};
use super::table::{BATCH, Sge, WcStatus, WorkCompletion, WorkRequest};
use crate::base::{Error, ErrorKind, PeerId, RawSpan};
use crate::transport::frames::cleared;
use crate::transport::{Fill, Frames, Sink, Verdict};
use crate::wire::frame::Head;
use crate::wire::verbs::{BUFFER_BYTES, FrameHeader, SIGNALLED};
use zerocopy::{FromBytes, IntoBytes};

const HEADER_BYTES: usize = size_of::<FrameHeader>();
pub const LONGEST_PAYLOAD: usize = BUFFER_BYTES - HEADER_BYTES;
const LONGEST_INLINE: usize = 256;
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
        self.post_frame(peer, length, fill).is_some()
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize {
        let length = most.min(LONGEST_PAYLOAD);
        self.post_frame(peer, length, &mut cleared(fill)).map_or(0, |()| length)
    }

    fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        let Some(connection) = self.connection_if_up(peer) else { return false };
        let Rail { adapter, frames: Some(queue), .. } = &connection.rails[0] else { return false };
        let adapter = &self.adapters[*adapter];
        let most = if adapter.is_scarce() { 1 } else { MOST_BORROWED };
        queue.has_room(adapter) && queue.borrowed + length / LONGEST_PAYLOAD < most
    }
}

impl Verbs {
    fn post_frame(&mut self, peer: PeerId, length: usize, fill: Fill) -> Option<()> {
        if length > LONGEST_PAYLOAD || !self.has_room(peer, 0) {
            return None;
        }
        let rail = &mut self.connections[peer.index()].as_mut()?.rails[0];
        let (queue, adapter) = (rail.frames.as_mut()?, &mut self.adapters[rail.adapter]);
        let (length, mut inline) = (HEADER_BYTES + length, [0; LONGEST_INLINE]);
        let is_inline = length <= LONGEST_INLINE.min(queue.pair.plan.longest_inline as usize);
        let buffer = if is_inline { None } else { Some(adapter.borrow()?) };
        // SAFETY: the buffer came from the port's spare list, so no work request uses it.
        let bytes =
            buffer.map_or_else(|| &mut inline[..length], |it| unsafe { bytes_of(it, length) });
        let (front, payload) = bytes.split_at_mut(HEADER_BYTES);
        let Some(Head { kind, words }) = fill(payload) else {
            adapter.spare.extend(buffer);
            return None;
        };
        let header = FrameHeader { words: words.map(Into::into), kind, reserved: [0; 7] };
        front.copy_from_slice(header.as_bytes());
        let (address, key) = (bytes.as_ptr() as u64, buffer.map_or(0, |buffer| buffer.key));
        let local = Sge { address, length: length as u32, key };
        let is_signalled = kind == SIGNALLED;
        let request = WorkRequest { local, is_inline, is_signalled, ..WorkRequest::default() };
        // SAFETY: inline bytes are copied during the call, and any others are in the work's buffer.
        if let Err(errno) = unsafe { queue.post(adapter, Work { request, buffer, part: None }) } {
            // The data has been taken, so the frame is lost with its connection.
            let how = format!("is gone: a send was refused: {errno}");
            self.fail(peer.index(), ErrorKind::PeerLost, how);
        }
        Some(())
    }

    /// Breaks a connection, whose peer the next poll reports lost.
    #[cold]
    fn fail(&mut self, index: usize, kind: ErrorKind, how: impl std::fmt::Display) {
        let Some(connection) = &mut self.connections[index] else { return };
        self.up -= usize::from(connection.stage == Stage::Up);
        if std::mem::replace(&mut connection.stage, Stage::Broken) != Stage::Broken {
            let cause = Error::new(kind, format_args!("{} {how}", connection.remote.name));
            self.failures.insert(connection.peer, cause);
        }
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
            match self.adapters[at].inbound.inbox.buffer_at(completion.id) {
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

    /// Breaks the connections that use a port, and returns whether there were any.
    #[cold]
    fn fail_adapter(&mut self, at: usize, why: &str) -> bool {
        let (port, before) = (self.adapters[at].place.port.clone(), self.failures.len());
        for index in 0..self.connections.len() {
            let mut rails = self.connections[index].iter().flat_map(|it| &it.rails);
            if rails.any(|rail| rail.adapter == at) {
                self.fail(index, ErrorKind::PeerLost, format_args!("is gone with {port}: {why}"));
            }
        }
        self.failures.len() > before
    }

    #[inline(always)]
    fn deliver(&mut self, at: usize, completion: &WorkCompletion, buffer: Sge, sink: Deliver) {
        let Some(&index) = self.adapters[at].owners.get(&completion.pair) else { return };
        let Some(connection) = &self.connections[index] else { return };
        // SAFETY: the completion gave the buffer back, and it is posted again only after this call.
        let bytes = unsafe { bytes_of(buffer, completion.length as usize) };
        let verdict = match FrameHeader::ref_from_prefix(bytes) {
            // Its pair has been halted.
            _ if completion.ending == WcStatus::Denied => return,
            Ok((header, _)) if header.kind == SIGNALLED => return,
            Ok((header, payload)) => {
                let head = Head { kind: header.kind, words: header.words.map(u64::from) };
                sink(connection.peer, head, payload.into())
            }
            Err(_) => Verdict::Reject("a frame that does not fit"),
        };
        if let Verdict::Reject(what) = verdict {
            self.adapters[at].owners.remove(&completion.pair);
            self.fail(index, ErrorKind::Protocol, format_args!("was cut off: it sent {what}"));
        }
    }

    #[inline(always)]
    fn retire(&mut self, at: usize, completion: &WorkCompletion) {
        let WorkId { index, serial, is_bulk } = WorkId::from_bits(completion.id);
        let connection = self.connections.get_mut(index).and_then(Option::as_mut);
        let Some(connection) = connection.filter(|it| it.serial == serial) else { return };
        let Some(number) = connection.rails.iter().position(|rail| rail.adapter == at) else {
            return;
        };
        let rail = &mut connection.rails[number];
        let Some(queue) = (if is_bulk { Some(&mut rail.bulk) } else { rail.frames.as_mut() })
        else {
            return;
        };
        queue.retire(&mut self.adapters[at], completion.ending);
        if connection.stage == Stage::WiringUp {
            self.end_trial(index, number, completion);
        } else if is_bulk && completion.ending == WcStatus::Denied {
            // A stale key has that effect. Frames still work, and carry everything from now on.
            connection.is_rdma_in_error = true;
        } else if completion.ending != WcStatus::Done {
            let status = self.adapters[at].hca.status_text(completion.status);
            let how = format!("is gone: its connection has failed: {status}");
            self.fail(index, ErrorKind::PeerLost, how);
        }
    }
}
