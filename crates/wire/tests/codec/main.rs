//! The wire format: its bytes, its limits, and what it makes of any input.

mod any_input;
mod channels;
mod payloads;
mod refusals;
mod samples;

use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::Bytes;
use spadger_core::*;
use spadger_wire::codec::{Channel, Decoder, Direction, Encoder, Frame, FrameError, VERSION};
use spadger_wire::*;

const ATTACHMENT: Attachment = Attachment { tenant: TenantId(1), id: 300 };
const ID: TaskId = TaskId { index: 2, generation: 3 };

/// The two ends of one direction of a connection.
struct Link {
    encoder: Encoder,
    decoder: Decoder,
}

impl Link {
    fn new(direction: Direction) -> Self {
        let mut link = Self { encoder: Encoder::default(), decoder: Decoder::default() };
        link.pass([Frame::Version(VERSION)]).unwrap();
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

fn one_job(class: Class, tasks: Vec<Task>) -> Frame {
    let jobs =
        vec![JobPart { band: Band::of_size(tasks.len() as u32), tasks: 0..tasks.len() as u32 }];
    frame(FromClient::Submit { waited: Span::ZERO, serial: 1, class, jobs, tasks })
}

fn direction_of(frame: &Frame) -> Direction {
    match frame {
        Frame::Message(Message::ToClient(_)) => Direction::ToClient,
        Frame::Message(Message::ToWorker(_)) => Direction::ToWorker,
        Frame::Message(Message::FromWorker(_)) => Direction::FromWorker,
        Frame::Message(Message::Lending(_)) => Direction::Lending,
        _ => Direction::FromClient,
    }
}

fn pass_alone(frame: &Frame) -> Result<Vec<Frame>, FrameError> {
    Link::new(direction_of(frame)).pass([frame.clone()])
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
        is_capped: false,
        attachment: ATTACHMENT,
        client: NodeId(5),
        class: Class::default(),
        weight: 1,
        answers: 2,
        tasks,
    }))
}

#[test]
fn every_frame_comes_out_as_it_went_in() {
    for frame in samples::samples() {
        assert_eq!(pass_alone(&frame), Ok(vec![frame]));
    }
}

/// Every release reads this frame, to say that it speaks another version.
#[test]
fn the_bytes_of_the_version_stand() {
    let mut encoder = Encoder::default();
    encoder.encode(Frame::Version(3));
    assert_eq!(*encoder.take(Channel::Control).unwrap(), [3, 0, 0, 0, 0, 3, 3]);
}

#[test]
fn a_command_comes_out_with_its_standard_input() {
    let mut command = <task_io::CommandTask>::default();
    command.line.program = Some("cat".into());
    command.options.stdin = task_io::Stdin::Attached;
    command.attached = vec!["input".into()];
    let payload = command.encode().into_bytes();
    let read = task_io::CommandTask::decode(&payload).unwrap();
    assert_eq!(read.line.program, Some(&b"cat"[..]));
    assert_eq!((read.options, read.attached), (command.options, command.attached));
}

#[test]
fn needs_that_are_out_of_order_are_refused() {
    let needs =
        Needs { resources: samples::needs().into_iter().rev().collect(), ..Needs::default() };
    let unsorted = one_job(
        Class {
            placement: PlacementTerms { needs: Some(needs.into()), ..PlacementTerms::default() },
            ..Class::default()
        },
        noops(0..1),
    );
    assert!(pass_alone(&unsorted).is_err());
}

#[test]
fn a_class_is_sent_once_and_again_only_after_many_others() {
    let submit = |priority| {
        let needs = Needs { runner: Runner::Handler("a-long-name".into()), ..Needs::default() };
        let class = Class {
            placement: PlacementTerms {
                priority,
                needs: needs.shared(),
                ..PlacementTerms::default()
            },
            ..Class::default()
        };
        one_job(class, noops(0..1))
    };
    let mut link = Link::new(Direction::FromClient);
    let mut has_name = |priority| {
        let [_, bytes] = link.send([submit(priority)]);
        assert_eq!(link.receive(Channel::Work, &bytes), Ok(vec![submit(priority)]));
        bytes.windows(11).any(|window| window == b"a-long-name")
    };
    assert_eq!([0, 0, 1, 0, 1].map(&mut has_name), [true, false, true, false, false]);
    assert!((2..40).all(&mut has_name));
    assert_eq!([39, 0].map(has_name), [false, true]);
}
