//! `ucp_config_t`: UCX's settings from a file, the environment and the program.

use crate::abi::{Code, has};
use crate::boundary::{Failure, Result, guard, guard_status, non_null, print, read_string};
use crate::catalogue::{defaults, form_of};
use libc::FILE;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_uint};

/// This holds the values that were set, by their names without `UCX_`.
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
            if let Some(name) = name.trim().strip_prefix("UCX_") {
                chosen.insert(name, value);
            }
        }
        if let Some(prefix) = prefix.map(|prefix| format!("{prefix}_UCX_")) {
            for (name, value) in variables {
                if let Some(name) = name.strip_prefix(&prefix) {
                    chosen.insert(name, value);
                }
            }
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

    /// Returns the value that was set, or else the default.
    pub fn get(&self, name: &str) -> &str {
        match self.0.get(name) {
            Some(value) => value,
            None => defaults().find(|&(known, _)| known == name).map_or("", |(_, value)| value),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_config_read(
    env_prefix: *const c_char,
    filename: *const c_char,
    config_p: Option<&mut *mut Config>,
) -> Code {
    guard_status("ucp_config_read", || {
        // SAFETY: UCP takes both arguments as C strings or null.
        let (prefix, filename) = unsafe { (read_string(env_prefix), read_string(filename)) };
        // As on UCX, a file that is not there has no settings.
        let file = filename.and_then(|name| tagwire::raw::read_text(name).ok()).unwrap_or_default();
        *non_null(config_p, "config_p")? =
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
    guard_status("ucp_config_modify", || {
        // SAFETY: UCP takes both arguments as C strings.
        let (name, value) = unsafe { (read_string(name), read_string(value)) };
        non_null(config, "config")?.set(&non_null(name, "name")?, &non_null(value, "value")?)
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
    guard("ucp_config_print", || {
        let mut values: BTreeMap<_, _> = defaults().collect();
        for (name, value) in &non_null(config, "config")?.0 {
            values.insert(name, value);
        }
        let mut text = String::new();
        // SAFETY: UCP takes the title as a C string or null.
        if let Some(title) = unsafe { read_string(title) }
            && has(print_flags, HEADER)
        {
            text += &format!("#\n# {title}\n#\n");
        }
        if has(print_flags, VALUES) {
            text.extend(values.iter().map(|(name, value)| format!("UCX_{name}={value}\n")));
        }
        // SAFETY: UCP prints to a stream that the caller has open.
        unsafe { print(stream, &text) }
    })
}
