//! The wire format: its bytes, its limits, and what it makes of any input.

use std::sync::Arc;

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use spadger_protocol::codec::{Decoder, FrameError, encode};
use spadger_protocol::*;

const ATTACHMENT: Attachment = Attachment { tenant: TenantId(1), id: 300 };
const ID: TaskId = TaskId { index: 2, generation: 3 };

fn bytes_of(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(message.clone(), &mut bytes);
    bytes
}

fn decode(chunks: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Vec<Message>, FrameError> {
    let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
    for chunk in chunks {
        decoder.feed(chunk.as_ref());
        while let Some(message) = decoder.next_message()? {
            messages.push(message);
        }
    }
    Ok(messages)
}

/// One of each message.
fn samples() -> Vec<Message> {
    let (attachment, pool, count, epoch, round) = (ATTACHMENT, PoolId(4), 5, 6, 7);
    let labels = vec![("k".into(), "v".into())];
    let needs = Needs {
        runner: Runner::Handler("h".into()),
        labels: labels.clone(),
        slots: 2,
        preferred: labels.clone(),
        prefer_wait: Span(31),
    };
    let claim = Claim { tenant: TenantId(1), weight: 3, priority: -1, slots: 2 };
    let class = Class {
        policy: Policy::Batch,
        prefetch: true,
        timeout: Some(Span(8)),
        priority: -1,
        preemptible: true,
        needs: Some(needs.into()),
        ..Class::default()
    };
    let task = |work, payload| Task { id: ID, work, payload: Bytes::from_static(payload).into() };
    let tasks = vec![
        task(Work::Noop, b""),
        task(Work::Sleep(Span(9)), b"in"),
        task(Work::Spin(Span(10)), b""),
        task(Work::Real { retries: 2 }, b"in"),
    ];
    let statuses = [
        Status::Succeeded,
        Status::Failed,
        Status::TimedOut,
        Status::Cancelled,
        Status::Lost,
        Status::Unplaced,
        Status::Preempted,
        Status::Running,
    ];
    let outcomes =
        statuses.map(|status| Outcome { ran: Span(11), ..Outcome::bare(ID, status) }).to_vec();
    let hello = |role| Hello { id: NodeId(12), role };
    let profile = Arc::new(Profile {
        labels,
        commands: true,
        handlers: vec!["h".into()],
        ..Profile::plain("w", 13)
    });
    let worker = hello(Role::Worker(profile.clone()));
    let load = Load { running: 14, queued: 15 };
    let (mut waits, mut ended) = (Waits::default(), Endings::default());
    waits.record(Span::micros(15), 32);
    ended.count(Status::Failed, Span::secs(2));
    let tenant = TenantEntry { name: "t".into(), weight: 3, submitted: 33, outstanding: 34, ended };
    let entry = WorkerEntry {
        id: NodeId(12),
        profile: profile.clone(),
        load: Some(load),
        round_trip: Span(16),
        leaving: false,
    };
    let mut samples = vec![
        Message::Versions { oldest: 1, newest: 2 },
        Message::Hello(hello(Role::Scheduler { address: "a:1".into() }).into()),
        Message::Hello(worker.into()),
        Message::Hello(hello(Role::Client).into()),
        Message::Members {
            schedulers: vec![Member { id: NodeId(12), address: "a:1".into() }],
            keep_alive: Span(17),
        },
        Message::Attach(attachment),
        Message::Submit { class: class.clone(), tasks: tasks.clone() },
        Message::Ack { outcomes: 18, roster: 19 },
        Message::Adopt { attachment, epoch, roster: vec![NodeId(12)] },
        Message::CountTraffic,
        Message::TakeCensus,
        Message::Cancel { attachment, ids: vec![ID] },
        Message::Close(attachment),
        Message::Roster {
            version: Some(19),
            joined: vec![(NodeId(12), profile)],
            left: vec![NodeId(20)],
        },
        Message::Room { tasks: 21, bytes: 22 },
        Message::Outcomes { attachment, worker: Some(NodeId(12)), outcomes: outcomes.clone() },
        Message::Adopted { attachment, certain: true },
        Message::Traffic(Traffic { messages: 23, packets: 24 }),
        Message::Census(
            Census {
                clients: 25,
                waiting: 26,
                waits,
                tenants: vec![tenant],
                workers: vec![entry],
                more: false,
            }
            .into(),
        ),
        Message::Probe { pool, claim, count, lead: Lead::InTime },
        Message::Knock { pool, claim, count, lead: Lead::Early },
        Message::Withdraw { pool, count: 27 },
        Message::Grant {
            attachment,
            class: class.clone(),
            weight: 3,
            answers: 28,
            tasks: tasks.clone(),
        },
        Message::Refuse { count },
        Message::Gauge { round },
        Message::Release { attachment, count },
        Message::Orphan(attachment),
        Message::Fence { attachment, epoch },
        Message::Ask { pool, count },
        Message::Offer { slots: 29 },
        Message::Done { attachment, window: 30, outcomes },
        Message::HandBack { attachment, class, tasks },
        Message::Load { round, load },
        Message::Started { attachment, epoch, ids: vec![ID] },
        Message::Fenced { attachment, epoch, certain: false },
        Message::Cleared { certain: true },
        Message::Leaving,
        Message::Farewell,
        Message::Reclaim(attachment),
        Message::Probe { pool, claim, count, lead: Lead::None },
    ];
    // The policies and runners that those lack, and ids that count up and so are left out.
    let counting = |index| Task { id: TaskId { index, generation: 0 }, ..task(Work::Noop, b"") };
    for (policy, runner) in [
        (Policy::Adaptive, Runner::Synthetic),
        (Policy::Sparrow, Runner::Command),
        (Policy::PerTask, Runner::Command),
        (Policy::Random, Runner::Command),
    ] {
        let needs = Some(Needs { runner, ..Needs::default() }.into());
        let class = Class { policy, needs, ..Class::default() };
        samples.push(Message::Submit { class, tasks: [0, 1, 5, 6].map(counting).into() });
    }
    samples
}

/// Peers of other builds rely on these bytes. Lines are added to the file, and never changed.
#[test]
fn the_bytes_of_protocol_version_1_stand() {
    let hex = |message| {
        bytes_of(message).iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "\n"
    };
    let samples = samples();
    assert_eq!(samples.iter().map(hex).collect::<String>(), include_str!("version-1.hex"));
    assert_eq!(decode(samples.iter().map(bytes_of)), Ok(samples));
}

#[test]
fn the_bytes_of_a_command_and_of_its_output_stand() {
    let line = real::CommandLine {
        program: Some("p".into()),
        arguments: vec!["a".into()],
        variables: vec![("k".into(), "v".into())],
        folder: Some("f".into()),
    };
    assert_eq!(*real::encode(&line), *b"\x01\x01p\x01\x01a\x01\x01k\x01v\x01\x01f");
    let printed = real::Printed {
        part: 2,
        stdout: "o".into(),
        stderr: "e".into(),
        exit: Some(real::Exit::Signal(9)),
        error: Some("x".into()),
    };
    assert_eq!(*real::encode(&printed), *b"\x02\x01o\x01e\x01\x01\x12\x01\x01x");
    assert_eq!(*real::encode(&real::Exit::Code(3)), *b"\x00\x06");

    let extended = [&real::encode(&line)[..], b"\x01"].concat();
    assert_eq!(real::decode(&real::encode(&line)), Some(line));
    assert_eq!(real::decode::<real::CommandLine>(&extended), None);
}

#[test]
fn the_largest_page_of_workers_fits_a_frame() {
    let text = || "x".repeat(limits::NAME);
    let profile = Profile {
        labels: vec![(text(), text()); limits::LABELS],
        handlers: vec![text(); limits::HANDLERS],
        ..Profile::plain(text(), limits::SLOTS)
    };
    assert_eq!(profile.check(), Ok(()));
    let joined = vec![(NodeId(u64::MAX), Arc::new(profile)); limits::PAGE];
    let page =
        Message::Roster { version: None, joined, left: vec![NodeId(u64::MAX); limits::WORKERS] };
    assert_eq!(decode([bytes_of(&page)]), Ok(vec![page]));
}

#[test]
fn an_oversized_frame_is_refused_from_its_length_alone() {
    assert_eq!(
        decode([(limits::FRAME as u32 + 1).to_le_bytes()]),
        Err(FrameError::TooLarge(limits::FRAME + 1))
    );
}

#[test]
fn a_list_or_a_payload_over_its_limit_is_refused() {
    let submit = |count, payload| {
        let task = Task { id: ID, work: Work::Noop, payload: vec![0; payload].into() };
        decode([bytes_of(&Message::Submit { class: Class::default(), tasks: vec![task; count] })])
            .map(|_| ())
    };
    assert_eq!([submit(limits::BATCH, 0), submit(1, limits::PAYLOAD)], [Ok(()), Ok(())]);
    assert_eq!(
        [submit(limits::BATCH + 1, 0), submit(1, limits::PAYLOAD + 1)],
        [Err(FrameError::Malformed), Err(FrameError::Malformed)]
    );
}

fn message() -> impl Strategy<Value = Message> {
    let task = (any::<[u32; 2]>(), any::<u64>(), vec(any::<u8>(), 0..3)).prop_map(
        |([index, generation], nanos, payload)| Task {
            id: TaskId { index, generation },
            work: Work::Sleep(Span(nanos)),
            payload: payload.into(),
        },
    );
    let submit =
        vec(task, 0..20).prop_map(|tasks| Message::Submit { class: Class::default(), tasks });
    prop_oneof![submit, proptest::sample::select(samples())]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn messages_survive_however_the_stream_is_cut(messages in vec(message(), 0..8), chunk in 1..64usize) {
        let stream: Vec<u8> = messages.iter().flat_map(bytes_of).collect();
        prop_assert_eq!(decode(stream.chunks(chunk)), Ok(messages));
    }

    #[test]
    fn a_damaged_frame_is_refused_or_is_another_message(message in message(), at: prop::sample::Index, byte: u8) {
        let mut bytes = bytes_of(&message);
        *at.get_mut(&mut bytes) = byte;
        for message in decode([bytes]).unwrap_or_default() {
            prop_assert_eq!(decode([bytes_of(&message)]), Ok(vec![message]));
        }
    }
}
