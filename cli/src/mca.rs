//! Open MPI's MCA parameters, as the environment and a command line give them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::job::Job;

const OPTIONS: [&str; 6] = ["--mca", "-mca", "--gmca", "-gmca", "--omca", "-omca"];

/// The environment variable that sets `parameter`.
pub fn variable(parameter: &str) -> String {
    format!("OMPI_MCA_{parameter}")
}

pub fn from_environment(job: &Job, parameter: &str) -> Option<OsString> {
    job.inherited(&variable(parameter)).filter(|value| !value.is_empty())
}

/// The value of each `--mca PARAMETER VALUE`, and of each `OMPI_MCA_PARAMETER=VALUE` as `-x` and
/// `env` take it. Both outrank the environment. Every word is looked at, since in a job of several
/// programs the launcher's options also follow a program's arguments.
pub fn on_command_line(job: &Job, parameter: &str) -> impl Iterator<Item = OsString> {
    let prefix = variable(parameter) + "=";
    (1..job.words.len()).filter_map(move |word| match &job.words[..=word] {
        [.., option, name, value] if name == parameter && is_option(option) => Some(value.clone()),
        [.., before, last] if takes_variable(before) => {
            Some(OsStr::from_bytes(last.as_bytes().strip_prefix(prefix.as_bytes())?).into())
        }
        _ => None,
    })
}

/// Whether NAME=VALUE after this word is one variable, and not a script as after `sh -c`.
fn takes_variable(word: &OsStr) -> bool {
    word == "-x"
        || word == "--x"
        || Path::new(word).ends_with("env")
        || word.as_bytes().contains(&b'=')
}

fn is_option(word: &OsStr) -> bool {
    OPTIONS.iter().any(|option| word == *option)
}
