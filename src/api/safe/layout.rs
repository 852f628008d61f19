//! The data that a request can own.

use crate::api::raw::{self, Bytes, Data, Piece, Pieces, Placement};
use crate::base::{Dimension, Error, Result, reach};
use crate::memory::Packer;
use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// `Vec<u8>`, `Vec<Vec<u8>>` (an iovec), [`Strided`], [`Packed`] or [`Foreign`].
///
/// A receive fills the data from its start and never changes a vector's length.
pub trait Layout: Describe + Send + 'static {}

impl<T: Describe + Send + 'static> Layout for T {}

/// This trait is not exported, so that there are no other layouts.
pub trait Describe {
    /// # Safety
    /// The value stays in place and untouched while the result is used.
    unsafe fn describe(&mut self) -> Result<Data>;

    /// Returns `None` for memory that is known to be the host's.
    fn placement(&self) -> Option<Placement> {
        None
    }
}

impl Describe for Vec<u8> {
    unsafe fn describe(&mut self) -> Result<Data> {
        // SAFETY: the vector is neither changed nor dropped while the result is used.
        Ok(unsafe { Bytes::new(self.as_mut_ptr(), self.len()) }.into())
    }
}

impl Describe for Vec<Vec<u8>> {
    unsafe fn describe(&mut self) -> Result<Data> {
        let piece =
            |run: &mut Vec<u8>| Piece { start: run.as_mut_ptr().cast(), length: run.len() as u64 };
        let list: Vec<_> = self.iter_mut().map(piece).collect();
        // SAFETY: none of the vectors is changed or dropped while the result is used.
        unsafe { Pieces::new(&list) }.map(Data::from)
    }
}

/// Equal blocks at regular distances within a vector.
///
/// Blocks may overlap. A receive writes them in order, so the later one stays.
#[derive(Clone, Debug)]
pub struct Strided {
    bytes: Vec<u8>,
    start: usize,
    block: usize,
    dimensions: Vec<Dimension>,
}

impl Strided {
    /// The first block is the `block` bytes from `start` on. `dimensions` are innermost first, and
    /// four at most. Fails unless every block lies within `bytes`.
    pub fn new(
        bytes: Vec<u8>,
        start: usize,
        block: usize,
        dimensions: &[Dimension],
    ) -> Result<Self> {
        let Range { start: low, end: high } = reach(start as i128, block, dimensions);
        let empty = block == 0 || dimensions.iter().any(|level| level.count == 0);
        if !empty && (low < 0 || high > bytes.len() as i128) {
            return Err(Error::invalid(format_args!(
                "the strided data spans bytes {low} to {high} of a vector that has {}",
                bytes.len()
            )));
        }
        let mut strided = Self { bytes, start, block, dimensions: dimensions.into() };
        // SAFETY: the result is not used. This checks the length and the number of dimensions.
        unsafe { strided.describe() }?;
        Ok(strided)
    }

    /// Returns the whole vector, with what lies between the blocks.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

impl Describe for Strided {
    unsafe fn describe(&mut self) -> Result<Data> {
        let start = self.bytes.as_mut_ptr().wrapping_add(self.start);
        // SAFETY: `new` checked the bounds. Blocks are copied one at a time, so they may overlap.
        unsafe { raw::Strided::new(start, self.block, &self.dimensions) }.map(Data::from)
    }
}

/// A run of memory of any kind, such as a GPU's, that something else owns.
#[derive(Debug)]
pub struct Foreign<O> {
    /// Whatever keeps the memory.
    owner: O,
    start: usize,
    length: usize,
    after: Option<usize>,
}

impl<O> Foreign<O> {
    /// # Safety
    /// While a request has the result, the memory is valid for its operation and is that one's alone.
    pub unsafe fn new(owner: O, start: *mut u8, length: usize) -> Self {
        Self { owner, start: start as usize, length, after: None }
    }

    pub fn owner(&self) -> &O {
        &self.owner
    }

    pub fn into_owner(self) -> O {
        self.owner
    }

    /// The memory is not touched before the work that is in a `CUstream` at the start is over.
    ///
    /// # Safety
    /// The stream is valid whenever an operation starts with the result.
    pub unsafe fn after(self, stream: *mut c_void) -> Self {
        Self { after: Some(stream as usize), ..self }
    }
}

impl<O> Describe for Foreign<O> {
    unsafe fn describe(&mut self) -> Result<Data> {
        // SAFETY: `new` requires the memory to be valid, and one operation's alone.
        Ok(unsafe { Bytes::new(self.start as *const u8, self.length) }.into())
    }

    fn placement(&self) -> Option<Placement> {
        let after = self.after.map(|stream| stream as *mut c_void);
        Some(Placement { after, ..Placement::default() })
    }
}

/// `length` bytes that a [`Packer`] lays out. A panic in it counts as its failure, and its calls
/// of the worker are refused.
#[derive(Clone, Debug)]
pub struct Packed<P> {
    pub length: usize,
    pub packer: P,
}

impl<P: Packer + 'static> Describe for Packed<P> {
    unsafe fn describe(&mut self) -> Result<Data> {
        if self.length > isize::MAX as usize {
            return Err(Error::invalid("the packed data is longer than 2^63 - 1 bytes"));
        }
        Ok(Data::packed(self.length, Box::new(Lent(&raw mut self.packer))))
    }
}

/// Lets the request keep the packer, to hand it back and to drop it with the worker unlocked.
struct Lent<P>(*mut P);

// SAFETY: it stands for a `&mut P`.
unsafe impl<P: Send> Send for Lent<P> {}

impl<P> Lent<P> {
    fn call(&mut self, work: impl FnOnce(&mut P) -> bool) -> bool {
        // SAFETY: `describe` was promised that the packer stays, and is not used elsewhere.
        let packer = unsafe { &mut *self.0 };
        catch_unwind(AssertUnwindSafe(|| work(packer))).unwrap_or(false)
    }
}

impl<P: Packer> Packer for Lent<P> {
    fn pack(&mut self, offset: usize, into: &mut [u8]) -> bool {
        self.call(|packer| packer.pack(offset, into))
    }

    fn unpack(&mut self, offset: usize, from: &[u8]) -> bool {
        self.call(|packer| packer.unpack(offset, from))
    }
}
