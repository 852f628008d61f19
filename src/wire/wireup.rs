//! The frames with which two workers set up a transport that cannot connect by itself, and leave it
//! if it fails.
//!
//! They travel on an auxiliary transport, and no protocol sees them.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The sender's address, without its secret. A worker that gets one answers with its own, unless it
/// has sent that already. Both can then select the same transport.
pub const ADDRESS: u8 = 0x7e;
/// A message between the two ends of the selected transport, which gives the words and the payload
/// their meaning.
pub const MESSAGE: u8 = 0x7f;
/// The sender has withdrawn from the selected transport, and the payload is a text that says why. The
/// first word is how many of its frames were acknowledged there. Each side sends one for each failure.
pub const FAILOVER: u8 = 0x7c;
/// A later frame of the sender's, with its words. The payload has a [`ReplayHeader`], and then its own.
pub const REPLAY: u8 = 0x7d;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ReplayHeader {
    pub number: U64,
    pub kind: u8,
}
