//! Telling whether two hosts see the same folder at one path, without writing to it.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The types, as in statfs(2), of file systems that only their own host sees: ext4, XFS, Btrfs, ZFS, F2FS,
/// tmpfs and overlayfs.
const LOCAL_TYPES: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

/// A folder, as one host sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Folder {
    pub(crate) path: OsString,
    /// What tells the running kernel from any other.
    boot: String,
    device: u64,
    inode: u64,
    is_local: bool,
}

impl Folder {
    pub(crate) fn at(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            path: path.into(),
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?,
            device: metadata.dev(),
            inode: metadata.ino(),
            is_local: LOCAL_TYPES.contains(&(rustix::fs::statfs(path).ok()?.f_type as u32)),
        })
    }

    /// A network's file system shows every host the same inode numbers. So do the disks of hosts that were
    /// made from one image, though, and so a folder that is local to both must be on one device.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let is_one_device = self.boot == other.boot && self.device == other.device;
        self.inode == other.inode && (is_one_device || !self.is_local || !other.is_local)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_a_disk_is_not_that_disk() {
        let own =
            Folder { path: "/work".into(), boot: "a".into(), device: 1, inode: 7, is_local: true };
        let cloned = Folder { boot: "b".into(), ..own.clone() };
        let mounted = Folder { device: 50, is_local: false, ..cloned.clone() };
        let another = Folder { inode: 8, ..mounted.clone() };
        let seen = [&own, &cloned, &mounted, &another].map(|it| own.is_same_as(it));
        assert_eq!(seen, [true, false, true, false]);
    }
}
