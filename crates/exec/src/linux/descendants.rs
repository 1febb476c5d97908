//! Finding and signalling all of a task's processes.
//!
//! A process is a task's if it has the task's [`TaskMark`], is in its process group, or was found to be
//! the task's before. So is every child of such a process, which covers programs that reset their
//! limits, such as `sudo` or another `spadger run`.
//!
//! Finding them takes a pass over `/proc`. A thread makes it, once for all the tasks that are asking.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

use procfs::FromRead;
use procfs::process::Stat;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::sync::{OnceCell, oneshot};

use super::mark::TaskMark;
use super::watchdog::WatchdogEntry;

/// The pauses between passes while a task waits for its processes to end. Each is twice the last.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

static REQUESTS: OnceCell<mpsc::Sender<(Descendants, ScanRequest)>> = OnceCell::const_new();

/// A process that was started for a task, and all that it has started in turn.
#[derive(Clone, Debug)]
pub(crate) struct Descendants {
    pub(crate) mark: TaskMark,
    pub(crate) leader: Pid,
    /// The processes that the last scan found.
    known: Arc<Mutex<BTreeSet<ProcessIdentity>>>,
}

/// A process's id and start time. The id alone may be reused.
type ProcessIdentity = (i32, u64);

/// The host's processes at about one moment.
pub(crate) struct ProcessTable {
    by_id: BTreeMap<i32, Stat>,
    related: BTreeMap<Relation, Vec<i32>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    Marked(TaskMark),
    InGroup(i32),
    ChildOf(i32),
}

enum ScanRequest {
    List(oneshot::Sender<Vec<Stat>>),
    Terminate(oneshot::Sender<()>),
    /// The watchdog's entry is kept until all have been killed, in case this process dies first.
    Kill {
        entry: WatchdogEntry,
        killed: BTreeSet<ProcessIdentity>,
    },
}

/// Starts the thread, unless it runs already.
pub(crate) async fn start_thread() -> io::Result<()> {
    let start = async || {
        let (sender, requests) = mpsc::channel();
        thread::Builder::new().name("descendants".into()).spawn(move || serve(&requests))?;
        Ok(sender)
    };
    REQUESTS.get_or_try_init(start).await.map(drop)
}

impl Descendants {
    pub(crate) fn new(mark: TaskMark, leader: Pid) -> Self {
        Self { mark, leader, known: Arc::default() }
    }

    /// The descendants that are alive.
    pub(crate) async fn list(&self) -> Vec<Stat> {
        let (reply, list) = oneshot::channel();
        self.request(ScanRequest::List(reply));
        list.await.unwrap_or_default()
    }

    /// Waits until none is left of those that `counts`.
    pub(crate) async fn until_none(&self, counts: impl Fn(&Stat) -> bool) {
        let mut pause = FIRST_PAUSE;
        while self.list().await.iter().any(&counts) {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Sends each SIGTERM. Finding them may take a busy host longer than they then have to exit.
    pub(crate) async fn terminate(&self) {
        let (reply, sent) = oneshot::channel();
        self.request(ScanRequest::Terminate(reply));
        let _ = sent.await;
    }

    /// Has each sent SIGKILL, with any that they start meanwhile.
    pub(crate) fn kill(&self, entry: WatchdogEntry) {
        self.request(ScanRequest::Kill { entry, killed: BTreeSet::new() });
    }

    fn request(&self, request: ScanRequest) {
        let requests = REQUESTS.get().expect("a worker that starts processes has the thread");
        let _ = requests.send((self.clone(), request));
    }

    /// The descendants that `table` lists.
    pub(crate) fn find<'a>(&self, table: &'a ProcessTable) -> Vec<&'a Stat> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let still_known = known.iter().filter_map(|&(id, began)| {
            table.by_id.get(&id).filter(|process| process.starttime == began)
        });
        let mut waiting: Vec<_> = still_known
            .chain(table.related(Relation::Marked(self.mark)))
            .chain(table.related(Relation::InGroup(self.leader.as_raw_nonzero().get())))
            .collect();
        let mut found = BTreeMap::new();
        while let Some(process) = waiting.pop() {
            if found.insert(identity(process), process).is_none() {
                waiting.extend(table.related(Relation::ChildOf(process.pid)));
            }
        }
        *known = found.keys().copied().collect();
        found.into_values().collect()
    }

    /// Sends one signal to the process group, and the other to each process outside it.
    pub(crate) fn signal(&self, table: &ProcessTable, to_group: Signal, to_others: Signal) {
        let found = self.find(table);
        // Either fails when the process has gone already.
        let _ = kill_process_group(self.leader, to_group);
        for process in found {
            if Pid::from_raw(process.pgrp) != Some(self.leader) {
                signal(process, to_others);
            }
        }
    }
}

impl ProcessTable {
    /// This blocks.
    pub(crate) fn read() -> Self {
        let mut table = Self { by_id: BTreeMap::new(), related: BTreeMap::new() };
        let names = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        for process in ids.filter_map(read_stat) {
            let relations = [Relation::InGroup(process.pgrp), Relation::ChildOf(process.ppid)];
            for relation in
                TaskMark::of(process.pid).map(Relation::Marked).into_iter().chain(relations)
            {
                table.related.entry(relation).or_default().push(process.pid);
            }
            table.by_id.insert(process.pid, process);
        }
        table
    }

    fn related(&self, relation: Relation) -> impl Iterator<Item = &Stat> {
        self.related.get(&relation).into_iter().flatten().map(|id| &self.by_id[id])
    }
}

/// What the system says of a process, unless it has ended. This blocks.
pub(crate) fn read_stat(process: i32) -> Option<Stat> {
    // A process whose first thread has ended looks like a zombie while the others run.
    let is_alive = |stat: &Stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1;
    Stat::from_file(format!("/proc/{process}/stat")).ok().filter(is_alive)
}

fn identity(process: &Stat) -> ProcessIdentity {
    (process.pid, process.starttime)
}

fn signal(process: &Stat, signal: Signal) {
    if let Some(id) = Pid::from_raw(process.pid) {
        let _ = kill_process(id, signal);
    }
}

fn serve(requests: &mpsc::Receiver<(Descendants, ScanRequest)>) {
    let mut waiting = Vec::new();
    loop {
        if waiting.is_empty() {
            waiting.extend(requests.recv());
        }
        waiting.extend(requests.try_iter());
        let table = ProcessTable::read();
        for (task, request) in std::mem::take(&mut waiting) {
            match request {
                ScanRequest::List(reply) => {
                    let _ = reply.send(task.find(&table).into_iter().cloned().collect());
                }
                ScanRequest::Terminate(reply) => {
                    task.signal(&table, Signal::TERM, Signal::TERM);
                    let _ = reply.send(());
                }
                ScanRequest::Kill { entry, mut killed } => {
                    let mut new = task.find(&table);
                    new.retain(|process| killed.insert(identity(process)));
                    for process in &new {
                        signal(process, Signal::KILL);
                    }
                    // One of them may have started another since the table was read.
                    if !new.is_empty() {
                        waiting.push((task, ScanRequest::Kill { entry, killed }));
                    }
                }
            }
        }
    }
}
