//! The one message that each side of a local connection sends on its socket.
//!
//! The socket only ever joins two processes of one user, so a hello may carry its sender's secret.

use super::address::{Identity, WorkerId};
use super::{FEATURES, WIRE_VERSION};
use siphasher::sip128::SipHasher24;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 4] = *b"TWhi";

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Hello {
    magic: [u8; 4],
    version: U16,
    length: U16,
    pub sender: Identity,
    /// Where the sender keeps its id, for a test of remote reads. Zero where it allows none.
    pub probe: U64,
    /// The bit of the sender's doorbell that the receiver rings.
    pub bell: U32,
    /// What the receiver calls this connection, if it came through a listener; or else zeros.
    pub alias: WorkerId,
    /// One more than the sender's NUMA node, or zero.
    node: U32,
    /// See [`FEATURES`].
    features: U64,
    /// A MAC of all the above under the receiver's secret.
    proof: [u8; 16],
}

impl Hello {
    pub fn new(
        sender: Identity,
        receiver: &Identity,
        probe: u64,
        bell: u32,
        alias: WorkerId,
        node: Option<u32>,
    ) -> Self {
        let mut hello = Self {
            magic: MAGIC,
            version: WIRE_VERSION.into(),
            length: U16::new(size_of::<Self>() as u16),
            sender,
            probe: probe.into(),
            bell: bell.into(),
            alias,
            node: node.map_or(0, |node| node + 1).into(),
            features: FEATURES.into(),
            proof: [0; 16],
        };
        hello.proof = hello.proof_for(receiver);
        hello
    }

    /// Where the sender wants the ring that it reads.
    pub fn node(&self) -> Option<u32> {
        self.node.get().checked_sub(1)
    }

    fn proof_for(&self, receiver: &Identity) -> [u8; 16] {
        let signed = &self.as_bytes()[..std::mem::offset_of!(Self, proof)];
        SipHasher24::new_with_key(&receiver.secret).hash(signed).as_bytes()
    }

    pub fn check(bytes: &[u8], receiver: &Identity) -> Result<Self, &'static str> {
        let (hello, _) = Self::read_from_prefix(bytes).map_err(|_| "it sent no handshake")?;
        if hello.magic != MAGIC || usize::from(hello.length) != bytes.len() {
            Err("it sent no handshake")
        } else if hello.version != WIRE_VERSION {
            Err("it speaks another version of the protocol; all peers must run the same release")
        } else if u128::from_ne_bytes(hello.proof) != u128::from_ne_bytes(hello.proof_for(receiver))
        {
            Err("it does not know this worker's secret")
        } else {
            Ok(hello)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_hello_under_the_right_secret_passes() {
        let worker = |seed| Identity::new([seed; 16], [seed + 1; 16], "").unwrap();
        let hello = Hello::new(worker(1), &worker(3), 4096, 5, [6; 16], Some(0));
        assert_eq!((hello.as_bytes().len(), hello.node()), (128, Some(0)));
        assert!(Hello::check(hello.as_bytes(), &worker(3)).is_ok());
        assert!(Hello::check(hello.as_bytes(), &worker(5)).is_err());
        for at in 0..size_of::<Hello>() {
            let mut bytes = hello.as_bytes().to_vec();
            bytes[at] ^= 1;
            assert!(Hello::check(&bytes, &worker(3)).is_err(), "byte {at}");
        }
    }
}
