//! What release 0.1 wrote and said is still read and answered. Nothing here may be changed to make
//! a later release pass: add to it instead.

#[path = "../common/mod.rs"]
mod common;
mod samples;
mod wire;
