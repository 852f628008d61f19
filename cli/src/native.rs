//! Makes Tagwire Open MPI's only PML, and its one-sided component unless the user names another.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::SETTING_PREFIX;
use crate::failure::Failure;
use crate::mca::{self, Assignment};
use crate::run::Job;

const NAME: &str = "tagwire";
const PATH_PARAMETER: &str = "mca_base_component_path";
const PMIX_PATH: &str = "PMIX_MCA_mca_base_component_path";
/// Open MPI's own default. It stops at the first folder that is absent, as the user's often is.
const DEFAULT_PATH: &str = "SYSTEM_DEFAULT:USER_DEFAULT";

pub fn prepare(job: &mut Job, folder: &Path, series: &str) -> Result<(), Failure> {
    mca::select_pml(job, NAME)?;
    if mca::leaves_choice(job, "osc", NAME) {
        job.set(mca::variable("osc"), NAME);
        // Nothing uses a BTL then, yet each would start, take room in /dev/shm and warn of its lack.
        // A launcher that is not in sight may be given another OSC.
        let keeps_osc =
            job.launcher.is_some() && Assignment::find_all(&job.words, "osc").is_empty();
        if keeps_osc && mca::leaves_choice(job, "btl", "self") {
            job.set(mca::variable("btl"), "self");
        }
    }
    // The PML reads these in a setting's absence. mpirun forwards `OMPI_*` to remote and spawned
    // ranks unasked, whereas `mca_base_env_list` would conflict with the user's `-x`.
    for setting in job.settings.clone() {
        let name = setting.trim_start_matches(SETTING_PREFIX).to_lowercase();
        let value = job.inherited(setting).unwrap_or_default();
        job.set(mca::variable(&format!("pml_tagwire_{name}")), value);
    }
    for assignment in Assignment::find_all(&job.words, PATH_PARAMETER) {
        let path = search_path(folder, assignment.value(&job.words));
        assignment.replace(&mut job.words, &path);
        if !series.starts_with("4.") {
            assignment.keep_from_pmix(&mut job.words);
        }
    }
    let path = search_path(folder, &mca::from_environment(job, PATH_PARAMETER).unwrap_or_default());
    job.set(mca::variable(PATH_PARAMETER), path);
    // Without a path of its own, Open MPI 5's PMIx takes that one, and warns of each file there.
    // An empty value would break a remote launch.
    if job.inherited(PMIX_PATH).is_none() {
        job.set(PMIX_PATH, ":");
    }
    Ok(())
}

/// `folder`, and after it the user's own path or else Open MPI's default.
fn search_path(folder: &Path, own: &OsStr) -> OsString {
    crate::first_in_list(folder, if own.is_empty() { OsStr::new(DEFAULT_PATH) } else { own })
}
