//! Sleeping until a worker has work.

use crate::abi::*;
use crate::boundary::{Failure, Result, guard_status, non_null};
use crate::state::Worker;
use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;

/// Makes the descriptor now, so that no signal is missed, and adds it to the caller's epoll set.
pub fn prepare(worker: &Worker, params: &WorkerParams) -> Result<()> {
    if !has(worker.context.features, FEATURE_WAKEUP) {
        return Ok(());
    }
    let own = worker.raw.descriptor()?.as_raw_fd();
    if has(params.field_mask, WorkerParams::EVENT_FD) {
        let has_data = has(params.field_mask, WorkerParams::USER_DATA);
        let data = if has_data { params.user_data as u64 } else { 0 };
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: data };
        // SAFETY: the event outlasts the call, and the kernel checks both descriptors.
        if unsafe { libc::epoll_ctl(params.event_fd, libc::EPOLL_CTL_ADD, own, &mut event) } < 0 {
            let cause = std::io::Error::last_os_error();
            return Err(Failure::invalid(format_args!("`event_fd` is no epoll set: {cause}")));
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_get_efd(worker: Option<&Worker>, fd: Option<&mut c_int>) -> Code {
    guard_status("ucp_worker_get_efd", || {
        *non_null(fd, "fd")? = non_null(worker, "worker")?.raw.descriptor()?.as_raw_fd();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_arm(worker: Option<&Worker>) -> Code {
    guard_status("ucp_worker_arm", || match non_null(worker, "worker")?.arm()? {
        true => Ok(()),
        false => Err(Code::ERR_BUSY.into()),
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_wait(worker: Option<&Worker>) -> Code {
    guard_status("ucp_worker_wait", || {
        let worker = non_null(worker, "worker")?;
        if worker.arm()? {
            let fd = worker.raw.descriptor()?.as_raw_fd();
            // SAFETY: the one entry outlasts the call. A signal only ends the wait early, which UCP allows.
            unsafe {
                libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, -1)
            };
        }
        Ok(())
    })
}

/// UCP lets this function return at any time, so it does not wait.
#[unsafe(no_mangle)]
extern "C" fn ucp_worker_wait_mem(_: *const Worker, _address: *const c_void) {
    std::hint::spin_loop();
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_signal(worker: Option<&Worker>) -> Code {
    guard_status("ucp_worker_signal", || non_null(worker, "worker").map(|worker| worker.raw.wake()))
}
