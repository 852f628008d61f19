//! The lines that `TAGWIRE_SUMMARY` asks for. A job's report gets the same facts.

use super::engine::Engine;
use super::report::Recording;
use super::settings::Settings;
use crate::endpoint::{Endpoint, Linux, Transports};
use crate::protocol::{Counters, Traffic};
use crate::sys::log::{Level, Log};
use std::collections::BTreeMap;

pub struct Summary {
    log: Option<Log>,
    recording: Option<Recording>,
    by_path: BTreeMap<&'static str, Traffic>,
}

fn describe(traffic: &Traffic) -> String {
    let used = traffic.by_name().into_iter().filter(|(_, tally)| tally.count > 0);
    let parts = used.map(|(name, tally)| format!("{} {name} ({} B)", tally.count, tally.bytes));
    parts.collect::<Vec<_>>().join(", ")
}

impl Summary {
    /// Gives `None` where there is nothing to print and no report.
    pub fn begin(
        worker: String,
        settings: &Settings,
        transports: &Transports<Linux>,
    ) -> Option<Self> {
        let recording =
            Recording::begin(&worker, transports, settings.transports.rdma.obstacle.get());
        let prints = settings.summary;
        let log = prints.then_some(Log { level: Level::Info, worker });
        (prints || recording.is_some()).then(|| Self { log, recording, by_path: BTreeMap::new() })
    }

    fn line(&self, text: std::fmt::Arguments) {
        if let Some(log) = &self.log {
            log.line(Level::Info, text);
        }
    }

    /// Prints and counts the traffic of a peer that is about to be forgotten.
    pub fn add(&mut self, transports: &Transports<Linux>, endpoint: &Endpoint, traffic: &Traffic) {
        if let Some(recording) = &mut self.recording {
            recording.add(transports, endpoint, traffic);
        }
        if *traffic != Traffic::default() {
            let (name, path) = (endpoint.name(), transports.path_name(endpoint));
            self.line(format_args!("sent to {name} by {path}: {}", describe(traffic)));
            self.by_path.entry(path).or_default().add(traffic);
        }
    }

    pub fn finish(mut self, engine: &mut Engine) {
        engine.name_paths_by_services();
        for (peer, traffic) in engine.traffic_by_peer() {
            if let Ok(Some(endpoint)) = engine.endpoint(peer) {
                self.add(&engine.transports, endpoint, &traffic);
            }
        }
        if let Some(recording) = self.recording.take() {
            recording.finish(&engine.counters());
        }
        for (path, traffic) in &self.by_path {
            self.line(format_args!("sent in all by {path}: {}", describe(traffic)));
        }
        let Counters { bytes_read, bytes_written, bytes_streamed, .. } = engine.counters();
        let Counters { refused_copies, throttles, peak_unexpected_bytes, .. } = engine.counters();
        self.line(format_args!(
            "copied directly, of messages and accesses: {bytes_read} B read, {bytes_written} B written"
        ));
        self.line(format_args!("streamed instead, of rendezvous messages: {bytes_streamed} B"));
        self.line(format_args!("unexpected messages: {peak_unexpected_bytes} B at most"));
        self.line(format_args!(
            "fallbacks: {refused_copies} refused copies, {throttles} throttles"
        ));
    }
}
