//! The load generator: it sends a plan's jobs when they are due, and records what comes back.
//!
//! Every latency counts from when the job was due, not from when it was sent. So a stall anywhere,
//! the generator included, shows in all the jobs that it delays.

use spadger_client::{Source, Spec, Terms, Trail};
use spadger_core::{Arena, Span, Time, earliest};
use spadger_wire::{Band, Outcome, Payload, Status, limits};

use crate::admission::{BacklogGauge, Vacancies};
use crate::draws::Draws;
use crate::preferences::RandomPreferences;
use crate::{JobTimes, Measurement, Pacing, Plan, Recorder, Shard, Size};

/// A tag holds the job's key above this many bits of the task's position.
const POSITION_BITS: u32 = limits::JOB.next_power_of_two().ilog2();
/// Jobs rejected in one go, which bounds how long outcomes wait.
const REJECTIONS_PER_TURN: usize = 4096;

/// A [`Source`] that is quiet until it is started.
#[derive(Debug, Default)]
pub struct Generator {
    run: Option<Box<ActiveRun>>,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunProgress {
    /// Tasks that have had an outcome, warm-up included.
    pub ended: u64,
    /// Tasks that await one.
    pub outstanding: u64,
    /// The 99th percentile of job response in the current interval.
    pub recent_p99: Option<Span>,
    /// Whether the run is over.
    pub finished: bool,
    /// Before a simulation's load begins: how much of its fleet has connected, from 0 to 1.
    pub connecting: Option<f64>,
}

impl std::iter::Sum for RunProgress {
    /// Several generators' progress together.
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self { finished: true, ..Self::default() }, |all, one| Self {
            ended: all.ended + one.ended,
            outstanding: all.outstanding + one.outstanding,
            recent_p99: all.recent_p99.max(one.recent_p99),
            finished: all.finished && one.finished,
            connecting: None,
        })
    }
}

#[derive(Debug)]
struct ActiveRun {
    draws: Draws,
    /// Whether the tasks of one job may differ in length.
    lengths_vary: bool,
    terms: Terms,
    payload: Payload,
    preferences: Option<RandomPreferences>,
    origin: Time,
    /// When jobs stop being due.
    stop_at: Time,
    /// When the wait for outcomes ends.
    give_up_at: Time,
    vacancies: Option<Vacancies>,
    gauge: Option<BacklogGauge>,
    jobs: Arena<GeneratedJob>,
    outstanding: u64,
    ended: u64,
    first_measured: Option<u64>,
    /// The time of the last turn, and whether the client asked for a job in it.
    turn: (Time, bool),
    last_outcome: Time,
    recorder: Recorder,
}

#[derive(Debug)]
struct GeneratedJob {
    due: Time,
    lag: Span,
    left: u32,
    band: Band,
    longest: Span,
    succeeding: bool,
    size: Size,
    lengths: Lengths,
}

/// The lengths that a job's tasks asked for. An outcome says only how long its task ran.
#[derive(Debug)]
enum Lengths {
    Same(Span),
    /// By position.
    Each(Box<[Span]>),
}

impl Lengths {
    /// The size of a job of `width` such tasks.
    #[inline]
    fn size(&self, width: u32, terms: &Terms) -> Size {
        let total = match self {
            Self::Same(Span::ZERO) => return Size::default(),
            Self::Same(length) => *length * width.into(),
            Self::Each(lengths) => lengths.iter().fold(Span::ZERO, |sum, &length| sum + length),
        };
        Size::of(total * terms.class.all_slots().into())
    }
}

impl Generator {
    /// Starts this generator's shard of `plan` at `origin`, on a fleet of `slots` slots.
    pub fn start(&mut self, plan: &Plan, shard: Shard, slots: u64, origin: Time) {
        let mut vacancies = None;
        if let Pacing::Closed { in_flight } = plan.pacing {
            vacancies
                .insert(Vacancies::default())
                .add(origin + plan.stream.active.start, shard.share(in_flight));
        }
        self.run = Some(Box::new(ActiveRun {
            draws: Draws::new(plan, shard),
            lengths_vary: matches!(plan.pacing, Pacing::Trace(_)) || plan.shape.lengths_vary(),
            terms: plan.terms.clone(),
            payload: plan.shape.to_payload(),
            preferences: RandomPreferences::new(plan, shard),
            origin,
            stop_at: origin + (plan.warmup + plan.duration).min(plan.stream.active.end),
            give_up_at: origin + plan.sending_time() + plan.drain,
            vacancies,
            gauge: plan.max_wait.map(|max_wait| BacklogGauge::new(max_wait, shard.share(slots))),
            jobs: Arena::default(),
            outstanding: 0,
            ended: 0,
            first_measured: None,
            turn: (origin, true),
            last_outcome: origin,
            recorder: Recorder::new(origin + plan.warmup..origin + plan.warmup + plan.duration),
        }));
    }

    /// Ends the measured time early, and awaits outcomes for no longer than `drain`.
    pub fn interrupt(&mut self, now: Time, drain: Span) {
        if let Some(run) = &mut self.run {
            run.recorder.window =
                run.recorder.window.start.min(now)..run.recorder.window.end.min(now);
            run.stop_at = run.stop_at.min(now);
            run.give_up_at = run.give_up_at.min(now + drain);
        }
    }

    /// Whether there is nothing more to send or to wait for.
    pub fn is_finished(&self, now: Time) -> bool {
        self.run.as_ref().is_none_or(|run| {
            let sent_all =
                run.next_due().is_none() && (run.vacancies.is_none() || now >= run.stop_at);
            (sent_all && run.outstanding == 0) || now >= run.give_up_at
        })
    }

    /// How far the run has come.
    pub fn progress(&self, now: Time) -> RunProgress {
        let recent = self.run.as_ref().map(|run| run.recorder.measurement.job_response.current());
        RunProgress {
            ended: self.run.as_ref().map_or(0, |run| run.ended),
            outstanding: self.run.as_ref().map_or(0, |run| run.outstanding),
            recent_p99: recent
                .filter(|jobs| !jobs.is_empty())
                .map(|jobs| Span(jobs.value_at_quantile(0.99))),
            finished: self.is_finished(now),
            connecting: None,
        }
    }

    /// Ends the run. Tasks that have no outcome yet count as unfinished.
    pub fn finish(&mut self) -> Measurement {
        let Some(mut run) = self.run.take() else { return Measurement::default() };
        let taken = run.draws.taken();
        run.recorder.measurement.jobs.push(run.first_measured.unwrap_or(taken)..taken);
        if run.vacancies.is_none() {
            run.skip(run.recorder.window.end);
        }
        let ActiveRun { recorder, last_outcome, outstanding, draws, .. } = *run;
        let (window, mut measurement) = (recorder.window.clone(), recorder.finish());
        // A trace that has run out is over with its last outcome.
        let end = if draws.peek().is_none() { window.end.min(last_outcome) } else { window.end };
        measurement.outstanding = outstanding;
        measurement.window = end - window.start;
        let tasks = &mut measurement.tasks;
        tasks.unfinished =
            tasks.submitted - tasks.succeeded - tasks.failed - tasks.lost - tasks.rejected;
        measurement
    }
}

impl ActiveRun {
    /// When the next job is due, if that is known and before the end.
    #[inline]
    fn next_due(&self) -> Option<Time> {
        let head = self.draws.peek()?;
        let due = match &self.vacancies {
            Some(_) if self.turn.0 >= self.stop_at => return None,
            Some(vacancies) => vacancies.since(head.width)?,
            None => self.origin + head.due,
        };
        (due < self.stop_at).then_some(due)
    }

    /// Drops the jobs due before `until`. Counts the measured ones' tasks, and returns that count.
    fn skip(&mut self, until: Time) -> u64 {
        let until = until.min(self.stop_at);
        self.draws.skip(until.min(self.recorder.window.start) - self.origin);
        let tasks = self.draws.skip(until - self.origin);
        self.recorder.measurement.tasks.submitted += tasks;
        tasks
    }

    #[inline]
    fn next_job(&mut self, now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        self.turn.1 = true;
        if self.preferences.as_ref().is_none_or(|own| own.tasks.is_empty()) {
            self.draw_job(now, tasks)?;
        }
        let Some(own) = &mut self.preferences else { return Some(&self.terms) };
        own.tasks.extend(tasks.drain(..));
        own.next(&self.terms, tasks)
    }

    #[inline]
    fn draw_job(&mut self, now: Time, tasks: &mut Vec<Spec>) -> Option<()> {
        for _ in 0..REJECTIONS_PER_TURN {
            let due = self.next_due().filter(|&due| due <= now)?;
            let width = self.draws.peek()?.width;
            let measured = if due >= self.recorder.window.start { u64::from(width) } else { 0 };
            if measured > 0 {
                self.first_measured.get_or_insert(self.draws.taken());
            }
            self.recorder.measurement.tasks.submitted += measured;
            if self
                .gauge
                .as_ref()
                .is_some_and(|gauge| gauge.rejects(now, now - due, self.outstanding))
            {
                self.draws.take(|_| {});
                self.recorder.measurement.tasks.rejected += measured;
                continue;
            }

            let first = tasks.len();
            let mut tag = (self.jobs.next_index() as u64) << POSITION_BITS;
            self.draws.take(|work| {
                tasks.push(Spec { tag, work, payload: self.payload.clone() });
                tag += 1;
            });
            let lengths = if width > 1 && self.lengths_vary {
                Lengths::Each(tasks[first..].iter().map(|task| task.work.length()).collect())
            } else {
                Lengths::Same(tasks[first].work.length())
            };
            let size = lengths.size(width, &self.terms);
            self.jobs.insert_with(|| GeneratedJob {
                due,
                lag: now - due,
                left: width,
                band: Band::of_size(width),
                longest: Span::ZERO,
                succeeding: true,
                size,
                lengths,
            });
            if let Some(vacancies) = &mut self.vacancies {
                vacancies.fill(width);
            }
            self.outstanding += u64::from(width);
            self.recorder.measurement.sent_in_all += u64::from(width);
            if measured > 0 {
                self.recorder.measurement.tasks.sent += measured;
                self.recorder.sent(now - due);
            }
            return Some(());
        }
        None
    }

    #[inline(always)]
    fn complete(&mut self, now: Time, tag: u64, outcome: Outcome, trail: Trail<'_>) {
        let key = (tag >> POSITION_BITS) as usize;
        let job = &mut self.jobs[key];
        job.left -= 1;
        job.longest = job.longest.max(outcome.ran);
        job.succeeding &= outcome.status == Status::Succeeded;
        let is_last = job.left == 0;
        let longest = (is_last && job.succeeding).then_some(job.longest);
        let length = match &job.lengths {
            Lengths::Same(length) => *length,
            Lengths::Each(lengths) => lengths[(tag % (1 << POSITION_BITS)) as usize],
        };
        let times = JobTimes { due: job.due, lag: job.lag, longest, size: job.size };
        self.recorder.ended(now, times, length, &outcome, trail);

        if is_last {
            self.jobs.remove(key);
        }
        if let Some(vacancies) = &mut self.vacancies {
            vacancies.add(now, 1);
        }
        self.outstanding -= 1;
        self.ended += 1;
        self.last_outcome = now;
    }

    fn advance(&mut self, now: Time) {
        let (last_turn, had_room) = std::mem::replace(&mut self.turn, (now, false));
        if let Some(due) = self.next_due().filter(|_| !had_room) {
            self.recorder.measurement.pushed_back +=
                now - due.max(last_turn).max(self.recorder.window.start);
        }
        if let Some(gauge) = &mut self.gauge {
            gauge.read(now, self.outstanding, self.ended);
            let too_old = now - gauge.max_wait();
            self.recorder.measurement.tasks.rejected += self.skip(too_old);
        }
    }
}

impl Source for Generator {
    #[inline]
    fn next_job(&mut self, now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        self.run.as_mut()?.next_job(now, tasks)
    }

    #[inline]
    fn band_of(&self, tag: u64) -> Band {
        self.run
            .as_ref()
            .map_or(Band::default(), |run| run.jobs[(tag >> POSITION_BITS) as usize].band)
    }

    #[inline]
    fn warm(&self, tag: u64) {
        if let Some(run) = &self.run {
            let job = &run.jobs[(tag >> POSITION_BITS) as usize];
            std::hint::black_box((job.due, job.left, matches!(job.lengths, Lengths::Same(_))));
        }
    }

    #[inline(always)]
    fn complete(&mut self, now: Time, tag: u64, outcome: Outcome, trail: Trail<'_>) {
        if let Some(run) = &mut self.run {
            run.complete(now, tag, outcome, trail);
        }
    }

    fn restart(&mut self, tag: u64, after: Status) {
        if let Some(run) = &mut self.run
            && run.jobs[(tag >> POSITION_BITS) as usize].due >= run.recorder.window.start
        {
            run.recorder.measurement.tasks.preemptions += u64::from(after == Status::Preempted);
        }
    }

    fn held(&mut self, now: Time, slot_time: Span) {
        if let Some(run) = self.run.as_mut().filter(|run| run.recorder.window.contains(&now)) {
            run.recorder.measurement.held_slot_seconds += slot_time.as_secs_f64();
        }
    }

    fn advance(&mut self, now: Time) {
        if let Some(run) = &mut self.run {
            run.advance(now);
        }
    }

    fn deadline(&self, has_room: bool) -> Option<Time> {
        let run = self.run.as_ref()?;
        if has_room && run.preferences.as_ref().is_some_and(|own| !own.tasks.is_empty()) {
            return Some(Time::ZERO);
        }
        let due = run.next_due()?;
        let rejection = run.gauge.as_ref().map(|gauge| due + gauge.max_wait() + Span::millis(1));
        earliest(has_room.then_some(due), rejection)
    }
}
