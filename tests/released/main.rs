//! What release 0.1 wrote and said is still read and answered. Nothing here may be changed to make
//! a later release pass: add to it instead.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "only its handshake is used")]
#[path = "../hostile/impostor.rs"]
mod impostor;
mod samples;
mod wire;
