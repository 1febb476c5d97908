//! Tasks that wait at the scheduler, as they are passed around in it.

use spadger_core::Time;
use spadger_wire::{Class, Task};

/// Names an open attachment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AttachmentKey(pub(crate) usize);

/// Unbound tasks of one attachment and one class.
#[derive(Debug)]
pub(crate) struct UnboundBatch {
    pub(crate) key: AttachmentKey,
    pub(crate) class: Class,
    pub(crate) age: Age,
    pub(crate) tasks: Vec<Task>,
}

/// When some tasks were submitted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Age {
    pub(crate) since: Time,
    /// Their submission's place among all of its client's. It is zero if that is not known.
    pub(crate) serial: u64,
}

impl Age {
    /// The age of tasks of which only the time is known.
    pub(crate) fn since(since: Time) -> Self {
        Self { since, serial: 0 }
    }
}

/// Drops the tasks that `unwanted` picks. The rest get their own memory, because what they shared
/// with the others no longer counts against the client's credit.
pub(crate) fn discard(tasks: &mut Vec<Task>, unwanted: impl Fn(&Task) -> bool) {
    if !tasks.iter().any(&unwanted) {
        return;
    }
    tasks.retain(|task| !unwanted(task));
    for task in tasks.iter_mut() {
        task.payload = task.payload.to_vec().into();
    }
    tasks.shrink_to_fit();
}
