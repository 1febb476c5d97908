//! Frames that are cut anywhere, or damaged.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn frame_to_worker() -> impl Strategy<Value = Frame> {
    let task = (any::<[u32; 2]>(), any::<u64>(), vec(any::<u8>(), 0..3)).prop_map(
        |([index, generation], nanos, payload)| Task {
            id: TaskId { index, generation },
            work: Work::Sleep(Span(nanos)),
            payload: payload.into(),
        },
    );
    let mut others = samples::samples();
    others.retain(|frame| matches!(frame, Frame::Message(message @ Message::ToWorker(_)) if message.channel() != Channel::Data));
    prop_oneof![vec(task, 0..20).prop_map(grant), proptest::sample::select(others)]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn frames_keep_their_order_however_the_control_channel_is_cut(
        frames in vec(frame_to_worker(), 0..8),
        chunk in 1..64usize,
    ) {
        let mut link = Link::new(Direction::ToWorker);
        let [control, work] = link.send(frames.clone());
        let mut received = link.receive(Channel::Work, &work).unwrap();
        for bytes in control.chunks(chunk) {
            received.extend(link.receive(Channel::Control, bytes).unwrap());
        }
        prop_assert_eq!(received, frames);
    }

    #[test]
    fn a_damaged_frame_is_refused_or_is_another_frame(
        frame in proptest::sample::select(samples::samples()),
        at: prop::sample::Index,
        byte: u8,
    ) {
        let mut link = Link::new(direction_of(&frame));
        let mut bytes = link.send([frame]).concat();
        prop_assume!(!bytes.is_empty());
        *at.get_mut(&mut bytes) = byte;
        for frame in link.receive(Channel::Control, &bytes).unwrap_or_default() {
            // A float may have become NaN, which is not equal to itself.
            let again = pass_alone(&frame);
            prop_assert_eq!(format!("{again:?}"), format!("{:?}", Ok::<_, ()>([frame])));
        }
    }
}
