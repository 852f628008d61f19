//! Messages that wait for a receive.

use super::index::{Class, Index, SHORT};
use crate::base::{Envelope, Handle, PeerId, Queue, Selector};

/// Past this many classes of selector, a new index replaces the longest unused. MPI has four.
const MOST_INDEXES: usize = 8;

pub struct UnexpectedEntry<T> {
    pub envelope: Envelope,
    pub message: T,
}

impl<T> UnexpectedEntry<T> {
    #[inline(always)]
    fn matches(&self, selector: &Selector) -> bool {
        selector.accepts(self.envelope.key, self.envelope.peer)
    }
}

/// An index of every message that it covers, hashed as the selectors of one class hash it.
struct ClassIndex {
    class: Class,
    index: Index,
}

pub struct Unexpected<T> {
    queue: Queue<UnexpectedEntry<T>>,
    /// The one that was used last comes last.
    indexes: Vec<ClassIndex>,
    /// [`Self::find_labelled`] searches through this index.
    labelled: Index,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { queue: Queue::default(), indexes: Vec::new(), labelled: Index::default() }
    }
}

impl<T> Unexpected<T> {
    /// The memory that a message takes here, with one index.
    pub const ENTRY_BYTES: usize = Queue::<UnexpectedEntry<T>>::ENTRY_BYTES + Index::ENTRY_BYTES;

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn queue(&self) -> &Queue<UnexpectedEntry<T>> {
        &self.queue
    }

    #[inline(always)]
    pub fn push(&mut self, envelope: Envelope, message: T) -> Handle {
        self.queue.push(UnexpectedEntry { envelope, message })
    }

    /// Like `push`, but makes the message in its place, and returns it.
    #[inline(always)]
    pub fn push_with(&mut self, envelope: Envelope, message: impl FnOnce() -> T) -> &mut T {
        &mut self.queue.push_with(|| UnexpectedEntry { envelope, message: message() }).1.message
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut UnexpectedEntry<T>> {
        self.queue.get_mut(handle)
    }

    /// Returns the slot of the oldest message that the selector accepts.
    #[inline(always)]
    pub fn find(&mut self, selector: &Selector) -> Option<u32> {
        let accepted = |entry: &UnexpectedEntry<T>| entry.matches(selector);
        if accepted(self.queue.at(self.queue.oldest())?) {
            return Some(self.queue.oldest());
        }
        match self.indexes.last() {
            _ if self.queue.len() == 1 => None,
            Some(ClassIndex { class, index })
                if *class == Class::of(selector) && !index.is_behind(&self.queue) =>
            {
                index.find(&self.queue, class.hash(selector.key, selector.source), accepted)
            }
            _ => self.search(selector),
        }
    }

    #[inline(never)]
    fn search(&mut self, selector: &Selector) -> Option<u32> {
        let wanted = |entry: &UnexpectedEntry<T>| entry.matches(selector);
        if self.queue.len() <= SHORT {
            return self.queue.iter().find(|(_, entry)| wanted(entry)).map(|(slot, _)| slot);
        }
        let class = Class::of(selector);
        let known = self.indexes.iter().position(|other| other.class == class);
        let at = known.unwrap_or_else(|| self.add_index(class));
        self.indexes[at..].rotate_left(1);
        let index = &mut self.indexes.last_mut()?.index;
        if index.is_behind(&self.queue) {
            index.catch_up(&self.queue, |UnexpectedEntry { envelope, .. }| {
                class.hash(envelope.key, Some(envelope.peer))
            });
        }
        index.find(&self.queue, class.hash(selector.key, selector.source), wanted)
    }

    /// Returns the slot of a peer's message with this label. `label_of` must never change.
    pub fn find_labelled(
        &mut self,
        peer: PeerId,
        label: u64,
        label_of: impl Fn(&T) -> u64,
    ) -> Option<u32> {
        let class = Class::of(&Selector::key(label).from(peer));
        let hash = |label: u64, peer| class.hash(label.into(), Some(peer));
        if self.queue.is_empty() {
            return None;
        }
        self.labelled.catch_up(&self.queue, |UnexpectedEntry { envelope, message }| {
            hash(label_of(message), envelope.peer)
        });
        self.labelled.find(&self.queue, hash(label, peer), |entry| {
            entry.envelope.peer == peer && label_of(&entry.message) == label
        })
    }

    #[cold]
    fn add_index(&mut self, class: Class) -> usize {
        if self.indexes.len() == MOST_INDEXES {
            self.indexes.remove(0);
        }
        self.indexes.push(ClassIndex { class, index: Index::default() });
        self.indexes.len() - 1
    }

    #[cold]
    fn unlabel(&mut self, slot: u32) {
        self.labelled.unlink(slot);
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: u32) -> UnexpectedEntry<T> {
        let order = self.queue.order(slot);
        for ClassIndex { index, .. } in &mut self.indexes {
            if index.covers(order) {
                index.unlink(slot);
            }
        }
        if self.labelled.covers(order) {
            self.unlabel(slot);
        }
        self.queue.remove(slot)
    }
}
