//! From settings to an exit status: checking the input, and starting and stopping the pump.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use spadger_core::NodeId;
use spadger_library::{Canceller, Client, Fleet, Worker};
use spadger_os::overwrite::FileKind;
use spadger_wire::HandlerProtocol;
use tokio::sync::{Notify, oneshot};

use crate::input::read_ahead::ReadAhead;
use crate::input::{self, InputShape, ItemStream, Opening, ReadProgress, spool};
use crate::joblog::{self, JobLog};
use crate::marker::{FleetJob, Marker};
use crate::output::{JSON_KIND, OutputLayout, Sink};
use crate::pace::Pacer;
use crate::pump::Pump;
use crate::task_builder::TaskBuilder;
use crate::template::Hole;
use crate::{BROKEN_PIPE_STATUS, ERROR_STATUS};
use crate::{Console, HandlerChoice, InputMode, Item, Settings, Syntax, ValueSource};

/// The command and its input, checked as far as they can be before anything runs.
pub struct PreparedWork {
    settings: Settings,
    builder: TaskBuilder,
    layout: OutputLayout,
    items: ItemStream,
    progress: ReadProgress,
    /// How many items there are, if they have been counted.
    total: Option<u64>,
    log: Option<JobLog>,
    marker: Option<Marker>,
}

/// The same, before any job log or earlier results have been looked at.
pub(crate) struct OpenedWork {
    pub(crate) builder: TaskBuilder,
    pub(crate) layout: OutputLayout,
    pub(crate) items: ItemStream,
    pub(crate) progress: ReadProgress,
    pub(crate) shape: InputShape,
}

/// Work that is connected to a fleet, and ready for its first task.
pub struct Connected {
    pump: Pump,
    marker: Option<Marker>,
    client: Client,
    console: Console,
}

/// Work that has started.
pub struct RunningWork {
    client: Client,
    console: Console,
    canceller: Canceller,
    interrupt: Arc<Notify>,
    status: oneshot::Receiver<Result<u8, String>>,
}

impl OpenedWork {
    pub(crate) fn new(settings: &Settings, slots: u64) -> Result<Self, String> {
        use_tmpdir(settings)?;
        let width = match settings.jobs {
            Some(jobs) if settings.remote => u64::from(jobs.of(slots)).min(slots.max(1)),
            Some(jobs) => jobs.of(slots).into(),
            None => slots.max(1),
        };
        let opened = Opening::new(settings, width)?;
        let (shape, progress) = (opened.shape.clone(), opened.progress.clone());
        let (builder, layout) = interpret(settings, &shape)?;
        let items = opened.into_items(settings, &builder, width);
        Ok(Self { builder, layout, items, progress, shape })
    }
}

/// Reads the command and the other flags that have replacement strings, for input of this `shape`.
pub(crate) fn interpret(
    settings: &Settings,
    shape: &InputShape,
) -> Result<(TaskBuilder, OutputLayout), String> {
    let syntax = Syntax::new(&settings.spellings, shape.names.clone(), shape.max_values)
        .with_unnamed_columns(shape.has_unnamed_columns);
    let builder = TaskBuilder::new(settings, &syntax)?;
    let layout = OutputLayout::new(settings, &syntax, shape.names.clone(), builder.template())?;
    check_files(settings, &layout)?;
    Ok((builder, layout))
}

impl PreparedWork {
    /// Opens the input and the job log, and leaves out the tasks that a resumed run has done.
    ///
    /// There are `slots` cores here, or slots in the fleet, if [that matters](Settings::depends_on_slots).
    pub fn prepare(settings: Settings, slots: u64) -> Result<Self, String> {
        let OpenedWork { builder, layout, mut items, progress, .. } =
            OpenedWork::new(&settings, slots)?;
        let mut log = open_log(&settings)?;
        let marker = take_marker(&settings, log.as_ref(), &layout)?;
        if let (Some(log), InputMode::Failures) = (&mut log, &settings.input) {
            if builder.calls_handler
                || builder.other_holes().chain(layout.holes()).any(Hole::is_value)
            {
                return Err(
                    "the job log has no values for a handler, a tag or replacement strings: \
                            give --resume-failed, and the input"
                        .into(),
                );
            }
            items = log.failures(&settings.unlogged_flags())?;
        }
        if settings.is_piped() && (settings.joblog.is_some() || layout.folders.is_some()) {
            items = Box::new(items.map(|item| item.map(Item::hash_block)));
        }
        let earlier = builder.transfers.earlier_tasks();
        match &layout.folders {
            Some(folders) => items = folders.plan(items, &settings, earlier)?,
            None if settings.resume.is_some() && settings.joblog.is_none() => {
                return Err("--resume needs --joblog, or --results in folders".into());
            }
            None => {}
        }
        if let (Some(log), Some(resume)) = (&mut log, settings.resume) {
            items = log.resume(resume, items, &builder, earlier)?;
        }
        let mut total = None;
        if settings.halt.needs_total() || matches!(settings.input, InputMode::Parts(_)) {
            let (counted_items, count) = spool::count(items)?;
            items = counted_items;
            total = Some(count);
        }
        if matches!(settings.input, InputMode::Parts(_)) && settings.remote && !settings.dry_run {
            items = input::load_parts(items);
        }
        Ok(Self { settings, builder, layout, items, progress, total, log, marker })
    }

    /// The job of a run that had the same log or results, and whose tasks may still be on a fleet.
    pub fn left_behind(&self) -> Option<FleetJob> {
        self.marker.as_ref()?.left_behind()
    }

    /// Has its tasks wait so long for a worker, in place of what the settings said.
    pub fn wait_for_worker(&mut self, patience: Duration) {
        self.builder.job = self.builder.job.clone().wait_for_worker(patience);
    }

    /// Prints each command instead of running it, and returns the exit status.
    pub fn print_commands(self) -> Result<u8, String> {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        let mut written = Ok(());
        for item in self.items {
            let item = item?;
            let tag = self.layout.tag(&item);
            written = stdout.write_all(&[&tag[..], &self.builder.display(&item), b"\n"].concat());
            if written.is_err() {
                break;
            }
        }
        match written.and_then(|()| stdout.flush()) {
            Ok(()) => Ok(0),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(BROKEN_PIPE_STATUS),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Starts a fleet in this process, with one worker that can run the tasks.
    pub async fn local_fleet(&self) -> Result<Fleet, String> {
        let mut worker = Worker::builder().name(spadger_os::hostname());
        for resource in &self.settings.resources {
            worker =
                worker.parse_resource(&resource.to_string()).map_err(|cause| cause.to_string())?;
        }
        let cores = spadger_os::cores() as u32;
        let jobs = self.settings.jobs.map(|jobs| jobs.of(cores.into()));
        if self.settings.needs.gang.is_some() {
            // A gang runs here however few the cores are, and `-j` counts whole ones.
            let each = self.settings.needs.all_slots();
            let slots = jobs.map_or(cores.max(each), |jobs| jobs.saturating_mul(each));
            worker = worker.slots(slots.min(spadger_wire::limits::SLOTS));
        } else if let Some(jobs) = jobs {
            worker = worker.slots(jobs);
        }
        let worker = match &self.settings.handler {
            None => worker.allow_commands(),
            Some(_) if self.settings.brings_handler() => worker.allow_commands(),
            Some(HandlerChoice { name, command: Some((command, protocol)) }) => match protocol {
                HandlerProtocol::Lines => worker.process_handler(name, command),
                HandlerProtocol::Frames => worker.framed_handler(name, command),
            },
            Some(HandlerChoice { name, command: None }) => {
                return Err(format!(
                    "the handler `{name}` has no command: give --framed-handler or --handler {name}=COMMAND, or --connect to a fleet that has it"
                ));
            }
        };
        Fleet::local([worker]).await.map_err(|cause| cause.to_string())
    }

    /// Connects to `fleet`, and opens the outputs. Only a fleet that outlives this process has `schedulers`.
    pub async fn connect(
        self,
        fleet: &Fleet,
        schedulers: Vec<String>,
        console: Console,
    ) -> Result<Connected, String> {
        let Self { settings, mut builder, layout, items, progress, total, log, marker } = self;
        let client = fleet.connect().await.map_err(|cause| cause.to_string())?;
        if !settings.files.base.is_empty() {
            builder.transfers.see(&client.workers().await);
            builder.add_base_files()?;
        }
        if let Some(marker) = &marker {
            let id = client.id().await.map(NodeId).filter(|_| !schedulers.is_empty());
            marker.record(id.map(|client| FleetJob { client, schedulers }).as_ref())?;
        }
        client.check(&builder.job).map_err(|cause| cause.to_string())?;
        let pace = Pacer::new(&settings, builder.numbers_slots(&layout));
        let sink = Sink::open(&settings, layout, log, console.clone())?;
        let input = ReadAhead::start(items, progress, total).map_err(|cause| cause.to_string())?;
        let pump = Pump::new(settings, client.clone(), builder, pace, input, sink, console.clone());
        Ok(Connected { pump, marker, client, console })
    }
}

impl Connected {
    /// What the fleet's schedulers know its client by.
    pub async fn client_id(&self) -> Option<NodeId> {
        self.client.id().await.map(NodeId)
    }

    /// Starts to submit tasks and print their outcomes.
    ///
    /// That has a thread of its own, since writing output blocks for as long as its reader likes.
    pub fn start(self) -> io::Result<RunningWork> {
        let Self { pump, marker, client, console } = self;
        let runtime = tokio::runtime::Handle::current();
        let canceller = pump.canceller();
        let interrupt = Arc::<Notify>::default();
        let interrupted = Arc::clone(&interrupt);
        let (reply, status) = oneshot::channel();
        std::thread::Builder::new()
            .name("pump".into())
            .spawn(move || reply.send(runtime.block_on(pump.run(marker, &interrupted))))?;
        Ok(RunningWork { client, console, canceller, interrupt, status })
    }
}

impl RunningWork {
    /// Waits for the exit status. Nothing is lost if this is dropped while waiting.
    pub async fn wait(&mut self) -> Result<u8, String> {
        (&mut self.status).await.unwrap_or(Ok(ERROR_STATUS))
    }

    /// Cancels the tasks that have not ended, and starts no more.
    pub fn interrupt(&self) {
        // The pump may be blocked on its reader, and hear of it only later.
        self.canceller.cancel();
        self.interrupt.notify_one();
    }

    /// Leaves the fleet.
    pub async fn close(self) {
        self.console.finish();
        self.client.close().await;
    }
}

/// Makes `--tmpdir` the temporary folder of this process.
fn use_tmpdir(settings: &Settings) -> Result<(), String> {
    let Some(folder) = &settings.tmpdir else { return Ok(()) };
    tempfile::tempfile_in(folder)
        .map_err(|cause| format!("cannot write to --tmpdir {}: {cause}", folder.display()))?;
    tempfile::env::override_temp_dir(folder)
        .map_err(|_| "the temporary folder is already set".into())
}

/// Refuses to write over an input or another kind of file, or to write two things to one file.
fn check_files(settings: &Settings, layout: &OutputLayout) -> Result<(), String> {
    let outputs = [
        ("--joblog", settings.joblog.as_ref().map(|log| (log.path.as_path(), joblog::KIND))),
        ("--json", settings.output.json.as_deref().map(|path| (path, JSON_KIND))),
        ("--results", layout.table_file()),
    ];
    let outputs: Vec<(_, (&Path, FileKind))> =
        outputs.into_iter().filter_map(|(flag, file)| Some((flag, file?))).collect();
    for (index, &(flag, (output, kind))) in outputs.iter().enumerate() {
        if settings
            .sources
            .iter()
            .filter_map(ValueSource::path)
            .any(|input| same_file(input, output))
        {
            return Err(format!("{} is both an input and an output", output.display()));
        }
        let is_same = |other: &Path| {
            same_file(output, other)
                || std::path::absolute(output).ok() == std::path::absolute(other).ok()
        };
        if let Some((other, _)) = outputs[index + 1..].iter().find(|(_, (other, _))| is_same(other))
        {
            return Err(format!("{flag} and {other} name the same file"));
        }
        kind.check(output).map_err(|cause| format!("{flag} {}: {cause}", output.display()))?;
    }
    Ok(())
}

/// The job log, if there is one. A dry run opens it only to read it.
fn open_log(settings: &Settings) -> Result<Option<JobLog>, String> {
    let Some(path) = settings.joblog.as_ref().map(|log| &log.path) else { return Ok(None) };
    let retries = matches!(settings.input, InputMode::Failures);
    if retries && !path.exists() {
        return Err(format!("there is no job log {} to retry from", path.display()));
    }
    let is_needed = !settings.dry_run || retries || (settings.resume.is_some() && path.exists());
    let log = if is_needed { Some(JobLog::open(path)?) } else { None };
    // Opening the log may only now have made the file.
    if settings.output.json.as_ref().is_some_and(|json| same_file(path, json)) {
        return Err("--joblog and --json name the same file".into());
    }
    Ok(log)
}

/// Marks the run as under way, if it leaves anything to resume from.
fn take_marker(
    settings: &Settings,
    log: Option<&JobLog>,
    layout: &OutputLayout,
) -> Result<Option<Marker>, String> {
    if settings.dry_run {
        return Ok(None);
    }
    let in_results = layout
        .folders
        .as_ref()
        .map(|folders| folders.prepare().map(|()| folders.marker_path(&settings.command)));
    let in_results = in_results.transpose()?;
    let Some(path) = log.and_then(JobLog::marker_path).or(in_results) else { return Ok(None) };
    match Marker::take(path.clone(), settings.continues()) {
        Ok(None) if settings.continues() => {
            Err("the run that this would resume is still going: wait for it, or stop it".into())
        }
        taken => taken.map_err(|cause| format!("cannot write {}: {cause}", path.display())),
    }
}

fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| {
        path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
    };
    identity(a).is_some() && identity(a) == identity(b)
}
