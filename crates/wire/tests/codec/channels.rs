//! The order of frames on different channels.

use super::*;

#[test]
fn a_cancel_overtakes_work() {
    let ids = |tasks: Vec<Task>| tasks.iter().map(|task| task.id).collect();
    let cancel = |tasks| frame(ToWorker::Cancel { attachment: ATTACHMENT, ids: ids(tasks) });
    let mut link = Link::new(Direction::ToWorker);
    let [control, work] = link.send([grant(noops(0..2)), grant(noops(2..4)), cancel(noops(3..9))]);
    assert_eq!(link.receive(Channel::Control, &control), Ok(vec![cancel(noops(3..9))]));
    assert_eq!(
        link.receive(Channel::Work, &work),
        Ok(vec![grant(noops(0..2)), grant(noops(2..4))])
    );
}

#[test]
fn a_chunk_waits_for_no_other_frame() {
    let chunk = frame(ToWorker::Chunk(Chunk { number: 7, content: Ok("abc".into()) }));
    let mut link = Link::new(Direction::ToWorker);
    link.send([frame(ToWorker::Reclaim(ATTACHMENT)), grant(noops(0..1)), chunk.clone()]);
    let data = link.encoder.take(Channel::Data).unwrap();
    assert_eq!(link.receive(Channel::Data, &data), Ok(vec![chunk]));
}

#[test]
fn work_never_overtakes_control_and_is_not_read_while_it_waits() {
    let reclaim = frame(ToWorker::Reclaim(ATTACHMENT));
    let mut link = Link::new(Direction::ToWorker);
    let [control, work] = link.send([reclaim.clone(), grant(noops(0..1))]);
    assert_eq!(link.receive(Channel::Work, &work), Ok(Vec::new()));
    assert!(!link.decoder.wants(Channel::Work) && link.decoder.wants(Channel::Control));
    assert_eq!(link.receive(Channel::Control, &control), Ok(vec![reclaim, grant(noops(0..1))]));
}
