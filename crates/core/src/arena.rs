//! A table for things that come and go by the million, roughly in order.

use std::ops::{Index, IndexMut};

/// Places are handed out in order, lap after lap, past those that are still in use.
///
/// A slab reuses whichever place was freed last, and so ends up shuffled. Here, things that were
/// made together stay together in memory, and their indices count up.
#[derive(Debug)]
pub struct Arena<T> {
    places: Vec<Option<T>>,
    next: usize,
    lap: u32,
    len: usize,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { places: Vec::new(), next: 0, lap: 0, len: 0 }
    }
}

impl<T> Arena<T> {
    /// How many values it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A count that wraps, and that differs between any two uses of one index.
    #[inline]
    pub fn lap(&self) -> u32 {
        self.lap
    }

    /// The index that the next insertion gets. Indices stay within twice the most values held.
    #[inline(always)]
    pub fn next_index(&mut self) -> usize {
        while self.places.get(self.next).is_none_or(Option::is_some) {
            self.skip();
        }
        self.next
    }

    /// The value is made in its place, since copying one that has just been made stalls the processor.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> T) -> &mut T {
        let index = self.next_index();
        self.next += 1;
        self.len += 1;
        self.places[index].get_or_insert_with(make)
    }

    /// Puts a value at `index`, which must be free, in a table that is being rebuilt.
    pub fn insert_at(&mut self, index: usize, value: T) {
        if self.places.len() <= index {
            self.places.resize_with(index + 1, || None);
        }
        assert!(self.places[index].replace(value).is_none(), "the index is free");
        self.len += 1;
    }

    /// Moves past a place that is in use, or past the end. The table grows rather than start a lap
    /// with over two thirds in use, which keeps the search short.
    fn skip(&mut self) {
        if self.next < self.places.len() {
            self.next += 1;
        } else if self.places.len() <= self.len + self.len / 2 {
            self.places.resize_with(self.len + self.len / 2 + 1, || None);
        } else {
            self.next = 0;
            self.lap = self.lap.wrapping_add(1);
        }
    }

    /// The value at `index`, if there is one.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.places.get(index)?.as_ref()
    }

    /// The value at `index`, if there is one.
    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.places.get_mut(index)?.as_mut()
    }

    /// Takes out the value at `index`, which must be in use.
    #[inline]
    pub fn remove(&mut self, index: usize) -> T {
        self.remove_if(index, |_| true).expect("the index is in use")
    }

    /// Takes out the value at `index`, if there is one and `is_wanted` picks it.
    #[inline(always)]
    pub fn remove_if(&mut self, index: usize, is_wanted: impl FnOnce(&mut T) -> bool) -> Option<T> {
        let value = self.places.get_mut(index)?.take_if(is_wanted)?;
        self.len -= 1;
        Some(value)
    }

    /// Every value.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.places.iter().flatten()
    }

    /// Every value, and its index.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (usize, &mut T)> {
        self.places
            .iter_mut()
            .enumerate()
            .filter_map(|(index, place)| Some((index, place.as_mut()?)))
    }
}

impl<T> Index<usize> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the index is in use")
    }
}

impl<T> IndexMut<usize> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        self.get_mut(index).expect("the index is in use")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, VecDeque};

    use super::*;

    #[test]
    fn no_index_is_used_twice_in_a_lap_and_a_value_that_stays_is_passed() {
        let mut arena = Arena::default();
        arena.insert_with(|| u32::MAX);
        let (mut live, mut used) = (VecDeque::new(), BTreeSet::new());
        for value in 0..1000 {
            let index = arena.next_index();
            assert!(used.insert((index, arena.lap())) && index < 2 * 11);
            arena.insert_with(|| value);
            live.push_back((index, value));
            if live.len() == 10 {
                let (index, value) = live.pop_front().unwrap();
                assert_eq!(arena.remove_if(index, |_| true), Some(value));
            }
        }
        assert_eq!((arena.len(), arena[0]), (10, u32::MAX));
    }
}
