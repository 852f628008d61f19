//! One node's transport, with every fault that a real one may have.

use super::fake::{Block, Wire, World};
use super::memory::{FakeRegion, Memory, offsets_of, place_of};
use super::platform::{address_of, node_of};
use super::segments::{FakeSegment, read_input};
use crate::base::{Blocks, Error, ErrorKind, Handle, PeerId, RawSpan, Result, Rights};
use crate::memory::{Buffer, Copied, Refused};
use crate::transport::{Activity, Contact, Costs, Description, Direction, Facts, Fill, Frames};
use crate::transport::{Local, PostStatus, Reach, Reaches, Registration, RemoteAddress};
use crate::transport::{RemoteCompletion, RemoteMemory, RemoteOp, SharedMemory, Sharing, Sink};
use crate::transport::{SegmentOffer, Transport, Verdict};
use crate::wire::address::Address;
use crate::wire::frame::Head;
use crate::wire::group::Locality;
use crate::wire::hello::SegmentKey;
use crate::wire::rkey::Rkey;
use crate::wire::rma::RegionRkey;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;

/// The kind of the rkeys that the simulated card takes.
const CARD: u8 = 3;
const LONGEST_PIECE: usize = 24 << 10;
/// A wire or a card stands still for at most this many turns.
const LONGEST_DELAY: usize = 40;
/// One-sided requests need a frame as long as the shortest of a real transport.
pub const SERVICE_FRAME: usize = 4096;

/// An RDMA operation between two blocks that a card has yet to do.
pub struct WorkRequest {
    op: RemoteOp,
    ours: Option<usize>,
    theirs: usize,
    offsets: Vec<usize>,
    completion: RemoteCompletion,
}

struct Link {
    node: usize,
    inbound: Rc<Wire>,
    outbound: Rc<Wire>,
    cut: Option<Error>,
    /// The turns for which the wire and the card stand still.
    delays: [usize; 2],
}

/// The nodes that a port reaches.
#[derive(Clone, Copy)]
pub enum Scope {
    All,
    OwnNode,
    OtherNodes,
}

pub struct Port {
    world: Rc<World>,
    node: usize,
    scope: Scope,
    links: BTreeMap<PeerId, Link>,
}

impl Port {
    pub fn new(world: &Rc<World>, node: usize, scope: Scope) -> Self {
        Self { world: world.clone(), node, scope, links: BTreeMap::new() }
    }

    fn serves(&self, node: usize) -> bool {
        match self.scope {
            Scope::All => true,
            Scope::OwnNode => node == self.node,
            Scope::OtherNodes => node != self.node,
        }
    }

    pub fn outbound(&self, peer: PeerId) -> Option<Rc<Wire>> {
        self.links.get(&peer).map(|link| link.outbound.clone())
    }

    /// Returns the peers that are gone, and of which no frame is left to take.
    pub fn departed(&self) -> Vec<PeerId> {
        let has_left = |link: &Link| link.inbound.frames.borrow().is_empty() && self.is_gone(link);
        self.links.iter().filter(|(_, link)| has_left(link)).map(|(&peer, _)| peer).collect()
    }

    fn add_link(&mut self, peer: PeerId, node: usize) {
        self.links.entry(peer).or_insert_with(|| Link {
            node,
            inbound: self.world.wire(node, self.node),
            outbound: self.world.wire(self.node, node),
            cut: None,
            delays: [0; 2],
        });
    }

    fn link(&mut self, peer: PeerId) -> &mut Link {
        self.links.get_mut(&peer).expect("the peer has a link")
    }

    /// Whether it has nothing to tell its engine.
    pub fn is_quiet(&self) -> bool {
        let has_news = |link: &Link| {
            !link.inbound.frames.borrow().is_empty()
                || !link.outbound.send_queue.borrow().is_empty()
                || link.cut.is_some()
                || self.is_gone(link)
        };
        self.world.callers.borrow()[self.node].is_empty() && !self.links.values().any(has_news)
    }

    fn is_gone(&self, link: &Link) -> bool {
        link.inbound.is_hung_up.get() || self.world.is_dead(link.node)
    }

    fn post_frame(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool {
        if !self.has_room(peer, length) {
            return false;
        }
        let mut payload = vec![0; length];
        let Some(head) = fill(&mut payload) else { return false };
        self.link(peer).outbound.frames.borrow_mut().push_back((head, payload));
        self.world.frames_sent.set(self.world.frames_sent.get() + 1);
        true
    }

    fn longest_frame(&self, peer: PeerId) -> usize {
        let is_served = self.links.get(&peer).is_some_and(|link| link.node >= self.world.workers);
        if is_served { SERVICE_FRAME } else { self.facts().costs.frame }
    }

    /// A real peer runs between this side's claim and its copy, so this one does too.
    fn begin_copy(&self, peer: PeerId) -> Copied {
        let (link, nodes) = (self.links.get(&peer).ok_or(Refused)?, self.world.nodes());
        let engine = nodes.engines.get(link.node).filter(|_| !self.is_gone(link));
        if let Some(Ok(mut engine)) = engine.map(|engine| engine.try_borrow_mut()) {
            for _ in 0..self.world.dice.pick(&[0, 0, 1, 8]) {
                engine.progress();
                self.world.woken.borrow_mut().insert(link.node);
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

    fn do_work_request(&self, link: &Link) {
        let (world, wire) = (&self.world, &link.outbound);
        let Some(WorkRequest { op, ours, theirs, offsets, completion }) =
            wire.send_queue.borrow_mut().pop_front()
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
        wire.is_in_error.set(wire.is_in_error.get() || fails);
        if wire.is_in_error.get() {
            return completion.end(Err(Refused));
        }
        let is_held = ours.is_none_or(|ours| blocks[ours].outcome.is_none());
        assert!(is_held && is_lent(&blocks[theirs]), "a card used memory that was given back");
        let old: Vec<_> = offsets.iter().map(|&at| blocks[theirs].bytes[at]).collect();
        let word = || u64::from_le_bytes(old[..].try_into().unwrap());
        let new = match op {
            RemoteOp::Read => Vec::new(),
            RemoteOp::Write => blocks[ours.unwrap()].bytes.clone(),
            RemoteOp::Add(operand) => word().wrapping_add(operand).to_le_bytes().into(),
            RemoteOp::CompareSwap { .. } => unreachable!("these tests never compare"),
        };
        offsets.iter().zip(new).for_each(|(&at, byte)| blocks[theirs].bytes[at] = byte);
        if let Some(ours) = ours.filter(|_| op != RemoteOp::Write) {
            blocks[ours].bytes[..old.len()].copy_from_slice(&old);
        }
        completion.end(Ok(()));
    }

    pub fn end(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) -> bool {
        let wire = self.links.remove(&peer).expect("the peer has a link").outbound;
        wire.is_hung_up.set(true);
        wire.send_queue.take().into_iter().for_each(|request| request.completion.end(Err(Refused)));
        sink.lost(peer, cause);
        true
    }

    /// Whether the wire (0) or the card (1) of a link takes this turn.
    fn is_moving(&mut self, peer: PeerId, part: usize) -> bool {
        let delay = &mut self.links.get_mut(&peer).expect("the peer has a link").delays[part];
        if *delay == 0 && self.world.strikes(|faults| faults.delay) {
            *delay = self.world.dice.below(LONGEST_DELAY);
        }
        *delay = delay.saturating_sub(1);
        *delay == 0
    }

    fn poll_peer(&mut self, peer: PeerId, sink: &mut dyn Sink) -> bool {
        let (world, wire) = (self.world.clone(), self.links[&peer].inbound.clone());
        let has_requests = !self.links[&peer].outbound.send_queue.borrow().is_empty();
        if has_requests && world.dice.percent(40) && self.is_moving(peer, 1) {
            self.do_work_request(&self.links[&peer]);
        }
        if let Some(cause) = self.link(peer).cut.take_if(|_| world.dice.percent(50)) {
            return self.end(peer, cause, sink);
        } else if wire.frames.borrow().is_empty() {
            let link = &self.links[&peer];
            let is_noticed = self.is_gone(link) && world.dice.percent(20);
            return is_noticed && self.end(peer, ErrorKind::PeerLost.into(), sink);
        }
        let most = if self.is_moving(peer, 0) { world.dice.below(5) } else { 0 };
        for _ in 0..most {
            let Some((head, payload)) = wire.frames.borrow_mut().pop_front() else { break };
            let tried =
                world.dice.percent(50).then(|| sink.try_frame(peer, head, (&payload).into()));
            match tried.flatten().unwrap_or_else(|| sink.frame(peer, head, (&payload).into())) {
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

impl Frames for Port {
    fn send(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool {
        length <= self.longest_frame(peer) && self.post_frame(peer, length, fill)
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize {
        let length = most.min(1 + self.world.dice.below(LONGEST_PIECE.min(2 * most)));
        if self.post_frame(peer, length, fill) { length } else { 0 }
    }

    fn has_room(&mut self, peer: PeerId, _: usize) -> bool {
        let queued = self.links.get(&peer).map(|link| link.outbound.frames.borrow().len());
        queued.is_some_and(|queued| queued < self.world.conditions.queue_length)
            && !self.world.strikes(|faults| faults.no_room)
    }
}

impl Transport<FakeRegion> for Port {
    fn facts(&self) -> Facts {
        let costs = self.world.conditions.costs;
        let frame = if self.node >= self.world.workers { SERVICE_FRAME } else { costs.frame };
        Facts {
            name: "fake",
            costs: Costs { frame, ..costs },
            latency: Default::default(),
            bandwidth: 0,
        }
    }

    fn costs(&self, peer: PeerId) -> Costs {
        Costs { frame: self.longest_frame(peer), ..self.facts().costs }
    }

    fn reaches(&self, _: &Address, peer: &Address) -> Reaches {
        match self.serves(node_of(peer.identity.id)) {
            true => Reaches::Yes,
            false => Reaches::No("it is on another host"),
        }
    }

    fn connect(&mut self, peer: PeerId, contact: Contact) -> Result<()> {
        if self.world.strikes(|faults| faults.no_memory) {
            return Err(ErrorKind::Resource.into());
        }
        let node = node_of(contact.address.identity.id);
        self.add_link(peer, node);
        self.world.callers.borrow_mut()[node].push(self.node);
        Ok(())
    }

    fn describe(&self, peer: PeerId) -> Option<Description> {
        let details = format!("node {}", self.links.get(&peer)?.node);
        Some(Description { name: "fake", details })
    }

    fn disconnect(&mut self, peer: PeerId, cause: Error, _: &mut dyn Sink) {
        self.link(peer).cut.get_or_insert(cause);
    }

    fn activity(&self) -> Activity {
        Activity { needs_polls: true, ..Activity::default() }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.world.clock.set(self.world.clock.get() + self.world.dice.below(4000) as u64);
        let peers: Vec<_> = self.links.keys().copied().collect();
        peers.into_iter().fold(false, |worked, peer| self.poll_peer(peer, sink) | worked)
    }

    fn tick(&mut self, _: &[u64], sink: &mut dyn Sink) -> bool {
        let callers: Vec<_> = (self.world.callers.borrow_mut()[self.node])
            .extract_if(.., |&mut caller| self.serves(caller))
            .collect();
        for &caller in &callers {
            let outbound = self.world.wire(self.node, caller);
            let identity = Some(address_of(caller).identity).filter(|_| !outbound.is_hung_up.get());
            match identity.and_then(|identity| sink.admit(identity, None)) {
                Some(peer) => self.add_link(peer, caller),
                None => outbound.is_hung_up.set(true),
            }
        }
        !callers.is_empty()
    }

    fn close(&mut self) {
        std::mem::take(&mut self.links).values().for_each(|it| it.outbound.is_hung_up.set(true));
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory<FakeRegion>> {
        Some(self)
    }
}

impl Local<FakeRegion> for Port {
    fn try_send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        let mut fill = Some(fill);
        self.send(peer, length, &mut |payload| fill.take()?(payload))
    }

    fn poll_inline(&mut self, sink: &mut impl Sink) -> bool {
        self.poll(sink)
    }

    fn take_next<T>(
        &mut self,
        peer: PeerId,
        _: usize,
        _: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T> {
        let mut frames = self.links.get(&peer)?.inbound.frames.borrow_mut();
        let taken = frames.front().and_then(|(head, payload)| take(*head, payload.into()))?;
        frames.pop_front();
        Some(taken)
    }

    fn is_polled(&self, peer: PeerId) -> bool {
        self.links.contains_key(&peer)
    }

    fn is_silent(&self) -> bool {
        self.links.values().all(|link| link.inbound.frames.borrow().is_empty())
    }

    fn is_busy(&self) -> bool {
        false
    }
}

impl SharedMemory<FakeRegion> for Port {
    type Segment = FakeSegment;

    fn locality(&self, _: &Address) -> Locality {
        self.world.localities.borrow()[self.node]
    }

    fn create_segment(&mut self, length: usize) -> Result<FakeSegment> {
        self.can_register()
            .then(|| FakeSegment::new(&self.world, length))
            .ok_or(ErrorKind::Resource.into())
    }

    fn offer_segment(&mut self, _: PeerId, segment: &FakeSegment) -> SegmentOffer {
        if self.can_register() {
            SegmentOffer::Made(segment.key())
        } else {
            SegmentOffer::Unsupported
        }
    }

    fn map_segment(&mut self, _: PeerId, key: &SegmentKey) -> Result<FakeSegment> {
        FakeSegment::of(&self.world, key)
            .filter(|_| self.can_register())
            .ok_or(ErrorKind::Resource.into())
    }

    fn reach(&self, peer: PeerId) -> Reach {
        match self.links.get(&peer) {
            None => Reach::None,
            Some(link) if link.node == self.node => Reach::Own,
            Some(_) => self.world.conditions.reach,
        }
    }

    fn claims(&self, peer: PeerId, direction: Direction) -> &[AtomicU64] {
        self.links.get(&peer).map_or(&[], |link| match direction {
            Direction::Inbound => &link.inbound.claims,
            Direction::Outbound => &link.outbound.claims,
        })
    }

    fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut dyn Buffer,
        range: Range<usize>,
        remote: RemoteAddress,
    ) -> Copied {
        assert!(buffer.address().is_some() && range.end <= buffer.length());
        self.begin_copy(peer)?;
        if !self.world.localities.borrow().is_empty() {
            return read_input(&self.world, remote.address, buffer.window(range).ok_or(Refused)?);
        }
        let mut bytes = vec![0; range.len()];
        if direction == Direction::Outbound {
            buffer.read(range.start, (&mut bytes).into())?;
        }
        if let Some(generation) = remote.generation {
            let nodes = self.world.nodes();
            let owner = self.links[&peer].node.checked_sub(self.world.workers).ok_or(Refused)?;
            let mut service = nodes.services[owner].borrow_mut();
            let region = service.region(Handle::from_bits(generation.address).unwrap()).unwrap();
            let (theirs, at, length) = (&region.bytes, remote.address as usize, range.len());
            match direction {
                Direction::Inbound => theirs.view(at, length).unwrap().copy_to(&mut bytes),
                Direction::Outbound => {
                    RawSpan::from(&bytes).copy_to(theirs.window(at, length).unwrap())
                }
            }
        } else {
            self.with_lent(remote.address, range.len(), |theirs| match direction {
                Direction::Inbound => bytes.copy_from_slice(theirs),
                Direction::Outbound => theirs.copy_from_slice(&bytes),
            })?;
        }
        match direction {
            Direction::Inbound => buffer.write(range.start, (&bytes).into()),
            Direction::Outbound => Ok(()),
        }
    }

    fn share(&mut self, peer: PeerId, _: u64, region: &FakeRegion) -> Sharing {
        match region.device {
            _ if !self.links.contains_key(&peer) => Sharing::Unsupported,
            _ if self.world.strikes(|faults| faults.no_room) => Sharing::Retry,
            Some(_) => Sharing::Shared,
            None if region.is_shareable && self.world.conditions.costs.shares_memory => {
                Sharing::Shared
            }
            None => Sharing::Unsupported,
        }
    }

    fn map(&mut self, peer: PeerId, rkey: u64, length: usize) -> Option<FakeRegion> {
        if self.world.strikes(|faults| faults.no_memory) {
            return None;
        } else if length == 0 {
            return Some(FakeRegion::default());
        }
        let owner = self.links.get(&peer)?.node.checked_sub(self.world.workers)?;
        let nodes = self.world.nodes();
        let mut service = nodes.services.get(owner)?.try_borrow_mut().ok()?;
        service.resolve(RegionRkey(rkey)).ok().filter(|region| region.is_shareable).cloned()
    }

    fn import(&mut self, _: PeerId, into: &mut Memory, from: &Rkey, wanted: &[Blocks]) -> bool {
        !self.world.dice.percent(30) && into.import(from, wanted)
    }

    fn is_intact(&self, peer: PeerId) -> bool {
        self.links.get(&peer).is_some_and(|link| !self.is_gone(link))
    }
}

impl RemoteMemory<FakeRegion> for Port {
    fn register_buffer(&mut self, peer: PeerId, buffer: &Memory) -> Option<(Rkey, Registration)> {
        let Costs { shares_memory, has_rkeys, frame, .. } = self.costs(peer);
        let by_card = buffer.address().map(|_| Rkey::new(CARD, &buffer.block));
        let rkey = buffer.export().filter(|_| shares_memory).or(by_card.filter(|_| has_rkeys));
        rkey.filter(|_| frame >= 256 && self.can_register()).map(|rkey| (rkey, None))
    }

    fn takes_region_rkeys(&self, _: PeerId) -> bool {
        self.world.conditions.costs.has_rkeys
    }

    fn register_region(&mut self, region: &FakeRegion, _: Rights) -> Option<(Rkey, Registration)> {
        let (_, block) = region.device.as_ref().filter(|_| self.can_register())?;
        Some((Rkey::new(CARD, block), None))
    }

    fn post(
        &mut self,
        peer: PeerId,
        op: RemoteOp,
        buffer: Option<&mut Memory>,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> PostStatus {
        let ours = buffer.as_ref().map(|buffer| buffer.block);
        match rkey.body(CARD).filter(|_| self.can_register()) {
            Some(_) if self.world.dice.percent(20) => PostStatus::Retry,
            Some(theirs) if buffer.is_none_or(|buffer| buffer.address().is_some()) => {
                let (completion, offsets) = (RemoteCompletion::default(), offsets_of(blocks));
                let request =
                    WorkRequest { op, ours, theirs, offsets, completion: completion.clone() };
                self.link(peer).outbound.send_queue.borrow_mut().push_back(request);
                PostStatus::Pending(completion)
            }
            _ => PostStatus::Unsupported,
        }
    }
}
