//! Peers that send anything: no message may make a scheduler or a worker panic.
//!
//! A fleet runs ordinary jobs. Now and then a message to one of those is damaged on the wire, or an
//! earlier one comes again, perhaps from another peer. `SEEDS` works as it does for the fault trials.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::RngExt;
use rand::seq::IndexedRandom;
use spadger_client::Client;
use spadger_client::{Source, Spec, Terms, Trail};
use spadger_core::*;
use spadger_link::Timeouts;
use spadger_machine::*;
use spadger_scheduler::Scheduler;
use spadger_sim::{Actor, Cluster};
use spadger_wire::codec::{Channel, Decoder, Direction, Encoder, Frame, VERSION};
use spadger_wire::*;
use spadger_worker::{Timed, Worker};

use crate::blobs::{CACHE_SIZE, CheckedStore};
use crate::faults::seeds;
use crate::rig::{Layout, Rig, terms};
use crate::scripts::{add_data, add_resources, pick, share};

#[derive(Default)]
struct Jobs {
    waiting: VecDeque<(Terms, Vec<Spec>)>,
    terms: Terms,
    chunks: Vec<(Attachment, Chunk)>,
}

struct Victim {
    actor: Actor<Jobs, Timed>,
    rng: Rng,
    heard: Vec<Message>,
}

impl Source for Jobs {
    fn next_job(&mut self, _: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        (self.terms, *tasks) = self.waiting.pop_front()?;
        Some(&self.terms)
    }

    fn deadline(&self, _: bool) -> Option<Time> {
        None
    }

    fn read_chunk(&mut self, attachment: Attachment, request: ChunkRequest) {
        let content = Ok(vec![0; request.blob.len_of(request.index) as usize].into());
        self.chunks.push((attachment, Chunk { number: request.number, content }));
    }

    fn next_chunk(&mut self) -> Option<(Attachment, Chunk)> {
        self.chunks.pop()
    }

    fn band_of(&self, _: u64) -> Band {
        Band::default()
    }

    fn complete(&mut self, _: Time, _: u64, _: Outcome, _: Trail<'_>) {}
}

fn direction_of(message: &Message) -> Direction {
    match message {
        Message::ToClient(_) => Direction::ToClient,
        Message::ToWorker(_) => Direction::ToWorker,
        Message::FromWorker(_) => Direction::FromWorker,
        Message::FromClient(_) => Direction::FromClient,
        Message::Lending(_) => Direction::Lending,
    }
}

/// What the decoder makes of `message` once one of its bytes has been changed, or made a huge number.
fn damage(message: &Message, rng: &mut Rng) -> Option<Message> {
    if matches!(message, Message::ToWorker(spadger_wire::ToWorker::VoidGrant(_))) {
        // It never crosses the wire.
        return None;
    }
    let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
    encoder.encode(Frame::Version(VERSION));
    decoder.feed(Channel::Control, &encoder.take(Channel::Control)?);
    decoder.next_frame().ok()?;
    decoder.set_direction(Some(direction_of(message)));
    encoder.encode(Frame::Message(message.clone()));
    let channels = [Channel::Control, Channel::Work, Channel::Data];
    let (channel, bytes) = channels.into_iter().find_map(|it| Some((it, encoder.take(it)?)))?;
    let mut bytes = bytes.to_vec();
    let at = rng.random_range(0..bytes.len());
    match rng.random_range(0..4) {
        0 => bytes[at] = rng.random(),
        1 => bytes[at] ^= 1,
        2 => bytes[at] = rng.random_range(0..30),
        _ => {
            let huge = pick(
                rng,
                &[&[255, 255, 255, 255, 15][..], &[255, 255, 255, 255, 255, 255, 255, 255, 255, 1]],
            );
            bytes.splice(at..=at, huge.iter().copied());
            bytes[0] = bytes[0].wrapping_add(huge.len() as u8 - 1);
        }
    }
    decoder.feed(channel, &bytes);
    let Frame::Message(message) = decoder.next_frame().ok()?? else { return None };
    Some(message)
}

impl Machine for Victim {
    type Incoming = Message;

    fn handle(
        &mut self,
        now: Time,
        mut input: Input<Message>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        if let Input::Message(from, message) = &mut input
            && !matches!(self.actor, Actor::Client(_))
        {
            self.heard.push(message.clone());
            if self.rng.random_bool(0.02) {
                let earlier = self.heard.choose(&mut self.rng).unwrap().clone();
                if direction_of(&earlier) == direction_of(message) {
                    self.actor.handle(now, Input::Message(*from, earlier), out)?;
                }
            } else if self.rng.random_bool(0.03)
                && let Some(damaged) = (0..8).find_map(|_| damage(message, &mut self.rng))
            {
                *message = damaged;
            }
        }
        self.actor.handle(now, input, out)
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        self.actor.advance(now, out);
    }

    fn deadline(&self) -> Option<Time> {
        self.actor.deadline()
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.actor.depends_on(peer)
    }

    fn is_drained(&self) -> bool {
        self.actor.is_drained()
    }

    fn check_invariants(&self) {}
}

/// Returns why connections were closed.
fn trial(seed: u64) -> Vec<String> {
    let rng = &mut seeded(seed, 1);
    // It only says what the hosts are.
    let rig = Rig::stopped(Layout { workers: 3, clients: 2, ..Layout::default() });
    let mut cluster = Cluster::new(rig.hosts().end, rig.layout.latency, seed);
    rig.schedulers().for_each(|host| cluster.readdress(host));
    for host in rig.hosts() {
        let own = cluster.fork_rng();
        let (role, actor) = if rig.schedulers().contains(&host) {
            let Timeouts { worker: worker_timeout, lost_after, .. } = Timeouts::DEFAULT;
            let config = spadger_scheduler::SchedulerConfig { worker_timeout, lost_after };
            let scheduler = Scheduler::new(cluster.now(), config, own);
            (Role::scheduler(cluster.address(host)), Actor::Scheduler(scheduler.into()))
        } else if rig.workers().contains(&host) {
            let profile = rig.profile(host);
            let store = CheckedStore { audit: Default::default(), disk: Default::default() };
            let config = spadger_worker::WorkerConfig {
                grace: Span::millis(500),
                ..spadger_worker::WorkerConfig::new(profile.slots)
            };
            let worker = Worker::new(config, Timed::default(), own)
                .with_resources(profile.resources.clone())
                .with_store(Box::new(store), CACHE_SIZE);
            (Role::Worker(profile), Actor::Worker(worker.into()))
        } else {
            cluster.give_key(host, rig.tenant(host));
            let config = spadger_client::ClientConfig { tenant: rig.tenant(host).id, local: false };
            (Role::client("test"), Actor::Client(Client::new(config, Jobs::default(), own).into()))
        };
        let seeds = rig.schedulers().map(|host| cluster.address(host)).collect();
        let victim = Victim { actor, rng: cluster.fork_rng(), heard: Vec::new() };
        cluster.start(host, role, seeds, victim);
    }

    for job in 0..40 {
        let (client, mut terms) = (rng.random_range(rig.clients()), terms(pick(rng, &[0, 1])));
        terms.class.placement.policy =
            pick(rng, &[&Policy::ALL[..], &[Policy::Adaptive; 5]].concat());
        match rng.random_range(0..8) {
            0 | 1 => share(rng, &rig, &mut terms),
            2 => add_resources(rng, &rig, &mut terms.class),
            3 => add_data(rng, &rig, client, &mut terms.class),
            _ => {}
        }
        let work = Work::Sleep(Span::micros(pick(rng, &[1, 1000, 100_000])));
        let tasks = (0..pick(rng, &[1, 10])).map(|task| Spec {
            tag: job * 10 + task,
            work,
            payload: Payload::EMPTY,
        });
        if let Some(Actor::Client(client)) =
            cluster.node(client).map(|node| &mut node.machine().actor)
        {
            client.source().waiting.push_back((terms, tasks.collect()));
        }
        let until = cluster.now() + Span::millis(rng.random_range(0..200));
        while cluster.step(until) {}
    }
    cluster.violations().to_vec()
}

#[test]
fn no_message_makes_a_node_panic() {
    let panics = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| trial(seed))).is_err();
    let failed: Vec<_> = seeds().filter(panics).take(30).collect();
    assert!(failed.is_empty(), "replay each with SEEDS: {failed:?}");
}

#[test]
fn the_damage_reaches_the_machines() {
    let violations: Vec<_> = (0..100).flat_map(trial).collect();
    let causes: std::collections::BTreeSet<_> = violations.iter().collect();
    assert!(causes.len() >= 10, "{causes:#?}");
}
