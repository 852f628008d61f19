//! Issues a contiguous put or get as a copy straight between two processes on one host.
//!
//! The origin copies alone while the target is away from the library. If the target polls, each
//! side copies half of a long operation, provided that this has been faster than the other way.
//! That way is streaming the data or, in mapped memory, copying alone.

use super::issue::{Issue, SHORTEST_ASSISTED, Step};
use super::operation::{Operation, Work};
use super::queue::AssistedCopy;
use super::timer::Transfer;
use crate::endpoint::Platform;
use crate::memory::{Buffer, Region};
use crate::protocol::rma::assist;
use crate::protocol::tuning::Way;
use crate::transport::{Direction, Reach, RemoteAddress, SharedMemory};
use crate::wire::rma::{ASSIST, Assist, LONGEST_REQUEST};
use zerocopy::IntoBytes;

/// An answer from a target that is away lets the origin copy this many bytes by itself.
pub const AWAY_CREDIT: usize = 64 << 20;
/// Each system call takes at least this much of that credit.
const LEAST_CHARGE: usize = 256 << 10;

/// Returns the buffer of a put or a get, and the way that its bytes go.
fn buffer_of<B, T>(operation: &mut Operation<B, T>) -> Option<(&mut B, Direction)> {
    match &mut operation.work {
        Work::Put(source) => Some((&mut source.buffer, Direction::Outbound)),
        Work::Get => Some((operation.results.as_mut()?, Direction::Inbound)),
        _ => None,
    }
}

impl<P: Platform, T> Issue<'_, P, T> {
    /// Copies the next part, if the rest of the operation is contiguous on both sides.
    pub fn copy(&mut self) -> Option<Step> {
        let (operation, queue) = (&mut *self.operation, &mut *self.queue);
        if let Some(AssistedCopy { request, total, .. }) = queue.assisted {
            if request > queue.done {
                return Some(Step::Waits);
            }
            queue.assisted = None;
            if let Some(results) = &mut operation.results {
                results.note_written(operation.position..operation.position + total);
            }
            operation.segments.skip(total);
            operation.advance(total);
            return Some(Step::Moved);
        }
        let run = operation.segments.next_run();
        if run.length < operation.segments.left() || self.remote.address.is_none() {
            return None;
        }
        let (buffer, direction) = buffer_of(operation)?;
        let address = buffer.address()? + operation.position as u64;
        let (length, is_away) = (run.length.min(LONGEST_REQUEST), queue.away_credit > 0);
        let is_mapped = self.remote.mapped.is_some();
        if length >= SHORTEST_ASSISTED
            && !is_away
            && queue.can_assist
            && self.path.transports.local.reach(queue.service) == Reach::Shared
        {
            let own = (length / 2).next_multiple_of(4096);
            let request = Assist {
                length: ((length - own) as u64).into(),
                address: (address + own as u64).into(),
                is_put: (direction == Direction::Outbound).into(),
            };
            return self.copy_the_faster_way(own, run.offset + own, request);
        } else if !is_away && !self.always_single_copy && !is_mapped {
            return None;
        }
        let charge = if is_mapped { length } else { length.max(LEAST_CHARGE) };
        queue.away_credit = queue.away_credit.saturating_sub(charge);
        self.copy_alone(length)
    }

    /// Copies `own` bytes while the target copies from `offset` on, unless the other way is faster.
    fn copy_the_faster_way(&mut self, own: usize, offset: usize, rest: Assist) -> Option<Step> {
        if !self.queue.may_await() {
            return Some(Step::Waits);
        }
        let (length, request) = (own + rest.length.get() as usize, self.queue.sent + 1);
        let (is_mapped, started) = (self.remote.mapped.is_some(), self.path.transports.now());
        let way = match self.always_single_copy {
            true => Way::Direct,
            false => self.queue.timer.choose(is_mapped, length),
        };
        let transfer = Transfer { request, way, is_mapped, length, started };
        match way {
            Way::Staged if is_mapped => {
                let step = self.copy_alone(length);
                self.queue.timer.start(Transfer { request: 0, ..transfer });
                self.queue.timer.stop(self.queue.done, self.path.transports.now());
                step
            }
            Way::Staged => {
                self.queue.timer.start(transfer);
                None
            }
            Way::Direct => {
                assist::publish(&self.path, request)?;
                if !self.send_awaited(self.head(ASSIST, offset as u64), rest.as_bytes()) {
                    return Some(Step::Waits);
                }
                self.queue.timer.start(transfer);
                let (own, total) = if self.copy_part(own) { (own, length) } else { (0, 0) };
                self.queue.assisted = Some(AssistedCopy { request, own, total });
                Some(Step::Moved)
            }
        }
    }

    fn copy_alone(&mut self, length: usize) -> Option<Step> {
        if !self.copy_part(length) {
            return None;
        }
        self.operation.segments.skip(length);
        self.operation.advance(length);
        Some(Step::Moved)
    }

    /// Copies the next bytes, and returns whether it could. If not, requests find out why.
    fn copy_part(&mut self, length: usize) -> bool {
        let (at, offset) = (self.operation.position, self.operation.segments.next_run().offset);
        let Some((buffer, direction)) = buffer_of(self.operation) else { return false };
        if let Some(region) = &mut self.remote.mapped {
            let copied = match direction {
                Direction::Outbound => region.window(offset, length).map(|to| buffer.read(at, to)),
                Direction::Inbound => region.view(offset, length).map(|it| buffer.write(at, it)),
            };
            return copied == Some(Ok(()));
        }
        let Some(region) = self.remote.address else { return false };
        let address = region.start.wrapping_add(offset as u64);
        let remote = RemoteAddress { address, generation: Some(region.generation) };
        let local = &mut self.path.transports.local;
        // Where the path has no direct copies at all, nothing was refused.
        let has_copies = local.reach(self.queue.service) != Reach::None;
        if local.copy(self.queue.service, direction, buffer, at..at + length, remote).is_err() {
            self.remote.address = None;
            self.counters.refused_copies += u64::from(has_copies);
            return false;
        }
        match direction {
            Direction::Outbound => self.counters.bytes_written += length as u64,
            Direction::Inbound => self.counters.bytes_read += length as u64,
        }
        true
    }
}
