//! Takes a collective on a team through its rounds.

use super::collective::Collective;
use super::slots::DEPTH;
use super::team::{Algorithm, Cursor, DirectCopier, Mismatch, Team};
use super::{exchange, reduce, short};

/// One call writes and reads at most so many rounds, so that other traffic gets its turn.
const MOST_ROUNDS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Advance {
    Done,
    /// There is more to do at once.
    Paused,
    /// Nothing more can be done until the slots are ready.
    Blocked,
}

#[inline(always)]
pub fn advance(
    collective: &Collective,
    cursor: &mut Cursor,
    team: &mut Team,
    copier: &mut dyn DirectCopier,
) -> Result<Advance, Mismatch> {
    let slots = &mut team.slots;
    if cursor.algorithm == Algorithm::None && short::is_short(collective, slots) {
        if !short::write(collective, slots) {
            return Ok(Advance::Blocked);
        }
        *cursor = Cursor::short();
    }
    if cursor.algorithm == Algorithm::Short {
        if !short::has_arrived(collective, slots, &mut cursor.next) {
            return Ok(Advance::Blocked);
        } else if short::read(collective, slots) {
            return Ok(Advance::Done);
        }
    }
    advance_in_rounds(collective, cursor, team, copier)
}

/// Writes and reads in turn, and writes ahead while the next round to read has not come.
#[inline(never)]
fn advance_in_rounds(
    collective: &Collective,
    cursor: &mut Cursor,
    team: &mut Team,
    copier: &mut dyn DirectCopier,
) -> Result<Advance, Mismatch> {
    if matches!(cursor.algorithm, Algorithm::None | Algorithm::Short) {
        let begun = match &collective.reduction {
            Some(reduction) => reduce::begin(collective, reduction, &team.slots),
            None => exchange::begin(collective, team, copier),
        };
        *cursor = Cursor { written: cursor.written, ..begun };
    }
    for _ in 0..MOST_ROUNDS {
        // A member with nothing to write keeps to the same lead, so that it too comes to wait.
        let can_write = cursor.written < cursor.rounds.min(cursor.read + DEPTH)
            && match collective.reduction {
                Some(_) => reduce::write(collective, cursor, &mut team.slots),
                None => exchange::write(collective, cursor, &mut team.slots),
            };
        cursor.written += usize::from(can_write);
        let has_read = cursor.read < cursor.written
            && match &collective.reduction {
                Some(reduction) => reduce::read(collective, reduction, cursor, &mut team.slots)?,
                None => exchange::read(collective, cursor, team, copier)?,
            };
        if has_read {
            team.slots.finish();
            cursor.read += 1;
            cursor.next = 0;
            let was_large = cursor.has_direct || cursor.timed_from.is_some();
            if cursor.read == cursor.rounds
                && (!was_large || exchange::end_large(collective, cursor, team, copier))
            {
                return Ok(Advance::Done);
            }
        } else if !can_write || cursor.written == cursor.rounds {
            return Ok(Advance::Blocked);
        }
    }
    // A member looks for lost ones only while it waits, and damaged words could keep it from ever waiting.
    team.slots.find_out_of_step().map_or(Ok(Advance::Paused), |member| Err(Mismatch(member)))
}
