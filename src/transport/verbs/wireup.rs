//! The wire-up: the two sides connect their queue pairs, and keep those that pass a trial read.

use super::adapter::Adapter;
use super::credits::{Credits, window_for};
use super::delivery::{Posted, Remote};
use super::doubts::{Doubts, PACKET_MASK};
use super::hca::refused;
use super::queue::{SendQueue, Work};
use super::state::{Connection, Rail, Stage, Verbs, WireupState, WorkId};
use super::table::{
    Opcode, Path, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, Sge, WcStatus, WorkCompletion,
    WorkRequest,
};
use crate::base::{PeerId, Result};
use crate::sys::clock::{self, SECOND};
use crate::sys::host;
use crate::sys::log::Level;
use crate::transport::{Sink, Wireup, WireupEvent, Withdrawn};
use crate::wire::verbs::{
    CONNECTED, ExpectedPacket, HAS_NO_PORT, MOST_PORTS, OFFER, PROVEN, PortOffer, rails,
};
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// Once one rail has passed its trial, the others have this long.
const GRACE: u64 = SECOND;
/// A trial takes longer than the HCA's retries only where its completion queue has failed.
const LONGEST_TRIAL: u64 = 40 * SECOND;
/// A queue pair for frames asks for each of these inline lengths in turn.
const INLINE_LENGTHS: [u32; 2] = [220, 64];

impl Verbs {
    fn tell(&mut self, peer: PeerId, words: [u64; 2], payload: &[u8]) {
        self.wireup_events.push_back((peer, WireupEvent::Send { words, payload: payload.into() }));
    }

    /// Ports are opened for the first peer that could use them, and then stay as they are.
    fn open_adapters(&mut self) {
        for place in std::mem::take(&mut self.unopened) {
            match Adapter::open(&place, &self.poller, &self.log) {
                Ok(adapter) => self.adapters.push(adapter),
                Err(error) => {
                    let error = error.within(&place.port);
                    self.log.notice(format_args!("a port is not used: {error}"));
                    self.problem = Some(error.to_string());
                }
            }
        }
    }

    fn make_rail(&mut self, peer: PeerId, index: usize) -> Result<(Rail, PortOffer)> {
        let adapter = &mut self.adapters[index];
        let (limits, place) = (adapter.hca.limits, &adapter.place);
        let atomic = if limits.has_global_atomics { REMOTE_ATOMIC } else { 0 };
        let id = |is_bulk| WorkId { index: peer.index(), serial: self.serial, is_bulk }.bits();
        let failed = |errno| refused("create a queue pair", errno).within(&place.port);
        let mut frames =
            SendQueue::new(adapter, id(false), REMOTE_READ, &INLINE_LENGTHS).map_err(failed)?;
        let bulk = SendQueue::new(adapter, id(true), REMOTE_READ | REMOTE_WRITE | atomic, &[])
            .map_err(failed)?;
        let marker = adapter.inbound.marker();
        let window = window_for(limits.receives.saturating_sub(adapter.granted));
        let offer = PortOffer {
            gid: place.gid.value.octets(),
            pairs: [&frames, &bulk].map(|queue| queue.pair.plan.number.into()),
            first_packet: (u32::from_ne_bytes(host::random()?) >> 8).into(),
            lid: limits.lid.into(),
            mtu: limits.mtu,
            reads: limits.reads,
            is_ethernet: place.is_ethernet.into(),
            needs_global_route: limits.needs_global_route.into(),
            marker_address: marker.address.into(),
            marker_key: marker.key.into(),
            window: window.into(),
        };
        frames.granted = window;
        adapter.granted += u32::from(window);
        adapter.owners.insert(frames.pair.plan.number, peer.index());
        let waiting = Default::default();
        Ok((Rail { adapter: index, their_port: 0, frames: Some(frames), bulk, waiting }, offer))
    }

    /// Makes a rail on each port, and offers them to the peer.
    pub(super) fn begin(&mut self, peer: PeerId, remote: Remote) {
        self.serial = self.serial.wrapping_add(1);
        self.open_adapters();
        let (mut rails, mut wireup) = (Vec::new(), Box::<WireupState>::default());
        wireup.problem.clone_from(&self.problem);
        let is_hopeless = self.keeps_failing(peer);
        if is_hopeless {
            wireup.note_problem("its connections keep failing");
        }
        for index in (0..self.adapters.len()).filter(|_| !is_hopeless) {
            match self.make_rail(peer, index) {
                Ok((rail, offer)) => {
                    rails.push(rail);
                    wireup.offer.push(offer);
                }
                Err(error) => {
                    wireup.note_problem(error);
                    // An rkey's keys are in the order of the adapters, so this one keeps its place.
                    wireup.offer.push(PortOffer::new_zeroed());
                }
            }
        }
        let (flags, ports) = match wireup.problem.as_ref().filter(|_| rails.is_empty()) {
            Some(why) => (HAS_NO_PORT, why.as_bytes()),
            None => (0, wireup.offer.as_bytes()),
        };
        let history = self.histories.get_mut(&peer);
        let expected = history.map(|it| std::mem::take(&mut it.expected)).unwrap_or_default();
        let word = (expected.len() as u64) << 32 | flags;
        self.tell(peer, [OFFER, word], &[expected.as_bytes(), ports].concat());
        self.wiring_up.push(peer.index());
        let (serial, wireup) = (self.serial, Some(wireup));
        self.connections.insert(
            peer.index(),
            Box::new(Connection {
                peer,
                stage: Stage::WiringUp,
                serial,
                is_rdma_in_error: false,
                credits: Credits::default(),
                rails,
                wireup,
                remote: remote.into(),
                posted: None,
            }),
        );
    }
}

impl Wireup for Verbs {
    fn next_event(&mut self) -> Option<(PeerId, WireupEvent)> {
        self.wireup_events.pop_front()
    }

    fn withdraw(&mut self, peer: PeerId, sink: &mut dyn Sink) -> Option<Withdrawn> {
        self.fail(peer.index(), "the peer has left it");
        self.connection(peer).filter(|connection| connection.stage == Stage::Failed)?;
        self.halt(peer, sink);
        self.salvage(peer)
    }

    fn stand_alone(&mut self, peer: PeerId) -> bool {
        let Some(connection) = self.connection_if_up(peer) else { return false };
        connection.remote.is_alone.store(true, Relaxed);
        self.probes_due_at = Some(0);
        true
    }

    fn drain(&mut self) -> Vec<(PeerId, Withdrawn)> {
        self.await_delivery()
    }

    fn receive(
        &mut self,
        peer: PeerId,
        [step, word]: [u64; 2],
        payload: &[u8],
    ) -> std::result::Result<(), &'static str> {
        let connection = self.connections.get_mut(peer.index());
        let wireup = connection.and_then(|it| it.wireup.as_mut()).filter(|it| it.heard + 1 == step);
        let wireup = wireup.ok_or("a wire-up message out of turn")?;
        wireup.heard = step;
        match step {
            OFFER => {
                let (expected, mut ports) =
                    <[ExpectedPacket]>::ref_from_prefix_with_elems(payload, (word >> 32) as usize)
                        .map_err(|_| "a malformed offer")?;
                if let Some(history) = self.histories.get_mut(&peer) {
                    let rails = history.doubts.drain(..).enumerate();
                    rails.for_each(|(rail, doubts)| doubts.resolve(expected.get(rail)));
                }
                if word & HAS_NO_PORT != 0 {
                    let why = String::from_utf8_lossy(std::mem::take(&mut ports));
                    let why = why.replace(char::is_control, " ");
                    wireup.note_problem(format_args!("at the peer, {why}"));
                }
                let theirs = <[PortOffer]>::ref_from_bytes(ports).ok();
                let theirs =
                    theirs.filter(|it| it.len() <= MOST_PORTS).ok_or("a malformed offer")?;
                wireup.their_offer = theirs.to_vec();
                self.connect_rails(peer, theirs);
            }
            CONNECTED => self.start_trials(peer, word),
            PROVEN => wireup.passed_at_peer = word,
            _ => return Err("a wire-up message out of turn"),
        }
        self.conclude(peer.index());
        Ok(())
    }
}

impl Verbs {
    /// Keeps the rails that have a port of the peer's to go with, and connects their queue pairs.
    fn connect_rails(&mut self, peer: PeerId, theirs: &[PortOffer]) -> Option<()> {
        let Connection { rails: made, wireup, .. } = self.connections.get_mut(peer.index())?;
        let wireup = wireup.as_mut()?;
        let mut unused = std::mem::take(made);
        for (index, (own, other)) in rails(&wireup.offer, theirs).into_iter().enumerate() {
            let at = unused.iter().position(|rail| rail.adapter == own)?;
            let mut rail = Rail { their_port: other, ..unused.remove(at) };
            let (ours, theirs, place) =
                (wireup.offer[own], theirs[other], &self.adapters[own].place);
            let is_routed = ours.needs_global_route | theirs.needs_global_route != 0;
            let path = |pair: usize| Path {
                gid: theirs.gid,
                pair: theirs.pairs[pair].get(),
                first_sent: ours.first_packet.get(),
                first_received: theirs.first_packet.get() & PACKET_MASK,
                lid: theirs.lid.get(),
                mtu: ours.mtu.min(theirs.mtu),
                reads: ours.reads.min(theirs.reads),
                gid_index: place.gid.index,
                service_level: self.options.service_level,
                traffic_class: place.traffic_class,
                is_global: place.is_ethernet || is_routed || ours.gid[..8] != theirs.gid[..8],
            };
            let (frames, bulk) = (rail.frames.as_ref()?.pair.connect(&path(0)), path(1));
            rail.bulk.doubts = Doubts::new(bulk.pair, bulk.first_sent, bulk.mtu);
            match frames.and_then(|()| rail.bulk.pair.connect(&bulk)) {
                // A trial on a port that is down would take seconds to fail.
                Ok(()) => match place.port.obstacle() {
                    Some(why) => wireup.note_problem(format_args!("{}: {why}", place.port)),
                    None => wireup.connected |= 1 << index,
                },
                Err(errno) => {
                    wireup.note_problem(refused("connect a queue pair", errno).within(&place.port))
                }
            }
            made.push(rail);
        }
        unused.into_iter().for_each(|rail| rail.destroy(&mut self.adapters));
        if made.is_empty() {
            wireup.note_problem(if theirs.is_empty() {
                "the peer has no port"
            } else {
                "no two ports are of one kind"
            });
            (wireup.heard, wireup.has_told) = (PROVEN, true);
            return None;
        }
        let connected = wireup.connected;
        self.tell(peer, [CONNECTED, connected], &[]);
        Some(())
    }

    /// Tries each rail with a read, which needs nothing of the peer's threads. It fills a packet, since
    /// a switch on the way may have a smaller MTU than both ports.
    fn start_trials(&mut self, peer: PeerId, theirs: u64) {
        let Some(Connection { rails, wireup: Some(wireup), .. }) =
            self.connections.get_mut(peer.index())
        else {
            return;
        };
        wireup.deadline = Some(clock::now() + LONGEST_TRIAL);
        for (index, rail) in rails.iter_mut().enumerate() {
            let adapter = &mut self.adapters[rail.adapter];
            let is_ready =
                wireup.connected & theirs & 1 << index != 0 && rail.bulk.has_room(adapter);
            let (ours, other) = (wireup.offer[rail.adapter], wireup.their_offer[rail.their_port]);
            let request = WorkRequest {
                opcode: Opcode::Read,
                local: Sge { length: 128 << ours.mtu.min(other.mtu), ..adapter.sink },
                remote_address: other.marker_address.get(),
                remote_key: other.marker_key.get(),
                ..WorkRequest::default()
            };
            let trial = Work { request, ..Work::default() };
            // SAFETY: the sink is registered and longer than any MTU, and nobody reads it.
            if is_ready && unsafe { rail.bulk.post(adapter, trial) }.is_ok() {
                wireup.on_trial |= 1 << index;
            }
        }
    }

    pub(super) fn end_trial(&mut self, index: usize, rail: usize, completion: &WorkCompletion) {
        let Some(Connection { rails, wireup: Some(wireup), .. }) = self.connections.get_mut(index)
        else {
            return;
        };
        wireup.on_trial &= !(1 << rail);
        if completion.ending != WcStatus::Done {
            let Adapter { hca, place, .. } = &self.adapters[rails[rail].adapter];
            let status = hca.status_text(completion.status);
            wireup.note_problem(format_args!("{} does not reach it: {status}", place.port));
        } else if !wireup.has_told {
            wireup.passed |= 1 << rail;
            wireup.deadline = wireup.deadline.min(Some(clock::now() + GRACE));
        }
        self.conclude(index);
    }

    /// Tells of the trials once they are over, and decides once the peer has too.
    pub(super) fn conclude(&mut self, index: usize) {
        let Some(connection) = self.connections.get_mut(index) else { return };
        let Some(wireup) = connection.wireup.as_mut().filter(|it| it.heard >= CONNECTED) else {
            return;
        };
        let is_over = wireup.on_trial == 0 || wireup.deadline.is_some_and(|it| clock::now() >= it);
        if is_over && !std::mem::replace(&mut wireup.has_told, true) {
            let proven = WireupEvent::Send { words: [PROVEN, wireup.passed], payload: Vec::new() };
            self.wireup_events.push_back((connection.peer, proven));
        }
        let Some(wireup) = connection.wireup.take_if(|it| it.has_told && it.heard == PROVEN) else {
            return;
        };
        self.wiring_up.retain(|&other| other != index);
        for (number, mut rail) in std::mem::take(&mut connection.rails).into_iter().enumerate() {
            if wireup.passed & wireup.passed_at_peer & 1 << number == 0 {
                rail.destroy(&mut self.adapters);
                continue;
            } else if let Some(frames) = rail.frames.take_if(|_| !connection.rails.is_empty()) {
                frames.destroy(&mut self.adapters[rail.adapter]);
            }
            connection.rails.push(rail);
        }
        let peer = connection.peer;
        if let Some(Rail { adapter, their_port, frames: Some(frames), .. }) =
            connection.rails.first_mut()
        {
            connection.posted = Some(Posted::new(
                connection.remote.clone(),
                frames,
                self.adapters[*adapter].inbound.clone(),
                wireup.their_offer[*their_port],
                self.log.clone(),
            ));
            connection.credits.open(frames.granted, wireup.their_offer[*their_port].window.get());
            let Adapter { inbound, granted, .. } = &self.adapters[*adapter];
            if let Err(error) = inbound.provide(*granted) {
                self.log.line(Level::Warn, error.within("peers share few receives"));
            }
            // The peer may have begun to send already.
            self.owing.push(index);
            connection.stage = Stage::Up;
            self.up += 1;
            self.wireup_events.push_back((peer, WireupEvent::Connected));
        } else {
            let why = wireup.problem.unwrap_or("its trial failed at the peer".into());
            self.connections.remove(index);
            self.histories.remove(&peer);
            self.wireup_events.push_back((peer, WireupEvent::Declined(why)));
        }
    }
}
