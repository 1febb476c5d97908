//! Keys on disk: private to their owner, written whole, and never overwritten.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use encoding_rs::UTF_8;

use crate::{Key, KeyError, environment};

/// Far more than any key takes. It keeps a wrong path, such as a device, from being read for ever.
const MAX_BYTES: u64 = 64 << 10;

static LOADED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

impl Key {
    /// The files that this process has read keys from, which tenants' tasks must not see.
    pub(crate) fn loaded_paths() -> BTreeSet<PathBuf> {
        LOADED.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Where the key is kept unless another is named, if the user has a home folder.
    pub fn default_path() -> Option<PathBuf> {
        let folder = environment::variable("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .filter(|folder| folder.is_absolute());
        Some(
            folder
                .or_else(|| Some(environment::home_dir()?.join(".config")))?
                .join("spadger/fleet.key"),
        )
    }

    /// Reads a key, also one that has been through an editor or a clipboard.
    pub fn load(path: &Path) -> Result<Self, KeyError> {
        let (text, metadata) = read_text(path, MAX_BYTES).map_err(|cause| match cause.kind() {
            io::ErrorKind::FileTooLarge => KeyError::Malformed,
            _ => cause.into(),
        })?;
        let key = Self::from_pem(text.as_bytes()).ok_or(KeyError::Malformed)?;
        if metadata.is_file() && metadata.permissions().mode() & 0o004 != 0 {
            return Err(KeyError::Exposed);
        }
        LOADED.lock().unwrap_or_else(PoisonError::into_inner).insert(std::path::absolute(path)?);
        Ok(key)
    }

    /// Writes the key to a new file. Of two that race for one path, one fails and neither is torn.
    pub fn save(&self, path: &Path) -> Result<(), KeyError> {
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        // Temporary files are created with mode 600.
        let mut file = tempfile::NamedTempFile::new_in(folder)
            .map_err(|error| io::Error::from(error.kind()))?;
        file.write_all(self.to_pem().as_bytes())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Ok(_) => Ok(()),
            Err(refused) if refused.error.kind() == io::ErrorKind::AlreadyExists => {
                Err(KeyError::Exists)
            }
            Err(refused) => Err(refused.error.into()),
        }
    }
}

/// A short file's text, with any line endings made `\n`, and no spaces around its lines.
pub(super) fn read_text(path: &Path, max_bytes: u64) -> io::Result<(String, Metadata)> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let mut bytes = Vec::new();
    if file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        let cause = format!("it has over {max_bytes} bytes");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    // A byte-order mark overrides UTF-8.
    let (text, ..) = UTF_8.decode(&bytes);
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim_ascii);
    Ok((lines.collect::<Vec<_>>().join("\n"), metadata))
}
