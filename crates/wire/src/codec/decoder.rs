//! The receiving end of a connection.
//!
//! Each control or work frame says how many were sent on the other of those channels
//! before it. So they come out in the order sent whenever both channels have arrived. If the work
//! channel lags, control frames go ahead. If the control channel lags, work frames wait. Data frames
//! come out as they arrive.

use bytes::{Buf, BytesMut};

use super::classes::Classes;
use super::{Channel, Direction, Frame, FrameError, PREFIX, body};
use crate::limits;

/// Turns the channels' bytes, however they are cut, back into frames.
#[derive(Debug, Default)]
pub struct Decoder {
    /// Whether the first frame, which is the version, has been given.
    has_version: bool,
    direction: Option<Direction>,
    control: ChannelBuffer<{ limits::FRAME }>,
    work: ChannelBuffer<{ limits::WORK_FRAME }>,
    data: ChannelBuffer<{ limits::FRAME }>,
    classes: Classes,
}

/// Where a frame has come out, beside the work frames that were sent around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It is a work frame, and brings their count to this.
    Work(u32),
    /// It has overtaken some. They have all come once the count of work frames is this.
    Early(u32),
    /// It has overtaken none.
    InOrder,
}

#[derive(Debug, Default)]
struct ChannelBuffer<const MAX_FRAME: usize> {
    buffer: BytesMut,
    /// How many frames it has given. The count wraps.
    given: u32,
}

/// A whole frame, at the front of its stream.
struct Front<'a> {
    /// How many frames were sent on the other channel before it.
    follows: u32,
    body: &'a [u8],
}

impl Decoder {
    /// Accepts the messages of `direction` from now on. Until then, any message is an error.
    pub fn set_direction(&mut self, direction: Option<Direction>) {
        self.direction = direction;
    }

    /// Whether it can use more of `channel`. Feeding it only then bounds its memory.
    #[inline]
    pub fn wants(&self, channel: Channel) -> bool {
        let frame = match channel {
            Channel::Control => self.control.frame(),
            Channel::Work => self.work.frame(),
            Channel::Data => self.data.frame(),
        };
        frame == Ok(None)
    }

    /// Adds a channel's next bytes.
    #[inline]
    pub fn feed(&mut self, channel: Channel, bytes: &[u8]) {
        match channel {
            Channel::Control => self.control.buffer.extend_from_slice(bytes),
            Channel::Work => self.work.buffer.extend_from_slice(bytes),
            Channel::Data => self.data.buffer.extend_from_slice(bytes),
        }
    }

    /// The next frame, once all of it has been fed and its turn has come.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame>, FrameError> {
        Ok(self.next_arrival(true)?.map(|(frame, _)| frame))
    }

    /// As [`Decoder::next_frame`]. Unless they `may_overtake`, control frames wait for earlier work.
    #[inline]
    pub fn next_arrival(
        &mut self,
        may_overtake: bool,
    ) -> Result<Option<(Frame, Arrival)>, FrameError> {
        if !self.has_version {
            let Some(body) = self.control.frame()? else { return Ok(None) };
            let version = body::decode_version(body)?;
            self.control.pop();
            self.has_version = true;
            return Ok(Some((version, Arrival::InOrder)));
        }
        if let Some(Front { follows, body }) = self.work.front()?
            && self.control.has_given(follows)
        {
            let frame = body::decode(body, self.direction, &mut self.classes)?;
            self.work.pop();
            return Ok(Some((frame, Arrival::Work(self.work.given))));
        }
        if let Some(Front { body, .. }) = self.data.front()? {
            let frame = body::decode(body, self.direction, &mut self.classes)?;
            self.data.pop();
            return Ok(Some((frame, Arrival::InOrder)));
        }
        let Some(Front { follows, body }) = self.control.front()? else { return Ok(None) };
        let overtakes = !self.work.has_given(follows);
        if overtakes && !may_overtake {
            return Ok(None);
        }
        let frame = body::decode(body, self.direction, &mut self.classes)?;
        self.control.pop();
        Ok(Some((frame, if overtakes { Arrival::Early(follows) } else { Arrival::InOrder })))
    }
}

impl<const MAX_FRAME: usize> ChannelBuffer<MAX_FRAME> {
    /// The first frame, less its length, if all of it is here.
    #[inline]
    fn frame(&self) -> Result<Option<&[u8]>, FrameError> {
        match self.length() {
            Some(length) if length > MAX_FRAME => Err(FrameError::TooLarge(length)),
            Some(length) => Ok(self.buffer.get(PREFIX..PREFIX + length)),
            None => Ok(None),
        }
    }

    #[inline]
    fn front(&self) -> Result<Option<Front<'_>>, FrameError> {
        let Some(frame) = self.frame()? else { return Ok(None) };
        let (&follows, body) = frame.split_first_chunk().ok_or(FrameError::Malformed)?;
        Ok(Some(Front { follows: u32::from_le_bytes(follows), body }))
    }

    #[inline]
    fn length(&self) -> Option<usize> {
        Some(u32::from_le_bytes(*self.buffer.first_chunk()?) as usize)
    }

    #[inline]
    fn pop(&mut self) {
        let length = self.length().expect("a whole frame is at the front");
        self.buffer.advance(PREFIX + length);
        if length > limits::FRAME {
            // A connection that has once had such a frame should not keep room for another.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        self.given = self.given.wrapping_add(1);
    }

    #[inline]
    fn has_given(&self, frames: u32) -> bool {
        self.given.wrapping_sub(frames).cast_signed() >= 0
    }
}
