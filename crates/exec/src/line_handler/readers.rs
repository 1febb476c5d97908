//! Seeing whether a line handler has gone back to waiting for its input.
//!
//! `/proc` shows the system call that each thread is blocked in. A handler is waiting once some thread
//! is blocked reading its input, or polling that. If it is a pipeline, such as `tr a b | ./score`, each
//! later stage must be waiting for the stage before.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};

use procfs::FromRead;
use procfs::process::{Stat, Syscall};
use rustix::fs::{AtFlags, Mode, OFlags, open, statat};

/// The most of a set of polled descriptors that is searched, in bytes.
const MOST_POLLED: u64 = 8 << 10;

/// Both of a handler's own pipes, by inode.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ends {
    pub(super) input: u64,
    pub(super) output: u64,
}

/// The threads that were last seen waiting, one for each stage that can be watched.
#[derive(Debug)]
pub(super) struct Readers(Vec<StageReader>);

#[derive(Debug)]
struct StageReader {
    /// The inode of its stage's input.
    pipe: u64,
    thread: i32,
    syscall: File,
    descriptors: File,
}

impl Readers {
    /// The threads among `processes` that are waiting, if every stage has one. This blocks.
    pub(super) fn find(processes: &[Stat], ends: Ends) -> Option<Self> {
        let mut readers = Vec::new();
        let mut stages = vec![ends.input];
        let mut next = 0;
        while let Some(&pipe) = stages.get(next) {
            next += 1;
            match find_reader(processes, pipe) {
                Ok(reader) => readers.push(reader?),
                // It runs as another user, or the system lets nobody look. So it cannot be watched.
                Err(_) => break,
            }
            let writers = processes.iter().filter(|it| pipe_at(it.pid, 0) == Some(pipe));
            for output in writers.filter_map(|writer| pipe_at(writer.pid, 1)) {
                let is_an_input = processes.iter().any(|it| pipe_at(it.pid, 0) == Some(output));
                if is_an_input && output != ends.output && !stages.contains(&output) {
                    stages.push(output);
                }
            }
        }
        Some(Self(readers))
    }

    /// Whether each of them is waiting again. It takes a few microseconds.
    pub(super) fn are_waiting(&self) -> bool {
        self.0.iter().all(|reader| reader.is_waiting().unwrap_or(false))
    }
}

/// A thread that is waiting for `pipe`. It fails if there is none, but one may not be looked at.
fn find_reader(processes: &[Stat], pipe: u64) -> io::Result<Option<StageReader>> {
    let mut result = Ok(None);
    for process in processes {
        let threads = fs::read_dir(format!("/proc/{}/task", process.pid)).into_iter().flatten();
        for thread in threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
            let look =
                StageReader::new(thread, pipe).and_then(|it| Ok(it.is_waiting()?.then_some(it)));
            match look {
                Ok(Some(reader)) => return Ok(Some(reader)),
                Err(cause)
                    if cause.kind() == ErrorKind::PermissionDenied && is_kept_private(thread) =>
                {
                    result = Err(cause);
                }
                _ => {}
            }
        }
    }
    result
}

/// A thread that is exiting cannot be looked at either, but has no memory left.
fn is_kept_private(thread: i32) -> bool {
    Stat::from_file(format!("/proc/{thread}/stat")).is_ok_and(|stat| stat.vsize > 0)
}

impl StageReader {
    fn new(thread: i32, pipe: u64) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let descriptors = open(format!("/proc/{thread}/fd"), flags, Mode::empty())?.into();
        let syscall = File::open(format!("/proc/{thread}/syscall"))?;
        Ok(Self { pipe, thread, syscall, descriptors })
    }

    fn is_waiting(&self) -> io::Result<bool> {
        let mut text = [0; 256];
        let length = self.syscall.read_at(&mut text, 0)?;
        let Ok(Syscall::Blocked {
            syscall_number, argument_registers: [first, second, ..], ..
        }) = Syscall::from_read(&text[..length])
        else {
            return Ok(false);
        };
        let awaited = match Wait::of(syscall_number) {
            None => return Ok(false),
            Some(Wait::Read) => return Ok(self.is_the_pipe(first)),
            // What a ring is waiting for cannot be seen.
            Some(Wait::Ring) => return Ok(true),
            Some(Wait::Poll) => {
                let entries = self.memory(first, second.saturating_mul(8))?;
                let number = |entry: &[u8; 8]| entry.first_chunk().copied().map(u32::from_ne_bytes);
                entries.as_chunks().0.iter().filter_map(number).map(u64::from).collect()
            }
            Some(Wait::Select) if second == 0 => Vec::new(),
            Some(Wait::Select) => {
                let words = self.memory(second, first.div_ceil(64) * 8)?;
                let words = words.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
                let bits = words.flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1));
                (0..).zip(bits).filter_map(|(number, is_set)| is_set.then_some(number)).collect()
            }
            Some(Wait::Epoll) => {
                let listing = fs::read_to_string(format!("/proc/{}/fdinfo/{first}", self.thread))?;
                let number =
                    |line: &str| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok();
                listing.lines().filter_map(number).collect()
            }
        };
        Ok(awaited.into_iter().any(|descriptor| self.is_the_pipe(descriptor)))
    }

    fn is_the_pipe(&self, descriptor: u64) -> bool {
        statat(&self.descriptors, descriptor.to_string(), AtFlags::empty())
            .is_ok_and(|file| file.st_ino == self.pipe)
    }

    fn memory(&self, address: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length.min(MOST_POLLED) as usize];
        File::open(format!("/proc/{}/mem", self.thread))?.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }
}

/// The ways of waiting for input.
enum Wait {
    Read,
    Poll,
    Select,
    Epoll,
    Ring,
}

impl Wait {
    fn of(syscall: i64) -> Option<Self> {
        Some(match syscall as libc::c_long {
            libc::SYS_read | libc::SYS_readv | libc::SYS_preadv2 => Self::Read,
            libc::SYS_splice | libc::SYS_tee => Self::Read,
            libc::SYS_ppoll => Self::Poll,
            libc::SYS_pselect6 => Self::Select,
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => Self::Epoll,
            libc::SYS_io_uring_enter => Self::Ring,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll => Self::Poll,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_select => Self::Select,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait => Self::Epoll,
            _ => return None,
        })
    }
}

/// The inode of the pipe that `process` has as `descriptor`, if that is a pipe.
fn pipe_at(process: i32, descriptor: u32) -> Option<u64> {
    use std::os::unix::fs::FileTypeExt;
    let file = fs::metadata(format!("/proc/{process}/fd/{descriptor}")).ok()?;
    file.file_type().is_fifo().then(|| file.ino())
}
