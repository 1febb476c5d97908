//! Taking a census of the dashboard's fleet each second, and finding the fleet again when it is lost.

use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use spadger_core::{Span, Time};
use spadger_net::Network;
use spadger_nodes::Nodes;
use spadger_os::clock;
use spadger_report::live::{History, Tick};
use spadger_wire::{Listing, Tenant};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::stored::StoredJobs;
use crate::cli::failure::Fallible;
use crate::cli::missing::Missing;
use crate::cli::observer::{FleetObserver, Observation, PATIENT};
use crate::cli::rates::Rates;
use crate::cli::stored::Keepers;
use crate::cli::stored::local::LocalFolder;
use crate::cli::survey::Survey;

const NAME: &str = "web";
const SECOND: Duration = Duration::from_secs(1);
/// How long answers are given to arrive before they are shown. Later ones show the next time.
const ANSWERS_WITHIN: Duration = Duration::from_millis(800);
/// A scheduler whose latest answer is older than this counts as missing.
const STALE_AFTER: Span = Span::secs(5);

/// Which fleet to watch.
pub(super) enum Target {
    Fleet {
        network: Network,
        tenant: Tenant,
        seeds: watch::Receiver<Vec<String>>,
    },
    /// The one that runs this machine's stored jobs.
    ThisMachine(LocalFolder),
}

/// What is known of the fleet.
pub(super) struct WatchedFleet {
    seen: Mutex<Seen>,
    pub(super) stored: tokio::sync::Mutex<StoredJobs>,
    /// Whether there has been a first census, or a first failure to take one.
    has_looked: watch::Sender<bool>,
    began: Instant,
}

/// The latest census, and what came before it.
pub(super) struct Seen {
    /// When it was taken, since the dashboard began.
    pub(super) second: u64,
    pub(super) view: Observation,
    pub(super) survey: Survey,
    pub(super) rates: Rates,
    pub(super) history: History,
    /// When a scheduler last answered.
    pub(super) answered_at: Option<u64>,
    pub(super) observer: Option<Arc<FleetObserver>>,
}

impl WatchedFleet {
    pub(super) fn new() -> Self {
        let view = Observation::default();
        let seen = Seen {
            second: 0,
            survey: Survey::new(&view),
            view,
            rates: Rates::default(),
            history: History::default(),
            answered_at: None,
            observer: None,
        };
        Self {
            seen: seen.into(),
            stored: Default::default(),
            has_looked: watch::Sender::new(false),
            began: Instant::now(),
        }
    }

    pub(super) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("nothing panics while it holds the lock")
    }

    /// Waits a moment for the first census, so that a request which comes at once is not told of an empty fleet.
    pub(super) async fn await_first_look(&self) {
        let _ = timeout(2 * SECOND, self.has_looked.subscribe().wait_for(|&it| it)).await;
    }

    /// Never ends.
    pub(super) async fn follow(&self, mut target: Target) {
        loop {
            let result = match &mut target {
                Target::Fleet { network, tenant, seeds } => {
                    let addresses = seeds.borrow_and_update().clone();
                    tokio::select! {
                        result = self.follow_fleet(network.clone(), tenant.clone(), addresses) => result,
                        Ok(()) = seeds.changed() => Ok(()),
                    }
                }
                Target::ThisMachine(folder) => self.follow_this_machine(folder.clone()).await,
            };
            if let Err(failure) = result {
                let mut view = Observation::default();
                view.missing.push(Missing {
                    role: "fleet",
                    name: "that was given".into(),
                    cause: failure.into_cause(),
                });
                self.note(view, Instant::now());
                sleep(SECOND).await;
            }
        }
    }

    async fn follow_fleet(
        &self,
        network: Network,
        tenant: Tenant,
        seeds: Vec<String>,
    ) -> Fallible<()> {
        if seeds.is_empty() {
            return pending().await;
        }
        let nodes = Nodes::new(1, network, PATIENT, seeds)?;
        let keepers = Keepers::among(nodes.clone(), tenant, NAME).await?;
        self.poll(nodes, keepers).await
    }

    async fn follow_this_machine(&self, folder: LocalFolder) -> Fallible<()> {
        let keepers = Keepers::of_this_machine(folder, NAME).await?;
        let fleet = keepers.local_fleet().expect("they are this machine's");
        self.poll(fleet.nodes(&fleet.network.any_key()?)?, keepers).await
    }

    /// It ends only if the fleet is this machine's own and has gone, since that never comes back to its address.
    async fn poll(&self, nodes: Nodes, keepers: Keepers) -> Fallible<()> {
        let is_local = keepers.local_fleet().is_some();
        *self.stored.lock().await = StoredJobs::new(keepers);
        let observer = Arc::new(FleetObserver::among(nodes, NAME, Some(Listing::All)).await?);
        self.seen().observer = Some(Arc::clone(&observer));
        let mut ticks = interval(SECOND);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let due = ticks.tick().await;
            observer.refresh().await;
            let _ = timeout(ANSWERS_WITHIN, observer.await_answers()).await;
            let mut view = observer.look().await?;
            view.forget_before(Time(clock::now().0.saturating_sub(STALE_AFTER.0)));
            self.note(view, due);
            if is_local {
                if self.seen().is_lost() {
                    return Ok(());
                }
                // Its keeper stays for as long as it is called.
                self.list(false).await;
            }
        }
    }

    fn note(&self, view: Observation, at: Instant) {
        let seen = &mut *self.seen();
        seen.second = (at - self.began).as_secs();
        seen.rates.update(&view.sightings);
        (seen.survey, seen.view) = (Survey::new(&view), view);
        if !seen.is_lost() {
            seen.answered_at = Some(seen.second);
            seen.history.push(Tick {
                second: seen.second,
                succeeded: seen.rates.total(|tenant| tenant.succeeded),
                unsuccessful: seen.rates.total(|tenant| tenant.unsuccessful),
                latencies: seen.rates.new_latencies(),
            });
        }
        self.has_looked.send_replace(true);
    }
}

impl Seen {
    pub(super) fn is_lost(&self) -> bool {
        self.survey.schedulers.is_empty()
    }
}
