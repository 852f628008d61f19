//! Generic datatypes, which the caller's own functions pack and unpack.

use crate::abi::*;
use crate::boundary::{Result, non_null};
use std::ffi::c_void;
use std::ptr::NonNull;
use tagwire::raw::{RawPacker, RawSpan, RawSpanMut};

/// This is the first room for an element that a pack function will not split. It doubles until the
/// element fits.
const FIRST_SPILL: usize = 64;

/// A generic datatype is the address of this, whose alignment leaves the low bits for the class.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Generic {
    pub ops: GenericDtOps,
    pub context: Argument,
}

/// Data goes out in a send or a put, and comes in with a receive or a get.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
}

/// This is the state of one operation on a generic datatype.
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
    /// This is the offset in the message of the first byte that is kept.
    kept_at: usize,
}

impl Packing {
    /// # Safety
    /// The buffer holds `count` of the datatype until [`Self::finish`].
    pub unsafe fn start(
        Generic { ops, context }: Generic,
        buffer: *const c_void,
        count: usize,
        direction: Direction,
    ) -> Result<Self> {
        let start = if direction == Direction::Out { ops.start_pack } else { ops.start_unpack };
        let start = non_null(start, "the datatype's start function")?;
        let packed_size = non_null(ops.packed_size, "ops.packed_size")?;
        // SAFETY: the function gets the context that it was registered with, and a buffer of its type.
        let state = unsafe { start(context, buffer, count) };
        // SAFETY: the state is the one that the datatype has just made.
        let length = unsafe { packed_size(state) };
        Ok(Self { ops, state, length, direction, kept: Vec::new(), kept_at: 0 })
    }

    pub fn length(&self) -> usize {
        self.length
    }

    fn pack(&self, offset: usize, into: RawSpanMut) -> Option<usize> {
        // SAFETY: the state lasts until `finish`, and the span is writable for its length.
        let packed = unsafe { self.ops.pack?(self.state, offset, into.as_mut_ptr(), into.len()) };
        (packed <= into.len()).then_some(packed)
    }

    fn unpack(&self, offset: usize, from: RawSpan) -> Code {
        let Some(unpack) = self.ops.unpack else { return Code::ERR_INVALID_PARAM };
        // SAFETY: the state lasts until `finish`, and the span is readable for its length.
        unsafe { unpack(self.state, offset, from.as_ptr(), from.len()) }
    }

    fn fill(&mut self, start: usize, mut into: RawSpanMut) -> Option<()> {
        let mut done = 0;
        while done < into.len() {
            let offset = start + done;
            let mut rest = into.part(done..into.len());
            let kept = offset.checked_sub(self.kept_at).and_then(|skip| self.kept.get(skip..));
            done += match kept.filter(|kept| !kept.is_empty()) {
                Some(kept) => {
                    let (part, _) = RawSpan::from(kept).split(rest.len());
                    part.copy_to(rest.part(0..part.len()));
                    part.len()
                }
                None => {
                    let packed = self.pack(offset, rest)?;
                    if packed == 0 {
                        self.spill(offset)?;
                    }
                    packed
                }
            };
        }
        Some(())
    }

    /// Packs at least one element aside, where the piece at `offset` had no room for one.
    fn spill(&mut self, offset: usize) -> Option<()> {
        let mut room = std::mem::take(&mut self.kept);
        let left = self.length - offset;
        room.resize(FIRST_SPILL.min(left), 0);
        loop {
            match self.pack(offset, (&mut room).into())? {
                0 if room.len() == left => return None,
                0 => room.resize(left.min(2 * room.len()), 0),
                packed => {
                    room.truncate(packed);
                    self.kept = room;
                    self.kept_at = offset;
                    return Some(());
                }
            }
        }
    }

    /// Unpacks what was kept, and has the datatype free its state.
    pub fn finish(self) -> Code {
        let has_rest = self.direction == Direction::In && !self.kept.is_empty();
        let status =
            if has_rest { self.unpack(self.kept_at, (&self.kept).into()) } else { Code::OK };
        if let Some(finish) = self.ops.finish {
            // SAFETY: this consumes the packing, so the state is finished once and not used again.
            unsafe { finish(self.state) };
        }
        status
    }
}

/// Tagwire packs through this, while the request owns the packing and finishes it afterwards.
pub struct Packer(NonNull<Packing>);

// SAFETY: only the thread that is inside the worker uses it.
unsafe impl Send for Packer {}

impl Packer {
    /// # Safety
    /// The packing stays valid, and is not used otherwise, while Tagwire has the operation.
    pub unsafe fn new(packing: NonNull<Packing>) -> Self {
        Self(packing)
    }

    fn packing(&mut self) -> &mut Packing {
        // SAFETY: Tagwire calls a packer only during its operation, for which `new` has it alone.
        unsafe { self.0.as_mut() }
    }
}

impl RawPacker for Packer {
    fn pack(&mut self, offset: usize, into: RawSpanMut) -> bool {
        self.packing().fill(offset, into).is_some()
    }

    fn unpack(&mut self, offset: usize, from: RawSpan) -> bool {
        let packing = self.packing();
        if packing.kept.is_empty() {
            if packing.unpack(offset, from) == Code::OK {
                return true;
            }
            packing.kept_at = offset;
        }
        if packing.kept.try_reserve(from.len()).is_err() {
            return false;
        }
        from.append_to(&mut packing.kept);
        true
    }
}
