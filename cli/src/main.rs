//! The `tagwire` command.

#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod advice;
mod component;
mod env;
mod failure;
mod info;
mod inherited;
mod job;
mod launcher;
mod manual;
mod mca;
mod nixl;
mod open_mpi;
mod perf;
mod preload;
mod report;
mod run;
mod settings;
mod status;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tagwire::Settings;

use crate::failure::Failure;

/// Run MPI programs on Tagwire, and inspect and measure it
///
/// Tagwire is a communication library for MPI. Programs built on Open MPI, MPICH, OSHMEM or UCX run
/// on it unchanged. Every command takes --help.
#[derive(Parser)]
#[command(name = "tagwire", version)]
enum Arguments {
    /// List the transports, the settings, the ways into an MPI, and what would be faster
    ///
    /// It fails where this host would refuse a setting.
    Info {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the lines that put an MPI on Tagwire with no wrapper
    ///
    /// They set what `tagwire run` would set.
    #[command(after_help = "\
Examples:
  eval \"$(tagwire env)\" && srun --mpi=pmix -n 2 ./app
  tagwire env --format module >/etc/modulefiles/tagwire
  tagwire env --format mca >>~/.openmpi/mca-params.conf")]
    Env(env::Options),
    /// Measure latency, rate and bandwidth, with no MPI
    #[command(after_help = "\
Examples:
  tagwire perf
  tagwire perf tag put --sizes 8,1MiB --memory device
  tagwire perf --listen 0.0.0.0:7000      on one host
  tagwire perf --connect node1:7000       on another")]
    Perf(perf::Options),
    /// Start a launcher or an MPI program on Tagwire
    ///
    /// This process replaces itself with COMMAND. Each rank finds its own way, also behind a script
    /// or srun. An Open MPI gets the component for its series, and any other MPI or UCX program gets
    /// Tagwire's libucp. An MPI job that ends without having used Tagwire prints one line that says
    /// why.
    ///
    /// The exit status is that of COMMAND, or 125 if Tagwire refuses to start it, 126 if COMMAND
    /// cannot be executed and 127 if it is not found.
    #[command(after_help = "\
Examples:
  tagwire run mpirun -n 2 ./app
  tagwire run --report job.html mpirun -n 2 ./app
  tagwire run ./ucp_program")]
    Run {
        /// Have Open MPI take pml/ucx on Tagwire's libucp, and not the component
        #[arg(long)]
        ucx: bool,
        /// At the job's end, write where its time and its traffic went; FILE ends in .txt, .json or .html
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
        /// The command and its arguments; no shell reads them
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Show what each rank of your jobs on this host waits for, and name the cause of a hang
    ///
    /// Run it in another shell while the job runs. It does not stop the job, and shows no message's
    /// data. Root sees every user's jobs.
    #[command(after_help = "\
Examples:
  tagwire status
  mpirun --map-by ppr:1:node sh -c 'tagwire status --json >status.$(hostname).json'
  tagwire status --merge status.*.json")]
    Status(status::Options),
    /// Collect a job's records, for `run --report`
    #[command(hide = true)]
    Collect(report::Options),
    /// Print the manual page, in roff
    #[command(hide = true)]
    Manual,
}

fn main() -> ExitCode {
    match execute(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("tagwire: {failure}");
            failure.exit_code()
        }
    }
}

fn execute(arguments: Arguments) -> Result<(), Failure> {
    match arguments {
        Arguments::Info { json } => {
            let (of_job, inherited) = (settings::of_job(&[])?, Settings::from_env()?);
            let report = info::Report::gather(inherited)?;
            print(if json { format!("{:#}\n", report.json()) } else { report.to_string() })?;
            settings::try_on_this_host(of_job, false)
        }
        Arguments::Env(options) => {
            settings::try_on_this_host(settings::of_job(&[])?, true)?;
            print(env::lines(&Settings::from_env()?, options)?)
        }
        Arguments::Perf(options) => {
            // This warns of misspelt variables.
            settings::of_job(&[])?;
            print(perf::run(Settings::from_env()?, options)?)
        }
        Arguments::Run { ucx, report, command } => {
            let (of_job, inherited) = (settings::of_job(&command)?, Settings::from_env()?);
            settings::try_on_this_host(of_job.clone(), settings::may_run_elsewhere(&command))?;
            match run::exec(&inherited, &of_job, command, ucx, report)? {}
        }
        Arguments::Status(options) => print(status::run(options)?),
        Arguments::Collect(options) => report::collect(options),
        Arguments::Manual => print(manual::page(Arguments::command())),
    }
}

fn print(output: impl AsRef<[u8]>) -> Result<(), Failure> {
    match io::stdout().write_all(output.as_ref()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(Failure::Output),
    }
}
