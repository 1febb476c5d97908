//! Tasks that wait at the scheduler, as they are passed around in it.

use spadger_protocol::{Class, Task};

/// Names an open attachment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AttachmentKey(pub(crate) usize);

/// Unbound tasks of one attachment and one class.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) key: AttachmentKey,
    pub(crate) class: Class,
    pub(crate) tasks: Vec<Task>,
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
