//! What a worker keeps in one context: two streams, events and pinned memory.
//!
//! Freeing pinned memory waits for the GPU, so the stock only grows. Each transfer bounds its own
//! share, and none waits for another's.

use super::driver::{self, Context};
use super::library::{call, check, raw};
use super::order::CopyOrder;
use crate::base::{Error, Result};
use crate::sys::mutex::lock;
use cudarc::driver::sys::{self, CUevent, CUresult, CUstream};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Weak};

const SHORTEST_PINNED: usize = 1 << 10;
pub const LONGEST_PINNED: usize = 512 << 10;
const SLAB: usize = 4 << 20;

/// Each way has a stream, so that both copy engines work at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    ToHost,
    ToDevice,
}

#[derive(Default)]
struct Stock {
    slabs: Vec<usize>,
    /// The part of the last slab that was never given out.
    fresh: Range<usize>,
    /// By the logarithm of their length.
    spare: [Vec<usize>; LONGEST_PINNED.ilog2() as usize + 1],
    events: Vec<CUevent>,
}

pub struct Station {
    pub context: Context,
    pub uses_ipc: bool,
    pub order: CopyOrder,
    streams: [CUstream; 2],
    /// The first slab and its fingerprint, which tell whether the context was reset.
    witness: (u64, [u64; 2]),
    stock: Mutex<Stock>,
    waits: Weak<()>,
}

// SAFETY: any thread may use the driver's handles.
unsafe impl Send for Station {}
// SAFETY: as above.
unsafe impl Sync for Station {}

/// The stations of every worker.
static ALL: Mutex<Vec<Weak<Station>>> = Mutex::new(Vec::new());

/// Blocks until the copies that Tagwire has queued in this process are over. It is for a worker
/// that has panicked, whose own records of its copies cannot be trusted.
pub fn await_copies() {
    let stations: Vec<_> = lock(&ALL).iter().filter_map(Weak::upgrade).collect();
    stations.iter().filter(|station| station.is_alive()).for_each(|station| station.drain());
}

impl Stock {
    /// The context is current.
    fn grow(&mut self) -> Result<usize> {
        let _stdio = crate::sys::stdio::guard();
        let mut slab = null_mut();
        // SAFETY: it only writes the pointer.
        unsafe { call!(cuMemHostAlloc(&mut slab, SLAB, sys::CU_MEMHOSTALLOC_PORTABLE)) }?;
        self.slabs.push(slab as usize);
        self.fresh = slab as usize..slab as usize + SLAB;
        Ok(slab as usize)
    }
}

impl Station {
    pub fn new(context: Context, waits: Weak<()>, uses_ipc: bool) -> Result<Arc<Self>> {
        let (_entered, mut stock) = (context.enter()?, Stock::default());
        let _stdio = crate::sys::stdio::guard();
        let slab = stock.grow()? as u64;
        let (streams, witness) = ([null_mut(); 2], (slab, driver::fingerprint(slab)));
        let (order, stock) = (CopyOrder::new(), stock.into());
        let mut station = Self { context, uses_ipc, order, streams, witness, stock, waits };
        for stream in &mut station.streams {
            let apart = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            // SAFETY: it only writes the handle.
            unsafe { call!(cuStreamCreate(stream, apart)) }?;
        }
        let (station, mut all) = (Arc::new(station), lock(&ALL));
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&station));
        Ok(station)
    }

    pub fn is_alive(&self) -> bool {
        driver::fingerprint(self.witness.0) == self.witness.1
    }

    pub fn stream(&self, way: Way) -> CUstream {
        self.streams[way as usize]
    }

    /// At least `length` bytes, which is at most `LONGEST_PINNED`.
    pub fn pinned(self: &Arc<Self>, length: usize) -> Result<Pinned> {
        let (length, mut stock) =
            (length.max(SHORTEST_PINNED).next_power_of_two(), lock(&self.stock));
        let start = match stock.spare[length.ilog2() as usize].pop() {
            Some(start) => start,
            None => {
                if stock.fresh.len() < length {
                    let _entered = self.context.enter()?;
                    stock.grow()?;
                }
                stock.fresh.start += length;
                stock.fresh.start - length
            }
        };
        Ok(Pinned { station: self.clone(), start, length })
    }

    /// # Safety
    /// The stream is valid and of this context, which is current.
    pub unsafe fn record(self: &Arc<Self>, stream: CUstream) -> Result<Mark> {
        let mut event = lock(&self.stock).events.pop().unwrap_or(null_mut());
        // SAFETY: the caller promises it.
        unsafe {
            if event.is_null() {
                let untimed = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
                call!(cuEventCreate(&mut event, untimed))?;
            }
            let mark = Mark { station: self.clone(), event, _counted: self.waits.upgrade() };
            call!(cuEventRecord(event, stream)).map(|()| mark)
        }
    }

    /// Has `queue` put copies on a stream, and marks their end, even where it fails halfway.
    pub fn launch(
        self: &Arc<Self>,
        way: Way,
        queue: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<(Mark, Result<()>)> {
        let _entered = self.context.enter()?;
        let queued = queue(self.stream(way));
        // SAFETY: the stream is this station's.
        Ok((unsafe { self.record(self.stream(way)) }?, queued))
    }

    /// Marks the end of the work that is in a caller's stream now.
    ///
    /// # Safety
    /// The stream is valid and of this context.
    pub unsafe fn mark_foreign(self: &Arc<Self>, stream: CUstream) -> Result<Mark> {
        const NONE: u32 = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32;
        let (_entered, mut capture) = (self.context.enter()?, NONE);
        // SAFETY: the caller promises it.
        unsafe {
            call!(cuStreamIsCapturing(stream, (&raw mut capture).cast()))?;
            if capture != NONE {
                return Err(Error::invalid(
                    "the stream is capturing a graph, so its work never ends",
                ));
            }
            self.record(stream)
        }
    }

    /// Blocks until the copies of this station are over.
    pub fn drain(&self) {
        let Ok(_entered) = self.context.enter() else { return };
        for stream in self.streams {
            // SAFETY: the stream is this station's. After an error nothing runs in it.
            let _ = unsafe { raw!(cuStreamSynchronize(stream)) };
        }
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        let Some(Ok(_entered)) = self.is_alive().then(|| self.context.enter()) else { return };
        let stock = lock(&self.stock);
        // SAFETY: whatever used these held a count of the station.
        unsafe {
            for stream in self.streams.into_iter().filter(|stream| !stream.is_null()) {
                let _ = raw!(cuStreamDestroy_v2(stream));
            }
            for &event in &stock.events {
                let _ = raw!(cuEventDestroy_v2(event));
            }
            for &slab in &stock.slabs {
                let _ = raw!(cuMemFreeHost(slab as *mut _));
            }
        }
    }
}

/// Its holder keeps it until no copy uses it.
pub struct Pinned {
    station: Arc<Station>,
    start: usize,
    length: usize,
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: this part of a slab is its holder's alone.
        unsafe { std::slice::from_raw_parts(self.start as *const u8, self.length) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start as *mut u8, self.length) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        lock(&self.station.stock).spare[self.length.ilog2() as usize].push(self.start);
    }
}

/// A point in a stream.
pub struct Mark {
    station: Arc<Station>,
    event: CUevent,
    _counted: Option<Arc<()>>,
}

// SAFETY: any thread may use the driver's handles.
unsafe impl Send for Mark {}

impl Mark {
    /// `None` until the stream has got there, or has failed.
    pub fn poll(&self) -> Option<Result<()>> {
        let _entered = match self.station.context.enter() {
            Ok(entered) => entered,
            Err(error) => return Some(Err(error)),
        };
        // SAFETY: the event lasts as long as the station.
        let result = unsafe { raw!(cuEventQuery(self.event)) };
        (result != CUresult::CUDA_ERROR_NOT_READY).then(|| check("cuEventQuery", result))
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        lock(&self.station.stock).events.push(self.event);
    }
}
