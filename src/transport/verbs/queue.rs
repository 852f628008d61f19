//! One queue pair, and the work that is posted on it.

use super::adapter::Adapter;
use super::card::Pair;
use super::errands::Leg;
use super::table::{Ending, PairPlan, Slice, Work};
use rustix::io::Result;
use std::collections::VecDeque;
use std::sync::Arc;

const DEPTH: usize = 64;
/// Of inline sends, one in so many is signalled.
const SIGNAL_PERIOD: usize = 16;

/// What a piece of work keeps until it has completed.
#[derive(Default)]
pub struct Cargo {
    pub buffer: Option<Slice>,
    pub leg: Option<Leg>,
}

pub struct Queue {
    /// First, so that the card has let go of the cargo before that is dropped.
    pub pair: Arc<Pair>,
    /// Of all its work.
    pub id: u64,
    /// Each with whether it is signalled.
    posted: VecDeque<(bool, Cargo)>,
    signalled: usize,
    pub unsignalled: usize,
    pub borrowed: usize,
}

impl Queue {
    /// Cards do not tell how much they take inline, and refuse a pair that asks for more.
    pub fn new(adapter: &Adapter, id: u64, access: u32, inline: &[u32]) -> Result<Self> {
        let partition_index = adapter.place.partition_index;
        // The place to spare is for the read that an exit posts.
        let plan =
            PairPlan { depth: DEPTH as u32 + 1, access, partition_index, ..PairPlan::default() };
        let mut made = inline.iter().map(|&longest_inline| PairPlan { longest_inline, ..plan });
        let pair = made.find_map(|plan| adapter.card.create_pair(plan).ok());
        let pair = pair.map_or_else(|| adapter.card.create_pair(plan), Ok)?.into();
        Ok(Self { pair, id, posted: VecDeque::new(), signalled: 0, unsignalled: 0, borrowed: 0 })
    }

    pub fn is_idle(&self) -> bool {
        self.posted.is_empty()
    }

    /// Half of the completion queue is kept for the pairs that wait for none, so that peers who do
    /// not read stop nobody else.
    #[inline(always)]
    pub fn has_room(&self, adapter: &Adapter) -> bool {
        let share = if self.signalled == 0 { adapter.room } else { adapter.room / 2 };
        self.posted.len() < DEPTH && adapter.posted < share
    }

    /// There must be room. Work with cargo is signalled, so that its cargo comes back soon.
    ///
    /// # Safety
    /// The work's local slice is inline, or is the cargo's buffer, or is kept by its leg.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        adapter: &mut Adapter,
        mut work: Work,
        cargo: Cargo,
    ) -> Result<()> {
        work.id = self.id;
        work.is_signalled |= !work.is_inline
            || cargo.leg.is_some()
            || self.unsignalled + 1 >= SIGNAL_PERIOD
            || adapter.posted >= adapter.room / 4;
        // SAFETY: the caller promises it, and the cargo is kept.
        if let Err(errno) = unsafe { self.pair.post(&work) } {
            // Earlier parts of one errand may be using it.
            adapter.spare.extend(cargo.buffer.filter(|_| cargo.leg.is_none() || self.is_idle()));
            return Err(errno);
        }
        self.signalled += usize::from(work.is_signalled);
        self.unsignalled = if work.is_signalled { 0 } else { self.unsignalled + 1 };
        self.borrowed += usize::from(cargo.buffer.is_some());
        adapter.posted += 1;
        self.posted.push_back((work.is_signalled, cargo));
        Ok(())
    }

    /// Takes one completion, which stands for the unsignalled work before it too.
    #[inline(always)]
    pub fn retire(&mut self, adapter: &mut Adapter, ending: Ending) {
        while let Some((is_signalled, Cargo { buffer, leg })) = self.posted.pop_front() {
            if let Some(leg) = leg.filter(|_| ending == Ending::Done) {
                leg.finish(buffer);
            }
            self.borrowed -= usize::from(buffer.is_some());
            adapter.spare.extend(buffer);
            adapter.posted -= 1;
            if is_signalled {
                self.signalled -= 1;
                break;
            }
        }
    }

    pub fn destroy(self, adapter: &mut Adapter) {
        adapter.owners.remove(&self.pair.plan.number);
        drop(self.pair);
        adapter.posted -= self.posted.len();
        adapter.spare.extend(self.posted.into_iter().filter_map(|posted| posted.1.buffer));
    }
}
