//! Leads any Open MPI to the entry component, which selects the rest inside each rank.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::failure::Failure;
use crate::job::{Job, SETTING_PREFIX};
use crate::launcher::Launcher;
use crate::mca;
use crate::preload::first_in_list;

/// What the MCA parameter of every setting begins with.
pub const PARAMETER_PREFIX: &str = "pml_tagwire_";
const PATH_PARAMETER: &str = "mca_base_component_path";
/// This name for it outranks the usual one, which a job script may set. Open MPI 5 would also pass
/// the usual one on to PMIx, which warns of each file there.
pub const LONG_PATH_PARAMETER: &str = "opal_mca_base_component_path";
/// Open MPI's own default. It stops at the first folder that is absent, as the user's often is.
const DEFAULT_PATH: &str = "SYSTEM_DEFAULT:USER_DEFAULT";
/// What Open MPI 5's launcher gives to the ranks on other hosts. PMIx renamed it within 4.2.
const FORWARDED: [&str; 2] =
    ["PMIX_MCA_pmdl_ompi_include_envars", "PMIX_MCA_pmdl_ompi5_include_envars"];

pub fn prepare(job: &mut Job, entry: &Path, lists: &[&str], on_ucx: bool) -> Result<(), Failure> {
    refuse_another_pml(job, on_ucx)?;
    if on_ucx {
        job.set(mca::variable("pml"), "ucx");
    }
    // Otherwise Open MPI takes UCX only for certain cards. One that can load no component, as
    // PyPI's, has no other way to Tagwire.
    for parameter in ["pml_ucx_tls", "pml_ucx_devices"] {
        job.set_default(&mca::variable(parameter), "any");
    }
    // The PML reads these in a setting's absence. Every mpirun forwards `OMPI_*` unasked.
    for setting in job.settings.clone() {
        job.set(mca::variable(&parameter_of(setting.name)), setting.value);
    }
    let own_path = mca::on_command_line(job, PATH_PARAMETER)
        .last()
        .or_else(|| mca::from_environment(job, PATH_PARAMETER));
    job.set(mca::variable(LONG_PATH_PARAMETER), search_path(entry, &own_path.unwrap_or_default()));
    for variable in FORWARDED {
        let own = job.inherited(variable).unwrap_or("OMPI_*,OPAL_*".into());
        let (own, settings) = (own.to_string_lossy(), format!("{SETTING_PREFIX}*"));
        let wanted = [lists, &[&settings]].concat();
        let others = own.split(',').filter(|name| !wanted.contains(name));
        job.set(variable, others.chain(wanted.iter().copied()).collect::<Vec<_>>().join(","));
    }
    Ok(())
}

pub fn parameter_of(setting: &str) -> String {
    PARAMETER_PREFIX.to_owned() + &setting.trim_start_matches(SETTING_PREFIX).to_lowercase()
}

/// A search path that has `folder`, and after it the user's own path or else Open MPI's default.
pub fn search_path(folder: &Path, own: &OsStr) -> OsString {
    first_in_list(folder.as_ref(), if own.is_empty() { OsStr::new(DEFAULT_PATH) } else { own })
}

/// Whether a value of `pml` lets a job have Tagwire's PML, or names pml/ucx, which runs on libucp.
fn leads_to_tagwire(selection: &OsStr) -> bool {
    let selection = selection.to_string_lossy();
    match selection.strip_prefix('^') {
        Some(excluded) => excluded.split(',').all(|name| name != "tagwire"),
        None => selection.split(',').any(|name| ["", "tagwire", "ucx"].contains(&name)),
    }
}

fn refuse_another_pml(job: &Job, on_ucx: bool) -> Result<(), Failure> {
    let inherited = mca::from_environment(job, "pml")
        .filter(|value| !leads_to_tagwire(value))
        .map(|value| format!("{}={} in the environment", mca::variable("pml"), value.display()));
    // The command line outranks the variable that `--ucx` sets.
    let fits = |value: &OsStr| match on_ucx {
        true => value.to_string_lossy().split(',').next() == Some("ucx"),
        false => leads_to_tagwire(value),
    };
    let typed = mca::on_command_line(job, "pml")
        .find(|value| !fits(value))
        .map(|value| format!("the MCA parameter `pml {}` on the command line", value.display()));
    match inherited.or(typed) {
        Some(origin) if !matches!(Launcher::of(&job.words), Some(Launcher::Hydra)) => {
            Err(Failure::OtherPml { origin, wanted: if on_ucx { "ucx" } else { "tagwire" } })
        }
        _ => Ok(()),
    }
}
