//! RMA, against a model of each region.
//!
//! Each origin has a region of its own on each target, and all add to one counter there.

use super::{Job, payload};
use crate::base::{
    Dimension, Element, ErrorKind, Handle, Operator, Result, Rights, Selector, Shape, Update,
};
use crate::protocol::SendMode;
use crate::protocol::rma::{Location, RemoteId};
use crate::protocol::tests::fake::Dice;
use crate::protocol::tests::for_seeds;
use crate::protocol::tests::memory::{FakeRegion, Layout};
use crate::wire::address::{Address, Identity};
use crate::wire::packed_rkey::PackedRkey;
use std::collections::BTreeMap;
use std::ops::Range;

struct Operation {
    number: usize,
    /// The bytes that it must fetch, if it fetches any.
    fetched: Option<Vec<u8>>,
}

struct Window {
    region: Handle,
    remote: RemoteId,
    counter: RemoteId,
    model: Vec<u8>,
    /// The ranges that operations have used since the last fence, and the right that each needed.
    unfenced: Vec<(Range<usize>, Rights)>,
    operations: Vec<Operation>,
    additions: Vec<usize>,
}

/// The pairs are of an origin and a target.
#[derive(Default)]
pub struct Rma {
    windows: BTreeMap<(usize, usize), Window>,
    counters: BTreeMap<usize, Handle>,
    /// These flushes are pending. Nothing more is written through their windows until they complete.
    flushes: BTreeMap<(usize, usize), usize>,
}

impl Job {
    pub(super) fn expose(&self, target: usize, memory: FakeRegion) -> Handle {
        let mut service = self.network.service(target);
        let region = service.expose(memory, Rights::ALL, [1; 8]).unwrap();
        let memory = service.region(region).unwrap();
        let can_be_copied = memory.device.is_none() && self.dice().percent(70);
        memory.name = can_be_copied.then_some(region);
        memory.is_shareable = can_be_copied && self.dice().percent(40);
        region
    }

    pub(super) fn open(
        &self,
        (origin, target): (usize, usize),
        region: Handle,
    ) -> Result<RemoteId> {
        let mut service = self.network.service(target);
        let memory = service.region(region)?;
        // Requests on a worker's own mapped region arise where it also has one on a GPU.
        let is_own = origin == target && memory.device.is_none() && self.dice().percent(70);
        let own = is_own.then(|| memory.clone());
        let key = PackedRkey {
            is_device: memory.device.is_some(),
            length: memory.contents().len() as u64,
            owner: [1; 16],
            rkey: service.rkey(region, Rights::ALL)?.0,
            start: 0,
            service: Address::of_caller(Identity::new([2; 16], [3; 16], "service")?),
        };
        let endpoint = self.network.endpoint(origin, target);
        let mut engine = self.network.node(origin);
        engine.peer_status(endpoint)?;
        let service =
            if own.is_some() { endpoint } else { engine.name(target + self.network.world.workers) };
        engine.open_remote(endpoint, service, &key, own)
    }

    fn new_window(&mut self, pair @ (_, target): (usize, usize)) -> Option<Window> {
        if self.network.world.is_dead(target) {
            return None;
        }
        let on_device = self.dice().percent(30);
        let model = vec![0; if on_device { 3000 } else { self.longest }];
        let memory = match on_device {
            true => FakeRegion::on_device(&self.network, model.len()),
            false => FakeRegion::on_host(model.len()),
        };
        let region = self.expose(target, memory);
        let counter = self.rma.counters.get(&target).copied();
        let counter = counter.unwrap_or_else(|| self.expose(target, FakeRegion::on_host(8)));
        self.rma.counters.insert(target, counter);
        let remote = self.open(pair, region).ok()?;
        let counter = self.open(pair, counter).ok()?;
        let (unfenced, operations, additions) = Default::default();
        Some(Window { region, remote, counter, model, unfenced, operations, additions })
    }

    fn add_to_counter(&mut self, origin: usize, window: &mut Window) {
        let add = Update::new(Operator::Add, Element::Uint64).unwrap();
        let old = self.memory(vec![0; 8], Layout::Contiguous);
        let (number, at, one) = (old.block, (window.counter, 0), zerocopy::transmute!([1u64, 0]));
        let mut engine = self.network.node(origin);
        let started = engine.atomic(at, add, one, Some(old), Some(number));
        self.note(number, started);
        window.additions.push(number);
    }

    /// Fences it from the earlier ones that it overlaps, and from no others. An ordered worker
    /// needs that only between operations of one kind.
    fn put_get_or_accumulate(
        &mut self,
        pair @ (origin, target): (usize, usize),
        window: &mut Window,
    ) {
        let (dice, room) = (self.dice(), window.model.len());
        let (block, count) = match dice.below(4) {
            0 => (1 + dice.below(40), 1 + dice.below(36)),
            1 => (room - dice.below(100), 1),
            _ => (self.any_length().clamp(1, room), 1),
        };
        let (length, span) = (block * count, block * (2 * count - 1));
        let offset = dice.below(room - span + 1);
        let dimensions = &[Dimension { count: count as u64, stride: 2 * block as i64 }];
        let shape =
            if count > 1 { Shape::Strided { block, dimensions } } else { Shape::Contiguous };
        let at = Location { remote: window.remote, offset: offset as u64, shape };
        let runs = (0..count).map(|run| offset + 2 * run * block).map(|start| start..start + block);
        let old = runs.clone().map(|run| &window.model[run]).collect::<Vec<_>>().concat();

        let kind = match if self.rma.flushes.contains_key(&pair) { 0 } else { dice.below(5) } {
            0..2 => Rights::READ,
            4 if length <= 20_000 => Rights::ATOMIC,
            _ => Rights::WRITE,
        };
        let needs_fence = |(used, other): &(Range<usize>, Rights)| {
            used.start < offset + span && offset < used.end && (!self.is_ordered || *other == kind)
        };
        let endpoint = self.network.endpoint(origin, target);
        if window.unfenced.iter().any(needs_fence) {
            self.network.node(origin).fence(Some(endpoint)).unwrap();
            window.unfenced.clear();
        }
        window.unfenced.push((offset..offset + span, kind));

        let (number, given) = (self.next_number(), payload(self.next_number(), length));
        let data = self.memory(given.into(), self.any_layout());
        let mut engine = self.network.node(origin);
        let (started, new, fetched) = if kind == Rights::READ {
            (engine.get(at, data, Some(number)), None, Some(old))
        } else if kind == Rights::WRITE {
            (engine.put(at, data, None, Some(number)), Some(given.to_vec()), None)
        } else {
            let add = Update::new(Operator::Add, Element::Uint8).unwrap();
            let sums = old.iter().zip(given).map(|(old, given)| old.wrapping_add(*given)).collect();
            let operands = self.network.memory(given.into(), self.any_layout());
            let started = engine.accumulate(at, add, Some(operands), Some(data), Some(number));
            (started, Some(sums), Some(old))
        };
        if let Some(new) = new.filter(|_| started.is_ok()) {
            runs.zip(new.chunks(block))
                .for_each(|(run, new)| window.model[run].copy_from_slice(new));
        }
        self.note(number, started);
        window.operations.push(Operation { number, fetched });
    }

    fn flush(&mut self, pair @ (origin, target): (usize, usize)) {
        let number = self.memory(Vec::new(), Layout::Contiguous).block;
        let endpoint = self.network.endpoint(origin, target);
        self.note(number, self.network.node(origin).flush(Some(endpoint), false, number));
        self.rma.flushes.insert(pair, number);
    }

    pub(super) fn use_rma(&mut self, origin: usize) {
        let pair = (origin, self.any_peer(origin));
        let window = self.rma.windows.remove(&pair).or_else(|| self.new_window(pair));
        let Some(mut window) = window else { return };
        match self.dice().below(6) {
            0 if !self.rma.flushes.contains_key(&pair) => self.flush(pair),
            1 => self.add_to_counter(origin, &mut window),
            _ => self.put_get_or_accumulate(pair, &mut window),
        }
        self.rma.windows.insert(pair, window);
    }

    pub(super) fn flush_everything(&mut self) {
        let is_due = |pair: &(usize, usize)| {
            !self.network.world.is_dead(pair.0) && !self.rma.flushes.contains_key(pair)
        };
        let due: Vec<_> = self.rma.windows.keys().copied().filter(is_due).collect();
        due.into_iter().for_each(|pair| self.flush(pair));
        self.check_flushes();
    }

    fn contents(&self, target: usize, window: &Window) -> Vec<u8> {
        self.network.service(target).region(window.region).unwrap().contents()
    }

    /// What a flush covers is in the target's memory as soon as it completes.
    pub(super) fn check_flushes(&mut self) {
        let mut flushes = std::mem::take(&mut self.rma.flushes);
        flushes.retain(|&pair @ (origin, target), &mut number| {
            let Some(outcome) = self.network.outcome(number) else { return true };
            assert!(self.is_explained(number, origin, Some(target)), "{outcome:?}");
            let window = &self.rma.windows[&pair];
            let both_live = ![origin, target].iter().any(|&it| self.network.world.is_dead(it));
            if outcome.error.is_none() && both_live {
                let has_failed = |operation: &Operation| {
                    self.network.outcome(operation.number).is_some_and(|it| it.error.is_some())
                };
                let was_cut_off = self.parted.contains(&pair)
                    && (window.operations.iter().any(has_failed)
                        || !self.network.node(origin).state.peers.is_alive(outcome.peer.unwrap()));
                assert!(
                    was_cut_off || self.contents(target, window) == window.model,
                    "flush {number} came too early"
                );
            }
            false
        });
        self.rma.flushes = flushes;
    }

    pub(super) fn check_rma(&self) {
        // By target: the values that additions fetched, and how many more may have been made.
        let mut counts = BTreeMap::<usize, (Vec<u64>, u64)>::new();
        for (&(origin, target), window) in &self.rma.windows {
            let succeeded = |number: usize| {
                assert!(
                    self.is_explained(number, origin, Some(target)),
                    "{:?}",
                    self.error(number)
                );
                self.error(number).is_none()
            };
            for Operation { number, fetched } in
                window.operations.iter().filter(|operation| succeeded(operation.number))
            {
                let is_right = fetched.as_ref().is_none_or(|bytes| *bytes == *self.bytes(*number));
                assert!(is_right, "operation {number} fetched wrong bytes");
            }
            let value =
                |&number: &usize| u64::from_le_bytes((*self.bytes(number)).try_into().unwrap());
            let seen: Vec<_> =
                window.additions.iter().filter(|&&it| succeeded(it)).map(value).collect();
            assert!(seen.is_sorted(), "{origin}'s additions overtook each other");
            let (all, unsure) = counts.entry(target).or_default();
            *unsure += (window.additions.len() - seen.len()) as u64;
            all.extend(seen);
        }
        for (target, (mut seen, unsure)) in counts {
            seen.sort();
            assert!(seen.is_sorted_by(|one, next| one < next), "an addition was lost");
            if !self.network.world.is_dead(target) {
                let mut service = self.network.service(target);
                let total = service.region(self.rma.counters[&target]).unwrap().contents();
                let (total, sure) =
                    (u64::from_le_bytes(total.try_into().unwrap()), seen.len() as u64);
                assert!((sure..=sure + unsure).contains(&total));
            }
        }
    }
}

/// The target's service gets few turns, so a message that was not held back would come first.
#[test]
fn an_ordered_workers_message_follows_its_puts_and_atomics() {
    for_seeds(0..60, |seed| {
        let mut job = Job::new(Dice::new(seed), 2, false);
        job.keep_order();
        let (pair, endpoint) = ((0, 1), job.network.endpoint(0, 1));
        let Some(mut window) = job.new_window(pair) else { return };
        for _ in 0..6 {
            for _ in 0..=job.dice().below(4) {
                job.put_get_or_accumulate(pair, &mut window);
            }
            let [sent, received] = [(); 2].map(|()| job.memory(vec![0], Layout::Contiguous));
            let (send, receive) = (sent.block, received.block);
            let mode = job.dice().pick(&[SendMode::Standard, SendMode::Synchronous]);
            job.note(send, job.network.node(0).send(endpoint, 0.into(), sent, mode, send));
            if job.network.outcome(send).is_some_and(|it| it.error == Some(ErrorKind::Resource)) {
                continue;
            }
            job.note(receive, job.network.node(1).receive(&Selector::ANY, received, receive));
            let has_arrived = (0..1_000_000).any(|_| {
                match job.dice().below(7) {
                    0 => job.network.service(1).progress(job.dice().percent(30)),
                    turn => job.network.node(turn % 2).progress(),
                };
                job.network.outcome(receive).is_some()
            });
            assert!(has_arrived, "the message was held back for good");
            assert!(job.contents(1, &window) == window.model, "the message came too early");
        }
    });
}
