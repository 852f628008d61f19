//! Errors, identifiers, pools and plain values. Imports nothing.
#![forbid(unsafe_code)]

mod compound;
mod error;
mod ids;
mod queue;
mod rights;
mod shape;
mod update;

pub use error::{Error, ErrorKind, Result};
pub use ids::{Envelope, Key, Outcome, PeerId, Selector};
pub use queue::{Handle, NONE, Queue};
pub use rights::Rights;
pub use shape::{Blocks, Dimension, MOST_DIMENSIONS, SPARSE_LENGTH, Shape, Span, reach};
pub use update::{Element, Operator, Update};
