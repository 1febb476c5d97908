//! The run's own standard output and error, as tasks' output reaches them.

use std::fs::File;
use std::io::{self, BufWriter, StderrLock, Write};

use spadger_library::{LiveEvent, Restart, Status};

use super::live::LiveTask;
use super::tagged::Tagged;
use crate::ended::Ended;
use crate::{Console, Grouping};

pub(super) struct Printer {
    stdout: BufWriter<File>,
    console: Console,
    grouping: Grouping,
}

impl Printer {
    pub(super) fn new(stdout: BufWriter<File>, console: Console, grouping: Grouping) -> Self {
        Self { stdout, console, grouping }
    }

    /// Standard output, at the start of a line.
    pub(super) fn stdout<'a>(&'a mut self, tag: &'a [u8]) -> Tagged<'a, &'a mut BufWriter<File>> {
        self.console.hide_progress();
        Tagged::new(&mut self.stdout, tag)
    }

    /// Writes to standard error, after all that has gone to standard output.
    fn write_stderr(
        &mut self,
        tag: &[u8],
        write: impl FnOnce(&mut Tagged<'_, BufWriter<StderrLock<'_>>>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.console.hide_progress();
        self.stdout.flush()?;
        let mut stderr = Tagged::new(BufWriter::new(io::stderr().lock()), tag);
        write(&mut stderr)?;
        stderr.flush()
    }

    pub(super) fn print_line(&mut self, tag: &[u8], line: &[u8]) -> io::Result<()> {
        self.stdout(tag).write_all(&[line, b"\n"].concat())
    }

    pub(super) fn print_stderr(&mut self, tag: &[u8], ended: &Ended<'_>) -> io::Result<()> {
        let output = ended.outcome.stderr();
        if output.is_empty() {
            return Ok(());
        }
        self.write_stderr(tag, |stderr| io::copy(&mut output.reader(), stderr).map(drop))
    }

    /// A command that fails by itself has said why. Any other failure needs a note.
    pub(super) fn note_failure(
        &mut self,
        Ended { item, outcome, .. }: &Ended<'_>,
    ) -> io::Result<()> {
        if outcome.error().is_some()
            || !matches!(outcome.status(), Status::Succeeded | Status::Failed)
        {
            self.say(&format!("task {}: {outcome}", item.number))?;
        }
        Ok(())
    }

    /// Prints what a running task has held.
    pub(super) fn print_live(
        &mut self,
        tag: &[u8],
        number: u64,
        task: &mut LiveTask,
    ) -> io::Result<()> {
        let grouping = self.grouping;
        for event in std::mem::take(&mut task.held) {
            match event {
                LiveEvent::Printed { stdout, stderr } => {
                    task.has_printed = true;
                    if !stdout.is_empty() {
                        task.stdout.write(stdout, grouping, &mut self.stdout(tag))?;
                    }
                    if !stderr.is_empty() {
                        self.write_stderr(tag, |writer| {
                            task.stderr.write(stderr, grouping, writer)
                        })?;
                    }
                }
                LiveEvent::Restarted { after } if task.has_printed => {
                    task.has_printed = false;
                    // The next attempt's first line must not run on from this one's last.
                    self.finish_live(tag, task, b"\n")?;
                    let cause = match after {
                        Restart::TimedOut => "timed out",
                        Restart::Lost => "was lost",
                        Restart::Preempted => "was preempted",
                        _ => "failed",
                    };
                    self.say(&format!(
                        "task {number} {cause}, and starts over: its output may repeat"
                    ))?;
                }
                LiveEvent::Restarted { .. } => {}
            }
        }
        Ok(())
    }

    /// Prints the lines that a task has not ended, each with `ending`.
    pub(super) fn finish_live(
        &mut self,
        tag: &[u8],
        task: &mut LiveTask,
        ending: &[u8],
    ) -> io::Result<()> {
        if task.stdout.is_mid_line() {
            let mut stdout = self.stdout(tag);
            task.stdout.finish(&mut stdout)?;
            stdout.write_all(ending)?;
        }
        if task.stderr.is_mid_line() {
            self.write_stderr(tag, |stderr| {
                task.stderr.finish(stderr)?;
                stderr.write_all(ending)
            })?;
        }
        Ok(())
    }

    fn say(&mut self, note: &str) -> io::Result<()> {
        self.stdout.flush()?;
        self.console.say(note);
        Ok(())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}
