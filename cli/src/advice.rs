//! What holds this machine back, and how to mend it.

use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use tagwire::TransportInfo;

use crate::component::Components;
use crate::launcher::Launcher;

/// Below this, verbs shortens its receive queue and keeps few registrations.
const AMPLE_LOCKED_BYTES: u64 = 64 << 20;

#[derive(Serialize)]
pub struct Advice {
    pub problem: String,
    pub remedy: &'static str,
}

fn on_direct_copies(transports: &[TransportInfo]) -> Option<Advice> {
    let obstacle = |name| transports.iter().find(|it| it.name == name)?.unusable.as_ref();
    let why = obstacle("cma").filter(|_| obstacle("knem").is_some())?;
    let remedy = if why.contains("TAGWIRE_") && !why.contains("refused") {
        "unset that variable"
    } else if why.ends_with("ptrace_scope is 3") {
        "set kernel.yama.ptrace_scope to 1 in /etc/sysctl.d and restart, as 3 cannot be lowered"
    } else if why.contains("ptrace_scope") {
        "run `sysctl kernel.yama.ptrace_scope=1`, and let any seccomp filter pass process_vm_readv and process_vm_writev"
    } else {
        "let the sandbox pass process_vm_readv and process_vm_writev; in Docker, add --cap-add SYS_PTRACE"
    };
    Some(Advice { problem: format!("large local messages are copied twice: {why}"), remedy })
}

fn on_locked_memory(has_adapter: bool, limit: Option<u64>) -> Option<Advice> {
    let kib = limit.filter(|&bytes| has_adapter && bytes < AMPLE_LOCKED_BYTES)? >> 10;
    Some(Advice {
        problem: format!("verbs can register little memory: `ulimit -l` is {kib} KiB"),
        remedy: "set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity for the batch system's daemon",
    })
}

fn on_the_mpi(components: &Components) -> Option<Advice> {
    let Launcher::OpenMpi { series } = Launcher::of(&["mpirun".into()])? else { return None };
    (!components.series().contains(&series)).then(|| Advice {
        problem: format!(
            "the mpirun on PATH is of Open MPI {series}, which has no component here and gets the slower libucp"
        ),
        remedy: "for Open MPI 4.1 or 5.0, run `make install MPICC=...` with its mpicc",
    })
}

pub fn gather(transports: &[TransportInfo], components: &Components) -> Vec<Advice> {
    let has_adapter = transports.iter().any(|it| it.name == "verbs" && it.port.is_some());
    let locked = on_locked_memory(has_adapter, getrlimit(Resource::Memlock).current);
    [on_direct_copies(transports), locked, on_the_mpi(components)].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locked_memory_matters_only_with_an_adapter() {
        assert!(on_locked_memory(true, Some(64 << 10)).unwrap().problem.ends_with("is 64 KiB"));
        for (has_adapter, limit) in [(false, Some(64 << 10)), (true, Some(1 << 30)), (true, None)] {
            assert!(on_locked_memory(has_adapter, limit).is_none());
        }
    }
}
