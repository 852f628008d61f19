//! Starts the collector beside a job. The job's process stays the one that the user started.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use tagwire::Settings;

use super::contact::Contact;
use super::destination::Destination;
use crate::component::Components;
use crate::failure::Failure;
use crate::job::{COLLECTOR_VARIABLE, Job};

/// Fails where a job could not have its report. It changes nothing.
pub fn check(file: &Path, components: &Components) -> Result<Destination, Failure> {
    let destination = Destination::new(file)?;
    destination.check()?;
    match components.recorder() {
        recorder if recorder.is_file() => Ok(destination),
        recorder => Err(Failure::Missing(recorder)),
    }
}

fn spawn(destination: &Destination, job: &Job, of_job: &Settings) -> io::Result<Contact> {
    let given = |name: &&str| Some((format!("TAGWIRE_{name}"), of_job.get(name).ok()?));
    let mut starter = Command::new(std::env::current_exe()?)
        .args(["collect", "--"])
        .arg(std::process::id().to_string())
        .arg(&destination.name)
        .args(&job.words)
        // The launcher's command line may have set these for the ranks alone.
        .envs(["TCP_PORTS", "DEVICES"].iter().filter_map(given))
        .env_remove(COLLECTOR_VARIABLE)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let output = starter.stdout.take().map(BufReader::new);
    let line = output.and_then(|it| it.lines().next()).transpose()?.unwrap_or_default();
    // It has left a child of its own behind. The wait fails where SIGCHLD is ignored.
    let _ = starter.wait();
    Contact::parse(&line).ok_or_else(|| io::Error::other(line))
}

/// Starts the collector, leads the job to it, and removes an earlier report.
pub fn start(
    destination: &Destination,
    job: &mut Job,
    of_job: &Settings,
) -> Result<Contact, Failure> {
    let contact = spawn(destination, job, of_job).map_err(Failure::Collector)?;
    if let Err(cause) = destination.clear() {
        contact.dismiss();
        return Err(destination.failure(cause));
    }
    job.set(COLLECTOR_VARIABLE, contact.to_string());
    Ok(contact)
}
