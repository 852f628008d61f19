//! A caller's buffer as Tagwire's data: contiguous, iovec or generic.

use crate::abi::*;
use crate::boundary::{Failure, Result, guard_status, non_null, read_array};
use crate::generic::{Direction, Generic, Packer, Packing};
use crate::param::DATATYPE_CLASS;
use crate::state::{Handle, Worker};
use std::ffi::c_void;
use tagwire::raw::{Bytes, Contiguous, Data, Piece, Pieces, Placement};

/// This is the buffer of one operation, with the parameters that say how to read it.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    start: *const c_void,
    count: usize,
    param: &'a RequestParam,
}

impl<'a> Buffer<'a> {
    /// # Safety
    /// `start` is null, or holds `count` of the datatype in `param` until the operation that it is
    /// given to completes. It is writable if that is a receive or a get.
    #[inline(always)]
    pub unsafe fn new(start: *const c_void, count: usize, param: &'a RequestParam) -> Self {
        Self { start, count, param }
    }

    #[inline(always)]
    pub fn count(self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn param(self) -> &'a RequestParam {
        self.param
    }

    /// Keeps at most the first `count` elements of a contiguous buffer.
    pub fn truncated(self, count: usize) -> Self {
        Self { count: count.min(self.count), ..self }
    }

    /// Returns `None` unless the data is contiguous, valid, and in memory that Tagwire supports.
    #[inline(always)]
    fn bytes(self) -> Option<Bytes> {
        let mut length = self.count;
        if self.param.has(RequestParam::DATATYPE | RequestParam::MEMORY_TYPE) {
            length = self.param.element_size()?.checked_mul(self.count)?;
            if self.param.has_unsupported_memory() {
                return None;
            }
        }
        let longest = if self.start.is_null() { 0 } else { isize::MAX as usize };
        // SAFETY: by `new`, a buffer that is not null has this length for the whole operation.
        (length <= longest).then(|| unsafe { Bytes::new(self.start.cast(), length) })
    }

    /// Returns the bytes with their memory type, as Tagwire's `try_` functions take them.
    #[inline(always)]
    pub fn contiguous(self) -> Option<Contiguous> {
        Some(Contiguous { bytes: self.bytes()?, memory: self.param.memory() })
    }

    /// Returns the data for the request's operation, whatever its datatype and memory type.
    #[inline(always)]
    pub fn data(self, worker: &Worker, direction: Direction, request: Handle) -> Result<Data> {
        self.param.check_memory_type()?;
        let data = match self.bytes() {
            Some(bytes) => bytes.into(),
            None => self.noncontiguous(direction, request)?,
        };
        // SAFETY: the memory type is the one that the caller states, and no CUDA stream is named.
        Ok(unsafe { worker.raw.locate(data, Placement::from(self.param.memory())) }?)
    }

    #[inline(never)]
    fn noncontiguous(self, direction: Direction, request: Handle) -> Result<Data> {
        match self.param.datatype() & DATATYPE_CLASS {
            DATATYPE_CONTIG => {
                Err(Failure::invalid("the buffer is null but not empty, or impossibly long"))
            }
            DATATYPE_IOV => {
                // SAFETY: by `new`, the memory that each entry names lasts for the whole operation.
                Ok(unsafe { Pieces::new(self.iovec()?) }?.into())
            }
            DATATYPE_GENERIC => {
                let packing = self.start_packing(direction)?;
                let length = packing.length();
                // SAFETY: the request keeps the packing until Tagwire has ended the operation.
                let packer = unsafe { Packer::new(request.keep(packing)) };
                if length > isize::MAX as usize {
                    return Err(Failure::invalid("the packed size is impossibly long"));
                }
                Ok(Data::packed_raw(length, Box::new(packer)))
            }
            _ => Err(Failure::unsupported("this class of datatype")),
        }
    }

    /// The datatype's class must be iovec.
    fn iovec(self) -> Result<&'a [Piece]> {
        // SAFETY: by `new`, there are `count` entries. They are laid out as Tagwire's pieces, which
        // layout.rs checks.
        unsafe { read_array(self.start.cast(), self.count, "buffer") }
    }

    /// The datatype's class must be generic.
    fn start_packing(self, direction: Direction) -> Result<Packing> {
        let generic = (self.param.datatype() & !DATATYPE_CLASS) as *const Generic;
        // SAFETY: a generic datatype is the box that `ucp_dt_create_generic` made, and by `new` the
        // buffer holds `count` of it.
        unsafe { Packing::start(*generic, self.start, self.count, direction) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_dt_create_generic(
    ops: Option<&GenericDtOps>,
    context: Argument,
    datatype_p: Option<&mut u64>,
) -> Code {
    guard_status("ucp_dt_create_generic", || {
        let (ops, datatype_p) = (*non_null(ops, "ops")?, non_null(datatype_p, "datatype_p")?);
        *datatype_p = Box::into_raw(Box::new(Generic { ops, context })) as u64 | DATATYPE_GENERIC;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_dt_destroy(datatype: u64) {
    if datatype & DATATYPE_CLASS == DATATYPE_GENERIC {
        // SAFETY: `ucp_dt_create_generic` boxed it, and pending operations have their own copies.
        drop(unsafe { Box::from_raw((datatype & !DATATYPE_CLASS) as *mut Generic) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_dt_query(datatype: u64, attr: Option<&mut DatatypeAttr>) -> Code {
    guard_status("ucp_dt_query", || {
        let attr = non_null(attr, "attr")?;
        let named = |field| has(attr.field_mask, field);
        if !named(DatatypeAttr::PACKED_SIZE) {
            return Ok(());
        }
        let count = if named(DatatypeAttr::COUNT) { attr.count } else { 1 };
        let param = RequestParam::NONE.with_datatype(datatype);
        let buffer = || {
            if !named(DatatypeAttr::BUFFER) {
                return Err(Failure::invalid("`attr` names no buffer"));
            }
            // SAFETY: the mask names the buffer, so it holds `count` of the datatype in this call.
            Ok(unsafe { Buffer::new(attr.buffer, count, &param) })
        };
        attr.packed_size = match datatype & DATATYPE_CLASS {
            DATATYPE_CONTIG => count.saturating_mul((datatype >> DATATYPE_SHIFT) as usize),
            DATATYPE_IOV => buffer()?.iovec()?.iter().map(|piece| piece.length as usize).sum(),
            DATATYPE_GENERIC => {
                let packing = buffer()?.start_packing(Direction::Out)?;
                let length = packing.length();
                packing.finish();
                length
            }
            _ => return Err(Failure::unsupported("this class of datatype")),
        };
        Ok(())
    })
}
