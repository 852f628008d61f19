//! One port of a device: its memory, its receives and its completions.

use crate::table::{BATCH, Errno, Handle, Keys, Limits, Memory, Sge, WcStatus, WorkCompletion};
use crate::{attempt, done, made};
use ibverbs_sys::*;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

/// An open port. Each of its parts is null until it is made.
pub struct Hca {
    pub port: u8,
    context: *mut ibv_context,
    pub domain: *mut ibv_pd,
    channel: *mut ibv_comp_channel,
    pub completions: *mut ibv_cq,
    pub receives: *mut ibv_srq,
}

impl Drop for Hca {
    fn drop(&mut self) {
        // SAFETY: each goes after all that uses it. Every event that was taken is acknowledged.
        unsafe {
            (!self.receives.is_null()).then(|| ibv_destroy_srq(self.receives));
            (!self.completions.is_null()).then(|| ibv_destroy_cq(self.completions));
            (!self.channel.is_null()).then(|| ibv_destroy_comp_channel(self.channel));
            (!self.domain.is_null()).then(|| ibv_dealloc_pd(self.domain));
            ibv_close_device(self.context);
        }
    }
}

/// Before Linux 5.12 a fork takes registered pages from the parent, unless they are kept from the
/// child. libibverbs would do that on later kernels too, and before version 35 cannot tell.
unsafe fn prepare_for_fork() {
    const UNNEEDED: i32 = 2;
    // SAFETY: libibverbs declares the symbol with this type, and null becomes `None`.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"ibv_is_fork_initialized".as_ptr());
        let ask: Option<extern "C" fn() -> i32> = std::mem::transmute(symbol);
        if ask.is_none_or(|ask| ask() != UNNEEDED) {
            // It fails where the program has registered memory without it, and so made its choice.
            ibv_fork_init();
        }
    }
}

unsafe fn open_context(name: &CStr) -> Result<*mut ibv_context, Errno> {
    const ENODEV: Errno = 19;
    // SAFETY: the list has `count` devices, and a context outlives it.
    unsafe {
        prepare_for_fork();
        let mut count = 0;
        let list = made(ibv_get_device_list(&mut count))?;
        let mut devices = std::slice::from_raw_parts(list, count as usize).iter();
        let found = devices.find(|&&device| CStr::from_ptr(ibv_get_device_name(device)) == name);
        let context = found.map_or(Err(ENODEV), |&device| made(ibv_open_device(device)));
        ibv_free_device_list(list);
        context
    }
}

pub unsafe extern "C" fn open(
    name: *const c_char,
    port: u8,
    limits: &mut Limits,
    handle: &mut Handle,
) -> Errno {
    const GRH_REQUIRED: u8 = 1;
    // SAFETY: the name is a C string. The short form of a port's attributes begins the long one.
    attempt(|| unsafe {
        let context = open_context(CStr::from_ptr(name))?;
        let (domain, channel, completions, receives) =
            (null_mut(), null_mut(), null_mut(), null_mut());
        let mut hca = Box::new(Hca { port, context, domain, channel, completions, receives });
        hca.domain = made(ibv_alloc_pd(context))?;
        let (mut device, mut link) = (ibv_device_attr::default(), ibv_port_attr::default());
        done(ibv_query_device(context, &mut device))?;
        done(ibv_query_port(context, port, (&raw mut link).cast()))?;
        if device.max_srq == 0 {
            return Err(libc::EOPNOTSUPP);
        }
        *limits = Limits {
            completions: device.max_cqe as u32,
            receives: device.max_srq_wr as u32,
            longest_message: link.max_msg_sz,
            lid: link.lid,
            mtu: link.active_mtu as u8,
            reads: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).min(16) as u8,
            has_atomics: device.atomic_cap != IBV_ATOMIC_NONE,
            has_global_atomics: device.atomic_cap == IBV_ATOMIC_GLOB,
            needs_global_route: link.flags & GRH_REQUIRED != 0,
        };
        *handle = Box::into_raw(hca).cast();
        Ok(())
    })
}

pub unsafe extern "C" fn equip(
    hca: Handle,
    completions: u32,
    receives: u32,
    files: &mut [i32; 2],
) -> Errno {
    // SAFETY: the handle came from `open`, and no other thread has it before it is equipped.
    attempt(|| unsafe {
        let hca = &mut *hca.cast::<Hca>();
        hca.channel = made(ibv_create_comp_channel(hca.context))?;
        hca.completions =
            made(ibv_create_cq(hca.context, completions as i32, null_mut(), hca.channel, 0))?;
        let attr = ibv_srq_attr { max_wr: receives, max_sge: 1, srq_limit: 0 };
        let mut plan = ibv_srq_init_attr { srq_context: null_mut(), attr };
        hca.receives = made(ibv_create_srq(hca.domain, &mut plan))?;
        *files = [(*hca.channel).fd, (*hca.context).async_fd];
        Ok(())
    })
}

pub unsafe extern "C" fn close(hca: Handle) {
    // SAFETY: `open` made the handle from a box, and the library closes it only once.
    drop(unsafe { Box::from_raw(hca.cast::<Hca>()) });
}

pub unsafe extern "C" fn register(
    hca: Handle,
    &Memory { start, length, alias, dma_buf }: &Memory,
    access: u32,
    keys: &mut Keys,
    handle: &mut Handle,
) -> Errno {
    // SAFETY: the handle is an HCA's, and the kernel checks the range.
    attempt(|| unsafe {
        let domain = (*hca.cast::<Hca>()).domain;
        let region = made(match dma_buf {
            ..0 => ibv_reg_mr_iova(domain, start as _, length as usize, alias, access as i32),
            file => dma_buf_function()?(domain, start, length as usize, alias, file, access as i32),
        })?;
        (*keys, *handle) = (Keys { local: (*region).lkey, remote: (*region).rkey }, region.cast());
        Ok(())
    })
}

type RegisterDmaBuf = unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, i32, i32) -> *mut ibv_mr;

/// libibverbs has it from version 34 on.
fn dma_buf_function() -> Result<RegisterDmaBuf, Errno> {
    // SAFETY: libibverbs declares the symbol with this type, and null becomes `None`.
    let found: Option<RegisterDmaBuf> = unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"ibv_reg_dmabuf_mr".as_ptr()))
    };
    found.ok_or(libc::EOPNOTSUPP)
}

pub unsafe extern "C" fn deregister(region: Handle) {
    // SAFETY: `register` made the handle, and the library deregisters it only once.
    unsafe { ibv_dereg_mr(region.cast()) };
}

pub fn element(slice: Sge) -> ibv_sge {
    ibv_sge { addr: slice.address, length: slice.length, lkey: slice.key }
}

pub unsafe extern "C" fn receive(hca: Handle, slices: *const Sge, count: usize) -> Errno {
    let mut all = [(ibv_recv_wr::default(), ibv_sge::default()); BATCH];
    let mut next = null_mut();
    // SAFETY: there are so many slices, and the list is used only within the call.
    unsafe {
        let hca = &*hca.cast::<Hca>();
        for ((work, part), &slice) in all.iter_mut().zip(std::slice::from_raw_parts(slices, count))
        {
            *part = element(slice);
            *work = ibv_recv_wr { wr_id: slice.address, next, sg_list: part, num_sge: 1 };
            next = work;
        }
        let post = (*hca.context).ops.post_srq_recv.expect("it has a shared queue");
        post(hca.receives, next, &mut null_mut())
    }
}

pub unsafe extern "C" fn poll(hca: Handle, out: *mut WorkCompletion, most: usize) -> i32 {
    use ibv_wc_status::*;
    let mut found = [const { MaybeUninit::<ibv_wc>::uninit() }; BATCH];
    // SAFETY: the call fills as many as it says, and `out` has room for `most`.
    unsafe {
        let hca = &*hca.cast::<Hca>();
        let poll = (*hca.context).ops.poll_cq.expect("it has a completion queue");
        let count = poll(hca.completions, most.min(BATCH) as i32, found.as_mut_ptr().cast());
        for (index, found) in found.iter().take(count.max(0) as usize).enumerate() {
            let found = found.assume_init_ref();
            let status = found.error().map_or(IBV_WC_SUCCESS, |error| error.0);
            let ending = match status {
                IBV_WC_SUCCESS => WcStatus::Done,
                IBV_WC_REM_ACCESS_ERR => WcStatus::Denied,
                IBV_WC_WR_FLUSH_ERR => WcStatus::Flushed,
                _ => WcStatus::Failed,
            };
            let length = if ending == WcStatus::Done { found.len() as u32 } else { 0 };
            let (id, pair) = (found.wr_id(), found.qp_num);
            out.add(index).write(WorkCompletion { id, pair, length, status, ending });
        }
        count
    }
}

/// The library has made the descriptor non-blocking, so the loop ends.
pub unsafe extern "C" fn arm(hca: Handle) -> Errno {
    // SAFETY: the handle is an equipped HCA's.
    unsafe {
        let hca = &*hca.cast::<Hca>();
        while ibv_get_cq_event(hca.channel, &mut null_mut(), &mut null_mut()) == 0 {
            ibv_ack_cq_events(hca.completions, 1);
        }
        (*hca.context).ops.req_notify_cq.expect("it has a completion queue")(hca.completions, 0)
    }
}

/// The library has made the descriptor non-blocking, so the loop ends.
pub unsafe extern "C" fn discard_events(hca: Handle) {
    // SAFETY: the handle is an HCA's, and zeros are an event.
    unsafe {
        let mut event: ibv_async_event = std::mem::zeroed();
        while ibv_get_async_event((*hca.cast::<Hca>()).context, &mut event) == 0 {
            ibv_ack_async_event(&mut event);
        }
    }
}
