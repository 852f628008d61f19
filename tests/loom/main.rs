//! Checks the lock-free code under each order of memory accesses that loom can produce.
//!
//! The library's own files are compiled here, on the stand-ins in `sys`. A lost wake-up shows as a
//! deadlock. `LOOM_MAX_PREEMPTIONS` deepens the search.
#![allow(dead_code, unused_imports, reason = "the models use a part of each of those files")]

#[path = "../../src/base/mod.rs"]
mod base;
#[path = "../../src/memory/buffer.rs"]
mod buffer;
#[path = "../../src/memory/segment.rs"]
mod segment;
#[path = "../../src/transport/frames.rs"]
mod sink;
#[path = "../../src/wire/mod.rs"]
mod wire;

mod frames;
mod shm;
mod sys;
mod threads;

mod memory {
    pub(crate) use crate::buffer::Refused;
    pub(crate) use crate::segment;
    pub mod cuda {
        #[derive(Default)]
        pub struct Exporter(());
    }
}

mod transport {
    pub(crate) use crate::sink::{Sink, Verdict};
    pub const CLAIM_SLOTS: usize = 64;
    pub const LONG_FRAME: usize = 3 << 10;
}

mod endpoint {
    pub struct Linux;
    pub struct Transports<P>(pub P);

    impl Transports<Linux> {
        pub fn disarm(&mut self) {}
    }
}

use libtest_mimic::{Arguments, Trial};

fn trial(name: &str, model: fn()) -> Trial {
    Trial::test(name, move || {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(2);
        builder.max_branches = 30_000;
        builder.check(move || {
            sys::start_afresh();
            model();
        });
        Ok(())
    })
}

macro_rules! trials {
    ($($model:path),* $(,)?) => { vec![$(trial(stringify!($model), $model)),*] };
}

fn main() {
    let trials = trials![
        frames::short_records_arrive_whole,
        frames::space_is_reused_only_once_read,
        frames::the_doorbell_loses_no_record,
        frames::a_sleeping_reader_is_woken,
        frames::a_ring_leaves_the_polled_list_with_no_loss,
        frames::a_sleeping_writer_hears_of_room,
        threads::a_bias_is_revoked_outside_the_lock,
        threads::a_bias_is_granted_while_another_waits,
        threads::work_wakes_every_sleeper,
        threads::a_wake_without_the_lock_is_not_lost,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
