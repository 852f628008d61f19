//! The bytes that peers exchange: frames, addresses, keys and the handshake. Imports `base`.
#![forbid(unsafe_code)]

pub mod access;
pub mod address;
pub mod call;
pub mod frame;
pub mod greeting;
pub mod hello;
pub mod key;
pub mod verbs;

/// Changes when a frame or the handshake changes meaning.
pub const WIRE_VERSION: u16 = 1;
