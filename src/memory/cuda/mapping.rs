//! Maps another process's device memory. Unmapping waits for the GPU, so a thread does that.

use super::context_state::ContextState;
use super::descriptors::{self, DESCRIPTOR, Received};
use super::driver::{self, Context};
use super::library::{call, check, raw};
use crate::base::{Error, Result};
use crate::sys::mutex::lock;
use crate::sys::process::Pid;
use crate::sys::thread;
use cudarc::driver::sys;
use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

/// An allocation, as its owner knows it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IpcAllocation {
    /// A random number that stands for the process.
    pub process: u64,
    /// The driver's id, which unlike an address is never used twice in that process.
    pub allocation: u64,
    pub start: u64,
    pub length: u64,
    /// The driver's handle, or else where the list of descriptors is.
    pub handle: [u8; 64],
}

#[derive(Clone)]
enum Mapping {
    /// Memory from `cuMemAlloc`, at its address here.
    Handle(Range<u64>),
    /// Memory from `cuMemCreate`: a reserved range, and the parts of it that are mapped.
    Virtual { reserved: Range<u64>, parts: Vec<Range<u64>> },
    /// The pool, and what names one allocation in it.
    Pool { pool: usize, pointer: [u8; 64] },
}

pub struct Import {
    mapping: Mapping,
    state: Arc<ContextState>,
    loan: Mutex<Loan>,
}

/// A pool's allocation while transfers read it. The driver gives a second import the same address,
/// and the first free then unmaps it for both, so they share one.
#[derive(Default)]
struct Loan {
    range: Range<u64>,
    borrowers: usize,
    is_refused: bool,
}

pub struct Refusal {
    pub error: Error,
    /// The driver blames another handle that is open.
    pub is_collision: bool,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, is_collision: false }
    }
}

/// The addresses of imported memory. It must be kept until the copies from there are over.
pub struct Borrowed {
    pub range: Range<u64>,
    import: Arc<Import>,
}

/// Asks for reading and writing by the current context's device.
fn access() -> Result<sys::CUmemAccessDesc> {
    let location = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32;
    let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE as i32;
    let fields = [location, Context::current_device()?, flags];
    // SAFETY: these are the struct's three fields, each with a value that it may have.
    Ok(unsafe { std::mem::transmute::<[i32; 3], sys::CUmemAccessDesc>(fields) })
}

/// The driver takes a descriptor in the place of a pointer.
fn as_handle(file: &OwnedFd) -> *mut c_void {
    std::ptr::without_provenance_mut(file.as_raw_fd() as usize)
}

impl Import {
    fn new(mapping: Mapping, state: &Arc<ContextState>) -> Self {
        Self { mapping, state: state.clone(), loan: Mutex::default() }
    }

    pub fn open(
        exported: &IpcAllocation,
        by_descriptor: Option<Pid>,
        state: &Arc<ContextState>,
    ) -> std::result::Result<Self, Refusal> {
        let _entered = state.context.enter()?;
        let _stdio = crate::sys::stdio::guard();
        let Some(pid) = by_descriptor else { return Self::open_handle(exported.handle, state) };
        let place = transmute!(exported.handle);
        Ok(match descriptors::receive(pid, [exported.process, exported.allocation], place)? {
            Received::Virtual(chunks) => Self::map_chunks(&chunks, state),
            Received::Pool(file, pointer) => Self::open_pool(&file, pointer, state),
        }?)
    }

    fn open_handle(
        handle: [u8; 64],
        state: &Arc<ContextState>,
    ) -> std::result::Result<Self, Refusal> {
        let with_peer_access = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let (handle, mut start) = (sys::CUipcMemHandle { reserved: transmute!(handle) }, 0);
        // SAFETY: the driver checks the handle, and only writes the address.
        let opened = unsafe { raw!(cuIpcOpenMemHandle_v2(&mut start, handle, with_peer_access)) };
        let is_collision = opened == sys::CUresult::CUDA_ERROR_ALREADY_MAPPED;
        check("cuIpcOpenMemHandle", opened).map_err(|error| Refusal { error, is_collision })?;
        let mut import = Self::new(Mapping::Handle(start..start), state);
        import.mapping = Mapping::Handle(start..driver::mapping_at(start)?.end);
        Ok(import)
    }

    fn map_chunks(chunks: &[(OwnedFd, u64)], state: &Arc<ContextState>) -> Result<Self> {
        let length = chunks.iter().map(|chunk| chunk.1).fold(0, u64::saturating_add);
        let (mut start, mut parts) = (0, Vec::<Range<u64>>::new());
        // SAFETY: the driver checks the descriptors and the lengths, and maps only into the new range.
        unsafe {
            call!(cuMemAddressReserve(&mut start, length as usize, 0, 0, 0))?;
            let mapped = chunks.iter().try_for_each(|(file, length)| {
                let (mut chunk, at) = (0, parts.last().map_or(start, |part| part.end));
                call!(cuMemImportFromShareableHandle(&mut chunk, as_handle(file), DESCRIPTOR))?;
                let mapped = call!(cuMemMap(at, *length as usize, 0, chunk, 0));
                let _ = raw!(cuMemRelease(chunk));
                mapped.map(|()| parts.push(at..at + length))
            });
            let mapping = Mapping::Virtual { reserved: start..start + length, parts };
            let import = Self::new(mapping, state);
            mapped?;
            call!(cuMemSetAccess(start, length as usize, &access()?, 1)).map(|()| import)
        }
    }

    fn open_pool(file: &OwnedFd, pointer: [u8; 64], state: &Arc<ContextState>) -> Result<Self> {
        let mut pool = null_mut();
        // SAFETY: the driver checks the descriptor, and only writes the handle.
        unsafe {
            call!(cuMemPoolImportFromShareableHandle(&mut pool, as_handle(file), DESCRIPTOR, 0))?;
            let mapping = Mapping::Pool { pool: pool as usize, pointer };
            let import = Self::new(mapping, state);
            call!(cuMemPoolSetAccess(pool, &access()?, 1)).map(|()| import)
        }
    }

    /// A pool's allocation must be freed here before its owner frees it, so it is imported only while
    /// it is borrowed. This gives `None` where the driver has refused that before.
    pub fn borrow(self: Arc<Self>) -> Result<Option<Borrowed>> {
        let (pool, reserved) = match self.mapping {
            Mapping::Handle(ref range) | Mapping::Virtual { reserved: ref range, .. } => {
                return Ok(Some(Borrowed { range: range.clone(), import: self.clone() }));
            }
            Mapping::Pool { pool, pointer } => (pool as sys::CUmemoryPool, pointer),
        };
        let mut loan = lock(&self.loan);
        if loan.is_refused {
            return Ok(None);
        } else if loan.borrowers == 0 {
            let _entered = self.state.context.enter()?;
            let (mut start, mut pointer) = (0, sys::CUmemPoolPtrExportData { reserved });
            // SAFETY: the pool lasts as long as `self`, and the driver checks what names the allocation.
            unsafe { call!(cuMemPoolImportPointer(&mut start, pool, &mut pointer)) }
                .inspect_err(|_| loan.is_refused = true)?;
            loan.range = start..driver::mapping_at(start).map_or(start, |range| range.end);
        }
        loan.borrowers += 1;
        Ok(Some(Borrowed { range: loan.range.clone(), import: self.clone() }))
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let Import { mapping: Mapping::Pool { .. }, state, loan } = &*self.import else { return };
        let mut loan = lock(loan);
        loan.borrowers -= 1;
        if let (0, Ok(_entered)) = (loan.borrowers, state.context.enter()) {
            // SAFETY: no copy reads it any more. Freeing a pool's memory does not wait for the GPU.
            let _ = unsafe { raw!(cuMemFree_v2(self.range.start)) };
        }
    }
}

impl Mapping {
    /// # Safety
    /// No copy uses the memory.
    unsafe fn close(self, state: &ContextState) {
        let entered = state.is_alive().then(|| state.context.enter().ok()).flatten();
        let length = |range: &Range<u64>| (range.end - range.start) as usize;
        // SAFETY: each is closed once. Only a handle ends with its context.
        let _ = unsafe {
            match self {
                Self::Handle(_) if entered.is_none() => return,
                Self::Handle(range) => raw!(cuIpcCloseMemHandle(range.start)),
                Self::Pool { pool, .. } => raw!(cuMemPoolDestroy(pool as sys::CUmemoryPool)),
                Self::Virtual { reserved, parts } => {
                    for part in parts {
                        let _ = raw!(cuMemUnmap(part.start, length(&part)));
                    }
                    raw!(cuMemAddressFree(reserved.start, length(&reserved)))
                }
            }
        };
    }
}

struct Closing {
    /// The first is being closed, and the thread runs while there is any.
    due: Vec<(Mapping, Arc<ContextState>)>,
    thread: Option<JoinHandle<()>>,
}

static CLOSING: Mutex<Closing> = Mutex::new(Closing { due: Vec::new(), thread: None });

fn close_all() {
    let mut next = lock(&CLOSING).due.first().cloned();
    while let Some((mapping, state)) = next {
        // SAFETY: whatever copied from it held a count of the import.
        unsafe { mapping.close(&state) };
        let due = &mut lock(&CLOSING).due;
        due.remove(0);
        next = due.first().cloned();
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        let mut closing = lock(&CLOSING);
        closing.due.push((self.mapping.clone(), self.state.clone()));
        if closing.due.len() > 1 {
            return;
        }
        let earlier = closing.thread.take();
        let close = move || {
            close_all();
            let _ = earlier.map(JoinHandle::join);
        };
        closing.thread = thread::spawn("tagwire-unmap", close).ok();
        if closing.thread.is_none() {
            drop(closing);
            close_all();
        }
    }
}

pub fn is_closing() -> bool {
    !lock(&CLOSING).due.is_empty()
}

pub fn await_closing() {
    let closing = lock(&CLOSING).thread.take();
    let _ = closing.map(JoinHandle::join);
}
