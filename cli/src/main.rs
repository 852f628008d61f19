//! The `tagwire` command.

#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod advice;
mod component;
mod env;
mod failure;
mod info;
mod inherited;
mod launcher;
mod mca;
mod open_mpi;
mod perf;
mod preload;
mod run;
mod settings;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tagwire::Settings;

use crate::failure::Failure;

/// What the environment variable of every setting begins with.
const SETTING_PREFIX: &str = "TAGWIRE_";

/// Runs MPI programs on Tagwire.
#[derive(Parser)]
#[command(name = "tagwire", version)]
enum Arguments {
    /// List the transports, the settings, the ways into an MPI, and what would be faster
    Info {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the lines that put an MPI on Tagwire with no wrapper
    #[command(after_help = "\
Examples:
  eval \"$(tagwire env)\"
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
    #[command(after_help = "\
Examples:
  tagwire run mpirun -n 2 ./app
  tagwire run --ucx ./ucp_program

Each rank finds its own way, also behind a script or srun. An Open MPI gets the
component for its series, and any other MPI or UCX program gets Tagwire's libucp.
An MPI job that ends without having used Tagwire prints one line that says why.

The exit status is that of COMMAND, or 125 if Tagwire refuses to start it,
126 if COMMAND cannot be executed and 127 if it is not found.")]
    Run {
        /// Have Open MPI take pml/ucx on Tagwire's libucp, and not the component
        #[arg(long)]
        ucx: bool,
        /// The command and its arguments; no shell reads them
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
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
    let command = if let Arguments::Run { command, .. } = &arguments { &command[..] } else { &[] };
    let of_job = settings::of_job(command)?;
    let inherited = Settings::from_env()?;
    match arguments {
        Arguments::Info { json } => {
            let report = info::Report::gather(inherited)?;
            print(if json { format!("{:#}\n", report.json()) } else { report.to_string() })?;
            settings::try_on_this_host(of_job, false)
        }
        Arguments::Env(options) => {
            settings::try_on_this_host(of_job, true)?;
            print(env::lines(&inherited, options)?)
        }
        Arguments::Perf(options) => print(perf::run(inherited, options)?),
        Arguments::Run { ucx, command } => {
            settings::try_on_this_host(of_job, settings::may_run_elsewhere(&command))?;
            match run::exec(&inherited, command, ucx)? {}
        }
    }
}

fn print(output: impl AsRef<[u8]>) -> Result<(), Failure> {
    match io::stdout().write_all(output.as_ref()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(Failure::Output),
    }
}
