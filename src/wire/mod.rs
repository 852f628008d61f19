//! The bytes that peers exchange: frames, addresses, keys and the handshake. Imports `base`.
#![forbid(unsafe_code)]

pub mod address;
pub mod conn;
pub mod entries;
pub mod frame;
pub mod greeting;
pub mod group;
pub mod hello;
pub mod lanes;
pub mod ofi;
pub mod packed_rkey;
pub mod refusal;
pub mod rkey;
pub mod rma;
pub mod verbs;
pub mod wireup;

/// Changes when a frame or the handshake changes meaning.
pub const WIRE_VERSION: u16 = 2;

/// A bit for each addition to that version which this release understands. Each handshake carries
/// it. Unknown bits are ignored, and an addition is used only with a peer that has its bit.
const FEATURES: u64 = 0;

/// An address and a key each tell their length within so many bytes.
pub const STATED_LENGTH_BYTES: usize = 8;

/// The length of the address or the key that begins so. Of anything else, only these bytes count.
pub fn stated_length(start: [u8; STATED_LENGTH_BYTES]) -> usize {
    match start {
        [b'T', b'W', .., low, high] => u16::from_le_bytes([low, high]).into(),
        _ => STATED_LENGTH_BYTES,
    }
}
