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
/// A peer may go this far past the budget, which is room for the envelopes of eight million sends.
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
    /// Only Open MPI's components read these two.
    pub(crate) collectives: bool,
    pub(crate) workers: Option<u8>,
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

/// Stores a value that was parsed, or passes its error on.
fn set<T, E>(field: &mut T, parsed: std::result::Result<T, E>) -> std::result::Result<(), E> {
    parsed.map(|value| *field = value)
}

static CATALOGUE: [Setting; 18] = [
    Setting {
        name: "TAGWIRE_TRANSPORTS",
        default: "all",
        help: "the transports that may be used, as a comma list like UCX_TLS; those after a ^ may not",
        parse: |it, text| set(&mut it.transports.list, transport::parse_list(text)),
        show: |it| it.transports.list.show(),
    },
    Setting {
        name: "TAGWIRE_DEVICES",
        default: "all",
        help: "the network devices of a worker that is not given its own, such as eth0,mlx5_* or 10.1.0.0/16 or ^docker0",
        parse: |it, text| set(&mut it.transports.devices, parse_devices(text)),
        show: |it| it.transports.devices.to_string(),
    },
    Setting {
        name: "TAGWIRE_TCP_PORTS",
        default: "any",
        help: "the ports that workers listen on, such as 40000-40999; each takes one, or two with regions",
        parse: |it, text| set(&mut it.transports.ports, parse_ports(text)),
        show: |it| match it.transports.ports.clone().into_inner() {
            (0, _) => "any".into(),
            (first, last) => format!("{first}-{last}"),
        },
    },
    Setting {
        name: SOCKET_DIR,
        default: "none",
        help: "a folder through which containers with networks of their own share memory",
        parse: |it, text| set(&mut it.transports.socket_folder, parse_folder(text)),
        show: |it| show_folder(it.transports.socket_folder.as_deref()),
    },
    Setting {
        name: "TAGWIRE_GID_INDEX",
        default: "auto",
        help: "the entry of an RDMA port's GID table to use",
        parse: |it, text| set(&mut it.transports.rdma.gid_index, parse_or_auto(text, 255)),
        show: |it| it.transports.rdma.gid_index.map_or("auto".into(), |index| index.to_string()),
    },
    Setting {
        name: "TAGWIRE_PKEY",
        default: "auto",
        help: "the InfiniBand partition key, such as 0x8001; auto is the port's first with full membership",
        parse: |it, text| set(&mut it.transports.rdma.partition_key, parse_partition_key(text)),
        show: |it| {
            it.transports.rdma.partition_key.map_or("auto".into(), |key| format!("{key:#x}"))
        },
    },
    Setting {
        name: "TAGWIRE_SERVICE_LEVEL",
        default: "0",
        help: "the service level of RDMA traffic, from 0 to 15",
        parse: |it, text| set(&mut it.transports.rdma.service_level, parse_number(text, 15)),
        show: |it| it.transports.rdma.service_level.to_string(),
    },
    Setting {
        name: "TAGWIRE_TRAFFIC_CLASS",
        default: "auto",
        help: "the traffic class of RDMA traffic, from 0 to 255; on RoCE v2, four times the DSCP",
        parse: |it, text| set(&mut it.transports.rdma.traffic_class, parse_or_auto(text, 255)),
        show: |it| {
            it.transports.rdma.traffic_class.map_or("auto".into(), |class| class.to_string())
        },
    },
    Setting {
        name: "TAGWIRE_USERFAULTFD",
        default: "on",
        help: "on (watch buffers with userfaultfd, so that they stay registered for RDMA) or off",
        parse: |it, text| set(&mut it.transports.rdma.uses_userfaultfd, choose(text, SWITCH)),
        show: |it| name_of(it.transports.rdma.uses_userfaultfd, SWITCH),
    },
    Setting {
        name: KEEPALIVE,
        default: "30s",
        help: "how long a peer's host may be silent before the peer counts as lost, or off",
        parse: |it, text| set(&mut it.transports.keepalive, parse_patience(text)),
        show: |it| show_patience(it.transports.keepalive),
    },
    Setting {
        name: "TAGWIRE_LOG",
        default: "off",
        help: "off, warn (fallbacks and refusals) or info (also each peer's path), on standard error",
        parse: |it, text| set(&mut it.log, parse_level(text)),
        show: |it| name_of(it.log, LEVELS),
    },
    Setting {
        name: "TAGWIRE_SUMMARY",
        default: "off",
        help: "on (print each worker's traffic and counters at its end, on standard error) or off",
        parse: |it, text| set(&mut it.summary, choose(text, SWITCH)),
        show: |it| name_of(it.summary, SWITCH),
    },
    Setting {
        name: BUDGET,
        default: "64MiB",
        help: "the memory a worker gives to messages that have no receive yet, or unlimited",
        parse: |it, text| set(&mut it.engine.unexpected_budget, parse_budget(text)),
        show: |it| show_budget(it.engine.unexpected_budget),
    },
    Setting {
        name: "TAGWIRE_SINGLE_COPY",
        default: "auto",
        help: "auto (copy large messages directly where that is faster), always, or off",
        parse: |it, text| {
            it.single_copy = choose(text, SINGLE_COPY)?;
            it.transports.single_copy = it.single_copy != SingleCopy::Off;
            it.engine.always_single_copy = it.single_copy == SingleCopy::Always;
            Ok(())
        },
        show: |it| name_of(it.single_copy, SINGLE_COPY),
    },
    Setting {
        name: "TAGWIRE_COLLECTIVES",
        default: "on",
        help: "on (Open MPI's collectives are Tagwire's) or off (they are its own, on Tagwire's messages)",
        parse: |it, text| set(&mut it.collectives, choose(text, SWITCH)),
        show: |it| name_of(it.collectives, SWITCH),
    },
    Setting {
        name: "TAGWIRE_WORKERS",
        default: "auto",
        help: "how many workers share the communicators of a rank with MPI_THREAD_MULTIPLE, from 1 to 32",
        parse: |it, text| match parse_or_auto(text, 32) {
            Ok(Some(0)) | Err(_) => Err("it is not a number from 1 to 32, nor auto".into()),
            count => set(&mut it.workers, count),
        },
        show: |it| it.workers.map_or("auto".into(), |count| count.to_string()),
    },
    Setting {
        name: "TAGWIRE_PTRACER",
        default: "on",
        help: "on (where Yama's ptrace_scope is 1, let local peers trace this process, for cma) or off",
        parse: |it, text| set(&mut it.transports.names_ptracer, choose(text, SWITCH)),
        show: |it| name_of(it.transports.names_ptracer, SWITCH),
    },
    Setting {
        name: "TAGWIRE_CUDA",
        default: "on",
        help: "on (where there is a driver), staged (never copy from device to device), or off",
        parse: |it, text| set(&mut it.cuda, choose(text, CUDA)),
        show: |it| name_of(it.cuda, CUDA),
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
            collectives: true,
            workers: None,
        };
        for setting in &CATALOGUE {
            settings.set(setting.name, setting.default).expect("defaults are valid");
        }
        settings
    }
}

impl Setting {
    fn named(name: &str) -> Result<&'static Self> {
        let upper = name.trim().to_uppercase().replace('-', "_");
        let short = upper.strip_prefix(PREFIX).unwrap_or(&upper);
        let names = CATALOGUE.each_ref().map(|setting| &setting.name[PREFIX.len()..]);
        names.iter().position(|&it| it == short).map(|at| &CATALOGUE[at]).ok_or_else(|| {
            let names = names.join(", ");
            let message = format!("the setting {short:?} is unknown; the settings are {names}");
            Error::new(ErrorKind::InvalidSetting, message)
        })
    }

    /// Returns the text that `parse` gets for what was typed.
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
    /// Returns the defaults, changed by the `TAGWIRE_*` variables.
    pub fn from_env() -> Result<Self> {
        Self::default().with_env()
    }

    /// Returns these settings, changed by the `TAGWIRE_*` variables.
    pub fn with_env(mut self) -> Result<Self> {
        for Setting { name, .. } in &CATALOGUE {
            if let Some(value) = std::env::var_os(name) {
                self.set(name, &value.to_string_lossy())?;
            }
        }
        Ok(self)
    }

    /// Returns these settings, with one changed as by [`Self::set`].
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
        let setting = Setting::named(name)?;
        if value.len() > LONGEST_VALUE {
            return Err(invalid(format!("{} is longer than {LONGEST_VALUE} bytes", setting.name)));
        }
        (setting.parse)(self, &setting.normalize(value))
            .map_err(|why| invalid(format!("{}={value:?}: {why}", setting.name)))?;
        Ok(self)
    }

    /// Returns a setting's value, as `tagwire info` shows it. The name is as for [`Self::set`].
    pub fn get(&self, name: &str) -> Result<String> {
        Setting::named(name).map(|setting| (setting.show)(self))
    }

    /// Opens the transports of a new worker with this name.
    pub(crate) fn open(&self, name: &str, poller: Arc<Poller>) -> Result<Transports<Linux>> {
        let mut options = self.transports.clone();
        options.rdma.ignores_gpus = self.cuda == CudaUse::Off;
        Transports::open(name, &options, self.log, poller, helper::spawn)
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
