//! Waiting for a new node to reach its fleet.

use spadger_link::Node;
use spadger_machine::Machine;
use spadger_net::Handle;
use spadger_nodes::describe;

use crate::Error;

/// Waits until `node` is `ready`, unless every address that it knows of fails first.
pub(crate) async fn reach<M: Machine + 'static>(
    node: &Handle<M>,
    ready: impl Fn(&mut Node<M>) -> bool + Send + 'static,
) -> Result<(), Error> {
    let look = move |node: &mut Node<M>| {
        let missing = node.unreachable();
        if ready(node) {
            Some(Ok(()))
        } else if node.schedulers().is_empty() && !missing.is_empty() && !node.is_exploring() {
            Some(Err(Error::Unreachable(format!(
                "cannot reach a scheduler at {}",
                describe(&missing)
            ))))
        } else {
            None
        }
    };
    node.until(look).await.unwrap_or(Err(Error::Closed))
}
