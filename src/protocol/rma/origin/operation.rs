//! The record of one put, get or AMO.

use super::remote::RemoteId;
use crate::base::{ErrorKind, Handle, Key, Operator, Outcome, PeerId, Result, Shape, Update};
use crate::memory::{Buffer, Copied};
use crate::protocol::rma::segments::Segments;
use crate::protocol::source::Source;
use crate::transport::RemoteCompletion;

/// Bytes of a remote region.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Location<'a> {
    pub remote: RemoteId,
    pub offset: u64,
    pub shape: Shape<'a>,
}

impl From<(RemoteId, u64)> for Location<'static> {
    /// Names the bytes from an offset on.
    #[inline(always)]
    fn from((remote, offset): (RemoteId, u64)) -> Self {
        Self { remote, offset, shape: Shape::Contiguous }
    }
}

/// An update of a 64-bit word that follows a put's data. Its region has the same owner.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Signal {
    pub remote: RemoteId,
    pub offset: u64,
    pub operator: Operator,
    pub value: u64,
}

pub enum Operands<B> {
    /// The operand of a single element, with any expected value right behind it.
    Inline([u8; 16]),
    Array(B),
}

impl<B: Buffer> Operands<B> {
    /// Reads the operands of the elements from byte `at` on.
    #[inline(always)]
    pub fn read(&mut self, at: usize, into: &mut [u8]) -> Copied {
        match self {
            _ if into.is_empty() => {}
            Self::Inline(bytes) => into.copy_from_slice(&bytes[..into.len()]),
            Self::Array(buffer) => return buffer.read(at, into.into()),
        }
        Ok(())
    }
}

pub enum Work<B> {
    Put(Source<B>),
    Get,
    Amo(Update, Operands<B>),
    /// The operation only finds out whether the region can be mapped.
    Attach,
    /// The operation tells the target of a signal that was stored in mapped memory.
    Wake,
    /// Its caller has the buffers back. A put that was half sent still owes the target some bytes.
    Cancelled {
        unsent: usize,
    },
}

impl<B> Work<B> {
    #[inline(always)]
    fn source(&mut self) -> Option<&mut B> {
        match self {
            Self::Put(Source { buffer, .. }) | Self::Amo(_, Operands::Array(buffer)) => {
                Some(buffer)
            }
            _ => None,
        }
    }

    pub fn element_size(&self) -> usize {
        if let Self::Amo(update, _) = self { update.element().size() } else { 1 }
    }

    /// A part of the operation must be a multiple of this. It is one except for compound elements,
    /// because cutting at whole words keeps every simple element whole.
    #[inline(always)]
    pub fn grain(&self) -> usize {
        match self {
            Self::Amo(update, _) if update.element().is_compound() => update.element().size(),
            _ => 1,
        }
    }

    /// Whether no caller waits for it, or wants to hear of its failure.
    #[inline(always)]
    pub fn is_internal(&self) -> bool {
        matches!(self, Self::Attach | Self::Cancelled { .. })
    }
}

/// A put with a signal turns into that signal's AMO once its data has left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Data,
    Signal,
    /// The data went by requests, which the target may yet refuse. So the signal must be a request
    /// too, and the very next one.
    SignalAfterRequests,
}

pub struct PendingSignal<B> {
    pub remote: RemoteId,
    pub word: Segments,
    pub work: Work<B>,
}

/// The state of a transfer of the whole operation by a network card or a GPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offload {
    Untried,
    /// An RDMA operation has been posted.
    Posted,
    /// This side's GPU is reading the region.
    Reading,
    /// The target was asked to have its GPU read the put's data.
    Requested,
    /// The transfer is over, or neither a card nor a GPU could make it.
    Over,
    /// The transfer has failed, so the operation has to start again by requests.
    Failed,
    /// An RDMA atomic has failed, and may have been carried out. To do it again might do it twice.
    InDoubt,
}

impl Offload {
    #[inline(always)]
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Posted | Self::Reading | Self::Requested)
    }
}

pub struct Operation<B, T> {
    pub remote: Handle,
    pub endpoint: PeerId,
    pub work: Work<B>,
    /// Where a get's data or an AMO's old values go.
    pub results: Option<B>,
    /// The bytes of the region that it has yet to deal with.
    pub segments: Segments,
    /// A write to a sparse region that may take several requests writes nothing until all its
    /// segments are known to be attached. These are the ones that it has yet to ask about.
    pub unchecked: Option<Box<Segments>>,
    /// How many bytes have been dealt with, or are in a request.
    pub position: usize,
    /// Whether a request with some of its bytes has left.
    pub has_sent: bool,
    /// Whether one of its buffers is asynchronous, as a GPU's memory is.
    pub is_async: bool,
    pub offload: Offload,
    pub completion: Option<RemoteCompletion>,
    pub phase: Phase,
    pub signal: Option<Box<PendingSignal<B>>>,
    /// The operation completes when this reaches zero. Each awaited request counts one, and so does
    /// its place in the ordering queue or among the outstanding operations.
    pub references: u32,
    pub error: Option<ErrorKind>,
    pub token: Option<T>,
    length: usize,
}

impl<B, T> Operation<B, T> {
    #[inline(always)]
    pub fn new(
        remote: RemoteId,
        endpoint: PeerId,
        work: Work<B>,
        length: usize,
        token: Option<T>,
    ) -> Self {
        Self {
            remote: remote.0,
            endpoint,
            work,
            results: None,
            segments: Segments::default(),
            unchecked: None,
            position: 0,
            has_sent: false,
            is_async: false,
            offload: Offload::Untried,
            completion: None,
            phase: Phase::Data,
            signal: None,
            references: 1,
            error: None,
            token,
            length,
        }
    }

    /// Keeps the first error.
    #[inline(always)]
    pub fn fail(&mut self, error: ErrorKind) {
        self.error.get_or_insert(error);
    }

    pub fn awaits_answers(&self) -> bool {
        self.references > 1
    }

    /// Whether no other operation may come between what it has sent and what it has yet to send.
    pub fn is_midway(&self) -> bool {
        self.has_sent || self.position > 0 || self.phase != Phase::Data
    }

    /// Counts bytes that were copied without a request.
    pub fn advance(&mut self, length: usize) {
        self.position += length;
        if let Work::Put(source) = &mut self.work {
            source.sent = self.position;
        }
    }

    /// Turns a put whose data has left into its signal. Returns false if there is none to give.
    pub fn turn_into_signal(&mut self) -> bool {
        let Some(signal) = self.signal.take() else { return false };
        self.remote = signal.remote.0;
        self.segments = signal.word;
        self.work = signal.work;
        self.phase = if self.has_sent { Phase::SignalAfterRequests } else { Phase::Signal };
        self.position = 0;
        self.has_sent = false;
        true
    }

    /// Lets go of the caller's buffers, and returns the token that is to be completed.
    pub fn cancel(&mut self) -> Option<T> {
        let unsent = match &self.work {
            Work::Put(source) => self.position.saturating_sub(source.sent),
            _ => 0,
        };
        self.work = Work::Cancelled { unsent };
        self.results = None;
        self.signal = None;
        self.error = Some(ErrorKind::Cancelled);
        self.is_async = false;
        self.token.take()
    }

    pub fn outcome(&self) -> Outcome {
        let Self { endpoint, length, error, .. } = *self;
        Outcome { key: Key::default(), peer: Some(endpoint), length, error }
    }
}

/// These methods serve asynchronous buffers and offloaded transfers.
impl<B: Buffer, T> Operation<B, T> {
    #[inline(always)]
    fn buffers(&mut self) -> impl Iterator<Item = &mut B> {
        self.work.source().into_iter().chain(&mut self.results)
    }

    #[inline(always)]
    pub fn update_is_async(&mut self) {
        let is_async = self.buffers().any(|buffer| buffer.is_late());
        self.is_async = is_async;
    }

    /// Whether its buffers may be touched. One that waited for a stream may be plain memory now.
    pub fn buffers_are_ready(&mut self) -> bool {
        let are_ready = self.buffers().all(|buffer| buffer.has_begun());
        self.update_is_async();
        are_ready
    }

    /// How many of the next bytes can be read and written now. That is none, or at least `least`.
    pub fn ready_bytes(&mut self, least: usize) -> usize {
        let at = self.position;
        let readable = self.work.source().map_or(usize::MAX, |it| it.readable(at, least));
        let writable = self.results.as_mut().map_or(usize::MAX, |it| it.writable());
        if readable < at + least || writable <= at {
            return 0;
        }
        (readable.min(writable) - at).max(least)
    }

    /// Takes the completion of its RDMA operation. Returns false while that is outstanding.
    pub fn poll_completion(&mut self) -> bool {
        let Some(completion) = &self.completion else { return true };
        let Some(copied) = completion.outcome() else { return false };
        if completion.is_in_doubt() {
            self.offload = Offload::InDoubt;
        } else if copied.is_err() {
            self.offload = Offload::Failed;
        } else if let Some(results) = &mut self.results {
            results.note_written(0..results.length());
        }
        self.completion = None;
        true
    }

    /// Returns `None` while an answer is awaited, or a card or a GPU still uses its buffers.
    pub fn poll_copies(&mut self) -> Option<Result<()>> {
        if self.awaits_answers() || !self.poll_completion() {
            return None;
        }
        self.buffers().map(|buffer| buffer.settle()).collect()
    }
}
