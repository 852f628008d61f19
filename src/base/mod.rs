//! Errors, identifiers, pools, plain values and raw spans. This layer imports no other.
#![deny(unsafe_code)]

mod compound;
#[allow(unsafe_code)]
pub mod copy;
mod error;
mod ids;
mod queue;
mod rights;
mod shape;
#[cfg(test)]
#[allow(unsafe_code)]
pub mod shared_bytes;
#[allow(unsafe_code)]
mod span;
mod update;

pub use error::{Error, ErrorKind, Result};
pub use ids::{Envelope, Key, Outcome, PeerId, Selector};
pub use queue::{Handle, NONE, Queue};
pub use rights::Rights;
pub use shape::{Blocks, Dimension, MOST_DIMENSIONS, SPARSE_LENGTH, Shape, Span, reach};
pub use span::{RawSpan, RawSpanMut};
pub use update::{Element, Operator, Update};
