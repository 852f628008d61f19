//! Fences, flushes, and the order that a worker may keep unasked.
//!
//! Messages travel on another connection than RMA requests. A *message fence* keeps them behind the
//! operations before it. It is a flush that no caller waits for, and later sends to that endpoint
//! stay queued for as long as it is pending.

use super::queue::{Entry, OrderingQueue, WaitingFlush};
use super::remote::RemoteId;
use super::state::{Flush, Origin};
use crate::base::{Error, ErrorKind, Handle, Key, Outcome, PeerId, Result, Rights};
use crate::endpoint::Platform;
use crate::protocol::completion::Completion;
use crate::protocol::{Completions, Engine, OperationId, Started, State};
use std::sync::atomic::{Ordering::SeqCst, fence};

impl<B, R, T> Origin<B, R, T> {
    /// Deals with an entry that has come to the front and is no operation. Returns false if it
    /// must wait there.
    pub(super) fn try_pass(&mut self, id: Handle, entry: Entry) -> bool {
        let queue = &mut self.queues[id];
        match entry {
            _ if !queue.outstanding.is_empty() => return false,
            Entry::Fence if queue.done >= queue.last_deferred => queue.fenced = queue.sent,
            Entry::Fence | Entry::Operation(_) => return false,
            Entry::Close(remote) => drop(self.remotes.take(remote)),
            Entry::Flush(flush) => {
                let is_local = self.flushes.get(flush).is_some_and(|flush| flush.is_local);
                let last_awaited = queue.awaited.back().map_or(0, |awaited| awaited.request);
                let request = if is_local { last_awaited } else { queue.sent };
                queue.flushes.push(WaitingFlush { request, flush });
            }
        }
        true
    }
}

impl<B, R, C: Completions> State<B, R, C> {
    /// Completes the flushes that a queue no longer holds up.
    #[inline(always)]
    pub(super) fn complete_flushes(&mut self, id: Handle) {
        let Origin { queues, flushes, .. } = &mut self.origin;
        let queue = &mut queues[id];
        let mut at = 0;
        while let Some(&WaitingFlush { request, flush: handle }) = queue.flushes.get(at) {
            if request > queue.done {
                at += 1;
                continue;
            }
            queue.flushes.swap_remove(at);
            // A flush that was cancelled leaves its handle behind.
            let Some(flush) = flushes.get_mut(handle) else { continue };
            let is_callers = matches!(flush.completion, Completion::Caller(_));
            if queue.failure.is_some() && is_callers && flush.outcome.error.is_none() {
                flush.outcome.peer = Some(queue.endpoint);
                flush.outcome.error = queue.failure.take();
            }
            flush.queues_left -= 1;
            if flush.queues_left == 0 {
                let Flush { completion, outcome, .. } = flushes.remove(handle.slot());
                self.completions.complete(completion, outcome);
            }
        }
        self.origin.update_active(id);
    }

    fn enqueue(&mut self, id: Handle, entry: Entry) {
        if !(self.origin.queues[id].waiting.is_empty() && self.origin.try_pass(id, entry)) {
            let queue = &mut self.origin.queues[id];
            if !matches!((entry, queue.waiting.back()), (Entry::Fence, Some(Entry::Fence))) {
                queue.waiting.push_back(entry);
            }
            self.peers.enlist(queue.service);
        }
        self.complete_flushes(id);
    }

    pub(in crate::protocol) fn cancel_flush(&mut self, handle: Handle) {
        if let Some(Flush { completion, outcome, .. }) = self.origin.flushes.take(handle) {
            let error = outcome.error.or(Some(ErrorKind::Cancelled));
            self.completions.complete(completion, Outcome { error, ..outcome });
        }
    }

    /// Lets the messages to an endpoint leave without waiting for the operations so far.
    pub(super) fn cancel_message_fences(&mut self, endpoint: PeerId) {
        self.peers[endpoint].flow.take_fence_request();
        let is_fence = |flush: &Flush<_>| {
            matches!(flush.completion, Completion::Step(_)) && flush.outcome.peer == Some(endpoint)
        };
        for slot in self.origin.flushes.slots_where(is_fence) {
            self.cancel_flush(self.origin.flushes.handle_at(slot));
        }
    }

    /// Calls `each` with an endpoint's queue if that is active, or with all the active queues.
    #[inline(always)]
    fn for_active(&mut self, endpoint: Option<PeerId>, mut each: impl FnMut(&mut Self, Handle)) {
        let Some(endpoint) = endpoint else {
            // The walk starts at the back, since `each` may take its queue off the list.
            for at in (0..self.origin.active.len()).rev() {
                each(self, self.origin.active[at]);
            }
            return;
        };
        if let Some(id) = self.peers[endpoint].rma.queue
            && self.origin.queues.get(id).is_some_and(|queue| queue.active_index.is_some())
        {
            each(self, id);
        }
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Has operations that start later take effect after those that have started.
    pub fn fence(&mut self, endpoint: Option<PeerId>) -> Result<()> {
        if let Some(endpoint) = endpoint
            && self.endpoint(endpoint)?.is_none()
        {
            return Ok(());
        }
        fence(SeqCst);
        self.state.for_active(endpoint, |state, id| {
            for endpoint in std::mem::take(&mut state.origin.queues[id].unfenced_gets) {
                if let Some(peer) = state.peers.get_mut(endpoint) {
                    peer.flow.request_fence();
                }
            }
            state.enqueue(id, Entry::Fence)
        });
        Ok(())
    }

    /// From now on an operation takes effect after its target's earlier ones of another kind, and a
    /// message arrives after the puts and AMOs before it. A fence then holds messages back too.
    pub fn keep_order(&mut self) {
        self.state.origin.is_ordered = true;
    }

    /// Keeps the order that [`Self::keep_order`] promises, for an operation that needs this right
    /// and is about to join its ordering queue.
    #[inline(always)]
    pub(super) fn order_operation(&mut self, remote: RemoteId, kind: Rights) {
        if self.state.origin.is_ordered {
            self.order_operation_slow(remote, kind);
        }
    }

    #[inline(never)]
    fn order_operation_slow(&mut self, remote: RemoteId, kind: Rights) {
        let state = &mut self.state;
        let Some(remote) = state.origin.remotes.get(remote.0) else { return };
        let (id, endpoint) = (remote.queue, remote.endpoint);
        let Some(queue) = state.origin.queues.get_mut(id) else { return };
        let is_active = queue.active_index.is_some();
        if kind == Rights::READ {
            queue.unfenced_gets.retain(|&other| is_active && other != endpoint);
            queue.unfenced_gets.push(endpoint);
        } else if let Some(peer) = state.peers.get_mut(endpoint) {
            peer.flow.request_fence();
        }
        if std::mem::replace(&mut queue.last_kind, kind) != kind && is_active {
            fence(SeqCst);
            state.enqueue(id, Entry::Fence);
        }
    }

    /// Later messages and stream bytes to the endpoint leave only after the operations on it that
    /// have started have taken effect.
    pub(in crate::protocol) fn fence_messages(&mut self, endpoint: PeerId) -> Result<()> {
        let started =
            self.chain(Self::end_message_fence, endpoint.bits(), |engine, completion| {
                Ok(engine.start_flush(Some(endpoint), false, completion))
            })?;
        if let Started::Pending(_) = started {
            self.state.peers[endpoint].flow.start_fence();
        }
        Ok(())
    }

    fn end_message_fence(&mut self, endpoint: u64, _: Outcome) {
        if let Some(peer) = PeerId::from_bits(endpoint).and_then(|id| self.state.peers.get_mut(id))
        {
            peer.flow.end_fence();
        }
    }

    /// Completes when the operations that have started have taken effect. If it is local, it
    /// completes when they are done with their buffers.
    pub fn flush(
        &mut self,
        endpoint: Option<PeerId>,
        is_local: bool,
        token: C::Token,
    ) -> Result<Started> {
        if let Some(peer) = endpoint
            && self.endpoint(peer)?.is_none()
        {
            let error = self.peer_status(peer).err().filter(|_| !is_local).map(|it| it.kind());
            return Ok(Started::Done(Outcome {
                key: Key::default(),
                peer: endpoint,
                length: 0,
                error,
            }));
        }
        Ok(self.start_flush(endpoint, is_local, token.into()))
    }

    fn start_flush(
        &mut self,
        endpoint: Option<PeerId>,
        is_local: bool,
        completion: Completion<C::Token>,
    ) -> Started {
        let error = endpoint.filter(|_| !is_local).and_then(|it| self.loss_of_target(it));
        let outcome = Outcome { key: Key::default(), peer: endpoint, length: 0, error };
        if self.try_flush(endpoint) {
            return Started::Done(outcome);
        }
        // The count starts at one, so that the flush does not complete before every queue has it.
        let flush = Flush { completion, is_local, queues_left: 1, outcome };
        let handle = self.state.origin.flushes.push(flush);
        self.state.for_active(endpoint, |state, id| {
            if endpoint.is_none() && state.is_abandoned(id) {
                state.origin.queues[id].failure = None;
                return state.origin.update_active(id);
            }
            state.origin.flushes[handle].queues_left += 1;
            state.enqueue(id, Entry::Flush(handle));
        });
        fence(SeqCst);
        let flushes = &mut self.state.origin.flushes;
        flushes[handle].queues_left -= 1;
        match flushes[handle].queues_left {
            0 => Started::Done(flushes.remove(handle.slot()).outcome),
            _ => Started::Pending(OperationId::Flush(handle)),
        }
    }

    /// Returns why a flush that has no operation to wait for must fail all the same.
    fn loss_of_target(&self, endpoint: PeerId) -> Option<ErrorKind> {
        let peer = &self.state.peers[endpoint];
        let queue = self.state.origin.queue_of(&peer.rma);
        if queue.is_some_and(|queue| queue.active_index.is_some()) {
            None
        } else if let Some(cause) = peer.endpoint.loss() {
            Some(cause.kind())
        } else if peer.rma.queue.is_some() && queue.is_none() {
            // The queue was dropped because its service was lost.
            Some(peer.rma.last_error.as_ref().map_or(ErrorKind::PeerLost, Error::kind))
        } else {
            (self.is_target_running(endpoint) == Some(false)).then_some(ErrorKind::PeerLost)
        }
    }

    /// Whether every operation on an endpoint is done, or goes on for another endpoint's sake.
    pub fn accesses_are_done(&self, endpoint: PeerId) -> bool {
        let Some(peer) = self.state.peers.get(endpoint) else { return true };
        let is_lost = peer.endpoint.loss().is_some();
        let is_done = |queue: &OrderingQueue| queue.is_idle() || is_lost && queue.closure.is_none();
        self.state.origin.queue_of(&peer.rma).is_none_or(is_done)
    }
}
