//! `tagwire run`: sets the environment in which any MPI finds Tagwire, and becomes the command.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tagwire::{SettingInfo, Settings};

use crate::component::Components;
use crate::failure::Failure;
use crate::{inherited, open_mpi, preload};

/// A command on its way to being run.
pub struct Job {
    pub words: Vec<OsString>,
    /// What it inherits, and what is to be set on top.
    pub environment: BTreeMap<OsString, OsString>,
    pub variables: Vec<(String, OsString)>,
    /// The settings that the environment has.
    pub settings: Vec<SettingInfo>,
}

impl Job {
    pub fn new(settings: &Settings, words: Vec<OsString>) -> Self {
        let environment: BTreeMap<_, _> = std::env::vars_os().collect();
        let mut settings = settings.describe();
        settings.retain(|setting| environment.contains_key(OsStr::new(setting.name)));
        Self { words, environment, variables: Vec::new(), settings }
    }

    pub fn inherited(&self, variable: &str) -> Option<OsString> {
        self.environment.get(OsStr::new(variable)).cloned()
    }

    pub fn set(&mut self, variable: impl Into<String>, value: impl Into<OsString>) {
        self.variables.push((variable.into(), value.into()));
    }

    /// Leaves the user's own value alone.
    pub fn set_default(&mut self, variable: &str, value: &str) {
        if self.inherited(variable).is_none() {
            self.set(variable, value);
        }
    }

    /// The variables are the same for every MPI, since a script may start any.
    pub fn prepare(&mut self, components: &Components, on_ucx: bool) -> Result<(), Failure> {
        components.check()?;
        let lists = preload::prepare(self, components);
        open_mpi::prepare(self, &components.entry_folder(), &lists, on_ucx)
    }
}

/// Replaces this process with `words`, which is not empty.
pub fn exec(
    settings: &Settings,
    words: Vec<OsString>,
    on_ucx: bool,
) -> Result<Infallible, Failure> {
    let mut job = Job::new(settings, words);
    job.prepare(&Components::locate()?, on_ucx)?;
    let mut command = Command::new(&job.words[0]);
    inherited::restore_for(command.args(&job.words[1..]).envs(job.variables));
    Err(Failure::Exec { program: PathBuf::from(&job.words[0]), cause: command.exec() })
}
