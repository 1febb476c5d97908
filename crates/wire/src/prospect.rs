//! Workers that a fleet does not have, but can get.

use serde::{Deserialize, Serialize};
use spadger_core::Span;

use crate::bounded::at_most;
use crate::limits::{PROMISED_SLOTS, PROSPECTS};
use crate::{Class, Profile};

/// What an allocator can get.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Promise {
    /// Each kind of worker.
    #[serde(deserialize_with = "at_most::<PROSPECTS, _, _>")]
    pub prospects: Vec<Prospect>,
    /// The most slots that those would add. Clients submit that many more tasks, which shows the demand.
    pub slots: u32,
}

impl Promise {
    /// Whether one of the workers could run tasks of `class`.
    pub fn could_run(&self, class: &Class) -> bool {
        self.prospects.iter().any(|prospect| prospect.most_at_once(class) > 0)
    }

    /// Says that none could.
    pub fn explain_lack(&self, class: &Class) -> String {
        let needs = class.placement.needs.clone().unwrap_or_default();
        needs.explain_lack(self.prospects.iter().map(|it| &it.profile), class.attempt.timeout)
    }

    /// Whether it is within the limits.
    pub(crate) fn is_valid(&self) -> bool {
        self.slots <= PROMISED_SLOTS && self.prospects.iter().all(|it| it.profile.check().is_ok())
    }
}

/// A kind of worker that `spadger allocate` asks for, when tasks wait that it could run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prospect {
    /// How it would describe itself, but for its name.
    pub profile: Profile,
    /// How long it would stay, if it would have a deadline.
    pub lifetime: Option<Span>,
}

impl Prospect {
    /// At most how many tasks of `class` it could run at once.
    pub fn most_at_once(&self, class: &Class) -> u64 {
        if class.attempt.timeout.zip(self.lifetime).is_some_and(|(timeout, left)| timeout > left) {
            return 0;
        }
        match &class.placement.needs {
            Some(needs) => self.profile.most_at_once(needs),
            None => self.profile.slots.into(),
        }
    }
}
