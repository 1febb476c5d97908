//! The library's signatures. Most of the test is that this compiles.

use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use spadger::{
    Bytes, Client, Command, Error, Fleet, Job, Outcome, Outcomes, Output, Sender, Status, Task,
    Worker, WorkerBuilder,
};

fn shared<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
fn owned<T: Debug + Send + Unpin + 'static>() {}
fn gives<T>(_: impl Future<Output = T> + Send) {}

#[test]
fn types_keep_their_traits_and_methods() {
    let _ = (shared::<Client>, shared::<Command>, shared::<Fleet>, shared::<Job>, shared::<Task>);
    let _ = (shared::<Outcome>, shared::<Output>, shared::<Status>, shared::<WorkerBuilder>);
    let _ = (owned::<Outcomes>, owned::<Sender>, owned::<Worker>, owned::<Error>);

    let _ = |fleet: Fleet, client: Client, job: fn() -> Job, text: &str, time: Duration| {
        let _: Fleet =
            Fleet::at(text).key_file(PathBuf::new()).offload(true).failover_timeout(time);
        gives::<Result<Fleet, Error>>(Fleet::local([Worker::builder()]));
        gives::<Result<Client, Error>>(fleet.connect());
        gives::<Result<Outcome, Error>>(client.run(job(), text));
        gives::<u64>(client.slots());
        gives::<()>(client.close());
        let _: Result<(), Error> = client.check(&job());
        let _: Outcomes = client.submit(job(), [Bytes::new()]);
        let (mut sender, mut outcomes): (Sender, Outcomes) = client.open(job());
        gives::<Result<u64, Error>>(sender.send(text));
        gives::<Option<Outcome>>(outcomes.next());
        gives::<Option<Outcome>>(futures_util::StreamExt::next(&mut outcomes));
        outcomes.cancel_task(0u64);
        outcomes.cancel();
    };
    let _ = |text: &str, time: Duration| {
        let _: Job = Job::handler(text).retries(0u8).timeout(time).priority(0i8).preemptible();
        let _: Job = Job::commands().require(text, text).prefer(text, text).prefer_wait(time);
        let _: Job = Job::commands().slots_per_task(1u32).wait_for_worker(time);
        let _: Job = Job::commands().in_flight(1usize).in_order();
        let command: Command =
            Command::new(OsStr::new(text)).arg(text).args([text]).env(text, text);
        let _: Task =
            Task::from(command.current_dir(Path::new(text))).require(text, text).prefer(text, text);
        let _: [Task; 5] = [
            Command::shell(text).into(),
            Vec::new().into(),
            String::new().into(),
            text.as_bytes().into(),
            text.into(),
        ];
    };
    let _ = |fleet: Fleet, worker: Worker, text: &str| {
        let builder: WorkerBuilder = Worker::builder()
            .name(text)
            .slots(1u32)
            .label(text, text)
            .allow_commands()
            .handler(text, async |input: Bytes| Ok::<_, io::Error>(input))
            .blocking_handler(text, |_: Bytes| Ok::<_, String>(Vec::new()))
            .process_handler(text, OsString::new());
        gives::<Result<Worker, Error>>(builder.join(&fleet));
        gives::<()>(worker.drain());
    };
    let _ = |outcome: Outcome| {
        let _: (u64, Status, u32, Duration) =
            (outcome.index(), outcome.status(), outcome.attempts(), outcome.run_time());
        let _: [Option<&str>; 2] = [outcome.error(), outcome.worker()];
        let _: [Option<i32>; 2] = [outcome.exit_code(), outcome.signal()];
        let _: (Option<bool>, &dyn Display) = (outcome.ran_where_preferred(), &outcome);
        let [output, _]: [&Output; 2] = [outcome.output(), outcome.stderr()];
        let _: (u64, bool, io::Result<Bytes>) =
            (output.len(), output.is_empty(), output.to_bytes());
        let _: (&(dyn Read + Send), Output) = (&output.reader(), Output::default());
    };
    let _: fn(Outcome) -> Result<Bytes, Error> = Outcome::into_result;
    let _: [fn(String) -> Error; 3] = [Error::Key, Error::Unreachable, Error::Invalid];
    let _: [fn(io::Error) -> Error; 2] = [Error::Io, Error::from];
    let _: fn(Box<Outcome>) -> Error = Error::Task;
    let error: Box<dyn std::error::Error + Send + Sync> = Error::Closed.into();
    assert!(error.is::<Error>());

    use Status::*;
    fn distinct<T: Copy + Eq + Hash>(values: &[T]) -> usize {
        values.iter().collect::<std::collections::HashSet<_>>().len()
    }
    assert_eq!(distinct(&[Succeeded, Failed, TimedOut, Cancelled, Lost, Unplaced]), 6);
}
