//! Counters.

use super::boundary::{borrow, guard, peer, write_sized};
use super::endpoint::tagwire_endpoint;
use super::worker::tagwire_worker;
use crate::api::raw::Status;
use crate::api::{Tally, Traffic};

/// What a worker has started, by protocol. A message counts once its envelope has left.
#[repr(C)]
pub struct tagwire_traffic {
    /// sizeof this struct, set by the caller.
    pub size: u64,
    /// Tagged and active messages that left in one frame.
    pub short_messages: Tally,
    /// Those that left in pieces, with no wait for their receive.
    pub eager_messages: Tally,
    /// Those whose data waited for their receive.
    pub rendezvous_messages: Tally,
    pub stream_sends: Tally,
    /// Puts, gets and updates.
    pub accesses: Tally,
}

/// How a worker has moved large data, and where it has had to fall back.
#[repr(C)]
pub struct tagwire_counters {
    /// sizeof this struct, set by the caller.
    pub size: u64,
    /// Copied by this worker straight from, and straight into, other workers' memory.
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// Of rendezvous messages, sent as frames instead.
    pub bytes_streamed: u64,
    /// Direct copies that were refused and finished another way.
    pub refused_copies: u64,
    /// How often it was past its budget, and told a peer to keep its data.
    pub throttles: u64,
    /// The memory that unexpected messages hold now, and the most that they have held.
    pub unexpected_bytes: u64,
    pub peak_unexpected_bytes: u64,
}

/// # Safety
/// As for [`write_sized`].
unsafe fn write_traffic(it: Traffic, out: *mut tagwire_traffic) -> crate::api::Result<Status> {
    let traffic = tagwire_traffic {
        size: 0,
        short_messages: it.short_messages,
        eager_messages: it.eager_messages,
        rendezvous_messages: it.rendezvous_messages,
        stream_sends: it.stream_sends,
        accesses: it.accesses,
    };
    // SAFETY: `out` is null or writable for its stated size, and a struct of words has no padding.
    unsafe { write_sized(traffic, out, 88, "traffic") }
}

/// What has gone to one peer. tagwire_endpoint_path tells by which path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_endpoint_traffic(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    traffic: *mut tagwire_traffic,
) -> Status {
    // SAFETY: unless null, the worker is live, and `traffic` is writable.
    guard("tagwire_endpoint_traffic", || unsafe {
        write_traffic(borrow(worker, "worker")?.0.traffic(peer(endpoint)?)?, traffic)
    })
}

/// What has gone to all peers, living or not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_traffic(
    worker: *mut tagwire_worker,
    traffic: *mut tagwire_traffic,
) -> Status {
    // SAFETY: unless null, the worker is live, and `traffic` is writable.
    guard("tagwire_worker_traffic", || unsafe {
        write_traffic(borrow(worker, "worker")?.0.counters()?.traffic, traffic)
    })
}

/// They count from the worker's start. TAGWIRE_SUMMARY prints them, and the traffic, at its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_counters(
    worker: *mut tagwire_worker,
    counters: *mut tagwire_counters,
) -> Status {
    // SAFETY: unless null, the worker is live, and `counters` is writable.
    guard("tagwire_worker_counters", || unsafe {
        let it = borrow(worker, "worker")?.0.counters()?;
        let found = tagwire_counters {
            size: 0,
            bytes_read: it.bytes_read,
            bytes_written: it.bytes_written,
            bytes_streamed: it.bytes_streamed,
            refused_copies: it.refused_copies,
            throttles: it.throttles,
            unexpected_bytes: it.unexpected_bytes,
            peak_unexpected_bytes: it.peak_unexpected_bytes,
        };
        write_sized(found, counters, 64, "counters")
    })
}
