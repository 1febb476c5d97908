//! A worker with a handler in Rust, for a running fleet. Start `spadger up`, and then:
//!
//! ```sh
//! cargo run --example worker -- 127.0.0.1:7400
//! spadger run --connect 127.0.0.1:7400 --handler reverse ::: stressed drawer
//! ```

use spadger::{Bytes, Fleet, Worker};

async fn reverse(input: Bytes) -> Result<String, std::str::Utf8Error> {
    Ok(str::from_utf8(&input)?.chars().rev().collect())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), spadger::Error> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7400".into());
    let worker =
        Worker::builder().slots(64).handler("reverse", reverse).join(&Fleet::at(&address)).await?;
    println!("joined {address}; Ctrl-C drains this worker");
    tokio::signal::ctrl_c().await?;
    worker.drain().await;
    Ok(())
}
