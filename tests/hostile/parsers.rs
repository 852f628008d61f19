//! What arrives as one piece. A sample stands under each input, so that chance gets past the magic.

use arbitrary::{Arbitrary, Unstructured};
use siphasher::sip::SipHasher13;
use tagwire::Settings;
use tagwire::internals::address::{Address, Identity};
use tagwire::internals::conn::{self, ConnMessage};
use tagwire::internals::entries::{ShmEntry, TcpEntry};
use tagwire::internals::greeting::{Greeting, Step};
use tagwire::internals::hello::Hello;
use tagwire::internals::packed_rkey::PackedRkey;
use tagwire::internals::refusal::Refusal;
use tagwire::internals::verbs::{self, PortOffer};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

#[derive(Arbitrary)]
enum Edit {
    Set(u8, u8),
    Cut(u8),
    Insert(u8, Vec<u8>),
}

/// The input itself, and the sample after each of a few edits that the input describes.
fn variants(mut sample: Vec<u8>, input: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut choices = Unstructured::new(input);
    let edited = std::iter::from_fn(move || {
        let place = |at: u8| usize::from(at) % (sample.len() + 1);
        let (range, bytes) = match choices.arbitrary().ok()? {
            Edit::Set(at, byte) => (place(at)..sample.len().min(place(at) + 1), vec![byte]),
            Edit::Cut(at) => (place(at)..sample.len(), Vec::new()),
            Edit::Insert(at, bytes) => (place(at)..place(at), bytes),
        };
        sample.splice(range, bytes);
        Some(sample.clone())
    });
    edited.take(12).chain([input.into()])
}

fn sample_address() -> Address {
    let mut address = Address::of_caller(Identity::new([1; 16], [2; 16], "rank 7").unwrap());
    address.add(&ShmEntry::new(Some(1), Some([3.into(); 2]), Default::default()));
    address.add(&TcpEntry::new("127.0.0.1:9".parse().unwrap(), 6));
    address
}

pub fn address(input: &[u8]) {
    for bytes in variants(sample_address().encode(), input) {
        let Ok(address) = Address::decode(&bytes) else { continue };
        assert!(Address::decode(&address.encode()).unwrap() == address);
        assert!(!address.identity.name().contains(char::is_control));
    }
}

pub fn key(input: &[u8]) {
    let service = sample_address();
    let key =
        PackedRkey { owner: [3; 16], rkey: 4, start: 5, length: 6, is_device: false, service };
    for mut bytes in variants(key.encode(), input) {
        let stated = bytes.get(6..8).map_or(0, |it| u16::from_le_bytes([it[0], it[1]]).into());
        if let Some((summed, sum)) =
            bytes.get_mut(..stated).and_then(|it| it.split_last_chunk_mut())
        {
            *sum = SipHasher13::new().hash(summed).to_le_bytes();
        }
        let Ok(key) = PackedRkey::decode(&bytes) else { continue };
        assert!(PackedRkey::decode(&key.encode()).unwrap() == key);
    }
}

pub fn handshakes(input: &[u8]) {
    let own = sample_address().identity;
    let hello = Hello::new(own, &own, FromZeros::new_zeroed());
    for bytes in variants(hello.as_bytes().into(), input) {
        assert_eq!(Hello::check(&bytes, &own).is_ok(), bytes == hello.as_bytes());
    }
    let ask = Greeting::new(Step::Ask, &own, [4; 16], &own.secret, &[0; 16]);
    for bytes in variants(ask.as_bytes().into(), input) {
        let Ok(greeting) = Greeting::read_from_bytes(&bytes) else { continue };
        let is_taken = greeting.check(Step::Ask, &own.secret, &[0; 16]).is_ok();
        assert_eq!(is_taken, bytes == ask.as_bytes());
    }
    let request = ConnMessage {
        kind: conn::REQUEST,
        address: Some(sample_address()),
        ..ConnMessage::default()
    };
    for bytes in variants(request.encode().split_off(conn::LENGTH_BYTES), input) {
        assert!(
            ConnMessage::decode(&bytes)
                .is_none_or(|message| message.data.len() <= conn::LONGEST_DATA)
        );
    }
    for bytes in variants(Refusal::new("no room").as_bytes().into(), input) {
        assert!(Refusal::read(&bytes).is_none_or(|reason| !reason.contains(char::is_control)));
    }
    let (offers, _) = <[PortOffer]>::ref_from_prefix(input).unwrap();
    let (ours, theirs) =
        offers[..offers.len().min(2 * verbs::MOST_PORTS)].split_at(offers.len().min(6) / 2);
    assert!(verbs::rails(ours, theirs).len() <= ours.len().min(theirs.len()));
}

/// What is accepted shows as a value that means the same. What is refused names its setting.
pub fn settings(input: &[u8]) {
    let values = |settings: &Settings| settings.describe().into_iter().map(|info| info.value);
    let _ = Settings::default().set(&String::from_utf8_lossy(input), "");
    for (index, info) in Settings::default().describe().into_iter().enumerate() {
        for bytes in variants(info.default.into(), input) {
            let mut settings = Settings::default();
            if let Err(error) = settings.set(info.name, &String::from_utf8_lossy(&bytes)) {
                assert!(error.to_string().starts_with(info.name), "{error}");
                continue;
            }
            let shown = values(&settings).nth(index).unwrap();
            if shown.len() <= bytes.len().max(100) {
                assert_eq!(
                    values(settings.set(info.name, &shown).unwrap()).nth(index),
                    Some(shown)
                );
            }
        }
    }
}
