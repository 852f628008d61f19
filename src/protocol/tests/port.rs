//! One node's fabric, with every fault that a transport may have.

use super::fake::{Block, Wire, World};
use super::memory::{Memory, Slate, offsets_of, place_of};
use crate::base::{Blocks, Error, ErrorKind, Handle, PeerId, RawSpan, Result, Rights};
use crate::fabric::{
    Buffer, Copied, Costs, Direction, Errand, Export, ExportKind, Fabric, Flight, Head, Hold,
    Lending, Reach, Refused, Region, Sink, Takeoff, Verdict, Witness,
};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;

const LONGEST_PIECE: usize = 24 << 10;
/// In turns.
const LONGEST_DELAY: usize = 40;
/// One-sided requests need a frame as long as the shortest of a real transport.
const SERVICE_FRAME: usize = 4096;

/// An errand between two blocks that a card has yet to do.
pub struct Trip {
    errand: Errand,
    ours: Option<usize>,
    theirs: usize,
    offsets: Vec<usize>,
    flight: Flight,
}

struct Link {
    node: usize,
    inbound: Rc<Wire>,
    outbound: Rc<Wire>,
    is_connected: bool,
    has_joined: bool,
    cut: Option<Error>,
    /// The turns for which the wire and the card stand still.
    delays: [usize; 2],
}

impl Link {
    fn has_ended(&self) -> bool {
        self.outbound.is_hung_up.get()
    }
}

pub struct Port {
    world: Rc<World>,
    node: usize,
    /// By the peer's index.
    links: Vec<Link>,
    names: BTreeMap<usize, PeerId>,
}

impl Port {
    pub fn new(world: Rc<World>, node: usize) -> Self {
        Self { world, node, links: Vec::new(), names: BTreeMap::new() }
    }

    /// Ids are given in the order of first use, as a real worker's are.
    pub fn name(&mut self, node: usize) -> PeerId {
        *self.names.entry(node).or_insert_with(|| {
            self.links.push(Link {
                node,
                inbound: self.world.wire(node, self.node),
                outbound: self.world.wire(self.node, node),
                is_connected: false,
                has_joined: false,
                cut: None,
                delays: [0; 2],
            });
            PeerId::first(self.links.len() - 1)
        })
    }

    pub fn node_of(&self, peer: PeerId) -> usize {
        self.links[peer.index()].node
    }

    /// Whether it has nothing to tell its engine.
    pub fn is_quiet(&self) -> bool {
        let has_news = |link: &Link| {
            !link.inbound.frames.borrow().is_empty()
                || !link.outbound.trips.borrow().is_empty()
                || link.cut.is_some()
                || link.is_connected && self.is_gone(link)
        };
        self.world.callers.borrow()[self.node].is_empty()
            && self.links.iter().all(|link| link.has_ended() || !has_news(link))
    }

    fn is_gone(&self, link: &Link) -> bool {
        link.inbound.is_hung_up.get() || self.world.is_dead(link.node)
    }

    fn costs(&self, peer: PeerId) -> Costs {
        let (node, costs) = (self.node_of(peer), self.world.conditions.costs);
        let is_served = node.max(self.node) >= self.world.workers;
        let frame = if is_served { SERVICE_FRAME } else { costs.frame };
        Costs { own: node == self.node, frame, ..costs }
    }

    fn post(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        if !self.has_room(peer, length) {
            return false;
        }
        let mut payload = vec![0; length];
        let Some(head) = fill(&mut payload) else { return false };
        self.links[peer.index()].outbound.frames.borrow_mut().push_back((head, payload));
        true
    }

    /// A real peer runs between this side's claim and its copy, so this one does too.
    fn begin_copy(&self, peer: PeerId) -> Copied {
        let (link, nodes) = (&self.links[peer.index()], self.world.nodes());
        let engine = nodes.engines.get(link.node).filter(|_| !self.is_gone(link));
        if let Some(Ok(mut engine)) = engine.map(|engine| engine.try_borrow_mut()) {
            for _ in 0..self.world.dice.pick(&[0, 0, 1, 8]) {
                engine.progress();
            }
        }
        let is_refused = self.is_gone(link) || self.world.strikes(|faults| faults.refused_copy);
        if is_refused { Err(Refused) } else { Ok(()) }
    }

    /// Runs `work` on bytes of a peer's buffer, which must be lent.
    fn with_lent<T>(
        &self,
        address: u64,
        length: usize,
        work: impl FnOnce(&mut [u8]) -> T,
    ) -> std::result::Result<T, Refused> {
        let ((block, offset), mut blocks) = (place_of(address), self.world.blocks.borrow_mut());
        let lent = blocks.get_mut(block).filter(|block| block.outcome.is_none());
        let bytes = lent.and_then(|block| block.bytes.get_mut(offset..offset + length));
        assert!(
            bytes.is_some() || self.world.conditions.lying,
            "a direct copy used memory that was not lent"
        );
        bytes.map(work).ok_or(Refused)
    }

    fn make_trip(&self, link: &Link) {
        let (world, wire) = (&self.world, &link.outbound);
        let Some(Trip { errand, ours, theirs, offsets, flight }) =
            wire.trips.borrow_mut().pop_front()
        else {
            return;
        };
        let blocks = &mut world.blocks.borrow_mut();
        let is_lent = |block: &Block| {
            block.outcome.is_none() && offsets.iter().all(|&at| at < block.bytes.len())
        };
        let fails = self.is_gone(link)
            || world.strikes(|faults| faults.refused_copy / 5)
            || world.conditions.lying && !blocks.get(theirs).is_some_and(is_lent);
        wire.is_grounded.set(wire.is_grounded.get() || fails);
        if wire.is_grounded.get() {
            return flight.end(Err(Refused));
        }
        let is_held = ours.is_none_or(|ours| blocks[ours].outcome.is_none());
        assert!(is_held && is_lent(&blocks[theirs]), "a card used memory that was given back");
        let old: Vec<_> = offsets.iter().map(|&at| blocks[theirs].bytes[at]).collect();
        let word = || u64::from_le_bytes(old[..].try_into().unwrap());
        let new = match errand {
            Errand::Read => Vec::new(),
            Errand::Write => blocks[ours.unwrap()].bytes.clone(),
            Errand::Add(operand) => word().wrapping_add(operand).to_le_bytes().into(),
            Errand::CompareSwap { .. } => unreachable!("these tests never compare"),
        };
        offsets.iter().zip(new).for_each(|(&at, byte)| blocks[theirs].bytes[at] = byte);
        if let Some(ours) = ours.filter(|_| errand != Errand::Write) {
            blocks[ours].bytes[..old.len()].copy_from_slice(&old);
        }
        flight.end(Ok(()));
    }

    fn join(&mut self, peer: PeerId, sink: &mut impl Sink) {
        let link = &mut self.links[peer.index()];
        link.is_connected = true;
        if !std::mem::replace(&mut link.has_joined, true) {
            sink.joined(peer);
        }
    }

    fn end(&mut self, peer: PeerId, cause: Error, sink: &mut impl Sink) -> bool {
        let wire = &self.links[peer.index()].outbound;
        wire.is_hung_up.set(true);
        wire.trips.take().into_iter().for_each(|trip| trip.flight.end(Err(Refused)));
        sink.lost(peer, cause);
        true
    }

    /// Whether the wire (0) or the card (1) of a link takes this turn.
    fn is_moving(&mut self, peer: PeerId, lane: usize) -> bool {
        let delay = &mut self.links[peer.index()].delays[lane];
        if *delay == 0 && self.world.strikes(|faults| faults.delay) {
            *delay = self.world.dice.below(LONGEST_DELAY);
        }
        *delay = delay.saturating_sub(1);
        *delay == 0
    }

    fn poll_peer(&mut self, peer: PeerId, sink: &mut impl Sink) -> bool {
        let (world, wire) = (self.world.clone(), self.links[peer.index()].inbound.clone());
        let has_trips = !self.links[peer.index()].outbound.trips.borrow().is_empty();
        if has_trips && world.dice.percent(40) && self.is_moving(peer, 1) {
            self.make_trip(&self.links[peer.index()]);
        }
        let link = &mut self.links[peer.index()];
        if let Some(cause) = link.cut.take_if(|_| world.dice.percent(50)) {
            return self.end(peer, cause, sink);
        } else if wire.frames.borrow().is_empty() {
            let link = &self.links[peer.index()];
            let is_noticed = link.is_connected && self.is_gone(link) && world.dice.percent(20);
            return is_noticed && self.end(peer, ErrorKind::PeerLost.into(), sink);
        }
        let most = if self.is_moving(peer, 0) { world.dice.below(5) } else { 0 };
        for _ in 0..most {
            let Some((head, payload)) = wire.frames.borrow_mut().pop_front() else { break };
            self.join(peer, sink);
            let quickly =
                world.dice.percent(50).then(|| sink.frame_quickly(peer, head, (&payload).into()));
            match quickly.flatten().unwrap_or_else(|| sink.frame(peer, head, (&payload).into())) {
                Verdict::Continue => {}
                Verdict::Enough => break,
                Verdict::Reject(what) => {
                    assert!(world.conditions.lying, "an honest peer was accused of {what}");
                    wire.rejection.set(Some(what));
                    return self.end(peer, Error::new(ErrorKind::Protocol, what), sink);
                }
            }
        }
        most > 0
    }

    fn can_register(&self) -> bool {
        !self.world.strikes(|faults| faults.refused_registration)
    }
}

impl Fabric for Port {
    type Buffer = Memory;
    type Region = Slate;

    fn open(&mut self, peer: PeerId) -> Result<Costs> {
        if self.world.strikes(|faults| faults.no_memory) {
            return Err(ErrorKind::Resource.into());
        }
        self.links[peer.index()].is_connected = true;
        self.world.callers.borrow_mut()[self.node_of(peer)].push(self.node);
        Ok(self.costs(peer))
    }

    fn send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        length <= self.costs(peer).frame && self.post(peer, length, fill)
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: impl FnOnce(&mut [u8]) -> Head) -> usize {
        let length = most.min(1 + self.world.dice.below(LONGEST_PIECE.min(2 * most)));
        if self.post(peer, length, |payload| Some(fill(payload))) { length } else { 0 }
    }

    fn has_room(&mut self, peer: PeerId, _: usize) -> bool {
        self.links[peer.index()].outbound.frames.borrow().len() < self.world.conditions.queue_length
            && !self.world.strikes(|faults| faults.no_room)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.world.clock.set(self.now() + self.world.dice.below(4000) as u64);
        let callers = std::mem::take(&mut self.world.callers.borrow_mut()[self.node]);
        for caller in callers {
            let peer = self.name(caller);
            self.join(peer, sink);
        }
        let mut worked = false;
        for index in 0..self.links.len() {
            worked |= !self.links[index].has_ended() && self.poll_peer(PeerId::first(index), sink);
        }
        worked
    }

    fn cut(&mut self, peer: PeerId, cause: Error) -> bool {
        let link = &mut self.links[peer.index()];
        let is_news = !link.has_ended() && link.cut.is_none();
        link.cut.get_or_insert(cause);
        is_news
    }

    fn take_next<T>(
        &mut self,
        peer: PeerId,
        _: usize,
        _: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T> {
        let link = self.links.get(peer.index()).filter(|link| !link.has_ended())?;
        let mut frames = link.inbound.frames.borrow_mut();
        let taken = frames.front().and_then(|(head, payload)| take(*head, payload.into()))?;
        frames.pop_front();
        Some(taken)
    }

    fn reach(&self, peer: PeerId) -> Reach {
        if self.node_of(peer) == self.node { Reach::Own } else { self.world.conditions.reach }
    }

    fn claims(&self, peer: PeerId, direction: Direction) -> &[AtomicU64] {
        let link = &self.links[peer.index()];
        if direction == Direction::Inbound { &link.inbound.claims } else { &link.outbound.claims }
    }

    fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut Memory,
        address: u64,
        range: Range<usize>,
    ) -> Copied {
        assert!(buffer.address().is_some() && range.end <= buffer.length());
        self.begin_copy(peer)?;
        let (theirs, length) = (address.wrapping_add(range.start as u64), range.len());
        if direction == Direction::Inbound {
            let bytes = self.with_lent(theirs, length, |it| it.to_vec())?;
            return buffer.write(range.start, (&bytes).into());
        }
        let mut bytes = vec![0; length];
        buffer.read(range.start, (&mut bytes).into())?;
        self.with_lent(theirs, length, |into| into.copy_from_slice(&bytes))
    }

    fn fetch(&mut self, peer: PeerId, address: u64, length: usize) -> Option<Vec<u8>> {
        (self.reach(peer) != Reach::None).then(|| self.begin_copy(peer))?.ok()?;
        self.with_lent(address, length, |it| it.to_vec()).ok()
    }

    fn copy_region(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut Memory,
        range: Range<usize>,
        (witness, offset): (&Witness, usize),
    ) -> Copied {
        self.begin_copy(peer)?;
        let nodes = self.world.nodes();
        let owner = self.node_of(peer).checked_sub(self.world.workers).ok_or(Refused)?;
        let mut service = nodes.services[owner].borrow_mut();
        let region = service.region(Handle::from_bits(witness.address).unwrap()).unwrap();
        let window = &mut region.bytes[offset..offset + range.len()];
        match direction {
            Direction::Inbound => buffer.write(range.start, (&*window).into()),
            Direction::Outbound => buffer.read(range.start, window.into()),
        }
    }

    /// It declines puts, since a slate cannot be written while it is shared.
    fn copy_for(
        &mut self,
        peer: PeerId,
        direction: Direction,
        (region, offset, length): (&Slate, usize, usize),
        address: u64,
    ) -> Copied {
        self.begin_copy(peer)?;
        let bytes = region.view(offset, length).filter(|_| direction == Direction::Outbound);
        let bytes = bytes.ok_or(Refused)?;
        self.with_lent(address, length, |into| bytes.copy_to(into))
    }

    fn lend(&mut self, _: PeerId, _: u64, region: &Slate) -> Lending {
        match region.device {
            _ if self.world.strikes(|faults| faults.no_room) => Lending::Later,
            Some(_) => Lending::Lent,
            None => Lending::Never,
        }
    }

    fn borrow(&mut self, _: PeerId, _: u64, length: usize) -> Option<Slate> {
        (length == 0 && !self.world.strikes(|faults| faults.no_memory)).then(Slate::default)
    }

    fn export(&mut self, peer: PeerId, buffer: &Memory) -> Option<(Export, Hold)> {
        let Costs { local, exports, frame, .. } = self.costs(peer);
        let by_card = buffer.address().map(|_| Export::new(ExportKind::Verbs, &buffer.block));
        let export = buffer.export().filter(|_| local).or(by_card.filter(|_| exports));
        export.filter(|_| frame >= 256 && self.can_register()).map(|export| (export, None))
    }

    fn exhibits(&self, _: PeerId) -> Option<ExportKind> {
        self.world.conditions.costs.exports.then_some(ExportKind::Verbs)
    }

    fn exhibit(&mut self, kind: ExportKind, region: &Slate, _: Rights) -> Option<(Export, Hold)> {
        let (_, block) = region.device.as_ref().filter(|_| self.can_register())?;
        Some((Export::new(kind, block), None))
    }

    fn transfer(
        &mut self,
        peer: PeerId,
        errand: Errand,
        buffer: Option<&mut Memory>,
        (export, blocks): (&Export, &[Blocks]),
    ) -> Takeoff {
        let ours = buffer.as_ref().map(|buffer| buffer.block);
        match export.body(ExportKind::Verbs).filter(|_| self.can_register()) {
            Some(_) if self.world.dice.percent(20) => Takeoff::Later,
            Some(theirs) if buffer.is_none_or(|buffer| buffer.address().is_some()) => {
                let (flight, offsets) = (Flight::default(), offsets_of(blocks));
                let trip = Trip { errand, ours, theirs, offsets, flight: flight.clone() };
                self.links[peer.index()].outbound.trips.borrow_mut().push_back(trip);
                Takeoff::Started(flight)
            }
            _ => Takeoff::Never,
        }
    }

    fn import(&mut self, _: PeerId, into: &mut Memory, from: &Export, wanted: &[Blocks]) -> bool {
        !self.world.dice.percent(30) && into.import(from, wanted)
    }

    fn is_intact(&self, peer: PeerId) -> bool {
        !self.is_gone(&self.links[peer.index()])
    }

    fn now(&self) -> u64 {
        self.world.clock.get()
    }
}
