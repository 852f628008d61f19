//! The memory of a region: the caller's own, or shared memory that local peers map.
//!
//! Each has a header, which in shared memory comes before the data. Its generation is random while
//! the region is exposed and zero afterwards, so whoever can read it knows whether the region lasts.

use super::arena::Allocation;
use super::cuda::{Cuda, Site};
use super::segment::{Label, damaged};
use super::sparse::Ranges;
use super::{Data, Run, atomics};
use crate::base::{Blocks, Error, RawSpan, RawSpanMut, Result, SPARSE_LENGTH, Update};
use crate::memory::{Generation, Region, RegionAddress};
use crate::sys::mutex;
use crate::sys::robust::RobustFutex;
use crate::sys::{host, mapping::Mapping, memcheck};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::sync::{Arc, Mutex, MutexGuard};

const MAGIC: [u8; 4] = *b"TWar";
const HEADER_BYTES: usize = 4096;

#[derive(Default)]
#[repr(C)]
struct Header {
    label: Label,
    generation: [AtomicU64; 2],
    /// It is nonzero where the owner may be asleep, and wants to hear of a signal.
    watched: AtomicU32,
}

enum Backing {
    Private(Header, Option<Mutex<Ranges>>),
    Allocated(Allocation),
    /// It is a peer's allocation.
    Mapped(Mapping),
}

impl Drop for Backing {
    fn drop(&mut self) {
        // An access after the owner has freed the memory takes new pages, which only this side can
        // give back.
        if let Self::Mapped(mapping) = self {
            // SAFETY: the mapping is aligned and longer than a header, which is all atomics.
            if unsafe { &*mapping.start().cast::<Header>() }.label.is_blank() {
                mapping.discard();
            }
        }
    }
}

pub struct Area {
    start: usize,
    length: usize,
    header: NonNull<Header>,
    /// Whether some addresses are not for loads and stores: it is sparse, or a device's.
    has_holes: bool,
    device: Option<Site>,
    /// Whether origins are told to make their requests as a device's memory needs them.
    takes_devices: bool,
    /// Whether this process owns it.
    is_own: bool,
    backing: Arc<Backing>,
    /// It is held for the update of a misaligned or a compound element, or of several.
    updating: Arc<Mutex<()>>,
    /// For a peer's memory, this tells of that peer's death.
    owner: Option<RobustFutex>,
}

// SAFETY: the memory is the process's, and all that `Backing` lets threads share is atomic or locked.
unsafe impl Send for Area {}
// SAFETY: headers are all atomics, ranges are locked, and a mapping gives out only raw pointers.
unsafe impl Sync for Backing {}

impl Area {
    /// # Safety
    /// The memory stays valid, and writable if a key allows that, until [`Self::retire`].
    pub unsafe fn register(start: *mut u8, length: usize) -> Result<Self> {
        Self::new(start as usize, length, Backing::Private(Header::default(), None)).exposed()
    }

    /// Registers host or device memory, whichever the driver says it is.
    ///
    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn anywhere(cuda: Option<&Cuda>, start: *mut u8, length: usize) -> Result<Self> {
        let site = cuda.filter(|_| length > 0).map(|cuda| cuda.site(start)).transpose()?;
        // SAFETY: the caller keeps the memory valid until the region is retired, as both calls need.
        unsafe {
            match site.flatten() {
                Some(site) => Self::on_device(site, start, length),
                None => Self::register(start, length),
            }
        }
    }

    /// Makes a region of the whole address space, of which only attached ranges can be reached.
    pub fn sparse(takes_devices: bool) -> Result<Self> {
        let backing = Backing::Private(Header::default(), Some(Mutex::default()));
        Self { takes_devices, ..Self::new(0, SPARSE_LENGTH, backing) }.exposed()
    }

    /// Allocates zeroed memory that local peers can map. A page takes memory once it is touched.
    pub fn allocate(length: usize) -> Result<Self> {
        let total =
            (length.checked_add(HEADER_BYTES).filter(|&total| total <= isize::MAX as usize))
                .ok_or_else(|| Error::invalid("the region is longer than 2^63 bytes"))?;
        let allocation = Allocation::new(total)?;
        let start = allocation.mapping.start() as usize + HEADER_BYTES;
        let area = Self::new(start, length, Backing::Allocated(allocation));
        area.header().label.write(MAGIC, total);
        area.exposed()
    }

    /// Its header is shared memory, which tells the peers that read it directly whether it lasts.
    ///
    /// # Safety
    /// As for [`Self::register`].
    unsafe fn on_device(site: Site, start: *mut u8, length: usize) -> Result<Self> {
        let start = start as usize;
        Ok(Self {
            start,
            length,
            has_holes: true,
            device: Some(site),
            takes_devices: true,
            ..Self::allocate(0)?
        })
    }

    pub fn takes_devices(&self) -> bool {
        self.takes_devices
    }

    /// Returns the memory as one run, unless it has holes or may move.
    pub(crate) fn run(&self) -> Option<Run> {
        let (start, length) = (self.start as u64, self.length as u64);
        match self.device_part(vec![Blocks::run(0, self.length)]) {
            Some(whole) => whole.run(),
            None => (!self.has_holes).then_some(Run { start, length, allocation: None }),
        }
    }

    /// Takes the mapping of what a peer allocated.
    pub fn adopt(mapping: Mapping) -> Result<Self> {
        let (start, total) = (mapping.start() as usize + HEADER_BYTES, mapping.length());
        let length = total.checked_sub(HEADER_BYTES).ok_or_else(damaged)?;
        let area = Self::new(start, length, Backing::Mapped(mapping));
        area.header().label.check(MAGIC, total)?;
        Ok(Self { is_own: false, ..area })
    }

    pub fn owned_by(self, owner: RobustFutex) -> Self {
        Self { owner: Some(owner), ..self }
    }

    /// Whether others may write it with no word to this process. Under valgrind they may not write
    /// private memory so, since it would take their data for undefined.
    pub(crate) fn takes_direct_copies(&self) -> bool {
        !matches!(*self.backing, Backing::Private(..)) || !memcheck::is_running()
    }

    fn new(start: usize, length: usize, backing: Backing) -> Self {
        let backing = Arc::new(backing);
        let (header, has_holes) = match &*backing {
            Backing::Private(header, ranges) => (header.into(), ranges.is_some()),
            Backing::Allocated(Allocation { mapping, .. }) | Backing::Mapped(mapping) => {
                (NonNull::new(mapping.start().cast()).expect("a mapping is not null"), false)
            }
        };
        Self {
            start,
            length,
            header,
            has_holes,
            device: None,
            takes_devices: false,
            is_own: true,
            backing,
            updating: Arc::default(),
            owner: None,
        }
    }

    fn exposed(self) -> Result<Self> {
        for word in &self.header().generation {
            word.store(u64::from_ne_bytes(host::random()?) | 1, Relaxed);
        }
        Ok(self)
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the backing holds it, aligned, and it is all atomics.
        unsafe { self.header.as_ref() }
    }

    /// Returns the same memory, for the owner's own accesses. They must end before [`Self::retire`].
    pub fn share(&self) -> Self {
        let (backing, updating) = (self.backing.clone(), self.updating.clone());
        Self { backing, updating, device: None, owner: None, ..*self }
    }

    pub fn start(&self) -> *mut u8 {
        self.start as *mut u8
    }

    /// Returns the memory that local peers can map, if this process allocated it.
    pub fn allocation(&self) -> Option<&Allocation> {
        if let Backing::Allocated(allocation) = &*self.backing { Some(allocation) } else { None }
    }

    pub fn retire(&self) {
        self.header().generation.iter().for_each(|word| word.store(0, SeqCst));
    }

    fn ranges(&self) -> Result<MutexGuard<'_, Ranges>> {
        self.sparse_ranges().ok_or_else(|| Error::invalid("the region is not sparse"))
    }

    /// # Safety
    /// As for [`Self::register`], or until it is detached.
    pub unsafe fn attach(&mut self, start: usize, length: usize, site: Option<Site>) -> Result<()> {
        let mut ranges = self.ranges()?;
        if site.is_some() && !self.takes_devices {
            return Err(Error::invalid(
                "device memory cannot be attached to a region or a window that was made before the program started CUDA",
            ));
        }
        ranges.attach(start, length, site)
    }

    pub fn detach(&mut self, start: usize) -> Result<Range<usize>> {
        self.ranges()?.detach(start)
    }

    #[cold]
    fn is_attached(&self, start: usize, end: usize) -> bool {
        self.sparse_ranges().is_some_and(|ranges| ranges.is_on_host(start, end))
    }

    fn sparse_ranges(&self) -> Option<MutexGuard<'_, Ranges>> {
        let Backing::Private(_, Some(ranges)) = &*self.backing else { return None };
        Some(mutex::lock(ranges))
    }

    /// Returns the address of an exposed range. It is never null, even for an empty one.
    #[inline(always)]
    fn place(&self, offset: usize, length: usize) -> Option<*mut u8> {
        let end = offset.checked_add(length).filter(|&end| end <= self.length)?;
        (!self.has_holes || self.is_attached(offset, end))
            .then_some((self.start + offset).max(1) as *mut u8)
    }
}

impl Region for Area {
    type Buffer = Data;

    #[inline(always)]
    fn length(&self) -> usize {
        self.length
    }

    #[inline(always)]
    fn is_live(&self) -> bool {
        self.header().generation[0].load(Relaxed) != 0 && !self.has_owner_died()
    }

    #[inline(always)]
    fn has_owner_died(&self) -> bool {
        self.owner.as_ref().is_some_and(RobustFutex::has_died)
    }

    #[inline(always)]
    fn view(&self, offset: usize, length: usize) -> Option<RawSpan<'_>> {
        // SAFETY: the range is exposed, and stays so until the region is retired.
        self.place(offset, length).map(|place| unsafe { RawSpan::new(place, length) })
    }

    #[inline(always)]
    fn window(&mut self, offset: usize, length: usize) -> Option<RawSpanMut<'_>> {
        // SAFETY: the range is exposed until the region is retired, and only an rkey with the right
        // to write leads here.
        self.place(offset, length).map(|place| unsafe { RawSpanMut::new(place, length) })
    }

    #[inline(always)]
    fn can_update(&self, offset: usize, update: Update) -> bool {
        let element = update.element();
        self.is_own || offset & (element.size() - 1) == 0 && !element.is_compound()
    }

    fn exclusively<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let updating = self.updating.clone();
        let _alone = mutex::lock(&updating);
        work(self)
    }

    #[inline(always)]
    fn update(
        &mut self,
        (offset, length): (usize, usize),
        update: Update,
        operands: &[u8],
        results: &mut [u8],
    ) -> Option<()> {
        let whole = length & (update.element().size() - 1) == 0;
        let place = self.place(offset, length).filter(|_| whole)?;
        let size = update.element().size();
        // Programs count on a short record of bytes being swapped as a whole, though MPI does not.
        let _alone = (place as usize & (size - 1) != 0 || length > size)
            .then(|| mutex::lock(&self.updating));
        // SAFETY: the range is exposed and holds whole elements, and only an rkey with the right to
        // update leads here.
        unsafe { atomics::apply(place, length, update, operands, results) };
        Some(())
    }

    fn has_device_memory(&self) -> bool {
        self.takes_devices && self.sparse_ranges().is_none_or(|ranges| ranges.has_devices())
    }

    fn has_attached(&self, blocks: &[Blocks]) -> bool {
        self.sparse_ranges().is_some_and(|ranges| ranges.holds(blocks))
    }

    fn host_ranges(&self, blocks: &[Blocks]) -> Vec<Range<usize>> {
        self.sparse_ranges().map(|ranges| ranges.on_host(blocks)).unwrap_or_default()
    }

    fn device_part(&self, mut blocks: Vec<Blocks>) -> Option<Data> {
        if let Some(ranges) = self.sparse_ranges() {
            return ranges.device_part(&blocks);
        }
        blocks.iter_mut().for_each(|blocks| blocks.offset += self.start);
        Some(self.device.as_ref()?.data(blocks))
    }

    fn address(&self) -> Option<RegionAddress> {
        let words = &self.header().generation;
        (!self.has_holes && self.takes_direct_copies()).then(|| {
            let value = zerocopy::transmute!(words.each_ref().map(|word| word.load(Relaxed)));
            let generation = Generation { address: words.as_ptr() as u64, value };
            RegionAddress { start: self.start as u64, generation }
        })
    }

    fn is_watched(&self) -> bool {
        // This pairs with `set_watched`: the signaller sees the flag, or the owner sees the signal.
        fence(SeqCst);
        !self.is_own && self.header().watched.load(Relaxed) != 0
    }

    fn set_watched(&self, watched: bool) {
        self.header().watched.store(watched.into(), Relaxed);
        fence(SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use memoffset::offset_of;

    #[test]
    fn layout_is_pinned() {
        assert_eq!([offset_of!(Header, generation), offset_of!(Header, watched)], [16, 32]);
    }

    fn map(area: &Area, length: usize) -> Result<Area> {
        let allocation = area.allocation().unwrap();
        Area::adopt(allocation.file().map(allocation.key().offset.get(), HEADER_BYTES + length)?)
    }

    #[test]
    fn a_freed_region_reads_as_zeros_and_shares_nothing_with_a_later_one() {
        let [_kept, mut freed] = [(); 2].map(|()| Area::allocate(1).unwrap());
        let mut peer = map(&freed, 1).unwrap();
        RawSpan::from(&[7]).copy_to(freed.window(0, 1).unwrap());
        drop(freed);
        assert!(!peer.is_live() && peer.view(0, 1).unwrap().to_vec() == [0]);
        let later = Area::allocate(1).unwrap();
        RawSpan::from(&[8]).copy_to(peer.window(0, 1).unwrap());
        assert_eq!(later.view(0, 1).unwrap().to_vec(), [0]);
    }

    #[test]
    fn a_peer_maps_only_the_length_that_its_key_says() {
        let mut area = Area::allocate(100).unwrap();
        assert!(map(&area, 101).is_err());
        let peer = map(&area, 100).unwrap();
        RawSpan::from(&[7]).copy_to(area.window(99, 1).unwrap());
        assert_eq!(peer.view(99, 1).unwrap().to_vec(), [7]);
        assert!(peer.view(99, 2).is_none());
        area.retire();
        assert!(!peer.is_live());
    }
}
