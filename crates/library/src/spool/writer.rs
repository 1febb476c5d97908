//! The thread that moves pieces of output to unnamed files, and frees their space afterwards.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::{OutputPiece, PiecePlace, SpoolUsage, lock};

/// Outputs share files of about this size. More needs fewer descriptors; less frees space sooner.
const FILE_BYTES: u64 = 256 << 20;
/// Space that is left for tasks and other programs if possible, unless it is over half the disk.
const SPARE_BYTES: u64 = 1 << 30;
/// The pause after a write has failed.
const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) enum SpoolRequest {
    Write(Weak<OutputPiece>),
    Free { file: Arc<File>, start: u64, len: u64 },
}

struct SpoolWriter {
    usage: Arc<SpoolUsage>,
    unwritten: VecDeque<Weak<OutputPiece>>,
    /// The file that is being filled, while any piece is in it.
    file: Weak<File>,
    file_len: u64,
}

/// The thread ends once the spool and all its pieces have been dropped.
pub(super) fn start(usage: Arc<SpoolUsage>) -> io::Result<mpsc::Sender<SpoolRequest>> {
    let (sender, requests) = mpsc::channel();
    let writer = SpoolWriter { usage, unwritten: VecDeque::new(), file: Weak::new(), file_len: 0 };
    std::thread::Builder::new().name("spool".into()).spawn(move || writer.run(&requests))?;
    Ok(sender)
}

impl SpoolWriter {
    fn run(mut self, requests: &mpsc::Receiver<SpoolRequest>) {
        let mut write_at = Instant::now();
        loop {
            // Requests come before writing, since they may free the space that it needs.
            let request = if self.unwritten.is_empty() {
                requests.recv().map_err(RecvTimeoutError::from)
            } else {
                requests.recv_timeout(write_at.saturating_duration_since(Instant::now()))
            };
            match request {
                Ok(SpoolRequest::Write(piece)) => self.unwritten.push_back(piece),
                Ok(SpoolRequest::Free { file, start, len }) => free(&file, start, len),
                Err(RecvTimeoutError::Timeout) => {
                    let failure = self.write_oldest().err();
                    if failure.is_some() {
                        write_at = Instant::now() + RETRY_AFTER;
                    }
                    *lock(&self.usage.failure) = failure.map(|cause| cause.to_string());
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// After a failure, the piece is still the oldest.
    fn write_oldest(&mut self) -> io::Result<()> {
        if let Some(piece) = self.unwritten.front().and_then(Weak::upgrade)
            && let Some(bytes) = piece.in_memory()
        {
            let file = self.file_with_room()?;
            file.write_all_at(&bytes, self.file_len)?;
            self.usage.is_low_on_space.store(is_low_on_space(&file), Ordering::Relaxed);
            piece.move_to(PiecePlace::Disk { file, start: self.file_len });
            self.file_len += bytes.len() as u64;
        }
        self.unwritten.pop_front();
        Ok(())
    }

    fn file_with_room(&mut self) -> io::Result<Arc<File>> {
        if let Some(file) = self.file.upgrade().filter(|_| self.file_len < FILE_BYTES) {
            return Ok(file);
        }
        let file = Arc::new(tempfile::tempfile()?);
        self.file = Arc::downgrade(&file);
        self.file_len = 0;
        Ok(file)
    }
}

fn is_low_on_space(file: &File) -> bool {
    rustix::fs::fstatvfs(file).is_ok_and(|disk| {
        let spare = SPARE_BYTES.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 2);
        disk.f_bavail.saturating_mul(disk.f_frsize) < spare
    })
}

/// Where the file system cannot do this, the space is freed with the file's last piece.
fn free(file: &File, start: u64, len: u64) {
    use rustix::fs::{FallocateFlags, fallocate};
    let _ = fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, len);
}
