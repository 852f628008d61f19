//! The settings that concern transports.

use super::list::TransportList;
use crate::sys::device_list::DeviceList;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    pub list: TransportList,
    /// Whether local peers may copy each other's memory directly.
    pub single_copy: bool,
    /// Whether this process may name a ptracer, so that peers can copy its memory under Yama.
    pub names_ptracer: bool,
    /// Where workers of different network namespaces find each other's Unix sockets.
    pub socket_folder: Option<PathBuf>,
    pub devices: DeviceList,
    /// The TCP ports to listen on. Zero alone lets the kernel pick.
    pub ports: RangeInclusive<u16>,
    /// How long a silent host is waited for.
    pub keepalive: Duration,
    pub rdma: RdmaOptions,
}

/// What a site may set for InfiniBand and RoCE.
#[derive(Clone, Debug, Default)]
pub struct RdmaOptions {
    pub gid_index: Option<u8>,
    pub partition_key: Option<u16>,
    pub service_level: u8,
    pub traffic_class: Option<u8>,
    pub uses_userfaultfd: bool,
    /// Whether the worker takes no device memory, so that its ports need not be near a GPU.
    pub ignores_gpus: bool,
    /// The names of the ports that were chosen first with these options or a clone of them. A worker's
    /// service must take the same, since a write and the message that announces it are in order only on one HCA.
    pub chosen: Option<Arc<OnceLock<Vec<String>>>>,
    /// It is set to the reason why a host that has ports can use none of them.
    pub obstacle: Arc<OnceLock<String>>,
}

/// Nothing is allowed until the settings' own defaults have been applied.
impl Default for Options {
    fn default() -> Self {
        Self {
            list: TransportList::default(),
            single_copy: false,
            names_ptracer: false,
            socket_folder: None,
            devices: DeviceList::default(),
            ports: 0..=0,
            keepalive: Duration::ZERO,
            rdma: RdmaOptions::default(),
        }
    }
}
