//! The workers of this process that have a network. Nothing may wait for one of them to read, since
//! it may need the waiting thread for that.

use crate::sys::fork::PerProcess;
use crate::wire::address::WorkerId;
use std::collections::BTreeSet;
use std::thread::JoinHandle;

#[derive(Default)]
struct Residents {
    workers: BTreeSet<WorkerId>,
    /// The threads that deliver a closed worker's last bytes to one that is still open.
    helpers: Vec<JoinHandle<()>>,
}

static RESIDENTS: PerProcess<Residents> = PerProcess::new();

pub fn add(worker: WorkerId) {
    RESIDENTS.lock().workers.insert(worker);
}

pub fn contains(worker: WorkerId) -> bool {
    RESIDENTS.lock().workers.contains(&worker)
}

/// The worker has closed its sockets, except those of its helper. No helper outlasts the last
/// worker, so the library can then be unloaded.
pub fn remove(worker: WorkerId, helper: Option<JoinHandle<()>>) {
    let mut residents = RESIDENTS.lock();
    residents.workers.remove(&worker);
    residents.helpers.extend(helper);
    let is_last = residents.workers.is_empty();
    let ending: Vec<_> =
        residents.helpers.extract_if(.., |it| is_last || it.is_finished()).collect();
    drop(residents);
    ending.into_iter().for_each(|helper| _ = helper.join());
}
