//! What passes between a worker and a framed handler. `docs/handlers.md` specifies it.
//!
//! ```text
//! handler, once it has loaded:   ready\n            or: ready blobs\n
//! worker, for each call:         blob NAME PATH\n   for each of its blobs, if it has any
//!                                ID LENGTH\n        and then LENGTH bytes
//! handler:                       ID ok LENGTH\n     and then LENGTH bytes; or `error` for `ok`
//! ```

use std::io::Write;

use bytes::{Buf, Bytes, BytesMut};
use spadger_wire::limits;

/// The longest line that a handler may send, with room for words that a later one may add.
const LONGEST_LINE: usize = 128;

/// Turns a handler's bytes, however they are cut, into what it says.
#[derive(Debug, Default)]
pub struct FrameReader {
    state: FrameState,
}

/// Something that a handler has said.
#[derive(Debug, PartialEq, Eq)]
pub enum Said {
    /// It has loaded. This comes first, and once.
    Ready {
        /// Whether it can be told where a call's blobs are.
        takes_blobs: bool,
    },
    /// The next of a long answer. More than a chunk of it is still to come.
    Part(u64, Bytes),
    /// The answer to the call with this id, or the rest of that.
    Answer(u64, Bytes),
    /// The call with this id has failed.
    Error(u64, Bytes),
}

/// How a handler has broken the protocol. Each completes "the handler ...".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// The line that was sent instead.
    #[error("sent {0:?} on descriptor 4, where `ready` comes first")]
    NotReady(String),
    /// The line that was sent instead.
    #[error(
        "sent {0:?} on descriptor 4, where an answer starts `ID ok LENGTH` or `ID error LENGTH`"
    )]
    NoAnswer(String),
    /// The length that was announced, and the limit.
    #[error("announced {0} bytes, where the limit is {1}")]
    TooLong(u64, u64),
}

#[derive(Clone, Copy, Debug, Default)]
enum FrameState {
    #[default]
    Loading,
    Between,
    Within {
        id: u64,
        is_ok: bool,
        left: u64,
    },
}

/// Appends what comes before a call's input.
#[inline]
pub fn write_call(id: u64, input_len: u64, buffer: &mut Vec<u8>) {
    writeln!(buffer, "{id} {input_len}").expect("memory takes any line");
}

/// Appends the line for one of the next call's blobs. The name has no white space.
pub fn write_blob(name: &[u8], path: &[u8], buffer: &mut Vec<u8>) {
    buffer.extend([b"blob ", name, b" ", path, b"\n"].concat());
}

impl FrameReader {
    /// Takes the next thing from the front of `bytes`, once all of it is there. It never needs more
    /// there than [`limits::PAYLOAD`].
    #[inline]
    pub fn next(&mut self, bytes: &mut BytesMut) -> Result<Option<Said>, Malformed> {
        loop {
            if let FrameState::Within { id, is_ok, left } = self.state {
                return Ok(self.next_of_answer(id, is_ok, left, bytes));
            }
            let start = &bytes[..bytes.len().min(LONGEST_LINE)];
            let Some(length) = start.iter().position(|&byte| byte == b'\n') else {
                return if start.len() < LONGEST_LINE { Ok(None) } else { Err(self.refuse(start)) };
            };
            let line = &start[..length];
            let mut words = line.split(|&byte| byte == b' ');
            if let FrameState::Loading = self.state {
                if words.next() != Some(b"ready") {
                    return Err(self.refuse(line));
                }
                let takes_blobs = words.any(|word| word == b"blobs");
                bytes.advance(length + 1);
                self.state = FrameState::Between;
                return Ok(Some(Said::Ready { takes_blobs }));
            }
            let id = words.next().and_then(number);
            let (Some(id), Some(word @ (b"ok" | b"error")), Some(left), None) =
                (id, words.next(), words.next().and_then(number), words.next())
            else {
                return Err(self.refuse(line));
            };
            let is_ok = word == b"ok";
            let most = if is_ok { limits::BLOB } else { limits::PAYLOAD as u64 };
            if left > most {
                return Err(Malformed::TooLong(left, most));
            }
            bytes.advance(length + 1);
            self.state = FrameState::Within { id, is_ok, left };
        }
    }

    #[inline]
    fn next_of_answer(
        &mut self,
        id: u64,
        is_ok: bool,
        left: u64,
        bytes: &mut BytesMut,
    ) -> Option<Said> {
        let is_last = left <= limits::PAYLOAD as u64;
        let length = if is_last { left as usize } else { limits::CHUNK };
        if bytes.len() < length {
            return None;
        }
        let piece = bytes.split_to(length).freeze();
        if !is_last {
            self.state = FrameState::Within { id, is_ok, left: left - length as u64 };
            return Some(Said::Part(id, piece));
        }
        self.state = FrameState::Between;
        Some(if is_ok { Said::Answer(id, piece) } else { Said::Error(id, piece) })
    }

    #[cold]
    fn refuse(&self, line: &[u8]) -> Malformed {
        let line = String::from_utf8_lossy(line).into_owned();
        match self.state {
            FrameState::Loading => Malformed::NotReady(line),
            FrameState::Between | FrameState::Within { .. } => Malformed::NoAnswer(line),
        }
    }
}

#[inline]
fn number(word: &[u8]) -> Option<u64> {
    str::from_utf8(word).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(bytes: &[u8], step: usize) -> Result<Vec<Said>, Malformed> {
        let (mut reader, mut buffer, mut all) =
            (FrameReader::default(), BytesMut::new(), Vec::new());
        for piece in bytes.chunks(step) {
            buffer.extend_from_slice(piece);
            while let Some(said) = reader.next(&mut buffer)? {
                all.push(said);
            }
        }
        Ok(all)
    }

    #[test]
    fn answers_hold_any_bytes_however_they_are_cut() {
        let bytes = b"ready later blobs\n7 ok 4\na\n\0\xff8 ok 0\n9 error 2\nno";
        for step in 1..bytes.len() {
            let expected = vec![
                Said::Ready { takes_blobs: true },
                Said::Answer(7, Bytes::from_static(b"a\n\0\xff")),
                Said::Answer(8, Bytes::new()),
                Said::Error(9, "no".into()),
            ];
            assert_eq!(read(bytes, step), Ok(expected));
        }
    }

    #[test]
    fn a_long_answer_comes_in_parts_and_its_last_is_large() {
        let length = limits::PAYLOAD + 1;
        let bytes = [format!("ready\n1 ok {length}\n").into_bytes(), vec![0; length]].concat();
        let said = read(&bytes, 1000).unwrap();
        let [_, Said::Part(1, first), Said::Answer(1, last)] = &said[..] else { panic!() };
        assert_eq!((first.len(), last.len()), (limits::CHUNK, length - limits::CHUNK));
    }

    #[test]
    fn anything_else_is_refused_with_the_line() {
        assert_eq!(read(b"1 ok 0\n", 1), Err(Malformed::NotReady("1 ok 0".into())));
        for line in ["ready", "1 ok", "1 ok -1", "1 fine 0", "x ok 0", "1 ok 0 0", "1 ok 0\r", ""] {
            let refusal = Malformed::NoAnswer(line.into());
            assert_eq!(read(format!("ready\n{line}\n").as_bytes(), 1), Err(refusal));
        }
        assert!(matches!(read(&[b'r'; 200], 1), Err(Malformed::NotReady(_))));
        assert!(matches!(read(b"ready\n1 error 1048577\n", 1), Err(Malformed::TooLong(..))));
        assert!(matches!(read(b"ready\n1 ok 99999999999999\n", 1), Err(Malformed::TooLong(..))));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_cuts_never_change_what_is_read(
            text in "ready\n([0-9] (ok|error) [0-3]\n[a\n]{0,3}){0,5}",
            step in 1..9usize,
        ) {
            prop_assert_eq!(read(text.as_bytes(), step), read(text.as_bytes(), text.len()));
        }
    }
}
