//! One run on a fleet that is ready: start the generators, watch them, and gather the figures.

use std::collections::BTreeMap;
use std::time::Duration;

use spadger_core::{NodeId, Span, Time, count};
use spadger_loadgen::{Fault, Measurement, Plan, RunProgress};
use spadger_net::LoopTime;
use spadger_os::{clock, cores};
use spadger_report::figures::{rate, time};
use spadger_report::{Cpu, Observations};
use spadger_wire::Traffic;

use super::fleet::{BenchFleet, GeneratorNode};
use super::ticks::Ticks;
use crate::Monitor;
use crate::error::Result;
use crate::monitor::unless_interrupted;

/// How often a generator is asked whether the schedulers have sent their counts.
const POLL: Duration = Duration::from_millis(5);
/// How often the generators are looked at. Each look costs them a turn.
const LOOK_EVERY: Span = Span::millis(50);
/// The notice that generators get, so that all start at the same instant.
const NOTICE: Span = Span::millis(10);
/// How long outcomes are awaited after Ctrl-C.
const INTERRUPTED_DRAIN: Span = Span::millis(500);

pub(super) struct Measured {
    /// One for each stream.
    pub(super) measurements: Vec<Measurement>,
    pub(super) seen: Observations,
}

pub(super) async fn measure(
    fleet: &mut BenchFleet,
    plans: &[Plan],
    faults: impl Iterator<Item = Fault>,
    monitor: &mut impl Monitor,
    title: &str,
) -> Result<Measured> {
    let traffic_before = traffic(fleet).await;
    let origin = start(fleet, plans).await;
    let plan = &plans[0];
    let window = origin + plan.warmup..origin + plan.warmup + plan.duration;
    let mut seen = Observations {
        began: Some(spadger_os::clock::date() + (window.start - clock::now())),
        workers: fleet.workforce.workers.clone(),
        capacity: fleet.workforce.capacity,
        has_speeds: fleet.workforce.has_speeds,
        cores: fleet.cores(),
        ..Observations::default()
    };
    let mut injector = FaultInjector { origin, faults: faults.peekable(), down: None };
    let mut cpu_before = None;
    // When progress was last shown, and how many tasks had ended by then.
    let mut shown = (origin, 0);

    loop {
        let wait = (injector.next_step() - clock::now()).min(LOOK_EVERY);
        if unless_interrupted(monitor, tokio::time::sleep(wait.into())).await.is_none() {
            seen.interrupted = true;
            for GeneratorNode { client, .. } in &fleet.generators {
                client
                    .call(|node, now| node.machine().source().interrupt(now, INTERRUPTED_DRAIN))
                    .await;
            }
        }
        injector.step(fleet, &mut seen).await?;

        let progress = progress(fleet).await?;
        let now = clock::now();
        match &cpu_before {
            None if now >= window.start => cpu_before = Some(CpuReading::take(fleet).await),
            Some(before)
                if seen.cpu.is_none()
                    && (now + LOOK_EVERY >= window.end
                        || seen.interrupted
                        || progress.finished) =>
            {
                seen.cpu = Some(CpuReading::take(fleet).await.since(before));
            }
            _ => {}
        }
        if progress.finished {
            break;
        }
        monitor.progress(|| {
            let (then, ended) = std::mem::replace(&mut shown, (now, progress.ended));
            let phase = if now < window.start {
                "warming up"
            } else if now < window.end {
                "measuring"
            } else {
                "draining"
            };
            format!(
                "{title}: {phase}, {:.0} of {:.0} s; {} tasks/s, {} in flight{}",
                (now - origin).as_secs_f64(),
                plan.sending_time().as_secs_f64(),
                rate((progress.ended - ended) as f64 / (now - then).as_secs_f64().max(1e-3)),
                count(progress.outstanding),
                progress
                    .recent_p99
                    .map_or(String::new(), |p99| format!(", p99 {}", time(p99.0 as f64))),
            )
        });
    }

    let mut measurements = vec![Measurement::default(); plans.len()];
    for &GeneratorNode { ref client, stream, .. } in &fleet.generators {
        let finish =
            client.call(|node, _| (node.machine().source().finish(), node.machine().failovers()));
        let (part, failovers) = finish.await.ok_or_else(|| fleet.ended())?;
        measurements[stream] = std::mem::take(&mut measurements[stream]).merge(part);
        seen.failovers += failovers;
    }
    // A scheduler's counts go with it, so they add up only if the same ones answer both times.
    if let (Some(before), Some(after)) = (traffic_before, traffic(fleet).await)
        && before.keys().eq(after.keys())
    {
        let growth = |of: fn(&Traffic) -> u64| {
            after.values().map(of).sum::<u64>().checked_sub(before.values().map(of).sum())
        };
        seen.messages = growth(|counts| counts.messages);
        seen.packets = growth(|counts| counts.packets);
    }
    Ok(Measured { measurements, seen })
}

async fn start(fleet: &BenchFleet, plans: &[Plan]) -> Time {
    let slots = fleet.workforce.slots();
    let origin = clock::now() + NOTICE + Span::micros(200) * fleet.generators.len() as u64;
    for &GeneratorNode { ref client, stream, shard } in &fleet.generators {
        let plan = plans[stream].clone();
        client
            .call(move |node, _| node.machine().source().start(&plan, shard, slots, origin))
            .await;
    }
    origin
}

async fn progress(fleet: &BenchFleet) -> Result<RunProgress> {
    let mut each = Vec::new();
    for GeneratorNode { client, .. } in &fleet.generators {
        each.push(
            client
                .call(|node, now| node.machine().source().progress(now))
                .await
                .ok_or_else(|| fleet.ended())?,
        );
    }
    Ok(each.into_iter().sum())
}

/// Every scheduler's counts, unless one takes too long to answer.
async fn traffic(fleet: &BenchFleet) -> Option<BTreeMap<NodeId, Traffic>> {
    let client = fleet.overseer();
    client.call(|node, _| node.machine().count_traffic()).await?;
    let answers = async {
        loop {
            tokio::time::sleep(POLL).await;
            if let Some(counts) = client.call(|node, _| node.machine().traffic()).await? {
                return Some(counts);
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(1), answers).await.ok()?
}

/// Carries out the faults of `--chaos`.
struct FaultInjector<I: Iterator> {
    origin: Time,
    faults: std::iter::Peekable<I>,
    down: Option<Fault>,
}

impl<I: Iterator<Item = Fault>> FaultInjector<I> {
    fn next_step(&mut self) -> Time {
        let next = self.down.map(|fault| fault.until).or_else(|| Some(self.faults.peek()?.at));
        self.origin + next.unwrap_or(Span::FOREVER)
    }

    async fn step(&mut self, fleet: &mut BenchFleet, seen: &mut Observations) -> Result<()> {
        if clock::now() < self.next_step() {
            return Ok(());
        }
        if let Some(fault) = self.down.take() {
            fleet.restart(fault.victim).await?;
        } else if let Some(fault) = self.faults.next().filter(|_| !seen.interrupted) {
            fleet.kill(fault.victim).await?;
            self.down = Some(fault);
            seen.faults.push(fault);
        }
        Ok(())
    }
}

struct CpuReading {
    at: Time,
    machine: Option<Ticks>,
    loops: Vec<LoopTime>,
}

impl CpuReading {
    async fn take(fleet: &mut BenchFleet) -> Self {
        Self {
            loops: fleet.nodes.loops.cpu_times().await,
            machine: Ticks::read(&fleet.process_ids()),
            at: clock::now(),
        }
    }

    /// Polling counts as idle, since it gives way to any work.
    fn since(&self, earlier: &Self) -> Cpu {
        let share = |time: Span| time.as_secs_f64() / (self.at - earlier.at).as_secs_f64();
        let (mut busiest, mut polling) = (Span::ZERO, Span::ZERO);
        for (now, then) in self.loops.iter().zip(&earlier.loops) {
            let polled = now.polling - then.polling;
            busiest = busiest.max(now.in_all - then.in_all - polled);
            polling += polled;
        }
        let ticks = self.machine.zip(earlier.machine).and_then(|(now, then)| now.since(then));
        let busy = |ticks: Ticks| (ticks.busy_share() - share(polling) / cores() as f64).max(0.0);
        Cpu {
            machine: ticks.map(busy),
            others: ticks.map(Ticks::others_share),
            busiest_loop: share(busiest).min(1.0),
        }
    }
}
