//! The handshake of a network connection, and the header of its frames.
//!
//! The dialler asks, the listener answers, and the dialler confirms. Each greeting carries a fresh
//! nonce and a MAC under the listener's secret that covers the nonce before it. So both prove that
//! they know the secret, neither sends it, and a recorded handshake is of no use.

use super::address::{Identity, Secret};
use super::{FEATURES, WIRE_VERSION};
use siphasher::sip128::SipHasher24;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const MAGIC: [u8; 4] = *b"TWtc";

pub type Nonce = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Ask = 1,
    Answer = 2,
    Confirm = 3,
    /// The listener is not the worker that was asked for. It can prove nothing.
    Refuse = 4,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Greeting {
    magic: [u8; 4],
    version: U16,
    length: U16,
    step: U32,
    /// The sender's secret is left out.
    pub sender: Identity,
    pub nonce: Nonce,
    /// See [`FEATURES`].
    features: U32,
    /// It is zero for a new connection. Otherwise the socket is to be the lane with this number of
    /// the connection that the acceptor knows by the sender's id.
    pub lane: U32,
    proof: [u8; 16],
}

pub const GREETING_BYTES: usize = size_of::<Greeting>();

impl Greeting {
    /// `previous` is the nonce of the greeting that this one answers, or zeros.
    pub fn new(
        step: Step,
        sender: &Identity,
        nonce: Nonce,
        secret: &Secret,
        previous: &Nonce,
    ) -> Self {
        let mut greeting = Self {
            magic: MAGIC,
            version: WIRE_VERSION.into(),
            length: U16::new(GREETING_BYTES as u16),
            step: U32::new(step as u32),
            sender: sender.without_secret(),
            nonce,
            features: (FEATURES as u32).into(),
            lane: U32::ZERO,
            proof: [0; 16],
        };
        greeting.proof = greeting.proof_for(secret, previous).to_le_bytes();
        greeting
    }

    pub fn for_lane(mut self, lane: u32, secret: &Secret, previous: &Nonce) -> Self {
        self.lane = lane.into();
        Self { proof: self.proof_for(secret, previous).to_le_bytes(), ..self }
    }

    fn proof_for(&self, secret: &Secret, previous: &Nonce) -> u128 {
        let signed = [&self.as_bytes()[..std::mem::offset_of!(Self, proof)], previous].concat();
        u128::from_le_bytes(SipHasher24::new_with_key(secret).hash(&signed).as_bytes())
    }

    pub fn check(&self, step: Step, secret: &Secret, previous: &Nonce) -> Result<(), &'static str> {
        if self.version != WIRE_VERSION || usize::from(self.length) != GREETING_BYTES {
            Err("it speaks another version of the protocol; all peers must run the same release")
        } else if self.step == Step::Refuse as u32 {
            Err("another worker listens there")
        } else if self.step != step as u32
            || u128::from_le_bytes(self.proof) != self.proof_for(secret, previous)
        {
            Err("it does not know the worker's secret")
        } else {
            Ok(())
        }
    }
}

/// What precedes each frame's payload in the stream.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FrameHeader {
    pub kind: u8,
    /// This is one where the payload may be handed over in parts, each as a frame of its own.
    pub divisible: u8,
    pub reserved: [u8; 2],
    pub length: U32,
    pub words: [U64; 2],
}

pub const HEADER_BYTES: usize = size_of::<FrameHeader>();
/// The longest payload of a frame that is not divisible.
pub const LONGEST_WHOLE: usize = 16 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_hides_the_secret_and_fits_one_place_in_one_handshake() {
        let sender = Identity::new([1; 16], [0xee; 16], "dialler").unwrap();
        let greeting = Greeting::new(Step::Confirm, &sender, [3; 16], &[4; 16], &[5; 16]);
        assert_eq!((GREETING_BYTES, HEADER_BYTES), (116, 24));
        assert_eq!(greeting.sender.secret, [0; 16]);
        assert!(greeting.check(Step::Confirm, &[4; 16], &[5; 16]).is_ok());
        assert!(greeting.check(Step::Answer, &[4; 16], &[5; 16]).is_err());
        assert!(greeting.check(Step::Confirm, &[6; 16], &[5; 16]).is_err());
        assert!(greeting.check(Step::Confirm, &[4; 16], &[6; 16]).is_err());
    }
}
