//! The run itself: items go in as there is room, and outcomes come out in the order asked for.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use spadger::{Client, Outcomes, Sender, Status};
use spadger_run::{Gauge, Halt, Item, ReadAhead, Stop, Tally};
use tokio::sync::Notify;
use tokio::time::MissedTickBehavior;

use super::recipe::Recipe;
use super::sink::{Ended, READER_GONE, Sink, Spill};
use super::{Args, TROUBLE};
use crate::cli::failure::{Failure, Fallible};

/// Tasks kept outstanding beyond two for each slot, so that no slot waits for this process.
const SPARE_TASKS: u64 = 2048;
/// Tasks, and the weight of their items, that `-k` holds behind a slow one before it waits too.
const MOST_HELD: usize = 1 << 15;
const MOST_WEIGHT: usize = 16 << 20;
/// How often the progress bar and the fleet's size are brought up to date.
const TICK: Duration = Duration::from_millis(200);

/// What the flags say of how many tasks run, and for how long.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// `-j` on a running fleet. A local one has that many slots instead.
    jobs: Option<u64>,
    slots_per_task: u64,
    halt: Halt,
    total: Option<u64>,
    keep_order: bool,
}

pub(super) struct Pump {
    client: Client,
    sender: Sender,
    outcomes: Outcomes,
    recipe: Recipe,
    input: ReadAhead,
    gauge: Gauge,
    limits: Limits,
    sink: Sink,
    unsent: VecDeque<Item>,
    input_ended: bool,
    /// The tasks that have not been printed, by index.
    held: BTreeMap<u64, Held>,
    weight: usize,
    outstanding: u64,
    slots: u64,
    tally: Tally,
    stop: Option<Stop>,
    failure: Option<Failure>,
}

struct Held {
    item: Item,
    ended: Option<(SystemTime, spadger::Outcome)>,
}

impl Limits {
    pub(super) fn new(args: &Args, total: Option<u64>) -> Self {
        let jobs = args.jobs.filter(|_| !args.connect.is_empty()).map(u64::from);
        let slots_per_task = args.sharing.needs().slots.into();
        Self { jobs, slots_per_task, halt: args.halt, total, keep_order: args.keep_order }
    }
}

impl Pump {
    pub(super) fn new(
        client: Client,
        recipe: Recipe,
        input: ReadAhead,
        gauge: Gauge,
        limits: Limits,
        sink: Sink,
    ) -> Self {
        let (sender, outcomes) = client.open(recipe.job.clone());
        let (unsent, input_ended, held, weight, outstanding, slots, tally, stop, failure) =
            Default::default();
        Self {
            client,
            sender,
            outcomes,
            recipe,
            input,
            gauge,
            limits,
            sink,
            unsent,
            input_ended,
            held,
            weight,
            outstanding,
            slots,
            tally,
            stop,
            failure,
        }
    }

    /// Runs to the end, and returns the exit status.
    pub(super) async fn run(mut self, interrupt: &Notify) -> Fallible<u8> {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        self.slots = self.client.slots().await;
        loop {
            self.submit().await?;
            let wants_input = self.unsent.is_empty() && !self.input_ended && self.stop.is_none();
            if self.outstanding == 0 && !wants_input {
                break;
            }
            tokio::select! {
                biased;
                () = interrupt.notified() => self.halt(Stop { now: true, status: TROUBLE }),
                _ = ticks.tick() => self.tick().await,
                items = self.input.take(), if wants_input => match items {
                    Ok(items) => (self.input_ended, self.unsent) = (items.is_empty(), items),
                    Err(cause) => self.fail(Failure::usage(cause), false),
                },
                outcome = self.outcomes.next(), if self.outstanding > 0 => {
                    self.take(outcome.ok_or_else(crate::cli::nodes::ended)?);
                    while let Some(outcome) = ready(self.outcomes.next()).flatten() {
                        self.take(outcome);
                    }
                    let flushed = self.sink.flush();
                    self.check(flushed);
                }
            }
        }
        self.sink.summarise(self.tally);
        self.failure.map_or(Ok(self.stop.map_or(self.tally.status(), |stop| stop.status)), Err)
    }

    async fn submit(&mut self) -> Fallible<()> {
        let Limits { jobs, halt, slots_per_task, .. } = self.limits;
        // A task that is outstanding will start, so a run that may halt keeps none in reserve.
        let most = if halt.is_set() {
            (self.slots / slots_per_task).max(1)
        } else {
            2 * self.slots + SPARE_TASKS
        };
        while self.outstanding < most.min(jobs.unwrap_or(u64::MAX))
            && self.held.len() < MOST_HELD + self.outstanding as usize
            && self.weight < MOST_WEIGHT
            && let Some(item) = self.unsent.pop_front()
        {
            let index = self.sender.send(self.recipe.task(&item)).await.map_err(Failure::run)?;
            self.weight += item.weight();
            self.held.insert(index, Held { item, ended: None });
            self.outstanding += 1;
        }
        Ok(())
    }

    async fn tick(&mut self) {
        self.slots = self.client.slots().await;
        let (read, all) = self.input.count();
        let estimate = self.gauge.share().map(|share| (read as f64 / share) as u64);
        self.sink
            .notes
            .progress(self.tally, if all { Some(read) } else { self.limits.total.or(estimate) });
    }

    fn take(&mut self, outcome: spadger::Outcome) {
        self.outstanding -= 1;
        let index = outcome.index();
        if self.is_fatal(&outcome) {
            self.fail(Failure::run(&outcome), true);
        }
        if self.ran(&outcome) {
            self.tally.ended += 1;
            self.tally.failed += u64::from(outcome.status() != Status::Succeeded);
            let verdict = self.limits.halt.judge(
                self.tally,
                self.limits.total.unwrap_or(0),
                exit_status(&outcome),
            );
            if let Some(stop) = verdict.filter(|_| self.stop.is_none()) {
                self.sink.halting(&self.held[&index].item, &outcome, stop.now, self.outstanding);
                self.halt(stop);
            }
        }
        self.held.entry(index).and_modify(|held| held.ended = Some((SystemTime::now(), outcome)));

        let mut next = Some(index)
            .filter(|&index| !self.limits.keep_order || self.held.keys().next() == Some(&index));
        while let Some(Held { item, ended: Some((at, outcome)) }) =
            next.and_then(|index| self.held.remove(&index))
        {
            self.weight -= item.weight();
            if self.ran(&outcome) {
                let written = self.sink.write(&Ended {
                    item: &item,
                    outcome: &outcome,
                    at,
                    recipe: &self.recipe,
                });
                self.check(written);
            }
            next = self
                .held
                .first_key_value()
                .filter(|(_, held)| held.ended.is_some())
                .map(|(&index, _)| index);
        }
    }

    /// Whether every other task would end the same way.
    fn is_fatal(&self, outcome: &spadger::Outcome) -> bool {
        match outcome.status() {
            Status::Unplaced => self.recipe.is_uniform(),
            _ => self.recipe.calls_handler && matches!(outcome.exit_code(), Some(126 | 127)),
        }
    }

    /// Whether the task counts as having had its turn. A resumed run gives the others theirs.
    fn ran(&self, outcome: &spadger::Outcome) -> bool {
        outcome.status() != Status::Cancelled && !self.is_fatal(outcome)
    }

    fn check(&mut self, written: Result<(), Spill>) {
        match written {
            Ok(()) => {}
            Err(Spill::ReaderGone) => self.halt(Stop { now: true, status: READER_GONE }),
            Err(Spill::Other(cause)) => self.fail(Failure::run(cause), true),
        }
    }

    fn fail(&mut self, failure: Failure, now: bool) {
        self.failure.get_or_insert(failure);
        self.halt(Stop { now, status: TROUBLE });
    }

    fn halt(&mut self, stop: Stop) {
        if stop.now && self.stop.is_none_or(|earlier| !earlier.now) {
            self.outcomes.cancel();
        }
        self.stop = Some(Stop {
            now: stop.now || self.stop.is_some_and(|earlier| earlier.now),
            ..self.stop.unwrap_or(stop)
        });
        self.unsent.clear();
    }
}

/// A task's exit status, as a shell would give it.
fn exit_status(outcome: &spadger::Outcome) -> u8 {
    match (outcome.status(), outcome.exit_code(), outcome.signal()) {
        (Status::Succeeded, ..) => 0,
        (Status::Failed, Some(code @ 1..), _) => code as u8,
        (Status::Failed, _, Some(signal)) => 128 + signal as u8,
        (Status::Failed, ..) => 1,
        _ => TROUBLE,
    }
}

fn ready<T>(future: impl Future<Output = T>) -> Option<T> {
    let Poll::Ready(value) = pin!(future).poll(&mut Context::from_waker(Waker::noop())) else {
        return None;
    };
    Some(value)
}
