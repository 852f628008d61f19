//! The production engine on a fabric in memory, driven by seeded chance.

mod access;
mod devices;
mod fake;
mod malformed;
mod memory;
mod traffic;

/// Runs a test for each seed, and names the seed at which it panics.
fn for_seeds(count: u64, test: fn(u64)) {
    for seed in 0..count {
        assert!(std::panic::catch_unwind(|| test(seed)).is_ok(), "failed with seed {seed}");
    }
}
