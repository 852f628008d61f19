//! Data in a GPU's memory, and data that waits for a CUDA stream.
//!
//! Nothing here starts CUDA, and nothing that progress calls waits for a GPU: each copy is queued on
//! a stream of Tagwire's own, and an event tells when it is over.

mod driver;
mod gate;
mod imports;
mod library;
mod order;
mod sharing;
mod spread;
mod staged;
mod station;

pub use driver::lasting_id;
pub use gate::Gated;
pub use library::obstacle;
pub use sharing::Exporter;
pub use staged::DeviceData;
pub use station::await_copies;

use super::{Data, Layout, Piece, Strided};
use crate::base::{Blocks, Error, Result};
use crate::memory::Buffer;
use crate::sys::mutex::lock;
use driver::{Allocation, Context};
use spread::Spread;
use station::Station;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

/// The kind of memory that a pointer leads to.
///
/// cbindgen:rename-all=QualifiedScreamingSnakeCase
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The CUDA driver is asked, if there is one.
    #[default]
    Unknown = 0,
    /// Ordinary or pinned.
    Host = 1,
    Device = 2,
    Managed = 3,
}

/// What a caller says of its data beside the layout.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Placement {
    pub memory: MemoryKind,
    /// A `CUstream` whose work so far must be over before the data is touched.
    pub after: Option<*mut c_void>,
}

impl From<MemoryKind> for Placement {
    fn from(memory: MemoryKind) -> Self {
        Self { memory, after: None }
    }
}

/// One worker's use of the driver.
pub struct Cuda {
    stations: Mutex<Vec<Arc<Station>>>,
    /// Has a count for each event that is awaited.
    waits: Arc<()>,
    uses_ipc: bool,
}

/// An allocation on a device, and the station of its context.
#[derive(Clone)]
pub struct Site {
    station: Arc<Station>,
    allocation: Allocation,
    /// The contexts whose plain copies may still be using it after they have returned.
    unordered: Vec<Arc<Station>>,
}

impl Site {
    /// A part of a region. The blocks' offsets are addresses.
    pub(super) fn data(&self, blocks: Vec<Blocks>) -> Data {
        let length = blocks.iter().map(|blocks| blocks.bytes()).sum();
        let mut data = DeviceData::new(vec![self.clone()], Spread::of_blocks(blocks), length);
        // A peer keeps a region's export, and its later accesses would wait for no barrier.
        data.may_export &= data.barriers.iter().all(|barrier| barrier.is_last);
        data.into()
    }
}

impl Cuda {
    /// `None` where there is no driver.
    pub fn new(uses_ipc: bool) -> Option<Self> {
        let cuda = || Self { stations: Mutex::default(), waits: Arc::default(), uses_ipc };
        obstacle().is_none().then(cuda)
    }

    pub fn memory_of(&self, pointer: *const u8) -> MemoryKind {
        driver::memory_of(pointer as u64)
    }

    /// Whether a GPU has work whose end no descriptor will tell.
    pub fn is_waiting(&self) -> bool {
        Arc::strong_count(&self.waits) > 1
    }

    fn station(&self, context: Context) -> Result<Arc<Station>> {
        let mut stations = lock(&self.stations);
        // A context that was reset keeps its handle, and loses all that was made in it.
        stations.retain(|station| station.context != context || station.is_alive());
        if let Some(station) = stations.iter().find(|station| station.context == context) {
            return Ok(station.clone());
        }
        let station = Station::new(context, Arc::downgrade(&self.waits), self.uses_ipc)?;
        stations.push(station.clone());
        Ok(station)
    }

    /// `None` for host memory.
    fn find(&self, pointer: *const u8) -> Result<Option<Site>> {
        let Some(allocation) = Allocation::at(pointer as u64)? else { return Ok(None) };
        let station = self.station(allocation.context)?;
        Ok(Some(Site { station, allocation, unordered: Vec::new() }))
    }

    /// Has what is done with a site come after the program's plain copies, which may have been made
    /// in the memory's context or in the calling thread's.
    fn order(&self, site: &mut Site) -> Result<()> {
        if !site.station.order.make_synchronous(&site.allocation) {
            site.unordered.push(site.station.clone());
            if let Some(other) = Context::current().filter(|&it| it != site.station.context) {
                site.unordered.push(self.station(other)?);
            }
        }
        Ok(())
    }

    /// The site of a new region. `None` for host memory.
    pub fn site(&self, pointer: *const u8) -> Result<Option<Site>> {
        let Some(mut site) = self.find(pointer)? else { return Ok(None) };
        self.order(&mut site)?;
        site.unordered.iter().for_each(order::await_synchronous);
        Ok(Some(site))
    }

    /// Each run may lie anywhere.
    fn place_runs(&self, runs: &[Piece]) -> Result<Option<(Vec<Site>, Spread)>> {
        let (mut sites, mut listed, mut host_page) = (Vec::<Site>::new(), Vec::new(), None);
        for run in runs {
            let is_home = |site: &Site| site.allocation.range().contains(&(run.start as u64));
            let mut recent = sites.iter().enumerate().rev().take(spread::LONGEST_PERIOD);
            let mut home = recent.find(|(_, site)| is_home(site)).map(|found| found.0);
            let page = Some(run.start as usize / 4096);
            if home.is_none() && page != host_page {
                match self.find(run.start.cast())? {
                    Some(site) => {
                        home = Some(sites.len());
                        sites.push(site);
                    }
                    None => host_page = page,
                }
            }
            listed.push((Blocks::run(run.start as usize, run.length as usize), home));
        }
        Ok((!sites.is_empty()).then(|| (sites, Spread::listed(listed))))
    }

    fn place(&self, data: &Data) -> Result<Option<(Vec<Site>, Spread)>> {
        let strided = match data.layout.as_deref() {
            _ if data.length() == 0 => return Ok(None),
            None => Strided::of_blocks(Blocks::run(data.bytes.start() as usize, data.length())),
            Some(Layout::Strided(strided)) => *strided,
            Some(Layout::Pieces(pieces)) => return self.place_runs(pieces.list()),
            Some(_) => return Ok(None),
        };
        Ok(self.find(strided.start())?.map(|site| (vec![site], Spread::Strided(strided))))
    }

    /// Turns data that was taken for the host's into what it is.
    ///
    /// # Safety
    /// The stream, if there is one, is valid.
    pub unsafe fn locate(&self, mut data: Data, placement: Placement) -> Result<Data> {
        let (stated, mut context) = (placement.memory, None);
        match if stated == MemoryKind::Host { None } else { self.place(&data)? } {
            Some((mut sites, spread)) => {
                context = Some(sites[0].station.context);
                if placement.after.is_none() {
                    sites.iter_mut().try_for_each(|site| self.order(site))?;
                }
                data = DeviceData::new(sites, spread, data.length()).into();
            }
            None if matches!(stated, MemoryKind::Unknown | MemoryKind::Host)
                || data.length() == 0 => {}
            None => return Err(Error::invalid("the CUDA driver knows of no device memory there")),
        }
        let Some(stream) = placement.after else { return Ok(data) };
        // SAFETY: the caller promises it.
        let mark = unsafe {
            self.station(Context::of_stream(stream.cast(), context)?)?
                .mark_foreign(stream.cast())?
        };
        Ok(Data::laid_out(data.length(), Layout::Gated(Gated::new(mark, data))))
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        imports::await_closing();
    }
}
