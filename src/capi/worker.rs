//! Workers, progress and waiting.

use super::boundary::{borrow, guard, guard_start, invalid, known_flags, non_null, sized, text};
use super::context::tagwire_context;
use crate::api::Result;
use crate::api::raw::{Awaited, Host, Record, Status, Worker, WorkerOptions};
use std::ffi::{c_char, c_void};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;

/// Sends and receives for the process that made it.
pub struct tagwire_worker(pub(super) Worker);

#[repr(u64)]
pub enum tagwire_worker_flags {
    /// Several threads may call the worker at once. While only one does, this costs next to nothing.
    WORKER_THREAD_SAFE = 1,
    /// Accepted, and without effect. Tagwire learns of unmapped pages from the kernel, and keeps no
    /// registration with an RDMA adapter on the strength of reports alone.
    WORKER_RELEASES_ARE_REPORTED = 2,
}

/// A function of the caller's that answers yes (not zero) or no. It may call the worker.
pub type tagwire_predicate = Option<unsafe extern "C" fn(argument: *mut c_void) -> i32>;

#[repr(C)]
pub struct tagwire_worker_options {
    /// sizeof this struct.
    pub size: u64,
    /// Any of tagwire_worker_flags.
    pub flags: u64,
    /// What logs and errors call the worker, in 32 bytes at most. By default, its process id.
    pub name: *const c_char,
    /// The progress function of a runtime around the worker. Blocking calls run it now and then,
    /// and sleep no longer than 10 ms between. It answers yes to forbid sleep. Each thread that
    /// waits runs it, so several may at once.
    pub host_progress: tagwire_predicate,
    pub host_argument: *mut c_void,
    /// The network devices that it uses, as TAGWIRE_DEVICES names them. By default, that setting.
    pub devices: *const c_char,
}

/// Runs the body of a C function that does one thing to a worker.
///
/// # Safety
/// The worker is null or live.
pub(super) unsafe fn call(
    function: &str,
    worker: *mut tagwire_worker,
    body: impl FnOnce(&Worker) -> Result<()>,
) -> Status {
    // SAFETY: `borrow` refuses a null worker.
    guard(function, || body(&unsafe { borrow(worker, "worker") }?.0).map(|()| Status::OK))
}

/// Runs the body of a C function that starts an operation with a request.
///
/// # Safety
/// The worker is null or live, and `begin` starts an operation with the record that it gets.
#[inline(always)]
pub(super) unsafe fn start(
    function: &str,
    worker: *mut tagwire_worker,
    request: *mut Record,
    begin: impl FnOnce(&Worker, NonNull<Record>) -> Result<Status>,
) -> Status {
    // SAFETY: a null request is refused, and `begin` starts an operation with any other.
    unsafe {
        start_with_any(
            function,
            worker,
            request,
            #[inline(always)]
            |worker, _| begin(worker, non_null(request, "request")?),
        )
    }
}

/// Like [`start`], for an operation whose request may be null.
///
/// # Safety
/// As for that function.
#[inline(always)]
pub(super) unsafe fn start_with_any(
    function: &str,
    worker: *mut tagwire_worker,
    request: *mut Record,
    begin: impl FnOnce(&Worker, Option<NonNull<Record>>) -> Result<Status>,
) -> Status {
    // SAFETY: `borrow` refuses a null worker, and the status is that of an operation with this record.
    unsafe {
        guard_start(
            function,
            request,
            #[inline(always)]
            || {
                let worker = &borrow(worker, "worker")?.0;
                Ok((worker, begin(worker, NonNull::new(request))?))
            },
        )
    }
}

/// Makes a worker, which peers can reach from now on. The options may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_create(
    context: *const tagwire_context,
    options: *const tagwire_worker_options,
    worker: *mut *mut tagwire_worker,
) -> Status {
    // SAFETY: unless null, the context is live, `options` is readable, and `worker` is writable.
    guard("tagwire_worker_create", || unsafe {
        let (out, options) = (non_null(worker, "worker")?, sized(options, 48, "options")?);
        use tagwire_worker_flags::*;
        let [shared, reported] =
            [WORKER_THREAD_SAFE, WORKER_RELEASES_ARE_REPORTED].map(|it| it as u64);
        known_flags(options.flags, shared | reported)?;
        let argument = options.host_argument as usize;
        let host = options
            .host_progress
            .map(|progress| -> Host { Box::new(move || progress(argument as *mut c_void) != 0) });
        let options = WorkerOptions {
            name: text(options.name),
            thread_safe: options.flags & shared != 0,
            ordered: false,
            releases_are_reported: options.flags & reported != 0,
            host,
            devices: text(options.devices),
        };
        let made = Worker::new(&borrow(context, "context")?.0, options)?;
        out.write(Box::into_raw(Box::new(tagwire_worker(made))));
        Ok(Status::OK)
    })
}

/// Completes what is pending, mostly as TAGWIRE_ERROR_CANCELLED; those callbacks must not call the
/// worker. Messages whose sends had completed still arrive, so on a network it waits for a living
/// peer to make room for them. No other call on the worker may be running. Null is ignored, and so
/// is a call in a forked child.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_destroy(worker: *mut tagwire_worker) {
    guard("tagwire_worker_destroy", || {
        if !worker.is_null() {
            // SAFETY: it came from `tagwire_worker_create`.
            drop(unsafe { Box::from_raw(worker) });
        }
        Ok(Status::OK)
    });
}

/// The bytes that a peer passes to tagwire_endpoint_open. They are the worker's, and last as long.
/// They hold a secret, so give them to peers alone. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_address(
    worker: *const tagwire_worker,
    address: *mut *const c_void,
    length: *mut u64,
) -> Status {
    // SAFETY: unless null, the worker is live, and `address` and `length` are writable.
    guard("tagwire_worker_address", || unsafe {
        let bytes = borrow(worker, "worker")?.0.address();
        non_null(address, "address")?.write(bytes.as_ptr().cast());
        non_null(length, "length")?.write(bytes.len() as u64);
        Ok(Status::OK)
    })
}

/// Does a bounded amount of work without blocking, and runs the callbacks that are due.
/// Returns 1 if there was work, 0 if not, or a negative tagwire_status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_progress(worker: *mut tagwire_worker) -> i32 {
    // SAFETY: unless null, the worker is live. This look cannot fail or panic.
    unsafe {
        if worker.as_ref().is_some_and(
            #[inline(always)]
            |it| it.0.try_idle(),
        ) {
            0
        } else {
            progress(worker)
        }
    }
}

/// It has the C function's signature and contract, so that getting here is a jump.
#[inline(never)]
unsafe extern "C" fn progress(worker: *mut tagwire_worker) -> i32 {
    let mut worked = false;
    let status = guard(
        "tagwire_worker_progress",
        #[inline(always)]
        || {
            // SAFETY: unless null, the worker is live.
            worked = unsafe { borrow(worker, "worker") }?.0.progress()?;
            Ok(Status::OK)
        },
    );
    if worked { 1 } else { status as i32 }
}

/// Makes progress until `done` answers yes (TAGWIRE_OK) or `timeout_ns` passes (TAGWIRE_ERROR_TIMED_OUT).
/// It spins, then yields, then sleeps. Any other error is the worker's, not a request's.
/// TAGWIRE_ERROR_RESOURCE means that peers cannot connect for now, and the wait may be repeated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_wait(
    worker: *mut tagwire_worker,
    done: tagwire_predicate,
    argument: *mut c_void,
    timeout_ns: u64,
) -> Status {
    // SAFETY: unless null, the worker is live, and `done` may be called with its argument.
    guard("tagwire_worker_wait", || unsafe {
        let done = done.ok_or_else(|| invalid("`done` is null"))?;
        let (worker, awaited) =
            (&borrow(worker, "worker")?.0, || Awaited::Predicate(done, argument));
        let in_time = worker.wait_on(awaited, timeout_ns, || done(argument) != 0)?;
        Ok(if in_time { Status::OK } else { Status::ERROR_TIMED_OUT })
    })
}

/// Has each thread in tagwire_worker_wait ask `done` again, after a change that the worker cannot
/// see, and makes the worker's descriptor readable. Any thread may call this, even on a worker
/// that is not thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_wake(worker: *mut tagwire_worker) -> Status {
    guard("tagwire_worker_wake", || {
        // SAFETY: unless null, the worker is live.
        unsafe { borrow(worker, "worker") }?.0.wake();
        Ok(Status::OK)
    })
}

/// A descriptor for poll, epoll or an async runtime. It is the worker's, and is only to be watched
/// for reading. It becomes readable, after tagwire_worker_arm, when the worker needs progress or
/// is woken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_descriptor(
    worker: *mut tagwire_worker,
    descriptor: *mut i32,
) -> Status {
    // SAFETY: unless null, the worker is live, and `descriptor` is writable.
    guard("tagwire_worker_descriptor", || unsafe {
        let out = non_null(descriptor, "descriptor")?;
        out.write(borrow(worker, "worker")?.0.descriptor()?.as_raw_fd());
        Ok(Status::OK)
    })
}

/// Call it each time before waiting on the descriptor. TAGWIRE_OK: wait. TAGWIRE_PENDING: there was
/// work or a wake-up, so make progress, look at what has completed, and arm again.
/// It is TAGWIRE_PENDING for as long as any of the worker's completion queues has an entry.
/// Look for a put's signal after arming: only a later one makes the descriptor readable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_arm(worker: *mut tagwire_worker) -> Status {
    // SAFETY: unless null, the worker is live.
    guard("tagwire_worker_arm", || unsafe {
        Ok(if borrow(worker, "worker")?.0.arm()? { Status::OK } else { Status::PENDING })
    })
}
