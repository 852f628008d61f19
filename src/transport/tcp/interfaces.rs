//! Where a worker listens, and the order in which it tries a peer's addresses.

use crate::base::{Error, ErrorKind, Result};
use crate::sys::devices::{self, Device, DeviceKind, Subnet};
use crate::sys::{refused, stdio, tcp};
use crate::transport::{Options, TransportInfo};
use crate::wire::address::Address;
use crate::wire::entries::{MOST_TCP_ENTRIES, TcpEntry};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

/// One way to dial a peer.
pub struct Attempt {
    pub to: SocketAddr,
    /// A worker that is confined to some devices dials from this address, on this device.
    from: Option<(IpAddr, String)>,
}

impl Attempt {
    pub fn unconfined(to: SocketAddr) -> Self {
        Self { to, from: None }
    }

    pub fn dial(&self) -> rustix::io::Result<OwnedFd> {
        tcp::dial(self.to, self.from.as_ref().map(|(address, device)| (*address, &device[..])))
    }
}

/// A way to a peer for one of its connection's lanes.
pub struct Route {
    pub attempt: Attempt,
    /// Whether both of its devices are as fast as those of the first lane.
    pub is_striped: bool,
}

/// How good an attempt is. The fields are in order of weight, and greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_loopback: bool,
    is_on_link: bool,
    merit: u32,
    nearness: Option<Reverse<u32>>,
    is_ipv4: bool,
    /// Of its equally fast devices, a peer lists the nearest first.
    listed: Reverse<usize>,
}

#[derive(Clone, Default)]
pub struct Interfaces {
    devices: Vec<Device>,
    /// Whether there is a device list, so that no other device may be used.
    confined: bool,
}

fn listen_in(
    address: IpAddr,
    ports: &RangeInclusive<u16>,
) -> rustix::io::Result<(OwnedFd, SocketAddr)> {
    let mut tries = ports.clone().map(|port| tcp::listen(SocketAddr::new(address, port)));
    tries.find(|tried| !matches!(tried, Err(Errno::ADDRINUSE))).unwrap_or(Err(Errno::ADDRINUSE))
}

/// Gives the rows of `tagwire info`, one for each interface.
pub fn survey(options: &Options) -> Vec<TransportInfo> {
    let (chosen, found) = match options.devices.select().and_then(|it| Ok((it, devices::list()?))) {
        Ok(lists) => lists,
        Err(error) => {
            let row = TransportInfo::new(options, "tcp", "no device", || None);
            return vec![TransportInfo { unusable: Some(error.to_string()), ..row }];
        }
    };
    let row = |device: &Device| {
        let is_left_out = chosen.iter().all(|other| other.name != device.name);
        let obstacle = || is_left_out.then(|| "TAGWIRE_DEVICES leaves it out".into());
        let row = TransportInfo::new(options, "tcp", device, obstacle);
        TransportInfo { port: Some(device.name.clone()), ..row }
    };
    found.iter().filter(|device| device.kind != DeviceKind::Rdma).map(row).collect()
}

impl Interfaces {
    /// Listens on each address of each device, the best first.
    pub fn open(options: &Options) -> Result<(Self, Vec<(OwnedFd, TcpEntry)>)> {
        let mut devices = options.devices.select()?;
        let confined = !options.devices.is_all();
        devices.sort_by_key(|device| {
            Reverse((device.kind == DeviceKind::Loopback, merit(device), nearness(device)))
        });
        let mut listeners = Vec::new();
        for device in &devices {
            for subnet in device.addresses.iter().take(MOST_TCP_ENTRIES - listeners.len()) {
                match listen_in(subnet.address, &options.ports) {
                    Ok((socket, address)) => {
                        if confined {
                            tcp::confine(&socket, &device.name);
                        }
                        listeners.push((socket, TcpEntry::new(address, merit(device))))
                    }
                    // An IPv6 address cannot be used while it is checked for duplicates.
                    Err(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT) => {}
                    Err(Errno::ADDRINUSE) => {
                        let (first, last) = options.ports.clone().into_inner();
                        let message = format!(
                            "every port from {first} to {last} is taken on {}; each worker needs one, so widen TAGWIRE_TCP_PORTS",
                            subnet.address
                        );
                        return Err(Error::new(ErrorKind::Resource, message));
                    }
                    Err(errno) => return Err(refused("listen on a TCP port")(errno)),
                }
            }
        }
        Ok((Self { devices, confined }, listeners))
    }

    fn subnets(&self) -> impl Iterator<Item = (&Device, &Subnet)> {
        self.devices
            .iter()
            .flat_map(|device| device.addresses.iter().map(move |subnet| (device, subnet)))
    }

    fn leads_here(&self, to: IpAddr) -> bool {
        to.is_loopback() || self.subnets().any(|(_, subnet)| subnet.address == to)
    }

    /// Finds the subnet of this worker's that an address is on.
    fn on_link(&self, to: IpAddr) -> Option<(&Device, &Subnet)> {
        self.subnets().find(|(_, subnet)| subnet.contains(to))
    }

    /// Returns the way to dial a place, or `None` where none of this worker's devices will do.
    pub fn way_to(&self, place: SocketAddr) -> Option<Attempt> {
        if !self.confined {
            return Some(Attempt::unconfined(place));
        }
        let to = place.ip();
        // The device that the kernel routes through is best, and else the first that might do.
        let routed = || {
            let source = routed_source(to);
            let usable = self.subnets().filter(|(_, own)| {
                own.address.is_ipv4() == to.is_ipv4()
                    && !own.address.is_loopback()
                    && !to.is_loopback()
            });
            usable.min_by_key(|(_, own)| Some(own.address) != source)
        };
        let (device, subnet) = self.on_link(to).or_else(routed)?;
        let from = (!self.leads_here(to)).then(|| (subnet.address, device.name.clone()));
        Some(Attempt { to: place, from })
    }

    /// Gives the way of a connection's first lane, which goes from one address to another, and then
    /// one for each other device that is on a subnet of the peer's. The striped ones come first.
    pub fn routes(
        &self,
        own: &Address,
        peer: &Address,
        from: IpAddr,
        to: SocketAddr,
    ) -> Vec<Route> {
        let merit_of = |place: SocketAddr| {
            let mut entries = peer.entries::<TcpEntry>();
            entries.find(|entry| entry.socket_address().ip() == place.ip()).map(|it| it.merit.get())
        };
        let first = self.subnets().find(|(_, subnet)| subnet.address == from.to_canonical());
        let mut attempts = self.attempts(own, peer);
        let same = attempts.iter().position(|attempt| attempt.to.ip() == to.ip());
        let (Some((first, _)), Some(same)) = (first.filter(|_| !self.leads_here(to.ip())), same)
        else {
            return Vec::new();
        };
        let mut routes = vec![Route { attempt: attempts.remove(same), is_striped: true }];
        let mut used = vec![&first.name];
        for attempt in attempts.into_iter().rev() {
            if let Some((device, _)) =
                self.on_link(attempt.to.ip()).filter(|it| !used.contains(&&it.0.name))
            {
                used.push(&device.name);
                let is_striped =
                    merit(device) == merit(first) && merit_of(attempt.to) == merit_of(to);
                routes.push(Route { attempt, is_striped });
            }
        }
        routes.sort_by_key(|route| !route.is_striped);
        routes
    }

    /// Returns the ways to a peer, with the best last.
    pub fn attempts(&self, own: &Address, peer: &Address) -> Vec<Attempt> {
        let unknown = own.place.host == [0; 16] || peer.place.host == [0; 16];
        let same_stack =
            own.place.host == peer.place.host && own.place.network == peer.place.network;
        let mut ranked = Vec::new();
        for (listed, entry) in peer.entries::<TcpEntry>().take(MOST_TCP_ENTRIES).enumerate() {
            let to = entry.socket_address();
            // From elsewhere, an address that this host has too, like a container bridge's, leads here.
            if self.leads_here(to.ip()) && !same_stack && !unknown {
                continue;
            }
            let on_link = self.on_link(to.ip());
            let rank = Rank {
                is_loopback: same_stack && to.ip().is_loopback(),
                is_on_link: on_link.is_some(),
                merit: entry.merit.get(),
                nearness: on_link.and_then(|(device, _)| nearness(device)),
                is_ipv4: to.is_ipv4(),
                listed: Reverse(listed),
            };
            ranked.extend(self.way_to(to).map(|attempt| (rank, attempt)));
        }
        // Within one network stack, every other address leads to the same place as loopback.
        if ranked.iter().any(|(rank, _)| rank.is_loopback) {
            ranked.retain(|(rank, _)| rank.is_loopback);
        }
        // Confined to devices, a worker takes a router's way only where it has no direct one.
        if self.confined && ranked.iter().any(|(rank, _)| rank.is_on_link) {
            ranked.retain(|(rank, _)| rank.is_on_link);
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, attempt)| attempt).collect()
    }
}

/// Finds the address from which the kernel would send to a host. Connecting a UDP socket sends nothing.
fn routed_source(to: IpAddr) -> Option<IpAddr> {
    let _stdio = stdio::guard();
    let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None).ok()?;
    net::connect(&socket, &SocketAddr::new(to, 1)).ok()?;
    SocketAddr::try_from(net::getsockname(&socket).ok()?).ok().map(|own| own.ip())
}

/// This is greater for a nearer device, and least where the distance is unknown.
fn nearness(device: &Device) -> Option<Reverse<u32>> {
    device.distance.map(Reverse)
}

/// A virtual device's stated speed means nothing, so any hardware comes before it.
fn merit(device: &Device) -> u32 {
    if device.kind == DeviceKind::Physical {
        device.speed.unwrap_or(0).saturating_add(1)
    } else {
        0
    }
}
