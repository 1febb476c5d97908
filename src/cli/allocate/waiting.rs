//! What a look at the fleet shows an allocator.

use std::collections::BTreeMap;

use spadger_allocate::{Demand, FleetWorker, Queue, Queues};
use spadger_core::{NodeId, Time};
use spadger_wire::{Class, Progress, WorkerEntry};

use crate::cli::jobs::BusyWorkers;
use crate::cli::observer::Observation;

/// A client that has answered, as all the schedulers know it.
struct Client<'a> {
    progress: &'a Progress,
    /// The class of some of its tasks that wait at a scheduler.
    queued: Option<&'a Class>,
}

/// The tasks that no worker could run, and those that will wait long for busy ones.
pub(super) fn demands(view: &Observation, queues: &mut Queues, now: Time) -> Vec<Demand> {
    let (clients, workers) = (clients(view), BusyWorkers::of(view));
    let mut running = BTreeMap::<_, u64>::new();
    for occupant in view.occupants() {
        *running.entry(occupant.client).or_default() += u64::from(occupant.occupancy.tasks);
    }
    let queue = |id, progress: &Progress| {
        let elsewhere = progress.stranded + running.get(&Some(id)).unwrap_or(&0);
        let waiting = progress.unfinished.saturating_sub(elsewhere);
        Queue { waiting, ended: progress.succeeded + progress.failed }
    };
    queues.note(now, clients.iter().map(|(&id, client)| (id, queue(id, client.progress))));

    let mut demands = Vec::new();
    for (&id, Client { progress, queued }) in &clients {
        // A worker that has just joined is about to get these.
        let stranded = progress.awaiting.iter().filter(|(class, _)| !workers.could_run(class));
        demands
            .extend(stranded.map(|(class, tasks)| Demand { class: class.clone(), tasks: *tasks }));
        if let Some(class) =
            queued.filter(|class| queues.will_last(id) && !workers.have_room_for(class))
        {
            demands.push(Demand { class: class.clone(), tasks: queue(id, progress).waiting });
        }
    }
    demands
}

/// A class of each client that has tasks for which no worker is there or promised.
pub(super) fn unawaited(view: &Observation) -> impl Iterator<Item = &Class> {
    let progress = clients(view).into_values().map(|client| client.progress);
    progress.filter(|it| it.stranded > 0 && it.awaiting.is_empty()).map(|it| &it.class)
}

pub(super) fn workers(view: &Observation) -> Vec<FleetWorker> {
    let describe = |entry: &WorkerEntry| FleetWorker {
        id: entry.id,
        profile: entry.profile.clone(),
        time_left: entry.time_left,
        is_idle: !entry.leaving && entry.load.is_some_and(|load| load.running == 0),
    };
    view.workers().into_values().map(|entries| describe(entries[0])).collect()
}

/// One that is away or silent starts no task, and so needs no worker.
fn clients(view: &Observation) -> BTreeMap<NodeId, Client<'_>> {
    let entries = || view.censuses().flat_map(|(_, census)| &census.listed);
    let answers = entries().filter_map(|entry| Some((entry.id, entry.progress.as_ref()?)));
    let mut clients: BTreeMap<_, _> =
        answers.map(|(id, progress)| (id, Client { progress, queued: None })).collect();
    for entry in entries().filter(|entry| entry.waiting_class.is_some()) {
        clients.entry(entry.id).and_modify(|client| client.queued = entry.waiting_class.as_ref());
    }
    clients
}
