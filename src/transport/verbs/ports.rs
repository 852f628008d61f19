//! Which ports a worker uses, and with which address and partition.

use super::hca;
use crate::base::{Error, ErrorKind, Result};
use crate::sys::device_list::DeviceList;
use crate::sys::devices::{self, Device, DeviceKind};
use crate::sys::rdma::{self, Gid, Port};
use crate::transport::{Options, RdmaOptions, TransportInfo};
use crate::wire::verbs::MOST_PORTS;
use std::cmp::Reverse;

/// Of ports that are equally good, a worker that names none uses so many.
const USUAL_PORTS: usize = 2;

#[derive(Clone)]
pub struct Place {
    pub port: Port,
    pub is_ethernet: bool,
    pub gid: Gid,
    pub partition_index: u16,
}

/// A port, and how it would be used or why it cannot be.
pub struct Survey {
    pub device: Device,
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
    let partition_index = options.partition_key.map_or(Ok(0), |key| {
        port.partition_index(key)
            .ok_or_else(|| unfit(format!("TAGWIRE_PKEY is {key:#x}, and it is not a member")))
    })?;
    Ok(Place { port: port.clone(), is_ethernet, gid, partition_index })
}

/// Lists every port, with the fastest and then the nearest first.
pub fn survey(allowed: &DeviceList, options: &RdmaOptions) -> Result<Vec<Survey>> {
    let mut devices = devices::list()?;
    devices.retain(|device| device.kind == DeviceKind::Rdma);
    devices.sort_by_key(|device| (rank(device), device.name.clone()));
    let ports =
        devices.iter().flat_map(|it| rdma::ports(&it.name).into_iter().map(move |port| (it, port)));
    let survey = |(device, port): (&Device, Port)| {
        let place = match allowed.allows_port(&port) {
            true => place_of(&port, options),
            false => Err(Error::new(ErrorKind::Unreachable, "TAGWIRE_DEVICES leaves it out")),
        };
        Survey { device: device.clone(), port, place }
    };
    Ok(ports.map(survey).collect())
}

/// Gives the rows of `tagwire info`, one for each port.
pub fn rows(options: &Options) -> Vec<TransportInfo> {
    let surveys = survey(&options.devices, &options.rdma).unwrap_or_default();
    if surveys.is_empty() {
        let obstacle = || Some("there is no RDMA adapter".into());
        return vec![TransportInfo::new(options, "verbs", "no device", obstacle)];
    }
    let row = |Survey { device, port, place }| {
        let obstacle = || place.err().map(|error| error.to_string());
        let name = format!("port {} of {device}", port.number);
        let row = TransportInfo::new(options, "verbs", name, obstacle);
        TransportInfo { port: Some(port.to_string()), ..row }
    };
    surveys.into_iter().map(row).collect()
}

fn rank(device: &Device) -> (Reverse<Option<u32>>, u32) {
    (Reverse(device.speed), device.distance.unwrap_or(u32::MAX))
}

/// Picks the ports that a worker uses. It fails where a site's setting suits no port.
pub fn choose(surveys: &[Survey], are_named: bool) -> Result<Vec<Place>> {
    let mut usable =
        surveys.iter().filter_map(|it| Some((rank(&it.device), it.place.clone().ok()?))).peekable();
    let Some(&(best, _)) = usable.peek() else {
        let unfit = surveys.iter().find_map(|Survey { port, place, .. }| {
            let error = place.clone().err().filter(|it| it.kind() == ErrorKind::InvalidSetting)?;
            Some(error.within(port))
        });
        return unfit.map_or(Ok(Vec::new()), Err);
    };
    let chosen = usable.filter(|(rank, _)| are_named || *rank == best).map(|it| it.1);
    Ok(chosen.take(if are_named { MOST_PORTS } else { USUAL_PORTS }).collect())
}
