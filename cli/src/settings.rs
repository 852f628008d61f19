//! Checks the settings that a job's ranks would see, before the job starts.

use std::ffi::OsString;
use std::path::Path;

use tagwire::{Context, Settings};

use crate::failure::Failure;
use crate::job::{COLLECTOR_VARIABLE, SETTING_PREFIX};
use crate::open_mpi::PARAMETER_PREFIX;
use crate::{mca, preload};

/// Module files and build tools give a package's name such endings, as in `TAGWIRE_ROOT`.
const MODULE_ENDINGS: [&str; 24] = [
    "ROOT",
    "HOME",
    "DIR",
    "DIRS",
    "PREFIX",
    "BASE",
    "PATH",
    "INSTALL",
    "VERSION",
    "VER",
    "RELEASE",
    "BIN",
    "LIB",
    "LIB64",
    "LIBS",
    "LIBRARY",
    "LIBRARIES",
    "INC",
    "INCLUDE",
    "INCLUDES",
    "FLAGS",
    "MAN",
    "DOC",
    "SRC",
];

/// UCX's names for what Tagwire has too.
const UCX_NAMES: [(&str, &str); 5] = [
    ("TLS", "TRANSPORTS"),
    ("NET_DEVICES", "DEVICES"),
    ("LOG_LEVEL", "LOG"),
    ("DEBUG", "LOG"),
    ("TCP_PORT_RANGE", "TCP_PORTS"),
];

/// These programs and launchers' options may start every rank on a host unlike this one.
const SCHEDULERS: [&str; 8] =
    ["srun", "sbatch", "salloc", "qsub", "bsub", "aprun", "jsrun", "flux"];
const HOST_OPTIONS: [&str; 5] = ["H", "host", "hosts", "hostfile", "machinefile"];

/// A name that has the form of a setting, as a variable or as an MCA parameter.
struct Given {
    /// The name is kept as it was typed.
    name: String,
    /// There is none where a launcher is only told to forward the variable.
    value: Option<String>,
}

impl Given {
    fn is_parameter(&self) -> bool {
        !self.name.starts_with(SETTING_PREFIX)
    }

    /// The name without its prefix, or None where it has none of Tagwire's.
    fn stem(&self) -> Option<&str> {
        let parameter = self.name.strip_prefix(&mca::variable("")).unwrap_or(&self.name);
        self.name.strip_prefix(SETTING_PREFIX).or(parameter.strip_prefix(PARAMETER_PREFIX))
    }

    /// A setting's stem in the letter case of this name.
    fn spell(&self, stem: &str) -> String {
        if self.is_parameter() { stem.to_lowercase() } else { stem.into() }
    }
}

/// Finds `-x NAME[=VALUE]`, `-genv NAME VALUE`, `--mca NAME VALUE`, srun's `--export=A,NAME=VALUE`
/// and `env NAME=VALUE`.
fn on_command_line(command: &[OsString]) -> Vec<Given> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let given = |text: &str, next: Option<&str>| match text.split_once('=') {
        Some((name, value)) => Given { name: name.into(), value: Some(value.into()) },
        None => Given { name: text.into(), value: next.map(String::from) },
    };
    let mut found = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let mut rest = words[at + 1..].iter().map(|word| &**word);
        match option_name(word) {
            Some("x") => found.extend(rest.next().map(|text| given(text, None))),
            Some("genv" | "env" | "mca" | "gmca" | "omca") => {
                found.extend(rest.next().map(|text| given(text, rest.next())));
            }
            Some(option) if option.starts_with("export=") => {
                found.extend(option["export=".len()..].split(',').map(|text| given(text, None)));
            }
            None if Path::new(&**word).ends_with("env") => {
                found.extend(rest.take_while(|it| it.contains('=')).map(|text| given(text, None)));
            }
            _ => {}
        }
    }
    found
}

fn option_name(word: &str) -> Option<&str> {
    word.starts_with('-').then(|| word.trim_start_matches('-'))
}

/// The warning for a name that is no setting, unless it is plainly meant for something else.
fn complaint(given: &Given, stem: &str, known: &[&str]) -> Option<String> {
    let upper = stem.to_uppercase();
    let distance = |name: &&&str| strsim::damerau_levenshtein(&upper, name);
    let near = known.iter().min_by_key(distance).filter(|name| distance(name) <= name.len() / 3);
    let translated = UCX_NAMES.iter().find_map(|(ucx, ours)| (*ucx == upper).then_some(ours));
    let meant = translated.or(near);
    let name = &given.name;
    let hint = if let Some(meant) = meant {
        format!("did you mean {}{}?", &name[..name.len() - stem.len()], given.spell(meant))
    } else if name.starts_with(preload::KEEP_PREFIX)
        || name == COLLECTOR_VARIABLE
        || !given.is_parameter() && MODULE_ENDINGS.iter().any(|ending| upper.ends_with(ending))
    {
        return None;
    } else {
        "`tagwire info` lists the settings".into()
    };
    Some(format!("{name} is not a setting and has no effect; {hint}"))
}

/// The settings of the environment and of `command`. It warns of each name that is no setting.
pub fn of_job(command: &[OsString]) -> Result<Settings, Failure> {
    let inherited = std::env::vars_os().map(|(name, value)| Given {
        name: name.to_string_lossy().into(),
        value: Some(value.to_string_lossy().into()),
    });
    let mut all: Vec<_> = inherited.chain(on_command_line(command)).collect();
    // A variable outranks a parameter, and the command line outranks the environment.
    all.sort_by_key(|given| !given.is_parameter());

    let mut settings = Settings::default();
    let described = settings.describe();
    let known: Vec<_> = described.iter().map(|it| &it.name[SETTING_PREFIX.len()..]).collect();
    let mut warnings = std::collections::BTreeSet::new();
    for (given, stem) in all.iter().filter_map(|given| Some((given, given.stem()?))) {
        if !known.iter().any(|name| given.spell(name) == stem) {
            warnings.extend(complaint(given, stem, &known));
        } else if let Some(value) = &given.value {
            settings.set(stem, value)?;
        }
    }
    warnings.iter().for_each(|warning| eprintln!("tagwire: warning: {warning}"));
    Ok(settings)
}

/// Whether the ranks of `command` may all be on other hosts.
pub fn may_run_elsewhere(command: &[OsString]) -> bool {
    command.iter().filter_map(|word| word.to_str()).any(|word| match option_name(word) {
        Some(option) => HOST_OPTIONS.contains(&option),
        None => SCHEDULERS.iter().any(|name| Path::new(word).ends_with(name)),
    })
}

/// Fails where a rank on this host would refuse the settings. That is only a warning where the ranks
/// may run elsewhere.
pub fn try_on_this_host(settings: Settings, may_run_elsewhere: bool) -> Result<(), Failure> {
    if settings.describe().iter().all(|setting| setting.value == setting.default) {
        return Ok(());
    }
    match Context::new(settings).check() {
        Err(error) if may_run_elsewhere => eprintln!("tagwire: warning: on this host, {error}"),
        result => result?,
    }
    Ok(())
}
