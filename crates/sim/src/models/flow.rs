//! One scheduler that places all the waiting tasks at once, by a minimum-cost flow.
//!
//! Each task sends one unit to the sink, by the cheapest of three ways that all of them can share:
//!
//! ```text
//! task ──nothing──────────────────────────────▶ a preferred worker ──its free slots──▶ sink
//!      ──its `prefer_wait`──▶ its stream ──────▶ any worker that may run it
//!      ──how long it has waited, and its priority────────────────────────────────────▶ sink
//! ```
//!
//! The last way leaves it waiting. A round works on the fleet as it was when that began, and the next
//! begins when it ends.

use std::collections::{BTreeMap, VecDeque};

use spadger_core::{Span, Time, earliest};
use spadger_wire::Priority;

use super::Tuning;
use super::min_cost_flow::Network;
use super::world::{Architecture, ModelTask, ModelWorld};

/// What one step of priority is worth. It is longer than any wait.
const PRIORITY_STEP: Span = Span::secs(1 << 20);
/// A round looks at each stream's oldest tasks: as many as there are free slots, which is all that could
/// be placed, and this many more of those that have preferences.
const LOOK_FURTHER: usize = 1024;

pub(super) struct Flow {
    solver_time: Span,
    /// By stream, each with when it came.
    waiting: Vec<VecDeque<(Time, ModelTask)>>,
    /// Each worker's slots that no task has been given.
    free: Vec<u32>,
    is_solving: bool,
    /// Whether a task has come or ended since the last round began.
    has_news: bool,
    wake_at: Option<Time>,
}

pub(super) enum FlowEvent {
    Solved,
    /// A task has waited long enough to do without its preference.
    Wake,
}

/// Tasks that are alike to the solver.
#[derive(Clone, Debug)]
struct Group {
    stream: usize,
    count: u32,
    preferred: Vec<usize>,
    /// What each costs at any other worker, and if it is left waiting.
    elsewhere: i64,
    waiting: i64,
}

impl Architecture for Flow {
    type Event = FlowEvent;

    fn new(world: &ModelWorld<'_, FlowEvent>, Tuning { solver_time, .. }: Tuning) -> Self {
        let waiting = vec![VecDeque::new(); world.plans.len()];
        Self {
            solver_time,
            waiting,
            free: world.free().into(),
            is_solving: false,
            has_news: false,
            wake_at: None,
        }
    }

    fn submit(&mut self, world: &mut ModelWorld<'_, FlowEvent>, job: Vec<ModelTask>) {
        self.waiting[job[0].stream].extend(job.into_iter().map(|task| (world.now, task)));
        self.note_news(world);
    }

    fn reported(&mut self, world: &mut ModelWorld<'_, FlowEvent>, worker: usize, _: ModelTask) {
        self.free[worker] += 1;
        self.note_news(world);
    }

    fn handle(&mut self, world: &mut ModelWorld<'_, FlowEvent>, event: FlowEvent) {
        match event {
            FlowEvent::Solved if std::mem::take(&mut self.has_news) => self.solve(world),
            FlowEvent::Solved => self.is_solving = false,
            FlowEvent::Wake => {
                self.wake_at.take_if(|at| *at <= world.now);
                self.note_news(world);
            }
        }
    }
}

impl Flow {
    /// An idle solver begins once all that happens at this instant has.
    fn note_news(&mut self, world: &mut ModelWorld<'_, FlowEvent>) {
        self.has_news = true;
        if !std::mem::replace(&mut self.is_solving, true) {
            world.schedule(world.now, FlowEvent::Solved);
        }
    }

    fn solve(&mut self, world: &mut ModelWorld<'_, FlowEvent>) {
        let tasks: usize = self.waiting.iter().map(VecDeque::len).sum();
        let free: usize = self.free.iter().map(|&slots| slots as usize).sum();
        if tasks == 0 || free == 0 {
            return self.is_solving = false;
        }
        let groups = self.groups(world, free);
        let at = world.decide(0, self.solver_time * (tasks + self.free.len()) as u64);
        world.schedule(at, FlowEvent::Solved);

        let (mut left, mut wake_at) = (vec![Vec::new(); self.waiting.len()], None);
        for (group, workers) in groups.iter().zip(place(&groups, &world.eligible, &self.free)) {
            let mut workers = workers.into_iter();
            for (since, task) in self.waiting[group.stream].drain(..group.count as usize) {
                if let Some(worker) = workers.next() {
                    self.free[worker] -= 1;
                    world.launch(at, worker, task);
                } else {
                    left[group.stream].push((since, task));
                    let gives_up_at =
                        since + world.preference(task).map_or(Span::ZERO, |(_, wait)| wait);
                    wake_at = earliest(wake_at, Some(gives_up_at).filter(|&it| it > world.now));
                }
            }
        }
        for (waiting, left) in self.waiting.iter_mut().zip(left) {
            left.into_iter().rev().for_each(|task| waiting.push_front(task));
        }
        if let Some(at) = wake_at.filter(|&at| self.wake_at.is_none_or(|set| at < set)) {
            self.wake_at = Some(at);
            world.schedule(at, FlowEvent::Wake);
        }
    }

    /// Each stream's oldest tasks, in order.
    fn groups(&self, world: &ModelWorld<'_, FlowEvent>, free: usize) -> Vec<Group> {
        let mut groups = Vec::<Group>::new();
        for (stream, waiting) in self.waiting.iter().enumerate() {
            let priority = world.plans[stream].terms.class.placement.priority;
            let worth = PRIORITY_STEP * u64::from(priority.abs_diff(Priority::MIN));
            let prefers =
                waiting.front().is_some_and(|&(_, task)| world.preference(task).is_some());
            let mut last_job = None;
            for &(since, task) in waiting.iter().take(free + if prefers { LOOK_FURTHER } else { 0 })
            {
                if last_job.replace(task.job) != Some(task.job) {
                    let (preferred, wait) = world.preference(task).unwrap_or_default();
                    // Its priority must not make it give up on its preference sooner.
                    let elsewhere =
                        if wait > world.now - since { worth + wait + Span(1) } else { wait };
                    let waiting = worth + (world.now - since) + Span(1);
                    let [elsewhere, waiting] = [elsewhere, waiting].map(|cost| cost.0 as i64);
                    groups.push(Group {
                        stream,
                        count: 0,
                        preferred: preferred.into(),
                        elsewhere,
                        waiting,
                    });
                }
                groups.last_mut().expect("it has a group").count += 1;
            }
        }
        groups
    }
}

/// The workers of each group's tasks, as far as they are placed. `eligible` has each stream's workers.
fn place(groups: &[Group], eligible: &[Vec<usize>], free: &[u32]) -> Vec<Vec<usize>> {
    let mut network = Network::new();
    // Workers that no task tells apart share a node, which keeps the network small.
    let mut is_preferred = vec![false; free.len()];
    groups
        .iter()
        .flat_map(|group| &group.preferred)
        .for_each(|&worker| is_preferred[worker] = true);
    let mut alike = BTreeMap::<(Option<usize>, Vec<usize>), Vec<usize>>::new();
    for worker in (0..free.len()).filter(|&worker| free[worker] > 0) {
        let streams = (0..eligible.len()).filter(|&it| eligible[it].binary_search(&worker).is_ok());
        alike
            .entry((is_preferred[worker].then_some(worker), streams.collect()))
            .or_default()
            .push(worker);
    }
    let streams: Vec<_> = eligible.iter().map(|_| network.add_node()).collect();
    let (mut by_stream, mut own_nodes, mut slots) =
        (vec![Vec::new(); streams.len()], BTreeMap::new(), Vec::new());
    for (pool, ((only, its_streams), workers)) in alike.into_iter().enumerate() {
        let (node, room) = (network.add_node(), workers.iter().map(|&it| free[it]).sum());
        network.add_arc(node, Network::SINK, room, 0);
        for stream in its_streams {
            by_stream[stream].push((pool, network.add_arc(streams[stream], node, room, 0)));
        }
        own_nodes.extend(only.map(|worker| (worker, (pool, node))));
        slots.push(workers.into_iter().flat_map(|it| std::iter::repeat_n(it, free[it] as usize)));
    }

    let mut ways = Vec::new();
    for &Group { stream, count, ref preferred, elsewhere, waiting } in groups {
        let node = network.add_node();
        network.add_arc(node, Network::SINK, count, waiting);
        let anywhere = network.add_arc(node, streams[stream], count, elsewhere);
        let own = preferred.iter().filter_map(|worker| own_nodes.get(worker));
        let own: Vec<_> =
            own.map(|&(pool, to)| (pool, network.add_arc(node, to, count, 0))).collect();
        ways.push((node, anywhere, own));
    }
    ways.iter().zip(groups).for_each(|(&(node, ..), group)| network.send(node, group.count));

    let units =
        |&(pool, arc): &(usize, usize)| std::iter::repeat_n(pool, network.flow(arc) as usize);
    let mut by_stream: Vec<_> = by_stream.iter().map(|arcs| arcs.iter().flat_map(units)).collect();
    let mut placed = Vec::new();
    for ((_, anywhere, own), group) in ways.iter().zip(groups) {
        let others = by_stream[group.stream].by_ref().take(network.flow(*anywhere) as usize);
        let pools = own.iter().flat_map(units).chain(others);
        placed.push(pools.map(|pool| slots[pool].next().expect("it has room")).collect());
    }
    placed
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use spadger_core::seeded;

    use super::*;

    fn cost_at(group: &Group, worker: usize) -> i64 {
        if group.preferred.contains(&worker) { 0 } else { group.elsewhere }
    }

    /// Tries every way to place `tasks`.
    fn least_cost(tasks: &[&Group], eligible: &[Vec<usize>], free: &mut [u32]) -> i64 {
        let Some((task, rest)) = tasks.split_first() else { return 0 };
        let mut least = task.waiting + least_cost(rest, eligible, free);
        for &worker in &eligible[task.stream] {
            if free[worker] > 0 {
                free[worker] -= 1;
                least = least.min(cost_at(task, worker) + least_cost(rest, eligible, free));
                free[worker] += 1;
            }
        }
        least
    }

    #[test]
    fn a_round_costs_as_little_as_brute_force_finds() {
        for seed in 0..2000 {
            let rng = &mut seeded(seed, 0);
            let mut free: Vec<u32> = (0..4).map(|_| rng.random_range(0..3)).collect();
            let eligible: Vec<Vec<usize>> =
                (0..2).map(|_| (0..4).filter(|_| rng.random_bool(0.7)).collect()).collect();
            let group = |_| {
                let stream = rng.random_range(0..2);
                let preferred =
                    eligible[stream].iter().copied().filter(|_| rng.random_bool(0.3)).collect();
                let (count, elsewhere, waiting) =
                    (rng.random_range(1..3), rng.random_range(0..10), rng.random_range(1..20));
                Group { stream, count, preferred, elsewhere, waiting }
            };
            let groups: Vec<_> = (0..4).map(group).collect();
            let tasks: Vec<_> =
                groups.iter().flat_map(|it| std::iter::repeat_n(it, it.count as usize)).collect();
            let least = least_cost(&tasks, &eligible, &mut free);

            let mut cost = 0;
            for (group, workers) in groups.iter().zip(place(&groups, &eligible, &free.clone())) {
                cost += group.waiting * (i64::from(group.count) - workers.len() as i64);
                for worker in workers {
                    assert!(eligible[group.stream].contains(&worker), "seed {seed}");
                    free[worker] = free[worker].checked_sub(1).unwrap();
                    cost += cost_at(group, worker);
                }
            }
            assert_eq!(cost, least, "seed {seed}");
        }
    }
}
