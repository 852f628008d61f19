//! libucp.so.0: UCX's UCP interface, translated to Tagwire's public raw API.
//!
//! `state` holds the objects behind UCP's handles, and the files beside it hold the exported
//! functions, one area of UCP to a file. Matching, fragmenting and ordering are all Tagwire's.
//!
//! Each exported function has the contract that UCX's headers give it. A handle or a struct is
//! taken as an `Option` of a reference, which has the ABI of a pointer that may be null. Other
//! pointers are turned into a type such as `Buffer` on entry, so that the code below is safe.

mod abi;
mod am;
mod boundary;
mod catalogue;
mod config;
mod context;
mod datatype;
mod endpoint;
mod flush;
mod generic;
#[cfg(test)]
mod layout;
mod legacy;
mod libucs;
mod listener;
mod memory;
mod param;
mod report;
mod request;
mod rkey;
mod rma;
mod sgl;
mod state;
mod stream;
mod summary;
mod tag;
mod thresholds;
mod translate;
mod unsupported;
mod wakeup;
mod worker;
