//! Finding out where the caller's data is.

use super::worker::Worker;
use crate::base::{Error, Result};
use crate::memory::Buffer;
use crate::memory::cuda::{self, MemoryKind, Placement};
use crate::memory::{Bytes, Data};

/// A call that takes [`Bytes`] asks where they are. One that takes [`Data`] does not, so that is
/// host memory unless it came from [`Self::locate`].
impl Worker {
    /// Whether device memory can be used. It says nothing of whether there is a GPU.
    pub fn has_cuda(&self) -> bool {
        self.cuda.is_some()
    }

    /// Never `Unknown`.
    #[inline(always)]
    pub fn memory_of(&self, pointer: *const u8) -> MemoryKind {
        self.cuda.as_ref().map_or(MemoryKind::Host, |cuda| cuda.memory_of(pointer))
    }

    #[inline(always)]
    pub(super) fn is_host(&self, bytes: Bytes) -> bool {
        self.memory_of(bytes.start()) == MemoryKind::Host
    }

    /// The data, as one operation of this worker must treat it.
    ///
    /// # Safety
    /// The placement's stream, if it has one, is valid.
    #[inline(always)]
    pub unsafe fn locate(&self, data: Data, placement: Placement) -> Result<Data> {
        let claims_device = matches!(placement.memory, MemoryKind::Device | MemoryKind::Managed);
        match &*self.cuda {
            // SAFETY: the caller promises it.
            Some(cuda) => unsafe { cuda.locate(data, placement) },
            None if placement.after.is_some() || claims_device && data.length() > 0 => {
                Err(lacks_cuda())
            }
            None => Ok(data),
        }
    }

    /// Like [`Self::locate`], where nothing is stated.
    #[inline(always)]
    pub fn located(&self, bytes: Bytes) -> Result<Data> {
        // SAFETY: there is no stream.
        unsafe { self.locate(bytes.into(), Placement::default()) }
    }
}

#[cold]
fn lacks_cuda() -> Error {
    let reason = cuda::obstacle().unwrap_or("TAGWIRE_CUDA is off");
    Error::invalid(format_args!("device memory and streams need the CUDA driver, and {reason}"))
}
