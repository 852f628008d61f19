//! `tagwire run`: becomes the user's command, with Tagwire as Open MPI's only PML, and as its
//! one-sided component unless the user names another.

use std::convert::Infallible;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::SETTING_PREFIX;
use crate::component::{Components, DEFAULT_SERIES};
use crate::failure::Failure;
use crate::launcher::Launcher;
use crate::mca::{self, Assignment};

const PML_PARAMETER: &str = "pml";
const OSC_PARAMETER: &str = "osc";
const PML: &str = "tagwire";
const PATH_PARAMETER: &str = "mca_base_component_path";
/// Open MPI's own default. It stops at the first folder that is absent, as the user's often is.
const DEFAULT_PATH: &str = "SYSTEM_DEFAULT:USER_DEFAULT";

/// Replaces this process with `command`, which is not empty.
pub fn exec(setting_names: &[&str], mut command: Vec<OsString>) -> Result<Infallible, Failure> {
    refuse_other_pml(&command)?;
    let folder = component_folder(&command)?;
    for assignment in Assignment::find_all(&command, PATH_PARAMETER) {
        let path = search_path(&folder, assignment.value(&command));
        assignment.replace(&mut command, &path);
    }
    let inherited = mca::from_environment(PATH_PARAMETER).unwrap_or_default();
    let path = search_path(&folder, &inherited);

    let cause = Command::new(&command[0])
        .args(&command[1..])
        .env(mca::variable(PML_PARAMETER), PML)
        .envs(allows_tagwire(OSC_PARAMETER).then(|| (mca::variable(OSC_PARAMETER), PML)))
        .env(mca::variable(PATH_PARAMETER), path)
        .envs(setting_names.iter().copied().filter_map(as_pml_parameter))
        .exec();
    let program = PathBuf::from(&command[0]);
    Err(Failure::Exec { program, cause })
}

/// Whether the environment leaves a framework to Tagwire.
fn allows_tagwire(framework: &str) -> bool {
    let inherited = mca::from_environment(framework).unwrap_or_else(|| PML.into());
    let inherited = inherited.to_string_lossy();
    // A site's `^ucx` only rules others out, and the variable is about to be replaced.
    match inherited.strip_prefix('^') {
        Some(excluded) => excluded.split(',').all(|name| name != PML),
        None => inherited == PML,
    }
}

fn refuse_other_pml(command: &[OsString]) -> Result<(), Failure> {
    if !allows_tagwire(PML_PARAMETER) {
        let variable = mca::variable(PML_PARAMETER);
        let inherited = mca::from_environment(PML_PARAMETER).unwrap_or_default();
        let source = format!("{variable}={} in the environment", inherited.to_string_lossy());
        return Err(Failure::OtherPml(source));
    }
    for assignment in Assignment::find_all(command, PML_PARAMETER) {
        let value = assignment.value(command).to_string_lossy();
        if value != PML {
            let source = format!("the MCA parameter `pml {value}` on the command line");
            return Err(Failure::OtherPml(source));
        }
    }
    Ok(())
}

/// The folder of the components that fit the command's launcher.
fn component_folder(command: &[OsString]) -> Result<PathBuf, Failure> {
    let launcher = match Launcher::of(command) {
        Some(Launcher::Hydra { path }) => return Err(Failure::Hydra(path)),
        Some(Launcher::OpenMpi { path, series }) => Some((path, series)),
        None => None,
    };
    let series = launcher.as_ref().map(|(_, series)| series.as_str());
    let components = Components::locate(series.unwrap_or(DEFAULT_SERIES))?;
    let component = components.pml();
    if !component.is_file() {
        return Err(match launcher {
            Some((launcher, series)) if series != DEFAULT_SERIES => {
                Failure::OtherSeries { launcher, series, component }
            }
            _ => Failure::MissingComponent(component),
        });
    }
    if components.folder.as_os_str().as_bytes().contains(&b':') {
        return Err(Failure::ColonInPath(components.folder));
    }
    Ok(components.folder)
}

/// `folder`, and after it the user's own path or else Open MPI's default.
fn search_path(folder: &Path, own: &OsStr) -> OsString {
    let rest = if own.is_empty() { OsStr::new(DEFAULT_PATH) } else { own };
    let mut path = OsString::from(folder);
    for entry in env::split_paths(rest).filter(|entry| entry != folder) {
        path.push(":");
        path.push(entry);
    }
    path
}

/// A setting from the environment, as the variable that the PML reads in its absence. mpirun
/// forwards `OMPI_*` to remote and spawned ranks unasked, whereas `mca_base_env_list` would
/// conflict with the user's `-x`.
fn as_pml_parameter(setting: &str) -> Option<(String, OsString)> {
    let name = setting.strip_prefix(SETTING_PREFIX)?.to_lowercase();
    let variable = mca::variable(&format!("pml_tagwire_{name}"));
    Some((variable, env::var_os(setting)?))
}
