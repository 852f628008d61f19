//! The `try_` form of each operation, which its general form calls first.
//!
//! It serves a short, contiguous operation that has nothing to wait for: by loads and stores where
//! the region is mapped, and otherwise by one request. When it declines it has changed nothing, and
//! the general form finds the reason. Its buffers are host memory, so copying them cannot fail.

use super::issue::SHORTEST_ASSISTED;
use super::operation::{Operation, Work};
use super::remote::{Attachment, RemoteId};
use crate::base::{Handle, Key, Outcome, PeerId, Rights, Update};
use crate::endpoint::Platform;
use crate::memory::{Buffer, Region};
use crate::protocol::{Completions, Engine, OperationId, Started};
use crate::transport::Local;
use crate::wire::frame::Head;
use crate::wire::rma::{AMO, AmoHeader, GET, PUT};
use std::sync::atomic::{Ordering::SeqCst, fence};
use zerocopy::IntoBytes;

/// How far a `try_` function may go. Callers pass a constant, so the rest compiles to nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TryMode {
    /// Use loads and stores alone, so that an operation that starts is also complete and in effect.
    MappedOnly,
    MappedOrRequest,
}

/// The bytes that an operation takes, and the right that it needs.
#[derive(Clone, Copy)]
struct Extent {
    remote: RemoteId,
    offset: u64,
    length: usize,
    right: Rights,
}

/// Where a request has gone.
#[derive(Clone, Copy)]
struct Sent {
    queue: Handle,
    endpoint: PeerId,
}

/// Returns the outcome of an operation on `length` bytes that has succeeded.
#[inline(always)]
pub fn success(peer: PeerId, length: usize) -> Outcome {
    Outcome { key: Key::default(), peer: Some(peer), length, error: None }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// A put that succeeds here is complete.
    #[inline(always)]
    pub fn try_put(
        &mut self,
        remote: RemoteId,
        offset: u64,
        data: &mut impl Buffer,
        mode: TryMode,
    ) -> Option<Outcome> {
        let length = data.length();
        let extent = Extent { remote, offset, length, right: Rights::WRITE };
        let stored = self.in_mapping(
            extent,
            #[inline(always)]
            |region| data.read(0, region.window(offset as usize, length)?).ok(),
        );
        if stored.is_some() || mode == TryMode::MappedOnly {
            return stored;
        }
        let fill = |payload: &mut [u8]| data.read(0, payload.into()).ok();
        self.by_request(extent, PUT, length, fill).map(|sent| success(sent.endpoint, length))
    }

    /// Gives the buffer back if it declines. The token is used only if the get is left pending.
    #[inline(always)]
    pub fn try_get<B: Buffer + Into<P::Buffer>>(
        &mut self,
        remote: RemoteId,
        offset: u64,
        mut data: B,
        mode: TryMode,
        token: Option<C::Token>,
    ) -> Result<Started, B> {
        let length = data.length();
        let extent = Extent { remote, offset, length, right: Rights::READ };
        let loaded = self.in_mapping(
            extent,
            #[inline(always)]
            |region| data.write(0, region.view(offset as usize, length)?).ok(),
        );
        if let Some(outcome) = loaded {
            return Ok(Started::Done(outcome));
        } else if mode == TryMode::MappedOnly {
            return Err(data);
        }
        let fill = |payload: &mut [u8]| (length as u64).to_le_bytes().write_to(payload).ok();
        match self.by_request(extent, GET, 8, fill) {
            Some(sent) => Ok(self.await_reply(remote, sent, data.into(), token)),
            None => Err(data),
        }
    }

    /// Takes the arguments of [`Self::atomic`], and gives the result buffer back if it declines.
    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    pub fn try_atomic<B: Buffer + Into<P::Buffer>>(
        &mut self,
        remote: RemoteId,
        offset: u64,
        update: Update,
        operands: &[u8; 16],
        mut result: Option<B>,
        mode: TryMode,
        token: Option<C::Token>,
    ) -> Result<Started, Option<B>> {
        let length = update.element().size();
        if update.element().is_compound() || result.as_ref().is_some_and(|it| it.length() != length)
        {
            return Err(result);
        }
        let extent = Extent { remote, offset, length, right: Rights::ATOMIC };
        let applied = self.in_mapping(
            extent,
            #[inline(always)]
            |region| {
                let mut old = [0; 8];
                region.can_update(offset as usize, update).then_some(())?;
                region.update((offset as usize, length), update, operands, &mut old)?;
                // With a constant length the copy takes no call.
                let _ = match &mut result {
                    Some(result) if length == 8 => result.write(0, (&old).into()),
                    Some(result) => result.write(0, (&old[..length]).into()),
                    None => Ok(()),
                };
                Some(())
            },
        );
        if let Some(outcome) = applied {
            return Ok(Started::Done(outcome));
        } else if mode == TryMode::MappedOnly {
            return Err(result);
        }
        const HEADER: usize = size_of::<AmoHeader>();
        let is_alone = (result.is_some() && self.state.origin.active.is_empty()).into();
        let header = AmoHeader { is_alone, ..AmoHeader::new(update, result.is_some()) };
        let sent = self.by_request(extent, AMO, HEADER + operands.len(), |payload| {
            payload[..HEADER].copy_from_slice(header.as_bytes());
            payload[HEADER..].copy_from_slice(operands);
            Some(())
        });
        match (sent, result) {
            (Some(sent), Some(result)) => Ok(self.await_reply(remote, sent, result.into(), token)),
            (Some(sent), None) => Ok(Started::Done(success(sent.endpoint, length))),
            (None, result) => Err(result),
        }
    }

    /// Returns true if a flush has nothing to wait for or to report, and so is complete.
    #[inline(always)]
    pub fn try_flush(&mut self, endpoint: Option<PeerId>) -> bool {
        let is_complete = self.state.origin.active.is_empty()
            && endpoint.is_none_or(|endpoint| self.is_target_running(endpoint) == Some(true));
        if is_complete {
            // Stores to mapped memory have taken effect once they have left this processor.
            fence(SeqCst);
        }
        is_complete
    }

    /// Whether an endpoint's process runs, where that is known without polling.
    #[inline(always)]
    pub(super) fn is_target_running(&self, endpoint: PeerId) -> Option<bool> {
        match self.state.peers.get(endpoint)?.rma.service? {
            own if own == endpoint => Some(true),
            service => self.transports.local.is_running(service),
        }
    }

    /// Runs `apply` on the region if that is mapped, and no earlier operation is outstanding.
    #[inline(always)]
    fn in_mapping(
        &mut self,
        extent: Extent,
        apply: impl FnOnce(&mut P::Region) -> Option<()>,
    ) -> Option<Outcome> {
        let origin = &mut self.state.origin;
        let remote = origin.remotes.get_mut(extent.remote.0)?;
        if extent.length >= SHORTEST_ASSISTED
            || !remote.allows(extent.right)
            || !origin.active.is_empty()
        {
            return None;
        }
        apply(remote.mapped.as_mut().filter(|region| region.is_live())?)?;
        self.state.peers[remote.endpoint].traffic.accesses.add(extent.length);
        Some(success(remote.endpoint, extent.length))
    }

    /// Sends one request, whose payload `fill` writes, if requests are the way to the region.
    #[inline(always)]
    fn by_request(
        &mut self,
        Extent { remote, offset, length, right }: Extent,
        kind: u8,
        payload: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<()>,
    ) -> Option<Sent> {
        self.order_operation(remote, right);
        let origin = &mut self.state.origin;
        let remote = origin.remotes.get(remote.0)?;
        if remote.attachment != Attachment::Requests
            || !remote.allows(right)
            || !(1..SHORTEST_ASSISTED).contains(&length)
            || offset.checked_add(length as u64)? > remote.info.length as u64
        {
            return None;
        }
        let sent = Sent { queue: remote.queue, endpoint: remote.endpoint };
        let queue = &mut origin.queues[sent.queue];
        let would_copy = kind != AMO && (queue.away_credit > 0 || self.state.always_single_copy);
        if would_copy && remote.address.is_some() || !queue.waiting.is_empty() || !queue.may_await()
        {
            return None;
        }
        let head = Head { kind, words: [remote.rkey.0, offset] };
        let mut path =
            self.transports.path(queue.service, &mut self.state.peers[queue.service].endpoint);
        if !path.send(payload, |into| fill(into).map(|()| head)) {
            return None;
        }
        queue.sent += 1;
        if kind == GET {
            queue.last_deferred = queue.sent;
        }
        self.state.peers[sent.endpoint].traffic.accesses.add(length);
        origin.update_active(sent.queue);
        Some(sent)
    }

    /// Records an operation whose only request has just left, and which waits for the reply.
    #[inline(always)]
    fn await_reply(
        &mut self,
        remote: RemoteId,
        sent: Sent,
        results: P::Buffer,
        token: Option<C::Token>,
    ) -> Started {
        let (origin, length) = (&mut self.state.origin, results.length());
        let mut operation = Operation::new(remote, sent.endpoint, Work::Get, length, token);
        operation.results = Some(results);
        let handle = origin.operations.push(operation);
        origin.queues[sent.queue].await_last(handle, 0..length);
        Started::Pending(OperationId::Matched)
    }
}
