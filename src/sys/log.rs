//! Lines on standard error, only where they were asked for.

use std::fmt::Display;
use std::io::Write;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Off,
    /// Fallbacks and refused connections.
    Warn,
    /// Also each peer's path, and its end.
    Info,
}

#[derive(Clone)]
pub struct Log {
    pub level: Level,
    pub worker: String,
}

impl Log {
    /// One write, so that the lines of many processes do not mix.
    #[cold]
    pub fn line(&self, level: Level, text: impl Display) {
        if level <= self.level {
            let line = format!("tagwire: {}: {text}\n", self.worker);
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }
}
