//! An error has a code for programs and a message for people.

use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

/// Why a call or a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is null, stale, out of range or malformed.
    InvalidArgument,
    /// A setting has a value that means nothing.
    InvalidSetting,
    /// The message was longer than the buffer, which holds its start.
    Truncated,
    /// The request was cancelled, or its worker destroyed.
    Cancelled,
    /// No permitted transport reaches the peer.
    Unreachable,
    /// The peer died or destroyed its worker.
    PeerLost,
    /// The server did not accept this client, or the receiver dropped this message.
    Rejected,
    /// One side closed the connection.
    Closed,
    /// The peer sent something that no Tagwire of this version sends.
    Protocol,
    /// The system refused memory, a descriptor or a call.
    Resource,
    /// The sender's pack callback or device failed, which fails both sides, or this receive's
    /// unpack callback did.
    Packing,
    /// The time limit passed.
    TimedOut,
    /// The operation cannot finish at once and was given no request.
    WouldBlock,
    /// The access reaches outside its region.
    OutOfBounds,
    /// The key lacks the right.
    Forbidden,
    /// The key's region has been destroyed.
    StaleKey,
    /// The CUDA driver failed a call or a copy.
    Device,
    /// Tagwire has a fault, and the worker is unusable.
    Internal,
}

impl ErrorKind {
    /// Returns a few constant words for the kind.
    pub const fn text(self) -> &'static std::ffi::CStr {
        match self {
            Self::InvalidArgument => c"invalid argument",
            Self::InvalidSetting => c"invalid setting",
            Self::Truncated => c"the message is longer than the buffer",
            Self::Cancelled => c"cancelled",
            Self::Unreachable => c"the peer is unreachable",
            Self::PeerLost => c"the peer is gone",
            Self::Rejected => c"rejected by the peer",
            Self::Closed => c"the connection is closed",
            Self::Protocol => c"the peer broke the protocol",
            Self::Resource => c"out of resources",
            Self::Packing => c"a pack or unpack callback failed, or the sender's device did",
            Self::TimedOut => c"timed out",
            Self::WouldBlock => c"the operation cannot finish at once",
            Self::OutOfBounds => c"the access reaches outside its region",
            Self::Forbidden => c"the key lacks the right",
            Self::StaleKey => c"the key is stale: its region has been destroyed",
            Self::Device => c"the CUDA driver failed a copy",
            Self::Internal => c"internal error",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text().to_string_lossy())
    }
}

/// A kind of failure, with a message that names the operation, the peer and the cause.
// The box keeps it one pointer wide, so that a `Result` on the fast path stays in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Details { kind, message: message.to_string() }))
    }

    #[cold]
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// The end of a peer that has broken the protocol by sending `what`.
    #[cold]
    pub(crate) fn cut_off(peer: impl fmt::Display, what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Protocol, format_args!("{peer} was cut off: it sent {what}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Puts the operation or the peer in front of the message.
    #[cold]
    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{context}: {self}"))
    }
}

impl From<ErrorKind> for Error {
    #[cold]
    fn from(kind: ErrorKind) -> Self {
        Self::new(kind, kind.text().to_string_lossy())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
