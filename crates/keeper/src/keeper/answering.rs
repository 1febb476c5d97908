//! Users' calls: who may see which job, what each call does, and how long its answer may wait.

use std::sync::Arc;

use spadger_core::{Span, Time};
use spadger_wire::{ClientProfile, KeeperCall, Tenant};

use super::Keeper;
use super::intake::Instalment;
use crate::calls::{self, Reply, Request, State, Summary};
use crate::job::Job;
use crate::records::Stopped;
use crate::store::Stored;
use crate::tag::Serial;
use crate::{CallId, JobId};

/// How long a call waits for news before it is answered anyway. It sets how often progress is shown.
const HELD_FOR: Span = Span::millis(250);

#[derive(Debug)]
pub(super) struct OpenCall {
    pub(super) id: CallId,
    tenant: Tenant,
    profile: Arc<ClientProfile>,
    /// `None` if it is malformed.
    request: Option<Request>,
    answer_by: Time,
}

impl Keeper {
    pub(super) fn take_call(
        &mut self,
        id: CallId,
        KeeperCall { tenant, profile, request, .. }: KeeperCall,
    ) {
        let (request, answer_by) = (calls::decode(&request), self.moment.now + HELD_FOR);
        self.open_calls.push(OpenCall { id, tenant, profile, request, answer_by });
    }

    /// Acts on the calls that change something.
    pub(super) fn carry_out_orders(&mut self) -> Stored {
        let mut calls = std::mem::take(&mut self.open_calls).into_iter();
        while let Some(call) = calls.next() {
            let reply = self.carry_out(&call);
            self.jobs.settle(self.moment.wall);
            match reply {
                Ok(Some(reply)) => self.answered.push((call, reply)),
                Ok(None) => self.open_calls.push(call),
                Err(error) => {
                    self.open_calls.extend([call].into_iter().chain(calls));
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Answers the other calls, unless they are to wait for news.
    pub(super) fn answer_questions(&mut self) {
        for call in std::mem::take(&mut self.open_calls) {
            let reply = self.look_up(&call).unwrap_or_else(|error| {
                tracing::error!("{}", self.store.explain(&error));
                Some(Reply::Failed(self.store.explain(&error)))
            });
            match reply {
                Some(reply) => self.answered.push((call, reply)),
                None => {
                    self.wake_by(call.answer_by.max(self.moment.now + Span::millis(1)));
                    self.open_calls.push(call);
                }
            }
        }
    }

    /// Answers every call of a turn that could not be stored, for this `cause`.
    pub(super) fn fail_calls(&mut self, cause: &str) {
        let answered = self.answered.drain(..).map(|(call, _)| call);
        for call in Vec::from_iter(answered.chain(self.open_calls.drain(..))) {
            let reply = match call.request {
                Some(Request::Store { .. } | Request::Retry { .. }) => Reply::Failed(cause.into()),
                _ => Reply::Again,
            };
            self.answered.push((call, reply));
        }
    }

    /// Whether this turn deletes a job, or cancels one so that it can be deleted.
    pub(super) fn is_making_room(&self) -> bool {
        let mut calls = self.open_calls.iter().chain(self.answered.iter().map(|(call, _)| call));
        self.has_deleted
            || !self.forgotten.is_empty()
            || calls
                .any(|call| matches!(call.request, Some(Request::Forget(_) | Request::Cancel(_))))
    }

    /// A job of `tenant`'s own or, for the fleet's key, anyone's.
    pub(super) fn find_visible(&self, tenant: &Tenant, id: JobId) -> Option<Serial> {
        self.jobs.find(id).filter(|&serial| is_visible(&self.jobs[serial], tenant))
    }

    fn carry_out(
        &mut self,
        OpenCall { tenant, profile, request, .. }: &OpenCall,
    ) -> Stored<Option<Reply>> {
        Ok(Some(match *request {
            None => Reply::Invalid("the call is malformed".into()),
            Some(Request::Store { job, nonce, number, ref pieces, ref end }) => {
                let instalment = Instalment { job, nonce, number, pieces, end: end.as_deref() };
                self.store_instalment(tenant, profile, instalment)?
            }
            Some(Request::Cancel(id)) => {
                let Some(serial) = self.find_visible(tenant, id) else {
                    return Ok(Some(unknown(id)));
                };
                if self.jobs[serial].state() != State::Succeeded {
                    let ClientProfile { user, host, .. } = &**profile;
                    let cause =
                        format!("it was cancelled by {user}@{host} with {}", tenant.describe_key());
                    self.jobs.stop(serial, Stopped::cancel(cause, true));
                }
                Reply::Done
            }
            Some(Request::Retry { job, nonce }) => {
                let Some(serial) = self.find_visible(tenant, job) else {
                    return Ok(Some(unknown(job)));
                };
                self.retry(tenant, serial, nonce)
            }
            Some(Request::Forget(id)) => match self.forget(tenant, id)? {
                Ok(()) => return Ok(None),
                Err(cause) => Reply::Failed(cause),
            },
            Some(_) => return Ok(None),
        }))
    }

    fn retry(&mut self, tenant: &Tenant, serial: Serial, nonce: u64) -> Reply {
        let job = &self.jobs[serial];
        if let Some((_, count)) = job.record.last_retry.filter(|&(last, _)| last == nonce) {
            return Reply::Retrying(count);
        }
        // The key that it was submitted with may have been revoked since.
        if job.outstanding == 0 && job.record.upload.tenant.id == tenant.id {
            if let Err(cause) = tenant.check_rights(&job.record.header.class) {
                return Reply::Failed(cause);
            }
            self.leave_account(serial);
            self.pages.remove(serial);
            self.jobs.change(serial).record.upload.tenant = tenant.clone();
        }
        match self.jobs.retry(serial) {
            Ok(count) => {
                self.jobs.change(serial).record.last_retry = Some((nonce, count));
                Reply::Retrying(count)
            }
            Err(cause) => Reply::Failed(cause),
        }
    }

    fn look_up(&mut self, call: &OpenCall) -> Stored<Option<Reply>> {
        let OpenCall { tenant, profile, request, answer_by, .. } = call;
        let is_due = *answer_by <= self.moment.now;
        let id = match *request {
            Some(Request::Find(ref text)) => {
                let found = self.find(tenant, &profile.user, text);
                return Ok(Some(Reply::Job(found.map(|serial| self.summary(serial).into()))));
            }
            Some(Request::List { from, all }) => {
                return Ok(Some(Reply::Jobs(self.list(tenant, from, all))));
            }
            Some(Request::Forget(id)) => return Ok((!self.is_deleting(id)).then_some(Reply::Done)),
            Some(Request::Await(id) | Request::Present(id) | Request::Attempts { job: id, .. }) => {
                id
            }
            Some(Request::Read(reading)) => reading.job,
            _ => unreachable!("orders have been carried out"),
        };
        let Some(serial) = self.find_visible(tenant, id) else { return Ok(Some(unknown(id))) };
        Ok(match request {
            Some(Request::Present(_)) => {
                Some(Reply::Presentation(self.store.definition(serial)?.presentation))
            }
            Some(Request::Attempts { tasks, .. }) => {
                let (log, next) = self.read_attempts(serial, tasks)?;
                Some(Reply::Attempts(log.into(), next))
            }
            Some(Request::Read(reading)) => {
                let (excerpts, next) = self.read(serial, reading)?;
                (is_due || !excerpts.is_empty() || next != Some(reading.from))
                    .then_some(Reply::Results(excerpts, next))
            }
            _ => {
                let has_ended = self.jobs[serial].state() != State::Unfinished;
                (is_due || has_ended).then(|| Reply::Job(Some(self.summary(serial).into())))
            }
        })
    }

    /// The job that has this id, or else the tenant's newest of this name, or its last. Several people
    /// may share a key, so the `user`'s own come first.
    fn find(&self, tenant: &Tenant, user: &str, text: &str) -> Option<Serial> {
        let by_name = || {
            let named = self.jobs.from(0).filter(|(_, Job { record, .. })| {
                record.upload.tenant.id == tenant.id
                    && (text == calls::LAST || record.header.name == text)
            });
            let best = named
                .max_by_key(|(_, Job { record, .. })| (record.user == user, record.submitted_at));
            best.map(|(serial, _)| serial)
        };
        JobId::parse(text).and_then(|id| self.find_visible(tenant, id)).or_else(by_name)
    }

    fn list(&self, tenant: &Tenant, from: Serial, all: bool) -> Vec<Summary> {
        let listed = self.jobs.from(from).filter(|(_, job)| {
            is_visible(job, tenant) && (all || job.state() == State::Unfinished)
        });
        let (mut summaries, mut bytes) = (Vec::new(), 0);
        for (serial, _) in listed {
            let summary = self.summary(serial);
            bytes += calls::encode(&summary).len();
            summaries.push(summary);
            if bytes >= calls::FULL {
                break;
            }
        }
        summaries
    }

    fn summary(&self, serial: Serial) -> Summary {
        let job @ Job { record, .. } = &self.jobs[serial];
        let (header, state) = (&record.header, job.state());
        Summary {
            id: record.upload.id,
            serial,
            name: header.name.clone(),
            tenant: record.upload.tenant.clone(),
            user: record.user.clone(),
            host: record.host.clone(),
            submitted_at: record.submitted_at,
            age: self.moment.wall.saturating_sub(record.submitted_at),
            took: record.ended_at.map(|at| at.saturating_sub(record.submitted_at)),
            state,
            status: job.exit_status(),
            stopped_because: record.stop.as_ref().map(|stop| stop.cause.clone()),
            hold: (state == State::Unfinished).then(|| self.hold_of(job)).flatten(),
            after: [&header.after[..], &header.after_each].concat(),
            round: record.last_retry.map_or(0, |(nonce, _)| nonce),
            tasks: job.tasks(),
            succeeded: record.succeeded,
            failed: record.failed,
            outstanding: job.outstanding,
            slot_seconds: record.slot_seconds,
            bytes: record.upload.bytes,
            class: header.class.clone(),
            client: self.client_of(job),
        }
    }
}

fn is_visible(job: &Job, tenant: &Tenant) -> bool {
    tenant.oversees(job.record.upload.tenant.id)
}

/// It is the same for a job of another tenant's.
fn unknown(id: JobId) -> Reply {
    Reply::Invalid(format!("no job {id} is stored: see `spadger jobs --all`"))
}
