//! Listeners, clients, and closing connections.

mod common;

use common::*;
use std::time::Duration;
use tagwire::*;

const NOW: Duration = Duration::ZERO;

struct Site {
    transport: &'static str,
    server: Worker,
    client: Worker,
    listener: Listener,
}

fn worker_with(transport: &str) -> Worker {
    let transports = if transport == "shm" { "shm,tcp" } else { "tcp" };
    worker(&[("transports", transports), ("devices", "lo")])
}

fn on_both(secret: &'static [u8], test: impl Fn(Site) + Send + 'static) {
    limited(move || {
        for transport in ["shm", "tcp"] {
            println!("on {transport}");
            let (server, client) = (worker_with(transport), worker_with(transport));
            let listener = server.listen("127.0.0.1:0", secret).unwrap();
            test(Site { transport, server, client, listener });
        }
    });
}

impl Site {
    fn call(&self, introduction: Introduction) -> Endpoint {
        self.client.call(&self.listener.address().to_string(), introduction).unwrap()
    }

    fn request(&self) -> ConnectionRequest {
        let mut request = None;
        drive(&[&self.client, &self.server], || {
            request = self.listener.next(NOW).unwrap();
            request.is_some()
        });
        request.unwrap()
    }

    fn accept(&self, onto: &Worker, to: Endpoint, request: ConnectionRequest) -> Pair {
        let from = onto.accept(request).unwrap();
        let pair = Pair { sender: self.client.clone(), receiver: onto.clone(), to, from };
        pair.drive(|| pair.to.wait_accepted(NOW).unwrap());
        pair.settle();
        pair
    }

    fn pair(&self) -> Pair {
        self.accept(&self.server, self.call(Introduction::default()), self.request())
    }

    fn refusal(&self, endpoint: &Endpoint) -> Error {
        attended(&self.server, || endpoint.wait_accepted(LIMIT)).unwrap_err()
    }
}

fn exchange(pair: &Pair) {
    for length in LENGTHS {
        let send = pair.send(1, pattern(length));
        assert!(pair.finish(pair.receive(1, vec![0u8; length])).data == pattern(length));
        pair.finish(send).result.unwrap();
    }
}

#[test]
fn the_server_sees_the_client_and_shares_memory_where_it_may() {
    on_both(b"", |site| {
        assert!(site.listener.next(NOW).unwrap().is_none());
        let to = site.call(Introduction::new(u64::MAX - 5, b"hello"));
        let request = site.request();
        assert_eq!((request.client_id(), request.data()), (u64::MAX - 5, &b"hello"[..]));
        assert!(request.client_address().ip().is_loopback());
        assert_ne!(request.client_address(), site.listener.address());
        assert!(!to.wait_accepted(NOW).unwrap());
        let pair = site.accept(&site.server, to, request);
        exchange(&pair);
        for path in [pair.to.path().unwrap(), pair.from.path().unwrap()] {
            assert!(path.starts_with(site.transport), "{path}");
        }
    });
}

#[test]
fn another_worker_accepts() {
    on_both(b"", |site| {
        let other = worker_with(site.transport);
        exchange(&site.accept(&other, site.call(Introduction::default()), site.request()));
    });
}

#[test]
fn a_rejection_reaches_the_client_and_its_sends() {
    on_both(b"", |site| {
        let to = site.call(Introduction::default());
        let send = site.client.start_send(to.id(), 1, pattern(LARGE));
        site.request().reject("no room");
        let error = site.refusal(&to);
        assert_eq!(error.kind(), ErrorKind::Rejected);
        assert!(error.to_string().contains("no room"), "{error}");
        assert_eq!(kind(send.finish().unwrap().result), ErrorKind::Rejected);

        let to = site.call(Introduction::default());
        drop(site.request());
        assert_eq!(site.refusal(&to).kind(), ErrorKind::Rejected);
    });
}

#[test]
fn only_the_right_secret_gets_in() {
    on_both(b"sesame", |site| {
        for secret in [&b"barley"[..], b""] {
            let to = site.call(Introduction::default().with_secret(secret));
            let error = site.refusal(&to);
            assert_eq!(error.kind(), ErrorKind::Rejected, "{error}");
            assert!(site.listener.next(NOW).unwrap().is_none());
        }
        let to = site.call(Introduction::default().with_secret(b"sesame"));
        site.accept(&site.server, to, site.request());
    });
}

#[test]
fn sends_from_before_the_acceptance_arrive() {
    on_both(b"", |site| {
        let to = site.call(Introduction::default());
        let sends = LENGTHS.map(|length| site.client.start_send(to.id(), 1, pattern(length)));
        let pair = site.accept(&site.server, to, site.request());
        for (send, length) in sends.into_iter().zip(LENGTHS) {
            assert!(pair.finish(pair.receive(1, vec![0u8; length])).data == pattern(length));
            pair.finish(send).result.unwrap();
        }
    });
}

#[test]
fn a_client_connects_twice_and_again_after_a_disconnect() {
    on_both(b"", |site| {
        let (first, second) = (site.pair(), site.pair());
        assert!(first.to.id() != second.to.id() && first.from.id() != second.from.id());
        assert!(attended(&site.server, || first.to.disconnect(LIMIT)).unwrap());
        exchange(&second);
        exchange(&site.pair());
    });
}

#[test]
fn an_orderly_disconnect_delivers_everything() {
    on_both(b"", |site| {
        let pair = site.pair();
        let receives = LENGTHS.map(|length| pair.receive(1, vec![0u8; length]));
        let unmatched = pair.receive(2, vec![0u8; 1]);
        let sends = LENGTHS.map(|length| pair.send(1, pattern(length)));
        let early = pair.send(3, pattern(8));
        assert!(attended(&site.server, || pair.to.disconnect(LIMIT)).unwrap());
        for ((send, receive), length) in sends.into_iter().zip(receives).zip(LENGTHS) {
            pair.finish(send).result.unwrap();
            assert!(pair.finish(receive).data == pattern(length));
        }
        assert_eq!(kind(pair.finish(unmatched).result), ErrorKind::Closed);
        pair.finish(early).result.unwrap();
        assert_eq!(pair.finish(pair.receive(3, vec![0u8; 8])).data, pattern(8));
        assert_eq!(kind(pair.finish(pair.send(1, pattern(8))).result), ErrorKind::Closed);
    });
}

#[test]
fn an_unmatched_send_ends_by_force() {
    on_both(b"", |site| {
        for timeout in [Duration::from_millis(30), NOW] {
            let pair = site.pair();
            let receive = pair.receive(2, vec![0u8; 1]);
            let send = site.client.start_send_synchronous(pair.to.id(), 1, pattern(8));
            assert!(!attended(&site.server, || pair.to.disconnect(timeout)).unwrap());
            assert_eq!(kind(pair.finish(send).result), ErrorKind::Closed);
            assert_eq!(kind(pair.finish(receive).result), ErrorKind::PeerLost);
        }
    });
}

#[test]
fn both_sides_disconnect_at_once() {
    on_both(b"", |site| {
        for _ in 0..5 {
            let pair = site.pair();
            let receive = pair.receive(1, vec![0u8; LARGE]);
            let send = pair.send(1, pattern(LARGE));
            pair.settle();
            std::thread::scope(|scope| {
                scope.spawn(|| assert!(pair.from.disconnect(LIMIT).unwrap()));
                assert!(pair.to.disconnect(LIMIT).unwrap());
            });
            pair.finish(send).result.unwrap();
            assert!(pair.finish(receive).data == pattern(LARGE));
        }
    });
}

/// Disconnects both sides at once, with no limit, and returns whether each had delivered all.
fn disconnect_both(pair: &Pair) -> [bool; 2] {
    let has_delivered = |endpoint: &Endpoint| match endpoint.disconnect(Duration::MAX) {
        Err(error) if error.kind() == ErrorKind::Closed => false,
        ended => ended.unwrap(),
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| has_delivered(&pair.from));
        [has_delivered(&pair.to), other.join().unwrap()]
    })
}

#[test]
fn two_sides_that_close_do_not_wait_for_each_others_receives() {
    type Start = fn(&Worker, PeerId) -> Request<Vec<u8>>;
    let starts: [Start; 4] = [
        |worker, peer| worker.start_send(peer, 1, pattern(LARGE)),
        |worker, peer| worker.start_send_synchronous(peer, 1, pattern(8)),
        |worker, peer| worker.start_send_active(peer, 1, b"", pattern(LARGE)),
        |worker, peer| worker.start_send_stream(peer, pattern(2 * LARGE)),
    ];
    on_both(b"", move |site| {
        for (start, is_mutual) in starts.into_iter().flat_map(|it| [(it, true), (it, false)]) {
            let pair = site.pair();
            let mut sends = vec![start(&pair.sender, pair.to.id())];
            sends.extend(is_mutual.then(|| start(&pair.receiver, pair.from.id())));
            assert_eq!(disconnect_both(&pair), [false, !is_mutual]);
            for send in sends {
                assert_eq!(kind(pair.finish(send).result), ErrorKind::Closed);
            }
        }
    });
}

#[test]
fn a_message_that_a_close_has_dropped_fails_its_receive() {
    on_both(b"", |site| {
        let pair = site.pair();
        let _sends = [1, 2].map(|key| pair.send(key, pattern(LARGE)));
        let _holds_up_the_close = pair.receiver.start_send(pair.from.id(), 1, pattern(LARGE));
        pair.finish(pair.send(1, pattern(8))).result.unwrap();
        pair.settle();
        let claimed = pair.receiver.claim(Selector::key(2), LIMIT).unwrap().unwrap();
        assert_eq!(disconnect_both(&pair), [false; 2]);
        for receive in [claimed.start_receive(vec![0u8; LARGE]), pair.receive(1, vec![0u8; LARGE])]
        {
            assert_eq!(kind(pair.finish(receive).result), ErrorKind::Closed);
        }
        assert_eq!(pair.finish(pair.receive(1, vec![0u8; 8])).data, pattern(8));
    });
}

#[test]
fn a_send_that_the_peers_close_overtakes_does_not_succeed() {
    on_both(b"", |site| {
        let pair = site.pair();
        let mut sends = vec![pair.send(1, pattern(2000))];
        while sends.last().unwrap().is_complete() {
            sends.push(pair.send(1, pattern(2000)));
        }
        sends.extend((0..20_000).map(|_| pair.send(1, pattern(2000))));
        attended(&pair.sender, || pair.from.disconnect(LIMIT)).unwrap();
        let results: Vec<_> = sends.into_iter().map(|send| pair.finish(send).result).collect();
        let sent = results.iter().filter(|result| result.is_ok()).count();
        let next = || pair.receiver.receive(Selector::key(1), &mut [0; 2000], NOW);
        assert_eq!(std::iter::repeat_with(next).take_while(Result::is_ok).count(), sent);
        assert_eq!(pair.to.disconnect(LIMIT).is_ok(), sent == results.len());
    });
}

#[test]
fn one_unreceived_message_does_not_keep_other_clients_remembered() {
    on_both(b"", |site| {
        let (untidy, tidy) = (site.pair(), site.pair());
        untidy.finish(untidy.send(1, pattern(8))).result.unwrap();
        untidy.settle();
        let id = tidy.from.id();
        attended(&site.client, || tidy.from.disconnect(LIMIT)).unwrap();
        drop(tidy);
        drive(&[&site.server], || kind(site.server.send(id, 1, b"")) == ErrorKind::InvalidArgument);
    });
}
