//! What an engine keeps for its RMA operations.

use super::operation::Operation;
use super::queue::OrderingQueue;
use super::remote::Remote;
use crate::base::{Error, Handle, Outcome, PeerId, Queue};
use crate::protocol::completion::Completion;
use crate::protocol::listed::{Listed, Role, keyless};

/// How many entries may wait in an ordering queue before their caller is held back. They take
/// about 1 MiB.
pub const MOST_BACKLOG: usize = 4096;

/// RMA's part of a row of the peer table.
#[derive(Default)]
pub struct PeerState {
    /// The ordering queue of the operations on this peer. An endpoint and its service share one.
    pub(super) queue: Option<Handle>,
    /// The service of a living endpoint whose rkeys were opened, so that a flush finds it at once.
    pub(super) service: Option<PeerId>,
    /// Why the endpoint's service was lost, or why a GPU or a card last failed one of its operations.
    pub last_error: Option<Error>,
}

pub struct Flush<T> {
    /// A message fence completes to a step, and leaves any failure for the next flush to report.
    pub completion: Completion<T>,
    /// Whether it waits only until the origin's buffers are free.
    pub is_local: bool,
    /// How many ordering queues it still waits for.
    pub queues_left: usize,
    pub outcome: Outcome,
}

pub struct Origin<B, R, T> {
    pub(super) remotes: Queue<Remote<R>>,
    pub(super) operations: Queue<Operation<B, T>>,
    pub(super) flushes: Queue<Flush<T>>,
    pub(super) queues: Queue<OrderingQueue>,
    /// The ordering queues that a flush would have to wait for, or report a failure of.
    pub(super) active: Vec<Handle>,
    /// Holds data on its way between two layouts.
    pub(super) scratch: Vec<u8>,
    /// Whether operations and messages are fenced unasked. See `Engine::keep_order`.
    pub(super) is_ordered: bool,
    pub(super) backlog_limit: usize,
    /// The ordering queue that the last operation took past that limit.
    pub(super) overfull: Option<Handle>,
}

impl<B, R, T> Default for Origin<B, R, T> {
    fn default() -> Self {
        Self {
            remotes: Queue::default(),
            operations: Queue::default(),
            flushes: Queue::default(),
            queues: Queue::default(),
            active: Vec::new(),
            scratch: Vec::new(),
            is_ordered: false,
            backlog_limit: MOST_BACKLOG,
            overfull: None,
        }
    }
}

impl<B, R, T> Origin<B, R, T> {
    pub(super) fn queue_of(&self, peer: &PeerState) -> Option<&OrderingQueue> {
        self.queues.get(peer.queue?)
    }

    pub fn is_quiescent(&self) -> bool {
        self.operations.is_empty() && self.flushes.is_empty()
    }

    pub fn list(&self) -> impl Iterator<Item = Listed<T>>
    where
        T: Copy,
    {
        let flushes = self.flushes.iter().filter_map(|(_, flush)| {
            Listed::new(Role::Flush, keyless(flush.outcome.peer), 0, &flush.completion)
        });
        flushes.chain(self.operations.iter().map(|(_, operation)| Listed {
            role: Role::Access,
            selector: keyless(Some(operation.endpoint)),
            length: 0,
            token: operation.token,
        }))
    }

    /// Whether a peer is a service with operations that need progress calls to move on.
    pub fn has_work(&self, peer: &PeerState, id: PeerId) -> bool {
        self.queue_of(peer).is_some_and(|queue| queue.service == id && queue.has_work())
    }

    /// Adds a queue to the active ones or removes it, as its state demands. A lost queue is dropped
    /// once it has nothing more to report.
    #[inline(always)]
    pub(super) fn update_active(&mut self, id: Handle) {
        let queue = &mut self.queues[id];
        if !queue.is_idle() || queue.failure.is_some() {
            if queue.active_index.is_none() {
                queue.active_index = Some(self.active.len());
                self.active.push(id);
            }
            return;
        }
        let is_lost = queue.is_lost;
        if let Some(index) = queue.active_index.take() {
            self.active.swap_remove(index);
            if let Some(&moved) = self.active.get(index) {
                self.queues[moved].active_index = Some(index);
            }
        }
        if is_lost {
            self.queues.take(id);
        }
    }
}
