//! Issues an operation as requests to the target's service. That works on every transport.

use super::issue::{Issue, Step};
use super::operation::{Phase, Work};
use crate::base::ErrorKind;
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::wire::frame::Head;
use crate::wire::rma::{self, AmoHeader, LONGEST_REQUEST};
use zerocopy::IntoBytes;

/// The most that the awaited puts to a GPU's region may make its target hold in pinned memory.
const MOST_STAGED: usize = 2 * LONGEST_REQUEST;

impl<P: Platform, T> Issue<'_, P, T> {
    /// Sends the operation's next request.
    pub fn request(&mut self) -> Step {
        let (operation, queue) = (&mut *self.operation, &mut *self.queue);
        let (fetches, is_device) = (operation.results.is_some(), self.remote.is_device);
        if queue.chunk.is_empty() {
            let is_amo = matches!(operation.work, Work::Amo(..));
            if is_amo && queue.last_amo.is_some() {
                return Step::Waits;
            }
            let grain = operation.work.grain();
            queue.chunk.cut(&mut operation.segments, self.costs.frame, is_amo, grain);
        }
        let is_awaited = fetches || is_device;
        if is_awaited && !queue.may_await() || self.waits_for_a_gpu() {
            return Step::Waits;
        } else if !self.send_chunk() {
            return Step::moved_if(self.operation.error.is_some());
        }
        let (operation, queue) = (&mut *self.operation, &mut *self.queue);
        let bytes = operation.position..operation.position + queue.chunk.length;
        operation.position = bytes.end;
        operation.has_sent = true;
        queue.chunk.clear();
        queue.sent += 1;
        if is_device || matches!(operation.work, Work::Get) {
            queue.last_deferred = queue.sent;
        }
        if self.remote.mapped.is_some() || !self.remote.is_attached() {
            // The next AMO on these elements may go by loads and stores.
            queue.fenced = queue.sent;
        }
        if is_awaited {
            self.await_last(if fetches { bytes } else { 0..0 });
        }
        Step::Moved
    }

    /// Whether the chunk's request must wait for the target's GPU, or for this side's.
    fn waits_for_a_gpu(&mut self) -> bool {
        let (operation, length) = (&mut *self.operation, self.queue.chunk.length);
        match operation.work {
            Work::Put(_) if self.remote.is_device => {
                self.queue.awaited.len() * length >= MOST_STAGED
            }
            // Its data follows in frames of its own, as that becomes ready.
            Work::Put(_) if operation.has_sent || length > self.costs.frame => false,
            _ => operation.is_async && operation.ready_bytes(length) == 0,
        }
    }

    /// Returns false if there was no room for the chunk's request, or if packing failed.
    #[inline(always)]
    fn send_chunk(&mut self) -> bool {
        let (operation, chunk, path) = (&mut *self.operation, &self.queue.chunk, &mut self.path);
        let (rkey, is_device) = (self.remote.rkey.0, self.remote.is_device);
        let (at, first, list) = (operation.position, chunk.segments[0], chunk.segments.as_bytes());
        let head = |kind| Head { kind, words: [rkey, first.offset.get()] };
        let is_short_run =
            first.length.get() == chunk.length as u64 && chunk.length <= self.costs.frame;
        let mut packed = Ok(());
        let is_sent = match &mut operation.work {
            Work::Put(source) if is_short_run && !operation.has_sent && !is_device => {
                let is_sent = path.send(chunk.length, |payload| {
                    packed = source.buffer.read(at, payload.into());
                    packed.is_ok().then_some(head(rma::PUT))
                });
                source.sent += if is_sent { chunk.length } else { 0 };
                is_sent
            }
            Work::Put(_) => {
                let continues = if operation.has_sent { rma::CONTINUES } else { 0 };
                let wants_ack = if is_device { rma::WANTS_ACK } else { 0 };
                let head = Head { kind: rma::PUT_SEGMENTS, words: [rkey, continues | wants_ack] };
                path.send_bytes(head, list.into())
            }
            Work::Amo(update, operands) => {
                let element = update.element();
                let is_single = chunk.length == element.size() && !element.is_compound();
                let segments = if is_single && !is_device { &[][..] } else { &chunk.segments };
                let mut header = AmoHeader::new(*update, operation.results.is_some());
                header.continues = (operation.phase == Phase::SignalAfterRequests).into();
                header.segments = (segments.len() as u16).into();
                if is_device && header.awaits == 0 {
                    header.awaits = rma::ACK;
                }
                let front = size_of::<AmoHeader>() + size_of_val(segments);
                path.send(front + update.operand_bytes(chunk.length), |payload| {
                    payload[..size_of::<AmoHeader>()].copy_from_slice(header.as_bytes());
                    payload[size_of::<AmoHeader>()..front].copy_from_slice(segments.as_bytes());
                    packed = operands.read(at, &mut payload[front..]);
                    packed.is_ok().then_some(head(rma::AMO))
                })
            }
            _ => path.send_bytes(head(rma::GET), list.into()),
        };
        if packed.is_err() {
            operation.fail(ErrorKind::Packing);
        }
        is_sent
    }

    /// Sends the data that a put's last request announced, if some is left.
    pub fn send_put_data(&mut self) -> Option<Step> {
        let operation = &mut *self.operation;
        match &mut operation.work {
            Work::Cancelled { unsent: unsent @ 1.. } => {
                // The target drops bytes that are marked as damaged.
                let head = Head { kind: rma::PUT_DATA, words: [0, 1] };
                let sent = self.path.stream(*unsent, |_| head);
                *unsent -= sent;
                Some(Step::moved_if(sent > 0))
            }
            Work::Put(source) if source.sent < operation.position => {
                let is_sent =
                    source.send_fragment(&mut self.path, rma::PUT_DATA, 0, operation.position);
                Some(Step::moved_if(is_sent))
            }
            Work::Put(source) if source.damaged => {
                operation.fail(ErrorKind::Packing);
                None
            }
            _ => None,
        }
    }

    /// Asks whether all the segments are attached to a sparse region, if that is still open.
    pub fn check_sparse(&mut self) -> Option<Step> {
        let unchecked =
            self.operation.unchecked.as_mut().filter(|_| self.remote.mapped.is_none())?;
        self.queue.chunk.cut(unchecked, self.costs.frame, false, 1);
        if !self.queue.chunk.is_empty() {
            let list = self.queue.chunk.segments.clone();
            if !self.send_awaited(self.head(rma::CHECK, 0), list.as_bytes()) {
                return Some(Step::Waits);
            }
            self.queue.chunk.clear();
        } else if self.operation.awaits_answers() {
            return Some(Step::Waits);
        } else {
            self.operation.unchecked = None;
        }
        Some(Step::Moved)
    }
}
