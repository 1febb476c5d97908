//! The receiving end of a connection.
//!
//! Each control or work frame says how many were sent on the other of those channels
//! before it. So they come out in the order sent whenever both channels have arrived. If the work
//! channel lags, control frames go ahead. If the control channel lags, work frames wait. Data frames
//! come out as they arrive.

use bytes::{Buf, Bytes, BytesMut};

use super::classes::Classes;
use super::{Channel, Direction, Frame, FrameError, LARGE, PREFIX, body};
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
    /// The first frame, less its length, if it is large and did not come all at once.
    large: Option<LargeFrame>,
    /// What follows that.
    buffer: BytesMut,
    /// How many frames it has given. The count wraps.
    given: u32,
}

#[derive(Debug)]
enum LargeFrame {
    Arriving { bytes: Vec<u8>, length: usize },
    Whole(Bytes),
}

/// A whole frame, at the front of its stream.
struct Front<'a> {
    /// How many frames were sent on the other channel before it.
    follows: u32,
    body: &'a [u8],
    own_buffer: Option<&'a Bytes>,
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
            Channel::Control => self.control.feed(bytes),
            Channel::Work => self.work.feed(bytes),
            Channel::Data => self.data.feed(bytes),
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
        if let Some(Front { follows, body, own_buffer }) = self.work.front()?
            && self.control.has_given(follows)
        {
            let frame = body::decode(body, own_buffer, self.direction, &mut self.classes)?;
            self.work.pop();
            return Ok(Some((frame, Arrival::Work(self.work.given))));
        }
        if let Some(Front { body, own_buffer, .. }) = self.data.front()? {
            let frame = body::decode(body, own_buffer, self.direction, &mut self.classes)?;
            self.data.pop();
            return Ok(Some((frame, Arrival::InOrder)));
        }
        let Some(Front { follows, body, own_buffer }) = self.control.front()? else {
            return Ok(None);
        };
        let overtakes = !self.work.has_given(follows);
        if overtakes && !may_overtake {
            return Ok(None);
        }
        let frame = body::decode(body, own_buffer, self.direction, &mut self.classes)?;
        self.control.pop();
        Ok(Some((frame, if overtakes { Arrival::Early(follows) } else { Arrival::InOrder })))
    }
}

impl<const MAX_FRAME: usize> ChannelBuffer<MAX_FRAME> {
    #[inline]
    fn feed(&mut self, mut more: &[u8]) {
        self.set_apart();
        if let Some(LargeFrame::Arriving { bytes, length }) = &mut self.large {
            let (part, rest) = more.split_at(more.len().min(*length - bytes.len()));
            bytes.extend_from_slice(part);
            more = rest;
            if bytes.len() == *length {
                self.large = Some(LargeFrame::Whole(std::mem::take(bytes).into()));
            }
        }
        self.buffer.extend_from_slice(more);
    }

    /// Gives the first frame a buffer of its own, if it is large and only partly here.
    #[inline]
    fn set_apart(&mut self) {
        if self.large.is_none()
            && let Some(length) = self.length()
            && (LARGE..=MAX_FRAME).contains(&length)
            && self.buffer.len() < PREFIX + length
        {
            let mut bytes = Vec::with_capacity(length);
            bytes.extend_from_slice(&self.buffer[PREFIX..]);
            self.buffer.clear();
            self.large = Some(LargeFrame::Arriving { bytes, length });
        }
    }

    /// The first frame, less its length, if all of it is here.
    #[inline]
    fn frame(&self) -> Result<Option<&[u8]>, FrameError> {
        match (&self.large, self.length()) {
            (Some(LargeFrame::Whole(bytes)), _) => Ok(Some(bytes)),
            (Some(LargeFrame::Arriving { .. }), _) | (None, None) => Ok(None),
            (None, Some(length)) if length > MAX_FRAME => Err(FrameError::TooLarge(length)),
            (None, Some(length)) => Ok(self.buffer.get(PREFIX..PREFIX + length)),
        }
    }

    #[inline]
    fn front(&self) -> Result<Option<Front<'_>>, FrameError> {
        let Some(frame) = self.frame()? else { return Ok(None) };
        let (&follows, body) = frame.split_first_chunk().ok_or(FrameError::Malformed)?;
        let own_buffer = match &self.large {
            Some(LargeFrame::Whole(bytes)) => Some(bytes),
            _ => None,
        };
        Ok(Some(Front { follows: u32::from_le_bytes(follows), body, own_buffer }))
    }

    #[inline]
    fn length(&self) -> Option<usize> {
        Some(u32::from_le_bytes(*self.buffer.first_chunk()?) as usize)
    }

    #[inline]
    fn pop(&mut self) {
        if self.large.take().is_none() {
            let length = self.length().expect("a whole frame is at the front");
            self.buffer.advance(PREFIX + length);
        }
        self.given = self.given.wrapping_add(1);
    }

    #[inline]
    fn has_given(&self, frames: u32) -> bool {
        self.given.wrapping_sub(frames).cast_signed() >= 0
    }
}
