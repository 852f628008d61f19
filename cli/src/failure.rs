//! Why the command stops, and the exit status that says so.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Library(#[from] tagwire::Error),

    #[error("cannot find the path of this program, which leads to the components: {0}")]
    OwnPath(io::Error),

    #[error("{0} is missing; run the bin/tagwire of a whole tree, as `make install` makes it")]
    Missing(PathBuf),

    #[error("no search path can name {0}, whose name has a ':'; move the tree")]
    ColonInPath(PathBuf),

    #[error(
        "{origin} conflicts with the PML that runs on Tagwire; remove it, or set it to `{wanted}`"
    )]
    OtherPml { origin: String, wanted: &'static str },

    #[error("cannot run {program}: {cause}")]
    Exec { program: PathBuf, cause: io::Error },

    #[error("{0} is not the launcher of an Open MPI or an MPICH")]
    NoLauncher(PathBuf),

    #[error("{0}; use --format shell or module")]
    Format(&'static str),

    #[error("cannot write the report to {file:?}: {why}")]
    Report { file: PathBuf, why: String },

    #[error("cannot start the report's collector: {0}")]
    Collector(io::Error),

    #[error("cannot start the other side: {0}")]
    Server(io::Error),

    #[error("the server says: {0}")]
    Refused(String),

    #[error("the other side is not `tagwire perf` of this version")]
    Incompatible,

    #[error("cannot allocate {0} bytes; choose smaller --sizes")]
    NoMemory(usize),

    #[error("cannot use device memory: {0}")]
    Device(String),

    #[error("cannot merge {name}: {why}")]
    Merge { name: String, why: String },

    #[error("cannot write to standard output: {0}")]
    Output(io::Error),
}

impl Failure {
    /// These are the statuses of `env` and `timeout`, which a job is unlikely to have itself.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Exec { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::Exec { .. } => 126,
            _ => 125,
        })
    }
}
