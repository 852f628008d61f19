//! The buffers that are measured, as regions of a worker.

use std::ffi::c_void;
use std::sync::OnceLock;

use libloading::Library;
use tagwire::Rights;
use tagwire::raw::{Bytes, RegionId, Worker};

use super::options::Memory;
use super::step::window_for;
use crate::failure::Failure;

/// Calls the CUDA driver. The arguments' types are the function's.
macro_rules! cuda {
    ($name:ident($($argument:expr => $kind:ty),*)) => {
        match driver()?.get::<unsafe extern "C" fn($($kind),*) -> i32>(stringify!($name)) {
            Ok(function) => match function($($argument),*) {
                0 => Ok(()),
                code => Err(Failure::Device(format!("{} gave error {code}", stringify!($name)))),
            },
            Err(error) => Err(Failure::Device(error.to_string())),
        }
    };
}

fn driver() -> Result<&'static Library, Failure> {
    static DRIVER: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: the library is NVIDIA's, and loading it does not start CUDA.
    let driver = DRIVER.get_or_init(|| unsafe { Library::new("libcuda.so.1") }.ok());
    driver.as_ref().ok_or_else(|| Failure::Device("there is no libcuda.so.1".into()))
}

fn allocate_on_device(length: usize) -> Result<*mut u8, Failure> {
    let (mut device, mut context, mut start) = (0, std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: these are the driver's signatures, and it only writes through the references.
    unsafe {
        cuda!(cuInit(0 => u32))?;
        cuda!(cuDeviceGet(&mut device => &mut i32, 0 => i32))?;
        cuda!(cuDevicePrimaryCtxRetain(&mut context => &mut *mut c_void, device => i32))?;
        cuda!(cuCtxSetCurrent(context => *mut c_void))?;
        cuda!(cuMemAlloc_v2(&mut start => &mut *mut u8, length => usize))?;
    }
    Ok(start)
}

/// A slot for each operation of a window. Dropping it frees nothing: [`Self::free`] does.
pub struct Slots {
    pub region: RegionId,
    pub size: usize,
    start: *mut u8,
    memory: Memory,
}

impl Slots {
    fn length(size: usize) -> usize {
        size.max(8) * window_for(size)
    }

    pub fn new(worker: &Worker, size: usize, memory: Memory) -> Result<Self, Failure> {
        let length = Self::length(size);
        let start = match memory {
            Memory::Host => {
                let mut bytes = Vec::new();
                bytes.try_reserve_exact(length).map_err(|_| Failure::NoMemory(length))?;
                bytes.resize(length, 1u8);
                Box::into_raw(bytes.into_boxed_slice()).cast()
            }
            Memory::Device if worker.has_cuda() => allocate_on_device(length)?,
            Memory::Device => {
                return Err(Failure::Device(
                    "there is no CUDA driver, or TAGWIRE_CUDA is off".into(),
                ));
            }
            Memory::Allocated => {
                let (region, start) = worker.allocate(length, Rights::ALL)?;
                return Ok(Self { region, size, start: start.as_ptr(), memory });
            }
        };
        // SAFETY: the memory lasts until `free`, which destroys the region first.
        let region = unsafe { worker.register(start, length, Rights::ALL) }?;
        Ok(Self { region, size, start, memory })
    }

    pub fn offset(&self, slot: usize) -> u64 {
        (slot % window_for(self.size) * self.size) as u64
    }

    pub fn bytes(&self, slot: usize) -> Bytes {
        // SAFETY: the slot lies within the memory, which is freed only when nothing is pending.
        unsafe { Bytes::new(self.start.wrapping_add(self.offset(slot) as usize), self.size) }
    }

    /// # Safety
    /// No operation on its bytes is pending.
    pub unsafe fn free(self, worker: &Worker) -> Result<(), Failure> {
        worker.destroy_region(self.region)?;
        let whole = std::ptr::slice_from_raw_parts_mut(self.start, Self::length(self.size));
        // SAFETY: the memory came from `new`, and nothing else has it now.
        unsafe {
            match self.memory {
                Memory::Host => drop(Box::from_raw(whole)),
                Memory::Device => cuda!(cuMemFree_v2(self.start => *mut u8))?,
                Memory::Allocated => {}
            }
        }
        Ok(())
    }
}
