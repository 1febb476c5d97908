//! The peer: a NATS queue group that echoes requests, without TLS.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use async_nats::{Client, Error, Subject, Subscriber};
use futures_util::StreamExt;
use rand::RngExt;
use tokio::runtime;

use crate::Samples;
use crate::support::Process;

const SUBJECT: &str = "tasks";
const WARMUP: Duration = Duration::from_secs(1);
/// How long a reply may take before the benchmark gives up.
const REPLY_WITHIN: Duration = Duration::from_secs(10);

/// A server on loopback, its responders, and a requester.
///
/// That has one shared inbox and no future for each request, which is the client's fastest way.
struct Group {
    client: Client,
    inbox: Subject,
    replies: Subscriber,
    _processes: Vec<Process>,
}

/// Where a group's responders run.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Responders {
    /// So many, in the requester's process.
    Tasks(u32),
    /// So many processes of one thread.
    Processes(u32),
}

/// Keeps `in_flight` empty requests going, with `pause` between a reply and the next request. Gives
/// the microseconds from each reply's latest request.
pub(crate) fn closed_loop(
    responders: Responders,
    in_flight: usize,
    pause: Duration,
    measured: Duration,
) -> Samples {
    let mut runtime = match responders {
        Responders::Tasks(_) => runtime::Builder::new_multi_thread(),
        Responders::Processes(_) => runtime::Builder::new_current_thread(),
    };
    runtime.enable_all().build().unwrap().block_on(async {
        let group = Group::start(responders, Duration::ZERO).await.unwrap();
        keep_in_flight(group, in_flight, pause, measured).await
    })
}

async fn keep_in_flight(
    mut group: Group,
    in_flight: usize,
    pause: Duration,
    measured: Duration,
) -> Samples {
    let Group { client, inbox, replies, .. } = &mut group;
    let request = || client.publish_with_reply(SUBJECT, inbox.clone(), Default::default());
    for _ in 0..in_flight {
        request().await.unwrap();
    }
    let (began, mut sent, mut round_trips) = (Instant::now(), Instant::now(), Vec::new());
    while began.elapsed() < WARMUP + measured {
        tokio::time::timeout(REPLY_WITHIN, replies.next()).await.unwrap();
        if began.elapsed() > WARMUP {
            round_trips.push(sent.elapsed().as_secs_f64() * 1e6);
        }
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        sent = Instant::now();
        request().await.unwrap();
    }
    round_trips.into_iter().collect()
}

/// Sends Poisson arrivals to `responders` that each take one `task` at a time, for a `load` share
/// of their time. Gives the microseconds from when each request was due until its reply.
#[tokio::main]
pub(crate) async fn open_loop(
    responders: u32,
    task: Duration,
    load: f64,
    measured: Duration,
    seed: u64,
) -> Samples {
    let mut rng = spadger_core::seeded(seed, 0);
    let mut gap =
        || task.mul_f64(-(1.0 - rng.random::<f64>()).ln() / (load * f64::from(responders)));
    let arrivals = std::iter::successors(Some(Duration::ZERO), |&due| Some(due + gap()));
    let arrivals: Vec<_> = arrivals.take_while(|&due| due < WARMUP + measured).collect();

    let mut group = Group::start(Responders::Tasks(responders), task).await.unwrap();
    let (client, inbox, dues) = (group.client.clone(), group.inbox.clone(), arrivals.clone());
    let (began, runtime) = (Instant::now(), tokio::runtime::Handle::current());
    tokio::task::spawn_blocking(move || {
        for (index, due) in dues.into_iter().enumerate() {
            sleep(due.saturating_sub(began.elapsed()));
            let payload = index.to_le_bytes().to_vec().into();
            runtime.block_on(client.publish_with_reply(SUBJECT, inbox.clone(), payload)).unwrap();
        }
    });
    let mut responses = Vec::new();
    for _ in &arrivals {
        let reply =
            tokio::time::timeout(REPLY_WITHIN, group.replies.next()).await.unwrap().unwrap();
        let due = arrivals[usize::from_le_bytes(reply.payload[..].try_into().unwrap())];
        if due > WARMUP {
            responses.push((began.elapsed() - due).as_secs_f64() * 1e6);
        }
    }
    responses.into_iter().collect()
}

impl Group {
    async fn start(responders: Responders, task: Duration) -> Result<Self, Error> {
        let mut server = Process::spawn(Command::new("nats-server").args([
            "--addr",
            "127.0.0.1",
            "--port",
            "-1",
        ]));
        let log = server.log_until("Listening for client connections on");
        let address = log.last().and_then(|line| line.rsplit(' ').next()).ok_or("no address")?;
        let mut processes = Vec::new();
        match responders {
            Responders::Tasks(count) => {
                for _ in 0..count {
                    let (client, requests) = subscribe(address).await?;
                    tokio::spawn(respond(client, requests, task));
                }
            }
            Responders::Processes(count) => {
                for _ in 0..count {
                    let mut command = Command::new(std::env::current_exe()?);
                    let mut responder = Process::spawn(command.args(["--responder", address]));
                    responder.lines_until("subscribed");
                    processes.push(responder);
                }
            }
        }
        processes.push(server);
        let client = async_nats::connect(address).await?;
        let inbox = Subject::from(client.new_inbox());
        let replies = client.subscribe(inbox.clone()).await?;
        Ok(Self { client, inbox, replies, _processes: processes })
    }
}

/// A responder's process. It serves until it is killed, or for a minute.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve(address: &str) {
    let (client, requests) = subscribe(address).await.unwrap();
    println!("subscribed");
    tokio::spawn(respond(client, requests, Duration::ZERO));
    tokio::time::sleep(Duration::from_secs(60)).await;
}

async fn subscribe(address: &str) -> Result<(Client, Subscriber), Error> {
    let client = async_nats::connect(address).await?;
    let requests = client.queue_subscribe(SUBJECT, "workers".into()).await?;
    client.flush().await?;
    Ok((client, requests))
}

async fn respond(client: Client, mut requests: Subscriber, task: Duration) -> Result<(), Error> {
    while let Some(request) = requests.next().await {
        if !task.is_zero() {
            // Tokio's own sleep is a millisecond late, which would add to the peer's load.
            tokio::task::spawn_blocking(move || sleep(task)).await?;
        }
        client.publish(request.reply.ok_or("no inbox")?, request.payload).await?;
    }
    Ok(())
}
