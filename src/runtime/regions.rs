//! A worker's own regions, their keys, and the keys of others.

use super::endpoints::is_own;
use super::engine::Engine;
use super::service::Service;
use super::worker::Worker;
use crate::base::{Error, Handle, PeerId, Result, Rights};
use crate::endpoint::Linux;
use crate::memory::cuda::Cuda;
use crate::memory::{Area, Region};
use crate::protocol::rma::{RemoteId, RemoteInfo, Target};
use crate::sys::clock::{self, MICROSECOND};
use crate::wire::packed_rkey::PackedRkey;
use crate::wire::rma::RegionRkey;
use std::ptr::NonNull;

/// Memory that a worker exposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionId(pub(super) Handle);

impl RegionId {
    /// Returns a number for the region, which is never zero.
    pub fn bits(self) -> u64 {
        self.0.bits()
    }

    pub fn from_bits(bits: u64) -> Option<Self> {
        Handle::from_bits(bits).map(Self)
    }
}

/// Opens a decoded key. `own` is the key's service, where the endpoint is the worker itself.
pub(super) fn open(
    engine: &mut Engine,
    endpoint: PeerId,
    key: &PackedRkey,
    own: Option<&Service>,
) -> Result<RemoteId> {
    if let Some(service) = own.filter(|_| !key.is_device) {
        let own = service.target().resolve(RegionRkey(key.rkey))?.share();
        return engine.open_remote(endpoint, endpoint, key, Some(own));
    }
    let service = engine.endpoints().add(key.service.clone())?;
    engine.open_remote(endpoint, service, key, None)
}

/// The first region starts a thread, which serves peers while the worker's own are away.
impl Worker {
    fn expose(&self, area: Area, rights: Rights) -> Result<RegionId> {
        if !Rights::ALL.contains(rights) {
            return Err(Error::invalid(format_args!("the rights have unknown bits: {rights:?}")));
        }
        self.with(|engine| {
            if self.service.get().is_none() {
                let name = engine.transports.address().identity.name();
                let service = Service::start(&name, &self.settings, self.wait_set.clone())?;
                self.service.get_or_init(|| service);
            }
            let run = area.run();
            let region = self.service()?.expose(area, rights)?;
            if let Some(run) = run {
                engine.transports.set_pinned(run.range(), true);
            }
            Ok(RegionId(region))
        })
    }

    fn service(&self) -> Result<&Service> {
        self.service.get().ok_or_else(|| Error::invalid("the worker has no region"))
    }

    /// Runs `work` on the service's regions. The worker is locked too, which keeps out its accesses to itself.
    fn with_target<R>(&self, work: impl FnOnce(&mut Target<Linux>) -> Result<R>) -> Result<R> {
        self.with(|_| work(&mut self.service()?.target()))
    }

    /// Runs `work` while neither this worker nor its service touches any of its regions.
    pub(crate) fn with_regions_still<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        self.inspect(|_| {
            let _target = self.service()?.target();
            Ok(work())
        })?
    }

    /// Exposes the caller's memory, on the host or on a device.
    ///
    /// # Safety
    /// Until the region or the worker is destroyed, the memory stays valid, and is writable unless
    /// the only right is to read. Other threads and processes may change it at any time.
    pub unsafe fn register(
        &self,
        start: *mut u8,
        length: usize,
        rights: Rights,
    ) -> Result<RegionId> {
        // SAFETY: the memory outlasts the region, which alone holds the area.
        self.expose(unsafe { Area::anywhere(self.cuda.as_ref(), start, length) }?, rights)
    }

    /// Exposes new, zeroed memory that local peers map. It lasts as long as the region, and takes a descriptor.
    pub fn allocate(&self, length: usize, rights: Rights) -> Result<(RegionId, NonNull<u8>)> {
        let area = Area::allocate(length)?;
        let start = NonNull::new(area.start()).expect("a mapping is not null");
        Ok((self.expose(area, rights)?, start))
    }

    /// Makes a region whose offsets are addresses, and which holds only the ranges attached to it.
    pub fn create_sparse(&self, rights: Rights) -> Result<RegionId> {
        self.expose(Area::sparse(self.cuda.as_ref().is_some_and(Cuda::has_started))?, rights)
    }

    /// Adds a range to a sparse region. Device memory takes a region that was made after CUDA started.
    ///
    /// # Safety
    /// As for [`Self::register`], or until it is detached.
    pub unsafe fn attach(&self, region: RegionId, start: *mut u8, length: usize) -> Result<()> {
        let site =
            self.cuda.as_ref().filter(|_| length > 0).map(|cuda| cuda.site(start)).transpose()?;
        // SAFETY: the range stays valid until it is detached or the region is destroyed.
        self.with_target(|target| unsafe {
            target.region(region.0)?.attach(start as usize, length, site.flatten())
        })
    }

    /// Takes out the range that begins at `start`. Afterwards no peer touches it.
    pub fn detach(&self, region: RegionId, start: *mut u8) -> Result<()> {
        self.with_target(|target| {
            let range = target.region(region.0)?.detach(start as usize)?;
            target.end_jobs(region.0, range);
            Ok(())
        })
    }

    /// Afterwards no peer touches the memory. One that is stopped in mid-copy holds this up.
    pub fn destroy_region(&self, region: RegionId) -> Result<()> {
        self.with(|engine| {
            let area = self.service()?.withdraw(region.0)?;
            let start = area.start() as u64;
            engine.transports.set_pinned(start..start + area.length() as u64, false);
            Ok(())
        })
    }

    /// Packs the rkey that a peer needs for these of the region's rights. It holds a secret.
    pub fn key(&self, region: RegionId, rights: Rights) -> Result<Vec<u8>> {
        self.with(|it| self.service()?.key(it.transports.address().identity.id, region.0, rights))
    }

    /// Opens a key that the endpoint's worker made. The connection is made on first use.
    pub fn open_remote(&self, endpoint: PeerId, key: &[u8]) -> Result<RemoteId> {
        let key = PackedRkey::decode(key)?;
        self.with(|engine| {
            let is_own = is_own(engine, endpoint)?;
            if engine.worker_id(endpoint)? != key.owner {
                return Err(Error::invalid(
                    "the key was made by another worker than the endpoint's",
                ));
            }
            open(engine, endpoint, &key, is_own.then(|| self.service()).transpose()?)
        })
    }

    /// Gives up an opened key. Its accesses go on.
    pub fn close_remote(&self, remote: RemoteId) -> Result<()> {
        self.with(|engine| engine.close_remote(remote))
    }

    /// Returns what an opened key says of its region.
    pub fn remote_info(&self, remote: RemoteId) -> Result<RemoteInfo> {
        self.with(|engine| engine.remote_info(remote))
    }

    /// Where loads and stores reach the region until it is closed, if they do. The first call for a
    /// local peer's region waits up to `timeout` nanoseconds for an answer, and `None` is for none.
    pub fn remote_pointer(&self, remote: RemoteId, timeout: u64) -> Result<Option<*mut u8>> {
        self.with(|engine| engine.attach(remote))?;
        self.find_within(timeout, || self.inspect(|engine| mapped_start(engine, remote))?)
    }

    /// Like [`Self::remote_pointer`], and runs no callback or handler while it waits. The answer
    /// needs nothing of the owner but its helper thread.
    pub fn map_remote(&self, remote: RemoteId, timeout: u64) -> Result<Option<*mut u8>> {
        const PAUSE: u64 = 50 * MICROSECOND;
        let began = clock::now();
        self.with(|engine| engine.attach(remote))?;
        loop {
            let found = self.with(|engine| {
                engine.transports.hurry();
                engine.progress();
                mapped_start(engine, remote)
            })?;
            if found.is_some() || clock::now() - began >= timeout {
                return Ok(found);
            }
            clock::sleep(PAUSE);
        }
    }
}

/// Returns `None` until the owner has answered, and null if the region cannot be mapped.
fn mapped_start(engine: &mut Engine, remote: RemoteId) -> Result<Option<*mut u8>> {
    Ok(engine.mapping(remote)?.map(|area| area.map_or(std::ptr::null_mut(), Area::start)))
}
