//! Receives that wait for a message.

use super::index::{Class, Index, SHORT};
use crate::base::{Handle, Key, PeerId, Queue, Selector};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PostedEntry<T> {
    pub selector: Selector,
    pub receive: T,
}

pub struct Posted<T> {
    queue: Queue<PostedEntry<T>>,
    /// Each receive is hashed by its own class.
    index: Index,
    /// Every class in the index is listed here, and perhaps a few that have left it.
    classes: Vec<Class>,
}

/// Keeps the classes apart. A wildcard's masked bits would otherwise hash like exact zeros, and
/// share a chain with every receive that has those. The first class's hash is unchanged.
#[inline(always)]
fn salted(hash: u64, class: usize) -> u64 {
    hash ^ (class as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { queue: Queue::default(), index: Index::default(), classes: Vec::new() }
    }
}

impl<T> Posted<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn queue(&self) -> &Queue<PostedEntry<T>> {
        &self.queue
    }

    /// Whether a push would allocate nothing.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.queue.has_room()
    }

    #[inline(always)]
    pub fn push(&mut self, selector: &Selector, receive: T) -> Handle {
        self.queue.push(PostedEntry { selector: *selector, receive })
    }

    /// Takes the oldest receive that accepts a message.
    #[inline(always)]
    pub fn take_match(&mut self, key: Key, source: PeerId) -> Option<T> {
        let mut slot = self.queue.oldest();
        if !self.queue.at(slot)?.selector.accepts(key, source) {
            slot = if self.queue.len() > 1 { self.search(key, source)? } else { return None };
        }
        Some(self.remove(slot).receive)
    }

    /// Like [`Self::take_match`] where the front of the list or a current index has the answer.
    /// The receive is taken, and forgotten rather than dropped, only if `consume` gives a result.
    #[inline(always)]
    pub fn try_take_match<R>(
        &mut self,
        key: Key,
        source: PeerId,
        consume: impl FnOnce(&mut T) -> Option<R>,
    ) -> Option<R> {
        if self.index.len() == 0 {
            let oldest = self.queue.at_mut(self.queue.oldest())?;
            if !oldest.selector.accepts(key, source) {
                return None;
            }
            let result = consume(&mut oldest.receive)?;
            std::mem::forget(self.queue.remove_oldest());
            return Some(result);
        }
        let [class] = self.classes[..] else { return None };
        // Receives that the index lacks are younger than any that it has.
        let slot = self.index.find(
            &self.queue,
            class.hash(key, Some(source)),
            #[inline(always)]
            |entry| entry.selector.accepts(key, source),
        )?;
        let result = consume(&mut self.queue.at_mut(slot)?.receive)?;
        self.index.unlink(slot);
        std::mem::forget(self.queue.remove(slot));
        Some(result)
    }

    #[inline(never)]
    fn search(&mut self, key: Key, source: PeerId) -> Option<u32> {
        let accepts = |entry: &PostedEntry<T>| entry.selector.accepts(key, source);
        if self.queue.len() <= SHORT {
            return self.queue.iter().find(|(_, entry)| accepts(entry)).map(|(slot, _)| slot);
        }
        if self.index.is_behind(&self.queue) {
            self.catch_up();
        }
        let find = |(at, class): (usize, &Class)| {
            self.index.find(&self.queue, salted(class.hash(key, Some(source)), at), accepts)
        };
        self.classes.iter().enumerate().filter_map(find).min_by_key(|&slot| self.queue.order(slot))
    }

    #[inline(never)]
    fn catch_up(&mut self) {
        if self.index.len() == 0 {
            self.classes.clear();
        } else if self.classes.len() > self.queue.len() {
            self.index = Index::default();
            self.classes.clear();
        }
        self.index.catch_up(&self.queue, |PostedEntry { selector, .. }| {
            let class = Class::of(selector);
            let at = self.classes.iter().position(|other| *other == class).unwrap_or_else(|| {
                self.classes.push(class);
                self.classes.len() - 1
            });
            salted(class.hash(selector.key, selector.source), at)
        });
    }

    #[inline(always)]
    fn remove(&mut self, slot: u32) -> PostedEntry<T> {
        if self.index.covers(self.queue.order(slot)) {
            self.index.unlink(slot);
        }
        self.queue.remove(slot)
    }

    pub fn take(&mut self, handle: Handle) -> Option<PostedEntry<T>> {
        self.queue.get_mut(handle)?;
        Some(self.remove(handle.slot()))
    }

    pub fn take_all(&mut self, wanted: impl Fn(&Selector) -> bool) -> Vec<PostedEntry<T>> {
        let slots = self.queue.slots_where(|entry| wanted(&entry.selector));
        slots.into_iter().map(|slot| self.remove(slot)).collect()
    }
}
