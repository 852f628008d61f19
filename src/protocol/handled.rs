//! What a protocol makes of a peer's frame.

/// An error ends the connection. It finishes the sentence "the peer sent ...".
pub type Handled<T = ()> = Result<T, &'static str>;

pub const MALFORMED: &str = "a malformed frame";
pub const UNKNOWN_KIND: &str = "a frame of an unknown kind";
