//! Dividing tenants' quotas among cells.
//!
//! The cells stand in line, and each is lent all that it wants of what those before it leave. So a
//! wide task or a gang always gets its room in one piece. The first goes to the back once it has had a
//! turn. Nothing is lent twice: a cell gets its part only as the others say that they have let it go.
//!
//! A gang's members may be in several cells, and those that are held keep their part of the quota until
//! the rest come. So a cell where such a gang waits is lent that gang's room ahead of the line, the
//! most senior gang's first.
//!
//! A lender stores nothing. When it first hears of a tenant, another may have been lending until then.
//! So for a while it *learns*, and lets each cell keep only what that has.

use std::collections::{BTreeMap, VecDeque};

use spadger_core::{Span, TenantId, Time};
use spadger_wire::{Amounts, LoanRequest, Standing};

/// It covers the time in which stewards notice that a lender has died, and reach the next.
const LEARN_FOR: Span = Span::secs(1);
/// Each change of turn idles the quota for a few round trips.
const TURN: Span = Span::secs(1);
/// A cell that has not asked for this long wants nothing, and its steward may have been replaced.
const QUIET_AFTER: Span = Span::secs(2);
/// By this time its tasks have been given up on, or give way to any other work.
const FORGET_AFTER: Span = Span::secs(60);

#[derive(Debug, Default)]
pub(super) struct Lender(BTreeMap<TenantId, Account>);

#[derive(Debug, Default)]
struct Account {
    learns_until: Time,
    line: VecDeque<Borrower>,
    /// It is set once the first in line has been able to start a task.
    turn_ends: Option<Time>,
}

#[derive(Debug)]
struct Borrower {
    /// Its latest, which `holds` the answer to that too.
    request: LoanRequest,
    asked_at: Time,
}

impl Lender {
    /// The most that the tenant may hold in the asker's cell, from now on.
    pub(super) fn lend(&mut self, now: Time, request: &LoanRequest) -> Amounts {
        if !self.0.contains_key(&request.tenant) {
            let is_recent = |borrower: &Borrower| now - borrower.asked_at < FORGET_AFTER;
            self.0.retain(|_, account| account.line.iter().any(is_recent));
        }
        let Account { learns_until, line, turn_ends } = self.0.entry(request.tenant).or_default();
        let is_quiet = |borrower: &Borrower| now - borrower.asked_at >= QUIET_AFTER;
        if line.iter().all(is_quiet) {
            *learns_until = now + LEARN_FOR;
        }
        line.retain(|borrower| now - borrower.asked_at < FORGET_AFTER);
        if line.front().is_some_and(is_quiet) || turn_ends.is_some_and(|at| at <= now) {
            line.rotate_left(line.len().min(1));
            *turn_ends = None;
        }
        let asker = Borrower { request: request.clone(), asked_at: now };
        let place = line.iter().position(|other| other.request.cell == request.cell);
        match place {
            Some(at) if line[at].request.ballot > request.ballot && !is_quiet(&line[at]) => {
                return Amounts::default();
            }
            Some(at) => line[at] = asker,
            None => line.push_back(asker),
        }
        let place = place.unwrap_or(line.len() - 1);

        // What the other cells keep from this one: from its share, and from the room for its gang.
        let (mut from_share, mut from_gang) = (Amounts::default(), Amounts::default());
        for (at, other) in line.iter().enumerate().filter(|&(at, _)| at != place) {
            let LoanRequest { holds, wants, gathering, .. } = &other.request;
            let is_senior = |its: &Standing| {
                request.gathering.as_ref().is_none_or(|(own, _)| (its, at) < (own, place))
            };
            let least = match gathering {
                Some((standing, room)) if is_senior(standing) && !is_quiet(other) => {
                    holds.max(room)
                }
                _ => holds.clone(),
            };
            from_share +=
                &if at < place && !is_quiet(other) { least.max(wants) } else { least.clone() };
            from_gang += &least;
        }
        let share = request.quota.less(&from_share).clamp(&request.wants);
        let loan = if now < *learns_until {
            request.quota.clamp(&request.keeps)
        } else if let Some((_, room)) = &request.gathering {
            share.max(&request.quota.less(&from_gang).clamp(room))
        } else {
            share
        };
        let is_enough = |next: &Amounts, loan: &Amounts| loan.max(next) == *loan;
        line[place].request.holds = request.holds.max(&loan);
        if is_enough(&line[0].request.next, &line[0].request.holds) {
            turn_ends.get_or_insert(now + TURN);
        }
        loan
    }
}
