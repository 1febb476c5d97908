//! Making a store, or locking and checking one that is there.
//!
//! ```text
//! store/                 only its user can enter
//!     jobs.sqlite        appears whole, so one that is empty or has no version is damaged
//!     jobs.sqlite-wal    the latest commits
//!     lock               held by the keeper
//!     reserve            given up to forget a job, if the disk is full
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use spadger_os::{entropy, state_folder};
use spadger_wire::KeeperId;

use super::{Store, StoreError, StoreFiles, Stored};

/// The store's format. A release that changes it must migrate the earlier ones.
const VERSION: i64 = 1;
const DATABASE: &str = "jobs.sqlite";
const JOURNAL: &str = "jobs.sqlite-wal";
const RESERVE: &str = "reserve";
/// Enough to move a full journal into the database, and then to delete from that.
const RESERVE_BYTES: u64 = 12 << 20;
/// What is left free on a disk, unless that is more than an eighth of it. Workers' output that is on
/// its way still has to fit.
const LEFT_FREE: u64 = 256 << 20;
/// A store up to this size is checked whole as it is opened. In a larger one, damage is found as it is read.
const CHECKED_WHOLE: u64 = 32 << 20;

const SCHEMA: &str = "
    PRAGMA auto_vacuum = INCREMENTAL;
    BEGIN;
    CREATE TABLE meta (keeper INTEGER NOT NULL, commits INTEGER NOT NULL);
    CREATE TABLE jobs (serial INTEGER PRIMARY KEY AUTOINCREMENT, record BLOB NOT NULL);
    CREATE TABLE clients (node INTEGER PRIMARY KEY, tenant BLOB NOT NULL, record BLOB NOT NULL);
    CREATE TABLE definitions (key INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE marks (key INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE endings (key INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE pages (key INTEGER, number INTEGER, record BLOB NOT NULL, UNIQUE (key, number));
    CREATE TABLE parts (
        key INTEGER, number INTEGER, stamp INTEGER, record BLOB NOT NULL, UNIQUE (key, number)
    );
    CREATE TABLE chunks (key INTEGER, name BLOB NOT NULL, record BLOB NOT NULL);
    CREATE INDEX chunks_by_job ON chunks (key);
    CREATE INDEX chunks_by_name ON chunks (name);
";

impl Store {
    /// The folder that a keeper keeps its store in, if it has been given `dir`.
    pub fn folder_in(dir: &Path) -> PathBuf {
        dir.join("store")
    }

    /// Opens the store in `folder`, or makes one.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        state_folder::make_private(folder)?;
        let mut options = File::options();
        let lock = options.read(true).write(true).create(true).open(folder.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked,
            TryLockError::Error(cause) => cause.into(),
        })?;
        let least_commits = io::read_to_string(&lock).ok().and_then(|it| it.trim().parse().ok());

        let path = folder.join(DATABASE);
        let size = match path.metadata().map(|file| file.len()) {
            // SQLite would take an empty file for a new database, and delete its journal.
            Ok(0) => return Err(StoreError::Damaged(format!("{DATABASE} is empty"))),
            Ok(size) => size,
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause.into()),
            Err(_) if least_commits.is_some() || folder.join(JOURNAL).exists() => {
                return Err(StoreError::Damaged(format!("{DATABASE} is missing")));
            }
            Err(_) => create(&path).map(|()| 0)?,
        };

        let db = Connection::open(&path)?;
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // With one process, the journal needs no shared memory, which not every file system has.
        db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        let store = Self::check(db, Some(StoreFiles { folder: folder.into(), lock }))?;
        if size <= CHECKED_WHOLE {
            let finding: String = store.one("PRAGMA quick_check(1)", ())?;
            if let Some(fault) = finding.lines().last().filter(|_| finding != "ok") {
                return Err(StoreError::damaged(fault));
            }
        }
        if least_commits.is_some_and(|least: i64| store.commits < least) {
            return Err(StoreError::damaged("it lacks commits that its file `lock` has counted"));
        }
        store.db.execute_batch(
            "PRAGMA synchronous = FULL;
             PRAGMA cache_size = -8192;
             PRAGMA journal_size_limit = 8388608;",
        )?;
        Ok(store)
    }

    /// A new store that is only in memory, for simulations.
    pub fn in_memory(id: KeeperId) -> Result<Self, StoreError> {
        let db = Connection::open_in_memory()?;
        initialise(&db, id)?;
        Self::check(db, None)
    }

    /// Has it fail to grow, as on a full disk, or no longer. It is for simulations.
    pub fn set_full(&self, is_full: bool) -> Result<(), StoreError> {
        let pages = if is_full { 1 } else { u32::MAX - 1 };
        Ok(self.db.pragma_update_and_check(None, "max_page_count", pages, |_| Ok(()))?)
    }

    /// Moves the journal into the database, and closes it. A store that is only dropped is left as it is.
    pub fn close(self) -> Result<(), StoreError> {
        self.db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        self.db.close().map_err(|(_, error)| error.into())
    }

    /// How many more bytes its disk has room for.
    pub fn disk_room(&self) -> u64 {
        let Some(disk) = self.folder().and_then(|folder| statvfs(folder).ok()) else {
            return u64::MAX;
        };
        let left_free = LEFT_FREE.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 8);
        disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(left_free)
    }

    /// Sets some of the disk aside, if there is room, until [`Store::give_up_reserve`].
    pub(crate) fn take_reserve(&self) {
        if let Some(folder) = self.folder().filter(|_| self.disk_room() > 2 * RESERVE_BYTES) {
            let file = File::options().append(true).create(true).open(folder.join(RESERVE));
            // The store works without it.
            let _ = file.map(|file| fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES));
        }
    }

    pub(crate) fn give_up_reserve(&self) {
        if let Some(folder) = self.folder() {
            // It may have been given up already.
            let _ = fs::remove_file(folder.join(RESERVE));
        }
    }

    fn check(db: Connection, files: Option<StoreFiles>) -> Stored<Self> {
        match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
            VERSION => {}
            later if later > VERSION => return Err(StoreError::Later(later)),
            _ => return Err(StoreError::damaged("it has no format version")),
        }
        db.set_prepared_statement_cache_capacity(64);
        let read = |row: &rusqlite::Row<'_>| Ok((row.get::<_, i64>(0)?, row.get(1)?));
        let (id, commits) = db.query_row("SELECT keeper, commits FROM meta", (), read)?;
        Ok(Self { db, id: KeeperId(id as u64), files, commits, changes_before: 0 })
    }
}

/// Makes the database under another name, so that a crash leaves no half of one.
fn create(path: &Path) -> Stored {
    let draft = path.with_extension("new");
    File::create(&draft)?;
    let db = Connection::open(&draft)?;
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = MEMORY")?;
    initialise(&db, KeeperId(entropy::seed()))?;
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    db.close().map_err(|(_, error)| error)?;
    File::open(&draft)?.sync_all()?;
    fs::rename(draft, path)?;
    for folder in path.ancestors().skip(1).take(2) {
        File::open(Path::new(".").join(folder))?.sync_all()?;
    }
    Ok(())
}

fn initialise(db: &Connection, id: KeeperId) -> Stored {
    db.execute_batch(SCHEMA)?;
    db.execute("INSERT INTO meta VALUES (?1, 0)", [id.0 as i64])?;
    db.pragma_update(None, "user_version", VERSION)?;
    Ok(db.execute_batch("COMMIT")?)
}
