//! `spadger run`: a command or a handler's call for each item of the input.
//!
//! It uses the library as any other program would.

mod flags;
mod notes;
mod pump;
mod recipe;
mod results;
mod sink;

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use spadger::{Client, Fleet, Worker};
use spadger_run::{Gauge, Input, Items, JobLog, ReadAhead, Source};
use tokio::sync::{Notify, oneshot};

pub(super) use self::flags::Args;
use self::notes::Notes;
use self::pump::{Limits, Pump};
use self::recipe::Recipe;
use self::sink::Sink;
use super::failure::{Failure, Fallible};
use super::signals::Signals;

/// GNU parallel's exit status for anything but failed tasks.
pub(super) const TROUBLE: u8 = 255;
/// How long an interrupted run waits for its tasks to stop, and for its output to be taken.
const WINDING_DOWN: Duration = Duration::from_secs(2);

/// The input, checked as far as it can be before anything runs.
struct Work {
    items: Items,
    gauge: Gauge,
    total: Option<u64>,
    log: Option<JobLog>,
}

pub(super) async fn run(args: Args) -> Fallible {
    let (words, sources) = args.command_and_sources()?;
    let recipe = Recipe::new(&args, &words, sources.len()).map_err(Failure::usage)?;
    let work = Work::prepare(&args, sources, &recipe).map_err(Failure::usage)?;
    if args.dry_run {
        return rehearse(&args, work.items, &recipe);
    }

    let notes = Notes::start(!args.no_progress);
    let client = connect(&args).await?;
    client.check(&recipe.job).map_err(Failure::usage)?;
    let sink = Sink::open(&args, work.log, notes.clone())?;
    let limits = Limits::new(&args, work.total);
    let pump =
        Pump::new(client.clone(), recipe, ReadAhead::start(work.items)?, work.gauge, limits, sink);

    // Writing output may block for as long as its reader likes, so signals are handled apart.
    let (mut signals, interrupt) = (Signals::catch()?, Arc::<Notify>::default());
    let (runtime, interrupted, (reply, mut ended)) =
        (tokio::runtime::Handle::current(), Arc::clone(&interrupt), oneshot::channel());
    std::thread::Builder::new()
        .name("pump".into())
        .spawn(move || reply.send(runtime.block_on(pump.run(&interrupted))))?;
    let outcome = tokio::select! {
        status = &mut ended => status.unwrap_or(Ok(TROUBLE)),
        signal = signals.next() => {
            interrupt.notify_one();
            signals.unless(tokio::time::timeout(WINDING_DOWN, ended)).await;
            Ok(128 + signal)
        }
    };
    notes.finish();
    client.close().await;
    outcome.map(ExitCode::from)
}

impl Work {
    fn prepare(args: &Args, sources: Vec<Source>, recipe: &Recipe) -> Result<Self, String> {
        let read: Vec<_> = sources.iter().filter_map(Source::path).collect();
        if read.contains(&Path::new("/dev/stdin")) && io::stdin().is_terminal() {
            super::note("spadger: reading values from the terminal, one a line; Ctrl-D ends them");
        }
        let log_path = args.joblog_path().map(|(path, _)| path);
        for written in log_path.into_iter().chain(args.json.as_deref()) {
            if read.iter().any(|path| same_file(path, written)) {
                return Err(format!("{} is both an input and an output", written.display()));
            }
        }
        let input = Input::open(sources, args.null)?;
        let (gauge, mut items): (_, Items) = (input.gauge(), Box::new(input));

        let wanted = |path: &&Path| !args.dry_run || (args.resume().is_some() && path.exists());
        let mut log = log_path.filter(wanted).map(JobLog::open).transpose()?;
        if log_path
            .zip(args.json.as_deref())
            .is_some_and(|(log, json)| log == json || same_file(log, json))
        {
            return Err("--joblog and --json name the same file".into());
        }
        if let Some((log, resume)) = log.as_mut().zip(args.resume()) {
            items = log.resume(resume, items, |item| recipe.display(item))?;
        }
        let (items, total) = match args.halt.needs_total() {
            true => spadger_run::count(items).map(|(items, total)| (items, Some(total)))?,
            false => (items, None),
        };
        Ok(Self { items, gauge, total, log })
    }
}

fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| {
        path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
    };
    identity(a).is_some() && identity(a) == identity(b)
}

/// `--dry-run`
fn rehearse(args: &Args, items: Items, recipe: &Recipe) -> Fallible {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let mut written = Ok(());
    for item in items {
        let item = item.map_err(Failure::usage)?;
        written = stdout.write_all(
            &[sink::tag(args.tag, &item), recipe.display(&item), b"\n".to_vec()].concat(),
        );
        if written.is_err() {
            break;
        }
    }
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(sink::READER_GONE.into()),
        result => Ok(result.map(|()| ExitCode::SUCCESS)?),
    }
}

async fn connect(args: &Args) -> Fallible<Client> {
    let fleet = if args.connect.is_empty() {
        let worker = Worker::builder().name(spadger_runtime::hostname()).slots(args.local_slots());
        let worker = match &args.handler {
            None => worker.allow_commands(),
            Some((name, Some(command))) => worker.process_handler(name, command),
            Some((name, None)) => {
                return Err(Failure::usage(format!(
                    "the handler `{name}` has no command: give --handler {name}=COMMAND, or --connect to a fleet that has it"
                )));
            }
        };
        Fleet::local([worker]).await.map_err(Failure::run)?
    } else {
        let fleet = Fleet::at(&args.connect.join(",")).key_file(args.network.existing_path()?);
        fleet.offload(!args.network.no_offload).failover_timeout(args.failover_timeout.into())
    };
    fleet.connect().await.map_err(Failure::run)
}
