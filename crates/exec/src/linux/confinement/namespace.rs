//! A user namespace and a mount namespace, in which each hidden path has something mounted over it.
//!
//! A folder is covered by an empty one, and a file by a device that cannot be opened. All else is as
//! it is outside. A short-lived child makes the namespaces, and two descriptors keep them alive.

#![allow(unsafe_code, reason = "`unshare` has no safe interface")]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, StatVfsMountFlags, mkdir, open, statvfs};
use rustix::io::{Errno, write};
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};
use rustix::process::{chdir, getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use super::FilePolicy;
use crate::linux::child::{c_string, run_in_child};

#[derive(Debug)]
pub(super) struct Namespace {
    user: OwnedFd,
    mounts: OwnedFd,
    /// The worker's folder, if a process in here can enter it.
    folder: Option<CString>,
}

/// All that the child needs, made beforehand, since it may neither allocate nor lock.
struct MountPlan {
    /// Files of `/proc/self`, and what to write to each.
    identity: [(&'static CStr, String); 3],
    hidden_folders: Vec<CString>,
    hidden_files: Vec<CString>,
    own: Vec<OwnFolder>,
}

/// One of the tenant's folders, which is mounted again inside the empty one that covers it.
struct OwnFolder {
    /// Its path comes last, after all the folders above it.
    ancestors: Vec<CString>,
    /// A number that the child opens it under before it is covered, and the path to that.
    descriptor: OwnedFd,
    source: CString,
    is_writable: bool,
}

impl Namespace {
    /// This blocks.
    pub(super) fn new(policy: &FilePolicy) -> io::Result<Self> {
        let mut plan = MountPlan::new(policy)?;
        let mut made = None;
        run_in_child(&mut || {
            made = Some(plan.carry_out()?);
            Ok(())
        })?;
        let [user, mounts] = made.ok_or_else(|| io::Error::other("its helper was killed"))?;
        let is_visible = |path: &_| !policy.hidden.iter().any(|it| Path::starts_with(path, it));
        let folder = std::env::current_dir().ok().filter(|folder| is_visible(folder));
        Ok(Self { user, mounts, folder: folder.map(c_string).transpose()? })
    }

    /// Moves the calling process in. It neither allocates nor locks.
    pub(super) fn enter(&self) -> io::Result<()> {
        move_into_link_name_space(self.user.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(self.mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
        // Entering the namespace has moved the process to the root folder.
        if let Some(folder) = &self.folder {
            chdir(folder.as_c_str())?;
        }
        Ok(())
    }
}

impl MountPlan {
    fn new(policy: &FilePolicy) -> io::Result<Self> {
        let same = |id: u32| format!("{id} {id} 1");
        let hidden = |is_folder| -> io::Result<_> {
            policy.hidden.iter().filter(|path| path.is_dir() == is_folder).map(c_string).collect()
        };
        let own = policy.writable.iter().map(|path| OwnFolder::new(path, true));
        Ok(Self {
            identity: [
                (c"/proc/self/setgroups", "deny".into()),
                (c"/proc/self/uid_map", same(geteuid().as_raw())),
                (c"/proc/self/gid_map", same(getegid().as_raw())),
            ],
            hidden_folders: hidden(true)?,
            hidden_files: hidden(false)?,
            own: own
                .chain([OwnFolder::new(&policy.read_only, false)])
                .collect::<io::Result<_>>()?,
        })
    }

    /// The child's whole life. It returns its two namespaces.
    fn carry_out(&mut self) -> io::Result<[OwnedFd; 2]> {
        // SAFETY: only `UnshareFlags::FILES` can make descriptors unusable to other threads.
        unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
        for (file, text) in &self.identity {
            write(open_as(file, OFlags::WRONLY)?, text.as_bytes())?;
        }
        for own in &mut self.own {
            let opened = open_as(own.path(), OFlags::PATH | OFlags::DIRECTORY)?;
            rustix::io::dup3(opened, &mut own.descriptor, rustix::io::DupFlags::CLOEXEC)?;
        }
        for folder in &self.hidden_folders {
            mount(c"tmpfs", folder.as_c_str(), c"tmpfs", MountFlags::empty(), c"mode=700")?;
        }
        for own in &self.own {
            own.uncover()?;
        }
        for file in &self.hidden_files {
            mount_bind(c"/dev/null", file.as_c_str())?;
            restrict(file, MountFlags::RDONLY | MountFlags::NODEV)?;
        }
        for folder in &self.hidden_folders {
            restrict(folder, MountFlags::RDONLY)?;
        }
        let user = open_as(c"/proc/self/ns/user", OFlags::RDONLY)?;
        Ok([user, open_as(c"/proc/self/ns/mnt", OFlags::RDONLY)?])
    }
}

impl OwnFolder {
    fn new(path: &Path, is_writable: bool) -> io::Result<Self> {
        let mut ancestors = path.ancestors().map(c_string).collect::<io::Result<Vec<_>>>()?;
        ancestors.reverse();
        let descriptor = OwnedFd::from(File::open(path)?);
        let source = c_string(format!("/proc/self/fd/{}", descriptor.as_raw_fd()))?;
        Ok(Self { ancestors, descriptor, source, is_writable })
    }

    fn path(&self) -> &CStr {
        self.ancestors.last().expect("a path is its own first ancestor")
    }

    fn uncover(&self) -> io::Result<()> {
        for folder in &self.ancestors {
            match mkdir(folder.as_c_str(), Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        mount_bind(self.source.as_c_str(), self.path())?;
        if self.is_writable { Ok(()) } else { restrict(self.path(), MountFlags::RDONLY) }
    }
}

/// Adds `flags` to a mount. A user namespace may drop none of those that it has.
fn restrict(path: &CStr, flags: MountFlags) -> io::Result<()> {
    let kept = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC;
    // These three have the same bits in both sets.
    let kept = MountFlags::from_bits_retain((statvfs(path)?.f_flag & kept).bits() as u32);
    Ok(mount_remount(path, MountFlags::BIND | kept | flags, c"")?)
}

fn open_as(path: &CStr, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(open(path, flags | OFlags::CLOEXEC, Mode::empty())?)
}
