//! Decides whether a worker tries libfabric, and on which provider and domain.

use super::plugin::{self, text};
use super::table::Domain;
use crate::memory::cuda;
use crate::sys::device_list::DeviceList;
use crate::sys::locality::{Locality, Pci};
use crate::sys::{numa, stdio};
use crate::transport::{Options, TransportInfo};
use std::ffi::CStr;
use std::path::{Path, PathBuf};

pub const NAME: &str = "ofi";

/// The providers that are used unasked, since their networks have no good verbs.
const NATIVE: [&CStr; 3] = [c"cxi", c"efa", c"opx"];
const ANY_PROVIDER: u8 = u8::MAX;

fn entries(folder: &str) -> Vec<PathBuf> {
    let _stdio = stdio::guard();
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Gives the providers that a worker may use, with a bit for each of [`NATIVE`]. It reads only
/// sysfs, since libfabric is slow to start and is not to be loaded where it has no use.
pub fn providers(options: &Options) -> u8 {
    if options.list.names_ofi {
        return ANY_PROVIDER;
    }
    let driver = |device: &PathBuf| std::fs::read_link(device.join("device/driver")).ok();
    let drivers: Vec<_> = entries("/sys/class/infiniband").iter().filter_map(driver).collect();
    let has = |name| u8::from(drivers.iter().any(|driver| driver.ends_with(name)));
    u8::from(!entries("/sys/class/cxi").is_empty()) | has("efa") << 1 | has("hfi1") << 2
}

impl Domain {
    pub fn describe(&self) -> String {
        format!("{} on {}", text(&self.provider), text(&self.name))
    }

    fn is_native(&self) -> bool {
        NATIVE.iter().any(|name| name.to_bytes() == text(&self.provider).as_bytes())
    }

    /// The name by which `TAGWIRE_DEVICES` selects it. Some providers add the endpoint's type to
    /// their device's name, and shm has no device.
    fn device(&self) -> Option<&str> {
        let name = text(&self.name).trim_end_matches("-rdm").trim_end_matches("-dgram");
        (text(&self.provider) != "shm").then_some(name)
    }

    fn is_allowed(&self, list: &DeviceList) -> bool {
        let Some(name) = self.device().filter(|_| !list.is_all()) else { return true };
        list.allows_name(name)
            || list.select().is_ok_and(|all| all.iter().any(|it| it.name == name))
    }
}

/// Lists libfabric's domains, each with the reason why it cannot be used, if there is one.
fn survey(options: &Options) -> Result<Vec<(Domain, Option<String>)>, String> {
    let providers = providers(options);
    if providers == 0 {
        return Err("there is no Slingshot, EFA or Omni-Path adapter".into());
    }
    let (table, mut domains) = (plugin::table()?, Vec::new());
    if providers == ANY_PROVIDER {
        domains = table.domains(None)?;
        domains.sort_by_key(|domain| (!domain.is_native(), domain.device().is_none()));
    } else {
        for (_, name) in NATIVE.iter().enumerate().filter(|(bit, _)| providers >> bit & 1 != 0) {
            domains.extend(table.domains(Some(name))?);
        }
    }
    if domains.is_empty() {
        let filter = std::env::var("FI_PROVIDER").map(|it| format!(" with FI_PROVIDER={it}"));
        return Err(format!(
            "libfabric has no provider for this host{}",
            filter.unwrap_or_default()
        ));
    }
    let best = domains.iter().find(|domain| domain.is_allowed(&options.devices)).copied();
    let obstacle = |domain: &Domain| match best {
        Some(best) if domain.is_allowed(&options.devices) => {
            // A software provider's domains are different networks, so all ranks take the first.
            let is_equal =
                domain.provider == best.provider && (best.is_native() || domain.name == best.name);
            (!is_equal).then(|| format!("{} comes first", best.describe()))
        }
        _ => Some("TAGWIRE_DEVICES leaves it out".into()),
    };
    Ok(domains.iter().map(|domain| (*domain, obstacle(domain))).collect())
}

/// Whether this is an Omni-Path adapter that the provider opx will drive. Its verbs are the kernel's
/// emulation, and much slower.
pub fn claims(options: &Options, device: &str) -> bool {
    let driver =
        std::fs::read_link(Path::new("/sys/class/infiniband").join(device).join("device/driver"));
    let is_opx = |(domain, obstacle): &(Domain, Option<_>)| {
        obstacle.is_none() && text(&domain.provider) == "opx"
    };
    driver.is_ok_and(|driver| driver.ends_with("hfi1"))
        && options.list.allows(NAME)
        && survey(options).is_ok_and(|domains| domains.iter().any(is_opx))
}

/// Gives the rows of `tagwire info`, one for each domain.
pub fn rows(options: &Options) -> Vec<TransportInfo> {
    let surveyed = if options.list.allows(NAME) { survey(options) } else { Err(String::new()) };
    let row = |(domain, obstacle): (Domain, _)| TransportInfo {
        port: domain.device().filter(|_| domain.is_native()).map(String::from),
        ..TransportInfo::new(options, NAME, domain.describe(), || obstacle)
    };
    match surveyed {
        Ok(domains) => domains.into_iter().map(row).collect(),
        Err(why) => vec![TransportInfo::new(options, NAME, "no device", || Some(why))],
    }
}

/// Picks the domain nearest the worker's GPU, or else its CPU. Where several are equally near, a
/// host's ranks take different ones.
pub fn choose(options: &Options) -> Result<Domain, String> {
    let usable = survey(options)?.into_iter().filter(|(_, obstacle)| obstacle.is_none());
    let mut domains: Vec<_> = usable.map(|(domain, _)| domain).collect();
    if domains.is_empty() {
        return Err("TAGWIRE_DEVICES leaves out each of libfabric's domains".into());
    }
    let locality = Locality::find((!options.rdma.ignores_gpus).then(cuda::current_bus_id));
    let place = Pci { numa_node: numa::home_node(), ..Pci::default() };
    let distance = |domain: &Domain| {
        let address = Some(text(&domain.pci)).filter(|address| !address.is_empty());
        let pci = address.and_then(|it| Pci::at(&Path::new("/sys/bus/pci/devices").join(it)));
        pci.unwrap_or_default().distance(locality.gpu.as_ref().unwrap_or(&place))
    };
    let nearest = domains.iter().map(distance).min();
    domains.retain(|domain| Some(distance(domain)) == nearest);
    Ok(domains[locality.rank % domains.len()])
}
