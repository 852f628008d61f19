//! Jobs on cards whose cables are cut, judged by the same rules as any other.
//!
//! No error is explained by a failover, except that of an atomic which its card left in doubt.

use super::{Job, payload, run_job};
use crate::base::{Element, ErrorKind, Operator, Update};
use crate::protocol::rma::{RemoteId, Signal};
use crate::protocol::tests::card::{Event, Fabric};
use crate::protocol::tests::fake::Dice;
use crate::protocol::tests::memory::{FakeRegion, Layout};
use crate::protocol::tests::{for_seeds, seeds};
use crate::sys::log;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

thread_local! {
    /// What has happened in this test's jobs so far.
    static EVENTS: RefCell<BTreeMap<Event, usize>> = RefCell::default();
    /// So many lines have told of a new path since the last job began.
    static LINES: Cell<usize> = const { Cell::new(0) };
}

impl Job {
    fn on_fabric(dice: Dice, workers: usize) -> Self {
        let count = |_, line: &str| LINES.set(LINES.get() + usize::from(line.contains(" is now ")));
        log::set_callback(Some(Box::new(count)));
        LINES.set(0);
        let fabric = Fabric::new(dice.pick(&[3, 10, 30, 100]), dice.pick(&[0, 0, 10, 50]));
        Self::on(Some(fabric), dice, workers, false)
    }

    fn fabric(&self) -> &Fabric {
        self.network.world.fabric.as_ref().unwrap()
    }

    fn tally(&self) {
        for (&event, count) in self.fabric().events.borrow().iter() {
            EVENTS.with_borrow_mut(|all| *all.entry(event).or_default() += count);
        }
    }
}

/// A choice of seeds need not cover everything.
fn assert_happened(wanted: &[Event]) {
    let events = EVENTS.take();
    println!("{events:?}");
    let missing: Vec<_> = wanted.iter().filter(|event| !events.contains_key(event)).collect();
    assert!(missing.is_empty() || std::env::var("SEEDS").is_ok(), "{missing:?} never happened");
}

#[test]
fn jobs_lose_repeat_and_reorder_nothing_when_paths_fail() {
    for_seeds(seeds(80), |seed| {
        let dice = Dice::new(seed);
        let (workers, losses) = (2 + dice.below(2), dice.pick(&[0, 0, 1, 3]));
        let mut job = Job::on_fabric(dice, workers);
        job.longest = job.longest.min(70_000);
        run_job(&mut job, 1000, losses);
        if losses == 0 {
            let count = |events: [Event; 2]| events.map(|it| job.fabric().count(it)).iter().sum();
            let failovers: usize = count([Event::WithdrawnOnNoticing, Event::WithdrawnOnBeingTold]);
            assert_eq!(count([Event::Reconnected, Event::FellBack]), failovers);
            assert_eq!(LINES.get(), failovers, "each side tells of each failover in one line");
            assert!((0..workers).all(|node| job.network.node(node).losses() == 0));
        }
        job.tally();
    });
    use Event::*;
    assert_happened(&[
        CutDuringWireup,
        WithdrawnOnNoticing,
        WithdrawnOnBeingTold,
        WithdrawnOnClosing,
        Replayed,
        Duplicated,
        Reconnected,
        FailedAgain,
        FellBack,
        RdmaFailed,
        LandedLate,
    ]);
}

/// The sender ends at any moment of a wire-up or a failover, and the receiver hears of it all at once.
#[test]
fn completed_sends_arrive_though_the_path_fails_and_their_worker_closes() {
    for_seeds(seeds(2500), |seed| {
        let mut job = Job::on_fabric(Dice::new(seed), 2);
        job.longest = 100;
        let [both, alone] =
            [job.dice().pick(&[20, 30, 100]), 60].map(|most| job.dice().below(most));
        for step in 0..both + alone {
            match job.dice().below(4) {
                0 => job.use_messages(0),
                turn => drop(job.network.node(if step < both { turn % 2 } else { 0 }).progress()),
            }
        }
        job.kill(0);
        job.finish();
        job.tally();
    });
    assert_happened(&[Event::WithdrawnOnClosing, Event::Replayed, Event::Duplicated]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Fetching,
    NotFetching,
    /// It has no request, so only a flush can report its failure.
    Unseen,
    PutWithSignal,
    /// It fetches from the region's first word, which all of its kind share.
    Counting,
}

struct Atomic {
    kind: Kind,
    /// It adds one to the word at this offset, and a put's data goes to the next word.
    at: usize,
    number: usize,
    /// What the word held when the caller learnt of the end.
    seen: Option<u8>,
}

/// One origin's atomics on one region.
struct Atomics {
    job: Job,
    memory: FakeRegion,
    remote: RemoteId,
    started: Vec<Atomic>,
}

impl Atomics {
    const MOST: usize = 60;

    fn new(seed: u64) -> Self {
        let job = Job::on_fabric(Dice::new(seed), 2);
        let memory = FakeRegion::on_host(16 * (1 + Self::MOST));
        let remote = job.open((0, 1), job.expose(1, memory.clone())).unwrap();
        while job.network.node(0).attach(remote).is_err() {}
        Self { job, memory, remote, started: Vec::new() }
    }

    fn start(&mut self) {
        use Kind::*;
        let Self { job, remote, .. } = self;
        let kind =
            job.dice().pick(&[Fetching, NotFetching, Unseen, PutWithSignal, Counting, Counting]);
        let at = if kind == Counting { 0 } else { 16 * (1 + self.started.len()) };
        let data = job.network.memory(payload(at, 8).into(), Layout::Contiguous);
        let (number, remote, offset) = (data.block, *remote, at as u64);
        let (token, mut engine) = ((kind != Unseen).then_some(number), job.network.node(0));
        let started = if kind == PutWithSignal {
            let signal = Signal { remote, offset, operator: Operator::Add, value: 1 };
            engine.put((remote, offset + 8).into(), data, Some(signal), token)
        } else {
            let add = Update::new(Operator::Add, Element::Uint64).unwrap();
            let old = matches!(kind, Fetching | Counting).then_some(data);
            engine.atomic((remote, offset), add, zerocopy::transmute!([1u64, 0]), old, token)
        };
        job.note(number, Ok(started.unwrap()));
        self.started.push(Atomic { kind, at, number, seen: None });
    }

    fn turn(&mut self) {
        let network = &self.job.network;
        match self.job.dice().percent(50) {
            true => network.service(1).progress(false),
            false => network.node(0).progress(),
        };
        let bytes = self.memory.contents();
        for Atomic { kind, at, number, seen } in &mut self.started {
            let is_signalled = *kind == Kind::PutWithSignal && bytes[*at] > 0;
            assert!(
                !is_signalled || bytes[*at + 8..][..8] == *payload(*at, 8),
                "a signal came first"
            );
            if network.outcome(*number).is_some_and(|it| it.error.is_some()) {
                seen.get_or_insert(bytes[*at]);
            }
        }
    }

    /// Flushes, and judges the atomics from the `first` on.
    fn flush(&mut self, first: usize) {
        let endpoint = self.job.network.endpoint(0, 1);
        let flush = self.job.memory(Vec::new(), Layout::Contiguous).block;
        self.job.note(flush, self.job.network.node(0).flush(Some(endpoint), false, flush));
        let is_flushed = (0..100_000).any(|_| {
            self.turn();
            self.job.network.outcome(flush).is_some()
        });
        assert!(is_flushed, "the flush never completed");
        let (job, bytes) = (&self.job, self.memory.contents());
        for &mut Atomic { kind, at, number, ref mut seen } in &mut self.started[first..] {
            seen.get_or_insert(bytes[at]);
            if let Some(error) = job.error(if kind == Kind::Unseen { flush } else { number }) {
                assert!(error == ErrorKind::Unreachable && kind != Kind::PutWithSignal);
                let cause = job.network.node(0).cause(endpoint, error).expect("it has a text");
                assert!(cause.to_string().contains("may or may not"), "{cause}");
            } else if kind != Kind::Counting {
                assert_eq!(bytes[at], 1, "{kind:?} did not happen once");
                assert!(kind != Kind::Fetching || *job.bytes(number) == [0; 8]);
            }
        }
    }

    fn finish(mut self) {
        self.job.settle();
        let (job, bytes) = (&self.job, self.memory.contents());
        let (counting, others): (Vec<_>, Vec<_>) =
            self.started.iter().partition(|it| it.kind == Kind::Counting);
        for &Atomic { kind, at, seen, .. } in others {
            assert!(bytes[at] <= 1, "{kind:?} happened twice");
            assert_eq!(Some(bytes[at]), seen, "{kind:?} happened after its error");
        }
        let sure = counting.iter().filter(|it| job.error(it.number).is_none());
        let fetched: Vec<_> = sure.map(|it| job.bytes(it.number)[0]).collect();
        assert!(fetched.is_sorted_by(|one, next| one < next), "additions overtook each other");
        assert!((fetched.len()..=counting.len()).contains(&bytes[0].into()));
        job.tally();
    }
}

#[test]
fn an_atomic_happens_once_and_in_order_or_its_caller_sees_an_error() {
    for_seeds(seeds(200), |seed| {
        let mut atomics = Atomics::new(seed);
        while let first @ ..Atomics::MOST = atomics.started.len() {
            for _ in 0..10 {
                atomics.start();
                (0..atomics.job.dice().pick(&[0, 0, 2, 12])).for_each(|_| atomics.turn());
            }
            atomics.flush(first);
        }
        atomics.finish();
    });
    use Event::*;
    assert_happened(&[AtomicInDoubtRan, AtomicInDoubtDidNotRun, RdmaFailed, LandedLate, FellBack]);
}
