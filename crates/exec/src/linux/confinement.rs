//! Keeping a tenant's processes from the worker's key, and from other tenants' files.
//!
//! All tasks run as the worker's user, so file modes protect nothing. A tenant's processes instead
//! get a [`Sandbox`], in which the [hidden](Confinement::hidden) paths cannot be read. It is a
//! [`namespace`] where the system allows one, and otherwise a [`ruleset`] of Landlock's, which hides
//! more than it must. Either also keeps them from tracing the worker, or looking into it through `/proc`.
//!
//! A sandbox is made once for a tenant, and each process enters it before `exec`. The holder of the
//! fleet key is trusted, and its processes enter none.

mod namespace;
mod ruleset;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use spadger_core::TenantId;
use spadger_os::{environment, key_files, state_folder};

use self::namespace::Namespace;
use self::ruleset::Ruleset;
use crate::home::{Area, Home};
use crate::throttle::is_shortage;

/// How long a sandbox is used before the worker looks for new files to hide, or to allow.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// The most entries of a key's folder that are searched for other keys.
const MOST_SEARCHED: usize = 1000;

#[derive(Debug)]
pub(crate) struct Confinement {
    home: Arc<Home>,
    /// What the worker was told to hide, besides its keys and its cache.
    also_hidden: Vec<PathBuf>,
    trusts_tenants: bool,
    /// Only spawners take this lock.
    sandboxes: Mutex<BTreeMap<TenantId, Arc<Sandbox>>>,
}

/// What one tenant's processes run in.
#[derive(Debug)]
pub(crate) struct Sandbox {
    means: Means,
    /// The tenant's own temporary folder.
    pub(crate) temporary: PathBuf,
    made: Instant,
    /// The paths that it was made for, each with its inode. A file that is replaced is hidden anew.
    made_for: Vec<(PathBuf, Option<u64>)>,
}

#[derive(Debug)]
enum Means {
    Namespace(Namespace),
    Landlock(Ruleset),
}

/// What a tenant's processes may do with the files of the host.
struct FilePolicy {
    /// These exist, have no links in them, and none is within another.
    hidden: Vec<PathBuf>,
    /// The tenant's own folders, which are within a hidden one.
    read_only: PathBuf,
    writable: [PathBuf; 2],
}

impl Confinement {
    pub(crate) fn new(home: Arc<Home>, also_hidden: Vec<PathBuf>, trusts_tenants: bool) -> Self {
        Self { home, also_hidden, trusts_tenants, sandboxes: Mutex::default() }
    }

    pub(crate) fn confines(&self, tenant: TenantId) -> bool {
        tenant != TenantId::FLEET && !self.trusts_tenants
    }

    /// What a new process of `tenant`'s must enter, if anything. This blocks.
    pub(crate) fn sandbox(&self, tenant: TenantId) -> io::Result<Option<Arc<Sandbox>>> {
        if !self.confines(tenant) {
            return Ok(None);
        }
        let mut sandboxes = self.sandboxes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(sandbox) = sandboxes.get(&tenant).filter(|sandbox| sandbox.is_current()) {
            return Ok(Some(Arc::clone(sandbox)));
        }
        sandboxes.retain(|_, sandbox| sandbox.made.elapsed() < FRESH_FOR);
        let sandbox = Arc::new(self.make(tenant)?);
        sandboxes.insert(tenant, Arc::clone(&sandbox));
        Ok(Some(sandbox))
    }

    fn make(&self, tenant: TenantId) -> io::Result<Sandbox> {
        let folder = |area| self.home.folder(tenant, area)?.canonicalize();
        let temporary = folder(Area::Temporary)?;
        let (read_only, writable) =
            (folder(Area::Blobs)?, [folder(Area::Tasks)?, temporary.clone()]);
        let hidden = self.hidden();
        let made_for = hidden.iter().chain(&writable).chain([&read_only]);
        let made_for = made_for.map(|path| (path.clone(), inode(path))).collect();

        let policy = FilePolicy { hidden: outermost(&hidden), read_only, writable };
        let means = match Namespace::new(&policy) {
            Ok(namespace) => Means::Namespace(namespace),
            Err(cause) if is_shortage(&cause) => return Err(cause),
            Err(no_namespace) => Means::Landlock(Ruleset::new(&policy).map_err(|no_landlock| {
                let cause = format!(
                    "it cannot confine a tenant's tasks, with a user namespace ({no_namespace}) or \
                     with Landlock ({no_landlock}); start it with --trust-tenants to run them anyway"
                );
                self.home.note_trouble(cause.clone());
                io::Error::other(format!("this worker refuses it, because {cause}"))
            })?),
        };
        Ok(Sandbox { means, temporary, made: Instant::now(), made_for })
    }

    /// The caches of this user's workers, the user's own keys and stored jobs, and each key that this
    /// process has read.
    fn hidden(&self) -> Vec<PathBuf> {
        let mut hidden = Vec::from(self.home.roots());
        hidden.extend(key_files::default_path().and_then(|key| Some(key.parent()?.to_owned())));
        hidden.extend(state_folder::private_folders());
        let named = environment::variable("SPADGER_KEY").map(PathBuf::from);
        for path in key_files::loaded().iter().chain(&named).chain(&self.also_hidden) {
            hidden.push(path.clone());
            hidden.extend(keys_beside(path).unwrap_or_default());
        }
        hidden
    }
}

impl Sandbox {
    /// Confines the calling process, which is about to call `exec`. It neither allocates nor locks.
    pub(crate) fn enter(&self) -> io::Result<()> {
        set_no_new_privs(true)?;
        match &self.means {
            Means::Namespace(namespace) => namespace.enter()?,
            Means::Landlock(ruleset) => ruleset.enter()?,
        }
        // With any capability it could undo the hiding. Even root now regains none by `exec`.
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        Ok(set_capabilities(None, sets)?)
    }

    fn is_current(&self) -> bool {
        self.made.elapsed() < FRESH_FOR
            && self.made_for.iter().all(|(path, was)| inode(path) == *was)
    }
}

/// The `.key` files in the folder of the file `key`. If it has nothing else, the folder itself,
/// which also covers a key that is put there later.
fn keys_beside(key: &Path) -> Option<Vec<PathBuf>> {
    let key = key.canonicalize().ok().filter(|key| key.is_file())?;
    let folder = key.parent()?;
    let entries = fs::read_dir(folder).ok()?.take(MOST_SEARCHED).flatten().map(|its| its.path());
    let (keys, others): (Vec<_>, Vec<_>) = entries.partition(|path| {
        *path == key || path.extension().is_some_and(|it| it == "key") && path.is_file()
    });
    let is_for_work =
        [env::current_dir().ok(), environment::home_dir(), Some(tempfile::env::temp_dir())]
            .contains(&Some(folder.to_owned()));
    Some(if others.is_empty() && !is_for_work { vec![folder.to_owned()] } else { keys })
}

/// The real paths of the files and folders among `paths`, but for those within another.
fn outermost(paths: &[PathBuf]) -> Vec<PathBuf> {
    let real = paths.iter().filter_map(|path| path.canonicalize().ok());
    let sorted: BTreeSet<_> = real.filter(|path| path.is_file() || path.is_dir()).collect();
    let mut outermost = Vec::from_iter(sorted);
    outermost.dedup_by(|later, earlier| later.starts_with(earlier));
    outermost
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.ino())
}
