//! The target's side of RMA: a service that exposes a worker's regions and answers requests.
//!
//! `requests` takes each origin's requests in order, and has `execute` check and apply them. Their
//! answers wait in `answers` until `replies` has room to send them. A request on a GPU's memory
//! becomes a job (`jobs`), and is answered once the GPU has made its copies.

mod answers;
mod execute;
mod jobs;
mod mixed;
mod regions;
mod replies;
mod requests;
mod service;

pub use service::Target;
