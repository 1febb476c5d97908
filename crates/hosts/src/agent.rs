//! What runs on each host: a worker, and perhaps a scheduler, for as long as the connection lasts.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};
use spadger_core::Span;
use spadger_exec::{Handler, Live, WorkerSpec};
use spadger_link::Timeouts;
use spadger_net::{Handle, Key, Listener, Network};
use spadger_nodes::Nodes;
use spadger_os::{cores, environment};
use spadger_scheduler::Scheduler;
use spadger_wire::CellName;
use spadger_worker::Worker;
use tokio::io::BufReader;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

use crate::folder::Folder;
use crate::protocol::{self, MARK, Order, QUEUED, Reply, Route, VERSION, WorkOrder};
use crate::schedulers::ports_from;
use crate::tunnel::Tunnel;

/// How long a scheduler's clients get to move to another, once the host's worker has drained.
const SCHEDULER_DRAINS_WITHIN: Duration = Duration::from_secs(5);
/// How long a run may be suspended, and still find its tasks.
const LONGEST_PAUSE: Span = Span::secs(24 * 3600);

/// Adds to a plain worker what these flags of `spadger worker` say.
pub type ReadFlags = fn(WorkerSpec, Vec<OsString>) -> Result<WorkerSpec, String>;

struct Agent {
    read_flags: ReadFlags,
    replies: mpsc::Sender<Reply>,
    tunnel: Tunnel<Reply>,
    offload: bool,
    worker: Option<(Handle<Worker<Live>>, Nodes)>,
    scheduler: Option<(Handle<Scheduler>, Nodes)>,
}

/// Obeys the orders on standard input. Returns whether the worker was drained by its fleet, which then
/// does not start it again. The exit status must tell it so.
pub async fn serve(read_flags: ReadFlags) -> io::Result<bool> {
    let (input, output) = take_standard_streams()?;
    let (replies, queue) = mpsc::channel(QUEUED);
    let (sender, mut orders) = mpsc::channel(QUEUED);
    let read = async {
        let mut input = BufReader::with_capacity(64 << 10, input);
        while let Ok(order) = protocol::read::<Order>(&mut input).await {
            if let Some(order) = order {
                let _ = sender.send(order).await;
            }
        }
    };
    let tunnel = Tunnel::new(replies.clone());
    let mut agent =
        Agent { read_flags, replies, tunnel, offload: true, worker: None, scheduler: None };
    let serve = async {
        let result = tokio::select! {
            result = agent.obey_all(&mut orders) => result,
            () = read => Ok(false),
            _ = protocol::write_all(output, queue) => Ok(false),
        };
        if let Some((worker, _)) = &agent.worker {
            worker.stop().await;
        }
        agent.stop_scheduler().await;
        result
    };
    LocalSet::new().run_until(serve).await
}

/// Greets the fleet, and moves the connection to descriptors that no task inherits.
fn take_standard_streams() -> io::Result<(pipe::Receiver, pipe::Sender)> {
    let mut stdout = io::stdout();
    write!(stdout, "\n{MARK}ready {VERSION}\n").and_then(|()| stdout.flush())?;
    let take = |stream: &dyn AsFd| -> io::Result<OwnedFd> {
        let own = stream.as_fd().try_clone_to_owned()?;
        fcntl_setfl(&own, OFlags::NONBLOCK)?;
        Ok(own)
    };
    let (input, output) = (take(&io::stdin())?, take(&stdout)?);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    // Some builds of sshd give sockets, which are read and written as pipes are.
    Ok((
        pipe::Receiver::from_owned_fd_unchecked(input)?,
        pipe::Sender::from_owned_fd_unchecked(output)?,
    ))
}

impl Agent {
    async fn obey_all(&mut self, orders: &mut mpsc::Receiver<Order>) -> io::Result<bool> {
        let mut terminations = signal(SignalKind::terminate())?;
        self.reply(Reply::Arrived { cores: cores() as u32, route: route() }).await;
        let mut is_signalled = false;
        loop {
            let worker = self.worker.as_ref().map(|(worker, _)| worker.clone());
            tokio::select! {
                Some(order) = orders.recv() => self.obey(order).await?,
                _ = terminations.recv(), if worker.is_some() => {
                    is_signalled = true;
                    self.obey(Order::Drain).await?;
                }
                Some(()) = async { worker.as_ref()?.ended().await; Some(()) } => break,
            }
        }
        if let Some((scheduler, _)) = &self.scheduler {
            let _ = timeout(SCHEDULER_DRAINS_WITHIN, scheduler.drain()).await;
        }
        Ok(!is_signalled)
    }

    async fn obey(&mut self, order: Order) -> io::Result<()> {
        match order {
            Order::Work(order) => self.work(order).await?,
            Order::Dial { schedulers, through_ssh, are_local } => {
                let seed = |at| if through_ssh { self.tunnel.entrance(at) } else { Ok(at) };
                let seeds = schedulers.into_iter().map(seed).map(|seed| Ok(seed?.to_string()));
                let seeds = seeds.collect::<io::Result<_>>()?;
                if let Some((worker, _)) = &self.worker {
                    worker.visit(move |node, now| {
                        node.replace_seeds(now, seeds);
                        node.set_least_patience(if are_local { LONGEST_PAUSE } else { Span::ZERO });
                    });
                }
            }
            Order::Schedule { key, ip, first_port, seeds } => {
                self.stop_scheduler().await;
                let bound = self.schedule(&key, ip, first_port, seeds).await;
                self.reply(Reply::Listening(bound.ok())).await;
            }
            Order::Unschedule => self.stop_scheduler().await,
            Order::Drain => {
                self.worker.iter().for_each(|(worker, _)| worker.visit(|node, now| node.drain(now)))
            }
            Order::Packet(scheduler, packet) => self.tunnel.deliver(scheduler, &packet),
        }
        Ok(())
    }

    async fn work(&mut self, order: WorkOrder) -> io::Result<()> {
        let WorkOrder { key, name, slots, flags, hidden, offload, folder } = order;
        self.offload = offload;
        let shared = folder.filter(enter);
        let mut spec =
            (self.read_flags)(WorkerSpec::plain(name, slots), flags).map_err(io::Error::other)?;
        spec.hidden.extend(hidden.into_iter().map(Into::into));
        if let Some(folder) = &shared {
            tell_python_of(folder, &mut spec);
        }
        let nodes = self.nodes(&key, Vec::new())?;
        let worker = nodes.worker(0, spec).await?;
        let current = std::env::current_dir().unwrap_or_default();
        let own_folder = shared.is_none().then(|| current.display().to_string());
        self.reply(Reply::Working { own_folder }).await;

        let joined = worker.until(|node| (!node.schedulers().is_empty()).then_some(()));
        let replies = self.replies.clone();
        spawn_local(async move { replies.send(joined.await.map(|()| Reply::Joined)?).await.ok() });
        self.worker = Some((worker, nodes));
        Ok(())
    }

    async fn schedule(
        &mut self,
        key: &str,
        ip: IpAddr,
        first_port: u16,
        seeds: Vec<String>,
    ) -> io::Result<SocketAddr> {
        let listener =
            ports_from(first_port).find_map(|port| Listener::bind((ip, port).into()).ok());
        let listener = listener.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let (address, nodes) = (listener.address(), self.nodes(key, seeds)?);
        let scheduler = nodes.scheduler(0, listener, None, CellName::default()).await?;
        self.scheduler = Some((scheduler, nodes));
        Ok(address)
    }

    async fn stop_scheduler(&mut self) {
        if let Some((scheduler, _nodes)) = self.scheduler.take() {
            scheduler.stop().await;
        }
    }

    fn nodes(&self, key: &str, seeds: Vec<String>) -> io::Result<Nodes> {
        let key = Key::from_pem(key.as_bytes()).ok_or(io::ErrorKind::InvalidData)?;
        let network = Network::new(&key, self.offload).map_err(io::Error::other)?;
        Nodes::new(1, network, Timeouts::DEFAULT, seeds)
    }

    async fn reply(&self, reply: Reply) {
        // If the connection has ended, so has the agent.
        let _ = self.replies.send(reply).await;
    }
}

/// The ends of the connection, unless sshd has not said, or they show nothing of the network.
fn route() -> Option<Route> {
    let connection = environment::text("SSH_CONNECTION")?;
    let [client, _, server, _] = connection.split(' ').collect::<Vec<_>>()[..] else { return None };
    let parse = |ip: &str| Some(ip.parse::<IpAddr>().ok()?.to_canonical());
    let route = Route { client: parse(client)?, server: parse(server)? };
    (!route.server.is_loopback()).then_some(route)
}

/// Moves to the user's folder, if this host has one at that path. Returns whether it is the same one.
fn enter(users: &Folder) -> bool {
    std::env::set_current_dir(&users.path).is_ok()
        && Folder::at(Path::new(&users.path)).is_some_and(|own| own.is_same_as(users))
}

/// Python's processes start in scratch folders, and move to this one if it is their caller's.
fn tell_python_of(shared: &Folder, spec: &mut WorkerSpec) {
    let path = shlex::bytes::try_quote(shared.path.as_bytes()).expect("a path has no NUL");
    for (_, handler) in &mut spec.handlers {
        if let Handler::Python(python) = handler {
            let command = python.command.as_bytes();
            let told = [b"export SPADGER_SHARED_FOLDER=", &*path, b"; ", command].concat();
            python.command = OsString::from_vec(told);
        }
    }
}
