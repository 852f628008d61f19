//! The ring, the doorbell, and sleep and wake-up between processes.

use crate::base::{Error, PeerId, RawSpan, RawSpanMut};
use crate::memory::Refused;
use crate::shm::{RING_BYTES, Shm};
use crate::transport::{Sink, Verdict};
use crate::wire::address::{Identity, WorkerId};
use crate::wire::frame::Head;
use loom::cell::UnsafeCell;
use loom::thread::{spawn, yield_now};
use std::rc::Rc;
use std::time::Duration;

const SHORT: usize = 8;
/// So many records of this length fill a ring.
const PLACES: usize = 4;
const LONG: usize = RING_BYTES / PLACES - 64;

/// loom cannot see a payload's bytes, so each access to them goes through a cell for their place.
type Shadows = Rc<Vec<UnsafeCell<u64>>>;

struct Sender {
    local: Shm,
    shadows: Shadows,
    length: usize,
    sent: u64,
}

impl Sender {
    fn try_send(&mut self) -> bool {
        let (number, shadows) = (self.sent, &self.shadows);
        let is_sent =
            self.local.links.get_mut(0).unwrap().send(self.length, |payload: &mut [u8]| {
                // SAFETY: loom fails the model where another access is not ordered with this one.
                shadows[number as usize % shadows.len()].with_mut(|cell| unsafe { *cell = number });
                payload.fill(number as u8);
                Some(Head { kind: 1, words: [number, !number] })
            });
        self.sent += u64::from(is_sent);
        is_sent
    }

    fn send(&mut self, count: usize) {
        assert!((0..count).all(|_| self.try_send()));
    }
}

/// By peer: its shadows, and how many of its frames have come.
#[derive(Default)]
struct Tally(Vec<(Shadows, u64)>);

impl Sink for Tally {
    fn frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict {
        let (shadows, count) = &mut self.0[peer.index()];
        // SAFETY: loom fails the model where the writer's access is not ordered with this one.
        let number = shadows[*count as usize % shadows.len()].with(|cell| unsafe { *cell });
        assert_eq!((number, head), (*count, Head { kind: 1, words: [number, !number] }));
        assert_eq!(payload.to_vec().last(), Some(&(number as u8)));
        *count += 1;
        Verdict::Continue
    }

    fn try_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Option<Verdict> {
        Some(self.frame(peer, head, payload))
    }

    fn land(
        &mut self,
        _: PeerId,
        _: Head,
        _: usize,
        _: &mut dyn FnMut(RawSpanMut) -> usize,
    ) -> Option<Verdict> {
        None
    }

    fn admit(&mut self, _: Identity, _: Option<WorkerId>) -> Option<PeerId> {
        None
    }

    fn would_admit(&self, _: &WorkerId) -> Result<Option<PeerId>, Refused> {
        Err(Refused)
    }

    fn rename_path(&mut self, _: PeerId, _: &'static str) {}

    fn lost(&mut self, _: PeerId, _: Error) {}
}

struct Receiver {
    local: Shm,
    tally: Tally,
}

impl Receiver {
    fn new() -> Self {
        Self { local: Shm::new(), tally: Tally::default() }
    }

    fn new_sender(&mut self, length: usize) -> Sender {
        let places = if length == LONG { PLACES } else { 16 };
        let shadows = Shadows::new((0..places).map(|_| UnsafeCell::new(u64::MAX)).collect());
        self.tally.0.push((shadows.clone(), 0));
        Sender { local: self.local.new_peer(), shadows, length, sent: 0 }
    }

    /// One whose ring is on the polled list.
    fn busy_sender(&mut self, length: usize) -> Sender {
        let mut sender = self.new_sender(length);
        while !self.local.links.is_busy() {
            sender.send(1);
            assert!(self.poll());
        }
        sender
    }

    fn poll(&mut self) -> bool {
        self.local.links.poll(&mut self.tally)
    }

    fn received(&self) -> u64 {
        self.tally.0.iter().map(|peer| peer.1).sum()
    }

    fn spin_for(&mut self, total: u64) {
        while self.received() < total {
            if !self.poll() {
                yield_now();
            }
        }
    }

    /// In the steps of a worker's wait.
    fn sleep_for(&mut self, total: u64) {
        while self.received() < total {
            self.local.links.arm(false);
            if !self.poll() {
                self.local.poller.sleep(Duration::MAX);
            }
            self.local.links.disarm();
        }
    }
}

pub fn short_records_arrive_whole() {
    let mut receiver = Receiver::new();
    let mut sender = receiver.busy_sender(SHORT);
    let total = sender.sent + 3;
    let sending = spawn(move || sender.send(3));
    receiver.spin_for(total);
    sending.join().unwrap();
}

pub fn space_is_reused_only_once_read() {
    let mut receiver = Receiver::new();
    let mut sender = receiver.busy_sender(LONG);
    sender.send(PLACES);
    let total = sender.sent + 2;
    let sending = spawn(move || {
        while sender.sent < total {
            if !sender.try_send() {
                yield_now();
            }
        }
    });
    receiver.spin_for(total);
    sending.join().unwrap();
}

pub fn the_doorbell_loses_no_record() {
    let mut receiver = Receiver::new();
    let senders = [2, 1].map(|count| (receiver.new_sender(SHORT), count));
    let sending = senders.map(|(mut sender, count)| spawn(move || sender.send(count)));
    receiver.poll();
    sending.into_iter().for_each(|thread| thread.join().unwrap());
    while receiver.poll() {}
    assert_eq!(receiver.received(), 3);
}

fn send_two_to_a_sleeper(mut sender: Sender, mut receiver: Receiver) {
    let total = sender.sent + 2;
    let sending = spawn(move || sender.send(2));
    receiver.sleep_for(total);
    sending.join().unwrap();
}

pub fn a_sleeping_reader_is_woken() {
    let mut receiver = Receiver::new();
    send_two_to_a_sleeper(receiver.new_sender(SHORT), receiver);
}

pub fn a_ring_leaves_the_polled_list_with_no_loss() {
    crate::sys::EXPECTS_MEMBARRIER.set(true);
    let mut receiver = Receiver::new();
    send_two_to_a_sleeper(receiver.busy_sender(SHORT), receiver);
}

pub fn a_sleeping_writer_hears_of_room() {
    let mut receiver = Receiver::new();
    let mut sender = receiver.new_sender(LONG);
    sender.send(PLACES);
    let sending = spawn(move || {
        while sender.sent == PLACES as u64 {
            sender.local.links.arm(true);
            if !sender.try_send() {
                sender.local.poller.sleep(Duration::MAX);
            }
            sender.local.links.disarm();
        }
    });
    receiver.sleep_for(PLACES as u64 + 1);
    sending.join().unwrap();
}
