//! Blobs and large values, through the library.

use spadger::{Blob, Blobs, Bytes, Client, Command, Fleet, Job, Status, Task, Worker};

/// Answers with the first of a call's blobs, from the path that it is told.
const FRAMED: &str = r#"echo ready blobs >&4
while read -r _ name path <&3 && read -r id _ <&3; do
    echo "$id ok $(wc -c < "$path")"; cat "$path"
done >&4"#;

async fn client() -> Client {
    let worker = || {
        Worker::builder()
            .slots(2)
            .cache_size(20 << 20)
            .allow_commands()
            .handler("echo", async |input: Bytes| Ok::<_, String>(input))
            .handler_with_blobs("pick", async |name: Bytes, blobs: Blobs| {
                blobs.get(str::from_utf8(&name).unwrap()).ok_or("there is no such blob")
            })
            .framed_handler("first", FRAMED)
            .framed_handler("plain", "echo ready >&4; cat <&3")
    };
    Fleet::local([worker(), worker()]).await.unwrap().connect().await.unwrap()
}

fn pattern(seed: u8, len: usize) -> Bytes {
    (0..len).map(|place| (place % 251) as u8 ^ seed).collect()
}

#[tokio::test]
async fn inputs_and_answers_of_any_size_pass_through_a_cache_that_holds_few() {
    let sizes = [0, 1 << 20, (1 << 20) + 1, 7 << 20, 8 << 20, 9 << 20, 9 << 20, 9 << 20, 5];
    let inputs: Vec<_> = sizes.into_iter().zip(0..).map(|(len, seed)| pattern(seed, len)).collect();
    let mut outcomes = client().await.submit(Job::handler("echo").in_order(), inputs.clone());
    for input in inputs {
        assert!(outcomes.next().await.unwrap().into_result().unwrap() == input);
    }
}

#[tokio::test]
async fn every_kind_of_task_gets_the_blobs_of_its_job_and_its_own() {
    let (client, shared, own) = (client().await, Blob::new("shared"), Blob::new(""));
    let result = async |job: Job, task: Task| {
        let outcome = client.run(job.attach("a/b", &shared), task).await.unwrap();
        outcome.into_result().map_err(|error| error.to_string())
    };
    assert_eq!(result(Job::handler("pick"), "a/b".into()).await.unwrap(), "shared");
    assert_eq!(result(Job::handler("pick"), Task::from("c").attach("c", &own)).await.unwrap(), "");
    assert_eq!(result(Job::handler("first"), "".into()).await.unwrap(), "shared");
    let list = Task::from(Command::shell("cat a/b c; ls")).attach("c", &own);
    assert_eq!(result(Job::commands(), list).await.unwrap(), "shareda\nc\n");

    let error = result(Job::handler("plain"), "".into()).await.unwrap_err();
    assert!(error.contains("takes no blobs"), "{error}");
    let error = result(Job::commands(), Command::new("true").current_dir("/").into()).await;
    assert!(error.unwrap_err().contains("scratch folder"));
    for name in ["../x", "/x", "", "a b"] {
        let error = result(Job::handler("pick"), Task::from("").attach(name, &own)).await;
        assert!(error.unwrap_err().contains("cannot name a blob"));
    }
}

#[tokio::test]
async fn a_file_is_shared_as_it_was_or_not_at_all() {
    let (client, file) = (client().await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "first").unwrap();
    let stale = Blob::open(&file).unwrap();
    std::fs::write(&file, "second").unwrap();
    let fresh = Blob::open(&file).unwrap();

    let mut outcomes = client.submit(Job::handler("echo").in_order(), [stale, fresh]);
    let failure = outcomes.next().await.unwrap();
    assert_eq!(failure.status(), Status::Failed);
    assert!(failure.error().unwrap().contains("has changed"), "{failure}");
    assert_eq!(outcomes.next().await.unwrap().into_result().unwrap(), "second");
    assert!(Blob::open("/").unwrap_err().to_string().contains("not a regular file"));
}

#[tokio::test]
async fn tasks_with_equal_blobs_do_not_depend_on_each_other_s_files() {
    let client = client().await;
    let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let blobs = files.each_ref().map(|file| {
        std::fs::write(file, "equal").unwrap();
        Blob::open(file).unwrap()
    });
    let [first, _second] = files;
    drop(first);
    let tasks = blobs.map(|blob| Task::from("a").attach("a", &blob));
    let mut outcomes = client.submit(Job::handler("pick").in_order(), tasks);
    outcomes.next().await.unwrap();
    assert_eq!(outcomes.next().await.unwrap().into_result().unwrap(), "equal");
}

#[tokio::test]
async fn workers_drop_the_temporary_blobs_of_jobs() {
    let cache = tempfile::tempdir().unwrap();
    let worker = Worker::builder().allow_commands().cache_dir(cache.path());
    let client = Fleet::local([worker]).await.unwrap().connect().await.unwrap();
    let mut count = 0;
    for seed in 0..10 {
        let job = Job::commands().attach("a", &Blob::new(pattern(seed, 100_000)).temporary());
        let find = Command::shell(r#"find "$1" -size 100000c | wc -l"#).arg(cache.path());
        let printed = client.run(job, find).await.unwrap().into_result().unwrap();
        count = str::from_utf8(&printed).unwrap().trim().parse().unwrap();
    }
    assert!((1..=4).contains(&count), "{count} files are kept");
}
