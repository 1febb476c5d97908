//! Making all of a run's tasks, and reading all their files, for a keeper to store.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::SystemTime;

use bytes::Bytes;
use spadger_keeper::calls::{self, Piece};
use spadger_keeper::{Header, PageWriter, StoredCommand, StoredTask, StoredWork};
use spadger_library::Blob;
use spadger_library::stored::{Described, Describer, chunks_of};
use spadger_wire::BlobId;

use super::{Presentation, StoredItem};
use crate::input::{self, InputShape, ItemStream};
use crate::task_builder::TaskBuilder;
use crate::template::Hole;
use crate::work::OpenedWork;
use crate::{InputMode, Item, Settings};

/// A job that is about to be stored.
pub struct Packer {
    builder: TaskBuilder,
    describer: Describer,
    items: ItemStream,
    header: Header,
    shape: InputShape,
    sources: usize,
}

impl Packer {
    /// Opens the input, for a fleet of so many `slots`. The `settings` must be those of a remote run.
    pub fn open(settings: &Settings, slots: u64) -> Result<Self, String> {
        let OpenedWork { mut builder, layout, mut items, shape, .. } =
            OpenedWork::new(settings, slots)?;
        if builder.holes_in_terms().any(|hole| hole == Hole::Slot) {
            return Err("a stored task's files, labels and needs are fixed before it has a slot: leave {%} out of them".into());
        }
        if settings.is_piped() && (settings.joblog.is_some() || layout.folders.is_some()) {
            items = Box::new(items.map(|item| item.map(Item::hash_block)));
        }
        if let Some(folders) = &layout.folders {
            items = folders.plan(items, settings, builder.transfers.earlier_tasks())?;
        }
        if matches!(settings.input, InputMode::Parts(_)) {
            items = input::load_parts(items);
        }
        if !settings.files.base.is_empty() {
            builder.add_base_files()?;
        }
        let describer = Describer::new(builder.job.clone())?;
        let header = Header {
            class: describer.terms().class.in_brief(),
            is_uniform: builder.is_uniform(),
            is_scrambled: settings.fills_commands()
                || matches!(&settings.input, InputMode::Values(values) if values.shuffle),
            concurrency: settings.jobs,
            delay: settings.delay.map(Into::into),
            halt: settings.halt,
            numbers_slots: builder.numbers_slots(&layout),
            ..Header::default()
        };
        Ok(Self { builder, describer, items, header, shape, sources: settings.sources.len() })
    }

    /// What the keeper is to know of the job, but for its name and the jobs that it comes after.
    pub fn header(&self) -> Header {
        self.header.clone()
    }

    /// What a [`Replay`](crate::Replay) starts from. The `words` are the command line, up to any `:::`.
    pub fn presentation(&self, words: &[OsString]) -> Bytes {
        calls::encode(&Presentation {
            words: words.iter().cloned().map(OsString::into_vec).collect(),
            sources: self.sources,
            shape: self.shape.clone(),
            stored_at: SystemTime::now(),
        })
    }

    /// Reads the input to its end, and gives each piece of the job to `send`. This blocks.
    ///
    /// A task that could not be sent fails it all, since no retry could mend that one.
    pub fn pack(mut self, mut send: impl FnMut(Piece) -> Result<(), String>) -> Result<(), String> {
        let (mut pages, mut sent) = (PageWriter::default(), BTreeSet::new());
        send_blobs(&self.describer.blobs(), &mut sent, &mut send)?;
        while let Some(item) = self.items.next() {
            let mut item = item?;
            let number = item.number;
            let explain = |cause| format!("task {number}: {cause}");
            let task = self.builder.task(&mut item).task;
            let Described { terms, payload, blobs } =
                self.describer.describe(task, number - 1).map_err(explain)?;
            send_blobs(&blobs, &mut sent, &mut send).map_err(explain)?;
            let work = self.work(&mut item, payload).map_err(explain)?;
            let task = StoredTask { work, item: StoredItem::encode(item) };
            pages.add(&terms, task).into_iter().try_for_each(&mut send)?;
        }
        pages.finish().into_iter().try_for_each(send)
    }

    fn work(&self, item: &mut Item, payload: Bytes) -> Result<StoredWork, String> {
        if self.builder.calls_handler {
            return Ok(StoredWork::Call(payload));
        }
        let read = |payload| StoredCommand::of(&payload).expect("the command was just encoded");
        let mut command = read(payload);
        if self.header.numbers_slots {
            item.slot = 2;
            let other = self.describer.describe(self.builder.command(item).into(), 0)?;
            command.find_slot_places(read(other.payload));
        }
        Ok(StoredWork::Command(Box::new(command)))
    }
}

/// Sends those of `blobs` that have not been `sent`.
fn send_blobs(
    blobs: &[Blob],
    sent: &mut BTreeSet<BlobId>,
    send: &mut impl FnMut(Piece) -> Result<(), String>,
) -> Result<(), String> {
    for (blob, chunks) in blobs.iter().map(chunks_of).filter(|(id, _)| sent.insert(*id)) {
        for (index, bytes) in (0..).zip(chunks) {
            send(Piece::Chunk { blob, index, bytes: bytes? })?;
        }
    }
    Ok(())
}
