//! Any bytes are refused, or are messages that survive being encoded again.

#![no_main]

use spadger_protocol::codec::{Decoder, encode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut decoder = Decoder::default();
    decoder.feed(bytes);
    while let Ok(Some(message)) = decoder.next_message() {
        let (mut frame, mut again) = (Vec::new(), Decoder::default());
        encode(message.clone(), &mut frame);
        again.feed(&frame);
        assert_eq!(again.next_message(), Ok(Some(message)));
    }
});
