//! The frames of messages and streams. Each has a kind, two words and a payload.
//!
//! `send` and `receive` are the handles under which each side keeps a transfer.

use crate::base::{Handle, Key, RawSpan};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The fixed part of a frame. A transport carries it without looking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub kind: u8,
    pub words: [u64; 2],
}

impl Head {
    /// The head of a frame that opens a message, whose words are the message's key.
    #[inline(always)]
    pub fn keyed(kind: u8, key: Key) -> Self {
        Self { kind, words: [key.high, key.low] }
    }

    #[inline(always)]
    pub fn key(self) -> Key {
        Key::new(self.words[0], self.words[1])
    }
}

/// A whole message. Words: the key.
pub const EAGER: u8 = 1;
/// A whole message that wants a [`FIN`] once matched. Words: the key. Payload: `send`, the data.
pub const SYNCHRONOUS: u8 = 2;
/// An eager message whose data follows as [`MIDDLE`] fragments. Words: the key. Payload: its length.
pub const FIRST: u8 = 3;
/// The next fragment of a message that the receiver may be buffering. Words: zero for the message
/// that [`FIRST`] opened, or else the `receive` of a buffered [`CTS`]; and whether packing failed.
pub const MIDDLE: u8 = 4;
/// Ready to send: a message whose data stays with the sender. Words: the key. Payload: [`Rts`], and
/// an rkey if the sender has one.
pub const RTS: u8 = 5;
/// Clear to send: the receiver wants the data. Words: `send`, `receive`. Payload: [`Cts`].
pub const CTS: u8 = 6;
/// The next bytes of a rendezvous. Words: `receive`, and whether packing failed.
pub const DATA: u8 = 7;
/// The sender has put the next bytes in the receiver's memory. Words: `receive`, how many.
pub const WROTE: u8 = 8;
/// The receiver could not read the bytes that it had taken on, and gives them back. Words: `send`.
pub const RETURNED: u8 = 9;
/// The receiver has no more use for the sender's buffer. Words: `send`.
pub const FIN: u8 = 10;
/// The sender wants an unmatched message back. Words: `send`.
pub const CANCEL: u8 = 11;
/// The message was still unmatched, and is gone. Words: `send`.
pub const CANCELLED: u8 = 12;
/// Whether the receiver is past its budget and wants an [`RTS`] for every message. Words: one or zero.
pub const THROTTLE: u8 = 13;
/// The next bytes of a stream. Words: its number, and whether packing failed.
pub const STREAM: u8 = 14;
/// The receiver's caller has taken bytes of the streams. Words: how many.
pub const STREAM_CREDIT: u8 = 15;
/// The sender has finished, and will start nothing more.
pub const CLOSE: u8 = 16;
/// The answer to [`CLOSE`], after which the connection ends.
pub const CLOSE_ACK: u8 = 17;
/// The answer to a [`CTS`] that wants an rkey in place of data. Words: `receive`. Payload: the rkey.
pub const RKEY: u8 = 18;
/// How far the data may go after a paced [`CTS`]. Words: `send`, the offset.
pub const ROOM: u8 = 19;
/// The receiver's caller has dropped the message. Words: `send`, the caller's reason.
pub const REJECTED: u8 = 20;
/// The next bytes of the header of the sender's next active message.
pub const AM_HEADER: u8 = 21;
/// It says nothing, and ends the sleep of a member that waits for a slot of the sender's.
pub const WAKE: u8 = 22;
/// The receiver has all of a message whose plan is timed. Words: `send`, and for how many nanoseconds
/// the receiver copied.
pub const COPY_TIME: u8 = 23;
/// The receiver has had to buffer a message that was to be [`Buffering::Soon`]. Words: its length.
pub const UNMATCHED: u8 = 24;
/// The sender and the ranks below it are blocked. Words: its rank, and the sum of their fingerprints.
pub const VOTE: u8 = 25;
/// The next wave of votes begins. Words: one if the last has proven a deadlock, or else zero.
pub const WAVE: u8 = 26;
/// The next bytes of the snapshots of a deadlock. Words: the sender's rank, and whether they are the last.
pub const SNAPSHOTS: u8 = 27;
/// The receiver is closing, and will never take a message. Words: `send`, or zero for all the bytes
/// of streams that have not left.
pub const DROPPED: u8 = 28;
/// An active message adds this to [`EAGER`], [`SYNCHRONOUS`], [`FIRST`] or [`RTS`]. Words: the
/// header's length and the handler's number. The payload begins with the rest of the header.
pub const ACTIVE: u8 = 0x80;

pub const LONGEST_AM_HEADER: usize = 64 << 10;
/// How many bytes of a peer's streams may be sent and not yet credited.
pub const STREAM_WINDOW: usize = 1 << 20;
/// The longest message that [`FIRST`] may announce.
pub const LONGEST_EAGER: usize = 1 << 20;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Rts {
    pub send: U64,
    pub length: U64,
    /// The receiver may read the data itself at this address, unless it is zero.
    pub address: U64,
    /// This byte holds a [`Buffering`].
    pub buffering: u8,
    pub plan: Plan,
}

/// How a local sender wants a message copied.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Plan(u8);

bitflags::bitflags! {
    impl Plan: u8 {
        /// The data is copied once, straight between the two buffers.
        const DIRECT = 1;
        /// The sender has long messages to receive meanwhile.
        const CROSSING = 2;
        /// The sender wants a [`COPY_TIME`].
        const TIMED = 4;
    }
}

/// When a receiver should take the data of an RTS into its own memory, with no receive posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Buffering {
    Never = 0,
    /// The receiver should take the data if no receive comes soon. Only a throttle or a full queue
    /// kept the send from being eager.
    IfUnmatched = 1,
    AtOnce = 2,
    /// Like `IfUnmatched`, with less patience: the sender could have been eager, and chose not to be.
    Soon = 3,
}

/// Each of its `u8` flags is one or zero.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Cts {
    /// How many bytes the receiver wants.
    pub length: U64,
    /// The sender may write the data itself at this address, unless it is zero.
    pub address: U64,
    /// Where there is an address, both sides reserve chunks in the shared word of this number.
    pub slot: u8,
    /// It is the plan of the RTS, unless the receiver's settings demand a direct copy.
    pub plan: Plan,
    /// No data may come but what [`ROOM`] allows.
    pub is_paced: u8,
    /// The receiver would take an [`RKEY`].
    pub wants_rkey: u8,
    /// The message is unmatched, and its data is to come as [`MIDDLE`] fragments.
    pub is_buffered: u8,
}

impl Cts {
    /// Asks for so many bytes as [`DATA`] frames.
    pub fn new(length: usize) -> Self {
        Self { length: (length as u64).into(), ..Self::new_zeroed() }
    }
}

/// Splits the leading word off a payload.
pub fn leading_word(payload: RawSpan) -> Option<(u64, RawSpan)> {
    payload.load_prefix::<U64>().map(|(word, rest)| (word.get(), rest))
}

/// Splits the sender's handle off the payload of a [`SYNCHRONOUS`] frame.
pub fn leading_handle(payload: RawSpan) -> Option<(Handle, RawSpan)> {
    let (bits, rest) = leading_word(payload)?;
    Some((Handle::from_bits(bits)?, rest))
}
