//! Picks the way for the operation at the front of an ordering queue, and takes it as far as it
//! can go.
//!
//! A method that returns `Option<Step>` returns `None` where it has nothing to do, so that the next
//! way is tried.

use super::operation::{Operation, Phase, Work};
use super::queue::OrderingQueue;
use super::remote::{Attachment, Remote};
use super::state::Origin;
use crate::base::Handle;
use crate::endpoint::{Path, Platform};
use crate::protocol::{Completions, Counters, Engine, State};
use crate::transport::{Costs, SharedMemory};
use crate::wire::frame::Head;
use crate::wire::rma::{ATTACH, WAKE};
use std::ops::Range;

/// From this length on, the target may be asked to copy half of a put or a get.
pub const SHORTEST_ASSISTED: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Moved,
    Waits,
    /// All of the operation has been issued, or it has failed.
    Issued,
}

impl Step {
    pub fn moved_if(has_moved: bool) -> Self {
        if has_moved { Self::Moved } else { Self::Waits }
    }
}

/// An operation, and all that it needs on its way.
pub struct Issue<'a, P: Platform, T> {
    pub operation: &'a mut Operation<P::Buffer, T>,
    pub handle: Handle,
    pub remote: &'a mut Remote<P::Region>,
    pub queue: &'a mut OrderingQueue,
    pub path: Path<'a, P>,
    pub costs: Costs,
    pub counters: &'a mut Counters,
    pub always_single_copy: bool,
    pub scratch: &'a mut Vec<u8>,
}

impl<P: Platform, T> Issue<'_, P, T> {
    pub fn head(&self, kind: u8, second_word: u64) -> Head {
        Head { kind, words: [self.remote.rkey.0, second_word] }
    }

    /// Has the operation wait for the answer to the last request, which brings these bytes.
    pub fn await_last(&mut self, bytes: Range<usize>) {
        self.queue.await_last(self.handle, bytes);
        self.operation.references += 1;
    }

    /// Sends a request that awaits an answer with no data. Returns false if there is no room.
    pub fn send_awaited(&mut self, head: Head, payload: &[u8]) -> bool {
        let is_sent = self.queue.may_await() && self.path.send_bytes(head, payload.into());
        if is_sent {
            self.queue.sent += 1;
            self.await_last(0..0);
        }
        is_sent
    }

    fn step(&mut self) -> Step {
        if let Some(step) = self.send_put_data() {
            return step;
        }
        let operation = &mut *self.operation;
        if self.remote.is_stale() {
            operation.fail(self.remote.why_stale().kind());
        }
        if operation.is_async && operation.error.is_none() && !operation.buffers_are_ready() {
            return Step::Waits;
        }
        let awaits_grant =
            self.remote.attachment == Attachment::Asked && operation.awaits_answers();
        match operation.work {
            _ if operation.offload.is_under_way() => self.after_offload(),
            // The grant is for the remote, which must not be closed before that comes.
            Work::Cancelled { .. } if awaits_grant => Step::Waits,
            _ if operation.error.is_some() => {
                self.queue.chunk.clear();
                self.queue.assisted = None;
                Step::Issued
            }
            Work::Wake => {
                let is_sent = self.path.send_bytes(self.head(WAKE, 0), (&[]).into());
                self.queue.sent += u64::from(is_sent);
                if is_sent { Step::Issued } else { Step::Waits }
            }
            Work::Attach => self.attach().unwrap_or(Step::Issued),
            _ if operation.segments.left() + self.queue.chunk.length > 0 => (self.attach())
                .or_else(|| self.check_sparse())
                .or_else(|| self.go_directly())
                .unwrap_or_else(|| self.request()),
            // A GPU may write the data some time after it has come, and the signal must follow it.
            _ if self.remote.is_device
                && operation.signal.is_some()
                && operation.awaits_answers() =>
            {
                Step::Waits
            }
            _ => match operation.turn_into_signal() {
                true => Step::Moved,
                false => Step::Issued,
            },
        }
    }

    /// Finds out the ways to the region, unless they are known.
    fn attach(&mut self) -> Option<Step> {
        match self.remote.attachment {
            Attachment::Requests | Attachment::Direct => return None,
            _ if self.operation.phase == Phase::SignalAfterRequests => return None,
            Attachment::NotAsked if !(self.costs.shares_memory || self.costs.has_rkeys) => {
                self.remote.attach(None);
            }
            Attachment::NotAsked => {
                if !self.send_awaited(self.head(ATTACH, 0), &[]) {
                    return Some(Step::Waits);
                }
                self.remote.attachment = Attachment::Asked;
            }
            Attachment::Asked => return Some(Step::Waits),
            Attachment::Shared => {
                let length = if self.remote.is_device { 0 } else { self.remote.info.length };
                let local = &mut self.path.transports.local;
                self.remote.attach(local.map(self.queue.service, self.remote.rkey.0, length));
            }
        }
        Some(Step::Moved)
    }

    /// Tries the ways that need no request, if the operation may overtake the requests before it.
    fn go_directly(&mut self) -> Option<Step> {
        let (operation, queue) = (&*self.operation, &*self.queue);
        let is_long = operation.position + operation.segments.left() >= SHORTEST_ASSISTED;
        if !queue.chunk.is_empty()
            || queue.done < queue.fenced
            || operation.phase == Phase::SignalAfterRequests
        {
            return None;
        } else if self.remote.is_device {
            return self.offload();
        }
        if self.remote.registered.is_some()
            && let Some(step) = self.offload()
        {
            return Some(step);
        }
        if (is_long || self.remote.mapped.is_none())
            && let Some(step) = self.copy()
        {
            return Some(step);
        }
        self.load_and_store()
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Returns `Moved` where the operation got further, and must now wait.
    pub(super) fn issue(&mut self, id: Handle, handle: Handle) -> Step {
        let State { origin, peers, counters, always_single_copy, .. } = &mut self.state;
        let Origin { remotes, operations, queues, scratch, .. } = origin;
        let (operation, queue) = (&mut operations[handle], &mut queues[id]);
        let service = queue.service;
        let endpoint = &mut peers[service].endpoint;
        let mut has_moved = false;
        loop {
            let mut issue = Issue {
                // The remote changes when a put turns into its signal.
                remote: &mut remotes[operation.remote],
                operation,
                handle,
                queue,
                costs: endpoint.costs(),
                path: self.transports.path(service, endpoint),
                counters,
                always_single_copy: *always_single_copy,
                scratch,
            };
            match issue.step() {
                Step::Moved => has_moved = true,
                Step::Waits => return Step::moved_if(has_moved),
                Step::Issued => break,
            }
        }
        if operation.is_async || operation.completion.is_some() {
            operation.references += 1;
            queue.outstanding.push_back(handle);
        }
        Step::Issued
    }
}
