//! Whatever a framed handler writes, it is read the same however it is cut, and with bounded memory.

#![no_main]

use bytes::BytesMut;
use spadger_exec::frames::{FrameReader, Malformed, Said};
use spadger_wire::limits;

fn read(bytes: &[u8], step: usize) -> (Vec<Said>, Option<Malformed>) {
    let (mut reader, mut buffer, mut all) = (FrameReader::default(), BytesMut::new(), Vec::new());
    for piece in [b"ready\n".as_slice()].into_iter().chain(bytes.chunks(step)) {
        buffer.extend_from_slice(piece);
        loop {
            match reader.next(&mut buffer) {
                Ok(Some(said)) => all.push(said),
                Ok(None) => break,
                Err(malformed) => return (all, Some(malformed)),
            }
        }
        assert!(buffer.len() < limits::PAYLOAD);
    }
    (all, None)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [step, bytes @ ..] = bytes else { return };
    assert_eq!(read(bytes, usize::from(*step) + 1), read(bytes, usize::MAX));
    let _ = FrameReader::default().next(&mut bytes.into());
});
