//! When a flooded receiver goes past its budget, on a clock that the test moves.

use super::CONFIG;
use super::fake::{Conditions, Dice, Faults, Network, id};
use super::memory::Layout;
use crate::base::Selector;
use crate::protocol::{DEFERRAL, OperationId, SendMode};
use crate::transport::{Costs, Reach};

const RECEIVER: usize = 0;
const FLOODER: usize = 1;
const OTHER: usize = 2;
const FLOOD: u64 = 1;
const LENGTH: usize = 1000;
const SECOND: u64 = 100 * DEFERRAL;

/// A sender of blocking sends, which the receiver's budget holds back.
struct Flood {
    network: Network,
    last_send: usize,
}

impl Flood {
    fn new() -> Self {
        let costs = Costs { frame: 4096, eager: 64 << 10, ..Costs::default() };
        let conditions = Conditions {
            costs,
            queue_length: 64,
            reach: Reach::None,
            faults: Faults::default(),
            lying: false,
        };
        let mut flood =
            Self { network: Network::small(Dice::new(1), conditions, CONFIG), last_send: 0 };
        flood.last_send = flood.send(FLOODER, FLOOD, LENGTH, SendMode::Standard);
        flood.go_on();
        assert!(flood.network.node(RECEIVER).has_deferred());
        flood
    }

    fn send(&self, from: usize, key: u64, length: usize, mode: SendMode) -> usize {
        let data = self.network.memory(vec![7; length], Layout::Contiguous);
        let token = data.block;
        let started = self.network.node(from).send(id(RECEIVER), key.into(), data, mode, token);
        self.network.note(token, started);
        token
    }

    fn receive(&self, from: usize, key: u64) -> Option<OperationId> {
        let data = self.network.memory(vec![0; LENGTH], Layout::Contiguous);
        let (token, selector) = (data.block, Selector::key(key).from(id(from)));
        let started = self.network.node(RECEIVER).receive(&selector, data, token);
        self.network.note(token, started)
    }

    fn settle(&self) {
        while !(0..3).all(|node| self.network.is_quiet(node)) {
            (0..3).for_each(|node| _ = self.network.node(node).progress());
        }
    }

    /// Sends until a send has to wait.
    fn go_on(&mut self) {
        loop {
            self.settle();
            if self.network.outcome(self.last_send).is_none() {
                return;
            }
            self.last_send = self.send(FLOODER, FLOOD, LENGTH, SendMode::Standard);
        }
    }

    /// Has the receiver do `work` and poll, every `period`. Gives the time after which its budget was
    /// raised, if that was within 20 seconds.
    fn raised_after(&mut self, is_blocked: bool, period: u64, work: impl Fn(&Self)) -> Option<u64> {
        (1..=20 * SECOND / period).map(|round| round * period).find(|_| {
            let clock = &self.network.world.clock;
            clock.set(clock.get() + period);
            work(self);
            self.go_on();
            self.network.node(RECEIVER).review_deferred(is_blocked)
        })
    }

    fn exchange_with_the_other(&self) {
        self.receive(OTHER, 2);
        self.send(OTHER, 2, 8, SendMode::Standard);
    }

    fn probe_in_vain(&self) {
        assert_eq!(self.network.node(RECEIVER).probe(&Selector::key(3)), Ok(None));
    }
}

#[track_caller]
fn assert_about_five_seconds(time: Option<u64>) {
    assert!(time.is_some_and(|time| (5 * SECOND..6 * SECOND).contains(&time)), "{time:?}");
}

#[test]
fn a_receiver_that_is_blocked_on_the_flooder_goes_on_at_once() {
    let mut flood = Flood::new();
    flood.receive(FLOODER, 3);
    let (held_send, time) = (flood.last_send, flood.raised_after(true, DEFERRAL, |_| ()));
    assert!(time.is_some_and(|time| time < SECOND / 4), "{time:?}");
    flood.go_on();
    assert_eq!(flood.network.outcome(held_send).map(|it| it.error), Some(None));
}

#[test]
fn one_that_is_blocked_on_another_rank_goes_on_after_five_seconds_and_then_at_once() {
    let mut flood = Flood::new();
    flood.receive(OTHER, 3);
    assert_about_five_seconds(flood.raised_after(true, DEFERRAL, |_| ()));
    assert!(flood.raised_after(true, DEFERRAL, |_| ()).is_some_and(|time| time < SECOND / 4));
}

#[test]
fn one_that_polls_goes_on_after_five_seconds_whatever_else_it_does() {
    assert_about_five_seconds(Flood::new().raised_after(false, DEFERRAL, |_| ()));
    assert_about_five_seconds(Flood::new().raised_after(false, DEFERRAL, |flood| {
        flood.probe_in_vain();
        flood.exchange_with_the_other();
    }));
    let mut flood = Flood::new();
    flood.receive(FLOODER, 3);
    assert_about_five_seconds(flood.raised_after(false, DEFERRAL, Flood::exchange_with_the_other));
}

#[test]
fn a_receive_that_times_out_again_and_again_is_polling() {
    assert_about_five_seconds(Flood::new().raised_after(false, SECOND / 10, |flood| {
        let operation_id = flood.receive(FLOODER, 3).unwrap();
        flood.network.node(RECEIVER).cancel(operation_id);
        flood.exchange_with_the_other();
    }));
}

#[test]
fn no_activity_holds_a_sender_back_for_good() {
    let mut flood = Flood::new();
    let mut twenty_seconds = || flood.raised_after(true, SECOND, Flood::exchange_with_the_other);
    assert_eq!([(); 3].map(|()| twenty_seconds()), [None; 3]);
    assert!(twenty_seconds().is_some());
}

#[test]
fn a_busy_receiver_holds_its_senders_back() {
    assert_eq!(Flood::new().raised_after(true, DEFERRAL, Flood::exchange_with_the_other), None);
    assert_eq!(Flood::new().raised_after(false, 7 * SECOND, Flood::probe_in_vain), None);
    let probe_and_receive = |flood: &Flood| {
        flood.send(OTHER, 2, 8, SendMode::Standard);
        flood.settle();
        flood.receive(OTHER, 2);
    };
    assert_eq!(Flood::new().raised_after(true, DEFERRAL, probe_and_receive), None);
    // This one has a standing receive, and takes the flood slowly.
    let mut flood = Flood::new();
    flood.receive(FLOODER, 3);
    assert_eq!(flood.raised_after(false, SECOND / 10, |it| _ = it.receive(FLOODER, FLOOD)), None);
}

#[test]
fn an_eager_send_longer_than_the_budget_completes_with_no_receive() {
    let mut flood = Flood::new();
    let long = flood.send(OTHER, 2, 8 * CONFIG.unexpected_budget, SendMode::Eager);
    for _ in 0..2 {
        assert!(!flood.network.node(OTHER).is_drained(None));
        flood.raised_after(false, DEFERRAL, |_| ()).unwrap();
        flood.go_on();
    }
    assert_eq!(flood.network.outcome(long).map(|it| it.error), Some(None));
    assert!(flood.network.node(OTHER).is_drained(None));
}
