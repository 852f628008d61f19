//! `ucp_config_t`: UCX's settings from a file, the environment and the program.

use crate::abi::Code;
use crate::boundary::{attempt, given, guard, print, text};
use crate::translate::{NAMES, Values};
use libc::FILE;
use std::ffi::{c_char, c_uint};

#[derive(Default)]
pub struct Config(pub Values);

impl Config {
    /// `PREFIX_UCX_NAME` outranks `UCX_NAME`, and both outrank the file.
    pub fn read(prefix: Option<&str>, file: &str) -> Self {
        let mut config = Self::default();
        for (name, value) in file.lines().filter_map(|line| line.split_once('=')) {
            config.set(name.trim().strip_prefix("UCX_").unwrap_or_default(), value);
        }
        let prefixes = [Some("UCX".into()), prefix.map(|prefix| format!("{prefix}_UCX"))];
        for prefix in prefixes.iter().flatten() {
            for name in NAMES {
                if let Some(value) = std::env::var_os(format!("{prefix}_{name}")) {
                    config.set(name, &value.to_string_lossy());
                }
            }
        }
        config
    }

    fn set(&mut self, name: &str, value: &str) {
        if let Some(name) = NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(name)) {
            match value.trim() {
                "" => self.0.remove(name),
                value => self.0.insert(name, value.to_lowercase()),
            };
        }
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
            Box::into_raw(Config::read(prefix.as_deref(), &file).into());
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
        given(config, "config")?.set(&name, &value);
        Ok(())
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
        let values = &given(config, "config")?.0;
        if let Some(title) = text(title).filter(|_| print_flags & HEADER != 0) {
            print(stream, &format!("#\n# {title}\n#\n"))?;
        }
        let defaults = NAMES.into_iter().zip(["all", "all", "warn", "0"]);
        defaults.filter(|_| print_flags & VALUES != 0).try_for_each(|(name, default)| {
            print(stream, &format!("UCX_{name}={}\n", values.get(name).map_or(default, |it| it)))
        })
    })
}
