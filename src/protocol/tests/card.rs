//! A network card whose connections fail, as the verbs transport sees its own.
//!
//! It wires up over the socket in two steps: an offer, and the result of a trial. A frame or an RDMA
//! operation takes effect some turns before its sender learns so, and a cable may be cut at any turn.
//! Work that is on its way when a side withdraws may still land, until the other side has stopped too.

use super::fake::World;
use super::memory::{FakeRegion, Memory, offsets_of};
use super::platform::node_of;
use crate::base::{Blocks, Error, PeerId, RawSpan, Result, Rights};
use crate::memory::{Buffer, Refused};
use crate::transport::{Activity, Contact, Description, Facts, Fill, Frames, PostStatus, Reaches};
use crate::transport::{Registration, RemoteCompletion, RemoteMemory, RemoteOp, Sink, Transport};
use crate::transport::{Verdict, Wireup, WireupEvent, Withdrawn};
use crate::wire::address::Address;
use crate::wire::frame::Head;
use crate::wire::rkey::Rkey;
use crate::wire::verbs::SIGNALLED;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

/// The kinds of the rkeys of blocks, and of regions on the host.
const BLOCK: u8 = 4;
const REGION: u8 = 5;
/// The steps of a wire-up.
const OFFER: u64 = 1;
const PROVEN: u64 = 2;

/// What a test wants to have happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    CutDuringWireup,
    WithdrawnOnNoticing,
    WithdrawnOnBeingTold,
    WithdrawnOnClosing,
    /// A frame that had not arrived was given back for replay.
    Replayed,
    /// A frame that had arrived was given back too, so the peer must skip it.
    Duplicated,
    Reconnected,
    FailedAgain,
    FellBack,
    RdmaFailed,
    LandedLate,
    AtomicInDoubtRan,
    AtomicInDoubtDidNotRun,
}

/// What the cards of one world share.
#[derive(Default)]
pub struct Fabric {
    /// The chance in a thousand that a poll cuts a cable.
    cuts: usize,
    /// The chance in percent that a side has no port for a wire-up after a failure.
    no_port: usize,
    /// By the lower node, the higher node, and how many connections they have had before.
    cables: RefCell<BTreeMap<(usize, usize, usize), Rc<Cable>>>,
    regions: RefCell<Vec<FakeRegion>>,
    /// The result blocks of the atomics that were left in doubt.
    doubts: RefCell<BTreeSet<usize>>,
    pub events: RefCell<BTreeMap<Event, usize>>,
}

impl Fabric {
    pub fn new(cuts: usize, no_port: usize) -> Self {
        Self { cuts, no_port, ..Self::default() }
    }

    pub fn left_in_doubt(&self, block: usize) -> bool {
        self.doubts.borrow().contains(&block)
    }

    pub fn count(&self, event: Event) -> usize {
        self.events.borrow().get(&event).copied().unwrap_or(0)
    }

    fn note(&self, event: Event) {
        *self.events.borrow_mut().entry(event).or_default() += 1;
    }
}

fn fabric(world: &World) -> &Fabric {
    world.fabric.as_ref().expect("a card has a fabric")
}

#[derive(Default)]
struct Cable {
    is_cut: Cell<bool>,
    ends: [End; 2],
}

#[derive(Default)]
struct End {
    /// The card has taken these frames, and its owner has yet to poll them.
    arrived: RefCell<VecDeque<(Head, Vec<u8>)>>,
    /// This work is still on its way here, though its sender has withdrawn.
    strays: RefCell<Vec<Request>>,
    is_stopped: Cell<bool>,
}

struct Request {
    op: RemoteOp,
    ours: Option<usize>,
    theirs: Rkey,
    offsets: Vec<usize>,
    /// They are a write's data, and once it has run they are the bytes that it found.
    bytes: Vec<u8>,
    completion: RemoteCompletion,
}

impl Request {
    fn run(&mut self, world: &World) {
        let (mut blocks, regions) = (world.blocks.borrow_mut(), fabric(world).regions.borrow());
        let (op, offsets, data) = (self.op, &self.offsets, &self.bytes);
        let apply = |memory: &mut [u8]| {
            let old: Vec<_> = offsets.iter().map(|&at| memory[at]).collect();
            let new = match op {
                RemoteOp::Read => &[][..],
                RemoteOp::Write => data,
                RemoteOp::Add(operand) => {
                    &(u64::from_le_bytes(old[..].try_into().unwrap()) + operand).to_le_bytes()
                }
                RemoteOp::CompareSwap { .. } => unreachable!("these tests never compare"),
            };
            offsets.iter().zip(new).for_each(|(&at, &byte)| memory[at] = byte);
            old
        };
        self.bytes = if let Some(block) = self.theirs.body::<usize>(BLOCK) {
            assert!(blocks[block].outcome.is_none(), "a card used memory that was given back");
            apply(&mut blocks[block].bytes)
        } else {
            let region = &regions[self.theirs.body::<usize>(REGION).unwrap()];
            let mut memory = region.contents();
            let old = apply(&mut memory);
            RawSpan::from(&memory).copy_to(region.bytes.window(0, memory.len()).unwrap());
            old
        };
    }

    fn finish(self, world: &World) {
        if let Some(ours) = self.ours {
            let block = &mut world.blocks.borrow_mut()[ours];
            assert!(block.outcome.is_none(), "a card used memory that was given back");
            if self.op != RemoteOp::Write {
                block.bytes[..self.bytes.len()].copy_from_slice(&self.bytes);
            }
        }
        self.completion.end(Ok(()));
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    WiringUp,
    Up,
    Failed,
}

#[derive(Default)]
struct Connection {
    cable: Rc<Cable>,
    side: usize,
    /// So many connections to the peer came before it.
    generation: usize,
    stage: Stage,
    /// The last steps of the wire-up that were told and heard, and whether one of them said no.
    told: u64,
    heard: u64,
    is_declined: bool,
    /// Whether this side hears of a cut even while it has nothing outstanding.
    watches_port: bool,
    received: u64,
    acknowledged: u64,
    /// The frames that are not acknowledged, of which the first `delivered` have arrived.
    frames: VecDeque<(Head, Vec<u8>)>,
    delivered: usize,
    /// The requests that have not completed, of which the first `done` have run.
    requests: VecDeque<Request>,
    done: usize,
}

impl Connection {
    fn here(&self) -> &End {
        &self.cable.ends[self.side]
    }

    fn there(&self) -> &End {
        &self.cable.ends[1 - self.side]
    }

    fn is_broken(&self) -> bool {
        self.cable.is_cut.get() || self.there().is_stopped.get()
    }

    fn has_work(&self) -> bool {
        !self.frames.is_empty() || !self.requests.is_empty()
    }

    /// Moves some work to the peer, and takes the acknowledgements of some that went before.
    fn transmit(&mut self, world: &World) {
        let some = |most: usize| most.min(world.dice.below(4));
        for _ in 0..some(self.delivered) {
            self.frames.pop_front();
            (self.delivered, self.acknowledged) = (self.delivered - 1, self.acknowledged + 1);
        }
        for _ in 0..some(self.frames.len() - self.delivered) {
            self.there().arrived.borrow_mut().push_back(self.frames[self.delivered].clone());
            self.delivered += 1;
        }
        if self.done > 0 && world.dice.percent(25) {
            self.requests.pop_front().unwrap().finish(world);
            self.done -= 1;
        }
        if self.done < self.requests.len() && world.dice.percent(35) {
            self.requests[self.done].run(world);
            self.done += 1;
        }
    }

    fn hand_over(&mut self, peer: PeerId, most: usize, sink: &mut dyn Sink) {
        for _ in 0..most {
            let Some((head, payload)) = self.here().arrived.borrow_mut().pop_front() else { break };
            self.received += 1;
            if head.kind != SIGNALLED
                && let Verdict::Reject(what) = sink.frame(peer, head, (&payload).into())
            {
                panic!("an honest peer was accused of {what}");
            }
        }
    }

    /// Ends its requests. The first of those that have not run may have left already.
    fn stop(&mut self, world: &World) {
        self.here().is_stopped.set(true);
        let posted = self.done + world.dice.below(self.requests.len() - self.done + 1);
        let landing = self.done + world.dice.below(posted - self.done + 1);
        for (index, request) in std::mem::take(&mut self.requests).into_iter().enumerate() {
            if index < posted && matches!(request.op, RemoteOp::Add(_)) {
                fabric(world).doubts.borrow_mut().extend(request.ours);
                fabric(world).note(match index < self.done {
                    true => Event::AtomicInDoubtRan,
                    false => Event::AtomicInDoubtDidNotRun,
                });
                request.completion.end_in_doubt();
            } else {
                fabric(world).note(Event::RdmaFailed);
                request.completion.end(Err(Refused));
            }
            if (self.done..landing).contains(&index) && request.op != RemoteOp::Read {
                self.there().strays.borrow_mut().push(request);
            }
        }
    }

    fn salvage(mut self, world: &World, how: Event) -> Withdrawn {
        self.stop(world);
        fabric(world).note(how);
        if self.generation > 0 {
            fabric(world).note(Event::FailedAgain);
        }
        let mut frames = Vec::new();
        for (index, (head, payload)) in self.frames.into_iter().enumerate() {
            if head.kind != SIGNALLED {
                let has_arrived = index < self.delivered;
                fabric(world).note(if has_arrived { Event::Duplicated } else { Event::Replayed });
                frames.push((self.acknowledged + index as u64, head, payload));
            }
        }
        Withdrawn { received: self.received, acknowledged: self.acknowledged, frames }
    }
}

pub struct Card {
    world: Rc<World>,
    node: usize,
    connections: BTreeMap<PeerId, Connection>,
    /// How many connections each node has had to this one.
    generations: BTreeMap<usize, usize>,
    events: VecDeque<(PeerId, WireupEvent)>,
}

impl Card {
    pub fn new(world: &Rc<World>, node: usize) -> Self {
        let (connections, generations, events) = Default::default();
        Self { world: world.clone(), node, connections, generations, events }
    }

    fn up(&mut self, peer: PeerId) -> Option<&mut Connection> {
        self.connections.get_mut(&peer).filter(|it| it.stage == Stage::Up)
    }

    /// Takes a wire-up's next step, where the peer's steps allow that.
    fn advance(&mut self, peer: PeerId) {
        let (world, connection) = (&self.world, self.connections.get_mut(&peer).unwrap());
        let is_repeat = connection.generation > 0;
        if connection.told < PROVEN && connection.told <= connection.heard {
            let no_port = if is_repeat { fabric(world).no_port } else { 3 };
            let says_no = match connection.told {
                // The cut may have come right after the trial.
                OFFER => connection.is_broken() && world.dice.percent(25),
                _ => world.dice.percent(no_port),
            };
            connection.told += 1;
            connection.is_declined |= says_no;
            let words = [connection.told, says_no.into()];
            self.events.push_back((peer, WireupEvent::Send { words, payload: Vec::new() }));
        }
        if (connection.told, connection.heard) != (PROVEN, PROVEN) {
            return;
        }
        if is_repeat {
            let is_declined = connection.is_declined;
            fabric(world).note(if is_declined { Event::FellBack } else { Event::Reconnected });
        }
        if connection.is_declined {
            self.connections.remove(&peer);
            self.events.push_back((peer, WireupEvent::Declined("no port is left".into())));
        } else {
            connection.stage = Stage::Up;
            self.events.push_back((peer, WireupEvent::Connected));
        }
    }

    fn poll_peer(&mut self, peer: PeerId, sink: &mut dyn Sink) {
        let (world, connection) = (&*self.world, self.connections.get_mut(&peer).unwrap());
        // Cuts go on when the other faults stop, since much of a job's data moves only then.
        let is_cut = world.dice.below(1000) < fabric(world).cuts;
        if is_cut && !connection.cable.is_cut.replace(true) && connection.stage == Stage::WiringUp {
            fabric(world).note(Event::CutDuringWireup);
        }
        if world.dice.percent(30) {
            for mut stray in connection.here().strays.take() {
                fabric(world).note(Event::LandedLate);
                stray.run(world);
            }
        }
        connection.hand_over(peer, world.dice.below(5), sink);
        let can_notice = connection.has_work() || connection.watches_port;
        match connection.stage {
            Stage::WiringUp if world.dice.percent(60) => self.advance(peer),
            Stage::Up if !connection.is_broken() => connection.transmit(world),
            Stage::Up if can_notice && world.dice.percent(40) => {
                connection.stage = Stage::Failed;
                self.events.push_back((peer, WireupEvent::Failed("its cable was cut".into())));
            }
            _ => {}
        }
    }

    fn forget(&mut self, peer: PeerId) -> Option<Connection> {
        self.events.retain(|(other, _)| *other != peer);
        self.connections.remove(&peer)
    }

    fn can_register(&self) -> bool {
        !self.world.strikes(|faults| faults.refused_registration / 2)
    }
}

impl Wireup for Card {
    fn receive(
        &mut self,
        peer: PeerId,
        [step, says_no]: [u64; 2],
        _: &[u8],
    ) -> std::result::Result<(), &'static str> {
        let connection = self.connections.get_mut(&peer).filter(|it| it.heard + 1 == step);
        let connection = connection.ok_or("a wire-up message out of turn")?;
        connection.heard = step;
        connection.is_declined |= says_no != 0;
        if connection.told == PROVEN || self.world.dice.percent(50) {
            self.advance(peer);
        }
        Ok(())
    }

    fn next_event(&mut self) -> Option<(PeerId, WireupEvent)> {
        self.events.pop_front()
    }

    fn withdraw(&mut self, peer: PeerId, sink: &mut dyn Sink) -> Option<Withdrawn> {
        let how = match self.connections.get(&peer)?.stage {
            Stage::WiringUp => return None,
            Stage::Up => Event::WithdrawnOnBeingTold,
            Stage::Failed => Event::WithdrawnOnNoticing,
        };
        let mut connection = self.forget(peer)?;
        connection.hand_over(peer, usize::MAX, sink);
        Some(connection.salvage(&self.world, how))
    }

    fn drain(&mut self) -> Vec<(PeerId, Withdrawn)> {
        let (world, mut failed) = (&self.world, Vec::new());
        for (peer, mut it) in std::mem::take(&mut self.connections) {
            while it.stage == Stage::Up && !it.frames.is_empty() && !it.is_broken() {
                it.transmit(world);
                it.cable.is_cut.set(world.dice.percent(20));
            }
            if it.stage == Stage::Failed || !it.frames.is_empty() {
                failed.push((peer, it.salvage(world, Event::WithdrawnOnClosing)));
            } else {
                self.connections.insert(peer, it);
            }
        }
        failed
    }
}

impl Frames for Card {
    fn send(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool {
        if length > self.facts().costs.frame || !self.has_room(peer, length) {
            return false;
        }
        let mut payload = vec![0; length];
        let Some(head) = fill(&mut payload) else { return false };
        // The frames that a transport sends for itself leave gaps in the numbers of a replay.
        let own = (Head { kind: SIGNALLED, words: [0; 2] }, Vec::new());
        let own = self.world.dice.percent(10).then_some(own);
        self.up(peer).unwrap().frames.extend([(head, payload)].into_iter().chain(own));
        true
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize {
        let length = most.min(self.facts().costs.frame);
        if self.send(peer, length, fill) { length } else { 0 }
    }

    fn has_room(&mut self, peer: PeerId, _: usize) -> bool {
        let most = self.world.conditions.queue_length;
        self.up(peer).is_some_and(|it| it.frames.len() < most)
            && !self.world.strikes(|faults| faults.no_room)
    }
}

impl Transport<FakeRegion> for Card {
    fn facts(&self) -> Facts {
        let costs = self.world.conditions.costs;
        Facts { name: "card", costs, latency: Default::default(), bandwidth: 0 }
    }

    fn reaches(&self, _: &Address, _: &Address) -> Reaches {
        Reaches::Yes
    }

    fn connect(&mut self, peer: PeerId, contact: Contact) -> Result<()> {
        let node = node_of(contact.address.identity.id);
        let count = self.generations.entry(node).or_default();
        let generation = std::mem::replace(count, *count + 1);
        let name = (node.min(self.node), node.max(self.node), generation);
        let cable = fabric(&self.world).cables.borrow_mut().entry(name).or_default().clone();
        let (side, watches_port) = (usize::from(node < self.node), self.world.dice.percent(40));
        let connection = Connection { cable, side, generation, watches_port, ..Default::default() };
        assert!(self.connections.insert(peer, connection).is_none(), "it was connected twice");
        self.advance(peer);
        Ok(())
    }

    fn describe(&self, peer: PeerId) -> Option<Description> {
        let connection = self.connections.get(&peer).filter(|it| it.stage != Stage::WiringUp)?;
        Some(Description { name: "card", details: format!("port {}", connection.generation) })
    }

    fn disconnect(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        // A wire-up that has been declined has no connection, and its event tells of that.
        if self.connections.contains_key(&peer) {
            let mut connection = self.forget(peer).unwrap();
            connection.hand_over(peer, usize::MAX, sink);
            connection.stop(&self.world);
            sink.lost(peer, cause);
        }
    }

    fn activity(&self) -> Activity {
        Activity { needs_polls: true, ..Activity::default() }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let worked = self.connections.values().any(|it| !it.here().arrived.borrow().is_empty());
        let peers: Vec<_> = self.connections.keys().copied().collect();
        peers.into_iter().for_each(|peer| self.poll_peer(peer, sink));
        worked
    }

    fn tick(&mut self, _: &[u64], _: &mut dyn Sink) -> bool {
        false
    }

    fn is_drained(&mut self, _: Option<PeerId>) -> bool {
        let is_idle = |it: &Connection| {
            it.stage == Stage::Up && !it.has_work() && it.here().arrived.borrow().is_empty()
        };
        self.events.is_empty() && self.connections.values().all(is_idle)
    }

    fn close(&mut self) {
        self.events.clear();
        std::mem::take(&mut self.connections).values_mut().for_each(|it| it.stop(&self.world));
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory<FakeRegion>> {
        Some(self)
    }

    fn wireup(&mut self) -> Option<&mut dyn Wireup> {
        Some(self)
    }
}

impl RemoteMemory<FakeRegion> for Card {
    fn register_buffer(&mut self, peer: PeerId, buffer: &Memory) -> Option<(Rkey, Registration)> {
        (self.takes_region_rkeys(peer) && buffer.address().is_some() && self.can_register())
            .then(|| (Rkey::new(BLOCK, &buffer.block), None))
    }

    fn takes_region_rkeys(&self, peer: PeerId) -> bool {
        self.connections.get(&peer).is_some_and(|it| it.stage == Stage::Up)
    }

    fn register_region(&mut self, region: &FakeRegion, _: Rights) -> Option<(Rkey, Registration)> {
        let mut regions = fabric(&self.world).regions.borrow_mut();
        let rkey = match &region.device {
            Some((_, block)) => Rkey::new(BLOCK, block),
            None => {
                regions.push(region.clone());
                Rkey::new(REGION, &(regions.len() - 1))
            }
        };
        self.can_register().then_some((rkey, None))
    }

    fn post(
        &mut self,
        peer: PeerId,
        op: RemoteOp,
        buffer: Option<&mut Memory>,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> PostStatus {
        let is_plain = buffer.as_ref().is_none_or(|buffer| buffer.address().is_some());
        if !(self.takes_region_rkeys(peer) && is_plain && self.can_register()) {
            return PostStatus::Unsupported;
        } else if self.world.dice.percent(10) {
            return PostStatus::Retry;
        }
        let (ours, completion) = (buffer.map(|it| it.block), RemoteCompletion::default());
        let written = ours.filter(|_| op == RemoteOp::Write);
        let bytes = written.map_or(Vec::new(), |it| self.world.blocks.borrow()[it].bytes.clone());
        let (theirs, offsets) = (*rkey, offsets_of(blocks));
        let request = Request { op, ours, theirs, offsets, bytes, completion: completion.clone() };
        self.up(peer).unwrap().requests.push_back(request);
        PostStatus::Pending(completion)
    }
}
