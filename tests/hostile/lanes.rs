//! A real worker, and an impostor whose connection has several lanes.
//!
//! Parts of one true stream come in any order, on any lane and any number of times. Unless a forged
//! segment is among them, every message of that stream must arrive as it was sent.

use super::impostor::{self, dial, frame_bytes, take_turn, until, worker};
use super::scene::{Length, actions};
use arbitrary::Arbitrary;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use tagwire::internals::address::Address;
use tagwire::internals::lanes::{SEGMENTS_FOLLOW, STRIPED, SegmentHeader};
use tagwire::internals::{Head, frame};
use tagwire::{Request, Selector, Worker};
use zerocopy::IntoBytes;

const LENGTHS: [usize; 6] = [0, 5000, 1, 16_000, 300, 9000];
/// The worker takes fewer, so the last ones are turned away.
const MOST_LANES: usize = 10;

#[derive(Arbitrary, Debug)]
enum Action {
    Open {
        number: u8,
        is_striped: bool,
    },
    /// The first lane stays open.
    Close {
        lane: u8,
        tells: bool,
    },
    Part {
        lane: u8,
        start: u16,
        length: u16,
    },
    Send(Length),
    Listen,
    Forge {
        lane: u8,
        position: Number,
        length: Number,
        retired: Number,
        bytes: Vec<u8>,
    },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Number {
    Small(u8),
    Medium(u16),
    Negative(u8),
    Any(u64),
}

impl Number {
    fn get(self) -> u64 {
        match self {
            Self::Small(number) => number.into(),
            Self::Medium(number) => number.into(),
            Self::Negative(number) => !u64::from(number),
            Self::Any(number) => number,
        }
    }
}

fn message(index: usize) -> Vec<u8> {
    (0..LENGTHS[index]).map(|at| (index + at % 251) as u8).collect()
}

fn segment(position: u64, length: u32, retired: u32, bytes: &[u8]) -> Vec<u8> {
    let header =
        SegmentHeader { position: position.into(), length: length.into(), retired: retired.into() };
    [header.as_bytes(), bytes].concat()
}

/// Writes all the bytes, unless the worker has hung up.
fn write(victim: &Worker, mut socket: &TcpStream, mut bytes: &[u8]) {
    until(victim, || {
        match socket.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => bytes = &[],
        }
        bytes.is_empty().then_some(())
    });
}

pub fn play(input: &[u8]) {
    // Half of the inputs forge nothing, so that their messages are checked.
    let Some((&may_forge, input)) = input.split_first() else { return };
    let (victim, port) = (worker("tcp"), TcpListener::bind("127.0.0.1:0").unwrap());
    let to = Address::decode(victim.address()).unwrap();
    let own = impostor::address(&to, 0, &port);
    let mut lanes = vec![(0, dial(own.identity, &to, 0, &victim))];
    let peer = victim.connect(&own.encode()).unwrap();
    until(&victim, || peer.path().unwrap().starts_with("tcp").then_some(()));

    let head = |index| Head { kind: frame::EAGER, words: [0, index as u64] };
    let stream: Vec<_> =
        (0..LENGTHS.len()).flat_map(|it| frame_bytes(head(it), &message(it), 0)).collect();
    let part = |start: usize, length: usize| {
        let bytes = &stream[start..stream.len().min(start + length)];
        segment(1 + start as u64, bytes.len() as u32, 0, bytes)
    };
    let receive =
        |(key, length)| victim.start_receive(Selector::key(key).from(peer.id()), vec![0; length]);
    let receives: Vec<_> = (0u64..).zip(LENGTHS).map(receive).collect();
    write(&victim, &lanes[0].1, &frame_bytes(head(0), &[], SEGMENTS_FOLLOW));

    let (mut sends, mut is_true, mut given_up) = (Vec::new(), true, Vec::new());
    for action in actions(input) {
        let count = lanes.len();
        let pick = |lane: u8| usize::from(lane) % count;
        match action {
            // A true peer uses no number twice.
            Action::Open { number, is_striped }
                if count < MOST_LANES && !given_up.contains(&(1 + u32::from(number))) =>
            {
                let number = 1 + u32::from(number);
                let lane = number | if is_striped { STRIPED } else { 0 };
                lanes.push((number, dial(own.identity, &to, lane, &victim)));
            }
            Action::Close { lane, tells } if pick(lane) > 0 => {
                let (number, _) = lanes.remove(pick(lane));
                given_up.push(number);
                if tells {
                    write(&victim, &lanes[0].1, &segment(0, 0, number + 1, &[]));
                }
            }
            Action::Part { lane, start, length } => {
                let bytes = part(usize::from(start) % stream.len(), length.into());
                write(&victim, &lanes[pick(lane)].1, &bytes);
            }
            Action::Send(length) => {
                sends.push(victim.start_send(peer.id(), 0, vec![0; length.get()]))
            }
            Action::Listen => {
                lanes.iter().for_each(|(_, socket)| _ = (&*socket).read(&mut [0; 1 << 16]))
            }
            Action::Forge { lane, position, length, retired, bytes } if may_forge % 2 == 1 => {
                is_true = false;
                let bytes =
                    segment(position.get(), length.get() as u32, retired.get() as u32, &bytes);
                write(&victim, &lanes[pick(lane)].1, &bytes);
            }
            _ => {}
        }
        take_turn(&victim);
    }

    write(&victim, &lanes[0].1, &part(0, stream.len()));
    if is_true {
        until(&victim, || receives.iter().all(Request::is_complete).then_some(()));
    }
    take_turn(&victim);
    drop(lanes);
    until(&victim, || receives.iter().chain(&sends).all(Request::is_complete).then_some(()));
    for (index, receive) in receives.into_iter().enumerate().filter(|_| is_true) {
        let completion = receive.finish().unwrap();
        completion.result.unwrap();
        assert!(completion.data == message(index), "message {index} has changed");
    }
}
