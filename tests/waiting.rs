//! What wakes a wait that has gone to sleep.

mod common;

use common::*;
use std::thread::scope;
use std::time::Duration;
use tagwire::*;

/// Long enough for the other threads to fall asleep.
fn pause() {
    std::thread::sleep(Duration::from_millis(60));
}

#[test]
fn a_message_wakes_its_receiver() {
    on_each(&PATHS, |pair| {
        for length in [8, LARGE] {
            scope(|scope| {
                scope.spawn(|| {
                    pair.receiver
                        .receive(Selector::ANY, &mut vec![0; length], Duration::MAX)
                        .unwrap()
                });
                pause();
                pair.sender.send(pair.to.id(), 1, &pattern(length)).unwrap();
            });
        }
    });
}

#[test]
fn a_new_peer_wakes_a_probe_and_a_lost_one_a_receive() {
    limited(|| {
        let (sender, receiver) = (worker(&[]), worker(&[]));
        scope(|scope| {
            scope.spawn(|| {
                let peer = receiver.probe(Selector::ANY, Duration::MAX).unwrap().unwrap().peer;
                let lost = receiver.receive(Selector::key(2).from(peer), &mut [], Duration::MAX);
                assert_eq!(kind(lost), ErrorKind::PeerLost);
            });
            pause();
            sender.send(sender.connect(receiver.address()).unwrap().id(), 1, &[]).unwrap();
            pause();
            drop(sender);
        });
    });
}

#[test]
fn room_in_a_full_ring_wakes_its_sender() {
    on_each(&[Path::Shm], |pair| {
        for length in [1000, 20_000] {
            let (count, mut buffer) = ((4 << 20) / length, vec![0; length]);
            scope(|scope| {
                let sending = scope.spawn(|| {
                    let message = pattern(length);
                    (0..count).for_each(|_| pair.sender.send(pair.to.id(), 1, &message).unwrap());
                });
                pause();
                assert!(!sending.is_finished());
                for _ in 0..count {
                    pair.receiver.receive(Selector::ANY, &mut buffer, Duration::MAX).unwrap();
                }
            });
        }
    });
}

#[test]
fn a_cancel_from_another_thread_wakes_the_wait() {
    on_each(&[Path::Cma], |pair| {
        let receive = pair.receive(1, vec![0u8]);
        assert!(!receive.wait(Duration::from_millis(30)).unwrap());
        scope(|scope| {
            scope.spawn(|| assert!(receive.wait(Duration::MAX).unwrap()));
            pause();
            receive.cancel().unwrap();
        });
    });
}

#[test]
fn each_of_several_sleepers_is_woken_in_any_order() {
    on_each(&PATHS, |pair| {
        scope(|scope| {
            let receiver = &pair.receiver;
            let mut sleepers =
                [0, 1, 2, 3].map(|key| {
                    Some(scope.spawn(move || {
                        receiver.receive(Selector::key(key), &mut [], Duration::MAX)
                    }))
                });
            for key in [2, 0, 3, 1] {
                pause();
                pair.sender.send(pair.to.id(), key as u64, &[]).unwrap();
                // This thread may do the work, and the sleeper must still hear of it.
                if key % 2 == 1 {
                    receiver.progress().unwrap();
                }
                sleepers[key].take().unwrap().join().unwrap().unwrap();
            }
        });
    });
}

#[test]
fn a_condition_that_holds_only_once_ends_a_wait() {
    limited(|| {
        let context = Context::new(Settings::default());
        for nth in 0..8 {
            // SAFETY: one thread uses it.
            let worker = unsafe { raw::Worker::new(&context, Default::default()) }.unwrap();
            let (began, mut late_calls) = (std::time::Instant::now(), 0);
            let met = std::thread::scope(|scope| {
                scope.spawn(|| {
                    for _ in 0..30 {
                        std::thread::sleep(Duration::from_millis(2));
                        worker.wake();
                    }
                });
                worker.wait(2_000_000_000, || {
                    late_calls += u32::from(began.elapsed() > Duration::from_millis(20));
                    late_calls == nth + 1
                })
            });
            assert!(met.unwrap() || late_calls <= nth, "call {nth} was overlooked");
        }
    });
}
