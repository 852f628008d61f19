//! How an operation ends: its completion goes to the caller, or starts the next step of a protocol.

use crate::base::{Envelope, Error, ErrorKind, Handle, Outcome, PeerId};
use crate::memory::Buffer;
use std::collections::{BTreeMap, VecDeque};

/// The engine's caller, which gets the end of each of its pending operations exactly once.
pub trait Completions {
    /// What the caller knows an operation by, such as a pointer to its request.
    type Token: Copy;

    fn complete(&mut self, token: Self::Token, outcome: Outcome);
}

/// Names a pending operation, for cancelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationId {
    Send(Handle),
    Receive(Handle),
    StreamReceive(Handle),
    Flush(Handle),
    /// The operation can no longer be cancelled. It may have been reported complete already.
    Matched,
}

/// How an operation began. Only a pending one has a completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    Done(Outcome),
    Pending(OperationId),
}

/// Where the end of a pending operation is reported.
#[derive(Clone, Copy)]
pub enum Completion<T> {
    Caller(T),
    /// The operation is a protocol's own. `Engine::chain` has registered the step that follows it.
    Step(Handle),
}

impl<T> From<T> for Completion<T> {
    #[inline(always)]
    fn from(token: T) -> Self {
        Self::Caller(token)
    }
}

/// A pending send or receive.
pub struct Request<B, T> {
    pub buffer: B,
    pub completion: Completion<T>,
}

impl<B, T> Request<B, T> {
    #[inline(always)]
    pub fn end(self, envelope: Envelope, error: Option<ErrorKind>) -> Ended<B, T> {
        Ended { request: self, outcome: Outcome::of(envelope, error) }
    }
}

/// A request whose protocol has finished. An asynchronous copy may still be using its buffer.
pub struct Ended<B, T> {
    pub request: Request<B, T>,
    pub outcome: Outcome,
}

/// A completion that a later progress call must deliver.
pub enum Pending<B, T> {
    /// A step needs the whole engine, but most operations end while a transport is lending a frame.
    Step { step: Handle, outcome: Outcome },
    /// The request waits for the copies to or from its asynchronous buffer.
    Sync(Ended<B, T>),
}

/// Delivers the completions of all protocols.
pub struct Completer<B, C: Completions> {
    caller: C,
    pending: VecDeque<Pending<B, C::Token>>,
    /// For each peer, the last failure of an asynchronous buffer that was used with it. For this worker
    /// itself it may also be a collective's.
    errors: BTreeMap<PeerId, Error>,
}

impl<B, C: Completions> Completer<B, C> {
    pub fn new(caller: C) -> Self {
        Self { caller, pending: VecDeque::new(), errors: BTreeMap::new() }
    }

    #[inline(always)]
    pub fn caller(&mut self) -> &mut C {
        &mut self.caller
    }

    /// Completes an operation whose buffer nothing is using.
    #[inline(always)]
    pub fn complete(&mut self, completion: impl Into<Completion<C::Token>>, outcome: Outcome) {
        match completion.into() {
            Completion::Caller(token) => self.caller.complete(token, outcome),
            Completion::Step(step) => self.schedule(step, outcome),
        }
    }

    #[cold]
    fn schedule(&mut self, step: Handle, outcome: Outcome) {
        self.pending.push_back(Pending::Step { step, outcome });
    }

    #[inline(always)]
    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn next_pending(&mut self) -> Option<Pending<B, C::Token>> {
        self.pending.pop_front()
    }

    pub fn error(&self, peer: PeerId) -> Option<&Error> {
        self.errors.get(&peer)
    }

    pub fn note_error(&mut self, peer: PeerId, error: Error) {
        self.errors.insert(peer, error);
    }

    pub fn retain_errors(&mut self, is_known: impl Fn(PeerId) -> bool) {
        self.errors.retain(|&peer, _| is_known(peer));
    }
}

impl<B: Buffer, C: Completions> Completer<B, C> {
    /// Completes a pending request once its buffer is free.
    #[inline(always)]
    pub fn finish(&mut self, ended: Ended<B, C::Token>) {
        if ended.request.buffer.is_late() {
            self.sync(ended);
        } else {
            self.complete(ended.request.completion, ended.outcome);
        }
    }

    /// Like [`Self::finish`], in the call that starts the operation.
    #[inline(always)]
    pub fn finish_at_start(&mut self, ended: Ended<B, C::Token>) -> Started {
        if !ended.request.buffer.is_late() {
            return Started::Done(ended.outcome);
        }
        self.sync(ended);
        Started::Pending(OperationId::Matched)
    }

    /// Completes a request if its asynchronous copies are over, and returns whether they were.
    #[cold]
    pub fn sync(&mut self, mut ended: Ended<B, C::Token>) -> bool {
        let Some(result) = ended.request.buffer.settle() else {
            self.pending.push_back(Pending::Sync(ended));
            return false;
        };
        if let Err(cause) = result {
            ended.outcome.error = Some(cause.kind());
            if let Some(peer) = ended.outcome.peer {
                self.errors.insert(peer, cause);
            }
        }
        self.complete(ended.request.completion, ended.outcome);
        true
    }
}
