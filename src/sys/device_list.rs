//! The network devices that a worker may use, as `TAGWIRE_DEVICES` lists them.

use super::devices::{self, Device, DeviceKind, Subnet};
use super::rdma::{self, Port};
use crate::base::{Error, ErrorKind, Result};
use std::ffi::CString;
use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

/// One entry of a list.
#[derive(Clone, Debug)]
pub enum Pattern {
    /// The name of a device or of an adapter's port, which may have the shell's wildcards.
    Name(CString),
    /// The addresses within a subnet, or a single address.
    Subnet(Subnet),
}

/// The devices to use and to avoid. The default allows every device.
#[derive(Clone, Debug, Default)]
pub struct DeviceList {
    /// If this is empty, all devices are wanted.
    pub wanted: Vec<Pattern>,
    pub excluded: Vec<Pattern>,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(word: &str) -> std::result::Result<Self, String> {
        let bad =
            || format!("{word:?} is no device or subnet; write one like eth0, ib* or 10.1.0.0/16");
        let bits = |address: IpAddr| if address.is_ipv4() { 32 } else { 128 };
        if let Some((address, prefix)) = word.split_once('/') {
            match (address.parse(), prefix.parse()) {
                (Ok(address), Ok(prefix)) if prefix <= bits(address) => {
                    Ok(Self::Subnet(Subnet { address, prefix }))
                }
                _ => Err(bad()),
            }
        } else if let Ok(address) = word.parse() {
            Ok(Self::Subnet(Subnet { address, prefix: bits(address) }))
        } else if word.is_empty() {
            Err(bad())
        } else {
            CString::new(word).map(Self::Name).map_err(|_| bad())
        }
    }
}

impl Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => out.write_str(&name.to_string_lossy()),
            Self::Subnet(Subnet { address, prefix }) => write!(out, "{address}/{prefix}"),
        }
    }
}

/// What a pattern can pick out: one address of an interface, one port of an adapter, or a device that
/// is known only by its name.
#[derive(Clone, Copy)]
enum Part<'a> {
    Address(&'a str, IpAddr),
    Port(&'a Port),
    Name(&'a str),
}

fn matches_name(pattern: &CString, name: &str) -> bool {
    CString::new(name).is_ok_and(|name| {
        // SAFETY: both strings end in a null byte, and outlive the call.
        unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), libc::FNM_CASEFOLD) == 0 }
    })
}

impl Pattern {
    fn matches(&self, part: Part) -> bool {
        match (self, part) {
            (Self::Name(name), Part::Address(device, _) | Part::Name(device)) => {
                matches_name(name, device)
            }
            (Self::Name(name), Part::Port(port)) => {
                matches_name(name, &port.device) || matches_name(name, &port.to_string())
            }
            (Self::Subnet(subnet), Part::Address(_, address)) => subnet.contains(address),
            (Self::Subnet(_), Part::Port(_) | Part::Name(_)) => false,
        }
    }
}

impl DeviceList {
    pub fn is_all(&self) -> bool {
        self.wanted.is_empty() && self.excluded.is_empty()
    }

    fn allows(&self, part: Part) -> bool {
        let is_in = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(part));
        (self.wanted.is_empty() || is_in(&self.wanted)) && !is_in(&self.excluded)
    }

    pub fn allows_port(&self, port: &Port) -> bool {
        self.allows(Part::Port(port))
    }

    pub fn allows_name(&self, device: &str) -> bool {
        self.allows(Part::Name(device))
    }

    /// Keeps the devices that the list allows, each with only the addresses that it allows.
    fn filter(&self, mut devices: Vec<Device>) -> Vec<Device> {
        devices.retain_mut(|Device { name, kind, addresses, .. }| {
            addresses.retain(|subnet| self.allows(Part::Address(name, subnet.address)));
            match kind {
                DeviceKind::Rdma => rdma::ports(name).iter().any(|port| self.allows_port(port)),
                _ => !addresses.is_empty(),
            }
        });
        devices
    }

    /// Lists this host's allowed devices. One list serves hosts whose devices differ, so an entry
    /// may match nothing, but a list that leaves no device at all is an error.
    pub fn select(&self) -> Result<Vec<Device>> {
        let all = devices::list()?;
        let chosen = self.filter(all.clone());
        if chosen.is_empty() && !self.is_all() {
            let describe = |Device { name, addresses, .. }: &Device| match addresses.first() {
                Some(subnet) => format!("{name} ({})", Pattern::Subnet(*subnet)),
                None => name.clone(),
            };
            let usable = all.iter().map(describe).collect::<Vec<_>>().join(", ");
            let message = format!(
                "the device list \"{self}\" (TAGWIRE_DEVICES) leaves no device that is up and has an address; the usable ones are {usable}"
            );
            return Err(Error::new(ErrorKind::InvalidSetting, message));
        }
        Ok(chosen)
    }

    /// The wanted entries that match nothing on this host.
    pub fn absent(&self) -> impl Iterator<Item = &Pattern> {
        self.wanted.iter().filter(|&pattern| {
            Self { wanted: vec![pattern.clone()], excluded: Vec::new() }.select().is_err()
        })
    }
}

impl Display for DeviceList {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let wanted = self.wanted.iter().map(Pattern::to_string);
        let entries: Vec<_> =
            wanted.chain(self.excluded.iter().map(|it| format!("^{it}"))).collect();
        out.write_str(&if entries.is_empty() { "all".into() } else { entries.join(",") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(words: &str) -> Vec<Pattern> {
        words.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    fn interface(name: &str, addresses: &[&str]) -> Device {
        let subnet = |address: &&str| Subnet { address: address.parse().unwrap(), prefix: 24 };
        let (kind, addresses) = (DeviceKind::Physical, addresses.iter().map(subnet).collect());
        Device { name: name.into(), kind, numa_node: None, distance: None, speed: None, addresses }
    }

    #[test]
    fn a_list_picks_devices_and_their_addresses() {
        let host = vec![
            interface("eth0", &["10.0.0.1", "fd00::1"]),
            interface("eth1", &["10.1.0.1"]),
            interface("ibP1s0", &["10.2.0.1"]),
        ];
        for (wanted, excluded, left) in [
            ("", "", "10.0.0.1 fd00::1 10.1.0.1 10.2.0.1"),
            ("eth1 ib7", "", "10.1.0.1"),
            ("eth", "", ""),
            ("ibp?s[0-3]", "", "10.2.0.1"),
            ("", "eth0 docker0", "10.1.0.1 10.2.0.1"),
            ("eth*", "eth1", "10.0.0.1 fd00::1"),
            ("10.0.0.0/15", "", "10.0.0.1 10.1.0.1"),
            ("fd00::/8 10.2.0.1", "", "fd00::1 10.2.0.1"),
            ("", "0.0.0.0/0", "fd00::1"),
        ] {
            let list = DeviceList { wanted: patterns(wanted), excluded: patterns(excluded) };
            let chosen = list.filter(host.clone());
            assert!(chosen.iter().all(|device| !device.addresses.is_empty()), "{list}");
            let subnets = chosen.iter().flat_map(|device| &device.addresses);
            let addresses: Vec<_> = subnets.map(|subnet| subnet.address.to_string()).collect();
            assert_eq!(addresses.join(" "), left, "{list}");
        }
    }
}
