//! `tagwire run`: picks the way into the command's MPI, and becomes the command.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tagwire::SettingInfo;

use crate::component::Components;
use crate::failure::Failure;
use crate::launcher::{Kind, Launcher};
use crate::{native, ucx};

/// A command on its way to being run.
pub struct Job {
    pub words: Vec<OsString>,
    /// What it inherits, and what is to be set on top.
    pub environment: BTreeMap<OsString, OsString>,
    pub variables: Vec<(String, OsString)>,
    pub launcher: Option<Launcher>,
    /// The names of the settings that the environment has.
    pub settings: Vec<&'static str>,
}

/// The series of the component to use, or else why there is none.
pub fn choose(components: &Components, launcher: Option<&Launcher>) -> Result<String, String> {
    let installed = components.series();
    let fitting = |launcher: &Launcher| match &launcher.kind {
        Kind::OpenMpi { series } if installed.contains(series) => Ok(series.clone()),
        Kind::OpenMpi { series } => Err(format!("there is no component for Open MPI {series}")),
        Kind::Hydra => Err("the launcher is MPICH's".into()),
    };
    let oldest = || installed.first().cloned().ok_or_else(|| "there is no component".into());
    match launcher {
        Some(launcher) => fitting(launcher),
        None if installed.len() < 2 => oldest(),
        None => Launcher::of(&["mpirun".into()])
            .and_then(|it| fitting(&it).ok())
            .map_or_else(oldest, Ok),
    }
}

impl Job {
    pub fn new(settings: &[SettingInfo], words: Vec<OsString>, launcher: Option<Launcher>) -> Self {
        let environment: BTreeMap<_, _> = std::env::vars_os().collect();
        let names = settings.iter().map(|setting| setting.name);
        let settings = names.filter(|name| environment.contains_key(OsStr::new(name))).collect();
        Self { words, environment, variables: Vec::new(), launcher, settings }
    }

    pub fn inherited(&self, variable: &str) -> Option<OsString> {
        self.environment.get(OsStr::new(variable)).cloned()
    }

    pub fn set(&mut self, variable: impl Into<String>, value: impl Into<OsString>) {
        self.variables.push((variable.into(), value.into()));
    }

    /// Sets it up for the MPI of a launcher. Says what it gets, and whether that is a fallback.
    pub fn prepare(
        &mut self,
        components: &Components,
        mpi: Option<&Launcher>,
        on_ucx: bool,
    ) -> Result<(String, bool), Failure> {
        components.check_path()?;
        let libucp = components.libucp();
        match (!on_ucx).then(|| choose(components, mpi)).transpose() {
            Ok(Some(series)) => {
                native::prepare(self, &components.folder(&series), &series)?;
                Ok((format!("the component for Open MPI {series}"), false))
            }
            unfit if !libucp.is_file() => {
                let why = unfit.err().map_or(String::new(), |why| why + ", and ");
                Err(Failure::MissingLibucp { why, libucp })
            }
            unfit => {
                ucx::prepare(self, &libucp)?;
                let why = unfit.err().map_or(String::new(), |why| format!(", since {why}"));
                Ok((format!("Tagwire's libucp{why}"), !why.is_empty()))
            }
        }
    }
}

/// Replaces this process with `words`, which is not empty.
pub fn exec(
    settings: &[SettingInfo],
    words: Vec<OsString>,
    on_ucx: bool,
) -> Result<Infallible, Failure> {
    let launcher = Launcher::of(&words);
    let mut job = Job::new(settings, words, launcher.clone());
    let (way, is_fallback) = job.prepare(&Components::locate()?, launcher.as_ref(), on_ucx)?;
    let is_logged = |level: &str| level == "info" || level == "warn" && is_fallback;
    if settings.iter().any(|it| it.name == "TAGWIRE_LOG" && is_logged(&it.value)) {
        eprintln!("tagwire: the job gets {way}");
    }
    let cause = Command::new(&job.words[0]).args(&job.words[1..]).envs(job.variables).exec();
    Err(Failure::Exec { program: PathBuf::from(&job.words[0]), cause })
}
