//! Regions, their keys, and remote regions.

use super::boundary::{borrow, bytes, guard, invalid, non_null, peer, slice};
use super::endpoint::tagwire_endpoint;
use super::worker::{call, tagwire_worker};
use crate::api::raw::{RegionId, Status};
use crate::api::{Error, ErrorKind, RemoteId, Result, Rights};
use std::ffi::c_void;

/// Memory that a worker exposes to its peers. It is never zero, and a stale one is refused.
pub type tagwire_region = u64;

/// One worker's name for a region whose key it has opened. Never zero; a stale one is refused.
pub type tagwire_remote = u64;

#[repr(u64)]
#[expect(dead_code, reason = "it names the bits of `Rights` for C")]
pub enum tagwire_right_flags {
    /// Get.
    RIGHT_READ = 1,
    /// Put.
    RIGHT_WRITE = 2,
    /// Atomics, accumulates and signals, fetching or not.
    RIGHT_ATOMIC = 4,
    /// The three above.
    RIGHT_ALL = 7,
}

fn rights_of(bits: u64) -> Result<Rights> {
    Rights::from_bits(bits).filter(|&rights| rights != Rights::NONE).ok_or_else(|| {
        invalid(format_args!(
            "`rights` is {bits:#x}; it must be one or more of tagwire_right_flags"
        ))
    })
}

fn region_of(bits: u64) -> Result<RegionId> {
    RegionId::from_bits(bits).ok_or_else(|| invalid("`region` is zero"))
}

#[inline(always)]
pub fn remote_of(bits: u64) -> Result<RemoteId> {
    RemoteId::from_bits(bits).ok_or_else(|| invalid("`remote` is zero"))
}

/// Exposes host or device memory, at any alignment, with any of tagwire_right_flags. It must stay valid
/// until the region or the worker is destroyed. A worker's first region starts a thread, which
/// serves peers while the caller is outside the library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_region_register(
    worker: *mut tagwire_worker,
    start: *mut c_void,
    length: u64,
    rights: u64,
    region: *mut tagwire_region,
) -> Status {
    // SAFETY: unless null, the worker is live, the memory lasts while it is exposed, and `region`
    // is writable.
    guard("tagwire_region_register", || unsafe {
        let (worker, out) = (&borrow(worker, "worker")?.0, non_null(region, "region")?);
        bytes(start, length)?;
        out.write(worker.register(start.cast(), length as usize, rights_of(rights)?)?.bits());
        Ok(Status::OK)
    })
}

/// Like tagwire_region_register, with new memory that peers on this host map and reach by loads and
/// stores. It is zeroed and aligned to 4,096 bytes, lasts as long as the region, and takes a
/// descriptor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_region_allocate(
    worker: *mut tagwire_worker,
    length: u64,
    rights: u64,
    start: *mut *mut c_void,
    region: *mut tagwire_region,
) -> Status {
    // SAFETY: unless null, the worker is live, and `start` and `region` are writable.
    guard("tagwire_region_allocate", || unsafe {
        let (place, out) = (non_null(start, "start")?, non_null(region, "region")?);
        let (made, memory) =
            borrow(worker, "worker")?.0.allocate(length as usize, rights_of(rights)?)?;
        place.write(memory.as_ptr().cast());
        out.write(made.bits());
        Ok(Status::OK)
    })
}

/// Like tagwire_region_register, for memory that comes and goes under one key. The region's offsets
/// are addresses, and it holds only the ranges that are attached. Its owner checks each access, so
/// one that meets a hole may fail only when it completes or is flushed. It changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_region_create_sparse(
    worker: *mut tagwire_worker,
    rights: u64,
    region: *mut tagwire_region,
) -> Status {
    // SAFETY: unless null, the worker is live, and `region` is writable.
    guard("tagwire_region_create_sparse", || unsafe {
        let out = non_null(region, "region")?;
        out.write(borrow(worker, "worker")?.0.create_sparse(rights_of(rights)?)?.bits());
        Ok(Status::OK)
    })
}

/// Adds a range to a sparse region. It must overlap no other, and stay valid while it is attached.
/// Device memory takes a region that was made after the program started CUDA.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_region_attach(
    worker: *mut tagwire_worker,
    region: tagwire_region,
    start: *mut c_void,
    length: u64,
) -> Status {
    // SAFETY: unless null, the worker is live, and the memory lasts while it is exposed.
    guard("tagwire_region_attach", || unsafe {
        bytes(start, length)?;
        borrow(worker, "worker")?.0.attach(region_of(region)?, start.cast(), length as usize)?;
        Ok(Status::OK)
    })
}

/// Takes out the range that begins at `start`. Afterwards no peer touches it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_region_detach(
    worker: *mut tagwire_worker,
    region: tagwire_region,
    start: *mut c_void,
) -> Status {
    // SAFETY: unless null, the worker is live.
    guard("tagwire_region_detach", || unsafe {
        borrow(worker, "worker")?.0.detach(region_of(region)?, start.cast()).map(|()| Status::OK)
    })
}

/// Afterwards no peer touches the memory, and the region's keys are stale. It waits for a peer that
/// is in the middle of a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_region_destroy(
    worker: *mut tagwire_worker,
    region: tagwire_region,
) -> Status {
    // SAFETY: unless null, the worker is live.
    unsafe { call("tagwire_region_destroy", worker, |it| it.destroy_region(region_of(region)?)) }
}

/// Writes the bytes that a peer passes to tagwire_remote_open, for some or all of the region's
/// rights. They hold a secret, so give them to peers alone. A capacity of TAGWIRE_LONGEST_REGION_KEY always
/// does; with too little the status is TAGWIRE_ERROR_TRUNCATED, and only `length` is written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_region_key(
    worker: *mut tagwire_worker,
    region: tagwire_region,
    rights: u64,
    key: *mut c_void,
    capacity: u64,
    length: *mut u64,
) -> Status {
    // SAFETY: unless null, the worker is live, and `key` and `length` are writable.
    guard("tagwire_region_key", || unsafe {
        let made = borrow(worker, "worker")?.0.key(region_of(region)?, rights_of(rights)?)?;
        non_null(length, "length")?.write(made.len() as u64);
        if capacity < made.len() as u64 {
            let message = format!("the key has {} bytes, more than `capacity`", made.len());
            return Err(Error::new(ErrorKind::Truncated, message));
        }
        non_null(key, "key")?.cast::<u8>().as_ptr().copy_from(made.as_ptr(), made.len());
        Ok(Status::OK)
    })
}

/// Opens a key that the endpoint's worker made, which may be this one. Bytes past the key's own
/// length are ignored, and a damaged key is refused. The connection is made on first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_remote_open(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    key: *const c_void,
    length: u64,
    remote: *mut tagwire_remote,
) -> Status {
    // SAFETY: unless null, the worker is live, `key` is readable, and `remote` is writable.
    guard("tagwire_remote_open", || unsafe {
        let (out, key) = (non_null(remote, "remote")?, slice(key.cast(), length, "key")?);
        out.write(borrow(worker, "worker")?.0.open_remote(peer(endpoint)?, key)?.bits());
        Ok(Status::OK)
    })
}

/// Gives up the name and any pointer from it. Its accesses go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_remote_close(
    worker: *mut tagwire_worker,
    remote: tagwire_remote,
) -> Status {
    // SAFETY: unless null, the worker is live.
    unsafe { call("tagwire_remote_close", worker, |it| it.close_remote(remote_of(remote)?)) }
}

/// What the key says: the region's address in its owner's memory, its length, and the rights.
/// Each pointer may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_remote_query(
    worker: *mut tagwire_worker,
    remote: tagwire_remote,
    address: *mut u64,
    length: *mut u64,
    rights: *mut u64,
) -> Status {
    // SAFETY: unless null, the worker is live, and `address`, `length` and `rights` are writable.
    guard("tagwire_remote_query", || unsafe {
        let info = borrow(worker, "worker")?.0.remote_info(remote_of(remote)?)?;
        let values = [info.address, info.length as u64, info.rights.bits()];
        for (place, value) in [address, length, rights].into_iter().zip(values) {
            std::ptr::NonNull::new(place).inspect(|place| place.write(value));
        }
        Ok(Status::OK)
    })
}

/// Where loads and stores reach the region until `remote` is closed; null where they do not. They
/// do for this worker's own regions, and for those that a peer on shared memory allocated, but never
/// for device memory. Nothing checks them against the rights. The first call may wait for the
/// owner's thread to answer, and returns TAGWIRE_ERROR_TIMED_OUT after `timeout_ns`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_remote_pointer(
    worker: *mut tagwire_worker,
    remote: tagwire_remote,
    timeout_ns: u64,
    pointer: *mut *mut c_void,
) -> Status {
    // SAFETY: unless null, the worker is live, and `pointer` is writable.
    guard("tagwire_remote_pointer", || unsafe {
        let out = non_null(pointer, "pointer")?;
        let found = borrow(worker, "worker")?.0.remote_pointer(remote_of(remote)?, timeout_ns)?;
        out.write(found.unwrap_or(std::ptr::null_mut()).cast());
        Ok(found.map_or(Status::ERROR_TIMED_OUT, |_| Status::OK))
    })
}
