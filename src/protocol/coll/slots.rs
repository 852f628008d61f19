//! The shared memory through which the members of a team pass data.
//!
//! A team's members count *rounds* in lockstep. In each round a member may write its own slot, and
//! reads the slots of some others. A slot is a cache line with the round's number, a [`Label`] and up
//! to [`INLINE`] bytes of data, and a larger cell for more. Each member has [`DEPTH`] slots, which it
//! uses in turn, so it may write that many rounds ahead of the slowest reader. Every word has one
//! writer, except those through which a sleeping member asks to be woken.

use crate::base::copy::BOUNCE_OFFSET;
use crate::base::{RawSpan, RawSpanMut, Slice, Words, cache};
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence, fence};

pub const DEPTH: usize = 8;
const LINE: usize = 64;
const INLINE: usize = LINE - 16;

/// Each member has so many bytes of lines and words. The words lie 128 bytes apart, behind the lines.
pub const CONTROL_BYTES: usize = 1024;
/// The last round that the member has finished reading.
const FINISHED: usize = DEPTH * LINE;
/// It is one if some member may be asleep until this one moves.
const HAS_SLEEPERS: usize = FINISHED + 128;
/// One more than the index of the member for which this one sleeps, or zero.
const SLEEPS_FOR: usize = FINISHED + 256;
/// It is one once the member has destroyed its group, or is known to be lost.
const HAS_LEFT: usize = FINISHED + 384;

/// No page is larger, so a member's cells can be given back to the kernel by themselves.
pub const LARGEST_PAGE: usize = 64 << 10;
/// A cell has at least so many bytes for each member.
const SHORTEST_PART: usize = 4 << 10;

/// Prefetching more of a cell would delay the reads of this round.
const MOST_PREFETCHED: usize = 2 << 10;

/// What a slot says of its data: a length of up to 2^56 bytes, the kind of collective, and flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(u64);

impl Label {
    /// The data begins with the length of each receiver's block.
    pub const HAS_LENGTHS: u64 = 1 << 5;
    /// The slot has the blocks' lengths and addresses in place of their data.
    pub const IS_DIRECT: u64 = 1 << 6;
    /// The member could not read a block at its address.
    pub const WAS_REFUSED: u64 = 1 << 7;

    /// `kind` is below 16.
    #[inline(always)]
    pub fn new(kind: u8, length: usize) -> Self {
        Self((length as u64) << 8 | u64::from(kind))
    }

    #[inline(always)]
    pub fn with(self, flag: u64, is_set: bool) -> Self {
        Self(self.0 | if is_set { flag } else { 0 })
    }

    #[inline(always)]
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    pub fn kind(self) -> u8 {
        self.0 as u8 & 15
    }

    #[inline(always)]
    pub fn length(self) -> usize {
        (self.0 >> 8) as usize
    }
}

/// A word of another member's that must reach a round's number.
#[derive(Clone, Copy, Default)]
struct Awaited {
    member: usize,
    offset: usize,
    round: u64,
}

/// One member's view of its team's memory.
pub struct Slots {
    control: Words,
    cells: Slice,
    pub size: usize,
    pub me: usize,
    /// The bytes of a cell, and of each member's share of one that also holds lengths and addresses.
    pub cell: usize,
    pub part: usize,
    /// The last round that this member has finished, and that every member is known to have.
    pub finished: u64,
    all_finished: u64,
    awaited: Awaited,
    /// The most bytes that this member has written to one cell since its cells were discarded.
    pub touched: usize,
    /// Whether a sleeper's `membarrier` stands in for a fence on the writers' side.
    pub is_enrolled: bool,
}

impl Slots {
    /// Returns the bytes of one member's cells, in a team of this size.
    pub fn cell_bytes(size: usize) -> usize {
        DEPTH * (size * SHORTEST_PART).next_multiple_of(LARGEST_PAGE) + LARGEST_PAGE
    }

    pub fn new(control: Slice, cells: Slice, me: usize, is_enrolled: bool) -> Self {
        let size = control.len() / CONTROL_BYTES;
        let cell = (Self::cell_bytes(size) - LARGEST_PAGE) / DEPTH;
        // This leaves room for a length and an address for each member.
        let part = (cell / size - 16) / LINE * LINE;
        let awaited = Awaited::default();
        let (finished, all_finished, touched) = (0, 0, 0);
        Self {
            control: Words::new(control),
            cells,
            size,
            me,
            cell,
            part,
            finished,
            all_finished,
            awaited,
            touched,
            is_enrolled,
        }
    }

    /// Returns each member's share of a cell that holds no lengths or addresses.
    #[inline(always)]
    pub fn slice(&self) -> usize {
        self.cell / self.size / LINE * LINE
    }

    #[inline(always)]
    fn word(&self, member: usize, offset: usize) -> &AtomicU64 {
        self.control.at(member * CONTROL_BYTES + offset)
    }

    #[inline(always)]
    fn line(round: u64) -> usize {
        round as usize % DEPTH * LINE
    }

    #[inline(always)]
    fn place(&self, member: usize, round: u64, is_in_cell: bool) -> (&Slice, Range<usize>) {
        if is_in_cell {
            let start = (member * DEPTH + round as usize % DEPTH) * self.cell
                + member * LARGEST_PAGE
                + BOUNCE_OFFSET;
            (&self.cells, start..start + self.cell)
        } else {
            let start = member * CONTROL_BYTES + Self::line(round) + LINE - INLINE;
            (self.control.memory(), start..start + INLINE)
        }
    }

    /// Whether a member's word has reached a round. If not, that is what this member now waits for.
    #[inline(always)]
    fn has_reached(&mut self, member: usize, offset: usize, round: u64) -> bool {
        // It pairs with the release in `write` or in `finish`.
        let has_reached = self.word(member, offset).load(Acquire) >= round;
        if !has_reached {
            self.awaited = Awaited { member, offset, round };
        }
        has_reached
    }

    #[inline(never)]
    fn have_all_finished(&mut self, round: u64) -> bool {
        let (mut least, me) = (self.finished, self.me);
        for member in (0..self.size).filter(|&member| member != me) {
            if !self.has_reached(member, FINISHED, round) {
                return false;
            }
            least = least.min(self.word(member, FINISHED).load(Acquire));
        }
        self.all_finished = least;
        true
    }

    /// Has `fill` write up to `length` bytes to this member's slot, and publishes it. It returns false if
    /// the slot is not free yet. The round is at most [`DEPTH`] past this member's last finished one.
    #[inline(always)]
    pub fn write(
        &mut self,
        round: u64,
        label: Label,
        length: usize,
        fill: impl FnOnce(&Self, RawSpanMut),
    ) -> bool {
        if round > self.all_finished + DEPTH as u64 && !self.have_all_finished(round - DEPTH as u64)
        {
            return false;
        }
        let is_in_cell = length > INLINE;
        if is_in_cell {
            self.touched = self.touched.max(length);
        }
        let (memory, range) = self.place(self.me, round, is_in_cell);
        fill(self, memory.window(range));
        self.word(self.me, Self::line(round) + 8).store(label.0, Relaxed);
        self.word(self.me, Self::line(round)).store(round, Release);
        true
    }

    /// Whether these members, apart from this one, have written their slots. `next` is the first that
    /// may not have, and starts at zero.
    #[inline(always)]
    pub fn have_written(&mut self, members: Range<usize>, round: u64, next: &mut usize) -> bool {
        for member in members.start.max(*next)..members.end {
            if member != self.me && !self.has_reached(member, Self::line(round), round) {
                *next = member;
                return false;
            }
        }
        true
    }

    /// Returns the label of a slot that its member has written.
    #[inline(always)]
    pub fn label(&self, member: usize, round: u64) -> Label {
        Label(self.word(member, Self::line(round) + 8).load(Relaxed))
    }

    /// Returns the data of such a slot. The reader works out the `length` that was given to
    /// [`Self::write`], which never passes a cell's, so nothing that a member writes leads outside.
    #[inline(always)]
    pub fn data(&self, member: usize, round: u64, length: usize) -> RawSpan<'_> {
        let (memory, range) = self.place(member, round, length > INLINE);
        memory.span().part(range.start..range.start + length)
    }

    /// Takes this member's cell of a round out of its last readers' caches, as for `length` bytes. The
    /// next collective is often like the last, and then its writes do not wait for that.
    #[inline(always)]
    pub fn prefetch_cell(&self, round: u64, length: usize) {
        if (INLINE + 1..=MOST_PREFETCHED).contains(&length) {
            let start = self.cells.start().wrapping_add(self.place(self.me, round, true).1.start);
            for line in 0..length.div_ceil(LINE) {
                cache::will_write(start.wrapping_add(line * LINE));
            }
        }
    }

    /// Does the same for the line, where that would have all the data.
    #[inline(always)]
    pub fn prefetch_line(&self, round: u64, length: usize) {
        if length <= INLINE {
            let offset = self.me * CONTROL_BYTES + Self::line(round);
            cache::will_write(self.control.memory().start().wrapping_add(offset));
        }
    }

    /// Notes that these members have written the first round of a collective, and so have finished all
    /// earlier ones. That spares most writers a look at the others' progress.
    #[inline(always)]
    pub fn note_begun(&mut self, members: Range<usize>) {
        if members.len() + usize::from(!members.contains(&self.me)) == self.size {
            self.all_finished = self.finished;
        }
    }

    /// Gives the others their slots of the next round back.
    #[inline(always)]
    pub fn finish(&mut self) {
        self.finished += 1;
        self.word(self.me, FINISHED).store(self.finished, Release);
    }

    /// Returns a member whose count of rounds is further from this one's than the slots allow. Somebody
    /// writes in every round, and only once all have finished the one that is [`DEPTH`] earlier.
    pub fn find_out_of_step(&self) -> Option<usize> {
        let distance = |member| self.word(member, FINISHED).load(Relaxed).abs_diff(self.finished);
        (0..self.size).find(|&member| distance(member) > DEPTH as u64)
    }

    /// Whether what this member last waited for has happened.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        let Awaited { member, offset, round } = self.awaited;
        self.word(member, offset).load(Relaxed) >= round
    }

    pub fn awaited_member(&self) -> usize {
        self.awaited.member
    }

    /// Asks the awaited member for a wake-up, and returns whether that is a new request. The caller
    /// must then fence that member, unless the team is not enrolled, and look once more.
    pub fn request_wake(&self) -> bool {
        let member = self.awaited.member;
        let was_asleep = self.word(self.me, SLEEPS_FOR).swap(member as u64 + 1, SeqCst);
        let was_known = self.word(member, HAS_SLEEPERS).swap(1, SeqCst);
        fence(SeqCst);
        was_asleep != member as u64 + 1 || was_known == 0
    }

    /// Whether some member may sleep for what this one has just written or finished.
    #[inline(always)]
    pub fn has_sleepers(&self) -> bool {
        // It pairs with `request_wake`: this member sees the request, or the sleeper sees its work.
        if self.is_enrolled {
            compiler_fence(SeqCst)
        } else {
            fence(SeqCst)
        }
        self.word(self.me, HAS_SLEEPERS).load(Relaxed) != 0
    }

    /// Returns the members that sleep for this one, which the caller must wake.
    #[cold]
    pub fn take_sleepers(&self) -> Vec<usize> {
        self.word(self.me, HAS_SLEEPERS).swap(0, SeqCst);
        let take = |member| {
            self.word(member, SLEEPS_FOR).compare_exchange(self.me as u64 + 1, 0, SeqCst, SeqCst)
        };
        (0..self.size).filter(|&member| take(member).is_ok()).collect()
    }

    /// Marks a member as having left, and returns whether this call was the one to do so.
    pub fn mark_left(&self, member: usize) -> bool {
        self.word(member, HAS_LEFT).swap(1, AcqRel) == 0
    }

    /// Returns about how much memory this member's cells take.
    #[inline(always)]
    pub fn resident_bytes(&self) -> usize {
        DEPTH * self.touched.next_multiple_of(SHORTEST_PART)
    }

    /// Returns this member's cells, to be discarded, once no member has any of them left to read. It
    /// must have no collective under way.
    pub fn take_idle_cells(&mut self) -> Option<Slice> {
        let bytes = Self::cell_bytes(self.size);
        self.have_all_finished(self.finished).then(|| {
            self.touched = 0;
            self.cells.part(self.me * bytes..(self.me + 1) * bytes)
        })
    }
}
