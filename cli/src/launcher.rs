//! Tells which MPI a command's launcher belongs to.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

/// Launchers' names, less a suffix such as Debian's `.openmpi` or MPICH's `.hydra`.
const NAMES: [&str; 4] = ["mpirun", "mpiexec", "orterun", "oshrun"];
const HYDRA: &str = "mpiexec.hydra";

pub enum Launcher {
    OpenMpi { series: String },
    Hydra,
}

impl Launcher {
    /// The launcher that `command` starts, directly or behind a prefix such as `time`.
    /// It gives `None` where that is unknown, as for `srun`, a script or an MPI program on its own.
    pub fn of(command: &[OsString]) -> Option<Self> {
        let named = || command.iter().skip(1).find(|word| has_launcher_name(word.as_ref()));
        Self::at(command.first()?.as_ref()).or_else(|| Self::at(named()?.as_ref()))
    }

    fn at(program: &Path) -> Option<Self> {
        let path = which::which(program).ok()?;
        let real = path.canonicalize().ok()?;
        let is_beside = |name| real.with_file_name(name).exists();
        if !has_launcher_name(&real) {
            None
        } else if real.ends_with(HYDRA) {
            Some(Self::Hydra)
        } else if is_beside("ompi_info") {
            // Only a launcher inside an Open MPI installation is run: a user's own script of
            // the same name might start a job whatever its arguments.
            Some(Self::OpenMpi { series: series_of(&path)? })
        } else {
            // Intel MPI's mpirun is a script around the Hydra next to it.
            is_beside(HYDRA).then_some(Self::Hydra)
        }
    }
}

fn has_launcher_name(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| NAMES.iter().any(|name| stem == *name))
}

/// Reads `4.1` from a first line such as `mpirun (Open MPI) 4.1.4`.
fn series_of(launcher: &Path) -> Option<String> {
    let output = Command::new(launcher).arg("--version").output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let (_, version) = text.lines().next()?.split_once(") ")?;
    let mut numbers = version.split('.').map(str::parse::<u32>);
    let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    Some(format!("{major}.{minor}"))
}
