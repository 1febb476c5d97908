//! Running `spadger`, alone or as a fleet of daemons that end with the test.

#![allow(dead_code, reason = "the tests and the benchmarks each use a part")]
#![allow(clippy::disallowed_methods, reason = "waiting on real processes takes a real clock")]

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub(crate) use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Long enough for any honest wait on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// A folder that serves as the working and the configuration folder.
pub(crate) struct Home(TempDir);

pub(crate) struct Process(Child);

pub(crate) struct Ended {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) fn wait_until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Home {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Starts `spadger` with the words of `line`.
    pub(crate) fn start(&self, line: &str) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spadger"));
        command
            .args(line.split_whitespace())
            .current_dir(&self.0)
            .env_clear()
            .env("XDG_CONFIG_HOME", self.0.path())
            .env("XDG_STATE_HOME", self.path(".state"));
        Process::spawn(&mut command)
    }

    /// Starts a bash script that has `spadger` on its path.
    pub(crate) fn start_script(&self, script: &str) -> Process {
        let folder = Path::new(env!("CARGO_BIN_EXE_spadger")).parent().unwrap();
        let mut command = Command::new("bash");
        command.args(["-c", script]).current_dir(&self.0).env_clear();
        command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        command
            .env("XDG_CONFIG_HOME", self.0.path())
            .env("XDG_STATE_HOME", self.path(".state"))
            .env("EXAMPLES", concat!(env!("CARGO_MANIFEST_DIR"), "/examples"));
        Process::spawn(&mut command)
    }

    pub(crate) fn script(&self, script: &str) -> Ended {
        self.start_script(script).end()
    }

    /// The file's text, which is empty until it exists.
    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into()
    }

    pub(crate) fn run(&self, line: &str) -> Ended {
        self.start(line).end()
    }

    /// The process of the fleet that `submit` has started here, if it is running.
    pub(crate) fn local_fleet(&self) -> Option<Pid> {
        let lock = std::fs::File::open(self.path(".state/spadger/fleet")).ok()?;
        lock.try_lock().err()?;
        Pid::from_raw(std::io::read_to_string(lock).ok()?.split(' ').next()?.parse().ok()?)
    }

    /// The first run of the report that `line` prints.
    pub(crate) fn report(&self, line: &str) -> Value {
        self.run(&format!("{line} --json -")).run()
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        if let Some(fleet) = self.local_fleet() {
            let _ = kill_process(fleet, Signal::TERM);
        }
    }
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let spawned =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        Self(
            spawned.unwrap_or_else(|error| {
                panic!("cannot start {:?}: {error}", command.get_program())
            }),
        )
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    /// The lines of standard output, up to the first that holds `text`.
    pub(crate) fn lines_until(&mut self, text: &str) -> Vec<String> {
        lines_until(self.0.stdout.as_mut().unwrap(), text)
    }

    pub(crate) fn log_until(&mut self, text: &str) -> Vec<String> {
        lines_until(self.0.stderr.as_mut().unwrap(), text)
    }

    /// Where a scheduler says that it listens.
    pub(crate) fn address(&mut self) -> String {
        self.lines_until("listening on")[0].rsplit(' ').next().unwrap().into()
    }

    /// Where a daemon that has `--metrics` says that it serves them.
    pub(crate) fn metrics_address(&mut self) -> String {
        self.log_until("serving metrics").pop().unwrap().split('/').nth(2).unwrap().into()
    }

    pub(crate) fn end(mut self) -> Ended {
        let drain = |mut pipe: Box<dyn Read + Send>| {
            std::thread::spawn(move || std::io::read_to_string(&mut pipe).unwrap())
        };
        let [stdout, stderr] = [
            drain(Box::new(self.0.stdout.take().unwrap())),
            drain(Box::new(self.0.stderr.take().unwrap())),
        ];
        Ended {
            status: self.0.wait().unwrap().code(),
            stdout: stdout.join().unwrap(),
            stderr: stderr.join().unwrap(),
        }
    }
}

/// A process's resident memory, now and at its peak, in megabytes. Linux only.
pub(crate) fn memory_of(pid: u32) -> Option<(f64, f64)> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let field = |name| {
        Some(
            status.split_once(name)?.1.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0
                / 1e6,
        )
    };
    field("VmRSS:").zip(field("VmHWM:"))
}

fn lines_until(pipe: impl Read, text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for line in BufReader::with_capacity(1, pipe).lines() {
        lines.push(line.unwrap());
        if lines.last().unwrap().contains(text) {
            return lines;
        }
    }
    panic!("the output ended without `{text}`: {lines:?}");
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Ended {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }

    pub(crate) fn run(&self) -> Value {
        self.json()["runs"][0].take()
    }

    #[track_caller]
    pub(crate) fn assert(&self, status: i32, stdout: &str) -> &Self {
        assert_eq!((self.status, &*self.stdout), (Some(status), stdout), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn assert_says(&self, text: &str) {
        assert!(self.stderr.contains(text), "no `{text}` in: {}", self.stderr);
    }

    /// Asserts the exit status, and an error on one line that holds each of `causes`.
    #[track_caller]
    pub(crate) fn assert_refused(&self, status: i32, causes: &[&str]) {
        let errors: Vec<_> =
            self.stderr.lines().filter(|line| !line.contains("UDP buffers")).collect();
        assert_eq!((self.status, errors.len()), (Some(status), 1), "{}", self.stderr);
        assert!(causes.iter().all(|cause| errors[0].contains(cause)), "{}", self.stderr);
    }
}

/// The status and the body of a page.
pub(crate) fn http_get(address: &str, path: &str) -> (u16, String) {
    let (status, _, body) = http(address, &format!("GET {path}"), "");
    (status, body)
}

/// The status, the headers and the body that answer a `request` such as `GET /`. Each of its `headers` ends in CRLF.
pub(crate) fn http(address: &str, request: &str, headers: &str) -> (u16, String, String) {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    let request = format!("{request} HTTP/1.1\r\nHost: {address}\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let response = std::io::read_to_string(stream).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), head.into(), body.into())
}

/// Where a dashboard is, and its token.
#[derive(Clone)]
pub(crate) struct Dashboard {
    pub(crate) address: String,
    pub(crate) token: String,
}

impl Dashboard {
    /// What comes before the URL, where it is printed.
    pub(crate) const ANNOUNCEMENT: &str = "The dashboard is at http://";

    /// The one that the last of these `lines` announces.
    pub(crate) fn announced_in(lines: &[String]) -> Self {
        let url = lines.last().unwrap().trim().strip_prefix(Self::ANNOUNCEMENT).unwrap();
        let (address, token) = url.split_once("/?token=").unwrap();
        Self { address: address.into(), token: token.into() }
    }

    pub(crate) fn ask(&self, request: &str) -> (u16, String) {
        let (status, _, body) =
            http(&self.address, request, &format!("Authorization: Bearer {}\r\n", self.token));
        (status, body)
    }

    /// Waits until the view at `path` has `text`, and returns it.
    pub(crate) fn await_text(&self, path: &str, text: &str) -> String {
        wait_until(&format!("{path} has `{text}`"), || {
            Some(self.ask(&format!("GET {path}")).1).filter(|page| page.contains(text))
        })
    }
}

/// A figure of a report, by a path such as `tasks/lost`.
pub(crate) fn figure(run: &Value, path: &str) -> f64 {
    run.pointer(&format!("/{path}"))
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no {path} in {run:#}"))
}

/// Asserts that there were tasks and that all succeeded. Returns the retries that it took.
pub(crate) fn all_succeeded(run: &Value) -> f64 {
    let submitted = figure(run, "tasks/submitted");
    assert!(
        submitted > 0.0 && figure(run, "tasks/succeeded") == submitted,
        "{} {}",
        run["tasks"],
        run["problems"]
    );
    figure(run, "tasks/retries")
}

/// Daemons that were started one by one, as on separate hosts.
pub(crate) struct Daemons {
    pub(crate) schedulers: Vec<(Process, String)>,
    pub(crate) workers: Vec<Process>,
    pub(crate) home: Home,
    scheduler_flags: &'static str,
    worker_flags: String,
}

impl Daemons {
    pub(crate) fn start(
        schedulers: usize,
        workers: usize,
        slots: u32,
        scheduler_flags: &'static str,
    ) -> Self {
        Self::with_flags(schedulers, workers, scheduler_flags, &format!("--slots {slots}"))
    }

    /// The workers' flags are read by a shell.
    pub(crate) fn with_flags(
        schedulers: usize,
        workers: usize,
        scheduler_flags: &'static str,
        worker_flags: &str,
    ) -> Self {
        let mut fleet = Self::empty().with_schedulers(schedulers, scheduler_flags);
        fleet.worker_flags = worker_flags.into();
        fleet.workers = (0..workers).map(|_| fleet.worker()).collect();
        fleet.await_whole();
        fleet
    }

    pub(crate) fn empty() -> Self {
        Self {
            schedulers: Vec::new(),
            workers: Vec::new(),
            home: Home::new(),
            scheduler_flags: "",
            worker_flags: String::new(),
        }
    }

    /// The same fleet, with so many more schedulers. They have these flags, as any later ones do.
    pub(crate) fn with_schedulers(mut self, count: usize, flags: &'static str) -> Self {
        self.scheduler_flags = flags;
        for _ in 0..count {
            self.schedulers.push(self.scheduler("127.0.0.1:0"));
        }
        self
    }

    pub(crate) fn scheduler(&self, listen: &str) -> (Process, String) {
        let join = if self.schedulers.is_empty() {
            String::new()
        } else {
            format!("--join {}", self.addresses())
        };
        let mut process = self
            .home
            .start(&format!("scheduler --listen {listen} {join} {}", self.scheduler_flags));
        let address = process.address();
        (process, address)
    }

    pub(crate) fn worker(&self) -> Process {
        self.worker_with(&self.worker_flags)
    }

    pub(crate) fn worker_with(&self, flags: &str) -> Process {
        self.home.start_script(&format!("exec spadger worker --join {} {flags}", self.addresses()))
    }

    /// Starts a keeper that has its store in `dir`, and waits until it has read that.
    pub(crate) fn keeper(&self, dir: &str, flags: &str) -> Process {
        let line = format!("keeper --join {} --dir {dir} --name {dir} {flags}", self.addresses());
        let mut keeper = self.home.start(&format!("{line} --log-level warn"));
        keeper.lines_until("keeping jobs in");
        keeper
    }

    pub(crate) fn addresses(&self) -> String {
        self.schedulers.iter().map(|(_, address)| address.as_str()).collect::<Vec<_>>().join(",")
    }

    pub(crate) fn status(&self) -> Ended {
        self.home.run(&format!("status --json --connect {}", self.addresses()))
    }

    /// Waits until every scheduler has every worker.
    pub(crate) fn await_whole(&self) {
        wait_until("the fleet is whole", || {
            let status = self.status().json();
            let schedulers = status["schedulers"].as_array()?;
            (schedulers.len() == self.schedulers.len()
                && schedulers.iter().all(|one| one["workers"] == self.workers.len()))
            .then_some(())
        });
    }

    /// Waits until the workers run at least `tasks` tasks between them.
    pub(crate) fn await_running(&self, tasks: u64) {
        wait_until("tasks are running", || {
            let running: u64 = self.status().json()["workers"]
                .as_array()?
                .iter()
                .filter_map(|worker| worker["running"].as_u64())
                .sum();
            (running >= tasks).then_some(())
        });
    }

    /// Waits until `spadger jobs` lists a job called `name` that `is_ready`, and returns it.
    pub(crate) fn await_job(&self, name: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
        wait_until(&format!("the job {name} is as expected"), || {
            let listed = self.script("spadger jobs --json").json();
            listed["jobs"]
                .as_array()?
                .iter()
                .find(|job| job["name"] == name && is_ready(job))
                .cloned()
        })
    }

    /// Starts a script in which clients connect to this fleet.
    pub(crate) fn start_script(&self, script: &str) -> Process {
        self.home.start_script(&format!("export SPADGER_CONNECT={}\n{script}", self.addresses()))
    }

    pub(crate) fn script(&self, script: &str) -> Ended {
        self.start_script(script).end()
    }

    /// Starts `bench` through the first scheduler.
    pub(crate) fn bench(&self, flags: &str) -> Process {
        self.home.start(&format!("bench --connect {} --json - {flags}", self.schedulers[0].1))
    }
}
