//! What the workers of one program share.

use super::Settings;
use super::settings::{CudaUse, SingleCopy};
use crate::base::Result;
use crate::memory::cuda;
use crate::sys::devices::{self, Device, DeviceKind};
use crate::sys::log::Level;
use crate::sys::poller::Poller;
use crate::sys::{host, knem};
use crate::transport::shm;
use crate::transport::verbs::ports;

/// Holds the settings, and makes workers. A worker does not need its context to stay.
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) settings: Settings,
}

/// One way of moving data, and whether it works here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransportInfo {
    /// As `TAGWIRE_TRANSPORTS` spells it, or "cuda".
    pub name: &'static str,
    pub device: String,
    /// Of a network device, as `TAGWIRE_DEVICES` spells it.
    pub port: Option<String>,
    /// The reason, where it cannot be used.
    pub unusable: Option<String>,
}

impl Context {
    pub fn new(settings: Settings) -> Self {
        Self { settings }
    }

    /// The network devices that a worker can be given.
    pub fn devices(&self) -> Result<Vec<Device>> {
        devices::list()
    }

    /// Fails where a worker on this host would refuse the settings: a device list that leaves no
    /// device, a socket folder that cannot be used, ports that cannot be had, or a GID or partition
    /// that no RDMA port has. It opens what a worker would open and closes it again, in silence.
    pub fn check(&self) -> Result<()> {
        let mut settings = self.settings.clone();
        settings.log = Level::Off;
        settings.mesh("check", Poller::new()?).map(drop)
    }

    /// Tries each transport within this process. A particular peer may still refuse one.
    pub fn transports(&self) -> Vec<TransportInfo> {
        let allowed = self.settings.transports.allowed;
        let info =
            |name, device: String, allowed: bool, obstacle: fn() -> Option<String>| TransportInfo {
                name,
                device,
                port: None,
                unusable: if allowed {
                    obstacle()
                } else {
                    Some("TAGWIRE_TRANSPORTS leaves it out".into())
                },
            };
        let mut cma =
            info("cma", format!("processes of {}", host::name()), allowed.cma, shm::cma_obstacle);
        cma.unusable = cma.unusable.or_else(|| shm::yama_obstacle(self.settings.ptracer));
        let mut knem = info("knem", knem::PATH.into(), allowed.knem, shm::knem_obstacle);
        if self.settings.single_copy == SingleCopy::Off {
            let why = Some("TAGWIRE_SINGLE_COPY is off".to_string());
            (cma.unusable, knem.unusable) = (why.clone(), why);
        }
        let mut all = vec![
            info("self", "this process".into(), allowed.own, || None),
            info("shm", format!("memory of {}", host::name()), allowed.shm, shm::obstacle),
            cma,
            knem,
        ];
        let surveys =
            ports::survey(&self.settings.tcp.devices, &self.settings.verbs).unwrap_or_default();
        if surveys.is_empty() {
            let obstacle = || Some("there is no RDMA adapter".into());
            all.push(info("verbs", "no device".into(), allowed.verbs, obstacle));
        }
        for ports::Survey { device, port, place } in surveys {
            let mut row =
                info("verbs", format!("port {} of {device}", port.number), allowed.verbs, || None);
            row.unusable = row.unusable.or(place.err().map(|error| error.to_string()));
            all.push(TransportInfo { port: Some(port.to_string()), ..row });
        }
        match self.settings.tcp.devices.select().and_then(|chosen| Ok((chosen, devices::list()?))) {
            Err(error) => all.push(TransportInfo {
                name: "tcp",
                device: "no device".into(),
                port: None,
                unusable: Some(error.to_string()),
            }),
            Ok((chosen, found)) => all.extend(
                found.iter().filter(|device| device.kind != DeviceKind::Rdma).map(|device| {
                    let is_chosen = chosen.iter().any(|other| other.name == device.name);
                    let row = info(
                        "tcp",
                        device.to_string(),
                        allowed.tcp,
                        if is_chosen {
                            || None
                        } else {
                            || Some("TAGWIRE_DEVICES leaves it out".into())
                        },
                    );
                    TransportInfo { port: Some(device.name.clone()), ..row }
                }),
            ),
        }
        let obstacle = match self.settings.cuda {
            CudaUse::Off => Some("TAGWIRE_CUDA is off"),
            _ => cuda::obstacle(),
        };
        let (device, unusable) = ("memory of GPUs".into(), obstacle.map(String::from));
        all.push(TransportInfo { name: "cuda", device, port: None, unusable });
        all
    }
}
