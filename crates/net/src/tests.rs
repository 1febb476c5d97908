//! A real scheduler's guards, tried by a plain QUIC client that says whatever a test tells it to.

use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use quinn::{Connection, ConnectionError, Endpoint, SendStream};
use spadger_core::{Attachment, NodeId, Span, TaskId, TenantId};
use spadger_link::{LinkConfig, Timeouts};
use spadger_os::entropy;
use spadger_scheduler::Scheduler;
use spadger_wire::codec::{Channel, Decoder, Direction, Encoder, Frame, VERSION};
use spadger_wire::{
    Class, FromClient, Hello, Message, Profile, Role, Task, ToClient, Work, limits,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::driver::NodeOptions;
use crate::{EventLoops, Handle, Key, Listener, Network};

struct Served {
    key: Key,
    address: SocketAddr,
    _running: (Handle<Scheduler>, EventLoops),
}

/// It has the control and work channels, in that order.
struct Visitor {
    connection: Connection,
    outgoing: [SendStream; 2],
    encoder: Encoder,
    /// What arrives on any channel.
    incoming: UnboundedReceiver<(Channel, Bytes)>,
    decoder: Decoder,
}

async fn serve(key: Key) -> Served {
    let (loops, listener) =
        (EventLoops::start(1).unwrap(), Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap());
    let (address, timeouts) = (listener.address(), Timeouts::DEFAULT);
    let hello = Hello { id: NodeId(1), role: Role::scheduler(address.to_string()) };
    let link = LinkConfig { hello, seeds: Vec::new(), timeouts };
    let options = NodeOptions {
        later_seeds: None,
        medium: Network::new(&key, true).unwrap().into(),
        listener: Some(listener),
        link,
    };
    let config = spadger_scheduler::SchedulerConfig {
        worker_timeout: timeouts.worker,
        lost_after: timeouts.lost_after,
    };
    let node = loops
        .spawn(0, options, move |host| Scheduler::new(host.now, config, host.rng))
        .await
        .unwrap();
    Served { key, address, _running: (node, loops) }
}

impl Served {
    async fn dial(&self, key: &Key) -> Result<Visitor, ConnectionError> {
        let (config, name) = Network::new(key, true).unwrap().client(self.address);
        let endpoint = Endpoint::client((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let connection = endpoint.connect_with(config, self.address, name).unwrap().await?;
        let (arrivals, incoming) = unbounded_channel();
        tokio::spawn(read_channels(connection.clone(), arrivals));
        Ok(Visitor {
            outgoing: [connection.open_uni().await?, connection.open_uni().await?],
            encoder: Encoder::default(),
            connection,
            incoming,
            decoder: Decoder::default(),
        })
    }

    async fn greet(&self, key: &Key, role: Role) -> Visitor {
        let mut visitor = self.dial(key).await.unwrap();
        let hello = Hello { id: NodeId(entropy::seed()), role };
        visitor.send([Frame::Version(VERSION), Frame::Hello(hello.into())]).await;
        visitor.decoder.set_direction(Some(Direction::ToClient));
        visitor
    }

    async fn attach(&self, key: &Key, id: u64) -> (Visitor, Attachment) {
        let (mut visitor, attachment) = (
            self.greet(key, Role::client("test")).await,
            Attachment { tenant: key.tenant().id, id },
        );
        visitor.say([FromClient::Attach(attachment)]).await;
        visitor.hear(|message| matches!(message, ToClient::Credit { .. })).await;
        (visitor, attachment)
    }
}

async fn read_channels(connection: Connection, arrivals: UnboundedSender<(Channel, Bytes)>) {
    for channel in Channel::ALL {
        let Ok(mut stream) = connection.accept_uni().await else { return };
        let arrivals = arrivals.clone();
        tokio::spawn(async move {
            while let Ok(Some(chunk)) = stream.read_chunk(usize::MAX, true).await
                && arrivals.send((channel, chunk.bytes)).is_ok()
            {}
        });
    }
}

impl Visitor {
    async fn send(&mut self, frames: impl IntoIterator<Item = Frame>) {
        frames.into_iter().for_each(|frame| self.encoder.encode(frame));
        for (channel, stream) in Channel::ALL.into_iter().zip(&mut self.outgoing) {
            stream.write_all(&self.encoder.take(channel).unwrap_or_default()).await.unwrap();
        }
    }

    async fn say(&mut self, messages: impl IntoIterator<Item: Into<Message>>) {
        self.send(messages.into_iter().map(|message| Frame::Message(message.into()))).await;
    }

    async fn next_frame(&mut self) -> Frame {
        loop {
            if let Some(frame) = self.decoder.next_frame().unwrap() {
                return frame;
            }
            let (channel, bytes) = self.incoming.recv().await.unwrap();
            self.decoder.feed(channel, &bytes);
        }
    }

    async fn hear(&mut self, wanted: impl Fn(&ToClient) -> bool) -> ToClient {
        loop {
            if let Frame::Message(Message::ToClient(message)) = self.next_frame().await
                && wanted(&message)
            {
                return message;
            }
        }
    }

    async fn waiting(&mut self) -> u64 {
        self.say([FromClient::TakeCensus]).await;
        let ToClient::Census(census) =
            self.hear(|message| matches!(message, ToClient::Census(_))).await
        else {
            unreachable!()
        };
        census.waiting
    }

    async fn expect_close(self, cause: &str) {
        let reason = self.connection.closed().await.to_string();
        assert!(reason.contains(cause), "{reason}");
    }
}

fn submit(index: u32) -> FromClient {
    let task =
        Task { id: TaskId { index, generation: 0 }, work: Work::Noop, payload: Default::default() };
    FromClient::Submit {
        waited: Span::ZERO,
        serial: 1,
        class: Class::default(),
        jobs: Vec::new(),
        tasks: vec![task],
    }
}

#[tokio::test]
async fn a_bad_frame_closes_its_own_connection_and_no_other() {
    let served = serve(Key::generate().unwrap()).await;
    let (mut bystander, _) = served.attach(&served.key, 0).await;
    bystander.say([submit(0)]).await;

    let oversized = (limits::FRAME as u32 + 1).to_le_bytes();
    for (id, (bytes, cause)) in (1..).zip([
        (&oversized[..], "over the limit"),
        (&[1, 0, 0, 0, 0xff], "malformed"),
        (&[9, 0, 0, 0, 1], "ended"),
    ]) {
        let (mut culprit, _) = served.attach(&served.key, id).await;
        culprit.outgoing[0].write_all(bytes).await.unwrap();
        culprit.outgoing[0].finish().unwrap();
        culprit.expect_close(cause).await;
    }
    let large = |index| Task {
        id: TaskId { index, generation: 0 },
        work: Work::Noop,
        payload: vec![0; limits::PAYLOAD].into(),
    };
    for (id, (message, cause)) in (10..).zip([
        (
            FromClient::Submit {
                waited: Span::ZERO,
                serial: 1,
                class: Class::default(),
                jobs: Vec::new(),
                tasks: (0..3).map(large).collect(),
            },
            "too much payload",
        ),
        (submit(u32::MAX), "more tasks than there is credit"),
    ]) {
        let (mut culprit, _) = served.attach(&served.key, id).await;
        culprit.say([message]).await;
        culprit.expect_close(cause).await;
    }
    let (mut culprit, _) = served.attach(&served.key, 20).await;
    culprit
        .send([Frame::Members {
            has_other_cells: false,
            schedulers: Vec::new(),
            keep_alive: Span::ZERO,
            lost_after: Span::ZERO,
        }])
        .await;
    culprit.expect_close("unexpected").await;
    assert_eq!(bystander.waiting().await, 1);
}

#[tokio::test]
async fn a_peer_of_another_version_is_told_of_both() {
    let served = serve(Key::generate().unwrap()).await;
    let mut older = served.dial(&served.key).await.unwrap();
    // The first bytes that release 0.2 sends.
    older.outgoing[0].write_all(&[3, 0, 0, 0, 0, 1, 2]).await.unwrap();
    assert_eq!(older.next_frame().await, Frame::Version(VERSION));
    older.expect_close(&format!("protocol version 2 and the other version {VERSION}")).await;
}

#[tokio::test]
async fn a_certificate_from_another_fleet_does_not_get_in() {
    let served = serve(Key::generate().unwrap()).await;
    // A stranger's key and certificate, with this fleet's authority so that it trusts the scheduler.
    let blocks = |key: &Key| {
        key.issue(&spadger_wire::Tenant::named("ann", 1, 0), None)
            .unwrap()
            .to_pem()
            .split("-----BEGIN")
            .map(|block| format!("-----BEGIN{block}"))
            .collect::<Vec<_>>()
    };
    let (theirs, ours) = (blocks(&Key::generate().unwrap()), blocks(&served.key));
    let forged = Key::from_pem([&*theirs[1], &theirs[2], &ours[3]].concat().as_bytes()).unwrap();
    let refusal = match served.dial(&forged).await {
        Ok(visitor) => visitor.connection.closed().await,
        Err(refusal) => refusal,
    };
    assert!(refusal.to_string().contains("invalid peer certificate"), "{refusal}");
}

#[tokio::test]
async fn a_submit_only_key_is_no_worker_and_no_scheduler() {
    let served = serve(Key::generate().unwrap()).await;
    let ann = served.key.issue(&spadger_wire::Tenant::named("ann", 1, 0), None).unwrap();
    for role in [Role::Worker(Profile::plain("w", 1).into()), Role::scheduler("127.0.0.1:1".into())]
    {
        served.greet(&ann, role).await.expect_close("submit-only").await;
    }
    let impostor = serve(ann).await;
    assert!(impostor.dial(&served.key).await.is_err());
}

#[tokio::test]
async fn a_worker_key_is_no_client_and_no_scheduler() {
    let served = serve(Key::generate().unwrap()).await;
    let key = served.key.issue_for_workers(None).unwrap();
    for role in [Role::client("test"), Role::scheduler("127.0.0.1:1".into())] {
        served.greet(&key, role).await.expect_close("can only join as a worker").await;
    }
    assert!(
        key.issue(&spadger_wire::Tenant::named("ann", 1, 0), None).is_err()
            && key.issue_for_workers(None).is_err()
    );
    let impostor = serve(key).await;
    assert!(impostor.dial(&served.key).await.is_err());
}

#[tokio::test]
async fn a_tenant_cannot_adopt_cancel_or_close_anothers_tasks() {
    let served = serve(Key::generate().unwrap()).await;
    let [ann, bob] = ["ann", "bob"]
        .map(|name| served.key.issue(&spadger_wire::Tenant::named(name, 1, 0), None).unwrap());
    assert!(ann.tenant().id != bob.tenant().id && ann.tenant().id != TenantId::FLEET);
    let (mut owner, attachment) = served.attach(&ann, 1).await;
    owner.say([submit(0)]).await;

    let (adopt, ids) = (
        FromClient::Adopt { are_moving: false, attachment, epoch: 1, roster: Vec::new() },
        vec![TaskId { index: 0, generation: 0 }],
    );
    for message in [adopt, FromClient::Cancel { attachment, ids }, FromClient::Close(attachment)] {
        // The same number under another tenant is another attachment.
        let (mut other, _) = served.attach(&bob, attachment.id).await;
        other.say([message]).await;
        other.expect_close("attachment").await;
    }
    assert_eq!(owner.waiting().await, 1);
}

#[tokio::test]
async fn a_key_carries_its_rights_and_a_client_cannot_go_beyond_them() {
    let served = serve(Key::generate().unwrap()).await;
    let ann = Key::from_pem(
        served
            .key
            .issue(&spadger_wire::Tenant::named("ann", 7, -2), None)
            .unwrap()
            .to_pem()
            .as_bytes(),
    )
    .unwrap();
    let tenant = ann.tenant();
    assert_eq!((&*tenant.name, tenant.weight, tenant.max_priority), ("ann", 7, -2));
    assert!(
        served.key.issue(&spadger_wire::Tenant::named("fleet", 1, 0), None).is_err()
            && served.key.issue(&spadger_wire::Tenant::named("bob", 0, 0), None).is_err()
    );

    let (mut visitor, _) = served.attach(&ann, 1).await;
    visitor.say([submit(0)]).await;
    visitor.expect_close("a priority above").await;
}

#[tokio::test]
async fn a_tenants_census_has_no_other_tenants_figures() {
    let served = serve(Key::generate().unwrap()).await;
    let [ann, bob] = ["ann", "bob"]
        .map(|name| served.key.issue(&spadger_wire::Tenant::named(name, 1, 0), None).unwrap());
    for (id, (key, seen)) in
        (1..).zip([(&ann, "ann"), (&bob, "bob"), (&served.key, "ann bob fleet")])
    {
        let (mut visitor, _) = served.attach(key, id).await;
        visitor.say([FromClient::TakeCensus]).await;
        let ToClient::Census(census) =
            visitor.hear(|message| matches!(message, ToClient::Census(_))).await
        else {
            unreachable!()
        };
        assert_eq!(
            census.tenants.iter().map(|tenant| &*tenant.name).collect::<Vec<_>>().join(" "),
            seen
        );
    }
}
