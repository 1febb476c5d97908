//! The greeting: what a peer says, and the checks that it passes, before it is up.
//!
//! ```text
//! dialler                 listener
//!     Version ──▶  ◀── Version       each, once the transport has proved the other's key
//!                  ◀── Hello         if the two are the same
//!       Hello ──▶                    the listener is up at the dialler
//!                  ◀── Members       and the dialler at the listener
//! ```
//!
//! The listener introduces itself first. So a dialler that finds a second way to one scheduler can
//! drop it without that scheduler noticing. And a worker that has reached another cell than its own
//! can `Inquire` in place of its `Hello`, and go on only if the answer sends it to that very cell.

use std::rc::Rc;
use std::sync::Arc;

use spadger_core::{Span, Time};
use spadger_machine::{Input, KeyChange, Machine, Peer, PeerInfo};
use spadger_wire::codec::{Direction, Frame, VERSION};
use spadger_wire::{
    CellName, ClientProfile, DirectoryEntry, Hello, Profile, Purpose, Role, Tenant, limits,
};

use super::gossip::Briefing;
use super::members::dialable;
use super::{HUNG_UP, Node, PeerConnection, PeerIdentity, Side, Stage};

impl<M: Machine> Node<M> {
    pub(super) fn send_version(&mut self, now: Time, peer: Peer, tenant: Tenant) {
        let connection = self.connection(peer);
        if let Stage::Opening { .. } = connection.stage {
            connection.stage = Stage::AwaitingVersion(tenant);
            self.send(now, peer, Frame::Version(VERSION));
        }
    }

    pub(super) fn check_version(
        &mut self,
        now: Time,
        peer: Peer,
        tenant: Tenant,
        theirs: u16,
    ) -> Result<(), String> {
        if theirs != VERSION {
            // Both ends show this, so it does not say which is which.
            let (older, newer) = (theirs.min(VERSION), theirs.max(VERSION));
            return Err(format!(
                "one end speaks protocol version {older} and the other version {newer}, and a fleet \
                 speaks only one: start schedulers of the newer release beside the old, and move \
                 the workers and clients over"
            ));
        }
        let connection = self.connection(peer);
        connection.stage = Stage::AwaitingHello(tenant);
        if connection.side == Side::Accepted {
            self.send_hello(now, peer);
        }
        Ok(())
    }

    pub(super) fn hear_hello(
        &mut self,
        now: Time,
        peer: Peer,
        tenant: Tenant,
        hello: Rc<Hello>,
    ) -> Result<(), String> {
        let PeerConnection { side, remote, .. } = *self.connection(peer);
        check_role(&hello.role, &tenant, side)?;
        let Role::Scheduler { cell, has_other_cells, .. } = &hello.role else {
            return self.greet(now, peer, tenant, hello);
        };
        self.connection(peer).has_other_cells = *has_other_cells;
        if side == Side::Dialled {
            self.addresses.set_cell(remote, cell.clone());
        }
        if !has_other_cells {
            self.take_home(cell);
        }
        if !matches!(self.hello.role, Role::Worker(_)) || self.serves(cell) {
            return self.greet(now, peer, tenant, hello);
        }
        let home = self.hello.role.cell().cloned();
        let connection = self.connection(peer);
        connection.stage = Stage::Inquiring { tenant, hello, had_home: home.is_some() };
        self.send(now, peer, Frame::Inquire(home));
        Ok(())
    }

    /// Gives a worker this home, unless it has one.
    fn take_home(&mut self, cell: &CellName) {
        if let Role::Worker(profile) = &mut self.hello.role
            && profile.cell.is_none()
        {
            Arc::make_mut(profile).cell = Some(cell.clone());
        }
    }

    pub(super) fn end_inquiry(
        &mut self,
        now: Time,
        peer: Peer,
        had_home: bool,
        entries: Vec<DirectoryEntry>,
    ) {
        if let Some(first) = entries.first() {
            self.take_home(&first.cell);
        }
        // Another scheduler may have given it another home meanwhile.
        let is_of_home =
            had_home || entries.first().map(|first| &first.cell) == self.hello.role.cell();
        // One that it follows may know more, and would not say so again.
        if is_of_home && !self.is_following() {
            self.hear_directory(now, peer, true, entries);
            self.choose_cells(now);
        }
    }

    pub(super) fn greet_if_served(
        &mut self,
        now: Time,
        peer: Peer,
        tenant: Tenant,
        hello: Rc<Hello>,
    ) -> Result<(), String> {
        if !hello.role.cell().is_some_and(|cell| self.serves(cell)) {
            return Err(HUNG_UP.into());
        }
        self.connection(peer).is_followed = true;
        self.greet(now, peer, tenant, hello)
    }

    /// Brings a peer up.
    fn greet(
        &mut self,
        now: Time,
        peer: Peer,
        tenant: Tenant,
        hello: Rc<Hello>,
    ) -> Result<(), String> {
        let PeerConnection { side, remote, round_trip, briefing, .. } = *self.connection(peer);
        let identity = PeerIdentity::of(side, &tenant, &hello);
        match side {
            Side::Dialled => self.greet_listener(now, peer, identity)?,
            Side::Accepted => self.greet_dialler(now, peer, identity, &hello.role, &tenant)?,
        }
        let direction = Direction::between(&hello.role, &self.hello.role);
        let connection = self.connection(peer);
        connection.inbox.decoder.set_direction(direction);
        connection.stage = Stage::Up(tenant.clone(), Rc::clone(&hello));
        self.up.insert(identity, peer);
        self.detector.welcome(now, hello.id);
        self.check_by(now + Span::millis(1));

        if let Role::Scheduler { address, cell, .. } = &hello.role {
            self.learn(now, dialable(address, remote.ip()), cell, hello.id);
            self.meet_scheduler(now, peer, &hello.role);
            if let Role::Worker(worker) = &self.hello.role
                && let Some(home) = worker.cell.as_ref().filter(|&home| home != cell)
            {
                tracing::warn!(
                    "cell {home} has no scheduler that answers, so this worker serves {cell}"
                );
            }
        } else if briefing != Briefing::Nothing {
            self.review_excerpts(now);
        }
        self.gossip.stir(now);
        if side == Side::Accepted {
            self.announce_to(now, peer, self.announcement());
            if self.keep_alive() > self.announced_keep_alive {
                self.membership_changed(now);
            }
        }
        let up = Input::Up(peer, PeerInfo { hello, tenant, round_trip });
        self.tell(now, up).map_err(|violation| violation.to_string())
    }

    fn greet_listener(
        &mut self,
        now: Time,
        peer: Peer,
        identity: PeerIdentity,
    ) -> Result<(), String> {
        let remote = self.connection(peer).remote;
        if self.up.contains_key(&identity) || identity.id == self.hello.id {
            self.addresses.alias(remote, identity.id);
            return Err("already connected".into());
        }
        self.addresses.connected(now, remote, identity.id, peer);
        self.send_hello(now, peer);
        tracing::info!("connected to the scheduler at {remote}");
        Ok(())
    }

    fn greet_dialler(
        &mut self,
        now: Time,
        peer: Peer,
        identity: PeerIdentity,
        role: &Role,
        tenant: &Tenant,
    ) -> Result<(), String> {
        let is_cellmate = role.is_scheduler() && role.cell() == self.hello.role.cell();
        if is_cellmate && self.cellmates(Side::Accepted).count() >= limits::SCHEDULERS {
            return Err("the cell has its limit of schedulers".into());
        }
        if let Some(&earlier) = self.up.get(&identity) {
            self.close(now, earlier, "it has connected again".into());
        }
        let remote = self.connection(peer).remote;
        match role {
            Role::Worker(profile) => {
                let Profile { name, slots, .. } = &**profile;
                let key = tenant.describe_key();
                tracing::info!("worker {name:?} joined from {remote} with {slots} slots and {key}");
            }
            Role::Client(client) => {
                let ClientProfile { name, user, host, .. } = &**client;
                let (id, key) = (identity.id.short(), tenant.describe_key());
                let who = format!("{user}@{host}");
                tracing::info!("client {id} {name:?} of {who:?} joined from {remote} with {key}");
            }
            Role::Scheduler { .. } => {}
        }
        Ok(())
    }

    /// Takes the transport's word that a peer has another key now, or that its key is refused.
    pub(super) fn change_key(&mut self, now: Time, peer: Peer, change: KeyChange) {
        let stage = &mut self.connection(peer).stage;
        if let KeyChange::Replaced(key) = change
            && let Stage::AwaitingVersion(tenant)
            | Stage::AwaitingHello(tenant)
            | Stage::Inquiring { tenant, .. }
            | Stage::Up(tenant, _) = stage
        {
            tenant.key = Some(key);
        }
        if let Stage::Up(tenant, hello) = stage {
            if let KeyChange::Replaced(_) = change {
                let node = match &hello.role {
                    Role::Worker(profile) => format!("worker {:?}", profile.name),
                    _ => format!("client {}", hello.id.short()),
                };
                tracing::info!("{node} now has {}", tenant.describe_key());
            }
            self.notify(now, Input::Key(peer, change.clone()));
        }
        if let KeyChange::Refused(cause) = change {
            self.close(now, peer, cause);
        }
    }

    fn send_hello(&mut self, now: Time, peer: Peer) {
        self.send(now, peer, Frame::Hello(Box::new(self.hello.clone())));
    }
}

/// Checks that a peer with this tenant's key may be what it says it is.
fn check_role(role: &Role, tenant: &Tenant, side: Side) -> Result<(), String> {
    let purpose = match role {
        Role::Scheduler { .. } => Purpose::Manage,
        Role::Worker(_) => Purpose::Work,
        Role::Client(_) => Purpose::Submit,
    };
    tenant.check_purpose(purpose).map_err(|kind| format!("the key is {kind}"))?;
    match role {
        Role::Worker(_) | Role::Client(_) if side == Side::Dialled => {
            Err("it is not a scheduler".into())
        }
        Role::Scheduler { address, .. } if address.len() > limits::NAME => {
            Err("the address is too long".into())
        }
        Role::Scheduler { .. } => Ok(()),
        Role::Worker(profile) => profile.check(),
        Role::Client(client) => client.check(),
    }
}
