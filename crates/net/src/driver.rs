//! The one driver: it gives a node its turns, on real sockets and a real clock.

use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::task::{Context, Poll, Waker};

use spadger_core::{Rng, Time, earliest, seeded};
use spadger_link::{LinkConfig, Node};
use spadger_machine::Machine;
use spadger_os::{clock, entropy};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;

use crate::memory::MemoryTransport;
use crate::quic::{GOODBYE_WITHIN, QuicTransport};
use crate::timer::Timer;
use crate::transport::{EndedNode, Transport};
use crate::utilization::UtilizationMeter;
use crate::{EventLoops, Listener, Medium, polling};

/// Where a node lives, and who it is.
#[derive(Debug)]
pub struct NodeOptions {
    /// What it talks over.
    pub medium: Medium,
    /// Where it listens, if it is a scheduler.
    pub listener: Option<Listener>,
    /// Its identity, seeds and timeouts.
    pub link: LinkConfig,
    /// The seeds that take their place, if the fleet's schedulers can move.
    pub later_seeds: Option<watch::Receiver<Vec<String>>>,
}

/// What a machine is built from.
#[derive(Debug)]
pub struct Host {
    /// The time of its birth.
    pub now: Time,
    /// Its own random stream.
    pub rng: Rng,
    /// Gives its node a turn, from any thread.
    pub waker: Waker,
}

/// A running node. Dropping the last of its handles closes its connections and ends it.
#[derive(Debug)]
pub struct Handle<M>(mpsc::UnboundedSender<DriverRequest<M>>);

type NodeCall<M> = Box<dyn FnOnce(&mut Node<M>, Time) + Send>;
/// Called after every turn, until it returns true.
type NodeWatch<M> = Box<dyn FnMut(&mut Node<M>) -> bool + Send>;

enum DriverRequest<M> {
    Call(NodeCall<M>),
    Watch(NodeWatch<M>),
    ReviewKeys,
    Drain,
    Stop(Manner),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    SayGoodbye,
    Vanish,
}

enum DriverStep {
    Again,
    Stop(Manner),
}

struct Driver<M, T> {
    node: Node<M>,
    transport: T,
    timer: Timer,
    /// Only a scheduler has one.
    meter: Option<UtilizationMeter>,
    requests: mpsc::UnboundedReceiver<DriverRequest<M>>,
    watches: Vec<NodeWatch<M>>,
}

impl EventLoops {
    /// Starts a node on loop `index`, modulo their number. `build` makes its machine there.
    pub async fn spawn<M: Machine + 'static>(
        &self,
        index: usize,
        options: NodeOptions,
        build: impl FnOnce(Host) -> M + Send + 'static,
    ) -> io::Result<Handle<M>> {
        let (sender, requests) = mpsc::unbounded_channel();
        self.run(index, move || {
            let NodeOptions { medium, listener, link, later_seeds } = options;
            if let Some(seeds) = later_seeds {
                spawn_local(follow_seeds(seeds, sender.downgrade()));
            }
            let (meter, timer) = (listener.is_some().then(UtilizationMeter::start), Timer::new()?);
            let make_node = async move {
                let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
                let machine =
                    build(Host { now: clock::now(), rng: seeded(entropy::seed(), 0), waker });
                Node::new(link, machine, seeded(entropy::seed(), 0))
            };
            match medium {
                Medium::Quic(network) => {
                    let reviews = review_keys(network.subscribe(), sender.downgrade());
                    let transport = QuicTransport::new(network, listener)?;
                    spawn_local(async move {
                        let reviews = spawn_local(reviews);
                        drive(make_node.await, transport, timer, meter, requests).await;
                        reviews.abort();
                    });
                }
                Medium::Memory(switchboard) => {
                    let address = listener.as_ref().map(Listener::address);
                    let transport = MemoryTransport::new(switchboard, address);
                    spawn_local(async {
                        drive(make_node.await, transport, timer, meter, requests).await;
                    });
                }
            }
            Ok(Handle(sender))
        })
        .await
    }
}

/// Has a node review its peers' keys after each of the `changes`.
async fn review_keys<M>(
    mut changes: watch::Receiver<impl Sized>,
    node: mpsc::WeakUnboundedSender<DriverRequest<M>>,
) {
    while changes.changed().await.is_ok()
        && let Some(node) = node.upgrade()
    {
        Handle(node).request(DriverRequest::ReviewKeys);
    }
}

async fn follow_seeds<M: Machine>(
    mut seeds: watch::Receiver<Vec<String>>,
    node: mpsc::WeakUnboundedSender<DriverRequest<M>>,
) {
    while seeds.changed().await.is_ok()
        && let Some(node) = node.upgrade()
    {
        let seeds = seeds.borrow_and_update().clone();
        Handle(node).visit(|node, now| node.replace_seeds(now, seeds));
    }
}

async fn drive<M: Machine>(
    node: Node<M>,
    transport: impl Transport,
    timer: Timer,
    meter: Option<UtilizationMeter>,
    requests: mpsc::UnboundedReceiver<DriverRequest<M>>,
) {
    let driver = Driver { node, transport, timer, meter, requests, watches: Vec::new() };
    // A turn bounds its own work, and tokio's budget would cut it short.
    tokio::task::unconstrained(driver.run()).await;
}

impl<M: Machine, T: Transport> Driver<M, T> {
    async fn run(mut self) {
        loop {
            match poll_fn(|cx| self.turn(cx)).await {
                // This lets the loop poll its sockets, and its other nodes run, before the next turn.
                DriverStep::Again => tokio::task::yield_now().await,
                DriverStep::Stop(Manner::SayGoodbye) => return self.say_goodbye().await,
                DriverStep::Stop(Manner::Vanish) => return,
            }
        }
    }

    /// Ends the node, and gives its transport turns until the peers know, or the time is up.
    /// Its handles see it end only then, so a process that waits for them does not exit too soon.
    async fn say_goodbye(self) {
        let Self { node, mut transport, mut timer, requests, watches, .. } = self;
        let give_up_at = clock::now() + GOODBYE_WITHIN;
        transport.close_all(clock::now());
        transport.transmit(clock::now());
        drop((node, watches));
        let mut turn = |cx: &mut Context<'_>| {
            let more_input = transport.receive(cx);
            let now = clock::now();
            transport.deliver(now, &mut EndedNode, cx);
            transport.transmit(now);
            if transport.is_finished() || now >= give_up_at {
                return Poll::Ready(ControlFlow::Break(()));
            }
            let deadline = transport.deadline().map_or(give_up_at, |at| at.min(give_up_at));
            wait(&mut timer, more_input, clock::now(), deadline, cx).map(ControlFlow::Continue)
        };
        while poll_fn(&mut turn).await.is_continue() {
            tokio::task::yield_now().await;
        }
        // The port must be free by the time that the handles see the end.
        drop(transport);
        drop(requests);
    }

    /// One turn, whatever woke the task. It is pending once there is nothing more to do for now.
    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<DriverStep> {
        let began = self.meter.is_some().then(clock::now);
        let more_input = self.transport.receive(cx);
        // Read after the sockets, so that nothing seems to arrive before it was sent.
        let now = clock::now();
        self.transport.deliver(now, &mut self.node, cx);
        if let Some(share) = self.meter.as_mut().and_then(|meter| meter.read(now)) {
            self.node.set_utilization(now, share);
        }
        let mut is_stopping = false;
        while !is_stopping && let Poll::Ready(request) = self.requests.poll_recv(cx) {
            match request.unwrap_or(DriverRequest::Stop(Manner::SayGoodbye)) {
                DriverRequest::Call(call) => call(&mut self.node, now),
                DriverRequest::Watch(watch) => self.watches.push(watch),
                DriverRequest::ReviewKeys => self.transport.review_keys(now),
                DriverRequest::Drain => self.node.drain(now),
                // The turn goes on, so that what the node has said in it precedes the goodbye.
                DriverRequest::Stop(Manner::SayGoodbye) => is_stopping = true,
                DriverRequest::Stop(Manner::Vanish) => {
                    return Poll::Ready(DriverStep::Stop(Manner::Vanish));
                }
            }
        }
        self.node.advance(now).for_each(|command| self.transport.execute(now, command));
        self.transport.transmit(now);
        self.watches.retain_mut(|watch| !watch(&mut self.node));
        let ended = clock::now();
        if let Some((meter, began)) = self.meter.as_mut().zip(began) {
            meter.count_turn(ended - began);
        }
        polling::note_turn(now..ended);

        if is_stopping || self.node.machine().is_drained() {
            return Poll::Ready(DriverStep::Stop(Manner::SayGoodbye));
        }
        let deadline =
            earliest(self.node.deadline(), self.transport.deadline()).unwrap_or(Time::NEVER);
        wait(&mut self.timer, more_input, ended, deadline, cx).map(|()| DriverStep::Again)
    }
}

/// Ready if the next turn is due already. If not, sets the timer for it.
#[inline]
fn wait(
    timer: &mut Timer,
    more_input: bool,
    now: Time,
    deadline: Time,
    cx: &mut Context<'_>,
) -> Poll<()> {
    if more_input || deadline <= now {
        return Poll::Ready(());
    }
    timer.wake_at(now, deadline, cx);
    Poll::Pending
}

impl<M> Clone for Handle<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> Handle<M> {
    /// Calls `visit` on the node's own loop, within a turn. The result is `None` if it has ended.
    pub async fn call<R: Send + 'static>(
        &self,
        visit: impl FnOnce(&mut Node<M>, Time) -> R + Send + 'static,
    ) -> Option<R> {
        let (reply, result) = oneshot::channel();
        self.visit(move |node, now| drop(reply.send(visit(node, now))));
        result.await.ok()
    }

    /// As [`Handle::call`], but does not wait.
    pub fn visit(&self, visit: impl FnOnce(&mut Node<M>, Time) + Send + 'static) {
        self.request(DriverRequest::Call(Box::new(visit)));
    }

    /// Calls `look` after every turn from now on.
    pub fn watch(&self, mut look: impl FnMut(&mut Node<M>) + Send + 'static) {
        self.request(DriverRequest::Watch(Box::new(move |node| {
            look(node);
            false
        })));
    }

    /// Waits for the first turn after which `look` finds something, or for the node to end. It looks
    /// from now on, even before it is awaited.
    pub fn until<R: Send + 'static, F: FnMut(&mut Node<M>) -> Option<R> + Send + 'static>(
        &self,
        mut look: F,
    ) -> impl Future<Output = Option<R>> + use<M, R, F> {
        let (reply, mut result) = mpsc::channel(1);
        let watch = move |node: &mut _| {
            reply.is_closed() || look(node).map(|found| reply.try_send(found)).is_some()
        };
        self.request(DriverRequest::Watch(Box::new(watch)));
        async move { result.recv().await }
    }

    /// Lets the node finish its work, and waits until it has ended.
    pub async fn drain(&self) {
        self.request(DriverRequest::Drain);
        self.ended().await;
    }

    /// Closes the node's connections, and waits until it has ended.
    pub async fn stop(&self) {
        self.request(DriverRequest::Stop(Manner::SayGoodbye));
        self.ended().await;
    }

    /// Ends the node without a word to its peers, as a crash would.
    pub async fn kill(&self) {
        self.request(DriverRequest::Stop(Manner::Vanish));
        self.ended().await;
    }

    /// Waits until the node has ended.
    pub async fn ended(&self) {
        self.0.closed().await;
    }

    fn request(&self, request: DriverRequest<M>) {
        // A node that has ended needs no telling.
        let _ = self.0.send(request);
    }
}
