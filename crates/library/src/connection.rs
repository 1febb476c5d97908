//! A client's node, and all else that its jobs share.

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use spadger_client::Terms;
use spadger_net::{Handle, Host};
use spadger_nodes::{LocalFleet, Nodes, Starting};
use spadger_os::entropy;
use spadger_wire::{Data, DataOwner};

use crate::exchange::Exchange;
use crate::reach::reach;
use crate::source::JobSource;
use crate::spool::Spool;
use crate::task::Extras;
use crate::value::Wishes;
use crate::{Error, Job};

/// How long the schedulers get to hear that the client is leaving.
const FAREWELL: Duration = Duration::from_secs(1);

type ClientNode = Handle<spadger_client::Client<JobSource>>;
/// Work for the thread that submits tasks once the results that they wait for have come.
pub(crate) type Errand = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
pub(crate) struct ClientCore {
    pub(crate) node: ClientNode,
    pub(crate) nodes: Nodes,
    pub(crate) exchange: Arc<Exchange>,
    pub(crate) wishes: Arc<Wishes>,
    /// The fleet, if it is in this process and so has to be kept alive.
    local: Option<Arc<LocalFleet>>,
    data_owner: DataOwner,
    errands: OnceLock<Result<mpsc::Sender<Errand>, String>>,
}

impl ClientCore {
    pub(crate) async fn open(
        name: &str,
        nodes: Nodes,
        local: Option<Arc<LocalFleet>>,
    ) -> Result<Self, Error> {
        let exchange = Arc::<Exchange>::default();
        let (shared, spool) = (Arc::clone(&exchange), Spool::start()?);
        let node = start_node(&nodes, name, local.is_some(), shared, spool).await?;
        let wishes =
            node.call(|node, _| node.machine().source().wishes()).await.ok_or(Error::Closed)?;
        let size = local.as_ref().map(|fleet| (fleet.scheduler_count(), fleet.worker_count()));
        reach(&node, move |node| {
            let view = node.machine().view();
            size.map_or(
                view.schedulers > 0 && !node.machine().is_connecting(),
                |(schedulers, workers)| {
                    view.uniform && view.schedulers == schedulers && view.workers >= workers
                },
            )
        })
        .await?;
        let data_owner =
            DataOwner(NonZeroU32::new(entropy::seed() as u32).unwrap_or(NonZeroU32::MIN));
        Ok(Self { node, nodes, exchange, wishes, local, data_owner, errands: OnceLock::new() })
    }

    /// The way to the thread for errands, which is started when first needed. Neither the event loop
    /// nor a user's thread would do: the one must not read a result, and the other may never come back.
    pub(crate) fn errands(&self) -> Result<&mpsc::Sender<Errand>, String> {
        let start = || {
            let (sender, errands) = mpsc::channel::<Errand>();
            let thread = std::thread::Builder::new().name("dependencies".into());
            let started = thread.spawn(move || errands.into_iter().for_each(|errand| errand()));
            started.map(|_| sender).map_err(|cause| format!("cannot start a thread: {cause}"))
        };
        self.errands.get_or_init(start).as_ref().map_err(String::clone)
    }

    /// The error for a job that takes no more tasks.
    pub(crate) fn closed(&self) -> Error {
        self.exchange.lock().dismissal.clone().map_or(Error::Closed, Error::Dismissed)
    }

    /// The terms of a task of `job`, if they are within the limits and the key's rights.
    pub(crate) fn terms(&self, job: &Job, extras: &Extras) -> Result<Terms, String> {
        let tenant = self.nodes.medium.tenant();
        let terms = job.terms(extras, Data::of(tenant.id, self.data_owner))?;
        tenant.check_rights(&terms.class)?;
        Ok(terms)
    }
}

impl Drop for ClientCore {
    fn drop(&mut self) {
        let (node, local) = (self.node.clone(), self.local.take());
        self.nodes.loops.linger(async {
            leave(node).await;
            drop(local);
        });
    }
}

pub(crate) async fn leave(node: ClientNode) {
    if tokio::time::timeout(FAREWELL, node.drain()).await.is_err() {
        node.stop().await;
    }
}

fn start_node<'a>(
    nodes: &'a Nodes,
    name: &'a str,
    is_local: bool,
    exchange: Arc<Exchange>,
    spool: Spool,
) -> Starting<'a, spadger_client::Client<JobSource>> {
    let jobs = |host: &Host| JobSource::new(exchange, spool, host.waker.clone());
    Box::pin(nodes.client(0, name, is_local, jobs))
}
