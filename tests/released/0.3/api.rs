//! The signatures that this release adds to the library. Most of the test is that this compiles.

use std::path::PathBuf;
use std::time::Duration;

use spadger::{
    Access, Blob, Bytes, Client, Command, Error, Files, Fleet, Job, LiveEvent, LiveOutput,
    Outcomes, Output, Promise, Restart, ReturnedFile, Sender, Task, Worker, WorkerBuilder,
    WorkerInfo,
};

#[test]
fn types_keep_their_methods() {
    let _ = |text: &str, blob: Blob, mut files: Files, mut task: Task| {
        let _: [u8; 32] = blob.clone().temporary().hash();
        files.attach(text, &blob);
        let _: [Job; 2] = [Job::framed_handler(text, text), Job::process_handler(text, text)];
        let job = Job::commands().exclude(text, text).gang(2u32).nodes(2u32).nice(1i8);
        let _: Result<Job, Error> =
            job.input_in_flight(1usize).files(files.clone()).parse_need(text);
        let promise: Promise = task.promise();
        let task = Task::from(&promise).after(&promise).attach_result(text, &promise);
        let task = task.intermediate().exclude(text, text).retries(1u8).prefetch(false);
        let _: Result<Task, Error> =
            task.wait_for_worker(Duration::ZERO).files(files).parse_need(text);
        let _: Result<WorkerBuilder, Error> =
            Worker::builder().cell(text).hide(PathBuf::new()).trust_tenants().parse_resource(text);
    };
    let _ = async |client: Client| {
        let workers: Vec<WorkerInfo> = client.workers().await;
        let _: (&str, &[String], u64) =
            (workers[0].name(), workers[0].handlers(), workers[0].cache_size());
        let (_, _, mut live): (Sender, Outcomes, LiveOutput) =
            client.open_live(Job::commands(), true);
        match live.next().await {
            Some((0u64, LiveEvent::Printed { stdout, stderr })) => {
                drop::<[Output; 2]>([stdout, stderr])
            }
            Some((_, LiveEvent::Restarted { after })) => assert!(matches!(
                after,
                Restart::Failed | Restart::TimedOut | Restart::Lost | Restart::Preempted
            )),
            _ => {}
        }
    };
    assert_ne!(Access::Shared, Access::Private);
}

#[tokio::test]
async fn a_command_takes_files_and_its_input_and_returns_a_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("first"), "sent ").unwrap();
    let files = Files::open([(folder.path(), "data")], Access::Shared).unwrap();
    let command = Command::shell("cat data/first - > both").stdin(vec![Bytes::from("piped")]);

    let fleet = Fleet::local([Worker::builder().allow_commands()]).await.unwrap();
    let (client, job) = (fleet.connect().await.unwrap(), Job::commands().in_scratch_folder());
    let mut outcome = client.run(job.files(files), command.returning("both")).await.unwrap();
    let [ReturnedFile { path, executable: false, content: Some(content), .. }] =
        &outcome.take_returned()[..]
    else {
        panic!("{outcome}")
    };
    assert_eq!((&path[..], &content.to_bytes().unwrap()[..]), (&b"both"[..], &b"sent piped"[..]));
}
