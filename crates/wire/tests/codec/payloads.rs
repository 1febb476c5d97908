//! Large payloads, which are passed on without being copied.

use spadger_wire::{Outcome, Status};

use super::*;

fn payload(length: usize) -> Payload {
    Vec::from_iter((0..length).map(|place| (place % 251) as u8)).into()
}

fn grant_of(lengths: &[usize]) -> Frame {
    let tasks = noops(0..lengths.len() as u32).into_iter().zip(lengths);
    grant(tasks.map(|(task, &length)| Task { payload: payload(length), ..task }).collect())
}

/// The frames that come out if the work channel arrives in packets of this size.
fn pass_in_packets(frames: &[Frame], packet: usize) -> Vec<Frame> {
    let mut link = Link::new(direction_of(&frames[0]));
    let [_, work] = link.send(frames.to_vec());
    work.chunks(packet).flat_map(|bytes| link.receive(Channel::Work, bytes).unwrap()).collect()
}

#[test]
fn large_and_small_frames_come_out_whole_however_they_are_cut() {
    let lengths: [&[usize]; 5] =
        [&[70_000], &[3], &[16_384, 0, 16_383, 40_000, 5], &[900; 50], &[20_000, 20_000]];
    let frames = lengths.map(grant_of);
    for packet in [1, 7, 1200, 16_000, 70_050, usize::MAX] {
        assert!(pass_in_packets(&frames, packet) == frames, "in packets of {packet} bytes");
    }
}

#[test]
fn a_large_payload_is_sent_from_its_own_buffer() {
    let large = payload(70_000);
    let mut encoder = Encoder::default();
    encoder.encode(grant(vec![Task { id: ID, work: Work::Noop, payload: large.clone() }]));
    let mut pieces = Vec::new();
    encoder.drain(Channel::Work, |piece| pieces.push(piece));
    assert_eq!((pieces.len(), pieces[1].as_ptr()), (2, large.as_ptr()));
    assert!(encoder.is_empty());
}

#[test]
fn an_output_keeps_no_large_frame_of_others_alive() {
    let outcome = Outcome { output: payload(1000), ..Outcome::bare(ID, Status::Succeeded) };
    let sent =
        ToClient::Outcomes { attachment: ATTACHMENT, worker: None, outcomes: vec![outcome; 99] };
    let Some(Frame::Message(Message::ToClient(ToClient::Outcomes { mut outcomes, .. }))) =
        pass_in_packets(&[frame(sent)], 1200).pop()
    else {
        panic!("another frame has come out");
    };
    assert!(outcomes.pop().unwrap().output.into_bytes().is_unique());
}
