//! A worker inside this process.

use spadger_exec::Live;
use spadger_net::Handle;
use spadger_nodes::Nodes;
use spadger_wire::Purpose;

use crate::reach::reach;
use crate::{Error, Fleet, WorkerBuilder};

/// A worker that has joined a fleet. Dropping it stops it, and its tasks are then lost.
#[derive(Debug)]
#[must_use = "dropping it stops the worker"]
pub struct Worker {
    node: Handle<spadger_worker::Worker<Live>>,
    nodes: Nodes,
}

impl Worker {
    /// A worker with a slot for each core, which runs neither commands nor handlers yet.
    pub fn builder() -> WorkerBuilder {
        WorkerBuilder::new()
    }

    /// Takes no more tasks, and leaves once those that are running have ended. It spends no retry.
    pub async fn drain(self) {
        self.node.drain().await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let node = self.node.clone();
        self.nodes.loops.linger(async move { node.stop().await });
    }
}

impl WorkerBuilder {
    /// Starts the worker. It needs a worker key or the fleet's own, and fails if no scheduler answers.
    pub async fn join(self, fleet: &Fleet) -> Result<Worker, Error> {
        let spec = self.into_spec(0, 1)?;
        let nodes = fleet.nodes(Purpose::Work)?;
        let node = nodes.worker(0, spec).await?;
        reach(&node, |node| !node.schedulers().is_empty()).await?;
        Ok(Worker { node, nodes })
    }
}
