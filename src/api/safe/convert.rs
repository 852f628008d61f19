//! Conversions between the safe API and the raw one.

use crate::api::raw::{self, Report};
use crate::base::{Envelope, PeerId, Result};
use std::time::Duration;

pub fn nanoseconds(timeout: Duration) -> u64 {
    timeout.as_nanos().try_into().unwrap_or(raw::FOREVER)
}

pub fn result_of(worker: Option<&raw::Worker>, report: &Report) -> Result<Envelope> {
    if let Some(kind) = report.error() {
        let explained = worker.and_then(|worker| worker.explain(report));
        return Err(explained.unwrap_or_else(|| kind.into()));
    }
    let peer = PeerId::from_bits(report.endpoint).expect("what succeeded has a peer");
    Ok(Envelope { key: report.key, peer, length: report.length as usize })
}
