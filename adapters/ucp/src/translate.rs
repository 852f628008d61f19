//! What UCX's settings mean for Tagwire's.

use crate::abi::Code;
use crate::boundary::{Failure, Result};
use crate::config::Config;
use tagwire::{Context, Settings, TransportInfo};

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

/// A comma list, `all`, or all but the list after `^`.
struct List<'a> {
    words: Vec<&'a str>,
    is_negated: bool,
}

impl<'a> List<'a> {
    fn of(config: &'a Config, name: &str) -> Self {
        let text = config.get(name);
        let words = text.trim_start_matches('^').split(',');
        let words = words.map(|word| word.trim().trim_start_matches('\\').trim_end_matches(":aux"));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        match words.is_empty() || words.iter().any(|word| word.eq_ignore_ascii_case("all")) {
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
fn translated(config: &Config, ports: impl FnOnce() -> Vec<String>) -> tagwire::Result<Settings> {
    let mut settings = Settings::default();
    let (named, devices) = (List::of(config, "TLS"), List::of(config, "NET_DEVICES"));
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

    // Up to UCX's default of `warn` it prints next to nothing.
    let log = match config.get("LOG_LEVEL").to_lowercase().as_str() {
        "fatal" | "error" | "warn" => "off",
        "diag" => "warn",
        _ => "info",
    };
    settings.set("log", log)?;
    if config.get("TCP_PORT_RANGE") != "0" {
        settings.set("tcp_ports", config.get("TCP_PORT_RANGE"))?;
    }
    Ok(settings)
}

/// As on UCX, a word in `UCX_TLS` that names nothing is a warning, and a list that leaves nothing
/// to send with is an error.
fn check_transports(config: &Config, context: &Context) -> Result<()> {
    let named = List::of(config, "TLS");
    let is_known =
        |word: &&&str| Settings::default().set("transports", &format!("self,{word}")).is_ok();
    for word in named.words.iter().filter(|word| !is_known(word)) {
        Failure::invalid(format_args!("UCX_TLS names {word:?}, which is no transport"))
            .report("ucp_init");
    }
    let reaches_peers =
        |it: &TransportInfo| ["shm", "tcp", "verbs"].contains(&it.name) && it.unusable.is_none();
    if named.allows(["self"].into_iter()) || context.transports().iter().any(reaches_peers) {
        return Ok(());
    }
    let (list, devices) = (config.get("TLS"), config.get("NET_DEVICES"));
    let message = format!(
        "UCX_TLS={list:?} with UCX_NET_DEVICES={devices:?} leaves no transport that works here; `tagwire info` lists them"
    );
    Err(Failure::new(Code::ERR_NO_DEVICE, message))
}

/// A `TAGWIRE_*` variable outranks UCX's settings.
pub fn context(config: &Config) -> Result<Context> {
    let ports = || {
        let all = Context::new(Settings::default()).transports();
        all.into_iter().filter_map(|transport| transport.port).collect()
    };
    let context = Context::new(translated(config, ports)?.with_env()?);
    check_transports(config, &context).map(|()| context)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meaning(name: &'static str, value: &str, of: &str) -> String {
        let ports = || ["mlx5_0:1", "mlx5_1:1", "eth0", "lo"].map(String::from).into();
        let mut config = Config::default();
        assert!(config.set(name, value).is_ok());
        let all = translated(&config, ports).unwrap().describe();
        all.into_iter().find(|setting| setting.name.ends_with(of)).unwrap().value
    }

    #[test]
    fn job_scripts_keep_their_meaning() {
        for (name, value, of, meant) in [
            ("TLS", "all", "TRANSPORTS", "all"),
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
            assert_eq!(meaning(name, value, of), meant, "{name}={value}");
        }
    }
}
