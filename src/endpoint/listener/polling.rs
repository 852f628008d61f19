//! Drives the handshakes of listeners and of connection requests.

use super::state::{Listeners, Reply};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::transport::stall::Escalation;

impl Listeners {
    /// Whether a connection is halfway made, so that its events should not wait.
    pub fn is_busy(&self) -> bool {
        !(self.incoming.is_empty() && self.connectors.is_empty())
    }

    /// Returns what became of this side's connection requests that have now ended.
    pub fn tick(&mut self, events: &[u64]) -> Vec<Reply> {
        if self.listeners.is_empty() && self.connectors.is_empty() {
            return Vec::new();
        }
        let now = clock::now();
        let mut tokens = events.to_vec();
        if self.stall.take_due(now) {
            tokens.extend(self.listeners.keys());
        }
        if now - self.swept >= SECOND {
            self.swept = now;
            tokens.extend(self.incoming.keys().chain(self.connectors.keys()));
        }
        let mut replies = Vec::new();
        for token in tokens {
            self.accept_all(token);
            self.serve_incoming(token, false);
            replies.extend(self.serve_connector(token));
        }
        match self.stall.escalate() {
            Some(Escalation::Report(why)) => self.log.notice(why),
            Some(Escalation::Refuse(why)) => {
                self.listeners.values().for_each(|it| it.socket.refuse_all(&why, |_| ()));
            }
            None => {}
        }
        replies
    }

    pub fn longest_sleep(&self) -> u64 {
        match (self.stall.is_stalled(), self.is_busy()) {
            (true, _) => MILLISECOND,
            (_, true) => SECOND,
            _ => u64::MAX,
        }
    }

    pub fn close(&mut self) {
        while let Some(&listener) = self.listeners.keys().next() {
            let _ = self.stop_listening(listener);
        }
        std::mem::take(&mut self.connectors).into_values().for_each(|it| it.handshake.hang_up());
    }
}
