//! Byte streams.

use crate::abi::*;
use crate::am::release_data;
use crate::boundary::{Result, guard, non_null};
use crate::datatype::Buffer;
use crate::generic::Direction;
use crate::state::{Descriptor, Endpoint, Kind, Worker};
use std::ffi::{c_uint, c_void};
use std::ptr::NonNull;
use tagwire::raw::{Bytes, Record};

pub fn send(ep: &Endpoint, buffer: Buffer) -> Result<StatusPtr> {
    let worker = ep.worker();
    let _inside = worker.enter();
    ep.check()?;
    buffer.param().check_may_be_pending()?;
    worker.start(buffer.param(), Kind::Plain, Some(ep), |request| {
        let data = buffer.data(worker, Direction::Out, request)?;
        // SAFETY: the request keeps its record until the send completes.
        Ok(unsafe { worker.raw.send_stream(ep.outbound(), data, request.record()) }?)
    })
}

/// Writes `length` if the receive is done at once.
pub fn receive(ep: &Endpoint, mut buffer: Buffer, length: Option<&mut usize>) -> Result<StatusPtr> {
    let (worker, param) = (ep.worker(), buffer.param());
    let _inside = worker.enter();
    let waiting = worker.raw.stream_length(ep.inbound())?;
    let mut fully = has(param.flags(), STREAM_RECV_WAITALL);
    // Only whole elements are received: those that are here, or else the first to come.
    if let Some(size) = param.element_size()
        && size > 1
        && !fully
    {
        buffer = buffer.truncated((waiting / size).max(1));
        fully = true;
    }
    let capacity = buffer.count().saturating_mul(param.element_size().unwrap_or(usize::MAX));
    if waiting < if fully { capacity } else { 1 } {
        ep.check()?;
        param.check_may_be_pending()?;
    }
    let param = param.with_length_out(non_null(length, "length")?);
    worker.start(&param, Kind::Counted, Some(ep), |request| {
        let data = buffer.data(worker, Direction::In, request)?;
        // SAFETY: the request keeps its record until the receive completes.
        Ok(unsafe { worker.raw.receive_stream(ep.inbound(), data, fully, request.record()) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_send_nbx(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard("ucp_stream_send_nbx", || {
        // SAFETY: UCP has the caller leave the buffer unchanged until the send completes.
        let buffer = unsafe { Buffer::new(buffer, count, non_null(param, "param")?) };
        send(non_null(ep, "ep")?, buffer)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_nbx(
    ep: Option<&Endpoint>,
    buffer: *mut c_void,
    count: usize,
    length: Option<&mut usize>,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard("ucp_stream_recv_nbx", || {
        // SAFETY: UCP gives the library the buffer to write until the receive completes.
        let buffer = unsafe { Buffer::new(buffer, count, non_null(param, "param")?) };
        receive(non_null(ep, "ep")?, buffer, length)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_stream_recv_data_nb(
    ep: Option<&Endpoint>,
    length: Option<&mut usize>,
) -> StatusPtr {
    guard("ucp_stream_recv_data_nb", || {
        let (ep, length) = (non_null(ep, "ep")?, non_null(length, "length")?);
        let worker = ep.worker();
        let _inside = worker.enter();
        let mut bytes = vec![0u8; worker.raw.stream_length(ep.inbound())?];
        if bytes.is_empty() {
            return Ok(StatusPtr::DONE);
        }
        let mut record = Record::new(None);
        // SAFETY: the stream has that many bytes, so the receive is done with the vector and the
        // record before it returns.
        unsafe {
            let data = Bytes::new(bytes.as_mut_ptr(), bytes.len()).into();
            worker.raw.receive_stream(ep.inbound(), data, true, NonNull::from(&mut record))?;
        }
        *length = bytes.len();
        Ok(StatusPtr(worker.descriptors.insert(Descriptor::eager(bytes, 1)).data.cast()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_stream_data_release(ep: Option<&Endpoint>, data: *mut u8) {
    guard("ucp_stream_data_release", || release_data(non_null(ep, "ep")?.worker(), data))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_worker_poll(
    worker: Option<&Worker>,
    poll_eps: *mut StreamPollEp,
    max_eps: usize,
    _flags: c_uint,
) -> isize {
    guard("ucp_stream_worker_poll", || {
        let worker = non_null(worker, "worker")?;
        let entries = non_null(NonNull::new(poll_eps), "poll_eps")?;
        let _inside = worker.lock();
        let mut ready = worker.endpoints.list();
        ready.retain(|ep| worker.raw.stream_length(ep.inbound()).is_ok_and(|length| length > 0));
        ready.truncate(max_eps);
        for (index, ep) in ready.iter().enumerate() {
            let entry = StreamPollEp {
                ep: ep.to_c(),
                user_data: ep.user_data.get(),
                flags: 0,
                reserved: [0; 16],
            };
            // SAFETY: the caller's array has room for `max_eps` entries.
            unsafe { entries.add(index).write(entry) };
        }
        Ok(ready.len() as isize)
    })
}
