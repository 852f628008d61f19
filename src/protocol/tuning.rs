//! Picks the faster way to move a large message, by timing both.
//!
//! Two copies through a shared cache can beat one copy that must pin every page, and lose to it
//! across sockets or on huge pages. No table knows which, so a tuner measures, for each class of
//! size: it uses the better way and tries both ever more rarely.
//!
//! Ranks that make the same transfers have their trials at the same time and in the same order. A way
//! that gains only if all of them take it is thus judged so.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    /// The sender copies into shared memory while the receiver copies out.
    #[default]
    Staged,
    /// The data is copied straight between the two buffers.
    Direct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub way: Way,
    /// Whether the tuner needs this transfer's time. It takes that of any other too.
    pub is_timed: bool,
}

/// A way is judged by so many of its latest transfers.
const SAMPLES: usize = 4;
/// A trial stages so many transfers, and then copies as many directly. The first of each finds the
/// caches as the other way left them.
const TURN: u32 = SAMPLES as u32 + 1;
/// So many transfers come before the first trial, and each later gap is four times the last.
const FIRST_GAP: u32 = 16;
/// The gaps grow to hold so many bytes, within these counts.
const BYTES_A_GAP: usize = 256 << 20;
const LAST_GAPS: [u32; 2] = [128, 2048];
/// The classes end at each power of two from 64 KiB to 4 MiB, and the last has no end.
const CLASSES: usize = 8;

/// The latest costs of one way, in picoseconds a byte.
#[derive(Clone, Copy, Default)]
struct Samples {
    costs: [u32; SAMPLES],
    /// How many have come since the latest trial began.
    fresh: u32,
}

impl Samples {
    fn add(&mut self, cost: u32) {
        self.costs.rotate_right(1);
        self.costs[0] = cost;
        self.fresh = self.fresh.saturating_add(1);
    }

    /// The last two costs, of which the lower comes first.
    fn latest(&self) -> [u64; 2] {
        let [one, other, ..] = self.costs;
        [one.min(other).into(), one.max(other).into()]
    }

    /// The median, which one transfer that was interrupted does not move.
    fn cost(&self) -> u64 {
        let mut costs = self.costs.map(u64::from);
        costs.sort_unstable();
        (costs[SAMPLES / 2 - 1] + costs[SAMPLES / 2]) / 2
    }
}

#[derive(Clone, Copy)]
struct Class {
    best: Way,
    samples: [Samples; 2],
    /// How many transfers have been chosen since the last trial, and how many come before the next.
    chosen: u32,
    gap: u32,
    /// Whether a trial has begun and has no verdict yet.
    is_open: bool,
    /// The best way had this cost at the last verdict.
    cost_then: Option<u64>,
}

impl Class {
    fn new(best: Way, gap: u32) -> Self {
        Self { best, samples: Default::default(), chosen: 0, gap, is_open: false, cost_then: None }
    }

    fn choose(&mut self, length: usize) -> Choice {
        let step = self.chosen.checked_sub(self.gap);
        self.chosen += 1;
        if step == Some(0) {
            self.samples.iter_mut().for_each(|samples| samples.fresh = 0);
            self.is_open = true;
        } else if step == Some(2 * TURN - 1) {
            let last = (BYTES_A_GAP / length.max(1)).clamp(LAST_GAPS[0] as _, LAST_GAPS[1] as _);
            (self.chosen, self.gap) = (0, (4 * self.gap).min(last as u32));
        }
        match step.filter(|_| self.is_open) {
            Some(step) => {
                Choice { way: if step < TURN { Way::Staged } else { Way::Direct }, is_timed: true }
            }
            None => Choice { way: self.best, is_timed: false },
        }
    }

    fn record(&mut self, way: Way, sample: u32) {
        self.samples[way as usize].add(sample);
        let [staged, direct] = self.samples;
        let (latest, best) = (self.samples[way as usize], self.samples[self.best as usize]);
        let is_hopeless = way != self.best
            && latest.fresh == 3
            && !best.costs.contains(&0)
            && 2 * latest.latest()[0] > 3 * best.cost();
        let is_whole = staged.fresh >= TURN && direct.fresh >= TURN;
        if !self.is_open || !(is_whole || is_hopeless) {
            return;
        } else if is_whole {
            // A direct copy needs the other side sooner, and may leave data in the wrong cache. So it must
            // lead by an eighth to be taken, and by a sixteenth to be kept, and near ties change nothing.
            let lead = staged.cost() / if self.best == Way::Staged { 8 } else { 16 };
            self.best =
                if direct.cost() + lead < staged.cost() { Way::Direct } else { Way::Staged };
        }
        self.is_open = false;
        self.cost_then = Some(self.samples[self.best as usize].cost());
    }

    /// Caches that have moved, or buffers that are colder, may have changed the order of the two ways.
    fn has_changed(&self) -> bool {
        let [least, most] = self.samples[self.best as usize].latest();
        (FIRST_GAP..self.gap).contains(&self.chosen)
            && self.cost_then.is_some_and(|then| 2 * least > 3 * then || 3 * most < 2 * then)
    }
}

#[derive(Default)]
pub struct Tuner {
    classes: [Option<Class>; CLASSES],
}

impl Tuner {
    fn index(length: usize) -> usize {
        ((length.max(64 << 10) - 1).ilog2() as usize - 15).min(CLASSES - 1)
    }

    pub fn choose(&mut self, length: usize) -> Choice {
        self.choose_or(length, Way::Staged)
    }

    /// A class begins with the best way of the nearest one that has had a trial, or else with `guess`.
    pub fn choose_or(&mut self, length: usize, guess: Way) -> Choice {
        let index = Self::index(length);
        if let Some(class) = &mut self.classes[index] {
            return class.choose(length);
        }
        let tried = |at: usize| {
            self.classes[at].filter(|it| it.cost_then.is_some()).map(|it| (at, it.best))
        };
        let nearest = (0..CLASSES).filter_map(tried).min_by_key(|(at, _)| at.abs_diff(index));
        self.classes[index]
            .insert(Class::new(nearest.map_or(guess, |it| it.1), FIRST_GAP))
            .choose(length)
    }

    /// Takes a transfer's time, and keeps the trials in step with other ranks'.
    pub fn record_in_step(&mut self, way: Way, length: usize, nanoseconds: u64) {
        let cost = nanoseconds.saturating_mul(1000) / length.max(1) as u64;
        if let Some(class) = &mut self.classes[Self::index(length)] {
            class.record(way, cost.try_into().unwrap_or(u32::MAX));
        }
    }

    /// Takes a transfer's time, and starts a trial at once if the times have changed much.
    pub fn record(&mut self, way: Way, length: usize, nanoseconds: u64) {
        self.record_in_step(way, length, nanoseconds);
        if let Some(class) =
            self.classes[Self::index(length)].as_mut().filter(|it| it.has_changed())
        {
            (class.chosen, class.gap) = (FIRST_GAP, FIRST_GAP);
        }
    }

    /// Goes back to staging for this length, and tries nothing else for a long while.
    pub fn fall_back(&mut self, length: usize) {
        self.classes[Self::index(length)] = Some(Class::new(Way::Staged, LAST_GAPS[1]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// The ways of 4,000 transfers, of which `time` gives the nanoseconds. Only those asked for are timed.
    fn run(tuner: &mut Tuner, mut time: impl FnMut(Way) -> u64) -> Vec<Choice> {
        let mut transfer = |_| {
            let choice = tuner.choose(MIB);
            if choice.is_timed {
                tuner.record(choice.way, MIB, time(choice.way));
            }
            choice
        };
        (0..4000).map(&mut transfer).collect()
    }

    fn direct_transfers(tuner: &mut Tuner, staged: u64, direct: u64) -> usize {
        let choices = run(tuner, |way| if way == Way::Direct { direct } else { staged });
        choices.iter().filter(|choice| choice.way == Way::Direct).count()
    }

    #[test]
    fn follows_the_faster_way_as_it_changes() {
        let mut tuner = Tuner::default();
        assert!(direct_transfers(&mut tuner, 30_000, 60_000) <= 60);
        // A change is noticed within the longest gap.
        for (staged, direct) in [(120_000, 60_000), (30_000, 60_000)] {
            direct_transfers(&mut tuner, staged, direct);
            let slower = direct_transfers(&mut tuner, staged, direct);
            assert!(if direct < staged { 4000 - slower } else { slower } <= 50);
        }
    }

    #[test]
    fn a_way_that_is_seen_to_slow_down_is_tried_against_at_once() {
        let mut tuner = Tuner::default();
        direct_transfers(&mut tuner, 30_000, 60_000);
        let mut transfer = |_: &u32| {
            let way = tuner.choose(MIB).way;
            tuner.record(way, MIB, if way == Way::Direct { 60_000 } else { 120_000 });
            way == Way::Staged
        };
        assert!((0..100).filter(&mut transfer).count() <= (FIRST_GAP + 3 * TURN) as usize);
    }

    #[test]
    fn noise_and_interruptions_change_nothing_and_few_transfers_are_timed() {
        for (best, direct) in [(Way::Staged, 97_000), (Way::Direct, 85_000)] {
            let (mut tuner, mut count) = (Tuner::default(), 0);
            direct_transfers(&mut tuner, 100_000, direct);
            let choices = run(&mut tuner, |way| {
                count += 1;
                let noise = if count % 7 == 0 { 5_000_000 } else { count * 7919 % 6000 };
                noise + if way == Way::Direct { direct } else { 100_000 }
            });
            assert!(choices.iter().all(|choice| choice.way == best || choice.is_timed));
            assert!(choices.iter().filter(|choice| choice.is_timed).count() <= 160);
        }
    }

    #[test]
    fn ranks_find_a_way_that_gains_only_if_all_take_it() {
        let mut tuners = [Tuner::default(), Tuner::default()];
        for fast in [Way::Direct, Way::Staged, Way::Direct] {
            let mut transfer = |_: &u32| {
                let ways = tuners.each_mut().map(|tuner| tuner.choose(MIB).way);
                for (rank, tuner) in tuners.iter_mut().enumerate() {
                    let time = if ways == [fast; 2] { 70_000 } else { 100_000 };
                    tuner.record_in_step(ways[rank], MIB, time + 9000 * rank as u64);
                }
                ways == [fast; 2]
            };
            assert!((0..2000).filter(&mut transfer).count() > 1650);
        }
    }

    #[test]
    fn a_new_length_begins_as_its_neighbour_and_can_fall_back_alone() {
        let mut tuner = Tuner::default();
        direct_transfers(&mut tuner, 120_000, 60_000);
        assert_eq!(tuner.choose(64 << 10).way, Way::Direct);
        tuner.fall_back(64 << 10);
        assert_eq!([64 << 10, 4 * MIB].map(|it| tuner.choose(it).way), [Way::Staged, Way::Direct]);
    }
}
