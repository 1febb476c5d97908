//! Random fleets, and the jobs and faults that each meets.

use std::ops::Range;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use spadger_client::Terms;
use spadger_core::{Rng, Span};
use spadger_sim::Latency;
use spadger_wire::{
    AttemptTerms, BlobKind, Class, NamedBlob, Needs, Order, PlacementTerms, Policy, Work,
};

use crate::blobs::{BLOBS, blob};
use crate::graphs::{Vertex, random_graph};
use crate::rig::{Flaw, Joining, Layout, Rig, terms};

/// The longest outage or pause that is promised to lose nothing.
pub(crate) const LONGEST_OUTAGE: Span = Span::secs(20);

/// What may go wrong in a trial. Under the first two, no task may be lost or retried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Weather {
    /// Schedulers crash, pause, drain, move and lose their clients. Clients pause.
    Schedulers,
    /// Schedulers and workers get SIGTERM.
    Drains,
    /// Any node pauses and any link is cut, for up to the longest outage. No task may be lost.
    Outages,
    /// Behind a long queue, a scheduler dies with a worker, or the client outstays the grace period.
    DeadHost,
    /// A client sleeps past the grace period. It may lose only the slots that other work needs.
    Away,
    /// Behind long tasks, workers join, restart and pause. No task may wait beside one with room.
    Churn,
    /// Jobs go oldest first through one scheduler, and their clients pause. Each must keep its place.
    Queue,
    /// One worker fails every task, or can start none. That may cost a task one attempt, or none.
    Sickness,
    /// All of that, for every kind of node, with partitions and poisonous tasks.
    Anything,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Start(u32),
    Crash(u32),
    Move(u32),
    Drain(u32),
    Pause(u32),
    Resume(u32),
    Cut(u32, u32),
    Heal(u32, u32),
    /// The work channel from one host to another takes this much longer.
    Backlog(u32, u32, Span),
    Submit {
        client: u32,
        terms: Terms,
        works: Vec<Work>,
        poisonous: bool,
    },
    SubmitGraph {
        client: u32,
        terms: Terms,
        graph: Vec<(Vertex, Work)>,
    },
    Cancel,
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

/// Anywhere from a microsecond to `most`, evenly on a logarithmic scale.
fn some_time(rng: &mut Rng, most: Span) -> Span {
    Span(rng.random_range(1e3f64.ln()..(most.0 as f64).ln()).exp() as u64)
}

pub(crate) fn layout(rng: &mut Rng, weather: Weather, flaw: Flaw, seed: u64) -> Layout {
    let round_trip = Span::micros(pick(rng, &[50, 1_000, 1_000, 30_000]));
    let hurried = weather == Weather::Anything && rng.random_bool(0.5);
    // Small fleets meet more races for their cost.
    let is_large = rng.random_bool(0.03) && weather != Weather::DeadHost;
    let (most_workers, most_clients) = if is_large { (50, 8) } else { (5, 2) };
    let cells = if weather == Weather::Queue { 1 } else { pick(rng, &[1, 1, 1, 2, 2, 3, 5]) };
    let each = if weather == Weather::Queue {
        1
    } else {
        rng.random_range(1..=if cells == 1 { 3 } else { 2 })
    };
    Layout {
        cells,
        are_homes_given: rng.random_bool(0.3),
        schedulers: cells * each,
        workers: rng.random_range(1..=most_workers + cells - 1)
            + u32::from(weather == Weather::Sickness),
        clients: rng.random_range(1..=most_clients)
            + u32::from(matches!(weather, Weather::Queue | Weather::Away)),
        slots: pick(
            rng,
            match weather {
                Weather::DeadHost | Weather::Queue => &[1, 2],
                _ => &[1, 2, 4, 32],
            },
        ),
        latency: Latency { round_trip, jitter: round_trip * pick(rng, &[0, 1]) / 2 },
        grace: Span::secs(if hurried { 1 } else { 60 }),
        keep_for: Span::secs(match weather {
            Weather::Away => 3600,
            _ if hurried => pick(rng, &[1, 5, 30]),
            _ => pick(rng, &[60, 120]),
        }),
        joining: pick(rng, &[Joining::ByName, Joining::EveryAddress, Joining::FirstAddress]),
        one_key: rng.random() || weather == Weather::Queue,
        flaw,
        seed,
    }
}

fn job(rng: &mut Rng, rig: &Rig, weather: Weather, longest: Span) -> Step {
    let policy = if rng.random_bool(0.6) { Policy::Adaptive } else { pick(rng, &Policy::ALL) };
    let order = if rng.random_bool(0.1) { Order::Oldest } else { Order::LeastServed };
    let timeout = rng.random_bool(0.1).then(|| some_time(rng, longest));
    let mut terms = Terms {
        class: Class {
            placement: PlacementTerms { policy, order, ..PlacementTerms::default() },
            attempt: AttemptTerms { prefetch: true, timeout, ..AttemptTerms::default() },
            ..Class::default()
        },
        retries: pick(rng, &[0, 1, 3]),
        patience: Span::FOREVER,
    };
    if rng.random_bool(0.5) {
        share(rng, rig, &mut terms);
    }
    let width = pick(rng, &[1, 1, 3, 10, 30]);
    let works =
        (0..width)
            .map(|_| {
                if rng.random_bool(0.3) { Work::Noop } else { Work::Sleep(some_time(rng, longest)) }
            })
            .collect();
    let poisonous = weather == Weather::Anything && rng.random_bool(0.01);
    Step::Submit { client: rng.random_range(rig.clients()), terms, works, poisonous }
}

/// Gives a job a priority, and at times constraints, preferences or several slots for each task.
pub(crate) fn share(rng: &mut Rng, rig: &Rig, terms: &mut Terms) {
    let labels = |rng: &mut Rng, share: f64| {
        let worker = rig.profile(rng.random_range(rig.workers()));
        worker
            .all_labels()
            .filter(|_| rng.random_bool(share))
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    };
    let mut needs = Needs {
        labels: labels(rng, 0.2),
        slots: pick(rng, &[1, 1, 1, 2, 4]).min(rig.layout.slots),
        preferred: labels(rng, 0.3),
        prefer_wait: some_time(rng, Span::millis(100)),
        ..Needs::default()
    };
    if rng.random_bool(0.05) {
        needs.labels.push(("zone".into(), "nowhere".into()));
        terms.patience = some_time(rng, Span::secs(2));
    }
    terms.class.placement.needs = needs.shared();
    (terms.class.placement.priority, terms.class.attempt.preemptible) =
        (rng.random_range(-1..=1), rng.random());
}

/// Has a job's tasks need some memory, GPUs or both, if any worker would then do.
pub(crate) fn add_resources(rng: &mut Rng, rig: &Rig, class: &mut Class) {
    let mut needs = class.placement.needs.as_deref().cloned().unwrap_or_default();
    for choices in [
        &["mem=1B", "mem=3B", "mem=4B", "mem=5B", "mem=7B", "mem=8B"][..],
        &["gpus=0.25", "gpus=1", "gpus=1.5"],
    ] {
        if rng.random() {
            needs.resources.push(pick(rng, choices).parse().unwrap());
        }
    }
    if rig.workers().any(|host| rig.profile(host).meets(&needs)) {
        class.placement.needs = needs.shared();
    }
}

/// Has a job's tasks need a blob or two of their client's.
pub(crate) fn add_data(rng: &mut Rng, rig: &Rig, client: u32, class: &mut Class) {
    let mut data = rig.no_data(client);
    for _ in 0..rng.random_range(1..=2) {
        let id = blob(rng.random_range(0..BLOBS));
        data.blobs.push(NamedBlob { name: Default::default(), id, kind: BlobKind::Bundle });
    }
    class.data = Some(data.into());
}

/// One fault, as the steps that begin it and those that end it.
fn fault(rng: &mut Rng, rig: &Rig, weather: Weather) -> (Vec<Step>, Vec<Step>) {
    let (scheduler, client) = (rng.random_range(rig.schedulers()), rng.random_range(rig.clients()));
    let (host, other) = match weather {
        Weather::Schedulers => (scheduler, client),
        Weather::Drains => (rng.random_range(0..rig.workers().end), client),
        _ => (rng.random_range(rig.hosts()), rng.random_range(rig.hosts())),
    };
    let cuts = |pairs: Vec<(u32, u32)>| {
        pairs.into_iter().map(|(from, to)| (Step::Cut(from, to), Step::Heal(from, to))).unzip()
    };
    if rig.layout.cells > 1 && weather != Weather::Drains && rng.random_bool(0.3) {
        let is_inside = |host: &u32| rig.cell_of(*host) == rig.cell_of(scheduler);
        let crash = |hosts: Range<u32>| {
            hosts.filter(is_inside).map(|host| (Step::Crash(host), Step::Start(host))).unzip()
        };
        let crosses = |(from, to): &(u32, u32)| is_inside(from) != is_inside(to);
        let pairs = rig.hosts().flat_map(|from| rig.hosts().map(move |to| (from, to)));
        let partition = cuts(pairs.filter(crosses).collect());
        return match (weather, rng.random_range(0..3)) {
            (Weather::Schedulers, _) | (Weather::Anything, 0) => crash(rig.schedulers()),
            (Weather::Anything, 1) => crash(0..rig.workers().end),
            _ => partition,
        };
    }
    let kind = match weather {
        Weather::Drains => 0,
        Weather::Outages => rng.random_range(4..12),
        Weather::Anything => rng.random_range(0..12),
        _ => rng.random_range(0..11),
    };
    match kind {
        0 => (vec![Step::Drain(host)], vec![Step::Start(host)]),
        1 if matches!(rig.layout.joining, Joining::ByName) => {
            (vec![Step::Move(scheduler)], vec![Step::Start(scheduler)])
        }
        1..=3 => (vec![Step::Crash(host)], vec![Step::Start(host)]),
        4 | 5 => (vec![Step::Pause(host)], vec![Step::Resume(host)]),
        6 => cuts(vec![pick(rng, &[(scheduler, other), (other, scheduler)])]),
        7 => cuts(vec![(scheduler, other), (other, scheduler)]),
        8 if weather != Weather::Schedulers => {
            cuts(rig.hosts().flat_map(|peer| [(host, peer), (peer, host)]).collect())
        }
        11 => cuts(rig.hosts().flat_map(|from| rig.hosts().map(move |to| (from, to))).collect()),
        10 => {
            let peer = rng.random_range(rig.hosts());
            let (from, to) = pick(rng, &[(scheduler, peer), (peer, scheduler)]);
            let delay = some_time(rng, Span::secs(1));
            (vec![Step::Backlog(from, to, delay)], vec![Step::Backlog(from, to, Span::ZERO)])
        }
        _ => (vec![Step::Pause(client)], vec![Step::Resume(client)]),
    }
}

/// Everything that happens in a trial, in order.
pub(crate) fn script(rng: &mut Rng, rig: &Rig, weather: Weather) -> Vec<(Span, Step)> {
    let (length, longest_task) =
        (Span::millis(pick(rng, &[100, 2_000])), Span::micros(pick(rng, &[5, 5_000, 500_000])));
    let mut hosts: Vec<_> = rig.hosts().collect();
    hosts.shuffle(rng);
    let mut steps: Vec<_> =
        hosts.into_iter().map(|host| (some_time(rng, length), Step::Start(host))).collect();

    let moment = |rng: &mut Rng| length + Span(rng.random_range(0..length.0));
    let mut moments: Vec<_> = (0..rng.random_range(5..40)).map(|_| moment(rng)).collect();
    steps.extend(moments.iter().map(|&at| (at, job(rng, rig, weather, longest_task))));
    for _ in 0..rng.random_range(0..6) {
        steps.push((pick(rng, &moments) + some_time(rng, length), Step::Cancel));
    }
    let mut first_outage = None;
    // Faults cluster around jobs and each other, where the races are.
    for _ in 0..rng.random_range(1..8) {
        let at = pick(rng, &moments) + some_time(rng, Span::millis(200));
        let at = at.max(first_outage.unwrap_or_default());
        let (begin, end) = fault(rng, rig, weather);
        let until = if weather == Weather::Outages {
            // Outages that overlap are one longer outage.
            let first = *first_outage.get_or_insert(at);
            let any_length = Span(rng.random_range(0..=LONGEST_OUTAGE.0));
            let length = pick(rng, &[any_length, any_length / 10, LONGEST_OUTAGE]);
            (at + length).min(first + LONGEST_OUTAGE)
        } else {
            let mut typical = Span::millis(pick(rng, &[1, 50, 100, 700, 3_000, 7_000]));
            let is_in_later_cell = |step: &Step| matches!(step, Step::Crash(host) if rig.cell_of(*host) != rig.cell_of(0));
            if begin.iter().all(is_in_later_cell) && rng.random_bool(0.3) {
                // Long enough for workers to move, and for a cell to be struck off the directory.
                // The first cell stays, or clients would give up on the fleet.
                typical = Span::secs(pick(rng, &[20, 80]));
            } else if rig.layout.cells > 1
                && weather == Weather::Schedulers
                && matches!(begin[0], Step::Cut(..))
            {
                // A client takes a cell that it cannot reach for 10 s for dead, and spends retries.
                typical = typical.min(Span::secs(3));
            }
            at + typical.scale(rng.random_range(0.5..1.5))
        };
        steps.extend(
            begin
                .into_iter()
                .map(|step| (at, step))
                .chain(end.into_iter().map(|step| (until, step))),
        );
        steps.push((at + some_time(rng, Span::millis(50)), job(rng, rig, weather, longest_task)));
        moments.push(at);
    }
    if rig.layout.flaw == Flaw::None && rng.random() {
        for (_, step) in &mut steps {
            if let Step::Submit { client, terms, .. } = step
                && rng.random()
            {
                add_data(rng, rig, *client, &mut terms.class);
            }
        }
    }
    if rig.layout.flaw == Flaw::None && rng.random() {
        for (_, step) in &mut steps {
            if let Step::Submit { terms, .. } = step {
                add_resources(rng, rig, &mut terms.class);
            }
        }
    }
    if rig.layout.flaw == Flaw::None && rng.random() {
        for _ in 0..rng.random_range(1..4) {
            // Most are under way when a fault comes.
            let at = pick(rng, &moments[moments.len() - 2..]);
            let at = Span(at.0.saturating_sub(some_time(rng, longest_task * 10).0)).max(length);
            let terms = Terms { patience: Span::FOREVER, ..terms(pick(rng, &[0, 1, 3])) };
            let graph = random_graph(rng).into_iter();
            let graph = graph.map(|it| (it, Work::Sleep(some_time(rng, longest_task)))).collect();
            steps.push((
                at,
                Step::SubmitGraph { client: rng.random_range(rig.clients()), terms, graph },
            ));
        }
    }
    steps.sort_by_key(|&(at, _)| at);
    steps
}

/// One job that is far wider than the fleet, and one blow in the middle of it.
pub(crate) fn dead_host_script(rng: &mut Rng, rig: &Rig) -> Vec<(Span, Step)> {
    let mut steps: Vec<_> = rig.hosts().map(|host| (Span::ZERO, Step::Start(host))).collect();
    let client = rig.clients().start;
    let length = (rig.layout.latency.round_trip * 20).max(Span::millis(20));
    let works = (0..300).map(|_| Work::Sleep(length.scale(rng.random_range(0.5..1.5)))).collect();
    let terms = Terms { patience: Span::FOREVER, ..terms(0) };
    let submitted = Span::secs(10);
    steps.push((submitted, Step::Submit { client, terms, works, poisonous: false }));

    let at = submitted - length + Span(rng.random_range(0..length.0 * 10));
    if rng.random_bool(0.2) {
        steps.extend([(at, Step::Pause(client)), (at + Span::secs(80), Step::Resume(client))]);
    } else {
        let schedulers = rig.schedulers().filter(|_| rng.random_bool(0.7)).collect::<Vec<_>>();
        for host in schedulers.into_iter().chain([rng.random_range(rig.workers())]) {
            let at = at + some_time(rng, Span::millis(600));
            steps.extend([(at, Step::Crash(host)), (at + Span::secs(2), Step::Start(host))]);
        }
    }
    steps.sort_by_key(|&(at, _)| at);
    steps
}

/// Jobs of long tasks, on workers that come late, restart and pause.
pub(crate) fn churn_script(rng: &mut Rng, rig: &Rig) -> Vec<(Span, Step)> {
    let within = |rng: &mut Rng, seconds| Span(rng.random_range(0..Span::secs(seconds).0));
    let mut steps = Vec::new();
    for host in rig.hosts() {
        let is_worker = rig.workers().contains(&host);
        let joins = if is_worker && rng.random() { within(rng, 15) } else { Span::ZERO };
        steps.push((joins, Step::Start(host)));
        if is_worker && rng.random_bool(0.3) {
            let (begin, end) = if rng.random() {
                (Step::Drain(host), Step::Start(host))
            } else {
                (Step::Pause(host), Step::Resume(host))
            };
            let at = joins + within(rng, 10);
            steps.extend([(at, begin), (at + within(rng, 8), end)]);
        }
    }
    for _ in 0..rng.random_range(1..6) {
        let client = rng.random_range(rig.clients());
        let mut terms = Terms { patience: Span::FOREVER, ..terms(pick(rng, &[0, 1])) };
        terms.class.placement.order =
            pick(rng, &[Order::LeastServed, Order::LeastServed, Order::Oldest]);
        if rng.random_bool(0.3) {
            share(rng, rig, &mut terms);
        }
        if rng.random_bool(0.4) {
            add_resources(rng, rig, &mut terms.class);
        }
        if rng.random_bool(0.3) {
            add_data(rng, rig, client, &mut terms.class);
            terms.class.data.take_if(|data| data.ids().any(|id| id == blob(BLOBS - 1)));
        }
        let longest = pick(rng, &[1, 10]);
        let works =
            (0..pick(rng, &[1, 3, 12])).map(|_| Work::Sleep(within(rng, longest))).collect();
        steps.push((within(rng, 10), Step::Submit { client, terms, works, poisonous: false }));
    }
    steps.sort_by_key(|&(at, _)| at);
    steps
}

/// A job from each client in turn, all oldest first, and pauses of those clients.
pub(crate) fn queue_script(rng: &mut Rng, rig: &Rig) -> Vec<(Span, Step)> {
    let mut steps: Vec<_> = rig.hosts().map(|host| (Span::ZERO, Step::Start(host))).collect();
    let mut terms = Terms { patience: Span::FOREVER, ..terms(pick(rng, &[0, 1])) };
    terms.class.placement.order = Order::Oldest;
    let width = 12 * (rig.layout.workers * rig.layout.slots).min(10);
    for (second, client) in (2..).zip(rig.clients()) {
        let works =
            (0..width).map(|_| Work::Sleep(Span::millis(rng.random_range(500..1000)))).collect();
        let submitted = Span::secs(second);
        steps.push((
            submitted,
            Step::Submit { client, terms: terms.clone(), works, poisonous: false },
        ));
        let at = submitted + Span::millis(rng.random_range(100..4000));
        let until = at + Span::millis(pick(rng, &[20, 700, 2000]));
        steps.extend([(at, Step::Pause(client)), (until, Step::Resume(client))]);
    }
    steps.sort_by_key(|&(at, _)| at);
    steps
}

/// Jobs that any worker can run, on a fleet that has settled, and pauses of their clients.
pub(crate) fn sickness_script(rng: &mut Rng, rig: &Rig) -> Vec<(Span, Step)> {
    let mut steps: Vec<_> = rig.hosts().map(|host| (Span::ZERO, Step::Start(host))).collect();
    for _ in 0..rng.random_range(1..10) {
        let (client, at) =
            (rng.random_range(rig.clients()), Span::secs(5) + some_time(rng, Span::secs(10)));
        let terms = Terms { patience: Span::FOREVER, ..terms(pick(rng, &[0, 1, 3])) };
        let works = (0..pick(rng, &[1, 3, 30]))
            .map(|_| Work::Sleep(some_time(rng, Span::secs(1))))
            .collect();
        steps.push((at, Step::Submit { client, terms, works, poisonous: false }));
        if rng.random_bool(0.1) {
            let at = at + some_time(rng, Span::secs(1));
            steps.extend([
                (at, Step::Pause(client)),
                (at + some_time(rng, Span::secs(2)), Step::Resume(client)),
            ]);
        }
    }
    steps.sort_by_key(|&(at, _)| at);
    steps
}
