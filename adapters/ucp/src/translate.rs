//! What UCX's settings mean for Tagwire's.

use crate::abi::Code;
use crate::boundary::{Failure, Result};
use crate::config::Config;
use tagwire::raw::{List, UcxTransport};
use tagwire::{Context, Settings, TransportInfo};

/// Returns the counterparts of the transports that `UCX_TLS` allows. As on UCX, a word that names
/// nothing is ignored.
fn allowed_transports(config: &Config) -> Vec<&'static str> {
    let text = config.get("TLS").to_lowercase();
    let list = List::of_transports(&text);
    let allowed = UcxTransport::ALL.iter().filter(|it| list.allows(|word| it.is_named(word)));
    allowed.map(|it| it.counterpart).collect()
}

/// Returns those of the host's ports that `UCX_NET_DEVICES` allows, or `None` if it sets no limit.
/// As on UCX, a device that the host lacks is ignored.
fn allowed_ports(config: &Config, ports: impl FnOnce() -> Vec<String>) -> Option<Vec<String>> {
    let text = config.get("NET_DEVICES").to_lowercase();
    let list = List::split(&text);
    list.words().next()?;
    let mut ports = ports();
    ports.retain(|port| {
        let device = port.split_once(':').map_or(&**port, |(device, _)| device);
        list.allows(|word| word.eq_ignore_ascii_case(port) || word.eq_ignore_ascii_case(device))
    });
    Some(ports)
}

/// `ports` lists the network devices of this host, and is called only where they matter.
fn translated(config: &Config, ports: impl FnOnce() -> Vec<String>) -> tagwire::Result<Settings> {
    let mut settings = Settings::default();
    let mut transports = allowed_transports(config);
    let cuda = if transports.contains(&"cuda_ipc") {
        "on"
    } else if transports.contains(&"cuda_copy") || transports.contains(&"gdr_copy") {
        "staged"
    } else {
        "off"
    };
    settings.set("cuda", cuda)?;

    let ports = allowed_ports(config, ports);
    if let Some(ports) = &ports {
        settings.set("devices", &ports.join(","))?;
    }
    let has_network = ports.is_none_or(|ports| !ports.is_empty());
    let has_shm = transports.contains(&"shm");
    transports.retain(|&transport| match transport {
        "shm" | "cma" | "knem" => has_shm,
        "tcp" | "verbs" | "ofi" => has_network,
        _ => false,
    });
    // UCX's `srd` stands for EFA, and must not bring in libfabric's software providers.
    let transports = transports.join(",").replace("ofi", "ofi:auto");
    settings.set("transports", &format!("self,{transports}"))?;

    // UCX prints next to nothing up to its default level, which is `warn`.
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
    for word in List::of_transports(&config.get("TLS").to_lowercase()).words() {
        if !UcxTransport::ALL.iter().any(|it| it.is_named(word)) {
            Failure::invalid(format_args!("UCX_TLS names {word:?}, which is no transport"))
                .report("ucp_init");
        }
    }
    let reaches_peers = |it: &TransportInfo| {
        ["shm", "tcp", "verbs", "ofi"].contains(&it.name) && it.unusable.is_none()
    };
    if allowed_transports(config).contains(&"self")
        || context.transports().iter().any(reaches_peers)
    {
        return Ok(());
    }
    let (list, devices) = (config.get("TLS"), config.get("NET_DEVICES"));
    let message = format!(
        "UCX_TLS={list:?} with UCX_NET_DEVICES={devices:?} leaves no transport that works here; `tagwire info` lists them"
    );
    Err(Failure::new(Code::ERR_NO_DEVICE, message))
}

/// Makes Tagwire's context. A `TAGWIRE_*` variable outranks UCX's settings.
pub fn context(config: &Config) -> Result<Context> {
    let ports = || {
        let all = Context::new(Settings::default()).transports();
        all.into_iter().filter_map(|transport| transport.port).collect()
    };
    let context = Context::new(translated(config, ports)?.with_env()?);
    check_transports(config, &context)?;
    Ok(context)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::defaults;
    use crate::thresholds::Thresholds;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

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
            ("TLS", "SHM", "TRANSPORTS", "self,shm,cma,knem"),
            ("TLS", "^shm", "TRANSPORTS", "self,verbs,ofi:auto,tcp"),
            ("TLS", "tcp,vader,tpc", "TRANSPORTS", "self,tcp"),
            ("TLS", "posix, tcp", "TRANSPORTS", "self,shm,tcp"),
            ("TLS", "rc_x,ud_x:aux,mm,cma", "TRANSPORTS", "self,shm,cma,verbs"),
            ("TLS", "tcp,cma,ugni", "TRANSPORTS", "self,tcp"),
            ("TLS", "^ib", "TRANSPORTS", "self,shm,cma,knem,tcp"),
            ("TLS", "^dc,posix,cma", "TRANSPORTS", "self,shm,knem,verbs,ofi:auto,tcp"),
            ("TLS", "^sm", "TRANSPORTS", "self,verbs,ofi:auto,tcp"),
            ("TLS", "srd", "TRANSPORTS", "self,ofi:auto"),
            ("TLS", "tcp", "CUDA", "off"),
            ("TLS", "tcp,cuda_copy", "CUDA", "staged"),
            ("TLS", "tcp,gdr_copy", "CUDA", "staged"),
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

    /// A line of a configuration file. Half of the names are those that Tagwire reads.
    fn line() -> impl Strategy<Value = String> {
        const READ: &str =
            "TLS NET_DEVICES LOG_LEVEL TCP_PORT_RANGE RNDV_THRESH RNDV_SEND_NBR_THRESH";
        const PIECES: &str = ", : ^ - . = # \\ 0 1 9 65536 18446744073709551616 e99 k EiB inf auto all \
            intra: inter: tcp rc sm lo mlx5_0:1 :aux diag İ";
        let names: Vec<_> = defaults().map(|(name, _)| name).collect();
        let name = prop_oneof![select(READ.split(' ').collect::<Vec<_>>()), select(names)];
        let piece = prop_oneof![
            5 => select(PIECES.split(' ').collect::<Vec<_>>()).prop_map(String::from),
            1 => any::<char>().prop_map(String::from),
        ];
        (name, prop::collection::vec(piece, 0..6))
            .prop_map(|(name, pieces)| format!("UCX_{name}={}\n", pieces.concat()))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(5000)
        })]

        #[test]
        fn a_file_that_is_accepted_has_a_meaning(lines in prop::collection::vec(line(), 1..3)) {
            if let Ok(config) = Config::read(None, &lines.concat()) {
                prop_assert!(Thresholds::new(&config).is_ok());
                // Only the ports are checked as late as this.
                if let Err(error) = translated(&config, || vec!["mlx5_0:1".into(), "lo".into()]) {
                    prop_assert!(error.to_string().contains("TCP_PORTS"), "{error}");
                }
            }
        }
    }
}
