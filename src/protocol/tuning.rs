//! Picks the faster way to move a large message, by timing both.
//!
//! Two copies through a shared cache can beat one copy that must pin every page, and lose to it
//! across sockets or on huge pages. No table knows which, so each receiver measures, for each peer
//! and class of size: it uses the better way and tries the other ever more rarely.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    /// The sender copies into shared memory while the receiver copies out.
    #[default]
    Staged,
    /// Each side copies a part straight between the two buffers.
    Direct,
}

/// A trial has this many transfers. The first is not counted, because it finds the caches as the
/// other way left them.
const TRIAL: u32 = 5;
const FIRST_GAP: u32 = 16;
const LONGEST_GAP: u32 = 1024;

#[derive(Clone, Copy, Default)]
struct Class {
    best: Way,
    /// The best way's cost is a running mean, in picoseconds a byte.
    cost: Option<u64>,
    /// The current trial's samples add up here, in the same unit.
    trial_sum: u64,
    trial_samples: u32,
    chosen: u32,
    lost_trials: u32,
    /// The best way had this cost when the other last lost a trial.
    cost_then: u64,
}

impl Class {
    fn choose(&mut self) -> Way {
        // Caches that have moved apart may have changed the order of the two.
        if self.lost_trials > 0 && self.cost.is_some_and(|cost| cost > self.cost_then / 2 * 3) {
            self.lost_trials = 0;
            self.chosen = self.chosen.min(FIRST_GAP);
        }
        let gap = (FIRST_GAP << (2 * self.lost_trials)).min(LONGEST_GAP);
        self.chosen += 1;
        if self.chosen <= gap {
            return self.best;
        } else if self.chosen >= gap + TRIAL {
            self.chosen = 0;
        }
        if self.best == Way::Staged { Way::Direct } else { Way::Staged }
    }

    /// Compares the ways by their means, since queued transfers overlap and some seem to take no time.
    /// A very slow one may only mean that one side was away, so it counts as twice the usual at most.
    fn record(&mut self, way: Way, sample: u64) {
        let cost = *self.cost.get_or_insert(sample);
        let sample = sample.min(cost.saturating_mul(2).max(1));
        if way == self.best {
            self.cost = Some(cost - cost / 8 + sample.div_ceil(8));
            return;
        }
        self.trial_sum =
            self.trial_sum.saturating_add(if self.trial_samples > 0 { sample } else { 0 });
        self.trial_samples += 1;
        if self.trial_samples < TRIAL {
            return;
        }
        // Direct copies leave part of the data in the sender's cache, for the caller to pay for later.
        let margin = if way == Way::Direct { cost / 8 } else { 0 };
        let trial_cost = self.trial_sum / u64::from(TRIAL - 1);
        if trial_cost < cost - margin {
            *self = Self { best: way, cost: Some(trial_cost), ..Self::default() };
        } else {
            self.trial_sum = 0;
            self.trial_samples = 0;
            self.lost_trials = (self.lost_trials + 1).min(3);
            self.cost_then = cost;
        }
    }
}

/// A transfer that has ended, and has not been timed yet.
struct Untimed {
    way: Way,
    length: usize,
    started: u64,
}

#[derive(Default)]
pub struct Tuner {
    /// The classes end at 512 KiB, 2 MiB and 8 MiB.
    classes: [Class; 4],
    ended: Option<Untimed>,
    last_end: u64,
}

impl Tuner {
    fn class(&mut self, length: usize) -> &mut Class {
        let powers_of_four = (length >> 17).max(1).ilog2() as usize / 2;
        &mut self.classes[powers_of_four.min(3)]
    }

    pub fn choose(&mut self, length: usize) -> Way {
        self.class(length).choose()
    }

    /// A transfer ends while a frame is being read, where there is no clock; the time follows.
    /// Of several that end together none can be timed, nor can one of length zero.
    pub fn finished(&mut self, way: Way, length: usize, started: u64) {
        let length = if self.ended.is_some() { 0 } else { length };
        self.ended = Some(Untimed { way, length, started });
    }

    pub fn needs_time(&self) -> bool {
        self.ended.is_some()
    }

    pub fn note_time(&mut self, now: u64) {
        if let Some(Untimed { way, length: length @ 1.., started }) = self.ended.take() {
            // Transfers queue, so each is timed from the end of the one before.
            let elapsed = now - started.max(self.last_end);
            self.class(length).record(way, elapsed.saturating_mul(1000) / length as u64);
        }
        self.last_end = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 2,000 transfers go directly, at these nanoseconds each.
    fn direct_transfers(tuner: &mut Tuner, staged: u64, direct: u64) -> usize {
        let mut transfer = || {
            let (way, started) = (tuner.choose(1 << 20), tuner.last_end);
            tuner.finished(way, 1 << 20, started);
            tuner.note_time(started + if way == Way::Direct { direct } else { staged });
            way
        };
        (0..2000).filter(|_| transfer() == Way::Direct).count()
    }

    #[test]
    fn a_way_that_slows_down_is_tried_against_at_once() {
        let mut tuner = Tuner::default();
        direct_transfers(&mut tuner, 30_000, 60_000);
        assert!(direct_transfers(&mut tuner, 120_000, 60_000) >= 1950);
    }

    #[test]
    fn follows_the_faster_way_as_it_changes() {
        let mut tuner = Tuner::default();
        assert!(direct_transfers(&mut tuner, 30_000, 60_000) <= 25);
        // A change is noticed within the longest gap.
        for (staged, direct) in [(120_000, 60_000), (30_000, 60_000)] {
            direct_transfers(&mut tuner, staged, direct);
            let slower = direct_transfers(&mut tuner, staged, direct);
            assert!(if direct < staged { 2000 - slower } else { slower } <= 15);
        }
    }
}
