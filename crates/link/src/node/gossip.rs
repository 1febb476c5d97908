//! Keeping directories up to date.
//!
//! Schedulers pass all that is new to every scheduler that they are connected to. A client follows
//! one scheduler's whole directory, and a worker an excerpt. A fleet of one cell has no directory,
//! and sends none of this.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{NodeId, Span, Time, earliest};
use spadger_machine::{Input, Machine, Peer, Ring, Violation};
use spadger_wire::codec::Frame;
use spadger_wire::{CellName, CellSummary, DirectoryEntry, Member, Role, limits};

use super::members::{dialable, for_others};
use super::{Node, Side, Stage};
use crate::directory::{Directory, Record, Revision};

/// How long a scheduler gathers news before it passes that on: most news, and mere figures.
const SPREAD_WITHIN: Span = Span::millis(20);
const SPREAD_FIGURES_WITHIN: Span = Span::millis(500);
/// How long after something has happened to its machine a scheduler looks at its own summary.
const SUMMARIZE_AFTER: Span = Span::millis(100);
/// How long a scheduler may be out of reach before it is taken off the directory: by one of its own
/// cell, and by one of another. Clients wait for a cell that is listed, so the second outlasts outages.
const MISS_CELLMATE_FOR: Span = Span::secs(5);
const MISS_STRANGER_FOR: Span = Span::secs(60);
/// How long the workers that were sent to a cell count, if its summary does not show them.
const EXPECT_FOR: Span = Span::secs(10);

/// What a scheduler has yet to do for its directory.
#[derive(Debug, Default)]
pub(super) struct Gossip {
    news: BTreeSet<(CellName, NodeId)>,
    /// Whether the news is more than figures.
    is_urgent: bool,
    spread_at: Option<Time>,
    /// Whether its summary is known to be as it was last looked at.
    is_summarized: bool,
    summarize_at: Option<Time>,
    /// When each scheduler that it cannot reach is given up on.
    missed: BTreeMap<NodeId, Time>,
    /// The workers that each cell will have, with those that were sent there, and until when that holds.
    expected: BTreeMap<CellName, (u32, Time)>,
}

/// How much of the directory the far end of a connection has been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Briefing {
    Nothing,
    /// An excerpt, whose ids have this sum.
    Excerpt(u64),
    Whole,
}

impl Gossip {
    pub(super) fn deadline(&self) -> Option<Time> {
        earliest(earliest(self.spread_at, self.summarize_at), self.missed.values().min().copied())
    }

    /// Notes that the machine's summary may have changed.
    #[inline]
    pub(super) fn stir(&mut self, now: Time) {
        if std::mem::take(&mut self.is_summarized) {
            self.summarize_at = earliest(self.summarize_at, Some(now + SUMMARIZE_AFTER));
        }
    }

    fn spread_by(&mut self, at: Time) {
        self.spread_at = earliest(self.spread_at, Some(at));
    }
}

impl<M: Machine> Node<M> {
    /// Whether it is a scheduler that has heard of another cell.
    pub(super) fn has_other_cells(&self) -> bool {
        matches!(self.hello.role, Role::Scheduler { has_other_cells: true, .. })
    }

    /// Has a scheduler begin its directory if need be, and share that with one that has just come up.
    pub(super) fn greet_scheduler(&mut self, now: Time, peer: Peer, other: &Role) {
        let Role::Scheduler { cell, has_other_cells, .. } = other else { return };
        if *has_other_cells || self.hello.role.cell() != Some(cell) {
            self.begin_directory(now);
        }
        if self.has_other_cells() {
            self.send_directory(now, peer);
        }
    }

    fn begin_directory(&mut self, now: Time) {
        if let Role::Scheduler { has_other_cells: has_begun @ false, .. } = &mut self.hello.role {
            *has_begun = true;
            self.summarize(now);
            self.membership_changed(now);
        }
    }

    /// Has a worker or a client ask one scheduler for the directory, if there is one and none that
    /// answers has been asked.
    pub(super) fn follow_directory(&mut self, now: Time) {
        let connections =
            self.peers(Side::Dialled).map(|peer| (peer, &self.connections[peer.0 as usize]));
        let sources = connections.filter(|(_, it)| it.has_other_cells && !it.is_silent);
        let best = sources.max_by_key(|(_, it)| (it.is_followed, !it.is_spare));
        if let Some((peer, _)) =
            best.filter(|(_, it)| !it.is_followed && !self.hello.role.is_scheduler())
        {
            self.connection(peer).is_followed = true;
            self.send(now, peer, Frame::Inquire(self.hello.role.cell().cloned()));
        }
    }

    /// Whether a scheduler that answers keeps this node's directory up to date.
    pub(super) fn is_following(&self) -> bool {
        let mut connections =
            self.peers(Side::Dialled).map(|peer| &self.connections[peer.0 as usize]);
        connections.any(|it| it.is_followed && !it.is_silent)
    }

    pub(super) fn answer_inquiry(
        &mut self,
        now: Time,
        peer: Peer,
        home: Option<CellName>,
    ) -> Result<(), String> {
        let connection = &self.connections[peer.0 as usize];
        if connection.side == Side::Dialled || connection.briefing != Briefing::Nothing {
            return Err(Violation::UNEXPECTED.to_string());
        }
        if connection.hello().is_some_and(|hello| hello.role.is_client()) {
            self.send_directory(now, peer);
            return Ok(());
        }
        let mut entries = match home.or_else(|| self.assign_home(now)) {
            Some(home) => self.directory.excerpt(&home),
            None => Vec::new(),
        };
        if entries.is_empty() {
            entries.extend(self.own_entry(0, CellSummary::default()));
        }
        self.send_excerpt(now, peer, entries);
        Ok(())
    }

    /// The cell that has the fewest workers.
    fn assign_home(&mut self, now: Time) -> Option<CellName> {
        let expected = &mut self.gossip.expected;
        expected.retain(|_, &mut (_, until)| now < until);
        let sizes = self.directory.listed_cells().map(|cell| {
            let expected = expected.get(&cell.name).map_or(0, |&(workers, _)| workers);
            (cell.summary.workers.max(expected), cell.name)
        });
        let (workers, home) = sizes.min()?;
        expected.insert(home.clone(), (workers.saturating_add(1), now + EXPECT_FOR));
        Some(home)
    }

    pub(super) fn hear_directory(
        &mut self,
        now: Time,
        from: Peer,
        is_fresh: bool,
        entries: Vec<DirectoryEntry>,
    ) {
        let (seen_at, is_scheduler) =
            (self.connection(from).remote.ip(), self.hello.role.is_scheduler());
        if is_scheduler {
            self.begin_directory(now);
        } else if is_fresh {
            self.directory = Directory::default();
        }
        for mut entry in entries {
            if is_scheduler && entry.member.id == self.hello.id {
                if entry.is_gone {
                    let summary = self.machine.summary();
                    self.publish(now, summary);
                    self.gossip.is_urgent = true;
                    self.gossip.spread_by(now + SPREAD_WITHIN);
                }
                continue;
            }
            let address = dialable(&entry.member.address, seen_at);
            entry.member.address = for_others(&entry.member.address, seen_at);
            self.revise(now, Record { entry, address, revised: now });
        }
        if self.hello.role.is_client() {
            self.notify(now, Input::Cells(self.directory.listed_cells().collect()));
        } else if self.choice.is_stale {
            self.describe_ring(now);
        }
    }

    fn describe_ring(&mut self, now: Time) {
        if let Role::Scheduler { cell, has_other_cells: true, .. } = &self.hello.role {
            let cells = self.directory.ring_after(cell).chain([cell]).cloned().collect();
            self.notify(
                now,
                Input::Ring(Ring { id: self.hello.id, cell: cell.clone(), cells }.into()),
            );
        }
    }

    fn revise(&mut self, now: Time, record: Record) {
        let key = (record.entry.cell.clone(), record.entry.member.id);
        let Some(revision) = self.directory.merge(record) else { return };
        if revision == Revision::Membership {
            self.choice.is_stale = true;
        }
        if self.hello.role.is_scheduler() {
            self.gossip.news.insert(key);
            let is_urgent = revision != Revision::Figures;
            self.gossip.is_urgent |= is_urgent;
            self.gossip
                .spread_by(now + if is_urgent { SPREAD_WITHIN } else { SPREAD_FIGURES_WITHIN });
        }
    }

    /// Has a scheduler take another off the directory.
    pub(super) fn strike_off(&mut self, now: Time, cell: &CellName, id: NodeId) {
        if let Some(Record { entry, address, .. }) = self.directory.get(cell, id) {
            let entry = DirectoryEntry { is_gone: true, ..entry.clone() };
            self.revise(now, Record { entry, address: address.clone(), revised: now });
        }
        self.directory.drop_long_gone(now);
        self.describe_ring(now);
    }

    /// Has a scheduler give up on those of the cells that it dials which it has long not reached.
    pub(super) fn miss_schedulers(&mut self, now: Time, dialled: &BTreeSet<CellName>) {
        let Role::Scheduler { cell: own, .. } = &self.hello.role else { return };
        let (before, mut gone) = (std::mem::take(&mut self.gossip.missed), Vec::new());
        for cell in dialled {
            let patience = if cell == own { MISS_CELLMATE_FOR } else { MISS_STRANGER_FOR };
            for id in self.directory.members(cell).map(|record| record.entry.member.id) {
                if id == self.hello.id || self.is_connected_to(id) {
                    continue;
                }
                match before.get(&id) {
                    Some(&at) if at <= now => gone.push((cell, id)),
                    at => _ = self.gossip.missed.insert(id, at.copied().unwrap_or(now + patience)),
                }
            }
        }
        gone.into_iter().for_each(|(cell, id)| self.strike_off(now, cell, id));
    }

    pub(super) fn gossip(&mut self, now: Time) {
        if self.gossip.deadline().is_none_or(|due| now < due) {
            return;
        }
        self.choice.is_stale |= self.gossip.missed.values().any(|&at| at <= now);
        if self.gossip.summarize_at.take_if(|at| *at <= now).is_some() {
            self.summarize(now);
        }
        if self.gossip.spread_at.take_if(|at| *at <= now).is_some() {
            self.spread(now);
        }
    }

    /// Revises a scheduler's own entry: at once if its workers can do other things, and otherwise
    /// when its figures are due.
    fn summarize(&mut self, now: Time) {
        self.gossip.is_summarized = true;
        let summary = self.machine.summary();
        if let Some(Record { entry, revised, .. }) = self.own_record() {
            let due = *revised + CellSummary::revised_every(self.directory.cell_count());
            if summary == entry.summary {
                return;
            } else if summary.abilities == entry.summary.abilities && now < due {
                self.gossip.summarize_at = Some(due);
                return;
            }
        }
        self.publish(now, summary);
    }

    fn publish(&mut self, now: Time, summary: CellSummary) {
        let version = self.own_record().map_or(0, |record| record.entry.version + 1);
        if let Some(entry) = self.own_entry(version, summary) {
            self.revise(now, Record { address: entry.member.address.clone(), entry, revised: now });
        }
    }

    fn own_record(&self) -> Option<&Record> {
        self.directory.get(self.hello.role.cell()?, self.hello.id)
    }

    fn own_entry(&self, version: u64, summary: CellSummary) -> Option<DirectoryEntry> {
        let Role::Scheduler { address, cell, .. } = &self.hello.role else { return None };
        let member = Member { id: self.hello.id, address: address.clone() };
        Some(DirectoryEntry { member, cell: cell.clone(), version, is_gone: false, summary })
    }

    /// Passes the news on to every peer that it concerns. Figures change all the time, so they go
    /// only one way round the ring, and to one scheduler of each other cell.
    fn spread(&mut self, now: Time) {
        let keys = std::mem::take(&mut self.gossip.news);
        let records = keys.iter().filter_map(|(cell, id)| self.directory.get(cell, *id));
        let news: Vec<_> = records.map(|record| record.entry.clone()).collect();
        let is_urgent = std::mem::take(&mut self.gossip.is_urgent);
        let (mut excerpts, mut told_cells) = (BTreeMap::new(), BTreeSet::new());
        for peer in self.up.values().copied().collect::<Vec<_>>() {
            let connection = &self.connections[peer.0 as usize];
            let Stage::Up(_, hello) = &connection.stage else { continue };
            match (connection.briefing, &hello.role) {
                (Briefing::Whole, Role::Scheduler { cell, .. }) if !is_urgent => {
                    let is_onward = connection.side == Side::Dialled && !connection.is_silent;
                    if is_onward
                        && (self.hello.role.cell() == Some(cell) || told_cells.insert(cell.clone()))
                    {
                        self.send_entries(now, peer, false, &news);
                    }
                }
                (Briefing::Whole, _) => self.send_entries(now, peer, false, &news),
                (_, Role::Scheduler { .. }) => self.send_directory(now, peer),
                (Briefing::Excerpt(had), role) => {
                    let Some(home) = role.cell() else { continue };
                    let excerpt: &Vec<_> = excerpts
                        .entry(home.clone())
                        .or_insert_with(|| self.directory.excerpt(home));
                    if sum_of_ids(excerpt) != had {
                        self.send_excerpt(now, peer, excerpt.clone());
                    }
                }
                (Briefing::Nothing, _) => {}
            }
        }
    }

    /// Brings the excerpt up to date that a worker was given before it came up.
    pub(super) fn review_excerpts(&mut self, now: Time) {
        if self.has_other_cells() {
            self.gossip.spread_by(now + SPREAD_WITHIN);
        }
    }

    fn send_directory(&mut self, now: Time, peer: Peer) {
        self.connection(peer).briefing = Briefing::Whole;
        let entries: Vec<_> = self.directory.entries().cloned().collect();
        self.send_entries(now, peer, true, &entries);
    }

    fn send_excerpt(&mut self, now: Time, peer: Peer, entries: Vec<DirectoryEntry>) {
        self.connection(peer).briefing = Briefing::Excerpt(sum_of_ids(&entries));
        self.send(now, peer, Frame::Directory { is_fresh: true, entries });
    }

    fn send_entries(&mut self, now: Time, peer: Peer, is_whole: bool, entries: &[DirectoryEntry]) {
        for (index, page) in entries.chunks(limits::DIRECTORY_PAGE).enumerate() {
            let is_fresh = is_whole && index == 0;
            self.send(now, peer, Frame::Directory { is_fresh, entries: page.to_vec() });
        }
    }
}

/// Ids are random, so equal sums mean equal sets.
fn sum_of_ids(entries: &[DirectoryEntry]) -> u64 {
    entries.iter().fold(0, |sum, entry| sum.wrapping_add(entry.member.id.0))
}
