//! Whole jobs in one thread: random programs under random faults, judged once the faults stop.
//!
//! `SEEDS=FIRST-LAST` or `SEEDS=SEED` picks the jobs.

mod channels;
mod failover;
mod messages;
mod rma;

use super::card::Fabric;
use super::fake::{Conditions, Dice, Faults, Network};
use super::memory::{Layout, Memory};
use super::port::SERVICE_FRAME;
use super::{CONFIG, for_seeds};
use crate::base::{ErrorKind, Result};
use crate::protocol::{Config, DEFERRAL, OperationId, Started};
use crate::transport::{Costs, Reach};
use channels::Channels;
use messages::Messages;
use rma::Rma;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::LazyLock;

const MOST_WORKERS: usize = 1024;
const LONGEST: usize = 400_000;
const UNTOUCHED: u8 = 0xee;

/// Bytes that differ for each number.
fn payload(number: usize, length: usize) -> &'static [u8] {
    const SHIFTS: usize = 65_521;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let dice = Dice::new(0);
        (0..LONGEST + SHIFTS).map(|_| dice.below(256) as u8).collect()
    });
    &NOISE[number % SHIFTS..][..length]
}

pub struct Job {
    pub network: Network,
    longest: usize,
    /// Whether the workers keep operations in order unasked.
    is_ordered: bool,
    /// Every operation's block.
    operations: Vec<usize>,
    /// Those that were pending when their worker died.
    abandoned: BTreeSet<usize>,
    /// Pairs, both ways round, that have disconnected; and those that did so by force.
    parted: BTreeSet<(usize, usize)>,
    severed: BTreeSet<(usize, usize)>,
    messages: Messages,
    channels: Channels,
    rma: Rma,
}

impl Job {
    pub fn new(dice: Dice, workers: usize, lying: bool) -> Self {
        Self::on(None, dice, workers, lying)
    }

    fn on(fabric: Option<Fabric>, dice: Dice, workers: usize, lying: bool) -> Self {
        let mut conditions = Conditions {
            costs: Costs {
                shares_memory: dice.percent(70),
                has_rkeys: dice.percent(40),
                frame: dice.pick(&[size_of::<crate::wire::frame::Rts>(), 64, 256, 4096]),
                eager: dice.pick(&[4096, 4096, 50_000]),
            },
            queue_length: dice.pick(&[1, 2, 5, 64]),
            reach: dice.pick(&[Reach::None, Reach::Shared, Reach::Shared, Reach::Shared]),
            faults: Faults {
                no_room: dice.pick(&[0, 10, 60]),
                delay: dice.pick(&[0, 2, 20]),
                refused_copy: dice.pick(&[0, 10, 50]),
                refused_registration: dice.pick(&[0, 10, 50]),
                no_memory: dice.pick(&[0, 10, 60]),
            },
            lying,
        };
        if fabric.is_some() {
            let (frame, eager) = (SERVICE_FRAME, conditions.costs.eager);
            conditions.costs = Costs { frame, eager, shares_memory: false, has_rkeys: true };
        }
        let config = Config {
            unexpected_budget: dice.pick(&[0, 600, 5000, 1 << 26]),
            always_single_copy: dice.percent(50),
            ..CONFIG
        };
        let longest = dice.pick(&[6000, 6000, 20_000, 20_000, 70_000, 70_000, 140_000, LONGEST]);
        Self {
            longest: if workers > 64 { longest.min(70_000) } else { longest },
            network: Network::on(fabric, workers, dice, conditions, config),
            is_ordered: false,
            operations: Vec::new(),
            abandoned: BTreeSet::new(),
            parted: BTreeSet::new(),
            severed: BTreeSet::new(),
            messages: Messages::default(),
            channels: Channels::default(),
            rma: Rma::default(),
        }
    }

    fn keep_order(&mut self) {
        self.is_ordered = true;
        self.network.living().for_each(|node| self.network.node(node).keep_order());
    }

    fn dice(&self) -> &Dice {
        &self.network.world.dice
    }

    /// Picks the worker itself, a neighbour, or the first worker, which so hears from all.
    fn any_peer(&self, node: usize) -> usize {
        let workers = self.network.world.workers;
        self.dice().pick(&[0, node, node + 1, node + workers - 1, node + 1]) % workers
    }

    fn any_length(&self) -> usize {
        let (dice, Costs { frame, eager, .. }) = (self.dice(), self.network.world.conditions.costs);
        let edges = [1, 32, frame - 8, frame, eager, 16 << 10, 32 << 10, 64 << 10];
        let length = match dice.below(4) {
            0 => dice.below(40),
            1 => dice.pick(&edges) + dice.below(3) - 1,
            2 => dice.below(eager),
            _ => dice.below(self.longest),
        };
        length.min(self.longest)
    }

    /// Picks a layout whose copies never fail.
    fn any_layout(&self) -> Layout {
        match self.dice().below(10) {
            0..2 => Layout::Packed,
            2..4 => Layout::Device,
            4 => Layout::Gated { on_device: self.dice().percent(50) },
            _ => Layout::Contiguous,
        }
    }

    fn next_number(&self) -> usize {
        self.network.world.blocks.borrow().len()
    }

    fn memory(&mut self, bytes: Vec<u8>, layout: Layout) -> Memory {
        self.operations.push(self.next_number());
        self.network.memory(bytes, layout)
    }

    fn note(&self, number: usize, started: Result<Started>) -> Option<OperationId> {
        self.network.note(number, started)
    }

    fn error(&self, number: usize) -> Option<ErrorKind> {
        self.network.outcome(number).expect("it completed").error
    }

    fn bytes(&self, number: usize) -> std::cell::Ref<'_, [u8]> {
        std::cell::Ref::map(self.network.world.blocks.borrow(), |all| &all[number].bytes[..])
    }

    /// Whether a worker may not have got all that another sent.
    fn is_severed(&self, from: usize, to: usize) -> bool {
        self.network.world.is_dead(to) || self.severed.contains(&(from, to))
    }

    /// Whether an operation succeeded, or failed for a fault of the world's.
    fn is_explained(&self, number: usize, node: usize, peer: Option<usize>) -> bool {
        let (world, between) = (&self.network.world, peer.map(|peer| (node, peer)));
        let is_in = |pairs: &BTreeSet<_>| between.is_some_and(|pair| pairs.contains(&pair));
        match self.error(number) {
            _ if self.abandoned.contains(&number) => true,
            None => true,
            Some(ErrorKind::Resource) => world.conditions.faults.no_memory > 0,
            Some(ErrorKind::Closed) => is_in(&self.parted),
            Some(ErrorKind::PeerLost) => {
                peer.is_some_and(|peer| world.is_dead(peer)) || is_in(&self.severed)
            }
            Some(ErrorKind::Unreachable) => {
                world.fabric.as_ref().is_some_and(|fabric| fabric.left_in_doubt(number))
            }
            Some(_) => false,
        }
    }

    fn any_worker(&self) -> Option<usize> {
        let world = &self.network.world;
        Some(world.dice.below(world.workers)).filter(|&node| !world.is_dead(node))
    }

    pub fn step(&mut self) {
        let Some(node) = self.any_worker() else { return };
        let is_honest = !self.network.world.conditions.lying;
        match self.dice().below(32) {
            0..10 => self.use_messages(node),
            10..13 if is_honest => self.use_channels(node),
            13..17 if is_honest => self.use_rma(node),
            17..22 => drop(self.network.service(node).progress(self.dice().percent(30))),
            22 => {
                let clock = &self.network.world.clock;
                clock.set(clock.get() + self.dice().pick(&[0, DEFERRAL, 100 * DEFERRAL]));
                self.network.node(node).drop_unreceived();
                self.network.node(node).review_deferred(self.dice().percent(50));
            }
            _ => drop(self.network.node(node).progress()),
        }
        self.check_flushes();
    }

    pub fn kill(&mut self, node: usize) {
        self.receive_all_probed(node);
        let pending = self.pending();
        self.network.kill(node);
        let has_ended = |&number: &usize| self.network.outcome(number).is_some();
        self.abandoned.extend(pending.into_iter().filter(has_ended));
    }

    fn disconnect(&mut self, node: usize) {
        let (peer, orderly) = (self.any_peer(node), self.dice().percent(70));
        let id = self.network.endpoint(node, peer);
        let mut engine = self.network.node(node);
        if engine.close(id, orderly).is_ok() {
            self.parted.extend([(node, peer), (peer, node)]);
            if !orderly {
                engine.endpoints().disconnect(id, ErrorKind::Closed.into());
                self.severed.extend([(node, peer), (peer, node)]);
            }
        }
    }

    pub fn pending(&self) -> Vec<usize> {
        let is_pending = |&number: &usize| self.network.outcome(number).is_none();
        self.operations.iter().copied().filter(is_pending).collect()
    }

    /// Gives turns to those with work alone, as sleeping workers would take them.
    fn settle(&mut self) {
        for _ in 0..100_000 {
            let busy: Vec<_> =
                self.network.living().filter(|&node| !self.network.is_quiet(node)).collect();
            if busy.is_empty() {
                return;
            }
            for node in busy {
                self.network.node(node).progress();
                self.check_flushes();
                self.network.service(node).progress(false);
            }
        }
        panic!("the engines never drain");
    }

    fn finish(&mut self) {
        self.network.world.is_calm.set(true);
        let living: Vec<_> = self.network.living().collect();
        self.flush_everything();
        loop {
            self.settle();
            let before = (self.next_number(), self.pending().len());
            let mut had_active = false;
            for &node in &living {
                self.receive_everything(node);
                had_active |= self.empty_channels(node);
            }
            self.settle();
            if !had_active && before == (self.next_number(), self.pending().len()) {
                break;
            }
        }
        self.cancel_starved_receives();
        self.cancel_starved_stream_receives();
        self.settle();
        assert_eq!(self.pending(), [0; 0], "these never completed");
        self.check_messages();
        self.check_channels();
        self.check_rma();
        assert_eq!(Rc::weak_count(&self.network.world), 0, "an engine still holds a buffer");
        living.into_iter().for_each(|node| self.check_leftovers(node));
    }

    fn check_leftovers(&self, node: usize) {
        let engine = self.network.node(node);
        let state = &engine.state;
        assert_eq!(engine.counters().unexpected_bytes, 0);
        assert!(state.tags.is_idle() && state.am.is_idle() && !engine.has_steps());
        assert!(engine.is_drained(None) && !engine.has_timers());
        for id in state.peers.ids() {
            let (peer, other) = (&state.peers[id], engine.node_of(id));
            assert!(!peer.flow.is_throttled() && !peer.flow.is_throttling());
            assert!(peer.rendezvous.is_idle() && peer.closing.is_idle());
            let has_parted = self.parted.contains(&(node, other));
            assert!(!has_parted || !state.peers.is_alive(id), "{node} never parted from {other}");
        }
    }
}

fn run(seed: u64) {
    let dice = Dice::new(seed);
    let workers = match seed {
        _ if seed % 500 == 499 => MOST_WORKERS,
        _ if seed % 50 == 49 => 7 + dice.below(120),
        _ => 1 + dice.below(6),
    };
    let losses = dice.pick(&[0, 1, 1, 2]) * workers.div_ceil(8);
    run_job(&mut Job::new(dice, workers, false), 400.max(60 * workers), losses);
}

/// About `losses` of the steps end a worker or a connection.
fn run_job(job: &mut Job, steps: usize, losses: usize) {
    if job.dice().percent(35) {
        job.keep_order();
    }
    for _ in 0..steps {
        job.step();
        match job.any_worker().filter(|_| job.dice().below(steps) < losses) {
            Some(node) if job.dice().percent(50) => job.kill(node),
            Some(node) => job.disconnect(node),
            None => {}
        }
    }
    job.finish();
}

#[test]
fn jobs_keep_the_rules_and_drain() {
    let threads = std::thread::available_parallelism().unwrap().get();
    payload(0, 0);
    let share = move |thread| {
        let is_mine = |seed: &u64| Dice::new(*seed).below(threads) == thread;
        for_seeds(super::seeds(500).filter(is_mine), |seed| {
            assert_eq!(allocation_counter::measure(|| run(seed)).bytes_current, 0, "memory leaked");
        });
    };
    std::thread::scope(|scope| (0..threads).for_each(|it| _ = scope.spawn(move || share(it))));
}

/// The engine's part alone, once each peer has sent and been sent a message by each protocol.
#[test]
fn a_peer_takes_little_memory() {
    let mut job = Job::new(Dice::new(1), MOST_WORKERS, false);
    job.network.world.is_calm.set(true);
    for peer in 1..MOST_WORKERS {
        job.exchange(0, peer);
    }
    let mut engine = job.network.node(0);
    let held =
        -allocation_counter::measure(|| engine.state.peers = Default::default()).bytes_current;
    println!("the engine holds {} bytes for each peer", held / MOST_WORKERS as i64);
    assert!((1..2048).contains(&(held / MOST_WORKERS as i64)));
}

/// The unused peers come first, so that the used ones have the highest indices.
#[test]
fn unused_peers_add_no_frames_or_rows() {
    const USED: usize = 16;
    let frames_and_rows = |unused: usize| {
        let mut job = Job::new(Dice::new(1), 1 + USED, false);
        job.network.world.is_calm.set(true);
        (0..unused).for_each(|peer| _ = job.network.endpoint(0, 1000 + peer));
        (1..=USED).for_each(|peer| job.exchange(0, peer));
        (job.network.world.frames_sent.get(), job.network.node(0).state.peers.ids().len())
    };
    let (frames, rows) = frames_and_rows(100_000);
    println!("{USED} peers among 100,000 unused ones take {frames} frames and {rows} rows");
    assert_eq!((frames, rows), (frames_and_rows(0).0, USED));
}

#[test]
fn an_unused_peer_keeps_its_holders_and_is_lost_with_its_worker() {
    let job = Job::new(Dice::new(1), 3, false);
    job.network.world.is_calm.set(true);
    let [used, unused] = [1, 2].map(|peer| job.network.endpoint(0, peer));
    let mut engine = job.network.node(0);
    engine.open(used).unwrap();
    assert!(engine.state.peers.release(used).is_ok() && engine.state.peers.release(used).is_err());
    assert!(engine.endpoint(unused).unwrap().is_none() && engine.state.peers.is_alive(unused));
    engine.abandon();
    assert_eq!(engine.peer_status(unused).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(engine.open(unused).unwrap_err().kind(), ErrorKind::Cancelled);
}
