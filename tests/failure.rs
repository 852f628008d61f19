//! Lost peers and stale endpoints.

mod common;

use common::*;
use std::time::Duration;
use tagwire::*;

#[test]
fn a_dropped_worker_fails_only_its_own_requests() {
    on_each(&[Path::Shm, Path::Cma], |Pair { sender, receiver, to, from }| {
        let other = worker(&[]);
        let other_id = receiver.connect(other.address()).unwrap();
        let post = |selector| receiver.start_receive(selector, vec![0u8; 8]);
        let doomed = [
            post(Selector::key(9).from(from.id())),
            receiver.start_send(from.id(), 9, pattern(LARGE)),
            receiver.start_send_synchronous(from.id(), 9, pattern(8)),
        ];
        let spared = [post(Selector::key(9).from(other_id.id())), post(Selector::key(9))];
        for length in [8, 1000, 20_000] {
            sender.send(to.id(), 1, &pattern(length)).unwrap();
        }
        sender.start_send(to.id(), 2, pattern(LARGE));
        drop(sender);

        for request in doomed {
            assert_eq!(kind(request.finish().unwrap().result), ErrorKind::PeerLost);
        }
        assert_eq!(kind(from.path()), ErrorKind::PeerLost);
        assert_eq!(kind(receiver.send(from.id(), 1, &[])), ErrorKind::PeerLost);
        let mut buffer = vec![0; LARGE];
        for length in [8, 1000, 20_000] {
            let envelope = receiver.receive(Selector::key(1).from(from.id()), &mut buffer, LIMIT);
            assert!(buffer[..envelope.unwrap().length] == pattern(length));
        }
        for key in [1, 2] {
            let gone = receiver.receive(Selector::key(key).from(from.id()), &mut buffer, LIMIT);
            assert_eq!(kind(gone), ErrorKind::PeerLost);
        }
        let endpoint = other.connect(receiver.address()).unwrap();
        for request in spared {
            assert!(!request.is_complete());
            other.send(endpoint.id(), 9, &[]).unwrap();
            assert_eq!(request.finish().unwrap().result.unwrap().peer, other_id.id());
        }
    });
}

#[test]
fn a_first_message_outlives_its_sender() {
    limited(|| {
        let (sender, receiver) = (worker(&[]), worker(&[]));
        sender.send(sender.connect(receiver.address()).unwrap().id(), 1, b"bye").unwrap();
        drop(sender);
        let mut buffer = [0; 3];
        receiver.receive(Selector::ANY, &mut buffer, Duration::MAX).unwrap();
        assert_eq!(&buffer, b"bye");
    });
}

#[test]
fn a_stale_id_is_refused_even_after_a_new_peer_came() {
    on_each(&[Path::Cma], |Pair { sender, receiver, to, from }| {
        let stale = to.id();
        drop(receiver);
        assert_eq!(kind(from.path()), ErrorKind::InvalidArgument);
        drive(&[&sender], || to.path().is_err());
        drop(to);
        drive(&[&sender], || kind(sender.send(stale, 1, &[])) == ErrorKind::InvalidArgument);

        let newcomer = worker(&[]);
        let endpoint = sender.connect(newcomer.address()).unwrap();
        sender.send(endpoint.id(), 1, &[]).unwrap();
        for id in [stale, PeerId::from_bits(u64::MAX).unwrap()] {
            let selector = Selector::ANY.from(id);
            assert_eq!(kind(sender.send(id, 1, &[])), ErrorKind::InvalidArgument);
            assert_eq!(kind(sender.receive(selector, &mut [], LIMIT)), ErrorKind::InvalidArgument);
            assert_eq!(kind(sender.probe(selector, LIMIT)), ErrorKind::InvalidArgument);
            let Completion { data, result, .. } =
                sender.start_send(id, 1, vec![5u8]).finish().unwrap();
            assert_eq!((data, kind(result)), (vec![5], ErrorKind::InvalidArgument));
        }
    });
}

#[test]
fn errors_name_the_peer() {
    let named = Context::new(Settings::default()).named_worker("rank 7").unwrap();
    let loner = worker(&[("transports", "self")]);
    let error = loner.connect(named.address()).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unreachable && error.to_string().contains("rank 7"),
        "{error}"
    );
    assert_eq!(kind(loner.connect(&named.address()[..9])), ErrorKind::InvalidArgument);
}

#[test]
fn a_send_that_was_moved_whole_succeeds_though_its_receiver_leaves_at_once() {
    limited(|| {
        for pieces in 60..68 {
            let pair = Pair::new(Path::Shm, &[]);
            let receive = pair.receive(1, vec![0u8; pieces << 14]);
            let send = pair.send(1, pattern(pieces << 14));
            while !receive.is_complete() {
                pair.sender.progress().unwrap();
                while pair.receiver.progress().unwrap() {}
            }
            drop((receive, pair.receiver));
            std::thread::sleep(std::time::Duration::from_millis(20));
            send.finish().unwrap().result.unwrap();
        }
    });
}

#[test]
fn the_last_of_many_departed_senders_is_heard() {
    limited(|| {
        let receiver = worker(&[]);
        let send_and_leave = |key: u64| {
            let sender = worker(&[]);
            sender.send(sender.connect(receiver.address()).unwrap().id(), key, b"word").unwrap();
            sender.address().to_vec()
        };
        let addresses: Vec<_> = (0..150).map(send_and_leave).collect();
        let last = receiver.connect(&addresses[149]).unwrap();
        let got = receiver.receive(tagwire::Selector::key(149).from(last.id()), &mut [0; 4], LIMIT);
        assert_eq!(got.unwrap().length, 4);
    });
}
