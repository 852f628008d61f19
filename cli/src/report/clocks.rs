//! Puts the times of all hosts on the collector's clock.
//!
//! All processes of a host get the same correction, so times within a host stay exact.

use std::collections::HashMap;

use super::records::Reading;
use super::store::Member;

/// Over a shorter run, the readings' errors outweigh any drift.
const SHORTEST_DRIFT: u64 = 10_000_000_000;

/// The best readings of each clock, from its processes' starts and from their ends.
pub struct Clocks<'a>(HashMap<&'a str, [Option<Reading>; 2]>);

fn offset(reading: Reading) -> i64 {
    reading.collectors.wrapping_sub(reading.own) as i64
}

impl<'a> Clocks<'a> {
    pub fn new(members: &[Member<'a>]) -> Self {
        let mut clocks: HashMap<_, [Option<Reading>; 2]> = HashMap::new();
        for process in members.iter().filter_map(|it| it.process.filter(|it| it.record.is_some())) {
            let best = clocks.entry(process.identity.clock.as_str()).or_default();
            for (best, own) in best.iter_mut().zip(process.readings) {
                *best = best.iter().copied().chain(own).min_by_key(|it| it.trip);
            }
        }
        Self(clocks)
    }

    /// Converts nanoseconds on one of the clocks.
    pub fn converter(&self, clock: &str) -> impl Fn(i64) -> i64 + use<> {
        let readings = self.0.get(clock).copied().unwrap_or_default();
        let (origin, base, drift) = match readings {
            [Some(first), Some(last)] if last.own.saturating_sub(first.own) > SHORTEST_DRIFT => {
                let drift =
                    offset(last).wrapping_sub(offset(first)) as f64 / (last.own - first.own) as f64;
                (first.own as i64, offset(first), drift)
            }
            _ => {
                (0, readings.into_iter().flatten().min_by_key(|it| it.trip).map_or(0, offset), 0.0)
            }
        };
        move |time: i64| {
            let drifted = (drift * time.wrapping_sub(origin) as f64) as i64;
            time.wrapping_add(base).wrapping_add(drifted)
        }
    }

    /// How many seconds two hosts' corrected clocks may differ by, if there are several.
    pub fn uncertainty(&self) -> Option<f64> {
        let trips = self.0.values().flatten().flatten().map(|it| it.trip);
        trips.max().filter(|_| self.0.len() > 1).map(|it| it as f64 / 1e9)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_drifts_is_corrected_all_along() {
        let reading = |own, collectors| Some(Reading { own, collectors, trip: 1000 });
        let second = 1_000_000_000;
        let readings = [reading(50 * second, second), reading(150 * second, 101 * second + 4000)];
        let convert = Clocks(HashMap::from([("far", readings)])).converter("far");
        assert!((convert(100 * second as i64) - (51 * second as i64 + 2000)).abs() <= 1);
    }
}
