//! The fuzz targets, each on seeded noise. `SEEDS=SEED` repeats one input.

mod impostor;
mod parsers;
mod scene;
mod targets;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Far more than a worker needs with these few peers, and far less than a wild length asks for.
const MOST_BYTES: u64 = 64 << 20;

/// Small numbers are likelier than chance has them, since they are the valid ones.
fn noise(seed: u64) -> Vec<u8> {
    let hash = |at: u64| siphasher::sip::SipHasher13::new_with_keys(seed, at).hash(&[]);
    let byte = |word: u64| if word >> 63 == 0 { word as u8 } else { word as u8 % 4 };
    (1..hash(0) % 3000).map(|at| byte(hash(at))).collect()
}

#[test]
fn no_input_causes_a_panic_or_a_large_allocation() {
    // A worker's helper thread outlives its own panic.
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.store(true, Relaxed);
        report(panic);
    }));
    let only = std::env::var("SEEDS").map(|seed| seed.parse().expect("SEEDS is a number"));
    for (name, target) in targets::ALL {
        for seed in only.clone().map_or(0..400, |seed| seed..seed + 1) {
            let run = || allocation_counter::measure(|| target(&noise(seed))).bytes_max;
            let is_sound = std::panic::catch_unwind(run).is_ok_and(|bytes| bytes < MOST_BYTES);
            assert!(is_sound && !HAS_PANICKED.load(Relaxed), "{name} failed with seed {seed}");
        }
    }
}
