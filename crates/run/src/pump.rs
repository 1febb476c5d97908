//! The run itself: items go in as there is room, and outcomes come out in the order asked for.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use spadger_library::{Canceller, Client, Outcome, Outcomes, Sender, Status};
use spadger_report::figures::counted;
use spadger_runtime::node_ended;
use tokio::sync::Notify;
use tokio::time::MissedTickBehavior;

use crate::ended::Ended;
use crate::halt::{BROKEN_PIPE_STATUS, ERROR_STATUS, Stop, Tally};
use crate::read_ahead::ReadAhead;
use crate::reorder_limit::ReorderLimit;
use crate::sink::{Sink, WriteError};
use crate::task_builder::TaskBuilder;
use crate::{Console, Item, Settings};

/// Tasks kept outstanding beyond two for each slot, so that no slot waits for this process.
const SPARE_TASKS: u64 = 2048;
/// The memory that the items of unprinted tasks may take.
const MAX_UNPRINTED_BYTES: usize = 16 << 20;
/// How often the progress bar and the fleet's size are brought up to date.
const TICK: Duration = Duration::from_millis(200);
/// How long a fleet's handler may give no answer at all, before the user is told a likely cause.
const HINT_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Pump {
    settings: Settings,
    client: Client,
    sender: Sender,
    outcomes: Outcomes,
    builder: TaskBuilder,
    input: ReadAhead,
    sink: Sink,
    console: Console,
    unsent: VecDeque<Item>,
    input_ended: bool,
    /// The tasks that were submitted and have not been printed, by index.
    unprinted: BTreeMap<u64, Unprinted>,
    unprinted_bytes: usize,
    /// With `-k`.
    reorder_limit: Option<ReorderLimit>,
    /// How many unprinted tasks have not ended.
    outstanding: u64,
    /// The fleet's slots, as of the last tick.
    slots: u64,
    /// How much longer calls may wait for a first answer, until the hint has been given or is moot.
    hint_in: Option<Duration>,
    tally: Tally,
    stop: Option<Stop>,
    /// The first error that was not a task's.
    error: Option<String>,
}

struct Unprinted {
    item: Item,
    ended: Option<(SystemTime, Outcome)>,
}

impl Pump {
    pub(crate) fn new(
        settings: Settings,
        client: Client,
        builder: TaskBuilder,
        input: ReadAhead,
        sink: Sink,
        console: Console,
    ) -> Self {
        let (sender, outcomes) = client.open(builder.job.clone());
        // A worker in this process gives a hint of its own.
        let may_need_hint = settings.remote && builder.calls_handler;
        Self {
            reorder_limit: settings.keep_order.then(ReorderLimit::new),
            hint_in: may_need_hint.then_some(HINT_AFTER),
            settings,
            client,
            sender,
            outcomes,
            builder,
            input,
            sink,
            console,
            unsent: VecDeque::new(),
            input_ended: false,
            unprinted: BTreeMap::new(),
            unprinted_bytes: 0,
            outstanding: 0,
            slots: 0,
            tally: Tally::default(),
            stop: None,
            error: None,
        }
    }

    pub(crate) fn canceller(&self) -> Canceller {
        self.outcomes.canceller()
    }

    /// Runs to the end, and returns the exit status.
    pub(crate) async fn run(mut self, interrupt: &Notify) -> Result<u8, String> {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        self.slots = self.client.slots().await;
        loop {
            self.submit().await;
            let wants_input = self.unsent.is_empty() && !self.input_ended && self.stop.is_none();
            if self.outstanding == 0 && !wants_input {
                break;
            }
            tokio::select! {
                biased;
                () = interrupt.notified() => self.halt(Stop { now: true, status: ERROR_STATUS }),
                _ = ticks.tick() => {
                    self.slots = self.client.slots().await;
                    self.console.progress(self.tally, self.input.estimated_total());
                    self.hint_at_flushing();
                }
                items = self.input.take(), if wants_input => self.take_input(items),
                outcome = self.outcomes.next(), if self.outstanding > 0 => {
                    self.take_outcome(outcome.ok_or_else(|| node_ended().to_string())?);
                    while let Some(outcome) = now_or_never(self.outcomes.next()).flatten() {
                        self.take_outcome(outcome);
                    }
                    let flushed = self.sink.flush();
                    self.halt_if_unwritten(flushed);
                }
            }
        }
        self.finish_local_handler().await;
        self.sink.summarise(self.tally);
        match (self.error, self.stop) {
            (Some(error), _) => Err(error),
            (None, Some(stop)) => Ok(stop.status),
            (None, None) => Ok(self.tally.status()),
        }
    }

    /// A handler's surplus answer may come to light only once its input has ended.
    async fn finish_local_handler(&mut self) {
        let is_cut_short = self.stop.is_some_and(|stop| stop.now);
        if self.builder.calls_handler
            && !self.settings.remote
            && !is_cut_short
            && let Err(surplus) = spadger_runtime::finish_handlers().await
        {
            self.error.get_or_insert(surplus.to_string());
        }
    }

    /// Counts a tick for which calls have waited in vain.
    fn hint_at_flushing(&mut self) {
        let Some(left) = self.hint_in.filter(|_| self.outstanding > 0) else { return };
        self.hint_in = left.checked_sub(TICK);
        if self.hint_in.is_none() {
            self.console.say(
                "no answer yet; unless the handler is loading, at work or waiting for a slot, \
                 make it flush its output after each line",
            );
        }
    }

    async fn submit(&mut self) {
        while self.has_room() {
            let Some(item) = self.unsent.pop_front() else { break };
            let index = match self.sender.send(self.builder.task(&item)).await {
                Ok(index) => index,
                Err(cause) => return self.abort(cause.to_string()),
            };
            self.unprinted_bytes += item.size();
            self.unprinted.insert(index, Unprinted { item, ended: None });
            self.outstanding += 1;
        }
    }

    fn has_room(&self) -> bool {
        self.outstanding < self.max_outstanding()
            && !self.reorder_limit.as_ref().is_some_and(ReorderLimit::is_reached)
            && self.unprinted_bytes < MAX_UNPRINTED_BYTES
    }

    fn max_outstanding(&self) -> u64 {
        // A task that is outstanding will start, so a run that may halt keeps none in reserve.
        let most = if self.settings.halt.is_set() {
            (self.slots / u64::from(self.settings.needs.slots)).max(1)
        } else {
            let spare = self.reorder_limit.as_ref().map_or(SPARE_TASKS, ReorderLimit::spare_tasks);
            (2 * self.slots + spare.min(SPARE_TASKS)).max(1)
        };
        // A local fleet keeps to `-j` by having that many slots.
        match self.settings.jobs {
            Some(jobs) if self.settings.remote => most.min(jobs.into()),
            _ => most,
        }
    }

    fn take_input(&mut self, items: Result<VecDeque<Item>, String>) {
        match items {
            Ok(items) => {
                self.input_ended = items.is_empty();
                self.unsent = items;
            }
            Err(cause) => {
                self.error.get_or_insert(cause);
                self.halt(Stop { now: false, status: ERROR_STATUS });
            }
        }
    }

    fn take_outcome(&mut self, outcome: Outcome) {
        self.outstanding -= 1;
        self.hint_in = None;
        if let Some(limit) = &mut self.reorder_limit {
            limit.keep(output_bytes(&outcome));
        }
        if self.is_fatal(&outcome) {
            self.abort(outcome.to_string());
        }
        if self.has_run(&outcome) {
            self.count(&outcome);
        }

        let index = outcome.index();
        let task = self.unprinted.get_mut(&index).expect("a task has one outcome");
        task.ended = Some((SystemTime::now(), outcome));
        if !self.settings.keep_order {
            self.print(index);
            return;
        }
        while let Some((&first, Unprinted { ended: Some(_), .. })) =
            self.unprinted.first_key_value()
        {
            self.print(first);
        }
    }

    /// Adds an outcome to the tally, and halts if the rule says so.
    fn count(&mut self, outcome: &Outcome) {
        self.tally.ended += 1;
        self.tally.failed += u64::from(outcome.status() != Status::Succeeded);
        if self.stop.is_some() {
            return;
        }
        let total = self.input.known_total().unwrap_or(0);
        let Some(stop) = self.settings.halt.judge(self.tally, total, exit_status(outcome)) else {
            return;
        };
        let others = match self.outstanding {
            0 => String::new(),
            others if stop.now => format!(", and stopping {}", counted(others, "other")),
            1 => ", once 1 other has ended".into(),
            others => format!(", once {} have ended", counted(others, "other")),
        };
        let number = self.unprinted[&outcome.index()].item.number;
        self.console.say(&format!("halting after task {number} ({outcome}){others}"));
        self.halt(stop);
    }

    fn print(&mut self, index: u64) {
        let Some(Unprinted { item, ended: Some((at, outcome)) }) = self.unprinted.remove(&index)
        else {
            unreachable!("only a task that has ended is printed");
        };
        self.unprinted_bytes -= item.size();
        if let Some(limit) = &mut self.reorder_limit {
            limit.release(output_bytes(&outcome));
        }
        if self.has_run(&outcome) {
            let ended = Ended { item: &item, outcome: &outcome, at, builder: &self.builder };
            let written = self.sink.write(&ended);
            self.halt_if_unwritten(written);
        }
    }

    /// Whether every other task would end the same way.
    fn is_fatal(&self, outcome: &Outcome) -> bool {
        match outcome.status() {
            Status::Unplaced => self.builder.is_uniform(),
            _ => self.builder.calls_handler && matches!(outcome.exit_code(), Some(126 | 127)),
        }
    }

    /// Whether the task is counted, printed and logged. A resumed run tries the others again.
    fn has_run(&self, outcome: &Outcome) -> bool {
        outcome.status() != Status::Cancelled && !self.is_fatal(outcome)
    }

    fn halt_if_unwritten(&mut self, written: Result<(), WriteError>) {
        match written {
            Ok(()) => {}
            Err(WriteError::BrokenPipe) => {
                self.halt(Stop { now: true, status: BROKEN_PIPE_STATUS })
            }
            Err(WriteError::Other(cause)) => self.abort(cause),
        }
    }

    fn abort(&mut self, cause: String) {
        self.error.get_or_insert(cause);
        self.halt(Stop { now: true, status: ERROR_STATUS });
    }

    /// The first order to stop sets the exit status. A later one can only hasten the end.
    fn halt(&mut self, order: Stop) {
        self.unsent.clear();
        let stop = self.stop.get_or_insert(Stop { now: false, status: order.status });
        if order.now && !stop.now {
            stop.now = true;
            self.outcomes.cancel();
        }
    }
}

fn output_bytes(outcome: &Outcome) -> u64 {
    outcome.output().len() + outcome.stderr().len()
}

/// A task's exit status, as a shell would give it.
fn exit_status(outcome: &Outcome) -> u8 {
    match (outcome.status(), outcome.exit_code(), outcome.signal()) {
        (Status::Succeeded, ..) => 0,
        (Status::Failed, Some(code @ 1..), _) => code as u8,
        (Status::Failed, _, Some(signal)) => 128 + signal as u8,
        (Status::Failed, ..) => 1,
        _ => ERROR_STATUS,
    }
}

fn now_or_never<T>(future: impl Future<Output = T>) -> Option<T> {
    let Poll::Ready(value) = pin!(future).poll(&mut Context::from_waker(Waker::noop())) else {
        return None;
    };
    Some(value)
}
