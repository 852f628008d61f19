//! A command on its way to being run, and the environment that it is to get.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use tagwire::{SettingInfo, Settings};

/// What the environment variable of every setting begins with.
pub const SETTING_PREFIX: &str = "TAGWIRE_";

/// It leads the ranks to the collector of a report.
pub const COLLECTOR_VARIABLE: &str = "TAGWIRE_REPORT_COLLECTOR";

pub struct Job {
    pub words: Vec<OsString>,
    /// The command inherits these variables.
    pub environment: BTreeMap<OsString, OsString>,
    /// These are set on top of them.
    pub variables: Vec<(String, OsString)>,
    /// The settings that the environment has.
    pub settings: Vec<SettingInfo>,
    /// It has a report of its own, or is part of a job that has one.
    pub has_report: bool,
}

impl Job {
    pub fn new(settings: &Settings, words: Vec<OsString>) -> Self {
        let environment: BTreeMap<_, _> = std::env::vars_os().collect();
        let mut settings = settings.describe();
        settings.retain(|setting| environment.contains_key(OsStr::new(setting.name)));
        let has_report = environment.contains_key(OsStr::new(COLLECTOR_VARIABLE));
        Self { words, environment, variables: Vec::new(), settings, has_report }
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
