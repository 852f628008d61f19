//! The fuzz targets, each on seeded noise. `SEEDS=FIRST-LAST` or `SEEDS=SEED` picks the inputs,
//! and `TARGET` the targets whose names begin so.

mod fabric;
mod group;
mod impostor;
mod lanes;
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

fn try_on_noise(targets: &[(&str, targets::Target)]) {
    // A worker's helper thread outlives its own panic.
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.store(true, Relaxed);
        report(panic);
    }));
    let seeds = std::env::var("SEEDS").unwrap_or("0-199".into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let [first, last] = [first, last].map(|seed| seed.parse().expect("SEEDS is FIRST-LAST"));
    let chosen = std::env::var("TARGET").unwrap_or_default();
    for (name, target) in targets.iter().filter(|target| target.0.starts_with(&chosen)) {
        for seed in first..=last {
            let run = || allocation_counter::measure(|| target(&noise(seed))).bytes_max;
            let is_sound = std::panic::catch_unwind(run).is_ok_and(|bytes| bytes < MOST_BYTES);
            assert!(is_sound && !HAS_PANICKED.load(Relaxed), "{name} failed with seed {seed}");
        }
    }
}

#[test]
fn no_input_causes_a_panic_or_a_large_allocation() {
    try_on_noise(&targets::ALL);
}

#[test]
#[ignore = "it needs the plugin and a provider, which tests/ofi gives it"]
fn no_input_over_libfabric_causes_one() {
    try_on_noise(&[targets::OFI]);
}

/// The service's id must not go to the next peer while its link lasts.
#[test]
fn an_unused_service_that_called_first_is_cut_off_with_its_owner() {
    for transport in ["shm", "tcp"] {
        scene::cut_off_the_peer_alone(transport);
    }
}
