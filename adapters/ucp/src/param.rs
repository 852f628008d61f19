//! Reading a `ucp_request_param_t`, and building one for a call that is older than it.

use crate::abi::*;
use crate::boundary::{Failure, Result};
use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;
use tagwire::MemoryKind;

/// A datatype's low bits are its class.
pub const DATATYPE_CLASS: u64 = (1 << DATATYPE_SHIFT) - 1;

/// Refuses memory on a GPU that neither the processor nor CUDA can copy from.
#[inline(always)]
pub fn check_memory_type(memory_type: c_uint) -> Result<()> {
    if is_unsupported(memory_type) {
        return Err(Failure::unsupported("the memory of a ROCm or Level Zero device"));
    }
    Ok(())
}

#[inline(always)]
fn is_unsupported(memory_type: c_uint) -> bool {
    matches!(memory_type, MEMORY_ROCM | MEMORY_ZE_DEVICE)
}

impl RequestParam {
    pub const NONE: Self = Self {
        op_attr_mask: 0,
        flags: 0,
        request: null_mut(),
        cb: None,
        datatype: 0,
        user_data: null_mut(),
        reply_buffer: null_mut(),
        memory_type: 0,
        recv_info: null_mut(),
    };

    /// Returns whether the mask has any of the bits.
    #[inline(always)]
    pub fn has(&self, bits: u32) -> bool {
        self.op_attr_mask & bits != 0
    }

    #[inline(always)]
    pub fn flags(&self) -> u32 {
        if self.has(Self::FLAGS) { self.flags } else { 0 }
    }

    /// The default datatype is bytes.
    #[inline(always)]
    pub fn datatype(&self) -> u64 {
        if self.has(Self::DATATYPE) { self.datatype } else { 1 << DATATYPE_SHIFT | DATATYPE_CONTIG }
    }

    /// Returns the size of one element, or `None` unless the datatype is contiguous.
    #[inline(always)]
    pub fn element_size(&self) -> Option<usize> {
        let datatype = self.datatype();
        let is_contiguous = datatype & DATATYPE_CLASS == DATATYPE_CONTIG;
        is_contiguous.then_some((datatype >> DATATYPE_SHIFT) as usize)
    }

    /// Returns the memory type that the caller states. Any other number counts as unknown, since
    /// the number for that differs between versions of UCX.
    #[inline(always)]
    pub fn memory(&self) -> MemoryKind {
        match self.memory_type {
            _ if !self.has(Self::MEMORY_TYPE) => MemoryKind::Unknown,
            MEMORY_HOST => MemoryKind::Host,
            MEMORY_CUDA => MemoryKind::Device,
            MEMORY_CUDA_MANAGED => MemoryKind::Managed,
            _ => MemoryKind::Unknown,
        }
    }

    #[inline(always)]
    pub fn has_unsupported_memory(&self) -> bool {
        self.has(Self::MEMORY_TYPE) && is_unsupported(self.memory_type)
    }

    #[inline(always)]
    pub fn check_memory_type(&self) -> Result<()> {
        if self.has(Self::MEMORY_TYPE) { check_memory_type(self.memory_type) } else { Ok(()) }
    }

    /// Refuses an operation that may be left pending, if the caller wants it done at once or not at all.
    #[inline(always)]
    pub fn check_may_be_pending(&self) -> Result<()> {
        if self.has(OP_FORCE_IMM_CMPL) { Err(Code::ERR_NO_RESOURCE.into()) } else { Ok(()) }
    }

    /// Adds one of the `OP_` flags.
    #[inline(always)]
    pub fn with(self, bits: u32) -> Self {
        Self { op_attr_mask: self.op_attr_mask | bits, ..self }
    }

    #[inline(always)]
    pub fn with_flags(self, flags: u32) -> Self {
        Self { flags, ..self.with(Self::FLAGS) }
    }

    /// The datatype is one that a caller of UCP gave, as are the callback and the request below.
    #[inline(always)]
    pub fn with_datatype(self, datatype: u64) -> Self {
        Self { datatype, ..self.with(Self::DATATYPE) }
    }

    #[inline(always)]
    pub fn with_callback(self, cb: Callback) -> Self {
        Self { cb, ..self.with(Self::CALLBACK) }
    }

    /// # Safety
    /// The library's part of a request lies before the pointer, and stays until it completes.
    #[inline(always)]
    pub unsafe fn with_request(self, request: *mut c_void) -> Self {
        Self { request, ..self.with(Self::REQUEST) }
    }

    /// Has a stream receive that is done at once write its length there.
    pub fn with_length_out(self, length: &mut usize) -> Self {
        Self { recv_info: std::ptr::from_mut(length).cast(), ..self.with(Self::RECV_INFO) }
    }
}
