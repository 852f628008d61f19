//! Why the command stops, and the exit status that says so.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Settings(String),

    #[error("cannot find the path of this program, which leads to the components: {0}")]
    OwnPath(io::Error),

    #[error(
        "the Open MPI component {0} is missing; \
         run the bin/tagwire of a whole tree, as `make install` makes it"
    )]
    MissingComponent(PathBuf),

    #[error("Open MPI cannot load components from {0}, whose name has a ':'; move the tree")]
    ColonInPath(PathBuf),

    #[error("{0} conflicts with Tagwire's PML; remove it, or set it to `tagwire`")]
    OtherPml(String),

    #[error(
        "{0} is Hydra, the launcher of MPICH and its derivatives, which cannot load Tagwire's \
         PML; use Open MPI's mpirun (mpirun.openmpi on Debian) and a program built with Open MPI"
    )]
    Hydra(PathBuf),

    #[error(
        "{launcher} belongs to Open MPI {series}, for which there is no component ({component}); \
         use the mpirun of the Open MPI that Tagwire was built for"
    )]
    OtherSeries { launcher: PathBuf, series: String, component: PathBuf },

    #[error("cannot run {program}: {cause}")]
    Exec { program: PathBuf, cause: io::Error },

    #[error("cannot write to standard output: {0}")]
    Output(io::Error),
}

impl Failure {
    /// The statuses of `env` and `timeout`, which a job's own are unlikely to be taken for.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Exec { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::Exec { .. } => 126,
            _ => 125,
        })
    }
}
