//! Engines and services joined by short queues.

use super::card::Fabric;
use super::memory::{Layout, Memory};
use super::platform::{Simulated, address_of, node_of, transports_of};
use super::port::WorkRequest;
use crate::base::{Outcome, PeerId, Result, Selector, Slice};
use crate::protocol::Completions;
use crate::protocol::rma::Target;
use crate::protocol::{Config, Engine, OperationId, Started};
use crate::transport::{CLAIM_SLOTS, Costs, Reach};
use crate::wire::frame::Head;
use crate::wire::group::Locality;
use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::atomic::AtomicU64;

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

/// How a network behaves.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub costs: Costs,
    pub queue_length: usize,
    pub reach: Reach,
    pub faults: Faults,
    /// Peers may lie, so a misuse of memory is refused and is no fault of the engine's.
    pub lying: bool,
}

/// Chances, in percent.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub no_room: usize,
    /// That a wire, or a card, does nothing for many turns while the others go on.
    pub delay: usize,
    pub refused_copy: usize,
    pub refused_registration: usize,
    /// That there is no memory for a connection.
    pub no_memory: usize,
}

/// The memory of one operation, and what became of that.
#[derive(Default)]
pub struct Block {
    pub bytes: Vec<u8>,
    pub outcome: Option<Outcome>,
}

/// Frames one way between two nodes.
pub struct Wire {
    pub frames: RefCell<VecDeque<(Head, Vec<u8>)>>,
    pub rejection: Cell<Option<&'static str>>,
    pub send_queue: RefCell<VecDeque<WorkRequest>>,
    /// Once one work request has failed, all do.
    pub is_in_error: Cell<bool>,
    /// Its sender has ended the link, and withdrawn its memory.
    pub is_hung_up: Cell<bool>,
    pub claims: [AtomicU64; CLAIM_SLOTS],
}

pub type Node = Engine<Simulated, Ledger>;

impl Node {
    /// What this node calls another. Ids are given in the order of first use.
    pub fn name(&mut self, node: usize) -> PeerId {
        self.endpoints().add(address_of(node)).unwrap()
    }

    pub fn node_of(&self, peer: PeerId) -> usize {
        node_of(self.worker_id(peer).unwrap())
    }
}

/// The workers are the first nodes, and their services follow in the same order.
pub struct Nodes {
    pub engines: Vec<RefCell<Node>>,
    pub services: Vec<RefCell<Target<Simulated>>>,
}

pub struct World {
    pub dice: Dice,
    pub conditions: Conditions,
    pub workers: usize,
    /// With this, nodes reach each other by cards and sockets.
    pub fabric: Option<Fabric>,
    /// By sender and receiver.
    wires: RefCell<BTreeMap<(usize, usize), Rc<Wire>>>,
    /// By node: those that have connected to it since it last looked.
    pub callers: RefCell<Vec<Vec<usize>>>,
    pub blocks: RefCell<Vec<Block>>,
    pub dead: RefCell<BTreeSet<usize>>,
    /// The nodes that have made progress during another's copy, and so are awake.
    pub woken: RefCell<BTreeSet<usize>>,
    /// By worker, for those that make groups.
    pub localities: RefCell<Vec<Locality>>,
    /// A segment is here until it is discarded.
    pub segments: RefCell<Vec<Option<Slice>>>,
    /// The collectives' inputs by their addresses, each with its operation's block.
    pub readable: RefCell<BTreeMap<u64, (usize, Slice)>>,
    /// The faults have stopped.
    pub is_calm: Cell<bool>,
    pub clock: Cell<u64>,
    /// So many frames have been sent, by all nodes together.
    pub frames_sent: Cell<usize>,
    nodes: OnceCell<Weak<Nodes>>,
}

/// The size of [`Network::small`].
pub const NODES: usize = 3;

/// What each node of [`Network::small`] calls another.
pub fn id(node: usize) -> PeerId {
    PeerId::first(node)
}

pub struct Network {
    pub world: Rc<World>,
    nodes: Rc<Nodes>,
}

impl Network {
    pub fn new(workers: usize, dice: Dice, conditions: Conditions, config: Config) -> Self {
        Self::on(None, workers, dice, conditions, config)
    }

    pub fn on(
        fabric: Option<Fabric>,
        workers: usize,
        dice: Dice,
        conditions: Conditions,
        config: Config,
    ) -> Self {
        let world = Rc::new(World {
            dice,
            conditions,
            workers,
            fabric,
            wires: RefCell::default(),
            callers: vec![Vec::new(); 2 * workers].into(),
            blocks: RefCell::default(),
            dead: RefCell::default(),
            woken: RefCell::default(),
            localities: RefCell::default(),
            segments: RefCell::default(),
            readable: RefCell::default(),
            is_calm: Cell::new(false),
            clock: Cell::new(0),
            frames_sent: Cell::new(0),
            nodes: OnceCell::new(),
        });
        let port = |node| transports_of(&world, node);
        let engine = |node| Engine::new(port(node), Ledger(world.clone()), config).into();
        let nodes = Rc::new(Nodes {
            engines: (0..workers).map(engine).collect(),
            services: (workers..2 * workers).map(|node| Target::new(port(node)).into()).collect(),
        });
        world.nodes.get_or_init(|| Rc::downgrade(&nodes));
        Self { world, nodes }
    }

    /// A few workers that have endpoints for each other.
    pub fn small(dice: Dice, conditions: Conditions, config: Config) -> Self {
        let network = Self::new(NODES, dice, conditions, config);
        for pair in 0..NODES * NODES {
            network.endpoint(pair / NODES, pair % NODES);
        }
        network
    }

    pub fn node(&self, node: usize) -> RefMut<'_, Node> {
        self.nodes.engines[node].borrow_mut()
    }

    pub fn service(&self, node: usize) -> RefMut<'_, Target<Simulated>> {
        self.nodes.services[node].borrow_mut()
    }

    /// What a worker calls a peer, which it holds from now on.
    pub fn endpoint(&self, node: usize, peer: usize) -> PeerId {
        let mut engine = self.node(node);
        let id = engine.name(peer);
        if !engine.state.peers.is_held(id) {
            engine.endpoints().table.hold(id);
        }
        id
    }

    pub fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.world.workers).filter(|&node| !self.world.is_dead(node))
    }

    /// A worker's requests end as cancelled, which hands their memory back. On a fabric it closes
    /// its transports first, since a card that just stops loses the frames of completed sends.
    pub fn kill(&self, node: usize) {
        let service = node + self.world.workers;
        if self.world.fabric.is_some() {
            self.node(node).transports.close();
            self.service(node).transports.close();
        }
        self.world.dead.borrow_mut().extend([node, service]);
        self.node(node).abandon();
        *self.service(node) = Target::new(transports_of(&self.world, service));
    }

    /// Memory for a new operation. The number of its block is also its token.
    pub fn memory(&self, bytes: Vec<u8>, layout: Layout) -> Memory {
        let block = self.world.blocks.borrow().len();
        self.world.blocks.borrow_mut().push(Block { bytes, outcome: None });
        Memory::new(&self.world, block, layout)
    }

    /// Sees to it that an operation's block has an outcome unless it is pending.
    pub fn note(&self, block: usize, started: Result<Started>) -> Option<OperationId> {
        let outcome = match started {
            Ok(Started::Pending(operation_id)) => return Some(operation_id),
            Ok(Started::Done(outcome)) => outcome,
            Err(error) => Outcome::unmatched(&Selector::ANY, error.kind()),
        };
        self.world.complete(block, outcome);
        None
    }

    pub fn outcome(&self, block: usize) -> Option<Outcome> {
        self.world.blocks.borrow()[block].outcome
    }

    pub fn is_quiet(&self, node: usize) -> bool {
        let (mut engine, mut service) = (self.node(node), self.service(node));
        let has_work = engine.is_blocked()
            || engine.has_async_transfers()
            || service.is_blocked()
            || service.has_jobs();
        let is_settled = engine.state.peers.is_settled();
        !has_work
            && is_settled
            && engine.transports.local.is_quiet()
            && service.transports.local.is_quiet()
            // A fake card or socket counts as drained only while it has nothing to tell either.
            && engine.transports.is_drained(None)
            && service.transports.is_drained(None)
    }
}

impl World {
    pub fn wire(&self, from: usize, to: usize) -> Rc<Wire> {
        let new = || Wire {
            frames: RefCell::default(),
            rejection: Cell::new(None),
            send_queue: RefCell::default(),
            is_in_error: Cell::new(false),
            is_hung_up: Cell::new(false),
            claims: [const { AtomicU64::new(0) }; CLAIM_SLOTS],
        };
        self.wires.borrow_mut().entry((from, to)).or_insert_with(|| new().into()).clone()
    }

    /// Puts frames on a wire as if their sender had connected and sent them.
    pub fn inject(&self, from: usize, to: usize, frames: &[(Head, Vec<u8>)]) {
        self.callers.borrow_mut()[to].push(from);
        self.wire(from, to).frames.borrow_mut().extend(frames.iter().cloned());
    }

    pub fn nodes(&self) -> Rc<Nodes> {
        self.nodes.get().and_then(Weak::upgrade).expect("the network lives")
    }

    pub fn is_dead(&self, node: usize) -> bool {
        self.dead.borrow().contains(&node)
    }

    pub fn strikes(&self, chance: impl FnOnce(Faults) -> usize) -> bool {
        !self.is_calm.get() && self.dice.percent(chance(self.conditions.faults))
    }

    pub fn complete(&self, block: usize, outcome: Outcome) {
        let earlier = self.blocks.borrow_mut()[block].outcome.replace(outcome);
        assert_eq!(earlier, None, "operation {block} completed again, as {outcome:?}");
    }
}

pub struct Ledger(pub Rc<World>);

impl Completions for Ledger {
    type Token = usize;

    fn complete(&mut self, block: usize, outcome: Outcome) {
        self.0.complete(block, outcome);
    }
}
