//! Recorded workloads: `.tr`, `.swf` and CSV, plain or gzipped.

mod csv;
mod lines;
mod number;
mod spaced;

use std::io::Read;

use rand::seq::SliceRandom;
use spadger_protocol::{Span, limits, seeded};

use self::lines::Lines;
use self::number::{Number, Numbers};

/// Tasks in one trace.
const MAX_TASKS: usize = 50_000_000;
/// Bytes in one line.
pub const MAX_LINE: usize = 32 << 20;

/// Jobs in order of arrival, the first at zero.
#[derive(Debug, PartialEq, Eq)]
pub struct Trace {
    jobs: Vec<Job<Span>>,
    tasks: usize,
    skipped: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Job<T> {
    arrival: T,
    lengths: Vec<T>,
}

/// How a trace is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A job a line: arrival, task count, mean length, then each length.
    Tr,
    /// The Standard Workload Format.
    Swf,
    /// A task a row, under a header.
    Csv,
}

/// Why a trace is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map_or(String::new(), |line| format!("line {line}: ")))]
pub struct Error {
    /// Where, counting from 1, unless the fault is in the file as a whole.
    pub line: Option<u64>,
    /// What is wrong.
    pub cause: String,
}

impl Format {
    /// The format that a file's name implies. Any other name is taken for CSV.
    pub fn of(name: &str) -> Self {
        match name.to_lowercase().trim_end_matches(".gz").trim_end_matches(".txt").rsplit_once('.')
        {
            Some((_, "tr")) => Self::Tr,
            Some((_, "swf")) => Self::Swf,
            _ => Self::Csv,
        }
    }
}

impl Trace {
    /// Reads a whole trace, and divides its times by `speed`.
    pub fn read(input: impl Read, format: Format, speed: f64) -> Result<Self, Error> {
        let (mut lines, mut draft) = (Lines::new(input)?, Draft::default());
        let read = match format {
            Format::Tr => spaced::read_tr(&mut lines, &mut draft),
            Format::Swf => spaced::read_swf(&mut lines, &mut draft),
            Format::Csv => csv::read(&mut lines, &mut draft),
        };
        read.map_err(|cause| Error { line: lines.number(), cause })?;
        draft.finish(speed)
    }

    /// How many jobs it has.
    pub fn jobs(&self) -> usize {
        self.jobs.len()
    }

    /// How many tasks it has.
    pub fn tasks(&self) -> usize {
        self.tasks
    }

    /// Rows that the format marks as unknown, or as part of a job that is listed elsewhere.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// When the last job arrives.
    pub fn last_arrival(&self) -> Span {
        self.jobs.last().map_or(Span::ZERO, |job| job.arrival)
    }

    pub(crate) fn arrival(&self, job: usize) -> Option<Span> {
        self.jobs.get(job).map(|job| job.arrival)
    }

    pub(crate) fn lengths(&self, job: usize) -> &[Span] {
        &self.jobs[job].lengths
    }
}

/// A trace that is being read. What its numbers mean is known only at the end.
#[derive(Debug, Default)]
struct Draft {
    jobs: Vec<Job<Number>>,
    numbers: Numbers,
    tasks: usize,
    skipped: u64,
}

impl Draft {
    /// Checks that a job may grow by `more` tasks to `width`, before any is stored.
    fn make_room(&mut self, width: usize, more: usize) -> Result<(), String> {
        if width > limits::JOB {
            return Err(format!("a job has over the limit of {} tasks", limits::JOB));
        }
        self.tasks += more;
        if self.tasks > MAX_TASKS {
            return Err(format!("the trace has over the limit of {MAX_TASKS} tasks"));
        }
        Ok(())
    }

    fn finish(self, speed: f64) -> Result<Trace, Error> {
        let whole_file = |cause: &str| Error { line: None, cause: cause.into() };
        let value = self.numbers.reading()?;
        let first = self
            .jobs
            .iter()
            .map(|job| value(job.arrival))
            .min()
            .ok_or(whole_file("it has no jobs"))?;
        let scale = |time: Span| if speed == 1.0 { time } else { time.scale(speed.recip()) };

        let resolve = |job: Job<Number>| {
            let mut lengths: Vec<_> =
                job.lengths.into_iter().map(|length| scale(value(length))).collect();
            lengths.sort_unstable();
            Job { arrival: scale(value(job.arrival) - first), lengths }
        };
        let mut jobs: Vec<_> = self.jobs.into_iter().map(resolve).collect();
        if jobs
            .iter()
            .any(|job| job.arrival > Span::LONGEST || job.lengths.last() > Some(&Span::LONGEST))
        {
            return Err(whole_file(
                "it lasts over the limit of ten years: are its times in seconds?",
            ));
        }

        // The order of the rows must not matter, and a sorted order would favour short tasks.
        jobs.sort_unstable();
        let mut rng = seeded(0, 0);
        jobs.chunk_by_mut(|a, b| a.arrival == b.arrival)
            .for_each(|together| together.shuffle(&mut rng));
        jobs.iter_mut().for_each(|job| job.lengths.shuffle(&mut rng));
        Ok(Trace { jobs, tasks: self.tasks, skipped: self.skipped })
    }
}
