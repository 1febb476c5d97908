//! The sending end of a connection.

use bytes::Bytes;

use super::classes::Classes;
use super::{Channel, Frame, PREFIX, body};

/// A buffer that has grown past this is given away with its bytes, rather than kept for reuse.
const KEPT_CAPACITY: usize = 256 << 10;

/// Turns frames into the bytes of each channel.
#[derive(Debug, Default)]
pub struct Encoder {
    buffers: [Vec<u8>; Channel::ALL.len()],
    /// How many frames each channel has had. The counts wrap.
    sent: [u32; Channel::ALL.len()],
    classes: Classes,
}

impl Encoder {
    /// Adds a frame to its channel's bytes.
    #[inline]
    pub fn encode(&mut self, frame: Frame) {
        let channel = match &frame {
            Frame::Message(message) => message.channel(),
            _ => Channel::Control,
        };
        let follows = match channel {
            Channel::Control => self.sent[Channel::Work as usize],
            Channel::Work => self.sent[Channel::Control as usize],
            Channel::Data => 0,
        };
        let buffer = &mut self.buffers[channel as usize];
        let start = buffer.len();
        buffer.extend([0; PREFIX]);
        body::encode(&frame, follows, &mut self.classes, buffer);
        let length = (buffer.len() - start - PREFIX) as u32;
        buffer[start..start + PREFIX].copy_from_slice(&length.to_le_bytes());
        self.sent[channel as usize] = self.sent[channel as usize].wrapping_add(1);
    }

    /// Whether there is nothing to take.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.buffers.iter().all(Vec::is_empty)
    }

    /// Takes the bytes that have gathered for `channel`, if any.
    #[inline]
    pub fn take(&mut self, channel: Channel) -> Option<Bytes> {
        let buffer = &mut self.buffers[channel as usize];
        if buffer.is_empty() {
            return None;
        }
        if buffer.capacity() > KEPT_CAPACITY {
            return Some(std::mem::take(buffer).into());
        }
        let bytes = Bytes::copy_from_slice(buffer);
        buffer.clear();
        Some(bytes)
    }
}
