//! The `tagwire` command.

#![forbid(unsafe_code)]

mod component;
mod failure;
mod info;
mod launcher;
mod mca;
mod run;

use std::env;
use std::ffi::OsString;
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
    /// List the transports, the settings and the Open MPI component
    Info,
    /// Start a launcher or an MPI program with Tagwire as Open MPI's PML
    #[command(after_help = "\
Example:
  tagwire run mpirun -n 2 ./app

The exit status is that of COMMAND, or 125 if the job would not run on Tagwire,
126 if COMMAND cannot be executed and 127 if it is not found.")]
    Run {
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
    let settings = Settings::from_env().map_err(|error| Failure::Settings(error.to_string()))?;
    let names: Vec<&str> = settings.describe().iter().map(|info| info.name).collect();
    warn_of_unknown_settings(&names);
    match arguments {
        Arguments::Info => info::print(settings),
        Arguments::Run { command } => match run::exec(&names, command)? {},
    }
}

fn warn_of_unknown_settings(known: &[&str]) {
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with(SETTING_PREFIX) && !known.contains(&&*name) {
            eprintln!(
                "tagwire: warning: {name} is not a setting and has no effect; the settings are {}",
                known.join(", ")
            );
        }
    }
}
