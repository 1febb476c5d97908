//! The peer: a NATS queue group that answers empty requests with empty replies, without TLS.

use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::StreamExt;

use crate::Samples;
use crate::support::Process;

const SUBJECT: &str = "tasks";
const RESPONDERS: usize = 8;
const WARMUP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(3);

pub(crate) struct Figures {
    pub(crate) per_sec: f64,
    pub(crate) p50_micros: f64,
}

/// Starts a server on loopback, and keeps `in_flight` requests going with `pause` between replies and requests.
pub(crate) fn run(in_flight: usize, pause: Duration) -> Figures {
    let mut server =
        Process::spawn(Command::new("nats-server").args(["--addr", "127.0.0.1", "--port", "-1"]));
    let log = server.log_until("Listening for client connections on");
    let address =
        log.last().and_then(|line| line.rsplit(' ').next()).expect("the server names its address");
    tokio::runtime::Runtime::new()
        .expect("a runtime starts")
        .block_on(load(address, in_flight, pause))
        .expect("NATS answers")
}

async fn load(
    address: &str,
    in_flight: usize,
    pause: Duration,
) -> Result<Figures, async_nats::Error> {
    for _ in 0..RESPONDERS {
        let client = async_nats::connect(address).await?;
        let mut requests = client.queue_subscribe(SUBJECT, "workers".into()).await?;
        client.flush().await?;
        tokio::spawn(async move {
            while let Some(reply) = requests.next().await.and_then(|request| request.reply) {
                client.publish(reply, Default::default()).await.expect("the connection stands");
            }
        });
    }

    // One shared inbox and no future for each request, which is the client's fastest way.
    let client = async_nats::connect(address).await?;
    let inbox = async_nats::Subject::from(client.new_inbox());
    let mut replies = client.subscribe(inbox.clone()).await?;
    let request = || client.publish_with_reply(SUBJECT, inbox.clone(), Default::default());
    for _ in 0..in_flight {
        request().await?;
    }
    let (began, mut sent, mut round_trips) = (Instant::now(), Instant::now(), Vec::new());
    while began.elapsed() < WARMUP + MEASURED {
        tokio::time::timeout(MEASURED, replies.next()).await?;
        if began.elapsed() > WARMUP {
            round_trips.push(sent.elapsed().as_secs_f64() * 1e6);
        }
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        sent = Instant::now();
        request().await?;
    }
    round_trips.sort_by(f64::total_cmp);
    Ok(Figures {
        per_sec: round_trips.len() as f64 / MEASURED.as_secs_f64(),
        p50_micros: Samples(round_trips).median(),
    })
}
