//! The keeper's SQLite database. Every record has a checksum, which SQLite's own pages lack.

mod opening;

use std::fs::File;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;
use spadger_client::SavedClient;
use spadger_core::{NodeId, TenantId};
use spadger_wire::{BlobId, KeeperId, Tenant};

use crate::records::{Entry, JobRecord};
use crate::tag::{Serial, TaskKey};
use crate::{Definition, Ending, Part};

/// The tables that have rows of one job, under the [keys](TaskKey::row) of its tasks.
const JOB_TABLES: [&str; 6] = ["definitions", "marks", "pages", "chunks", "parts", "endings"];
/// What a row takes beside its record, with its place in any index.
const ROW_BYTES: u64 = 32;
/// About how much of a forgotten job is deleted in one transaction. The journal needs room for as much.
const DELETED_AT_ONCE: u64 = 1 << 20;

/// An open store. No other process can open it meanwhile.
#[derive(Debug)]
pub struct Store {
    db: Connection,
    id: KeeperId,
    /// Where it is, unless it is in memory.
    files: Option<StoreFiles>,
    /// How many transactions have changed it.
    commits: i64,
    /// SQLite's count of changed rows, as the present transaction began.
    changes_before: u64,
}

#[derive(Debug)]
struct StoreFiles {
    folder: PathBuf,
    /// It also has the count of commits, so that a journal which has lost some is noticed.
    lock: File,
}

/// Why a store cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StoreError {
    #[error("is in use by another keeper")]
    Locked,
    #[error("has format {0}, which is that of a later release")]
    Later(i64),
    #[error(
        "is damaged ({0}), and has been left as it is: restore it, or move it aside to start afresh"
    )]
    Damaged(String),
    /// The transaction has failed, and a later one may not.
    #[error("cannot be written: {0}")]
    Unwritable(String),
    #[error("cannot be used: {0}")]
    Other(String),
}

pub(crate) type Stored<T = ()> = Result<T, StoreError>;

impl Store {
    /// Its keeper's id.
    pub fn id(&self) -> KeeperId {
        self.id
    }

    /// The folder that has all its files, unless it is in memory.
    pub fn folder(&self) -> Option<&Path> {
        Some(&self.files.as_ref()?.folder)
    }

    /// What to tell people of an error of this store's.
    pub fn explain(&self, error: &StoreError) -> String {
        error.of_store_in(self.folder().unwrap_or(Path::new("memory")))
    }

    pub(crate) fn begin(&mut self) -> Stored {
        self.changes_before = self.db.total_changes();
        self.run("BEGIN", ())
    }

    /// Ends the transaction, and returns once any changes are on disk.
    pub(crate) fn commit(&mut self) -> Stored {
        if self.db.total_changes() == self.changes_before {
            return self.run("COMMIT", ());
        }
        self.run("UPDATE meta SET commits = ?1", [self.commits + 1])?;
        self.run("COMMIT", ())?;
        self.commits += 1;
        if let Some(files) = &self.files {
            // A count that is too low does no harm.
            let _ = files.lock.write_all_at(format!("{:20}\n", self.commits).as_bytes(), 0);
        }
        Ok(())
    }

    /// Undoes the transaction, unless SQLite has done so already.
    pub(crate) fn roll_back(&mut self) -> Stored {
        if self.db.is_autocommit() { Ok(()) } else { self.run("ROLLBACK", ()) }
    }

    /// Gives the file system back what has been deleted. It must come between transactions.
    pub(crate) fn shrink(&mut self) -> Stored {
        Ok(self.db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", (), |_| Ok(()))?)
    }

    /// Every row of the table of jobs, in order.
    pub(crate) fn entries(&self) -> Stored<Vec<(Serial, Entry<JobRecord>)>> {
        let read = |row: &Row<'_>| Ok((row.get(0)?, decode(blob(row, 1)?)?));
        self.all("SELECT serial, record FROM jobs ORDER BY serial", (), read)
    }

    /// Adds a row to the table of jobs, and returns its serial.
    pub(crate) fn add_entry(&mut self, entry: &Entry<&JobRecord>) -> Stored<Serial> {
        self.run("INSERT INTO jobs (record) VALUES (?1)", [by_names(entry)])?;
        let serial = Serial::try_from(self.db.last_insert_rowid()).ok();
        let serial = serial.filter(|&serial| serial < TaskKey::LAST_SERIAL);
        serial.ok_or_else(|| StoreError::Other("it has had its limit of jobs".into()))
    }

    pub(crate) fn put_entry(&mut self, serial: Serial, entry: &Entry<&JobRecord>) -> Stored {
        self.run("UPDATE jobs SET record = ?2 WHERE serial = ?1", (serial, by_names(entry)))
    }

    /// This and the other methods that add a job's rows return the bytes that they take.
    pub(crate) fn add_definition(&mut self, job: Serial, definition: &Definition) -> Stored<u64> {
        let (key, record) = (TaskKey { job, task: 0 }.row(), by_names(definition));
        self.run("INSERT INTO definitions VALUES (?1, ?2)", (key, &record))?;
        Ok(size_of_row(&record))
    }

    pub(crate) fn definition(&self, job: Serial) -> Stored<Definition> {
        let key = TaskKey { job, task: 0 }.row();
        decode(&self.one::<Vec<u8>>("SELECT record FROM definitions WHERE key = ?1", [key])?)
    }

    pub(crate) fn put_marks(&mut self, job: Serial, block: u32, marks: Vec<u8>) -> Stored {
        let key = TaskKey { job, task: block }.row();
        self.run("INSERT OR REPLACE INTO marks VALUES (?1, ?2)", (key, seal(marks)))
    }

    pub(crate) fn remove_marks(&mut self, job: Serial) -> Stored {
        let rows = TaskKey::rows_of(job);
        self.run("DELETE FROM marks WHERE key >= ?1 AND key < ?2", [rows.start, rows.end])
    }

    /// Every block of marks. The `task` of each one's key is its number.
    pub(crate) fn marks(&self) -> Stored<Vec<(TaskKey, Vec<u8>)>> {
        let read = |row: &Row<'_>| {
            Ok((TaskKey::of_tag(row.get::<_, i64>(0)? as u64), unseal(blob(row, 1)?)?.to_vec()))
        };
        self.all("SELECT key, record FROM marks", (), read)
    }

    /// Adds a segment of the page that starts with the task `first`.
    pub(crate) fn add_page(&mut self, first: TaskKey, segment: u32, bytes: &[u8]) -> Stored<u64> {
        let record = seal(bytes.to_vec());
        self.run(
            "INSERT OR REPLACE INTO pages VALUES (?1, ?2, ?3)",
            (first.row(), segment, &record),
        )?;
        Ok(size_of_row(&record))
    }

    /// The first task of the page that has this one, and all its segments together.
    pub(crate) fn page(&self, key: TaskKey) -> Stored<(u32, Vec<u8>)> {
        let first: i64 = self.one(
            "SELECT key FROM pages WHERE key BETWEEN ?1 AND ?2 ORDER BY key DESC LIMIT 1",
            [TaskKey::rows_of(key.job).start, key.row()],
        )?;
        let read = |row: &Row<'_>| Ok(unseal(blob(row, 0)?)?.to_vec());
        let segments =
            self.all("SELECT record FROM pages WHERE key = ?1 ORDER BY number", [first], read)?;
        Ok((TaskKey::of_tag(first as u64).task, segments.concat()))
    }

    pub(crate) fn add_chunk(&mut self, job: Serial, name: &ChunkName, bytes: &[u8]) -> Stored<u64> {
        let (key, record) = (TaskKey { job, task: 0 }.row(), seal(bytes.to_vec()));
        self.run("INSERT INTO chunks VALUES (?1, ?2, ?3)", (key, &name.0, &record))?;
        Ok(size_of_row(&record) + 2 * name.0.len() as u64)
    }

    /// A chunk that any of a tenant's jobs has.
    pub(crate) fn chunk(&self, name: &ChunkName) -> Stored<Option<Bytes>> {
        let read = |row: &Row<'_>| Ok(Bytes::copy_from_slice(unseal(blob(row, 0)?)?));
        Ok(self.all("SELECT record FROM chunks WHERE name = ?1 LIMIT 1", [&name.0], read)?.pop())
    }

    /// Adds a part of a task's output. The first one's `stamp` tells its attempt from others.
    pub(crate) fn add_part(
        &mut self,
        key: TaskKey,
        number: u64,
        stamp: u64,
        part: &Part,
    ) -> Stored<u64> {
        let record = by_places(part);
        let row = (key.row(), number as i64, stamp as i64, &record);
        self.run("INSERT OR REPLACE INTO parts VALUES (?1, ?2, ?3, ?4)", row)?;
        Ok(size_of_row(&record))
    }

    pub(crate) fn count_parts(&self, key: TaskKey) -> Stored<u64> {
        self.one::<i64>("SELECT count(*) FROM parts WHERE key = ?1", [key.row()])
            .map(|it| it as u64)
    }

    /// The stamp of the attempt whose parts a task has, if it has any.
    pub(crate) fn attempt(&self, key: TaskKey) -> Stored<Option<u64>> {
        let read = |row: &Row<'_>| Ok(row.get::<_, i64>(0)? as u64);
        Ok(self
            .all("SELECT stamp FROM parts WHERE key = ?1 AND number = 0", [key.row()], read)?
            .pop())
    }

    /// Gives `take` a task's parts in order, from number `first` on, until it has had enough.
    pub(crate) fn read_parts(
        &self,
        key: TaskKey,
        first: u64,
        mut take: impl FnMut(Part) -> ControlFlow<()>,
    ) -> Stored<ControlFlow<()>> {
        let sql = "SELECT record FROM parts WHERE key = ?1 AND number >= ?2 ORDER BY number";
        let mut statement = self.db.prepare_cached(sql)?;
        let mut rows = statement.query([key.row(), first as i64])?;
        while let Some(row) = rows.next()? {
            if take(decode(blob(row, 0)?)?).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    pub(crate) fn add_ending(&mut self, key: TaskKey, ending: &Ending) -> Stored<u64> {
        let record = by_places(ending);
        self.run("INSERT OR REPLACE INTO endings VALUES (?1, ?2)", (key.row(), &record))?;
        Ok(size_of_row(&record))
    }

    pub(crate) fn ending(&self, key: TaskKey) -> Stored<Ending> {
        decode(&self.one::<Vec<u8>>("SELECT record FROM endings WHERE key = ?1", [key.row()])?)
    }

    /// Gives `take` the endings of a run of one job's tasks, in order, until it has had enough.
    pub(crate) fn read_endings<B>(
        &self,
        from: TaskKey,
        until: TaskKey,
        mut take: impl FnMut(u32, Ending) -> ControlFlow<B>,
    ) -> Stored<ControlFlow<B>> {
        let sql = "SELECT key, record FROM endings WHERE key >= ?1 AND key < ?2 ORDER BY key";
        let mut statement = self.db.prepare_cached(sql)?;
        let mut rows = statement.query([from.row(), until.row()])?;
        while let Some(row) = rows.next()? {
            let task = TaskKey::of_tag(row.get::<_, i64>(0)? as u64).task;
            if let stop @ ControlFlow::Break(_) = take(task, decode(blob(row, 1)?)?) {
                return Ok(stop);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Deletes a task's output and its ending, and returns the bytes that they took.
    pub(crate) fn remove_results(&mut self, key: TaskKey) -> Stored<u64> {
        let mut bytes = 0;
        for sql in [
            "DELETE FROM parts WHERE key = ?1 RETURNING length(record)",
            "DELETE FROM endings WHERE key = ?1 RETURNING length(record)",
        ] {
            let lengths = self.all(sql, [key.row()], |row| Ok(row.get::<_, u32>(0)?))?;
            bytes += lengths.into_iter().map(|length| ROW_BYTES + u64::from(length)).sum::<u64>();
        }
        Ok(bytes)
    }

    /// Deletes some more of a forgotten job's rows. Returns whether that was the last of them.
    pub(crate) fn remove_some_of(&mut self, job: Serial) -> Stored<bool> {
        let (keys, mut bytes) = (TaskKey::rows_of(job), 0);
        for table in JOB_TABLES {
            let within = format!("FROM {table} WHERE key >= ?1 AND key < ?2");
            let mut doomed = Vec::new();
            let mut statement =
                self.db.prepare_cached(&format!("SELECT rowid, length(record) {within}"))?;
            let mut rows = statement.query([keys.start, keys.end])?;
            while bytes < DELETED_AT_ONCE
                && let Some(row) = rows.next()?
            {
                doomed.push(row.get::<_, i64>(0)?);
                bytes += ROW_BYTES + u64::from(row.get::<_, u32>(1)?);
            }
            drop(rows);
            let delete = format!("DELETE FROM {table} WHERE rowid = ?1");
            doomed.into_iter().try_for_each(|row| self.run(&delete, [row]))?;
        }
        let is_last = bytes < DELETED_AT_ONCE;
        if is_last {
            self.run("DELETE FROM jobs WHERE serial = ?1", [job])?;
        }
        self.all("PRAGMA incremental_vacuum", (), |_| Ok(()))?;
        Ok(is_last)
    }

    /// The clients that were saved, each with its node's id and its tenant.
    pub(crate) fn clients(&self) -> Stored<Vec<(NodeId, Tenant, SavedClient)>> {
        let read = |row: &Row<'_>| {
            let node = NodeId(row.get::<_, i64>(0)? as u64);
            Ok((node, decode(blob(row, 1)?)?, decode(blob(row, 2)?)?))
        };
        self.all("SELECT node, tenant, record FROM clients", (), read)
    }

    pub(crate) fn put_client(
        &mut self,
        node: NodeId,
        tenant: &Tenant,
        saved: &SavedClient,
    ) -> Stored {
        let row = (node.0 as i64, by_names(tenant), by_places(saved));
        self.run("INSERT OR REPLACE INTO clients VALUES (?1, ?2, ?3)", row)
    }

    pub(crate) fn remove_client(&mut self, node: NodeId) -> Stored {
        self.run("DELETE FROM clients WHERE node = ?1", [node.0 as i64])
    }

    fn run(&self, sql: &str, params: impl Params) -> Stored {
        Ok(self.db.prepare_cached(sql)?.execute(params).map(drop)?)
    }

    /// The value of a row that must be there.
    fn one<T: FromSql>(&self, sql: &str, params: impl Params) -> Stored<T> {
        let found = self.db.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?;
        found.ok_or_else(|| StoreError::damaged("a record is missing"))
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Stored<T>,
    ) -> Stored<Vec<T>> {
        self.db.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }
}

/// What a chunk is found by. It starts with its tenant, so that no other is ever sent it.
pub(crate) struct ChunkName(Vec<u8>);

impl ChunkName {
    pub(crate) fn new(tenant: TenantId, blob: BlobId, index: u32) -> Self {
        Self([&tenant.0.to_be_bytes()[..], &blob.hash, &index.to_be_bytes()].concat())
    }
}

impl StoreError {
    pub(crate) fn damaged(how: &str) -> Self {
        Self::Damaged(how.into())
    }

    /// What to tell people, if it is an error of the store in `folder`.
    pub fn of_store_in(&self, folder: &Path) -> String {
        format!("the store in {} {self}", folder.display())
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let cause = error.to_string();
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Self::Unwritable(cause),
            // The queries are fixed, so only damage can make one meaningless or give it a wrong type.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
            | None => Self::Damaged(cause),
            Some(_) => Self::Other(cause),
        }
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

fn blob<'a>(row: &'a Row<'_>, column: usize) -> Stored<&'a [u8]> {
    row.get_ref(column)?.as_blob().map_err(|_| StoreError::damaged("a record has the wrong type"))
}

fn size_of_row(record: &[u8]) -> u64 {
    ROW_BYTES + record.len() as u64
}

/// A record in MessagePack, with the names of its fields.
fn by_names(value: &impl Serialize) -> Vec<u8> {
    seal(rmp_serde::to_vec_named(value).expect("records always encode"))
}

/// A record in MessagePack, with its fields in order and unnamed.
fn by_places(value: &impl Serialize) -> Vec<u8> {
    seal(rmp_serde::to_vec(value).expect("records always encode"))
}

fn decode<T: DeserializeOwned>(record: &[u8]) -> Stored<T> {
    rmp_serde::from_slice(unseal(record)?).map_err(|cause| StoreError::Damaged(cause.to_string()))
}

fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn unseal(record: &[u8]) -> Stored<&[u8]> {
    match record.split_last_chunk() {
        Some((bytes, &sum)) if crc32fast::hash(bytes) == u32::from_le_bytes(sum) => Ok(bytes),
        _ => Err(StoreError::damaged("a record does not match its checksum")),
    }
}
