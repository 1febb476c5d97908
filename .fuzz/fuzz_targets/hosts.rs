//! Lists of hosts, and what either end of an ssh connection sends, are refused or read.

#![no_main]

#[allow(dead_code, reason = "the messages name its type")]
#[path = "../../crates/hosts/src/folder.rs"]
mod folder;
#[allow(dead_code, reason = "only reading is fuzzed")]
#[path = "../../crates/hosts/src/protocol.rs"]
mod protocol;

use std::pin::pin;
use std::task::{Context, Waker};

use serde::de::DeserializeOwned;
use spadger_hosts::Login;

fn read<T: DeserializeOwned>(mut bytes: &[u8]) {
    let read = pin!(protocol::read::<T>(&mut bytes));
    assert!(read.poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, bytes @ ..] = bytes else { return };
    let framed = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    match choice % 4 {
        0 => read::<protocol::Order>(&framed),
        1 => read::<protocol::Reply>(&framed),
        2 => read::<protocol::Reply>(bytes),
        _ => drop(Login::parse_list(&String::from_utf8_lossy(bytes))),
    }
});
