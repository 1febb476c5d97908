//! What a peer can make a scheduler hold.

use std::num::NonZeroU32;

use spadger_core::NodeId;
use spadger_machine::{Input, Machine, Outbox, Violation};
use spadger_transcript::START;
use spadger_wire::{AttemptTerms, BlobId, BlobKind, Data, DataOwner, NamedBlob, limits};

use super::*;

/// Gives the scheduler a message that is too long to write down.
fn hear_quietly(
    t: &mut Transcript,
    from: Peer,
    message: impl Into<Message>,
) -> Result<(), Violation> {
    let input = Input::Message(from, message.into()).narrow()?;
    t.machine.handle(START, input, &mut Outbox::default())
}

/// A class whose list of blobs has 60 KiB.
fn large_class(number: u32) -> Class {
    let mut data = Data::of(TenantId::FLEET, DataOwner(NonZeroU32::MIN));
    let name = format!("{number}{}", "x".repeat(60 << 10)).into();
    data.blobs.push(NamedBlob {
        name,
        id: BlobId { hash: [1; 32], len: 1 },
        kind: BlobKind::Bundle,
    });
    Class { data: Some(data.into()), ..class(Policy::Adaptive) }
}

#[test]
fn credit_covers_each_large_class_once() {
    let accepted = |class_of: fn(u32) -> Class| {
        let (mut t, ann, [_]) = fleet();
        (0..3000)
            .take_while(|&task| hear_quietly(&mut t, ann, submit(class_of(task), [task])).is_ok())
            .count()
    };
    assert_eq!(accepted(|_| large_class(0)), 3000);
    let different = accepted(large_class);
    assert!((1..(100 << 20) / (60 << 10)).contains(&different), "{different}");
}

#[test]
fn a_client_has_only_so_many_adoptions() {
    let (mut t, ann, [_]) = fleet();
    let adopt = |id| FromClient::Adopt {
        are_moving: false,
        attachment: Attachment { id, ..ANN },
        epoch: 1,
        roster: vec![NodeId(1)],
    };
    let accepted = (100..2000).take_while(|&id| hear_quietly(&mut t, ann, adopt(id)).is_ok());
    assert_eq!(accepted.count(), limits::ADOPTIONS);
}

#[test]
fn a_task_that_is_handed_back_must_be_as_it_was_granted() {
    let (mut t, ann, [w1]) = fleet();
    let class = class(Policy::Adaptive);
    t.hear(ann, submit(class.clone(), 0..1));
    t.hear(w1, ask(1));
    t.skip_to_here();
    for class in [
        Class { attempt: AttemptTerms { tracked: true, ..class.attempt }, ..class.clone() },
        Class { attempt: AttemptTerms { has_retry: false, ..class.attempt }, ..class },
    ] {
        t.hear(w1, FromWorker::HandBack { attachment: ANN, class, tasks: tasks(0..1, Work::Noop) });
    }
    t.check("altered_hand_back");
}
