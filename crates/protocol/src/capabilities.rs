//! What a build can do beyond the first release, so that the protocol can grow without a version.

use std::fmt;

use crate::limits::{CAPABILITIES, CAPABILITY_NAME};

/// A set of names, each for something that a build can do. A peer on protocol 1 has none.
///
/// Nodes list theirs in their greetings. A task lists those that it needs, and
/// goes only through a scheduler, and to a worker, that has them all. So a node may ignore the
/// fields that it does not know: no task that depends on one reaches it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capabilities(Vec<String>);

impl Capabilities {
    /// A scheduler grants [tracked](crate::Class::tracked) tasks only within their allowance.
    pub const ALLOWANCE: &str = "allowance";
    /// A class may have [data](crate::Data), and a command a scratch folder and files to return.
    pub const BLOBS: &str = "blobs";
    /// A command may have [options](crate::task_io::CommandOptions), and a payload that is larger by
    /// its standard input.
    pub const COMMAND_OPTIONS: &str = "command-options";
    /// A scheduler tells the jobs in a submission apart, and bids for slots.
    pub const JOBS: &str = "jobs";
    /// A scheduler lists and cancels clients' work, and drains workers. A worker or a client answers
    /// its questions about that, and takes its orders.
    pub const OPERATIONS: &str = "operations";
    /// A worker may have [resources](crate::Resource), and a task may need them.
    pub const RESOURCES: &str = "resources";

    /// What this build can do.
    pub fn of_this_build() -> Self {
        Self::from_iter([
            Self::ALLOWANCE,
            Self::BLOBS,
            Self::COMMAND_OPTIONS,
            Self::JOBS,
            Self::OPERATIONS,
            Self::RESOURCES,
        ])
    }

    /// The same, and `name`.
    #[must_use]
    pub fn with(&self, name: &str) -> Self {
        self.names().chain([name]).collect()
    }

    /// Whether `name` is one of them.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|own| own == name)
    }

    /// Whether all of `needed` are among them.
    #[inline]
    pub fn cover(&self, needed: &Self) -> bool {
        needed.names().all(|name| self.has(name))
    }

    /// The names, in order.
    #[inline]
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks them against the limits.
    pub fn check(&self) -> Result<(), String> {
        if self.0.len() > CAPABILITIES || self.names().any(|name| name.len() > CAPABILITY_NAME) {
            return Err(format!("there are over {CAPABILITIES} capabilities, or one is too long"));
        }
        Ok(())
    }
}

impl<S: Into<String>> FromIterator<S> for Capabilities {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let mut names: Vec<String> = names.into_iter().map(Into::into).collect();
        names.sort_unstable();
        names.dedup();
        Self(names)
    }
}

/// Most nodes have those of this build, which a trace need not spell out.
impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::of_this_build() { f.write_str("all") } else { self.0.fmt(f) }
    }
}
