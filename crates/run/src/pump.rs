//! The run itself: items go in as there is room, and outcomes come out in the order asked for.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use spadger_core::counted;
use spadger_jobs::{InOrder, ReorderLimit, Stop};
use spadger_library::{
    Canceller, Client, LiveEvent, LiveOutput, Outcome, Outcomes, Sender, SharedStdin, Status,
};
use spadger_nodes::node_ended;
use spadger_wire::task_io::Exit;
use tokio::sync::Notify;
use tokio::time::MissedTickBehavior;

use crate::ended::Ended;
use crate::input::read_ahead::ReadAhead;
use crate::marker::Marker;
use crate::output::{LiveTask, Sink, WriteError};
use crate::pace::Pacer;
use crate::task_builder::{Built, TaskBuilder};
use crate::transfer::{Stamps, missing_base_file};
use crate::{BROKEN_PIPE_STATUS, ERROR_STATUS, EndedTally};
use crate::{Console, Item, Settings};

/// Tasks kept outstanding beyond two for each slot, so that no slot waits for this process.
const SPARE_TASKS: u64 = 2048;
/// The same for tasks that send files, which are read beforehand and may be held in memory.
const SPARE_TASKS_WITH_FILES: u64 = 4;
/// The memory that the items of unprinted tasks may take.
const MAX_UNPRINTED_BYTES: usize = 16 << 20;
/// What they may take while slots are idle, which is two schedulers' credit. Locally,
/// each slot gets a block whatever its size.
const MAX_BYTES_TO_FILL_SLOTS: usize = 128 << 20;
/// How often the progress bar and the fleet's size are brought up to date.
const TICK: Duration = Duration::from_millis(200);
/// How long a fleet's handler may give no answer at all, before the user is told a likely cause.
const HINT_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Pump {
    settings: Settings,
    client: Client,
    sender: Sender,
    outcomes: Outcomes,
    /// If output is printed as it comes.
    live: Option<LiveOutput>,
    builder: TaskBuilder,
    pace: Pacer,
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
    /// With `-k`, the outcomes that wait for their turn, each with when it came.
    in_order: InOrder<(SystemTime, Outcome)>,
    /// How many unprinted tasks have not ended.
    outstanding: u64,
    /// How much longer calls may wait for a first answer, until the hint has been given or is moot.
    hint_in: Option<Duration>,
    /// Whether the first failure is still to be checked for a missing `--basefile`.
    may_lack_base_file: bool,
    has_lost: bool,
    tally: EndedTally,
    stop: Option<Stop>,
    /// The first error that was not a task's.
    error: Option<String>,
}

struct Unprinted {
    item: Item,
    submitted_at: SystemTime,
    /// The memory that its block takes until it ends, and what keeps that for a local worker.
    block_bytes: usize,
    stdin: Option<SharedStdin>,
    stamps: Option<Box<Stamps>>,
    live: Option<Box<LiveTask>>,
}

impl Pump {
    pub(crate) fn new(
        settings: Settings,
        client: Client,
        builder: TaskBuilder,
        pace: Pacer,
        input: ReadAhead,
        sink: Sink,
        console: Console,
    ) -> Self {
        let (sender, outcomes, live) = if settings.is_live() {
            let keep_output = settings.output.json.is_some();
            let (sender, outcomes, live) = client.open_live(builder.job.clone(), keep_output);
            (sender, outcomes, Some(live))
        } else {
            let (sender, outcomes) = client.open(builder.job.clone());
            (sender, outcomes, None)
        };
        // A worker in this process gives a hint of its own.
        let may_need_hint = settings.remote && builder.calls_handler;
        Self {
            reorder_limit: settings
                .output
                .keep_order
                .then(|| ReorderLimit::new(room_for_outputs())),
            in_order: InOrder::default(),
            hint_in: may_need_hint.then_some(HINT_AFTER),
            settings,
            client,
            sender,
            outcomes,
            live,
            builder,
            pace,
            input,
            sink,
            console,
            unsent: VecDeque::new(),
            input_ended: false,
            unprinted: BTreeMap::new(),
            unprinted_bytes: 0,
            outstanding: 0,
            may_lack_base_file: true,
            has_lost: false,
            tally: EndedTally::default(),
            stop: None,
            error: None,
        }
    }

    pub(crate) fn canceller(&self) -> Canceller {
        self.outcomes.canceller()
    }

    /// Runs to the end, and returns the exit status.
    pub(crate) async fn run(
        mut self,
        marker: Option<Marker>,
        interrupt: &Notify,
    ) -> Result<u8, String> {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        self.look_at_fleet().await;
        loop {
            self.flush();
            self.submit().await;
            let is_delayed = !self.unsent.is_empty() && self.has_room();
            let wants_input = self.unsent.is_empty() && !self.input_ended && self.stop.is_none();
            if self.outstanding == 0 && !wants_input && !is_delayed {
                break;
            }
            tokio::select! {
                biased;
                () = interrupt.notified() => self.halt(Stop { now: true, status: ERROR_STATUS }),
                _ = ticks.tick() => {
                    self.look_at_fleet().await;
                    self.console.progress(self.tally, self.input.estimated_total());
                    self.hint_at_flushing();
                }
                items = self.input.take(), if wants_input => self.take_input(items),
                () = self.pace.delay(), if is_delayed => {}
                outcome = self.outcomes.next(), if self.outstanding > 0 => {
                    let Some(outcome) = outcome else {
                        self.abort(self.client.dismissal().unwrap_or_else(|| node_ended().to_string()));
                        break;
                    };
                    self.take_outcome(outcome);
                    while let Some(outcome) = now_or_never(self.outcomes.next()).flatten() {
                        self.take_outcome(outcome);
                    }
                }
                Some((index, event)) = next_event(&mut self.live) => {
                    self.take_event(index, event);
                    self.take_events();
                }
            }
        }
        self.flush();
        self.finish_local_handler().await;
        self.console.end_progress(self.tally, self.input.estimated_total());
        self.sink.summarise(self.tally, &self.client.sick_workers());
        let earlier = self.builder.transfers.earlier_tasks();
        if let Some(advice) = earlier.advice() {
            self.console.say(&advice);
        }
        self.tally.failed += earlier.failed();
        // A lost task may still be running, on a worker that was only cut off.
        if let Some(marker) = marker.filter(|_| self.outstanding == 0 && !self.has_lost) {
            marker.clear();
        }
        match (self.error, self.stop) {
            (Some(error), _) => Err(error),
            (None, Some(stop)) => Ok(stop.status),
            (None, None) => Ok(self.tally.status()),
        }
    }

    /// Ends the run if an operator has cancelled it, or its key is no longer accepted.
    fn heed_dismissal(&mut self) {
        if let Some(reason) = self.client.dismissal() {
            self.abort(reason);
        }
    }

    async fn look_at_fleet(&mut self) {
        self.heed_dismissal();
        let promised = if self.settings.remote { self.client.promised_slots().await } else { 0 };
        self.pace.set_slots(self.client.slots().await, promised);
        if self.builder.transfers.sends_any() {
            self.builder.transfers.see(&self.client.workers().await);
        }
    }

    /// A handler's surplus answer may come to light only once its input has ended.
    async fn finish_local_handler(&mut self) {
        let is_cut_short = self.stop.is_some_and(|stop| stop.now);
        if self.builder.calls_handler
            && !self.settings.remote
            && !is_cut_short
            && let Err(surplus) = spadger_exec::finish_handlers().await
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
                 make it flush its output after each answer",
            );
        }
    }

    async fn submit(&mut self) {
        while self.has_room() && !self.pace.is_delayed() {
            let Some(mut item) = self.unsent.pop_front() else { break };
            item.slot = self.pace.start();
            if self.settings.output.announces_commands {
                self.console.show_command(&self.builder.display(&item));
            }
            let (bytes, submitted_at) = (item.size(), SystemTime::now());
            let Built { task, stdin, stamps } = self.builder.task(&mut item);
            let index = match self.sender.send(task).await {
                Ok(index) => index,
                Err(cause) => return self.abort(cause.to_string()),
            };
            let block_bytes = bytes - item.size();
            let live = self.live.is_some().then(Box::default);
            self.unprinted_bytes += bytes;
            self.unprinted
                .insert(index, Unprinted { item, submitted_at, block_bytes, stdin, stamps, live });
            self.outstanding += 1;
            if self.settings.output.prints_commands {
                self.print_live(index);
                self.flush();
            }
        }
    }

    fn has_room(&self) -> bool {
        let spare = self.reorder_limit.as_ref().map_or(SPARE_TASKS, ReorderLimit::spare_tasks);
        let most =
            if self.builder.transfers.sends_any() { SPARE_TASKS_WITH_FILES } else { SPARE_TASKS };
        self.outstanding < self.pace.max_outstanding(spare.min(most))
            && !self.reorder_limit.as_ref().is_some_and(ReorderLimit::is_reached)
            && self.unprinted_bytes < self.max_unprinted_bytes()
    }

    /// Large items must still fill the slots.
    fn max_unprinted_bytes(&self) -> usize {
        if self.outstanding >= self.pace.width() {
            MAX_UNPRINTED_BYTES
        } else if self.builder.is_piped && !self.settings.remote {
            usize::MAX
        } else {
            MAX_BYTES_TO_FILL_SLOTS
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

    fn take_outcome(&mut self, mut outcome: Outcome) {
        self.outstanding -= 1;
        self.hint_in = None;
        self.take_events();
        self.has_lost |= outcome.status() == Status::Lost;
        if self.builder.transfers.returns_any() || self.sink.layout.folders.is_some() {
            self.save_results(&mut outcome);
        }
        if outcome.status() == Status::Failed
            && std::mem::take(&mut self.may_lack_base_file)
            && let Some(hint) = missing_base_file(&self.settings, &outcome)
        {
            self.console.say(&hint);
        }
        if outcome.status() == Status::Cancelled {
            self.heed_dismissal();
        }
        if self.is_fatal(&outcome) {
            self.abort(outcome.to_string());
        }
        if self.has_run(&outcome) {
            self.count(&outcome);
        }

        let index = outcome.index();
        let task = self.unprinted.get_mut(&index).expect("a task has one outcome");
        task.stdin = None;
        self.unprinted_bytes -= task.block_bytes;
        self.pace.end(task.item.slot);
        let Some(limit) = &mut self.reorder_limit else {
            return self.print(SystemTime::now(), outcome);
        };
        limit.keep(task.output_bytes(&outcome));
        self.in_order.insert(index, (SystemTime::now(), outcome));
        while let Some((at, outcome)) = self.in_order.pop() {
            self.print(at, outcome);
        }
        self.print_live(self.in_order.next_index());
    }

    /// A task has succeeded only once its results are in place.
    fn save_results(&mut self, outcome: &mut Outcome) {
        let returned = outcome.take_returned();
        let task = self.unprinted.get_mut(&outcome.index()).expect("a task has one outcome");
        if let Some(stamps) = task.stamps.take().filter(|_| outcome.status() == Status::Succeeded)
            && let Err(cause) = self.builder.transfers.save(&task.item, &returned, &stamps)
        {
            outcome.fail(cause);
        }
        // The task itself may have written the file that its output was to go to.
        if let Some(folders) = &self.sink.layout.folders
            && task.item.refusal.is_none()
            && let Err(cause) = folders.check_free(&task.item)
        {
            task.item.refusal = Some(cause.as_str().into());
            if outcome.status() == Status::Succeeded {
                outcome.fail(cause);
            }
        }
    }

    fn take_events(&mut self) {
        let Some(live) = &mut self.live else { return };
        for (index, event) in live.take_ready() {
            self.take_event(index, event);
        }
    }

    fn take_event(&mut self, index: u64, event: LiveEvent) {
        let task = self.unprinted.get_mut(&index).and_then(|task| task.live.as_mut());
        task.expect("a task's events come before its outcome").add(event);
        self.print_live(index);
    }

    /// Prints what has come of a task's live output, unless an earlier task's is to come first.
    fn print_live(&mut self, index: u64) {
        if self.settings.output.keep_order && index != self.in_order.next_index() {
            return;
        }
        if let Some(Unprinted { item, live: Some(live), .. }) = self.unprinted.get_mut(&index) {
            let written = self.sink.write_live(item, &self.builder, live);
            // A sink that is broken prints nothing, and none of it is to be kept.
            live.held.clear();
            self.halt_if_unwritten(written);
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

    fn print(&mut self, at: SystemTime, outcome: Outcome) {
        let task = self.unprinted.remove(&outcome.index()).expect("a task is printed once");
        if let Some(limit) = &mut self.reorder_limit {
            limit.release(task.output_bytes(&outcome));
        }
        let Unprinted { item, submitted_at, mut live, .. } = task;
        self.unprinted_bytes -= item.size();
        if let Some(live) = &mut live {
            let written = self.sink.write_live(&item, &self.builder, live);
            let written = written.and_then(|()| self.sink.finish_live(&item, live));
            self.halt_if_unwritten(written);
        }
        if self.has_run(&outcome) {
            let live_stdout_len = live.map(|live| live.stdout_len);
            let ended = Ended {
                item: &item,
                outcome: &outcome,
                submitted_at,
                at,
                builder: &self.builder,
                live_stdout_len,
            };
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

    fn flush(&mut self) {
        let flushed = self.sink.flush();
        self.halt_if_unwritten(flushed);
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

impl Unprinted {
    /// The length of all that it has printed.
    fn output_bytes(&self, outcome: &Outcome) -> u64 {
        self.live
            .as_ref()
            .map_or(outcome.output().len() + outcome.stderr().len(), |it| it.total_len)
    }
}

/// The bytes of outputs that `-k` may keep: what the library keeps in memory, and half of what is
/// free in the temporary folder now.
fn room_for_outputs() -> u64 {
    let disk = rustix::fs::statvfs(tempfile::env::temp_dir());
    (32 << 20) + disk.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize)) / 2
}

async fn next_event(live: &mut Option<LiveOutput>) -> Option<(u64, LiveEvent)> {
    live.as_mut()?.next().await
}

/// A task's exit status, as a shell would give it.
fn exit_status(outcome: &Outcome) -> u8 {
    let exit = outcome.exit_code().map(Exit::Code).or(outcome.signal().map(Exit::Signal));
    match outcome.status() {
        Status::Succeeded => 0,
        Status::Failed => Exit::failure_status(exit),
        _ => ERROR_STATUS,
    }
}

fn now_or_never<T>(future: impl Future<Output = T>) -> Option<T> {
    let Poll::Ready(value) = pin!(future).poll(&mut Context::from_waker(Waker::noop())) else {
        return None;
    };
    Some(value)
}
