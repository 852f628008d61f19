//! The order of the accesses to one target: queueing, fences and flushes.
//!
//! Accesses start in the order given. Requests take effect in that order too, except that a get may
//! read late, and a device may do any late. So a fence has only to wait for those, and to keep loads, stores and direct copies
//! from overtaking the requests before it.

use super::Origin;
use super::copies::{Share, Timed};
use super::launch::Step;
use super::peer_state::PeerState;
use crate::base::{Error, ErrorKind, Handle, Key, Outcome, PeerId, Result};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::protocol::tuning::Tuner;
use crate::protocol::{Engine, OperationId, Started, State};
use crate::transport::Local;
use crate::wire::access::Row;
use std::collections::VecDeque;
use std::sync::atomic::{Ordering::SeqCst, fence};

/// How many entries may wait in a lane before its caller is held back. They take about 1 MiB.
pub const MOST_BACKLOG: usize = 4096;

#[derive(Clone, Copy)]
pub enum Entry {
    Access(Handle),
    Fence,
    Flush(Handle),
    /// Of a remote region.
    Close(Handle),
}

impl Entry {
    pub fn access(self) -> Option<Handle> {
        if let Self::Access(access) = self { Some(access) } else { None }
    }
}

/// A request that wants a reply, or with no bytes a grant or an acknowledgement.
pub struct Awaited {
    pub number: u64,
    pub access: Handle,
    /// The bytes of the access's results that are still to come.
    pub bytes: std::ops::Range<usize>,
}

pub struct Lane {
    pub service: PeerId,
    /// What errors call the target.
    pub endpoint: PeerId,
    /// What has not left entirely. Only the first may have begun.
    pub waiting: VecDeque<Entry>,
    /// The rows of its next request, once they are cut, and their bytes.
    pub segment: (Vec<Row>, usize),
    pub awaited: VecDeque<Awaited>,
    /// Accesses with late data or a flight that have left. Each holds one of its parts.
    pub landings: VecDeque<Handle>,
    /// Whether one of them may be an update, which no request may overtake.
    pub has_updates_in_flight: bool,
    /// Each with the request that it waits for.
    flushes: Vec<(u64, Handle)>,
    /// The numbers of the last request sent, of the last known to be done, and of the last that
    /// nothing may overtake.
    pub sent: u64,
    pub done: u64,
    pub fenced: u64,
    /// Or any request on a device's region.
    pub last_get: u64,
    /// How much may be copied directly before a request asks again whether the target is away.
    pub away_credit: usize,
    /// The copy that the target is helping with; and false once it has failed to.
    pub share: Option<Share>,
    pub can_share: bool,
    pub timed: VecDeque<Timed>,
    pub mapped_tuner: Option<Box<Tuner>>,
    /// For the next flush: what went wrong with an access that could not tell its caller.
    pub failure: Option<ErrorKind>,
    /// Why its service is to be cut off: its last endpoint is lost, or closed with accesses pending.
    pub closure: Option<Error>,
    pub is_lost: bool,
    pub was_cancelled: bool,
    /// Its place among the unsettled.
    listed: Option<usize>,
}

impl Lane {
    pub fn new(service: PeerId) -> Self {
        Self {
            service,
            endpoint: service,
            waiting: VecDeque::new(),
            segment: (Vec::new(), 0),
            awaited: VecDeque::new(),
            landings: VecDeque::new(),
            has_updates_in_flight: false,
            flushes: Vec::new(),
            sent: 0,
            done: 0,
            fenced: 0,
            last_get: 0,
            away_credit: 0,
            share: None,
            can_share: true,
            timed: VecDeque::new(),
            mapped_tuner: None,
            failure: None,
            closure: None,
            is_lost: false,
            was_cancelled: false,
            listed: None,
        }
    }

    /// The earliest request that a flush waits for.
    pub fn next_flush(&self) -> Option<u64> {
        self.flushes.iter().map(|flush| flush.0).min()
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.waiting.len() | self.landings.len() != 0
    }

    pub fn is_idle(&self) -> bool {
        !self.has_work() && self.done == self.sent
    }
}

pub struct Flush<T> {
    /// A message fence has none, and leaves failures to the next flush.
    token: Option<T>,
    /// Whether it waits only until the origin's buffers are free.
    local: bool,
    /// The lanes that it waits for.
    left: usize,
    outcome: Outcome,
}

impl<B, R, T> Origin<B, R, T> {
    /// Keeps the list of unsettled lanes true, and drops a lost lane that has no more to say.
    #[inline(always)]
    pub(super) fn review(&mut self, id: Handle) {
        let lane = &mut self.lanes[id];
        let (settled, is_lost) = (lane.is_idle() && lane.failure.is_none(), lane.is_lost);
        if !settled && lane.listed.is_none() {
            lane.listed = Some(self.unsettled.len());
            self.unsettled.push(id);
        } else if let Some(at) = lane.listed.take_if(|_| settled) {
            self.unsettled.swap_remove(at);
            if let Some(&moved) = self.unsettled.get(at) {
                self.lanes[moved].listed = Some(at);
            }
        }
        if settled && is_lost {
            self.lanes.take(id);
        }
    }

    /// Whether something has yet to leave for this service.
    pub fn has_work(&self, peer: &PeerState, service: PeerId) -> bool {
        let lane = peer.lane.and_then(|id| self.lanes.get(id));
        lane.is_some_and(|lane| lane.service == service && lane.has_work())
    }
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// Completes the flushes that the lane no longer holds up.
    #[inline(always)]
    pub(super) fn settle(&mut self, id: Handle) {
        let Origin { lanes, flushes, .. } = &mut self.origin;
        let lane = &mut lanes[id];
        let mut at = 0;
        while let Some(&(number, handle)) = lane.flushes.get(at) {
            if number > lane.done {
                at += 1;
                continue;
            }
            lane.flushes.swap_remove(at);
            // A flush that was cancelled leaves its handle behind.
            let Some(flush) = flushes.get_mut(handle) else { continue };
            let reports = flush.token.is_some() && flush.outcome.error.is_none();
            if let Some(error) = lane.failure.take_if(|_| reports) {
                (flush.outcome.peer, flush.outcome.error) = (Some(lane.endpoint), Some(error));
            }
            flush.left -= 1;
            if flush.left == 0
                && let Flush { token: Some(token), outcome, .. } = flushes.remove(handle.slot())
            {
                self.completions.complete(token, outcome);
            }
        }
        self.origin.review(id);
    }

    /// Deals with an entry that has come to the front, unless it must wait. It is no access.
    pub(super) fn pass(&mut self, id: Handle, entry: Entry) -> bool {
        let lane = &mut self.origin.lanes[id];
        match entry {
            _ if !lane.landings.is_empty() => return false,
            Entry::Fence if lane.done >= lane.last_get => lane.fenced = lane.sent,
            Entry::Fence | Entry::Access(_) => return false,
            Entry::Close(remote) => drop(self.origin.remotes.take(remote)),
            Entry::Flush(flush) => {
                let local = self.origin.flushes.get(flush).is_some_and(|flush| flush.local);
                let last_awaited = lane.awaited.back().map_or(0, |awaited| awaited.number);
                lane.flushes.push((if local { last_awaited } else { lane.sent }, flush));
            }
        }
        true
    }

    fn enqueue(&mut self, id: Handle, entry: Entry) {
        if !(self.origin.lanes[id].waiting.is_empty() && self.pass(id, entry)) {
            let lane = &mut self.origin.lanes[id];
            if !matches!((entry, lane.waiting.back()), (Entry::Fence, Some(Entry::Fence))) {
                lane.waiting.push_back(entry);
            }
            self.peers.enlist(lane.service);
        }
        self.settle(id);
    }

    pub(in crate::protocol) fn cancel_flush(&mut self, handle: Handle) {
        if let Some(Flush { token: Some(token), outcome, .. }) = self.origin.flushes.take(handle) {
            let error = outcome.error.or(Some(ErrorKind::Cancelled));
            self.completions.complete(token, Outcome { error, ..outcome });
        }
    }

    /// Calls `each` with the unsettled lanes: an endpoint's, or all.
    #[inline(always)]
    fn for_lanes(&mut self, endpoint: Option<PeerId>, mut each: impl FnMut(&mut Self, Handle)) {
        let Some(endpoint) = endpoint else {
            // From the back, since a lane may leave the list.
            return (0..self.origin.unsettled.len())
                .rev()
                .for_each(|at| each(self, self.origin.unsettled[at]));
        };
        let is_listed =
            |&id: &Handle| self.origin.lanes.get(id).is_some_and(|lane| lane.listed.is_some());
        if let Some(id) = self.peers[endpoint].rma.lane.filter(is_listed) {
            each(self, id);
        }
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Why a peer is to be cut off, if it is a service that no endpoint needs any more.
    pub(in crate::protocol) fn closure(&self, peer: PeerId) -> Option<Error> {
        let lane = self.state.origin.lanes.get(self.state.peers[peer].rma.lane?)?;
        lane.closure.clone().filter(|_| lane.service == peer)
    }

    /// Starts what waits in a service's lane. True if anything moved.
    #[inline(always)]
    pub(in crate::protocol) fn progress_rma(&mut self, service: PeerId) -> bool {
        self.state.peers[service].rma.lane.is_some_and(|id| self.advance_lane(id, service))
    }

    #[inline(never)]
    fn advance_lane(&mut self, id: Handle, service: PeerId) -> bool {
        /// Between these, other work gets its turn.
        const MOST_A_TURN: usize = 256;
        if !self.state.origin.has_work(&self.state.peers[service].rma, service) {
            return false;
        }
        let mut moved = !self.state.origin.lanes[id].landings.is_empty() && self.state.land(id);
        for _ in 0..MOST_A_TURN {
            let Some(&entry) = self.state.origin.lanes[id].waiting.front() else { break };
            if let Entry::Access(access) = entry {
                let step = self.launch_access(id, access);
                if step != Step::Left {
                    moved |= step == Step::Moved;
                    break;
                }
                self.state.end_part(id, access, None);
            } else if !self.state.pass(id, entry) {
                break;
            }
            self.state.origin.lanes[id].waiting.pop_front();
            moved = true;
        }
        self.state.settle(id);
        moved
    }

    /// Accesses that start later take effect after those that have started.
    pub fn fence(&mut self, endpoint: Option<PeerId>) -> Result<()> {
        endpoint.map_or(Ok(()), |endpoint| self.state.peers.endpoint(endpoint).map(drop))?;
        fence(SeqCst);
        self.state.for_lanes(endpoint, |state, id| state.enqueue(id, Entry::Fence));
        Ok(())
    }

    /// Whether an endpoint's process runs, where that is known without polling.
    #[inline(always)]
    fn is_target_running(&self, endpoint: PeerId) -> Option<bool> {
        match self.state.peers.get(endpoint)?.rma.service? {
            own if own == endpoint => Some(true),
            service => self.transports.local.is_running(service),
        }
    }

    /// Why a flush that has no access to wait for must fail all the same.
    fn loss_of_target(&self, endpoint: PeerId) -> Option<ErrorKind> {
        let peer = &self.state.peers[endpoint];
        match (peer.rma.lane.map(|id| self.state.origin.lanes.get(id)), peer.endpoint.loss()) {
            (Some(Some(lane)), _) if lane.listed.is_some() => None,
            (_, Some(cause)) => Some(cause.kind()),
            // A lane is dropped once its service is lost.
            (Some(None), _) => Some(peer.trouble.as_ref().map_or(ErrorKind::PeerLost, Error::kind)),
            _ => (self.is_target_running(endpoint) == Some(false)).then_some(ErrorKind::PeerLost),
        }
    }

    /// The fast path of a flush: whether there is nothing to wait for or to report.
    #[inline(always)]
    pub fn try_flush(&mut self, endpoint: Option<PeerId>) -> bool {
        let is_settled = self.state.origin.unsettled.is_empty()
            && endpoint.is_none_or(|endpoint| self.is_target_running(endpoint) == Some(true));
        // Stores to mapped memory are done once they have left this processor.
        is_settled.then(|| fence(SeqCst)).is_some()
    }

    /// Completes when the accesses that have started are done, or if `local` done with their buffers.
    pub fn flush(
        &mut self,
        endpoint: Option<PeerId>,
        local: bool,
        token: C::Token,
    ) -> Result<Started> {
        endpoint.map_or(Ok(()), |endpoint| self.state.peers.endpoint(endpoint).map(drop))?;
        Ok(self.start_flush(endpoint, local, Some(token)))
    }

    pub(super) fn start_flush(
        &mut self,
        endpoint: Option<PeerId>,
        local: bool,
        token: Option<C::Token>,
    ) -> Started {
        let error = endpoint.filter(|_| !local).and_then(|endpoint| self.loss_of_target(endpoint));
        let outcome = Outcome { key: Key::default(), peer: endpoint, length: 0, error };
        if self.try_flush(endpoint) {
            return Started::Done(outcome);
        }
        // The first count keeps it from completing before every lane has it.
        let handle = self.state.origin.flushes.push(Flush { token, local, left: 1, outcome });
        self.state.for_lanes(endpoint, |state, id| {
            if endpoint.is_none() && state.is_abandoned(id) {
                state.origin.lanes[id].failure = None;
                return state.origin.review(id);
            }
            state.origin.flushes[handle].left += 1;
            state.enqueue(id, Entry::Flush(handle));
        });
        fence(SeqCst);
        let flushes = &mut self.state.origin.flushes;
        flushes[handle].left -= 1;
        match flushes[handle].left {
            0 => Started::Done(flushes.remove(handle.slot()).outcome),
            _ => Started::Pending(OperationId::Flush(handle)),
        }
    }

    /// Whether every access to an endpoint is done, or goes on for another endpoint's sake.
    pub fn accesses_are_done(&self, endpoint: PeerId) -> bool {
        let lane = self.state.peers.get(endpoint).and_then(|peer| peer.rma.lane);
        let is_alive = self.state.peers.is_alive(endpoint);
        let is_done = |lane: &Lane| lane.is_idle() || !is_alive && lane.closure.is_none();
        lane.and_then(|id| self.state.origin.lanes.get(id)).is_none_or(is_done)
    }
}
