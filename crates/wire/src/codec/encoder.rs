//! The sending end of a connection.

use bytes::Bytes;

use super::classes::Classes;
use super::spliced::SplicedBuffer;
use super::{Channel, Frame, PREFIX, body};

/// Turns frames into the bytes of each channel.
#[derive(Debug, Default)]
pub struct Encoder {
    buffers: [SplicedBuffer; Channel::ALL.len()],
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
        let (start, length_before) = (buffer.bytes.len(), buffer.len());
        buffer.bytes.extend([0; PREFIX]);
        body::encode(&frame, follows, &mut self.classes, buffer);
        let length = (buffer.len() - length_before - PREFIX) as u32;
        buffer.bytes[start..start + PREFIX].copy_from_slice(&length.to_le_bytes());
        self.sent[channel as usize] = self.sent[channel as usize].wrapping_add(1);
    }

    /// Whether there is nothing to take.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.buffers.iter().all(|buffer| buffer.bytes.is_empty())
    }

    /// Passes the bytes that have gathered for `channel` to `send`, in pieces.
    #[inline]
    pub fn drain(&mut self, channel: Channel, send: impl FnMut(Bytes)) {
        self.buffers[channel as usize].drain(send);
    }

    /// Takes the same bytes in one piece, if there are any.
    pub fn take(&mut self, channel: Channel) -> Option<Bytes> {
        let mut pieces = Vec::new();
        self.drain(channel, |piece| pieces.push(piece));
        (!pieces.is_empty()).then(|| pieces.concat().into())
    }
}
