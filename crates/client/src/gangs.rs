//! The [gangs](spadger_wire::Gang) that a client has under way.
//!
//! To its source, a gang is one task with one outcome. Each attempt at it is a *muster* of members, which
//! are tasks with tags of their own. A muster *gathers* until all are held, and then *runs*. If it must end
//! early, it *stops*: the members are cancelled, and once all have ended, it meets its [`Fate`].
//!
//! Two gangs could each hold what the other lacks. So one that has waited *challenges* the workers, and a
//! junior one that is in its way stops, and begins again a moment later. So does any whose holds have
//! stood for too long. Nothing has started then, so that costs no retry.

mod output;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use spadger_core::{Attachment, NodeId, Span, TaskId, Time};
use spadger_wire::{CellName, Class, Gang, Go, Status};

pub(crate) use self::output::{MemberOutput, Transcript};
use crate::table::Pending;

/// A member's tag has this bit, which no source uses, and then its muster's number above its own.
const MEMBER: u64 = 1 << 63;
const PLACE_BITS: u32 = 20;

#[derive(Debug, Default)]
pub(crate) struct Gangs {
    /// Those that have yet to be mustered, the oldest first.
    pub(crate) queue: VecDeque<Pending>,
    /// By their numbers.
    pub(crate) musters: BTreeMap<u64, Muster>,
    last_number: u64,
    /// The musters that are gathering.
    pub(crate) gathering: BTreeSet<u64>,
    timers: BTreeSet<(Time, u64)>,
    /// The members that are to be cancelled.
    pub(crate) unwanted: Vec<u64>,
    /// How long after 1970 the client's clock began.
    pub(crate) calendar: Span,
}

#[derive(Debug)]
pub(crate) struct Muster {
    pub(crate) task: Pending,
    pub(crate) roll: Roll,
    /// When it got each hold that it has.
    pub(crate) held_at: Vec<Time>,
    /// How long until it next repeats its challenge, or its `Go`.
    pub(crate) interval: Span,
    /// How many more of its members each cell could hold, as far as that has been worked out.
    pub(crate) room: BTreeMap<CellName, u32>,
    look_at: Option<Time>,
}

/// How far a muster has got. A keeper's store holds this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roll {
    /// Those that have yet to end, by their places.
    pub(crate) members: BTreeMap<u32, Member>,
    pub(crate) next_place: u32,
    /// Set once it runs: every member's host by rank, and the first one's port.
    pub(crate) meeting: Option<(Vec<String>, u16)>,
    /// Set once it stops.
    pub(crate) fate: Option<Fate>,
    pub(crate) transcript: Transcript,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) hold: Option<Hold>,
    /// Whether it has been replaced, because another is at its worker.
    pub(crate) is_spare: bool,
    pub(crate) rank: u32,
    pub(crate) has_started: bool,
    pub(crate) output: MemberOutput,
}

/// Where a member is held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(crate) worker: NodeId,
    pub(crate) name: String,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) attachment: Attachment,
    pub(crate) id: TaskId,
}

/// What becomes of a gang whose muster has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Fate {
    /// It is mustered again.
    Regather,
    /// Its attempt ends so, because of its member at this worker, if any.
    End(Status, Option<NodeId>),
}

#[inline]
pub(crate) fn is_member(tag: u64) -> bool {
    tag & MEMBER != 0
}

pub(crate) fn member_tag(muster: u64, place: u32) -> u64 {
    MEMBER | muster << PLACE_BITS | u64::from(place)
}

/// The number of a member's muster, and its place there.
pub(crate) fn split_tag(tag: u64) -> (u64, u32) {
    ((tag & !MEMBER) >> PLACE_BITS, (tag % (1 << PLACE_BITS)) as u32)
}

impl Gangs {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.musters.is_empty()
    }

    /// Begins a muster with no members, or takes up one of an earlier life. Returns its number.
    pub(crate) fn open(&mut self, task: Pending, saved: Option<(u64, Roll)>) -> u64 {
        let (number, roll) = saved.unwrap_or((self.last_number + 1, Roll::default()));
        self.last_number = self.last_number.max(number);
        let muster = Muster {
            task,
            roll,
            held_at: Vec::new(),
            interval: Span::ZERO,
            room: BTreeMap::new(),
            look_at: None,
        };
        self.musters.insert(number, muster);
        number
    }

    /// Goes on with a muster of an earlier life. One that was gathering has lost its seniority, so it stops.
    pub(crate) fn resume(&mut self, now: Time, number: u64, is_gathering: bool) {
        let muster = self.musters.get_mut(&number).expect("the muster is open");
        muster.interval = Span::millis(100);
        match muster.roll.fate.take() {
            Some(fate) => self.stop(number, fate),
            None if is_gathering => self.stop(number, Fate::Regather),
            None => self.look_at(number, Some(now)),
        }
    }

    pub(crate) fn close(&mut self, number: u64) -> Muster {
        self.look_at(number, None);
        self.gathering.remove(&number);
        self.musters.remove(&number).expect("only an open muster is closed")
    }

    /// Cancels a muster's members, unless it has stopped already.
    pub(crate) fn stop(&mut self, number: u64, fate: Fate) {
        let roll = &mut self.musters.get_mut(&number).expect("the muster is open").roll;
        if roll.fate.is_none() {
            tracing::debug!(number, ?fate, "stopping a gang");
            roll.fate = Some(fate);
            self.unwanted.extend(roll.members.keys().map(|&place| member_tag(number, place)));
            self.gathering.remove(&number);
            self.look_at(number, None);
        }
    }

    /// Notes that so many members have gone to a cell, the first of which has this tag.
    pub(crate) fn note_sent(&mut self, tag: u64, cell: &CellName, count: u32) {
        let muster = self.musters.get_mut(&split_tag(tag).0);
        if let Some(room) = muster.and_then(|muster| muster.room.get_mut(cell)) {
            *room = room.saturating_sub(count);
        }
    }

    /// Sets when a muster is next [due](Gangs::next_due).
    pub(crate) fn look_at(&mut self, number: u64, at: Option<Time>) {
        let muster = self.musters.get_mut(&number).expect("the muster is open");
        if let Some(before) = std::mem::replace(&mut muster.look_at, at) {
            self.timers.remove(&(before, number));
        }
        self.timers.extend(at.map(|at| (at, number)));
    }

    pub(crate) fn next_due(&mut self, now: Time) -> Option<u64> {
        let &(_, number) = self.timers.first().filter(|&&(at, _)| at <= now)?;
        self.look_at(number, None);
        Some(number)
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        if self.unwanted.is_empty() {
            self.timers.first().map(|&(at, _)| at)
        } else {
            Some(Time::ZERO)
        }
    }

    /// How long the gang of this `class` has waited, over all its musters.
    pub(crate) fn age_of(&self, now: Time, class: &Class) -> Span {
        self.date(now) - class.gang().unwrap_or_default().seniority.born
    }

    pub(crate) fn date(&self, now: Time) -> Span {
        self.calendar + (now - Time::ZERO)
    }
}

impl Muster {
    pub(crate) fn gang(&self) -> Gang {
        self.task.terms.class.gang().expect("only a gang is mustered")
    }

    pub(crate) fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.roll.members.values().filter_map(|member| member.hold.as_ref())
    }

    /// How long its members have been held, all together.
    pub(crate) fn idle_time(&self, now: Time) -> Span {
        self.held_at.iter().fold(Span::ZERO, |sum, &at| sum + (now - at))
    }

    /// Gives the members their ranks, such that those of one host follow each other.
    pub(crate) fn rank_members(&mut self) {
        let held = self.roll.members.values_mut();
        let mut held: Vec<_> =
            held.filter_map(|it| Some((it.hold.as_ref()?, &mut it.rank))).collect();
        held.sort_by(|(a, _), (b, _)| (&a.host, &a.name).cmp(&(&b.host, &b.name)));
        (0..).zip(&mut held).for_each(|(rank, (_, own))| **own = rank);
        let hosts = held.iter().map(|(hold, _)| hold.host.clone()).collect();
        self.roll.meeting = Some((hosts, held[0].0.port));
    }

    /// The orders for the members that are not known to have started, each with its worker.
    pub(crate) fn orders(&self) -> Vec<(NodeId, Go)> {
        let Some((hosts, port)) = &self.roll.meeting else { return Vec::new() };
        let mut by_account = BTreeMap::<_, Vec<_>>::new();
        for member in self.roll.members.values().filter(|member| !member.has_started) {
            if let Some(Hold { worker, attachment, id, .. }) = member.hold {
                by_account.entry((worker, attachment)).or_default().push((id, member.rank));
            }
        }
        let order = |((worker, attachment), members)| {
            (worker, Go { attachment, members, hosts: hosts.clone(), port: *port })
        };
        by_account.into_iter().map(order).collect()
    }
}
