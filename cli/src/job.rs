//! A command on its way to being run, and the environment that it is to get.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use tagwire::{SettingInfo, Settings};

/// What the environment variable of every setting begins with.
pub const SETTING_PREFIX: &str = "TAGWIRE_";

pub struct Job {
    pub words: Vec<OsString>,
    /// The command inherits these variables.
    pub environment: BTreeMap<OsString, OsString>,
    /// These are set on top of them.
    pub variables: Vec<(String, OsString)>,
    /// The settings that the environment has.
    pub settings: Vec<SettingInfo>,
}

impl Job {
    pub fn new(settings: &Settings, words: Vec<OsString>) -> Self {
        let environment: BTreeMap<_, _> = std::env::vars_os().collect();
        let mut settings = settings.describe();
        settings.retain(|setting| environment.contains_key(OsStr::new(setting.name)));
        Self { words, environment, variables: Vec::new(), settings }
    }

    pub fn inherited(&self, variable: &str) -> Option<OsString> {
        self.environment.get(OsStr::new(variable)).cloned()
    }

    pub fn set(&mut self, variable: impl Into<String>, value: impl Into<OsString>) {
        self.variables.push((variable.into(), value.into()));
    }

    /// Leaves the user's own value alone.
    pub fn set_default(&mut self, variable: &str, value: &str) {
        if self.inherited(variable).is_none() {
            self.set(variable, value);
        }
    }
}
