//! What a worker keeps in one context: two streams, events, pinned memory and kernels.
//!
//! Freeing pinned memory waits for the GPU, so the pool only grows. Each transfer bounds its own
//! share, and none waits for another's.

use super::driver::{self, Context};
use super::library::{call, check, raw};
use super::sync_memops::SyncMemops;
use crate::base::{Error, Result};
use crate::sys::mutex::lock;
use cudarc::driver::sys::{self, CUevent, CUresult, CUstream};
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock, Weak};

const SHORTEST_PINNED: usize = 1 << 10;
pub const LONGEST_PINNED: usize = 512 << 10;
const SLAB: usize = 4 << 20;

/// Each direction has a stream, so that both copy engines work at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToHost,
    ToDevice,
}

#[derive(Default)]
struct Pool {
    /// The addresses of the pinned allocations, which are cut into buffers.
    slabs: Vec<usize>,
    /// The part of the last slab that was never given out.
    fresh: Range<usize>,
    /// The addresses of the free buffers, listed by the logarithm of their length.
    spare: [Vec<usize>; LONGEST_PINNED.ilog2() as usize + 1],
    events: Vec<CUevent>,
    /// How many more events there are, which are recorded and not yet dropped.
    events_out: usize,
    device_memory: Vec<u64>,
}

pub struct ContextState {
    pub context: Context,
    pub uses_ipc: bool,
    pub sync_memops: SyncMemops,
    /// Each kernel's function by its name, or why it cannot be used.
    pub kernels: Mutex<BTreeMap<String, Result<usize>>>,
    pub modules: Mutex<Vec<usize>>,
    /// The copying kernel's function, if that has passed its proof.
    pub copy_kernel: OnceLock<Option<usize>>,
    /// Whether gdrcopy has passed its proof.
    pub has_gdrcopy: OnceLock<bool>,
    streams: [CUstream; 2],
    /// The first slab's fingerprint changes when the context is reset.
    first_slab: u64,
    fingerprint: [u64; 2],
    pool: Mutex<Pool>,
    pending_events: Weak<()>,
}

// SAFETY: any thread may use the driver's handles.
unsafe impl Send for ContextState {}
// SAFETY: the driver's calls are thread-safe, and all else that changes is locked or atomic.
unsafe impl Sync for ContextState {}

/// The states of all workers in all contexts.
static ALL: Mutex<Vec<Weak<ContextState>>> = Mutex::new(Vec::new());

/// Blocks until the copies that Tagwire has queued in this process are over. It is for a worker
/// that has panicked, whose own records of its copies cannot be trusted.
pub fn await_copies() {
    let states: Vec<_> = lock(&ALL).iter().filter_map(Weak::upgrade).collect();
    states.iter().filter(|state| state.is_alive()).for_each(|state| state.synchronize());
}

impl Pool {
    /// Adds a slab, and returns its address. The context must be current.
    fn grow(&mut self) -> Result<usize> {
        let _stdio = crate::sys::stdio::guard();
        let mut slab = null_mut();
        // SAFETY: the call only writes the pointer, through a reference.
        unsafe { call!(cuMemHostAlloc(&mut slab, SLAB, sys::CU_MEMHOSTALLOC_PORTABLE)) }?;
        self.slabs.push(slab as usize);
        self.fresh = slab as usize..slab as usize + SLAB;
        Ok(slab as usize)
    }
}

impl ContextState {
    pub fn new(context: Context, pending_events: Weak<()>, uses_ipc: bool) -> Result<Arc<Self>> {
        let _entered = context.enter()?;
        let _stdio = crate::sys::stdio::guard();
        let mut pool = Pool::default();
        let first_slab = pool.grow()? as u64;
        let mut state = Self {
            context,
            uses_ipc,
            sync_memops: SyncMemops::new(),
            kernels: Mutex::default(),
            modules: Mutex::default(),
            copy_kernel: OnceLock::new(),
            has_gdrcopy: OnceLock::new(),
            streams: [null_mut(); 2],
            first_slab,
            fingerprint: driver::fingerprint(first_slab),
            pool: pool.into(),
            pending_events,
        };
        for stream in &mut state.streams {
            let non_blocking = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            // Tagwire's kernels then go ahead of the program's blocks that have not begun. The driver
            // takes its greatest priority for any lower number.
            let priority = i16::MIN.into();
            // SAFETY: the call only writes the handle, through a reference.
            unsafe { call!(cuStreamCreateWithPriority(stream, non_blocking, priority)) }?;
        }
        let state = Arc::new(state);
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&state));
        Ok(state)
    }

    /// Whether the context has not been reset or destroyed since this was made.
    pub fn is_alive(&self) -> bool {
        driver::fingerprint(self.first_slab) == self.fingerprint
    }

    /// Takes a pinned buffer of at least `length` bytes, which may be up to `LONGEST_PINNED`.
    pub fn pinned(self: &Arc<Self>, length: usize) -> Result<Pinned> {
        let length = length.max(SHORTEST_PINNED).next_power_of_two();
        let mut pool = lock(&self.pool);
        let start = match pool.spare[length.ilog2() as usize].pop() {
            Some(start) => start,
            None => {
                if pool.fresh.len() < length {
                    let _entered = self.context.enter()?;
                    pool.grow()?;
                }
                pool.fresh.start += length;
                pool.fresh.start - length
            }
        };
        Ok(Pinned { state: self.clone(), start, length })
    }

    /// Records an event behind the work that is in a stream now.
    ///
    /// # Safety
    /// The stream is valid and of this context, which is current.
    pub unsafe fn record(self: &Arc<Self>, stream: CUstream) -> Result<Event> {
        let mut event = lock(&self.pool).events.pop().unwrap_or(null_mut());
        // SAFETY: the event is of this context, and the caller gives a stream that is too.
        unsafe {
            if event.is_null() {
                let untimed = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
                call!(cuEventCreate(&mut event, untimed))?;
            }
            lock(&self.pool).events_out += 1;
            let recorded =
                Event { state: self.clone(), event, _pending: self.pending_events.upgrade() };
            call!(cuEventRecord(event, stream)).map(|()| recorded)
        }
    }

    /// Has `queue` put copies on a stream, and records an event behind them. That is done even where
    /// `queue` fails halfway, so its result comes back beside the event.
    pub fn enqueue(
        self: &Arc<Self>,
        direction: Direction,
        queue: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<(Event, Result<()>)> {
        let _entered = self.context.enter()?;
        let stream = self.streams[direction as usize];
        let queued = queue(stream);
        // SAFETY: the stream was made in this context, which is current.
        Ok((unsafe { self.record(stream) }?, queued))
    }

    /// Like [`Self::enqueue`], but waits for the end. It is for proofs.
    pub fn run(self: &Arc<Self>, queue: impl FnOnce(CUstream) -> Result<()>) -> Result<()> {
        let enqueued = self.enqueue(Direction::ToDevice, queue);
        self.synchronize();
        let (event, queued) = enqueued?;
        queued.and(event.poll().unwrap_or(Ok(())))
    }

    /// Whether all that was enqueued is known to be over.
    pub fn is_idle(&self) -> bool {
        lock(&self.pool).events_out == 0
    }

    /// Allocates device memory that lasts as long as this, since freeing waits for the GPU.
    pub fn allocate(&self, length: usize) -> Result<u64> {
        let (_entered, mut start) = (self.context.enter()?, 0);
        // SAFETY: the call only writes the address, through a reference.
        unsafe { call!(cuMemAlloc_v2(&mut start, length)) }?;
        lock(&self.pool).device_memory.push(start);
        Ok(start)
    }

    /// Like [`Self::record`], for a caller's stream, which may be capturing a graph.
    ///
    /// # Safety
    /// The stream is valid and of this context.
    pub unsafe fn record_in_user_stream(self: &Arc<Self>, stream: CUstream) -> Result<Event> {
        const NONE: u32 = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32;
        let _entered = self.context.enter()?;
        let mut capture = NONE;
        // SAFETY: the caller gives a valid stream of this context, which is now current.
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

    /// Blocks until the copies in both streams are over.
    pub fn synchronize(&self) {
        let Ok(_entered) = self.context.enter() else { return };
        for stream in self.streams {
            // SAFETY: the stream lasts as long as `self`. After an error nothing runs in it.
            let _ = unsafe { raw!(cuStreamSynchronize(stream)) };
        }
    }
}

impl Drop for ContextState {
    fn drop(&mut self) {
        let Some(Ok(_entered)) = self.is_alive().then(|| self.context.enter()) else { return };
        let pool = lock(&self.pool);
        // SAFETY: every buffer and event holds an `Arc` of this, so none is in use any more.
        unsafe {
            for stream in self.streams.into_iter().filter(|stream| !stream.is_null()) {
                let _ = raw!(cuStreamDestroy_v2(stream));
            }
            for &event in &pool.events {
                let _ = raw!(cuEventDestroy_v2(event));
            }
            for &module in lock(&self.modules).iter() {
                let _ = raw!(cuModuleUnload(module as sys::CUmodule));
            }
            for &start in &pool.device_memory {
                let _ = raw!(cuMemFree_v2(start));
            }
            for &slab in &pool.slabs {
                let _ = raw!(cuMemFreeHost(slab as *mut _));
            }
        }
    }
}

/// A pinned buffer from the pool. Its holder must keep it until no copy uses it.
pub struct Pinned {
    state: Arc<ContextState>,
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
        // SAFETY: this part of a slab is its holder's alone, and `self` is borrowed uniquely.
        unsafe { std::slice::from_raw_parts_mut(self.start as *mut u8, self.length) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        lock(&self.state.pool).spare[self.length.ilog2() as usize].push(self.start);
    }
}

/// A recorded CUDA event, which goes back to the pool when it is dropped.
pub struct Event {
    state: Arc<ContextState>,
    event: CUevent,
    _pending: Option<Arc<()>>,
}

// SAFETY: any thread may use the driver's handles.
unsafe impl Send for Event {}

impl Event {
    /// Gives `None` until the stream has reached the event, or has failed.
    pub fn poll(&self) -> Option<Result<()>> {
        let _entered = match self.state.context.enter() {
            Ok(entered) => entered,
            Err(error) => return Some(Err(error)),
        };
        // SAFETY: the event lasts as long as its pool, which `self` keeps.
        let result = unsafe { raw!(cuEventQuery(self.event)) };
        (result != CUresult::CUDA_ERROR_NOT_READY).then(|| check("cuEventQuery", result))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let mut pool = lock(&self.state.pool);
        pool.events.push(self.event);
        pool.events_out -= 1;
    }
}
