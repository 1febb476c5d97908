//! Any bytes are refused, or are frames that survive being encoded again.

#![no_main]

use spadger_wire::codec::{Channel, Decoder, Direction, Encoder, Frame, VERSION};

const DIRECTIONS: [Direction; 5] = [
    Direction::FromClient,
    Direction::ToClient,
    Direction::ToWorker,
    Direction::FromWorker,
    Direction::Lending,
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, cut, bytes @ ..] = bytes else { return };
    let connect = || {
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        encoder.encode(Frame::Version(VERSION));
        decoder.feed(Channel::Control, &encoder.take(Channel::Control).unwrap_or_default());
        decoder.next_frame().expect("the version decodes");
        decoder.set_direction(Some(DIRECTIONS[usize::from(*choice) % DIRECTIONS.len()]));
        (encoder, decoder)
    };
    let (_, mut decoder) = connect();
    let (work, control) = bytes.split_at(bytes.len().min(usize::from(*cut)));
    decoder.feed(Channel::Control, control);
    decoder.feed(Channel::Work, work);
    while let Ok(Some(frame)) = decoder.next_frame() {
        let (mut encoder, mut again) = connect();
        encoder.encode(frame.clone());
        for channel in Channel::ALL {
            again.feed(channel, &encoder.take(channel).unwrap_or_default());
        }
        // A float may be NaN, which is not equal to itself.
        let decoded = again.next_frame().expect("what was encoded decodes");
        assert_eq!(format!("{decoded:?}"), format!("{:?}", Some(frame)));
    }
});
