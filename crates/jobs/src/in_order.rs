//! Putting outcomes back in the order of their tasks.

use std::collections::VecDeque;

/// Takes one value for each index from 0, in any order, and gives them in order.
#[derive(Debug)]
pub struct InOrder<T> {
    next_index: u64,
    /// The values from `next_index` on, as far as they have come.
    early: VecDeque<Option<T>>,
}

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        Self { next_index: 0, early: VecDeque::new() }
    }
}

impl<T> InOrder<T> {
    /// The index whose value is to be given next.
    pub fn next_index(&self) -> u64 {
        self.next_index
    }

    /// Keeps a value until its turn.
    #[inline]
    pub fn insert(&mut self, index: u64, value: T) {
        let place = (index - self.next_index) as usize;
        self.early.resize_with(self.early.len().max(place + 1), || None);
        self.early[place] = Some(value);
    }

    /// The next value, if it has come.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let value = self.early.pop_front_if(|next| next.is_some())?;
        self.next_index += 1;
        value
    }
}
