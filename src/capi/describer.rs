//! What an MPI tells `tagwire status` of its waits and keys.

use super::boundary::{guard, non_null, sized};
use super::worker::{call, tagwire_worker};
use crate::api::raw::{Describer, Description, LockDescription, Record, Status};

/// Gives the worker a describer, which it copies and keeps for good. Call this before any peer has the
/// worker's address. Without one, `tagwire status` shows keys as numbers, and no deadlock is logged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_set_describer(
    worker: *mut tagwire_worker,
    describer: *const Describer,
) -> Status {
    // SAFETY: unless null, the worker is live, and the describer is readable and keeps its contract.
    unsafe {
        call("tagwire_worker_set_describer", worker, |it| {
            non_null(describer.cast_mut(), "describer")?;
            it.set_describer(sized(describer, 64, "describer")?)
        })
    }
}

/// Says that the thread waits for this request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_description_add_request(
    description: *mut Description,
    request: *const Record,
) -> Status {
    guard("tagwire_description_add_request", || {
        let request = non_null(request.cast_mut(), "request")?;
        // SAFETY: unless null, it is the description that the describer was given.
        unsafe { non_null(description, "description")?.as_mut() }.add_request(request.as_ptr());
        Ok(Status::OK)
    })
}

/// Says that the thread waits for this lock, or that the rank holds it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_description_add_lock(
    description: *mut Description,
    lock: *const LockDescription,
) -> Status {
    // SAFETY: unless null, it is the description that the describer was given, and `lock` is readable.
    guard("tagwire_description_add_lock", || unsafe {
        non_null(lock.cast_mut(), "lock")?;
        non_null(description, "description")?.as_mut().add_lock(sized(lock, 128, "lock")?);
        Ok(Status::OK)
    })
}
