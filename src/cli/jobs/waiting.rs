//! Working out why a job's tasks wait, from what the workers have and whose tasks they are running.
//!
//! A stored job's keeper may give the reason, and a scheduler gives that of a full quota. Otherwise it is the first of these that holds:
//!
//! 1. Its client is away or has stopped answering, so none of its tasks is started.
//! 2. No worker that answers could run the tasks.
//! 3. A resource is short at all of those that could, or at all of them that have free slots.
//! 4. They are not full. The tasks wait for their files, for enough slots on one worker, or for their turn.
//! 5. A higher priority has most of their slots, or waits for them too.
//! 6. They are full.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use spadger_core::{NodeId, count, counted};
use spadger_wire::{Amount, Class, Need, Needs, Occupant, Priority, WorkerEntry};

use super::job::{ListedJob, Reason};
use crate::cli::observer::Observation;

/// The share of slots in use from which workers count as full. Short tasks always leave a few free.
const FULL: f64 = 0.9;

pub(super) struct Explainer<'a> {
    jobs: BTreeMap<NodeId, &'a ListedJob>,
    /// What holds for all the waiting jobs of each class.
    situations: BTreeMap<&'a Class, Situation>,
}

/// The workers that take tasks.
pub(in crate::cli) struct BusyWorkers<'a>(Vec<BusyWorker<'a>>);

/// One of them, and what it runs.
struct BusyWorker<'a> {
    entry: &'a WorkerEntry,
    occupants: Vec<&'a Occupant>,
}

enum Situation {
    NoWorker(String),
    /// What no worker has free, and who has it.
    Resource(String, Holders),
    Turn,
    Priority(Option<NodeId>, Priority),
    Full {
        is_whole_fleet: bool,
        slots: u64,
        holders: Holders,
    },
}

/// Clients and their slots, the most first. `None` stands for all the tenants that cannot be seen.
type Holders = Vec<(Option<NodeId>, u64)>;

impl<'a> Explainer<'a> {
    pub(super) fn new(view: &'a Observation, jobs: &'a [ListedJob]) -> Self {
        let BusyWorkers(workers) = BusyWorkers::of(view);
        let waiting =
            jobs.iter().filter(|job| job.waiting > 0 && !job.is_silent && job.hold.is_none());
        let rivals: BTreeMap<_, _> = waiting.map(|job| (&job.class, job.client.1)).collect();
        let situations =
            rivals.keys().map(|&class| (class, situation(class, &workers, &rivals))).collect();
        // A stored job that has all of its client's slots comes later, and so names them.
        Self { jobs: jobs.iter().map(|job| (job.client.1, job)).collect(), situations }
    }

    /// Why the job waits, if it does: for programs, and for people.
    pub(super) fn explain(&self, job: &ListedJob) -> Option<(Reason, String)> {
        if job.hold.is_some() {
            return job.hold.clone();
        }
        if job.absent {
            let kept = counted(job.kept, "result");
            return Some((
                Reason::Client,
                format!("its client is away, and workers keep {kept} for it"),
            ));
        }
        if job.waiting == 0 {
            return None;
        }
        if job.is_silent {
            return Some((Reason::Client, "its client has stopped answering".into()));
        }
        let name = |client: Option<NodeId>| match client.and_then(|client| self.jobs.get(&client)) {
            Some(other) if other.client == job.client => "this job".into(),
            Some(other) => other.title(),
            None => "other tenants' work".into(),
        };
        Some(match &self.situations[&job.class] {
            Situation::NoWorker(lack) => (Reason::NoWorker, lack.clone()),
            Situation::Turn if job.loading > 0 => {
                (Reason::Files, "its files are on their way to the workers".into())
            }
            Situation::Turn => (Reason::Turn, "slots are free, and it waits for its turn".into()),
            Situation::Resource(need, holders) => {
                let users: Vec<_> =
                    holders.iter().take(2).map(|&(client, _)| name(client)).collect();
                let users = if users.is_empty() {
                    String::new()
                } else {
                    format!(": in use by {}", users.join(" and "))
                };
                (Reason::Resource, format!("no worker has {need} free{users}"))
            }
            &Situation::Priority(client, priority) => (
                Reason::Priority,
                format!("a higher priority goes first: {} has priority {priority}", name(client)),
            ),
            Situation::Full { is_whole_fleet, slots, holders } => {
                let mut text = String::from(if *is_whole_fleet {
                    "the fleet is full"
                } else {
                    "the workers that could run it are full"
                });
                if let Some(&(client, held)) = holders.first() {
                    text += &format!(
                        ": {} has {} of {}",
                        name(client),
                        count(held),
                        counted(*slots, "slot")
                    );
                }
                if let Some(&(client, held)) = holders.get(1) {
                    text += &format!(", and {} {}", name(client), count(held));
                }
                (Reason::Full, text)
            }
        })
    }
}

/// `rivals` has each class of which tasks wait, with one of its clients.
fn situation(
    class: &Class,
    workers: &[BusyWorker<'_>],
    rivals: &BTreeMap<&Class, NodeId>,
) -> Situation {
    let needs = class.placement.needs.clone().unwrap_or_default();
    let mut able: Vec<_> = workers.iter().filter(|worker| worker.could_run(class)).collect();
    if workers.is_empty() {
        return Situation::NoWorker("the fleet has no worker that takes tasks".into());
    } else if !needs.are_met_by(able.iter().map(|worker| &*worker.entry.profile)) {
        let profiles = workers.iter().map(|worker| &*worker.entry.profile);
        return Situation::NoWorker(needs.explain_lack(profiles, class.attempt.timeout));
    }
    able.retain(|worker| worker.entry.load.is_some());
    if able.is_empty() {
        return Situation::NoWorker("the workers that could run it have stopped answering".into());
    }

    let with_slots = || able.iter().filter(|worker| worker.free_slots() >= needs.slots);
    let has_room = with_slots().any(|worker| worker.lacks(&needs).is_none());
    // Where the resource is short everywhere, a free slot would not help.
    let short_everywhere = || {
        let lacks: Option<Vec<_>> = able.iter().map(|worker| worker.lacks(&needs)).collect();
        lacks?.first().copied()
    };
    let short_beside_a_slot = || with_slots().find_map(|worker| worker.lacks(&needs));
    if !has_room && let Some(need) = short_beside_a_slot().or_else(short_everywhere) {
        let users = able.iter().flat_map(|worker| worker.users_of(&need.name));
        return Situation::Resource(need.to_string(), holders(users));
    }

    let slots: u64 = able.iter().map(|worker| u64::from(worker.entry.profile.slots)).sum();
    let used = slots - able.iter().map(|worker| u64::from(worker.free_slots())).sum::<u64>();
    let occupants = || able.iter().flat_map(|worker| worker.occupants.iter().copied());
    if (used as f64) < FULL * slots as f64 {
        let lack = counted(needs.slots.into(), "slot");
        return if has_room {
            Situation::Turn
        } else {
            Situation::Resource(lack, holders(occupants()))
        };
    }

    let higher =
        || occupants().filter(|occupant| occupant.occupancy.priority > class.placement.priority);
    let higher_holders = holders(higher());
    if 2 * higher_holders.iter().map(|&(_, held)| held).sum::<u64>() > used {
        let (client, _) = higher_holders[0];
        let priority =
            higher().filter(|it| it.client == client).map(|it| it.occupancy.priority).max();
        return Situation::Priority(client, priority.expect("it holds slots"));
    }
    let goes_first = |rival: &Class| {
        rival.placement.priority > class.placement.priority
            && able.iter().any(|worker| worker.could_run(rival))
    };
    if let Some((rival, &client)) = rivals.iter().find(|(rival, _)| goes_first(rival)) {
        return Situation::Priority(Some(client), rival.placement.priority);
    }
    Situation::Full {
        is_whole_fleet: able.len() == workers.len(),
        slots,
        holders: holders(occupants()),
    }
}

fn holders<'a>(occupants: impl Iterator<Item = &'a Occupant>) -> Holders {
    let mut slots = BTreeMap::new();
    for occupant in occupants.filter(|occupant| occupant.occupancy.slots > 0) {
        *slots.entry(occupant.client).or_default() += u64::from(occupant.occupancy.slots);
    }
    let mut holders: Holders = slots.into_iter().collect();
    holders.sort_by_key(|&(_, slots)| Reverse(slots));
    holders
}

impl<'a> BusyWorkers<'a> {
    pub(in crate::cli) fn of(view: &'a Observation) -> Self {
        let mut workers = BTreeMap::new();
        for (id, entries) in view.workers() {
            if !entries[0].leaving {
                workers.insert(id, BusyWorker { entry: entries[0], occupants: Vec::new() });
            }
        }
        for occupant in view.occupants() {
            if let Some(worker) = workers.get_mut(&occupant.worker) {
                worker.occupants.push(occupant);
            }
        }
        Self(workers.into_values().collect())
    }

    pub(in crate::cli) fn could_run(&self, class: &Class) -> bool {
        self.0.iter().any(|worker| worker.entry.load.is_some() && worker.could_run(class))
    }

    /// Whether tasks of `class` wait only for their files, or for their turn.
    pub(in crate::cli) fn have_room_for(&self, class: &Class) -> bool {
        matches!(situation(class, &self.0, &BTreeMap::new()), Situation::Turn)
    }
}

impl BusyWorker<'_> {
    fn could_run(&self, class: &Class) -> bool {
        let has_time = class
            .attempt
            .timeout
            .zip(self.entry.time_left)
            .is_none_or(|(limit, left)| limit <= left);
        has_time
            && class.placement.needs.as_ref().is_none_or(|needs| self.entry.profile.meets(needs))
    }

    fn free_slots(&self) -> u32 {
        self.entry.load.map_or(0, |load| self.entry.profile.slots.saturating_sub(load.running))
    }

    /// The first of the needs of which too little is free.
    fn lacks<'a>(&self, needs: &'a Needs) -> Option<&'a Need> {
        needs.resources.iter().find(|need| {
            let in_use = self.place_of(&need.name).and_then(|place| self.entry.in_use.get(place));
            let in_use = in_use.copied().unwrap_or(Amount::ZERO);
            in_use.0.saturating_add(need.amount.0) > self.entry.profile.total_of(&need.name).0
        })
    }

    fn users_of(&self, resource: &str) -> impl Iterator<Item = &Occupant> {
        let bit = self.place_of(resource).map_or(0, |place| 1 << place);
        self.occupants
            .iter()
            .copied()
            .filter(move |occupant| occupant.occupancy.resources & bit != 0)
    }

    fn place_of(&self, resource: &str) -> Option<usize> {
        self.entry.profile.resources.iter().position(|own| own.name == resource)
    }
}
