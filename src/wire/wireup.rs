//! The frames with which two workers set up a transport that cannot connect by itself.
//!
//! They travel on an auxiliary transport, and no protocol sees them.

/// The sender's address, without its secret. A worker that gets one answers with its own, unless it
/// has sent that already. Both can then select the same transport.
pub const ADDRESS: u8 = 0x7e;
/// A message between the two ends of the selected transport, which gives the words and the payload
/// their meaning.
pub const MESSAGE: u8 = 0x7f;
