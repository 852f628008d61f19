//! Finds a frame that the provider has lost.
//!
//! An injected send has no completion, and its failure names no peer. So a sender asks about frames
//! that have stayed unacknowledged. Each answer proves that both sides run and that the fabric
//! carries messages, so a frame that many answers lack is lost. A stopped peer gives no answer.

use super::state::{Connection, Engine, Outbound, has_reached};
use crate::base::PeerId;
use crate::sys::clock::{self, SECOND};
use crate::wire::ofi::PROBE;

const REVIEW_PERIOD: u64 = SECOND;
const MOST_MISSES: u32 = 10;

impl Connection {
    /// Returns whether the peer is to be asked now how many frames it has.
    fn start_probe(&mut self) -> bool {
        let Outbound { sent, acknowledged, probes, .. } = &mut self.outbound;
        if has_reached(*acknowledged, probes.watched) {
            (probes.watched, probes.misses) = (*sent, 0);
            return false;
        }
        !self.auxiliary.is_gone() && !std::mem::replace(&mut probes.awaits_answer, true)
    }
}

impl Engine {
    /// Does what falls due with time.
    pub fn review(&mut self) {
        self.forget_retired();
        let now = clock::now();
        if now < self.review_at {
            return;
        }
        self.review_at = now + REVIEW_PERIOD;
        let up = self.connections.0.iter_mut().filter(|it| it.is_up());
        let due: Vec<_> = up.filter_map(|it| it.start_probe().then_some(it.peer)).collect();
        due.into_iter().for_each(|peer| self.send_control(peer, PROBE, 0));
    }

    /// Takes the answer to a probe, which has acknowledged more frames or not.
    pub fn end_probe(&mut self, peer: PeerId, has_advanced: bool) {
        let Some(Connection { outbound, .. }) = self.connections.get(peer) else { return };
        let probes = &mut outbound.probes;
        if !std::mem::take(&mut probes.awaits_answer) {
            return;
        }
        probes.misses = if has_advanced { 0 } else { probes.misses + 1 };
        if probes.misses >= MOST_MISSES && !has_reached(outbound.acknowledged, probes.watched) {
            self.break_connection(peer, "the provider has lost a message to it");
        }
    }
}
