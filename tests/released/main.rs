//! What a peer of release 0.1 sends, as recorded in 0.1/samples.txt, is refused with the reason.

use std::fmt::Display;
use tagwire::internals::address::{Address, Identity};
use tagwire::internals::greeting::{Greeting, Step};
use tagwire::internals::{Area, Mapping, conn, control, hello, packed_rkey, ring};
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

fn segment(name: &str) -> Mapping {
    let bytes = sample(name);
    let mapping = Mapping::anonymous(bytes.len()).unwrap();
    // SAFETY: the mapping is new, and as long.
    unsafe { mapping.start().copy_from(bytes.as_ptr(), bytes.len()) };
    mapping
}

fn identity() -> Identity {
    Identity::new([1; 16], [2; 16], "rank 7").unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl Display>) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(message.contains("must run the same release"), "{message}");
}

#[test]
fn addresses_and_keys_are_refused() {
    assert_refused(Address::decode(&sample("address")));
    assert_refused(packed_rkey::PackedRkey::decode(&sample("key")));
}

#[test]
fn handshakes_are_refused() {
    assert_refused(hello::Hello::check(&sample("hello"), &identity()));
    let greeting = Greeting::read_from_bytes(&sample("greeting")).ok().unwrap();
    assert_refused(greeting.check(Step::Confirm, &conn::key_of(b"sesame"), &[21; 16]));
}

#[test]
fn segments_are_refused() {
    assert_refused(ring::Reader::adopt(segment("ring")));
    assert_refused(control::ControlSegment::adopt(segment("station")));
    assert_refused(Area::adopt(segment("region")));
}
