//! One job's engine, which its sender, its outcomes and the client's event loop share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use spadger_jobs::Engine;

use crate::job::ErrorReader;
use crate::live::LiveSender;
use crate::promise::Resolver;
use crate::{Blob, Job, Outcome, Task, Value};

#[derive(Debug)]
pub(crate) struct Mailbox {
    /// How many tasks the job can come to, if that was known when it began.
    pub(crate) most_tasks: Option<u32>,
    pub(crate) error_reader: Option<ErrorReader>,
    pub(crate) gives_up_together: bool,
    /// Where its tasks' output goes as it comes, if anywhere.
    pub(crate) live: Option<LiveSender>,
    /// The blobs that all its tasks list.
    pub(crate) blobs: Vec<Blob>,
    state: Mutex<MailboxState>,
}

#[derive(Debug)]
pub(crate) struct MailboxState {
    pub(crate) engine: Engine<Task, Outcome>,
    /// The promises that its tasks have made, by the tasks' indices, each with whether its task is intermediate.
    pub(crate) resolvers: BTreeMap<u64, (Arc<Resolver>, bool)>,
    /// The answers that are on workers, of tasks whose outcomes must have them.
    pub(crate) unfetched: Vec<Value>,
    /// Whether any of its tasks has waited for another.
    pub(crate) has_held: bool,
    pub(crate) is_cancelled: bool,
    /// Whether nothing is left that could take its outcomes.
    pub(crate) is_abandoned: bool,
    /// Whether the client has ended, so that no more outcomes will come.
    pub(crate) is_closed: bool,
    pub(crate) sender: Option<Waker>,
    pub(crate) receiver: Option<Waker>,
}

impl Mailbox {
    pub(crate) fn new(job: &Job, most_tasks: Option<u32>, live: Option<LiveSender>) -> Self {
        let state = MailboxState {
            engine: Engine::new(job.limit, job.in_order),
            resolvers: BTreeMap::new(),
            unfetched: Vec::new(),
            has_held: false,
            is_cancelled: false,
            is_abandoned: false,
            is_closed: false,
            sender: None,
            receiver: None,
        };
        Self {
            most_tasks,
            error_reader: job.error_reader,
            gives_up_together: job.gives_up_together,
            live,
            blobs: job.blobs(),
            state: Mutex::new(state),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, MailboxState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, and wakes whichever ends are waiting.
    pub(crate) fn update(&self, change: impl FnOnce(&mut MailboxState)) {
        let mut state = self.lock();
        change(&mut state);
        let wakers = [state.sender.take(), state.receiver.take()];
        drop(state);
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    /// Takes over `outcomes`, whose tasks had so many bytes of input, and keeps their promises.
    pub(crate) fn deliver(&self, outcomes: &mut Vec<Outcome>, input_bytes: usize) {
        self.update(|state| {
            if !state.resolvers.is_empty() {
                outcomes.retain_mut(|outcome| state.keep_promise(outcome));
            }
            state.engine.end(outcomes, input_bytes);
        });
    }

    /// Has these answers fetched, and their tasks' outcomes delivered.
    pub(crate) fn fetch(self: &Arc<Self>, values: Vec<Value>) {
        for value in values {
            let this = Arc::clone(self);
            value.fetch(move |outcome| this.deliver(&mut vec![outcome.clone()], 0));
        }
    }

    /// Whether the user can get no further until a task has ended.
    pub(crate) fn is_awaited(&self) -> bool {
        let state = self.lock();
        state.receiver.is_some() || (state.sender.is_some() && state.engine.has_most_input())
    }

    /// Has the job take no more tasks, and cancel any that are on their way.
    pub(crate) fn mark_cancelled(&self) {
        self.update(|state| {
            state.engine.seal();
            state.is_cancelled = true;
        });
    }

    pub(crate) fn close(&self) {
        self.update(|state| {
            state.engine.seal();
            state.is_closed = true;
            state.resolvers.clear();
        });
    }
}

impl MailboxState {
    /// Keeps any promise that a task has made. Returns whether its outcome is ready to be given.
    fn keep_promise(&mut self, outcome: &mut Outcome) -> bool {
        let Some((resolver, is_intermediate)) = self.resolvers.remove(&outcome.index) else {
            return true;
        };
        resolver.resolve(outcome);
        let value = outcome.details.as_mut().and_then(|details| details.value.take());
        let unfetched = value.filter(|_| !is_intermediate && !self.is_abandoned);
        let is_ready = unfetched.is_none();
        self.unfetched.extend(unfetched);
        is_ready
    }
}
