//! Reading a key, or the list of revoked keys, again whenever its file changes.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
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
            let reloaded = Key::load(path).and_then(|key| Ok((network.replace_key(&key)?, key)));
            match reloaded {
                Ok((false, _)) => {}
                Ok((true, key)) => tracing::info!("now using {key}, from {}", path.display()),
                Err(cause) => tracing::warn!(
                    "keeping the key that is in use, and not the new {}: {cause}",
                    path.display()
                ),
            }
        })
    }

    /// Refuses the keys that are listed at `path`, now and whenever that list changes.
    pub fn follow_revoked(&self, path: &Path) -> Result<(), String> {
        self.revoke(RevokedKeys::load(path)?);
        let reload = |network: &Self, path: &Path| match RevokedKeys::load(path) {
            Ok(revoked) => {
                let entries = revoked.len();
                if network.revoke(revoked) {
                    tracing::info!(
                        "the revoked list {} has changed; entries: {entries}",
                        path.display()
                    );
                }
            }
            Err(cause) => tracing::error!(
                "keeping the last revoked list, and not the new {}: {cause}",
                path.display()
            ),
        };
        self.follow(path, reload).map_err(|cause| cause.to_string())
    }

    /// Calls `reload` after each change of a regular file, for as long as the network lives. That is
    /// on a thread of its own, since a disk may be slow.
    fn follow(&self, path: &Path, reload: fn(&Self, &Path)) -> io::Result<()> {
        let path: PathBuf = std::path::absolute(path)?;
        let shared = Arc::downgrade(&self.0);
        let look = move || {
            let mut seen = None;
            loop {
                std::thread::sleep(LOOK_EVERY);
                let latest = path.metadata().ok().filter(Metadata::is_file).map(|file| {
                    (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
                });
                let Some(network) = shared.upgrade().map(Self) else { return };
                if latest.is_some() && latest != seen {
                    seen = latest;
                    reload(&network, &path);
                }
            }
        };
        std::thread::Builder::new().name("key".into()).spawn(look).map(drop)
    }
}
