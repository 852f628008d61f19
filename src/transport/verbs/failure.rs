//! Connections that fail: how that is noticed, and what is saved for another path.

use super::queue::Work;
use super::state::{Connection, History, Rail, Stage, Verbs};
use super::table::{BATCH, Opcode};
use crate::base::{Error, PeerId};
use crate::sys::clock::{self, SECOND};
use crate::transport::{Sink, WireupEvent, Withdrawn};
use crate::wire::verbs::ExpectedPacket;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

/// A port may be down for so long before its connections move. The HCA sends again what it lost.
const PORT_GRACE: u64 = 2 * SECOND;
/// A peer whose connections fail so many times, each within a minute of the last, gets no other.
const MOST_FAILURES: u32 = 3;
const FAILURES_ARE_KEPT: u64 = 60 * SECOND;

impl Verbs {
    pub(super) fn keeps_failing(&self, peer: PeerId) -> bool {
        self.histories.get(&peer).is_some_and(|history| history.count >= MOST_FAILURES)
    }

    /// Stops a connection that is up, and asks for another path.
    #[cold]
    pub(super) fn fail(&mut self, index: usize, why: impl Display) -> bool {
        let connection = self.connections.get_mut(index).filter(|it| it.stage == Stage::Up);
        let Some(connection) = connection else { return false };
        connection.stage = Stage::Failed;
        self.up -= 1;
        self.wireup_events.push_back((connection.peer, WireupEvent::Failed(why.to_string())));
        true
    }

    /// Breaks the connection of a peer that broke the protocol. The next poll reports it lost.
    #[cold]
    pub(super) fn cut_off(&mut self, index: usize, what: &str) {
        let Some(connection) = self.connections.get_mut(index) else { return };
        self.up -= usize::from(connection.stage == Stage::Up);
        connection.stage = Stage::Broken;
        let cause = Error::cut_off(&connection.remote.name, what);
        self.failures.entry(connection.peer).or_insert(cause);
    }

    /// Fails the connections that use a port, and returns whether there were any.
    #[cold]
    pub(super) fn fail_adapter(&mut self, at: usize, why: &str) -> bool {
        let port = self.adapters[at].place.port.clone();
        let users =
            self.connections.iter().filter(|it| it.rails.iter().any(|rail| rail.adapter == at));
        let users: Vec<_> = users.map(|connection| connection.peer.index()).collect();
        users.into_iter().filter(|&index| self.fail(index, format_args!("{port}: {why}"))).count()
            > 0
    }

    /// Fails the connections of each port that has been down for a while, sooner than the HCA's
    /// retries would. An asynchronous event says only when to look.
    pub(super) fn watch_ports(&mut self, has_events: bool) -> bool {
        let (now, mut worked) = (clock::now(), false);
        for at in 0..self.adapters.len() {
            let adapter = &mut self.adapters[at];
            let is_due = adapter.down_since.is_some_and(|since| now - since >= PORT_GRACE);
            if !(has_events || is_due) {
                continue;
            }
            adapter.hca.discard_events();
            match adapter.place.port.obstacle() {
                Some(why) if is_due => {
                    adapter.down_since = None;
                    worked |= self.fail_adapter(at, &why);
                }
                obstacle => adapter.down_since = obstacle.and(adapter.down_since.or(Some(now))),
            }
        }
        worked
    }

    /// Once a second, sends an empty write to each peer whose socket has timed out. It needs no key and
    /// nothing of the peer's threads, and fails if the peer has ended.
    pub(super) fn probe_lone_peers(&mut self) {
        if self.probes_due_at.take_if(|due| clock::now() >= *due).is_none() {
            return;
        }
        let mut next = 0;
        while let Some(index) = self.connections.next_index(next) {
            next = index + 1;
            let is_lone =
                |it: &&mut Connection| it.stage == Stage::Up && it.remote.is_alone.load(Relaxed);
            let Some(connection) = self.connections.get_mut(index).filter(is_lone) else {
                continue;
            };
            self.probes_due_at = Some(clock::now() + SECOND);
            let (rail, mut probe) = (&mut connection.rails[0], Work::default());
            let adapter = &mut self.adapters[rail.adapter];
            probe.request.opcode = Opcode::Write;
            let is_due = rail.bulk.is_idle() && rail.bulk.has_room(adapter);
            // SAFETY: the write has no bytes, so the HCA touches no memory.
            let is_refused = is_due && unsafe { rail.bulk.post(adapter, probe) }.is_err();
            if is_refused || connection.is_rdma_in_error {
                self.fail(index, "it cannot be probed");
            }
        }
    }

    /// Halts a connection, and hands over the frames that have arrived.
    pub(super) fn halt(&mut self, peer: PeerId, sink: &mut dyn Sink) {
        let Some(connection) = self.connection(peer).filter(|it| !it.rails.is_empty()) else {
            return;
        };
        // The pairs are halted first, so that a receive that is half done gives its buffer back.
        connection.rails.iter().flat_map(|rail| &rail.frames).for_each(|queue| queue.pair.halt());
        let most = self.adapters.iter().map(|it| it.hca.limits.completions).max().unwrap_or(0);
        for _ in 0..=most as usize / BATCH {
            if !self.poll_adapters(sink) {
                break;
            }
        }
        // Halting reads the asynchronous events, and may have taken a port's.
        self.has_port_events = true;
    }

    /// Forgets a connection. Its HCAs touch no memory on its behalf after this.
    pub(super) fn forget(&mut self, peer: PeerId) {
        let rails = self.connections.remove(peer.index()).into_iter().flat_map(|it| it.rails);
        rails.for_each(|rail| rail.destroy(&mut self.adapters));
        self.wiring_up.retain(|&index| index != peer.index());
        self.wireup_events.retain(|(other, _)| *other != peer);
        self.failures.remove(&peer);
        // The room that its work held comes back with no completion to tell of it.
        self.post_backlog();
    }

    /// Forgets a connection that has failed, and gives what another path needs to go on.
    pub(super) fn salvage(&mut self, peer: PeerId) -> Option<Withdrawn> {
        let connection = self.connection(peer).filter(|it| it.stage == Stage::Failed)?;
        let (acknowledged, frames) = connection.rails[0].frames.as_ref()?.unacknowledged()?;
        let withdrawn = Withdrawn { received: connection.credits.received, acknowledged, frames };
        let (mut expected, mut doubts) = (Vec::new(), Vec::new());
        for Rail { bulk, waiting, adapter, .. } in
            &mut self.connections.get_mut(peer.index())?.rails
        {
            bulk.pair.halt();
            let (pair, packet) = (bulk.pair.plan.number, bulk.pair.expected_packet());
            expected.push(ExpectedPacket { pair: pair.into(), packet: packet.into() });
            doubts.push(bulk.take_doubts(waiting.front_mut(), &self.adapters[*adapter]));
        }
        self.forget(peer);
        let (history, now) = (self.histories.entry(peer).or_default(), clock::now());
        let earlier = if now - history.time < FAILURES_ARE_KEPT { history.count } else { 0 };
        *history = History { count: earlier + 1, time: now, expected, doubts };
        Some(withdrawn)
    }
}
