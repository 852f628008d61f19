//! What the workers of one program share.

use super::settings::{CudaUse, Settings};
use crate::base::Result;
use crate::memory::cuda;
use crate::sys::devices::{self, Device};
use crate::sys::log::Level;
use crate::sys::poller::Poller;
use crate::transport::{self, TransportInfo};

/// Holds the settings, and makes workers. A worker does not need its context to stay.
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) settings: Settings,
}

impl Context {
    pub fn new(settings: Settings) -> Self {
        Self { settings }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Lists the network devices that a worker can be given.
    pub fn devices(&self) -> Result<Vec<Device>> {
        devices::list()
    }

    /// Fails where a worker on this host would refuse the settings: a device list that leaves no
    /// device, a socket folder that cannot be used, ports that cannot be had, or a GID or partition
    /// that no RDMA port has. It opens what a worker would open and closes it again, in silence.
    pub fn check(&self) -> Result<()> {
        let mut settings = self.settings.clone();
        settings.log = Level::Off;
        settings.open("check", Poller::new()?).map(drop)
    }

    /// Tries each transport within this process. A particular peer may still refuse one.
    pub fn transports(&self) -> Vec<TransportInfo> {
        let mut all = transport::survey(&self.settings.transports);
        let obstacle = match self.settings.cuda {
            CudaUse::Off => Some("TAGWIRE_CUDA is off"),
            _ => cuda::obstacle(),
        };
        let (device, unusable) = ("memory of GPUs".into(), obstacle.map(String::from));
        all.push(TransportInfo { name: "cuda", device, port: None, unusable });
        all
    }
}
