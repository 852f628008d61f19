//! What two workers on one host tell each other apart from frames.
//!
//! Only processes of one user ever see these, so a hello may carry its sender's secret.

use super::address::{Identity, WorkerId};
use super::entries::ShmEntry;
use super::{FEATURES, WIRE_VERSION};
use siphasher::sip128::SipHasher24;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 4] = *b"TWhi";

/// Every release starts its hello with this.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Prefix {
    magic: [u8; 4],
    version: U16,
    length: U16,
}

/// What the receiver of a hello needs for its end of the link.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LinkParameters {
    /// The sender's address entry. It has a folder only if this link is to use that.
    pub entry: ShmEntry,
    /// The bit of the sender's doorbell that the receiver rings.
    pub bell: U32,
    /// Where the sender keeps its id, for a trial read. It is zero where the sender allows none.
    pub probe: U64,
    /// What the receiver calls this connection, if it came through a listener; or else zeros.
    pub alias: WorkerId,
}

/// Each side of a link puts this in the header of its outbound ring, and then announces the ring.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Hello {
    prefix: Prefix,
    pub sender: Identity,
    pub link: LinkParameters,
    /// See [`FEATURES`].
    features: U64,
    /// A MAC of all the above under the receiver's secret.
    proof: [u8; 16],
}

impl Hello {
    pub fn new(sender: Identity, receiver: &Identity, link: LinkParameters) -> Self {
        let length = U16::new(size_of::<Self>() as u16);
        let prefix = Prefix { magic: MAGIC, version: WIRE_VERSION.into(), length };
        let mut hello = Self { prefix, sender, link, features: FEATURES.into(), proof: [0; 16] };
        hello.proof = hello.proof_for(receiver);
        hello
    }

    fn proof_for(&self, receiver: &Identity) -> [u8; 16] {
        let signed = &self.as_bytes()[..std::mem::offset_of!(Self, proof)];
        SipHasher24::new_with_key(&receiver.secret).hash(signed).as_bytes()
    }

    pub fn check(bytes: &[u8], receiver: &Identity) -> Result<Self, &'static str> {
        const NO_HELLO: &str = "it sent no handshake";
        let (prefix, _) = Prefix::read_from_prefix(bytes).map_err(|_| NO_HELLO)?;
        if prefix.magic != MAGIC || usize::from(prefix.length) != bytes.len() {
            return Err(NO_HELLO);
        } else if prefix.version != WIRE_VERSION {
            return Err(
                "it speaks another version of the protocol; all peers must run the same release",
            );
        }
        let (hello, _) = Self::read_from_prefix(bytes).map_err(|_| NO_HELLO)?;
        if u128::from_ne_bytes(hello.proof) != u128::from_ne_bytes(hello.proof_for(receiver)) {
            return Err("it does not know this worker's secret");
        }
        Ok(hello)
    }
}

/// This names a segment of shared memory to the local peers that it is offered to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SegmentKey {
    /// The random part of the name of the file that holds the segment.
    pub file: [u8; 16],
    pub offset: U64,
    pub length: U64,
    /// The file's descriptor in its owner's process.
    pub descriptor: U32,
}

/// This comes with the descriptor of a segment's file, for a peer that cannot open that by itself.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SegmentPacket {
    pub sender: WorkerId,
    pub key: SegmentKey,
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::FromZeros;

    #[test]
    fn only_an_intact_hello_under_the_right_secret_passes() {
        let worker = |seed| Identity::new([seed; 16], [seed + 1; 16], "").unwrap();
        let hello = Hello::new(worker(1), &worker(3), LinkParameters::new_zeroed());
        assert_eq!((size_of::<Hello>(), size_of::<SegmentPacket>()), (160, 52));
        assert!(Hello::check(hello.as_bytes(), &worker(3)).is_ok());
        assert!(Hello::check(hello.as_bytes(), &worker(5)).is_err());
        for at in 0..size_of::<Hello>() {
            let mut bytes = hello.as_bytes().to_vec();
            bytes[at] ^= 1;
            assert!(Hello::check(&bytes, &worker(3)).is_err(), "byte {at}");
        }
    }
}
