//! Groups, and the collectives on them.

use super::layout::Describe;
use super::request::Request;
use super::worker::Worker;
use crate::api::raw::{self, Bytes, Data, GroupId, Parts, Reduction, Slice};
use crate::base::{Element, Error, Key, Operator, PeerId, Result, Update};

/// A type that a collective can move and combine.
pub trait Number: sealed::Sealed + Copy + Send + 'static {
    const ELEMENT: Element;
}

mod sealed {
    /// Any bytes are a value of each type that has it.
    pub trait Sealed {}
}

macro_rules! numbers {
    ($($type:ty: $element:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Number for $type {
            const ELEMENT: Element = Element::$element;
        }
    )*};
}

numbers!(i8: Int8, i16: Int16, i32: Int32, i64: Int64, f32: Float32, f64: Float64);
numbers!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64);

/// What a group does with each member's input and output. An input or an output that only the root
/// uses may be empty on the others.
///
/// `counts` has the elements of each member's block, and the blocks follow each other. Without it they
/// are equally long. All members give counts, or none does. Only the root reads those of a gather or a
/// scatter.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Collective<'a> {
    /// Ends once every member has started it.
    Barrier,
    /// Copies the root's output to every member's. It has no input.
    Broadcast { root: usize },
    /// Copies each member's input to its block of the root's output.
    Gather { root: usize, counts: Option<&'a [usize]> },
    /// Copies each block of the root's input to its member's output.
    Scatter { root: usize, counts: Option<&'a [usize]> },
    /// Copies each member's input to its block of every output.
    Allgather { counts: Option<&'a [usize]> },
    /// Copies block `j` of member `i`'s input to block `i` of member `j`'s output. The counts are the
    /// input's and the output's.
    Alltoall { counts: Option<(&'a [usize], &'a [usize])> },
    /// Combines the inputs, element by element, into the root's output.
    Reduce { operator: Operator, root: usize },
    /// Like a reduce, into every output.
    Allreduce { operator: Operator },
    /// Like a reduce, and each member's output gets its block of the result.
    ReduceScatter { operator: Operator, counts: Option<&'a [usize]> },
    /// Combines the inputs up to and including a member's own into its output.
    Scan { operator: Operator },
    /// Like a scan, without the member's own input. The first member's output is left alone.
    Exscan { operator: Operator },
}

/// The data that a pending collective owns.
#[derive(Debug)]
pub struct Arrays<T> {
    pub input: Vec<T>,
    pub output: Vec<T>,
}

impl<T> Describe for Arrays<T> {
    unsafe fn describe(&mut self) -> Result<Data> {
        // SAFETY: no memory is named. `Group::start` describes the two vectors itself.
        Ok(unsafe { Bytes::new(std::ptr::null(), 0) }.into())
    }
}

/// Workers that run collectives together. All start the same collectives in the same order.
///
/// Dropping it waits for nobody, and pending collectives go on.
pub struct Group {
    worker: Worker,
    id: GroupId,
    rank: usize,
    size: usize,
}

impl Worker {
    /// Makes a group as [`raw::Worker::create_group`] does.
    pub fn group(&self, members: &[PeerId], id: impl Into<Key>) -> Result<Group> {
        let id = self.0.create_group(members, id.into())?;
        let (rank, size) = self.0.group_rank(id)?;
        Ok(Group { worker: self.clone(), id, rank, size })
    }
}

impl Group {
    /// Returns this worker's index among the members.
    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Waits until every member has called it.
    pub fn barrier(&self) -> Result<()> {
        self.run::<u8>(Collective::Barrier, &[], &mut [])
    }

    /// Runs a collective, and waits until this member's part is over.
    pub fn run<T: Number>(
        &self,
        collective: Collective,
        input: &[T],
        output: &mut [T],
    ) -> Result<()> {
        // SAFETY: both are borrowed until the collective is over, and so do not overlap.
        let described = unsafe { self.describe(collective, input, output) }?;
        self.worker.0.collective_blocking(self.id, described)
    }

    /// Starts a collective. Dropping the request lets it go on, and it cannot be cancelled.
    pub fn start<T: Number>(
        &self,
        collective: Collective,
        input: Vec<T>,
        mut output: Vec<T>,
    ) -> Request<Arrays<T>> {
        // SAFETY: the operation keeps the record and both vectors, whose elements do not move with it.
        unsafe {
            let described = self.describe(collective, &input, &mut output);
            self.worker.start(Arrays { input, output }, |_, record| {
                self.worker.0.collective(self.id, described?, record)
            })
        }
    }

    /// # Safety
    /// Nothing else uses either array until the result has been run or dropped.
    unsafe fn describe<T: Number>(
        &self,
        collective: Collective,
        input: &[T],
        output: &mut [T],
    ) -> Result<raw::Collective> {
        use {Collective::*, raw::Collective as Raw};
        // SAFETY: the arrays are the collective's, only the output is written, and any bytes are a `T`.
        let (input, output) = unsafe {
            let bytes = size_of_val(output);
            (
                Slice::new(input.as_ptr().cast(), size_of_val(input)),
                Slice::new(output.as_mut_ptr().cast(), bytes),
            )
        };
        let reduction = |operator| Reduction::new(Update::new(operator, T::ELEMENT)?);
        let parts = |memory: Slice, counts: Option<&[usize]>| match counts {
            Some(counts) => {
                Parts::split(memory, counts.iter().map(|it| it.saturating_mul(size_of::<T>())))
            }
            None if memory.len().is_multiple_of(self.size * size_of::<T>()) => {
                Ok(Parts::even(memory.clone(), memory.len() / self.size))
            }
            None => Err(Error::invalid("the array does not divide into a block for each member")),
        };
        let at_root = |root, memory, counts| match root == self.rank {
            true => parts(memory, counts),
            false => Ok(Parts::list(Vec::new())),
        };
        Ok(match collective {
            Barrier => Raw::barrier(),
            Broadcast { root } => Raw::broadcast(output, root),
            Gather { root, counts: None } => Raw::gather(input, output, root),
            Gather { root, counts } => Raw::gatherv(input, at_root(root, output, counts)?, root),
            Scatter { root, counts: None } => Raw::scatter(input, output, root),
            Scatter { root, counts } => Raw::scatterv(at_root(root, input, counts)?, output, root),
            Allgather { counts } => Raw::allgather(input, parts(output, counts)?),
            Alltoall { counts } => {
                let (sent, received) = counts.unzip();
                Raw::alltoall(parts(input, sent)?, parts(output, received)?)
            }
            Reduce { operator, root } => Raw::reduce(input, output, reduction(operator)?, root),
            Allreduce { operator } => Raw::allreduce(input, output, reduction(operator)?),
            ReduceScatter { operator, counts } => {
                Raw::reduce_scatter(parts(input, counts)?, output, reduction(operator)?)
            }
            Scan { operator } => Raw::scan(input, output, reduction(operator)?),
            Exscan { operator } => Raw::exscan(input, output, reduction(operator)?),
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only where the worker has failed for good.
        let _ = self.worker.0.destroy_group(self.id);
    }
}
