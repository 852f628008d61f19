//! Engines joined by short queues.

use super::memory::{Layout, Memory, Slate, offsets_of};
use crate::base::{Blocks, Error, ErrorKind, Outcome, PeerId, Result, Rights};
use crate::fabric::{
    Buffer, CLAIM_SLOTS, Completions, Copied, Costs, Direction, Errand, Export, ExportKind, Fabric,
    Flight, Head, Hold, Lending, Reach, Refused, Sink, Takeoff, Verdict, Witness,
};
use crate::protocol::{Config, Engine};
use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::atomic::AtomicU64;

pub const NODES: usize = 3;
const LONGEST_PIECE: usize = 24 << 10;

/// SplitMix64.
pub struct Dice(Cell<u64>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Cell::new(seed))
    }

    pub fn below(&self, limit: usize) -> usize {
        self.0.set(self.0.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mix = |word: u64, shift: u32, by: u64| (word ^ word >> shift).wrapping_mul(by);
        let word = mix(mix(self.0.get(), 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb);
        mix(word, 31, 1) as usize % limit
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// How a network behaves. Chances are in percent.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub costs: Costs,
    pub queue_length: usize,
    pub reach: Reach,
    pub no_room: usize,
    pub refused_copy: usize,
    /// Peers may lie, so a misuse of memory is refused and is no fault of the engine's.
    pub lying: bool,
}

/// The memory of one operation, and what became of that.
#[derive(Default)]
pub struct Block {
    pub bytes: Vec<u8>,
    pub outcome: Option<Outcome>,
}

/// An errand between two blocks that a card has yet to do.
struct Trip {
    errand: Errand,
    ours: Option<usize>,
    theirs: usize,
    offsets: Vec<usize>,
    flight: Flight,
}

/// Frames one way between two nodes.
pub struct Wire {
    pub frames: RefCell<VecDeque<(Head, Vec<u8>)>>,
    pub rejection: Cell<Option<&'static str>>,
    trips: RefCell<VecDeque<Trip>>,
    /// Once one trip has failed, all do.
    is_grounded: Cell<bool>,
    joined: Cell<bool>,
    ended: Cell<bool>,
    claims: [AtomicU64; CLAIM_SLOTS],
}

pub type Node = Engine<Port, Ledger>;
type Nodes = [RefCell<Node>; NODES];

pub struct World {
    pub dice: Dice,
    pub conditions: Conditions,
    /// By sender, then receiver.
    pub wires: [[Wire; NODES]; NODES],
    pub blocks: RefCell<Vec<Block>>,
    pub dead: Cell<Option<usize>>,
    clock: Cell<u64>,
    nodes: OnceCell<Weak<Nodes>>,
}

pub fn id(node: usize) -> PeerId {
    PeerId::first(node)
}

pub struct Network {
    pub world: Rc<World>,
    nodes: Rc<Nodes>,
}

impl Network {
    pub fn new(dice: Dice, conditions: Conditions, config: Config) -> Self {
        let wire = |_| Wire {
            frames: RefCell::default(),
            rejection: Cell::new(None),
            trips: RefCell::default(),
            is_grounded: Cell::new(false),
            joined: Cell::new(false),
            ended: Cell::new(false),
            claims: [const { AtomicU64::new(0) }; CLAIM_SLOTS],
        };
        let world = Rc::new(World {
            dice,
            conditions,
            wires: std::array::from_fn(|_| std::array::from_fn(wire)),
            blocks: RefCell::default(),
            dead: Cell::new(None),
            clock: Cell::new(0),
            nodes: OnceCell::new(),
        });
        let nodes = Rc::new(std::array::from_fn(|node| {
            let port = Port { world: world.clone(), node };
            let mut engine = Engine::new(port, Ledger(world.clone()), config);
            (0..NODES).for_each(|peer| engine.hold_peer(id(peer)));
            RefCell::new(engine)
        }));
        world.nodes.get_or_init(|| Rc::downgrade(&nodes));
        Self { world, nodes }
    }

    pub fn node(&self, node: usize) -> RefMut<'_, Node> {
        self.nodes[node].borrow_mut()
    }

    /// A node's fabric, for something to run on in place of its engine.
    pub fn port(&self, node: usize) -> Port {
        Port { world: self.world.clone(), node }
    }

    pub fn living(&self) -> Vec<usize> {
        (0..NODES).filter(|&node| self.world.dead.get() != Some(node)).collect()
    }

    /// Memory for a new operation. The number of its block is also its token.
    pub fn memory(&self, bytes: Vec<u8>, layout: Layout) -> Memory {
        let block = self.world.blocks.borrow().len();
        self.world.blocks.borrow_mut().push(Block { bytes, outcome: None });
        Memory::new(self.world.clone(), block, layout)
    }

    pub fn outcome(&self, block: usize) -> Option<Outcome> {
        self.world.blocks.borrow()[block].outcome
    }

    /// Makes progress until nothing is queued anywhere.
    pub fn settle(&self) {
        let living = self.living();
        let is_quiet = |&node: &usize| {
            let is_read = |from: usize| {
                let wire = &self.world.wires[from][node];
                wire.ended.get() || wire.frames.borrow().is_empty() && living.contains(&from)
            };
            !self.node(node).is_blocked()
                && !self.node(node).has_parked()
                && (0..NODES).all(is_read)
        };
        let settled = (0..200_000).any(|_| {
            self.node(self.world.dice.pick(&living)).progress();
            living.iter().all(is_quiet)
        });
        assert!(settled, "the engines never drain");
    }
}

impl World {
    pub fn complete(&self, block: usize, outcome: Outcome) {
        let earlier = self.blocks.borrow_mut()[block].outcome.replace(outcome);
        assert_eq!(earlier, None, "operation {block} completed again, as {outcome:?}");
    }
}

pub struct Ledger(Rc<World>);

impl Completions for Ledger {
    type Token = usize;

    fn complete(&mut self, block: usize, outcome: Outcome) {
        self.0.complete(block, outcome);
    }
}

/// One node's view of the world.
pub struct Port {
    world: Rc<World>,
    node: usize,
}

impl Port {
    fn wire(&self, peer: PeerId, direction: Direction) -> &Wire {
        match direction {
            Direction::Inbound => &self.world.wires[peer.index()][self.node],
            Direction::Outbound => &self.world.wires[self.node][peer.index()],
        }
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
        self.wire(peer, Direction::Outbound).frames.borrow_mut().push_back((head, payload));
        true
    }

    /// A real peer runs between this side's claim and its copy, so this one does too.
    fn let_run(&self, peer: PeerId) {
        let nodes = self.world.nodes.get().and_then(Weak::upgrade).expect("the network lives");
        if let Ok(mut engine) = nodes[peer.index()].try_borrow_mut() {
            for _ in 0..self.world.dice.pick(&[0, 0, 1, 8]) {
                engine.progress();
            }
        }
    }

    fn make_trip(&self, peer: PeerId) {
        let (world, wire) = (&self.world, self.wire(peer, Direction::Outbound));
        let Some(Trip { errand, ours, theirs, offsets, flight }) =
            wire.trips.borrow_mut().pop_front()
        else {
            return;
        };
        let blocks = &mut world.blocks.borrow_mut();
        let is_lent = |block: &Block| {
            block.outcome.is_none() && offsets.iter().all(|&at| at < block.bytes.len())
        };
        let fails = world.dead.get() == Some(peer.index())
            || world.dice.percent(world.conditions.refused_copy / 5)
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

    fn poll_peer(&self, peer: PeerId, sink: &mut impl Sink) -> bool {
        if self.world.dice.percent(40) && self.world.dead.get() != Some(self.node) {
            self.make_trip(peer);
        }
        let (wire, mut worked) = (self.wire(peer, Direction::Inbound), false);
        for _ in 0..self.world.dice.below(5) {
            let Some((head, payload)) = wire.frames.borrow_mut().pop_front() else { break };
            worked = true;
            if !wire.joined.replace(true) {
                sink.joined(peer);
            }
            match sink.frame(peer, head, &payload) {
                Verdict::Continue => {}
                Verdict::Enough => break,
                Verdict::Reject(what) => {
                    assert!(self.world.conditions.lying, "an honest peer was accused of {what}");
                    wire.rejection.set(Some(what));
                    wire.ended.set(true);
                    sink.lost(peer, Error::new(ErrorKind::Protocol, what));
                    return true;
                }
            }
        }
        let gone = self.world.dead.get() == Some(peer.index()) && wire.frames.borrow().is_empty();
        if gone && self.world.dice.percent(20) {
            wire.ended.set(true);
            sink.lost(peer, ErrorKind::PeerLost.into());
        }
        worked
    }
}

impl Fabric for Port {
    type Buffer = Memory;
    type Region = Slate;

    fn open(&mut self, _: PeerId) -> Result<Costs> {
        Ok(self.world.conditions.costs)
    }

    fn send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        length <= self.world.conditions.costs.frame && self.post(peer, length, fill)
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: impl FnOnce(&mut [u8]) -> Head) -> usize {
        let length = most.min(1 + self.world.dice.below(LONGEST_PIECE.min(2 * most)));
        if self.post(peer, length, |payload| Some(fill(payload))) { length } else { 0 }
    }

    fn has_room(&mut self, peer: PeerId, _: usize) -> bool {
        let Conditions { queue_length, no_room, .. } = self.world.conditions;
        self.wire(peer, Direction::Outbound).frames.borrow().len() < queue_length
            && !self.world.dice.percent(no_room)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.world.clock.set(self.now() + self.world.dice.below(4000) as u64);
        let mut worked = false;
        for peer in (0..NODES).map(id) {
            worked |=
                !self.wire(peer, Direction::Inbound).ended.get() && self.poll_peer(peer, sink);
        }
        worked
    }

    fn cut(&mut self, _: PeerId, _: Error) -> bool {
        unreachable!("these tests never leave")
    }

    fn take_next<T>(
        &mut self,
        peer: PeerId,
        _: usize,
        _: u32,
        take: impl FnOnce(Head, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let wire = Some(self.wire(peer, Direction::Inbound)).filter(|wire| !wire.ended.get())?;
        let mut frames = wire.frames.borrow_mut();
        let taken = frames.front().and_then(|(head, payload)| take(*head, payload))?;
        frames.pop_front();
        Some(taken)
    }

    fn reach(&self, peer: PeerId) -> Reach {
        if peer == id(self.node) { Reach::Own } else { self.world.conditions.reach }
    }

    fn claims(&self, peer: PeerId, direction: Direction) -> &[AtomicU64] {
        &self.wire(peer, direction).claims
    }

    fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut Memory,
        address: u64,
        range: Range<usize>,
    ) -> Copied {
        assert!(
            buffer.address().is_some() && range.start <= range.end && range.end <= buffer.length()
        );
        if self.world.dead.get() == Some(peer.index()) {
            return Err(Refused);
        }
        self.let_run(peer);
        if self.world.dice.percent(self.world.conditions.refused_copy) {
            return Err(Refused);
        }
        let theirs = (address as usize).wrapping_sub(1);
        let mut blocks = self.world.blocks.borrow_mut();
        let lent = |block: &Block| block.outcome.is_none() && range.end <= block.bytes.len();
        if !blocks.get(theirs).is_some_and(lent) {
            assert!(self.world.conditions.lying, "a direct copy used memory that was not lent");
            return Err(Refused);
        }
        let (from, to) = match direction {
            Direction::Inbound => (theirs, buffer.block),
            Direction::Outbound => (buffer.block, theirs),
        };
        let bytes = blocks[from].bytes[range.clone()].to_vec();
        blocks[to].bytes[range].copy_from_slice(&bytes);
        Ok(())
    }

    fn copy_region(
        &mut self,
        _: PeerId,
        _: Direction,
        _: &mut Memory,
        _: Range<usize>,
        _: (&Witness, usize),
    ) -> Copied {
        Err(Refused)
    }

    fn copy_for(&mut self, _: PeerId, _: Direction, _: (&Slate, usize, usize), _: u64) -> Copied {
        Err(Refused)
    }

    fn lend(&mut self, _: PeerId, _: u64, region: &Slate) -> Lending {
        if region.device.is_some() { Lending::Lent } else { Lending::Never }
    }

    fn borrow(&mut self, _: PeerId, _: u64, length: usize) -> Option<Slate> {
        (length == 0).then(Slate::default)
    }

    fn export(&mut self, _: PeerId, buffer: &Memory) -> Option<(Export, Hold)> {
        let Costs { local, exports, frame, .. } = self.world.conditions.costs;
        let by_card = buffer.address().map(|_| Export::new(ExportKind::Verbs, &buffer.block));
        let export = buffer.export().filter(|_| local).or(by_card.filter(|_| exports));
        export.filter(|_| frame >= 256).map(|export| (export, None))
    }

    fn exhibits(&self, _: PeerId) -> Option<ExportKind> {
        self.world.conditions.costs.exports.then_some(ExportKind::Verbs)
    }

    fn exhibit(&mut self, kind: ExportKind, region: &Slate, _: Rights) -> Option<(Export, Hold)> {
        Some((Export::new(kind, &region.device.as_ref()?.1), None))
    }

    fn transfer(
        &mut self,
        peer: PeerId,
        errand: Errand,
        buffer: Option<&mut Memory>,
        (export, blocks): (&Export, &[Blocks]),
    ) -> Takeoff {
        let ours = buffer.as_ref().map(|buffer| buffer.block);
        match export.body(ExportKind::Verbs) {
            Some(_) if self.world.dice.percent(20) => Takeoff::Later,
            Some(theirs) if buffer.is_none_or(|buffer| buffer.address().is_some()) => {
                let (flight, offsets) = (Flight::default(), offsets_of(blocks));
                let trip = Trip { errand, ours, theirs, offsets, flight: flight.clone() };
                self.wire(peer, Direction::Outbound).trips.borrow_mut().push_back(trip);
                Takeoff::Started(flight)
            }
            _ => Takeoff::Never,
        }
    }

    fn import(
        &mut self,
        peer: PeerId,
        into: &mut Memory,
        from: &Export,
        wanted: &[Blocks],
    ) -> bool {
        !self.world.dice.percent(30) && into.import(peer.index(), from, wanted)
    }

    fn is_intact(&self, peer: PeerId) -> bool {
        self.world.dead.get() != Some(peer.index())
    }

    fn now(&self) -> u64 {
        self.world.clock.get()
    }
}
