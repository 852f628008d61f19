//! The production engine on a transport in memory, driven by seeded chance.

mod cancel;
mod card;
mod chains;
mod collectives;
mod devices;
mod fake;
mod malformed;
mod memory;
mod platform;
mod port;
mod rma;
mod segments;
mod simulation;
mod socket;
mod starvation;

use crate::protocol::Config;

const CONFIG: Config =
    Config { unexpected_budget: 1 << 20, hard_limit: 1 << 30, always_single_copy: false };

/// Runs a test for each seed, and names the seed at which it panics.
fn for_seeds(seeds: impl IntoIterator<Item = u64>, test: fn(u64)) {
    for seed in seeds {
        assert!(std::panic::catch_unwind(|| test(seed)).is_ok(), "failed with seed {seed}");
    }
}

/// Returns the seeds that `SEEDS=FIRST-LAST` or `SEEDS=SEED` names, or else the first `count`.
fn seeds(count: u64) -> std::ops::RangeInclusive<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return 0..=count - 1 };
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let [first, last] = [first, last].map(|seed| seed.parse().expect("SEEDS is FIRST-LAST"));
    first..=last
}
