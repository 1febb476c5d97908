//! From settings to an exit status: checking the input, and starting and stopping the pump.

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use spadger_library::{Canceller, Client, Fleet, Worker};
use tokio::sync::{Notify, oneshot};

use crate::halt::{BROKEN_PIPE_STATUS, ERROR_STATUS};
use crate::input::{Input, Items, ReadProgress};
use crate::joblog::JobLog;
use crate::pump::Pump;
use crate::read_ahead::ReadAhead;
use crate::sink::Sink;
use crate::tagged::tag_of;
use crate::task_builder::TaskBuilder;
use crate::{Console, Handler, Settings, Source, spool};

/// The command and its input, checked as far as they can be before anything runs.
pub struct Work {
    settings: Settings,
    builder: TaskBuilder,
    items: Items,
    progress: ReadProgress,
    /// How many items there are, if `--halt` needs to know.
    total: Option<u64>,
    log: Option<JobLog>,
}

/// Work that is connected to a fleet, and ready for its first task.
pub struct Connected {
    pump: Pump,
    client: Client,
    console: Console,
}

/// Work that has started.
pub struct Running {
    client: Client,
    console: Console,
    canceller: Canceller,
    interrupt: Arc<Notify>,
    status: oneshot::Receiver<Result<u8, String>>,
}

impl Work {
    /// Opens the input and the job log, and leaves out the tasks that a resumed run has done.
    pub fn prepare(settings: Settings) -> Result<Self, String> {
        let builder = TaskBuilder::new(&settings)?;
        check_inputs(&settings)?;
        let input = Input::open(settings.sources.clone(), settings.null)?;
        let progress = input.progress();
        let mut items: Items = Box::new(input);

        let mut log = open_log(&settings)?;
        if let (Some(log), Some(resume)) = (&mut log, settings.resume) {
            items = log.resume(resume, items, |item| builder.display(item))?;
        }
        let mut total = None;
        if settings.halt.needs_total() {
            let (counted_items, count) = spool::count(items)?;
            items = counted_items;
            total = Some(count);
        }
        Ok(Self { settings, builder, items, progress, total, log })
    }

    /// Prints each command instead of running it, and returns the exit status.
    pub fn print_commands(self) -> Result<u8, String> {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        let mut written = Ok(());
        for item in self.items {
            let item = item?;
            let tag = if self.settings.tag { tag_of(&item) } else { Vec::new() };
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
        let mut worker = Worker::builder().name(spadger_runtime::hostname());
        if let Some(jobs) = self.settings.jobs {
            worker = worker.slots(jobs);
        }
        let worker = match &self.settings.handler {
            None => worker.allow_commands(),
            Some(Handler { name, command: Some(command) }) => worker.process_handler(name, command),
            Some(Handler { name, command: None }) => {
                return Err(format!(
                    "the handler `{name}` has no command: give --handler {name}=COMMAND, or --connect to a fleet that has it"
                ));
            }
        };
        Fleet::local([worker]).await.map_err(|cause| cause.to_string())
    }

    /// Connects to `fleet`, and opens the outputs.
    pub async fn connect(self, fleet: &Fleet, console: Console) -> Result<Connected, String> {
        let Self { settings, builder, items, progress, total, log } = self;
        let client = fleet.connect().await.map_err(|cause| cause.to_string())?;
        client.check(&builder.job).map_err(|cause| cause.to_string())?;
        let sink = Sink::open(&settings, log, console.clone())?;
        let input = ReadAhead::start(items, progress, total).map_err(|cause| cause.to_string())?;
        let pump = Pump::new(settings, client.clone(), builder, input, sink, console.clone());
        Ok(Connected { pump, client, console })
    }
}

impl Connected {
    /// Starts to submit tasks and print their outcomes.
    ///
    /// That has a thread of its own, since writing output blocks for as long as its reader likes.
    pub fn start(self) -> io::Result<Running> {
        let Self { pump, client, console } = self;
        let runtime = tokio::runtime::Handle::current();
        let canceller = pump.canceller();
        let interrupt = Arc::<Notify>::default();
        let interrupted = Arc::clone(&interrupt);
        let (reply, status) = oneshot::channel();
        std::thread::Builder::new()
            .name("pump".into())
            .spawn(move || reply.send(runtime.block_on(pump.run(&interrupted))))?;
        Ok(Running { client, console, canceller, interrupt, status })
    }
}

impl Running {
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

/// Refuses to write over an input, and says so if the user is to type the values.
fn check_inputs(settings: &Settings) -> Result<(), String> {
    let inputs: Vec<_> = settings.sources.iter().filter_map(Source::path).collect();
    if inputs.contains(&Path::new("/dev/stdin")) && io::stdin().is_terminal() {
        let hint = "reading values from the terminal, one a line; Ctrl-D ends them";
        let _ = writeln!(io::stderr(), "spadger: {hint}");
    }
    for output in settings.joblog.iter().map(|log| &log.path).chain(&settings.json) {
        if inputs.iter().any(|input| same_file(input, output)) {
            return Err(format!("{} is both an input and an output", output.display()));
        }
    }
    Ok(())
}

/// The job log, if there is one. A dry run opens it only to resume from it.
fn open_log(settings: &Settings) -> Result<Option<JobLog>, String> {
    let Some(path) = settings.joblog.as_ref().map(|log| &log.path) else { return Ok(None) };
    let is_needed = !settings.dry_run || (settings.resume.is_some() && path.exists());
    let log = if is_needed { Some(JobLog::open(path)?) } else { None };
    if settings.json.as_ref().is_some_and(|json| path == json || same_file(path, json)) {
        return Err("--joblog and --json name the same file".into());
    }
    Ok(log)
}

fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| {
        path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
    };
    identity(a).is_some() && identity(a) == identity(b)
}
