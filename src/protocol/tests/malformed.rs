//! Frames that no engine sends.

use super::fake::{Conditions, Dice, Faults, NODES, Network, id};
use super::memory::Layout;
use super::simulation::Job;
use super::{CONFIG, for_seeds, seeds};
use crate::base::{ErrorKind, Selector};
use crate::protocol::deadlock::Duty;
use crate::protocol::{Config, Delivery, SendMode};
use crate::transport::{CLAIM_SLOTS, Costs, Reach};
use crate::wire::frame::Head;
use crate::wire::frame::*;
use crate::wire::group::{HANDLER, MessageHeader};
use zerocopy::IntoBytes;

const LENGTH: u64 = 1000;
const BUDGET: usize = 10_000;
const HARD_LIMIT: usize = 50_000;
const UNKNOWN: u64 = 0x7777_0000_7777;
/// The peer that node 0 has business with, and one that it has none with.
const PARTNER: usize = 1;
const STRANGER: usize = 2;

type Frame = (Head, Vec<u8>);

fn frame(kind: u8, words: [u64; 2], payload: &[u8]) -> Frame {
    (Head { kind, words }, payload.to_vec())
}

fn rts(send: u64) -> Vec<u8> {
    Rts {
        send: send.into(),
        length: LENGTH.into(),
        address: 0.into(),
        buffering: 0,
        plan: Default::default(),
    }
    .as_bytes()
    .to_vec()
}

fn cts(length: u64, address: u64, slot: u8) -> Vec<u8> {
    Cts {
        length: length.into(),
        address: address.into(),
        slot,
        ..zerocopy::FromZeros::new_zeroed()
    }
    .as_bytes()
    .to_vec()
}

/// Node 0 with a send that has sent its RTS and a receive that has sent its CTS, neither of which has an address.
struct Scene {
    network: Network,
    send: u64,
    receive: u64,
}

impl Scene {
    fn new() -> Self {
        let conditions = Conditions {
            costs: Costs { frame: 64, eager: 256, shares_memory: false, has_rkeys: false },
            queue_length: 64,
            reach: Reach::Shared,
            faults: Faults::default(),
            lying: true,
        };
        let config = Config { unexpected_budget: BUDGET, hard_limit: HARD_LIMIT, ..CONFIG };
        let network = Network::small(Dice::new(0), conditions, config);
        let memory = || network.memory(vec![0; LENGTH as usize], Layout::Packed);
        network.node(0).send(id(PARTNER), 1.into(), memory(), SendMode::Standard, 0).unwrap();
        network.node(0).receive(&Selector::key(2), memory(), 1).unwrap();
        let mut scene = Self { network, send: 0, receive: 0 };
        assert_eq!(scene.feed(PARTNER, frame(RTS, [0, 2], &rts(UNKNOWN))), None);
        let sent = scene.network.world.wire(0, PARTNER).frames.take();
        assert_eq!([sent[0].0.kind, sent[1].0.kind], [RTS, CTS]);
        (scene.send, scene.receive) =
            (leading_word((&sent[0].1).into()).unwrap().0, sent[1].0.words[1]);
        scene
    }

    /// Gives the engine's reason for rejecting the frame, if it did.
    fn feed(&self, from: usize, frame: Frame) -> Option<&'static str> {
        let wire = self.network.world.wire(from, 0);
        self.network.world.inject(from, 0, &[frame]);
        assert!((0..1000).any(|_| {
            self.network.node(0).progress();
            wire.frames.borrow().is_empty()
        }));
        wire.rejection.get()
    }
}

/// The last frame alone is rejected, and that fails its sender's requests and no others.
#[track_caller]
fn assert_rejected(from: usize, frames: &[Frame]) {
    let scene = Scene::new();
    for (at, frame) in frames.iter().enumerate() {
        let rejection = scene.feed(from, frame.clone());
        assert_eq!(rejection.is_some(), at + 1 == frames.len(), "{:?}: {rejection:?}", frame.0);
    }
    let errors = [0, 1].map(|block| scene.network.outcome(block).map(|outcome| outcome.error));
    assert_eq!(errors, [(from == PARTNER).then_some(Some(ErrorKind::Protocol)); 2]);
}

#[test]
fn unknown_kinds_are_rejected() {
    for kind in [0, 99, 255] {
        assert_rejected(PARTNER, &[frame(kind, [1, 1], &[1; 24])]);
    }
}

#[test]
fn bodies_of_the_wrong_length_are_rejected() {
    let Scene { send, .. } = Scene::new();
    for length in 0..8 {
        for kind in [SYNCHRONOUS, FIRST] {
            assert_rejected(PARTNER, &[frame(kind, [0, 0], &1u64.to_le_bytes()[..length])]);
        }
    }
    for (kind, body) in [(RTS, rts(UNKNOWN)), (CTS, cts(LENGTH, 0, 0))] {
        let padded = [&body[..], &[0; 8]].concat();
        for length in (0..padded.len()).filter(|&length| length != body.len()) {
            assert_rejected(PARTNER, &[frame(kind, [send, UNKNOWN], &padded[..length])]);
        }
    }
}

#[test]
fn null_and_unknown_handles_are_rejected() {
    let Scene { send, receive, .. } = Scene::new();
    let whole = cts(LENGTH, 0, 0);
    for (kind, handle, body) in [
        (CTS, send, &whole[..]),
        (FIN, send, &[]),
        (CANCELLED, send, &[]),
        (DATA, receive, &[1]),
        (WROTE, receive, &[]),
    ] {
        for wrong in [0, UNKNOWN, u64::MAX, handle + 1, handle + (1 << 40)] {
            assert_rejected(PARTNER, &[frame(kind, [wrong, 1], body)]);
        }
        assert_rejected(STRANGER, &[frame(kind, [handle, 1], body)]);
    }
    for (kind, body) in
        [(SYNCHRONOUS, vec![0; 8]), (CANCEL, vec![]), (RTS, rts(0)), (RETURNED, vec![])]
    {
        assert_rejected(PARTNER, &[frame(kind, [0, 0], &body)]);
    }
    assert_rejected(PARTNER, &[frame(CTS, [send, 0], &whole)]);
}

#[test]
fn fragments_that_fit_no_message_are_rejected() {
    let first = |length: u64| frame(FIRST, [0, 9], &length.to_le_bytes());
    let middle = |length| frame(MIDDLE, [0, 0], &vec![1; length]);
    for length in [0, LONGEST_EAGER as u64 + 1, u64::MAX] {
        assert_rejected(PARTNER, &[first(length)]);
    }
    assert_rejected(PARTNER, &[middle(1)]);
    assert_rejected(PARTNER, &[first(100), first(100)]);
    assert_rejected(PARTNER, &[first(100), middle(60), middle(41)]);
    assert_rejected(PARTNER, &[first(100), middle(100), middle(0)]);
}

#[test]
fn more_than_was_offered_or_asked_for_is_rejected() {
    let Scene { send, receive, .. } = Scene::new();
    for body in [
        cts(LENGTH + 1, 0, 0),
        cts(u64::MAX, 0, 0),
        cts(LENGTH, 0, CLAIM_SLOTS as u8),
        cts(LENGTH, 1, 0),
    ] {
        assert_rejected(PARTNER, &[frame(CTS, [send, UNKNOWN], &body)]);
    }
    let data = |length| frame(DATA, [receive, 0], &vec![1; length as usize]);
    assert_rejected(PARTNER, &[data(LENGTH + 1)]);
    assert_rejected(PARTNER, &[data(LENGTH - 1), data(2)]);
    for length in [LENGTH + 1, u64::MAX] {
        assert_rejected(PARTNER, &[frame(WROTE, [receive, length], &[])]);
    }
}

/// Taking it would skip bytes that an unpack callback is promised, and report success.
#[test]
fn a_write_to_a_buffer_that_was_not_lent_is_rejected() {
    assert_rejected(PARTNER, &[frame(WROTE, [Scene::new().receive, LENGTH], &[])]);
}

#[test]
fn an_rkey_that_was_not_asked_for_is_rejected() {
    for length in [0, 177] {
        assert_rejected(PARTNER, &[frame(RKEY, [Scene::new().receive, 0], &vec![0; length])]);
    }
}

#[test]
fn impossible_active_message_headers_are_rejected() {
    let ahead = |length| frame(AM_HEADER, [0; 2], &vec![1; length]);
    let opening =
        |header: usize, length| frame(EAGER | ACTIVE, [header as u64, 9], &vec![1; length]);
    assert_rejected(PARTNER, &[ahead(LONGEST_AM_HEADER), ahead(1)]);
    assert_rejected(PARTNER, &[ahead(LONGEST_AM_HEADER), opening(LONGEST_AM_HEADER + 1, 1)]);
    assert_rejected(PARTNER, &[ahead(10), opening(9, 20)]);
    assert_rejected(PARTNER, &[ahead(10), opening(20, 9)]);
}

/// No memory holds it, so the sender is told, and its next message is not held up.
#[test]
fn an_active_message_that_cannot_be_made_whole_is_refused() {
    let scene = Scene::new();
    let huge = Rts {
        send: UNKNOWN.into(),
        length: (1 << 62).into(),
        address: 0.into(),
        buffering: 0,
        plan: Default::default(),
    };
    assert_eq!(scene.feed(PARTNER, frame(RTS | ACTIVE, [0, 1], huge.as_bytes())), None);
    assert_eq!(scene.feed(PARTNER, frame(EAGER | ACTIVE, [0, 2], &[7])), None);
    let next = scene.network.node(0).next_active(|number| Some((number, Delivery::Whole)));
    assert_eq!(next.map(|(number, message)| (number, message.payload)), Some((2, Ok(vec![7]))));
    let sent = scene.network.world.wire(0, PARTNER).frames.take();
    assert_eq!(sent, [frame(REJECTED, [UNKNOWN, 0], &[])]);
    assert_eq!(scene.network.node(0).counters().unexpected_bytes, 0);
}

#[test]
fn a_late_cancel_return_or_report_is_ignored() {
    let scene = Scene::new();
    assert_eq!(scene.feed(PARTNER, frame(CANCEL, [UNKNOWN, 0], &[])), None);
    assert_eq!(scene.feed(PARTNER, frame(RETURNED, [UNKNOWN, 0], &[])), None);
    for kind in [COPY_TIME, UNMATCHED] {
        assert_eq!(scene.feed(PARTNER, frame(kind, [UNKNOWN, u64::MAX], &[])), None);
    }
    assert_eq!([0, 1].map(|block| scene.network.outcome(block)), [None; 2]);
}

/// The peer sends these frames again and again, and reads nothing.
#[track_caller]
fn assert_flood_is_cut_off(frames: &[Frame]) {
    let scene = Scene::new();
    let mut flood = frames.iter().cycle().take(10_000).map(|it| scene.feed(STRANGER, it.clone()));
    assert!(flood.position(|rejection| rejection.is_some()) > Some(100));
    assert!(
        scene.network.node(0).counters().unexpected_bytes < (BUDGET + HARD_LIMIT + 1000) as u64
    );
    assert_eq!(scene.feed(PARTNER, frame(EAGER, [0, 9], &[1; 60])), None);
}

#[test]
fn a_peer_cannot_fill_the_unexpected_queue_without_bound() {
    let ready = frame(RTS, [0, 9], &rts(UNKNOWN));
    assert_flood_is_cut_off(&[frame(EAGER, [0, 9], &[1; 60])]);
    assert_flood_is_cut_off(&[frame(EAGER | ACTIVE, [0, 9], &[1; 60])]);
    assert_flood_is_cut_off(&[
        frame(FIRST, [0, 9], &9u64.to_le_bytes()),
        frame(MIDDLE, [0; 2], &[1; 9]),
    ]);
    assert_flood_is_cut_off(std::slice::from_ref(&ready));
    assert_flood_is_cut_off(&[ready, frame(CANCEL, [UNKNOWN, 0], &[])]);
}

#[test]
fn a_peer_that_reads_no_answers_is_cut_off() {
    let scene = Scene::new();
    let is_cut_off = |_| {
        let memory = scene.network.memory(Vec::new(), Layout::Contiguous);
        let block = memory.block;
        scene.network.node(0).receive(&Selector::key(9), memory, block).unwrap();
        scene.feed(STRANGER, frame(SYNCHRONOUS, [0, 9], &UNKNOWN.to_le_bytes())).is_some()
    };
    assert!((0..10_000).position(is_cut_off) > Some(100));
}

#[test]
fn a_peer_whose_messages_are_received_does_not_pay_for_those_of_others() {
    let scene = Scene::new();
    let message = |key| frame(EAGER, [0, key], &[1; 60]);
    while scene.network.node(0).counters().unexpected_bytes < (BUDGET + HARD_LIMIT) as u64 {
        assert_eq!([0, PARTNER].map(|from| scene.feed(from, message(8))), [None; 2]);
    }
    for _ in 0..1000 {
        assert_eq!(scene.feed(STRANGER, message(9)), None);
        let memory = scene.network.memory(vec![0; 60], Layout::Contiguous);
        scene.network.node(0).receive(&Selector::key(9), memory, 0).unwrap();
    }
}

#[test]
fn a_peer_cannot_fill_the_table_of_failed_groups() {
    let scene = Scene::new();
    let tell = |groups: std::ops::Range<u128>| {
        for context in groups.map(u128::to_le_bytes) {
            let header = MessageHeader { context, sender: 0.into(), failure: 1, culprit: 0.into() };
            let words = [size_of::<MessageHeader>() as u64, HANDLER];
            assert_eq!(scene.feed(STRANGER, frame(EAGER | ACTIVE, words, header.as_bytes())), None);
        }
    };
    tell(0..150_000);
    let grown = allocation_counter::measure(|| tell(150_000..200_000)).bytes_current;
    assert!(grown < 500_000, "{grown}");
}

/// Rank 0 or 1 of a job takes frames of the deadlock watch at random, and does what they make due.
#[test]
fn no_frames_of_the_deadlock_watch_cause_a_panic() {
    let mut proofs = 0;
    for seed in seeds(300) {
        let (scene, dice) = (Scene::new(), Dice::new(seed));
        let rank = dice.below(2) as u32;
        scene.network.node(0).watch_for_deadlock(rank, dice.pick(&[2, 3, 10, u32::MAX]));
        let mut phase = VOTE;
        for _ in 0..40 {
            let kind = if dice.percent(90) { phase } else { dice.pick(&[VOTE, WAVE, SNAPSHOTS]) };
            let child = u64::from(rank) * 8 + 1;
            let first = if dice.percent(90) { child } else { dice.pick(&[0, 2, 10, u64::MAX]) };
            let words = [first, dice.pick(&[0, 1, 1, u64::MAX])];
            if scene.feed(PARTNER, frame(kind, words, &vec![1; dice.below(60)])).is_some() {
                break;
            }
            let mut engine = scene.network.node(0);
            match engine.deadlock_duty() {
                Duty::None if kind == WAVE => phase = SNAPSHOTS,
                Duty::None => {}
                Duty::Vote(_) => {
                    engine.vote((rank > 0).then(|| id(PARTNER)), 0, false);
                    phase = if rank > 0 { WAVE } else { dice.pick(&[VOTE, SNAPSHOTS]) };
                }
                Duty::Snapshot => {
                    engine.add_snapshot(vec![1; 10]);
                    proofs += 1;
                }
                Duty::Flush => engine.flush_snapshots(),
            }
        }
    }
    assert!(proofs > 0 || std::env::var("SEEDS").is_ok());
}

fn damage(dice: &Dice, (head, payload): &mut Frame) {
    match dice.below(5) {
        0 => {
            head.kind = dice.pick(&[
                dice.below(usize::from(THROTTLE) + 2) as u8,
                RKEY,
                ROOM,
                COPY_TIME,
                UNMATCHED,
                DROPPED,
            ])
        }
        1 => head.words[dice.below(2)] ^= 1 << dice.pick(&[0, 1, 16, 32, 33, 63]),
        2 => payload
            .resize(dice.pick(&[0, 8, 20, 24, 177, payload.len() + 1]), dice.pick(&[0, 1, 255])),
        _ if payload.is_empty() => {}
        _ => {
            let at = dice.below(payload.len().min(24));
            payload[at] ^= 1 << dice.below(8);
        }
    }
}

#[test]
fn damaged_traffic_never_panics_or_leaks_a_request() {
    for_seeds(0..300, |seed| {
        let mut job = Job::new(Dice::new(seed), NODES, true);
        let world = job.network.world.clone();
        for _ in 0..500 {
            job.step();
            let wire = world.wire(world.dice.below(NODES), world.dice.below(NODES));
            let mut frames = wire.frames.borrow_mut();
            if let Some(frame) = frames.back_mut().filter(|_| world.dice.percent(10)) {
                damage(&world.dice, frame);
                if world.dice.percent(20) {
                    let repeat = frame.clone();
                    frames.push_back(repeat);
                }
            }
        }
        (0..NODES).for_each(|node| job.kill(node));
        assert_eq!(job.pending(), [0; 0]);
    });
}
