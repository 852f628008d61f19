//! `tagwire run`: sets the environment in which any MPI finds Tagwire, and becomes the command.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tagwire::Settings;

use crate::component::Components;
use crate::failure::Failure;
use crate::job::Job;
use crate::{inherited, nixl, open_mpi, preload, report};

/// Sets a job's variables. They are the same for every MPI, since a script may start any.
pub fn prepare(job: &mut Job, components: &Components, on_ucx: bool) -> Result<(), Failure> {
    components.check()?;
    nixl::prepare(job);
    let lists = preload::prepare(job, components);
    open_mpi::prepare(job, &components.entry_folder(), &lists, on_ucx)
}

/// Replaces this process with `words`, which is not empty.
pub fn exec(
    settings: &Settings,
    of_job: &Settings,
    words: Vec<OsString>,
    on_ucx: bool,
    report: Option<PathBuf>,
) -> Result<Infallible, Failure> {
    let mut job = Job::new(settings, words);
    let components = Components::locate()?;
    let destination = report.map(|file| report::check(&file, &components)).transpose()?;
    job.has_report |= destination.is_some();
    prepare(&mut job, &components, on_ucx)?;
    let collector = destination.map(|it| report::start(&it, &mut job, of_job)).transpose()?;
    let mut command = Command::new(&job.words[0]);
    inherited::restore_for(command.args(&job.words[1..]).envs(job.variables));
    let cause = command.exec();
    collector.inspect(report::Contact::dismiss);
    Err(Failure::Exec { program: PathBuf::from(&job.words[0]), cause })
}
