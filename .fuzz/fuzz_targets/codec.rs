//! Any bytes are refused, or are frames that survive being encoded again.

#![no_main]

use spadger_protocol::codec::{Channel, Decoder, Direction, Encoder, Version};

const VERSIONS: [Version; 2] = [Version::V1, Version::V2];
const DIRECTIONS: [Direction; 4] =
    [Direction::FromClient, Direction::ToClient, Direction::ToWorker, Direction::FromWorker];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, cut, bytes @ ..] = bytes else { return };
    let version = VERSIONS[usize::from(choice % 2)];
    let new_decoder = || {
        let mut decoder = Decoder::default();
        decoder.set_version(version);
        decoder.set_direction(Some(DIRECTIONS[usize::from(choice / 2 % 4)]));
        decoder
    };
    let mut decoder = new_decoder();
    let (work, control) = bytes.split_at(bytes.len().min(usize::from(*cut)));
    decoder.feed(Channel::Control, control);
    decoder.feed(Channel::Work, work);
    while let Ok(Some(frame)) = decoder.next_frame() {
        let mut encoder = Encoder::default();
        encoder.set_version(version);
        encoder.encode(frame.clone());
        let mut again = new_decoder();
        for channel in Channel::ALL {
            again.feed(channel, &encoder.take(channel).unwrap_or_default());
        }
        // A float may be NaN, which is not equal to itself.
        let decoded = again.next_frame().expect("what was encoded decodes");
        assert_eq!(format!("{decoded:?}"), format!("{:?}", Some(frame)));
    }
});
