//! A user's connection to a fleet's keepers.

use std::io;
use std::sync::Arc;

use spadger_link::Node;
use spadger_net::Handle;
use spadger_nodes::{Nodes, client_profile, describe, node_ended};
use spadger_wire::{KeeperEntry, KeeperId, Role};

use crate::Caller;
use crate::calls::{self, Reply, Request};

/// A connection to every scheduler that can be reached.
#[derive(Debug)]
pub struct Connection {
    node: Handle<Caller>,
    _nodes: Nodes,
}

impl Connection {
    /// Begins to connect, for the command `name`.
    pub async fn open(nodes: Nodes, name: &str) -> io::Result<Self> {
        let options = nodes.options(Role::Client(Arc::new(client_profile(name))));
        let node = nodes.loops.spawn(0, options, |_| Caller::default()).await?;
        Ok(Self { node, _nodes: nodes })
    }

    /// The keepers that schedulers have last listed. It fails if no scheduler answers.
    pub async fn keepers(&self) -> Result<Vec<KeeperEntry>, String> {
        let look = |node: &mut Node<Caller>| {
            let missing = node.unreachable();
            let has_failed =
                node.schedulers().is_empty() && !missing.is_empty() && !node.is_exploring();
            let failure = || Err(format!("cannot reach a scheduler at {}", describe(&missing)));
            node.machine().keepers().map(Ok).or_else(|| has_failed.then(failure))
        };
        self.node.until(look).await.unwrap_or_else(|| Err(node_ended().to_string()))
    }

    /// Asks the schedulers for their lists again, and does not wait.
    pub fn refresh(&self) {
        self.node.visit(|node, _| node.machine().refresh());
    }

    /// Calls a keeper once. Without a reply, it may or may not have acted on the call.
    pub async fn call(&self, keeper: KeeperId, request: &Request) -> Option<Reply> {
        let request = calls::encode(request);
        self.node.visit(move |node, _| node.machine().call(keeper, request));
        let reply = self.node.until(|node| node.machine().take_answer()).await??;
        match calls::decode(&reply) {
            Some(Reply::Again) => None,
            None => Some(Reply::Failed("the keeper's answer is malformed".into())),
            reply => reply,
        }
    }

    /// Says goodbye to the schedulers.
    pub async fn close(self) {
        self.node.stop().await;
    }
}
