//! The network devices of this process's network namespace.

use super::numa;
use crate::base::Result;
use if_addrs::IfAddr;
use std::net::IpAddr;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    Loopback,
    /// A network interface with hardware behind it.
    Physical,
    /// A bridge, veth pair, tunnel or the like.
    Virtual,
    /// An InfiniBand or RoCE adapter, under its verbs name. It carries no TCP.
    Rdma,
}

/// An address of a device, and how many of its leading bits name the subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subnet {
    pub address: IpAddr,
    pub prefix: u8,
}

impl Subnet {
    pub fn contains(&self, other: IpAddr) -> bool {
        let shared = match (self.address, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(own), IpAddr::V6(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        shared >= self.prefix.into()
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    pub name: String,
    pub kind: DeviceKind,
    pub numa_node: Option<u32>,
    /// The distance from the NUMA node of the thread that listed it is 10 for the same node, and more
    /// for another. It is `None` where the device has no node, or the thread may run on several.
    pub distance: Option<u32>,
    /// The speed in megabits a second, where the driver tells it.
    pub speed: Option<u32>,
    /// Link-local addresses are left out, since they mean nothing to another host.
    pub addresses: Vec<Subnet>,
}

impl std::fmt::Display for Device {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} ({}", self.name, format!("{:?}", self.kind).to_lowercase())?;
        if let Some(speed) = self.speed {
            write!(out, ", {speed} Mb/s")?;
        }
        if let Some(node) = self.numa_node {
            write!(out, ", NUMA node {node}")?;
        }
        out.write_str(")")
    }
}

/// The number that a sysfs file starts with. Unknown ones are written as -1.
fn number(file: &Path) -> Option<u32> {
    std::fs::read_to_string(file).ok()?.split_whitespace().next()?.parse().ok()
}

/// The interfaces that are up and have an address, and the RDMA adapters.
pub fn list() -> Result<Vec<Device>> {
    let _stdio = super::stdio::guard();
    let interfaces = if_addrs::get_if_addrs()
        .map_err(|error| super::refused("list the network devices")(super::errno_of(&error)))?;
    let home = numa::home_node();
    let distance_to = |node: Option<u32>| numa::distance(home?, node?);
    let mut devices: Vec<Device> = Vec::new();
    for interface in interfaces {
        if interface.is_link_local() || !(interface.is_oper_up() || interface.is_loopback()) {
            continue;
        }
        let prefix = match &interface.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        };
        let subnet = Subnet { address: interface.ip(), prefix };
        // An alias such as eth0:1 is another address of eth0.
        let name = interface.name.split(':').next().unwrap_or_default();
        if let Some(known) = devices.iter_mut().find(|known| known.name == name) {
            known.addresses.push(subnet);
            continue;
        }
        let folder = Path::new("/sys/class/net").join(name);
        let kind = match folder.join("device").exists() {
            _ if interface.is_loopback() => DeviceKind::Loopback,
            true => DeviceKind::Physical,
            false => DeviceKind::Virtual,
        };
        let numa_node = number(&folder.join("device/numa_node"));
        devices.push(Device {
            name: name.into(),
            kind,
            numa_node,
            distance: distance_to(numa_node),
            speed: number(&folder.join("speed")),
            addresses: vec![subnet],
        });
    }
    for folder in std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten() {
        let numa_node = number(&folder.path().join("device/numa_node"));
        devices.push(Device {
            name: folder.file_name().to_string_lossy().into_owned(),
            kind: DeviceKind::Rdma,
            numa_node,
            distance: distance_to(numa_node),
            speed: number(&folder.path().join("ports/1/rate")).map(|gigabits| gigabits * 1000),
            addresses: Vec::new(),
        });
    }
    Ok(devices)
}
