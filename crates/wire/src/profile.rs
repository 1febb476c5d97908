//! What a worker has to offer, and what a task needs of one.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spadger_core::Span;

use crate::bounded::at_most;
use crate::limits::{AVOIDED, HANDLERS, LABELS, NAME, RESOURCES, SLOTS};
use crate::resource::GPUS;
use crate::{Amount, CellName, Gang, Need, Resource};

/// A worker, as it describes itself. Nothing here changes during its life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// What people call it.
    pub name: String,
    /// The name of its host.
    pub host: String,
    /// Its home. If it names none, it is given one before it greets its first scheduler.
    pub cell: Option<CellName>,
    /// How many one-slot tasks it runs at once.
    pub slots: u32,
    /// Keys and values that describe it.
    #[serde(deserialize_with = "at_most::<LABELS, _, _>")]
    pub labels: Vec<Label>,
    /// Whether it runs commands.
    pub commands: bool,
    /// The names of its handlers.
    #[serde(deserialize_with = "at_most::<HANDLERS, _, _>")]
    pub handlers: Vec<String>,
    /// What it has besides slots.
    #[serde(deserialize_with = "at_most::<RESOURCES, _, _>")]
    pub resources: Vec<Resource>,
    /// How long it keeps the tasks and outcomes of a client that is away.
    pub keeps_for: Span,
    /// The most bytes of blobs that it keeps, and so that one task can have.
    pub cache_size: u64,
}

/// A key and its value.
pub type Label = (String, String);

/// What runs a task.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Runner {
    /// Any worker, by letting time pass.
    #[default]
    Synthetic,
    /// A process of its own.
    Command,
    /// The handler of this name.
    Handler(String),
    /// The handler in its class's [data](crate::Data). A worker that runs commands starts that.
    BroughtHandler,
}

/// What a worker must have to be given a task, and what it had better have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Needs {
    /// What runs it.
    pub runner: Runner,
    /// Labels, all of which it must have.
    #[serde(deserialize_with = "at_most::<LABELS, _, _>")]
    pub labels: Vec<Label>,
    /// Labels, none of which it may have.
    #[serde(deserialize_with = "at_most::<LABELS, _, _>")]
    pub excluded: Vec<Label>,
    /// The names of workers at which the task has gone wrong. Its client drops these if no other
    /// worker will do.
    #[serde(deserialize_with = "at_most::<AVOIDED, _, _>")]
    pub avoided: Vec<String>,
    /// The slots that the task takes.
    pub slots: u32,
    /// What else it takes. In a class, they are in the order of their names, and none is zero.
    #[serde(deserialize_with = "at_most::<RESOURCES, _, _>")]
    pub resources: Vec<Need>,
    /// Whether it has asked for `gpus=0`, and so sees none even where no other task wants them.
    pub declines_gpus: bool,
    /// Labels, any of which makes a worker preferred.
    #[serde(deserialize_with = "at_most::<LABELS, _, _>")]
    pub preferred: Vec<Label>,
    /// How long the task waits for a preferred worker alone.
    pub prefer_wait: Span,
    /// Set if the task is a gang. The rest is then what each member needs.
    #[serde(default)]
    pub gang: Option<Gang>,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            runner: Runner::default(),
            labels: Vec::new(),
            excluded: Vec::new(),
            avoided: Vec::new(),
            slots: 1,
            resources: Vec::new(),
            declines_gpus: false,
            preferred: Vec::new(),
            prefer_wait: Self::PREFER_WAIT,
            gang: None,
        }
    }
}

impl Profile {
    /// The key of the label that every worker has, whose value is its name.
    pub const NAME_KEY: &str = "name";

    /// A worker that runs only synthetic tasks.
    pub fn plain(name: impl Into<String>, slots: u32) -> Self {
        Self { name: name.into(), slots, ..Self::default() }
    }

    /// Its labels, its name among them.
    pub fn all_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let given = self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        given.chain([(Self::NAME_KEY, self.name.as_str())])
    }

    /// Whether it has this label.
    pub fn has(&self, (key, value): &Label) -> bool {
        self.all_labels().any(|label| label == (key, value))
    }

    /// Whether it may be given a task with these needs.
    pub fn meets(&self, needs: &Needs) -> bool {
        let runs = match &needs.runner {
            Runner::Synthetic => true,
            Runner::Command | Runner::BroughtHandler => self.commands,
            Runner::Handler(name) => self.handlers.contains(name),
        };
        runs && needs.slots <= self.slots
            && needs.labels.iter().all(|label| self.has(label))
            && !needs.excluded.iter().any(|label| self.has(label))
            && !needs.avoided.contains(&self.name)
            && needs.resources.iter().all(|need| need.amount <= self.total_of(&need.name))
    }

    /// At most how many tasks with these needs it can run at once.
    pub fn most_at_once(&self, needs: &Needs) -> u64 {
        if !self.meets(needs) {
            return 0;
        }
        let most_by = |need: &Need| self.total_of(&need.name).0.checked_div(need.amount.0);
        needs.resources.iter().filter_map(most_by).fold((self.slots / needs.slots).into(), u64::min)
    }

    /// How much it has of a resource.
    pub fn total_of(&self, name: &str) -> Amount {
        let resource = self.resources.iter().find(|resource| resource.name == name);
        resource.map_or(Amount::ZERO, Resource::total)
    }

    /// Whether it has a label that is preferred.
    pub fn is_preferred(&self, needs: &Needs) -> bool {
        needs.preferred.iter().any(|label| self.has(label))
    }

    /// Whether it meets these needs, and any preference as well.
    pub fn suits(&self, needs: &Needs) -> bool {
        self.meets(needs) && (needs.preferred.is_empty() || self.is_preferred(needs))
    }

    /// Checks it against the limits.
    pub fn check(&self) -> Result<(), String> {
        if !(1..=SLOTS).contains(&self.slots) {
            return Err(format!("a worker has from 1 to {SLOTS} slots"));
        } else if self.handlers.len() > HANDLERS {
            return Err(format!("a worker has at most {HANDLERS} handlers"));
        } else if self.labels.iter().any(|(key, _)| key == Self::NAME_KEY) {
            return Err(format!("the label `{}` is always the worker's name", Self::NAME_KEY));
        }
        check_labels(&self.labels)?;
        Resource::check_all(&self.resources)?;

        self.handlers.iter().chain([&self.name, &self.host]).try_for_each(check_length)
    }
}

impl Needs {
    /// The default for [`Needs::prefer_wait`].
    pub const PREFER_WAIT: Span = Span::millis(10);

    /// The needs as a class holds them: sorted, and `None` if any worker will do.
    pub fn shared(mut self) -> Option<Arc<Self>> {
        for labels in [&mut self.labels, &mut self.excluded, &mut self.preferred] {
            labels.sort_unstable();
            labels.dedup();
        }
        self.declines_gpus |=
            self.resources.iter().any(|need| need.name == GPUS && need.amount == Amount::ZERO);
        self.resources.retain(|need| need.amount > Amount::ZERO);
        self.resources.sort_unstable();
        (self != Self { prefer_wait: self.prefer_wait, ..Self::default() }).then(|| Arc::new(self))
    }

    /// The slots that the task takes, with all its members.
    #[inline]
    pub fn all_slots(&self) -> u32 {
        self.slots * self.gang.map_or(1, |gang| gang.size)
    }

    /// Whether `workers` could run the task, if they had no other.
    pub fn are_met_by<'a>(&self, mut workers: impl Iterator<Item = &'a Profile>) -> bool {
        match self.gang {
            Some(gang) => gang.room_among(self, workers) == gang.size,
            None => workers.any(|worker| worker.meets(self)),
        }
    }

    /// About how much memory its names and labels take.
    pub fn bytes(&self) -> usize {
        let labels = self.labels.iter().chain(&self.excluded).chain(&self.preferred);
        let resources = self.resources.iter().map(|need| &need.name);
        let texts = labels.flat_map(|(key, value)| [key, value]).chain(resources);
        texts.chain(&self.avoided).map(|text| size_of::<String>() + text.len()).sum()
    }

    /// Checks them against the limits.
    pub fn check(&self) -> Result<(), String> {
        if let Runner::Handler(name) = &self.runner {
            check_length(name)?;
        }
        if !(1..=SLOTS).contains(&self.slots) {
            return Err(format!("a task takes from 1 to {SLOTS} slots"));
        }
        if let Some(gang) = self.gang {
            gang.check()?;
            if !matches!(self.runner, Runner::Command | Runner::Synthetic) {
                return Err("a gang's members are commands, and not calls of a handler".into());
            }
        }
        check_labels(&self.labels)?;
        check_labels(&self.excluded)?;
        check_labels(&self.preferred)?;
        self.avoided.iter().try_for_each(check_length)?;
        Need::check_all(&self.resources)
    }

    /// Says that none of `workers` meets them. If it is resources that they lack, it names only
    /// those, and the most that any has of each. If one does meet them, it lacks time for the `timeout`.
    pub fn explain_lack<'a>(
        &self,
        workers: impl Iterator<Item = &'a Profile> + Clone,
        timeout: Option<Span>,
    ) -> String {
        if let Some(gang) = self.gang
            && let room @ 1.. = gang.room_among(self, workers.clone())
            && room < gang.size
        {
            return gang.explain_lack(room);
        }
        if let Some(timeout) = timeout
            && workers.clone().any(|worker| worker.meets(self))
        {
            return format!("no worker that could run it has {timeout} left, which is its timeout");
        }
        let otherwise = Self { resources: Vec::new(), ..self.clone() };
        let suitable = workers.clone().filter(|worker| worker.meets(&otherwise));
        let most = |Need { name, .. }: &Need| {
            let amount = suitable.clone().map(|worker| worker.total_of(name)).max()?;
            Some(Need { name: name.clone(), amount }.to_string())
        };
        let most: Vec<_> = self.resources.iter().filter_map(most).collect();
        if workers.clone().next().is_none() {
            return format!("no worker {self}: the fleet has none");
        } else if most.is_empty() {
            return format!("no worker {self}");
        }
        let needed: Vec<_> = self.resources.iter().map(Need::to_string).collect();
        let which = if suitable.count() < workers.count() { " that could run it" } else { "" };
        format!(
            "no worker{which} has {} (the most that any has is {})",
            needed.join(" and "),
            most.join(" and ")
        )
    }
}

impl fmt::Display for Needs {
    /// Completes "no worker ...".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        match &self.runner {
            Runner::Synthetic => {}
            Runner::Command | Runner::BroughtHandler => parts.push("allows commands".into()),
            Runner::Handler(name) => parts.push(format!("has the handler `{name}`")),
        }
        parts.extend(self.labels.iter().map(|(key, value)| format!("has {key}={value}")));
        parts.extend(self.excluded.iter().map(|(key, value)| format!("lacks {key}={value}")));
        if self.slots > 1 {
            parts.push(format!("has {} slots", self.slots));
        }
        parts.extend(self.resources.iter().map(|need| format!("has {need}")));
        f.write_str(&parts.join(" and "))
    }
}

fn check_labels(labels: &[Label]) -> Result<(), String> {
    if labels.len() > LABELS {
        return Err(format!("there are more than {LABELS} labels"));
    }
    labels.iter().flat_map(|(key, value)| [key, value]).try_for_each(check_length)
}

fn check_length(text: impl AsRef<str>) -> Result<(), String> {
    match text.as_ref().len() {
        0..=NAME => Ok(()),
        _ => Err(format!("a name or a label is longer than {NAME} bytes")),
    }
}
