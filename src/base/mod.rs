//! Errors, identifiers, pools, plain values and raw spans. This layer imports no other.
#![deny(unsafe_code)]

#[allow(unsafe_code)]
pub mod cache;
mod compound;
#[allow(unsafe_code)]
pub mod copy;
mod error;
mod ids;
mod peer_map;
mod queue;
#[allow(unsafe_code)]
mod reduction;
mod rights;
mod shape;
#[cfg(test)]
#[allow(unsafe_code)]
pub mod shared_bytes;
#[allow(unsafe_code)]
mod slice;
#[allow(unsafe_code)]
mod span;
mod update;

pub use error::{Error, ErrorKind, Result};
pub use ids::{Envelope, Key, Outcome, PeerId, Selector};
pub use peer_map::{PeerMap, slot_at};
pub use queue::{Handle, NONE, Queue};
pub use reduction::{CombineFunction, Reduction};
pub use rights::Rights;
pub use shape::{Blocks, Dimension, MOST_DIMENSIONS, SPARSE_LENGTH, Shape, Span, reach};
pub use slice::Slice;
pub(crate) use slice::Words;
pub use span::{RawSpan, RawSpanMut};
pub use update::{Element, Operator, Update};
