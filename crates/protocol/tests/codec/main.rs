//! The wire format: its bytes, its limits, and what it makes of any input.

mod any_input;
mod channels;
mod refusals;
mod version_1;
mod version_2;

use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::Bytes;
use spadger_protocol::codec::{Channel, Decoder, Direction, Encoder, Frame, FrameError, Version};
use spadger_protocol::*;

const ATTACHMENT: Attachment = Attachment { tenant: TenantId(1), id: 300 };
const ID: TaskId = TaskId { index: 2, generation: 3 };

/// The two ends of one direction of a connection.
struct Link {
    encoder: Encoder,
    decoder: Decoder,
}

impl Link {
    fn new(version: Version, direction: Direction) -> Self {
        let mut link = Self { encoder: Encoder::default(), decoder: Decoder::default() };
        link.encoder.set_version(version);
        link.decoder.set_version(version);
        link.decoder.set_direction(Some(direction));
        link
    }

    fn send(&mut self, frames: impl IntoIterator<Item = Frame>) -> [Bytes; 2] {
        frames.into_iter().for_each(|frame| self.encoder.encode(frame));
        [Channel::Control, Channel::Work]
            .map(|channel| self.encoder.take(channel).unwrap_or_default())
    }

    fn receive(&mut self, channel: Channel, bytes: &[u8]) -> Result<Vec<Frame>, FrameError> {
        self.decoder.feed(channel, bytes);
        std::iter::from_fn(|| self.decoder.next_frame().transpose()).collect()
    }

    /// What comes out when all channels arrive together.
    fn pass(&mut self, frames: impl IntoIterator<Item = Frame>) -> Result<Vec<Frame>, FrameError> {
        let [control, work] = self.send(frames);
        self.decoder.feed(Channel::Control, &control);
        self.decoder.feed(Channel::Data, &self.encoder.take(Channel::Data).unwrap_or_default());
        self.receive(Channel::Work, &work)
    }
}

fn frame(message: impl Into<Message>) -> Frame {
    Frame::Message(message.into())
}

/// A submission as protocol 1 has them.
fn one_job(class: Class, tasks: Vec<Task>) -> Frame {
    let jobs = vec![JobPart { job: JobId(0), tasks: 0..tasks.len() as u32 }];
    frame(FromClient::Submit { class, jobs, tasks })
}

fn direction_of(frame: &Frame) -> Direction {
    match frame {
        Frame::Message(Message::ToClient(_)) => Direction::ToClient,
        Frame::Message(Message::ToWorker(_)) => Direction::ToWorker,
        Frame::Message(Message::FromWorker(_)) => Direction::FromWorker,
        _ => Direction::FromClient,
    }
}

fn pass_alone(version: Version, frame: &Frame) -> Result<Vec<Frame>, FrameError> {
    Link::new(version, direction_of(frame)).pass([frame.clone()])
}

fn noops(indices: std::ops::Range<u32>) -> Vec<Task> {
    let noop = |index| Task {
        id: TaskId { index, generation: 0 },
        work: Work::Noop,
        payload: Payload::EMPTY,
    };
    indices.map(noop).collect()
}

fn grant(tasks: Vec<Task>) -> Frame {
    frame(ToWorker::Grant(Grant {
        attachment: ATTACHMENT,
        class: Class::default(),
        weight: 1,
        answers: 2,
        tasks,
    }))
}

#[test]
fn the_newest_shared_version_is_agreed() {
    assert_eq!(Version::V2.agree(&(1..=7)), Some(Version::V2));
    assert_eq!(Version::V2.agree(&(1..=1)), Some(Version::V1));
    assert_eq!(Version::V1.agree(&(1..=2)), Some(Version::V1));
    assert_eq!(Version::V2.agree(&(3..=7)), None);
}

/// Each frame as the first on its connection, in hexadecimal, one on each line.
fn hex(version: Version, frames: Vec<Frame>) -> String {
    let line = |frame: Frame| {
        let mut link = Link::new(version, direction_of(&frame));
        link.encoder.encode(frame);
        let bytes =
            Channel::ALL.into_iter().filter_map(|channel| link.encoder.take(channel)).flatten();
        bytes.map(|byte| format!("{byte:02x}")).collect::<String>() + "\n"
    };
    frames.into_iter().map(line).collect()
}
