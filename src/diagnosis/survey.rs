//! The processes of one or more hosts, as text and as JSON.

use super::findings::{self, Finding};
use super::job::Job;
use super::model::Process;
use super::{labels, states};
use crate::base::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;

/// The version of the JSON. A later release may add fields without raising it.
const FORMAT: u32 = 1;
/// The text gives so many findings of one kind.
const MOST_FINDINGS: usize = 3;

/// What some jobs' processes are doing. It is displayed as `tagwire status` prints it.
#[derive(Default)]
pub struct Survey {
    pub(crate) processes: Vec<Process>,
}

#[derive(Serialize, Deserialize)]
struct Document<J> {
    format: u32,
    jobs: Vec<J>,
}

#[derive(Serialize)]
struct WrittenJob<'a> {
    name: Option<&'a str>,
    ranks: u32,
    findings: Vec<Finding>,
    processes: &'a [&'a Process],
}

#[derive(Deserialize)]
struct ReadJob {
    processes: Vec<Process>,
}

impl Survey {
    /// Returns all that is known, as one line of JSON.
    pub fn to_json(&self) -> String {
        let jobs = Job::all_of(&self.processes);
        let jobs = jobs.iter().map(|job| WrittenJob {
            name: job.launch().map(|launch| launch.job.as_str()),
            ranks: job.ranks(),
            findings: findings::of(job),
            processes: &job.processes,
        });
        let document = Document { format: FORMAT, jobs: jobs.collect() };
        // A launcher marks each rank's output with `<stdout>`, which a name must not imitate.
        serde_json::to_string(&document).expect("every key is text").replace('<', "\\u003c")
    }

    /// Adds the processes of one or more results of [`Self::to_json`], such as other hosts'. A
    /// process that is here already is replaced.
    pub fn merge_json(&mut self, json: &str) -> Result<()> {
        let refuse = |why: &dyn fmt::Display| {
            Error::invalid(format_args!("it is not what `tagwire status --json` prints: {why}"))
        };
        for document in serde_json::Deserializer::from_str(json).into_iter::<Document<ReadJob>>() {
            let Document { format, jobs } = document.map_err(|error| {
                let line = json.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
                let near: String =
                    line.chars().skip(error.column().saturating_sub(20)).take(60).collect();
                refuse(&format_args!("{error}, near {near:?}"))
            })?;
            if format != FORMAT {
                return Err(refuse(&format_args!("its format is {format}, and not {FORMAT}")));
            }
            self.processes.extend(jobs.into_iter().flat_map(|job| job.processes));
        }
        let mut seen = BTreeSet::new();
        self.processes.reverse();
        self.processes.retain(|it| seen.insert(it.workers.iter().min().cloned()));
        self.processes.reverse();
        Ok(())
    }

    /// Whether no process was found.
    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }
}

fn heading(job: &Job) -> String {
    let distinct = |of: fn(&Process) -> &String| {
        let all: BTreeSet<_> = job.processes.iter().map(|it| of(it).clone()).collect();
        labels::list(&Vec::from_iter(all), ", ")
    };
    let (programs, hosts) = (distinct(|it| &it.program), distinct(|it| &it.host));
    let count = job.processes.len();
    match (job.launch(), job.ranks() as usize) {
        (None, _) => format!("{programs} on {hosts}, without a launcher"),
        (Some(launch), ranks) if ranks > count => {
            format!("{programs}, job {}: {count} of {ranks} ranks on {hosts}", launch.job)
        }
        (Some(launch), _) => {
            let ranks = if count == 1 { "rank" } else { "ranks" };
            format!("{programs}, job {}: {count} {ranks} on {hosts}", launch.job)
        }
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut lines = Vec::new();
        for job in Job::all_of(&self.processes) {
            lines.extend((!lines.is_empty()).then(String::new));
            lines.push(heading(&job));
            states::write(&job, &mut lines);
            for kind in findings::of(&job).chunk_by(|one, other| one.kind == other.kind) {
                let (shown, rest) = kind.split_at(kind.len().min(MOST_FINDINGS));
                lines.extend(shown.iter().map(|it| format!("{}: {}", it.kind, it.text)));
                lines
                    .extend(rest.first().map(|it| format!("{}: and {} more", it.kind, rest.len())));
            }
        }
        // The names are the programs', and must not steer a terminal.
        lines.iter().try_for_each(|line| writeln!(out, "{}", line.replace(char::is_control, "?")))
    }
}
