//! Protocol 1, which the first release speaks.

use super::*;

/// One of each frame that protocol 1 has.
pub(crate) fn samples() -> Vec<Frame> {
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
        time_left: None,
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
        ..Census::default()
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
        Frame::Hello(hello(Role::Client(Default::default())).into()),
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
    assert_eq!(hex(Version::V1, samples()), include_str!("../version-1.hex"));
    for frame in samples() {
        assert_eq!(pass_alone(Version::V1, &frame), Ok(vec![frame]));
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

pub(crate) fn news() -> [Frame; 3] {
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
fn version_1_refuses_a_lead_that_only_version_2_has() {
    let knock_with = |lead: u8| {
        let mut link = Link::new(Version::V1, Direction::ToWorker);
        link.receive(Channel::Control, &[8, 0, 0, 0, 18, 1, 0, 1, 0, 1, 1, lead])
    };
    assert_eq!(knock_with(2).map(|frames| frames.len()), Ok(1));
    assert_eq!(knock_with(3), Err(FrameError::Malformed));
}

#[test]
fn the_bytes_of_a_command_and_of_its_output_stand() {
    let line: task_io::CommandLine = task_io::CommandLine {
        program: Some("p".into()),
        arguments: vec!["a".into()],
        variables: vec![("k".into(), "v".into())],
        folder: Some("f".into()),
    };
    assert_eq!(*task_io::encode(&line), *b"\x01\x01p\x01\x01a\x01\x01k\x01v\x01\x01f");
    let printed = task_io::Printed {
        usage: None,
        returned: Vec::new(),
        part: 2,
        stdout: "o".into(),
        stderr: "e".into(),
        exit: Some(task_io::Exit::Signal(9)),
        error: Some("x".into()),
    };
    assert_eq!(*task_io::encode(&printed), *b"\x02\x01o\x01e\x01\x01\x12\x01\x01x");
    assert_eq!(*task_io::encode(&task_io::Exit::Code(3)), *b"\x00\x06");

    let extended = [&task_io::encode(&line)[..], b"\x01"].concat();
    assert_eq!(task_io::decode(&task_io::encode(&line)), Some(line));
    assert_eq!(task_io::decode::<task_io::CommandLine>(&extended), None);
}

#[test]
fn a_command_without_options_is_what_the_first_release_reads() {
    let mut command = <task_io::CommandTask>::default();
    command.line.program = Some("cat".into());
    assert_eq!(task_io::decode(&command.encode()), Some(command.line.clone()));

    command.options.stdin = task_io::Stdin::Attached;
    command.attached = vec!["input".into()];
    assert_eq!(task_io::decode::<task_io::CommandLine>(&command.encode()), None);
    let payload = command.encode().into_bytes();
    let read = task_io::CommandTask::decode(&payload).unwrap();
    assert_eq!(read.line.program, Some(&b"cat"[..]));
    assert_eq!((read.options, read.attached), (command.options, command.attached));
}
