//! Offloads a whole operation: as RDMA, or as a copy between two GPUs on one host.
//!
//! RDMA needs nothing of the target. Between GPUs the destination's process copies, so a get reads
//! through the region's rkey, and a put sends the target an rkey of its data. An offloaded
//! operation that fails starts again by requests, and those find out why.

use super::issue::{Issue, Step};
use super::operation::{Offload, Operands, Phase, Work};
use super::remote::Registered;
use crate::base::{Blocks, Element, Operator, Update};
use crate::endpoint::Platform;
use crate::protocol::rma::segments::Segments;
use crate::transport::{PostStatus, RemoteCompletion, RemoteOp, SharedMemory};
use crate::wire::rma::{MOST_SEGMENTS, PUT_RKEY, StridedSegment};
use zerocopy::IntoBytes;

/// Returns the RDMA atomic that does an AMO, if there is one.
fn rdma_atomic(update: Update, operands: [u8; 16]) -> Option<RemoteOp> {
    let [operand, expected]: [u64; 2] = zerocopy::transmute!(operands);
    match update.operator() {
        _ if !matches!(update.element(), Element::Int64 | Element::Uint64) => None,
        Operator::Add => Some(RemoteOp::Add(operand)),
        Operator::Read => Some(RemoteOp::Add(0)),
        Operator::CompareSwap => Some(RemoteOp::CompareSwap { expected, new: operand }),
        _ => None,
    }
}

impl<P: Platform, T> Issue<'_, P, T> {
    pub fn offload(&mut self) -> Option<Step> {
        let operation = &*self.operation;
        if operation.offload != Offload::Untried
            || operation.has_sent
            || operation.phase != Phase::Data
        {
            return None;
        }
        let mut segments = operation.segments.clone();
        let blocks = segments.take_blocks(MOST_SEGMENTS);
        let offload = if segments.left() > 0 {
            Offload::Over
        } else if operation.is_async && self.remote.is_device && self.costs.shares_memory {
            self.copy_between_gpus(&blocks)
        } else {
            self.post(&blocks)
        };
        self.operation.offload = offload;
        (offload != Offload::Over).then_some(Step::moved_if(offload.is_under_way()))
    }

    /// Returns `Untried` if there is no room now.
    fn copy_between_gpus(&mut self, blocks: &[Blocks]) -> Offload {
        let operation = &mut *self.operation;
        if let Work::Put(source) = &operation.work
            && let Some((rkey, _)) = self.path.register_buffer(&source.buffer)
        {
            let segments: Vec<StridedSegment> = blocks.iter().map(|&it| it.into()).collect();
            let payload = [rkey.as_bytes(), segments.as_bytes()].concat();
            let is_sent = self.send_awaited(self.head(PUT_RKEY, 0), &payload);
            return if is_sent { Offload::Requested } else { Offload::Untried };
        } else if let (Work::Get, Some(results)) = (&operation.work, &mut operation.results)
            && let Some(Registered { rkey, liveness: Some(_) }) = self.remote.registered.as_deref()
            && self.path.transports.local.import(self.queue.service, results, rkey, blocks)
        {
            return Offload::Reading;
        }
        Offload::Over
    }

    /// Returns `Untried` if there is no room now.
    fn post(&mut self, blocks: &[Blocks]) -> Offload {
        let (operation, queue) = (&mut *self.operation, &mut *self.queue);
        let has_failed = |amo: &RemoteCompletion| amo.outcome().is_some_and(|it| it.is_err());
        let (op, buffer) = match &mut operation.work {
            Work::Put(source) => (Some(RemoteOp::Write), Some(&mut source.buffer)),
            Work::Get => (Some(RemoteOp::Read), operation.results.as_mut()),
            // An RDMA atomic must not overtake an AMO that went by request, or one that has failed
            // and so will. Atomics fail in order, so the last one tells.
            Work::Amo(update, Operands::Inline(operands))
                if queue.done == queue.sent && !queue.last_amo.as_ref().is_some_and(has_failed) =>
            {
                (rdma_atomic(*update, *operands), operation.results.as_mut())
            }
            _ => (None, None),
        };
        let (Some(op), Some(registered)) = (op, &self.remote.registered) else {
            return Offload::Over;
        };
        match self.path.post(op, buffer, &registered.rkey, blocks) {
            PostStatus::Pending(completion) => {
                let length = operation.segments.left() as u64;
                match op {
                    RemoteOp::Read => self.counters.bytes_read += length,
                    RemoteOp::Write => self.counters.bytes_written += length,
                    _ => queue.last_amo = Some(completion.clone()),
                }
                operation.completion = Some(completion);
                Offload::Posted
            }
            PostStatus::Retry => Offload::Untried,
            PostStatus::Unsupported => Offload::Over,
        }
    }

    /// An offloaded operation has been issued, unless a signal must wait for its data.
    pub fn after_offload(&mut self) -> Step {
        let operation = &mut *self.operation;
        if operation.signal.is_none() {
            return Step::Issued;
        } else if operation.awaits_answers() || !operation.poll_completion() {
            return Step::Waits;
        } else if operation.offload != Offload::Failed {
            operation.segments = Segments::default();
            operation.offload = Offload::Over;
        }
        Step::Moved
    }
}
