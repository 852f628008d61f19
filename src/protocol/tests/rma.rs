//! RMA: requests that no origin sends, answers that no target gives, and orders of
//! events that real transports rarely show.

use super::fake::{Conditions, Dice, Faults, Network, id};
use super::memory::{FakeRegion, Layout};
use super::platform::{Simulated, transports_of};
use super::{CONFIG, for_seeds};
use crate::base::{
    Dimension, Element, ErrorKind, Handle, Operator, PeerId, Result, Rights, Shape, Update,
};
use crate::protocol::Started;
use crate::protocol::rma::{Location, RemoteId, Signal, Target, TryMode};
use crate::transport::{Costs, Reach};
use crate::wire::address::{Address, Identity};
use crate::wire::frame::Head;
use crate::wire::packed_rkey::PackedRkey;
use crate::wire::rma::*;
use zerocopy::{FromBytes, IntoBytes};

pub const LENGTH: usize = 20_000;
const FRAME: usize = 4096;
pub const ORIGIN: usize = 0;
pub const SERVICE: usize = 1;
/// The worker that the service belongs to.
pub const OWNER: usize = 2;

type Frame = (Head, Vec<u8>);

fn frame(kind: u8, words: [u64; 2], payload: &[u8]) -> Frame {
    (Head { kind, words }, payload.to_vec())
}

/// Encodes a segment from its offset, length, count and stride.
fn segment(words: [i64; 4]) -> Vec<u8> {
    words.as_bytes().to_vec()
}

fn run(offset: usize, length: usize) -> Vec<u8> {
    segment([offset as i64, length as i64, 1, 0])
}

/// Makes the payload of an AMO on 32-bit elements that fetches.
fn amo(operator: Operator, segments: &[u8], operands: &[u8]) -> Vec<u8> {
    let mut header = AmoHeader::new(Update::new(operator, Element::Uint32).unwrap(), true);
    header.segments = ((segments.len() / size_of::<StridedSegment>()) as u16).into();
    [header.as_bytes(), segments, operands].concat()
}

fn refusal(number: u64, reason: u8) -> Frame {
    frame(REFUSED, [number, 0], Refusal { rkey: 0.into(), earlier: 0.into(), reason }.as_bytes())
}

/// An origin's engine, and a target with two regions of zeros. Nobody has a key of the second.
pub struct Scene {
    pub network: Network,
    pub target: Target<Simulated>,
    pub regions: [Handle; 2],
}

impl Scene {
    fn new(seed: u64, local: bool) -> Self {
        Self::with(seed, local, false, true)
    }

    /// `on_device` puts the first region in a GPU's memory.
    pub fn with(seed: u64, local: bool, on_device: bool, lying: bool) -> Self {
        let conditions = Conditions {
            costs: Costs {
                frame: FRAME,
                eager: FRAME,
                shares_memory: local,
                has_rkeys: on_device && !local,
            },
            queue_length: 256,
            reach: Reach::None,
            faults: Faults { refused_copy: 25, ..Faults::default() },
            lying,
        };
        let network = Network::small(Dice::new(seed), conditions, CONFIG);
        let mut target = Target::new(transports_of(&network.world, SERVICE));
        let first = if on_device {
            FakeRegion::on_device(&network, LENGTH)
        } else {
            FakeRegion::on_host(LENGTH)
        };
        let regions = [
            Self::expose(&mut target, first, 1),
            Self::expose(&mut target, FakeRegion::on_host(LENGTH), 2),
        ];
        Self { network, target, regions }
    }

    fn expose(target: &mut Target<Simulated>, memory: FakeRegion, salt: u64) -> Handle {
        let secrets = std::array::from_fn(|rights| 0x9e37_79b9 * (8 * salt + rights as u64));
        target.expose(memory, Rights::ALL, secrets).unwrap()
    }

    fn rkey(&mut self, rights: Rights) -> u64 {
        self.target.rkey(self.regions[0], rights).unwrap().0
    }

    pub fn contents(&mut self, region: usize) -> Vec<u8> {
        self.target.region(self.regions[region]).unwrap().contents()
    }

    fn is_untouched(&mut self, region: usize) -> bool {
        self.contents(region) == [0; LENGTH]
    }

    pub fn turn(&mut self) {
        self.network.node(ORIGIN).progress();
        self.target.progress(false);
    }

    fn post(&self, from: usize, to: usize, frames: &[Frame]) {
        self.network.world.inject(from, to, frames);
    }

    fn rejection(&self, from: usize, to: usize) -> Option<&'static str> {
        self.network.world.wire(from, to).rejection.get()
    }

    fn serve(&mut self) {
        for _ in 0..200 {
            self.target.progress(false);
        }
    }

    fn listen(&self) {
        for _ in 0..200 {
            self.network.node(ORIGIN).progress();
        }
    }

    fn settle(&mut self) {
        for _ in 0..8 {
            self.listen();
            self.serve();
        }
    }

    /// Returns the target's answers to these frames.
    fn ask(&mut self, frames: &[Frame]) -> Vec<Frame> {
        self.post(ORIGIN, SERVICE, frames);
        self.serve();
        self.network.world.wire(SERVICE, ORIGIN).frames.take().into()
    }

    pub fn open(&mut self, region: Handle) -> RemoteId {
        self.open_as(region, id(OWNER), id(SERVICE), None)
    }

    pub fn open_as(
        &mut self,
        region: Handle,
        endpoint: PeerId,
        service: PeerId,
        own: Option<FakeRegion>,
    ) -> RemoteId {
        let key = PackedRkey {
            is_device: self.target.region(region).unwrap().device.is_some(),
            owner: [1; 16],
            rkey: self.target.rkey(region, Rights::ALL).unwrap().0,
            start: 0,
            length: LENGTH as u64,
            service: Address::of_caller(Identity::new([2; 16], [3; 16], "service").unwrap()),
        };
        self.network.node(ORIGIN).open_remote(endpoint, service, &key, own).unwrap()
    }

    /// Opens a remote whose region is gone, which the origin has yet to find out.
    fn open_stale(&mut self, salt: u64) -> Location<'static> {
        let region = Self::expose(&mut self.target, FakeRegion::on_host(LENGTH), salt);
        let remote = self.open(region);
        self.target.withdraw(region).unwrap();
        start_of(remote)
    }

    pub fn note(&self, block: usize, started: Result<Started>) -> usize {
        self.network.note(block, started);
        block
    }

    /// Beside a region on a device, some data is a device's too.
    fn layout_or(&self, layout: Layout) -> Layout {
        let has_device = self.target.regions().any(|region| region.device.is_some());
        if has_device && self.network.world.dice.percent(50) { Layout::Device } else { layout }
    }

    fn put(&self, at: Location, length: usize, signal: Option<Signal>) -> usize {
        let data = self.network.memory(vec![1; length], self.layout_or(Layout::Contiguous));
        let block = data.block;
        self.note(block, self.network.node(ORIGIN).put(at, data, signal, Some(block)))
    }

    fn get(&self, at: Location, length: usize) -> usize {
        let data = self.network.memory(vec![1; length], self.layout_or(Layout::Packed));
        let block = data.block;
        self.note(block, self.network.node(ORIGIN).get(at, data, Some(block)))
    }

    fn add(&self, at: Location, length: usize) -> usize {
        let memory = || Some(self.network.memory(vec![1; length], Layout::Packed));
        let (operands, results) = (memory(), memory());
        let (block, add) = (results.as_ref().unwrap().block, Operator::Add);
        let update = Update::new(add, Element::Uint32).unwrap();
        let mut engine = self.network.node(ORIGIN);
        self.note(block, engine.accumulate(at, update, operands, results, Some(block)))
    }

    pub fn flush(&self) -> usize {
        let block = self.network.memory(Vec::new(), Layout::Contiguous).block;
        self.note(block, self.network.node(ORIGIN).flush(Some(id(OWNER)), false, block))
    }

    /// Returns `None` while it is pending.
    pub fn error(&self, block: usize) -> Option<Option<ErrorKind>> {
        self.network.outcome(block).map(|outcome| outcome.error)
    }
}

fn start_of(remote: RemoteId) -> Location<'static> {
    Location { remote, offset: 0, shape: Shape::Contiguous }
}

/// The last frame alone cuts its sender off. Nothing is written, and others are still served.
#[track_caller]
fn assert_cut_off(frames: &[Frame]) {
    let mut scene = Scene::new(0, false);
    for (at, frame) in frames.iter().enumerate() {
        scene.ask(std::slice::from_ref(frame));
        let rejection = scene.rejection(ORIGIN, SERVICE);
        assert_eq!(rejection.is_some(), at + 1 == frames.len(), "{:?}: {rejection:?}", frame.0);
    }
    assert!(scene.is_untouched(0) && scene.is_untouched(1));
    assert!(scene.network.world.wire(SERVICE, ORIGIN).is_hung_up.get());
    let rkey = scene.rkey(Rights::ALL);
    scene.post(OWNER, SERVICE, &[frame(PUT, [rkey, 0], &[1])]);
    scene.serve();
    assert!(!scene.is_untouched(0) && !scene.target.is_blocked());
}

/// The frames are one request, which is refused for this reason and writes nothing.
#[track_caller]
fn assert_refused(frames: &[Frame], expected: ErrorKind) {
    let mut scene = Scene::new(0, false);
    let answers = scene.ask(frames);
    let [(Head { kind: REFUSED, words: [1, _] }, payload)] = &answers[..] else {
        panic!("{:?} got {answers:?}", frames[0]);
    };
    assert_eq!(REASONS[usize::from(Refusal::read_from_bytes(payload).unwrap().reason)], expected);
    assert!(scene.is_untouched(0) && scene.is_untouched(1));
    let rkey = scene.rkey(Rights::ALL);
    assert_eq!(scene.ask(&[frame(PUT, [rkey, 0], &[1])]), [frame(ACK, [2, 0], &[])]);
}

fn rkey(rights: Rights) -> u64 {
    Scene::new(0, false).rkey(rights)
}

/// Makes a request of each kind on segments that have eight bytes, with the right that it needs.
fn requests(rkey: u64, segments: &[u8]) -> [(Rights, Vec<Frame>); 3] {
    [
        (
            Rights::WRITE,
            vec![frame(PUT_SEGMENTS, [rkey, 0], segments), frame(PUT_DATA, [0, 0], &[1; 8])],
        ),
        (Rights::READ, vec![frame(GET, [rkey, 0], segments)]),
        (Rights::ATOMIC, vec![frame(AMO, [rkey, 0], &amo(Operator::Add, segments, &[1; 8]))]),
    ]
}

/// Makes the requests that name their bytes by an offset.
fn short_requests(rkey: u64, offset: u64) -> [(Rights, Vec<Frame>); 2] {
    let add = amo(Operator::Add, &[], &[1; 4]);
    [
        (Rights::WRITE, vec![frame(PUT, [rkey, offset], &[1; 4])]),
        (Rights::ATOMIC, vec![frame(AMO, [rkey, offset], &add)]),
    ]
}

#[test]
fn requests_outside_the_region_are_refused() {
    let (rkey, end) = (rkey(Rights::ALL), LENGTH as i64);
    for offset in [LENGTH as u64 - 3, LENGTH as u64, 1 << 63, u64::MAX - 3, u64::MAX] {
        for (_, frames) in short_requests(rkey, offset) {
            assert_refused(&frames, ErrorKind::OutOfBounds);
        }
    }
    for segments in [
        segment([end - 7, 8, 1, 0]),
        segment([0, 4, 2, end - 3]),
        [run(0, 4), run(LENGTH, 4)].concat(),
        segment([1 << 62, 8, 1, 0]),
    ] {
        for (_, frames) in requests(rkey, &segments) {
            assert_refused(&frames, ErrorKind::OutOfBounds);
        }
    }
    for words in [
        [-4, 8, 1, 0],
        [3, 4, 2, -4],
        [0, 4, 2, i64::MIN],
        [0, 4, 5, 1 << 62],
        [0, -1, -1, -1],
        [0, 4, 1 << 62, 0],
        [0, 4, LONGEST_REQUEST as i64, 0],
        [0, 0, -1, 1],
    ] {
        for (_, frames) in &requests(rkey, &segment(words))[1..] {
            assert_refused(frames, ErrorKind::OutOfBounds);
        }
        assert_refused(&[frame(CHECK, [rkey, 0], &segment(words))], ErrorKind::OutOfBounds);
    }
}

#[test]
fn an_rkey_gives_its_own_rights_on_its_own_region_alone() {
    let each = |rkey| requests(rkey, &run(0, 8)).into_iter().chain(short_requests(rkey, 0));
    for rights in (0..7).filter_map(Rights::from_bits) {
        for (_, frames) in each(rkey(rights)).filter(|(needed, _)| !rights.contains(*needed)) {
            assert_refused(&frames, ErrorKind::Forbidden);
        }
    }
    // Another slot, more rights, and another secret.
    for forged in [0, 1, 19, 21, 22, 23, 63].map(|bit| rkey(Rights::READ) ^ 1 << bit) {
        each(forged).for_each(|(_, frames)| assert_refused(&frames, ErrorKind::StaleKey));
        assert_refused(&[frame(ATTACH, [forged, 0], &[])], ErrorKind::StaleKey);
    }
}

#[test]
fn malformed_requests_cut_their_sender_off() {
    let (words, segments) = ([rkey(Rights::ALL), 0], run(0, 8));
    for kind in [0, 1, PUT_RKEY + 1, ACK, REPLY, 255] {
        assert_cut_off(&[frame(kind, words, &segments)]);
    }
    for kind in [PUT_SEGMENTS, GET, CHECK] {
        for payload in
            [&[][..], &segments[1..], &[&segments[..], &[0]].concat(), &segments.repeat(65)]
        {
            assert_cut_off(&[frame(kind, words, payload)]);
        }
    }
    for segments in [segment([-4, 8, 1, 0]), segment([0, -1, -1, 0])] {
        assert_cut_off(&[frame(PUT_SEGMENTS, words, &segments)]);
    }
    let with_byte = |at: usize, value: u8| {
        let mut payload = amo(Operator::Or, &[], &[1; 4]);
        payload[at] = value;
        payload
    };
    for payload in [
        vec![0; size_of::<AmoHeader>() - 1],
        with_byte(0, Operator::LogicalXor as u8 + 1),
        with_byte(1, Element::LongDoubleIndex as u8 + 1),
        with_byte(1, Element::Float32 as u8),
        with_byte(4, 1),
        amo(Operator::Add, &[], &[1; 3]),
        amo(Operator::CompareSwap, &[], &[1; 4]),
        amo(Operator::CompareSwap, &segments, &[1; 16]),
        amo(Operator::Add, &segments, &[1; 4]),
        amo(Operator::Read, &segments, &[1; 8]),
        amo(Operator::Add, &segment([0, 2, 4, 4]), &[1; 8]),
        amo(Operator::Add, &segments.repeat(65), &[1; 8 * 65]),
        amo(Operator::Read, &run(0, LONGEST_AMO + 4), &[]),
    ] {
        assert_cut_off(&[frame(AMO, words, &payload)]);
    }
}

#[test]
fn requests_out_of_turn_cut_their_sender_off() {
    let words = [rkey(Rights::ALL), 0];
    let (put, data) = (frame(PUT_SEGMENTS, words, &run(0, 8)), |length| {
        frame(PUT_DATA, [0, 0], &vec![0; length])
    });
    assert_cut_off(&[data(1)]);
    assert_cut_off(&[put.clone(), frame(PUT_DATA, [0, 0], &[1; 9])]);
    assert_cut_off(&[put.clone(), data(5), data(4)]);
    assert_cut_off(&[put.clone(), data(8), data(0)]);
    for kind in [PUT, PUT_SEGMENTS, GET, ATTACH, WAKE] {
        assert_cut_off(&[put.clone(), data(7), frame(kind, words, &run(0, 8))]);
    }
}

#[test]
fn an_origin_that_never_reads_cannot_pile_up_answers() {
    let mut scene = Scene::new(0, false);
    let (good, bad) = (scene.rkey(Rights::ALL), scene.rkey(Rights::READ));
    // These are not awaited, so an honest origin may send any number.
    scene.post(ORIGIN, SERVICE, &vec![frame(PUT, [bad, 0], &[1]); 2000]);
    (0..20).for_each(|_| scene.serve());
    assert_eq!(scene.rejection(ORIGIN, SERVICE), None);
    scene.post(ORIGIN, SERVICE, &vec![frame(GET, [good, 0], &run(0, 8)); 1000]);
    (0..20).for_each(|_| scene.serve());
    assert!(scene.rejection(ORIGIN, SERVICE).is_some() && !scene.target.is_blocked());
}

/// Its old values would not fit the one frame that answers it.
#[test]
fn an_amo_that_fetches_more_than_a_frame_is_not_left_waiting() {
    let mut scene = Scene::new(0, false);
    let (rkey, read) = (scene.rkey(Rights::ALL), amo(Operator::Read, &run(0, 2 * FRAME), &[]));
    scene.ask(&[frame(AMO, [rkey, 0], &read)]);
    assert!(!scene.target.is_blocked());
}

/// The origin has sent request 1, a put, and 2, a get of 8 bytes; or, if it is `local`, only its
/// question how the region can be reached. The last answer alone is rejected, and fails them.
#[track_caller]
fn assert_rejected(local: bool, answers: &[Frame]) {
    let mut scene = Scene::new(0, local);
    let at = start_of(scene.open(scene.regions[0]));
    scene.put(at, 8, None);
    let waiting = [scene.get(at, 8), scene.flush()];
    for (at, answer) in answers.iter().enumerate() {
        scene.post(SERVICE, ORIGIN, std::slice::from_ref(answer));
        scene.listen();
        let rejection = scene.rejection(SERVICE, ORIGIN);
        assert_eq!(rejection.is_some(), at + 1 == answers.len(), "{:?}: {rejection:?}", answer.0);
    }
    assert_eq!(waiting.map(|block| scene.error(block)), [Some(Some(ErrorKind::Protocol)); 2]);
    assert_eq!(scene.error(scene.get(at, 8)), Some(Some(ErrorKind::Protocol)));
}

#[test]
fn answers_to_no_request_are_rejected() {
    let reply = |number, length| frame(REPLY, [number, 0], &vec![0; length]);
    for number in [0, 3, u64::MAX] {
        for kind in [ACK, REPLY, GRANT, VOID] {
            assert_rejected(false, &[frame(kind, [number, 0], &[0; 8])]);
        }
        assert_rejected(false, &[refusal(number, 0)]);
    }
    for answers in [
        &[frame(ACK, [2, 0], &[])][..],
        &[frame(ACK, [1, 0], &[]), frame(ACK, [1, 0], &[])],
        &[reply(1, 8)],
        &[reply(2, 0)],
        &[reply(2, 9)],
        &[reply(2, 5), reply(2, 4)],
        &[frame(GRANT, [1, 0], &[])],
        &[frame(GRANT, [2, 0], &[])],
        &[refusal(2, REASONS.len() as u8)],
        &[frame(REFUSED, [2, 0], &[0; 8])],
        &[frame(PUT, [1, 0], &[0; 8])],
    ] {
        assert_rejected(false, answers);
    }
    for answer in [frame(ACK, [1, 0], &[]), reply(1, 1), refusal(1, 1), frame(GRANT, [2, 0], &[])] {
        assert_rejected(true, &[answer]);
    }
}

#[test]
fn only_the_service_may_answer() {
    let mut scene = Scene::new(0, false);
    let at = start_of(scene.open(scene.regions[0]));
    let get = scene.get(at, 8);
    scene.post(OWNER, ORIGIN, &[frame(REPLY, [1, 0], &[7; 8])]);
    scene.settle();
    assert!(scene.rejection(OWNER, ORIGIN).is_some() && scene.error(get).is_some());
    assert_ne!(scene.network.world.blocks.borrow()[get].bytes, [7; 8]);
}

#[test]
fn a_first_refusal_that_names_another_rkey_leaves_nothing_waiting() {
    let mut scene = Scene::new(0, true);
    let at = start_of(scene.open(scene.regions[0]));
    let gets = [scene.get(at, 8), scene.get(at, 8)];
    scene.network.world.wire(ORIGIN, SERVICE).frames.take();
    scene.post(SERVICE, ORIGIN, &[refusal(1, 0)]);
    scene.listen();
    assert!(gets.iter().all(|&get| scene.error(get).is_some()));
}

#[test]
fn operations_through_a_stale_remote_fail_after_it_is_closed() {
    let mut scene = Scene::new(0, true);
    let at = scene.open_stale(3);
    let gets = [scene.get(at, 8), scene.get(at, 8)];
    scene.network.node(ORIGIN).close_remote(at.remote).unwrap();
    scene.settle();
    assert_eq!(gets.map(|get| scene.error(get)), [Some(Some(ErrorKind::StaleKey)); 2]);
}

/// Has two puts under way with a flush behind each. A flush fails if its own put is refused.
fn assert_flushes_follow_their_puts(are_stale: [bool; 2]) {
    // The seed decides how many requests the target takes before it answers.
    for seed in 0..10 {
        let mut scene = Scene::new(seed, false);
        let flushes = [0, 1].map(|index| {
            let at = match are_stale[index] {
                true => scene.open_stale(3 + index as u64),
                false => start_of(scene.open(scene.regions[0])),
            };
            assert_eq!(scene.error(scene.put(at, 8, None)), Some(None));
            scene.flush()
        });
        scene.settle();
        let expected = are_stale.map(|is_stale| Some(is_stale.then_some(ErrorKind::StaleKey)));
        assert_eq!(flushes.map(|flush| scene.error(flush)), expected, "seed {seed}");
    }
}

#[test]
fn a_refusal_fails_the_flush_behind_it_and_no_other() {
    assert_flushes_follow_their_puts([true, false]);
    assert_flushes_follow_their_puts([false, true]);
}

#[test]
fn a_refusal_does_not_hide_one_that_is_past_a_flush() {
    assert_flushes_follow_their_puts([true, true]);
}

#[test]
fn a_gpu_region_takes_ordinary_requests_only_if_they_are_awaited() {
    let mut scene = Scene::with(0, true, true, true);
    let (rkey, segments) = (scene.rkey(Rights::ALL), run(0, 8));
    let put =
        |flags| [frame(PUT_SEGMENTS, [rkey, flags], &segments), frame(PUT_DATA, [0, 0], &[1; 8])];
    let add = |awaits| {
        let mut payload = amo(Operator::Add, &segments, &[1; 8]);
        payload[std::mem::offset_of!(AmoHeader, awaits)] = awaits;
        [frame(AMO, [rkey, 0], &payload)]
    };
    for unawaited in [&put(0)[..], &add(0), &[frame(PUT, [rkey, 0], &[1; 8])]] {
        assert!(matches!(scene.ask(unawaited)[..], [(Head { kind: REFUSED, .. }, _)]));
    }
    assert!(scene.is_untouched(0) && !scene.target.has_jobs());
    assert_eq!(scene.ask(&put(WANTS_ACK)), [frame(ACK, [4, 0], &[])]);
    assert_eq!(scene.ask(&add(ACK)), [frame(ACK, [5, 0], &[])]);
    let reply = scene.ask(&[frame(GET, [rkey, 0], &segments)]);
    assert_eq!(reply.into_iter().flat_map(|(_, bytes)| bytes).collect::<Vec<_>>(), [2; 8]);
}

#[test]
fn the_try_forms_use_mapped_memory_unless_something_must_come_first() {
    let mut scene = Scene::new(0, false);
    let own =
        scene.open_as(scene.regions[0], id(ORIGIN), id(ORIGIN), Some(FakeRegion::on_host(LENGTH)));
    let far = scene.open(scene.regions[0]);
    let memory = |byte| scene.network.memory(vec![byte; 8], Layout::Contiguous);
    let (add, mode) = (Update::new(Operator::Add, Element::Uint64).unwrap(), TryMode::MappedOnly);
    let (old, new) = (memory(0), memory(0));
    let blocks = [old.block, new.block];
    let mut engine = scene.network.node(ORIGIN);
    assert!(engine.try_put(own, 8, &mut memory(1), mode).is_some());
    assert!(engine.try_atomic(own, 8, add, &[2; 16], Some(old), mode, None).is_ok());
    assert!(engine.try_get(own, 8, new, mode, None).is_ok());
    assert!(engine.try_flush(Some(id(ORIGIN))));
    let bytes = |block: usize| scene.network.world.blocks.borrow()[block].bytes.clone();
    assert_eq!(blocks.map(bytes), [[1; 8], [3; 8]]);

    assert!(engine.try_put(own, LENGTH as u64 - 7, &mut memory(1), mode).is_none());
    // The first operation on a remote finds out that requests are the way to it.
    engine.attach(far).unwrap();
    assert!(engine.try_put(far, 0, &mut memory(1), mode).is_none());
    assert!(engine.try_put(far, 0, &mut memory(1), TryMode::MappedOrRequest).is_some());
    assert!(engine.try_put(own, 0, &mut memory(1), mode).is_none() && !engine.try_flush(None));
    drop(engine);
    scene.settle();
    assert!(scene.contents(0)[..8] == [1; 8] && scene.network.node(ORIGIN).try_flush(None));
}

fn damage(dice: &Dice, (head, payload): &mut Frame) {
    match dice.below(5) {
        0 => head.kind = dice.pick(&[PUT, ACK]) + dice.below(10) as u8,
        1 => head.words[dice.below(2)] ^= 1 << dice.pick(&[0, 1, 14, 21, 32, 63]),
        2 => payload.resize(dice.pick(&[0, 8, 9, 32, payload.len() + 1]), dice.pick(&[0, 1, 255])),
        _ if payload.is_empty() => {}
        _ => {
            let at = dice.below(payload.len().min(40));
            payload[at] ^= 1 << dice.below(8);
        }
    }
}

#[test]
fn damaged_operations_never_panic_or_leak_a_request() {
    for_seeds(0..800, |seed| {
        let mut scene = Scene::with(seed, seed % 2 == 0, seed % 4 < 2, true);
        let (world, mut started) = (scene.network.world.clone(), Vec::new());
        let (dice, remote) = (&world.dice, scene.open(scene.regions[0]));
        for _ in 0..60 {
            let (block, count) = dice.pick(&[(4, 1), (8, 50), (1000, 9)]);
            let dimensions = &[Dimension { count, stride: 2 * block as i64 }];
            let shape = dice.pick(&[Shape::Contiguous, Shape::Strided { block, dimensions }]);
            let (at, length) = (Location { remote, offset: 8, shape }, block * count as usize);
            let signal = Signal { remote, offset: 0, operator: Operator::Add, value: 1 };
            started.push(match dice.below(4) {
                0 => scene.put(at, length, dice.pick(&[None, Some(signal)])),
                1 => scene.get(at, length),
                2 => scene.add(at, length),
                _ => scene.flush(),
            });
            for (from, to) in [(ORIGIN, SERVICE), (SERVICE, ORIGIN)] {
                let wire = world.wire(from, to);
                let mut frames = wire.frames.borrow_mut();
                if let Some(frame) = frames.back_mut().filter(|_| dice.percent(6)) {
                    damage(dice, frame);
                    let repeat = dice.percent(20).then(|| frame.clone());
                    frames.extend(repeat);
                }
            }
            scene.network.node(ORIGIN).progress();
            scene.target.progress(dice.percent(50));
        }
        world.dead.borrow_mut().insert(SERVICE);
        assert!((0..100).any(|_| {
            scene.listen();
            started.iter().all(|&block| scene.error(block).is_some())
        }));
        assert!(scene.is_untouched(1));
    });
}
