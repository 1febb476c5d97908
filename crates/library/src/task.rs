//! One task, and whatever it has beside its job's settings.

use bytes::Bytes;
use spadger_core::Span;
use spadger_wire::task_io::CommandTask;
use spadger_wire::{BlobId, Label, NamedBlob, Need, limits};

use crate::attached::Attached;
use crate::internal::TaskExt;
use crate::{Blob, Command};

/// One piece of work: a [`Command`], or a handler's input. Make one with `into`.
///
/// An input of over 1 MiB travels as a [`Blob`].
#[derive(Clone, Debug)]
pub struct Task {
    pub(crate) input: Bytes,
    /// Apart, so that a plain call is small and allocates nothing.
    pub(crate) extras: Option<Box<Extras>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) command: Option<CommandTask>,
    pub(crate) own: OwnTerms,
    pub(crate) attached: Attached,
    /// A handler's input, in place of the task's own bytes.
    pub(crate) input: Option<Blob>,
    /// Why it is to fail without being sent.
    pub(crate) refusal: Option<String>,
}

/// What a task has in place of its job's terms, or beside them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct OwnTerms {
    pub(crate) patience: Option<Span>,
    pub(crate) retries: Option<u8>,
    pub(crate) prefetch: Option<bool>,
    pub(crate) required: Vec<Label>,
    pub(crate) excluded: Vec<Label>,
    /// The name of a worker to keep clear of, unless no other could run it.
    pub(crate) avoided: Option<String>,
    pub(crate) preferred: Vec<Label>,
    pub(crate) needs: Vec<Need>,
    pub(crate) dropped: Vec<BlobId>,
}

/// All of a task's extras that its terms depend on. It keeps no blob alive.
#[derive(Debug)]
pub(crate) struct TermsKey {
    own: OwnTerms,
    names: Vec<NamedBlob>,
}

impl Task {
    /// Runs this task only on a worker with this label, as well as those that its job requires.
    #[must_use]
    pub fn require(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.extras.get_or_insert_default().own.required.push((key.into(), value.into()));
        self
    }

    /// Runs this task on no worker that has this label, nor one that its job excludes.
    #[must_use]
    pub fn exclude(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.extras.get_or_insert_default().own.excluded.push((key.into(), value.into()));
        self
    }

    /// Tries workers with this label first, as well as those that its job prefers.
    #[must_use]
    pub fn prefer(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.extras.get_or_insert_default().own.preferred.push((key.into(), value.into()));
        self
    }

    /// As [`Job::need`](crate::Job::need), for this task alone. It replaces any need that its job has of that resource.
    #[must_use]
    pub fn need(self, name: impl Into<String>, amount: f64) -> Self {
        self.with_need(Need::of(name.into(), amount))
    }

    /// Gives this task a blob, as well as those that its job [attaches](crate::Job::attach).
    #[must_use]
    pub fn attach(mut self, name: impl Into<String>, blob: &Blob) -> Self {
        self.extras.get_or_insert_default().attached.add_named(name.into(), blob);
        self
    }

    /// Makes a blob of an input that is too large for a payload.
    #[inline]
    pub(crate) fn share_large_input(&mut self) {
        if self.input.len() > limits::PAYLOAD {
            let input = Blob::new(std::mem::take(&mut self.input));
            self.extras.get_or_insert_default().input = Some(input);
        }
    }
}

impl Extras {
    pub(crate) fn changes_terms(&self) -> bool {
        self.own != OwnTerms::default() || self.refusal.is_some() || self.blobs().next().is_some()
    }

    /// There is none if other tasks are unlikely to have the same terms.
    pub(crate) fn key(&self) -> Option<TermsKey> {
        self.may_recur()
            .then(|| TermsKey { own: self.own.clone(), names: self.attached.names.clone() })
    }

    pub(crate) fn has_key(&self, key: &TermsKey) -> bool {
        self.may_recur() && self.own == key.own && self.attached.names == key.names
    }

    fn may_recur(&self) -> bool {
        self.command.is_none() && self.input.is_none() && self.refusal.is_none()
    }

    /// The blobs that only its own task lists.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.attached.blobs.iter().chain(&self.input)
    }
}

pub(crate) fn set_need(needs: &mut Vec<Need>, need: Need) {
    needs.retain(|other| other.name != need.name);
    needs.push(need);
}

impl From<Blob> for Task {
    fn from(input: Blob) -> Self {
        let extras = Extras { input: Some(input), ..Extras::default() };
        Self { input: Bytes::new(), extras: Some(Box::new(extras)) }
    }
}

impl From<Command> for Task {
    fn from(command: Command) -> Self {
        let extras = Extras { command: Some(command.0), ..Extras::default() };
        Self { input: Bytes::new(), extras: Some(Box::new(extras)) }
    }
}

macro_rules! inputs {
    ($($input:ty => $convert:expr,)*) => {$(
        impl From<$input> for Task {
            #[inline]
            fn from(input: $input) -> Self {
                Self { input: $convert(input), extras: None }
            }
        }
    )*};
}

inputs! {
    Bytes => std::convert::identity,
    Vec<u8> => Bytes::from,
    String => Bytes::from,
    &[u8] => Bytes::copy_from_slice,
    &str => |text: &str| Bytes::copy_from_slice(text.as_bytes()),
}
