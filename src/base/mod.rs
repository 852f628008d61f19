//! Errors, identifiers and pools. Imports nothing.
#![forbid(unsafe_code)]

mod error;
mod ids;
mod queue;

pub use error::{Error, ErrorKind, Result};
pub use ids::{Envelope, Key, Outcome, PeerId, Selector};
pub use queue::{Handle, NONE, Queue};
