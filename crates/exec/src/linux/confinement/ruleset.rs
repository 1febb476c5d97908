//! A Landlock ruleset that allows all but the hidden paths.
//!
//! Landlock can only allow, and a rule covers all that is beneath its folder. So a folder above a
//! hidden path gets no rule, and each of its other entries gets its own. A process therefore cannot
//! list such a folder, or add to it.

#![allow(unsafe_code, reason = "the crate's own call consumes its ruleset, and allocates")]

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, RulesetAttr, RulesetCreatedAttr, RulesetError,
    Scope, path_beneath_rules,
};

use super::FilePolicy;

/// The first version that covers truncation. An older kernel enforces as much as it knows.
const VERSION: ABI = ABI::V3;

#[derive(Debug)]
pub(super) struct Ruleset(OwnedFd);

impl Ruleset {
    /// This blocks.
    pub(super) fn new(policy: &FilePolicy) -> io::Result<Self> {
        let mut allowed = Vec::from(policy.writable.clone());
        add_visible(Path::new("/"), &policy.hidden, &mut allowed);
        let make = || -> Result<Option<OwnedFd>, RulesetError> {
            let ruleset = landlock::Ruleset::default()
                .set_compatibility(CompatLevel::BestEffort)
                .handle_access(AccessFs::from_all(VERSION))?
                .scope(Scope::Signal)?
                .create()?
                .add_rules(path_beneath_rules(&allowed, AccessFs::from_all(VERSION)))?
                .add_rules(path_beneath_rules([&policy.read_only], AccessFs::from_read(VERSION)))?;
            Ok(ruleset.into())
        };
        let ruleset = make().map_err(io::Error::other)?;
        ruleset.map(Self).ok_or_else(|| io::Error::other("the system does not offer it"))
    }

    /// Restricts the calling process. It neither allocates nor locks.
    pub(super) fn enter(&self) -> io::Result<()> {
        // SAFETY: the call takes a descriptor and flags, and touches no memory.
        match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Adds the fewest paths that cover all of `path` but what is hidden.
fn add_visible(path: &Path, hidden: &[PathBuf], visible: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|it| it.starts_with(path)) {
        visible.push(path.to_owned());
    } else if !hidden.iter().any(|it| it == path) {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        // A rule for a link would allow its target, which may be hidden.
        for entry in entries.filter(|it| it.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            add_visible(&entry.path(), hidden, visible);
        }
    }
}
