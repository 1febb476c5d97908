//! What nodes say of a worker that may be sick.

use serde::{Deserialize, Serialize};
use spadger_core::{Span, TenantId};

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
