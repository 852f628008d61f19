//! Moves an ordering queue on, and completes its operations.

use super::issue::Step;
use super::operation::Offload;
use super::queue::Entry;
use super::state::Origin;
use crate::base::{Error, ErrorKind, Handle, PeerId};
use crate::endpoint::Platform;
use crate::protocol::{Completions, Engine, State};

/// One progress call takes at most this many entries of a queue, so that other work gets its turn.
const MOST_ENTRIES: usize = 256;

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Issues what waits for a peer, if that is a service. Returns whether anything moved.
    #[inline(always)]
    pub(in crate::protocol) fn progress_rma(&mut self, peer: PeerId) -> bool {
        self.state.peers[peer].rma.queue.is_some_and(|id| self.progress_queue(id, peer))
    }

    #[inline(never)]
    fn progress_queue(&mut self, id: Handle, peer: PeerId) -> bool {
        let queue = self.state.origin.queues.get_mut(id);
        let Some(queue) = queue.filter(|queue| queue.service == peer) else { return false };
        if queue.timer.is_due(queue.done) {
            queue.timer.stop(queue.done, self.transports.now());
        }
        if !queue.has_work() {
            return false;
        }
        let mut moved = self.poll_outstanding(id, peer);
        for _ in 0..MOST_ENTRIES {
            let Some(&entry) = self.state.origin.queues[id].waiting.front() else { break };
            if let Entry::Operation(operation) = entry {
                let step = self.issue(id, operation);
                if step != Step::Issued {
                    moved |= step == Step::Moved;
                    break;
                }
                self.state.release_operation(id, operation, None);
            } else if !self.state.origin.try_pass(id, entry) {
                break;
            }
            self.state.origin.queues[id].waiting.pop_front();
            moved = true;
        }
        self.state.complete_flushes(id);
        moved
    }
}

impl<B, R, C: Completions> State<B, R, C> {
    /// Drops one of an operation's references, and completes it if that was the last.
    #[inline(always)]
    pub(super) fn release_operation(
        &mut self,
        queue: Handle,
        handle: Handle,
        error: Option<ErrorKind>,
    ) {
        let operation = &mut self.origin.operations[handle];
        operation.error = operation.error.or(error);
        operation.references -= 1;
        if operation.references > 0 {
            return;
        }
        let (token, outcome) = (operation.token, operation.outcome());
        let is_internal = operation.work.is_internal();
        // The buffers are dropped first, since completion hands their memory back.
        self.origin.operations.remove(handle.slot());
        match token {
            Some(token) => self.completions.complete(token, outcome),
            None if is_internal => {}
            None => {
                let failure = &mut self.origin.queues[queue].failure;
                *failure = failure.or(outcome.error);
            }
        }
    }
}

#[cold]
fn atomic_in_doubt() -> Error {
    let text = "the path failed during an atomic, which may or may not have taken effect";
    Error::new(ErrorKind::Unreachable, text)
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Ends the outstanding operations whose copies are over. Returns whether there were any.
    fn poll_outstanding(&mut self, id: Handle, service: PeerId) -> bool {
        let (state, mut has_ended_any) = (&mut self.state, false);
        while let Some(&handle) = state.origin.queues[id].outstanding.front() {
            let (queue, operation) =
                (&mut state.origin.queues[id], &mut state.origin.operations[handle]);
            let Some(mut copied) = operation.poll_copies() else { break };
            if operation.offload == Offload::InDoubt {
                // Once a path takes frames again, the target has left the old one, so the atomic
                // cannot land after its error. If the target is gone, its loss is the error.
                if !self.transports.path(service, &mut state.peers[service].endpoint).has_room(0) {
                    break;
                }
                copied = Err(atomic_in_doubt());
            }
            queue.outstanding.pop_front();
            queue.last_amo.take_if(|_| queue.outstanding.is_empty());
            has_ended_any = true;
            if let Err(cause) = copied {
                operation.error = Some(cause.kind());
                if let Some(peer) = state.peers.get_mut(queue.endpoint) {
                    peer.rma.last_error = Some(cause);
                }
            } else if operation.offload == Offload::Reading
                && state.origin.remotes[operation.remote].is_stale()
            {
                operation.error = Some(ErrorKind::StaleKey);
            } else if operation.offload == Offload::Failed
                && operation.error.is_none()
                && operation.segments.left() > 0
            {
                state.origin.start_again(id, handle);
                continue;
            }
            state.release_operation(id, handle, None);
        }
        has_ended_any
    }
}

impl<B, R, T> Origin<B, R, T> {
    /// Queues an operation before all that started after it, but not into the middle of another.
    fn start_again(&mut self, id: Handle, handle: Handle) {
        let queue = &mut self.queues[id];
        let front_has_begun = !queue.chunk.is_empty() || queue.assisted.is_some();
        let mut at = 0;
        while let Some(&Entry::Operation(other)) = queue.waiting.get(at) {
            let other = &self.operations[other];
            let is_midway = at == 0 && (front_has_begun || other.is_midway());
            if !is_midway && other.offload != Offload::Failed {
                break;
            }
            at += 1;
        }
        queue.waiting.insert(at, Entry::Operation(handle));
    }
}
