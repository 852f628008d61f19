//! Order, masks, probes, synchronous sends and cancelling.

mod common;

use common::*;
use std::time::Duration;
use tagwire::*;

#[test]
fn messages_of_every_protocol_keep_their_order() {
    on_each(&PATHS, |pair| {
        let lengths: Vec<_> = (0..24).map(|number| LENGTHS[number * 3 % 4] - number % 8).collect();
        for expected in [true, false] {
            let post = || -> Vec<_> {
                let selector = |number| [Selector::key(1), Selector::ANY][number % 2usize];
                (0..24)
                    .map(|number| pair.receiver.start_receive(selector(number), vec![0u8; LARGE]))
                    .collect()
            };
            let early = expected.then(post);
            for (number, &length) in lengths.iter().enumerate() {
                pair.send(1, vec![number as u8; length]);
            }
            pair.settle();
            for (number, receive) in early.unwrap_or_else(post).into_iter().enumerate() {
                let Completion { data, result, .. } = pair.finish(receive);
                assert!(data[..result.unwrap().length] == vec![number as u8; lengths[number]]);
            }
        }
    });
}

#[test]
fn masks_and_sources_choose_the_message() {
    on_each(&[Path::Cma], |pair| {
        let other = worker(&[]);
        let (to, from) =
            (other.connect(pair.receiver.address()), pair.receiver.connect(other.address()));
        let (to, from) = (to.unwrap(), from.unwrap());
        for (high, low) in [(1, 0x11), (2, 0x12), (2, 0x21), (1, 0x22)] {
            pair.sender.send(pair.to.id(), Key::new(high, low), &[]).unwrap();
        }
        pair.settle();
        other.send(to.id(), Key::new(3, 0x33), &[]).unwrap();
        for (selector, low, peer) in [
            (Selector::ANY.from(from.id()), 0x33, &from),
            (Selector::key(0x20).masked(Key::new(0, 0xf0)), 0x21, &pair.from),
            (Selector::key(Key::new(2, 0)).masked(Key::new(!0, 0)), 0x12, &pair.from),
            (Selector::key(Key::new(1, 0x22)), 0x22, &pair.from),
            (Selector::ANY, 0x11, &pair.from),
        ] {
            let envelope = pair.receiver.receive(selector, &mut [], LIMIT).unwrap();
            assert_eq!((envelope.key.low, envelope.peer), (low, peer.id()));
        }
    });
}

#[test]
fn a_probe_leaves_the_message_and_a_matched_probe_takes_it() {
    on_each(&PATHS, |pair| {
        for length in LENGTHS {
            let probe = || pair.receiver.probe(Selector::ANY, Duration::ZERO).unwrap();
            assert_eq!(probe(), None);
            let send = pair.send(1, pattern(length));
            pair.settle();
            let envelope = Envelope::new(1.into(), pair.from.id(), length);
            assert_eq!([probe(), probe()], [Some(envelope); 2]);
            let message = pair.receiver.claim(Selector::ANY, LIMIT).unwrap().unwrap();
            assert_eq!((message.envelope(), probe()), (envelope, None));
            assert!(pair.finish(message.start_receive(vec![0u8; length])).data == pattern(length));
            pair.finish(send).result.unwrap();
        }
    });
}

#[test]
fn a_synchronous_send_completes_only_when_matched() {
    on_each(&PATHS, |pair| {
        for length in LENGTHS {
            let send = pair.sender.start_send_synchronous(pair.to.id(), 1, pattern(length));
            pair.settle();
            assert!(!send.test().unwrap() && !send.wait(Duration::from_millis(1)).unwrap());
            assert!(pair.finish(pair.receive(1, vec![0u8; length])).data == pattern(length));
            pair.finish(send).result.unwrap();
        }
    });
}

#[test]
fn blocking_calls_meet_across_threads() {
    on_each(&PATHS, |pair| {
        let (selector, mut buffer) = (Selector::key(1).from(pair.from.id()), vec![0; LARGE]);
        let nothing = pair.receiver.receive(selector, &mut buffer, Duration::from_millis(1));
        assert_eq!(kind(nothing), ErrorKind::TimedOut);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for message in LENGTHS.map(pattern) {
                    pair.sender.send(pair.to.id(), 1, &message).unwrap();
                    pair.sender.send_synchronous(pair.to.id(), 1, &message).unwrap();
                }
            });
            for length in LENGTHS {
                let envelope = pair.receiver.receive(selector, &mut buffer, Duration::MAX).unwrap();
                assert!(buffer[..envelope.length] == pattern(length));
                let cut = pair.receiver.receive(selector, &mut buffer[..4], Duration::MAX);
                assert_eq!(kind(cut), ErrorKind::Truncated);
            }
        });
    });
}

#[test]
fn a_cancelled_receive_takes_no_message() {
    on_each(&PATHS, |pair| {
        let [first, second] = [(); 2].map(|()| pair.receive(1, vec![0u8]));
        first.cancel().unwrap();
        pair.send(1, vec![7u8]);
        pair.settle();
        second.cancel().unwrap();
        let (first, second) = (pair.finish(first), pair.finish(second));
        assert_eq!((first.data, kind(first.result)), (vec![0], ErrorKind::Cancelled));
        assert_eq!((second.data, second.result.unwrap().length), (vec![7], 1));
    });
}

#[test]
fn a_send_can_be_cancelled_until_it_is_matched() {
    on_each(&PATHS, |pair| {
        for length in LENGTHS {
            let start = || pair.sender.start_send_synchronous(pair.to.id(), 1, pattern(length));
            let send = start();
            send.cancel().unwrap();
            assert_eq!(kind(pair.finish(send).result), ErrorKind::Cancelled);
            assert_eq!(pair.receiver.probe(Selector::ANY, Duration::ZERO), Ok(None));
            let (receive, send) = (pair.receive(1, vec![0u8; length]), start());
            send.cancel().unwrap();
            pair.finish(send).result.unwrap();
            assert!(pair.finish(receive).data == pattern(length));
        }
    });
}

#[test]
fn a_send_behind_a_full_ring_is_cancelled_without_its_peer() {
    on_each(&[Path::Shm], |pair| {
        let mut sends = (0..100_000).map(|_| pair.send(1, vec![0u8; 1000]));
        let waiting = sends.find(|send| !send.is_complete()).unwrap();
        waiting.cancel().unwrap();
        assert_eq!(kind(waiting.finish().unwrap().result), ErrorKind::Cancelled);
        pair.settle();
    });
}

#[test]
fn cancelling_a_send_to_oneself_is_decided_at_once() {
    on_each(&[Path::Own], |pair| {
        for length in LENGTHS {
            let send = pair.sender.start_send_synchronous(pair.to.id(), 1, pattern(length));
            send.cancel().unwrap();
            assert!(send.is_complete());
            assert_eq!(kind(pair.finish(send).result), ErrorKind::Cancelled);
        }
    });
}
