//! Saving a client, and taking its work up in a later life.

use std::rc::Rc;

use spadger_client::Spec;
use spadger_core::Time;
use spadger_wire::{Payload, Work};

use super::*;

#[test]
fn a_restored_client_adopts_its_own_attachments() {
    let mut first = start();
    let s1 = scheduler(&mut first, "s1");
    submit(&mut first, terms(0), 0..6);
    let ids = submitted(&mut first);
    first.hear(s1.peer, outcomes(s1.attachment, &ids[..1], Status::Succeeded));
    let saved = first.machine.save(|_, frontier| frontier);

    let mut t = start_with_seed(2);
    t.note("Task 0 has ended. The scheduler was free to grant those up to task 3.");
    t.page().line(format!("{saved:#?}").split_whitespace().collect::<Vec<_>>().join(" "));
    t.machine.source().know(0..6);
    let spec = |tag| Spec { tag, work: Work::Noop, payload: Payload::EMPTY };
    t.machine.restore(Time::ZERO, saved, |tag| (spec(tag), Rc::new(terms(0))));
    let s2 = connect(&mut t, "s2", Role::scheduler("s2".into()), 100);
    t.note("Task 1 runs on at w1. With w2 gone, 2 and 3 are lost, and 4 and 5 start afresh.");
    let (attachment, epoch) = (s1.attachment, 1);
    t.hear(s2.peer, ToClient::Started { attachment, epoch, ids: ids[1..2].into() });
    t.hear(
        s2.peer,
        ToClient::Unanswered { attachment, epoch, silent: vec![W2], forgetful: vec![] },
    );
    t.hear(s2.peer, ToClient::Adopted { attachment, epoch, certain: false });
    t.hear(s2.peer, outcomes(attachment, &ids[..2], Status::Succeeded));
    t.check("restoring");
}
