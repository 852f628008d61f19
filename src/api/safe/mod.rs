//! The safe API. Blocking calls borrow their data, and the others own it.

mod active;
mod blocking;
mod connections;
mod layout;
mod operation;
mod probe;
mod region;
mod remote;
mod request;
mod stream;
mod worker;

pub use active::{ActiveMessage, Payload};
pub use connections::Listener;
pub use layout::{Foreign, Layout, Packed, Strided};
pub use probe::Message;
pub use region::Region;
pub use remote::Remote;
pub use request::{Canceller, Completion, Request};
pub use worker::{Endpoint, Worker};

use super::raw::{self, Report};
use crate::base::{Envelope, PeerId, Result};
use std::time::Duration;

fn nanoseconds(timeout: Duration) -> u64 {
    timeout.as_nanos().try_into().unwrap_or(raw::FOREVER)
}

fn result_of(worker: Option<&raw::Worker>, report: &Report) -> Result<Envelope> {
    if let Some(kind) = report.error() {
        return Err(worker
            .and_then(|worker| worker.explain(report))
            .unwrap_or_else(|| kind.into()));
    }
    let peer = PeerId::from_bits(report.endpoint).expect("what succeeded has a peer");
    Ok(Envelope { key: report.key, peer, length: report.length as usize })
}
