//! The `tagwire` command.

#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod advice;
mod component;
mod env;
mod failure;
mod info;
mod launcher;
mod mca;
mod native;
mod perf;
mod run;
mod ucx;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::Path;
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

An Open MPI gets the component for its series. Any other MPI gets Tagwire's libucp.

The exit status is that of COMMAND, or 125 if the job would not run on Tagwire,
126 if COMMAND cannot be executed and 127 if it is not found.")]
    Run {
        /// Put Tagwire's libucp in UCX's place, whatever the command is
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
    let settings = Settings::from_env()?;
    let described = settings.describe();
    let names: Vec<&str> = described.iter().map(|info| info.name).collect();
    warn_of_unknown_settings(&names);
    let output = match arguments {
        Arguments::Info { json: false } => info::Report::gather(settings)?.to_string().into(),
        Arguments::Info { .. } => format!("{:#}\n", info::Report::gather(settings)?.json()).into(),
        Arguments::Env(options) => env::lines(&described, options)?,
        Arguments::Perf(options) => perf::run(settings, options)?.into(),
        Arguments::Run { ucx, command } => match run::exec(&described, command, ucx)? {},
    };
    match io::stdout().write_all(&output) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(Failure::Output),
    }
}

/// A search path that starts with `first`.
fn first_in_list(first: &Path, rest: &OsStr) -> OsString {
    let mut list = OsString::from(first);
    for entry in std::env::split_paths(rest).filter(|entry| entry != first && !rest.is_empty()) {
        list.push(":");
        list.push(entry);
    }
    list
}

fn warn_of_unknown_settings(known: &[&str]) {
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with(SETTING_PREFIX) && !known.contains(&&*name) {
            eprintln!(
                "tagwire: warning: {name} is not a setting and has no effect; the settings are {}",
                known.join(", ")
            );
        }
    }
}
