//! Keeps Tagwire's copies behind the program's plain `cuMemcpy` calls.
//!
//! Such a call may return before its bytes have moved, yet MPI programs take its return for its end.
//! The attribute `SYNC_MEMOPS` makes that true for one allocation, but memory from `cuMemMap`
//! refuses it, and a pool's may. An operation on such memory waits for a barrier instead: an event
//! in the legacy default stream, which comes after the work of the per-thread default streams too.
//!
//! A barrier also waits for kernels that have nothing to do with the buffer. So from CUDA 12.1 on
//! the context gets the flag `CU_CTX_SYNC_MEMOPS`, and once a later barrier has passed no more are
//! needed. Setting the flag can deadlock with a thread that is blocked in the driver, so that is
//! done once, and only while the default stream is idle.

use super::driver::Allocation;
use super::library::{call, look_up, raw};
use super::station::{Mark, Station};
use crate::base::Result;
use crate::sys::clock::{self, MILLISECOND};
use cudarc::driver::sys::{CUctx_flags, CUresult, CUstream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// `CU_STREAM_LEGACY`.
const DEFAULT_STREAM: CUstream = std::ptr::without_provenance_mut(1);
const FLAG: u32 = CUctx_flags::CU_CTX_SYNC_MEMOPS as u32;
/// How long the registration of a region waits for a context to become synchronous.
const PATIENCE: u64 = 100 * MILLISECOND;

/// What is known of one context's plain copies. The flags hand over no data, so they are relaxed.
pub struct CopyOrder {
    /// Whether memory that has no context of its own has refused the attribute.
    refuses_attribute: AtomicBool,
    takes_flag: AtomicBool,
    /// Whether the copies that began before the context had the flag are over.
    is_drained: AtomicBool,
}

impl CopyOrder {
    pub fn new() -> Self {
        let takes_flag = look_up("cuCtxSetFlags").is_some().into();
        Self { refuses_attribute: false.into(), takes_flag, is_drained: false.into() }
    }

    /// Gives an allocation the attribute, which waits for the plain copies that are using it. False
    /// where its operations need barriers instead.
    pub fn make_synchronous(&self, allocation: &Allocation) -> bool {
        if allocation.has_context {
            return allocation.make_synchronous();
        }
        let is_refused = self.refuses_attribute.load(Relaxed) || !allocation.make_synchronous();
        self.refuses_attribute.fetch_or(is_refused, Relaxed);
        !is_refused
    }

    /// The flags of the current context, unless the driver is too old for the one that matters.
    /// They are read each time, since the program may replace them.
    fn flags(&self) -> Option<u32> {
        let mut flags = 0;
        // SAFETY: it only writes the flags.
        (self.takes_flag.load(Relaxed) && unsafe { call!(cuCtxGetFlags(&mut flags)) }.is_ok())
            .then_some(flags)
    }

    /// Adds the flag to those of the current context. False where that cannot be done now.
    fn add_flag(&self, flags: u32) -> bool {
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

/// The end of the plain copies that a context had begun at some time.
pub struct Barrier {
    /// `None` while a blocking stream captures a graph, which an event would spoil.
    mark: Option<Mark>,
    /// Whether all plain copies after it are synchronous.
    pub is_last: bool,
    station: Arc<Station>,
}

impl Barrier {
    /// `None` where every plain copy of the context is over when it returns.
    pub fn new(station: &Arc<Station>) -> Result<Option<Self>> {
        let (_entered, order) = (station.context.enter()?, &station.order);
        let flags = order.flags();
        let has_flag = flags.is_some_and(|flags| flags & FLAG != 0);
        if has_flag && order.is_drained.load(Relaxed) {
            return Ok(None);
        }
        order.is_drained.store(false, Relaxed);
        let mut barrier = Self { mark: None, is_last: false, station: station.clone() };
        let mut status = 0u32;
        // SAFETY: the stream is the context's own, which is current. The status is only written.
        unsafe {
            let capture = raw!(cuStreamIsCapturing(DEFAULT_STREAM, (&raw mut status).cast()));
            if capture != CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT {
                barrier.is_last = has_flag || flags.is_some_and(|flags| order.add_flag(flags));
                barrier.mark = Some(station.record(DEFAULT_STREAM)?);
            }
        }
        Ok(Some(barrier))
    }

    /// `None` until those copies are over, or the context has failed.
    pub fn poll(&self) -> Option<Result<()>> {
        let passed = self.mark.as_ref().map_or(Some(Ok(())), Mark::poll)?;
        if self.is_last && passed.is_ok() {
            self.station.order.is_drained.store(true, Relaxed);
        }
        Some(passed)
    }
}

/// Gives a context a short while to become synchronous, so that peers may reach a region directly.
pub fn await_synchronous(station: &Arc<Station>) {
    let deadline = clock::now() + PATIENCE;
    let has_time = || station.order.takes_flag.load(Relaxed) && clock::now() < deadline;
    while has_time()
        && let Ok(Some(barrier @ Barrier { mark: Some(_), .. })) = Barrier::new(station)
    {
        while barrier.poll().is_none() && has_time() {
            std::thread::yield_now();
        }
    }
}
