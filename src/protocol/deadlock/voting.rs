//! What a rank does when its turn comes: it votes, or passes the snapshots on.

use super::watch::{CHILDREN, Child, Phase, Watch};
use crate::base::PeerId;
use crate::endpoint::Platform;
use crate::protocol::completion::Completions;
use crate::protocol::engine::Engine;
use crate::protocol::flow::Control;
use crate::wire::frame::{Head, SNAPSHOTS, VOTE};

/// A vote has this bit if one of its ranks waits for more than the end of the job.
const IS_STUCK: u64 = 1;
/// Every transport takes a frame of this length.
const FRAME_BYTES: usize = 1024;

/// What the watch wants of its rank next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    None,
    /// It holds the number of the wave.
    Vote(u32),
    Snapshot,
    Flush,
}

/// Returns the rank to which a rank's votes go. Rank zero is the root.
pub fn parent_of(rank: u32) -> Option<u32> {
    Some(rank.checked_sub(1)? / CHILDREN as u32)
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Makes this worker the one that votes for a rank.
    pub fn watch_for_deadlock(&mut self, rank: u32, ranks: u32) {
        let count = u64::from(ranks).saturating_sub(Watch::first_child(rank)).min(CHILDREN);
        let children = (0..count).map(|_| Child::default()).collect();
        let phase = Phase::Voting;
        let watch = Watch { rank, parent: None, children, wave: 0, phase, last_sum: None };
        self.state.watch = Some(Box::new(watch));
    }

    pub fn deadlock_duty(&self) -> Duty {
        let Some(watch) = &self.state.watch else { return Duty::None };
        let mut children = watch.children.iter();
        match watch.phase {
            Phase::Voting if children.all(|it| it.vote.is_some()) => Duty::Vote(watch.wave),
            Phase::Proven if children.all(|it| it.has_sent_all) => Duty::Snapshot,
            Phase::Sending(..) => Duty::Flush,
            _ => Duty::None,
        }
    }

    /// Casts the vote that is due. Only the root has no parent.
    pub fn vote(&mut self, parent: Option<PeerId>, fingerprint: u64, is_finalizing: bool) {
        if parent.is_some_and(|parent| self.open(parent).is_err()) {
            return;
        }
        let Some(watch) = &mut self.state.watch else { return };
        let own = fingerprint & !IS_STUCK | if is_finalizing { 0 } else { IS_STUCK };
        let add = |sum: u64, vote: u64| sum.wrapping_add(vote & !IS_STUCK) | vote & IS_STUCK;
        let sum = watch.children.iter().filter_map(|child| child.vote).fold(own, add);
        (watch.parent, watch.phase) = (parent, Phase::Voted);
        match parent {
            Some(parent) => {
                self.state.peers.send_control(parent, Control::words(VOTE, watch.rank.into(), sum));
            }
            // All ranks are ending, however slowly.
            None if sum & IS_STUCK == 0 => watch.phase = Phase::Over,
            None => {
                let is_proven = watch.last_sum.replace(sum) == Some(sum);
                watch.start_wave(&mut self.state.peers, is_proven);
            }
        }
    }

    /// Takes the snapshot that is due, as one line. The root gets all the ranks' lines back.
    pub fn add_snapshot(&mut self, mut lines: Vec<u8>) -> Option<Vec<u8>> {
        let watch = self.state.watch.as_mut()?;
        for child in &mut watch.children {
            lines.push(b'\n');
            lines.append(&mut child.snapshots);
        }
        if watch.parent.is_none() {
            watch.phase = Phase::Over;
            return Some(lines);
        }
        watch.phase = Phase::Sending(lines, 0);
        None
    }

    /// Sends the parent as much of the snapshots as there is room for.
    pub fn flush_snapshots(&mut self) {
        let Some(watch) = &mut self.state.watch else { return };
        let (Some(parent), Phase::Sending(lines, sent)) = (watch.parent, &mut watch.phase) else {
            return;
        };
        while self.state.peers.is_open(parent) && *sent < lines.len() {
            let end = lines.len().min(*sent + FRAME_BYTES);
            let head =
                Head { kind: SNAPSHOTS, words: [watch.rank.into(), (end == lines.len()).into()] };
            let mut path = self.transports.path(parent, &mut self.state.peers[parent].endpoint);
            if !path.send_bytes(head, lines[*sent..end].into()) {
                return;
            }
            *sent = end;
        }
        watch.phase = Phase::Over;
    }
}
