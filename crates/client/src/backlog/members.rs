//! Turning [gangs](crate::gangs) into members, and members' outcomes into their gangs'.

use std::rc::Rc;

use rand::RngExt;
use spadger_core::{Attachment, Span, Time};
use spadger_wire::{Class, HoldNote, Order, Outcome, Policy, Runner, Seniority, Status, task_io};

use super::{Backlog, NOWHERE};
use crate::cancels::TagRanges;
use crate::gangs::{Fate, Hold, Member, Muster, member_tag, split_tag};
use crate::suspects::Site;
use crate::table::Pending;
use crate::{Source, Spec, Terms};

/// A gang that has given way pauses for up to its age, within these bounds. By the longest, the
/// senior one has a reservation at every worker.
const SHORTEST_PAUSE: Span = Span::millis(10);
const LONGEST_PAUSE: Span = Span::secs(1);
/// How long after its latest hold a gang challenges.
const CHALLENGE_AFTER: Span = Span::millis(20);

impl<S: Source> Backlog<S> {
    /// Has a gang wait for its muster. It keeps any seniority that it has.
    pub(super) fn enlist(&mut self, now: Time, mut task: Pending) {
        let mut gang = task.terms.class.gang().expect("only a gang is enlisted");
        if gang.seniority == Seniority::default() {
            gang.seniority = Seniority { born: self.gangs.date(now), lot: self.rng.random() };
            let class = task.terms.class.with_needs(|needs| needs.gang = Some(gang));
            task = task.with_class(class);
        }
        let seniority = |task: &Pending| task.terms.class.gang().map(|gang| gang.seniority.born);
        let place = self.gangs.queue.partition_point(|other| seniority(other) <= seniority(&task));
        self.gangs.queue.insert(place, task);
    }

    /// Sends out a gang's members, unless the workers `could_run` it only if there were more.
    ///
    /// If it `is_capped`, they take up room under its quota that a junior gang may be waiting for, with
    /// holds. So it challenges before it has any hold.
    pub(crate) fn muster(&mut self, now: Time, task: Pending, could_run: bool, is_capped: bool) {
        if !could_run {
            return self.defer(now, task);
        }
        let (terms, size) =
            (member_terms(&task.terms), task.terms.class.gang().map_or(0, |it| it.size));
        let number = self.gangs.open(task, None);
        self.gangs.gathering.insert(number);
        (0..size).for_each(|_| self.add_member(number, &terms));
        if is_capped {
            self.challenge_soon(now, number);
        }
    }

    fn challenge_soon(&mut self, now: Time, number: u64) {
        self.gangs.musters.get_mut(&number).expect("it is open").interval = CHALLENGE_AFTER;
        self.gangs.look_at(number, Some(now + CHALLENGE_AFTER));
    }

    fn add_member(&mut self, number: u64, terms: &Rc<Terms>) {
        let Muster { task, roll, .. } = self.gangs.musters.get_mut(&number).expect("it is open");
        let spec = Spec { tag: member_tag(number, roll.next_place), ..task.spec.clone() };
        roll.members.insert(roll.next_place, Member::default());
        roll.next_place += 1;
        self.ready.push_back(Pending { retries: task.retries, ..Pending::new(spec, terms) });
    }

    /// Takes a member's note, or part of its output.
    pub(crate) fn hear_member(
        &mut self,
        now: Time,
        tag: u64,
        attachment: Attachment,
        outcome: Outcome,
        site: Option<Site<'_>>,
    ) {
        let (number, place) = split_tag(tag);
        if outcome.status == Status::Running {
            return self.pass_on(tag, outcome);
        }
        let Some(muster) = self.gangs.musters.get_mut(&number) else { return };
        let Some(member) = muster.roll.members.get_mut(&place) else { return };
        let is_gathering = self.gangs.gathering.contains(&number) && !member.is_spare;
        match (task_io::decode(&outcome.output), site) {
            (Some(HoldNote::Started), _) => member.has_started = true,
            (Some(HoldNote::Ready { port }), Some(Site { id: worker, profile, .. }))
                if is_gathering =>
            {
                let (name, host) = (profile.name.clone(), profile.host.clone());
                if member.hold.is_none() {
                    self.take_hold(
                        now,
                        tag,
                        Hold { worker, name, host, port, attachment, id: outcome.id },
                    );
                }
            }
            _ if is_gathering => self.gangs.stop(number, Fate::Regather),
            _ => {}
        }
    }

    fn take_hold(&mut self, now: Time, tag: u64, hold: Hold) {
        let (number, place) = split_tag(tag);
        let muster = self.gangs.musters.get_mut(&number).expect("it is open");
        let gang = muster.gang();
        let is_spare = gang.is_spread && muster.holds().any(|other| other.name == hold.name);
        let member = muster.roll.members.get_mut(&place).expect("it has not ended");
        if is_spare {
            member.is_spare = true;
            self.gangs.unwanted.push(tag);
            let taken = muster.holds().map(|hold| hold.name.clone()).collect();
            let class = muster.task.terms.class.avoiding(taken);
            let terms = member_terms(&Terms { class, ..*muster.task.terms });
            return self.add_member(number, &terms);
        }
        member.hold = Some(hold);
        muster.held_at.push(now);
        if muster.held_at.len() == gang.size as usize {
            self.gangs.look_at(number, Some(now));
        } else {
            self.challenge_soon(now, number);
        }
    }

    fn pass_on(&mut self, tag: u64, outcome: Outcome) {
        let (number, place) = split_tag(tag);
        let Some(Muster { task, roll, .. }) = self.gangs.musters.get_mut(&number) else { return };
        let Some(member) = roll.members.get_mut(&place) else { return };
        let part = if *task.terms.class.runner() == Runner::Command {
            roll.transcript.pass_on(&mut member.output, &outcome)
        } else {
            (member.rank == 0 && outcome.status == Status::Running).then_some(outcome.output)
        };
        part.into_iter().for_each(|part| self.source.output(task.spec.tag, part));
    }

    /// Takes the end of a member, which may be that of its muster.
    #[inline(never)]
    pub(crate) fn end_member(
        &mut self,
        now: Time,
        tag: u64,
        outcome: Outcome,
        site: Option<Site<'_>>,
    ) {
        let (number, place) = split_tag(tag);
        self.pass_on(tag, outcome.clone());
        let Some(Muster { task, roll, .. }) = self.gangs.musters.get_mut(&number) else { return };
        let Some(member) = roll.members.remove(&place) else { return };
        let (class, has_run) = (&task.terms.class, roll.meeting.is_some());
        roll.transcript.note_time(outcome.ran);
        let ends_as = |status| Some(Fate::End(status, site.map(|site| site.id)));
        let fate = match outcome.status {
            _ if member.is_spare || roll.fate.is_some() => None,
            Status::Lost | Status::Preempted | Status::Cancelled if !has_run => {
                Some(Fate::Regather)
            }
            status if !has_run => ends_as(status),
            Status::Succeeded => None,
            Status::Preempted if class.attempt.preemptible => ends_as(Status::Preempted),
            // The others have started, so it cannot be placed again for nothing.
            Status::Unstarted => ends_as(Status::Failed),
            Status::Preempted | Status::Unplaced => ends_as(Status::Lost),
            status => ends_as(status),
        };
        let is_first = member.rank == 0 && !member.is_spare && has_run && roll.fate.is_none();
        if fate.is_some() || is_first {
            roll.transcript.end_as(&member, &outcome, *class.runner() == Runner::Command, has_run);
        }
        let is_last = roll.members.is_empty();
        fate.into_iter().for_each(|fate| self.gangs.stop(number, fate));
        if is_last {
            self.end_muster(now, number, site);
        }
    }

    /// `site` is where its last member has ended.
    pub(crate) fn end_muster(&mut self, now: Time, number: u64, site: Option<Site<'_>>) {
        let muster = self.gangs.close(number);
        if muster.roll.meeting.is_none() {
            self.source.held(now, muster.idle_time(now) * muster.task.terms.class.slots().into());
        }
        let Muster { task, roll, .. } = muster;
        let (status, worker) = match roll.fate {
            Some(Fate::Regather) if task.cancelled => (Status::Cancelled, None),
            Some(Fate::Regather) => {
                let longest =
                    self.gangs.age_of(now, &task.terms.class).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                let at = now + Span(self.rng.random_range(longest.0 / 2..=longest.0));
                self.delayed.insert((at, task.spec.tag), task);
                return;
            }
            Some(Fate::End(status, worker)) => (status, worker),
            None => (Status::Succeeded, site.map(|site| site.id)),
        };
        let site = site
            .zip(worker)
            .and_then(|(site, id)| Some(Site { id, profile: site.roster.get(id)?, ..site }));
        self.conclude(now, task, roll.transcript.finish(Outcome::bare(NOWHERE, status)), site);
    }

    /// Cancels the gangs that have these tags.
    pub(super) fn cancel_gangs(&mut self, now: Time, tags: &TagRanges) {
        let mut queue = Vec::from(std::mem::take(&mut self.gangs.queue));
        let unsent: Vec<_> = queue.extract_if(.., |task| tags.contains(task.spec.tag)).collect();
        self.gangs.queue = queue.into();
        unsent.into_iter().for_each(|task| self.give_up(now, task, Status::Cancelled));

        let mut numbers = Vec::new();
        for (&number, muster) in &mut self.gangs.musters {
            if tags.contains(muster.task.spec.tag) {
                muster.task.cancelled = true;
                numbers.push(number);
            }
        }
        numbers.into_iter().for_each(|it| self.gangs.stop(it, Fate::End(Status::Cancelled, None)));
    }
}

/// The terms of a gang's members. The oldest gang of a pool goes first, and none waits at a worker.
pub(crate) fn member_terms(gang: &Terms) -> Rc<Terms> {
    let mut class: Class = gang.class.clone();
    (class.placement.policy, class.placement.order) = (Policy::Adaptive, Order::Oldest);
    class.attempt.prefetch = false;
    Rc::new(Terms { class, ..*gang })
}
