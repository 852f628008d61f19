//! Random programs, judged afterwards by MPI's rules.

use super::fake::{Conditions, Dice, NODES, Network, id};
use super::for_seeds;
use super::memory::{Layout, Memory};
use crate::base::{Envelope, ErrorKind, Handle, Key, Outcome, Result, Selector};
use crate::fabric::Buffer;
use crate::fabric::{Costs, Reach};
use crate::protocol::{Config, SendMode, Started, Ticket};
use std::collections::HashMap;
use std::sync::LazyLock;

const STEPS: usize = 400;
const LONGEST: usize = 400_000;
const UNTOUCHED: u8 = 0xee;

/// The bytes of the message that an operation sends.
fn payload(operation: usize, length: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let dice = Dice::new(0);
        (0..LONGEST + 4 * STEPS).map(|_| dice.below(256) as u8).collect()
    });
    &NOISE[operation..][..length]
}

#[derive(Clone, Copy, Debug)]
enum Role {
    /// The key's high word is the operation's number, and no selector looks at it.
    Send {
        to: usize,
        key: Key,
        mode: SendMode,
    },
    Receive(Selector),
}

#[derive(Debug)]
struct Operation {
    node: usize,
    role: Role,
    length: usize,
    layout: Layout,
    ticket: Option<Ticket>,
    cancelled: bool,
    /// It was still pending when its node died.
    abandoned: bool,
}

pub struct Program {
    pub network: Network,
    /// In the order begun, and numbered like their blocks.
    operations: Vec<Operation>,
    claimed: Vec<(Handle, Memory)>,
}

impl Program {
    pub fn new(seed: u64, lying: bool) -> Self {
        let dice = Dice::new(seed);
        let conditions = Conditions {
            costs: Costs {
                local: dice.percent(70),
                exports: dice.percent(40),
                own: false,
                frame: dice.pick(&[24, 64, 256]),
                eager: dice.pick(&[256, 3000, 50_000]),
            },
            queue_length: dice.pick(&[1, 2, 5, 64]),
            reach: dice.pick(&[Reach::None, Reach::Shared, Reach::Shared, Reach::Shared]),
            no_room: dice.pick(&[0, 10, 60]),
            refused_copy: dice.pick(&[0, 10, 50]),
            lying,
        };
        let config = Config {
            unexpected_budget: dice.pick(&[0, 600, 5000, 1 << 26]),
            always_single_copy: dice.percent(50),
        };
        Self {
            network: Network::new(dice, conditions, config),
            operations: Vec::new(),
            claimed: Vec::new(),
        }
    }

    fn dice(&self) -> &Dice {
        &self.network.world.dice
    }

    fn any_length(&self) -> usize {
        let (dice, Costs { frame, eager, .. }) = (self.dice(), self.network.world.conditions.costs);
        match dice.below(4) {
            0 => dice.below(40),
            1 => {
                dice.pick(&[1, 32, frame - 8, frame, eager, 16 << 10, 64 << 10]) + dice.below(3) - 1
            }
            2 => dice.below(eager),
            _ => dice.below(LONGEST),
        }
    }

    fn any_selector(&self) -> Selector {
        let dice = self.dice();
        let selector = Selector::key(dice.below(4) as u64).masked(dice.pick(&[0, 1, 3, 3]).into());
        if dice.percent(50) { selector.from(id(dice.below(NODES))) } else { selector }
    }

    fn add(&mut self, node: usize, role: Role, length: usize) -> Memory {
        let layout = match self.dice().below(20) {
            0 => Layout::Faulty,
            1..5 => Layout::Packed,
            5..9 => Layout::Device,
            9..11 => Layout::Gated { on_device: self.dice().percent(50) },
            _ => Layout::Contiguous,
        };
        let bytes = match role {
            Role::Send { .. } => payload(self.operations.len(), length).to_vec(),
            Role::Receive(_) => vec![UNTOUCHED; length],
        };
        self.operations.push(Operation {
            node,
            role,
            length,
            layout,
            ticket: None,
            cancelled: false,
            abandoned: false,
        });
        self.network.memory(bytes, layout)
    }

    fn note(&mut self, number: usize, started: Result<Started>) {
        let outcome = match started {
            Ok(Started::Pending(ticket)) => return self.operations[number].ticket = Some(ticket),
            Ok(Started::Done(outcome)) => outcome,
            Err(error) => Outcome::unmatched(&Selector::ANY, error.kind()),
        };
        self.network.world.complete(number, outcome);
    }

    fn send(&mut self, node: usize) {
        let (number, to, length) =
            (self.operations.len(), self.dice().below(NODES), self.any_length());
        let key = Key::new(number as u64 + 1, self.dice().below(4) as u64);
        let mode = if self.dice().percent(25) { SendMode::Synchronous } else { SendMode::Standard };
        let mut memory = self.add(node, Role::Send { to, key, mode }, length);
        let quick =
            mode == SendMode::Standard && self.operations[number].layout == Layout::Contiguous;
        let started =
            if quick && self.network.node(node).send_now::<false>(id(to), key, &mut memory) {
                Ok(Started::Done(Outcome::of(Envelope { key, peer: id(to), length }, None)))
            } else {
                self.network.node(node).send(id(to), key, memory, mode, number)
            };
        self.note(number, started);
    }

    fn receive(&mut self, node: usize, selector: Selector) {
        let length = if self.dice().percent(30) { self.any_length() } else { LONGEST };
        let mut memory = self.add(node, Role::Receive(selector), length);
        let (number, mut engine) = (memory.block, self.network.node(node));
        let probed = engine.probe(&selector).ok().flatten();
        let plain = memory.address().is_some();
        let started = match plain.then(|| engine.receive_next(&selector, &mut memory, 0)).flatten()
        {
            Some(outcome) => Ok(Started::Done(outcome)),
            None => engine.receive(&selector, memory, number),
        };
        drop(engine);
        match (probed, &started) {
            (Some(probed), Ok(Started::Done(got))) => {
                assert_eq!(*got, Outcome::of(probed, got.error))
            }
            (Some(_), other) => assert_eq!(*other, Ok(Started::Pending(Ticket::Matched))),
            (None, _) => {}
        }
        self.note(number, started);
    }

    fn claim(&mut self, node: usize) {
        let selector = self.any_selector();
        let found = self.network.node(node).claim(&selector);
        if let Ok(Some((envelope, message))) = found {
            let memory = self.add(node, Role::Receive(selector), envelope.length.min(LONGEST));
            self.claimed.push((message, memory));
        }
    }

    fn receive_claimed(&mut self) {
        let Some((message, memory)) = self.claimed.pop() else { return };
        let number = memory.block;
        let node = self.operations[number].node;
        let started = self.network.node(node).receive_claimed(message, memory, number);
        self.note(number, started);
    }

    /// The ticket may be stale, which must do no harm.
    fn cancel(&mut self, number: usize) {
        let operation = &mut self.operations[number];
        if let Some(ticket) = operation.ticket {
            operation.cancelled = true;
            self.network.node(operation.node).cancel(ticket);
        }
    }

    pub fn step(&mut self) {
        let node = self.dice().pick(&self.network.living());
        match self.dice().below(20) {
            0..4 => self.send(node),
            4..7 => self.receive(node, self.any_selector()),
            7 => self.claim(node),
            8 => self.receive_claimed(),
            9 if !self.operations.is_empty() => {
                let count = self.operations.len();
                self.cancel(count - 1 - self.dice().below(count.min(20)));
            }
            _ => drop(self.network.node(node).progress()),
        }
    }

    pub fn kill(&mut self, node: usize) {
        self.network.world.dead.set(Some(node));
        for (number, operation) in self.operations.iter_mut().enumerate() {
            operation.abandoned |= operation.node == node && self.network.outcome(number).is_none();
        }
        self.network.node(node).abandon();
        for _ in 0..self.claimed.len() {
            self.receive_claimed();
        }
        // Late receives of its claimed messages are pending again.
        self.network.node(node).abandon();
    }

    /// Receives every message. Gives the receives that no message was left for, now cancelled.
    fn drain(&mut self) -> Vec<usize> {
        for _ in 0..self.claimed.len() {
            self.receive_claimed();
        }
        self.network.settle();
        for node in self.network.living() {
            for _ in 0..STEPS {
                if self.network.node(node).probe(&Selector::ANY).unwrap().is_some() {
                    self.receive(node, Selector::ANY);
                }
            }
        }
        self.network.settle();
        let mut starved = self.pending();
        starved.retain(|&number| matches!(self.operations[number].role, Role::Receive(_)));
        for &number in &starved {
            let Role::Receive(Selector { source, .. }) = self.operations[number].role else {
                continue;
            };
            let dead = self.network.world.dead.get();
            assert!(dead.is_none_or(|dead| source != Some(id(dead))), "{number} outlived its peer");
            self.cancel(number);
        }
        self.network.settle();
        starved
    }

    pub fn pending(&self) -> Vec<usize> {
        (0..self.operations.len())
            .filter(|&number| self.network.outcome(number).is_none())
            .collect()
    }

    fn error(&self, number: usize) -> Option<ErrorKind> {
        self.network.outcome(number).expect("it completed").error
    }

    /// Each error has a cause in the operation, or in the one that it was matched with.
    fn check_error(&self, number: usize, peer: Option<usize>, partner: Option<usize>) {
        let (operation, dead) = (&self.operations[number], self.network.world.dead.get());
        let faulty = |number: usize| self.operations[number].layout == Layout::Faulty;
        let explained = match self.error(number) {
            None => true,
            Some(ErrorKind::Truncated) => partner.is_some(),
            Some(ErrorKind::Cancelled) => operation.cancelled && partner.is_none(),
            Some(ErrorKind::Packing) => faulty(number) || partner.is_some_and(faulty),
            Some(ErrorKind::PeerLost) => dead.is_some() && dead == peer,
            Some(_) => false,
        };
        assert!(explained || operation.abandoned, "{operation:?}: {:?}", self.error(number));
    }

    /// Checks what each receive got, and gives the receive of each send that has one.
    fn check_receives(&self) -> HashMap<usize, usize> {
        let mut receive_of = HashMap::new();
        for (number, receive) in self.operations.iter().enumerate() {
            let Role::Receive(selector) = receive.role else { continue };
            let block = &self.network.world.blocks.borrow()[number];
            let outcome = block.outcome.expect("it completed");
            let Some(sent) = (outcome.key.high as usize).checked_sub(1) else {
                assert!(outcome.error.is_some());
                self.check_error(number, selector.source.map(|peer| peer.index()), None);
                continue;
            };
            let send = &self.operations[sent];
            let Role::Send { to, key, .. } = send.role else { panic!("{sent} is no send") };
            let envelope = Envelope { key, peer: id(send.node), length: send.length };
            assert_eq!((to, outcome), (receive.node, Outcome::of(envelope, outcome.error)));
            assert!(selector.accepts(key, envelope.peer));
            assert_eq!(receive_of.insert(sent, number), None, "{sent} arrived twice");
            self.check_error(number, Some(send.node), Some(sent));
            let (data, rest) = block.bytes.split_at(send.length.min(receive.length));
            assert!(rest == vec![UNTOUCHED; rest.len()], "{number} was written past its message");
            if matches!(outcome.error, None | Some(ErrorKind::Truncated)) {
                assert_eq!(outcome.error.is_some(), send.length > receive.length);
                assert!(data == payload(sent, data.len()), "{send:?} was garbled in {receive:?}");
            }
        }
        receive_of
    }

    fn check_sends(&self, receive_of: &HashMap<usize, usize>, starved: &[usize]) {
        for (number, send) in self.operations.iter().enumerate() {
            let Role::Send { to, key, mode } = send.role else { continue };
            let received = receive_of.get(&number).copied();
            self.check_error(number, Some(to), received);
            let heard = self.network.world.dead.get() != Some(to);
            if self.error(number).is_none() && (heard || mode == SendMode::Synchronous) {
                let receive = received.unwrap_or_else(|| panic!("{send:?} never arrived"));
                assert!(
                    !heard || self.error(receive) != Some(ErrorKind::PeerLost),
                    "{send:?} was lost"
                );
            }
            let Some(received) = received else { continue };
            let accepts = |receive: usize| {
                let Operation { node, role, .. } = self.operations[receive];
                node == to
                    && matches!(role, Role::Receive(wanted) if wanted.accepts(key, id(send.node)))
            };
            for (&later, &receive) in receive_of {
                let overtook = later > number && receive < received && accepts(receive);
                assert!(
                    !overtook || self.operations[later].node != send.node,
                    "{later} overtook {number}"
                );
            }
            let skipped = starved.iter().find(|&&receive| receive < received && accepts(receive));
            assert_eq!(skipped, None, "{number} skipped a receive that was posted earlier");
        }
    }

    fn finish(mut self) {
        let starved = self.drain();
        assert_eq!(self.pending(), [0; 0], "these never completed");
        self.check_sends(&self.check_receives(), &starved);
        for node in self.network.living() {
            let engine = self.network.node(node);
            assert_eq!(engine.counters().unexpected_bytes, 0);
            assert!(!engine.is_blocked() && !engine.has_timers() && !engine.has_parked());
            for peer in self.network.living() {
                let peer = &engine.state.peers[id(peer)];
                assert!(!peer.throttled && !peer.throttling && peer.claim_slots == 0);
            }
        }
    }
}

#[test]
fn random_traffic_keeps_the_rules() {
    for_seeds(200, |seed| {
        let mut program = Program::new(seed, false);
        (0..STEPS).for_each(|_| program.step());
        program.finish();
    });
}

#[test]
fn a_lost_peer_fails_only_its_own_requests() {
    for_seeds(200, |seed| {
        let mut program = Program::new(!seed, false);
        let fatal = program.dice().below(STEPS);
        (0..fatal).for_each(|_| program.step());
        program.kill(program.dice().below(NODES));
        (fatal..STEPS).for_each(|_| program.step());
        program.finish();
    });
}
