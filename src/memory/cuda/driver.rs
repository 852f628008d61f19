//! The driver's contexts, and what it knows of a pointer.

use super::MemoryKind;
use super::library::{call, check, look_up, obstacle, raw};
use crate::base::{Error, Result};
use crate::sys::own_memory::is_readable;
use cudarc::driver::sys::{self, CUpointer_attribute as Attribute, CUresult, CUstreamCaptureMode};
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

/// Queries a pointer. All values are zero for memory that the driver does not know, and until the
/// program starts CUDA.
fn try_attributes<const N: usize>(address: u64, mut names: [Attribute; N]) -> Result<[u64; N]> {
    use CUresult::*;
    let mut values = [0; N];
    let mut places = values.each_mut().map(|value| (&raw mut *value).cast::<c_void>());
    // SAFETY: no attribute has more than eight bytes, and the shorter ones are the low ones.
    let result = unsafe {
        raw!(cuPointerGetAttributes(N as u32, names.as_mut_ptr(), places.as_mut_ptr(), address))
    };
    let unknown = [CUDA_ERROR_NOT_INITIALIZED, CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_INVALID_VALUE];
    if result == CUDA_SUCCESS {
        Ok(values)
    } else if unknown.iter().any(|&it| result == it) {
        Ok([0; N])
    } else {
        check("cuPointerGetAttributes", result).map(|()| values)
    }
}

fn attributes<const N: usize>(address: u64, names: [Attribute; N]) -> [u64; N] {
    try_attributes(address, names).unwrap_or([0; N])
}

pub fn has_started() -> bool {
    // SAFETY: the call only writes the handle, through a reference.
    unsafe { raw!(cuCtxGetCurrent(&mut null_mut())) == CUresult::CUDA_SUCCESS }
}

pub fn memory_of(address: u64) -> MemoryKind {
    use Attribute::*;
    const HOST: u64 = sys::CUmemorytype::CU_MEMORYTYPE_HOST as u64;
    const DEVICE: u64 = sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u64;
    match try_attributes(
        address,
        [CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE],
    ) {
        Ok([is_managed, _]) if is_managed != 0 => MemoryKind::Managed,
        Ok([_, DEVICE]) => MemoryKind::Device,
        // A pool or `cuMemCreate` can make memory on the host that only a GPU may touch.
        Ok([_, HOST]) if lasting_id(address).is_none() && !is_readable(address) => {
            MemoryKind::Device
        }
        // A failing driver must not stop the host's messages, nor have a device's memory loaded from.
        Err(_) if !is_readable(address) => MemoryKind::Device,
        _ => MemoryKind::Host,
    }
}

/// Returns values that change once the allocation at an address is freed.
pub fn fingerprint(address: u64) -> [u64; 2] {
    use Attribute::*;
    attributes(address, [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_BUFFER_ID])
}

/// The id of the allocation at an address, if that id stands for the same pages as long as it lasts.
/// It does not for memory from `cuMemMap`, where a part further on may be mapped anew, and is not
/// known to for a pool's.
pub fn lasting_id(address: u64) -> Option<u64> {
    use Attribute::*;
    let [context, id] =
        attributes(address, [CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_BUFFER_ID]);
    (context != 0).then_some(id)
}

/// The ordinal of the GPU whose memory is at an address. Memory on the host has none.
pub fn ordinal_of(address: u64) -> Option<i32> {
    let [device] =
        try_attributes(address, [Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]).ok()?;
    Some(device as i32).filter(|&ordinal| ordinal >= 0)
}

/// The addresses of the allocation at an address.
pub fn allocation_range(address: u64) -> Range<u64> {
    use Attribute::*;
    let [start, length] = attributes(
        address,
        [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE],
    );
    start..start + length
}

/// The addresses of the allocation at an address, or of its chunk if it is from `cuMemMap`. A
/// context must be current.
pub fn mapping_at(address: u64) -> Result<Range<u64>> {
    let (mut start, mut length) = (0, 0);
    // SAFETY: the call only writes its results.
    unsafe { call!(cuMemGetAddressRange_v2(&mut start, &mut length, address)) }?;
    Ok(start..start + length as u64)
}

/// The kinds of handle that memory may be exported by, as bits, and its pool or zero.
pub fn sharing_of(address: u64) -> [u64; 2] {
    use Attribute::*;
    attributes(
        address,
        [CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE],
    )
}

/// The PCI address of the GPU that this thread uses, if there is a driver and it has chosen one.
pub fn current_bus_id() -> Option<String> {
    obstacle().is_none().then(Context::current)??;
    let (mut text, device) = ([0u8; 32], Context::current_device().ok()?);
    // SAFETY: the call writes no more than that length.
    unsafe { call!(cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), 32, device)) }.ok()?;
    Some(CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.to_lowercase())
}

/// Makes a dma-buf of the pages that hold a range, and gives the range's offset in it.
pub fn export_dma_buf(range: Range<u64>) -> Option<(OwnedFd, u64)> {
    const DMA_BUF: sys::CUmemRangeHandleType =
        sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
    // Drivers have it from CUDA 11.7 on.
    look_up("cuMemGetHandleForAddressRange")?;
    let _entered = Allocation::at(range.start).ok()??.context.enter().ok()?;
    let _stdio = crate::sys::stdio::guard();
    let page = rustix::param::page_size() as u64;
    let start = range.start / page * page;
    let (length, mut file) = ((range.end.next_multiple_of(page) - start) as usize, -1);
    // SAFETY: the call writes a descriptor, which is then this function's own.
    unsafe {
        let place = (&raw mut file).cast();
        call!(cuMemGetHandleForAddressRange(place, start, length, DMA_BUF, 0)).ok()?;
        Some((OwnedFd::from_raw_fd(file), range.start - start))
    }
}

/// An allocation of device or managed memory.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub context: Context,
    /// No other allocation of this process ever has this id.
    pub id: u64,
    pub start: u64,
    pub length: u64,
    pub is_managed: bool,
    /// Memory from a pool or `cuMemMap` has no context. Its `context` is just one that can reach it.
    pub has_context: bool,
    is_synchronous: bool,
}

impl Allocation {
    /// Gives `None` for host memory.
    pub fn at(address: u64) -> Result<Option<Self>> {
        use Attribute::*;
        let is_managed = match memory_of(address) {
            MemoryKind::Host => return Ok(None),
            kind => kind == MemoryKind::Managed,
        };
        let [context, device, id, start, length, synchronous] = try_attributes(
            address,
            [
                CU_POINTER_ATTRIBUTE_CONTEXT,
                CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                CU_POINTER_ATTRIBUTE_BUFFER_ID,
                CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
            ],
        )?;
        let has_context = context != 0;
        let context = match context {
            // Memory on the host has a negative ordinal.
            0 if (device as i32) < 0 => {
                Context::current().map_or_else(|| Context::of_device(0), Ok)?
            }
            0 => Context::of_device(device as i32)?,
            owner => Context(owner as usize),
        };
        Ok(Some(Self {
            context,
            id,
            start,
            length,
            is_managed,
            has_context,
            is_synchronous: synchronous != 0,
        }))
    }

    /// Sets the attribute `SYNC_MEMOPS`, and returns whether the driver accepted that.
    pub fn make_synchronous(&self) -> bool {
        let (on, name) = (1u32, Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        // SAFETY: the value is of the attribute's type.
        let set = |_entered| unsafe {
            call!(cuPointerSetAttribute((&raw const on).cast(), name, self.start))
        };
        self.is_synchronous || self.context.enter().and_then(set).is_ok()
    }

    /// Whether a kernel in the allocation's context may read and write these spans of it. The driver
    /// refuses a copy that it may not make, where a kernel would ruin the context.
    pub fn admits_kernel(&self, spans: impl Iterator<Item = Range<u64>>) -> bool {
        const READ_WRITE: u64 = 3;
        let whole = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let Range { start: mut next, end } = whole.unwrap_or(self.start..self.start);
        let is_inside = self.start <= next && end <= self.range().end;
        if !is_inside || self.has_context {
            return is_inside;
        }
        // A range from `cuMemAddressReserve` may have gaps, and each chunk has rights of its own.
        let Ok(_entered) = self.context.enter() else { return false };
        while next < end {
            let [rights] = attributes(next, [Attribute::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS]);
            match mapping_at(next) {
                Ok(chunk) if rights == READ_WRITE && chunk.end > next => next = chunk.end,
                _ => return false,
            }
        }
        true
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.length
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context(usize);

/// Dropping this gives the thread its own context and capture mode back.
pub struct Entered {
    capture_mode: u32,
}

impl Context {
    pub fn current() -> Option<Self> {
        let mut context = null_mut();
        // SAFETY: the call only writes the handle, through a reference.
        let _ = unsafe { raw!(cuCtxGetCurrent(&mut context)) };
        (!context.is_null()).then_some(Self(context as usize))
    }

    pub fn current_device() -> Result<i32> {
        let mut device = 0;
        // SAFETY: the call only writes the device, through a reference.
        unsafe { call!(cuCtxGetDevice(&mut device)) }.map(|()| device)
    }

    /// Whether the CPU may touch managed memory while a kernel runs.
    pub fn shares_managed_memory(self) -> bool {
        let name = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
        let mut value = 0;
        // SAFETY: the call only writes the value, through a reference.
        let ask = |_entered| unsafe {
            call!(cuDeviceGetAttribute(&mut value, name, Self::current_device()?))
        };
        self.enter().and_then(ask).is_ok() && value != 0
    }

    /// Picks a context for memory from a pool or `cuMemMap`, which belongs only to a device.
    fn of_device(ordinal: i32) -> Result<Self> {
        let (mut device, mut flags, mut is_active, mut context) = (0, 0, 0, null_mut());
        // SAFETY: each only writes its results. The program's own count keeps the context.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal))?;
            call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active))?;
            if is_active == 0 {
                return Self::current().ok_or_else(|| {
                    Error::invalid("the device memory has no CUDA context; make one current")
                });
            }
            call!(cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(cuDevicePrimaryCtxRelease_v2(device))?;
        }
        Ok(Self(context as usize))
    }

    /// A default stream is that of the thread's context, or without one that of `otherwise`.
    ///
    /// # Safety
    /// The stream is valid.
    pub unsafe fn of_stream(stream: sys::CUstream, otherwise: Option<Self>) -> Result<Self> {
        let _entered = otherwise.filter(|_| Self::current().is_none()).map(Self::enter);
        let mut context = null_mut();
        // SAFETY: the caller gives a valid stream, and the call only writes the handle.
        unsafe { call!(cuStreamGetCtx(stream, &mut context)) }
            .map_err(|error| Error::invalid(format_args!("the stream has no context: {error}")))?;
        Ok(Self(context as usize))
    }

    /// Makes it current, and keeps this thread's calls from spoiling the capture of a graph.
    pub fn enter(self) -> Result<Entered> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: the context lasts while the program uses its memory.
        unsafe {
            call!(cuCtxPushCurrent_v2(self.0 as sys::CUcontext))?;
            let _ = raw!(cuThreadExchangeStreamCaptureMode((&raw mut mode).cast()));
        }
        Ok(Entered { capture_mode: mode })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: `enter` pushed a context on this thread, and the calls write only `self` and a local.
        unsafe {
            let _ = raw!(cuThreadExchangeStreamCaptureMode((&raw mut self.capture_mode).cast()));
            let _ = raw!(cuCtxPopCurrent_v2(&mut null_mut()));
        }
    }
}
