//! One connection over several sockets, each on another pair of devices.
//!
//! Long data is striped over the lanes that are equally fast, and a slower lane stands by. The sender
//! keeps a copy of each segment until the peer's kernel has acknowledged it. If a lane fails, those
//! segments go again on the others, and the receiver drops what it has already.
//!
//! A side reads a lane until the other has given it up, so no acknowledged byte is thrown away.

mod dialling;
mod plan;
mod receiver;
mod sender;

pub use plan::Plan;
pub use receiver::Receiver;
pub use sender::Sender;
