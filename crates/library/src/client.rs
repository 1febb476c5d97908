//! A connection to a fleet.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use spadger_client::Terms;
use spadger_core::NodeId;
use spadger_net::{EventLoops, Handle, Host};
use spadger_nodes::Nodes;
use spadger_os::random_seed;
use spadger_wire::{Data, DataOwner, Profile};

use crate::exchange::{Exchange, Mailbox};
use crate::fleet::reach;
use crate::source::JobSource;
use crate::spool::Spool;
use crate::task::Extras;
use crate::{Error, Fleet, Job, Outcome, Outcomes, Sender, Task};

/// How long the schedulers get to hear that the client is leaving.
const FAREWELL: Duration = Duration::from_secs(1);

/// Submits tasks to a fleet, through all of its schedulers. Clones share one connection.
///
/// The loss of a scheduler costs no task and runs none twice.
#[derive(Clone, Debug)]
pub struct Client(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    node: Handle<spadger_client::Client<JobSource>>,
    nodes: Nodes,
    exchange: Arc<Exchange>,
    fleet: Fleet,
    data_owner: DataOwner,
}

impl Client {
    pub(crate) async fn start(fleet: &Fleet, name: &str, nodes: Nodes) -> Result<Self, Error> {
        let exchange = Arc::<Exchange>::default();
        let shared = Arc::clone(&exchange);
        let local = fleet.local_size();
        let spool = Spool::start()?;
        let jobs = |host: &Host| JobSource::new(shared, spool, host.waker.clone());
        let node = nodes.client(0, name, local.is_some(), jobs).await?;
        reach(&node, move |node| {
            let view = node.machine().view();
            local.map_or(view.schedulers > 0, |(schedulers, workers)| {
                view.uniform && view.schedulers == schedulers && view.workers >= workers
            })
        })
        .await?;
        let data_owner =
            DataOwner(NonZeroU32::new(random_seed() as u32).unwrap_or(NonZeroU32::MIN));
        Ok(Self(Arc::new(Inner { node, nodes, exchange, fleet: fleet.clone(), data_owner })))
    }

    /// Runs one task. The error is [`Error::Closed`] or [`Error::Dismissed`]: a task that fails still
    /// has an outcome.
    pub async fn run(&self, job: Job, task: impl Into<Task>) -> Result<Outcome, Error> {
        self.submit(job, [task.into()]).next().await.ok_or_else(|| self.closed())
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
        let mailbox = Arc::<Mailbox>::default();
        mailbox.lock().most_tasks = tasks.size_hint().1.and_then(|most| most.try_into().ok());
        let (mut sender, outcomes) = self.open_on(mailbox, job);
        outcomes.fed_by(Box::new(move || {
            loop {
                let credit = match sender.poll_credit(None) {
                    Poll::Ready(Ok(credit)) => credit,
                    Poll::Ready(Err(_)) => return false,
                    Poll::Pending => return true,
                };
                if !sender.push(&mut tasks.by_ref().map(Into::into), credit) {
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
        self.open_on(Arc::default(), job)
    }

    pub(crate) fn open_on(&self, mailbox: Arc<Mailbox>, job: Job) -> (Sender, Outcomes) {
        mailbox.lock().blobs = job.blobs().into();
        mailbox.lock().error_reader = job.error_reader;
        let outcomes = Outcomes::new(self.clone(), Arc::clone(&mailbox), job.in_order);
        (Sender::new(self.clone(), mailbox, job), outcomes)
    }

    /// Checks a job's settings against the limits and this client's key. Otherwise, each task of a
    /// job that is wrong fails with the cause.
    pub fn check(&self, job: &Job) -> Result<(), Error> {
        self.terms(job, &Extras::default()).map(drop).map_err(Error::Invalid)
    }

    /// The slots of all the workers that the fleet has now.
    pub async fn slots(&self) -> u64 {
        self.0.node.call(|node, _| node.machine().view().slots).await.unwrap_or(0)
    }

    /// Has the fleet stop this client's tasks, and disconnects. Its jobs give no more outcomes.
    ///
    /// Dropping the last clone does the same, but a process that exits at once may be too quick
    /// for the fleet to hear. Running tasks would then go on for up to a minute.
    pub async fn close(&self) {
        leave(self.0.node.clone()).await;
    }

    pub(crate) async fn profiles(&self) -> Vec<Arc<Profile>> {
        self.0.node.call(|node, _| node.machine().workers()).await.unwrap_or_default()
    }

    pub(crate) async fn node_id(&self) -> Option<NodeId> {
        self.0.node.call(|node, _| node.id()).await
    }

    /// The error for a job that takes no more tasks.
    pub(crate) fn closed(&self) -> Error {
        self.exchange().lock().dismissal.clone().map_or(Error::Closed, Error::Dismissed)
    }

    pub(crate) fn loops(&self) -> &EventLoops {
        &self.0.nodes.loops
    }

    pub(crate) fn exchange(&self) -> &Exchange {
        &self.0.exchange
    }

    /// The terms of a task of `job`, if they are within the limits and the key's rights.
    pub(crate) fn terms(&self, job: &Job, extras: &Extras) -> Result<Terms, String> {
        let tenant = self.0.nodes.network.tenant();
        let terms = job.terms(extras, Data::of(tenant.id, self.0.data_owner))?;
        let most = tenant.max_priority;
        if terms.class.placement.priority > most {
            return Err(format!(
                "the priority {} is above this key's highest, {most}",
                terms.class.placement.priority
            ));
        }
        Ok(terms)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let (node, fleet) = (self.node.clone(), self.fleet.clone());
        self.nodes.loops.linger(async {
            leave(node).await;
            drop(fleet);
        });
    }
}

async fn leave(node: Handle<spadger_client::Client<JobSource>>) {
    if tokio::time::timeout(FAREWELL, node.drain()).await.is_err() {
        node.stop().await;
    }
}
