//! One of each frame, and every field.

use super::*;

const OCCUPANCY: Occupancy = Occupancy {
    priority: -2,
    tasks: 3,
    slots: 6,
    slot_seconds: 1.5,
    resources: 0b10,
    loading: 4,
    kept: 5,
};

pub(crate) fn samples() -> Vec<Frame> {
    [delivery(), placement(), sharing(), data(), operations(), keepers()].concat()
}

fn keepers() -> Vec<Frame> {
    let (id, number) = (KeeperId(1), 2);
    let call = KeeperCall {
        number,
        tenant: Tenant::fleet(),
        profile: Default::default(),
        request: "request".into(),
    };
    vec![
        frame(FromClient::Keep { id, name: "k".into() }),
        frame(FromClient::ListKeepers),
        frame(FromClient::Promise(promise())),
        frame(ToClient::Promised(promise())),
        frame(ToClient::Keepers(vec![KeeperEntry { id, name: "k".into(), is_away: true }])),
        frame(FromClient::Call { keeper: id, number, request: "request".into() }),
        frame(ToClient::Call(call.into())),
        frame(FromClient::Answer { number, reply: "reply".into() }),
        frame(ToClient::Answer { number, reply: Some("reply".into()) }),
        frame(ToClient::Granted { attachment: ATTACHMENT, ids: vec![ID] }),
    ]
}

fn delivery() -> Vec<Frame> {
    let (attachment, pool, count, epoch, query) = (ATTACHMENT, PoolId(4), 5, 6, 7);
    let labels = vec![("k".into(), "v".into())];
    let needs = Needs {
        resources: Vec::new(),
        declines_gpus: true,
        runner: Runner::Handler("h".into()),
        labels: labels.clone(),
        slots: 2,
        preferred: labels.clone(),
        excluded: labels.clone(),
        avoided: vec!["w".into()],
        prefer_wait: Span(31),
        gang: None,
    };
    let claim = Claim { tenant: TenantId(1), weight: 3, priority: -1, slots: 2 };
    let class = Class {
        placement: PlacementTerms {
            policy: Policy::Batch,
            priority: -1,
            needs: Some(needs.into()),
            ..PlacementTerms::default()
        },
        attempt: AttemptTerms {
            prefetch: true,
            has_retry: true,
            timeout: Some(Span(8)),
            preemptible: true,
            ..AttemptTerms::default()
        },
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
        Status::Unstarted,
        Status::Kept,
        Status::NoRoom,
        Status::Held,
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
        cache_size: 1 << 34,
        host: "n1".into(),
        cell: Some(CellName::default()),
        keeps_for: Span(7),
    });
    let worker = hello(Role::Worker(profile.clone()));
    let load = Load { running: 14, queued: 15 };
    let (mut waits, mut ended) = (Waits::default(), Endings::default());
    waits.record(Span::micros(15), 32);
    ended.count(Status::Failed, Span::secs(2));
    let tenant = TenantEntry {
        name: "t".into(),
        weight: 3,
        submitted: 33,
        outstanding: 34,
        ended,
        latencies: waits.clone(),
        quota: None,
    };
    let entry = WorkerEntry {
        in_use: Vec::new(),
        id: NodeId(12),
        profile: profile.clone(),
        load: Some(load),
        round_trip: Span(16),
        leaving: false,
        time_left: None,
        shunned_by: 0,
        slow_for: 0,
        ended: 0,
        trouble: None,
    };
    let probe = |lead| Probe { lead, ..Probe::plain(pool, claim, count) };
    let census = Census {
        clients: 25,
        waiting: 26,
        waits,
        tenants: vec![tenant],
        workers: vec![entry],
        ..Census::default()
    };
    let grant = Grant {
        attachment,
        client: NodeId(5),
        class: class.clone(),
        weight: 3,
        is_capped: true,
        answers: 28,
        tasks: tasks.clone(),
    };
    let mut samples = vec![
        Frame::Hello(hello(Role::scheduler("a:1".into())).into()),
        Frame::Hello(worker.into()),
        Frame::Hello(hello(Role::Client(Default::default())).into()),
        Frame::Members {
            schedulers: vec![Member { id: NodeId(12), address: "a:1".into() }],
            keep_alive: Span(17),
            lost_after: Span::ZERO,
            has_other_cells: true,
        },
        Frame::Inquire(Some(CellName::dealt(1, 2))),
        Frame::Directory {
            is_fresh: true,
            entries: vec![DirectoryEntry {
                member: Member { id: NodeId(12), address: "a:1".into() },
                cell: CellName::default(),
                version: 2,
                is_gone: false,
                summary: CellSummary {
                    workers: 1,
                    slots: 13,
                    tasks: 6,
                    abilities: Abilities::of_worker(&profile),
                },
            }],
        },
        frame(FromClient::Attach(attachment)),
        one_job(class.clone(), tasks.clone()),
        frame(FromClient::Ack { outcomes: 18, roster: 19 }),
        frame(FromClient::Adopt { are_moving: false, attachment, epoch, roster: vec![NodeId(12)] }),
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
        frame(ToClient::Adopted { attachment, epoch: 1, certain: true }),
        frame(ToClient::Traffic(Traffic { messages: 23, packets: 24 })),
        frame(ToClient::Census(census.into())),
        frame(ToWorker::Probe(probe(Lead::InTime))),
        frame(ToWorker::Probe(Probe { kind: ProbeKind::Knock, ..probe(Lead::Early) })),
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
        frame(ToClient::Silent { worker: NodeId(12), tasks: 2 }),
        frame(ToClient::Answering { worker: NodeId(12) }),
        frame(ToClient::Unanswered {
            epoch: 1,
            attachment,
            silent: vec![NodeId(12)],
            forgetful: vec![NodeId(13)],
        }),
        frame(ToWorker::Farewell),
        frame(ToWorker::Leaving),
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
        let class = Class {
            placement: PlacementTerms { policy, needs, ..PlacementTerms::default() },
            ..Class::default()
        };
        samples.push(one_job(class, [0, 1, 5, 6].map(counting).into()));
    }
    samples
}

fn worker() -> Arc<Profile> {
    let resources = ["mem=4GiB", "gpus=[0,1]"].map(|text| text.parse().unwrap()).into();
    Profile { resources, ..Profile::plain("w", 1) }.into()
}

pub(crate) fn needs() -> Vec<Need> {
    ["gpus=0.5", "mem=1GB"].map(|text| text.parse().unwrap()).into()
}

fn trouble() -> Trouble {
    Trouble { cause: "why".into(), ago: Span(3), tenant: Some(TenantId(1)) }
}

fn promise() -> spadger_wire::Promise {
    let prospect =
        spadger_wire::Prospect { profile: Profile::plain("", 4), lifetime: Some(Span::secs(60)) };
    spadger_wire::Promise { prospects: vec![prospect], slots: 8 }
}

fn progress() -> Progress {
    let class = Class {
        placement: PlacementTerms { priority: 4, ..PlacementTerms::default() },
        ..Class::default()
    };
    Progress {
        granted: vec![(1, 2)],
        age: Span(1),
        unfinished: 2,
        succeeded: 3,
        failed: 4,
        slot_seconds: 0.5,
        class,
        stranded: 3,
        awaiting: vec![(Class::default(), 2)],
    }
}

pub(crate) fn client_entry() -> ClientEntry {
    let profile = ClientProfile {
        name: "n".into(),
        user: "u".into(),
        host: "h".into(),
        runs_stored_jobs: true,
    };
    ClientEntry {
        is_absent: true,
        id: NodeId(5),
        profile: profile.into(),
        tenant: TenantId(1),
        tenant_name: "t".into(),
        key: Some(KeyId(6)),
        connected_for: Span(7),
        is_silent: true,
        outstanding: 8,
        waiting_class: Some(Class::default()),
        full_quota: Quota::new(Some(8), &[]).unwrap().map(Arc::new),
        progress: Some(progress()),
    }
}

fn sharing() -> Vec<Frame> {
    let (tenant, worker) = (TenantId(1), NodeId(2));
    let class = Class::default()
        .with_needs(|its| (its.gang, its.resources) = (Some(Gang::new(2, true)), needs()));
    let go = Go {
        attachment: ATTACHMENT,
        members: vec![(ID, 1)],
        hosts: vec!["a".into(), "b".into()],
        port: 3,
    };
    let (ballot, amounts) = (Ballot { round: 4, lot: NodeId(5) }, Amounts::of(&class, 2));
    let request = LoanRequest {
        tenant,
        quota: Quota::new(Some(8), &needs()).unwrap().unwrap(),
        cell: CellName::default(),
        ballot,
        holds: amounts.clone(),
        keeps: amounts.clone(),
        next: amounts.clone(),
        wants: amounts.clone(),
        gathering: Some((Default::default(), amounts.clone())),
    };
    let holding = Holding {
        tenant,
        ballot,
        is_after_outage: true,
        held: amounts.clone(),
        received: amounts.clone(),
    };
    let slowness = Some(Slowness { extra: Span(6), is_on_trial: true });
    vec![
        frame(FromClient::Rate { worker, kind: WorkKind::of(&class), slowness }),
        frame(FromClient::Go { worker, go: go.clone().into() }),
        frame(ToWorker::Go(go.into())),
        frame(FromClient::Challenge { class: class.clone(), has_holds: true }),
        frame(ToWorker::Challenge { tenant, class, has_holds: false }),
        frame(ToClient::Capped),
        frame(ToWorker::Audit { tenant, ballot }),
        frame(FromWorker::Holding(holding.into())),
        frame(FromWorker::Stewardless { tenant, ballot }),
        frame(Lending::Borrow(request.into())),
        frame(Lending::Lend { tenant, ballot, loan: amounts }),
    ]
}

fn placement() -> Vec<Frame> {
    let class = Class {
        placement: PlacementTerms {
            order: Order::Oldest,
            needs: Needs { resources: needs(), ..Needs::default() }.shared(),
            ..PlacementTerms::default()
        },
        attempt: AttemptTerms { tracked: true, ..AttemptTerms::default() },
        ..Class::default()
    };
    let jobs = vec![JobPart { band: Band::of_stream(7), tasks: 1..3 }];
    let (pool, waited) = (PoolId(3), std::cmp::Reverse(Span(5)));
    let rank = Rank {
        client: ClientRank { slots: 2, passed_over: waited, id: NodeId(4) },
        band: BandRank { slots: 9, passed_over: waited, band: Band::of_size(5), serial: 1 },
    };
    let probe = Probe {
        pool,
        claim: Claim { tenant: TenantId(1), weight: 1, priority: 0, slots: 1 },
        count: 1,
        lead: Lead::EarlyIfShort,
        flow: Flow::of(NodeId(4), Band::default()),
        others: vec![pool],
        needs: needs(),
        waited: Span(2),
        kind: ProbeKind::Standby,
        may_borrow: true,
        data_owner: Some(DataOwner(NonZeroU32::MIN)),
    };
    vec![
        frame(FromClient::Submit {
            waited: Span::ZERO,
            serial: 1,
            class,
            jobs,
            tasks: noops(0..3),
        }),
        frame(ToClient::Notice { frontier: 5, ids: vec![ID] }),
        frame(FromClient::Noted),
        frame(ToClient::Started { attachment: ATTACHMENT, epoch: 2, ids: vec![ID] }),
        frame(ToClient::Leaving),
        frame(ToClient::Busy(true)),
        frame(FromClient::Compare),
        frame(ToClient::OthersTasks(3)),
        frame(ToClient::Overdue { pool, class: Class::default(), count: 2, waited: Span(5) }),
        frame(FromClient::Seek { seek: 1, class: Class::default(), count: 2, waited: Span(5) }),
        frame(ToClient::Room { seek: 1, count: 1 }),
        frame(FromClient::Recall { pool: Some(pool), count: 1 }),
        frame(ToClient::Recalled { is_last: true, ids: vec![ID] }),
        frame(FromWorker::Staying),
        frame(ToWorker::Cancel { attachment: ATTACHMENT, ids: vec![ID] }),
        frame(ToWorker::Close(ATTACHMENT)),
        frame(ToWorker::Probe(probe)),
        frame(FromClient::Judge {
            worker: NodeId(4),
            runner: Runner::Command,
            verdict: Verdict::Trial,
        }),
        frame(ToWorker::Judged { attachment: ATTACHMENT, verdict: Verdict::Sick("why".into()) }),
        frame(FromWorker::Trouble(trouble())),
        frame(ToWorker::Withdrawals(vec![pool])),
        frame(FromWorker::Asks(vec![pool])),
        frame(FromWorker::Auction { auction: 6, tenant: TenantId(1), priority: -1 }),
        frame(ToWorker::Bids { auction: 6, bids: vec![Bid { pool, count: 8, rank }] }),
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
        dropped: vec![id],
        keeps_answer: true,
        handler: Some(BroughtHandler {
            name,
            command,
            protocol: HandlerProtocol::Frames,
            files,
            setting: ProcessSetting {
                variables: vec![("k".into(), "v".into())],
                folder: Some("/d".into()),
                own_environment: Some(spadger_wire::task_io::OwnEnvironment { umask: 0o22 }),
            },
        }),
        ..Data::of(ATTACHMENT.tenant, DataOwner(NonZeroU32::MAX))
    };
    let needs = Needs { runner: Runner::BroughtHandler, ..Needs::default() };
    let class = Class {
        placement: PlacementTerms { needs: needs.shared(), ..PlacementTerms::default() },
        data: Some(data.into()),
        ..Class::default()
    };
    let request = ChunkRequest { number: 7, blob: id, index: 2 };
    vec![
        one_job(class, noops(0..1)),
        frame(FromWorker::SendChunk { attachment: ATTACHMENT, request }),
        frame(ToClient::SendChunk(request)),
        frame(FromClient::Chunk(Chunk { number: 7, content: Ok("abc".into()) })),
        frame(ToWorker::Chunk(Chunk {
            number: 7,
            content: Err(ChunkFault::Unreadable("gone".into())),
        })),
        frame(FromWorker::ChunkReceived),
        frame(FromClient::SendChunk(request)),
        frame(ToWorker::SendChunk { tenant: ATTACHMENT.tenant, request }),
        frame(FromWorker::Chunk(Chunk { number: 7, content: Err(ChunkFault::Lacking) })),
        frame(ToClient::Chunk(Chunk { number: 7, content: Err(ChunkFault::OutOfReach) })),
        frame(FromClient::Values { worker: NodeId(4), order: ValueOrder::Renew, ids: vec![id] }),
        frame(ToWorker::Values { attachment: ATTACHMENT, order: ValueOrder::Free, ids: vec![id] }),
        frame(FromWorker::Evacuate { attachment: ATTACHMENT, ids: vec![id] }),
        frame(ToClient::Evacuate(vec![id])),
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
        shunned_by: 1,
        slow_for: 2,
        ended: 3,
        trouble: Some(trouble()),
    };
    let census = Census {
        workers: vec![worker],
        listed: vec![client_entry()],
        occupants: vec![Occupant {
            worker: NodeId(9),
            client: Some(NodeId(5)),
            occupancy: OCCUPANCY,
            is_orphan: true,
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
        frame(FromWorker::Occupants(vec![AccountEntry {
            attachment: ATTACHMENT,
            client: NodeId(5),
            occupancy: OCCUPANCY,
            is_orphan: true,
        }])),
        frame(ToClient::Census(census.into())),
        frame(FromClient::CancelClients(vec![(TenantId(1), NodeId(5))])),
        frame(ToClient::Dismissed("why".into())),
        frame(FromClient::DrainWorkers { workers: vec![NodeId(9)], timeout: Some(Span(3)) }),
        frame(ToWorker::Drain { by: "who".into(), timeout: None }),
        frame(ToWorker::Dismiss(ATTACHMENT)),
        frame(FromWorker::Deadline { time_left: Span(11) }),
    ]
}
