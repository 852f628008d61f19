//! Every layout into every other, on every path and protocol.

mod common;

use common::*;
use tagwire::*;

trait Sample: Layout {
    fn holding(bytes: Vec<u8>) -> Self;
    fn contents(self) -> Vec<u8>;
}

impl Sample for Vec<u8> {
    fn holding(bytes: Vec<u8>) -> Self {
        bytes
    }

    fn contents(self) -> Vec<u8> {
        self
    }
}

impl Sample for Vec<Vec<u8>> {
    fn holding(bytes: Vec<u8>) -> Self {
        let (front, back) = bytes.split_at(bytes.len() / 3);
        front.chunks(701).chain([&[][..], back]).map(Vec::from).collect()
    }

    fn contents(self) -> Vec<u8> {
        self.concat()
    }
}

const GAP: u8 = 0xee;

fn block_of(length: usize) -> usize {
    [24, 8, 3].into_iter().find(|block| length.is_multiple_of(*block)).unwrap_or(1)
}

/// Every other block of the vector.
impl Sample for Strided {
    fn holding(bytes: Vec<u8>) -> Self {
        let block = block_of(bytes.len());
        let mut spread = vec![GAP; 2 * bytes.len()];
        for (place, part) in spread.chunks_mut(2 * block).zip(bytes.chunks(block)) {
            place[block..].copy_from_slice(part);
        }
        let rows = Dimension { count: (bytes.len() / block) as u64, stride: 2 * block as i64 };
        Strided::new(spread, block, block, &[rows]).unwrap()
    }

    fn contents(self) -> Vec<u8> {
        let (block, mut bytes) = (block_of(self.bytes().len() / 2), Vec::new());
        for place in self.bytes().chunks(2 * block) {
            assert!(place[..block].iter().all(|&byte| byte == GAP));
            bytes.extend_from_slice(&place[block..]);
        }
        bytes
    }
}

impl Sample for Packed<Tape> {
    fn holding(bytes: Vec<u8>) -> Self {
        tape(bytes, usize::MAX)
    }

    fn contents(self) -> Vec<u8> {
        self.packer.bytes
    }
}

/// Once with the receive posted first, and once with the message there first.
fn transfer<S: Sample, R: Sample>(pair: &Pair, message: &[u8], room: usize) {
    let case = format!("{} bytes into {room}, {}", message.len(), std::any::type_name::<(S, R)>());
    for expected in [true, false] {
        let post = || pair.receive(1, R::holding(vec![0; room]));
        let early = expected.then(post);
        let send = pair.send(1, S::holding(message.to_vec()));
        pair.settle();
        let Completion { data, result, .. } = pair.finish(early.unwrap_or_else(post));
        let wanted =
            if room < message.len() { Err(ErrorKind::Truncated) } else { Ok(message.len()) };
        assert_eq!(
            result.map(|found| found.length).map_err(|error| error.kind()),
            wanted,
            "{case}"
        );
        let mut bytes = message.to_vec();
        bytes.resize(room, 0);
        assert!(data.contents() == bytes, "{case}");
        assert_eq!(pair.finish(send).result.unwrap().length, message.len(), "{case}");
    }
}

fn every_pairing(pair: &Pair, length: usize, room: usize) {
    fn from<S: Sample>(pair: &Pair, message: &[u8], room: usize) {
        transfer::<S, Vec<u8>>(pair, message, room);
        transfer::<S, Vec<Vec<u8>>>(pair, message, room);
        transfer::<S, Strided>(pair, message, room);
        transfer::<S, Packed<Tape>>(pair, message, room);
    }
    let message = pattern(length);
    from::<Vec<u8>>(pair, &message, room);
    from::<Vec<Vec<u8>>>(pair, &message, room);
    from::<Strided>(pair, &message, room);
    from::<Packed<Tape>>(pair, &message, room);
}

#[test]
fn every_pairing_arrives_whole() {
    on_each(&PATHS, |pair| {
        for length in [0, 1, 24, 33, 1000, 4097, 20_000, 100_008, LARGE + 8] {
            every_pairing(&pair, length, length);
        }
    });
}

#[test]
fn lengths_around_each_power_of_two_arrive_whole() {
    on_each(&PATHS, |pair| {
        for power in 3..=20 {
            for length in [-8, -1, 0, 1].map(|step| ((1i64 << power) + step) as usize) {
                transfer::<Vec<u8>, Vec<u8>>(&pair, &pattern(length), length + 5);
            }
        }
    });
}

#[test]
fn a_short_buffer_holds_the_start() {
    on_each(&PATHS, |pair| {
        for length in LENGTHS {
            every_pairing(&pair, length, length / 2);
            transfer::<Vec<u8>, Vec<u8>>(&pair, &pattern(length), length - 1);
            transfer::<Vec<u8>, Vec<u8>>(&pair, &pattern(length), 0);
        }
    });
}

#[test]
fn strides_are_kept_within_their_vector() {
    let make = |start, block, levels: &[(u64, i64)]| {
        let levels: Vec<_> =
            levels.iter().map(|&(count, stride)| Dimension { count, stride }).collect();
        Strided::new(vec![0; 100], start, block, &levels)
    };
    assert!(make(0, 10, &[(4, 30)]).is_ok() && make(90, 10, &[(4, -30)]).is_ok());
    assert!(make(500, 10, &[(0, 30)]).is_ok());
    for refused in [
        make(1, 10, &[(4, 30)]),
        make(89, 10, &[(4, -30)]),
        make(0, 1, &[(2, 60), (2, 40)]),
        make(usize::MAX, 2, &[]),
        make(0, 1, &[(5, 1 << 62)]),
        make(0, 1, &[(u64::MAX, i64::MIN); 4]),
        make(0, 1, &[(u64::MAX, 0)]),
        make(0, 1, &[(1, 1); 5]),
    ] {
        assert_eq!(kind(refused), ErrorKind::InvalidArgument);
    }
}

#[test]
fn strides_may_overlap_and_run_backwards() {
    on_each(&PATHS, |pair| {
        let strided = |bytes, start, stride| {
            Strided::new(bytes, start, 2, &[Dimension { count: 3, stride }]).unwrap()
        };
        pair.send(1, strided(vec![1, 2, 3, 4], 2, -1));
        let received = pair.finish(pair.receive(1, strided(vec![0; 4], 0, 1)));
        assert_eq!(received.data.into_bytes(), [3, 2, 1, 2]);
    });
}

#[test]
fn a_failure_to_pack_leaves_no_request_hanging() {
    on_each(&PATHS, |pair| {
        for length in LENGTHS {
            let receive = pair.receive(1, vec![0u8; length]);
            let send = pair.send(1, tape(pattern(length), length / 2));
            assert_eq!(kind(pair.finish(send).result), ErrorKind::Packing);
            assert_eq!(kind(pair.finish(receive).result), ErrorKind::Packing, "{length} bytes");
        }
    });
}

#[test]
fn a_failure_to_unpack_ends_both_requests() {
    on_each(&PATHS, |pair| {
        for length in LENGTHS {
            let receive = pair.receive(1, tape(vec![0; length], length / 2));
            let send = pair.sender.start_send_synchronous(pair.to.id(), 1, pattern(length));
            assert_eq!(kind(pair.finish(receive).result), ErrorKind::Packing);
            pair.finish(send);
            transfer::<Vec<u8>, Vec<u8>>(&pair, &pattern(length), length);
        }
    });
}
