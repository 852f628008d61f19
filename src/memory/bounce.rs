//! Whether data is packed and unpacked in place, or through a private bounce buffer.
//!
//! The packed bytes mostly lie in another processor's cache. Short loads and stores fetch few of
//! those lines at once, and one long copy fetches many. Where that cache is near, the extra copy
//! costs more than it saves. So now and then a thread takes the halves of a fragment in two ways, and times both.

use super::Copied;
use crate::base::copy::copy;
use crate::base::{RawSpan, RawSpanMut, cache};
use crate::sys::clock;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::thread::LocalKey;

const LINE: usize = 64;
const BOUNCE: usize = 8 << 10;
/// Fewer bytes are always taken in place.
const SHORTEST: usize = 256;
/// Fewer bytes are not timed, and are at least prefetched, since no other fragment hides their wait.
const SHORTEST_TIMED: usize = 4 << 10;
/// One fragment in so many is timed.
const PERIOD: u8 = 32;
/// Another way is taken once it has won so many trials in a row, each by a sixteenth.
const CONVINCING: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    InPlace,
    /// In place, once all the lines have been asked for.
    Prefetched,
    Bounced,
}

#[derive(Clone, Copy)]
struct Choice {
    best: Way,
    /// The next trial is against the first of these.
    others: [Way; 2],
    wins: u8,
    fragments: u8,
}

const FIRST: Choice =
    Choice { best: Way::Prefetched, others: [Way::Bounced, Way::InPlace], wins: 0, fragments: 0 };

thread_local! {
    static PACKING: Cell<Choice> = const { Cell::new(FIRST) };
    static UNPACKING: Cell<Choice> = const { Cell::new(FIRST) };
}

#[repr(C, align(64))]
struct Bounce([u8; BOUNCE]);

impl Choice {
    fn judge(&mut self, best: u64, other: u64) {
        self.wins = if other < best - best / 16 { self.wins + 1 } else { 0 };
        if self.wins == CONVINCING {
            std::mem::swap(&mut self.best, &mut self.others[0]);
            self.wins = 0;
        }
        if self.wins == 0 {
            self.others.reverse();
        }
    }
}

/// Has `take` deal with each part of a fragment in order. It gets the bounce buffer if it is to use
/// that, and `prefetch` gets the offset of each line that is to be asked for.
#[inline(always)]
fn in_parts(
    kept: &'static LocalKey<Cell<Choice>>,
    length: usize,
    may_cut: bool,
    prefetch: impl Fn(usize),
    mut take: impl FnMut(Range<usize>, Option<*mut u8>) -> Copied,
) -> Copied {
    if length < SHORTEST {
        return take(0..length, None);
    }
    let mut bounce = MaybeUninit::<Bounce>::uninit();
    let mut run = |range: Range<usize>, way| {
        let step = if way == Way::InPlace || !may_cut { length } else { BOUNCE };
        range.clone().step_by(step).try_for_each(|at| {
            let part = at..range.end.min(at + step);
            if way == Way::Prefetched {
                part.clone().step_by(LINE).for_each(&prefetch);
            }
            take(part, (way == Way::Bounced).then_some(bounce.as_mut_ptr().cast()))
        })
    };
    let mut choice = kept.get();
    if length < SHORTEST_TIMED || !may_cut {
        let is_bounced = choice.best == Way::Bounced && length <= BOUNCE;
        return run(0..length, if is_bounced { Way::Bounced } else { Way::Prefetched });
    }
    choice.fragments = choice.fragments.wrapping_add(1);
    if choice.fragments.is_multiple_of(PERIOD) || choice.wins > 0 {
        // The second half gains from the first, so a way must win in both places.
        let (ways, first) = ([choice.best, choice.others[0]], usize::from(choice.wins % 2));
        let (mut times, mut start) = ([0; 2], clock::now());
        let middle = (length / 2).next_multiple_of(LINE);
        for (half, turn) in [(0..middle, first), (middle..length, 1 - first)] {
            run(half, ways[turn])?;
            // Stores that are still on their way would count for the next half.
            fence(SeqCst);
            times[turn] = clock::now() - start;
            start += times[turn];
        }
        choice.judge(times[0], times[1]);
    } else {
        run(0..length, choice.best)?;
    }
    kept.set(choice);
    Ok(())
}

/// Has `pack` fill a fragment, whose parts it gets in order with their offsets.
#[inline(always)]
pub fn pack(mut into: RawSpanMut, mut pack: impl FnMut(usize, RawSpanMut) -> Copied) -> Copied {
    let start = into.as_mut_ptr();
    in_parts(
        &PACKING,
        into.len(),
        true,
        |at| cache::will_write(start.wrapping_add(at)),
        |range, bounce| {
            let (at, part) = (range.start, into.part(range));
            let (start, length) = (part.as_mut_ptr(), part.len());
            let Some(bounce) = bounce else { return pack(at, part) };
            // SAFETY: the bounce buffer holds a part, and the first line fills what the second reads.
            unsafe {
                pack(at, RawSpanMut::new(bounce, length))?;
                copy(bounce, start, length);
            }
            Ok(())
        },
    )
}

/// Has `unpack` take a fragment, whose parts it gets in order with their offsets. There is one part
/// unless `may_cut` is set.
#[inline(always)]
pub fn unpack(
    from: RawSpan,
    may_cut: bool,
    mut unpack: impl FnMut(usize, RawSpan) -> Copied,
) -> Copied {
    in_parts(
        &UNPACKING,
        from.len(),
        may_cut,
        |at| cache::will_read(from.as_ptr().wrapping_add(at)),
        |range, bounce| {
            let (at, part) = (range.start, from.part(range));
            let Some(bounce) = bounce else {
                return unpack(at, part);
            };
            // SAFETY: the bounce buffer holds a part, and the first line fills what the second reads.
            unsafe {
                copy(part.as_ptr(), bounce, part.len());
                unpack(at, RawSpan::new(bounce, part.len()))
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_moves_each_byte_once_and_in_order() {
        let bytes: Vec<_> = (0..20_001).map(|at| (at % 251 + 1) as u8).collect();
        for length in [1, SHORTEST, SHORTEST_TIMED, BOUNCE + 1, bytes.len()] {
            for turn in 0..4 * PERIOD {
                let best = [Way::InPlace, Way::Prefetched, Way::Bounced][usize::from(turn % 3)];
                let choice = Choice { best, fragments: turn, ..FIRST };
                [&PACKING, &UNPACKING].into_iter().for_each(|kept| kept.set(choice));
                let (mut packed, mut next, mut unpacked) = (vec![0; length], 0, Vec::new());
                pack((&mut packed).into(), |at, into| {
                    assert_eq!(at, next);
                    next += into.len();
                    RawSpan::from(&bytes[at..next]).copy_to(into);
                    Ok(())
                })
                .unwrap();
                let may_cut = turn % 5 > 0;
                unpack((&packed).into(), may_cut, |at, from| {
                    assert!(at % LINE == 0 && (may_cut || from.len() == length));
                    assert_eq!(at, unpacked.len());
                    from.append_to(&mut unpacked);
                    Ok(())
                })
                .unwrap();
                assert_eq!(unpacked, bytes[..length]);
            }
        }
    }

    #[test]
    fn the_fastest_way_is_found_and_one_odd_trial_changes_nothing() {
        let mut choice = FIRST;
        for fastest in [Way::InPlace, Way::Bounced, Way::Prefetched] {
            let time = |way| if way == fastest { 80 } else { 100 };
            (0..4).for_each(|_| choice.judge(time(choice.best), time(choice.others[0])));
            choice.judge(1000, 100);
            choice.judge(80, 100);
            assert_eq!(choice.best, fastest);
        }
    }
}
