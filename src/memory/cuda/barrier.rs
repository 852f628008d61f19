//! Waits for the program's `cuMemcpy` calls, where `SYNC_MEMOPS` does not make them synchronous.
//!
//! A barrier is an event in the legacy default stream, which comes after the work of the per-thread
//! default streams too.

use super::context_state::{ContextState, Event};
use super::library::raw;
use super::sync_memops::{DEFAULT_STREAM, FLAG};
use crate::base::Result;
use crate::sys::clock::{self, MILLISECOND};
use cudarc::driver::sys::CUresult;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// How long the registration of a region waits for a context to become synchronous.
const TIMEOUT: u64 = 100 * MILLISECOND;

/// The end of the copies that the program had begun in a context when this was made.
pub struct Barrier {
    /// There is none while a blocking stream captures a graph, which an event would spoil.
    event: Option<Event>,
    /// Whether all of the program's later copies are synchronous, so that no other barrier follows.
    pub is_last: bool,
    state: Arc<ContextState>,
}

impl Barrier {
    /// Gives `None` where every `cuMemcpy` in the context is over when it returns.
    pub fn new(state: &Arc<ContextState>) -> Result<Option<Self>> {
        let _entered = state.context.enter()?;
        let sync_memops = &state.sync_memops;
        let flags = sync_memops.flags();
        let has_flag = flags.is_some_and(|flags| flags & FLAG != 0);
        if has_flag && sync_memops.is_drained.load(Relaxed) {
            return Ok(None);
        }
        sync_memops.is_drained.store(false, Relaxed);
        let mut barrier = Self { event: None, is_last: false, state: state.clone() };
        let mut status = 0u32;
        // SAFETY: the stream is the context's own, which is current. The status is only written.
        unsafe {
            let capture = raw!(cuStreamIsCapturing(DEFAULT_STREAM, (&raw mut status).cast()));
            if capture != CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT {
                barrier.is_last =
                    has_flag || flags.is_some_and(|flags| sync_memops.add_flag(flags));
                barrier.event = Some(state.record(DEFAULT_STREAM)?);
            }
        }
        Ok(Some(barrier))
    }

    /// Gives `None` until those copies are over, or the context has failed.
    pub fn poll(&self) -> Option<Result<()>> {
        let passed = self.event.as_ref().map_or(Some(Ok(())), Event::poll)?;
        if self.is_last && passed.is_ok() {
            self.state.sync_memops.is_drained.store(true, Relaxed);
        }
        Some(passed)
    }
}

/// Gives a context a short while to become synchronous, so that peers may reach a region directly.
pub fn await_synchronous(state: &Arc<ContextState>) {
    let deadline = clock::now() + TIMEOUT;
    let has_time = || state.sync_memops.takes_flag.load(Relaxed) && clock::now() < deadline;
    while has_time()
        && let Ok(Some(barrier @ Barrier { event: Some(_), .. })) = Barrier::new(state)
    {
        while barrier.poll().is_none() && has_time() {
            std::thread::yield_now();
        }
    }
}
