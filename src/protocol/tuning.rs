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

/// Transfers in a trial. The first finds the caches as the other way left them.
const TRIAL: u32 = 2;
const FIRST_GAP: u32 = 8;
const LONGEST_GAP: u32 = 512;

#[derive(Clone, Copy, Default)]
struct Class {
    best: Way,
    /// Picoseconds a byte, for the best way and in the running trial.
    cost: Option<u64>,
    trial_cost: Option<u64>,
    trial_samples: u32,
    chosen: u32,
    lost_trials: u32,
}

impl Class {
    fn choose(&mut self) -> Way {
        let gap = (FIRST_GAP << (2 * self.lost_trials)).min(LONGEST_GAP);
        self.chosen += 1;
        if self.chosen <= gap {
            return self.best;
        } else if self.chosen >= gap + TRIAL {
            self.chosen = 0;
        }
        if self.best == Way::Staged { Way::Direct } else { Way::Staged }
    }

    fn record(&mut self, way: Way, sample: u64) {
        if way == self.best {
            // A slow transfer may only mean that one side was away, so it counts for little.
            self.cost = Some(match self.cost {
                Some(cost) if sample > cost => cost + (sample - cost).min(cost) / 8,
                _ => sample,
            });
            return;
        }
        let trial_cost = self.trial_cost.map_or(sample, |cost| cost.min(sample));
        (self.trial_cost, self.trial_samples) = (Some(trial_cost), self.trial_samples + 1);
        if self.trial_samples < TRIAL {
            return;
        }
        if self.cost.is_some_and(|cost| trial_cost < cost - cost / 8) {
            *self = Self { best: way, cost: Some(trial_cost), ..Self::default() };
        } else {
            (self.trial_cost, self.trial_samples) = (None, 0);
            self.lost_trials = (self.lost_trials + 1).min(3);
        }
    }
}

#[derive(Default)]
pub struct Tuner {
    /// Up to 512 KiB, 2 MiB, 8 MiB, and beyond.
    classes: [Class; 4],
    /// The way, length and start of a transfer that just ended.
    ended: Option<(Way, usize, u64)>,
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
        self.ended = Some((way, if self.ended.is_some() { 0 } else { length }, started));
    }

    pub fn needs_time(&self) -> bool {
        self.ended.is_some()
    }

    pub fn note_time(&mut self, now: u64) {
        if let Some((way, length @ 1.., started)) = self.ended.take() {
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
    fn follows_the_faster_way_as_it_changes() {
        let mut tuner = Tuner::default();
        assert!(direct_transfers(&mut tuner, 30_000, 60_000) <= 16);
        assert!(direct_transfers(&mut tuner, 120_000, 60_000) >= 1450);
        assert!(direct_transfers(&mut tuner, 30_000, 60_000) <= 550);
    }
}
