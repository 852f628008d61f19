//! `ucp_config_t`: UCX's settings from a file, the environment and the program.

use crate::abi::Code;
use crate::boundary::{Failure, Result, attempt, given, guard, print, text};
use crate::catalogue::{defaults, form_of};
use libc::FILE;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_uint};

/// The values that were set, by their names without `UCX_`.
#[derive(Clone, Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    /// `PREFIX_UCX_NAME` outranks `UCX_NAME`, and both outrank the file. As on UCX, a name that is
    /// unknown is no error in these places.
    pub fn read(prefix: Option<&str>, file: &str) -> Result<Self> {
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables: Vec<_> =
            std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect();
        let variables = variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let lines = file.lines().filter_map(|line| line.split('#').next()?.split_once('='));
        let mut chosen = BTreeMap::new();
        for (name, value) in lines.chain(variables.clone()) {
            chosen.extend(name.trim().strip_prefix("UCX_").map(|name| (name, value)));
        }
        if let Some(prefix) = prefix.map(|prefix| format!("{prefix}_UCX_")) {
            chosen.extend(
                variables.filter_map(|(name, value)| Some((name.strip_prefix(&prefix)?, value))),
            );
        }
        let mut config = Self::default();
        for (name, value) in chosen.into_iter().filter(|(name, _)| form_of(name).is_some()) {
            config.set(name, value)?;
        }
        Ok(config)
    }

    /// An empty value means the default.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, value) = (name.to_uppercase(), value.trim());
        let form = form_of(&name)
            .ok_or_else(|| Failure::invalid(format_args!("UCX has no setting {name:?}")))?;
        if value.is_empty() {
            self.0.remove(&name);
        } else {
            form.check(value)
                .map_err(|why| Failure::invalid(format_args!("UCX_{name}={value:?}: {why}")))?;
            self.0.insert(name, value.into());
        }
        Ok(())
    }

    /// The value, or else the default.
    pub fn get(&self, name: &str) -> &str {
        let default =
            || defaults().find(|default| default.0 == name).map_or("", |default| default.1);
        self.0.get(name).map_or_else(default, String::as_str)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_config_read(
    env_prefix: *const c_char,
    filename: *const c_char,
    config_p: Option<&mut *mut Config>,
) -> Code {
    attempt("ucp_config_read", || {
        // SAFETY: UCP's contract.
        let (prefix, filename) = unsafe { (text(env_prefix), text(filename)) };
        // As on UCX, a file that is not there has no settings.
        let file = filename.and_then(|name| tagwire::raw::read_text(name).ok()).unwrap_or_default();
        *given(config_p, "config_p")? =
            Box::into_raw(Config::read(prefix.as_deref(), &file)?.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_config_release(_: Option<Box<Config>>) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_config_modify(
    config: Option<&mut Config>,
    name: *const c_char,
    value: *const c_char,
) -> Code {
    attempt("ucp_config_modify", || {
        // SAFETY: UCP's contract.
        let (name, value) = unsafe { (given(text(name), "name")?, given(text(value), "value")?) };
        given(config, "config")?.set(&name, &value)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_config_print(
    config: Option<&Config>,
    stream: *mut FILE,
    title: *const c_char,
    print_flags: c_uint,
) {
    const VALUES: c_uint = 1;
    const HEADER: c_uint = 2;
    // SAFETY: UCP's contract.
    guard("ucp_config_print", || unsafe {
        let mut values: BTreeMap<_, _> = defaults().collect();
        values.extend(given(config, "config")?.0.iter().map(|(name, value)| (&**name, &**value)));
        if let Some(title) = text(title).filter(|_| print_flags & HEADER != 0) {
            print(stream, &format!("#\n# {title}\n#\n"))?;
        }
        let mut lines = values.into_iter().filter(|_| print_flags & VALUES != 0);
        lines.try_for_each(|(name, value)| print(stream, &format!("UCX_{name}={value}\n")))
    })
}
