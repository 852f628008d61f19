//! The workers of this process that have a network. Nothing may wait for one of them to read, since
//! it may need the waiting thread for that.

use crate::sys::fork::PerProcess;
use crate::sys::task::TaskHandle;
use crate::wire::address::WorkerId;
use std::collections::BTreeSet;

#[derive(Default)]
struct OpenWorkers {
    workers: BTreeSet<WorkerId>,
    /// These tasks deliver a closed worker's last bytes to one that is still open.
    lingering: Vec<Box<dyn TaskHandle>>,
}

static OPEN: PerProcess<OpenWorkers> = PerProcess::new();

pub fn add(worker: WorkerId) {
    OPEN.lock().workers.insert(worker);
}

pub fn contains(worker: WorkerId) -> bool {
    OPEN.lock().workers.contains(&worker)
}

/// Notes that a worker has closed its sockets, except those that `lingering` has. No such task
/// outlasts the last worker, so the library can then be unloaded.
pub fn remove(worker: WorkerId, lingering: Option<Box<dyn TaskHandle>>) {
    let mut open = OPEN.lock();
    open.workers.remove(&worker);
    open.lingering.extend(lingering);
    let is_last = open.workers.is_empty();
    let ending: Vec<_> =
        open.lingering.extract_if(.., |task| is_last || task.is_finished()).collect();
    // Dropping a task waits for the helper thread, which may need this lock first.
    drop(open);
    drop(ending);
}
