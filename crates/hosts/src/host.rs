//! Keeping one host in use: connecting to it, and again whenever that fails.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::fleet::{Shared, Stage, Topic};
use crate::ssh::{Break, Progress, Ssh, Trouble};
use crate::{Login, session};

/// How long a login may take before the host is named, and no longer waited for.
const LATE_AFTER: Duration = Duration::from_secs(3);
/// The wait before another try doubles between these. Firewalls often allow six connections in 30 s.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(8);
/// The wait after a refusal. Repeating a refused login sooner could get the user locked out.
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(300);

pub(crate) struct Host {
    /// Its place in the fleet's table. A host that is listed anew gets another.
    pub(crate) serial: u64,
    pub(crate) login: Login,
    pub(crate) name: String,
    /// Whether it was listed after the fleet had started.
    pub(crate) is_added: bool,
    is_removed: watch::Sender<bool>,
    /// Ends the wait before another try.
    pub(crate) retry: Notify,
}

impl Host {
    pub(crate) fn new(serial: u64, login: Login, is_added: bool) -> Self {
        let (name, is_removed) = (login.to_string(), watch::Sender::new(false));
        Self { serial, login, name, is_added, is_removed, retry: Notify::new() }
    }

    /// Has its worker finish its tasks and leave.
    pub(crate) fn remove(&self) {
        self.is_removed.send_replace(true);
    }

    pub(crate) async fn removed(&self) {
        let _ = self.is_removed.subscribe().wait_for(|&is_removed| is_removed).await;
    }
}

/// Runs until the host has left, or the fleet stops.
pub(crate) async fn keep(shared: Rc<Shared>, host: Rc<Host>) {
    let mut wait = FIRST_RETRY;
    while let Some(Trouble { cause, is_lasting }) = connect(&shared, &host).await {
        if shared.stage(&host).is_ready() {
            wait = FIRST_RETRY;
        }
        shared.set_stage(&host, Stage::Down(cause));
        tokio::select! {
            biased;
            () = shared.stopping() => return,
            () = host.removed() => break,
            () = host.retry.notified() => {}
            () = sleep(if is_lasting { RETRY_AFTER_REFUSAL } else { wait }) => {}
        }
        wait = (wait * 2).min(SLOWEST_RETRY);
    }
    shared.set_stage(&host, Stage::Left);
}

/// One connection. Returns why it ended, unless it was meant to.
async fn connect(shared: &Shared, host: &Host) -> Option<Trouble> {
    let mut ssh = match Ssh::start(&shared.ssh, &host.login) {
        Ok(ssh) => ssh,
        Err(cause) => {
            return Some(Trouble {
                cause: format!("cannot start ssh: {cause}"),
                is_lasting: false,
            });
        }
    };
    let has_agent = Cell::new(false);
    let converse = async {
        let tell = |progress| note_progress(shared, host, progress);
        if let Err(ending) = ssh.start_agent(&shared.script, &shared.program, tell).await {
            return ending;
        }
        has_agent.set(true);
        session::run(shared, host, &mut ssh).await
    };
    let watch = async {
        let name_if_late = async {
            sleep(LATE_AFTER).await;
            if shared.stage(host) == Stage::Connecting {
                shared.set_stage(host, Stage::Late);
            }
            std::future::pending().await
        };
        tokio::select! {
            () = name_if_late => {}
            () = host.removed() => {}
        }
        // A worker that has joined is drained by its session.
        if shared.stage(host).is_ready() {
            std::future::pending().await
        }
    };
    let ending = tokio::select! {
        ending = converse => Some(ending),
        () = watch => None,
        () = shared.stopping() => None,
    };
    let trouble = ssh.close(matches!(ending, Some(Break::Closed))).await;
    match ending? {
        Break::Trouble(trouble) => Some(trouble),
        Break::Closed if has_agent.get() => trouble,
        Break::Closed => trouble.or(Some(Trouble {
            cause: "its shell has ended before the program could start".into(),
            is_lasting: false,
        })),
    }
}

fn note_progress(shared: &Shared, host: &Host, progress: Progress) {
    let name = &host.name;
    match progress {
        Progress::LoggedIn if matches!(shared.stage(host), Stage::Connecting | Stage::Late) => {
            shared.set_stage(host, Stage::Preparing)
        }
        Progress::LoggedIn => {}
        Progress::Printed(text) => shared.say_once(
            Topic::LoginScript,
            &format!(
                "the login script of {name} prints \"{text}\", which is ignored: have it print only in interactive shells"
            ),
        ),
        Progress::Note(text) => shared.say_once(Topic::Cache, &format!("{name}: {text}")),
    }
}
