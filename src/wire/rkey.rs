//! A transport's remote key for registered memory.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// What a peer needs to read or write registered memory by itself. The protocols carry it without
/// looking inside. Whoever makes rkeys picks a `kind` of its own, and lays the body out as it likes.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Rkey {
    kind: u8,
    body: [u8; 176],
}

impl Rkey {
    pub fn new(kind: u8, body: &(impl IntoBytes + Immutable)) -> Self {
        let mut rkey = Self { kind, ..Self::new_zeroed() };
        rkey.body[..size_of_val(body)].copy_from_slice(body.as_bytes());
        rkey
    }

    /// Returns `None` where the rkey is of another kind.
    pub fn body<T: FromBytes>(&self, kind: u8) -> Option<T> {
        let (body, _) = T::read_from_prefix(&self.body).ok()?;
        (self.kind == kind).then_some(body)
    }
}
