//! Reading a key, or the list of revoked keys, again whenever its file changes.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Network;
use crate::{Key, RevokedKeys};

/// How often a file is looked at.
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Network {
    /// Takes up any new key that is written to `path`, which is where its present one came from.
    pub fn follow_key(&self, path: &Path) -> io::Result<()> {
        self.follow(path, |network, path| {
            let key = Key::load(path).map_err(|cause| cause.to_string())?;
            if network.replace_key(&key).map_err(|cause| cause.to_string())? {
                tracing::info!("now using {key}, from {}", path.display());
            }
            Ok(())
        })
    }

    /// Refuses the keys that are listed at `path`, now and whenever that list changes.
    pub fn follow_revoked(&self, path: &Path) -> Result<(), String> {
        let reload = |network: &Self, path: &Path| {
            let revoked = RevokedKeys::load(path)?;
            let entries = revoked.len();
            if network.revoke(revoked) {
                tracing::info!("read the revoked keys from {}; entries: {entries}", path.display());
            }
            Ok(())
        };
        reload(self, path)?;
        self.follow(path, reload).map_err(|cause| cause.to_string())
    }

    /// Calls `reload` after each change of a regular file, until that succeeds, and for as long as the
    /// network lives. That is on a thread of its own, since a disk may be slow.
    fn follow(
        &self,
        path: &Path,
        reload: fn(&Self, &Path) -> Result<(), String>,
    ) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let shared = Arc::downgrade(&self.0);
        let look = move || {
            let mut loaded = None;
            let mut warned_of = None;
            loop {
                std::thread::sleep(LOOK_EVERY);
                let version = path.metadata().ok().filter(Metadata::is_file).map(|file| {
                    (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
                });
                let Some(network) = shared.upgrade().map(Self) else { return };
                if version.is_none() || version == loaded {
                    continue;
                }
                match reload(&network, &path) {
                    Ok(()) => loaded = version,
                    Err(_) if warned_of == version => {}
                    Err(cause) => {
                        warned_of = version;
                        tracing::warn!("ignoring the change to {}: {cause}", path.display());
                    }
                }
            }
        };
        std::thread::Builder::new().name("key".into()).spawn(look).map(drop)
    }
}
