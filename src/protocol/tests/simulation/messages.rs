//! Tagged messages, judged by MPI's rules.

use super::{Job, UNTOUCHED, payload};
use crate::base::{Envelope, ErrorKind, Handle, Key, Outcome, Selector};
use crate::memory::Buffer;
use crate::protocol::tests::memory::{Layout, Memory};
use crate::protocol::{OperationId, SendMode, Started};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug)]
enum Role {
    /// The key's high word is one more than the operation's number, and no selector looks at it.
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
    operation_id: Option<OperationId>,
    cancelled: bool,
}

#[derive(Default)]
pub struct Messages {
    /// By their blocks' numbers, and so in the order begun.
    operations: BTreeMap<usize, Operation>,
    probed: Vec<(Handle, Memory)>,
    /// The receives that no message was left for.
    starved: BTreeSet<usize>,
}

impl Job {
    fn any_selector(&self, node: usize) -> Selector {
        let dice = self.dice();
        let selector = Selector::key(dice.below(4) as u64).masked(dice.pick(&[0, 1, 3, 3]).into());
        let source = || self.network.endpoint(node, self.any_peer(node));
        if dice.percent(50) { selector.from(source()) } else { selector }
    }

    fn add(&mut self, node: usize, role: Role, length: usize) -> Memory {
        let layout = if self.dice().percent(5) { Layout::Faulty } else { self.any_layout() };
        let bytes = match role {
            Role::Send { .. } => payload(self.next_number(), length).to_vec(),
            Role::Receive(_) => vec![UNTOUCHED; length],
        };
        let operation =
            Operation { node, role, length, layout, operation_id: None, cancelled: false };
        self.messages.operations.insert(self.next_number(), operation);
        self.memory(bytes, layout)
    }

    fn keep_id(&mut self, number: usize, started: crate::base::Result<Started>) {
        let operation_id = self.note(number, started);
        self.messages
            .operations
            .entry(number)
            .and_modify(|operation| operation.operation_id = operation_id);
    }

    fn send(&mut self, node: usize, to: usize, length: usize) {
        let (number, peer) = (self.next_number(), self.network.endpoint(node, to));
        let key = Key::new(number as u64 + 1, self.dice().below(4) as u64);
        use SendMode::*;
        let mode = self.dice().pick(&[
            Synchronous,
            Synchronous,
            Eager,
            Standard,
            Standard,
            Standard,
            Standard,
            Standard,
        ]);
        let memory = self.add(node, Role::Send { to, key, mode }, length);
        let is_plain = mode == SendMode::Standard && memory.address().is_some();
        let started = match is_plain
            && self.network.node(node).try_send(peer, key, payload(number, length).into())
        {
            true => Ok(Started::Done(Outcome::of(Envelope { key, peer, length }, None))),
            false => self.network.node(node).send(peer, key, memory, mode, number),
        };
        self.keep_id(number, started);
    }

    fn receive(&mut self, node: usize, selector: Selector) {
        let length = if self.dice().percent(30) { self.any_length() } else { self.longest };
        let mut memory = self.add(node, Role::Receive(selector), length);
        let (number, mut engine) = (memory.block, self.network.node(node));
        let probed = engine.probe(&selector).ok().flatten();
        let plain = memory.address().is_some();
        let next = plain.then(|| engine.try_receive(&selector, &mut memory, 0)).flatten();
        let posted = || Memory::new(&self.network.world, number, Layout::Contiguous);
        let started = if let Some(outcome) = next {
            Ok(Started::Done(outcome))
        } else if plain && let Some(operation_id) = engine.try_post(&selector, posted(), number) {
            Ok(Started::Pending(operation_id))
        } else {
            engine.receive(&selector, memory, number)
        };
        drop(engine);
        match (probed, &started) {
            (Some(probed), Ok(Started::Done(got))) => {
                assert_eq!(*got, Outcome::of(probed, got.error))
            }
            (Some(_), other) => assert_eq!(*other, Ok(Started::Pending(OperationId::Matched))),
            (None, _) => {}
        }
        self.keep_id(number, started);
    }

    fn mprobe(&mut self, node: usize) {
        let selector = self.any_selector(node);
        let found = self.network.node(node).mprobe(&selector);
        if let Ok(Some((envelope, message))) = found {
            let memory = self.add(node, Role::Receive(selector), envelope.length.min(self.longest));
            self.messages.probed.push((message, memory));
        }
    }

    pub(super) fn receive_all_probed(&mut self, node: usize) {
        let Messages { probed, operations, .. } = &mut self.messages;
        let own: Vec<_> =
            probed.extract_if(.., |it| operations[&it.1.block].node == node).collect();
        for (message, memory) in own {
            let number = memory.block;
            let started = self.network.node(node).mrecv(message, memory, number);
            self.keep_id(number, started);
        }
    }

    /// The operation_id may be stale, which must do no harm.
    fn cancel(&mut self, number: usize) {
        let operation = self.messages.operations.get_mut(&number).unwrap();
        if let Some(operation_id) =
            operation.operation_id.filter(|_| !self.network.world.is_dead(operation.node))
        {
            operation.cancelled = true;
            self.network.node(operation.node).cancel(operation_id);
        }
    }

    pub(super) fn use_messages(&mut self, node: usize) {
        match self.dice().below(10) {
            0..4 => self.send(node, self.any_peer(node), self.any_length()),
            4..7 => self.receive(node, self.any_selector(node)),
            7 => self.mprobe(node),
            8 => self.receive_all_probed(node),
            _ => {
                let recent = self.messages.operations.keys().rev().nth(self.dice().below(20));
                recent.copied().into_iter().for_each(|number| self.cancel(number));
            }
        }
    }

    /// A message by each protocol, each way.
    pub(super) fn exchange(&mut self, one: usize, other: usize) {
        for (from, to) in [(one, other), (other, one)] {
            for length in [8, 5000, self.longest] {
                self.send(from, to, length);
                self.receive(to, Selector::ANY);
            }
        }
        while ![one, other].iter().all(|&node| self.network.is_quiet(node)) {
            [one, other].into_iter().for_each(|node| _ = self.network.node(node).progress());
        }
    }

    pub(super) fn receive_everything(&mut self, node: usize) {
        self.receive_all_probed(node);
        while self.network.node(node).probe(&Selector::ANY).unwrap().is_some() {
            self.receive(node, Selector::ANY);
        }
    }

    fn source_of(&self, receive: &Operation) -> Option<usize> {
        let Role::Receive(Selector { source: Some(id), .. }) = receive.role else { return None };
        Some(self.network.node(receive.node).node_of(id))
    }

    pub(super) fn cancel_starved_receives(&mut self) {
        for number in self.pending() {
            let Some(receive @ Operation { role: Role::Receive(_), .. }) =
                self.messages.operations.get(&number)
            else {
                continue;
            };
            let is_orphan = |source| {
                self.network.world.is_dead(source) || self.parted.contains(&(receive.node, source))
            };
            assert!(!self.source_of(receive).is_some_and(is_orphan), "{number} outlived its peer");
            self.messages.starved.insert(number);
            self.cancel(number);
        }
    }

    /// Each error has a cause in the world, in the operation, or in the one that it was matched with.
    fn check_error(&self, number: usize, peer: Option<usize>, partner: Option<usize>) {
        let operation = &self.messages.operations[&number];
        let faulty = |number: usize| self.messages.operations[&number].layout == Layout::Faulty;
        let is_its_own = match self.error(number) {
            Some(ErrorKind::Truncated) => partner.is_some(),
            Some(ErrorKind::Cancelled) => operation.cancelled && partner.is_none(),
            Some(ErrorKind::Packing) => faulty(number) || partner.is_some_and(faulty),
            _ => false,
        };
        let is_explained = is_its_own || self.is_explained(number, operation.node, peer);
        assert!(is_explained, "{number}, {operation:?}: {:?}", self.error(number));
    }

    /// Checks what each receive got, and gives the receive of each send that has one.
    fn check_receives(&self) -> BTreeMap<usize, usize> {
        let mut receive_of = BTreeMap::new();
        for (&number, receive) in &self.messages.operations {
            let Role::Receive(selector) = receive.role else { continue };
            let outcome = self.network.outcome(number).expect("it completed");
            let Some(sent) = (outcome.key.high as usize).checked_sub(1) else {
                assert!(outcome.error.is_some());
                self.check_error(number, self.source_of(receive), None);
                continue;
            };
            let send = &self.messages.operations[&sent];
            let Role::Send { to, key, .. } = send.role else { panic!("{sent} is no send") };
            let peer = self.network.node(receive.node).name(send.node);
            let envelope = Envelope { key, peer, length: send.length };
            assert_eq!((to, outcome), (receive.node, Outcome::of(envelope, outcome.error)));
            assert!(selector.accepts(key, peer));
            assert_eq!(receive_of.insert(sent, number), None, "{sent} arrived twice");
            self.check_error(number, Some(send.node), Some(sent));
            let bytes = self.bytes(number);
            let (data, rest) = bytes.split_at(send.length.min(receive.length));
            assert!(rest == vec![UNTOUCHED; rest.len()], "{number} was written past its message");
            if matches!(outcome.error, None | Some(ErrorKind::Truncated)) {
                assert_eq!(outcome.error.is_some(), send.length > receive.length);
                assert!(data == payload(sent, data.len()), "{send:?} was garbled in {receive:?}");
            }
        }
        receive_of
    }

    pub(super) fn check_messages(&self) {
        let (receive_of, operations) = (self.check_receives(), &self.messages.operations);
        // By sender and receiver, the receives of the later messages.
        let mut later = BTreeMap::<_, Vec<usize>>::new();
        for (&number, send) in operations.iter().rev() {
            let Role::Send { to, key, mode } = send.role else { continue };
            let received = receive_of.get(&number).copied();
            self.check_error(number, Some(to), received);
            let heard = !self.is_severed(send.node, to);
            if self.error(number).is_none() && (heard || mode == SendMode::Synchronous) {
                let receive = received.unwrap_or_else(|| panic!("{send:?} never arrived"));
                let is_lost =
                    matches!(self.error(receive), Some(ErrorKind::PeerLost | ErrorKind::Closed));
                assert!(!(heard && is_lost), "{number}, {send:?}, was lost");
            }
            let Some(received) = received else { continue };
            let source = self.network.node(to).name(send.node);
            let was_passed_over = |&&receive: &&usize| {
                let Operation { node, role, .. } = operations[&receive];
                let accepts = matches!(role, Role::Receive(wanted) if wanted.accepts(key, source));
                receive < received && node == to && accepts
            };
            let later = later.entry((send.node, to)).or_default();
            assert_eq!(later.iter().find(was_passed_over), None, "{number} was overtaken");
            later.push(received);
            let skipped = self.messages.starved.iter().find(was_passed_over);
            assert_eq!(skipped, None, "{number} skipped a receive that was posted earlier");
        }
    }
}
