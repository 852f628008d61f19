//! A Rust host's logger gets Tagwire's records. A process has one logger, so each case is a child.

use log::{LevelFilter, Log, Metadata, Record};
use std::process::Command;
use tagwire::{Context, Settings};

const WARNING: &str = "no device that is up here matches nonesuch0";

struct ToStandardOutput;

impl Log for ToStandardOutput {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        println!("[{} {}] {}", record.level(), record.target(), record.args());
    }

    fn flush(&self) {}
}

#[test]
#[ignore = "the other test runs it"]
fn host() {
    let Ok(filter) = std::env::var("HOST_FILTER") else { return };
    Context::new(Settings::default()).worker().unwrap();
    // This fails if the library has installed a logger of its own.
    log::set_logger(&ToStandardOutput).unwrap();
    log::set_max_level(filter.parse().unwrap());
    Context::new(Settings::from_env().unwrap()).worker().unwrap();
}

#[test]
fn a_line_goes_to_the_logger_or_else_is_printed_if_the_setting_asks() {
    for (filter, setting, is_logged, is_printed) in [
        (LevelFilter::Warn, "off", true, false),
        (LevelFilter::Warn, "warn", true, false),
        (LevelFilter::Error, "warn", false, true),
        (LevelFilter::Error, "off", false, false),
    ] {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--exact", "host", "--nocapture"])
            .env("HOST_FILTER", filter.as_str())
            .envs([("TAGWIRE_LOG", setting), ("TAGWIRE_DEVICES", "lo,nonesuch0")])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let has_line = |text: &[u8], prefix| {
            let text = String::from_utf8_lossy(text);
            text.lines().any(|line| line.contains(prefix) && line.ends_with(WARNING))
        };
        assert_eq!(has_line(&output.stdout, "[WARN tagwire] "), is_logged, "{output:?}");
        assert_eq!(has_line(&output.stderr, "tagwire: "), is_printed, "{output:?}");
    }
}
