//! Settings' values, as people type them. An error says what to write instead.

use crate::sys::device_list::DeviceList;
use crate::sys::log::Level;
use crate::sys::tcp::ENDLESS_PATIENCE;
use crate::transport::List;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// No machine has so many bytes, and sums of a few such sizes still fit a word.
const UNLIMITED: usize = 1 << 60;

/// Each value that a setting can have, with its name and then its other spellings. The names `on`
/// and `off` stand for every spelling of a switch.
pub type Choices<T> = [(&'static [&'static str], T)];

pub const SWITCH: &Choices<bool> = &[(&["on"], true), (&["off"], false)];
pub const LEVELS: &Choices<Level> = &[
    (&["off", "quiet", "silent", "fatal"], Level::Off),
    (&["warn", "warning", "warnings", "error", "errors", "diag"], Level::Warn),
    (
        &["info", "on", "verbose", "debug", "trace", "all", "req", "data", "async", "func", "poll"],
        Level::Info,
    ),
];

/// Gives `on` or `off` for each way to write those, and any other word as it is.
pub fn as_switch(word: &str) -> &str {
    match word {
        "1" | "y" | "yes" | "t" | "true" | "enable" | "enabled" | "always" => "on",
        "0" | "n" | "no" | "f" | "false" | "disable" | "disabled" | "never" | "none" => "off",
        _ => word,
    }
}

fn is_unlimited(word: &str) -> bool {
    matches!(as_switch(word), "off" | "unlimited" | "inf" | "infinite" | "infinity" | "max")
}

pub fn choose<T: Copy>(word: &str, choices: &Choices<T>) -> Result<T, String> {
    let is_meant = |names: &[&str]| names.contains(&word) || names.contains(&as_switch(word));
    choices.iter().find(|choice| is_meant(choice.0)).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0[0]).collect();
        format!("{word:?} is unknown; the valid values are {}", names.join(", "))
    })
}

pub fn name_of<T: PartialEq>(value: T, choices: &Choices<T>) -> String {
    choices.iter().filter(|choice| choice.1 == value).map(|choice| choice.0[0]).collect()
}

/// Takes off surrounding spaces, and the quotes that an environment file passes on.
pub fn unquote(value: &str) -> &str {
    let value = value.trim();
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).map_or(value, str::trim)
}

/// Parses a list of devices. Whether they exist is found out when a worker is made.
pub fn parse_devices(text: &str) -> Result<DeviceList, String> {
    let List { wanted, excluded } = List::split(text);
    // NCCL marks a name that is no prefix with `=`, and here none is one.
    let parse = |words: Vec<&str>| -> Result<_, _> {
        words.iter().map(|word| word.trim_start_matches('=').parse()).collect()
    };
    Ok(DeviceList { wanted: parse(wanted)?, excluded: parse(excluded)? })
}

/// Any number above zero is a verbosity, as Open MPI has them.
pub fn parse_level(word: &str) -> Result<Level, String> {
    if matches!(word.parse::<u32>(), Ok(1..)) { Ok(Level::Info) } else { choose(word, LEVELS) }
}

pub fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let ends = text.split_once(['-', ':']).or_else(|| text.split_once(".."));
    let (first, last) = ends.unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        _ if matches!(text, "any" | "all" | "0") => Ok(0..=0),
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("this is no range of ports; write one like 40000-40999, or any".into()),
    }
}

/// No shell expands a `~` in a quoted value or in a file, so that is done here.
pub fn parse_folder(text: &str) -> Result<Option<PathBuf>, String> {
    if as_switch(&text.to_lowercase()) == "off" {
        return Ok(None);
    }
    let path = PathBuf::from(text);
    let at_home = path.strip_prefix("~").ok().and_then(|it| Some(std::env::home_dir()?.join(it)));
    std::path::absolute(at_home.unwrap_or(path)).map(Some).map_err(|error| error.to_string())
}

pub fn show_folder(folder: Option<&Path>) -> String {
    folder.map_or("none".into(), |folder| folder.display().to_string())
}

/// Takes a decimal number, or a hexadecimal one after `0x`.
pub fn parse_number<T: TryFrom<u32>>(text: &str, most: u32) -> Result<T, String> {
    let number = text.strip_prefix("0x").map_or(text.parse(), |it| u32::from_str_radix(it, 16));
    (number.ok().filter(|&number| number <= most).and_then(|number| number.try_into().ok()))
        .ok_or(format!("this is no number from 0 to {most}"))
}

/// NCCL writes -1 for auto.
pub fn parse_or_auto<T: TryFrom<u32>>(text: &str, most: u32) -> Result<Option<T>, String> {
    let number = (!matches!(text, "auto" | "-1")).then(|| parse_number(text, most));
    number.transpose().map_err(|why| why + ", nor auto")
}

/// Platform tools print a key as four hexadecimal digits, as in the interface name `ib0.8001`.
pub fn parse_partition_key(text: &str) -> Result<Option<u16>, String> {
    match u16::from_str_radix(text, 16) {
        Ok(key) if text.len() == 4 || text.parse::<u16>().is_err() => Ok(Some(key)),
        _ => parse_or_auto(text, 0xffff),
    }
}

/// A bare number is seconds.
pub fn parse_patience(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).or(humantime::parse_duration(&format!("{text}s")));
    match time {
        _ if is_unlimited(text) || time == Ok(Duration::ZERO) => Ok(ENDLESS_PATIENCE),
        Ok(time) if (4..=86_400).contains(&time.as_secs()) => Ok(time),
        _ => Err("this is no time from 4s to 24h; write one like 30s or 2min, or off".into()),
    }
}

pub fn show_patience(time: Duration) -> String {
    if time == ENDLESS_PATIENCE { "off".into() } else { format!("{}s", time.as_secs()) }
}

/// Every unit is a power of 1024, as is usual for memory.
pub fn parse_budget(text: &str) -> Result<usize, String> {
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(bytes) => Ok(UNLIMITED.min(bytes as usize)),
        Err(_) if is_unlimited(text) => Ok(UNLIMITED),
        Err(_) => Err("this is no size; write one like 4096, 64k or 64MiB, or unlimited".into()),
    }
}

pub fn show_budget(bytes: usize) -> String {
    if bytes == UNLIMITED {
        return "unlimited".into();
    }
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) = units
        .into_iter()
        .find(|unit| bytes > 0 && bytes.trailing_zeros() >= unit.0)
        .unwrap_or((0, ""));
    format!("{}{unit}", bytes >> shift)
}
