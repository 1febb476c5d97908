//! Long answers that stay on their workers, for the tasks that take them.

use spadger::Blobs;

use super::*;

const LONG: usize = 3 << 20;

/// `fill` repeats a byte, `next` adds one to each, and `last` gives the last of each of its blobs.
fn maker() -> WorkerBuilder {
    echoer()
        .handler("fill", async |byte: Bytes| Ok::<_, String>(vec![byte[0]; LONG]))
        .handler("next", async |input: Bytes| {
            Ok::<_, String>(input.iter().map(|byte| byte + 1).collect::<Vec<_>>())
        })
        .handler_with_blobs("last", async |names: Bytes, blobs: Blobs| {
            let last = |name: &str| blobs.get(name)?.last().copied();
            str::from_utf8(&names)
                .unwrap()
                .split(' ')
                .map(last)
                .collect::<Option<Vec<_>>>()
                .ok_or("one is missing")
        })
}

#[tokio::test]
async fn an_intermediate_answer_does_not_come_here_and_any_other_does() {
    let client = connect([maker(), maker()]).await;
    let mut first = Task::from("a").intermediate();
    let mut second = Task::from(&first.promise());
    let third = Task::from("x").attach_result("x", &second.promise());

    let first = client.run(Job::handler("fill"), first).await.unwrap();
    assert_eq!((first.status(), first.output().len()), (Status::Succeeded, 0));
    let second = client.run(Job::handler("next"), second).await.unwrap();
    assert!(second.into_result().unwrap() == vec![b'b'; LONG]);
    assert_eq!(text(client.run(Job::handler("last"), third).await.unwrap()), "b");
}

#[tokio::test]
async fn a_task_takes_values_from_several_workers_whose_caches_hold_few() {
    let worker = || maker().cache_size(8 * LONG as u64);
    let client = connect([worker(), worker(), worker()]).await;
    let mut parts: Vec<_> =
        (b'a'..=b'z').map(|byte| Task::from(vec![byte]).intermediate()).collect();
    let pair = |pair: &mut [Task]| {
        Task::from("x y")
            .attach_result("x", &pair[0].promise())
            .attach_result("y", &pair[1].promise())
    };
    let pairs: Vec<_> = parts.chunks_mut(2).map(pair).collect();
    let parts = client.submit(Job::handler("fill"), parts);
    let pairs = client.submit(Job::handler("last").in_order(), pairs).map(text).collect::<String>();
    assert_eq!(tokio::join!(parts.count(), pairs), (26, ('a'..='z').collect()));
}

#[tokio::test]
async fn a_command_and_another_fleets_task_take_a_value() {
    let (client, other) = (connect([maker().allow_commands()]).await, connect([maker()]).await);
    let mut first = Task::from("a").intermediate();
    let count = Task::from(Command::shell("wc -c <x")).attach_result("x", &first.promise());
    let last = Task::from("x").attach_result("x", &first.promise());
    client.run(Job::handler("fill"), first).await.unwrap();
    assert_eq!(text(client.run(Job::commands(), count).await.unwrap()), format!("{LONG}\n"));
    assert_eq!(text(other.run(Job::handler("last"), last).await.unwrap()), "a");
}
