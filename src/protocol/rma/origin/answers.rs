//! Handles a service's answers.

use super::cma::AWAY_CREDIT;
use super::operation::Offload;
use super::queue::Awaited;
use super::remote::{Attachment, Registered, Remote};
use crate::base::{ErrorKind, Handle, PeerId, RawSpan, RawSpanMut};
use crate::memory::{Buffer, Generation, RegionAddress};
use crate::protocol::handled::{Handled, MALFORMED};
use crate::protocol::{Completions, State};
use crate::transport::Verdict;
use crate::wire::frame::Head;
use crate::wire::rkey::Rkey;
use crate::wire::rma::{ACK, DECLINED, GRANT, Grant, REASONS, REFUSED, REPLY, Refusal, VOID};

const UNASKED: &str = "an answer to no request";

/// The request that an answer is for.
#[derive(Clone, Copy)]
struct Answered {
    queue: Handle,
    request: u64,
    is_awaited: bool,
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    #[inline(always)]
    pub(in crate::protocol) fn answer(
        &mut self,
        peer: PeerId,
        head: Head,
        payload: RawSpan,
    ) -> Verdict {
        let handled = self.find_request(peer, head.words).and_then(|answered| match head.kind {
            REPLY if answered.is_awaited => self.reply(answered, payload),
            kind => self.other_answer(answered, kind, payload),
        });
        match handled {
            Err(what) => Verdict::Reject(what),
            // With nothing left to wait for, no answer follows.
            Ok(()) if self.origin.active.is_empty() => Verdict::Enough,
            Ok(()) => Verdict::Continue,
        }
    }

    /// Has `read` put the next bytes of a reply straight where they belong, if that is possible.
    pub(in crate::protocol) fn land_reply(
        &mut self,
        peer: PeerId,
        words: [u64; 2],
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<()> {
        let answered = self.find_request(peer, words).ok().filter(|it| it.is_awaited)?;
        let awaited = self.origin.queues[answered.queue].awaited.front_mut()?;
        if awaited.bytes.len() < most {
            return None;
        }
        let results = self.origin.operations[awaited.operation].results.as_mut()?;
        let at = awaited.bytes.start;
        awaited.bytes.start += read(results.window(at..at + most)?);
        if awaited.bytes.is_empty() {
            self.finish_request(answered.queue, answered.request, None);
        }
        Some(())
    }

    /// Fails unless the answer comes in its turn, and from the queue's service.
    #[inline(always)]
    fn find_request(&mut self, peer: PeerId, [request, is_away]: [u64; 2]) -> Handled<Answered> {
        let id = self.peers[peer].rma.queue.ok_or(UNASKED)?;
        let queue =
            self.origin.queues.get_mut(id).filter(|it| it.service == peer).ok_or(UNASKED)?;
        let next_awaited = queue.awaited.front().map(|awaited| awaited.request);
        if request <= queue.done || request > next_awaited.unwrap_or(queue.sent) {
            return Err(UNASKED);
        }
        queue.away_credit = if is_away != 0 { AWAY_CREDIT } else { 0 };
        Ok(Answered { queue: id, request, is_awaited: next_awaited == Some(request) })
    }

    /// Notes that a request and all before it are done.
    #[inline(always)]
    fn finish_request(&mut self, id: Handle, request: u64, error: Option<ErrorKind>) {
        let queue = &mut self.origin.queues[id];
        queue.done = request;
        if queue.timer.is_due(request) {
            // There is no clock here, so the timer is stopped when the queue next makes progress.
            self.peers.enlist(queue.service);
        }
        match queue.awaited.front().filter(|awaited| awaited.request == request) {
            Some(&Awaited { operation, .. }) => {
                queue.awaited.pop_front();
                self.release_operation(id, operation, error);
            }
            None => queue.failure = queue.failure.or(error),
        }
        self.complete_flushes(id);
    }

    #[inline(always)]
    fn reply(&mut self, answered: Answered, data: RawSpan) -> Handled {
        let awaited = self.origin.queues[answered.queue].awaited.front_mut().ok_or(UNASKED)?;
        if !(1..=awaited.bytes.len()).contains(&data.len()) {
            return Err(UNASKED);
        }
        let operation = &mut self.origin.operations[awaited.operation];
        if operation.error.is_none()
            && let Some(results) = &mut operation.results
            && results.write(awaited.bytes.start, data).is_err()
        {
            operation.error = Some(ErrorKind::Packing);
        }
        awaited.bytes.start += data.len();
        if awaited.bytes.is_empty() {
            self.finish_request(answered.queue, answered.request, None);
        }
        Ok(())
    }

    #[inline(never)]
    fn other_answer(&mut self, answered: Answered, kind: u8, payload: RawSpan) -> Handled {
        let origin = &mut self.origin;
        let queue = &mut origin.queues[answered.queue];
        // This is the operation of an awaited request that expects no data.
        let operation = match queue.awaited.front() {
            Some(awaited) if answered.is_awaited && awaited.bytes.is_empty() => {
                Some(&mut origin.operations[awaited.operation])
            }
            _ => None,
        };
        let is_asked = |remote: &Handle| {
            origin.remotes.get(*remote).is_some_and(|it| it.attachment == Attachment::Asked)
        };
        let attaching = operation.as_ref().map(|operation| operation.remote).filter(is_asked);
        match (kind, operation, attaching) {
            (ACK, _, _) if !answered.is_awaited => {}
            (ACK, Some(_), None) => {}
            (DECLINED, Some(operation), None) if operation.offload == Offload::Requested => {
                operation.offload = Offload::Failed;
            }
            (DECLINED, Some(_), None) => {
                if let Some(assisted) = &mut queue.assisted {
                    assisted.total = assisted.own;
                }
                queue.can_assist &= queue.away_credit > 0;
                queue.timer.discard(answered.request);
            }
            (GRANT, _, Some(remote)) => {
                let is_local = self.peers[queue.service].endpoint.costs().shares_memory;
                take_grant(&mut origin.remotes[remote], payload, is_local);
            }
            (VOID, ..) => return Ok(()),
            (REFUSED, ..) => {
                return self.refused(answered, payload.load().ok_or(MALFORMED)?, attaching);
            }
            _ => return Err(UNASKED),
        }
        self.finish_request(answered.queue, answered.request, None);
        Ok(())
    }

    /// `attaching` is the remote that the request asked about, if it was an `ATTACH`.
    #[cold]
    fn refused(
        &mut self,
        Answered { queue: id, request: last, .. }: Answered,
        refusal: Refusal,
        attaching: Option<Handle>,
    ) -> Handled {
        let reason = *REASONS.get(usize::from(refusal.reason)).ok_or(MALFORMED)?;
        let first = last.saturating_sub(refusal.earlier.get());
        if first <= self.origin.queues[id].done {
            return Err(UNASKED);
        } else if reason == ErrorKind::StaleKey {
            let remotes = &mut self.origin.remotes;
            let is_named = |it: &&mut Remote<R>| it.queue == id && it.rkey.0 == refusal.rkey.get();
            remotes.values_mut().filter(is_named).for_each(Remote::mark_stale);
            if let Some(remote) = attaching {
                remotes[remote].mark_stale();
            }
        } else if attaching.is_some() {
            return Err("a refusal of a region that it has");
        }
        // Each flush hears of the requests before it, and of no others.
        self.finish_request(id, first - 1, None);
        while let Some(request) = self.origin.queues[id].flushes.iter().map(|it| it.request).min()
            && request < last
        {
            self.finish_request(id, request, Some(reason));
        }
        self.finish_request(id, last, Some(reason));
        Ok(())
    }
}

/// Notes the ways to a region that the payload of a `GRANT` tells of.
fn take_grant<R>(remote: &mut Remote<R>, payload: RawSpan, is_local: bool) {
    let mut is_shared = false;
    if let Some(rkey) = payload.load::<Rkey>() {
        remote.registered = Some(Box::new(Registered { rkey, liveness: None }));
        if !is_local {
            remote.attachment = Attachment::Direct;
            return;
        }
        is_shared = remote.is_device;
    } else if let Some(grant) = payload.load::<Grant>()
        // The packed rkey's length bounds direct copies, and anyone can edit that. A remote with a
        // false length is left to requests, which the target checks.
        && grant.length.get() == remote.info.length as u64
        && !remote.is_device
    {
        let address = grant.generation_address.get();
        let generation = Generation { address, value: grant.generation };
        remote.address = Some(RegionAddress { start: grant.start.get(), generation });
        is_shared = grant.is_shared != 0;
    }
    if is_shared {
        remote.attachment = Attachment::Shared;
    } else {
        remote.attach(None);
    }
}
