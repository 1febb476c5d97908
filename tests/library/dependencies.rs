//! Tasks that wait for others.

use spadger::{Blobs, Promise};

use super::*;

/// It adds its input and the blobs that it may have, as numbers.
fn adder() -> WorkerBuilder {
    echoer().handler_with_blobs("add", async |input: Bytes, blobs: Blobs| {
        let terms = [Some(input), blobs.get("a"), blobs.get("b")].into_iter().flatten();
        let numbers = terms.map(|bytes| String::from_utf8_lossy(&bytes).parse::<u64>());
        numbers.sum::<Result<u64, _>>().map(|sum| sum.to_string())
    })
}

/// A task that gives `first`, and `more` that each take the one before.
fn chain(first: &str, more: usize) -> Vec<Task> {
    let mut tasks = vec![Task::from(first)];
    for last in 0..more {
        let promise = tasks[last].promise();
        tasks.push(Task::from(&promise));
    }
    tasks
}

#[tokio::test]
async fn a_tree_runs_within_a_small_limit_in_flight() {
    let client = connect([adder(), adder()]).await;
    let mut tasks: Vec<_> = (1..=64).map(|leaf| Task::from(leaf.to_string())).collect();
    for pair in 0..63 {
        let (a, b) = (tasks[2 * pair].promise(), tasks[2 * pair + 1].promise());
        tasks.push(Task::from("0").attach_result("a", &a).attach_result("b", &b));
    }
    let job = Job::handler("add").in_order().in_flight(5);
    let sums: Vec<_> = client.submit(job, tasks).map(text).collect().await;
    assert_eq!((sums.len(), sums[126].as_str()), (127, "2080"));
}

#[tokio::test]
async fn only_the_last_job_of_a_pipeline_has_to_be_awaited() {
    let client = connect([adder().allow_commands()]).await;
    let mut command = Task::from(Command::shell("printf 20"));
    let mut call = Task::from("1").attach_result("a", &command.promise());
    let last = Task::from(Command::shell("cat sum")).attach_result("sum", &call.promise());
    let mut last = client.submit(Job::commands(), [last]);
    let _earlier =
        (client.submit(Job::handler("add"), [call]), client.submit(Job::commands(), [command]));
    assert_eq!(text(last.next().await.unwrap()), "21");
}

#[tokio::test]
async fn a_result_of_any_size_can_be_taken_long_after_it_has_come() {
    let client = connect([echoer()]).await;
    for length in [0, 3 << 20, 40 << 20] {
        let input = Bytes::from_iter((0..length).map(|place: u32| (place >> 10) as u8));
        let mut first = Task::from(input.clone());
        let promise = first.promise();
        client.run(Job::handler("echo"), first).await.unwrap();
        let again = client.run(Job::handler("echo"), &promise).await.unwrap();
        assert!(again.into_result().unwrap() == input);
    }
}

#[tokio::test]
async fn a_failure_passes_down_a_long_chain_and_nothing_behind_it_runs() {
    let client = connect([echoer()]).await;
    let job = Job::handler("echo").in_order();
    let outcomes: Vec<_> = client.submit(job, chain("err", 20_000)).collect().await;
    assert_eq!(outcomes.len(), 20_001);
    for outcome in outcomes.into_iter().skip(1) {
        assert_eq!(outcome.worker(), None);
        assert_eq!(text(outcome), "Failed: a task that it waits for did not succeed: as asked");
    }
}

#[tokio::test]
async fn cancelling_a_task_that_waits_cancels_only_those_behind_it() {
    let client = connect([echoer()]).await;
    let mut outcomes = client.submit(Job::handler("echo"), chain("hang", 3));
    let mut ended = async |index: Option<u64>, count| {
        match index {
            Some(index) => outcomes.cancel_task(index),
            None => outcomes.cancel(),
        }
        let cancelled = outcomes.by_ref().take(count).map(|it| (it.index(), it.status()));
        let mut cancelled: Vec<_> = cancelled.collect().await;
        cancelled.sort_by_key(|&(index, _)| index);
        cancelled
    };
    assert_eq!(ended(Some(2), 2).await, [(2, Status::Cancelled), (3, Status::Cancelled)]);
    assert_eq!(ended(None, 9).await, [(0, Status::Cancelled), (1, Status::Cancelled)]);
}

#[tokio::test]
async fn nothing_waits_for_ever_for_a_task_that_cannot_end() {
    let (client, other) = (connect([echoer()]).await, connect([echoer()]).await);
    let status_after = async |promise: &Promise| {
        client.run(Job::handler("echo"), Task::from("x").after(promise)).await.unwrap().status()
    };
    let never_submitted = Task::from("x").promise();
    assert_eq!(status_after(&never_submitted).await, Status::Cancelled);

    let mut hanging = Task::from("hang");
    let promise = hanging.promise();
    let _outcomes = other.submit(Job::handler("echo"), [hanging]);
    other.close().await;
    assert_eq!(status_after(&promise).await, Status::Cancelled);
}
