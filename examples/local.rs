//! Handlers and commands on a fleet inside one process: `cargo run --example local`

use std::time::Duration;

use spadger::{Bytes, Command, Error, Fleet, Job, Worker};

fn count_primes(input: Bytes) -> Result<String, Box<dyn std::error::Error>> {
    let below: u64 = str::from_utf8(&input)?.parse()?;
    let is_prime = |n: &u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    Ok((2..below).filter(is_prime).count().to_string())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let worker = Worker::builder().blocking_handler("primes", count_primes).allow_commands();
    let client = Fleet::local([worker]).await?.connect().await?;

    let inputs = ["100", "100000", "many"];
    let job = Job::handler("primes").timeout(Duration::from_secs(10)).in_order();
    let mut outcomes = client.submit(job, inputs);
    for input in inputs {
        match outcomes.next().await.ok_or(Error::Closed)?.into_result() {
            Ok(count) => println!("primes below {input}: {}", String::from_utf8_lossy(&count)),
            Err(error) => println!("primes below {input}: {error}"),
        }
    }

    let system = client.run(Job::commands(), Command::new("uname").arg("-s")).await?;
    print!("the worker runs {}", String::from_utf8_lossy(&system.into_result()?));
    Ok(())
}
