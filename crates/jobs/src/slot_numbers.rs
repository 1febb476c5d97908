//! The numbers behind `{%}`.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

/// Gives each running task the lowest number that no other has.
#[derive(Debug, Default)]
pub struct SlotNumbers {
    highest: u32,
    free: BinaryHeap<Reverse<u32>>,
}

impl SlotNumbers {
    /// Numbers of which these have been taken.
    pub fn without(taken: &BTreeSet<u32>) -> Self {
        let highest = taken.last().copied().unwrap_or(0);
        let free = (1..highest).filter(|number| !taken.contains(number)).map(Reverse).collect();
        Self { highest, free }
    }

    /// Takes the lowest that is free.
    pub fn take(&mut self) -> u32 {
        if let Some(Reverse(lowest)) = self.free.pop() {
            return lowest;
        }
        self.highest += 1;
        self.highest
    }

    /// Frees one that was taken.
    pub fn free(&mut self, number: u32) {
        self.free.push(Reverse(number));
    }
}
