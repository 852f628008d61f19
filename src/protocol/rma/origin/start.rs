//! The general form of each operation, which checks it and puts it in its ordering queue.

use super::immediate::TryMode::MappedOrRequest;
use super::issue::Step;
use super::operation::{Location, Operands, Operation, PendingSignal, Signal, Work};
use super::queue::Entry;
use super::remote::RemoteId;
use crate::base::{Element, Error, Handle, Operator, Result, Rights, SPARSE_LENGTH, Shape, Update};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::rma::segments::Segments;
use crate::protocol::source::Source;
use crate::protocol::{Completions, Engine, OperationId, Started};
use crate::wire::rma::LONGEST_REQUEST;

/// An AMO of this length fits one frame of any transport.
const SURELY_ONE_AMO: usize = 2 << 10;

/// Whether both sides of an operation are contiguous host memory, as the `try_` forms demand.
#[inline(always)]
fn is_plain(at: Location, data: &impl Buffer) -> bool {
    matches!(at.shape, Shape::Contiguous) && data.address().is_some()
}

/// Without a token, a pending operation completes unseen, and the next flush reports its failure.
impl<P: Platform, C: Completions> Engine<P, C> {
    #[inline(always)]
    pub fn put(
        &mut self,
        at: Location,
        mut data: P::Buffer,
        signal: Option<Signal>,
        token: Option<C::Token>,
    ) -> Result<Started> {
        if signal.is_none()
            && is_plain(at, &data)
            && let Some(outcome) = self.try_put(at.remote, at.offset, &mut data, MappedOrRequest)
        {
            return Ok(Started::Done(outcome));
        }
        self.start(at, data.length(), Work::Put(Source::new(data)), None, signal, token)
    }

    #[inline(always)]
    pub fn get(
        &mut self,
        at: Location,
        data: P::Buffer,
        token: Option<C::Token>,
    ) -> Result<Started> {
        let tried = match is_plain(at, &data) {
            true => self.try_get(at.remote, at.offset, data, MappedOrRequest, token),
            false => Err(data),
        };
        tried.or_else(|data| self.start(at, data.length(), Work::Get, Some(data), None, token))
    }

    /// Updates one element. `operands` holds the operand, with any expected value right behind it.
    /// The result is host memory.
    #[inline(always)]
    pub fn atomic(
        &mut self,
        (remote, offset): (RemoteId, u64),
        update: Update,
        operands: [u8; 16],
        result: Option<P::Buffer>,
        token: Option<C::Token>,
    ) -> Result<Started> {
        let tried =
            self.try_atomic(remote, offset, update, &operands, result, MappedOrRequest, token);
        tried.or_else(|result| {
            let size = update.simple()?.element().size();
            if result.as_ref().is_some_and(|result| result.length() != size) {
                return Err(Error::invalid("the result is not of the element's size"));
            }
            let work = Work::Amo(update, Operands::Inline(operands));
            self.start((remote, offset).into(), size, work, result, None, token)
        })
    }

    /// Updates each element, atomically by itself.
    pub fn accumulate(
        &mut self,
        at: Location,
        update: Update,
        operands: Option<P::Buffer>,
        results: Option<P::Buffer>,
        token: Option<C::Token>,
    ) -> Result<Started> {
        let wanted = results.as_ref().map(Buffer::length);
        let length = match (update.operator(), operands.as_ref().map(Buffer::length)) {
            (Operator::CompareSwap, _) => Err("compare-and-swap is for single elements alone"),
            (Operator::Read, _) => wanted.ok_or("a read needs a place for its results"),
            (_, Some(given)) if wanted.is_none_or(|wanted| wanted == given) => Ok(given),
            _ => Err("the operands are missing, or differ in length from the results"),
        };
        let work = Work::Amo(update, operands.map_or(Operands::Inline([0; 16]), Operands::Array));
        self.start(at, length.map_err(Error::invalid)?, work, results, None, token)
    }

    /// Asks the target whether a region can be mapped, unless that is known.
    pub fn attach(&mut self, remote: RemoteId) -> Result<()> {
        self.start((remote, 0).into(), 0, Work::Attach, None, None, None).map(drop)
    }

    /// Checks the signal of a put whose region has this ordering queue.
    fn check_signal(&self, signal: Signal, queue: Handle) -> Result<PendingSignal<P::Buffer>> {
        let Signal { remote, offset, operator, value } = signal;
        let in_signal = |error: Error| error.within("the signal");
        let region = self.usable(remote, Rights::ATOMIC).map_err(in_signal)?;
        if region.queue != queue {
            return Err(Error::invalid("the signal's region has another owner than the data's"));
        } else if matches!(operator, Operator::Read | Operator::CompareSwap) {
            return Err(Error::invalid("a signal can neither read nor compare"));
        }
        let word = Segments::run(offset, 8, region.info.length).map_err(in_signal)?;
        let operands = Operands::Inline(zerocopy::transmute!([value, 0]));
        let work = Work::Amo(Update::new(operator, Element::Uint64)?, operands);
        Ok(PendingSignal { remote, word, work })
    }

    /// Checks and records an operation on `length` bytes.
    #[inline(never)]
    fn start(
        &mut self,
        at: Location,
        length: usize,
        work: Work<P::Buffer>,
        results: Option<P::Buffer>,
        signal: Option<Signal>,
        token: Option<C::Token>,
    ) -> Result<Started> {
        let is_contiguous = matches!(at.shape, Shape::Contiguous);
        let (needed, may_write_in_parts) = match work {
            Work::Put(_) => (Rights::WRITE, !is_contiguous || length > LONGEST_REQUEST),
            Work::Amo(..) => {
                (Rights::ATOMIC, !is_contiguous || length > SURELY_ONE_AMO || work.grain() > 1)
            }
            Work::Get => (Rights::READ, false),
            _ => (Rights::NONE, false),
        };
        let remote = self.usable(at.remote, needed)?;
        let segments = Segments::new(at.offset, at.shape, length, remote.info.length)?;
        if matches!(work, Work::Amo(update, _) if !update.divides(length, segments.length_bits)) {
            return Err(Error::invalid("a run of the location holds a part of an element"));
        }
        let (id, endpoint) = (remote.queue, remote.endpoint);
        let mut operation = Operation::new(at.remote, endpoint, work, length, token);
        if let Some(signal) = signal {
            operation.signal = Some(Box::new(self.check_signal(signal, id)?));
        }
        if may_write_in_parts && remote.info.length == SPARSE_LENGTH {
            operation.unchecked = Some(Box::new(segments.clone()));
        }
        operation.segments = segments;
        operation.results = results;
        operation.update_is_async();
        if remote.mapped.is_none() {
            self.open(self.state.origin.queues[id].service)?;
        }
        if needed != Rights::NONE {
            self.state.peers[endpoint].traffic.accesses.add(length);
            self.order_operation(at.remote, needed);
        }
        let handle = self.state.origin.operations.push(operation);
        Ok(self.issue_or_enqueue(id, handle))
    }

    #[inline(always)]
    fn issue_or_enqueue(&mut self, id: Handle, handle: Handle) -> Started {
        let is_first = self.state.origin.queues[id].waiting.is_empty();
        let is_issued = is_first && self.issue(id, handle) == Step::Issued;
        let origin = &mut self.state.origin;
        let queue = &mut origin.queues[id];
        let mut started = Started::Pending(OperationId::Matched);
        if !is_issued {
            queue.waiting.push_back(Entry::Operation(handle));
            if queue.waiting.len() > origin.backlog_limit {
                origin.overfull = Some(id);
            }
        } else if origin.operations[handle].awaits_answers() {
            origin.operations[handle].references -= 1;
        } else {
            started = Started::Done(origin.operations.remove(handle.slot()).outcome());
        }
        if queue.has_work() {
            self.state.peers.enlist(queue.service);
        }
        self.state.origin.update_active(id);
        if !is_issued {
            // A caller that only starts operations would otherwise pile them all up.
            self.progress();
        }
        started
    }

    /// Whether the last operation found its ordering queue full. The caller should then make
    /// progress until [`Self::excess_backlog`] returns `None`.
    #[inline(always)]
    pub fn is_overfull(&self) -> bool {
        self.state.origin.overfull.is_some()
    }

    /// Returns the length of that queue, unless it is down to half of the limit.
    pub fn excess_backlog(&mut self) -> Option<usize> {
        let origin = &mut self.state.origin;
        let backlog = origin.queues.get(origin.overfull?).map_or(0, |queue| queue.waiting.len());
        if backlog > origin.backlog_limit / 2 {
            return Some(backlog);
        }
        origin.overfull = None;
        None
    }

    /// Doubles the limit, for a queue that does not move, and returns the new one.
    pub fn raise_backlog_limit(&mut self) -> usize {
        let origin = &mut self.state.origin;
        origin.overfull = None;
        origin.backlog_limit *= 2;
        origin.backlog_limit
    }
}
