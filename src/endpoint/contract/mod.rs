//! The contract test: the rules of the transport traits, checked between two workers.
//!
//! It runs on shared memory, on each transport in `DRIVERS` that works on this machine, and on the
//! simulation's fake.

mod remote_memory;

pub use remote_memory::{TestMemory, check_remote_memory};

use super::connections::Endpoints;
use super::inbound::Protocols;
use super::linux::Linux;
use super::path::Path;
use super::state::Endpoint;
use super::table::{PeerTable, Row};
use super::transports::{Platform, Transports};
use crate::base::{Error, ErrorKind, PeerId, RawSpan, RawSpanMut};
use crate::runtime::helper;
use crate::sys::log::Level;
use crate::sys::poller::Poller;
use crate::transport::{self, DRIVERS, Options, Verdict};
use crate::wire::frame::Head;
use std::sync::Arc;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);
const WHOLE: u8 = 1;
const STREAMED: u8 = 2;
const FORBIDDEN: u8 = 3;

impl Row for Endpoint {
    fn endpoint(&self) -> &Endpoint {
        self
    }

    fn endpoint_mut(&mut self) -> &mut Endpoint {
        self
    }
}

/// Notes all that one worker is told.
#[derive(Default)]
struct Recorder {
    table: PeerTable<Endpoint>,
    frames: Vec<(Head, Vec<u8>)>,
    streamed: Vec<u8>,
    loss: Option<ErrorKind>,
}

impl Protocols for Recorder {
    type Row = Endpoint;

    fn table(&self) -> &PeerTable<Endpoint> {
        &self.table
    }

    fn table_mut(&mut self) -> &mut PeerTable<Endpoint> {
        &mut self.table
    }

    fn handle_frame(&mut self, _: PeerId, head: Head, payload: RawSpan) -> Verdict {
        assert_eq!(self.loss, None, "a frame came after the loss");
        match head.kind {
            FORBIDDEN => return Verdict::Reject("a forbidden frame"),
            STREAMED => {
                assert!(!payload.is_empty() && head.words == [4, 5]);
                payload.append_to(&mut self.streamed);
            }
            _ => self.frames.push((head, payload.to_vec())),
        }
        if self.frames.len().is_multiple_of(7) { Verdict::Enough } else { Verdict::Continue }
    }

    fn try_handle_frame(&mut self, _: PeerId, _: Head, _: RawSpan) -> Option<Verdict> {
        None
    }

    fn handle_in_place(
        &mut self,
        _: PeerId,
        head: Head,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<Verdict> {
        assert_eq!(head, Head { kind: STREAMED, words: [4, 5] });
        let mut window = vec![0; most];
        let length = read((&mut window).into());
        self.streamed.extend_from_slice(&window[..length]);
        Some(Verdict::Continue)
    }

    fn handle_loss(&mut self, _: PeerId, cause: &Error) {
        assert_eq!(self.loss.replace(cause.kind()), None, "the peer was lost twice");
    }
}

struct Side<P: Platform> {
    transports: Transports<P>,
    recorder: Recorder,
}

impl<P: Platform> Side<P> {
    fn endpoints(&mut self) -> Endpoints<'_, P, Endpoint> {
        Endpoints { transports: &mut self.transports, table: &mut self.recorder.table }
    }

    /// Each side has only one peer.
    fn endpoint(&self) -> &Endpoint {
        &self.recorder.table[PeerId::first(0)]
    }

    fn path(&mut self) -> Path<'_, P> {
        self.transports.path(PeerId::first(0), &mut self.recorder.table[PeerId::first(0)])
    }

    fn progress(&mut self) -> bool {
        self.transports.hurry();
        self.transports.poll(&mut self.recorder)
    }

    fn try_send(&mut self, (head, payload): &(Head, Vec<u8>)) -> bool {
        let mut is_filled = false;
        let is_sent = self.path().send(payload.len(), |into| {
            into.copy_from_slice(payload);
            is_filled = true;
            Some(*head)
        });
        assert_eq!(is_sent, is_filled, "data was taken and not sent");
        is_sent
    }
}

struct Pair<P: Platform>([Side<P>; 2]);

impl<P: Platform> Pair<P> {
    /// The first `dialling` sides connect, and any other is connected to.
    fn connect(transports: [Transports<P>; 2], dialling: usize) -> Self {
        let addresses = transports.each_ref().map(|it| it.address().clone());
        let side = |transports| Side { transports, recorder: Recorder::default() };
        let mut pair = Self(transports.map(side));
        for (side, address) in pair.0.iter_mut().zip(addresses.into_iter().rev()).take(dialling) {
            let peer = side.endpoints().add(address).unwrap();
            side.endpoints().connect(peer).unwrap();
        }
        let has_path = |side: &Side<P>| {
            side.recorder.table.get(PeerId::first(0)).is_some_and(|it| it.path.is_some())
        };
        pair.until("both have a path", |sides| sides.iter().all(has_path));
        pair
    }

    fn until(&mut self, what: &str, mut is_done: impl FnMut(&mut [Side<P>; 2]) -> bool) {
        let began = Instant::now();
        while !is_done(&mut self.0) {
            assert!(began.elapsed() < PATIENCE, "it never came true that {what}");
            self.0.iter_mut().for_each(|side| _ = side.progress());
        }
    }

    fn send(&mut self, from: usize, frame: &(Head, Vec<u8>)) {
        self.until("there is room", |sides| sides[from].try_send(frame));
    }

    fn expect(&mut self, at: usize, frames: &[(Head, Vec<u8>)]) {
        self.until("all frames arrive", |sides| sides[at].recorder.frames.len() >= frames.len());
        assert!(self.0[at].recorder.frames == frames, "frames were changed or reordered");
    }
}

impl<P: Platform> Drop for Pair<P> {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|side| side.transports.close());
    }
}

fn pattern(number: usize, length: usize) -> Vec<u8> {
    (0..length).map(|at| ((at + number) % 251) as u8).collect()
}

fn frame(number: usize, length: usize) -> (Head, Vec<u8>) {
    (Head { kind: WHOLE, words: [number as u64, !number as u64] }, pattern(number, length))
}

fn frames_arrive_whole_and_in_order(mut pair: Pair<impl Platform>) {
    let longest = pair.0[0].path().costs().frame;
    assert!(longest >= 4096, "one-sided requests need 4 KiB");
    let lengths = (0..300).chain((300..longest).step_by(97)).chain([longest, 0, longest]);
    let frames: Vec<_> = lengths.enumerate().map(|(at, length)| frame(at, length)).collect();
    for frame in &frames {
        (0..2).for_each(|from| pair.send(from, frame));
        assert!(!pair.0[0].path().send(8, |_| None), "a frame without a head was sent");
    }
    (0..2).for_each(|at| pair.expect(at, &frames));
}

fn streamed_bytes_arrive_in_order(mut pair: Pair<impl Platform>) {
    let (bytes, head) = (pattern(1, 3 << 20), Head { kind: STREAMED, words: [4, 5] });
    let (mut sent, mut turn) = (0, 0);
    pair.until("all bytes are taken", |[sender, _]| {
        turn += 1;
        let rest = &bytes[sent..bytes.len().min(sent + turn * 7919 % 300_000 + 1)];
        let in_place =
            (turn % 2 == 0).then(|| sender.path().stream_in_place(head, rest.into(), 9000));
        sent += in_place.flatten().unwrap_or_else(|| {
            sender.path().stream(rest.len(), |into| {
                into.copy_from_slice(&rest[..into.len()]);
                head
            })
        });
        sent == bytes.len()
    });
    pair.send(0, &frame(1, 1));
    pair.expect(1, &[frame(1, 1)]);
    assert!(pair.0[1].recorder.streamed == bytes, "a later frame overtook, or bytes were changed");
}

fn a_peer_that_does_not_read_holds_the_sender_back(mut pair: Pair<impl Platform>) {
    let (mut frames, mut refusals) = (Vec::new(), 0);
    while refusals < 100 {
        let next = frame(frames.len(), 4000);
        match pair.0[0].try_send(&next) {
            true => frames.push(next),
            false => refusals += u32::from(!pair.0[0].progress()),
        }
        assert!(frames.len() < 20_000, "80 MB were taken for a peer that reads nothing");
    }
    frames.push(frame(frames.len(), 4000));
    pair.send(0, &frames[frames.len() - 1]);
    pair.expect(1, &frames);
}

fn what_was_sent_survives_closing(mut pair: Pair<impl Platform>) {
    let frames: Vec<_> = (0..3).map(|number| frame(number, 1000)).collect();
    frames.iter().for_each(|frame| pair.send(0, frame));
    pair.0[0].transports.close();
    let (began, receiver) = (Instant::now(), &mut pair.0[1]);
    while receiver.recorder.loss.is_none() {
        assert!(began.elapsed() < PATIENCE, "the peer's end was never noticed");
        receiver.progress();
    }
    assert!(receiver.recorder.frames == frames);
    assert_eq!(receiver.recorder.loss, Some(ErrorKind::PeerLost));
}

fn losses(pair: &mut Pair<impl Platform>) -> [Option<ErrorKind>; 2] {
    pair.until("both are lost", |sides| sides.iter().all(|side| side.recorder.loss.is_some()));
    for side in &mut pair.0 {
        assert!(!side.try_send(&frame(0, 8)) && side.endpoint().connections == 0);
    }
    pair.0.each_ref().map(|side| side.recorder.loss)
}

fn a_disconnect_reaches_both_sides(mut pair: Pair<impl Platform>) {
    let mut disconnect =
        || pair.0[0].endpoints().disconnect(PeerId::first(0), ErrorKind::Closed.into());
    assert_eq!([disconnect(), disconnect()], [true, false]);
    assert_eq!(losses(&mut pair), [Some(ErrorKind::Closed), Some(ErrorKind::PeerLost)]);
}

fn nothing_follows_a_rejected_frame(mut pair: Pair<impl Platform>) {
    pair.send(0, &frame(0, 8));
    pair.send(0, &(Head { kind: FORBIDDEN, words: [0; 2] }, Vec::new()));
    pair.0[0].try_send(&frame(1, 8));
    assert_eq!(losses(&mut pair), [Some(ErrorKind::PeerLost), Some(ErrorKind::Protocol)]);
    assert!(pair.0[1].recorder.frames == [frame(0, 8)]);
}

/// `open` makes two new workers, which must get the transport with this name.
pub fn check<P: Platform>(name: &str, open: impl Fn() -> [Transports<P>; 2]) {
    let rules = [
        frames_arrive_whole_and_in_order,
        streamed_bytes_arrive_in_order,
        a_peer_that_does_not_read_holds_the_sender_back,
        what_was_sent_survives_closing,
        a_disconnect_reaches_both_sides,
        nothing_follows_a_rejected_frame,
    ];
    for (rule, dialling) in rules.into_iter().flat_map(|rule| [(rule, 1), (rule, 2)]) {
        let pair = Pair::connect(open(), dialling);
        for side in &pair.0 {
            let path = side.transports.describe(side.endpoint());
            assert!(path.starts_with(name), "the path is {path}, and not {name}");
        }
        rule(pair);
    }
}

fn options_for(name: &str) -> Options {
    let list = transport::parse_list(if name == "shm" { "shm,cma,knem" } else { name }).unwrap();
    Options { list, single_copy: true, keepalive: PATIENCE, ..Options::default() }
}

fn a_sleeping_worker_wakes_for_a_frame(mut pair: Pair<Linux>, poller: &Poller) {
    for number in 0..20 {
        let [sender, sleeper] = &mut pair.0;
        while sleeper.transports.arm(false).is_ok() && sleeper.progress() {}
        let began = Instant::now();
        while !sender.try_send(&frame(number, 8)) {
            assert!(began.elapsed() < PATIENCE, "there is no room");
            sender.progress();
        }
        sender.progress();
        poller.sleep(PATIENCE);
        assert!(began.elapsed() < PATIENCE, "the frame woke nobody");
        sleeper.transports.disarm();
        pair.until("it arrives", |[_, sleeper]| sleeper.recorder.frames.len() > number);
    }
}

/// Peers that share no memory share the transport's send buffers.
fn unwritten_bytes_carry_no_earlier_data(mut pair: Pair<Linux>) {
    let earlier: Vec<_> = (0..100).map(|number| frame(number, 4000)).collect();
    earlier.iter().for_each(|frame| pair.send(0, frame));
    pair.expect(1, &earlier);
    let head = Head { kind: STREAMED, words: [4, 5] };
    pair.until("there is room", |[sender, _]| sender.path().stream(4000, |_| head) == 4000);
    pair.until("it arrives", |[_, receiver]| receiver.recorder.streamed.len() == 4000);
    assert!(pair.0[1].recorder.streamed == [0; 4000], "an earlier frame's bytes were sent again");
}

fn check_real(name: &str) {
    let open = |poller: &Arc<Poller>| {
        Transports::open(name, &options_for(name), Level::Off, poller.clone(), helper::spawn)
            .unwrap()
    };
    let pollers = || [Poller::new().unwrap(), Poller::new().unwrap()];
    let open_two = || pollers().each_ref().map(open);
    check(name, open_two);
    let mut pair = Pair::connect(open_two(), 1);
    let (costs, has_rkeys) = (pair.0[0].path().costs(), pair.0[0].path().rkey_domain().is_some());
    assert!(has_rkeys || !costs.has_rkeys, "its costs promise rkeys");
    match costs.shares_memory {
        true => remote_memory::copies_by_address_end_with_the_region(pair),
        false => unwritten_bytes_carry_no_earlier_data(pair),
    }
    if has_rkeys {
        check_remote_memory(open_two);
        remote_memory::an_rkey_grants_only_its_rights(Pair::connect(open_two(), 1));
    }
    let pollers = pollers();
    a_sleeping_worker_wakes_for_a_frame(
        Pair::connect(pollers.each_ref().map(open), 1),
        &pollers[1],
    );
}

#[test]
fn shared_memory_keeps_the_contract() {
    check_real("shm");
}

#[test]
fn each_driver_that_works_here_keeps_the_contract() {
    // libfabric needs a provider that stays on this host, and so has a test of its own.
    let works = |driver: &&transport::Driver| {
        driver.name != "ofi"
            && (driver.survey)(&options_for(driver.name)).iter().any(|row| row.unusable.is_none())
    };
    let names: Vec<_> = DRIVERS.iter().filter(works).map(|driver| driver.name).collect();
    assert!(names.contains(&"tcp"));
    names.into_iter().for_each(check_real);
}

#[test]
#[ignore = "it needs an RDMA port, which the guest has"]
fn verbs_keeps_the_contract() {
    check_real("verbs");
}

#[test]
#[ignore = "it needs the plugin and a provider, which tests/ofi gives it"]
fn ofi_keeps_the_contract() {
    check_real("ofi");
}
