//! `spadger submit`: storing a job with a keeper, which runs it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;
use std::{env, mem};

use bytes::Bytes;
use clap::Parser;
use rustix::fs::Mode;
use spadger_core::{Span, printable};
use spadger_keeper::calls::{self, Piece, Request};
use spadger_keeper::{Definition, Header, JobId};
use spadger_os::{cores, entropy, invocation};
use spadger_run::{HandlerChoice, Packer, PreparedWork, Settings};
use spadger_wire::task_io::OwnEnvironment;
use spadger_wire::{Digest, KeeperEntry, ProcessSetting};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::local::LocalFolder;
use super::{Found, Keepers};
use crate::cli::failure::{Failure, Fallible, SUCCESS};
use crate::cli::observer::FleetArgs;
use crate::cli::run::{self, RunArgs};
use crate::cli::signals::Signals;
use crate::cli::{Cli, CliCommand, note, print};

/// How often the keeper is called while the input is slow, so that it keeps what it has of the job.
const CALL_EVERY: Duration = Duration::from_secs(30);
/// How long the keeper has to hear that the job is not to be stored after all.
const WITHDRAW_WITHIN: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(
    args_override_self = true,
    mut_args = hide_if_useless,
    override_usage = "spadger submit [OPTIONS] [COMMAND]... [::: VALUE... | :::: FILE...]...",
    after_help = "It takes the command, the input and the flags of `spadger run`, and prints the job's id.

Examples:
  spadger submit ./train.sh
  spadger submit --name align align {} ::: *.fq
  spadger submit --after-each align sort {.}.sam ::: *.fq
  spadger wait last && spadger output last"
)]
pub(in crate::cli) struct SubmitArgs {
    /// Start once this job has succeeded: an id, a name or `last`. Repeatable
    #[arg(long, value_name = "ID", help_heading = "Stored job")]
    after: Vec<String>,
    /// Start each task once the task of the same number in this job has succeeded. Repeatable
    #[arg(long, value_name = "ID", help_heading = "Stored job")]
    after_each: Vec<String>,
    /// Store it with the keeper of this name [default: the same one for all of a tenant's jobs]
    #[arg(long, value_name = "NAME", help_heading = "Stored job")]
    keeper: Option<String>,
    #[command(flatten)]
    run: RunArgs,
}

/// The calls that store one job.
struct Uploader {
    keepers: Keepers,
    keeper: KeeperEntry,
    job: JobId,
    nonce: u64,
    calls: u64,
    has_tasks: bool,
}

pub(in crate::cli) async fn run(args: SubmitArgs) -> Fallible {
    let schedulers = args.run.schedulers();
    let is_local = schedulers.is_empty();
    let settings = args.settings(is_local)?;
    let setting = if is_local { this_shell(&settings)? } else { ProcessSetting::default() };
    let name = args.run.name.clone().unwrap_or_else(|| settings.default_name());
    let slots =
        if is_local { cores() as u64 } else { run::slots_for(&args.run, &settings, &name).await? };
    if args.run.dry_run {
        let work = PreparedWork::prepare(settings, slots).map_err(Failure::usage)?;
        return work.print_commands().map_err(Failure::other);
    }
    let packer = Packer::open(&settings, slots).map_err(Failure::usage)?;
    let words = &invocation::words()[1..];
    let presentation = packer.presentation(&words[..words.len() - args.run.list_words(&settings)]);

    let mut keepers = match is_local {
        true => Keepers::of_this_machine(LocalFolder::find()?, "submit").await?,
        false => {
            let fleet = FleetArgs { connect: schedulers, network: args.run.network.clone() };
            Keepers::of_fleet(fleet, "submit").await?
        }
    };
    let (after, after_each) =
        (keepers.find_all(&args.after).await?, keepers.find_all(&args.after_each).await?);
    let keeper =
        choose_keeper(&mut keepers, args.keeper.as_deref(), after.iter().chain(&after_each))
            .await?;
    let ids = |jobs: &[Found]| jobs.iter().map(|found| found.job.id).collect();
    let header =
        Header { name, after: ids(&after), after_each: ids(&after_each), ..packer.header() };
    keepers.tenant.check_rights(&header.class).map_err(Failure::usage)?;

    let job = JobId::from_random(entropy::seed());
    let mut uploader =
        Uploader { keepers, keeper, job, nonce: entropy::seed(), calls: 0, has_tasks: false };
    let stored = uploader.store(packer, header, Definition { setting, presentation }).await;
    if stored.is_ok() {
        print(&format!("{job}\n"))?;
        if !uploader.has_tasks {
            note("spadger: its input is empty, so the job has no tasks");
        }
        advise(&settings, job, is_local);
    }
    uploader.keepers.close().await;
    stored.map(|()| SUCCESS)
}

/// The settings that a stored job's command line gives.
pub(super) fn parse_stored(words: Vec<OsString>) -> Result<Settings, String> {
    let refuse =
        |cause: String| format!("cannot read the job's command line: {}", printable(&cause));
    let parsed = Cli::try_parse_from([OsString::from("spadger")].into_iter().chain(words));
    let CliCommand::Submit(args) =
        parsed.map_err(|cause| refuse(cause.kind().to_string()))?.command
    else {
        return Err(refuse("it is not one of `submit`".into()));
    };
    args.run.settings().map_err(|failure| refuse(failure.into_cause()))
}

impl SubmitArgs {
    fn settings(&self, is_local: bool) -> Fallible<Settings> {
        if self.run.continues() {
            return Err(Failure::usage(
                "a stored job goes on by itself, and `spadger retry` runs its failures again: leave out --resume and --retry-failed",
            ));
        } else if self.run.hosts.any() {
            return Err(Failure::usage(
                "a stored job needs a fleet that outlives this command: start one with `spadger up -S HOSTS --keep DIR`, and give --connect",
            ));
        } else if self.run.name.as_deref() == Some(calls::LAST) {
            return Err(Failure::usage(
                "`last` always means the newest job: choose another --name",
            ));
        }
        let mut settings = self.run.settings()?;
        if !settings.resources.is_empty() {
            return Err(Failure::usage(
                "this machine's jobs share one worker, so none can declare a --resource: give that to `spadger up --keep DIR`, and submit with --connect",
            ));
        } else if let Some(HandlerChoice { name, command: None }) =
            settings.handler.as_ref().filter(|_| is_local)
        {
            return Err(Failure::usage(format!(
                "the handler `{name}` has no command: give --framed-handler or --handler {name}=COMMAND, or --connect to a fleet that has it"
            )));
        }
        // Its tasks outlive this process, wherever they run.
        settings.remote = true;
        // No other worker will join this machine's own fleet.
        let usual_wait = if is_local { Span::ZERO } else { Span::FOREVER };
        settings.wait_for_worker = self.run.wait_for_worker.unwrap_or(usual_wait).into();
        if !has_input()? {
            settings.run_once_if_valueless();
        }
        Ok(settings)
    }
}

impl Uploader {
    /// Stores the whole job, or else none of it.
    async fn store(
        &mut self,
        packer: Packer,
        header: Header,
        definition: Definition,
    ) -> Fallible<()> {
        let mut signals = Signals::catch()?.and_hangup()?;
        let sent = signals.unless(self.send_most(packer)).await;
        let rest = match sent
            .unwrap_or_else(|| Err(Failure::other("interrupted, so nothing was stored")))
        {
            Ok(rest) => rest,
            Err(failure) => {
                let request = Request::Forget(self.job);
                // A keeper that does not hear of it drops the draft in a few minutes.
                let _ = timeout(WITHDRAW_WITHIN, self.keepers.call(&self.keeper, &request)).await;
                return Err(failure);
            }
        };
        let (job, end) = (self.job, Some(Box::new((header, definition))));
        let unsure =
            || format!("interrupted, and job {job} may have been stored: see `spadger jobs --all`");
        signals.unless(self.send(rest, end)).await.unwrap_or_else(|| Err(Failure::other(unsure())))
    }

    /// Sends the job's pieces as they are made, and returns the last few.
    async fn send_most(&mut self, packer: Packer) -> Fallible<Vec<Piece>> {
        let (sender, mut made) = mpsc::channel(16);
        let send = move |piece| sender.blocking_send(piece).map_err(|cause| cause.to_string());
        let packing = tokio::task::spawn_blocking(|| packer.pack(send));
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        loop {
            match timeout(CALL_EVERY, made.recv()).await {
                Ok(None) => break,
                Ok(Some(piece)) => {
                    bytes += 64 + piece.size();
                    pieces.push(piece);
                }
                Err(_) => bytes = calls::FULL,
            }
            if bytes >= calls::FULL {
                self.send(mem::take(&mut pieces), None).await?;
                bytes = 0;
            }
        }
        packing.await.map_err(Failure::other)?.map_err(Failure::usage).map(|()| pieces)
    }

    async fn send(
        &mut self,
        pieces: Vec<Piece>,
        end: Option<Box<(Header, Definition)>>,
    ) -> Fallible<()> {
        if end.as_ref().is_some_and(|end| calls::encode(&end.1).len() > calls::LONGEST) {
            return Err(Failure::usage(format!(
                "the flags and the environment are over {} bytes",
                calls::LONGEST
            )));
        }
        self.has_tasks |= pieces.iter().any(|piece| matches!(piece, Piece::Page { .. }));
        let Self { job, nonce, calls: number, .. } = *self;
        self.keepers
            .call(&self.keeper, &Request::Store { job, nonce, number, pieces, end })
            .await?;
        self.calls += 1;
        Ok(())
    }
}

fn hide_if_useless(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "resume" | "resume_failed" | "retry_failed" | "resource" | "sshlogin" | "sshloginfile"
        | "ssh" | "progress" | "no_progress" | "failover_timeout" => flag.hide(true),
        _ => flag,
    }
}

/// Whether standard input is more than a terminal or `/dev/null`.
fn has_input() -> io::Result<bool> {
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    Ok(!stdin.is_terminal() && !stdin.metadata()?.file_type().is_char_device())
}

/// The folder and the environment that this command was given.
fn this_shell(settings: &Settings) -> Fallible<ProcessSetting> {
    let bytes = |text: OsString| Bytes::from(text.into_vec());
    let folder = env::current_dir()
        .map_err(|cause| Failure::usage(format!("the current folder: {cause}")))?;
    // The worker sets it to where the task runs.
    let mut variables: Vec<_> = env::vars_os().filter(|(name, _)| name != "PWD").collect();
    variables
        .extend(settings.tmpdir.iter().map(|tmpdir| ("TMPDIR".into(), folder.join(tmpdir).into())));
    // It can be read only by setting it.
    let umask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
    rustix::process::umask(umask);
    Ok(ProcessSetting {
        variables: variables.into_iter().map(|(name, value)| (bytes(name), bytes(value))).collect(),
        folder: Some(bytes(folder.into())),
        own_environment: Some(OwnEnvironment { umask: umask.bits() }),
    })
}

/// A job goes to the keeper of the jobs that it comes `after`. So that those have one, all of a tenant's
/// go to the same keeper unless another is `named`.
async fn choose_keeper<'a>(
    keepers: &mut Keepers,
    named: Option<&str>,
    after: impl Iterator<Item = &'a Found>,
) -> Fallible<KeeperEntry> {
    let mut entries = keepers.entries().await?;
    if let Some(name) = named {
        let all = Vec::from_iter(entries.iter().map(|keeper| keeper.name.clone())).join(", ");
        entries.retain(|keeper| keeper.name == name);
        if entries.is_empty() {
            return Err(Failure::usage(format!("no keeper is called {name}: the fleet has {all}")));
        }
    }
    for Found { keeper, job } in after {
        entries.retain(|other| other.id == keeper.id);
        if entries.is_empty() {
            return Err(Failure::usage(format!(
                "job {} is with another keeper, {}, and a pipeline's jobs must have the same one",
                job.id, keeper.name
            )));
        }
    }
    let tenant = keepers.tenant.id.0.to_le_bytes();
    let rank =
        |it: &KeeperEntry| (!it.is_away, Digest::short([&tenant[..], &it.id.0.to_le_bytes()]));
    Ok(entries.into_iter().max_by_key(rank).expect("there is a keeper"))
}

/// Says where a job will not do what `run` would with its flags.
fn advise(settings: &Settings, job: JobId, is_local: bool) {
    let output = &settings.output;
    if settings.joblog.is_some()
        || output.results.is_some()
        || output.json.is_some()
        || output.files
    {
        note(&format!("spadger: `spadger fetch {job}` writes its results and its log"));
    }
    if is_local && settings.jobs.is_some_and(|jobs| jobs.of(cores() as u64) as usize > cores()) {
        note(&format!("spadger: this machine's jobs share {} slots, whatever -j says", cores()));
    }
}
