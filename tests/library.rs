//! The library, as another program would use it.

#[path = "library/dependencies.rs"]
mod dependencies;
#[path = "released/0.1/api.rs"]
mod released_0_1;
#[path = "released/0.2/api.rs"]
mod released_0_2;
#[path = "released/0.3/api.rs"]
mod released_0_3;
#[path = "library/values.rs"]
mod values;

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use spadger::{
    Bytes, Client, Command, Error, Fleet, Job, Outcome, Status, Task, Worker, WorkerBuilder,
};
use tokio::sync::Semaphore;

async fn echo(input: Bytes) -> Result<Bytes, String> {
    match &input[..] {
        b"err" => Err("as asked".into()),
        b"panic" => panic!("as asked"),
        b"hang" => pending().await,
        b"slow" => tokio::time::sleep(Duration::from_millis(50)).map(|()| Ok(input.clone())).await,
        _ => Ok(input),
    }
}

fn echoer() -> WorkerBuilder {
    Worker::builder().slots(4).handler("echo", echo)
}

async fn connect(workers: impl IntoIterator<Item = WorkerBuilder>) -> Client {
    Fleet::local(workers).await.unwrap().connect().await.unwrap()
}

fn text(outcome: Outcome) -> String {
    match outcome.status() {
        Status::Succeeded => String::from_utf8(outcome.into_result().unwrap().into()).unwrap(),
        status => format!("{status:?}: {outcome}"),
    }
}

#[tokio::test]
async fn each_task_gets_its_own_outcome_in_order_or_as_they_come() {
    let client = connect([echoer(), echoer(), echoer()]).await;
    let inputs = || ["slow".into()].into_iter().chain((1..100_000).map(|n| n.to_string()));
    let ordered: Vec<_> =
        client.submit(Job::handler("echo").in_order(), inputs()).map(text).collect().await;
    assert!(ordered.into_iter().eq(inputs()));

    let mut any: Vec<_> = client
        .submit(Job::handler("echo"), inputs())
        .map(|one| (one.index(), text(one)))
        .collect()
        .await;
    any.sort();
    assert!(any.into_iter().eq((0..).zip(inputs())));
    assert!(client.submit(Job::handler("echo"), [""; 0]).next().await.is_none());
}

#[tokio::test]
async fn an_error_a_panic_or_a_hang_fails_one_task_whether_or_not_calls_have_proved_quick() {
    let blocking = |input| echo(input).now_or_never().unwrap();
    let client = connect([echoer().blocking_handler("blocking", blocking)]).await;
    for (handler, warm_up) in [("echo", 0), ("echo", 10_000), ("blocking", 0)] {
        client.submit(Job::handler(handler), vec![""; warm_up]).count().await;
        let outcomes = client.submit(Job::handler(handler).in_order(), ["a", "err", "panic", "b"]);
        assert_eq!(
            outcomes.map(text).collect::<Vec<_>>().await,
            ["a", "Failed: as asked", "Failed: the handler panicked: as asked", "b"]
        );
    }
    let job = Job::handler("echo").timeout(Duration::from_millis(20)).retries(2);
    let outcome = client.run(job, "hang").await.unwrap();
    assert_eq!((outcome.status(), outcome.attempts()), (Status::TimedOut, 3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_async_handler_that_blocks_leaves_its_worker_serving() {
    let gate = Arc::new(std::sync::Barrier::new(2));
    let block = move |input: Bytes| {
        // A call that is quick at first gives no sign of what a later one does.
        if !input.is_empty() {
            gate.wait();
        }
        async { Ok::<_, String>(input) }
    };
    let opener = block.clone();
    let open = move |input| opener(input).now_or_never().unwrap();
    let client = connect([echoer().handler("block", block).blocking_handler("open", open)]).await;
    assert_eq!(client.submit(Job::handler("block"), [""; 1000]).count().await, 1000);
    let mut blocked = client.submit(Job::handler("block"), ["blocked"]);
    let mut opened = client.submit(Job::handler("open"), ["opened"]);
    let (blocked, opened) = tokio::join!(blocked.next(), opened.next());
    assert_eq!([blocked, opened].map(|one| text(one.unwrap())), ["blocked", "opened"]);
}

#[tokio::test]
async fn no_more_tasks_are_drawn_or_sent_than_may_be_in_flight() {
    let (client, drawn) = (connect([echoer()]).await, Arc::new(AtomicU64::new(0)));
    let counter = Arc::clone(&drawn);
    let endless =
        std::iter::repeat_with(move || counter.fetch_add(1, Ordering::Relaxed).to_string());
    let mut outcomes = client.submit(Job::handler("echo").in_flight(10), endless);
    for taken in 1..1000 {
        outcomes.next().await.unwrap();
        assert!(drawn.load(Ordering::Relaxed) <= taken + 10);
    }

    let (mut sender, mut outcomes) = client.open(Job::handler("echo").in_flight(2));
    assert_eq!((sender.send("a").await.unwrap(), sender.send("b").await.unwrap()), (0, 1));
    for index in 2..100 {
        assert!(sender.send("early").now_or_never().is_none());
        outcomes.next().await.unwrap();
        assert_eq!(sender.send("next").await.unwrap(), index);
    }
    drop(outcomes);
    assert!(matches!(sender.send("late").await, Err(Error::Closed)));
}

#[tokio::test]
async fn cancelled_tasks_get_one_outcome_each_and_free_their_slots() {
    for workers in [1, 2] {
        let client = connect((0..workers).map(|_| echoer())).await;
        let mut outcomes = client.submit(Job::handler("echo"), ["hang"; 100]);
        [7, 7, 1000].into_iter().for_each(|index| outcomes.cancel_task(index));
        let first = outcomes.next().await.unwrap();
        assert_eq!((first.index(), first.status()), (7, Status::Cancelled));
        outcomes.cancel();
        assert_eq!(
            outcomes.map(|one| one.status()).collect::<Vec<_>>().await,
            [Status::Cancelled; 99]
        );

        drop(client.submit(Job::handler("echo"), ["hang"; 100]));
        assert_eq!(text(client.run(Job::handler("echo"), "free").await.unwrap()), "free");

        let mut outcomes = client.submit(Job::handler("echo"), ["hang"]);
        client.close().await;
        assert!(outcomes.next().await.is_none());
        assert!(matches!(client.run(Job::handler("echo"), "late").await, Err(Error::Closed)));
    }
}

#[tokio::test]
async fn a_task_that_cannot_be_sent_or_placed_says_why() {
    let client = connect([echoer().name("w").label("zone", "a")]).await;
    let tasks: [Task; 4] = [
        Command::new("true").into(),
        Task::from("there").require("zone", "b"),
        Task::from("long").require("zone", "z".repeat(1000)),
        Task::from("here").require("zone", "a").require("name", "w"),
    ];
    let job = Job::handler("echo").wait_for_worker(Duration::ZERO).in_order();
    assert_eq!(
        client.submit(job, tasks).map(text).collect::<Vec<_>>().await,
        [
            "Failed: a handler's job was given a command",
            "Unplaced: no worker has the handler `echo` and has zone=b",
            "Failed: a name or a label is longer than 260 bytes",
            "here"
        ]
    );
    let too_long = client.run(Job::commands(), Command::new("true").arg("x".repeat(1 << 20)));
    assert!(text(too_long.await.unwrap()).ends_with("bytes, and the limit is 1048576"));
    assert!(matches!(Fleet::local([echoer().handler("echo", echo)]).await, Err(Error::Invalid(_))));
    let in_megabytes = Fleet::local([echoer().resource("mem", 4000.0)]).await.unwrap_err();
    assert!(in_megabytes.to_string().contains("counts bytes"), "{in_megabytes}");
    assert!(matches!(
        Fleet::at("127.0.0.1:1").key_file("missing").connect().await,
        Err(Error::Key(_))
    ));
}

#[tokio::test]
async fn outputs_that_wait_to_be_taken_move_to_disk_and_stay_whole() {
    let input = |index: u64| vec![index as u8; 1 << 20];
    let client = connect([echoer()]).await;
    let all: Vec<_> = client.submit(Job::handler("echo"), (0..80).map(input)).collect().await;
    assert!(
        all.len() == 80
            && all.iter().all(|one| one.output().to_bytes().unwrap() == input(one.index()))
    );
}

#[tokio::test]
async fn a_worker_joins_and_drains_without_costing_a_task_but_one_that_is_dropped_loses_its_own() {
    let (fleet, started, gate) =
        (Fleet::local([]).await.unwrap(), Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let client = fleet.connect().await.unwrap();
    let builder = Worker::builder().name("w").handler("gate", {
        let semaphores = (Arc::clone(&started), Arc::clone(&gate));
        move |input| {
            let (started, gate) = semaphores.clone();
            async move {
                started.add_permits(1);
                gate.acquire().await.map(|permit| permit.forget()).map(|()| input)
            }
        }
    });
    let job = Job::handler("gate").wait_for_worker(Duration::from_secs(60));

    let mut outcomes = client.submit(job.clone(), ["a"]);
    let worker = builder.clone().join(&fleet).await.unwrap();
    started.acquire().await.unwrap().forget();
    tokio::join!(worker.drain(), async { gate.add_permits(1) });
    let outcome = outcomes.next().await.unwrap();
    assert_eq!((outcome.worker(), outcome.status()), (Some("w"), Status::Succeeded));

    let (mut outcomes, worker) = (client.submit(job, ["b"]), builder.join(&fleet).await.unwrap());
    started.acquire().await.unwrap().forget();
    drop(worker);
    assert_eq!(outcomes.next().await.unwrap().status(), Status::Lost);
}

#[tokio::test]
async fn a_job_that_gives_up_together_fails_each_task_that_no_worker_suits() {
    let client = connect([echoer()]).await;
    let job = Job::handler("absent").wait_for_worker(Duration::from_secs(1));
    // Each lot's own wait would add up to over an hour.
    let outcomes = client.submit(job.in_flight(1).give_up_together(), vec!["x"; 4000]);
    assert!(outcomes.all(async |outcome| outcome.status() == Status::Unplaced).await);
}

#[tokio::test]
async fn a_gang_is_one_task_with_all_its_members_output() {
    let client = connect([(); 2].map(|()| Worker::builder().slots(2).allow_commands())).await;
    let rank = || Command::new("printenv").arg("SPADGER_RANK");
    let printed = text(client.run(Job::commands().gang(4), rank()).await.unwrap());
    let mut ranks: Vec<_> = printed.lines().collect();
    ranks.sort_unstable();
    assert_eq!(ranks, ["0", "1", "2", "3"]);

    let refused = text(client.run(Job::commands().nodes(0), rank()).await.unwrap());
    assert!(refused.contains("from 1 to 1024 members"), "{refused}");
}
