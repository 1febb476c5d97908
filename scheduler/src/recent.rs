//! A map that forgets its oldest entries.

use std::collections::{BTreeMap, VecDeque};

/// It has the values of the last `MOST` keys that were new to it.
#[derive(Debug)]
pub(crate) struct Recent<K, V, const MOST: usize> {
    values: BTreeMap<K, V>,
    oldest_first: VecDeque<K>,
}

impl<K, V, const MOST: usize> Default for Recent<K, V, MOST> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), oldest_first: VecDeque::new() }
    }
}

impl<K: Copy + Ord, V, const MOST: usize> Recent<K, V, MOST> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        if self.values.insert(key, value).is_none() {
            self.oldest_first.push_back(key);
        }
        if self.oldest_first.len() > MOST
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.values.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_key_goes_first_even_if_its_value_is_new() {
        let mut recent = Recent::<_, _, 2>::default();
        for (key, value) in [('a', 1), ('b', 2), ('a', 3), ('c', 4)] {
            recent.insert(key, value);
        }
        assert_eq!(['a', 'b', 'c'].map(|key| recent.get(&key).copied()), [None, Some(2), Some(4)]);
    }
}
