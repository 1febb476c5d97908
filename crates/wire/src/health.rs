//! What nodes say of a worker that may be sick, or slow.

use serde::{Deserialize, Serialize};
use spadger_core::{Span, TenantId};

use crate::{Class, Digest, Runner};

/// What a client has decided about a worker that fails its tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Give it no more of those tasks. It is not yet known whose fault the failures are.
    Paused,
    /// The same, but other workers complete what this one fails. It has the cause, for people.
    Sick(String),
    /// Give it one of those tasks.
    Trial,
    /// Use it again.
    Cleared,
}

/// The latest thing that has gone wrong with a worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// What it was, for people.
    pub cause: String,
    /// How long ago.
    pub ago: Span,
    /// The tenant whose tasks the cause may quote, if any.
    pub tenant: Option<TenantId>,
}

/// What a client has found of a worker that runs one kind of its tasks much more slowly than others do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slowness {
    /// How much longer a task takes there.
    pub extra: Span,
    /// Whether to give it one task all the same, to see whether it has recovered.
    pub is_on_trial: bool,
}

/// Stands for the tasks of a client whose lengths can be compared between workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkKind(u64);

impl WorkKind {
    /// That of tasks with this runner, these constraints and these kinds of resource.
    pub fn of(class: &Class) -> Self {
        let Some(needs) = &class.placement.needs else { return Self(0) };
        let runner = match &needs.runner {
            Runner::Synthetic => None,
            Runner::Command => Some("command"),
            Runner::BroughtHandler => Some("brought"),
            Runner::Handler(name) => Some(name.as_str()),
        };
        let labels = needs.labels.iter().chain(&needs.excluded);
        let labels = labels.flat_map(|(key, value)| [key.as_str(), value]);
        let resources = needs.resources.iter().map(|need| need.name.as_str());
        let mut words = runner.into_iter().chain(labels).chain(resources).peekable();
        let hash = if words.peek().is_some() { Digest::short(words.map(str::as_bytes)) } else { 0 };
        Self(hash.wrapping_add(u64::from(needs.slots) - 1))
    }
}
