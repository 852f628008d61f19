//! Sleeping until a worker has work.

use crate::abi::*;
use crate::boundary::{Failure, Result, attempt, given};
use crate::worker::Worker;
use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;

impl Worker {
    /// Makes the descriptor now, so that no signal is missed, and adds it to the caller's epoll set.
    pub fn prepare_wakeup(&self, params: &WorkerParams) -> Result<()> {
        if !has(self.context.features, FEATURE_WAKEUP) {
            return Ok(());
        }
        let own = self.raw.descriptor()?.as_raw_fd();
        if has(params.field_mask, WorkerParams::EVENT_FD) {
            let has_data = has(params.field_mask, WorkerParams::USER_DATA);
            let data = if has_data { params.user_data as u64 } else { 0 };
            let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: data };
            // SAFETY: the event is valid, and the kernel checks the rest.
            if unsafe { libc::epoll_ctl(params.event_fd, libc::EPOLL_CTL_ADD, own, &mut event) } < 0
            {
                let cause = std::io::Error::last_os_error();
                return Err(Failure::invalid(format_args!("`event_fd` is no epoll set: {cause}")));
            }
        }
        Ok(())
    }

    /// False where the caller must make progress instead of sleeping.
    fn arm(&self) -> Result<bool> {
        let _inside = self.lock();
        self.keys.bury(&self.raw);
        let is_armed = !self.is_stirred.replace(false) && self.raw.arm()?;
        // Arming takes events too, and chores may follow from any of them.
        self.is_stirred.set(!is_armed && self.has_chores.get());
        Ok(is_armed)
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_get_efd(worker: Option<&Worker>, fd: Option<&mut c_int>) -> Code {
    attempt("ucp_worker_get_efd", || {
        *given(fd, "fd")? = given(worker, "worker")?.raw.descriptor()?.as_raw_fd();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_arm(worker: Option<&Worker>) -> Code {
    attempt("ucp_worker_arm", || match given(worker, "worker")?.arm()? {
        true => Ok(()),
        false => Err(Code::ERR_BUSY.into()),
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_wait(worker: Option<&Worker>) -> Code {
    attempt("ucp_worker_wait", || {
        let worker = given(worker, "worker")?;
        if worker.arm()? {
            let fd = worker.raw.descriptor()?.as_raw_fd();
            // SAFETY: the entry is valid. A signal only ends the wait early, which UCP allows.
            unsafe {
                libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, -1)
            };
        }
        Ok(())
    })
}

/// UCP lets it return at any time.
#[unsafe(no_mangle)]
extern "C" fn ucp_worker_wait_mem(_: *const Worker, _address: *const c_void) {
    std::hint::spin_loop();
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_signal(worker: Option<&Worker>) -> Code {
    attempt("ucp_worker_signal", || given(worker, "worker").map(|worker| worker.raw.wake()))
}
