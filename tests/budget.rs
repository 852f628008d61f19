//! The bound on unexpected messages.

mod common;

use common::*;

#[test]
fn a_flood_is_throttled_until_it_is_received() {
    const COUNT: u64 = 4000;
    const LENGTH: usize = 4000;
    limited(|| {
        for path in PATHS {
            let pair = Pair::new(path, &[("unexpected_budget", "256KiB")]);
            let held = || pair.receiver.counters().unwrap().unexpected_bytes;
            let receive = |key| {
                let data = pair.finish(pair.receive(key, vec![0u8; LENGTH])).data;
                assert!(data == [key as u8; LENGTH]);
            };
            let mut sends: Vec<_> =
                (0..COUNT).map(|key| pair.send(key, vec![key as u8; LENGTH])).collect();
            pair.settle();
            // The budget, what was sent before the throttle was heard, and the envelopes.
            // Over TCP, that includes what the two sockets hold.
            let most = if path == Path::Tcp { 12 << 20 } else { 3 << 20 };
            assert!((256 << 10..most).contains(&held()), "{} bytes are held", held());

            let last = sends.pop().unwrap();
            assert!(sends[0].is_complete() && !last.is_complete());
            receive(COUNT - 1);
            pair.finish(last).result.unwrap();
            assert!(!sends.last().unwrap().is_complete());

            (0..COUNT - 1).for_each(receive);
            assert!(sends.into_iter().all(|send| pair.finish(send).result.is_ok()));
            pair.settle();
            assert_eq!(held(), 0);
            pair.finish(pair.send(0, vec![0u8; LENGTH])).result.unwrap();
        }
    });
}

#[test]
fn blocking_sends_end_where_the_receiver_waits_for_what_comes_after_them() {
    const LAST: u64 = 1 << 40;
    // Empty messages, short ones, and those that are eager only where there is room.
    for (count, length) in [(20_000, 0), (3000, 1000), (40, 60_000)] {
        limited(move || {
            for path in [Path::Cma, Path::Tcp] {
                let pair = Pair::new(path, &[("unexpected_budget", "1MiB")]);
                let message = |key: u64| vec![key as u8; length];
                std::thread::scope(|scope| {
                    scope.spawn(|| {
                        for key in (0..count).chain([LAST]) {
                            pair.send(key, message(key)).finish().unwrap().result.unwrap();
                        }
                    });
                    for key in [LAST].into_iter().chain(0..count) {
                        assert!(
                            pair.receive(key, vec![9; length]).finish().unwrap().data
                                == message(key)
                        );
                    }
                });
            }
        });
    }
}

#[test]
fn a_buffered_message_is_received_while_its_sender_computes() {
    limited(|| {
        let pair = Pair::new(Path::Cma, &[]);
        // Only the first few find room to leave at once.
        let sends: Vec<_> = (0..16).map(|key| pair.send(key, pattern(200_000))).collect();
        pair.receiver
            .probe(tagwire::Selector::key(99), std::time::Duration::from_millis(100))
            .unwrap();
        for key in 0..16 {
            assert!(pair.receive(key, vec![0; 200_000]).finish().unwrap().data == pattern(200_000));
        }
        assert!(sends.into_iter().all(|send| pair.finish(send).result.is_ok()));
    });
}

#[test]
fn a_sender_hears_of_a_throttle_at_first_contact() {
    limited(|| {
        let [sender, receiver] = [(); 2].map(|()| worker(&[("unexpected_budget", "64KiB")]));
        let to = sender.connect(receiver.address()).unwrap();
        drop(sender.start_send(to.id(), 1, vec![0u8; 8]));
        receiver.probe(tagwire::Selector::key(1), LIMIT).unwrap().unwrap();
        // The receiver keeps up, so the sender has no other reason to make progress.
        let is_held = (0..2000).any(|_| {
            let send = sender.start_send(to.id(), 1, vec![0u8; 4000]);
            (0..4).for_each(|_| _ = receiver.progress().unwrap());
            !send.is_complete()
        });
        assert!(is_held && receiver.counters().unwrap().unexpected_bytes < 1 << 20);
    });
}
