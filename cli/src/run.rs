//! `tagwire run`: picks the way into the command's MPI, and becomes the command.

use std::convert::Infallible;
use std::ffi::OsString;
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
    /// Not empty.
    pub words: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    pub launcher: Option<Launcher>,
    /// The names of the settings that the environment has.
    pub settings: Vec<&'static str>,
}

impl Job {
    pub fn set(&mut self, variable: impl Into<String>, value: impl Into<OsString>) {
        self.variables.push((variable.into(), value.into()));
    }
}

/// The series of the component to use, or else why there is none.
fn choose(components: &Components, launcher: Option<&Launcher>) -> Result<String, String> {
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

/// Replaces this process with `words`, which is not empty.
pub fn exec(
    settings: &[SettingInfo],
    words: Vec<OsString>,
    on_ucx: bool,
) -> Result<Infallible, Failure> {
    let components = Components::locate()?;
    components.check_path()?;
    let names = settings.iter().map(|setting| setting.name);
    let given = names.filter(|name| std::env::var_os(name).is_some()).collect();
    let mut job =
        Job { launcher: Launcher::of(&words), words, variables: Vec::new(), settings: given };
    let log = |levels: &[&str], route: String| {
        if settings.iter().any(|it| it.name == "TAGWIRE_LOG" && levels.contains(&&*it.value)) {
            eprintln!("tagwire: {route}");
        }
    };
    let libucp = components.libucp();
    match (!on_ucx).then(|| choose(&components, job.launcher.as_ref())) {
        Some(Ok(series)) => {
            native::prepare(&mut job, &components.folder(&series), &series)?;
            log(&["info"], format!("the job gets the component for Open MPI {series}"));
        }
        unfit if !libucp.is_file() => {
            let why = unfit.and_then(Result::err).map_or(String::new(), |why| why + ", and ");
            return Err(Failure::MissingLibucp { why, libucp });
        }
        Some(Err(why)) => {
            ucx::prepare(&mut job, &libucp)?;
            log(&["warn", "info"], format!("the job gets Tagwire's libucp, since {why}"));
        }
        None => {
            ucx::prepare(&mut job, &libucp)?;
            log(&["info"], "the job gets Tagwire's libucp".into());
        }
    }
    let cause = Command::new(&job.words[0]).args(&job.words[1..]).envs(job.variables).exec();
    Err(Failure::Exec { program: PathBuf::from(&job.words[0]), cause })
}
