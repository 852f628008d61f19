//! A protocol's own sends and receives, whose completions start its next step.
//!
//! The protocol here passes a message down a line of nodes. Once it has begun, only progress calls
//! are made, as in a non-blocking collective.

use super::fake::{Conditions, Dice, Faults, NODES, Network, Node, id};
use super::memory::{Layout, Memory};
use super::{CONFIG, for_seeds};
use crate::base::{ErrorKind, Outcome, Result, Selector};
use crate::protocol::completion::Request;
use crate::protocol::engine::StepFunction;
use crate::protocol::tests::fake::Ledger;
use crate::protocol::tests::platform::Simulated;
use crate::protocol::{SendMode, Started};
use crate::transport::{Costs, Reach};

const KEY: u64 = 5;

/// Node `n` keeps the message in block `n`, and that number is the argument of its steps.
fn memory_of(engine: &mut Node, node: u64) -> Memory {
    let world = &engine.completions().0;
    let layout = world.dice.pick(&[Layout::Contiguous, Layout::Packed, Layout::Device]);
    Memory::new(world, node as usize, layout)
}

/// Takes the next step now, if the operation before it is not pending.
fn go_on(
    engine: &mut Node,
    node: u64,
    started: Result<Started>,
    next: StepFunction<Simulated, Ledger>,
) {
    match started {
        Ok(Started::Pending(_)) => {}
        Ok(Started::Done(outcome)) => next(engine, node, outcome),
        Err(error) => next(engine, node, Outcome::unmatched(&Selector::ANY, error.kind())),
    }
}

fn receive(engine: &mut Node, node: u64) {
    let selector = Selector::key(KEY).from(id(node as usize - 1));
    let buffer = memory_of(engine, node);
    let started = engine.chain(forward, node, |engine, completion| {
        engine.start_receive(&selector, Request { buffer, completion })
    });
    go_on(engine, node, started, forward);
}

fn forward(engine: &mut Node, node: u64, received: Outcome) {
    let next = node as usize + 1;
    if next == NODES || received.error.is_some() {
        return report(engine, node, received);
    }
    let buffer = memory_of(engine, node);
    let mode = engine.completions().0.dice.pick(&[SendMode::Standard, SendMode::Synchronous]);
    let started = engine.chain(report, node, |engine, completion| {
        engine.start_send(id(next), KEY.into(), None, Request { buffer, completion }, mode)
    });
    go_on(engine, node, started, report);
}

/// The world checks that this happens once for each node.
fn report(engine: &mut Node, node: u64, outcome: Outcome) {
    engine.completions().0.complete(node as usize, outcome);
}

/// Returns the network and the message. Every node but the first is waiting for it.
fn line(seed: u64) -> (Network, Vec<u8>) {
    let dice = Dice::new(seed);
    let length = dice.pick(&[0, 8, 3000, 70_000]);
    let message: Vec<_> = (0..length).map(|_| dice.below(256) as u8).collect();
    let conditions = Conditions {
        costs: Costs { frame: 256, eager: 4096, shares_memory: true, has_rkeys: dice.percent(50) },
        queue_length: 2,
        reach: dice.pick(&[Reach::None, Reach::Shared]),
        faults: Faults { no_room: 30, delay: 10, refused_copy: 10, ..Faults::default() },
        lying: false,
    };
    let network = Network::small(dice, conditions, CONFIG);
    network.memory(message.clone(), Layout::Contiguous);
    for node in 1..NODES {
        network.memory(vec![0; length], Layout::Contiguous);
        receive(&mut network.node(node), node as u64);
    }
    (network, message)
}

/// Makes progress until every node has reported, and returns their errors.
fn finish(network: &Network) -> Vec<Option<ErrorKind>> {
    for _ in 0..100_000 {
        let errors: Option<Vec<_>> =
            (0..NODES).map(|node| Some(network.outcome(node)?.error)).collect();
        if let Some(errors) = errors {
            assert!((0..NODES).all(|node| !network.node(node).has_steps()));
            return errors;
        }
        network.living().for_each(|node| _ = network.node(node).progress());
    }
    panic!("a step never ran");
}

fn begin(network: &Network) {
    let nothing = Outcome { key: KEY.into(), peer: None, length: 0, error: None };
    forward(&mut network.node(0), 0, nothing);
}

#[test]
fn progress_alone_carries_a_chain_to_its_end() {
    for_seeds(0..100, |seed| {
        let (network, message) = line(seed);
        begin(&network);
        assert_eq!(finish(&network), [None; NODES]);
        assert!(network.world.blocks.borrow().iter().all(|block| block.bytes == message));
    });
}

#[test]
fn a_step_runs_once_after_a_failure_too() {
    for_seeds(0..100, |seed| {
        let (network, _) = line(seed);
        begin(&network);
        network.kill(1);
        assert_eq!(finish(&network)[1..], [Some(ErrorKind::Cancelled), Some(ErrorKind::PeerLost)]);
    });
}
