//! The memory domain: regions that belong to no single worker.

use super::context::Context;
use super::endpoints::is_own;
use super::regions::{RegionId, open};
use super::service::Service;
use super::settings::Settings;
use super::wait_set::WaitSet;
use super::worker::Worker;
use crate::base::{Error, PeerId, Result, Rights};
use crate::memory::Area;
use crate::memory::cuda::{Cuda, MemoryKind};
use crate::protocol::rma::RemoteId;
use crate::sys::host;
use crate::sys::poller::Poller;
use crate::wire::address::WorkerId;
use crate::wire::packed_rkey::PackedRkey;
use std::ptr::NonNull;
use std::sync::OnceLock;

/// Exposes regions for all the workers of a process, as a UCP context does. Their keys open through
/// an endpoint to any of those workers, and outlast each of them. Any thread may call it.
///
/// Unlike an access to a worker's own region, an access to one of these wakes no worker.
pub struct MemoryDomain {
    id: WorkerId,
    /// The first region starts the service.
    service: OnceLock<Service>,
    cuda: Option<Cuda>,
    settings: Settings,
    process: u32,
}

impl MemoryDomain {
    /// Makes a domain, which takes no thread or descriptor until it has a region.
    pub fn new(context: &Context) -> Result<Self> {
        let (settings, process) = (context.settings.clone(), std::process::id());
        let (service, cuda) = (OnceLock::new(), settings.cuda());
        Ok(Self { id: host::random()?, service, cuda, settings, process })
    }

    fn expose(&self, area: Area, rights: Rights) -> Result<RegionId> {
        if self.service.get().is_none() {
            let nobody = WaitSet::new(Poller::new()?);
            let name = format!("process {}", self.process);
            drop(self.service.set(Service::start(&name, &self.settings, nobody)?));
        }
        self.service()?.expose(area, rights).map(RegionId)
    }

    fn service(&self) -> Result<&Service> {
        self.service.get().ok_or_else(|| Error::invalid("there is no region"))
    }

    /// Like [`Worker::register`].
    ///
    /// # Safety
    /// As for that function.
    pub unsafe fn register(
        &self,
        start: *mut u8,
        length: usize,
        rights: Rights,
    ) -> Result<RegionId> {
        // SAFETY: the memory outlasts the region, which alone holds the area.
        self.expose(unsafe { Area::anywhere(self.cuda.as_ref(), start, length) }?, rights)
    }

    /// Like [`Worker::allocate`].
    pub fn allocate(&self, length: usize, rights: Rights) -> Result<(RegionId, NonNull<u8>)> {
        let area = Area::allocate(length)?;
        let start = NonNull::new(area.start()).expect("a mapping is not null");
        Ok((self.expose(area, rights)?, start))
    }

    /// Like [`Worker::destroy_region`].
    ///
    /// # Safety
    /// No worker of this process is accessing it.
    pub unsafe fn destroy_region(&self, region: RegionId) -> Result<()> {
        self.service()?.withdraw(region.0).map(drop)
    }

    /// Like [`Worker::key`].
    pub fn key(&self, region: RegionId, rights: Rights) -> Result<Vec<u8>> {
        self.service()?.key(self.id, region.0, rights)
    }

    /// Opens for one of its workers a key of any memory domain, this one included.
    pub fn open_remote(&self, worker: &Worker, endpoint: PeerId, key: &[u8]) -> Result<RemoteId> {
        let key = PackedRkey::decode(key)?;
        worker.with(|engine| {
            let own = (is_own(engine, endpoint)? && key.owner == self.id).then(|| self.service());
            open(engine, endpoint, &key, own.transpose()?)
        })
    }

    /// Like [`Worker::has_cuda`].
    pub fn has_cuda(&self) -> bool {
        self.cuda.is_some()
    }

    /// Like [`Worker::memory_of`].
    pub fn memory_of(&self, pointer: *const u8) -> MemoryKind {
        self.cuda.as_ref().map_or(MemoryKind::Host, |cuda| cuda.memory_of(pointer))
    }

    /// Whether [`Self::progress`] has nothing to poll.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        !self.service.get().is_some_and(Service::is_warm)
    }

    /// Serves requests sooner than the helper thread would. Call it with each worker's progress.
    /// It returns whether a region may have changed.
    #[inline(always)]
    pub fn progress(&self) -> bool {
        self.service.get().is_some_and(Service::progress)
    }
}

impl Drop for MemoryDomain {
    fn drop(&mut self) {
        // A forked child has no helper thread, and must leave the memory to its parent.
        if std::process::id() != self.process {
            std::mem::forget((self.service.take(), self.cuda.take()));
        }
    }
}
