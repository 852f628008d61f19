//! The settings, as the API and the environment give them.

use super::helper;
use super::values::*;
use crate::base::{Error, ErrorKind, Result};
use crate::endpoint::{Linux, Transports};
use crate::memory::cuda::Cuda;
use crate::protocol::Config;
use crate::sys::log::Level;
use crate::sys::poller::Poller;
use crate::transport;
use std::sync::Arc;

const PREFIX: &str = "TAGWIRE_";
/// Longer values are refused unread.
const LONGEST_VALUE: usize = 1024;
/// The envelopes of eight million sends.
const HARD_LIMIT: usize = 1 << 30;
const BUDGET: &str = "TAGWIRE_UNEXPECTED_BUDGET";
const KEEPALIVE: &str = "TAGWIRE_KEEPALIVE";
const SOCKET_DIR: &str = "TAGWIRE_SOCKET_DIR";

/// What a context's workers may use and how much they say. No setting is needed for a correct run.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) transports: transport::Options,
    pub(crate) log: Level,
    pub(crate) engine: Config,
    pub(crate) single_copy: SingleCopy,
    pub(crate) cuda: CudaUse,
    pub(crate) summary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CudaUse {
    On,
    Staged,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SingleCopy {
    Auto,
    Always,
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

const SINGLE_COPY: &Choices<SingleCopy> = &[
    (&["auto"], SingleCopy::Auto),
    (&["always", "on"], SingleCopy::Always),
    (&["off"], SingleCopy::Off),
];
const CUDA: &Choices<CudaUse> =
    &[(&["on"], CudaUse::On), (&["staged"], CudaUse::Staged), (&["off"], CudaUse::Off)];

static CATALOGUE: [Setting; 16] = [
    Setting {
        name: "TAGWIRE_TRANSPORTS",
        default: "all",
        help: "the transports that may be used, as a comma list like UCX_TLS; those after a ^ may not",
        parse: |settings, value| {
            transport::parse_list(value).map(|found| settings.transports.list = found)
        },
        show: |settings| settings.transports.list.show(),
    },
    Setting {
        name: "TAGWIRE_DEVICES",
        default: "all",
        help: "the network devices of a worker that is not given its own, such as eth0,mlx5_* or 10.1.0.0/16 or ^docker0",
        parse: |settings, value| {
            parse_devices(value).map(|found| settings.transports.devices = found)
        },
        show: |settings| settings.transports.devices.to_string(),
    },
    Setting {
        name: "TAGWIRE_TCP_PORTS",
        default: "any",
        help: "the ports that workers listen on, such as 40000-40999; each takes one, or two with regions",
        parse: |settings, value| parse_ports(value).map(|found| settings.transports.ports = found),
        show: |settings| match settings.transports.ports.clone().into_inner() {
            (0, _) => "any".into(),
            (first, last) => format!("{first}-{last}"),
        },
    },
    Setting {
        name: SOCKET_DIR,
        default: "none",
        help: "a folder through which containers with networks of their own share memory",
        parse: |settings, value| {
            parse_folder(value).map(|found| settings.transports.socket_folder = found)
        },
        show: |settings| {
            settings
                .transports
                .socket_folder
                .as_ref()
                .map_or("none".into(), |it| it.display().to_string())
        },
    },
    Setting {
        name: "TAGWIRE_GID_INDEX",
        default: "auto",
        help: "the entry of an RDMA port's GID table to use",
        parse: |settings, value| {
            parse_or_auto(value, 255).map(|found| settings.transports.rdma.gid_index = found)
        },
        show: |settings| {
            settings.transports.rdma.gid_index.map_or("auto".into(), |index| index.to_string())
        },
    },
    Setting {
        name: "TAGWIRE_PKEY",
        default: "auto",
        help: "the InfiniBand partition key, such as 0x8001; auto is the port's first",
        parse: |settings, value| {
            parse_partition_key(value).map(|found| settings.transports.rdma.partition_key = found)
        },
        show: |settings| {
            settings.transports.rdma.partition_key.map_or("auto".into(), |key| format!("{key:#x}"))
        },
    },
    Setting {
        name: "TAGWIRE_SERVICE_LEVEL",
        default: "0",
        help: "the service level of RDMA traffic, from 0 to 15",
        parse: |settings, value| {
            parse_number(value, 15).map(|found| settings.transports.rdma.service_level = found)
        },
        show: |settings| settings.transports.rdma.service_level.to_string(),
    },
    Setting {
        name: "TAGWIRE_TRAFFIC_CLASS",
        default: "0",
        help: "the traffic class of RDMA traffic, from 0 to 255; on RoCE v2, four times the DSCP",
        parse: |settings, value| {
            parse_number(value, 255).map(|found| settings.transports.rdma.traffic_class = found)
        },
        show: |settings| settings.transports.rdma.traffic_class.to_string(),
    },
    Setting {
        name: "TAGWIRE_USERFAULTFD",
        default: "on",
        help: "on (watch buffers with userfaultfd, so that they stay registered for RDMA) or off",
        parse: |settings, value| {
            choose(value, SWITCH).map(|found| settings.transports.rdma.uses_userfaultfd = found)
        },
        show: |settings| name_of(settings.transports.rdma.uses_userfaultfd, SWITCH),
    },
    Setting {
        name: KEEPALIVE,
        default: "30s",
        help: "how long a peer's host may be silent before the peer counts as lost, or off",
        parse: |settings, value| {
            parse_patience(value).map(|found| settings.transports.keepalive = found)
        },
        show: |settings| show_patience(settings.transports.keepalive),
    },
    Setting {
        name: "TAGWIRE_LOG",
        default: "off",
        help: "off, warn (fallbacks and refusals) or info (also each peer's path), on standard error",
        parse: |settings, value| parse_level(value).map(|found| settings.log = found),
        show: |settings| name_of(settings.log, LEVELS),
    },
    Setting {
        name: "TAGWIRE_SUMMARY",
        default: "off",
        help: "on (print each worker's traffic and counters at its end, on standard error) or off",
        parse: |settings, value| choose(value, SWITCH).map(|found| settings.summary = found),
        show: |settings| name_of(settings.summary, SWITCH),
    },
    Setting {
        name: BUDGET,
        default: "64MiB",
        help: "the memory a worker gives to messages that have no receive yet, or unlimited",
        parse: |settings, value| {
            parse_budget(value).map(|found| settings.engine.unexpected_budget = found)
        },
        show: |settings| show_budget(settings.engine.unexpected_budget),
    },
    Setting {
        name: "TAGWIRE_SINGLE_COPY",
        default: "auto",
        help: "auto (copy large messages directly where that is faster), always, or off",
        parse: |settings, value| {
            settings.single_copy = choose(value, SINGLE_COPY)?;
            settings.transports.single_copy = settings.single_copy != SingleCopy::Off;
            settings.engine.always_single_copy = settings.single_copy == SingleCopy::Always;
            Ok(())
        },
        show: |settings| name_of(settings.single_copy, SINGLE_COPY),
    },
    Setting {
        name: "TAGWIRE_PTRACER",
        default: "on",
        help: "on (where Yama's ptrace_scope is 1, let local peers trace this process, for cma) or off",
        parse: |settings, value| {
            choose(value, SWITCH).map(|found| settings.transports.names_ptracer = found)
        },
        show: |settings| name_of(settings.transports.names_ptracer, SWITCH),
    },
    Setting {
        name: "TAGWIRE_CUDA",
        default: "on",
        help: "on (where there is a driver), staged (never copy from device to device), or off",
        parse: |settings, value| choose(value, CUDA).map(|found| settings.cuda = found),
        show: |settings| name_of(settings.cuda, CUDA),
    },
];

/// The defaults, whatever the environment says. A program should use [`Settings::from_env`], so
/// that its users and their site can set it.
impl Default for Settings {
    fn default() -> Self {
        let mut settings = Self {
            transports: transport::Options::default(),
            log: Level::Off,
            engine: Config {
                unexpected_budget: 0,
                hard_limit: HARD_LIMIT,
                always_single_copy: false,
            },
            single_copy: SingleCopy::Auto,
            cuda: CudaUse::Off,
            summary: false,
        };
        for setting in &CATALOGUE {
            settings.set(setting.name, setting.default).expect("defaults are valid");
        }
        settings
    }
}

impl Setting {
    /// The text that `parse` gets for what was typed.
    fn normalize(&self, typed: &str) -> String {
        let (text, word) = (unquote(typed), unquote(typed).to_lowercase());
        match (self.name, word.as_str()) {
            (SOCKET_DIR, _) if !text.is_empty() => text.into(),
            (_, "" | "default" | "auto" | "try") => self.default.to_lowercase(),
            // A limit that is turned on has its usual size. A budget of 1 is one byte.
            (KEEPALIVE, on) if as_switch(on) == "on" => self.default.into(),
            (BUDGET, on) if as_switch(on) == "on" && on != "1" => self.default.to_lowercase(),
            _ => word,
        }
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

    /// These, with one changed as by [`Self::set`].
    ///
    /// ```
    /// # use tagwire::{Context, Settings};
    /// let context = Context::new(Settings::from_env()?.with("transports", "self,shm")?);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn with(mut self, name: &str, value: &str) -> Result<Self> {
        self.set(name, value)?;
        Ok(self)
    }

    /// Changes one setting. Letter case, surrounding spaces and quotes, and the name's `TAGWIRE_`
    /// do not matter. An empty value means the default.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Self> {
        let invalid = |message| Error::new(ErrorKind::InvalidSetting, message);
        let upper = name.trim().to_uppercase().replace('-', "_");
        let short = upper.strip_prefix(PREFIX).unwrap_or(&upper);
        let names = CATALOGUE.each_ref().map(|setting| &setting.name[PREFIX.len()..]);
        let Some(setting) = names.iter().position(|&it| it == short).map(|at| &CATALOGUE[at])
        else {
            let names = names.join(", ");
            return Err(invalid(format!(
                "the setting {short:?} is unknown; the settings are {names}"
            )));
        };
        if value.len() > LONGEST_VALUE {
            return Err(invalid(format!("{} is longer than {LONGEST_VALUE} bytes", setting.name)));
        }
        (setting.parse)(self, &setting.normalize(value))
            .map_err(|why| invalid(format!("{}={value:?}: {why}", setting.name)))?;
        Ok(self)
    }

    /// Opens the transports of a new worker with this name.
    pub(crate) fn open(&self, name: &str, poller: Arc<Poller>) -> Result<Transports<Linux>> {
        Transports::open(name, &self.transports, self.log, poller, helper::spawn)
    }

    pub(crate) fn cuda(&self) -> Option<Cuda> {
        let is_direct = self.cuda == CudaUse::On && !self.transports.list.stages_cuda;
        (self.cuda != CudaUse::Off).then(|| Cuda::new(is_direct))?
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
