//! Short copies that the CPU makes itself, through a mapping of the GPU's memory from NVIDIA's
//! gdrcopy. They need no stream and no event, which are most of a short message's time.

use super::context_state::{ContextState, Direction};
use super::driver::{self, Allocation};
use super::expiry::{self, LONGEST_IDLE};
use super::library::call;
use crate::base::{Error, ErrorKind, Result};
use crate::sys::log;
use crate::sys::mutex::lock;
use libloading::Library;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

const GPU_PAGE: u64 = 64 << 10;
/// Writes are posted, but each read waits for the bus. Past these lengths the GPU's own copy wins.
const LONGEST_WRITE: usize = 32 << 10;
const LONGEST_READ: usize = 2 << 10;
/// Mapping takes as long as some tens of copies, so only pages that are used this often are mapped.
const USES_TO_MAP: u32 = 16;
const MOST_WINDOWS: usize = 256;
/// A mapping may keep its whole allocation after that is freed. Those add up to no more than this.
const MOST_BYTES: u64 = 1 << 30;

/// The functions of gdrapi.h. Its handles are all of a pointer's size.
struct Api {
    device: usize,
    pin: unsafe extern "C" fn(usize, u64, usize, u64, u32, *mut usize) -> c_int,
    unpin: unsafe extern "C" fn(usize, usize) -> c_int,
    get_info: unsafe extern "C" fn(usize, usize, *mut [u64; 16]) -> c_int,
    map: unsafe extern "C" fn(usize, usize, *mut usize, usize) -> c_int,
    unmap: unsafe extern "C" fn(usize, usize, usize, usize) -> c_int,
    write: unsafe extern "C" fn(usize, usize, *const u8, usize) -> c_int,
    read: unsafe extern "C" fn(usize, *mut u8, usize, usize) -> c_int,
}

static API: LazyLock<Option<Api>> = LazyLock::new(|| {
    let _stdio = crate::sys::stdio::guard();
    // SAFETY: the library is NVIDIA's and is never unloaded, and these are its declarations.
    unsafe {
        let it = ManuallyDrop::new(Library::new("libgdrapi.so.2").ok()?);
        Some(Api {
            pin: *it.get("gdr_pin_buffer").ok()?,
            unpin: *it.get("gdr_unpin_buffer").ok()?,
            get_info: *it.get("gdr_get_info_v2").or_else(|_| it.get("gdr_get_info")).ok()?,
            map: *it.get("gdr_map").ok()?,
            unmap: *it.get("gdr_unmap").ok()?,
            write: *it.get("gdr_copy_to_mapping").ok()?,
            read: *it.get("gdr_copy_from_mapping").ok()?,
            // This fails where the kernel module is not loaded.
            device: Some(it.get::<unsafe extern "C" fn() -> usize>("gdr_open").ok()?())
                .filter(|&device| device != 0)?,
        })
    }
});

/// Pages of a GPU, mapped into the CPU's address space. The library is not thread-safe, so these
/// are made and dropped only under the lock of `WINDOWS`.
struct Mapped {
    api: &'static Api,
    handle: usize,
    /// The GPU's address of the mapping's first byte.
    start: u64,
    on_host: usize,
    length: usize,
}

impl Mapped {
    fn new(api: &'static Api, state: &ContextState, pages: &Range<u64>) -> Option<Self> {
        let (_entered, _stdio) = (state.context.enter().ok()?, crate::sys::stdio::guard());
        let (mut handle, mut info) = (0, [0; 16]);
        let check = |status| (status == 0).then_some(());
        // SAFETY: the kernel checks the range. `info` is longer than any version of its struct.
        unsafe {
            let length = (pages.end - pages.start) as usize;
            check((api.pin)(api.device, pages.start, length, 0, 0, &mut handle))?;
            let mut it = Self { api, handle, start: 0, on_host: 0, length: 0 };
            check((api.get_info)(api.device, handle, &mut info))?;
            let [start, length, ..] = info;
            (start <= pages.start && start + length >= pages.end).then_some(())?;
            check((api.map)(api.device, handle, &mut it.on_host, length as usize))?;
            (it.start, it.length) = (start, length as usize);
            Some(it)
        }
    }

    /// Returns whether the bytes have moved.
    ///
    /// # Safety
    /// The GPU's side lies within the pages, and within memory that is allocated.
    unsafe fn copy(&self, address: u64, bytes: &mut [u8], direction: Direction) -> bool {
        let (Api { read, write, .. }, length) = (self.api, bytes.len());
        let there = self.on_host + (address - self.start) as usize;
        // SAFETY: both sides have that length, which is not zero.
        unsafe {
            match direction {
                Direction::ToHost => read(self.handle, bytes.as_mut_ptr(), there, length) == 0,
                // A read returns only once the writes before it have reached the GPU.
                Direction::ToDevice => {
                    write(self.handle, there, bytes.as_ptr(), length) == 0
                        && read(self.handle, &mut 0, there + length - 1, 1) == 0
                }
            }
        }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: the mapping, if there is one, and the handle are this value's own.
        unsafe {
            if self.length > 0 {
                (self.api.unmap)(self.api.device, self.handle, self.on_host, self.length);
            }
            (self.api.unpin)(self.api.device, self.handle);
        }
    }
}

struct Window {
    allocation: Allocation,
    pages: Range<u64>,
    uses: u32,
    used_at: Instant,
    mapped: Option<Mapped>,
}

/// The pages that short messages have used, with the most recent last.
static WINDOWS: Mutex<Vec<Window>> = Mutex::new(Vec::new());

fn pages_of(start: u64, length: usize) -> Range<u64> {
    start / GPU_PAGE * GPU_PAGE..(start + length as u64).next_multiple_of(GPU_PAGE)
}

/// Has the GPU read what the CPU wrote through a mapping, and the other way round.
fn prove(api: &'static Api, state: &Arc<ContextState>) -> Result<()> {
    const LENGTH: usize = 1001;
    let failed = |why| Error::new(ErrorKind::Device, why);
    let [first, second] = [0, 1].map(|index| index * LENGTH as u64 + 3);
    let start = state.allocate(2 * GPU_PAGE as usize)?.next_multiple_of(GPU_PAGE);
    let mut pinned = state.pinned(2 * LENGTH)?;
    let host = pinned.as_mut_ptr() as u64;
    let pattern: Vec<u8> = (0..LENGTH).map(|at| (at % 251) as u8 + 1).collect();
    let (mut written, mut read) = (pattern.clone(), vec![0; LENGTH]);
    pinned[..LENGTH].fill(0);
    pinned[LENGTH..2 * LENGTH].copy_from_slice(&pattern);
    let _windows = lock(&WINDOWS);
    let mapped =
        Mapped::new(api, state, &pages_of(start, 1)).ok_or(failed("it cannot map the GPU"))?;
    // SAFETY: both places lie in the new page, and in the pinned memory, which outlasts the wait.
    unsafe {
        mapped.copy(start + first, &mut written, Direction::ToDevice);
        state.run(|stream| {
            call!(cuMemcpyAsync(host, start + first, LENGTH, stream))?;
            call!(cuMemcpyAsync(start + second, host + LENGTH as u64, LENGTH, stream))
        })?;
        mapped.copy(start + second, &mut read, Direction::ToHost);
    }
    let agrees = read == pattern && pinned[..LENGTH] == pattern;
    agrees.then_some(()).ok_or(failed("its bytes differ from the GPU's"))
}

fn is_proven(api: &'static Api, state: &Arc<ContextState>) -> bool {
    *state.has_gdrcopy.get_or_init(|| {
        let tell = |error: &Error| log::notice("cuda", &format!("gdrcopy is not used: {error}"));
        prove(api, state).inspect_err(tell).is_ok()
    })
}

/// Whether the mappings, with one more of this allocation, keep few enough bytes.
fn has_room(windows: &[Window], allocation: &Allocation) -> bool {
    let mapped = windows.iter().filter(|it| it.mapped.is_some()).map(|it| &it.allocation);
    let lengths: std::collections::BTreeMap<_, _> =
        mapped.chain([allocation]).map(|it| (it.id, it.length)).collect();
    lengths.values().sum::<u64>() <= MOST_BYTES
}

/// Copies between `bytes` and an address in an allocation, or returns false.
pub fn try_copy(
    state: &Arc<ContextState>,
    allocation: &Allocation,
    address: u64,
    bytes: &mut [u8],
    direction: Direction,
) -> bool {
    let longest = if direction == Direction::ToHost { LONGEST_READ } else { LONGEST_WRITE };
    // Only the id of `cuMemAlloc`'s memory stands for its pages. A copy must not overtake a queued one.
    let is_suited = (1..=longest).contains(&bytes.len())
        && (allocation.has_context && !allocation.is_managed)
        && (allocation.start <= address && address + bytes.len() as u64 <= allocation.range().end)
        && (state.uses_ipc && state.is_idle() && state.has_gdrcopy.get() != Some(&false));
    let Some(api) = is_suited.then(|| API.as_ref()).flatten() else { return false };
    if !is_proven(api, state) {
        return false;
    }
    let (pages, used_at) = (pages_of(address, bytes.len()), Instant::now());
    let mut windows = lock(&WINDOWS);
    let known =
        windows.iter().rposition(|it| it.allocation.id == allocation.id && it.pages == pages);
    let mut window = match known {
        Some(at) => windows.remove(at),
        None => Window { allocation: *allocation, pages, uses: 0, used_at, mapped: None },
    };
    (window.uses, window.used_at) = (window.uses.saturating_add(1), used_at);
    if window.uses == USES_TO_MAP && has_room(&windows, allocation) {
        window.mapped = Mapped::new(api, state, &window.pages);
        expiry::watch("gdrcopy", expire);
    }
    // SAFETY: the range lies in the allocation, whose id shows that these are still its pages.
    let copy = |mapped: &Mapped| unsafe { mapped.copy(address, bytes, direction) };
    let is_copied = window.mapped.as_ref().is_some_and(copy);
    if windows.len() == MOST_WINDOWS {
        windows.remove(0);
    }
    windows.push(window);
    is_copied
}

/// Drops the mappings that are idle, or whose memory was freed. It returns whether any is left.
fn expire(now: Instant) -> bool {
    let mut windows = lock(&WINDOWS);
    windows.retain(|Window { allocation, used_at, mapped, .. }| {
        let is_freed = || driver::lasting_id(allocation.start) != Some(allocation.id);
        now - *used_at < LONGEST_IDLE && !(mapped.is_some() && is_freed())
    });
    windows.iter().any(|window| window.mapped.is_some())
}

pub fn unmap_all() {
    lock(&WINDOWS).clear();
}
