//! Making a worker, its progress, and asking about one.

use crate::abi::*;
use crate::boundary::{
    Failure, guard, guard_status, malloc_copy, non_null, print, read_packed, read_string, to_name,
};
use crate::context::Context;
use crate::report::{self, Use};
use crate::state::{Worker, WorkerConfig};
use crate::{am, summary, wakeup};
use libc::FILE;
use std::ffi::c_uint;
use std::ptr::NonNull;
use tagwire::raw;

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_create(
    context: *const Context,
    params: Option<&WorkerParams>,
    worker_p: Option<&mut *mut Worker>,
) -> Code {
    guard_status("ucp_worker_create", || {
        non_null(NonNull::new(context.cast_mut()), "context")?;
        let (params, worker_p) = (non_null(params, "params")?, non_null(worker_p, "worker_p")?);
        let named = |field| has(params.field_mask, field);
        let thread_mode =
            if named(WorkerParams::THREAD_MODE) { params.thread_mode } else { THREAD_MODE_SINGLE };
        let am_alignment =
            if named(WorkerParams::AM_ALIGNMENT) { params.am_alignment.max(1) } else { 1 };
        if thread_mode > THREAD_MODE_MULTI {
            return Err(Failure::invalid(format_args!("`thread_mode` {thread_mode} is unknown")));
        } else if !am_alignment.is_power_of_two() || am_alignment > 1 << 20 {
            return Err(Failure::invalid("`am_alignment` is no power of two up to 1 MiB"));
        }
        // SAFETY: the mask names the field, so it is a C string or null.
        let name = named(WorkerParams::NAME).then(|| unsafe { read_string(params.name) }).flatten();
        let config = WorkerConfig {
            thread_mode,
            am_alignment,
            client_id: if named(WorkerParams::CLIENT_ID) { params.client_id } else { 0 },
            name: to_name(&name.unwrap_or_else(|| format!("process {}", std::process::id()))),
        };
        report::note(Use::Worker);
        // SAFETY: UCP makes a worker on a context from `ucp_init`, before that is cleaned up.
        let worker = Worker::new(unsafe { Context::share(context) }, config)?;
        am::expect_close_notices(&worker)?;
        wakeup::prepare(&worker, params)?;
        *worker_p = Box::into_raw(worker);
        // SAFETY: the box is freed only by `ucp_worker_destroy`, which has it forgotten first.
        unsafe { summary::expect(&**worker_p) };
        Ok(())
    })
}

/// Takes a pointer, since the callbacks that run before the worker is freed still use it.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_destroy(worker: *mut Worker) {
    guard("ucp_worker_destroy", || {
        // SAFETY: UCP has the caller destroy a worker once, so it is alive until the drop below.
        let alive = non_null(unsafe { worker.as_ref() }, "worker")?;
        summary::forget(alive);
        alive.shut_down();
        if alive.has_had_traffic() {
            report::note(Use::Traffic);
        }
        // SAFETY: `ucp_worker_create` boxed it, and the caller makes no further use of it.
        drop(unsafe { Box::from_raw(worker) });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_progress(worker: Option<&Worker>) -> c_uint {
    if worker.is_some_and(Worker::try_idle) { 0 } else { progress(worker) }
}

/// It has the C convention, so that getting here is a jump.
#[inline(never)]
extern "C" fn progress(worker: Option<&Worker>) -> c_uint {
    guard(
        "ucp_worker_progress",
        #[inline(always)]
        || Ok(non_null(worker, "worker")?.progress()?.into()),
    )
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_query(worker: Option<&Worker>, attr: Option<&mut WorkerAttr>) -> Code {
    guard_status("ucp_worker_query", || {
        let (worker, attr) = (non_null(worker, "worker")?, non_null(attr, "attr")?);
        if has(attr.field_mask, WorkerAttr::THREAD_MODE) {
            attr.thread_mode = worker.config.thread_mode;
        }
        if has(attr.field_mask, WorkerAttr::ADDRESS) {
            let address = worker.raw.address();
            attr.address = malloc_copy(address)?;
            attr.address_length = address.len();
        }
        if has(attr.field_mask, WorkerAttr::MAX_AM_HEADER) {
            attr.max_am_header = am::REPORTED_HEADER;
        }
        if has(attr.field_mask, WorkerAttr::NAME) {
            attr.name = worker.config.name;
        }
        if has(attr.field_mask, WorkerAttr::MAX_INFO_STRING) {
            attr.max_debug_string = size_of::<Name>();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_get_address(
    worker: Option<&Worker>,
    address_p: Option<&mut *mut u8>,
    length_p: Option<&mut usize>,
) -> Code {
    guard_status("ucp_worker_get_address", || {
        let address = non_null(worker, "worker")?.raw.address();
        *non_null(length_p, "address_length_p")? = address.len();
        let address_p = non_null(address_p, "address_p")?;
        *address_p = malloc_copy(address)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_release_address(_: *const Worker, address: *mut u8) {
    // SAFETY: the address is a copy from `malloc_copy`, which the caller gives up.
    unsafe { libc::free(address.cast()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_address_query(
    address: *const u8,
    attr: Option<&mut WorkerAddressAttr>,
) -> Code {
    guard_status("ucp_worker_address_query", || {
        let attr = non_null(attr, "attr")?;
        if has(attr.field_mask, WorkerAddressAttr::UID) {
            // SAFETY: UCP has the caller pass a whole copy of a worker's address.
            attr.worker_uid = raw::worker_uid(unsafe { read_packed(address, "address") }?)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_print_info(worker: Option<&Worker>, stream: *mut FILE) {
    guard("ucp_worker_print_info", || {
        let text = non_null(worker, "worker")?.context.describe();
        // SAFETY: UCP prints to a stream that the caller has open.
        unsafe { print(stream, &text) }
    })
}
