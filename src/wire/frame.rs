//! The frames of tagged messaging. Each has a kind, two words and a payload.
//!
//! `send` and `receive` are the handles under which each side keeps a transfer.

use crate::base::RawSpan;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The fixed part of a frame. A transport carries it without looking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub kind: u8,
    pub words: [u64; 2],
}

/// A whole message. Words: the key.
pub const EAGER: u8 = 1;
/// A whole message that wants [`DONE`] once matched. Words: the key. Payload: `send`, the data.
pub const SYNCHRONOUS: u8 = 2;
/// A message whose data follows in [`PIECE`] frames. Words: the key. Payload: its length.
pub const BEGIN: u8 = 3;
/// The next bytes of a message that the receiver may be buffering. Words: zero for the message
/// begun or else the `receive` of a buffered accept, and whether packing failed.
pub const PIECE: u8 = 4;
/// A message whose data stays with the sender. Words: the key. Payload: [`Offer`], and any
/// export.
pub const OFFER: u8 = 5;
/// The offer is matched. Words: `send`, `receive`. Payload: [`Accept`].
pub const ACCEPT: u8 = 6;
/// The next bytes of an accepted offer. Words: `receive`, and whether packing failed.
pub const DATA: u8 = 7;
/// The sender put the next bytes in the receiver's memory. Words: `receive`, how many.
pub const WROTE: u8 = 8;
/// The receiver gave back a claim or an export that it could not copy. Words: `send`.
pub const RETURNED: u8 = 9;
/// The receiver has no more use for the sender's buffer. Words: `send`.
pub const DONE: u8 = 10;
/// The sender wants an unmatched message back. Words: `send`.
pub const RETRACT: u8 = 11;
/// The message was still unmatched, and is gone. Words: `send`.
pub const RETRACTED: u8 = 12;
/// Whether the receiver is past its budget and wants offers alone. Words: one or zero.
pub const THROTTLE: u8 = 13;
/// The next bytes of a stream. Words: its number, and whether packing failed.
pub const BYTES: u8 = 14;
/// The receiver's caller has taken bytes of the stream. Words: how many.
pub const CREDIT: u8 = 15;
/// The sender has finished, and will start nothing more.
pub const GOODBYE: u8 = 16;
/// The answer to [`GOODBYE`], after which the connection is cut.
pub const FAREWELL: u8 = 17;
/// The answer to an accept that wants it, in place of data. Words: `receive`. Payload: an export.
pub const EXPORT: u8 = 18;
/// How far the data of a paced accept may go. Words: `send`, the offset.
pub const ROOM: u8 = 19;
/// The receiver's caller dropped the message. Words: `send`, the caller's reason.
pub const REJECTED: u8 = 20;
/// Added to [`EAGER`], [`SYNCHRONOUS`], [`BEGIN`] or [`OFFER`] for an active message. Words: the
/// header's length and the handler's number. The header comes first in the payload.
pub const ACTIVE: u8 = 0x80;

pub const LONGEST_HEADER: usize = 1024;
/// How many bytes of a stream may be sent and not yet credited.
pub const STREAM_WINDOW: usize = 1 << 20;

/// The longest message that [`BEGIN`] may announce.
pub const LONGEST_EAGER: usize = 1 << 20;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Offer {
    pub send: U64,
    pub length: U64,
    /// Where the receiver may read the data itself, or zero.
    pub address: U64,
    /// A [`Buffering`].
    pub buffering: u8,
}

/// When a receiver should take an offer's data into its own memory, with no receive posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Buffering {
    Never = 0,
    /// If no receive comes soon. The message would have been eager but for a throttle or a full queue.
    IfUnmatched = 1,
    AtOnce = 2,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Accept {
    /// How many bytes the receiver wants.
    pub length: U64,
    /// Where the sender may write the data itself, or zero where it must stream all of it.
    pub address: U64,
    /// The word in which both sides claim parts, where there is an address.
    pub slot: u8,
    /// One where the sender should write the receiver's memory from the start.
    pub direct: u8,
    /// One where no data may come but what [`ROOM`] allows.
    pub is_paced: u8,
    /// One where the receiver would take an [`EXPORT`].
    pub wants_export: u8,
    /// One where the message is unmatched, and its data is to come in [`PIECE`] frames.
    pub is_buffered: u8,
}

/// The payload of any frame that carries no message data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Body {
    bytes: [u8; size_of::<Offer>()],
    length: u8,
}

impl Body {
    pub fn of(value: &(impl IntoBytes + Immutable)) -> Self {
        let mut body = Self { length: size_of_val(value) as u8, ..Self::default() };
        body.bytes[..size_of_val(value)].copy_from_slice(value.as_bytes());
        body
    }

    pub fn word(value: u64) -> Self {
        Self::of(&U64::new(value))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.length)]
    }
}

/// Splits the leading word off a payload.
pub fn leading_word(payload: RawSpan) -> Option<(u64, RawSpan)> {
    payload.load_prefix::<U64>().map(|(word, rest)| (word.get(), rest))
}
