//! The ports of RDMA adapters, as sysfs tells of them.

use super::locality::Pci;
use std::net::Ipv6Addr;
use std::path::PathBuf;

const ROOT: &str = "/sys/class/infiniband";

#[derive(Clone, Debug)]
pub struct Port {
    pub device: String,
    pub number: u8,
    pub folder: PathBuf,
}

/// One of a port's addresses.
#[derive(Clone, Copy, Debug)]
pub struct Gid {
    pub index: u8,
    pub value: Ipv6Addr,
    /// Whether it is for RoCE v2, which routers pass on.
    pub is_routable: bool,
}

impl std::fmt::Display for Port {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{}", self.device, self.number)
    }
}

pub fn ports(device: &str) -> Vec<Port> {
    let _stdio = super::stdio::guard();
    let folders = std::fs::read_dir(PathBuf::from(ROOT).join(device).join("ports"));
    let port = |folder: std::fs::DirEntry| {
        let number = folder.file_name().to_str()?.parse().ok()?;
        Some(Port { device: device.into(), number, folder: folder.path() })
    };
    let mut ports: Vec<_> = folders.into_iter().flatten().flatten().filter_map(port).collect();
    ports.sort_by_key(|port| port.number);
    ports
}

impl Port {
    fn read(&self, file: &str) -> String {
        super::stdio::read_text(self.folder.join(file)).unwrap_or_default().trim().into()
    }

    /// Why it cannot carry reliable connections now, if it cannot.
    pub fn obstacle(&self) -> Option<String> {
        let (kind, state) = (self.read("../../node_type"), self.read("state"));
        if !kind.starts_with("1:") {
            Some(format!("it is neither InfiniBand nor RoCE (its type is {kind})"))
        } else {
            (!state.starts_with("4:")).then(|| format!("it is not active (its state is {state})"))
        }
    }

    pub fn pci(&self) -> Option<Pci> {
        Pci::at(&self.folder.join("../../device"))
    }

    /// Names the subnet manager. Ports of one InfiniBand fabric have the same.
    pub fn manager(&self) -> String {
        self.read("sm_lid")
    }

    pub fn is_ethernet(&self) -> bool {
        self.read("link_layer") == "Ethernet"
    }

    /// Reads an entry of the GID table. It gives `None` where that is empty, or another network
    /// namespace's.
    pub fn gid(&self, index: u8) -> Option<Gid> {
        let value: Ipv6Addr = self.read(&format!("gids/{index}")).parse().ok()?;
        let is_routable = || self.read(&format!("gid_attrs/types/{index}")).ends_with("v2");
        (value.to_bits() as u64 != 0).then(|| Gid { index, value, is_routable: is_routable() })
    }

    /// The traffic class that the site has set for all of the port's traffic, with NVIDIA's driver.
    pub fn traffic_class(&self) -> Option<u8> {
        let text = self.read(&format!("../../tc/{}/traffic_class", self.number));
        text.lines().find_map(|line| line.strip_prefix("Global tclass=")?.trim().parse().ok())
    }

    /// The index of a P_Key in the port's table. An entry with full membership is preferred. Without
    /// a key it is the first such entry, since two limited members cannot talk.
    pub fn partition_index(&self, key: Option<u16>) -> Option<u16> {
        const FULL_MEMBER: u16 = 0x8000;
        let read = |index: u16| {
            let text = self.read(&format!("pkeys/{index}"));
            u16::from_str_radix(text.strip_prefix("0x")?, 16).ok()
        };
        let table: Vec<_> = (0..).map_while(read).collect();
        let Some(key) = key else {
            return table.iter().position(|&entry| entry > FULL_MEMBER).map(|index| index as u16);
        };
        let find = |wanted| table.iter().position(|&entry| entry == wanted);
        find(key | FULL_MEMBER).or_else(|| find(key & !FULL_MEMBER)).map(|index| index as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_files<T>(files: &[(&str, &str)], look: impl FnOnce(Port) -> T) -> T {
        let device = tempfile::tempdir().unwrap();
        let folder = device.path().join("ports/1");
        for (name, text) in files {
            std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            std::fs::write(folder.join(name), text).unwrap();
        }
        look(Port { device: "mlx5_0".into(), number: 1, folder })
    }

    #[test]
    fn the_default_partition_is_the_first_with_full_membership() {
        let table = [("pkeys/0", "0x7fff\n"), ("pkeys/1", "0x8000\n"), ("pkeys/2", "0x8005\n")];
        let keys = [None, Some(0x7fff), Some(5), Some(6)];
        let found = with_files(&table, |port| keys.map(|key| port.partition_index(key)));
        assert_eq!(found, [Some(2), Some(0), Some(2), None]);
    }

    #[test]
    fn a_sites_traffic_class_is_read() {
        let read = |text| {
            with_files(&[("state", ""), ("../../tc/1/traffic_class", text)], |it| {
                it.traffic_class()
            })
        };
        assert_eq!([read("Global tclass=160\n"), read("")], [Some(160), None]);
    }
}
