//! A trace that is being read. What its numbers mean, and so which rows share a job, is known only
//! at the end.

use std::collections::BTreeMap;

use rand::seq::SliceRandom;
use spadger_core::{Span, seeded};
use spadger_wire::limits;

use super::calendar::{self, Clock, DateOrder, LocalZone};
use super::number::{Number, Numbers, excerpt};
use super::reading::{Skip, Skipped};
use super::{Trace, TraceError, TraceJob, TraceOptions, TraceReading};

/// Tasks in one trace.
const MAX_TASKS: usize = 50_000_000;

#[derive(Debug, Default)]
pub(super) struct TraceDraft {
    pub(super) numbers: Numbers,
    pub(super) date_order: Option<DateOrder>,
    pub(super) zone: LocalZone,
    /// What the reader assumed.
    pub(super) notes: Vec<String>,
    /// What it may have misread.
    pub(super) warnings: Vec<String>,
    speed: f64,
    skips_bad_rows: bool,
    /// Of the row that is being read.
    line: Option<u64>,
    pieces: Vec<TaskGroup>,
    /// The place of each named job's latest piece.
    latest: BTreeMap<String, usize>,
    tasks: usize,
    skipped: Skipped,
}

/// Tasks of one name whose arrivals are written alike.
#[derive(Debug)]
struct TaskGroup {
    /// Stands for the name: it is the place of the first piece that had it.
    id: usize,
    arrival: Number,
    lengths: Vec<Number>,
}

/// Why a row was not added.
#[derive(Debug)]
pub(super) enum LeftOut {
    /// Its format says that it is no task.
    Skipped(Skip),
    /// It cannot be right.
    Bad(String),
    /// It takes the trace past a limit, which no flag excuses.
    OverLimit(String),
}

impl From<Skip> for LeftOut {
    fn from(reason: Skip) -> Self {
        Self::Skipped(reason)
    }
}

impl From<String> for LeftOut {
    fn from(cause: String) -> Self {
        Self::Bad(cause)
    }
}

impl From<&str> for LeftOut {
    fn from(cause: &str) -> Self {
        Self::Bad(cause.into())
    }
}

pub(super) fn check_width(tasks: usize) -> Result<(), LeftOut> {
    if tasks > limits::JOB { Err(LeftOut::OverLimit(too_wide())) } else { Ok(()) }
}

fn too_wide() -> String {
    format!("a job has over the limit of {} tasks", limits::JOB)
}

impl TraceDraft {
    pub(super) fn new(options: &TraceOptions) -> Self {
        Self { speed: options.speed, skips_bad_rows: options.skip_bad_rows, ..Self::default() }
    }

    /// Whether it has had no row yet.
    pub(super) fn is_blank(&self) -> bool {
        self.tasks == 0 && self.skipped.total() == 0
    }

    pub(super) fn tasks(&self) -> usize {
        self.tasks
    }

    /// Has `read` add the row on `line`. It fails if the file is to be refused.
    pub(super) fn row(
        &mut self,
        line: Option<u64>,
        read: impl FnOnce(&mut Self) -> Result<(), LeftOut>,
    ) -> Result<(), String> {
        self.line = line;
        let numbers_before = self.numbers.clone();
        let Err(left_out) = read(self) else { return Ok(()) };
        // A row that is left out says nothing of the decimal mark.
        self.numbers = numbers_before;
        match left_out {
            LeftOut::Skipped(reason) => self.skipped.add(reason),
            LeftOut::Bad(cause) if self.skips_bad_rows => {
                self.skipped.add_bad(TraceError { line, cause });
            }
            LeftOut::Bad(cause) => {
                return Err(format!("{cause} (--skip-bad-rows leaves such rows out)"));
            }
            LeftOut::OverLimit(cause) => return Err(cause),
        }
        Ok(())
    }

    /// Reads the length of time `what`. A bare number counts `unit`s.
    pub(super) fn span(&mut self, text: &str, what: &str, unit: Span) -> Result<Number, String> {
        let text = text.trim();
        let read = match self.numbers.read(text, unit, self.line) {
            Ok(None) => calendar::span(text).map(Number::exactly),
            Ok(Some(number)) => Ok(number),
            Err(fault) => Err(fault),
        };
        read.map_err(|fault| explain(what, text, fault))
    }

    /// Reads the moment `what`, which is a date or else a span from any origin.
    pub(super) fn moment(
        &mut self,
        text: &str,
        what: &str,
        unit: Span,
    ) -> Result<(Number, Clock), String> {
        let span = self.span(text, what, unit);
        span.map(|span| (span, Clock::Elapsed)).or_else(|not_a_span| {
            let date = calendar::date(text, self.date_order, &mut self.zone)
                .map_err(|fault| explain(what, text, fault))?;
            let (elapsed, clock) = date.ok_or(not_a_span)?;
            Ok((Number::exactly(elapsed), clock))
        })
    }

    /// Adds tasks to the job of this name and arrival. Without a name, they are a job of their own.
    pub(super) fn add(
        &mut self,
        name: Option<&str>,
        arrival: Number,
        lengths: impl ExactSizeIterator<Item = Number> + Clone,
    ) -> Result<(), LeftOut> {
        let latest = name.and_then(|name| self.latest.get(name).copied());
        let same = latest.filter(|&place| self.pieces[place].arrival == arrival);
        let so_far = same.map_or(0, |place| self.pieces[place].lengths.len());
        check_width(lengths.len().saturating_add(so_far))?;
        if lengths.clone().any(|length| self.scale(self.numbers.likely(length)) > Span::LONGEST) {
            return Err("a task lasts over the limit of ten years: is it in seconds?".into());
        }
        self.tasks += lengths.len();
        if self.tasks > MAX_TASKS {
            let cause = format!("the trace has over the limit of {MAX_TASKS} tasks");
            return Err(LeftOut::OverLimit(cause));
        }

        if let Some(place) = same {
            self.pieces[place].lengths.extend(lengths);
            return Ok(());
        }
        let place = self.pieces.len();
        let id = latest.map_or(place, |latest| self.pieces[latest].id);
        self.pieces.push(TaskGroup { id, arrival, lengths: lengths.collect() });
        if let Some(name) = name {
            self.latest.insert(name.into(), place);
        }
        Ok(())
    }

    fn scale(&self, time: Span) -> Span {
        if self.speed == 1.0 { time } else { time.scale(self.speed.recip()) }
    }

    /// The trace, and the account of a file that was read as `form`.
    pub(super) fn finish(mut self, form: String) -> Result<(Trace, TraceReading), TraceError> {
        let mut notes = vec![format!("read as {form}")];
        notes.append(&mut self.notes);
        notes.extend(self.zone.note());
        notes.extend(self.skipped.describe());
        let (mut jobs, split) = self.join_pieces()?;
        notes.extend(split);
        let Some(first) = jobs.iter().map(|job| job.arrival).min() else {
            return Err(TraceError::of_file(format!("it has no jobs: {}", notes.join("; "))));
        };

        for TraceJob { arrival, lengths } in &mut jobs {
            *arrival = self.scale(*arrival - first);
            lengths.iter_mut().for_each(|length| *length = self.scale(*length));
            lengths.sort_unstable();
            if lengths.len() > limits::JOB {
                return Err(TraceError::of_file(too_wide()));
            }
            if *arrival > Span::LONGEST || lengths.last() > Some(&Span::LONGEST) {
                return Err(TraceError::of_file(
                    "it lasts over the limit of ten years: are its times in seconds?",
                ));
            }
        }

        // The order of the rows must not matter, and a sorted order would favour short tasks.
        jobs.sort_unstable();
        let mut rng = seeded(0, 0);
        jobs.chunk_by_mut(|a, b| a.arrival == b.arrival)
            .for_each(|together| together.shuffle(&mut rng));
        jobs.iter_mut().for_each(|job| job.lengths.shuffle(&mut rng));

        let warnings = self.warnings.into_iter().chain(self.numbers.warning()).collect();
        let reading = TraceReading { notes, warnings, skipped_rows: self.skipped.total() };
        Ok((Trace { jobs, tasks: self.tasks }, reading))
    }

    /// A job for each name and arrival, and a note if that makes several of one name.
    fn join_pieces(&mut self) -> Result<(Vec<TraceJob>, Option<String>), TraceError> {
        let mark = self.numbers.decimal_mark()?;
        let name_of_id = |id| {
            let mut names = self.latest.iter();
            names.find(|&(_, &place)| self.pieces[place].id == id).map(|(name, _)| excerpt(name))
        };
        let mut keys: Vec<_> =
            self.pieces.iter().map(|piece| (piece.id, piece.arrival.value(mark))).collect();
        keys.sort_unstable();
        keys.dedup();
        let split = keys.chunk_by(|a, b| a.0 == b.0).filter(|arrivals| arrivals.len() > 1);
        let note = split.clone().next().and_then(|arrivals| {
            let (name, jobs) = (name_of_id(arrivals[0].0)?, arrivals.len());
            let others = match split.count() - 1 {
                0 => String::new(),
                others => format!(", and likewise {others} more"),
            };
            Some(format!("job `{name}` has {jobs} arrivals, so it counts as {jobs} jobs{others}"))
        });

        let mut pieces = std::mem::take(&mut self.pieces);
        pieces.sort_unstable_by_key(|piece| (piece.id, piece.arrival.value(mark)));
        let (mut jobs, mut last_key) = (Vec::<TraceJob>::with_capacity(keys.len()), None);
        for TaskGroup { id, arrival, lengths } in pieces {
            let arrival = arrival.value(mark);
            let lengths = lengths.into_iter().map(|length| length.value(mark));
            match jobs.last_mut() {
                Some(job) if last_key == Some((id, arrival)) => job.lengths.extend(lengths),
                _ => jobs.push(TraceJob { arrival, lengths: lengths.collect() }),
            }
            last_key = Some((id, arrival));
        }
        Ok((jobs, note))
    }
}

fn explain(what: &str, text: &str, fault: &str) -> String {
    match text {
        "" => format!("the {what} is missing"),
        _ => format!("the {what} `{}` {fault}", excerpt(text)),
    }
}
