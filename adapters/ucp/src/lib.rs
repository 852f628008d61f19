//! libucp.so.0: UCX's UCP interface on Tagwire's raw API. See docs/ucx.md.
//!
//! Each exported function has the contract that UCX's headers give it. "UCP's contract" in a
//! safety comment means that one.

mod abi;
mod active;
mod boundary;
mod catalogue;
mod closing;
mod config;
mod context;
mod datatype;
mod endpoint;
#[cfg(test)]
mod layout;
mod legacy;
mod listener;
mod lock;
mod memory;
mod report;
mod request;
mod rma;
mod stream;
mod tag;
mod thresholds;
mod translate;
mod unsupported;
mod wakeup;
mod worker;
