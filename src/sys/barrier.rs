//! `membarrier`: the rare side of a race pays for the fence, and the frequent side pays nothing.

use rustix::thread::{MembarrierCommand, membarrier};

/// Whose running threads a barrier fences.
#[derive(Clone, Copy)]
pub enum Scope {
    ThisProcess,
    /// Every process that has enrolled.
    AllProcesses,
}

/// False where the kernel refuses; then both sides need plain fences.
pub fn enrol(scope: Scope) -> bool {
    let command = match scope {
        Scope::ThisProcess => MembarrierCommand::RegisterPrivateExpedited,
        Scope::AllProcesses => MembarrierCommand::RegisterGlobalExpedited,
    };
    membarrier(command).is_ok()
}

/// Acts as a full fence in each thread of the scope. False where the kernel refuses.
pub fn fence(scope: Scope) -> bool {
    let command = match scope {
        Scope::ThisProcess => MembarrierCommand::PrivateExpedited,
        Scope::AllProcesses => MembarrierCommand::GlobalExpedited,
    };
    membarrier(command).is_ok()
}
