//! Registered buffers of Tagwire's own.

use super::hca::{Hca, MemoryRegion, refused};
use super::table::{Keys, Memory, Sge};
use crate::base::Result;
use crate::sys::mapping::Mapping;
use crate::wire::verbs::BUFFER_BYTES;
use std::sync::Arc;

/// A run of buffers. They are shared memory, so that a fork leaves its pages where they are.
pub struct Slab {
    registration: MemoryRegion,
    mapping: Mapping,
}

// SAFETY: through a shared reference it only tells its addresses and its keys.
unsafe impl Sync for Slab {}

impl Slab {
    pub fn new(hca: &Arc<Hca>, buffers: usize, access: u32) -> Result<Self> {
        let mapping = Mapping::anonymous(buffers * BUFFER_BYTES)?;
        let (start, length) = (mapping.start() as u64, mapping.length() as u64);
        // SAFETY: the memory is the slab's own, and outlives the registration.
        let registered = unsafe { hca.register(Memory::at(start, length, start), access) };
        Ok(Self {
            registration: registered.map_err(|it| refused("register buffers", it))?,
            mapping,
        })
    }

    #[inline(always)]
    pub fn start(&self) -> u64 {
        self.mapping.start() as u64
    }

    #[inline(always)]
    pub fn keys(&self) -> Keys {
        self.registration.keys
    }

    /// Gives `None` where the address is not in the slab.
    #[inline(always)]
    pub fn buffer_at(&self, address: u64) -> Option<Sge> {
        let is_inside = address.wrapping_sub(self.start()) < self.mapping.length() as u64;
        is_inside.then(|| Sge { address, length: BUFFER_BYTES as u32, key: self.keys().local })
    }

    pub fn buffers(&self) -> impl Iterator<Item = Sge> {
        (self.start()..).step_by(BUFFER_BYTES).map_while(|address| self.buffer_at(address))
    }
}
