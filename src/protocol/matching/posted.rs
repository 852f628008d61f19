//! Receives that wait for a message.

use super::SHORT;
use super::index::{Class, Index};
use crate::base::{Handle, Key, PeerId, Queue, Selector};

pub struct Posted<T> {
    queue: Queue<(Selector, T)>,
    /// Each receive is hashed by its own class.
    index: Index,
    /// Every class in the index, and perhaps a few that have left it.
    classes: Vec<Class>,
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

    #[inline(always)]
    pub fn push(&mut self, selector: &Selector, receive: T) -> Handle {
        self.queue.push((*selector, receive))
    }

    /// Takes the oldest receive that accepts a message.
    #[inline(always)]
    pub fn take_match(&mut self, key: Key, source: PeerId) -> Option<T> {
        let mut slot = self.queue.oldest();
        if !self.queue.at(slot)?.0.accepts(key, source) {
            slot = self.search(key, source)?;
        }
        Some(self.remove(slot).1)
    }

    #[inline(never)]
    fn search(&mut self, key: Key, source: PeerId) -> Option<u32> {
        let accepts = |entry: &(Selector, T)| entry.0.accepts(key, source);
        if self.queue.len() <= SHORT {
            return self.queue.iter().find(|(_, entry)| accepts(entry)).map(|(slot, _)| slot);
        }
        if self.index.is_behind(&self.queue) {
            self.catch_up();
        }
        let find =
            |class: &Class| self.index.find(&self.queue, class.hash(key, Some(source)), accepts);
        match &self.classes[..] {
            [only] => find(only),
            several => several.iter().filter_map(find).min_by_key(|&slot| self.queue.order(slot)),
        }
    }

    #[inline(never)]
    fn catch_up(&mut self) {
        if self.index.len() == 0 {
            self.classes.clear();
        } else if self.classes.len() > self.queue.len() {
            (self.index, self.classes) = Default::default();
        }
        self.index.catch_up(&self.queue, |(selector, _)| {
            let class = Class::of(selector);
            if !self.classes.contains(&class) {
                self.classes.push(class);
            }
            class.hash(selector.key, selector.source)
        });
    }

    #[inline(always)]
    fn remove(&mut self, slot: u32) -> (Selector, T) {
        if self.index.covers(self.queue.order(slot)) {
            self.index.unlink(slot);
        }
        self.queue.remove(slot)
    }

    pub fn take(&mut self, handle: Handle) -> Option<(Selector, T)> {
        self.queue.get_mut(handle)?;
        Some(self.remove(handle.slot()))
    }

    pub fn take_all(&mut self, wanted: impl Fn(&Selector) -> bool) -> Vec<(Selector, T)> {
        let slots = self.queue.slots_where(|(selector, _)| wanted(selector));
        slots.into_iter().map(|slot| self.remove(slot)).collect()
    }
}
