//! The settings, as the API and the environment give them.

use super::values::*;
use crate::base::{Error, ErrorKind, Result};
use crate::memory::cuda::Cuda;
use crate::protocol::Config;
use crate::sys::log::Level;
use crate::sys::poller::Poller;
use crate::transport::{Mesh, Transports, tcp, verbs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

const PREFIX: &str = "TAGWIRE_";
/// Longer values are refused unread.
const LONGEST_VALUE: usize = 1024;
/// The envelopes of eight million sends.
const OVERDRAFT: usize = 1 << 30;
const SOCKET_DIR: &str = "TAGWIRE_SOCKET_DIR";

/// What a context's workers may use and how much they say. No setting is needed for a correct run.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) transports: Transports,
    pub(crate) tcp: tcp::Options,
    pub(crate) verbs: verbs::Options,
    pub(crate) log: Level,
    pub(crate) engine: Config,
    pub(crate) cuda: CudaUse,
    pub(crate) ptracer: bool,
    pub(crate) summary: bool,
    socket_folder: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CudaUse {
    On,
    Staged,
    Off,
}

/// One setting, for display.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SettingInfo {
    /// The environment variable.
    pub name: &'static str,
    pub value: String,
    pub default: &'static str,
    pub help: &'static str,
}

struct Setting {
    name: &'static str,
    default: &'static str,
    help: &'static str,
    /// Gets the value trimmed and, but for a path, in lower case. The error says what is wrong with it.
    parse: fn(&mut Settings, &str) -> std::result::Result<(), String>,
    show: fn(&Settings) -> String,
}

const LEVELS: [(&str, Level); 3] =
    [("off", Level::Off), ("warn", Level::Warn), ("info", Level::Info)];
const SINGLE_COPY: [(&str, bool); 2] = [("auto", false), ("always", true)];
const CUDA: [(&str, CudaUse); 3] =
    [("on", CudaUse::On), ("staged", CudaUse::Staged), ("off", CudaUse::Off)];
type Switch = fn(&mut Transports) -> &mut bool;
pub(super) const TRANSPORTS: [(&str, Switch); 6] = [
    ("self", |all| &mut all.own),
    ("shm", |all| &mut all.shm),
    ("cma", |all| &mut all.cma),
    ("knem", |all| &mut all.knem),
    ("verbs", |all| &mut all.verbs),
    ("tcp", |all| &mut all.tcp),
];

const CATALOGUE: [Setting; 15] = [
    Setting {
        name: "TAGWIRE_TRANSPORTS",
        default: "self,shm,cma,knem,verbs,tcp",
        help: "the transports that may be used, as a comma list",
        parse: |settings, value| parse_transports(value).map(|found| settings.transports = found),
        show: |settings| {
            let on = TRANSPORTS.iter().filter(|(_, switch)| *switch(&mut { settings.transports }));
            on.map(|(name, _)| *name).collect::<Vec<_>>().join(",")
        },
    },
    Setting {
        name: "TAGWIRE_DEVICES",
        default: "all",
        help: "the network devices that a worker uses unless it is given its own, as a comma list",
        parse: |settings, value| {
            settings.tcp.devices = parse_devices(value);
            Ok(())
        },
        show: |settings| {
            if settings.tcp.devices.is_empty() {
                "all".into()
            } else {
                settings.tcp.devices.join(",")
            }
        },
    },
    Setting {
        name: "TAGWIRE_TCP_PORTS",
        default: "any",
        help: "the ports that workers listen on, such as 40000-40999; each takes one, or two with regions",
        parse: |settings, value| parse_ports(value).map(|found| settings.tcp.ports = found),
        show: |settings| match settings.tcp.ports.clone().into_inner() {
            (0, _) => "any".into(),
            (first, last) => format!("{first}-{last}"),
        },
    },
    Setting {
        name: SOCKET_DIR,
        default: "none",
        help: "a folder through which containers with networks of their own share memory",
        parse: |settings, value| {
            let folder = (!value.eq_ignore_ascii_case("none")).then(|| std::path::absolute(value));
            settings.socket_folder = folder.transpose().map_err(|error| error.to_string())?;
            Ok(())
        },
        show: |settings| {
            settings.socket_folder.as_ref().map_or("none".into(), |it| it.display().to_string())
        },
    },
    Setting {
        name: "TAGWIRE_GID_INDEX",
        default: "auto",
        help: "the entry of an RDMA port's GID table to use",
        parse: |settings, value| {
            parse_or_auto(value, 255).map(|found| settings.verbs.gid_index = found)
        },
        show: |settings| settings.verbs.gid_index.map_or("auto".into(), |index| index.to_string()),
    },
    Setting {
        name: "TAGWIRE_PKEY",
        default: "auto",
        help: "the InfiniBand partition key, such as 0x8001; auto is the port's first",
        parse: |settings, value| {
            parse_or_auto(value, 0xffff).map(|found| settings.verbs.partition_key = found)
        },
        show: |settings| {
            settings.verbs.partition_key.map_or("auto".into(), |key| format!("{key:#x}"))
        },
    },
    Setting {
        name: "TAGWIRE_SERVICE_LEVEL",
        default: "0",
        help: "the service level of RDMA traffic, from 0 to 15",
        parse: |settings, value| {
            parse_number(value, 15).map(|found| settings.verbs.service_level = found)
        },
        show: |settings| settings.verbs.service_level.to_string(),
    },
    Setting {
        name: "TAGWIRE_TRAFFIC_CLASS",
        default: "0",
        help: "the traffic class of RDMA traffic, from 0 to 255; on RoCE v2, four times the DSCP",
        parse: |settings, value| {
            parse_number(value, 255).map(|found| settings.verbs.traffic_class = found)
        },
        show: |settings| settings.verbs.traffic_class.to_string(),
    },
    Setting {
        name: "TAGWIRE_KEEPALIVE",
        default: "30s",
        help: "how long a peer's host may be silent before the peer counts as lost",
        parse: |settings, value| parse_patience(value).map(|found| settings.tcp.patience = found),
        show: |settings| format!("{}s", settings.tcp.patience.as_secs()),
    },
    Setting {
        name: "TAGWIRE_LOG",
        default: "off",
        help: "off, warn (fallbacks and refusals) or info (also each peer's path), on standard error",
        parse: |settings, value| choose(value, &LEVELS).map(|found| settings.log = found),
        show: |settings| name_of(settings.log, &LEVELS),
    },
    Setting {
        name: "TAGWIRE_SUMMARY",
        default: "off",
        help: "on (print each worker's traffic and counters at its end, on standard error) or off",
        parse: |settings, value| parse_switch(value).map(|found| settings.summary = found),
        show: |settings| if settings.summary { "on" } else { "off" }.into(),
    },
    Setting {
        name: "TAGWIRE_UNEXPECTED_BUDGET",
        default: "64MiB",
        help: "the memory a worker gives to messages that have no receive yet",
        parse: |settings, value| {
            parse_size(value).map(|found| settings.engine.unexpected_budget = found)
        },
        show: |settings| show_size(settings.engine.unexpected_budget),
    },
    Setting {
        name: "TAGWIRE_SINGLE_COPY",
        default: "auto",
        help: "auto (copy large messages directly where that is faster) or always",
        parse: |settings, value| {
            choose(value, &SINGLE_COPY).map(|found| settings.engine.always_single_copy = found)
        },
        show: |settings| name_of(settings.engine.always_single_copy, &SINGLE_COPY),
    },
    Setting {
        name: "TAGWIRE_PTRACER",
        default: "on",
        help: "on (where Yama's ptrace_scope is 1, let local peers trace this process, for cma) or off",
        parse: |settings, value| parse_switch(value).map(|found| settings.ptracer = found),
        show: |settings| if settings.ptracer { "on" } else { "off" }.into(),
    },
    Setting {
        name: "TAGWIRE_CUDA",
        default: "on",
        help: "on (where there is a driver), staged (never copy from device to device), or off",
        parse: |settings, value| choose(value, &CUDA).map(|found| settings.cuda = found),
        show: |settings| name_of(settings.cuda, &CUDA),
    },
];

impl Default for Settings {
    fn default() -> Self {
        let mut settings = Self {
            transports: Transports::default(),
            tcp: tcp::Options { devices: Vec::new(), ports: 0..=0, patience: Duration::ZERO },
            verbs: verbs::Options::default(),
            log: Level::Off,
            engine: Config {
                unexpected_budget: 0,
                overdraft: OVERDRAFT,
                always_single_copy: false,
            },
            cuda: CudaUse::Off,
            ptracer: false,
            summary: false,
            socket_folder: None,
        };
        for setting in &CATALOGUE {
            (setting.parse)(&mut settings, &setting.default.to_lowercase())
                .expect("defaults are valid");
        }
        settings
    }
}

impl Settings {
    /// The defaults, changed by the `TAGWIRE_*` variables.
    pub fn from_env() -> Result<Self> {
        Self::default().with_env()
    }

    /// These, changed by the `TAGWIRE_*` variables.
    pub fn with_env(mut self) -> Result<Self> {
        for Setting { name, .. } in &CATALOGUE {
            if let Some(value) = std::env::var_os(name) {
                self.set(name, &value.to_string_lossy())?;
            }
        }
        Ok(self)
    }

    /// Changes one setting. Letter case, surrounding spaces and the name's `TAGWIRE_` do not
    /// matter. An empty value means the default.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Self> {
        let invalid = |message| Error::new(ErrorKind::InvalidSetting, message);
        let upper = name.trim().to_uppercase();
        let names = CATALOGUE.each_ref().map(|setting| (&setting.name[PREFIX.len()..], setting));
        let setting = choose(upper.strip_prefix(PREFIX).unwrap_or(&upper), &names)
            .map_err(|why| invalid(format!("the setting {why}")))?;
        if value.len() > LONGEST_VALUE {
            return Err(invalid(format!("{} is longer than {LONGEST_VALUE} bytes", setting.name)));
        }
        let text = Some(value.trim()).filter(|text| !text.is_empty()).unwrap_or(setting.default);
        let text = if setting.name == SOCKET_DIR { text.into() } else { text.to_lowercase() };
        (setting.parse)(self, &text)
            .map_err(|why| invalid(format!("{}={value:?}: {why}", setting.name)))?;
        Ok(self)
    }

    pub(crate) fn mesh(&self, name: &str, poller: Arc<Poller>) -> Result<Mesh> {
        let folder = self.socket_folder.as_deref();
        Mesh::new(name, self.transports, (&self.tcp, self.verbs), folder, self.log, poller)
            .map(|mesh| mesh.naming_ptracer(self.ptracer))
    }

    pub(crate) fn cuda(&self) -> Option<Cuda> {
        (self.cuda != CudaUse::Off).then(|| Cuda::new(self.cuda == CudaUse::On))?
    }

    pub fn describe(&self) -> Vec<SettingInfo> {
        let describe = |&Setting { name, default, help, show, .. }| SettingInfo {
            name,
            value: show(self),
            default,
            help,
        };
        CATALOGUE.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(name: &str, value: &str) -> Result<String> {
        let all = Settings::default().set(name, value)?.describe();
        Ok(all
            .into_iter()
            .find(|info| info.name.ends_with(&name.trim().to_uppercase()))
            .unwrap()
            .value)
    }

    #[test]
    fn values_work_as_people_type_them() {
        for (name, typed, meant) in [
            ("transports", " SHM , Self,", "self,shm"),
            ("TAGWIRE_TRANSPORTS", "", "self,shm,cma,knem,verbs,tcp"),
            ("devices", " ETH0, lo ", "eth0,lo"),
            ("tcp_ports", " 4000 - 4010", "4000-4010"),
            ("tcp_ports", "4000", "4000-4000"),
            ("keepalive", "2 min", "120s"),
            ("keepalive", "45", "45s"),
            ("socket_dir", " /run/My Job ", "/run/My Job"),
            ("socket_dir", "None", "none"),
            (" Log ", "INFO\r\n", "info"),
            ("unexpected_budget", "64k", "64KiB"),
            ("unexpected_budget", "64 KiB", "64KiB"),
            ("unexpected_budget", "1.5MB", "1536KiB"),
            ("unexpected_budget", "0", "0"),
            ("single_copy", "Always", "always"),
            ("ptracer", " No", "off"),
            ("ptracer", "1", "on"),
            ("cuda", " Staged ", "staged"),
            ("pkey", "0X8001", "0x8001"),
            ("gid_index", " 3", "3"),
        ] {
            assert_eq!(shown(name, typed).unwrap(), meant);
        }
        assert!(Settings::default().describe().iter().all(|info| info.value == info.default));
    }

    #[test]
    fn errors_say_what_is_valid() {
        for (name, typed, hint) in [
            ("transports", "self,smh", "\"smh\" is unknown; the valid values are self, shm, cma"),
            ("transports", "self,cma", "add shm"),
            ("transports", "tcp,knem", "add shm"),
            ("transports", ",", "self, shm, cma"),
            ("log", "loud", "off, warn, info"),
            ("unexpected_budget", "-1", "64MiB"),
            ("unexpected_budget", "99999999999999999999g", "64MiB"),
            ("colour", "red", "TRANSPORTS, DEVICES"),
            ("tcp_ports", "9-8", "40000-40999"),
            ("tcp_ports", "70000", "40000-40999"),
            ("service_level", "16", "from 0 to 15"),
            ("pkey", "blue", "from 0 to 65535, nor auto"),
            ("ptracer", "any", "on, off"),
            ("keepalive", "1s", "from 4s"),
            ("log", &"x".repeat(2000), "longer than 1024"),
        ] {
            let error = shown(name, typed).unwrap_err();
            assert!(
                error.kind() == ErrorKind::InvalidSetting && error.to_string().contains(hint),
                "{error}"
            );
        }
    }
}
