//! Settings' values, as people type them. An error says what to write instead.

use super::settings::TRANSPORTS;
use crate::transport::Transports;
use std::ops::RangeInclusive;
use std::time::Duration;

pub fn choose<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choices.iter().find(|(name, _)| *name == word).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        format!("{word:?} is unknown; the valid values are {}", names.join(", "))
    })
}

pub fn name_of<T: PartialEq>(value: T, choices: &[(&str, T)]) -> String {
    choices.iter().filter(|choice| choice.1 == value).map(|choice| choice.0).collect()
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(|letter: char| letter == ',' || letter.is_whitespace())
        .filter(|word| !word.is_empty())
}

/// Empty for all. Whether they exist is found out when a worker is made.
pub fn parse_devices(list: &str) -> Vec<String> {
    if list.trim().eq_ignore_ascii_case("all") {
        Vec::new()
    } else {
        words(list).map(String::from).collect()
    }
}

pub fn parse_switch(word: &str) -> Result<bool, String> {
    match word {
        "1" | "yes" | "true" => Ok(true),
        "0" | "no" | "false" => Ok(false),
        _ => choose(word, &[("on", true), ("off", false)]),
    }
}

pub fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        _ if text == "any" => Ok(0..=0),
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("this is no range of ports; write one like 40000-40999, or any".into()),
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn parse_number<T: TryFrom<u32>>(text: &str, most: u32) -> Result<T, String> {
    let number = text.strip_prefix("0x").map_or(text.parse(), |it| u32::from_str_radix(it, 16));
    (number.ok().filter(|&number| number <= most).and_then(|number| number.try_into().ok()))
        .ok_or(format!("this is no number from 0 to {most}"))
}

pub fn parse_or_auto<T: TryFrom<u32>>(text: &str, most: u32) -> Result<Option<T>, String> {
    (text != "auto").then(|| parse_number(text, most)).transpose().map_err(|why| why + ", nor auto")
}

/// A bare number is seconds.
pub fn parse_patience(text: &str) -> Result<Duration, String> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    time.ok()
        .filter(|time| (4..=86_400).contains(&time.as_secs()))
        .ok_or("this is no time from 4s to 24h; write one like 30s or 2min".into())
}

pub fn parse_transports(list: &str) -> Result<Transports, String> {
    let mut found = Transports::default();
    for word in words(list) {
        *choose(word, &TRANSPORTS)?(&mut found) = true;
    }
    match found {
        Transports { shm: false, .. } if found.cma || found.knem => {
            Err("cma and knem move only the data of large messages, so add shm".into())
        }
        Transports { own: false, shm: false, verbs: false, tcp: false, .. } => {
            Err("it names no transport; the valid values are self, shm, cma, knem, verbs, tcp"
                .into())
        }
        _ => Ok(found),
    }
}

/// Every unit is a power of 1024, as is usual for memory.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let size = parse_size::Config::new().with_binary().parse_size(text);
    size.map(|bytes| bytes as usize)
        .map_err(|_| "this is no size; write one like 4096, 64k or 64MiB".into())
}

pub fn show_size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) = units
        .into_iter()
        .find(|unit| bytes > 0 && bytes.trailing_zeros() >= unit.0)
        .unwrap_or((0, ""));
    format!("{}{unit}", bytes >> shift)
}
