//! `membarrier`: the rare side of a race pays for the fence, and the frequent side pays nothing.

use rustix::io::Errno;
use rustix::thread::{CpuSet, MembarrierCommand, membarrier, sched_getaffinity, sched_setaffinity};

/// Whose running threads a barrier fences.
#[derive(Clone, Copy)]
pub enum Scope {
    ThisProcess,
    /// Every process that has enrolled.
    AllProcesses,
}

/// Lets barriers reach this process. It returns false where the kernel refuses, and both sides then
/// need plain fences.
pub fn enrol(scope: Scope) -> bool {
    let command = match scope {
        Scope::ThisProcess => MembarrierCommand::RegisterPrivateExpedited,
        Scope::AllProcesses => MembarrierCommand::RegisterGlobalExpedited,
    };
    membarrier(command).is_ok()
}

/// Acts as a full fence in each thread of the scope. It returns false where the kernel refuses.
pub fn fence(scope: Scope) -> bool {
    let command = match scope {
        Scope::ThisProcess => MembarrierCommand::PrivateExpedited,
        Scope::AllProcesses => MembarrierCommand::GlobalExpedited,
    };
    membarrier(command).is_ok()
}

/// Does what [`fence`] does for this process, without `membarrier`. This thread runs on each
/// processor in turn, so any other that was running there has been switched out, which is a fence.
pub fn fence_by_migration() -> bool {
    let Ok(before) = sched_getaffinity(None) else { return false };
    let visited = (0..CpuSet::MAX_CPU).all(|processor| {
        let mut one = CpuSet::new();
        one.set(processor);
        // The second answer is for a processor that is absent, or that the process may not use.
        matches!(sched_setaffinity(None, &one), Ok(()) | Err(Errno::INVAL))
    });
    sched_setaffinity(None, &before).is_ok() && visited
}
