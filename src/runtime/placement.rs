//! Finding out where the caller's data is.

use super::engine::Engine;
use super::worker::Worker;
use crate::base::{Error, Result, Update};
use crate::memory::cuda::{self, MemoryKind, Placement};
use crate::memory::{Buffer, Bytes, Data};

/// A run of the caller's memory, and the kind of memory that it is. Each call that takes one also
/// takes plain [`Bytes`], whose kind is `Unknown`.
///
/// Where there is a CUDA driver, stating `Host` saves finding out.
#[derive(Clone, Copy)]
pub struct Contiguous {
    pub bytes: Bytes,
    pub memory: MemoryKind,
}

impl From<Bytes> for Contiguous {
    #[inline(always)]
    fn from(bytes: Bytes) -> Self {
        Self { bytes, memory: MemoryKind::Unknown }
    }
}

/// A call that takes [`Contiguous`] memory finds out where it is. One that takes [`Data`] does not,
/// so that is host memory unless it came from [`Self::locate`].
impl Worker {
    /// Whether device memory can be used. It says nothing of whether there is a GPU.
    pub fn has_cuda(&self) -> bool {
        self.cuda.is_some()
    }

    /// Returns the kind of memory at a pointer, which is never `Unknown`.
    #[inline(always)]
    pub fn memory_of(&self, pointer: *const u8) -> MemoryKind {
        self.cuda.as_ref().map_or(MemoryKind::Host, |cuda| cuda.memory_of(pointer))
    }

    /// Finds out where a buffer is, if the caller has not said.
    #[inline(always)]
    pub(super) fn resolve(&self, Contiguous { bytes, memory }: Contiguous) -> Contiguous {
        let is_stated = memory != MemoryKind::Unknown;
        Contiguous { bytes, memory: if is_stated { memory } else { self.memory_of(bytes.start()) } }
    }

    /// Like [`Self::try_with`], for work that touches a buffer with the processor. It also declines
    /// unless that is known to be host memory.
    #[inline(always)]
    pub(super) fn try_with_host<R>(
        &self,
        buffer @ Contiguous { memory, .. }: Contiguous,
        work: impl FnOnce(&mut Engine) -> Option<R>,
    ) -> Option<R> {
        let is_host = memory == MemoryKind::Host
            || memory == MemoryKind::Unknown && !self.is_unplaced(buffer);
        if is_host { self.try_with(work) } else { None }
    }

    /// Whether it takes [`Self::resolve`] to tell what kind of memory a buffer is.
    #[inline(always)]
    pub(super) fn is_unplaced(&self, Contiguous { bytes, memory }: Contiguous) -> bool {
        memory == MemoryKind::Unknown
            && matches!(&*self.cuda, Some(cuda) if !cuda.is_in_heap(bytes.start()))
    }

    /// Returns the data as one operation of this worker must treat it.
    ///
    /// # Safety
    /// The placement's stream, if it has one, is valid.
    #[inline(always)]
    pub unsafe fn locate(&self, data: Data, placement: Placement) -> Result<Data> {
        let claims_device = matches!(placement.memory, MemoryKind::Device | MemoryKind::Managed);
        match &*self.cuda {
            // SAFETY: the driver is handed only the placement's stream, which is valid.
            Some(cuda) => unsafe { cuda.locate(data, placement) },
            None if placement.after.is_some() || claims_device && data.length() > 0 => {
                Err(lacks_cuda())
            }
            None => Ok(data),
        }
    }

    /// Like [`Self::locate`], for contiguous memory that waits for no stream.
    #[inline(always)]
    pub fn located(&self, buffer: impl Into<Contiguous>) -> Result<Data> {
        let Contiguous { bytes, memory } = buffer.into();
        // SAFETY: there is no stream.
        unsafe { self.locate(bytes.into(), memory.into()) }
    }

    /// Returns data for a receive, in which a GPU's kernel combines the message with `own` and writes
    /// `result`. It is `tagwire_receive_combining`'s, which says what the kernels take.
    ///
    /// # Safety
    /// `own` is as long as `result`, and lasts as long.
    pub unsafe fn combining(&self, own: *const u8, result: Bytes, update: Update) -> Result<Data> {
        self.cuda.as_ref().as_ref().ok_or_else(lacks_cuda)?.combining(own, result, update)
    }
}

#[cold]
fn lacks_cuda() -> Error {
    let reason = cuda::obstacle().unwrap_or("TAGWIRE_CUDA is off");
    Error::invalid(format_args!("device memory and streams need the CUDA driver, and {reason}"))
}
