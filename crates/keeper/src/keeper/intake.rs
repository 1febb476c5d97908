//! Jobs coming into the store, and going out of it.
//!
//! A job is a *draft* until its submitter's last call, and nobody else sees it. A job that is forgotten
//! is gone at once, and its rows are deleted a few at a time, so that no turn takes long.

use spadger_core::{Span, Time, counted};
use spadger_wire::{ClientProfile, Tenant, limits};

use super::{Keeper, Usage};
use crate::calls::{self, Piece, Reply, State};
use crate::job::Job;
use crate::jobs::Jobs;
use crate::page::{MOST_SEGMENTS, MOST_TASKS};
use crate::records::{Dependency, Entry, JobRecord, Upload};
use crate::store::{ChunkName, Stored};
use crate::tag::{Serial, TaskKey};
use crate::{Definition, Header, JobId};

/// How long a draft is kept without a call. A submitter that waits for its input calls more often.
const DRAFT_KEPT_FOR: Span = Span::secs(300);
/// What a job counts for its own row, and a task for its mark.
const JOB_BYTES: u64 = 1024;
const TASK_BYTES: u64 = 1;
/// The jobs that one may come after.
const MOST_DEPENDENCIES: usize = 4096;

#[derive(Debug)]
pub(super) struct Draft {
    serial: Serial,
    upload: Upload,
    expires: Time,
}

/// One of a submitter's calls.
pub(super) struct Instalment<'a> {
    pub(super) job: JobId,
    pub(super) nonce: u64,
    pub(super) number: u64,
    pub(super) pieces: &'a [Piece],
    pub(super) end: Option<&'a (Header, Definition)>,
}

impl Draft {
    pub(super) fn new(now: Time, serial: Serial, upload: Upload) -> Self {
        Self { serial, upload, expires: now + DRAFT_KEPT_FOR }
    }
}

impl Keeper {
    pub(super) fn store_instalment(
        &mut self,
        tenant: &Tenant,
        profile: &ClientProfile,
        instalment: Instalment<'_>,
    ) -> Stored<Reply> {
        let Instalment { job: id, nonce, number, pieces, end } = instalment;
        let stored = self.jobs.find(id).map(|serial| &self.jobs[serial].record.upload);
        let known = stored.or(self.drafts.get(&id).map(|draft| &draft.upload));
        match known {
            Some(it) if (it.nonce, it.tenant.id) != (nonce, tenant.id) => {
                return Ok(Reply::Failed(format!("another job has the id {id}: submit again")));
            }
            Some(it) if number < it.calls => return Ok(Reply::Done),
            _ if stored.is_some() || number != known.map_or(0, |it| it.calls) => {
                return Ok(Reply::Failed("the keeper no longer has the start of the job".into()));
            }
            _ => {}
        }

        let more = usage_of(pieces, known.is_none());
        let lack = self.lack_of_room(tenant, more);
        let mut draft = self.drafts.remove(&id);
        let refusal =
            lack.map(|lack| Reply::Failed(format!("{lack}: `spadger forget` makes room")));
        if let Some(refusal) = refusal.or_else(|| check_pieces(pieces).err().map(Reply::Invalid)) {
            return draft
                .map_or(Ok(()), |it| self.discard(it.serial, &it.upload))
                .map(|()| refusal);
        }
        let Draft { serial, mut upload, .. } = match draft.take() {
            Some(draft) => draft,
            None => self.begin_draft(id, nonce, tenant)?,
        };
        self.ledger.remove(&upload);
        self.store_pieces(serial, &mut upload, pieces)?;
        let Some((header, definition)) = end else {
            self.ledger.add(&upload);
            self.store.put_entry(serial, &Entry::Draft(upload.clone()))?;
            self.drafts.insert(id, Draft::new(self.moment.now, serial, upload));
            return Ok(Reply::Done);
        };
        upload.bytes += self.store.add_definition(serial, definition)?;
        self.ledger.add(&upload);
        match self.admit(serial, &upload, header, definition)? {
            Ok(awaited) => {
                self.add_job(serial, upload, header.clone(), profile, awaited);
                Ok(Reply::Done)
            }
            Err(cause) => self.discard(serial, &upload).map(|()| Reply::Invalid(cause)),
        }
    }

    /// Forgets a job or a draft that `tenant` may see. One that is unknown is gone already.
    pub(super) fn forget(&mut self, tenant: &Tenant, id: JobId) -> Stored<Result<(), String>> {
        let is_its = |draft: &Draft| draft.upload.tenant.id == tenant.id;
        if let Some((_, draft)) = self.drafts.extract_if(id..=id, |_, it| is_its(it)).next() {
            self.discard(draft.serial, &draft.upload)?;
        } else if let Some(serial) = self.find_visible(tenant, id) {
            if self.jobs[serial].state() == State::Unfinished {
                return Ok(Err(format!("job {id} has not ended: `spadger cancel` stops it")));
            }
            self.leave_account(serial);
            let job = self.jobs.remove(serial);
            self.discard(serial, &job.record.upload)?;
            self.forgotten.insert(serial, Some(id));
        }
        Ok(Ok(()))
    }

    /// Whether a job that has been forgotten still takes room.
    pub(super) fn is_deleting(&self, id: JobId) -> bool {
        self.forgotten.values().any(|&other| other == Some(id))
    }

    pub(super) fn expire_drafts(&mut self) -> Stored {
        let now = self.moment.now;
        for (_, draft) in Vec::from_iter(self.drafts.extract_if(.., |_, it| it.expires <= now)) {
            self.discard(draft.serial, &draft.upload)?;
        }
        if let Some(next) = self.drafts.values().map(|draft| draft.expires).min() {
            self.wake_by(next);
        }
        Ok(())
    }

    pub(super) fn delete_some(&mut self) -> Stored {
        if let Some((&serial, _)) = self.forgotten.first_key_value() {
            if self.store.remove_some_of(serial)? {
                self.forgotten.remove(&serial);
            }
            self.has_deleted = true;
            self.wake_by(self.moment.now);
        }
        Ok(())
    }

    fn begin_draft(&mut self, id: JobId, nonce: u64, tenant: &Tenant) -> Stored<Draft> {
        let upload =
            Upload { id, nonce, tenant: tenant.clone(), calls: 0, tasks: 0, bytes: JOB_BYTES };
        let serial = self.store.add_entry(&Entry::Draft(upload.clone()))?;
        self.ledger.add(&upload);
        Ok(Draft::new(self.moment.now, serial, upload))
    }

    fn store_pieces(&mut self, job: Serial, upload: &mut Upload, pieces: &[Piece]) -> Stored {
        upload.calls += 1;
        for piece in pieces {
            upload.bytes += match *piece {
                Piece::Page { tasks, segment, ref bytes } => {
                    if segment == 0 {
                        upload.tasks += tasks;
                        upload.bytes += TASK_BYTES * u64::from(tasks);
                    }
                    let first = TaskKey { job, task: upload.tasks.saturating_sub(tasks) };
                    self.store.add_page(first, segment, bytes)?
                }
                Piece::Chunk { blob, index, ref bytes } => self.store.add_chunk(
                    job,
                    &ChunkName::new(upload.tenant.id, blob, index),
                    bytes,
                )?,
            };
        }
        Ok(())
    }

    /// Checks a job that is all there, and returns what it has to wait for.
    fn admit(
        &mut self,
        job: Serial,
        upload: &Upload,
        header: &Header,
        definition: &Definition,
    ) -> Stored<Result<Vec<Dependency>, String>> {
        if let Err(cause) = check_header(&upload.tenant, header, definition) {
            return Ok(Err(cause));
        }
        // What is wrong with every task shows in the first.
        if upload.tasks > 0
            && let Err(cause) = self.pages.get(&self.store, upload, TaskKey { job, task: 0 })?
        {
            return Ok(Err(cause));
        }
        let whole = header.after.iter().map(|&id| (id, false));
        let all = whole.chain(header.after_each.iter().map(|&id| (id, true)));
        let all =
            all.map(|(id, is_by_task)| self.dependency(upload, header, id, is_by_task).transpose());
        Ok(all.flatten().collect())
    }

    /// The wait of a new job for the job `id`, unless that is over already.
    fn dependency(
        &self,
        upload: &Upload,
        header: &Header,
        id: JobId,
        is_by_task: bool,
    ) -> Result<Option<Dependency>, String> {
        let serial = self.find_visible(&upload.tenant, id);
        let job =
            serial.ok_or_else(|| format!("it cannot come after {id}, which is not stored"))?;
        let other = &self.jobs[job];
        if is_by_task && (header.is_scrambled || other.record.header.is_scrambled) {
            return Err(format!(
                "its tasks cannot be paired with those of {id}, since --shuf, -X and -m renumber a job's values: use --after"
            ));
        } else if is_by_task && other.tasks() < upload.tasks {
            let [own, its] = [upload.tasks, other.tasks()].map(|it| counted(it.into(), "task"));
            return Err(format!("it has {own}, and {id} has only {its} for them to come after"));
        }
        let is_met = Jobs::is_met(other, is_by_task, upload.tasks);
        Ok((!is_met).then_some(Dependency { job, id, is_by_task }))
    }

    fn add_job(
        &mut self,
        serial: Serial,
        upload: Upload,
        header: Header,
        profile: &ClientProfile,
        awaited: Vec<Dependency>,
    ) {
        let record = JobRecord {
            upload,
            header,
            user: profile.user.clone(),
            host: profile.host.clone(),
            submitted_at: self.moment.wall,
            ended_at: None,
            succeeded: 0,
            failed: 0,
            slot_seconds: 0.0,
            awaited,
            stop: None,
            last_retry: None,
            slots: Default::default(),
        };
        self.jobs.add(serial, Job::new(record));
    }

    fn discard(&mut self, serial: Serial, upload: &Upload) -> Stored {
        self.ledger.remove(upload);
        self.pages.remove(serial);
        self.forgotten.insert(serial, None);
        self.store.put_entry(serial, &Entry::Forgotten)
    }
}

fn usage_of(pieces: &[Piece], is_new: bool) -> Usage {
    let tasks = pieces.iter().map(|piece| match piece {
        Piece::Page { tasks, segment: 0, .. } => u64::from(*tasks),
        _ => 0,
    });
    let bytes = pieces.iter().map(|piece| piece.size() as u64).sum();
    Usage { jobs: is_new.into(), tasks: tasks.sum(), bytes }
}

fn check_pieces(pieces: &[Piece]) -> Result<(), String> {
    let is_valid = |piece: &Piece| match *piece {
        Piece::Page { tasks, segment, .. } => {
            (1..=MOST_TASKS).contains(&tasks)
                && segment < MOST_SEGMENTS
                && piece.size() <= calls::FULL
        }
        Piece::Chunk { blob, index, .. } => piece.size() as u64 == blob.len_of(index),
    };
    if pieces.iter().all(is_valid) { Ok(()) } else { Err("its input is malformed".into()) }
}

fn check_header(tenant: &Tenant, header: &Header, definition: &Definition) -> Result<(), String> {
    let Header { name, after, after_each, class, .. } = header;
    tenant.check_rights(class)?;
    if after.len() + after_each.len() > MOST_DEPENDENCIES {
        Err(format!("a job comes after at most {MOST_DEPENDENCIES} others"))
    } else if calls::encode(definition).len() > calls::LONGEST {
        Err(format!("its flags and its environment are over {} bytes", calls::LONGEST))
    } else if name.len() > limits::NAME || !class.is_valid() || *class != class.in_brief() {
        Err("its settings are malformed".into())
    } else {
        Ok(())
    }
}
