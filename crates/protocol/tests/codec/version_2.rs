//! Protocol 2.

use super::*;

const OCCUPANCY: Occupancy =
    Occupancy { priority: -2, tasks: 3, slots: 6, slot_seconds: 1.5, resources: 0b10, loading: 4 };

/// One of each frame, and every field. Those that protocol 1 has come first.
pub(crate) fn samples() -> Vec<Frame> {
    let old = version_1::samples().into_iter().skip(1);
    old.chain(version_1::news())
        .chain(greetings())
        .chain(placement())
        .chain(data())
        .chain(operations())
        .collect()
}

fn capabilities() -> Capabilities {
    ["blobs", "resources"].into_iter().collect()
}

fn worker() -> Arc<Profile> {
    let resources = ["mem=4GiB", "gpus=[0,1]"].map(|text| text.parse().unwrap()).into();
    Profile { resources, capabilities: capabilities(), ..Profile::plain("w", 1) }.into()
}

fn needs() -> Vec<Need> {
    ["gpus=0.5", "mem=1GB"].map(|text| text.parse().unwrap()).into()
}

fn progress() -> Progress {
    let class = Class { priority: 4, ..Class::default() };
    Progress {
        age: Span(1),
        unfinished: 2,
        succeeded: 3,
        failed: 4,
        slot_seconds: 0.5,
        class,
        is_stranded: true,
    }
}

pub(crate) fn client_entry() -> ClientEntry {
    let profile = ClientProfile {
        name: "n".into(),
        user: "u".into(),
        host: "h".into(),
        capabilities: capabilities(),
    };
    ClientEntry {
        id: NodeId(5),
        profile: profile.into(),
        tenant: TenantId(1),
        tenant_name: "t".into(),
        key: Some(KeyId(6)),
        connected_for: Span(7),
        is_silent: true,
        outstanding: 8,
        waiting_class: Some(Class::default()),
        progress: Some(progress()),
    }
}

fn greetings() -> Vec<Frame> {
    let scheduler = SchedulerProfile { address: "a:1".into(), capabilities: capabilities() };
    let roles =
        [Role::Scheduler(scheduler), Role::Worker(worker()), Role::Client(client_entry().profile)];
    let mut frames =
        Vec::from(roles.map(|role| Frame::Hello(Hello { id: NodeId(1), role }.into())));
    frames.push(Frame::Members {
        schedulers: Vec::new(),
        keep_alive: Span(2),
        lost_after: Span(3),
    });
    frames
}

fn placement() -> Vec<Frame> {
    let class = Class {
        order: Order::Oldest,
        tracked: true,
        reports_usage: true,
        needs: Needs { resources: needs(), ..Needs::default() }.shared(),
        ..Class::default()
    };
    let jobs = vec![JobPart { job: JobId(7), tasks: 1..3 }];
    let (pool, waited) = (PoolId(3), std::cmp::Reverse(Span(5)));
    let rank = Rank {
        client: ClientRank { slots: 2, passed_over: waited, id: NodeId(4) },
        job: JobRank { level: 9, running: 1, waited },
    };
    let probe = Probe {
        pool,
        claim: Claim { tenant: TenantId(1), weight: 1, priority: 0, slots: 1 },
        count: 1,
        lead: Lead::EarlyIfShort,
        flow: Flow::of(NodeId(4), Some(JobId(7))),
        contended: true,
        data_owner: Some(DataOwner(NonZeroU32::MIN)),
    };
    vec![
        frame(FromClient::Submit { class, jobs, tasks: noops(0..3) }),
        frame(ToClient::Notice { frontier: 5, ids: vec![ID] }),
        frame(FromClient::Noted),
        frame(ToClient::Started { attachment: ATTACHMENT, epoch: 2, ids: vec![ID] }),
        frame(ToClient::Leaving),
        frame(ToWorker::Cancel { attachment: ATTACHMENT, ids: vec![ID] }),
        frame(ToWorker::Close(ATTACHMENT)),
        frame(ToWorker::Probes { first: probe, others: vec![pool] }),
        frame(ToWorker::ResourceProbe { probe, is_knock: true, needs: needs() }),
        frame(ToWorker::Withdrawals(vec![pool])),
        frame(FromWorker::Asks(vec![pool])),
        frame(FromWorker::Auction { auction: 6, tenant: TenantId(1), priority: -1 }),
        frame(ToWorker::Bid { auction: 6, bid: Some(Bid { pool, count: 8, rank }) }),
        frame(FromWorker::InUse(vec![Amount::ONE, Amount::ZERO])),
    ]
}

fn data() -> Vec<Frame> {
    let id = BlobId { hash: [1; 32], len: 5 };
    let blob = NamedBlob { name: "a/b".into(), id, kind: BlobKind::Private { executable: true } };
    let (name, command, files) = ("h".into(), "./h".into(), vec![blob.clone()]);
    let data = Data {
        blobs: vec![blob],
        input: Some(id),
        handler: Some(BroughtHandler { name, command, protocol: HandlerProtocol::Frames, files }),
        ..Data::of(ATTACHMENT.tenant, DataOwner(NonZeroU32::MAX))
    };
    let needs =
        Needs { runner: Runner::BroughtHandler, capabilities: capabilities(), ..Needs::default() };
    let class = Class { needs: needs.shared(), data: Some(data.into()), ..Class::default() };
    let request = ChunkRequest { number: 7, blob: id, index: 2 };
    vec![
        one_job(class, noops(0..1)),
        frame(FromWorker::SendChunk { attachment: ATTACHMENT, request }),
        frame(ToClient::SendChunk(request)),
        frame(FromClient::Chunk(Chunk { number: 7, content: Ok("abc".into()) })),
        frame(ToWorker::Chunk(Chunk { number: 7, content: Err("gone".into()) })),
        frame(FromWorker::ChunkReceived),
    ]
}

fn operations() -> Vec<Frame> {
    let worker = WorkerEntry {
        id: NodeId(9),
        profile: worker(),
        load: None,
        in_use: vec![Amount::ONE],
        round_trip: Span(10),
        leaving: true,
        time_left: Some(Span(11)),
    };
    let census = Census {
        workers: vec![worker],
        listed: vec![client_entry()],
        occupants: vec![Occupant {
            worker: NodeId(9),
            client: Some(NodeId(5)),
            occupancy: OCCUPANCY,
        }],
        more: true,
        ..Census::default()
    };
    vec![
        frame(FromClient::ListClients(Listing::All)),
        frame(FromClient::ListClients(Listing::One(NodeId(5)))),
        frame(ToClient::ReportProgress),
        frame(FromClient::Progress(progress().into())),
        frame(ToWorker::ListOccupants),
        frame(FromWorker::Occupants(vec![(ATTACHMENT, OCCUPANCY)])),
        frame(ToClient::Census(census.into())),
        frame(FromClient::CancelClients(vec![(TenantId(1), NodeId(5))])),
        frame(ToClient::Dismissed("why".into())),
        frame(FromClient::DrainWorkers(vec![NodeId(9)])),
        frame(ToWorker::Drain { by: "who".into() }),
        frame(FromWorker::Deadline { time_left: Span(11) }),
    ]
}

/// Peers of other builds rely on these bytes. Lines are added to the file, and never changed.
#[test]
fn the_bytes_of_protocol_version_2_stand() {
    assert_eq!(hex(Version::V2, samples()), include_str!("../version-2.hex"));
    for frame in samples() {
        assert_eq!(pass_alone(Version::V2, &frame), Ok(vec![frame]));
    }
}

#[test]
fn the_bytes_of_a_commands_options_and_of_what_it_returns_stand() {
    use task_io::{CommandOptions, CommandTask, FilePiece, Printed, Stdin, Usage};

    let options = CommandOptions { stdin: Stdin::Attached, niceness: Some(5), live_output: true };
    let command = CommandTask {
        options,
        returns: vec!["r".into()],
        attached: vec!["in".into()],
        ..Default::default()
    };
    assert_eq!(*command.encode(), *b"\0\0\0\0\x01\x01\x05\x01\x01\x01rin");
    let printed = Printed {
        returned: vec![
            FilePiece::Folder { path: "d".into() },
            FilePiece::File { path: "f".into(), executable: true, bytes: "a".into() },
            FilePiece::More("b".into()),
        ],
        usage: Some(Usage { peak_memory: 7, cpu_time: Span(8) }),
        ..Printed::default()
    };
    assert_eq!(*printed.encode(), *b"\0\0\0\0\0\x03\0\x01d\x01\x01f\x01\x01a\x02\x01b\x07\x08");
}

#[test]
fn needs_that_are_out_of_order_are_refused() {
    let needs = Needs { resources: needs().into_iter().rev().collect(), ..Needs::default() };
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
