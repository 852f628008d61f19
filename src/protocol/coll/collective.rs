//! What a collective is to do, and with which memory.

use crate::base::{Error, RawSpan, Reduction, Result, Slice};

/// One block of memory for each member of a group, in the order of their ranks.
#[derive(Clone)]
pub struct Parts {
    /// It holds all the blocks, unless they came from [`Self::list`].
    memory: Slice,
    length: usize,
    stride: usize,
    list: Option<Box<[Slice]>>,
}

impl Parts {
    /// Blocks of `length` bytes that follow each other and fill `memory`.
    #[inline(always)]
    pub fn even(memory: Slice, length: usize) -> Self {
        Self { memory, length, stride: length, list: None }
    }

    /// Blocks of these lengths that follow each other and fill `memory`.
    pub fn split(memory: Slice, lengths: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (mut list, mut start) = (Vec::new(), 0);
        for length in lengths {
            if length > memory.len() - start {
                return Err(Error::invalid("the blocks are longer than their buffer"));
            }
            list.push(memory.part(start..start + length));
            start += length;
        }
        Ok(Self { memory: memory.part(0..start), ..Self::list(list) })
    }

    /// Blocks that lie anywhere.
    pub fn list(blocks: Vec<Slice>) -> Self {
        let length = blocks.iter().map(Slice::len).max().unwrap_or(0);
        Self { memory: Slice::EMPTY, length, stride: 0, list: Some(blocks.into()) }
    }

    /// The same block for every member.
    #[inline(always)]
    pub(super) fn one(memory: Slice) -> Self {
        Self { length: memory.len(), memory, stride: 0, list: None }
    }

    /// Returns all the blocks as one slice, which is empty for a list.
    #[inline(always)]
    pub(super) fn whole(&self) -> &Slice {
        &self.memory
    }

    #[inline(always)]
    pub(super) fn longest(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub(super) fn is_list(&self) -> bool {
        self.list.is_some()
    }

    /// Returns the slice that holds a member's block, and the block's offset and length there.
    #[inline(always)]
    pub(super) fn locate(&self, member: usize) -> (&Slice, usize, usize) {
        match &self.list {
            None => (&self.memory, member * self.stride, self.length),
            Some(list) => (&list[member], 0, list[member].len()),
        }
    }

    #[inline(always)]
    pub(super) fn span(&self, member: usize) -> RawSpan<'_> {
        let (memory, offset, length) = self.locate(member);
        memory.span().part(offset..offset + length)
    }

    pub(super) fn get(&self, member: usize) -> Slice {
        let (memory, offset, length) = self.locate(member);
        memory.part(offset..offset + length)
    }

    /// It is a clone, for blocks that are no list.
    #[inline(always)]
    fn clone_even(&self) -> Self {
        Self { memory: self.memory.clone(), list: None, ..*self }
    }

    /// Returns a copy of the blocks, in memory of its own.
    pub(super) fn duplicate(&self, size: usize) -> Result<Self> {
        let lengths = (0..size).map(|member| self.span(member).len());
        let memory = Slice::zeroed(lengths.clone().sum())?;
        let copy = match self.list {
            None => Self::even(memory, self.length),
            Some(_) => Self::split(memory, lengths)?,
        };
        (0..size).for_each(|member| copy.get(member).write(0, self.span(member)));
        Ok(copy)
    }

    #[inline(always)]
    fn has_blocks(&self, size: usize) -> bool {
        match &self.list {
            None => self.length.checked_mul(size) == Some(self.memory.len()),
            Some(list) => list.len() == size,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Barrier,
    Broadcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
}

/// One member's part in a collective. All members of a group start the same collectives in the same
/// order, with the same root, the same reduction and lengths that match.
///
/// A member's input may be the very memory that its result, or its own block, goes to. No other
/// buffers may overlap. What only the root uses is ignored on the other members.
#[derive(Clone)]
pub struct Collective {
    pub(super) kind: Kind,
    pub(super) root: usize,
    pub(super) send: Parts,
    pub(super) receive: Parts,
    pub(super) reduction: Option<Reduction>,
}

impl Collective {
    #[inline(always)]
    pub(super) fn moving(kind: Kind, send: Parts, receive: Parts, root: usize) -> Self {
        Self { kind, root, send, receive, reduction: None }
    }

    #[inline(always)]
    fn reducing(kind: Kind, send: Slice, receive: Slice, reduction: Reduction) -> Self {
        let (send, receive) = (Parts::one(send), Parts::one(receive));
        Self { kind, root: 0, send, receive, reduction: Some(reduction) }
    }

    /// Completes once every member has started it.
    #[inline(always)]
    pub fn barrier() -> Self {
        Self::moving(Kind::Barrier, Parts::one(Slice::EMPTY), Parts::one(Slice::EMPTY), 0)
    }

    /// Copies the root's buffer to every member's.
    #[inline(always)]
    pub fn broadcast(buffer: Slice, root: usize) -> Self {
        Self::moving(Kind::Broadcast, Parts::one(buffer.clone()), Parts::one(buffer), root)
    }

    /// Copies each member's block to the root. All blocks have one length.
    #[inline(always)]
    pub fn gather(send: Slice, receive: Slice, root: usize) -> Self {
        let length = send.len();
        Self::moving(Kind::Gather, Parts::one(send), Parts::even(receive, length), root)
    }

    /// Like [`Self::gather`], for blocks whose lengths only their senders and the root know.
    pub fn gatherv(send: Slice, receive: Parts, root: usize) -> Self {
        Self::moving(Kind::Gatherv, Parts::one(send), receive, root)
    }

    /// Copies one of the root's blocks to each member. All blocks have one length.
    #[inline(always)]
    pub fn scatter(send: Slice, receive: Slice, root: usize) -> Self {
        Self::moving(Kind::Scatter, Parts::even(send, receive.len()), Parts::one(receive), root)
    }

    /// Like [`Self::scatter`], for blocks whose lengths only their receivers and the root know.
    pub fn scatterv(send: Parts, receive: Slice, root: usize) -> Self {
        Self::moving(Kind::Scatterv, send, Parts::one(receive), root)
    }

    /// Copies each member's block to all members.
    #[inline(always)]
    pub fn allgather(send: Slice, receive: Parts) -> Self {
        Self::moving(Kind::Allgather, Parts::one(send), receive, 0)
    }

    /// Copies block `j` of member `i` to block `i` of member `j`. The parts are even on all members,
    /// or on none. A member's two sets of parts may be the same.
    #[inline(always)]
    pub fn alltoall(send: Parts, receive: Parts) -> Self {
        Self::moving(Kind::Alltoall, send, receive, 0)
    }

    /// Combines the members' arrays, element by element, and gives the result to the root.
    #[inline(always)]
    pub fn reduce(send: Slice, receive: Slice, reduction: Reduction, root: usize) -> Self {
        Self { root, ..Self::reducing(Kind::Reduce, send, receive, reduction) }
    }

    /// Like [`Self::reduce`], and gives every member the same result.
    #[inline(always)]
    pub fn allreduce(send: Slice, receive: Slice, reduction: Reduction) -> Self {
        Self::reducing(Kind::Allreduce, send, receive, reduction)
    }

    /// Like [`Self::reduce`], and gives each member its block of the result. The blocks follow each
    /// other, and `receive` may begin where they do.
    #[inline(always)]
    pub fn reduce_scatter(send: Parts, receive: Slice, reduction: Reduction) -> Self {
        Self { send, ..Self::reducing(Kind::ReduceScatter, Slice::EMPTY, receive, reduction) }
    }

    /// Gives each member the combination of the arrays up to and including its own.
    #[inline(always)]
    pub fn scan(send: Slice, receive: Slice, reduction: Reduction) -> Self {
        Self::reducing(Kind::Scan, send, receive, reduction)
    }

    /// Like [`Self::scan`], without the member's own array. The first member's result is left alone.
    #[inline(always)]
    pub fn exscan(send: Slice, receive: Slice, reduction: Reduction) -> Self {
        Self::reducing(Kind::Exscan, send, receive, reduction)
    }

    /// It is a clone, for a collective without a list of blocks. Like [`Self::discard`], it never takes
    /// the collective's address, so that one which is made in the same function can stay in registers.
    #[inline(always)]
    pub(super) fn clone_even(&self) -> Self {
        Self { send: self.send.clone_even(), receive: self.receive.clone_even(), ..*self }
    }

    /// Drops it.
    #[inline(always)]
    pub(crate) fn discard(self) {
        let Self { send, receive, .. } = self;
        let (send, receive) = ((send.memory, send.list), (receive.memory, receive.list));
        if send.0.is_owned() | receive.0.is_owned() | send.1.is_some() | receive.1.is_some() {
            drop((send, receive));
        } else {
            std::mem::forget((send, receive));
        }
    }

    /// Returns the starts of its input and of its result. One that is a list of blocks has none.
    #[inline(always)]
    pub(crate) fn starts(&self) -> [*const u8; 2] {
        [self.send.memory.start(), self.receive.memory.start()]
    }

    /// Returns every slice that the collective names.
    pub(crate) fn slices(&self) -> impl Iterator<Item = &Slice> {
        [&self.send, &self.receive].into_iter().flat_map(|parts| match &parts.list {
            Some(list) => &list[..],
            None => std::slice::from_ref(&parts.memory),
        })
    }

    /// Whether it is an all-to-all whose block for a member lies where that member's block is to go.
    pub(super) fn overwrites_blocks(&self, rank: usize, size: usize) -> bool {
        let is_same = |member| {
            let (send, receive) = (self.send.span(member), self.receive.span(member));
            member != rank && send.as_ptr() == receive.as_ptr() && send.len().min(receive.len()) > 0
        };
        self.kind == Kind::Alltoall && (0..size).any(is_same)
    }

    /// Checks it for the member with this rank, in a group of this size.
    #[inline(always)]
    pub(super) fn check(&self, rank: usize, size: usize) -> Result<()> {
        use Kind::*;
        let (send, receive, is_root) = (&self.send, &self.receive, rank == self.root);
        let has_blocks = match self.kind {
            _ if self.root >= size => {
                return Err(Error::invalid("the root is not a member's rank"));
            }
            Gather | Gatherv => !is_root || receive.has_blocks(size),
            Scatter | Scatterv => !is_root || send.has_blocks(size),
            Allgather => receive.has_blocks(size),
            Alltoall => send.has_blocks(size) && receive.has_blocks(size),
            ReduceScatter => send.has_blocks(size) && send.whole().len() >= send.longest(),
            _ => true,
        };
        if !has_blocks {
            return Err(Error::invalid("the buffer does not have one block for each member"));
        }
        let Some(element) = self.reduction.map(|it| it.size()) else { return Ok(()) };
        let is_whole = move |length: usize| match element.is_power_of_two() {
            true => length & (element - 1) == 0,
            false => length.is_multiple_of(element),
        };
        let has_result = match self.kind {
            Reduce => is_root,
            Exscan => rank > 0,
            _ => true,
        };
        let blocks = send.list.as_deref().unwrap_or_default();
        if !is_whole(send.length) || send.is_list() && blocks.iter().any(|it| !is_whole(it.len())) {
            Err(Error::invalid("a buffer holds a part of an element"))
        } else if has_result && receive.length != blocks.get(rank).map_or(send.length, Slice::len) {
            Err(Error::invalid("the buffer for the result is not as long as the result"))
        } else {
            Ok(())
        }
    }
}
