//! Tasks that wait for the results of others.
//!
//! A task is held under its key until all of its *inputs* have succeeded, or any one has failed.
//! The caller names the inputs, so they may be tasks of any job, or no tasks at all.
//!
//! For example, task 2 waits for the inputs 7 and 8. When 7 succeeds, nothing comes out. When 8
//! fails, task 2 comes out to be failed too. Its caller then fails the input that task 2 is to
//! others, so a failure passes down a long chain with no recursion.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// Tasks of the type `T` that wait.
#[derive(Debug)]
pub struct Dependencies<T> {
    /// By key, each with the inputs that it still waits for.
    held: BTreeMap<u64, (T, BTreeSet<u64>)>,
    /// An input, and the key of a task that waits for it.
    edges: BTreeSet<(u64, u64)>,
}

impl<T> Default for Dependencies<T> {
    fn default() -> Self {
        Self { held: BTreeMap::new(), edges: BTreeSet::new() }
    }
}

impl<T> Dependencies<T> {
    /// Whether no task waits.
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Holds a task that has at least one input. Each input must then be reported, even one that has ended already.
    pub fn hold(&mut self, key: u64, task: T, inputs: impl IntoIterator<Item = u64>) {
        let inputs = BTreeSet::from_iter(inputs);
        self.edges.extend(inputs.iter().map(|&input| (input, key)));
        self.held.insert(key, (task, inputs));
    }

    /// Takes out the tasks that waited only for this input, which has succeeded.
    pub fn succeed(&mut self, input: u64) -> Vec<(u64, T)> {
        let mut ready = Vec::new();
        for key in self.take_waiting_for(input) {
            let (_, inputs) = self.held.get_mut(&key).expect("an edge leads to a held task");
            inputs.remove(&input);
            if inputs.is_empty() {
                ready.extend(self.remove(key..=key));
            }
        }
        ready
    }

    /// Takes out every task that waits for this input, which has failed.
    pub fn fail(&mut self, input: u64) -> Vec<(u64, T)> {
        self.take_waiting_for(input).into_iter().flat_map(|key| self.remove(key..=key)).collect()
    }

    /// Takes out the tasks with these keys, which no longer wait.
    pub fn remove(&mut self, keys: RangeInclusive<u64>) -> Vec<(u64, T)> {
        let mut removed = Vec::new();
        for (key, (task, inputs)) in self.held.extract_if(keys, |_, _| true) {
            for input in inputs {
                self.edges.remove(&(input, key));
            }
            removed.push((key, task));
        }
        removed
    }

    fn take_waiting_for(&mut self, input: u64) -> Vec<u64> {
        let edges = self.edges.extract_if((input, 0)..=(input, u64::MAX), |_| true);
        edges.map(|(_, key)| key).collect()
    }
}
