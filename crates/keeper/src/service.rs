//! A keeper on real threads: its turns have one of their own, since they wait for the disk. Its desk and
//! its accounts share an event loop.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use spadger_core::{Span, Time, earliest, seeded};
use spadger_link::Node;
use spadger_net::{Handle, Network, REVOKED};
use spadger_nodes::{Nodes, client_profile};
use spadger_os::{clock, entropy};
use spadger_wire::{ClientProfile, Role, Tenant};
use tokio::sync::oneshot;

use crate::{
    Account, AccountId, Bounds, Desk, Effect, Event, Keeper, Moment, Opening, Store, Usage,
};

/// How long a local keeper stays with nothing to do. Starting it again takes some tens of milliseconds.
const LEAVE_AFTER: Span = Span::secs(10);
/// What `spadger top` calls an account.
const ACCOUNT_NAME: &str = "stored jobs";

/// Makes what an account reaches the fleet with, as this tenant.
type ActingFor = Box<dyn Fn(&Tenant) -> Result<Network, String> + Send>;

/// A keeper's settings.
pub struct ServiceConfig {
    /// What people call it.
    pub name: String,
    /// How much it stores.
    pub bounds: Bounds,
    /// Whether its fleet is one worker on its own host. It then ends once it has nothing to do.
    pub is_local: bool,
    /// What its desk is started from, and but for their keys its accounts.
    pub nodes: Nodes,
    /// Those keys.
    pub acting_for: ActingFor,
}

/// A keeper that is running.
#[derive(Debug)]
pub struct Service {
    /// Its desk.
    pub desk: Handle<Desk>,
    /// `None` tells it to stop.
    events: mpsc::Sender<Option<Event>>,
    ended: oneshot::Receiver<Result<(), String>>,
}

/// The keeper's thread.
struct Turns {
    config: ServiceConfig,
    desk: Handle<Desk>,
    accounts: BTreeMap<AccountId, Handle<Account>>,
    events: mpsc::Sender<Option<Event>>,
    usage: Arc<Mutex<Usage>>,
    runtime: tokio::runtime::Handle,
}

impl Service {
    /// Reads what `store` has, and goes on with it.
    pub async fn start(store: Store, config: ServiceConfig) -> Result<Self, String> {
        let (id, folder) = (store.id(), store.folder().unwrap_or("".as_ref()).to_owned());
        let moment = moment(&store);
        let keeper = Keeper::new(store, config.bounds, seeded(entropy::seed(), 0), moment);
        let keeper = keeper.map_err(|error| error.of_store_in(&folder))?;

        let (name, nodes) = (config.name.clone(), &config.nodes);
        let options = nodes.options(Role::Client(Arc::new(client_profile("keeper"))));
        let desk = nodes.loops.spawn(0, options, move |_| Desk::new(id, name)).await;
        let desk = desk.map_err(|cause| cause.to_string())?;
        let (events, queue) = mpsc::channel();
        let usage = Arc::new(Mutex::new(keeper.usage()));
        let (calls, latest) = (events.clone(), Arc::clone(&usage));
        desk.watch(move |node| {
            node.machine().usage = *latest.lock().unwrap_or_else(PoisonError::into_inner);
            for (id, call) in node.machine().take_calls() {
                let _ = calls.send(Some(Event::Call(id, call)));
            }
        });

        let runtime = tokio::runtime::Handle::current();
        let turns = Turns {
            config,
            desk: desk.clone(),
            accounts: BTreeMap::new(),
            events: events.clone(),
            usage,
            runtime,
        };
        let (end, ended) = oneshot::channel();
        let thread = std::thread::Builder::new().name("keeper".into());
        thread
            .spawn(move || end.send(turns.run(keeper, &queue)))
            .map_err(|cause| cause.to_string())?;
        Ok(Self { desk, events, ended })
    }

    /// Waits until it has been idle for too long, or has failed.
    pub async fn ended(&mut self) -> Result<(), String> {
        (&mut self.ended)
            .await
            .unwrap_or_else(|_| Err("the keeper has stopped unexpectedly".into()))
    }

    /// Stops it. Its tasks run on, for its next life to take over.
    pub async fn stop(mut self) -> Result<(), String> {
        let _ = self.events.send(None);
        self.ended().await
    }
}

impl Turns {
    fn run(
        mut self,
        mut keeper: Keeper,
        queue: &mpsc::Receiver<Option<Event>>,
    ) -> Result<(), String> {
        let served = self.serve(&mut keeper, queue);
        for account in self.accounts.values() {
            self.runtime.block_on(account.stop());
        }
        served?;
        // The journal is as good, so the store loses nothing if it has no room for this.
        let _ = keeper.into_store().close();
        Ok(())
    }

    fn serve(
        &mut self,
        keeper: &mut Keeper,
        queue: &mpsc::Receiver<Option<Event>>,
    ) -> Result<(), String> {
        let mut leave_at = None;
        loop {
            let until = earliest(keeper.deadline(), leave_at).unwrap_or(Time::NEVER);
            let first = queue.recv_timeout((until - clock::now()).min(Span::LONGEST).into()).ok();
            if first.is_none() && leave_at.is_some_and(|at| at <= clock::now()) {
                return Ok(());
            }
            let Some(events) = first.into_iter().chain(queue.try_iter()).collect() else {
                return Ok(());
            };
            let moment = moment(keeper.store());
            let effects =
                keeper.turn(moment, events).map_err(|error| keeper.store().explain(&error))?;
            effects.into_iter().try_for_each(|effect| self.carry_out(effect))?;
            *self.usage.lock().unwrap_or_else(PoisonError::into_inner) = keeper.usage();
            leave_at =
                (self.config.is_local && keeper.is_idle()).then_some(moment.now + LEAVE_AFTER);
        }
    }

    fn carry_out(&mut self, effect: Effect) -> Result<(), String> {
        match effect {
            Effect::Answer(id, reply) => {
                self.desk.visit(move |node, _| node.machine().answer(id, reply))
            }
            Effect::Open(id, opening) => {
                let network = (self.config.acting_for)(&opening.tenant)?;
                let account =
                    self.open(id, *opening, network).map_err(|cause| cause.to_string())?;
                self.accounts.insert(id, account);
            }
            Effect::Order(id, order) => {
                self.accounts[&id].visit(move |node, _| node.machine().obey(order))
            }
            Effect::Close(id) => {
                let account = self.accounts.remove(&id).expect("the account is open");
                self.config.nodes.loops.linger(async move {
                    // Its schedulers may be out of reach.
                    let _ = tokio::time::timeout(Duration::from_secs(5), account.drain()).await;
                });
            }
            // Dropping its handle ends it. It is not there if it was never opened.
            Effect::Abandon(id) => drop(self.accounts.remove(&id)),
        }
        Ok(())
    }

    fn open(
        &self,
        id: AccountId,
        opening: Opening,
        network: Network,
    ) -> io::Result<Handle<Account>> {
        let nodes = Nodes { medium: network.into(), ..self.config.nodes.clone() };
        let profile = ClientProfile { runs_stored_jobs: true, ..client_profile(ACCOUNT_NAME) };
        let mut options = nodes.options(Role::Client(Arc::new(profile)));
        options.link.hello.id = opening.node;
        let is_local = self.config.is_local;
        let spawn = nodes.loops.spawn(0, options, move |host| {
            let mut account = Account::new(host.now, opening, host.rng);
            account.set_date(host.now, clock::date());
            if is_local {
                account.prefetch_commands();
            }
            account
        });
        let account = self.runtime.block_on(spawn)?;
        let events = self.events.clone();
        account.watch(move |node| {
            for event in events_of(id, node) {
                let _ = events.send(Some(event));
            }
        });
        Ok(account)
    }
}

/// What an account's last turn has left for its keeper.
fn events_of(id: AccountId, node: &mut Node<Account>) -> Vec<Event> {
    let account = node.machine();
    let requests = account.take_chunk_requests().into_iter();
    let mut events: Vec<_> =
        requests.map(|(attachment, it)| Event::Chunk(id, attachment, it)).collect();
    events.extend(account.take_batch().map(|batch| Event::Batch(id, batch)));
    if !account.has_scheduler() {
        let mut causes = node.unreachable().into_iter().filter_map(|missing| missing.cause);
        events
            .extend(causes.find(|it| it.contains(REVOKED)).map(|cause| Event::Refused(id, cause)));
    }
    events
}

fn moment(store: &Store) -> Moment {
    Moment { now: clock::now(), wall: clock::date().into(), disk_room: store.disk_room() }
}
