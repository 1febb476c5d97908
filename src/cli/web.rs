//! `spadger web`, and `--web`: a fleet's dashboard.
//!
//! The server draws every view, from the tables that the terminal shows. A page's one script asks for
//! the page again each second, and changes what differs.

mod address;
mod fleet;
mod routes;
mod stored;
mod views;

use std::future::pending;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use spadger_net::{Key, Network};
use spadger_wire::Tenant;
use tokio::sync::watch;

use self::address::Token;
use self::fleet::Target;
use self::routes::Site;
use super::failure::{Failure, Fallible, SUCCESS};
use super::network_flags::NetworkArgs;
use super::signals::Signals;
use super::stored::PlaceArgs;
use super::{http, values};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7480";

#[derive(Debug, clap::Args)]
pub(super) struct WebArgs {
    /// Where to serve the dashboard [default: 127.0.0.1:7480, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    listen: Option<String>,
    #[command(flatten)]
    place: PlaceArgs,
}

// A doc comment would replace each command's help.
#[derive(Debug, clap::Args)]
pub(super) struct WebFlag {
    /// Serve a dashboard, and print its URL [default: at 127.0.0.1:7480, or a free port]
    #[arg(long, value_name = "ADDR", require_equals = true, value_parser = values::listen_address)]
    web: Option<Option<String>>,
}

/// A dashboard that is being served, on a thread of its own, until the process ends.
#[derive(Debug)]
pub(super) struct Dashboard {
    url: String,
    seeds: watch::Sender<Vec<String>>,
}

pub(super) async fn run(args: WebArgs) -> Fallible {
    let mut signals = Signals::catch()?;
    let listen = args.listen.as_deref();
    let dashboard = match (args.place.fleet(), args.place.local_store()) {
        (Some(fleet), _) => {
            let key = fleet.network.any_key()?;
            let dashboard =
                Dashboard::of_fleet(listen, fleet.network.following(&key)?, key.tenant())?;
            dashboard.watch(&fleet.connect);
            dashboard
        }
        (None, folder) => {
            let folder = folder.expect("a machine with no store has the default fleet");
            Dashboard::start(listen, |_| Target::ThisMachine(folder))?
        }
    };
    super::print(&format!("{}\n", dashboard.announcement()))?;
    signals.unless(pending::<()>()).await;
    Ok(SUCCESS)
}

impl WebFlag {
    /// Starts the dashboard, if one was asked for. It has yet to be told which fleet to watch.
    pub(super) fn start(&self, network: &NetworkArgs, key: &Key) -> Fallible<Option<Dashboard>> {
        let start = |listen: &Option<String>| {
            Dashboard::of_fleet(listen.as_deref(), network.network(key)?, key.tenant())
        };
        self.web.as_ref().map(start).transpose()
    }
}

impl Dashboard {
    fn of_fleet(listen: Option<&str>, network: Network, tenant: Tenant) -> Fallible<Self> {
        Self::start(listen, |seeds| Target::Fleet { network, tenant, seeds })
    }

    fn start(
        listen: Option<&str>,
        target: impl FnOnce(watch::Receiver<Vec<String>>) -> Target,
    ) -> Fallible<Self> {
        let listener = match listen {
            Some(address) => TcpListener::bind(address).map_err(|cause| {
                Failure::other(format!("cannot serve the dashboard on {address}: {cause}"))
            })?,
            None => {
                TcpListener::bind(DEFAULT_ADDRESS).or_else(|_| TcpListener::bind("127.0.0.1:0"))?
            }
        };
        listener.set_nonblocking(true)?;
        let (token, address) = (Token::random(), listener.local_addr()?);
        if !address.ip().is_loopback() {
            super::note(
                "warning: the dashboard is plain HTTP, so whoever can read the network can read its token",
            );
        }
        let url = format!("http://{}{}", authority(address), token.link("/", &[]));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let (seeds, site) = (watch::Sender::default(), Arc::new(Site::new(token)));
        let target = target(seeds.subscribe());
        let serve = async move {
            tokio::join!(site.fleet.follow(target), http::serve(listener, Arc::clone(&site)))
        };
        std::thread::Builder::new()
            .name("dashboard".into())
            .spawn(move || runtime.block_on(serve))?;
        Ok(Self { url, seeds })
    }

    /// Has it show the fleet of these schedulers.
    pub(super) fn watch(&self, schedulers: &[String]) {
        if *self.seeds.borrow() != schedulers {
            self.seeds.send_replace(schedulers.into());
        }
    }

    pub(super) fn announcement(&self) -> String {
        format!("The dashboard is at {}", self.url)
    }
}

/// The host and port by which a browser reaches `address`.
fn authority(address: SocketAddr) -> String {
    match address.ip().is_unspecified() {
        true => format!("{}:{}", spadger_os::hostname(), address.port()),
        false => address.to_string(),
    }
}
