//! The wire-up: the two sides connect their queue pairs, and keep those that pass a trial write.

use super::adapter::Adapter;
use super::delivery::{Posted, Remote};
use super::hca::refused;
use super::queue::{SendQueue, Work};
use super::state::{Connection, EVENT_TOKEN, Rail, Stage, Verbs, WireupState, WorkId};
use super::table::{
    Opcode, Path, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, WcStatus, WorkCompletion,
};
use crate::base::{PeerId, Result};
use crate::sys::clock::{self, SECOND};
use crate::sys::host;
use crate::transport::{Wireup, WireupEvent};
use crate::wire::verbs::{CONNECTED, HAS_NO_PORT, MOST_PORTS, OFFER, PROVEN, PortOffer, rails};
use zerocopy::{FromBytes, IntoBytes};

/// Once one rail has passed its trial, the others have this long.
const GRACE: u64 = SECOND;
/// A queue pair for frames asks for each of these inline lengths in turn.
const INLINE_LENGTHS: [u32; 2] = [220, 64];

impl Verbs {
    fn tell(&mut self, peer: PeerId, words: [u64; 2], payload: &[u8]) {
        self.wireup_events.push_back((peer, WireupEvent::Send { words, payload: payload.into() }));
    }

    /// Ports are opened for the first peer that could use them, and then stay as they are.
    fn open_adapters(&mut self) {
        for place in std::mem::take(&mut self.unopened) {
            match Adapter::open(&place, &self.poller, EVENT_TOKEN, &self.log) {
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
        let frames =
            SendQueue::new(adapter, id(false), REMOTE_READ, &INLINE_LENGTHS).map_err(failed)?;
        let bulk = SendQueue::new(adapter, id(true), REMOTE_READ | REMOTE_WRITE | atomic, &[])
            .map_err(failed)?;
        let marker = adapter.inbound.marker();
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
        };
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
        for index in 0..self.adapters.len() {
            // An rkey's keys are in the order of the adapters, so none may be passed over.
            match self.make_rail(peer, index) {
                Ok((rail, offer)) => {
                    rails.push(rail);
                    wireup.offer.push(offer);
                }
                Err(error) => {
                    wireup.note_problem(error);
                    break;
                }
            }
        }
        match wireup.problem.as_ref().filter(|_| wireup.offer.is_empty()) {
            Some(why) => self.tell(peer, [OFFER, HAS_NO_PORT], why.as_bytes()),
            None => self.tell(peer, [OFFER, 0], wireup.offer.as_bytes()),
        }
        self.wiring_up.push(peer.index());
        if self.connections.len() <= peer.index() {
            self.connections.resize_with(peer.index() + 1, || None);
        }
        let (serial, wireup) = (self.serial, Some(wireup));
        self.connections[peer.index()] = Some(Connection {
            peer,
            stage: Stage::WiringUp,
            serial,
            is_rdma_in_error: false,
            rails,
            wireup,
            remote: remote.into(),
            posted: None,
        });
    }
}

impl Wireup for Verbs {
    fn next_event(&mut self) -> Option<(PeerId, WireupEvent)> {
        self.wireup_events.pop_front()
    }

    fn receive(
        &mut self,
        peer: PeerId,
        [step, word]: [u64; 2],
        payload: &[u8],
    ) -> std::result::Result<(), &'static str> {
        let connection = self.connections.get_mut(peer.index()).and_then(Option::as_mut);
        let wireup = connection.and_then(|it| it.wireup.as_mut()).filter(|it| it.heard + 1 == step);
        let wireup = wireup.ok_or("a wire-up message out of turn")?;
        wireup.heard = step;
        match step {
            OFFER => {
                let mut ports = payload;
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
        let Connection { rails: made, wireup, .. } = self.connections[peer.index()].as_mut()?;
        let wireup = wireup.as_mut()?;
        let mut unused: Vec<_> = made.drain(..).map(Some).collect();
        for (index, (own, other)) in rails(&wireup.offer, theirs).into_iter().enumerate() {
            let rail = Rail { their_port: other, ..unused[own].take()? };
            let (ours, theirs, place) =
                (wireup.offer[own], theirs[other], &self.adapters[own].place);
            let is_routed = ours.needs_global_route | theirs.needs_global_route != 0;
            let path = |pair: usize| Path {
                gid: theirs.gid,
                pair: theirs.pairs[pair].get(),
                first_sent: ours.first_packet.get(),
                first_received: theirs.first_packet.get() & 0xff_ffff,
                lid: theirs.lid.get(),
                mtu: ours.mtu.min(theirs.mtu),
                reads: ours.reads.min(theirs.reads),
                gid_index: place.gid.index,
                service_level: self.options.service_level,
                traffic_class: self.options.traffic_class,
                is_global: place.is_ethernet || is_routed || ours.gid[..8] != theirs.gid[..8],
            };
            let frames = rail.frames.as_ref()?.pair.connect(&path(0));
            match frames.and_then(|()| rail.bulk.pair.connect(&path(1))) {
                Ok(()) => wireup.connected |= 1 << index,
                Err(errno) => {
                    wireup.note_problem(refused("connect a queue pair", errno).within(&place.port))
                }
            }
            made.push(rail);
        }
        unused.into_iter().flatten().for_each(|rail| rail.destroy(&mut self.adapters));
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

    /// Tries each rail with an empty write, which needs no key, and nothing of the peer's threads.
    fn start_trials(&mut self, peer: PeerId, theirs: u64) {
        let Some(Connection { rails, wireup: Some(wireup), .. }) =
            &mut self.connections[peer.index()]
        else {
            return;
        };
        for (index, rail) in rails.iter_mut().enumerate() {
            let adapter = &mut self.adapters[rail.adapter];
            let is_ready =
                wireup.connected & theirs & 1 << index != 0 && rail.bulk.has_room(adapter);
            let mut trial = Work::default();
            trial.request.opcode = Opcode::Write;
            // SAFETY: the write has no bytes, so the HCA touches no memory.
            if is_ready && unsafe { rail.bulk.post(adapter, trial) }.is_ok() {
                wireup.on_trial |= 1 << index;
            }
        }
    }

    pub(super) fn end_trial(&mut self, index: usize, rail: usize, completion: &WorkCompletion) {
        let Some(Connection { rails, wireup: Some(wireup), .. }) = &mut self.connections[index]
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
            wireup.deadline.get_or_insert(clock::now() + GRACE);
        }
        self.conclude(index);
    }

    /// Tells of the trials once they are over, and decides once the peer has too.
    pub(super) fn conclude(&mut self, index: usize) {
        let Some(connection) = &mut self.connections[index] else { return };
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
            connection.rails.first()
        {
            connection.posted = Some(Posted::new(
                connection.remote.clone(),
                frames,
                self.adapters[*adapter].inbound.clone(),
                wireup.their_offer[*their_port],
                self.log.clone(),
            ));
            connection.stage = Stage::Up;
            self.up += 1;
            self.wireup_events.push_back((peer, WireupEvent::Connected));
        } else {
            let why = wireup.problem.unwrap_or("its trial failed at the peer".into());
            self.connections[index] = None;
            self.wireup_events.push_back((peer, WireupEvent::Declined(why)));
        }
    }
}
