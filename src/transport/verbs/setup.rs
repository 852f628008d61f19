//! The wire-up: the two sides connect their queue pairs, and keep those that pass a trial write.

use super::adapter::Adapter;
use super::card::refused;
use super::delivery::{Contact, Posted};
use super::queue::{Cargo, Queue};
use super::table::{
    Completion, Ending, Path, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, Verb, Work,
};
use super::{Connection, EVENT_TOKEN, Rail, Stage, Verbs, WorkId};
use crate::base::{PeerId, Result};
use crate::sys::clock::{self, SECOND};
use crate::sys::host;
use crate::transport::{Wireup, WireupEvent};
use crate::wire::verbs::{CONNECTED, HAS_NO_PORT, MOST_PORTS, OFFER, PROVEN, PortOffer, rails};
use zerocopy::{FromBytes, IntoBytes};

/// Once one rail has passed its trial, the others have this long.
const GRACE: u64 = SECOND;
const INLINE_LENGTHS: [u32; 2] = [220, 64];

/// What is known so far. The masks have a bit for each rail.
#[derive(Default)]
pub struct Talks {
    offer: Vec<PortOffer>,
    their_offer: Vec<PortOffer>,
    /// The last step that was heard of.
    heard: u64,
    connected: u64,
    on_trial: u64,
    passed: u64,
    theirs: u64,
    has_told: bool,
    deadline: Option<u64>,
    /// What went wrong first.
    trouble: Option<String>,
}

impl Talks {
    fn blame(&mut self, trouble: impl ToString) {
        self.trouble.get_or_insert_with(|| trouble.to_string());
    }
}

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
                    self.trouble = Some(error.to_string());
                }
            }
        }
    }

    fn make_rail(&mut self, peer: PeerId, index: usize) -> Result<(Rail, PortOffer)> {
        let adapter = &mut self.adapters[index];
        let (limits, place) = (adapter.card.limits, &adapter.place);
        let atomic = if limits.has_global_atomics { REMOTE_ATOMIC } else { 0 };
        let id = |is_bulk| WorkId { index: peer.index(), serial: self.serial, is_bulk }.bits();
        let failed = |errno| refused("create a queue pair", errno).within(&place.port);
        let frames =
            Queue::new(adapter, id(false), REMOTE_READ, &INLINE_LENGTHS).map_err(failed)?;
        let bulk = Queue::new(adapter, id(true), REMOTE_READ | REMOTE_WRITE | atomic, &[])
            .map_err(failed)?;
        let (marker_address, marker_key) = adapter.inbound.marker();
        let offer = PortOffer {
            gid: place.gid.value.octets(),
            pairs: [&frames, &bulk].map(|queue| queue.pair.plan.number.into()),
            first_packet: (u32::from_ne_bytes(host::random()?) >> 8).into(),
            lid: limits.lid.into(),
            mtu: limits.mtu,
            reads: limits.reads,
            is_ethernet: place.is_ethernet.into(),
            needs_global_route: limits.needs_global_route.into(),
            marker_address: marker_address.into(),
            marker_key: marker_key.into(),
        };
        adapter.owners.insert(frames.pair.plan.number, peer.index());
        let waiting = Default::default();
        Ok((Rail { adapter: index, their_port: 0, frames: Some(frames), bulk, waiting }, offer))
    }

    pub(super) fn begin(&mut self, peer: PeerId, contact: Contact) {
        self.serial = self.serial.wrapping_add(1);
        self.open_adapters();
        let (mut rails, mut talks) = (Vec::new(), Box::<Talks>::default());
        talks.trouble.clone_from(&self.trouble);
        for index in 0..self.adapters.len() {
            // An export's keys are in the order of the adapters, so none may be passed over.
            match self.make_rail(peer, index) {
                Ok((rail, offer)) => (rails.push(rail), talks.offer.push(offer)),
                Err(error) => {
                    talks.blame(error);
                    break;
                }
            };
        }
        match talks.trouble.as_ref().filter(|_| talks.offer.is_empty()) {
            Some(why) => self.tell(peer, [OFFER, HAS_NO_PORT], why.as_bytes()),
            None => self.tell(peer, [OFFER, 0], talks.offer.as_bytes()),
        }
        self.talking.push(peer.index());
        if self.connections.len() <= peer.index() {
            self.connections.resize_with(peer.index() + 1, || None);
        }
        let (serial, talks) = (self.serial, Some(talks));
        self.connections[peer.index()] = Some(Connection {
            peer,
            stage: Stage::Talking,
            serial,
            is_grounded: false,
            rails,
            talks,
            contact: contact.into(),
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
        let talks = connection.and_then(|it| it.talks.as_mut()).filter(|it| it.heard + 1 == step);
        let talks = talks.ok_or("a wire-up message out of turn")?;
        talks.heard = step;
        match step {
            OFFER => {
                let (why, ports) =
                    payload.split_at(if word & HAS_NO_PORT != 0 { payload.len() } else { 0 });
                if !why.is_empty() {
                    let why = String::from_utf8_lossy(why).replace(char::is_control, " ");
                    talks.blame(format_args!("at the peer, {why}"));
                }
                let theirs = <[PortOffer]>::ref_from_bytes(ports).ok();
                let theirs =
                    theirs.filter(|it| it.len() <= MOST_PORTS).ok_or("a malformed offer")?;
                talks.their_offer = theirs.to_vec();
                self.connect_rails(peer, theirs);
            }
            CONNECTED => self.start_trials(peer, word),
            PROVEN => talks.theirs = word,
            _ => return Err("a wire-up message out of turn"),
        }
        self.conclude(peer.index());
        Ok(())
    }
}

impl Verbs {
    fn connect_rails(&mut self, peer: PeerId, theirs: &[PortOffer]) -> Option<()> {
        let Connection { rails: made, talks, .. } = self.connections[peer.index()].as_mut()?;
        let talks = talks.as_mut()?;
        let mut unused: Vec<_> = made.drain(..).map(Some).collect();
        for (index, (own, other)) in rails(&talks.offer, theirs).into_iter().enumerate() {
            let rail = Rail { their_port: other, ..unused[own].take()? };
            let (ours, theirs, place) =
                (talks.offer[own], theirs[other], &self.adapters[own].place);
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
                Ok(()) => talks.connected |= 1 << index,
                Err(errno) => {
                    talks.blame(refused("connect a queue pair", errno).within(&place.port))
                }
            }
            made.push(rail);
        }
        unused.into_iter().flatten().for_each(|rail| rail.destroy(&mut self.adapters));
        if made.is_empty() {
            talks.blame(if theirs.is_empty() {
                "the peer has no port"
            } else {
                "no two ports are of one kind"
            });
            (talks.heard, talks.has_told) = (PROVEN, true);
            return None;
        }
        let connected = talks.connected;
        self.tell(peer, [CONNECTED, connected], &[]);
        Some(())
    }

    /// An empty write needs no key, and nothing of the peer's threads.
    fn start_trials(&mut self, peer: PeerId, theirs: u64) {
        let Some(Connection { rails, talks: Some(talks), .. }) =
            &mut self.connections[peer.index()]
        else {
            return;
        };
        for (index, rail) in rails.iter_mut().enumerate() {
            let (adapter, trial) =
                (&mut self.adapters[rail.adapter], Work { verb: Verb::Write, ..Work::default() });
            let is_ready =
                talks.connected & theirs & 1 << index != 0 && rail.bulk.has_room(adapter);
            // SAFETY: it has no bytes.
            if is_ready && unsafe { rail.bulk.post(adapter, trial, Cargo::default()) }.is_ok() {
                talks.on_trial |= 1 << index;
            }
        }
    }

    pub(super) fn end_trial(&mut self, index: usize, rail: usize, completion: &Completion) {
        let Some(Connection { rails, talks: Some(talks), .. }) = &mut self.connections[index]
        else {
            return;
        };
        talks.on_trial &= !(1 << rail);
        if completion.ending != Ending::Done {
            let Adapter { card, place, .. } = &self.adapters[rails[rail].adapter];
            let status = card.status_text(completion.status);
            talks.blame(format_args!("{} does not reach it: {status}", place.port));
        } else if !talks.has_told {
            talks.passed |= 1 << rail;
            talks.deadline.get_or_insert(clock::now() + GRACE);
        }
        self.conclude(index);
    }

    /// Tells of the trials once they are over, and decides once the peer has too.
    pub(super) fn conclude(&mut self, index: usize) {
        let Some(connection) = &mut self.connections[index] else { return };
        let Some(talks) = connection.talks.as_mut().filter(|it| it.heard >= CONNECTED) else {
            return;
        };
        let is_over = talks.on_trial == 0 || talks.deadline.is_some_and(|it| clock::now() >= it);
        if is_over && !std::mem::replace(&mut talks.has_told, true) {
            let proven = WireupEvent::Send { words: [PROVEN, talks.passed], payload: Vec::new() };
            self.wireup_events.push_back((connection.peer, proven));
        }
        let Some(talks) = connection.talks.take_if(|it| it.has_told && it.heard == PROVEN) else {
            return;
        };
        self.talking.retain(|&other| other != index);
        for (number, mut rail) in std::mem::take(&mut connection.rails).into_iter().enumerate() {
            if talks.passed & talks.theirs & 1 << number == 0 {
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
                connection.contact.clone(),
                (&frames.pair, frames.id),
                self.adapters[*adapter].inbound.clone(),
                talks.their_offer[*their_port],
                self.log.clone(),
            ));
            connection.stage = Stage::Up;
            self.up += 1;
            self.wireup_events.push_back((peer, WireupEvent::Connected));
        } else {
            let why = talks.trouble.unwrap_or("its trial failed at the peer".into());
            self.connections[index] = None;
            self.wireup_events.push_back((peer, WireupEvent::Declined(why)));
        }
    }
}
