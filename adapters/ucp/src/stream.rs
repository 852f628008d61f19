//! Byte streams.

use crate::abi::*;
use crate::active::Held;
use crate::boundary::{Result, given, guard};
use crate::datatype::{Buffer, Direction};
use crate::endpoint::Endpoint;
use crate::request::Kind;
use crate::worker::Worker;
use std::ffi::{c_uint, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::rc::Rc;
use tagwire::raw::{Bytes, Record};

/// # Safety
/// UCP's contract for the buffer and `param`.
pub unsafe fn send(ep: &Endpoint, buffer: Buffer, param: &RequestParam) -> Result<Started> {
    let worker = ep.worker();
    let _inside = worker.enter_to_send(ep)?;
    param.refuse_haste()?;
    // SAFETY: the caller promises it, and the request stays until it completes.
    unsafe {
        worker.launch((param, Kind::Plain), Some(ep.serial), |request| {
            let data = worker.data((buffer, param), Direction::Out, request)?;
            Ok(worker.raw.send_stream(ep.outbound(), data, request.record())?)
        })
    }
}

/// # Safety
/// As for [`send`]; and `length` is writable.
pub unsafe fn receive(
    ep: &Endpoint,
    Buffer(start, mut count): Buffer,
    length: *mut usize,
    param: &RequestParam,
) -> Result<Started> {
    let worker = ep.worker();
    let (_inside, waiting) = (worker.enter(), worker.raw.stream_length(ep.inbound())?);
    let mut fully = has(param.flags(), STREAM_RECV_WAITALL);
    // Only whole elements are received.
    if let Some(element) = param.element().filter(|&element| element > 1 && !fully) {
        (count, fully) = (count.min((waiting / element).max(1)), true);
    }
    let needed =
        if fully { count.saturating_mul(param.element().unwrap_or(usize::MAX)) } else { 1 };
    if waiting < needed {
        ep.check()?;
        param.refuse_haste()?;
    }
    let length = given(NonNull::new(length), "length")?.as_ptr().cast();
    let op_attr_mask = param.op_attr_mask | RequestParam::RECV_INFO;
    let param = &RequestParam { op_attr_mask, recv_info: length, ..*param };
    // SAFETY: the caller promises it, and the request stays until it completes.
    unsafe {
        worker.launch((param, Kind::Counted), Some(ep.serial), |request| {
            let data = worker.data((Buffer(start, count), param), Direction::In, request)?;
            Ok(worker.raw.receive_stream(ep.inbound(), data, fully, request.record())?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_send_nbx(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_stream_send_nbx", || unsafe {
        send(given(ep, "ep")?, Buffer(buffer, count), given(param, "param")?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_nbx(
    ep: Option<&Endpoint>,
    buffer: *mut c_void,
    count: usize,
    length: *mut usize,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_stream_recv_nbx", || unsafe {
        receive(given(ep, "ep")?, Buffer(buffer, count), length, given(param, "param")?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_stream_recv_data_nb(
    ep: Option<&Endpoint>,
    length: Option<&mut usize>,
) -> Started {
    guard("ucp_stream_recv_data_nb", || {
        let (ep, length) = (given(ep, "ep")?, given(length, "length")?);
        let (worker, mut record) = (ep.worker(), Record::new(None));
        let _inside = worker.enter();
        let mut bytes = vec![0u8; worker.raw.stream_length(ep.inbound())?];
        if bytes.is_empty() {
            return Ok(Started::DONE);
        }
        // SAFETY: the bytes are there, so it is done at once.
        unsafe {
            let data = Bytes::new(bytes.as_mut_ptr(), bytes.len()).into();
            worker.raw.receive_stream(ep.inbound(), data, true, NonNull::from(&mut record))?;
        }
        *length = bytes.len();
        Ok(Started(worker.actives.lend(Held::whole(bytes, 1)).0.cast()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_stream_data_release(ep: Option<&Endpoint>, data: *mut u8) {
    guard("ucp_stream_data_release", || given(ep, "ep")?.worker().release_data(data))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_worker_poll(
    worker: Option<&Worker>,
    poll_eps: *mut MaybeUninit<StreamPollEp>,
    max_eps: usize,
    _flags: c_uint,
) -> isize {
    guard("ucp_stream_worker_poll", || {
        let (worker, list) = (given(worker, "worker")?, given(NonNull::new(poll_eps), "poll_eps")?);
        let _inside = worker.lock();
        let has_bytes =
            |ep: &Rc<Endpoint>| worker.raw.stream_length(ep.inbound()).is_ok_and(|it| it > 0);
        let ready = worker.endpoints.list().into_iter().filter(has_bytes);
        // SAFETY: UCP's contract.
        let entries = unsafe { std::slice::from_raw_parts_mut(list.as_ptr(), max_eps) };
        let filled = entries.iter_mut().zip(ready).map(|(entry, ep)| {
            let (ep, user_data) = (Rc::as_ptr(&ep), ep.user_data.get());
            entry.write(StreamPollEp { ep, user_data, flags: 0, reserved: [0; 16] });
        });
        Ok(filled.count() as isize)
    })
}
