//! Puts, gets and atomics.

use crate::abi::*;
use crate::boundary::{Failure, Result, guard, non_null};
use crate::datatype::Buffer;
use crate::generic::Direction;
use crate::param::DATATYPE_CLASS;
use crate::rkey::Rkey;
use crate::sgl;
use crate::state::{Endpoint, Kind, Worker};
use std::ffi::{c_uint, c_void};
use std::ptr::{NonNull, null_mut};
use tagwire::raw::{Bytes, Contiguous, Record, Status};
use tagwire::{Element, MemoryKind, Operator, RemoteId, Update};

/// This is the place in a peer's memory that an operation reads or writes.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub worker: &'a Worker,
    remote: RemoteId,
    offset: u64,
}

impl<'a> Target<'a> {
    #[inline(always)]
    pub fn new(ep: Option<&'a Endpoint>, address: u64, rkey: Option<&Rkey>) -> Result<Self> {
        let (ep, rkey) = (non_null(ep, "ep")?, non_null(rkey, "rkey")?);
        let worker = ep.worker();
        if rkey.worker != worker.to_c() {
            return Err(Failure::invalid("the rkey was unpacked for another worker's endpoint"));
        }
        Ok(Self { worker, remote: rkey.remote, offset: rkey.offset_of(address) })
    }

    /// Puts or gets in mapped memory, and returns whether that is done.
    #[inline(always)]
    fn try_transfer(self, bytes: Contiguous, direction: Direction) -> bool {
        match direction {
            Direction::Out => self.worker.raw.try_put(self.remote, self.offset, bytes),
            Direction::In => self.worker.raw.try_get(self.remote, self.offset, bytes),
        }
    }

    /// # Safety
    /// Any record stays in place until the operation completes.
    #[inline(never)]
    unsafe fn transfer_bytes(
        self,
        bytes: Contiguous,
        direction: Direction,
        record: Option<NonNull<Record>>,
    ) -> Result<Status> {
        let (raw, at) = (&self.worker.raw, (self.remote, self.offset));
        // SAFETY: the record's lifetime is all that these two calls need.
        Ok(unsafe {
            match direction {
                Direction::Out => raw.put_bytes(at, bytes, record),
                Direction::In => raw.get_bytes(at, bytes, record),
            }
        }?)
    }

    /// Starts a put or a get.
    #[inline(always)]
    pub fn transfer(self, buffer: Buffer, direction: Direction) -> Result<StatusPtr> {
        let _inside = self.worker.enter();
        if !buffer.param().has(OP_NO_IMM_CMPL)
            && let Some(bytes) = buffer.contiguous()
            && (buffer.count() == 0 || self.try_transfer(bytes, direction))
        {
            return Ok(StatusPtr::DONE);
        }
        self.transfer_by_request(buffer, direction)
    }

    #[inline(never)]
    fn transfer_by_request(self, buffer: Buffer, direction: Direction) -> Result<StatusPtr> {
        let worker = self.worker;
        buffer.param().check_may_be_pending()?;
        worker.start(buffer.param(), Kind::Plain, None, |request| {
            let record = Some(request.record());
            if let Some(bytes) = buffer.contiguous() {
                // A put that is done at once leaves the rest of the result unwritten.
                request.set_status(Status::OK);
                // SAFETY: the request keeps its record until the operation completes.
                return unsafe { self.transfer_bytes(bytes, direction, record) };
            }
            let data = buffer.data(worker, direction, request)?;
            let at = (self.remote, self.offset).into();
            // SAFETY: the request keeps its record until the operation completes.
            Ok(unsafe {
                match direction {
                    Direction::Out => worker.raw.put(at, data, None, record),
                    Direction::In => worker.raw.get(at, data, record),
                }
            }?)
        })
    }

    /// Starts a put or a get without a request, which only a flush completes.
    #[inline(always)]
    pub fn transfer_implicitly(self, buffer: Buffer, direction: Direction) -> Result<Code> {
        let _inside = self.worker.enter();
        let bytes = non_null(buffer.contiguous(), "buffer")?;
        if buffer.count() == 0 || self.try_transfer(bytes, direction) {
            return Ok(Code::OK);
        }
        // SAFETY: there is no record.
        let status = unsafe { self.transfer_bytes(bytes, direction, None) }?;
        Ok(if status == Status::OK { Code::OK } else { Code::INPROGRESS })
    }

    /// Starts a put without a request, for a caller that is inside the worker.
    pub fn put_implicitly(self, bytes: Contiguous) -> tagwire::Result<()> {
        // SAFETY: there is no record.
        unsafe { self.worker.raw.put_bytes((self.remote, self.offset), bytes, None) }.map(drop)
    }

    /// Updates a word, and fetches its old value unless `result` is null. A compare-and-swap expects
    /// `value`, and finds the new word in `result`.
    ///
    /// # Safety
    /// `result` is null, or a word of the atomic's size that stays until the operation completes.
    #[inline(always)]
    pub unsafe fn atomic(
        self,
        atomic: Atomic,
        value: u64,
        result: *mut u8,
        param: &RequestParam,
    ) -> Result<StatusPtr> {
        let Atomic { update, size, .. } = atomic;
        let _inside = self.worker.enter();
        let result = NonNull::new(result);
        if let Some(result) = result {
            self.check_host(result)?;
        }
        let operands = if atomic.is_compare_swap {
            // SAFETY: the result is a word of this size, in host memory.
            let new = unsafe { atomic.read_word(non_null(result, "reply_buffer")?) };
            atomic.operands(new, value)
        } else {
            atomic.operands(value, 0)
        };
        // SAFETY: the result is a word of this size until the operation completes.
        let result = result.map(|result| unsafe { Bytes::new(result.as_ptr(), size) });
        if !param.has(OP_NO_IMM_CMPL)
            && self.worker.raw.try_atomic(self.remote, self.offset, update, &operands, result)
        {
            return Ok(StatusPtr::DONE);
        }
        self.atomic_slow(update, operands, result, param)
    }

    #[inline(never)]
    fn atomic_slow(
        self,
        update: Update,
        operands: [u8; 16],
        result: Option<Bytes>,
        param: &RequestParam,
    ) -> Result<StatusPtr> {
        let (raw, at) = (&self.worker.raw, (self.remote, self.offset));
        if result.is_none() && !param.has(OP_NO_IMM_CMPL) {
            // SAFETY: there is no record, and the operands are copied.
            unsafe { raw.atomic(at, update, operands, None, None) }?;
            return Ok(StatusPtr::DONE);
        }
        param.check_may_be_pending()?;
        self.worker.start(param, Kind::Plain, None, |request| {
            // SAFETY: the request keeps its record until the operation completes.
            Ok(unsafe { raw.atomic(at, update, operands, result, Some(request.record())) }?)
        })
    }

    #[inline(always)]
    fn check_host(self, word: NonNull<u8>) -> Result<()> {
        match self.worker.raw.memory_of(word.as_ptr()) {
            MemoryKind::Device => Err(Failure::unsupported("an atomic's word in device memory")),
            _ => Ok(()),
        }
    }
}

/// This is an atomic operation on a word of 4 or 8 bytes.
#[derive(Clone, Copy)]
pub struct Atomic {
    update: Update,
    size: usize,
    is_compare_swap: bool,
}

impl Atomic {
    #[inline(always)]
    pub fn new(opcode: c_uint, size: usize) -> Result<Self> {
        let operator = match opcode {
            ATOMIC_ADD => Operator::Add,
            ATOMIC_SWAP => Operator::Swap,
            ATOMIC_CSWAP => Operator::CompareSwap,
            ATOMIC_AND => Operator::And,
            ATOMIC_OR => Operator::Or,
            ATOMIC_XOR => Operator::Xor,
            _ => return Err(Failure::invalid("the atomic's opcode is unknown")),
        };
        let update = match size {
            4 => Update::new(operator, Element::Uint32)?,
            8 => Update::new(operator, Element::Uint64)?,
            _ => return Err(Failure::invalid("an atomic is of one word of 4 or 8 bytes")),
        };
        Ok(Self { update, size, is_compare_swap: opcode == ATOMIC_CSWAP })
    }

    /// Lays out the operand, and the expected value right behind it.
    #[inline(always)]
    fn operands(self, operand: u64, expected: u64) -> [u8; 16] {
        let mut bytes = [0; 16];
        for (index, word) in [operand, expected].into_iter().enumerate() {
            match self.size {
                4 => bytes[4 * index..][..4].copy_from_slice(&(word as u32).to_ne_bytes()),
                _ => bytes[8 * index..][..8].copy_from_slice(&word.to_ne_bytes()),
            }
        }
        bytes
    }

    /// # Safety
    /// The pointer leads to a word of the atomic's size, in host memory.
    #[inline(always)]
    unsafe fn read_word(self, word: NonNull<u8>) -> u64 {
        // SAFETY: each arm reads as many bytes as the word has, at any alignment.
        unsafe {
            match self.size {
                8 => word.cast::<u64>().read_unaligned(),
                _ => word.cast::<u32>().read_unaligned().into(),
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_put_nbx(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&Rkey>,
    whole: *const SglParam,
) -> StatusPtr {
    guard("ucp_put_nbx", || {
        // SAFETY: the parameters begin with these fields in every version of UCX.
        let param = non_null(unsafe { whole.cast::<RequestParam>().as_ref() }, "param")?;
        if rkey.is_none() && param.datatype() & DATATYPE_CLASS == DATATYPE_SGL {
            // SAFETY: these are the call's own arguments, and its datatype is a list.
            return unsafe { sgl::put(non_null(ep, "ep")?, buffer.cast(), count, param, whole) };
        }
        // SAFETY: UCP has the caller leave the buffer unchanged until the put completes.
        let buffer = unsafe { Buffer::new(buffer, count, param) };
        Target::new(ep, address, rkey)?.transfer(buffer, Direction::Out)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_get_nbx(
    ep: Option<&Endpoint>,
    buffer: *mut c_void,
    count: usize,
    address: u64,
    rkey: Option<&Rkey>,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard("ucp_get_nbx", || {
        // SAFETY: UCP gives the library the buffer to write until the get completes.
        let buffer = unsafe { Buffer::new(buffer, count, non_null(param, "param")?) };
        Target::new(ep, address, rkey)?.transfer(buffer, Direction::In)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_atomic_op_nbx(
    ep: Option<&Endpoint>,
    opcode: c_uint,
    buffer: *mut u8,
    count: usize,
    address: u64,
    rkey: Option<&Rkey>,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard("ucp_atomic_op_nbx", || {
        let (target, param) = (Target::new(ep, address, rkey)?, non_null(param, "param")?);
        let atomic = Atomic::new(opcode, param.element_size().filter(|_| count == 1).unwrap_or(0))?;
        param.check_memory_type()?;
        let operand = non_null(NonNull::new(buffer), "buffer")?;
        target.check_host(operand)?;
        // SAFETY: the buffer holds one element of the datatype, which gave the atomic its size.
        let value = unsafe { atomic.read_word(operand) };
        let result =
            if param.has(RequestParam::REPLY_BUFFER) { param.reply_buffer } else { null_mut() };
        // SAFETY: UCP gives the library a reply buffer of that size until the operation completes.
        unsafe { target.atomic(atomic, value, result, param) }
    })
}
