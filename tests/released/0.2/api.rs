//! The signatures that this release adds to the library. Most of the test is that this compiles.

use std::ffi::OsString;
use std::fmt::Debug;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use spadger::{
    Blob, Blobs, Bytes, Canceller, Error, Fleet, Job, Outcome, Outcomes, Task, Worker,
    WorkerBuilder,
};

fn shared<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}

#[test]
fn types_keep_their_traits_and_methods() {
    let _ = (shared::<Blob>, shared::<Blobs>, shared::<Canceller>);

    let _ = |text: &str, blob: Blob, blobs: Blobs| {
        let _: Fleet = Fleet::at(text).client_name(text);
        let _: Job =
            Job::commands().prefetch(false).oldest_first().need(text, 0.5).attach(text, &blob);
        let _: Task = Task::from(blob.clone()).need(text, 0.5).attach(text, &blob);
        let _: Result<Blob, Error> = Blob::open(Path::new(text));
        let _: Option<Bytes> = blobs.get(text);
        let _: WorkerBuilder = Worker::builder()
            .resource(text, 0.5)
            .devices(text, [text])
            .handler_with_blobs(text, async |input: Bytes, _: Blobs| Ok::<_, io::Error>(input))
            .blocking_handler_with_blobs(text, |_: Bytes, _: Blobs| Ok::<_, String>(Vec::new()))
            .framed_handler(text, OsString::new())
            .cache_size(1u64)
            .cache_dir(PathBuf::new());
    };
    let _ = |outcomes: Outcomes, outcome: Outcome| {
        let canceller: Canceller = outcomes.canceller();
        canceller.cancel();
        let _: (Option<u64>, Option<Duration>) = (outcome.peak_memory(), outcome.cpu_time());
    };
    let _: fn(String) -> Error = Error::Dismissed;

    let blob = Blob::new("abc");
    assert_eq!((blob.len(), blob.is_empty()), (3u64, false));
}
