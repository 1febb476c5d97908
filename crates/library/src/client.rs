//! What a program submits its tasks through.

use std::sync::Arc;
use std::task::Poll;

use crate::connection::{ClientCore, leave};
use crate::live::{self, LiveSender};
use crate::submitter::Submitter;
use crate::task::Extras;
use crate::{Error, Job, LiveOutput, Outcome, Outcomes, Sender, Task, WorkerInfo};

/// Submits tasks to a fleet, through all of its schedulers. Clones share one connection.
///
/// The loss of a scheduler costs no task and runs none twice.
#[derive(Clone, Debug)]
pub struct Client(pub(crate) Arc<ClientCore>);

impl Client {
    /// Runs one task. The error is [`Error::Closed`] or [`Error::Dismissed`]: a task that fails still
    /// has an outcome.
    pub async fn run(&self, job: Job, task: impl Into<Task>) -> Result<Outcome, Error> {
        self.submit(job, [task.into()]).next().await.ok_or_else(|| self.0.closed())
    }

    /// Submits `tasks`, of which there may be any number.
    ///
    /// As many as the job [may have in flight](Job::in_flight) go at once, and the rest as
    /// outcomes are taken.
    pub fn submit<I>(&self, job: Job, tasks: I) -> Outcomes
    where
        I: IntoIterator<Item: Into<Task>, IntoIter: Send + 'static>,
    {
        let mut tasks = tasks.into_iter();
        let most_tasks = tasks.size_hint().1.and_then(|most| most.try_into().ok());
        let (mut sender, outcomes) = self.begin(job, most_tasks, None);
        outcomes.fed_by(Box::new(move || {
            loop {
                let room = match sender.poll_room(None) {
                    Poll::Ready(Ok(room)) => room,
                    Poll::Ready(Err(_)) => return false,
                    Poll::Pending => return true,
                };
                if !sender.push(&mut tasks.by_ref().map(Into::into), room) {
                    return false;
                }
            }
        }))
    }

    /// Begins a job whose tasks are not yet known.
    ///
    /// ```
    /// use spadger::{Bytes, Fleet, Job, Worker};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), spadger::Error> {
    /// let worker = Worker::builder().handler("echo", async |input: Bytes| Ok::<_, String>(input));
    /// let client = Fleet::local([worker]).await?.connect().await?;
    ///
    /// let (mut sender, mut outcomes) = client.open(Job::handler("echo").in_flight(10));
    /// tokio::spawn(async move {
    ///     for number in 0..100 {
    ///         sender.send(number.to_string()).await?;
    ///     }
    ///     Ok::<_, spadger::Error>(())
    /// });
    /// while let Some(outcome) = outcomes.next().await {
    ///     assert_eq!(outcome.index().to_string(), outcome.into_result()?);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn open(&self, job: Job) -> (Sender, Outcomes) {
        self.begin(job, None, None)
    }

    /// As [`Client::open`], for tasks whose output is given as it comes. Their outcomes have it too
    /// only with `keep_output`.
    pub fn open_live(&self, mut job: Job, keep_output: bool) -> (Sender, Outcomes, LiveOutput) {
        job.options.live_output = true;
        // A handler's second stream has only notes, which are of no use once they have been given.
        let keep_errors = keep_output && job.needs.runner == spadger_wire::Runner::Command;
        let (live, output) = live::channel(keep_output, keep_errors);
        let (sender, outcomes) = self.begin(job, None, Some(live));
        (sender, outcomes, output)
    }

    /// Checks a job's settings against the limits and this client's key. Otherwise, each task of a
    /// job that is wrong fails with the cause.
    pub fn check(&self, job: &Job) -> Result<(), Error> {
        self.0.terms(job, &Extras::default()).map(drop).map_err(Error::Invalid)
    }

    /// The slots of all the workers that the fleet has now.
    pub async fn slots(&self) -> u64 {
        self.0.node.call(|node, _| node.machine().view().slots).await.unwrap_or(0)
    }

    /// The slots that `spadger allocate` would add for tasks that wait. A program that keeps only
    /// enough tasks in flight for the fleet should count these too, or it will never grow.
    #[doc(hidden)]
    pub async fn promised_slots(&self) -> u64 {
        self.0.node.call(|node, _| node.machine().promised_slots().into()).await.unwrap_or(0)
    }

    /// The workers that the fleet has now.
    pub async fn workers(&self) -> Vec<WorkerInfo> {
        let profiles = self.0.node.call(|node, _| node.machine().workers()).await;
        profiles.into_iter().flatten().map(WorkerInfo).collect()
    }

    /// The workers that it has found sick at any time, by name, each with the cause.
    #[doc(hidden)]
    pub fn sick_workers(&self) -> Vec<(String, String)> {
        self.0.exchange.lock().sick.clone().into_iter().collect()
    }

    /// The number that the fleet knows it by, unless it has been closed.
    #[doc(hidden)]
    pub async fn id(&self) -> Option<u64> {
        self.0.node.call(|node, _| node.id().0).await
    }

    /// Why the fleet takes no more of its tasks, if it does not.
    #[doc(hidden)]
    pub fn dismissal(&self) -> Option<String> {
        self.0.exchange.lock().dismissal.clone()
    }

    /// Has the fleet stop this client's tasks, and disconnects. Its jobs give no more outcomes.
    ///
    /// Dropping the last clone does the same, but a process that exits at once may be too quick
    /// for the fleet to hear. Running tasks would then go on for up to a minute.
    pub async fn close(&self) {
        leave(self.0.node.clone()).await;
    }

    /// Resolves once it and its jobs have been dropped, and so has any local fleet, whose processes
    /// are then gone.
    #[doc(hidden)]
    pub fn gone(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.nodes.loops.ended()
    }

    fn begin(
        &self,
        job: Job,
        most_tasks: Option<u32>,
        live: Option<LiveSender>,
    ) -> (Sender, Outcomes) {
        let submitter = Arc::new(Submitter::new(Arc::clone(&self.0), job, most_tasks, live));
        (Sender::new(Arc::clone(&submitter)), Outcomes::new(submitter))
    }
}
