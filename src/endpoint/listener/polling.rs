//! Drives the handshakes of listeners and of connection requests.

use super::state::{Accepted, Connector, Listeners};
use crate::base::{PeerId, Result};
use crate::sys::clock::{self, MILLISECOND, SECOND};

impl Listeners {
    /// Whether a connection is halfway made, so that its events should not wait.
    pub fn is_busy(&self) -> bool {
        !(self.incoming.is_empty() && self.connectors.is_empty())
    }

    /// Gives the calls that have come to an end.
    pub fn tick(&mut self, events: &[u64]) -> Vec<(PeerId, Result<Accepted>)> {
        if self.listeners.is_empty() && self.connectors.is_empty() {
            return Vec::new();
        }
        let now = clock::now();
        let mut numbers: Vec<_> = events.to_vec();
        if self.stall.take_due(now) {
            numbers.extend(self.listeners.keys());
        }
        if now - self.swept >= SECOND {
            self.swept = now;
            numbers.extend(self.incoming.keys().chain(self.connectors.keys()));
        }
        let mut ended = Vec::new();
        for number in numbers {
            self.admit(number);
            self.serve_incoming(number, false);
            ended.extend(self.serve_connector(number));
        }
        self.escalate();
        ended
    }

    pub fn longest_sleep(&self) -> u64 {
        match (self.stall.is_stalled(), self.is_busy()) {
            (true, _) => MILLISECOND,
            (_, true) => SECOND,
            _ => u64::MAX,
        }
    }

    pub fn close(&mut self) {
        self.listeners
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|listener| drop(self.stop_listening(listener)));
        std::mem::take(&mut self.connectors).into_values().for_each(Connector::hang_up);
    }
}
