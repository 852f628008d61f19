//! The C ABI, from which cbindgen makes include/tagwire.h. Imports `api`.
//!
//! The header's comments are the safety contract of every function here. A null pointer is refused,
//! or means what the header says.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

// The header lists the functions in this order.
mod boundary;
mod version;

mod combining;
mod context;
mod device;
mod worker;

mod endpoint;
mod listener;

mod send;

mod receive;
mod request;

mod queue;

mod channels;
mod region;

mod access;
mod flush;

mod group;
mod reduction;

mod counters;
mod data;

mod describer;
mod logging;
