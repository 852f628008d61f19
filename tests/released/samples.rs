//! Reads the bytes in 0.1/samples.txt.

use std::os::fd::OwnedFd;
use tagwire::internals::address::{Address, Candidate, Identity, Place};
use tagwire::internals::greeting::{Greeting, Step};
use tagwire::internals::ring::{Payload, Reader};
use tagwire::internals::{Area, Mapping, Station, access, call, frame, hello, key, verbs};
use zerocopy::FromBytes;

fn sample(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for line in include_str!("0.1/samples.txt").lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.split(' ');
        if words.next() == Some(name) {
            bytes.resize(words.next().unwrap().parse().unwrap(), 0);
            let hex = words.next().unwrap();
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            bytes.extend((0..hex.len()).step_by(2).map(byte));
        }
    }
    assert!(!bytes.is_empty(), "there is no sample of {name}");
    bytes
}

fn read<T: FromBytes>(name: &str) -> T {
    T::read_from_bytes(&sample(name)).ok().unwrap()
}

fn segment(name: &str) -> OwnedFd {
    let bytes = sample(name);
    let (mapping, file) = Mapping::create(name, bytes.len()).unwrap();
    // SAFETY: the mapping is new, and as long.
    unsafe { mapping.start().copy_from(bytes.as_ptr(), bytes.len()) };
    file
}

fn identity() -> Identity {
    Identity::new([1; 16], [2; 16], "rank 7").unwrap()
}

fn address() -> Address {
    Address {
        place: Place { host: [3; 16], network: 4.into(), user: 5.into() },
        shm: true,
        node: Some(6),
        folder: Some([7.into(), 8.into()]),
        tcp: ["127.0.0.1:9", "[::1]:10"]
            .map(|at| Candidate { address: at.parse().unwrap(), merit: 11 })
            .into(),
        ..Address::of_caller(identity())
    }
}

#[test]
fn an_address_and_a_key() {
    assert!(Address::decode(&sample("address")).unwrap() == address());
    let key = key::RegionKey::decode(&sample("key")).unwrap();
    assert_eq!((key.owner, key.start, key.length, key.is_device), ([12; 16], 13, 14, true));
    let pass = access::Pass(key.pass);
    assert_eq!((pass.slot(), pass.rights()), (15, tagwire::Rights::WRITE));
    assert!(key.service == address());
}

#[test]
fn handshakes() {
    let hello = hello::Hello::check(&sample("hello"), &identity()).unwrap();
    assert!(hello.sender == identity());
    assert_eq!((hello.probe.get(), hello.bell.get()), (16, 17));
    assert_eq!((hello.alias, hello.node()), ([18; 16], Some(19)));

    let (greeting, secret) = (read::<Greeting>("greeting"), call::key_of(b"sesame"));
    greeting.check(Step::Confirm, &secret, &[21; 16]).unwrap();
    assert!(greeting.sender == identity().without_secret() && greeting.nonce == [20; 16]);

    let request = call::Call::decode(&sample("call")[4..]).unwrap();
    assert_eq!((request.kind, request.client_id), (call::REQUEST, 22));
    assert_eq!(
        (call::other_alias(request.alias)[..2].to_vec(), request.note),
        (vec![22, 23], b"note".into())
    );
    assert!(request.address == Some(address()));
}

#[test]
fn a_later_release_may_announce_features() {
    hello::Hello::check(&sample("hello-with-features"), &identity()).unwrap();
    read::<Greeting>("greeting-with-features").check(Step::Ask, &[2; 16], &[0; 16]).unwrap();
}

#[test]
fn segments() {
    let mut ring = Reader::adopt(segment("ring")).unwrap();
    let station = Station::adopt(segment("station")).unwrap();
    for (kind, text) in [(1, "short"), (2, "too long to lie beside its own head"), (4, "staged")] {
        assert!(ring.is_ready());
        let (head, payload, size) = ring.peek();
        let bytes = match payload {
            Payload::Here(bytes) => bytes,
            Payload::Block(block, length) => station.block(block, length).unwrap(),
            Payload::Impossible => panic!("the record is impossible"),
        };
        assert_eq!((head.kind, head.words, bytes), (kind, [24, 25], text.as_bytes()));
        ring.advance(size);
    }
    assert!(!ring.is_ready());
    let mut rung = Vec::new();
    station.take_rung(&mut rung);
    assert_eq!(rung, [100]);

    let region = Area::adopt(segment("region"), 6).unwrap();
    // SAFETY: it has six bytes.
    assert_eq!(unsafe { std::slice::from_raw_parts(region.start(), 6) }, b"region");
}

/// Those that `wire` does not meet.
#[test]
fn other_frames() {
    use {access::*, frame::*};
    let messaging = [WROTE, RETURNED, THROTTLE, CREDIT, GOODBYE, FAREWELL, EXPORT, ROOM];
    assert_eq!(messaging, [8, 9, 13, 15, 16, 17, 18, 19]);
    assert_eq!(
        [ATTACH, WAKE, CHECK, ASSIST, STORE, LOAD, MODIFY, FETCH],
        [37, 38, 39, 40, 41, 42, 43, 44]
    );
    assert_eq!([GRANT, VOID, DECLINED, verbs::NOTE], [50, 52, 53, 127]);

    let Accept { length, address, slot, direct, is_paced, wants_export } = read("accept");
    assert_eq!(
        (length.get(), address.get(), [slot, direct, is_paced, wants_export]),
        (1, 2, [3, 4, 5, 6])
    );
    let Assist { length, address, is_put } = read("assist");
    assert_eq!((length.get(), address.get(), is_put), (1, 2, 3));
    let Grant { start, address, stamp, lent } = read("grant");
    assert_eq!((start.get(), address.get(), stamp, lent), (1, 2, [3; 16], 4));
    let verbs::Exported { address, length, access, keys } = read("verbs-export");
    assert_eq!((address.get(), length.get(), access.get(), keys[3].get()), (1, 2, 3, 7));
    let verbs::FrameHeader { words, kind, .. } = read("verbs-frame");
    assert_eq!((words.map(|word| word.get()), kind), ([1, 2], 3));
    let port: verbs::PortOffer = read("verbs-port");
    assert_eq!(
        (port.gid, port.pairs[1].get(), port.first_packet.get(), port.lid.get()),
        ([1; 16], 3, 4, 5)
    );
    assert_eq!([port.mtu, port.reads, port.is_ethernet, port.needs_global_route], [6, 7, 8, 9]);
}
