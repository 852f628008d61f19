//! The targets of tests/hostile under libFuzzer. `TARGET` names one.
#![no_main]

#[path = "../tests/hostile/fabric.rs"]
mod fabric;
#[path = "../tests/hostile/group.rs"]
mod group;
#[path = "../tests/hostile/impostor.rs"]
mod impostor;
#[path = "../tests/hostile/lanes.rs"]
mod lanes;
#[path = "../tests/hostile/parsers.rs"]
mod parsers;
#[path = "../tests/hostile/scene.rs"]
mod scene;
#[path = "../tests/hostile/targets.rs"]
mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("TARGET").unwrap_or_default();
    let mut all = targets::ALL.into_iter().chain([targets::OFI]);
    all.find(|target| target.0 == name).expect("TARGET names a target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
