//! Keeping a function's answer or sending it in parts, when it is too long for one message.

use bytes::Bytes;
use spadger_core::Span;
use spadger_wire::task_io::Printed;
use spadger_wire::{Status, limits};
use spadger_worker::Ending;

use crate::control::TaskHandle;
use crate::store::Keeping;

/// The last part is the ending's own output, as all of a short answer is.
pub(crate) async fn send(
    mut rest: Bytes,
    ran: Span,
    keeping: Option<Keeping>,
    mut handle: TaskHandle,
) {
    if !handle.begin() {
        return;
    }
    if let Some(keeping) = keeping
        && let Some(kept) = keeping.keep(vec![rest.clone()], ran).await
    {
        return handle.end(kept);
    }
    let mut part = 0;
    while rest.len() > limits::PAYLOAD {
        let stdout = rest.split_to(limits::CHUNK);
        let output = Printed { part, stdout, ..Printed::default() }.encode();
        handle.send_part(Ending { status: Status::Running, ran: Span::ZERO, output });
        part += 1;
        tokio::select! {
            biased;
            () = handle.stopped() => return handle.end(Ending::silent(Status::Cancelled, ran)),
            () = handle.resumed() => {}
        }
    }
    handle.end(Ending { status: Status::Succeeded, ran, output: rest.into() });
}
