//! Completion queues.

use super::boundary::{borrow, guard, invalid, last_failure, non_null, write_text};
use super::worker::{call, tagwire_worker};
use crate::api::raw::{CompletionEntry, Record, Report, Status};
use std::ffi::c_char;
use std::ptr::NonNull;

/// A completion queue, for callers that can neither keep a struct in place nor take a callback. It
/// gives out requests that the library owns, and reports the end of each as one entry. It is never zero.
pub type tagwire_queue = u64;

/// How the operation of a queue's request ended. It has 512 bytes, and holds no pointer.
#[repr(C)]
pub struct tagwire_queue_entry {
    /// What tagwire_queue_request was given.
    pub argument: u64,
    /// After a send or an access that succeeded, or a failure to start, rely on the status alone.
    pub result: Report,
    /// Why the operation failed, cut to fit with its terminator. After a success it is empty.
    pub message: [c_char; 464],
}

const _: () = assert!(size_of::<tagwire_queue_entry>() == 512);

/// Begins each C function that starts an operation, and is given that function's own call. For a
/// queue's request it returns, after making the call with a record that the queue provides.
macro_rules! divert_to_queue {
    ($function:ident($worker:ident, $($argument:ident),*; $request:ident)) => {
        // SAFETY: these are the function's own arguments, and the other record lasts until completion.
        unsafe {
            if crate::api::raw::Record::is_of_queue($request) {
                let again = move |record| $function($worker, $($argument,)* record);
                return super::queue::start(stringify!($function), $worker, $request, &again);
            }
        }
    };
}
pub(super) use divert_to_queue;

/// # Safety
/// The worker is null or live, the request is a queue's, and `again` is a C function that starts an
/// operation on that worker with its argument.
#[cold]
#[inline(never)]
pub(super) unsafe fn start(
    function: &str,
    worker: *mut tagwire_worker,
    request: *mut Record,
    again: &dyn Fn(*mut Record) -> Status,
) -> Status {
    let begin = |record: NonNull<Record>| {
        let status = again(record.as_ptr());
        Status::error_of(status as i32).map_or(Ok(status), |kind| Err(last_failure(kind)))
    };
    // SAFETY: `borrow` refuses a null worker, and `begin` turns every failure into an error.
    guard(function, || unsafe {
        borrow(worker, "worker")?.0.start_in_queue(non_null(request, "request")?, begin)?;
        Ok(Status::PENDING)
    })
}

/// Makes a completion queue. It has no limit, and shares its worker's rule on threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_queue_create(
    worker: *mut tagwire_worker,
    queue: *mut tagwire_queue,
) -> Status {
    // SAFETY: unless null, the worker is live and stays in its box, and `queue` is writable.
    unsafe {
        call("tagwire_queue_create", worker, |it| {
            non_null(queue, "queue")?.write(it.create_queue()?);
            Ok(())
        })
    }
}

/// Cancels the queue's operations, waits for them to end, and destroys the queue with its requests
/// and entries. After TAGWIRE_OK their buffers are the caller's again. If one is still pending after
/// `timeout_ns`, as a collective may be, it returns TAGWIRE_ERROR_TIMED_OUT and keeps the queue.
/// Destroying the worker instead ends all of them, and gives no entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_queue_destroy(
    worker: *mut tagwire_worker,
    queue: tagwire_queue,
    timeout_ns: u64,
) -> Status {
    // SAFETY: unless null, the worker is live.
    guard("tagwire_queue_destroy", || unsafe {
        let in_time = borrow(worker, "worker")?.0.destroy_queue(queue, timeout_ns)?;
        Ok(if in_time { Status::OK } else { Status::ERROR_TIMED_OUT })
    })
}

/// Gives a request for one operation on this worker. Any function that takes a request takes it. The
/// caller must not write to it or copy it, and must not use it once its entry is taken.
///
/// A call that starts an operation with it returns TAGWIRE_PENDING, and the queue gets exactly one
/// entry, even where the operation is done at once or fails to start. An error means that the worker
/// or the request was refused, and that this call adds no entry.
/// To give back a request that has had no operation, cancel it, which makes its entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_queue_request(
    worker: *mut tagwire_worker,
    queue: tagwire_queue,
    argument: u64,
    request: *mut *mut Record,
) -> Status {
    // SAFETY: unless null, the worker is live, and `request` is writable.
    unsafe {
        call("tagwire_queue_request", worker, |it| {
            non_null(request, "request")?.write(it.queue_request(queue, argument)?.as_ptr());
            Ok(())
        })
    }
}

/// Makes progress until the queue has entries, takes up to `capacity` of them, oldest first, and sets
/// `count`. If there is none within `timeout_ns`, which may be zero, it returns
/// TAGWIRE_ERROR_TIMED_OUT. Any other error is the call's or the worker's, never an operation's.
/// After any error `count` is zero. Each entry goes to one caller, however many threads wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_queue_take(
    worker: *mut tagwire_worker,
    queue: tagwire_queue,
    entries: *mut tagwire_queue_entry,
    capacity: u64,
    timeout_ns: u64,
    count: *mut u64,
) -> Status {
    // SAFETY: unless null, the worker is live, and `count` and `capacity` entries are writable.
    guard("tagwire_queue_take", || unsafe {
        let count = non_null(count, "count")?;
        count.write(0);
        let (worker, entries) = (&borrow(worker, "worker")?.0, non_null(entries, "entries")?);
        if capacity == 0 {
            return Err(invalid("`capacity` is zero"));
        }
        let store = |place, entry| write_entry(entry, entries.add(place).as_ptr());
        let taken = worker.take_entries(queue, capacity as usize, timeout_ns, store)?;
        count.write(taken as u64);
        Ok(if taken > 0 { Status::OK } else { Status::ERROR_TIMED_OUT })
    })
}

/// Leaves the bytes behind the message's terminator alone.
///
/// # Safety
/// `out` is writable.
unsafe fn write_entry(entry: CompletionEntry, out: *mut tagwire_queue_entry) {
    const ROOM: usize =
        size_of::<tagwire_queue_entry>() - std::mem::offset_of!(tagwire_queue_entry, message);
    let mut message = entry.error.map(|error| error.to_string()).unwrap_or_default();
    // A binding decodes the message as UTF-8, so no character may be cut.
    while message.len() >= ROOM {
        message.pop();
    }
    // SAFETY: `out` is writable, and its message has that much room.
    unsafe {
        (&raw mut (*out).argument).write(entry.argument);
        (&raw mut (*out).result).write(entry.result);
        let _ = write_text(&message, (&raw mut (*out).message).cast(), ROOM as u64);
    }
}

/// Does a tagwire_request_cancel of each operation of the queue that has started with this argument
/// and is pending. There may be none, so it is safe while another thread takes entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_queue_cancel(
    worker: *mut tagwire_worker,
    queue: tagwire_queue,
    argument: u64,
) -> Status {
    // SAFETY: unless null, the worker is live.
    unsafe { call("tagwire_queue_cancel", worker, |it| it.cancel_in_queue(queue, Some(argument))) }
}
