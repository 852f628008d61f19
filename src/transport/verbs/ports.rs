//! Which ports a worker uses, and with which address and partition.

use super::hca;
use crate::base::{Error, ErrorKind, Result};
use crate::sys::devices::{self, Device, DeviceKind};
use crate::sys::locality::{Locality, Pci};
use crate::sys::rdma::{self, Gid, Port};
use crate::transport::{Options, RdmaOptions, TransportInfo, ofi};
use crate::wire::verbs::MOST_PORTS;
use std::cmp::Reverse;

/// Of ports that are equally good, a worker that names none uses so many.
const USUAL_PORTS: usize = 2;

/// Sites commonly make this class lossless on RoCE v2: DSCP 26, with congestion marks allowed.
const USUAL_TRAFFIC_CLASS: u8 = 106;

#[derive(Clone)]
pub struct Place {
    pub port: Port,
    pub is_ethernet: bool,
    pub gid: Gid,
    pub partition_index: u16,
    pub traffic_class: u8,
}

/// A port, and how it would be used or why it cannot be.
pub struct Survey {
    pub device: Device,
    pub pci: Pci,
    pub port: Port,
    pub place: Result<Place>,
}

fn place_of(port: &Port, options: &RdmaOptions) -> Result<Place> {
    let unusable = |why: &str| Error::new(ErrorKind::Unreachable, why);
    let unfit = |why: String| Error::new(ErrorKind::InvalidSetting, why);
    port.obstacle().map_or(Ok(()), |why| Err(unusable(&why)))?;
    hca::table().map_err(unusable)?;
    let is_ethernet = port.is_ethernet();
    // On Ethernet, the best address is the one that most switches and routers carry.
    let merit = |gid: &Gid| {
        let is_mapped = gid.value.to_ipv4_mapped().is_some();
        (gid.is_routable, is_mapped, !gid.value.is_unicast_link_local(), Reverse(gid.index))
    };
    let last = if is_ethernet { u8::MAX } else { 0 };
    let gid = match options.gid_index {
        Some(index) => port
            .gid(index)
            .ok_or_else(|| unfit(format!("TAGWIRE_GID_INDEX is {index}, and it has no such GID"))),
        None => ((0..=last).filter_map(|index| port.gid(index)).max_by_key(merit))
            .ok_or_else(|| unusable("it has no GID in this network namespace")),
    }?;
    let partition_index = match (port.partition_index(options.partition_key), options.partition_key)
    {
        (None, Some(key)) => {
            Err(unfit(format!("TAGWIRE_PKEY is {key:#x}, and it is not a member")))
        }
        (index, _) => Ok(index.unwrap_or(0)),
    }?;
    let usual = || {
        (is_ethernet && gid.is_routable)
            .then(|| port.traffic_class().unwrap_or(USUAL_TRAFFIC_CLASS))
    };
    let traffic_class = options.traffic_class.or_else(usual).unwrap_or(0);
    Ok(Place { port: port.clone(), is_ethernet, gid, partition_index, traffic_class })
}

/// Lists every port, with the fastest and then the nearest first.
pub fn survey(options: &Options) -> Result<Vec<Survey>> {
    let mut devices = devices::list()?;
    devices.retain(|device| device.kind == DeviceKind::Rdma);
    devices.sort_by_key(|device| (rank(device), device.name.clone()));
    let ports =
        devices.iter().flat_map(|it| rdma::ports(&it.name).into_iter().map(move |port| (it, port)));
    let survey = |(device, port): (&Device, Port)| {
        let place = match options.devices.allows_port(&port) {
            true if ofi::claims(options, &port.device) => {
                Err(Error::new(ErrorKind::Unreachable, "libfabric's opx drives it"))
            }
            true => place_of(&port, &options.rdma),
            false => Err(Error::new(ErrorKind::Unreachable, "TAGWIRE_DEVICES leaves it out")),
        };
        Survey { device: device.clone(), pci: port.pci().unwrap_or_default(), port, place }
    };
    Ok(ports.map(survey).collect())
}

/// Gives the rows of `tagwire info`, one for each port.
pub fn rows(options: &Options, probe: fn(&Place) -> Result<()>) -> Vec<TransportInfo> {
    let surveys = survey(options).unwrap_or_default();
    if surveys.is_empty() {
        let obstacle = || Some("there is no RDMA adapter".into());
        return vec![TransportInfo::new(options, "verbs", "no device", obstacle)];
    }
    let row = |Survey { device, port, place, .. }| {
        let obstacle = || place.and_then(|place| probe(&place)).err().map(|it| it.to_string());
        let name = format!("port {} of {device}", port.number);
        let row = TransportInfo::new(options, "verbs", name, obstacle);
        TransportInfo { port: Some(port.to_string()), ..row }
    };
    surveys.into_iter().map(row).collect()
}

fn rank(device: &Device) -> (Reverse<Option<u32>>, u32) {
    (Reverse(device.speed), device.distance.unwrap_or(u32::MAX))
}

/// Whether any of the ports is likely to reach any port of another host, so that ranks may differ.
/// Hosts with GPUs have a subnet for each RoCE port, and routes between them.
fn are_one_fabric(places: &[&Place], has_gpus: bool) -> bool {
    let subnet = |place: &&Place| {
        (place.gid.value.to_bits() >> if place.is_ethernet { 8 } else { 64 }, place.port.manager())
    };
    let are_routed = has_gpus && places.iter().all(|place| place.is_ethernet);
    are_routed || places.iter().all(|place| subnet(place) == subnet(&places[0]))
}

/// Picks the ports that a worker uses: of the fastest, those nearest its GPU and then its CPU. Where
/// many are equally good, a host's ranks take different ones. It fails where a site's setting suits no port.
pub fn choose(
    surveys: &[Survey],
    are_named: bool,
    locality: impl FnOnce() -> Locality,
) -> Result<Vec<Place>> {
    let mut usable: Vec<_> =
        surveys.iter().filter_map(|it| Some((it, it.place.as_ref().ok()?))).collect();
    let Some(&(first, _)) = usable.first() else {
        let unfit = surveys.iter().find_map(|Survey { port, place, .. }| {
            let error = place.clone().err().filter(|it| it.kind() == ErrorKind::InvalidSetting)?;
            Some(error.within(port))
        });
        return unfit.map_or(Ok(Vec::new()), Err);
    };
    if are_named || usable.len() == 1 {
        return Ok(usable.iter().take(MOST_PORTS).map(|it| it.1.clone()).collect());
    }
    usable.retain(|it| it.0.device.speed == first.device.speed);
    let (places, locality): (Vec<_>, _) = (usable.iter().map(|it| it.1).collect(), locality());
    let Locality { rank: own, ranks, gpu, .. } =
        if are_one_fabric(&places, locality.has_gpus) { locality } else { Locality::default() };
    let distance = |it: &Survey| (gpu.as_ref().map(|gpu| gpu.distance(&it.pci)), rank(&it.device));
    let nearest = usable.iter().map(|it| distance(it.0)).min();
    usable.retain(|it| Some(distance(it.0)) == nearest);
    let ties = usable.len();
    let count = if ties > USUAL_PORTS && ranks >= ties { 1 } else { USUAL_PORTS.min(ties) };
    // Launchers may deal ranks to the sockets in turn, so each round starts one port further on.
    let start = if ties > count { own * count + own * count / ties } else { 0 };
    Ok((start..start + count).map(|at| usable[at % ties].1.clone()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::Ipv6Addr;

    /// Each of four switches has two cards and two GPUs, and each card and GPU a bridge in common.
    fn pci(index: usize, device: &str) -> Pci {
        let path = format!("pci{0}/root{0}/switch/bridge{index}/{device}", index / 2).into();
        Pci { path, numa_node: None }
    }

    fn chosen(subnets: u16, distances: [u32; 2], locality: Locality) -> Vec<u8> {
        let survey = |index: usize| {
            let port = Port { device: "mlx5".into(), number: index as u8, folder: "".into() };
            let value = Ipv6Addr::new(0xfe80, 0, 0, index as u16 % subnets, 0, 0, 0, index as u16);
            let gid = Gid { index: 0, value, is_routable: false };
            let place = Ok(Place {
                port: port.clone(),
                is_ethernet: false,
                gid,
                partition_index: 0,
                traffic_class: 0,
            });
            let device = Device {
                name: port.device.clone(),
                kind: DeviceKind::Rdma,
                numa_node: None,
                distance: Some(distances[index / 4]),
                speed: Some(400_000),
                addresses: Vec::new(),
            };
            Survey { device, pci: pci(index, "card"), port, place }
        };
        let surveys: Vec<_> = (0..8).map(survey).collect();
        choose(&surveys, false, || locality).unwrap().iter().map(|it| it.port.number).collect()
    }

    #[test]
    fn a_rank_takes_the_port_nearest_its_gpu_wherever_it_runs() {
        for rank in 0..8 {
            let locality =
                Locality { rank, ranks: 8, has_gpus: true, gpu: Some(pci(7 - rank, "gpu")) };
            assert_eq!(chosen(1, [10, 20], locality), [7 - rank as u8]);
        }
    }

    #[test]
    fn the_ranks_of_a_socket_spread_over_its_ports() {
        for own in [[0, 1, 2, 3], [0, 2, 4, 6], [1, 3, 5, 7]] {
            let ports =
                |rank| chosen(1, [20, 10], Locality { rank, ranks: 8, ..Locality::default() });
            let mut all: Vec<_> = own.into_iter().flat_map(ports).collect();
            all.sort();
            assert_eq!(all, [4, 5, 6, 7]);
        }
        assert_eq!(
            chosen(1, [10, 10], Locality { rank: 1, ranks: 2, ..Locality::default() }),
            [2, 3]
        );
    }

    #[test]
    fn on_separate_fabrics_all_ranks_take_the_same_ports() {
        let locality = Locality { rank: 5, ranks: 8, has_gpus: true, gpu: Some(pci(5, "gpu")) };
        assert_eq!(chosen(2, [10, 10], locality), [0, 1]);
    }
}
