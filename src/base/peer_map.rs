//! A map from peers' indices to values, for a worker that uses few of the many peers that it knows.

/// A look-up is one load. An absent index below the highest costs a pointer, and no loop visits it.
pub struct PeerMap<T> {
    slots: Vec<Option<Box<T>>>,
    /// The indices that have values, in ascending order.
    indices: Vec<u32>,
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), indices: Vec::new() }
    }
}

/// Returns a vector's slot, and first adds empty ones up to it. The spare capacity stays within an
/// eighth, where a vector by itself would double.
pub fn slot_at<T>(slots: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    if index >= slots.capacity() {
        slots.reserve_exact(index + 1 + index / 8 - slots.len());
    }
    slots.resize_with(slots.len().max(index + 1), || None);
    &mut slots[index]
}

impl<T> PeerMap<T> {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.slots.get(index)?.as_deref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.slots.get_mut(index)?.as_deref_mut()
    }

    /// Replaces any value that the index has.
    pub fn insert(&mut self, index: usize, value: Box<T>) {
        if let Err(place) = self.indices.binary_search(&(index as u32)) {
            self.indices.insert(place, index as u32);
        }
        *slot_at(&mut self.slots, index) = Some(value);
    }

    pub fn remove(&mut self, index: usize) -> Option<Box<T>> {
        let value = self.slots.get_mut(index)?.take()?;
        self.indices.remove(self.indices.partition_point(|&other| (other as usize) < index));
        Some(value)
    }

    /// Returns a number that is greater than every index that has a value.
    #[inline(always)]
    pub fn bound(&self) -> usize {
        self.slots.len()
    }

    pub fn count(&self) -> usize {
        self.indices.len()
    }

    /// Returns the lowest index from `start` on that has a value. A loop that changes the map steps
    /// by this.
    pub fn next_index(&self, start: usize) -> Option<usize> {
        let place = self.indices.partition_point(|&index| (index as usize) < start);
        self.indices.get(place).map(|&index| index as usize)
    }

    /// Gives the indices that have values now, for a loop that may change the map.
    pub fn indices(&self) -> Vec<usize> {
        self.indices.iter().map(|&index| index as usize).collect()
    }

    /// The values come in the order of their indices.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.indices.iter().filter_map(|&index| self.get(index as usize))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let (mut rest, mut next) = (self.slots.iter_mut(), 0);
        self.indices.iter().filter_map(move |&index| {
            let gap = index - std::mem::replace(&mut next, index + 1);
            rest.nth(gap as usize)?.as_deref_mut()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    proptest! {
        #[test]
        fn acts_as_an_ordered_map(changes: Vec<(u8, Option<u32>)>) {
            let (mut map, mut model) = (PeerMap::default(), BTreeMap::new());
            for (index, value) in changes {
                let index = usize::from(index % 32) * 3;
                match value {
                    Some(value) => {
                        map.insert(index, Box::new(value));
                        model.insert(index, value);
                    }
                    None => assert_eq!(map.remove(index).map(|it| *it), model.remove(&index)),
                }
                assert_eq!((map.get(index), map.count()), (model.get(&index), model.len()));
                assert_eq!(map.next_index(index), model.range(index..).next().map(|it| *it.0));
                assert!(map.iter().eq(model.values()) && map.iter_mut().eq(model.values_mut()));
            }
        }
    }
}
