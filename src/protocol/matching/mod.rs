//! The queues of posted receives and of unexpected messages.
//!
//! Both are lists in order of arrival. A search looks at the front of the list and builds a hash
//! index only when that fails, so matching in order costs what a list costs, and any other order
//! costs a constant.

mod index;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub use posted::Posted;
pub use unexpected::Unexpected;

/// A queue no longer than this is searched from end to end.
const SHORT: usize = 8;
