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
        "{why}{libucp} is missing; run the bin/tagwire of a whole tree, as `make install` makes it"
    )]
    MissingLibucp { why: String, libucp: PathBuf },

    #[error("no search path can name {0}, whose name has a ':'; move the tree")]
    ColonInPath(PathBuf),

    #[error(
        "{origin} conflicts with the PML that runs on Tagwire; remove it, or set it to `{wanted}`"
    )]
    OtherPml { origin: String, wanted: &'static str },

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
