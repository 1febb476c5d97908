//! What is past a limit, or out of place.

use super::*;

#[test]
fn a_message_before_the_greeting_is_refused() {
    let mut link = Link::new(Direction::FromClient);
    link.decoder.set_direction(None);
    assert_eq!(link.pass([frame(FromClient::TakeCensus)]), Err(FrameError::Malformed));
}

#[test]
fn a_class_has_data_only_within_the_limits() {
    let id = BlobId { hash: [1; 32], len: 5 };
    let blob = NamedBlob { name: "a/b".into(), id, kind: BlobKind::Private { executable: true } };
    let (name, command, files) = ("h".into(), "./h".into(), vec![blob.clone()]);
    let data = Data {
        blobs: vec![blob.clone()],
        input: Some(id),
        handler: Some(BroughtHandler {
            name,
            command,
            protocol: HandlerProtocol::Frames,
            files,
            setting: Default::default(),
        }),
        ..Data::of(ATTACHMENT.tenant, DataOwner(NonZeroU32::MAX))
    };
    let passes = |data: &Data| {
        let needs = Needs { runner: Runner::BroughtHandler, ..Needs::default() };
        let class = Class {
            placement: PlacementTerms { needs: needs.shared(), ..PlacementTerms::default() },
            data: Some(data.clone().into()),
            ..Class::default()
        };
        let submit = frame(FromClient::Submit {
            waited: Span::ZERO,
            serial: 1,
            class,
            jobs: Vec::new(),
            tasks: noops(0..1),
        });
        Link::new(Direction::FromClient).pass([submit.clone()]) == Ok(vec![submit])
    };
    assert!(passes(&data));

    let too_large = Data { input: Some(BlobId { len: limits::BLOB + 1, ..id }), ..data.clone() };
    let too_many = Data { blobs: vec![blob; limits::BLOBS], ..data };
    assert!(![too_large, too_many].iter().any(passes));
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

        ..Profile::plain(text(), limits::SLOTS)
    };
    assert_eq!(profile.check(), Ok(()));
    let joined = vec![(NodeId(u64::MAX), Arc::new(profile)); limits::PAGE];
    let page = frame(ToClient::Roster {
        version: None,
        joined,
        left: vec![NodeId(u64::MAX); limits::WORKERS],
    });
    assert!(pass_alone(&page) == Ok(vec![page.clone()]));
}

#[test]
fn an_oversized_frame_is_refused_from_its_length_alone() {
    let length = (limits::FRAME as u32 + 1).to_le_bytes();
    assert_eq!(
        Link::new(Direction::FromClient).receive(Channel::Control, &length),
        Err(FrameError::TooLarge(limits::FRAME + 1))
    );
}

#[test]
fn only_a_command_may_carry_standard_input() {
    let class = Class {
        placement: PlacementTerms {
            needs: Needs { runner: Runner::Command, ..Needs::default() }.shared(),
            ..PlacementTerms::default()
        },
        ..Class::default()
    };
    let passes = |payload| {
        let tasks = vec![Task { id: ID, work: Work::Noop, payload: vec![0; payload].into() }];
        let hand_back =
            FromWorker::HandBack { attachment: ATTACHMENT, class: class.clone(), tasks };
        pass_alone(&frame(hand_back)).is_ok()
    };
    assert!(passes(limits::PAYLOAD + limits::STDIN));
    assert!(!passes(limits::PAYLOAD + limits::STDIN + 1));

    let length = (limits::WORK_FRAME as u32 + 1).to_le_bytes();
    assert_eq!(
        Link::new(Direction::FromClient).receive(Channel::Work, &length),
        Err(FrameError::TooLarge(limits::WORK_FRAME + 1))
    );
}

#[test]
fn a_list_or_a_payload_over_its_limit_is_refused() {
    let passes = |count, payload| {
        let task = Task { id: ID, work: Work::Noop, payload: vec![0; payload].into() };
        pass_alone(&grant(vec![task; count])).is_ok()
    };
    assert!(passes(limits::BATCH, 0) && passes(1, limits::PAYLOAD));
    assert!(!passes(limits::BATCH + 1, 0) && !passes(1, limits::PAYLOAD + 1));
}

#[test]
fn the_largest_page_of_clients_fits_a_frame() {
    let text = || "x".repeat(limits::NAME);
    let labels = vec![(text(), text()); limits::LABELS];

    let needs = Needs { preferred: labels.clone(), labels, ..Needs::default() };
    let class = Class {
        placement: PlacementTerms { needs: Some(needs.into()), ..PlacementTerms::default() },
        ..Class::default()
    };
    let mut awaited = Class::default();
    awaited.placement.needs = Needs { labels: vec![(text(), text())], ..Needs::default() }.shared();
    let mut awaiting = Vec::new();
    while Progress::has_room_for(&awaiting, &awaited) {
        awaiting.push((awaited.clone(), u64::MAX));
    }
    let client = ClientEntry {
        profile: ClientProfile { name: text(), user: text(), host: text(), runs_stored_jobs: true }
            .into(),
        waiting_class: Some(class.clone()),
        progress: Some(Progress { class, awaiting, ..Progress::default() }),
        ..samples::client_entry()
    };
    let page = Census { listed: vec![client; limits::CLIENT_PAGE], ..Census::default() };
    let page = frame(ToClient::Census(page.into()));
    assert!(pass_alone(&page) == Ok(vec![page]));
}
