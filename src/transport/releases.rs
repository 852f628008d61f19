//! The ranges whose pages are gone, as the memory monitor or the program has reported them.
//!
//! A report may come from inside `munmap` or `free`, on any thread and in a forked child, so it takes
//! no lock and allocates nothing. A reader that has missed one takes all memory for released.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

const SLOTS: usize = 256;

/// Each slot has one more than its report's number, the start and the end.
static REPORTS: [[AtomicU64; 3]; SLOTS] = [const { [const { AtomicU64::new(0) }; 3] }; SLOTS];
static COUNT: AtomicU64 = AtomicU64::new(0);

pub fn whole_pages(bytes: Range<u64>) -> Range<u64> {
    let within = rustix::param::page_size() as u64 - 1;
    bytes.start & !within..bytes.end.saturating_add(within) & !within
}

/// Has every worker drop the registrations that it keeps of these pages. No program needs to call
/// it, since a registration is kept only where Tagwire itself learns of the end of its pages.
pub fn report_release(start: usize, length: usize) {
    let number = COUNT.fetch_add(1, SeqCst);
    let [stamp, first, end] = &REPORTS[number as usize % SLOTS];
    first.store(start as u64, SeqCst);
    end.store(start.saturating_add(length) as u64, SeqCst);
    stamp.store(number + 1, SeqCst);
}

/// Iterates over the ranges that were reported since it last did. It counts the reports it has seen.
pub struct Reader(u64);

impl Reader {
    pub fn new() -> Self {
        Self(COUNT.load(SeqCst))
    }
}

impl Iterator for Reader {
    type Item = Range<u64>;

    fn next(&mut self) -> Option<Range<u64>> {
        if self.0 == COUNT.load(SeqCst) {
            return None;
        }
        let [stamp, start, end] =
            REPORTS[self.0 as usize % SLOTS].each_ref().map(|it| it.load(SeqCst));
        let count = COUNT.load(SeqCst);
        let is_sound = stamp == self.0 + 1 && count - self.0 <= SLOTS as u64;
        self.0 = if is_sound { self.0 + 1 } else { count };
        Some(if is_sound { whole_pages(start..end) } else { 0..u64::MAX })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_falls_behind_takes_everything_for_released() {
        let (mut prompt, mut slow) = (Reader::new(), Reader::new());
        let length = rustix::param::page_size() as u64;
        for page in 1..=SLOTS + 1 {
            report_release((page << 16) + 5, 1);
            let start = (page as u64) << 16;
            assert_eq!((prompt.next(), prompt.next()), (Some(start..start + length), None));
        }
        assert_eq!((slow.next(), slow.next()), (Some(0..u64::MAX), None));
    }
}
