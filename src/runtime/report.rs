//! What a worker tells the recorder that `tagwire run --report` preloads: that it has begun, and at
//! its end each peer's traffic and path. cli/src/report/records.rs reads this JSON.

use crate::endpoint::{Endpoint, Linux, Transports};
use crate::protocol::{Counters, Traffic};
use crate::sys::recorder::Recorder;
use std::fmt::Write;

/// A server meets ever more clients. Those past this number count only in the worker's total.
const MOST_PEERS: usize = 1 << 16;

pub struct Recording {
    recorder: Recorder,
    id: String,
    peers: Vec<String>,
    /// A worker without a usable port has no verbs transport that could say so for each peer.
    verbs_obstacle: Option<String>,
}

/// Text travels as hexadecimal digits, so nothing in it needs escaping.
fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().fold(String::new(), |mut digits, byte| {
        let _ = write!(digits, "{byte:02x}");
        digits
    })
}

/// The fields `count` and `bytes`, over all protocols.
fn total(traffic: &Traffic) -> String {
    let tallies = traffic.by_name().map(|(_, tally)| tally);
    let count: u64 = tallies.iter().map(|it| it.count).sum();
    let bytes = tallies.iter().map(|it| it.bytes).fold(0, u64::saturating_add);
    format!(r#""count":{count},"bytes":{bytes}"#)
}

impl Recording {
    /// Gives `None` in a job that has no report.
    pub fn begin(
        name: &str,
        transports: &Transports<Linux>,
        verbs_obstacle: Option<&String>,
    ) -> Option<Self> {
        let recorder = Recorder::find()?;
        let (id, name) = (hex(transports.address().identity.id), hex(name));
        recorder.tell(format!(r#"{{"worker_began":{{"id":"{id}","name":"{name}"}}}}"#));
        Some(Self { recorder, id, peers: Vec::new(), verbs_obstacle: verbs_obstacle.cloned() })
    }

    pub fn add(&mut self, transports: &Transports<Linux>, endpoint: &Endpoint, traffic: &Traffic) {
        let path = transports.path_name(endpoint);
        if self.peers.len() < MOST_PEERS && (path != "none" || *traffic != Traffic::default()) {
            let mut why = transports.reasons(endpoint);
            if let ("tcp", Some(obstacle)) = (path, &self.verbs_obstacle) {
                why = format!("{why}; {obstacle}");
            }
            let (id, why) = (hex(endpoint.worker_id()), hex(why));
            let total = total(traffic);
            self.peers.push(format!(r#"{{"id":"{id}","path":"{path}","why":"{why}",{total}}}"#));
        }
    }

    pub fn finish(self, counters: &Counters) {
        let Counters { refused_copies, throttles, .. } = counters;
        let (id, total, peers) = (self.id, total(&counters.traffic), self.peers.join(","));
        self.recorder.tell(format!(
            r#"{{"worker_ended":{{"id":"{id}",{total},"refused_copies":{refused_copies},"throttles":{throttles},"peers":[{peers}]}}}}"#
        ));
    }
}

/// Whether this process is part of a job under `tagwire run --report`.
pub fn is_reported() -> bool {
    Recorder::find().is_some()
}
