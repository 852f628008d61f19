//! A slab that remembers the order of insertion and allows removal from anywhere.

use std::num::NonZeroU64;

/// The slot number that stands for no slot. It is past the end of every slab.
pub const NONE: u32 = u32::MAX;

/// Names one entry. It names nothing once the entry is gone, though the slot is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(NonZeroU64);

impl Handle {
    #[inline(always)]
    fn new(slot: u32, order: u64) -> Self {
        Self(NonZeroU64::MIN | order << 32 | u64::from(slot) << 1)
    }

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0.get()
    }

    #[inline(always)]
    pub fn slot(self) -> u32 {
        self.bits() as u32 >> 1
    }
}

struct Node<T> {
    order: u64,
    previous: u32,
    /// This is the next younger entry, or in a free slot the next free one.
    next: u32,
    value: Option<T>,
}

pub struct Queue<T> {
    nodes: Vec<Node<T>>,
    oldest: u32,
    youngest: u32,
    free: u32,
    len: usize,
    next_order: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), oldest: NONE, youngest: NONE, free: NONE, len: 0, next_order: 0 }
    }
}

impl<T> Queue<T> {
    /// The memory that one entry takes.
    pub const ENTRY_BYTES: usize = size_of::<Node<T>>();

    /// Makes an empty queue whose first entry will have this order.
    pub fn starting_at(order: u64) -> Self {
        Self { next_order: order, ..Self::default() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns one more than the highest slot ever used.
    pub fn slots(&self) -> usize {
        self.nodes.len()
    }

    /// Whether a push would allocate nothing.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        (self.free as usize) < self.nodes.len()
    }

    #[inline(always)]
    pub fn push(&mut self, value: T) -> Handle {
        self.push_with(
            #[inline(always)]
            || value,
        )
        .0
    }

    /// Calls `value` once the slot is known, so that the compiler can build the entry there.
    #[inline(always)]
    pub fn push_with(&mut self, value: impl FnOnce() -> T) -> (Handle, &mut T) {
        if !self.has_room() {
            self.grow();
        }
        let (slot, order, previous) = (self.free, self.next_order, self.youngest);
        let nodes = &mut self.nodes[..];
        match nodes.get_mut(previous as usize) {
            Some(before) => before.next = slot,
            None => self.oldest = slot,
        }
        let node = &mut nodes[slot as usize];
        self.free = node.next;
        node.order = order;
        node.previous = previous;
        node.next = NONE;
        self.youngest = slot;
        self.next_order += 1;
        self.len += 1;
        // A free slot holds `None`, so there is nothing to drop.
        std::mem::forget(node.value.replace(value()));
        (Handle::new(slot, order), node.value.as_mut().expect("it was just stored"))
    }

    #[cold]
    fn grow(&mut self) {
        assert!(self.nodes.len() < 1 << 31, "a handle holds 31 bits of slot");
        self.free = self.nodes.len() as u32;
        self.nodes.push(Node { order: 0, previous: NONE, next: NONE, value: None });
    }

    /// Takes the entry out of an occupied slot.
    #[inline(always)]
    pub fn remove(&mut self, slot: u32) -> T {
        let nodes = &mut self.nodes[..];
        let node = &mut nodes[slot as usize];
        let (previous, next) = (node.previous, std::mem::replace(&mut node.next, self.free));
        let value = node.value.take().expect("the slot is occupied");
        self.free = slot;
        self.len -= 1;
        match nodes.get_mut(previous as usize) {
            Some(before) => before.next = next,
            None => self.oldest = next,
        }
        match nodes.get_mut(next as usize) {
            Some(after) => after.previous = previous,
            None => self.youngest = previous,
        }
        value
    }

    /// Takes out the oldest entry, in fewer steps than `remove`. The queue must not be empty.
    #[inline(always)]
    pub fn remove_oldest(&mut self) -> T {
        let (slot, nodes) = (self.oldest, &mut self.nodes[..]);
        let node = &mut nodes[slot as usize];
        let value = node.value.take().expect("the slot is occupied");
        self.oldest = std::mem::replace(&mut node.next, self.free);
        self.free = slot;
        self.len -= 1;
        match nodes.get_mut(self.oldest as usize) {
            Some(after) => after.previous = NONE,
            None => self.youngest = NONE,
        }
        value
    }

    #[inline(always)]
    pub fn at_mut(&mut self, slot: u32) -> Option<&mut T> {
        self.nodes.get_mut(slot as usize)?.value.as_mut()
    }

    #[inline(always)]
    pub fn at(&self, slot: u32) -> Option<&T> {
        self.nodes.get(slot as usize)?.value.as_ref()
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Option<&T> {
        let node = self.nodes.get(handle.slot() as usize)?;
        node.value.as_ref().filter(|_| Handle::new(handle.slot(), node.order) == handle)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut T> {
        let node = self.nodes.get_mut(handle.slot() as usize)?;
        node.value.as_mut().filter(|_| Handle::new(handle.slot(), node.order) == handle)
    }

    pub fn take(&mut self, handle: Handle) -> Option<T> {
        self.get_mut(handle)?;
        Some(self.remove(handle.slot()))
    }

    /// Returns the handle of the entry in an occupied slot.
    pub fn handle_at(&self, slot: u32) -> Handle {
        Handle::new(slot, self.order(slot))
    }

    /// The place of a slot's entry among all that were ever pushed.
    #[inline(always)]
    pub fn order(&self, slot: u32) -> u64 {
        self.nodes[slot as usize].order
    }

    /// The order that the next entry will get.
    #[inline(always)]
    pub fn next_order(&self) -> u64 {
        self.next_order
    }

    #[inline(always)]
    pub fn oldest(&self) -> u32 {
        self.oldest
    }

    #[inline(always)]
    pub fn younger(&self, slot: u32) -> u32 {
        self.nodes[slot as usize].next
    }

    /// The oldest entry with at least this order. Takes as many steps as there are such entries.
    pub fn oldest_since(&self, order: u64) -> u32 {
        if self.nodes.get(self.oldest as usize).is_some_and(|node| node.order >= order) {
            return self.oldest;
        }
        let (mut found, mut slot) = (NONE, self.youngest);
        while let Some(node) = self.nodes.get(slot as usize).filter(|node| node.order >= order) {
            found = slot;
            slot = node.previous;
        }
        found
    }

    /// Gives each slot with its entry, from the oldest on.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let mut next = self.oldest;
        std::iter::from_fn(move || {
            let node = self.nodes.get(next as usize)?;
            Some((std::mem::replace(&mut next, node.next), node.value.as_ref()?))
        })
    }

    /// Visits the entries in no particular order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.nodes.iter_mut().filter_map(|node| node.value.as_mut())
    }

    pub fn slots_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<u32> {
        self.iter().filter(|(_, value)| wanted(value)).map(|(slot, _)| slot).collect()
    }
}

/// Indexing is for a handle whose entry is known to be there, and does not check its generation.
impl<T> std::ops::Index<Handle> for Queue<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, handle: Handle) -> &T {
        self.at(handle.slot()).expect("the slot is occupied")
    }
}

impl<T> std::ops::IndexMut<Handle> for Queue<T> {
    #[inline(always)]
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        self.at_mut(handle.slot()).expect("the slot is occupied")
    }
}
