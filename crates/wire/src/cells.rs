//! Cells, and the directory through which they know of each other.
//!
//! A *cell* is a few schedulers, and the workers that dial them. In the order of their names, the
//! cells form a *ring*.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spadger_core::Span;

use crate::bounded::at_most;
use crate::limits::{CELL_NAME, NAME, RESOURCES};
use crate::{Digest, Member, Need, Needs, Profile, Runner};

/// The name of a cell. Schedulers that name none are in the default one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct CellName(Arc<str>);

/// One scheduler, as the directory lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DirectoryEntry {
    /// Who it is, and where.
    pub member: Member,
    /// Its cell.
    pub cell: CellName,
    /// Only the scheduler itself raises this, and the highest counts.
    pub version: u64,
    /// Whether another scheduler has given up on it, as of this version.
    pub is_gone: bool,
    /// Its workers.
    pub summary: CellSummary,
}

/// A cell's workers, in a few bytes however many they are. It is only a hint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CellSummary {
    /// How many there are.
    pub workers: u32,
    /// Their slots.
    pub slots: u64,
    /// The tasks that they have, to the nearest eighth of the slots, and at most as many as those.
    pub tasks: u64,
    /// What they can do.
    pub abilities: Abilities,
}

/// What some worker of a cell has. No one worker need have all of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Abilities {
    /// The most slots of any worker.
    slots: u32,
    /// The most that any has of each resource.
    #[serde(deserialize_with = "at_most::<RESOURCES, _, _>")]
    resources: Vec<Need>,
    /// A Bloom filter of labels, runners and the names of resources.
    filter: [u64; 8],
}

/// One cell, as a client is told of it.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedCell {
    /// Its name.
    pub name: CellName,
    /// How many schedulers it has.
    pub schedulers: usize,
    /// What they say of it together.
    pub summary: CellSummary,
}

impl CellName {
    /// The cell of the node at `index`, where nodes are dealt out in turn to so many `cells`.
    pub fn dealt(index: usize, cells: usize) -> Self {
        if cells == 1 {
            Self::default()
        } else {
            Self(format!("cell-{}", index % cells + 1).into())
        }
    }

    /// The name, as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A key that sorts cells in the order of the ring, beginning with `first`.
    pub fn place_from(&self, first: &Self) -> (bool, &Self) {
        (self < first, self)
    }
}

impl Default for CellName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl TryFrom<String> for CellName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if (1..=CELL_NAME).contains(&text.len()) && text.chars().all(is_plain) {
            return Ok(Self(text.into()));
        }
        Err(format!("a cell's name is 1 to {CELL_NAME} letters, digits, `-`, `_` and `.`"))
    }
}

impl FromStr for CellName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for CellName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for CellName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl DirectoryEntry {
    /// Whether its names are within the limits.
    pub fn is_valid(&self) -> bool {
        self.member.address.len() <= NAME
            && Need::check_all(&self.summary.abilities.resources).is_ok()
    }
}

impl CellSummary {
    /// How often a scheduler may revise its figures, in a fleet of so many `cells`. The whole fleet
    /// then makes about as many revisions a second, whatever its size.
    pub fn revised_every(cells: usize) -> Span {
        (Span::millis(10) * cells as u64).max(Span::secs(1))
    }

    /// The share of its slots that is in use.
    pub fn load(&self) -> f64 {
        self.tasks as f64 / self.slots.max(1) as f64
    }
}

impl ListedCell {
    /// A cell whose schedulers give these summaries. Each counts only its own tasks.
    pub fn new<'a>(name: CellName, summaries: impl IntoIterator<Item = &'a CellSummary>) -> Self {
        let mut cell = Self { name, schedulers: 0, summary: CellSummary::default() };
        for one in summaries {
            let all = &mut cell.summary;
            cell.schedulers += 1;
            all.workers = all.workers.max(one.workers);
            all.slots = all.slots.max(one.slots);
            all.tasks = all.tasks.saturating_add(one.tasks);
            all.abilities.merge(&one.abilities);
        }
        cell
    }
}

impl Abilities {
    /// Those of one worker. Its name is left out, since a cell's names would fill the filter.
    pub fn of_worker(worker: &Profile) -> Self {
        let mut abilities = Self { slots: worker.slots, ..Self::default() };
        if worker.commands {
            abilities.mark(&["commands"]);
        }
        for name in &worker.handlers {
            abilities.mark(&["handler", name]);
        }
        for (key, value) in &worker.labels {
            abilities.mark(&["label", key, value]);
        }
        for resource in &worker.resources {
            abilities.add_resource(Need { name: resource.name.clone(), amount: resource.total() });
        }
        abilities
    }

    /// The least that a cell must have, for a worker there to meet these needs.
    pub fn needed_for(needs: Option<&Needs>) -> Self {
        let Some(needs) = needs else { return Self { slots: 1, ..Self::default() } };
        let mut abilities = Self { slots: needs.slots, ..Self::default() };
        match &needs.runner {
            Runner::Synthetic => {}
            Runner::Command | Runner::BroughtHandler => abilities.mark(&["commands"]),
            Runner::Handler(name) => abilities.mark(&["handler", name]),
        }
        for (key, value) in needs.labels.iter().filter(|(key, _)| key != Profile::NAME_KEY) {
            abilities.mark(&["label", key, value]);
        }
        needs.resources.iter().for_each(|need| abilities.add_resource(need.clone()));
        abilities
    }

    /// Adds those of other workers.
    pub fn merge(&mut self, other: &Self) {
        self.slots = self.slots.max(other.slots);
        other.resources.iter().for_each(|resource| self.raise(resource));
        self.filter.iter_mut().zip(other.filter).for_each(|(word, its)| *word |= its);
    }

    /// False only if no worker has what is `needed`.
    pub fn may_include(&self, needed: &Self) -> bool {
        // The filter speaks for a resource that the list had no room for.
        let has_enough = |need: &Need| {
            self.resources.iter().all(|most| most.name != need.name || most.amount >= need.amount)
        };
        self.slots >= needed.slots
            && self.filter.iter().zip(needed.filter).all(|(word, its)| word & its == its)
            && needed.resources.iter().all(has_enough)
    }

    fn add_resource(&mut self, resource: Need) {
        self.mark(&["resource", &resource.name]);
        self.raise(&resource);
    }

    fn raise(&mut self, resource: &Need) {
        if let Some(most) = self.resources.iter_mut().find(|most| most.name == resource.name) {
            most.amount = most.amount.max(resource.amount);
        } else if self.resources.len() < RESOURCES {
            self.resources.push(resource.clone());
        }
    }

    /// Sets two bits of the filter.
    fn mark(&mut self, words: &[&str]) {
        let hash = Digest::short(words.iter().map(|word| word.as_bytes()));
        for bit in [hash as usize % 512, (hash >> 32) as usize % 512] {
            self.filter[bit / 64] |= 1 << (bit % 64);
        }
    }
}
