//! Hash chains over the older part of a matching queue.
//!
//! Both matching queues are lists in order of arrival. A search looks at the front of the list, and
//! builds an index only when that fails. Matching in order thus costs what a list costs, and any
//! other order costs a constant.

use crate::base::{Key, NONE, PeerId, Queue, Selector};

/// A queue no longer than this is searched from end to end.
pub const SHORT: usize = 8;

/// What a selector looks at. All selectors of a class hash a message alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Class {
    mask: Key,
    /// The mask is all ones where the source matters, and otherwise zero.
    source_mask: u64,
}

impl Class {
    #[inline(always)]
    pub fn of(selector: &Selector) -> Self {
        Self { mask: selector.mask, source_mask: if selector.source.is_some() { !0 } else { 0 } }
    }

    /// Hashes a message or a selector. The top bits of the result are the best mixed.
    #[inline(always)]
    pub fn hash(&self, key: Key, source: Option<PeerId>) -> u64 {
        let source = source.map_or(0, PeerId::bits) & self.source_mask;
        (key.low & self.mask.low)
            .wrapping_add((key.high & self.mask.high).wrapping_mul(0xd6e8_feb8_6659_fd93))
            .wrapping_add(source.wrapping_mul(0xa076_1d64_78bd_642f))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// A chain is in queue order and ends in `NONE`; its first link's `previous` is its last.
#[derive(Clone, Copy, Default)]
struct Link {
    previous: u32,
    next: u32,
    bucket: u32,
}

#[derive(Default)]
pub struct Index {
    firsts: Vec<u32>,
    /// Each slot of the queue has its link at the same index.
    links: Vec<Link>,
    shift: u32,
    /// Exactly the entries of a lower order are in the chains.
    covered: u64,
    len: usize,
}

impl Index {
    /// The most memory that one entry of the queue takes here.
    pub const ENTRY_BYTES: usize = size_of::<Link>() + 4 * size_of::<u32>();

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn covers(&self, order: u64) -> bool {
        order < self.covered
    }

    #[inline(always)]
    pub fn is_behind<T>(&self, queue: &Queue<T>) -> bool {
        self.covered != queue.next_order()
    }

    /// Adds the entries that were pushed since the last call.
    #[inline(never)]
    pub fn catch_up<T>(&mut self, queue: &Queue<T>, mut hash: impl FnMut(&T) -> u64) {
        if queue.len() > self.firsts.len() {
            let buckets = (2 * queue.len()).next_power_of_two();
            self.firsts = vec![NONE; buckets];
            self.shift = 64 - buckets.ilog2();
            self.covered = 0;
            self.len = 0;
        }
        self.links.resize(queue.slots(), Link::default());
        let mut slot = queue.oldest_since(self.covered);
        while let Some(entry) = queue.at(slot) {
            self.link(slot, (hash(entry) >> self.shift) as u32);
            slot = queue.younger(slot);
        }
        self.covered = queue.next_order();
    }

    #[inline(always)]
    fn link(&mut self, slot: u32, bucket: u32) {
        let first = &mut self.firsts[bucket as usize];
        let mut previous = slot;
        if let Some(head) = self.links.get_mut(*first as usize) {
            previous = std::mem::replace(&mut head.previous, slot);
            self.links[previous as usize].next = slot;
        } else {
            *first = slot;
        }
        self.links[slot as usize] = Link { previous, next: NONE, bucket };
        self.len += 1;
    }

    /// Takes an entry out of its chain. The index must cover it.
    #[inline(always)]
    pub fn unlink(&mut self, slot: u32) {
        let Link { previous, next, bucket } = self.links[slot as usize];
        let first = &mut self.firsts[bucket as usize];
        let follower = if next == NONE { *first } else { next };
        if *first == slot {
            *first = next;
        } else {
            self.links[previous as usize].next = next;
        }
        self.links[follower as usize].previous = previous;
        self.len -= 1;
    }

    /// Finds the oldest wanted entry among those that share a chain with `hash`.
    #[inline(always)]
    pub fn find<T>(&self, queue: &Queue<T>, hash: u64, wanted: impl Fn(&T) -> bool) -> Option<u32> {
        let mut slot = self.firsts[(hash >> self.shift) as usize];
        while !wanted(queue.at(slot)?) {
            slot = self.links[slot as usize].next;
        }
        Some(slot)
    }
}
