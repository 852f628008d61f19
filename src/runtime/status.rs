//! The status codes of the C ABI.

use crate::base::ErrorKind;

/// How a call or a request stands. Errors are negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
#[allow(non_camel_case_types, reason = "these are the C names, less their prefix")]
#[non_exhaustive]
pub enum Status {
    OK = 0,
    /// The operation has begun, and its request will complete.
    PENDING = 1,
    /// An argument is null, stale, out of range or malformed.
    ERROR_INVALID_ARGUMENT = -1,
    /// A setting has a value that means nothing.
    ERROR_INVALID_SETTING = -2,
    /// The message was longer than the buffer, which holds its start.
    ERROR_TRUNCATED = -3,
    /// The request was cancelled, or its worker destroyed.
    ERROR_CANCELLED = -4,
    /// No permitted transport reaches the peer.
    ERROR_UNREACHABLE = -5,
    /// The peer died or destroyed its worker.
    ERROR_PEER_LOST = -6,
    /// The peer broke the protocol and was cut off.
    ERROR_PROTOCOL = -7,
    /// The system refused memory, a descriptor or a call.
    ERROR_RESOURCE = -8,
    /// The sender's pack callback or device failed, which fails both sides; or this receive's unpack did.
    ERROR_PACKING = -9,
    /// The time limit passed.
    ERROR_TIMED_OUT = -10,
    /// The send cannot finish at once and was given no request. Nothing was sent.
    ERROR_WOULD_BLOCK = -11,
    /// A fault in Tagwire. The worker has let go of its peers, requests and buffers, and can only
    /// be destroyed. Its pending requests never complete.
    ERROR_INTERNAL = -12,
    /// The server did not accept this client, or the receiver dropped this message.
    ERROR_REJECTED = -13,
    /// One side closed the connection.
    ERROR_CLOSED = -14,
    /// The access reaches outside its region.
    ERROR_OUT_OF_BOUNDS = -15,
    /// The region key lacks the right.
    ERROR_FORBIDDEN = -16,
    /// The region key's region has been destroyed.
    ERROR_STALE_KEY = -17,
    /// The CUDA driver failed a call or a copy.
    ERROR_DEVICE = -18,
}

macro_rules! error_statuses {
    ($($name:ident => $status:ident,)*) => {
        impl From<ErrorKind> for Status {
            #[inline]
            fn from(kind: ErrorKind) -> Self {
                match kind { $(ErrorKind::$name => Self::$status,)* }
            }
        }

        impl Status {
            /// The kind of error that a status code stands for, if any.
            pub fn error_of(code: i32) -> Option<ErrorKind> {
                [$(ErrorKind::$name,)*].into_iter().find(|&kind| Self::from(kind) as i32 == code)
            }
        }
    };
}

error_statuses! {
    InvalidArgument => ERROR_INVALID_ARGUMENT,
    InvalidSetting => ERROR_INVALID_SETTING,
    Truncated => ERROR_TRUNCATED,
    Cancelled => ERROR_CANCELLED,
    Unreachable => ERROR_UNREACHABLE,
    PeerLost => ERROR_PEER_LOST,
    Protocol => ERROR_PROTOCOL,
    Resource => ERROR_RESOURCE,
    Packing => ERROR_PACKING,
    TimedOut => ERROR_TIMED_OUT,
    WouldBlock => ERROR_WOULD_BLOCK,
    Internal => ERROR_INTERNAL,
    Rejected => ERROR_REJECTED,
    Closed => ERROR_CLOSED,
    OutOfBounds => ERROR_OUT_OF_BOUNDS,
    Forbidden => ERROR_FORBIDDEN,
    StaleKey => ERROR_STALE_KEY,
    Device => ERROR_DEVICE,
}
