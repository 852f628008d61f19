//! Who moves a large message.

mod common;

use common::*;
use std::time::Duration;
use tagwire::*;

const LENGTH: usize = 8 << 20;

fn each_policy(test: fn(Pair)) {
    limited(move || {
        for policy in ["auto", "always"] {
            test(Pair::new(Path::Cma, &[("single_copy", policy)]));
        }
    });
}

#[test]
fn both_sides_copy_one_message() {
    limited(|| {
        let pair = Pair::new(Path::Cma, &[("single_copy", "always")]);
        let copied = || {
            [
                pair.sender.counters().unwrap().bytes_written,
                pair.receiver.counters().unwrap().bytes_read,
            ]
        };
        let message = pattern(LENGTH);
        let shared = (0..50).any(|_| {
            let before = copied();
            let (receive, send) =
                (pair.receive(1, vec![0u8; LENGTH]), pair.send(1, message.clone()));
            assert!(pair.finish(receive).data == message);
            pair.finish(send).result.unwrap();
            let [written, read] = [0, 1].map(|side| copied()[side] - before[side]);
            assert_eq!(written + read, LENGTH as u64);
            written > 0 && read > 0
        });
        assert!(shared);
    });
}

#[test]
fn without_cma_it_is_streamed() {
    on_each(&[Path::Shm], |pair| {
        pair.send(1, pattern(LENGTH));
        assert!(pair.finish(pair.receive(1, vec![0u8; LENGTH])).data == pattern(LENGTH));
        assert_eq!(pair.sender.counters().unwrap().bytes_streamed, LENGTH as u64);
    });
}

#[test]
fn the_receiver_finishes_alone() {
    each_policy(|pair| {
        let (send, mut buffer) = (pair.send(1, pattern(LENGTH)), vec![0; LENGTH]);
        pair.receiver.receive(Selector::ANY, &mut buffer, Duration::MAX).unwrap();
        assert!(buffer == pattern(LENGTH));
        send.finish().unwrap().result.unwrap();
    });
}

#[test]
fn the_sender_finishes_alone_once_it_has_the_answer() {
    each_policy(|pair| {
        let send = pair.send(1, pattern(LENGTH));
        pair.receiver.probe(Selector::ANY, Duration::MAX).unwrap();
        let receive = pair.receive(1, vec![0u8; LENGTH]);
        let mut sent = send.finish().unwrap();
        sent.result.unwrap();
        sent.data.fill(0);
        assert!(receive.finish().unwrap().data == pattern(LENGTH));
    });
}
