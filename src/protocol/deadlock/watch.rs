//! One rank's place in the tree, and the frames that its parent and children send it.

use crate::base::{PeerId, RawSpan};
use crate::protocol::flow::Control;
use crate::protocol::handled::{Handled, MALFORMED};
use crate::protocol::peer::Peers;
use crate::wire::frame::{Head, SNAPSHOTS, VOTE, WAVE};

pub(super) const CHILDREN: u64 = 8;
/// A rank takes so many bytes of snapshots from each child, and drops the rest.
const MOST_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Child {
    pub(super) peer: Option<PeerId>,
    pub(super) vote: Option<u64>,
    pub(super) snapshots: Vec<u8>,
    pub(super) has_sent_all: bool,
}

pub(super) enum Phase {
    Voting,
    Voted,
    Proven,
    /// These snapshots are for the parent, and so many of their bytes have left.
    Sending(Vec<u8>, usize),
    Over,
}

pub struct Watch {
    pub(super) rank: u32,
    pub(super) parent: Option<PeerId>,
    pub(super) children: Vec<Child>,
    pub(super) wave: u32,
    pub(super) phase: Phase,
    /// The root keeps the sum of the last wave.
    pub(super) last_sum: Option<u64>,
}

impl Watch {
    pub(super) fn first_child(rank: u32) -> u64 {
        u64::from(rank) * CHILDREN + 1
    }

    fn child(&mut self, rank: u64) -> Handled<&mut Child> {
        let index = rank.wrapping_sub(Self::first_child(self.rank));
        self.children.get_mut(index as usize).ok_or(MALFORMED)
    }

    pub(super) fn start_wave(&mut self, peers: &mut Peers, is_proven: bool) {
        self.wave = self.wave.wrapping_add(1);
        self.phase = if is_proven { Phase::Proven } else { Phase::Voting };
        for child in &mut self.children {
            child.vote = None;
            let wave = Control::words(WAVE, is_proven.into(), 0);
            child.peer.into_iter().for_each(|peer| peers.send_control(peer, wave));
        }
    }

    pub fn handle(
        &mut self,
        peers: &mut Peers,
        peer: PeerId,
        Head { kind, words: [first, second] }: Head,
        payload: RawSpan,
    ) -> Handled {
        match (kind, &self.phase) {
            (VOTE, _) => {
                let child = self.child(first)?;
                (child.peer, child.vote) = (Some(peer), Some(second));
            }
            (WAVE, Phase::Voted) if self.parent == Some(peer) => self.start_wave(peers, first != 0),
            (SNAPSHOTS, Phase::Proven) => {
                let child = self.child(first)?;
                if child.snapshots.len() < MOST_BYTES {
                    payload.append_to(&mut child.snapshots);
                }
                child.has_sent_all = second != 0;
            }
            _ => return Err(MALFORMED),
        }
        Ok(())
    }
}
