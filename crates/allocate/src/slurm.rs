//! Slurm's commands, and the files that an allocator keeps while it runs.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use spadger_core::printable;
use spadger_net::{Key, KeyError};
use spadger_os::{environment, state_folder};
use spadger_wire::Profile;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use crate::grants::{Cluster, NODE_FORMAT};
use crate::request::Request;
use crate::{Grants, JobId, JobState, ListedJob, WorkerSettings, script};

/// A busy controller can take most of this.
const ANSWERS_WITHIN: Duration = Duration::from_secs(120);
/// How much of the end of a failed job's log is read.
const LOG_BYTES: u64 = 4096;
const KEEP_LOGS_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// The starts of variables with which a user narrows what the commands list, or renames the jobs.
const NOT_INHERITED: [&str; 4] = ["SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_JOB_NAME"];

/// One allocator's view of the cluster.
#[derive(Debug)]
pub struct Slurm {
    /// What its jobs are called.
    name: String,
    /// The user's options of `sbatch`.
    options: Vec<OsString>,
    /// The nodes that those leave out.
    excluded: Option<String>,
    script: Vec<u8>,
    /// Where its jobs' key is, and their logs go.
    folder: PathBuf,
    _lock: File,
}

/// What a command has printed.
struct Said {
    stdout: String,
    stderr: String,
}

impl ListedJob {
    /// Reads a line of `squeue --format=%A|%T|%N|%r`.
    pub fn parse(line: &str) -> Option<Self> {
        let [id, state, node, reason] = line.splitn(4, '|').collect::<Vec<_>>()[..] else {
            return None;
        };
        let state = match state {
            "PENDING" | "CONFIGURING" => JobState::Pending(reason.into()),
            "COMPLETING" | "STAGE_OUT" => JobState::Completing,
            "BOOT_FAIL" | "CANCELLED" | "COMPLETED" | "DEADLINE" | "FAILED" | "NODE_FAIL"
            | "OUT_OF_MEMORY" | "PREEMPTED" | "TIMEOUT" => JobState::Ended(state.into()),
            _ => JobState::Running,
        };
        Some(Self { id: id.trim().parse().ok()?, state, node: node.into() })
    }
}

impl Slurm {
    /// Fails if an allocator of this `name` is running. By default, the name stands for the settings.
    pub fn new(
        name: Option<String>,
        options: Vec<OsString>,
        worker: &WorkerSettings,
    ) -> Result<Self, String> {
        let name = name.unwrap_or_else(|| {
            let mut hasher = blake3::Hasher::new();
            let words = worker.join.iter().map(OsStr::new).chain(options.iter().map(AsRef::as_ref));
            words.for_each(|word| _ = hasher.update(word.as_bytes()).update(b"\0"));
            format!("{:.8}", hasher.finalize().to_hex())
        });
        // It cancels any job of this name that it does not need, so no other job of the user's may have that.
        let name = format!("spadger-{name}");
        let folder = state_folder::path().ok_or("there is no home folder for the jobs' logs")?;
        let folder = folder.join("allocate");
        let lock = state_folder::make_private(&folder)
            .and_then(|()| File::create(folder.join(format!("{name}.lock"))))
            .map_err(|cause| format!("cannot write to {}: {cause}", folder.display()))?;
        // Not every file system has locks.
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(format!(
                "the allocator {name} is running already: stop it, or give this one another --job-name"
            ));
        }
        remove_old_logs(&folder);
        let key_file = folder.join(format!("{name}.key"));
        replace_key(&key_file, &worker.key)
            .map_err(|cause| format!("cannot write the key {}: {cause}", key_file.display()))?;
        let script = worker.script(&name, &key_file);
        Ok(Self { name, options, excluded: None, script, folder, _lock: lock })
    }

    /// What its jobs are called.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Has Slurm check the options, and works out what they give a `worker`, which may have `own_slots`.
    /// No job is submitted.
    pub async fn survey(
        &mut self,
        worker: &Profile,
        has_own_slots: bool,
    ) -> Result<Grants, String> {
        let trial = self.sbatch(&["--verbose", "--test-only"]);
        let said = run(trial, format!("{}true\n", script::header(&self.name)).as_bytes()).await?;
        let request = Request::parse(&said.stderr, &self.name)?;
        self.excluded = request.get("exclude").map(Into::into);

        let mut sinfo =
            vec!["--Node".into(), "--noheader".into(), format!("--format={NODE_FORMAT}")];
        sinfo.extend(request.partitions.iter().map(|list| format!("--partition={list}")));
        let nodes = ask("sinfo", sinfo).await?;
        let first = request.partitions.iter().flat_map(|list| list.split(',')).take(1);
        let partition = ask("scontrol", ["show", "partition"].into_iter().chain(first)).await?;
        let config = ask("scontrol", ["show", "config"]).await?;
        let expand = async |option| match request.get(option) {
            Some(list) => ask("scontrol", ["show", "hostnames", list]).await.map(Some),
            None => Ok(None),
        };
        let (listed, excluded) = (expand("nodelist").await?, expand("exclude").await?);
        let cluster = Cluster {
            nodes: &nodes,
            settings: [&partition, &config],
            listed: listed.as_deref(),
            excluded: excluded.as_deref().unwrap_or_default(),
        };
        let grants = Grants::estimate(&request, &cluster, worker, has_own_slots);
        if grants.is_empty() {
            return Err("`sinfo` lists no node that has what sbatch's options ask for".into());
        }
        Ok(grants)
    }

    /// Submits a job that keeps off the `excluded` nodes.
    pub async fn submit(&self, mut excluded: Vec<String>) -> Result<JobId, String> {
        let mut sbatch = self.sbatch(&["--parsable"]);
        if !excluded.is_empty() {
            excluded.extend(self.excluded.clone());
            sbatch.arg(format!("--exclude={}", excluded.join(",")));
        }
        let Said { stdout, .. } = run(sbatch, &self.script).await?;
        // A site's wrapper may print before it, and a cluster's name follows it.
        let id = stdout.lines().last().and_then(|line| line.split(';').next()?.trim().parse().ok());
        id.ok_or_else(|| format!("sbatch has printed no job's id: {}", printable(stdout.trim())))
    }

    /// Its jobs, with those that have lately ended.
    pub async fn list(&self) -> Result<Vec<ListedJob>, String> {
        let options = ["--noheader", "--states=all", "--format=%A|%T|%N|%r"].map(String::from);
        let listed = ask("squeue", options.into_iter().chain(self.own_jobs())).await?;
        Ok(listed.lines().filter_map(ListedJob::parse).collect())
    }

    /// Cancels one job, or with `None` all, unless it has started.
    pub async fn withdraw(&self, job: Option<JobId>) -> Result<(), String> {
        let options = self.own_jobs().into_iter().chain(["--state=PENDING".into()]);
        ask("scancel", options.chain(job.map(|id| id.to_string()))).await.map(drop)
    }

    /// Cancels a job.
    pub async fn cancel(&self, job: JobId) -> Result<(), String> {
        ask("scancel", [job.to_string()]).await.map(drop)
    }

    /// Removes a job's log, and returns its last line. There is none if the user has sent it elsewhere.
    pub fn take_log(&self, job: JobId) -> Option<String> {
        let path = self.folder.join(format!("{job}.log"));
        let mut file = File::open(&path).ok()?;
        let _ = fs::remove_file(path);
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LOG_BYTES))).ok()?;
        file.read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // What a worker logs as it leaves would hide the cause.
        text.lines()
            .rfind(|line| !line.trim().is_empty() && !line.contains(" INFO "))
            .map(printable)
    }

    fn own_jobs(&self) -> [String; 2] {
        [format!("--user={}", rustix::process::getuid().as_raw()), format!("--name={}", self.name)]
    }

    /// The user's options come last, and so count.
    fn sbatch(&self, own: &[&str]) -> Command {
        let folder = self.folder.to_string_lossy().replace('%', "%%");
        let mut sbatch = command("sbatch");
        sbatch
            .args(own)
            .args(["--nodes=1", "--no-requeue"])
            .arg(format!("--output={folder}/%j.log"));
        sbatch.args(&self.options);
        sbatch
    }
}

/// Removes the logs of jobs that have outlasted their allocators.
fn remove_old_logs(folder: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for log in paths.filter(|path| path.extension().is_some_and(|extension| extension == "log")) {
        let age = log.metadata().ok().and_then(|log| log.modified().ok()?.elapsed().ok());
        if age.is_some_and(|age| age > KEEP_LOGS_FOR) {
            let _ = fs::remove_file(log);
        }
    }
}

/// The key is in a file because Slurm keeps scripts. Workers that are running take the new one up.
fn replace_key(path: &Path, key: &Key) -> Result<(), KeyError> {
    let new = path.with_added_extension("new");
    // It is there only if an allocator was killed just here.
    let _ = fs::remove_file(&new);
    key.save(&new)?;
    Ok(fs::rename(new, path)?)
}

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in environment::variables() {
        if NOT_INHERITED.iter().any(|start| name.as_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    // Its own process group keeps Ctrl-C from ending it half done.
    command.process_group(0).kill_on_drop(true);
    spadger_os::file_limit::restore_in(command.as_std_mut());
    command
}

async fn ask(
    program: &str,
    arguments: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<String, String> {
    let mut command = command(program);
    command.args(arguments);
    run(command, b"").await.map(|said| said.stdout)
}

async fn run(mut command: Command, input: &[u8]) -> Result<Said, String> {
    let program = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.spawn().map_err(|cause| format!("cannot start Slurm's {program}: {cause}"))?;
    let mut stdin = child.stdin.take().expect("it is piped");
    // A command that does not read its input says why itself.
    let write = async move { drop(stdin.write_all(input).await) };
    let ended =
        timeout(ANSWERS_WITHIN, async { tokio::join!(write, child.wait_with_output()).1 }).await;
    let output = ended
        .map_err(|_| format!("{program} has not answered"))?
        .map_err(|cause| cause.to_string())?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    if output.status.success() {
        return Ok(Said { stdout, stderr });
    }
    let is_cause = |line: &&str| {
        ["error", "failure", "option '", "option -"].iter().any(|it| line.contains(it))
    };
    let causes: Vec<_> = stderr.lines().filter(is_cause).collect();
    let cause = if causes.is_empty() { stderr.trim().into() } else { causes.join("; ") };
    Err(printable(&format!("{program} has failed ({}): {cause}", output.status)))
}
