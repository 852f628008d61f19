//! The bytes that peers exchange: frames, addresses and the handshake. Imports `base`.
#![forbid(unsafe_code)]

pub mod address;
pub mod call;
pub mod frame;
pub mod greeting;
pub mod hello;

/// Changes when a frame or the handshake changes meaning.
pub const WIRE_VERSION: u16 = 1;
