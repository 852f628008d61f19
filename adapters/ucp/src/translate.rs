//! What UCX's settings mean for Tagwire's.

use std::collections::BTreeMap;
use tagwire::{Context, Error, ErrorKind, Result, Settings};

/// UCX's transports: the words that name each, and the part of Tagwire that stands for it.
const TRANSPORTS: [(&str, &str); 15] = [
    ("posix mm sm shm", "shm"),
    ("sysv mm sm shm", "shm"),
    ("xpmem mm sm shm", "shm"),
    ("cma sm shm", "cma"),
    ("knem sm shm", "knem"),
    ("tcp", "tcp"),
    ("rc_verbs rc_v rc ib", "verbs"),
    ("rc_mlx5 rc_x rc ib", "verbs"),
    ("dc_mlx5 dc_x dc ib", "verbs"),
    ("ud_verbs ud_v ud ib", "verbs"),
    ("ud_mlx5 ud_x ud ib", "verbs"),
    ("srd ib", "verbs"),
    ("cuda_copy cuda", "cuda"),
    ("gdr_copy cuda", "cuda"),
    ("cuda_ipc cuda", "cuda_ipc"),
];

/// UCX's levels, and what `TAGWIRE_LOG` is at each.
const LEVELS: [(&str, &str); 12] = [
    ("fatal", "off"),
    ("error", "off"),
    ("warn", "off"),
    ("diag", "warn"),
    ("info", "info"),
    ("debug", "info"),
    ("trace", "info"),
    ("req", "info"),
    ("data", "info"),
    ("async", "info"),
    ("func", "info"),
    ("poll", "info"),
];

/// The settings that mean anything here, without `UCX_`.
pub const NAMES: [&str; 4] = ["TLS", "NET_DEVICES", "LOG_LEVEL", "TCP_PORT_RANGE"];

/// Values by name, trimmed and in lower case.
pub type Values = BTreeMap<&'static str, String>;

/// A comma list, `all`, or all but the list after `^`.
struct List<'a> {
    words: Vec<&'a str>,
    is_negated: bool,
}

impl<'a> List<'a> {
    fn of(values: &'a Values, name: &str) -> Self {
        let text = values.get(name).map_or("", String::as_str);
        let words = text.trim_start_matches('^').split(',');
        let words = words.map(|word| word.trim().trim_start_matches('\\').trim_end_matches(":aux"));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        match words.is_empty() || words.contains(&"all") {
            true => Self { words: Vec::new(), is_negated: true },
            false => Self { words, is_negated: text.starts_with('^') },
        }
    }

    fn is_all(&self) -> bool {
        self.is_negated && self.words.is_empty()
    }

    fn allows<'b>(&self, mut names: impl Iterator<Item = &'b str>) -> bool {
        names.any(|name| self.words.iter().any(|word| word.eq_ignore_ascii_case(name)))
            != self.is_negated
    }
}

/// `ports` gives the network devices of this host. As on UCX, a name that is not here is ignored.
fn translated(values: &Values, ports: impl FnOnce() -> Vec<String>) -> Result<Settings> {
    let mut settings = Settings::default();
    let (named, devices) = (List::of(values, "TLS"), List::of(values, "NET_DEVICES"));
    let allowed = TRANSPORTS.iter().filter(|(words, _)| named.allows(words.split(' ')));
    let mut parts: Vec<_> = allowed.map(|transport| transport.1).collect();
    let has = |part| parts.contains(&part);
    let cuda = [(has("cuda_ipc"), "on"), (has("cuda"), "staged")].into_iter().find(|it| it.0);
    settings.set("cuda", cuda.map_or("off", |cuda| cuda.1))?;

    let (has_shm, mut has_network) = (has("shm"), true);
    if !devices.is_all() {
        let mut ports = ports();
        ports.retain(|port| devices.allows(port.split(':').take(1).chain([&**port])));
        has_network = !ports.is_empty();
        settings.set("devices", &ports.join(","))?;
    }
    parts.retain(|&part| match part {
        "shm" | "cma" | "knem" => has_shm,
        "tcp" | "verbs" => has_network,
        _ => false,
    });
    settings.set("transports", &format!("self,{}", parts.join(",")))?;

    if let Some(level) = values.get("LOG_LEVEL") {
        let found = LEVELS.iter().find(|known| known.0 == level).ok_or_else(|| {
            let known = LEVELS.map(|known| known.0).join(", ");
            let message = format!("UCX_LOG_LEVEL={level:?} is unknown; the levels are {known}");
            Error::new(ErrorKind::InvalidSetting, message)
        })?;
        settings.set("log", found.1)?;
    }
    if let Some(range) = values.get("TCP_PORT_RANGE").filter(|range| *range != "0") {
        settings.set("tcp_ports", range)?;
    }
    Ok(settings)
}

/// A `TAGWIRE_*` variable outranks them.
pub fn settings(values: &Values) -> Result<Settings> {
    let ports = || {
        let all = Context::new(Settings::default()).transports();
        all.into_iter().filter_map(|transport| transport.port).collect()
    };
    translated(values, ports)?.with_env()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meaning(name: &'static str, value: &str, of: &str) -> Result<String> {
        let ports = || ["mlx5_0:1", "mlx5_1:1", "eth0", "lo"].map(String::from).into();
        let all = translated(&[(name, value.into())].into(), ports)?.describe();
        Ok(all.into_iter().find(|setting| setting.name.ends_with(of)).unwrap().value)
    }

    #[test]
    fn job_scripts_keep_their_meaning() {
        for (name, value, of, meant) in [
            ("TLS", "all", "TRANSPORTS", "self,shm,cma,knem,verbs,tcp"),
            ("TLS", "sm,self", "TRANSPORTS", "self,shm,cma,knem"),
            ("TLS", "posix, tcp", "TRANSPORTS", "self,shm,tcp"),
            ("TLS", "rc_x,ud_x:aux,mm,cma", "TRANSPORTS", "self,shm,cma,verbs"),
            ("TLS", "tcp,cma,ugni", "TRANSPORTS", "self,tcp"),
            ("TLS", "^ib", "TRANSPORTS", "self,shm,cma,knem,tcp"),
            ("TLS", "^dc,posix,cma", "TRANSPORTS", "self,shm,knem,verbs,tcp"),
            ("TLS", "^sm", "TRANSPORTS", "self,verbs,tcp"),
            ("TLS", "tcp", "CUDA", "off"),
            ("TLS", "tcp,cuda_copy", "CUDA", "staged"),
            ("TLS", "^cuda_ipc", "CUDA", "staged"),
            ("TLS", "rc,cuda", "CUDA", "on"),
            ("NET_DEVICES", "mlx5_1:1,mlx5_9:1", "DEVICES", "mlx5_1:1"),
            ("NET_DEVICES", "^mlx5_0,lo", "DEVICES", "mlx5_1:1,eth0"),
            ("NET_DEVICES", "all", "DEVICES", "all"),
            ("NET_DEVICES", "ib7", "TRANSPORTS", "self,shm,cma,knem"),
            ("LOG_LEVEL", "diag", "LOG", "warn"),
            ("LOG_LEVEL", "debug", "LOG", "info"),
            ("TCP_PORT_RANGE", "4000-4010", "TCP_PORTS", "4000-4010"),
        ] {
            assert_eq!(meaning(name, value, of).unwrap(), meant, "{name}={value}");
        }
        assert!(meaning("LOG_LEVEL", "loud", "LOG").unwrap_err().to_string().contains("fatal, "));
    }
}
