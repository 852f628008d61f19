//! `tagwire env`: what `tagwire run` would set, as lines for a shell or a site's files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use tagwire::Settings;

use crate::component::Components;
use crate::failure::Failure;
use crate::job::{Job, SETTING_PREFIX};
use crate::launcher::Launcher;
use crate::{open_mpi, run};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For `eval` in sh, bash or zsh
    Shell,
    /// A Tcl module file, for Environment Modules or Lmod
    Module,
    /// For openmpi-mca-params.conf
    Mca,
}

#[derive(clap::Args)]
pub struct Options {
    /// The kind of lines
    #[arg(long, value_enum, ignore_case = true, default_value = "shell")]
    format: Format,
    /// Have Open MPI take pml/ucx on Tagwire's libucp, and not the component
    #[arg(long)]
    ucx: bool,
    /// Fail unless this is the launcher of a supported MPI; the lines are the same for each
    #[arg(long, value_name = "LAUNCHER")]
    mpi: Option<OsString>,
}

fn shell_line(name: &str, value: &OsStr) -> Vec<u8> {
    let quoted = shlex::bytes::try_quote(value.as_bytes()).expect("a variable has no NUL");
    [b"export ", name.as_bytes(), b"=", &quoted, b"\n"].concat()
}

fn module_line(command: &str, name: &str, value: &OsStr) -> Vec<u8> {
    let mut line = format!("{command} {name} \"").into_bytes();
    for &byte in value.as_bytes() {
        if br#"\"$[]"#.contains(&byte) {
            line.push(b'\\');
        }
        line.push(byte);
    }
    [&line[..], b"\"\n"].concat()
}

fn parameter_line(name: &str, value: &[u8]) -> Result<Vec<u8>, Failure> {
    if value.contains(&b'\n') {
        return Err(Failure::Format("a value has a line break"));
    }
    Ok([name.as_bytes(), b" = ", value, b"\n"].concat())
}

fn variables(job: &Job) -> impl Iterator<Item = (String, OsString)> {
    let settings = job.settings.iter().map(|it| (it.name.into(), it.value.clone().into()));
    settings.chain(job.variables.iter().cloned())
}

fn module(job: &Job, components: &Components) -> Vec<u8> {
    let mut text = b"#%Module\nmodule-whatis \"Runs MPI programs on Tagwire\"\n".to_vec();
    for (name, folder) in components.search_paths() {
        text.extend(module_line("prepend-path", name, folder.as_os_str()));
    }
    for (name, value) in variables(job) {
        let command = if name.starts_with("LD_") || name == "ASAN_OPTIONS" {
            "prepend-path"
        } else {
            "setenv"
        };
        text.extend(module_line(command, &name, &value));
    }
    text
}

fn parameters(job: &Job, components: &Components) -> Result<Vec<u8>, Failure> {
    let path = open_mpi::search_path(&components.entry_folder(), OsStr::new(""));
    let mut text = b"pml = tagwire\nosc = tagwire\n".to_vec();
    for setting in &job.settings {
        text.extend(parameter_line(
            &open_mpi::parameter_of(setting.name),
            setting.value.as_bytes(),
        )?);
    }
    text.extend(parameter_line(open_mpi::LONG_PATH_PARAMETER, path.as_bytes())?);
    Ok(text)
}

pub fn lines(settings: &Settings, options: Options) -> Result<Vec<u8>, Failure> {
    let components = Components::locate()?;
    let launcher = options.mpi.map(|name| {
        Launcher::of(std::slice::from_ref(&name)).ok_or(Failure::NoLauncher(name.into()))
    });
    let needs_libucp = match launcher.transpose()? {
        Some(Launcher::OpenMpi { series }) => !components.series().contains(&series),
        Some(Launcher::Hydra) => true,
        None => components.series().is_empty(),
    };
    let mut job = Job::new(settings, Vec::new());
    if options.format != Format::Shell {
        // A file is read by other users, in other environments.
        job.has_report = false;
        job.environment.retain(|name, _| name.as_bytes().starts_with(SETTING_PREFIX.as_bytes()));
    }
    run::prepare(&mut job, &components, options.ucx)?;
    match options.format {
        Format::Shell => {
            Ok(variables(&job).flat_map(|(name, value)| shell_line(&name, &value)).collect())
        }
        Format::Module => Ok(module(&job, &components)),
        Format::Mca if options.ucx || needs_libucp => {
            Err(Failure::Format("libucp needs LD_PRELOAD, which is no MCA parameter"))
        }
        Format::Mca => parameters(&job, &components),
    }
}
