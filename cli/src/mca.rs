//! Open MPI's MCA parameters, as the environment and a command line give them.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

const OPTIONS: [&str; 6] = ["--mca", "-mca", "--gmca", "-gmca", "--omca", "-omca"];

/// The environment variable that sets `parameter`.
pub fn variable(parameter: &str) -> String {
    format!("OMPI_MCA_{parameter}")
}

pub fn from_environment(parameter: &str) -> Option<OsString> {
    env::var_os(variable(parameter)).filter(|value| !value.is_empty())
}

/// A value that a command line gives to a parameter: the end of one of its words.
pub struct Assignment {
    word: usize,
    start: usize,
}

impl Assignment {
    /// Finds each `--mca PARAMETER VALUE`, and each `OMPI_MCA_PARAMETER=VALUE` as `-x` and `env`
    /// take it. Both outrank the environment. Every word is looked at, since in a job of several
    /// programs the launcher's options also follow a program's arguments.
    pub fn find_all(command: &[OsString], parameter: &str) -> Vec<Self> {
        let prefix = variable(parameter) + "=";
        let at = |word| {
            let start = match &command[..=word] {
                [.., option, name, _] if name == parameter && is_option(option) => 0,
                [.., last] if last.as_bytes().starts_with(prefix.as_bytes()) => prefix.len(),
                _ => return None,
            };
            Some(Self { word, start })
        };
        (1..command.len()).filter_map(at).collect()
    }

    pub fn value<'a>(&self, command: &'a [OsString]) -> &'a OsStr {
        OsStr::from_bytes(&command[self.word].as_bytes()[self.start..])
    }

    pub fn replace(&self, command: &mut [OsString], value: &OsStr) {
        let mut word = OsStr::from_bytes(&command[self.word].as_bytes()[..self.start]).to_owned();
        word.push(value);
        command[self.word] = word;
    }
}

fn is_option(word: &OsStr) -> bool {
    OPTIONS.iter().any(|option| word == *option)
}
