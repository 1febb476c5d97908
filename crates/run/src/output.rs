//! Where tasks' output and endings go: the output streams, files, the JSON and the job log.

mod appending;
mod folders;
pub(crate) mod json;
mod layout;
mod live;
mod printer;
mod summary;
mod table;
mod tagged;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use spadger_os::overwrite;

use self::folders::Manifest;
pub(crate) use self::json::KIND as JSON_KIND;
pub(crate) use self::layout::OutputLayout;
pub(crate) use self::live::LiveTask;
use self::printer::Printer;
pub(crate) use self::summary::Summary;
use self::table::{ResultsFormat, ResultsTable};
use crate::EndedTally;
use crate::ended::Ended;
use crate::joblog::JobLog;
use crate::task_builder::TaskBuilder;
use crate::{Console, Item, Settings};

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Sink {
    console: Console,
    pub(crate) layout: OutputLayout,
    /// Of results in folders.
    manifest: Option<Manifest>,
    /// `None` when the JSON takes its place.
    printer: Option<Printer>,
    json: Option<BufWriter<File>>,
    table: Option<ResultsTable>,
    log: Option<JobLog>,
    saves_files: bool,
    prints_commands: bool,
    /// Whether outputs that are not saved as results are printed.
    pub(crate) prints_outputs: bool,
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
        layout: OutputLayout,
        mut log: Option<JobLog>,
        console: Console,
    ) -> Result<Self, String> {
        let output = &settings.output;
        let continues = settings.continues();
        let mut json = None;
        if let Some(path) = &output.json {
            if continues {
                mend(path, ResultsFormat::Json)?;
            }
            json = Some(open(path, continues, &console)?);
        }
        let mut table = None;
        if let Some((path, format)) = &layout.table {
            let columns = if continues { mend(path, *format)? } else { 0 };
            let file = open(path, continues, &console)?;
            table = Some(ResultsTable::new(file, *format, layout.names.clone(), columns));
        }
        let mut printer = None;
        if output.json.as_deref() != Some(Path::new("-")) {
            let stdout = open(Path::new("-"), true, &console)?;
            printer = Some(Printer::new(stdout, console.clone(), output.grouping));
        }
        if let (Some(log), Some(file)) = (&mut log, &settings.joblog) {
            log.begin(file.append || continues, settings.unlogged_flags(), &console)?;
        }
        Ok(Self {
            console,
            manifest: layout.folders.as_ref().map(Manifest::of),
            layout,
            printer,
            json,
            table,
            log,
            saves_files: output.files,
            prints_commands: output.prints_commands,
            prints_outputs: true,
            summary: Summary::default(),
            broken: false,
        })
    }

    /// Prints what has come from a task whose turn it is, and which may still be running.
    pub(crate) fn write_live(
        &mut self,
        item: &Item,
        builder: &TaskBuilder,
        task: &mut LiveTask,
    ) -> Result<(), WriteError> {
        self.unless_broken(|sink| {
            let Some(printer) = &mut sink.printer else { return Ok(()) };
            let tag = sink.layout.tag(item);
            if !std::mem::replace(&mut task.has_begun, true) && sink.prints_commands {
                printer.print_line(&tag, &builder.display(item)).map_err(of_output)?;
            }
            printer.print_live(&tag, item.number, task).map_err(of_output)
        })
    }

    /// Prints the rest of a task's live output, once that has all been given to [`Sink::write_live`].
    pub(crate) fn finish_live(
        &mut self,
        item: &Item,
        task: &mut LiveTask,
    ) -> Result<(), WriteError> {
        self.unless_broken(|sink| {
            let Some(printer) = &mut sink.printer else { return Ok(()) };
            printer.finish_live(&sink.layout.tag(item), task, b"").map_err(of_output)
        })
    }

    /// Takes a task that has ended.
    pub(crate) fn write(&mut self, ended: &Ended<'_>) -> Result<(), WriteError> {
        self.unless_broken(|sink| {
            let file = sink.save(ended)?;
            sink.print(ended, file).map_err(of_output)?;
            sink.summary.add(ended);
            sink.log.as_mut().map_or(Ok(()), |log| log.add(ended)).map_err(WriteError::Other)
        })
    }

    fn unless_broken(
        &mut self,
        write: impl FnOnce(&mut Self) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        if self.broken {
            return Ok(());
        }
        let written = write(self);
        self.broken = written.is_err();
        written
    }

    /// Writes whatever is not printed. With `--files`, it returns the file that has the output.
    fn save(&mut self, ended: &Ended<'_>) -> Result<Option<PathBuf>, WriteError> {
        if let Some(file) = &mut self.json {
            self.console.hide_progress();
            json::write(ended, file).map_err(of_results)?;
        }
        if let Some(table) = &mut self.table {
            self.console.hide_progress();
            table.write(ended).map_err(of_results)?;
        }
        let file = match self.layout.folders.as_ref().zip(self.manifest.as_mut()) {
            Some(_) if ended.item.refusal.is_some() || !ended.may_have_started() => None,
            Some((folders, manifest)) => {
                Some(folders.save(ended, manifest).map_err(WriteError::Other)?)
            }
            None if self.saves_files => Some(save_in_new_file(ended)?),
            None => None,
        };
        Ok(file.filter(|_| self.saves_files))
    }

    fn print(&mut self, ended: &Ended<'_>, file: Option<PathBuf>) -> io::Result<()> {
        let Some(printer) = &mut self.printer else { return Ok(()) };
        if ended.live_stdout_len.is_some() {
            return printer.note_failure(ended);
        }
        let tag = self.layout.tag(ended.item);
        let prints = self.prints_outputs && self.layout.folders.is_none() && self.table.is_none();
        if self.prints_commands {
            printer.print_line(&tag, &ended.command())?;
        }
        if let Some(file) = file {
            printer.print_line(&tag, file.as_os_str().as_bytes())?;
        } else if prints && ended.has_stdout() {
            ended.write_stdout(&mut printer.stdout(&tag))?;
        }
        if prints {
            printer.print_stderr(&tag, ended)?;
        }
        printer.note_failure(ended)
    }

    /// A task is logged only after its output is out, so a resumed run misses nothing.
    pub(crate) fn flush(&mut self) -> Result<(), WriteError> {
        self.unless_broken(|sink| {
            if let Some(printer) = &mut sink.printer {
                printer.flush().map_err(of_output)?;
            }
            if let Some(json) = &mut sink.json {
                json.flush().map_err(of_results)?;
            }
            if let Some(table) = &mut sink.table {
                table.flush().map_err(of_results)?;
            }
            if let Some(log) = &mut sink.log {
                log.flush().map_err(WriteError::Other)?;
            }
            Ok(())
        })
    }

    /// `sick` has the workers that the run stopped using, by name, each with the cause.
    pub(crate) fn summarise(&self, tally: EndedTally, sick: &[(String, String)]) {
        if let Some(text) = self.summary.preferences() {
            self.console.say(&text);
        }
        if !self.broken
            && let Some(text) = self.summary.failures(tally)
        {
            self.console.say(&text);
        }
        for (worker, cause) in sick {
            self.console.say(&format!("worker {worker:?} was shunned: {cause}"));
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

fn of_output(cause: io::Error) -> WriteError {
    WriteError::new("the output", cause)
}

fn of_results(cause: io::Error) -> WriteError {
    WriteError::new("the results", cause)
}

/// Opens `path`, or standard output for `-`. The standard library's own is flushed at every line.
fn open(path: &Path, append: bool, console: &Console) -> Result<BufWriter<File>, String> {
    if !append {
        console.keep_old(path)?;
    }
    let file = overwrite::own_stream(path)
        .map_or_else(|| File::options().create(true).append(true).open(path), Ok);
    let file = file.map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    Ok(BufWriter::with_capacity(BUFFER_BYTES, file))
}

/// Readies any file of an earlier run for more records. If it is a table, this returns its columns.
fn mend(path: &Path, format: ResultsFormat) -> Result<usize, String> {
    if !path.is_file() || overwrite::own_stream(path).is_some() {
        return Ok(0);
    }
    let mended = File::options().read(true).append(true).open(path).and_then(|file| match format {
        ResultsFormat::Json => appending::mend_json(&file).map(|()| 0),
        ResultsFormat::Csv(delimiter) => appending::mend_table(&file, delimiter),
    });
    mended.map_err(|cause| format!("cannot add to {}: {cause}", path.display()))
}

/// Saves a task's standard output in the temporary folder, under a name like GNU parallel's.
fn save_in_new_file(ended: &Ended<'_>) -> Result<PathBuf, WriteError> {
    let save = || {
        let file = tempfile::Builder::new().prefix("par").suffix(".par").tempfile()?;
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file.as_file());
        ended.write_stdout(&mut writer)?;
        writer.flush()?;
        drop(writer);
        Ok(file.keep()?.1)
    };
    save().map_err(|cause| {
        WriteError::new(&format!("to {}", tempfile::env::temp_dir().display()), cause)
    })
}
