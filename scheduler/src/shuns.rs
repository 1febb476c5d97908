//! The workers that one client has stopped using, because they fail its tasks.
//!
//! The client decides, since it alone sees all its outcomes. The scheduler only keeps to that.

use std::collections::BTreeMap;

use spadger_core::NodeId;
use spadger_machine::Violation;
use spadger_wire::{Runner, Verdict, limits};

/// The verdicts that are kept for one client: this many, and a few more for each worker of the fleet.
/// Further ones are ignored, so their workers go on getting tasks.
const LEAST_KEPT: usize = 256;
const KEPT_PER_WORKER: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Shuns {
    /// None is empty.
    by_runner: BTreeMap<Runner, Shunned>,
    count: usize,
}

/// The workers that are shunned for the tasks of one runner.
pub(crate) type Shunned = BTreeMap<NodeId, Shun>;

#[derive(Debug, Default)]
pub(crate) struct Shun {
    /// Whether the worker may be granted one task.
    pub(crate) is_on_trial: bool,
    /// Once the worker is known to be at fault.
    pub(crate) cause: Option<String>,
}

impl Shuns {
    pub(crate) fn judge(
        &mut self,
        worker: NodeId,
        runner: Runner,
        verdict: &Verdict,
        workers: usize,
    ) -> Result<(), Violation> {
        let is_too_long = matches!(&runner, Runner::Handler(name) if name.len() > limits::NAME)
            || matches!(verdict, Verdict::Sick(cause) if cause.len() > limits::CAUSE);
        if is_too_long {
            return Err(Violation("a verdict that is over the limits"));
        }
        let is_new = self.of(&runner).is_none_or(|shunned| !shunned.contains_key(&worker));
        if is_new && self.count >= LEAST_KEPT + KEPT_PER_WORKER * workers {
            return Ok(());
        }
        let shunned = self.by_runner.entry(runner.clone()).or_default();
        self.count -= shunned.len();
        let shun = shunned.entry(worker).or_default();
        shun.is_on_trial = *verdict == Verdict::Trial;
        match verdict {
            Verdict::Sick(cause) => shun.cause = Some(cause.clone()),
            Verdict::Cleared => drop(shunned.remove(&worker)),
            Verdict::Paused | Verdict::Trial => {}
        }
        self.count += shunned.len();
        if shunned.is_empty() {
            self.by_runner.remove(&runner);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn of(&self, runner: &Runner) -> Option<&Shunned> {
        self.by_runner.get(runner)
    }

    /// Ends a worker's trial, if it is on one, because it has been granted a task.
    #[inline]
    pub(crate) fn note_grant(&mut self, worker: NodeId, runner: &Runner) {
        if let Some(shun) = self.by_runner.get_mut(runner).and_then(|all| all.get_mut(&worker)) {
            shun.is_on_trial = false;
        }
    }

    /// The workers that are known to be at fault, each with one cause.
    pub(crate) fn sick(&self) -> BTreeMap<NodeId, &str> {
        let all = self.by_runner.values().flatten();
        all.filter_map(|(&worker, shun)| Some((worker, shun.cause.as_deref()?))).collect()
    }
}
