//! A group's shared segment on one host: its layout, and its end.
//!
//! It begins with two words for the whole group. Then come the control words of each team, and then
//! each team's cells. A page takes memory only once a member writes it.

use super::slots::{CONTROL_BYTES, LARGEST_PAGE, Slots};
use super::team::Team;
use super::topology::Members;
use crate::base::Words;
use crate::transport::Segment;
use crate::wire::group::Failure;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

/// It is [`INTACT`] until it gets the group's first failure, or is discarded.
const STATE: usize = 0;
const INTACT: u64 = 1;
/// How many of the host's members have left the group.
const LEAVERS: usize = 128;

fn control_bytes(teams: &[Members]) -> usize {
    (CONTROL_BYTES * (1 + teams.iter().map(Vec::len).sum::<usize>())).next_multiple_of(LARGEST_PAGE)
}

fn cell_bytes(team: &Members) -> usize {
    team.len() * Slots::cell_bytes(team.len())
}

pub fn length_for(teams: &[Members]) -> usize {
    control_bytes(teams) + teams.iter().map(cell_bytes).sum::<usize>()
}

/// Prepares a new segment, before it is offered.
pub fn initialize(segment: &impl Segment) {
    Words::new(segment.memory()).at(STATE).store(INTACT, SeqCst);
}

/// The words at the start of a segment.
pub struct State(Words);

impl State {
    /// Returns the failure that some member has left here. Without one, all that this member has read so
    /// far is what its writers meant: one that has failed may have reused memory that it had offered.
    #[inline(always)]
    pub fn failure(&self) -> Option<Failure> {
        // It pairs with `mark_failed`, which comes before the failed member's buffers are reused.
        fence(Acquire);
        let state = self.0.at(STATE).load(Relaxed);
        (state != INTACT).then(|| Failure::from_numbers((state >> 32) as u8, state as u32))
    }

    pub fn mark_failed(&self, Failure { reason, culprit }: Failure) {
        let state = (reason as u64) << 32 | u64::from(culprit);
        let _ = self.0.at(STATE).compare_exchange(INTACT, state, SeqCst, SeqCst);
    }
}

pub struct Shared<S> {
    segment: S,
    pub state: State,
    /// The whole host's team, and then this member's teams in the tree.
    pub teams: Vec<Team>,
}

impl<S: Segment> Shared<S> {
    /// `ranks` are those of the host's members, of which this one has the index `local`.
    pub fn new(
        segment: S,
        teams: &[Members],
        ranks: &[u32],
        local: usize,
        is_enrolled: bool,
    ) -> Self {
        let (memory, mut own) = (segment.memory(), Vec::new());
        let (mut control, mut cells) = (CONTROL_BYTES, control_bytes(teams));
        for team in teams {
            let (control_end, cells_end) =
                (control + team.len() * CONTROL_BYTES, cells + cell_bytes(team));
            if let Some(me) = team.iter().position(|&member| member == local) {
                let (control, cells) =
                    (memory.part(control..control_end), memory.part(cells..cells_end));
                let slots = Slots::new(control, cells, me, is_enrolled);
                let ranks = team.iter().map(|&member| ranks[member]).collect();
                own.push(Team { slots, ranks, tuner: None, refusals: 0 });
            }
            control = control_end;
            cells = cells_end;
        }
        Self { segment, state: State(Words::new(memory)), teams: own }
    }

    #[inline(always)]
    pub fn resident_bytes(&self) -> usize {
        self.teams.iter().map(|team| team.slots.resident_bytes()).sum()
    }

    /// Frees those of this member's cells that nobody has left to read. The group must be idle.
    pub fn trim(&mut self) {
        for team in self.teams.iter_mut().filter(|team| team.slots.resident_bytes() > 0) {
            if let Some(cells) = team.slots.take_idle_cells() {
                let start = cells.start().addr() - self.state.0.memory().start().addr();
                self.segment.trim(start..start + cells.len());
            }
        }
    }

    /// Leaves the segment, also on behalf of lost members. The others may still have to read what this
    /// member wrote, so it is the last one to leave that frees the memory.
    pub fn leave(self, is_lost: impl Fn(u32) -> bool) {
        let Team { slots, ranks, .. } = &self.teams[0];
        let is_leaving = |&member: &usize| member == slots.me || is_lost(ranks[member]);
        let count = (0..slots.size).filter(is_leaving).filter(|&it| slots.mark_left(it)).count();
        let before = self.state.0.at(LEAVERS).fetch_add(count as u64, AcqRel);
        if before as usize + count >= slots.size {
            self.segment.discard();
        }
    }
}
