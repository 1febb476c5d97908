//! A keeper's calls, records and pages are refused, or are read without a panic.

#![no_main]

#[allow(dead_code, reason = "only the reading of pages is fuzzed")]
#[path = "../../crates/keeper/src/page.rs"]
mod page;

use std::sync::Arc;

use bytes::Bytes;
use page::{JobContext, Page, PageWriter, StoredCommand, StoredTask, StoredWork};
use spadger_client::Terms;
use spadger_keeper::calls::{self, Piece, Reply, Request};
use spadger_keeper::{Definition, Ending, Header, JobId, Part};
use spadger_wire::task_io::{CommandLine, CommandTask};
use spadger_wire::{ProcessSetting, Runner, Tenant};

/// A page with a command and a call, before it is compressed.
fn plain_page() -> Vec<u8> {
    let mut terms = Terms::default();
    terms.class = terms.class.with_needs(|needs| needs.runner = Runner::Command);
    let command = |slot: &'static str| {
        let line = CommandLine { arguments: vec![slot.into()], ..CommandLine::default() };
        let payload = CommandTask { line, ..CommandTask::default() }.encode().into_bytes();
        StoredCommand::of(&payload).expect("it was just encoded")
    };
    let mut first = command("slot 1");
    first.find_slot_places(command("slot 2"));
    let (terms, mut writer) = (Arc::new(terms), PageWriter::default());
    for work in [StoredWork::Command(first.into()), StoredWork::Call("input".into())] {
        writer.add(&terms, StoredTask { work, item: "item".into() });
    }
    let [Piece::Page { bytes, .. }] = &writer.finish()[..] else { panic!("it is one piece") };
    lz4_flex::block::decompress_size_prepended(bytes).expect("it was just compressed")
}

fn read_page(packed: &[u8]) {
    let id = JobId::parse("0123456789").expect("it is an id");
    let job = JobContext::new(id, Tenant::fleet(), ProcessSetting::default());
    let Ok(page) = Page::read(0, packed, &job) else { return };
    for task in (0..).take_while(|&task| page.has(task)) {
        let _ = (page.item(task), page.task(task, 12, &job));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, bytes @ ..] = bytes else { return };
    match choice % 6 {
        0 => drop(calls::decode::<Request>(bytes)),
        1 => drop(calls::decode::<Reply>(bytes)),
        2 => {
            let _ = rmp_serde::from_slice::<(Header, Definition)>(bytes);
            let _ = rmp_serde::from_slice::<Ending>(bytes);
            let _ = rmp_serde::from_slice::<Part>(bytes);
        }
        3 => drop(StoredCommand::of(&Bytes::copy_from_slice(bytes))),
        4 => read_page(bytes),
        // Random bytes would seldom get past the compression and the fields' names.
        _ => {
            let mut page = plain_page();
            for &[low, high, byte] in bytes.as_chunks().0 {
                let place = usize::from(u16::from_le_bytes([low, high])) % page.len();
                page[place] = byte;
            }
            read_page(&lz4_flex::block::compress_prepend_size(&page));
        }
    }
});
