//! Makes the program's `cuMemcpy` calls synchronous, so that Tagwire's copies come after them.
//!
//! Such a call may return before its bytes have moved, yet MPI programs take its return for its end.
//! The attribute `SYNC_MEMOPS` makes that true for one allocation, but memory from `cuMemMap`
//! refuses it, and a pool's may. An operation on such memory waits for a barrier instead.
//!
//! A barrier also waits for kernels that have nothing to do with the buffer. So from CUDA 12.1 on
//! the context gets the flag `CU_CTX_SYNC_MEMOPS`, and once a later barrier has passed no more are
//! needed. Setting the flag can deadlock with a thread that is blocked in the driver, so that is
//! done once, and only while the default stream is idle.

use super::driver::Allocation;
use super::library::{call, look_up, raw};
use cudarc::driver::sys::{CUctx_flags, CUresult, CUstream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// This is the driver's `CU_STREAM_LEGACY`.
pub const DEFAULT_STREAM: CUstream = std::ptr::without_provenance_mut(1);
pub const FLAG: u32 = CUctx_flags::CU_CTX_SYNC_MEMOPS as u32;

/// What is known of the copies in one context. The flags hand over no data, so they are relaxed.
pub struct SyncMemops {
    /// Whether memory that has no context of its own has refused the attribute.
    refuses_attribute: AtomicBool,
    /// Whether the driver can set the context's flag, as far as is known.
    pub takes_flag: AtomicBool,
    /// Whether the copies that began before the context had the flag are over.
    pub is_drained: AtomicBool,
}

impl SyncMemops {
    pub fn new() -> Self {
        let takes_flag = look_up("cuCtxSetFlags").is_some().into();
        Self { refuses_attribute: false.into(), takes_flag, is_drained: false.into() }
    }

    /// Gives an allocation the attribute, which waits for the copies that are using it. It returns false
    /// where its operations need barriers instead.
    pub fn set_for(&self, allocation: &Allocation) -> bool {
        if allocation.has_context {
            return allocation.make_synchronous();
        }
        let is_refused = self.refuses_attribute.load(Relaxed) || !allocation.make_synchronous();
        self.refuses_attribute.fetch_or(is_refused, Relaxed);
        !is_refused
    }

    /// The flags of the current context, unless the driver is too old for the one that matters.
    /// They are read each time, since the program may replace them.
    pub fn flags(&self) -> Option<u32> {
        let mut flags = 0;
        // SAFETY: the call only writes the flags, through a reference.
        (self.takes_flag.load(Relaxed) && unsafe { call!(cuCtxGetFlags(&mut flags)) }.is_ok())
            .then_some(flags)
    }

    /// Adds the flag to those of the current context, and returns whether that could be done now.
    pub fn add_flag(&self, flags: u32) -> bool {
        // SAFETY: the stream is the current context's, and `flags` has found the second function.
        unsafe {
            if raw!(cuStreamQuery(DEFAULT_STREAM)) != CUresult::CUDA_SUCCESS {
                return false;
            }
            let is_set = call!(cuCtxSetFlags(flags | FLAG)).is_ok();
            self.takes_flag.store(is_set, Relaxed);
            is_set
        }
    }
}
