//! The description of data in any layout.

use super::boundary::{borrow, bytes, guard, invalid, non_null, sized, slice};
use super::worker::tagwire_worker;
use crate::api::raw::{
    Data, Piece, Pieces, Placement, RawPacker, RawSpan, RawSpanMut, Status, Strided, Worker,
    report_release,
};
use crate::api::{Dimension, MemoryKind, Result};
use std::ffi::c_void;

#[repr(u64)]
pub enum tagwire_layout {
    /// `length` bytes at `start`.
    LAYOUT_CONTIGUOUS = 0,
    /// The `count` runs in `iovec`, in order.
    LAYOUT_IOVEC = 1,
    /// Blocks of `length` bytes, the first at `start`, repeated by the `count` `dimensions`,
    /// innermost first. There are at most four.
    LAYOUT_STRIDED = 2,
    /// `length` bytes that `pack` gives to a send or `unpack` takes from a receive.
    LAYOUT_CALLBACKS = 3,
}

/// Where an operation's bytes are. The struct and its arrays are copied; the memory that they
/// describe, and `argument`, must last until the operation completes.
///
/// The callbacks get each byte once, front to back, cut at any offset, and must deal with all
/// `length` of a call. They return zero, or anything else to fail the operation with
/// TAGWIRE_ERROR_PACKING. They run with the worker locked, on any thread that calls it, and must not
/// call it.
#[repr(C)]
pub struct tagwire_data {
    /// sizeof this struct.
    pub size: u64,
    /// One of tagwire_layout.
    pub layout: u64,
    pub start: *mut c_void,
    pub length: u64,
    pub count: u64,
    pub iovec: *const Piece,
    pub dimensions: *const Dimension,
    pub pack: Option<
        unsafe extern "C" fn(
            argument: *mut c_void,
            offset: u64,
            into: *mut c_void,
            length: u64,
        ) -> i32,
    >,
    pub unpack: Option<
        unsafe extern "C" fn(
            argument: *mut c_void,
            offset: u64,
            from: *const c_void,
            length: u64,
        ) -> i32,
    >,
    pub argument: *mut c_void,
    /// One of tagwire_memory. Stating TAGWIRE_MEMORY_HOST saves asking the CUDA driver.
    pub memory: u64,
    /// One if the memory must not be touched before the work that is now in `stream` is over.
    pub after_stream: u64,
    /// A CUstream or cudaStream_t. Null is the default stream.
    pub stream: *mut c_void,
}

struct Callbacks(tagwire_data);

// SAFETY: the header says that the callbacks run on any thread.
unsafe impl Send for Callbacks {}

impl RawPacker for Callbacks {
    fn pack(&mut self, offset: usize, into: RawSpanMut) -> bool {
        // SAFETY: the function gets the argument that came with it, and a span that lasts for the call.
        self.0.pack.is_some_and(|pack| unsafe {
            pack(self.0.argument, offset as u64, into.as_mut_ptr().cast(), into.len() as u64) == 0
        })
    }

    fn unpack(&mut self, offset: usize, from: RawSpan) -> bool {
        // SAFETY: the function gets the argument that came with it, and a span that lasts for the call.
        self.0.unpack.is_some_and(|unpack| unsafe {
            unpack(self.0.argument, offset as u64, from.as_ptr().cast(), from.len() as u64) == 0
        })
    }
}

/// # Safety
/// The pointer is null or readable for its stated size. The memory and the stream that the struct
/// names stay valid until the operation completes.
pub unsafe fn described(worker: &Worker, data: *const tagwire_data, sending: bool) -> Result<Data> {
    use MemoryKind::*;
    // SAFETY: the struct is readable for its stated size, and zeros are valid in each of its fields.
    let data = unsafe { sized(non_null(data.cast_mut(), "data")?.as_ptr(), 104, "data") }?;
    let Some(&memory) = [Unknown, Host, Device, Managed].get(data.memory as usize) else {
        return Err(invalid(format_args!("`data.memory` is {}, which is unknown", data.memory)));
    };
    let after = match data.after_stream {
        0 if data.stream.is_null() => None,
        1 => Some(data.stream),
        _ => return Err(invalid("`data.after_stream` must be one with a stream, or else zero")),
    };
    // SAFETY: the memory and the stream that the struct names are valid.
    unsafe { worker.locate(laid_out(data, sending)?, Placement { memory, after }) }
}

/// # Safety
/// As for [`described`].
#[inline(always)]
unsafe fn laid_out(data: tagwire_data, sending: bool) -> Result<Data> {
    use tagwire_layout::*;
    // SAFETY: the arrays are readable for `count`, and the memory lasts until the operation completes.
    unsafe {
        let is = |layout: tagwire_layout| data.layout == layout as u64;
        if is(LAYOUT_CONTIGUOUS) {
            bytes(data.start, data.length).map(Data::from)
        } else if is(LAYOUT_IOVEC) {
            Pieces::new(slice(data.iovec, data.count, "data.iovec")?).map(Data::from)
        } else if is(LAYOUT_STRIDED) {
            let dimensions = slice(data.dimensions, data.count, "data.dimensions")?;
            Strided::new(data.start.cast(), data.length as usize, dimensions).map(Data::from)
        } else if !is(LAYOUT_CALLBACKS) {
            Err(invalid(format_args!("`data.layout` is {}, which is unknown", data.layout)))
        } else if if sending { data.pack.is_none() } else { data.unpack.is_none() } {
            Err(invalid("a send needs `data.pack`, and a receive `data.unpack`"))
        } else if data.length > isize::MAX as u64 {
            Err(invalid("`data.length` is more than 2^63 - 1"))
        } else {
            Ok(Data::packed_raw(data.length as usize, Box::new(Callbacks(data))))
        }
    }
}

/// One if the worker takes device memory: there is a CUDA driver, and TAGWIRE_CUDA is not off. That
/// never changes, and says nothing of whether there is a GPU. Otherwise, and for null, zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_has_cuda(worker: *mut tagwire_worker) -> i32 {
    // SAFETY: unless null, the worker is live.
    unsafe { worker.as_ref() }.is_some_and(|worker| worker.0.has_cuda()).into()
}

/// Gives the tagwire_memory that an operation would find at a pointer, which is never unknown. It
/// does not start CUDA.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_memory_query(
    worker: *mut tagwire_worker,
    pointer: *const c_void,
    kind: *mut MemoryKind,
) -> Status {
    // SAFETY: unless null, the worker is live, and `kind` is writable.
    guard("tagwire_memory_query", || unsafe {
        non_null(kind, "kind")?.write(borrow(worker, "worker")?.0.memory_of(pointer.cast()));
        Ok(Status::OK)
    })
}

/// Has every worker drop the registrations that it keeps of these pages for later transfers. No
/// program needs to call it. It takes no lock and allocates nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tagwire_memory_released(start: *const c_void, length: u64) {
    report_release(start as usize, length as usize);
}
