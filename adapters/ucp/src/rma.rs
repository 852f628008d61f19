//! Puts, gets and atomics.

use crate::abi::*;
use crate::boundary::{Failure, Result, given, guard};
use crate::datatype::{Buffer, Direction};
use crate::endpoint::Endpoint;
use crate::memory::RemoteKey;
use crate::request::Kind;
use crate::worker::Worker;
use std::ffi::{c_uint, c_void};
use std::ptr::NonNull;
use tagwire::raw::{Bytes, Record, Status};
use tagwire::{Element, MemoryKind, Operator, RemoteId, Update};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Move(Direction),
    Update,
}

/// Where an access goes.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub worker: &'a Worker,
    ep: &'a Endpoint,
    at: (RemoteId, u64),
}

impl<'a> Target<'a> {
    #[inline(always)]
    pub fn new(ep: Option<&'a Endpoint>, address: u64, rkey: Option<&RemoteKey>) -> Result<Self> {
        let (ep, key) = (given(ep, "ep")?, given(rkey, "rkey")?);
        let worker = ep.worker();
        if !std::ptr::eq(key.worker, worker) {
            return Err(Failure::invalid("the key was unpacked for another worker's endpoint"));
        }
        Ok(Self { worker, ep, at: key.at(address) })
    }

    /// Keeps an access behind the endpoint's earlier ones of another kind. UCP does not promise that,
    /// but UCX's transports do it, and Open MPI's accumulates count on it.
    /// Likewise, it keeps later messages behind a put or an atomic, as Mercury needs.
    fn keep_order(self, access: Access) -> Result<()> {
        if access != Access::Move(Direction::In) {
            self.worker.checks_sends.set(true);
        }
        if self.ep.last_access.replace(Some(access)).is_some_and(|last| last != access) {
            self.worker.raw.fence(Some(self.ep.peer))?;
        }
        Ok(())
    }

    /// True if it is done. The caller has entered the worker, here and in the next.
    #[inline(always)]
    fn move_quickly(self, bytes: Bytes, direction: Direction) -> bool {
        match direction {
            Direction::Out => self.worker.raw.try_put(self.at.0, self.at.1, bytes),
            Direction::In => self.worker.raw.try_get(self.at.0, self.at.1, bytes),
        }
    }

    /// # Safety
    /// The bytes and any record stay until it completes.
    #[inline(never)]
    unsafe fn move_bytes(
        self,
        bytes: Bytes,
        direction: Direction,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        self.keep_order(Access::Move(direction))?;
        // SAFETY: the caller promises it.
        Ok(unsafe {
            match direction {
                Direction::Out => self.worker.raw.put_bytes(self.at, bytes, record),
                Direction::In => self.worker.raw.get_bytes(self.at, bytes, record),
            }
        }?)
    }

    /// A put or a get.
    ///
    /// # Safety
    /// UCP's contract for the buffer and `param`. So for all that follow.
    #[inline(always)]
    pub unsafe fn transfer(
        self,
        buffer: Buffer,
        direction: Direction,
        param: &RequestParam,
    ) -> Result<Started> {
        let (worker, _inside) = (self.worker, self.worker.enter());
        // SAFETY: the caller promises it, and the request stays until it completes.
        unsafe {
            let bytes = param.bytes(buffer);
            let is_done = |bytes| buffer.1 == 0 || self.move_quickly(bytes, direction);
            if !param.has(OP_NO_IMM_CMPL) && bytes.is_some_and(is_done) {
                return Ok(Started::DONE);
            }
            param.refuse_haste()?;
            worker.launch((param, Kind::Plain), None, |request| {
                let record = Some(request.record());
                if let Some(bytes) = bytes {
                    request.end_as(Status::OK);
                    return self.move_bytes(bytes, direction, record);
                }
                let data = worker.data((buffer, param), direction, request)?;
                self.keep_order(Access::Move(direction))?;
                Ok(match direction {
                    Direction::Out => worker.raw.put(self.at.into(), data, None, record),
                    Direction::In => worker.raw.get(self.at.into(), data, record),
                }?)
            })
        }
    }

    /// One that only a flush completes.
    #[inline(always)]
    pub unsafe fn transfer_implicitly(self, buffer: Buffer, direction: Direction) -> Result<Code> {
        let _inside = self.worker.enter();
        // SAFETY: the caller promises it.
        unsafe {
            let bytes = given(RequestParam::NONE.bytes(buffer), "buffer")?;
            let is_done = buffer.1 == 0
                || self.move_quickly(bytes, direction)
                || self.move_bytes(bytes, direction, None)? == Status::OK;
            Ok(if is_done { Code::OK } else { Code::INPROGRESS })
        }
    }

    /// Updates a word of `size` bytes, and fetches it unless `result` is null. A compare-and-swap
    /// expects `value`, and finds the new word in `result`.
    #[inline(always)]
    pub unsafe fn update(
        self,
        (opcode, size): (c_uint, usize),
        value: u64,
        result: *mut u8,
        param: &RequestParam,
    ) -> Result<Started> {
        let (worker, update) = (self.worker, update_of(opcode, size)?);
        let _inside = worker.enter();
        if !result.is_null() {
            self.need_host(result)?;
        }
        // SAFETY: the caller promises it, and the request stays until it completes.
        unsafe {
            let operands = match opcode {
                ATOMIC_CSWAP => words(
                    read_word(given(NonNull::new(result), "reply_buffer")?.as_ptr(), size),
                    value,
                    size,
                ),
                _ => words(value, 0, size),
            };
            let result = (!result.is_null()).then(|| Bytes::new(result, size));
            if !param.has(OP_NO_IMM_CMPL)
                && worker.raw.try_atomic(self.at.0, self.at.1, update, &operands, result)
            {
                return Ok(Started::DONE);
            }
            self.update_in_full(update, operands, result, param)
        }
    }

    #[inline(never)]
    unsafe fn update_in_full(
        self,
        update: Update,
        operands: [u8; 16],
        result: Option<Bytes>,
        param: &RequestParam,
    ) -> Result<Started> {
        let raw = &self.worker.raw;
        self.keep_order(Access::Update)?;
        // SAFETY: the caller promises it, and the request stays until it completes.
        unsafe {
            if result.is_none() && !param.has(OP_NO_IMM_CMPL) {
                raw.atomic(self.at, update, operands, None, None)?;
                return Ok(Started::DONE);
            }
            param.refuse_haste()?;
            self.worker.launch((param, Kind::Plain), None, |request| {
                Ok(raw.atomic(self.at, update, operands, result, Some(request.record()))?)
            })
        }
    }

    #[inline(always)]
    fn need_host(self, word: *const u8) -> Result<()> {
        match self.worker.raw.memory_of(word) {
            MemoryKind::Device => Err(Failure::unsupported("an atomic's word in device memory")),
            _ => Ok(()),
        }
    }
}

#[inline(always)]
fn update_of(opcode: c_uint, size: usize) -> Result<Update> {
    let operator = match opcode {
        ATOMIC_ADD => Operator::Add,
        ATOMIC_SWAP => Operator::Swap,
        ATOMIC_CSWAP => Operator::CompareSwap,
        ATOMIC_AND => Operator::And,
        ATOMIC_OR => Operator::Or,
        ATOMIC_XOR => Operator::Xor,
        _ => return Err(Failure::invalid("the atomic's opcode is unknown")),
    };
    match size {
        4 => Ok(Update::new(operator, Element::Uint32)?),
        8 => Ok(Update::new(operator, Element::Uint64)?),
        _ => Err(Failure::invalid("an atomic is of one word of 4 or 8 bytes")),
    }
}

/// Two words of 4 or else 8 bytes, one right behind the other.
#[inline(always)]
fn words(first: u64, second: u64, size: usize) -> [u8; 16] {
    let mut bytes = [0; 16];
    for (at, word) in [first, second].into_iter().enumerate() {
        match size {
            4 => bytes[4 * at..][..4].copy_from_slice(&(word as u32).to_ne_bytes()),
            _ => bytes[8 * at..][..8].copy_from_slice(&word.to_ne_bytes()),
        }
    }
    bytes
}

/// # Safety
/// There are 8 bytes if that is the size, or else 4.
#[inline(always)]
unsafe fn read_word(word: *const u8, size: usize) -> u64 {
    // SAFETY: the caller promises it.
    unsafe {
        match size {
            8 => word.cast::<u64>().read_unaligned(),
            _ => word.cast::<u32>().read_unaligned().into(),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_put_nbx(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_put_nbx", || unsafe {
        let param = given(param, "param")?;
        if rkey.is_none() && param.is_scatter_gather() {
            return Err(Failure::unsupported("a scatter-gather list"));
        }
        Target::new(ep, address, rkey)?.transfer(Buffer(buffer, count), Direction::Out, param)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_get_nbx(
    ep: Option<&Endpoint>,
    buffer: *mut c_void,
    count: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_get_nbx", || unsafe {
        Target::new(ep, address, rkey)?.transfer(
            Buffer(buffer, count),
            Direction::In,
            given(param, "param")?,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_atomic_op_nbx(
    ep: Option<&Endpoint>,
    opcode: c_uint,
    buffer: *mut u8,
    count: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_atomic_op_nbx", || unsafe {
        let (target, param) = (Target::new(ep, address, rkey)?, given(param, "param")?);
        let size = param.element().filter(|_| count == 1).unwrap_or(0);
        update_of(opcode, size)?;
        param.refuse_out_of_reach()?;
        target.need_host(given(NonNull::new(buffer), "buffer")?.as_ptr())?;
        let result = if param.has(RequestParam::REPLY_BUFFER) {
            param.reply_buffer
        } else {
            std::ptr::null_mut()
        };
        target.update((opcode, size), read_word(buffer, size), result, param)
    })
}
