//! Contiguous, iovec and generic data.

use crate::abi::*;
use crate::boundary::{Failure, Result, attempt, given};
use crate::request::Handle;
use crate::worker::Worker;
use std::ffi::{c_uint, c_void};
use std::ptr::NonNull;
use tagwire::MemoryKind;
use tagwire::raw::{Bytes, Data, Piece, Pieces, Placement, RawPacker, RawSpan, RawSpanMut};

const CLASS: u64 = (1 << DATATYPE_SHIFT) - 1;
/// Room for an element that a pack function will not split. It doubles until one fits.
const FIRST_SPILL: usize = 64;

/// Its address has room for the class.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Generic {
    ops: GenericDtOps,
    context: Argument,
}

/// A caller's buffer, and how many of the datatype it holds.
#[derive(Clone, Copy)]
pub struct Buffer(pub *const c_void, pub usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
}

/// One operation's use of a generic datatype.
///
/// Tagwire cuts data anywhere, and the caller's functions may want whole elements. So what is packed
/// past a cut is kept for the next piece; and once a piece is refused, it and the rest are kept, and
/// are unpacked together.
pub struct Packing {
    ops: GenericDtOps,
    state: Argument,
    length: usize,
    direction: Direction,
    kept: Vec<u8>,
    /// The offset of the first byte that is kept.
    kept_at: usize,
}

impl Packing {
    /// # Safety
    /// UCP's contract for the datatype and the buffer.
    unsafe fn start(datatype: u64, buffer: Buffer, direction: Direction) -> Result<Self> {
        // SAFETY: the caller promises it.
        unsafe {
            let Generic { ops, context } = *((datatype & !CLASS) as *const Generic);
            let start = if direction == Direction::Out { ops.start_pack } else { ops.start_unpack };
            let measure = given(ops.packed_size, "ops.packed_size")?;
            let state = given(start, "the datatype's start function")?(context, buffer.0, buffer.1);
            Ok(Self { ops, state, length: measure(state), direction, kept: Vec::new(), kept_at: 0 })
        }
    }

    fn pack(&self, offset: usize, into: RawSpanMut) -> Option<usize> {
        // SAFETY: the caller's own function and state, and a valid buffer.
        let packed = unsafe { self.ops.pack?(self.state, offset, into.as_mut_ptr(), into.len()) };
        (packed <= into.len()).then_some(packed)
    }

    fn unpack(&self, offset: usize, from: RawSpan) -> Code {
        // SAFETY: as in `pack`.
        self.ops.unpack.map_or(Code::ERR_INVALID_PARAM, |unpack| unsafe {
            unpack(self.state, offset, from.as_ptr(), from.len())
        })
    }

    fn fill(&mut self, start: usize, mut into: RawSpanMut) -> Option<()> {
        let mut done = 0;
        while done < into.len() {
            let (offset, mut rest) = (start + done, into.part(done..into.len()));
            let kept = offset.checked_sub(self.kept_at).and_then(|skip| self.kept.get(skip..));
            done += match kept.filter(|kept| !kept.is_empty()) {
                Some(kept) => {
                    let (part, _) = RawSpan::from(kept).split(rest.len());
                    part.copy_to(rest.part(0..part.len()));
                    part.len()
                }
                None => match self.pack(offset, rest)? {
                    0 => self.spill(offset).map(|()| 0)?,
                    packed => packed,
                },
            };
        }
        Some(())
    }

    fn spill(&mut self, offset: usize) -> Option<()> {
        let (mut room, left) = (std::mem::take(&mut self.kept), self.length - offset);
        room.resize(FIRST_SPILL.min(left), 0);
        loop {
            match self.pack(offset, (&mut room).into())? {
                0 if room.len() == left => return None,
                0 => room.resize(left.min(2 * room.len()), 0),
                packed => {
                    room.truncate(packed);
                    (self.kept, self.kept_at) = (room, offset);
                    return Some(());
                }
            }
        }
    }

    fn end(self) -> Code {
        let has_rest = self.direction == Direction::In && !self.kept.is_empty();
        let status =
            if has_rest { self.unpack(self.kept_at, (&self.kept).into()) } else { Code::OK };
        // SAFETY: as in `pack`.
        self.ops.finish.inspect(|finish| unsafe { finish(self.state) });
        status
    }

    /// # Safety
    /// It is one that a request kept, and its operation is over.
    pub unsafe fn finish(this: NonNull<Self>) -> Code {
        // SAFETY: the caller promises it.
        unsafe { Box::from_raw(this.as_ptr()) }.end()
    }
}

struct Lent(NonNull<Packing>);

// SAFETY: it is used only inside its worker.
unsafe impl Send for Lent {}

impl RawPacker for Lent {
    fn pack(&mut self, offset: usize, into: RawSpanMut) -> bool {
        // SAFETY: the request keeps it until the operation is over.
        unsafe { self.0.as_mut() }.fill(offset, into).is_some()
    }

    fn unpack(&mut self, offset: usize, from: RawSpan) -> bool {
        // SAFETY: as in `pack`.
        let packing = unsafe { self.0.as_mut() };
        if packing.kept.is_empty() {
            if packing.unpack(offset, from) == Code::OK {
                return true;
            }
            packing.kept_at = offset;
        }
        packing.kept.try_reserve(from.len()).map(|()| from.append_to(&mut packing.kept)).is_ok()
    }
}

impl RequestParam {
    #[inline(always)]
    pub fn datatype(&self) -> u64 {
        if self.has(Self::DATATYPE) { self.datatype } else { contiguous(1) }
    }

    /// `None` unless the datatype is contiguous.
    #[inline(always)]
    pub fn element(&self) -> Option<usize> {
        let datatype = self.datatype();
        (datatype & CLASS == DATATYPE_CONTIG).then_some((datatype >> DATATYPE_SHIFT) as usize)
    }

    #[inline(always)]
    pub fn refuse_out_of_reach(&self) -> Result<()> {
        match self.has(Self::MEMORY_TYPE) && is_out_of_reach(self.memory_type) {
            true => Err(Failure::unsupported(OUT_OF_REACH)),
            false => Ok(()),
        }
    }

    pub fn is_scatter_gather(&self) -> bool {
        self.datatype() & CLASS == DATATYPE_SGL
    }

    /// `None` unless the data is contiguous and possible.
    ///
    /// # Safety
    /// UCP's contract for the buffer.
    #[inline(always)]
    pub unsafe fn bytes(&self, Buffer(start, count): Buffer) -> Option<Bytes> {
        let mut length = count;
        if self.has(Self::DATATYPE | Self::MEMORY_TYPE) {
            length = self.element()?.checked_mul(count)?;
            if self.has(Self::MEMORY_TYPE) && is_out_of_reach(self.memory_type) {
                return None;
            }
        }
        let longest = if start.is_null() { 0 } else { isize::MAX as usize };
        // SAFETY: the caller promises the rest.
        (length <= longest).then(|| unsafe { Bytes::new(start.cast(), length) })
    }
}

pub const fn contiguous(element: usize) -> u64 {
    (element as u64) << DATATYPE_SHIFT | DATATYPE_CONTIG
}

/// Whether memory of this type is on a GPU that neither the processor nor CUDA can copy from.
#[inline(always)]
pub fn is_out_of_reach(memory_type: c_uint) -> bool {
    matches!(memory_type, MEMORY_ROCM | MEMORY_ZE_DEVICE)
}

pub const OUT_OF_REACH: &str = "the memory of a ROCm or Level Zero device";

/// The number for an unknown type differs between versions of UCX.
#[inline(always)]
fn kind_of(memory_type: c_uint) -> MemoryKind {
    match memory_type {
        MEMORY_HOST => MemoryKind::Host,
        MEMORY_CUDA => MemoryKind::Device,
        MEMORY_CUDA_MANAGED => MemoryKind::Managed,
        _ => MemoryKind::Unknown,
    }
}

impl Worker {
    /// The data of the request's operation.
    ///
    /// # Safety
    /// UCP's contract for the buffer and `param`.
    #[inline(always)]
    pub unsafe fn data(
        &self,
        (buffer, param): (Buffer, &RequestParam),
        direction: Direction,
        request: Handle,
    ) -> Result<Data> {
        let is_stated = param.has(RequestParam::MEMORY_TYPE);
        param.refuse_out_of_reach()?;
        let memory = if is_stated { kind_of(param.memory_type) } else { MemoryKind::Unknown };
        // SAFETY: the caller promises it, and there is no stream.
        unsafe {
            let data = match param.bytes(buffer) {
                Some(bytes) => bytes.into(),
                None => scattered(param.datatype(), buffer, direction, request)?,
            };
            Ok(self.raw.locate(data, Placement::from(memory))?)
        }
    }
}

/// # Safety
/// UCP's contract for an iovec.
unsafe fn pieces<'a>(Buffer(start, count): Buffer) -> Result<&'a [Piece]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller promises it, and UCP's entries are laid out as Tagwire's.
    unsafe {
        Ok(std::slice::from_raw_parts(
            given(NonNull::new(start.cast_mut()), "buffer")?.cast().as_ptr(),
            count,
        ))
    }
}

/// # Safety
/// As for [`Worker::data`].
#[inline(never)]
unsafe fn scattered(
    datatype: u64,
    buffer: Buffer,
    direction: Direction,
    request: Handle,
) -> Result<Data> {
    // SAFETY: the caller promises it.
    unsafe {
        match datatype & CLASS {
            DATATYPE_CONTIG => {
                Err(Failure::invalid("the buffer is null but not empty, or impossibly long"))
            }
            DATATYPE_IOV => Ok(Pieces::new(pieces(buffer)?)?.into()),
            DATATYPE_GENERIC => {
                let packing = Box::leak(Packing::start(datatype, buffer, direction)?.into());
                let (length, packing) = (packing.length, NonNull::from(packing));
                request.keep(packing);
                match length <= isize::MAX as usize {
                    true => Ok(Data::packed_raw(length, Box::new(Lent(packing)))),
                    false => Err(Failure::invalid("the packed size is impossibly long")),
                }
            }
            _ => Err(Failure::unsupported("this class of datatype")),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_dt_create_generic(
    ops: Option<&GenericDtOps>,
    context: Argument,
    datatype_p: Option<&mut u64>,
) -> Code {
    attempt("ucp_dt_create_generic", || {
        let (ops, datatype_p) = (*given(ops, "ops")?, given(datatype_p, "datatype_p")?);
        *datatype_p = Box::into_raw(Box::new(Generic { ops, context })) as u64 | DATATYPE_GENERIC;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_dt_destroy(datatype: u64) {
    if datatype & CLASS == DATATYPE_GENERIC {
        // SAFETY: UCP's contract. Operations have their own copies.
        drop(unsafe { Box::from_raw((datatype & !CLASS) as *mut Generic) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_dt_query(datatype: u64, attr: Option<&mut DatatypeAttr>) -> Code {
    // SAFETY: UCP's contract.
    attempt("ucp_dt_query", || unsafe {
        let attr = given(attr, "attr")?;
        let named = |field| has(attr.field_mask, field);
        if !named(DatatypeAttr::PACKED_SIZE) {
            return Ok(());
        }
        let count = if named(DatatypeAttr::COUNT) { attr.count } else { 1 };
        let buffer = || match named(DatatypeAttr::BUFFER) {
            true => Ok(Buffer(attr.buffer, count)),
            false => Err(Failure::invalid("`attr` names no buffer")),
        };
        attr.packed_size = match datatype & CLASS {
            DATATYPE_CONTIG => count.saturating_mul((datatype >> DATATYPE_SHIFT) as usize),
            DATATYPE_IOV => pieces(buffer()?)?.iter().map(|piece| piece.length as usize).sum(),
            DATATYPE_GENERIC => {
                let packing = Packing::start(datatype, buffer()?, Direction::Out)?;
                (packing.length, packing.end()).0
            }
            _ => return Err(Failure::unsupported("this class of datatype")),
        };
        Ok(())
    })
}
