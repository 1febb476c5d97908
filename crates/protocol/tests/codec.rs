//! The wire format: its bytes, its limits, and what it makes of any input.

use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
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

    /// What comes out when both channels arrive together.
    fn pass(&mut self, frames: impl IntoIterator<Item = Frame>) -> Result<Vec<Frame>, FrameError> {
        let [control, work] = self.send(frames);
        self.decoder.feed(Channel::Control, &control);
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

/// One of each frame that protocol 1 has.
fn samples() -> Vec<Frame> {
    let (attachment, pool, count, epoch, query) = (ATTACHMENT, PoolId(4), 5, 6, 7);
    let labels = vec![("k".into(), "v".into())];
    let needs = Needs {
        resources: Vec::new(),
        runner: Runner::Handler("h".into()),
        labels: labels.clone(),
        slots: 2,
        preferred: labels.clone(),
        prefer_wait: Span(31),
        capabilities: Capabilities::default(),
    };
    let claim = Claim { tenant: TenantId(1), weight: 3, priority: -1, slots: 2 };
    let class = Class {
        policy: Policy::Batch,
        prefetch: true,
        has_retry: true,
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
        resources: Vec::new(),
        labels,
        commands: true,
        handlers: vec!["h".into()],
        name: "w".into(),
        slots: 13,
        capabilities: Capabilities::default(),
    });
    let worker = hello(Role::Worker(profile.clone()));
    let load = Load { running: 14, queued: 15 };
    let (mut waits, mut ended) = (Waits::default(), Endings::default());
    waits.record(Span::micros(15), 32);
    ended.count(Status::Failed, Span::secs(2));
    let tenant = TenantEntry { name: "t".into(), weight: 3, submitted: 33, outstanding: 34, ended };
    let entry = WorkerEntry {
        in_use: Vec::new(),
        id: NodeId(12),
        profile: profile.clone(),
        load: Some(load),
        round_trip: Span(16),
        leaving: false,
    };
    let probe = |lead| Probe {
        pool,
        claim,
        count,
        lead,
        flow: Flow::UNRANKED,
        contended: false,
        data_owner: None,
    };
    let census = Census {
        clients: 25,
        waiting: 26,
        waits,
        tenants: vec![tenant],
        workers: vec![entry],
        more: false,
    };
    let grant =
        Grant { attachment, class: class.clone(), weight: 3, answers: 28, tasks: tasks.clone() };
    let mut samples = vec![
        Frame::Versions(1..=2),
        Frame::Hello(
            hello(Role::Scheduler(SchedulerProfile {
                address: "a:1".into(),
                capabilities: Capabilities::default(),
            }))
            .into(),
        ),
        Frame::Hello(worker.into()),
        Frame::Hello(hello(Role::Client).into()),
        Frame::Members {
            schedulers: vec![Member { id: NodeId(12), address: "a:1".into() }],
            keep_alive: Span(17),
            lost_after: Span::ZERO,
        },
        frame(FromClient::Attach(attachment)),
        one_job(class.clone(), tasks.clone()),
        frame(FromClient::Ack { outcomes: 18, roster: 19 }),
        frame(FromClient::Adopt { attachment, epoch, roster: vec![NodeId(12)] }),
        frame(FromClient::CountTraffic),
        frame(FromClient::TakeCensus),
        frame(FromClient::Cancel { attachment, ids: vec![ID] }),
        frame(FromClient::Close(attachment)),
        frame(ToClient::Roster {
            version: Some(19),
            joined: vec![(NodeId(12), profile)],
            left: vec![NodeId(20)],
        }),
        frame(ToClient::Credit { tasks: 21, bytes: 22 }),
        frame(ToClient::Outcomes {
            attachment,
            worker: Some(NodeId(12)),
            outcomes: outcomes.clone(),
        }),
        frame(ToClient::Adopted { attachment, certain: true }),
        frame(ToClient::Traffic(Traffic { messages: 23, packets: 24 })),
        frame(ToClient::Census(census.into())),
        frame(ToWorker::Probe(probe(Lead::InTime))),
        frame(ToWorker::Knock(probe(Lead::Early))),
        frame(ToWorker::Withdraw { pool, count: 27 }),
        frame(ToWorker::Grant(grant)),
        frame(ToWorker::Refuse { count }),
        frame(ToWorker::Gauge { query }),
        frame(ToWorker::Release { attachment, count }),
        frame(ToWorker::Orphan(attachment)),
        frame(ToWorker::Fence { attachment, epoch }),
        frame(FromWorker::Ask { pool, count }),
        frame(FromWorker::Offer { slots: 29 }),
        frame(FromWorker::Done { attachment, window: 30, outcomes }),
        frame(FromWorker::HandBack { attachment, class, tasks }),
        frame(FromWorker::Load { query, load }),
        frame(FromWorker::Started { attachment, epoch, ids: vec![ID] }),
        frame(FromWorker::Fenced { attachment, epoch, certain: false }),
        frame(FromWorker::Cleared { certain: true }),
        frame(FromWorker::Leaving),
        frame(ToWorker::Farewell),
        frame(ToWorker::Reclaim(attachment)),
        frame(ToWorker::Probe(probe(Lead::None))),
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
        samples.push(one_job(class, [0, 1, 5, 6].map(counting).into()));
    }
    samples
}

/// Peers of other builds rely on these bytes. Lines are added to the file, and never changed.
#[test]
fn the_bytes_of_protocol_version_1_stand() {
    let hex = |frame: Frame| {
        let [bytes, _] = Link::new(Version::V1, direction_of(&frame)).send([frame]);
        bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "\n"
    };
    assert_eq!(samples().into_iter().map(hex).collect::<String>(), include_str!("version-1.hex"));
    for frame in samples() {
        assert_eq!(pass_alone(Version::V1, &frame), Ok(vec![frame]));
    }
}

#[test]
fn protocol_2_carries_all_that_protocol_1_does_and_capabilities_too() {
    let capabilities: Capabilities = ["blobs"].into_iter().collect();
    let profile = Profile { capabilities: capabilities.clone(), ..Profile::plain("w", 1) };
    let hello = Frame::Hello(Hello { id: NodeId(1), role: Role::Worker(profile.into()) }.into());
    let class =
        Class { needs: Needs { capabilities, ..Needs::default() }.shared(), ..Class::default() };
    let submit = one_job(class, noops(0..1));
    for frame in
        samples().into_iter().skip(1).chain([hello, submit]).chain(news()).chain([
            frame(ToClient::Notice { frontier: 5, ids: vec![ID] }),
            frame(FromClient::Noted),
        ])
    {
        assert_eq!(pass_alone(Version::V2, &frame), Ok(vec![frame]));
    }
}

#[test]
fn protocol_2_carries_the_order_of_jobs() {
    let class = Class { order: Order::Oldest, ..Class::default() };
    let jobs = vec![JobPart { job: JobId(7), tasks: 1..3 }];
    let claim = Claim { tenant: TenantId(1), weight: 1, priority: 0, slots: 1 };
    let (pool, waited) = (PoolId(3), std::cmp::Reverse(Span(5)));
    let rank = Rank {
        client: ClientRank { slots: 2, passed_over: waited, id: NodeId(4) },
        job: JobRank { level: 9, running: 1, waited },
    };
    let flow = Flow::of(NodeId(4), Some(JobId(7)));
    for frame in [
        frame(FromClient::Submit { class, jobs, tasks: noops(0..3) }),
        frame(ToWorker::Probe(Probe {
            pool,
            claim,
            count: 1,
            lead: Lead::None,
            flow,
            contended: true,
            data_owner: None,
        })),
        frame(FromWorker::Auction { auction: 6, tenant: TenantId(1), priority: -1 }),
        frame(ToWorker::Bid { auction: 6, bid: Some(Bid { pool, count: 8, rank }) }),
    ] {
        assert_eq!(pass_alone(Version::V2, &frame), Ok(vec![frame]));
    }
}

#[test]
fn lists_of_pools_are_single_messages_in_protocol_1() {
    let claim = Claim { tenant: TenantId(1), weight: 1, priority: 0, slots: 1 };
    let pools = [PoolId(2), PoolId(4)];
    let probe = |pool| Probe {
        pool,
        claim,
        count: 1,
        lead: Lead::None,
        flow: Flow::UNRANKED,
        contended: false,
        data_owner: None,
    };
    for (list, singles) in [
        (
            frame(ToWorker::Probes { first: probe(pools[0]), others: vec![pools[1]] }),
            pools.map(|pool| frame(ToWorker::Probe(probe(pool)))),
        ),
        (
            frame(ToWorker::Withdrawals(pools.into())),
            pools.map(|pool| frame(ToWorker::Withdraw { pool, count: u32::MAX })),
        ),
        (
            frame(FromWorker::Asks(pools.into())),
            pools.map(|pool| frame(FromWorker::Ask { pool, count: 1 })),
        ),
    ] {
        assert_eq!(pass_alone(Version::V1, &list), Ok(singles.into()));
        assert_eq!(pass_alone(Version::V2, &list), Ok(vec![list]));
    }
}

fn news() -> [Frame; 3] {
    let worker = NodeId(1);
    [
        ToClient::Silent { worker, tasks: 2 },
        ToClient::Answering { worker },
        ToClient::Unanswered { attachment: ATTACHMENT, workers: vec![worker] },
    ]
    .map(frame)
}

#[test]
fn news_that_protocol_1_lacks_is_left_out() {
    assert_eq!(Link::new(Version::V1, Direction::ToClient).pass(news()), Ok(Vec::new()));
}

#[test]
fn the_newest_shared_version_is_agreed() {
    assert_eq!(Version::V2.agree(&(1..=7)), Some(Version::V2));
    assert_eq!(Version::V2.agree(&(1..=1)), Some(Version::V1));
    assert_eq!(Version::V1.agree(&(1..=2)), Some(Version::V1));
    assert_eq!(Version::V2.agree(&(3..=7)), None);
}

#[test]
fn a_message_of_another_direction_is_refused() {
    let mut link = Link::new(Version::V1, Direction::FromClient);
    assert_eq!(link.pass([frame(FromWorker::Offer { slots: 1 })]), Err(FrameError::Malformed));
    let mut link = Link::new(Version::V2, Direction::FromClient);
    link.decoder.set_direction(None);
    assert_eq!(link.pass([frame(FromClient::TakeCensus)]), Err(FrameError::Malformed));
}

#[test]
fn version_1_refuses_a_lead_that_only_version_2_has() {
    let knock_with = |lead: u8| {
        let mut link = Link::new(Version::V1, Direction::ToWorker);
        link.receive(Channel::Control, &[8, 0, 0, 0, 18, 1, 0, 1, 0, 1, 1, lead])
    };
    assert_eq!(knock_with(2).map(|frames| frames.len()), Ok(1));
    assert_eq!(knock_with(3), Err(FrameError::Malformed));
}

#[test]
fn protocol_2_carries_resources_and_refuses_needs_that_are_out_of_order() {
    let resources = ["mem=4GiB", "gpus=[0,1]"].map(|text| text.parse().unwrap()).into();
    let role = Role::Worker(Profile { resources, ..Profile::plain("w", 1) }.into());
    let needs = ["mem=1GB", "gpus=0.5"].map(|text| text.parse().unwrap()).into();
    let needs = Needs { resources: needs, ..Needs::default() };
    let class = Class { needs: needs.clone().shared(), reports_usage: true, ..Class::default() };
    for frame in [
        Frame::Hello(Hello { id: NodeId(1), role }.into()),
        one_job(class, noops(0..1)),
        frame(FromWorker::InUse(vec![Amount::ONE, Amount::ZERO])),
    ] {
        assert_eq!(pass_alone(Version::V2, &frame), Ok(vec![frame]));
    }
    let unsorted = one_job(Class { needs: Some(needs.into()), ..Class::default() }, noops(0..1));
    assert!(pass_alone(Version::V2, &unsorted).is_err());
}

#[test]
fn a_class_is_sent_once_and_again_only_after_many_others() {
    let submit = |priority| {
        let needs = Needs { runner: Runner::Handler("a-long-name".into()), ..Needs::default() };
        let class = Class { priority, needs: needs.shared(), ..Class::default() };
        one_job(class, noops(0..1))
    };
    let mut link = Link::new(Version::V2, Direction::FromClient);
    let mut has_name = |priority| {
        let [_, bytes] = link.send([submit(priority)]);
        assert_eq!(link.receive(Channel::Work, &bytes), Ok(vec![submit(priority)]));
        bytes.windows(11).any(|window| window == b"a-long-name")
    };
    assert_eq!([0, 0, 1, 0, 1].map(&mut has_name), [true, false, true, false, false]);
    assert!((2..40).all(&mut has_name));
    assert_eq!([39, 0].map(has_name), [false, true]);
}

#[test]
fn a_later_builds_status_is_a_failure_and_its_added_fields_are_skipped() {
    let done = |outcomes| frame(FromWorker::Done { attachment: ATTACHMENT, window: 0, outcomes });
    let mut link = Link::new(Version::V2, Direction::FromWorker);
    let [_, empty] = link.send([done(Vec::new())]);
    // One record, of status 15, with three bytes of fields.
    let records = [1, 0, 0, 0, 0x1f, 3, 0, 0, 0, 9, 9, 9];
    let mut bytes = [&empty[..empty.len() - 4], &records].concat();
    bytes[0] += 8;
    let failed = Outcome::bare(TaskId { index: 0, generation: 0 }, Status::Failed);
    assert_eq!(link.receive(Channel::Work, &bytes), Ok(vec![done(vec![failed])]));
}

#[test]
fn a_cancel_overtakes_work_and_is_repeated_behind_the_tasks_that_it_passed() {
    let ids = |tasks: Vec<Task>| tasks.iter().map(|task| task.id).collect();
    let cancel = |tasks| frame(ToWorker::Cancel { attachment: ATTACHMENT, ids: ids(tasks) });
    let mut link = Link::new(Version::V2, Direction::ToWorker);
    let [control, work] = link.send([grant(noops(0..2)), grant(noops(2..4)), cancel(noops(3..9))]);
    assert_eq!(link.receive(Channel::Control, &control), Ok(vec![cancel(noops(3..9))]));
    assert_eq!(
        link.receive(Channel::Work, &work),
        Ok(vec![grant(noops(0..2)), grant(noops(2..4)), cancel(noops(3..4))])
    );
}

#[test]
fn a_grant_that_the_end_of_its_attachment_overtook_still_answers_but_has_no_tasks() {
    for end in [ToWorker::Close(ATTACHMENT), ToWorker::Orphan(ATTACHMENT)].map(frame) {
        let mut link = Link::new(Version::V2, Direction::ToWorker);
        let [control, work] = link.send([grant(noops(0..2)), end.clone()]);
        assert_eq!(link.receive(Channel::Control, &control), Ok(vec![end]));
        assert_eq!(link.receive(Channel::Work, &work), Ok(vec![grant(Vec::new())]));
    }
}

#[test]
fn a_chunk_waits_for_no_other_frame() {
    let chunk = frame(ToWorker::Chunk(Chunk { number: 7, content: Ok("abc".into()) }));
    let mut link = Link::new(Version::V2, Direction::ToWorker);
    link.send([frame(ToWorker::Reclaim(ATTACHMENT)), grant(noops(0..1)), chunk.clone()]);
    let data = link.encoder.take(Channel::Data).unwrap();
    assert_eq!(link.receive(Channel::Data, &data), Ok(vec![chunk]));
}

#[test]
fn a_class_has_data_only_with_the_capability_and_within_the_limits() {
    let id = BlobId { hash: [1; 32], len: 5 };
    let blob = NamedBlob { name: "a/b".into(), id, kind: BlobKind::Private { executable: true } };
    let (name, command, files) = ("h".into(), "./h".into(), vec![blob.clone()]);
    let data = Data {
        blobs: vec![blob.clone()],
        input: Some(id),
        handler: Some(BroughtHandler { name, command, protocol: HandlerProtocol::Frames, files }),
        ..Data::of(ATTACHMENT.tenant, DataOwner(NonZeroU32::MAX))
    };
    let passes = |data: &Data, capabilities: Capabilities| {
        let needs = Needs { runner: Runner::BroughtHandler, capabilities, ..Needs::default() };
        let class =
            Class { needs: needs.shared(), data: Some(data.clone().into()), ..Class::default() };
        let submit = frame(FromClient::Submit { class, jobs: Vec::new(), tasks: noops(0..1) });
        Link::new(Version::V2, Direction::FromClient).pass([submit.clone()]) == Ok(vec![submit])
    };
    assert!(passes(&data, Capabilities::of_this_build()));
    assert!(!passes(&data, Capabilities::default()));
    let too_large = Data { input: Some(BlobId { len: limits::BLOB + 1, ..id }), ..data.clone() };
    let too_many = Data { blobs: vec![blob; limits::BLOBS], ..data };
    assert!(![too_large, too_many].iter().any(|data| passes(data, Capabilities::of_this_build())));
}

#[test]
fn work_never_overtakes_control_and_is_not_read_while_it_waits() {
    let reclaim = frame(ToWorker::Reclaim(ATTACHMENT));
    let mut link = Link::new(Version::V2, Direction::ToWorker);
    let [control, work] = link.send([reclaim.clone(), grant(noops(0..1))]);
    assert_eq!(link.receive(Channel::Work, &work), Ok(Vec::new()));
    assert!(!link.decoder.wants(Channel::Work) && link.decoder.wants(Channel::Control));
    assert_eq!(link.receive(Channel::Control, &control), Ok(vec![reclaim, grant(noops(0..1))]));
}

#[test]
fn the_bytes_of_a_command_and_of_its_output_stand() {
    let line: real::CommandLine = real::CommandLine {
        program: Some("p".into()),
        arguments: vec!["a".into()],
        variables: vec![("k".into(), "v".into())],
        folder: Some("f".into()),
    };
    assert_eq!(*real::encode(&line), *b"\x01\x01p\x01\x01a\x01\x01k\x01v\x01\x01f");
    let printed = real::Printed {
        usage: None,
        returned: Vec::new(),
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
    let resource = |number| {
        let devices = (0..limits::DEVICES / limits::RESOURCES).map(|n| format!("{n:0>48}"));
        Resource { name: format!("{number:0>32}"), supply: Supply::Devices(devices.collect()) }
    };
    let profile = Profile {
        labels: vec![(text(), text()); limits::LABELS],
        handlers: vec![text(); limits::HANDLERS],
        resources: (0..limits::RESOURCES).map(resource).collect(),
        capabilities: (0..limits::CAPABILITIES).map(|n| format!("{n:0>32}")).collect(),
        ..Profile::plain(text(), limits::SLOTS)
    };
    assert_eq!(profile.check(), Ok(()));
    let joined = vec![(NodeId(u64::MAX), Arc::new(profile)); limits::PAGE];
    let page = frame(ToClient::Roster {
        version: None,
        joined,
        left: vec![NodeId(u64::MAX); limits::WORKERS],
    });
    assert!(pass_alone(Version::V2, &page) == Ok(vec![page.clone()]));
    assert!(pass_alone(Version::V1, &page).is_ok());
}

#[test]
fn an_oversized_frame_is_refused_from_its_length_alone() {
    for version in [Version::V1, Version::V2] {
        let length = (limits::FRAME as u32 + 1).to_le_bytes();
        assert_eq!(
            Link::new(version, Direction::FromClient).receive(Channel::Control, &length),
            Err(FrameError::TooLarge(limits::FRAME + 1))
        );
    }
}

#[test]
fn only_a_task_that_needs_command_options_may_carry_standard_input() {
    let capabilities = [Capabilities::COMMAND_OPTIONS].into_iter().collect();
    let class =
        Class { needs: Needs { capabilities, ..Needs::default() }.shared(), ..Class::default() };
    let passes = |payload| {
        let tasks = vec![Task { id: ID, work: Work::Noop, payload: vec![0; payload].into() }];
        let hand_back =
            FromWorker::HandBack { attachment: ATTACHMENT, class: class.clone(), tasks };
        pass_alone(Version::V2, &frame(hand_back)).is_ok()
    };
    assert!(passes(limits::PAYLOAD + limits::STDIN));
    assert!(!passes(limits::PAYLOAD + limits::STDIN + 1));

    let length = (limits::WORK_FRAME as u32 + 1).to_le_bytes();
    assert_eq!(
        Link::new(Version::V2, Direction::FromClient).receive(Channel::Work, &length),
        Err(FrameError::TooLarge(limits::WORK_FRAME + 1))
    );
}

#[test]
fn a_command_without_options_is_what_the_first_release_reads() {
    let mut command = <real::CommandTask>::default();
    command.line.program = Some("cat".into());
    assert_eq!(real::decode(&command.encode()), Some(command.line.clone()));

    command.options.stdin = real::Stdin::Attached;
    command.attached = vec!["input".into()];
    assert_eq!(real::decode::<real::CommandLine>(&command.encode()), None);
    let payload = command.encode().into_bytes();
    let read = real::CommandTask::decode(&payload).unwrap();
    assert_eq!(read.line.program, Some(&b"cat"[..]));
    assert_eq!((read.options, read.attached), (command.options, command.attached));
}

#[test]
fn a_list_or_a_payload_over_its_limit_is_refused() {
    for version in [Version::V1, Version::V2] {
        let passes = |count, payload| {
            let task = Task { id: ID, work: Work::Noop, payload: vec![0; payload].into() };
            pass_alone(version, &grant(vec![task; count])).is_ok()
        };
        assert!(passes(limits::BATCH, 0) && passes(1, limits::PAYLOAD));
        assert!(!passes(limits::BATCH + 1, 0) && !passes(1, limits::PAYLOAD + 1));
    }
}

fn any_version() -> impl Strategy<Value = Version> {
    proptest::sample::select(vec![Version::V1, Version::V2])
}

fn frame_to_worker() -> impl Strategy<Value = Frame> {
    let task = (any::<[u32; 2]>(), any::<u64>(), vec(any::<u8>(), 0..3)).prop_map(
        |([index, generation], nanos, payload)| Task {
            id: TaskId { index, generation },
            work: Work::Sleep(Span(nanos)),
            payload: payload.into(),
        },
    );
    let mut others = samples();
    others.retain(|frame| direction_of(frame) == Direction::ToWorker);
    prop_oneof![vec(task, 0..20).prop_map(grant), proptest::sample::select(others)]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn frames_keep_their_order_however_the_control_channel_is_cut(
        version in any_version(),
        frames in vec(frame_to_worker(), 0..8),
        chunk in 1..64usize,
    ) {
        let mut link = Link::new(version, Direction::ToWorker);
        let [control, work] = link.send(frames.clone());
        let mut received = link.receive(Channel::Work, &work).unwrap();
        for bytes in control.chunks(chunk) {
            received.extend(link.receive(Channel::Control, bytes).unwrap());
        }
        prop_assert_eq!(received, frames);
    }

    #[test]
    fn a_damaged_frame_is_refused_or_is_another_frame(
        version in any_version(),
        frame in proptest::sample::select(samples()[1..].to_vec()),
        at: prop::sample::Index,
        byte: u8,
    ) {
        let mut link = Link::new(version, direction_of(&frame));
        let mut bytes = link.send([frame]).concat();
        *at.get_mut(&mut bytes) = byte;
        for frame in link.receive(Channel::Control, &bytes).unwrap_or_default() {
            // A float may have become NaN, which is not equal to itself.
            let again = pass_alone(version, &frame);
            prop_assert_eq!(format!("{again:?}"), format!("{:?}", Ok::<_, ()>([frame])));
        }
    }
}
