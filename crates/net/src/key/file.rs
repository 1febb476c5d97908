//! Keys on disk: private to their owner, written whole, and never overwritten.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use encoding_rs::UTF_8;
use spadger_os::key_files;

use crate::{Key, KeyError};

/// Far more than any key takes. It keeps a wrong path, such as a device, from being read for ever.
const MAX_BYTES: u64 = 64 << 10;

impl Key {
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
        key_files::note_loaded(std::path::absolute(path)?);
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
