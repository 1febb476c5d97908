//! Where each task that has ended goes: the output streams, the results and the job log.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use spadger::{Output, Status};
use spadger_report::figures::{count, counted};
use spadger_run::{Item, JobLog, Record, Tagged, Tally};

use super::notes::Notes;
use super::recipe::Recipe;
use super::{Args, results};
use crate::cli::failure::{Failure, Fallible};

/// The exit status once nobody reads the output: that of death by SIGPIPE.
pub(super) const READER_GONE: u8 = 141;
/// Different causes of failure that the summary lists.
const CAUSES: usize = 10;
/// Characters of a command or a cause that a note quotes.
const QUOTED: usize = 200;

pub(super) struct Sink {
    pub(super) notes: Notes,
    /// `None` when the results take its place.
    stdout: Option<BufWriter<File>>,
    results: Option<BufWriter<File>>,
    log: Option<JobLog>,
    tag: bool,
    /// Each cause, how many tasks failed of it, and the first of those.
    failures: Vec<(String, u64, String)>,
    /// Tasks that ran where they preferred, and all that had a preference.
    preferred: (u64, u64),
    /// Once a write has failed, nothing more is written, and so nothing more is logged.
    broken: bool,
}

/// A task that has ended.
pub(super) struct Ended<'a> {
    pub(super) item: &'a Item,
    pub(super) outcome: &'a spadger::Outcome,
    pub(super) at: SystemTime,
    pub(super) recipe: &'a Recipe,
}

/// Why something could not be written.
pub(super) enum Spill {
    ReaderGone,
    Other(String),
}

impl Sink {
    pub(super) fn open(args: &Args, mut log: Option<JobLog>, notes: Notes) -> Fallible<Self> {
        // The standard library's own is flushed at every line.
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let (stdout, results) = match &args.json {
            None => (Some(stdout), None),
            Some(path) if path.as_os_str() == "-" => (None, Some(stdout)),
            Some(path) => {
                let keep = args.resume().is_some();
                let file = File::options()
                    .create(true)
                    .write(true)
                    .append(keep)
                    .truncate(!keep)
                    .open(path);
                (
                    Some(stdout),
                    Some(file.map_err(|cause| {
                        Failure::usage(format!("cannot write {}: {cause}", path.display()))
                    })?),
                )
            }
        };
        if let Some((log, (_, keep))) = log.as_mut().zip(args.joblog_path()) {
            log.begin(keep).map_err(Failure::run)?;
        }
        let [stdout, results] =
            [stdout, results].map(|file| Some(BufWriter::with_capacity(64 << 10, file?)));
        Ok(Self {
            notes,
            stdout,
            results,
            log,
            tag: args.tag,
            failures: Vec::new(),
            preferred: (0, 0),
            broken: false,
        })
    }

    pub(super) fn write(&mut self, ended: &Ended<'_>) -> Result<(), Spill> {
        if self.broken {
            return Ok(());
        }
        self.print(ended).inspect_err(|_| self.broken = true)?;
        if ended.outcome.status() != Status::Succeeded {
            self.count_failure(ended);
        }
        if let Some(there) = ended.outcome.ran_where_preferred() {
            self.preferred = (self.preferred.0 + u64::from(there), self.preferred.1 + 1);
        }
        if let Some(log) = &mut self.log {
            let Ended { item, outcome, recipe, .. } = *ended;
            let (exit, signal) = match (outcome.status(), outcome.exit_code(), outcome.signal()) {
                (Status::Succeeded, ..) => (0, 0),
                (Status::Failed, _, Some(signal)) => (0, signal),
                (Status::Failed, Some(code @ 1..), _) => (code, 0),
                (Status::Failed, ..) => (1, 0),
                (Status::TimedOut, ..) => (-1, 15),
                _ => (-1, 0),
            };
            let (host, command) = (outcome.worker().unwrap_or("-"), &recipe.display(item));
            let (started, ran, received) =
                (ended.started(), outcome.run_time(), outcome.output().len());
            log.add(&Record {
                number: item.number,
                host,
                started,
                ran,
                received,
                exit,
                signal,
                command,
            });
        }
        Ok(())
    }

    fn print(&mut self, ended: &Ended<'_>) -> Result<(), Spill> {
        let Ended { item, outcome, recipe, .. } = *ended;
        if let Some(results) = &mut self.results {
            self.notes.make_way();
            results::write(ended, results).map_err(|cause| Spill::new("the results", cause))?;
        }
        let Some(stdout) = &mut self.stdout else { return Ok(()) };
        let answered = recipe.calls_handler && outcome.status() == Status::Succeeded;
        let complaint = outcome.error().is_some()
            || !matches!(outcome.status(), Status::Succeeded | Status::Failed);
        let tag = tag(self.tag, item);
        let mut print = || {
            if answered || !outcome.output().is_empty() {
                self.notes.make_way();
                copy(
                    outcome.output(),
                    if answered { b"\n" } else { b"" },
                    Tagged::new(&mut *stdout, &tag),
                )?;
            }
            if complaint || !outcome.stderr().is_empty() {
                self.notes.make_way();
                stdout.flush()?;
                let mut stderr = BufWriter::new(io::stderr().lock());
                copy(outcome.stderr(), b"", Tagged::new(&mut stderr, &tag))?;
                stderr.flush()?;
            }
            Ok(())
        };
        print().map_err(|cause| Spill::new("the output", cause))?;
        if complaint {
            self.notes.say(&format!("task {}: {outcome}", item.number));
        }
        Ok(())
    }

    /// A task is logged only after its output is out, so a resumed run misses nothing.
    pub(super) fn flush(&mut self) -> Result<(), Spill> {
        if std::mem::replace(&mut self.broken, true) {
            return Ok(());
        }
        self.stdout
            .iter_mut()
            .try_for_each(Write::flush)
            .map_err(|cause| Spill::new("the output", cause))?;
        self.results
            .iter_mut()
            .try_for_each(Write::flush)
            .map_err(|cause| Spill::new("the results", cause))?;
        self.log.iter_mut().try_for_each(JobLog::flush).map_err(Spill::Other)?;
        self.broken = false;
        Ok(())
    }

    pub(super) fn halting(&self, item: &Item, outcome: &spadger::Outcome, now: bool, running: u64) {
        let rest = match (running, now) {
            (0, _) => String::new(),
            (_, true) => format!(", and stopping {}", counted(running, "other")),
            (_, false) => format!(
                ", once {} ended",
                counted(running, "other") + if running == 1 { " has" } else { " have" }
            ),
        };
        self.notes.say(&format!("halting after task {} ({outcome}){rest}", item.number));
    }

    fn count_failure(&mut self, ended: &Ended<'_>) {
        let cause = brief(&ended.outcome.to_string());
        if let Some((_, tasks, _)) = self.failures.iter_mut().find(|(known, ..)| *known == cause) {
            *tasks += 1;
        } else if self.failures.len() < CAUSES {
            let command = brief(&String::from_utf8_lossy(&ended.recipe.display(ended.item)));
            self.failures.push((cause, 1, format!("task {}: {command}", ended.item.number)));
        }
    }

    pub(super) fn summarise(&self, tally: Tally) {
        if let (there, all @ 1..) = self.preferred {
            self.notes.say(&format!(
                "{} of {} ran on a preferred worker",
                count(there),
                counted(all, "task")
            ));
        }
        if tally.failed == 0 || self.broken {
            return;
        }
        let mut text =
            format!("{} of {} failed", count(tally.failed), counted(tally.ended, "task"));
        for (cause, tasks, first) in &self.failures {
            text += &format!(
                "\n  {} × {cause} ({}{first})",
                count(*tasks),
                if *tasks > 1 { "such as " } else { "" }
            );
        }
        match tally.failed - self.failures.iter().map(|(_, tasks, _)| tasks).sum::<u64>() {
            0 => self.notes.say(&text),
            others => self.notes.say(&format!("{text}\n  {} × another cause", count(others))),
        }
    }
}

impl Ended<'_> {
    /// When its last attempt started, since 1970 and by this host's clock.
    pub(super) fn started(&self) -> Duration {
        self.at
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .saturating_sub(self.outcome.run_time())
    }
}

impl Spill {
    fn new(what: &str, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderGone,
            _ => Self::Other(format!("cannot write {what}: {cause}")),
        }
    }
}

/// What `--tag` puts before the item's lines, if it is `wanted`.
pub(super) fn tag(wanted: bool, item: &Item) -> Vec<u8> {
    if wanted { [item.values.join(&b' '), b"\t".to_vec()].concat() } else { Vec::new() }
}

fn copy(output: &Output, end: &[u8], mut writer: impl Write) -> io::Result<()> {
    io::copy(&mut output.reader(), &mut writer)?;
    writer.write_all(end)
}

fn brief(text: &str) -> String {
    let start: String =
        text.chars().take(QUOTED).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(QUOTED).is_some() { start + "…" } else { start }
}
