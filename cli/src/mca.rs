//! Open MPI's MCA parameters, as the environment and a command line give them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::failure::Failure;
use crate::launcher::{Kind, Launcher};
use crate::run::Job;

const LIST_PARAMETER: &str = "mca_base_env_list";
const OPTIONS: [&str; 6] = ["--mca", "-mca", "--gmca", "-gmca", "--omca", "-omca"];

/// The environment variable that sets `parameter`.
pub fn variable(parameter: &str) -> String {
    format!("OMPI_MCA_{parameter}")
}

pub fn from_environment(job: &Job, parameter: &str) -> Option<OsString> {
    job.inherited(&variable(parameter)).filter(|value| !value.is_empty())
}

/// Whether the environment lets a component be a framework's only one.
pub fn leaves_choice(job: &Job, framework: &str, component: &str) -> bool {
    let inherited = from_environment(job, framework).unwrap_or_else(|| component.into());
    let inherited = inherited.to_string_lossy();
    // A site's `^ucx` is meant for UCX, and the variable is about to be replaced.
    match inherited.strip_prefix('^') {
        Some(excluded) => excluded.split(',').all(|name| name != "tagwire"),
        None => inherited == component,
    }
}

/// Fails where the user has named another.
pub fn select_pml(job: &mut Job, wanted: &'static str) -> Result<(), Failure> {
    if !leaves_choice(job, "pml", wanted) {
        let inherited = from_environment(job, "pml").unwrap_or_default();
        let origin = format!("{}={} in the environment", variable("pml"), inherited.display());
        return Err(Failure::OtherPml { origin, wanted });
    }
    for assignment in Assignment::find_all(&job.words, "pml") {
        let value = assignment.value(&job.words);
        if value != wanted {
            let origin = format!("the MCA parameter `pml {}` on the command line", value.display());
            return Err(Failure::OtherPml { origin, wanted });
        }
    }
    job.set(variable("pml"), wanted);
    Ok(())
}

/// Has Open MPI's launcher give a variable to the ranks on every host.
/// Other launchers forward the whole environment.
pub fn forward(job: &mut Job, name: &str) {
    let Some(Launcher { word, kind: Kind::OpenMpi { .. } }) = job.launcher else { return };
    let extended = |list: &OsStr| [list, name.as_ref()].join(OsStr::new(";"));
    let set = job.variables.iter().rfind(|it| it.0 == variable(LIST_PARAMETER));
    // The launcher refuses `-x` beside a list.
    if let Some(list) = Assignment::find_all(&job.words, LIST_PARAMETER).last() {
        let longer = extended(list.value(&job.words));
        list.replace(&mut job.words, &longer);
    } else if let Some(list) =
        set.map(|it| it.1.clone()).or_else(|| from_environment(job, LIST_PARAMETER))
    {
        job.set(variable(LIST_PARAMETER), extended(&list));
    } else {
        // Each program of a job has options of its own.
        for at in (word..job.words.len()).rev() {
            if at == word || job.words[at] == ":" {
                job.words.splice(at + 1..at + 1, ["-x".into(), name.into()]);
            }
        }
    }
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

    /// Since 5.0, `--mca` gives a value to PMIx and the launcher as well.
    pub fn keep_from_pmix(&self, command: &mut [OsString]) {
        if self.start == 0 {
            command[self.word - 2] = "--omca".into();
        }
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
