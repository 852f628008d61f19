//! Puts Tagwire's libucp in UCX's place, and has the MPI select it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::failure::Failure;
use crate::launcher::Kind;
use crate::mca;
use crate::run::Job;

/// A second name of libucp, in its folder. No program's own search path has a file of this name.
const ALIAS: &str = "libtagwire-ucp.so";

/// Each holds unless the user has set it.
const CHOICES: [(&str, &str); 4] = [
    // Otherwise Open MPI takes UCX only for certain cards.
    ("OMPI_MCA_pml_ucx_tls", "any"),
    ("OMPI_MCA_pml_ucx_devices", "any"),
    ("MPIR_CVAR_CH4_NETMOD", "ucx"),
    // Otherwise MPICH 5 keeps a host's traffic to itself.
    ("MPIR_CVAR_NOLOCAL", "1"),
];

pub fn prepare(job: &mut Job, libucp: &Path) -> Result<(), Failure> {
    if !job.launcher.as_ref().is_some_and(|launcher| matches!(launcher.kind, Kind::Hydra)) {
        mca::select_pml(job, "ucx")?;
    }
    // Distributions turn osc/ucx off, and it cannot make every shared window.
    if mca::from_environment(job, "osc").is_none_or(|osc| osc == "^ucx") {
        job.set(mca::variable("osc"), "sm,ucx");
    }
    for (variable, value) in CHOICES {
        if job.inherited(variable).is_none() {
            job.set(variable, value);
        }
    }
    // It is preloaded, since a program's own search path comes before LD_LIBRARY_PATH. The loader
    // splits that list at spaces too.
    let lists = match libucp.as_os_str().as_bytes().contains(&b' ') {
        true => vec![
            ("LD_PRELOAD", Path::new(ALIAS)),
            ("LD_LIBRARY_PATH", libucp.parent().unwrap_or(libucp)),
        ],
        false => vec![("LD_PRELOAD", libucp)],
    };
    for &(variable, first) in &lists {
        job.set(
            variable,
            crate::first_in_list(first, &job.inherited(variable).unwrap_or_default()),
        );
    }
    for variable in lists.iter().map(|list| list.0).chain(job.settings.clone()) {
        mca::forward(job, variable);
    }
    Ok(())
}
