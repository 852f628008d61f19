//! Orders that would make deep queues quadratic, and so run past the time limit.

mod common;

use common::*;
use tagwire::{ErrorKind, Key, Selector};

const DEPTH: usize = 150_000;

#[test]
fn a_wildcard_does_not_share_a_chain_with_exact_zeros() {
    on_each(&[Path::Own], |pair| {
        let post = |selector| pair.receiver.start_receive(selector, Vec::<u8>::new());
        let zeros: Vec<_> = (0..DEPTH).map(|_| post(Selector::key(0))).collect();
        let fives: Vec<_> = (0..DEPTH).map(|_| post(Selector::key(5))).collect();
        let wildcard = post(Selector::key(Key::new(1, 0)).masked(Key::new(!0, 0)));
        for five in fives {
            pair.sender.send(pair.to.id(), 5, &[]).unwrap();
            pair.finish(five).result.unwrap();
        }
        assert!(!wildcard.is_complete() && !zeros.iter().any(|zero| zero.is_complete()));
    });
}

#[test]
fn sends_with_one_key_are_cancelled_newest_first() {
    on_each(&[Path::Shm], |pair| {
        let send = |_| pair.sender.start_send_synchronous(pair.to.id(), 1, Vec::<u8>::new());
        let sends: Vec<_> = (0..2 * DEPTH).map(send).collect();
        while pair.sender.progress().unwrap() | pair.receiver.progress().unwrap() {}
        for send in sends.into_iter().rev() {
            send.cancel().unwrap();
            assert_eq!(kind(pair.finish(send).result), ErrorKind::Cancelled);
        }
        assert_eq!(pair.receiver.counters().unwrap().unexpected_bytes, 0);
    });
}
