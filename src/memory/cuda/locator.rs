//! Finds out whether a caller's data is on a GPU, and gives it the layout that fits.

use super::barrier;
use super::combining::{self, Combining};
use super::context_state::ContextState;
use super::driver::{self, Allocation, Context};
use super::layout::{DeviceLayout, LONGEST_PERIOD, Part};
use super::{
    DeviceData, MemoryKind, Placement, Site, StreamOrdered, expiry, gdrcopy, mapping, obstacle,
};
use crate::base::{Blocks, Error, Result, Update};
use crate::memory::data::{Data, Layout};
use crate::memory::{Buffer, Bytes, Piece, Strided};
use crate::sys::mutex::lock;
use crate::sys::own_memory::OwnMemory;
use std::sync::{Arc, Mutex};

/// No kernel has smaller pages, and a page is all host memory or all a GPU's.
const SMALLEST_PAGE: usize = 4096;

/// One worker's use of the CUDA driver.
pub struct Cuda {
    states: Mutex<Vec<Arc<ContextState>>>,
    /// Each event that is awaited holds a clone of this.
    pending_events: Arc<()>,
    uses_ipc: bool,
    /// The driver is never asked about this memory.
    own_memory: OwnMemory,
}

/// Data of which at least a part is on a GPU.
struct Located {
    sites: Vec<Site>,
    layout: DeviceLayout,
}

impl Site {
    /// A part of the region that lies here. The blocks' offsets are addresses.
    pub(in crate::memory) fn data(&self, blocks: Vec<Blocks>) -> Data {
        let length = blocks.iter().map(|blocks| blocks.bytes()).sum();
        let mut data = DeviceData::new(vec![self.clone()], DeviceLayout::of_blocks(blocks), length);
        // A peer keeps a region's rkey, and its later accesses would wait for no barrier.
        data.may_export &= data.barriers.iter().all(|barrier| barrier.is_last);
        data.into()
    }

    /// Parts of a sparse region, each at a site or on the host. This site serves where none has one.
    pub(in crate::memory) fn data_anywhere(&self, list: Vec<(Blocks, Option<&Site>)>) -> Data {
        if let [(blocks, Some(site))] = list[..] {
            return site.data(vec![blocks]);
        }
        let length = list.iter().map(|(blocks, _)| blocks.bytes()).sum();
        let mut sites: Vec<Site> = Vec::new();
        let mut index_of = |site: &Site| {
            let known = sites.iter().rposition(|it| it.allocation.id == site.allocation.id);
            known.unwrap_or_else(|| {
                sites.push(site.clone());
                sites.len() - 1
            })
        };
        let parts =
            list.iter().map(|&(blocks, site)| Part { blocks, site: site.map(&mut index_of) });
        let layout = DeviceLayout::listed(parts.collect());
        if sites.is_empty() {
            sites.push(self.clone());
        }
        DeviceData::new(sites, layout, length).into()
    }
}

impl Cuda {
    /// Gives `None` where there is no driver.
    pub fn new(uses_ipc: bool) -> Option<Self> {
        let cuda = || Self {
            states: Mutex::default(),
            pending_events: Arc::default(),
            uses_ipc,
            own_memory: OwnMemory::find(),
        };
        obstacle().is_none().then(cuda)
    }

    #[inline(always)]
    pub fn is_in_heap(&self, pointer: *const u8) -> bool {
        self.own_memory.heap_contains(pointer.addr())
    }

    #[inline]
    pub fn memory_of(&self, pointer: *const u8) -> MemoryKind {
        match pointer.is_null() || self.own_memory.contains(pointer.addr()) {
            true => MemoryKind::Host,
            false => driver::memory_of(pointer as u64),
        }
    }

    /// Whether the program has initialised the driver.
    pub fn has_started(&self) -> bool {
        driver::has_started()
    }

    /// Whether a GPU has work whose end no descriptor will tell.
    pub fn is_waiting(&self) -> bool {
        Arc::strong_count(&self.pending_events) > 1
    }

    /// This worker's state in a context, which is made at first use.
    fn state_in(&self, context: Context) -> Result<Arc<ContextState>> {
        let mut states = lock(&self.states);
        // A context that was reset keeps its handle, and loses all that was made in it.
        states.retain(|state| state.context != context || state.is_alive());
        if let Some(state) = states.iter().find(|state| state.context == context) {
            return Ok(state.clone());
        }
        let pending_events = Arc::downgrade(&self.pending_events);
        let state = ContextState::new(context, pending_events, self.uses_ipc)?;
        states.push(state.clone());
        Ok(state)
    }

    /// Gives `None` for host memory.
    fn find(&self, pointer: *const u8) -> Result<Option<Site>> {
        if self.own_memory.contains(pointer.addr()) {
            return Ok(None);
        }
        let Some(allocation) = Allocation::at(pointer as u64)? else { return Ok(None) };
        let state = self.state_in(allocation.context)?;
        Ok(Some(Site { state, allocation, unordered: Vec::new(), export: Arc::default() }))
    }

    /// Orders Tagwire's use of a site after the program's earlier `cuMemcpy` calls, which may have
    /// been made in the memory's context or in the calling thread's.
    fn order(&self, site: &mut Site) -> Result<()> {
        if !site.state.sync_memops.set_for(&site.allocation) {
            site.unordered.push(site.state.clone());
            if let Some(other) = Context::current().filter(|&it| it != site.state.context) {
                site.unordered.push(self.state_in(other)?);
            }
        }
        Ok(())
    }

    /// Finds the site of a new region, or gives `None` for host memory.
    pub fn site(&self, pointer: *const u8) -> Result<Option<Site>> {
        let Some(mut site) = self.find(pointer)? else { return Ok(None) };
        self.order(&mut site)?;
        site.unordered.iter().for_each(barrier::await_synchronous);
        Ok(Some(site))
    }

    /// Each piece of an iovec may lie anywhere. The driver is not asked about a piece that lies in a
    /// recent allocation, or in the same host page as the last one.
    fn locate_pieces(&self, pieces: &[Piece]) -> Result<Option<Located>> {
        let mut sites: Vec<Site> = Vec::new();
        let mut parts = Vec::new();
        let mut host_page = None;
        for piece in pieces {
            let holds_piece =
                |&index: &usize| sites[index].allocation.range().contains(&(piece.start as u64));
            let mut site = (0..sites.len()).rev().take(LONGEST_PERIOD).find(holds_piece);
            let page = Some(piece.start as usize / SMALLEST_PAGE);
            if site.is_none() && page != host_page {
                match self.find(piece.start.cast())? {
                    Some(found) => {
                        site = Some(sites.len());
                        sites.push(found);
                    }
                    None => host_page = page,
                }
            }
            let blocks = Blocks::run(piece.start as usize, piece.length as usize);
            parts.push(Part { blocks, site });
        }
        Ok((!sites.is_empty()).then(|| Located { sites, layout: DeviceLayout::listed(parts) }))
    }

    /// Gives `None` where all of the data is on the host, or a packer lays it out.
    fn locate_memory(&self, data: &Data) -> Result<Option<Located>> {
        let strided = match data.layout.as_deref() {
            _ if data.length() == 0 => return Ok(None),
            None => Strided::of_blocks(Blocks::run(data.bytes.start() as usize, data.length())),
            Some(Layout::Strided(strided)) => *strided,
            Some(Layout::Pieces(pieces)) => return self.locate_pieces(pieces.list()),
            Some(_) => return Ok(None),
        };
        let Some(site) = self.find(strided.start())? else { return Ok(None) };
        Ok(Some(Located { sites: vec![site], layout: DeviceLayout::Strided(strided) }))
    }

    /// Gives data whose writes a kernel combines with `own`.
    pub fn combining(&self, own: *const u8, result: Bytes, update: Update) -> Result<Data> {
        let length = result.as_span().len();
        let site_of = |start: *const u8| {
            let mut site = (self.find(start)?)
                .ok_or_else(|| Error::invalid("a GPU combines only device or managed memory"))?;
            if !(start.addr() | length).is_multiple_of(update.element().size()) {
                return Err(Error::invalid("a GPU combines only whole, aligned elements"));
            } else if !site
                .allocation
                .admits_kernel(std::iter::once(start as u64..start as u64 + length as u64))
            {
                return Err(Error::invalid(
                    "the array ends past its allocation, or its GPU may not write it",
                ));
            }
            self.order(&mut site).map(|()| site)
        };
        let sites = vec![site_of(result.start())?, site_of(own)?];
        if sites[0].state.context != sites[1].state.context {
            return Err(Error::invalid("the two arrays belong to different contexts"));
        }
        let combining = Combining {
            kernel: combining::proven(&sites[0].state, update)?,
            own: own.addr(),
            result: result.start().addr(),
        };
        let layout = DeviceLayout::of_blocks(vec![Blocks::run(combining.result, length)]);
        let mut data = DeviceData::new(sites, layout, length);
        // An adapter would write the message itself.
        (data.combining, data.may_export) = (Some(combining), false);
        Ok(data.into())
    }

    /// Turns data that was taken for host memory into device or stream-ordered data, if it is that.
    ///
    /// # Safety
    /// The placement's stream, if it has one, is valid.
    pub unsafe fn locate(&self, mut data: Data, placement: Placement) -> Result<Data> {
        let located = match placement.memory {
            MemoryKind::Host => None,
            _ => self.locate_memory(&data)?,
        };
        let context = located.as_ref().map(|located| located.sites[0].state.context);
        let may_be_host = matches!(placement.memory, MemoryKind::Unknown | MemoryKind::Host);
        if let Some(Located { mut sites, layout }) = located {
            if placement.after.is_none() {
                sites.iter_mut().try_for_each(|site| self.order(site))?;
            }
            data = DeviceData::new(sites, layout, data.length()).into();
        } else if !may_be_host && data.length() > 0 {
            return Err(Error::invalid("the CUDA driver knows of no device memory there"));
        }
        let Some(stream) = placement.after else { return Ok(data) };
        // SAFETY: the caller gives a valid stream, and the state is that of the stream's own context.
        let event = unsafe {
            let state = self.state_in(Context::of_stream(stream.cast(), context)?)?;
            state.record_in_user_stream(stream.cast())?
        };
        Ok(Data::laid_out(data.length(), Layout::StreamOrdered(StreamOrdered::new(event, data))))
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        if expiry::has_started() {
            gdrcopy::unmap_all();
            expiry::stop_if_idle();
            mapping::await_closing();
        }
    }
}
