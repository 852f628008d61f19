//! `tagwire perf`: latency, rate and bandwidth between two processes, with no MPI.
//!
//! The client leads. It sends the server each step, and does all the timing.

mod client;
#[allow(unsafe_code)]
mod memory;
mod options;
#[allow(unsafe_code)]
mod pair;
mod report;
mod roles;
mod server;
#[allow(unsafe_code)]
mod side;
mod step;

pub use options::Options;
pub use roles::run;
