//! A team: members of one group that share memory. This is what its algorithms have in common.

use super::slots::Slots;
use crate::base::RawSpanMut;
use crate::protocol::tuning::Tuner;

/// Data of up to this length goes in one round. Longer data is cut, so that the readers can begin
/// before the writer has finished.
pub const SHORTEST_PIECE: usize = 8 << 10;
const FEWEST_PIECES: usize = 4;

pub struct Team {
    pub slots: Slots,
    /// The rank in the group of each member.
    pub ranks: Box<[u32]>,
    /// It chooses between two copies and one, for large blocks.
    pub tuner: Option<Box<Tuner>>,
    /// How many collectives have had to copy through the slots after all.
    pub refusals: u32,
}

/// Reads the memory of a group's members by address.
pub trait DirectCopier {
    /// Whether a member's memory can be read now. If the two are not connected, this connects them.
    fn reaches(&mut self, rank: u32) -> bool;
    /// Returns whether it could fill `into`.
    fn read(&mut self, rank: u32, address: u64, into: RawSpanMut) -> bool;
    /// Whether the settings want one copy even where two are faster.
    fn is_preferred(&self) -> bool;
    fn now(&self) -> u64;
}

/// How data is cut into rounds.
#[derive(Clone, Copy, Default)]
pub struct Pieces {
    pub count: usize,
    pub length: usize,
}

impl Pieces {
    /// Cuts `length` bytes into pieces of whole elements, of up to `capacity` bytes. The capacity is
    /// whole cache lines, and holds an element. There is always a piece, even if it is empty.
    #[inline(always)]
    pub fn of(length: usize, capacity: usize, element: usize) -> Self {
        if length <= SHORTEST_PIECE.min(capacity) {
            return Self { count: 1, length };
        }
        let count =
            length.div_ceil(SHORTEST_PIECE).min(FEWEST_PIECES).max(length.div_ceil(capacity));
        let piece = length.div_ceil(count).next_multiple_of(64) / element * element;
        let piece = piece.max(element);
        Self { count: length.div_ceil(piece), length: piece }
    }

    /// Returns the bytes of a piece in a block of this length, which may have ended before it.
    #[inline(always)]
    pub fn range(self, piece: usize, length: usize) -> std::ops::Range<usize> {
        let start = (piece * self.length).min(length);
        start..(start + self.length).min(length)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Algorithm {
    /// The collective has not begun.
    #[default]
    None,
    /// It has one round, and blocks of one length.
    Short,
    /// It moves blocks and combines nothing.
    Exchange,
    /// Each receiver combines all the members' pieces by itself.
    OneStep,
    /// Each member combines one slice of every chunk. A second round gathers the slices, unless each
    /// member wants only its own.
    Slices,
    /// Each member combines its piece with what the one before it has published.
    Chain,
}

/// How far one member has come with a collective on a team.
#[derive(Default)]
pub struct Cursor {
    pub algorithm: Algorithm,
    /// The number of its first round.
    pub first: u64,
    /// How many rounds it has as far as is known, and how many this member has written and read.
    pub rounds: usize,
    pub written: usize,
    pub read: usize,
    /// See [`Slots::have_written`].
    pub next: usize,
    /// How this member's own data is cut.
    pub pieces: Pieces,
    /// Whether this member offers its blocks by address, and whether any member does.
    pub is_direct: bool,
    pub has_direct: bool,
    pub was_refused: bool,
    /// When all members had arrived, if the collective is being timed.
    pub timed_from: Option<u64>,
    /// Whether a block was longer than its place.
    pub is_truncated: bool,
}

impl Cursor {
    /// Returns the cursor of a short collective whose round this member has written.
    #[inline(always)]
    pub fn short() -> Self {
        Self { algorithm: Algorithm::Short, written: 1, ..Self::default() }
    }

    #[inline(always)]
    pub fn round(&self, index: usize) -> u64 {
        self.first + index as u64
    }
}

/// The member with this index has started another collective, or one of another length.
pub struct Mismatch(pub usize);
