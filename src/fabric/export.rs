//! Memory that a peer copies to or from by itself, without knowing its address space.

use super::{Copied, Refused};
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportKind {
    Cuda = 1,
    Knem = 2,
    Verbs = 3,
}

/// What the peer needs for that. The engine carries it without looking inside.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Export {
    kind: u8,
    body: [u8; 176],
}

impl Export {
    pub fn new(kind: ExportKind, body: &(impl IntoBytes + Immutable)) -> Self {
        let mut export = Self { kind: kind as u8, ..Self::new_zeroed() };
        export.body[..size_of_val(body)].copy_from_slice(body.as_bytes());
        export
    }

    /// `None` where it is of another kind.
    pub fn body<T: FromBytes>(&self, kind: ExportKind) -> Option<T> {
        T::read_from_prefix(&self.body).ok().filter(|_| self.kind == kind as u8).map(|read| read.0)
    }
}

/// An export works until this is dropped.
pub type Hold = Option<Arc<dyn Any + Send + Sync>>;

/// What is done to exported memory. An update is of one aligned 64-bit word, and fetches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Read,
    Write,
    Add(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// An errand that is under way. Its buffer is in use until it ends, which it does before its peer is
/// reported lost. One that fails on a living peer can be done again another way.
#[derive(Clone, Default)]
pub struct Flight(Arc<AtomicU8>);

impl Flight {
    /// Release: pairs with `outcome`.
    pub fn end(&self, copied: Copied) {
        self.0.store(if copied.is_ok() { 1 } else { 2 }, Release);
    }

    pub fn outcome(&self) -> Option<Copied> {
        [None, Some(Ok(())), Some(Err(Refused))][usize::from(self.0.load(Acquire))]
    }
}

pub enum Takeoff {
    Started(Flight),
    /// There is no room now.
    Later,
    /// Nothing was done, and it must go another way.
    Never,
}
