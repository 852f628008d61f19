//! The algorithms that are made of messages, among the hosts' leaders or among all members.
//!
//! Each works for any number of members, with no more rounds than the next power of two would take,
//! except where it says so. Short data takes the fewest rounds, and long data the least volume.

use super::collective::Parts;
use super::step::Step;
use crate::base::{Reduction, Result, Slice};
use std::collections::VecDeque;
use std::ops::Range;

/// From this length on, an array is reduced or broadcast in one block for each member.
const SHORTEST_SCATTERED: usize = 32 << 10;
/// An all-to-all with blocks up to this length takes log n rounds, where it has more members than this.
const LONGEST_BRUCK_BLOCK: usize = 256;
const MOST_WITHOUT_BRUCK: usize = 8;
/// A member that talks to all the others has so many sends or receives pending at once.
const WINDOW: usize = 32;

/// A buffer with one block for each member. Block `i` lies between `bounds[i]` and `bounds[i + 1]`.
pub struct Blocks {
    pub memory: Slice,
    pub bounds: Vec<usize>,
}

impl Blocks {
    /// Cuts an array into blocks of whole elements, as evenly as it can.
    pub fn evenly(memory: Slice, size: usize, element: usize) -> Self {
        let count = memory.len() / element;
        let bound = |member: usize| (count / size * member + (count % size).min(member)) * element;
        Self { bounds: (0..=size).map(bound).collect(), memory }
    }

    pub fn get(&self, members: Range<usize>) -> Slice {
        self.memory.part(self.bounds[members.start]..self.bounds[members.end])
    }

    /// Returns `count` blocks from one on, as the part up to the end and the part that wraps round.
    fn cyclic(&self, first: usize, count: usize) -> [Slice; 2] {
        let size = self.bounds.len() - 1;
        let (first, end) = (first % size, first % size + count);
        [self.get(first..end.min(size)), self.get(0..end.saturating_sub(size))]
    }
}

/// An edge of a tree: the member at its other end, and the members below the edge.
struct Edge {
    member: usize,
    below: Range<usize>,
}

/// Adds one member's steps to a list.
pub struct Schedule<'a> {
    pub steps: &'a mut VecDeque<Step>,
    /// The rank in the group of each member that takes part. Without it, all do.
    pub ranks: Option<&'a [u32]>,
    pub size: usize,
    pub me: usize,
}

impl Schedule<'_> {
    fn rank(&self, member: usize) -> u32 {
        self.ranks.map_or((member % self.size) as u32, |ranks| ranks[member % self.size])
    }

    fn send(&mut self, member: usize, data: Slice) {
        if !data.is_empty() {
            self.steps.push_back(Step::Send { to: self.rank(member), data });
        }
    }

    fn receive(&mut self, member: usize, into: Slice) {
        if !into.is_empty() {
            self.steps.push_back(Step::Receive { from: self.rank(member), into });
        }
    }

    fn wait(&mut self) {
        self.steps.push_back(Step::Wait);
    }

    pub fn copy(&mut self, from: Slice, into: Slice) {
        if from.start() != into.start() && !from.is_empty() {
            self.steps.push_back(Step::Copy { from, into });
        }
    }

    fn combine(&mut self, reduction: Reduction, left: &Slice, right: &Slice, into: &Slice) {
        let (left, right, into) = (left.clone(), right.clone(), into.clone());
        self.steps.push_back(Step::Combine { reduction, left, right, into });
    }

    /// Returns the powers of two below the number of members.
    fn distances(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|bit| 1 << bit)
    }

    /// Returns this member's edge to its parent, and those to its children with the largest subtree
    /// first. The tree halves ranges of members, so each subtree's members follow each other.
    fn tree(&self, mut root: usize) -> (Option<Edge>, Vec<Edge>) {
        let (mut range, mut parent, mut children) = (0..self.size, None, Vec::new());
        while range.len() > 1 {
            let middle = range.start.midpoint(range.end);
            let (lower, upper) = (range.start..middle, middle..range.end);
            let (own, other) = if root < middle { (lower, upper) } else { (upper, lower) };
            if self.me == root {
                children.push(Edge { member: other.start, below: other.clone() });
            } else if self.me == other.start {
                parent = Some(Edge { member: root, below: other.clone() });
            }
            if other.contains(&self.me) {
                root = other.start;
                range = other;
            } else {
                range = own;
            }
        }
        (parent, children)
    }

    /// It is the dissemination barrier.
    pub fn barrier(&mut self) {
        for distance in self.distances() {
            let (to, from) =
                (self.rank(self.me + distance), self.rank(self.me + self.size - distance));
            self.steps.push_back(Step::Send { to, data: Slice::EMPTY });
            self.steps.push_back(Step::Receive { from, into: Slice::EMPTY });
            self.wait();
        }
    }

    /// Sends down the tree whatever `data` gives for the members below each edge.
    pub fn down_tree(&mut self, root: usize, data: impl Fn(Range<usize>) -> Slice) {
        let (parent, children) = self.tree(root);
        if let Some(Edge { member, below }) = parent {
            self.receive(member, data(below));
            self.wait();
        }
        children.into_iter().for_each(|Edge { member, below }| self.send(member, data(below)));
        self.wait();
    }

    /// Gathers each member's block into the root's buffer.
    pub fn gather(&mut self, blocks: &Blocks, root: usize) {
        let (parent, children) = self.tree(root);
        children.into_iter().for_each(|edge| self.receive(edge.member, blocks.get(edge.below)));
        self.wait();
        if let Some(Edge { member, below }) = parent {
            self.send(member, blocks.get(below));
            self.wait();
        }
    }

    /// Long data is scattered and then gathered by all, so that the root sends it less than twice.
    pub fn broadcast(&mut self, buffer: &Slice, root: usize) {
        if buffer.len() < SHORTEST_SCATTERED * 4 || self.size <= 3 {
            return self.down_tree(root, |_| buffer.clone());
        }
        let blocks = Blocks::evenly(buffer.clone(), self.size, 1);
        self.down_tree(root, |below| blocks.get(below));
        self.allgather_except(&blocks, Some(root));
    }

    /// It is Bruck's algorithm, without the rotation: a member that has the blocks from its own on
    /// doubles their number in each round.
    pub fn allgather(&mut self, blocks: &Blocks) {
        self.allgather_except(blocks, None);
    }

    /// The member that has all the blocks already is sent none, and so its buffer is never written.
    fn allgather_except(&mut self, blocks: &Blocks, complete: Option<usize>) {
        for distance in self.distances() {
            let count = distance.min(self.size - distance);
            let (to, from) = ((self.me + self.size - distance) % self.size, self.me + distance);
            if complete != Some(to) {
                blocks.cyclic(self.me, count).into_iter().for_each(|data| self.send(to, data));
            }
            if complete != Some(self.me) {
                blocks.cyclic(from, count).into_iter().for_each(|into| self.receive(from, into));
            }
            self.wait();
        }
    }

    /// Leaves each member's block of the result in its buffer. It is [`Self::allgather`] backwards, and
    /// needs a commutative operator.
    pub fn reduce_scatter(&mut self, blocks: &Blocks, reduction: Reduction) -> Result<()> {
        let half = blocks.cyclic(self.me, self.size / 2);
        let scratch = Slice::zeroed(half.iter().map(Slice::len).sum())?;
        for distance in self.distances().rev() {
            let count = distance.min(self.size - distance);
            let (to, from) = (self.me + distance, self.me + self.size - distance);
            let [front, back] = blocks.cyclic(self.me, count);
            let middle = front.len();
            let pairs = [
                (scratch.part(0..middle), front),
                (scratch.part(middle..middle + back.len()), back),
            ];
            blocks.cyclic(to, count).into_iter().for_each(|data| self.send(to, data));
            pairs.iter().for_each(|(arrived, _)| self.receive(from, arrived.clone()));
            self.wait();
            pairs.iter().for_each(|(arrived, own)| self.combine(reduction, arrived, own, own));
        }
        Ok(())
    }

    fn is_scattered(&self, length: usize, reduction: Reduction) -> bool {
        reduction.is_commutative()
            && length >= SHORTEST_SCATTERED
            && length / reduction.size() >= self.size
    }

    /// Replaces each member's array by the combination of all.
    pub fn allreduce(&mut self, array: &Slice, reduction: Reduction) -> Result<()> {
        if !self.is_scattered(array.len(), reduction) {
            return self.double_recursively(array, reduction);
        }
        let blocks = Blocks::evenly(array.clone(), self.size, reduction.size());
        self.reduce_scatter(&blocks, reduction)?;
        self.allgather(&blocks);
        Ok(())
    }

    /// Both members of a pair put the lower one's operand on the left, and so get the same bits. Members
    /// past a power of two hand their arrays to a neighbour, which takes two more rounds.
    fn double_recursively(&mut self, array: &Slice, reduction: Reduction) -> Result<()> {
        let (me, extra) = (self.me, self.size - (1 << self.size.ilog2()));
        let is_paired = me < 2 * extra;
        if is_paired && me.is_multiple_of(2) {
            self.send(me + 1, array.clone());
            self.wait();
            self.receive(me + 1, array.clone());
            self.wait();
            return Ok(());
        }
        let arrived = Slice::zeroed(array.len())?;
        if is_paired {
            self.receive(me - 1, arrived.clone());
            self.wait();
            self.combine(reduction, &arrived, array, array);
        }
        let index = if is_paired { me / 2 } else { me - extra };
        for bit in 0..self.size.ilog2() {
            let other = index ^ 1 << bit;
            let partner = if other < extra { 2 * other + 1 } else { other + extra };
            self.send(partner, array.clone());
            self.receive(partner, arrived.clone());
            self.wait();
            match partner < me {
                true => self.combine(reduction, &arrived, array, array),
                false => self.combine(reduction, array, &arrived, array),
            }
        }
        if is_paired {
            self.send(me - 1, array.clone());
            self.wait();
        }
        Ok(())
    }

    /// Combines the members' arrays into the root's `result`, which the others need not have.
    pub fn reduce(
        &mut self,
        input: &Slice,
        result: Option<Slice>,
        reduction: Reduction,
        root: usize,
    ) -> Result<()> {
        let (parent, children) = self.tree(root);
        let is_scattered = self.is_scattered(input.len(), reduction) && self.size > 2;
        let array = match result {
            Some(result) => result,
            None if children.is_empty() && !is_scattered => input.clone(),
            None => Slice::zeroed(input.len())?,
        };
        self.copy(input.clone(), array.clone());
        if is_scattered {
            let blocks = Blocks::evenly(array, self.size, reduction.size());
            self.reduce_scatter(&blocks, reduction)?;
            self.gather(&blocks, root);
            return Ok(());
        }
        let arrived = Slice::zeroed(if children.is_empty() { 0 } else { input.len() })?;
        for Edge { member, .. } in children.into_iter().rev() {
            self.receive(member, arrived.clone());
            self.wait();
            match member < self.me {
                true => self.combine(reduction, &arrived, &array, &array),
                false => self.combine(reduction, &array, &arrived, &array),
            }
        }
        if let Some(Edge { member, .. }) = parent {
            self.send(member, array);
            self.wait();
        }
        Ok(())
    }

    /// After each round, a member's partial result covers twice as many members before it.
    pub fn scan(
        &mut self,
        input: &Slice,
        result: &Slice,
        reduction: Reduction,
        is_inclusive: bool,
    ) -> Result<()> {
        let partial = if is_inclusive { result.clone() } else { Slice::zeroed(input.len())? };
        let arrived = Slice::zeroed(input.len())?;
        self.copy(input.clone(), partial.clone());
        for distance in self.distances() {
            if self.me + distance < self.size {
                self.send(self.me + distance, partial.clone());
            }
            let Some(from) = self.me.checked_sub(distance) else {
                self.wait();
                continue;
            };
            self.receive(from, arrived.clone());
            self.wait();
            self.combine(reduction, &arrived, &partial, &partial);
            match distance {
                _ if is_inclusive => {}
                1 => self.copy(arrived.clone(), result.clone()),
                _ => self.combine(reduction, &arrived, result, result),
            }
        }
        Ok(())
    }

    /// Sends each other member its block of `send`, and receives its block of `receive` from it.
    pub fn pairwise(&mut self, send: impl Fn(usize) -> Slice, receive: impl Fn(usize) -> Slice) {
        for distance in 1..self.size {
            let (to, from) =
                ((self.me + distance) % self.size, (self.me + self.size - distance) % self.size);
            self.send(to, send(to));
            self.receive(from, receive(from));
            if distance % WINDOW == 0 {
                self.wait();
            }
        }
        self.copy(send(self.me), receive(self.me));
        self.wait();
    }

    pub fn alltoall(&mut self, send: &Parts, receive: &Parts) -> Result<()> {
        let (size, length) = (self.size, send.longest());
        if send.is_list() || length > LONGEST_BRUCK_BLOCK || size <= MOST_WITHOUT_BRUCK {
            self.pairwise(|to| send.get(to), |from| receive.get(from));
            return Ok(());
        }
        // In Bruck's algorithm, block `i` of `work` has `i` members to go, and moves by each bit of that.
        let work = Blocks::evenly(Slice::zeroed(size * length)?, size, length.max(1));
        let (packed, arrived) =
            (Slice::zeroed(size / 2 * length)?, Slice::zeroed(size / 2 * length)?);
        self.copy(send.whole().part(self.me * length..size * length), work.get(0..size - self.me));
        self.copy(send.whole().part(0..self.me * length), work.get(size - self.me..size));
        for distance in self.distances() {
            let (mut runs, mut total) = (Vec::new(), 0);
            for first in (distance..size).step_by(2 * distance) {
                let run = work.get(first..size.min(first + distance));
                runs.push((total..total + run.len(), run.clone()));
                total += run.len();
            }
            runs.iter().for_each(|(at, run)| self.copy(run.clone(), packed.part(at.clone())));
            self.send(self.me + distance, packed.part(0..total));
            self.receive(self.me + size - distance, arrived.part(0..total));
            self.wait();
            runs.into_iter().for_each(|(at, run)| self.copy(arrived.part(at), run));
        }
        for index in 0..size {
            self.copy(work.get(index..index + 1), receive.get((self.me + size - index) % size));
        }
        Ok(())
    }
}
