//! Where each task that has ended goes: the output streams, the JSON and the job log.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use spadger_library::Status;

use crate::ended::Ended;
use crate::halt::Tally;
use crate::joblog::JobLog;
use crate::record::Record;
use crate::summary::Summary;
use crate::tagged::{Tagged, tag_of};
use crate::{Console, Settings, json};

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Sink {
    console: Console,
    /// `None` when the JSON takes its place.
    stdout: Option<BufWriter<File>>,
    json: Option<BufWriter<File>>,
    log: Option<JobLog>,
    tag: bool,
    summary: Summary,
    /// Once a write has failed, nothing more is written, and so nothing more is logged.
    broken: bool,
}

/// Why something could not be written.
pub(crate) enum WriteError {
    BrokenPipe,
    Other(String),
}

impl Sink {
    pub(crate) fn open(
        settings: &Settings,
        mut log: Option<JobLog>,
        console: Console,
    ) -> Result<Self, String> {
        // The standard library's own is flushed at every line.
        let stdout = io::stdout().as_fd().try_clone_to_owned();
        let stdout = File::from(stdout.map_err(|cause| cause.to_string())?);
        let resumes = settings.resume.is_some();
        let (stdout, json) = match &settings.json {
            None => (Some(stdout), None),
            Some(path) if path.as_os_str() == "-" => (None, Some(stdout)),
            Some(path) => (Some(stdout), Some(open_json(path, resumes)?)),
        };
        if let (Some(log), Some(file)) = (&mut log, &settings.joblog) {
            log.begin(file.append || resumes)?;
        }
        let buffered = |file| BufWriter::with_capacity(BUFFER_BYTES, file);
        Ok(Self {
            console,
            stdout: stdout.map(buffered),
            json: json.map(buffered),
            log,
            tag: settings.tag,
            summary: Summary::default(),
            broken: false,
        })
    }

    pub(crate) fn write(&mut self, ended: &Ended<'_>) -> Result<(), WriteError> {
        if self.broken {
            return Ok(());
        }
        if let Err(error) = self.print(ended) {
            self.broken = true;
            return Err(error);
        }
        self.summary.add(ended);
        if let Some(log) = &mut self.log {
            add_to_log(ended, log);
        }
        Ok(())
    }

    fn print(&mut self, ended: &Ended<'_>) -> Result<(), WriteError> {
        if let Some(file) = &mut self.json {
            self.console.hide_progress();
            json::write(ended, file).map_err(|cause| WriteError::new("the results", cause))?;
        }
        self.print_output(ended).map_err(|cause| WriteError::new("the output", cause))
    }

    fn print_output(&mut self, ended: &Ended<'_>) -> io::Result<()> {
        let Some(stdout) = &mut self.stdout else { return Ok(()) };
        let Ended { item, outcome, builder, .. } = *ended;
        let tag = if self.tag { tag_of(item) } else { Vec::new() };

        // A handler's answer is a line, even if it is empty.
        let is_answer = builder.calls_handler && outcome.status() == Status::Succeeded;
        if is_answer || !outcome.output().is_empty() {
            self.console.hide_progress();
            let mut tagged = Tagged::new(&mut *stdout, &tag);
            io::copy(&mut outcome.output().reader(), &mut tagged)?;
            if is_answer {
                tagged.write_all(b"\n")?;
            }
        }

        // A command that fails by itself has said why. Any other failure needs a note.
        let needs_note = outcome.error().is_some()
            || !matches!(outcome.status(), Status::Succeeded | Status::Failed);
        if needs_note || !outcome.stderr().is_empty() {
            self.console.hide_progress();
            stdout.flush()?;
            let mut stderr = Tagged::new(BufWriter::new(io::stderr().lock()), &tag);
            io::copy(&mut outcome.stderr().reader(), &mut stderr)?;
            stderr.flush()?;
        }
        if needs_note {
            self.console.say(&format!("task {}: {outcome}", item.number));
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<(), WriteError> {
        if self.broken {
            return Ok(());
        }
        let flushed = self.flush_in_order();
        self.broken = flushed.is_err();
        flushed
    }

    /// A task is logged only after its output is out, so a resumed run misses nothing.
    fn flush_in_order(&mut self) -> Result<(), WriteError> {
        if let Some(stdout) = &mut self.stdout {
            stdout.flush().map_err(|cause| WriteError::new("the output", cause))?;
        }
        if let Some(json) = &mut self.json {
            json.flush().map_err(|cause| WriteError::new("the results", cause))?;
        }
        if let Some(log) = &mut self.log {
            log.flush().map_err(WriteError::Other)?;
        }
        Ok(())
    }

    pub(crate) fn summarise(&self, tally: Tally) {
        if let Some(text) = self.summary.preferences() {
            self.console.say(&text);
        }
        if !self.broken
            && let Some(text) = self.summary.failures(tally)
        {
            self.console.say(&text);
        }
    }
}

impl WriteError {
    fn new(what: &str, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::BrokenPipe,
            _ => Self::Other(format!("cannot write {what}: {cause}")),
        }
    }
}

fn open_json(path: &Path, append: bool) -> Result<File, String> {
    let file = File::options().create(true).write(true).append(append).truncate(!append).open(path);
    file.map_err(|cause| format!("cannot write {}: {cause}", path.display()))
}

fn add_to_log(ended: &Ended<'_>, log: &mut JobLog) {
    let outcome = ended.outcome;
    let (exit, signal) = match (outcome.status(), outcome.exit_code(), outcome.signal()) {
        (Status::Succeeded, ..) => (0, 0),
        (Status::Failed, _, Some(signal)) => (0, signal),
        (Status::Failed, Some(code @ 1..), _) => (code, 0),
        (Status::Failed, ..) => (1, 0),
        (Status::TimedOut, ..) => (-1, 15),
        _ => (-1, 0),
    };
    log.add(&Record {
        number: ended.item.number,
        host: outcome.worker().unwrap_or("-"),
        started: ended.started(),
        ran: outcome.run_time(),
        received: outcome.output().len(),
        exit,
        signal,
        command: &ended.command(),
    });
}
